//! The profiling timer, and the file that its counts go to.
//!
//! `LOCK_PROFILE` names the file. It is rewritten ten times a second with the totals so far: a line for all samples, and
//! one for each place where a sampled thread had taken its outermost shared lock.

use std::cell::Cell;
use std::fmt::Write;
use std::panic::Location;
use std::path::PathBuf;
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, ptr, thread};

/// The kernel rounds this up to its tick.
const PERIOD: libc::timeval = libc::timeval { tv_sec: 0, tv_usec: 1000 };
/// More than there are places that take a lock.
const MAX_SITES: usize = 1024;

pub(super) type Site = &'static Location<'static>;

thread_local! {
    pub(super) static HELD: Cell<Option<Site>> = const { Cell::new(None) };
}

static ALL: AtomicU64 = AtomicU64::new(0);
static BY_SITE: [(AtomicPtr<Location<'static>>, AtomicU64); MAX_SITES] =
    [const { (AtomicPtr::new(ptr::null_mut()), AtomicU64::new(0)) }; MAX_SITES];

pub(super) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let Some(file) = std::env::var_os("LOCK_PROFILE").map(PathBuf::from) else { return };
        // SAFETY: the handler touches only atomics and a thread-local that needs no initialising.
        unsafe {
            libc::signal(libc::SIGPROF, sample as *const () as libc::sighandler_t);
            let timer = libc::itimerval { it_interval: PERIOD, it_value: PERIOD };
            assert_eq!(libc::setitimer(libc::ITIMER_PROF, &timer, ptr::null_mut()), 0);
        }
        thread::spawn(move || {
            let partial = file.with_extension("partial");
            loop {
                fs::write(&partial, report()).and_then(|()| fs::rename(&partial, &file)).expect("LOCK_PROFILE");
                thread::sleep(Duration::from_millis(100));
            }
        });
    });
}

/// The kernel sends the signal to the thread that was running.
extern "C" fn sample(_signal: libc::c_int) {
    ALL.fetch_add(1, Relaxed);
    let Some(held) = HELD.get().map(|site| ptr::from_ref(site).cast_mut()) else { return };
    let is_for_it = |site: &AtomicPtr<_>| {
        site.compare_exchange(ptr::null_mut(), held, Relaxed, Relaxed).map_or_else(|other| other == held, |_| true)
    };
    BY_SITE.iter().find(|(site, _)| is_for_it(site)).inspect(|(_, count)| _ = count.fetch_add(1, Relaxed));
}

fn report() -> String {
    let mut report = format!("{} all\n", ALL.load(Relaxed));
    for (site, count) in &BY_SITE {
        // SAFETY: it is null, or was made from a `'static` reference.
        if let Some(site) = unsafe { site.load(Relaxed).as_ref() } {
            let _ = writeln!(report, "{} {site}", count.load(Relaxed));
        }
    }
    report
}
