//! Counts the allocations and system calls of one thread, and of all the threads that it starts.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

static ALLOCATIONS: AtomicU64 = AtomicU64::new(0);
static SYSTEM_CALLS: AtomicU64 = AtomicU64::new(0);
/// Whether the latest system call of the first thread waits for its sockets.
static IS_IDLE: AtomicBool = AtomicBool::new(false);
/// Atomics hand these over, because a thread that has the filter cannot make a system call until it is served.
static LISTENER: AtomicI32 = AtomicI32::new(-1);
static FIRST_THREAD: AtomicI32 = AtomicI32::new(0);

thread_local! {
    static IS_COUNTED: Cell<bool> = const { Cell::new(true) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Cost {
    pub(crate) allocations: u64,
    pub(crate) system_calls: u64,
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: both calls go to the system's allocator unchanged. The default `realloc` and `alloc_zeroed` call `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(IS_COUNTED.get().into(), SeqCst);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

/// Runs `server` on a counted thread, and stops counting the caller. A process can do this once.
pub(crate) fn spawn(server: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    IS_COUNTED.set(false);
    thread::spawn(count_system_calls);
    thread::spawn(|| {
        report_system_calls();
        server();
    })
}

/// What the server spends from one time that it is idle, through `exchange`, to the next.
pub(crate) fn cost_of(exchange: impl FnOnce()) -> Cost {
    let before = totals_once_idle();
    exchange();
    let after = totals_once_idle();
    Cost { allocations: after.allocations - before.allocations, system_calls: after.system_calls - before.system_calls }
}

fn totals_once_idle() -> Cost {
    let start = Instant::now();
    while !IS_IDLE.load(SeqCst) {
        assert!(start.elapsed() < crate::TIMEOUT, "the server does not go back to epoll_wait");
        thread::sleep(Duration::from_micros(20));
    }
    Cost { allocations: ALLOCATIONS.load(SeqCst), system_calls: SYSTEM_CALLS.load(SeqCst) }
}

/// Installs a seccomp filter that holds each system call until the listener lets it go. It needs no privilege.
fn report_system_calls() {
    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut report_all = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
    let program = libc::sock_fprog { len: 1, filter: &raw mut report_all };
    // SAFETY: the only pointers are to `program` and its one instruction, which outlive the calls.
    let listener = unsafe {
        FIRST_THREAD.store(libc::gettid(), SeqCst);
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    };
    assert!(listener >= 0, "counting system calls needs Linux 5.5 with seccomp: {}", io::Error::last_os_error());
    LISTENER.store(listener as i32, SeqCst);
}

/// Never allocates, because the thread that it holds may have the allocator's lock. Ends with the counted threads.
fn count_system_calls() {
    while LISTENER.load(SeqCst) < 0 {
        thread::sleep(Duration::from_millis(1));
    }
    let listener = LISTENER.load(SeqCst);
    let mut poll = libc::pollfd { fd: listener, events: libc::POLLIN, revents: 0 };
    // SAFETY: each call gets the struct that it is defined to take, and all zeros is a valid `seccomp_notif`.
    unsafe {
        while libc::poll(&raw mut poll, 1, -1) < 0 || poll.revents & libc::POLLHUP == 0 {
            let mut call: libc::seccomp_notif = std::mem::zeroed();
            if libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) < 0 {
                continue;
            }
            SYSTEM_CALLS.fetch_add(1, SeqCst);
            if call.pid as i32 == FIRST_THREAD.load(SeqCst) {
                IS_IDLE.store(waits_for_sockets(&call.data), SeqCst);
            }
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            let go_on = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
            libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const go_on);
        }
    }
}

fn waits_for_sockets(call: &libc::seccomp_data) -> bool {
    #[cfg(target_arch = "x86_64")]
    const WAITS: &[libc::c_long] = &[libc::SYS_epoll_wait, libc::SYS_epoll_pwait];
    #[cfg(not(target_arch = "x86_64"))]
    const WAITS: &[libc::c_long] = &[libc::SYS_epoll_pwait];
    let timeout = call.args[3] as i32;
    WAITS.contains(&call.nr.into()) && timeout != 0
}
