//! The system calls that the standard library lacks.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

const EPOLL_CTL_ADD: i32 = 1;
const EPOLLIN: u32 = 1;
const MADV_PAGEOUT: i64 = 21;
const MAP_SHARED: i32 = 1;
const POSIX_FADV_DONTNEED: i32 = 4;
const PROT_READ: i32 = 1;
const PR_SET_TIMERSLACK: i32 = 29;
const RLIMIT_NOFILE: i32 = 7;
const SCHED_IDLE: i32 = 5;
const SYS_PIDFD_OPEN: i64 = 434;
const SYS_PROCESS_MADVISE: i64 = 440;

#[cfg_attr(target_arch = "x86_64", repr(C, packed))]
#[cfg_attr(not(target_arch = "x86_64"), repr(C))]
#[derive(Clone, Copy)]
struct Event(u32, u64);

/// Seconds and nanoseconds.
#[repr(C)]
struct Time(i64, i64);

/// Soft and hard.
#[repr(C)]
struct Limit(u64, u64);

unsafe extern "C" {
    fn epoll_create1(flags: i32) -> i32;
    fn epoll_ctl(ep: i32, op: i32, fd: i32, event: *mut Event) -> i32;
    fn epoll_wait(ep: i32, events: *mut Event, max: i32, timeout_ms: i32) -> i32;
    fn epoll_pwait2(ep: i32, events: *mut Event, max: i32, timeout: *const Time, mask: *const u8) -> i32;
    fn clock_getcpuclockid(pid: u32, clock: *mut i32) -> i32;
    fn clock_gettime(clock: i32, time: *mut Time) -> i32;
    fn getrlimit(resource: i32, limit: *mut Limit) -> i32;
    fn setrlimit(resource: i32, limit: *const Limit) -> i32;
    fn sched_setscheduler(thread: i32, policy: i32, priority: *const i32) -> i32;
    fn prctl(option: i32, ...) -> i32;
    fn syscall(number: i64, ...) -> i64;
    fn posix_fadvise(fd: i32, offset: i64, len: i64, advice: i32) -> i32;
    fn getpagesize() -> i32;
    fn mincore(at: *mut u8, len: usize, pages: *mut u8) -> i32;
    fn munmap(at: *mut u8, len: usize) -> i32;
    pub fn mmap(at: *mut u8, len: usize, prot: i32, flags: i32, fd: i32, offset: i64) -> *mut u8;
}

pub struct Poller(i32);

impl Poller {
    pub fn new() -> Self {
        Poller(unsafe { epoll_create1(0) })
    }

    pub fn watch(&self, fd: &impl AsRawFd, token: usize) {
        assert_eq!(unsafe { epoll_ctl(self.0, EPOLL_CTL_ADD, fd.as_raw_fd(), &mut Event(EPOLLIN, token as u64)) }, 0);
    }

    /// The tokens of what is readable within 100 ms.
    pub fn ready(&self) -> Vec<usize> {
        tokens(|events, max| unsafe { epoll_wait(self.0, events, max, 100) })
    }

    pub fn ready_within(&self, time: Duration) -> Vec<usize> {
        let time = Time(time.as_secs() as i64, time.subsec_nanos().into());
        tokens(|events, max| unsafe { epoll_pwait2(self.0, events, max, &time, std::ptr::null()) })
    }
}

fn tokens(wait: impl FnOnce(*mut Event, i32) -> i32) -> Vec<usize> {
    let mut events = [Event(0, 0); 256];
    let n = wait(events.as_mut_ptr(), 256);
    events[..n.max(0) as usize].iter().map(|e| e.1 as usize).collect()
}

/// User and system time of all its threads, to the nanosecond, where `/proc` counts in steps of 10 ms.
pub fn cpu_seconds(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, Time(0, 0));
    let is_read = unsafe { clock_getcpuclockid(pid, &mut clock) == 0 && clock_gettime(clock, &mut time) == 0 };
    assert!(is_read, "there is no process {pid}");
    time.0 as f64 + time.1 as f64 / 1e9
}

/// By default a timer may fire 50 µs late, which would count as the server's latency.
pub fn sharpen_timers() {
    assert_eq!(unsafe { prctl(PR_SET_TIMERSLACK, 1u64) }, 0);
}

/// From now on this thread runs only while its core has nothing else to do.
pub fn give_way() {
    assert_eq!(unsafe { sched_setscheduler(0, SCHED_IDLE, &0) }, 0);
}

pub fn allow_most_descriptors() {
    let mut limit = Limit(0, 0);
    assert_eq!(unsafe { getrlimit(RLIMIT_NOFILE, &mut limit) }, 0);
    assert_eq!(unsafe { setrlimit(RLIMIT_NOFILE, &Limit(limit.1, limit.1)) }, 0);
}

/// Takes a range of another process's mapping out of memory. This needs `CAP_SYS_NICE`.
pub fn page_out(pid: u32, addresses: Range<usize>) {
    let process = unsafe { syscall(SYS_PIDFD_OPEN, i64::from(pid), 0i64) };
    assert!(process >= 0, "there is no process {pid}");
    let process = unsafe { OwnedFd::from_raw_fd(process as i32) };
    // One call takes less than 2 GiB.
    for start in addresses.clone().step_by(1 << 30) {
        let span = [start, (addresses.end - start).min(1 << 30)];
        let fd = i64::from(process.as_raw_fd());
        let done = unsafe { syscall(SYS_PROCESS_MADVISE, fd, span.as_ptr(), 1i64, MADV_PAGEOUT, 0i64) };
        assert!(done >= 0, "cannot page out the server's mapping ({}); run as root", io::Error::last_os_error());
    }
}

pub fn drop_cached(file: &File) {
    assert_eq!(unsafe { posix_fadvise(file.as_raw_fd(), 0, 0, POSIX_FADV_DONTNEED) }, 0);
}

pub fn cached_bytes(file: &File) -> usize {
    let (len, page) = (file.metadata().unwrap().len() as usize, unsafe { getpagesize() } as usize);
    if len == 0 {
        return 0;
    }
    let mut pages = vec![0; len.div_ceil(page)];
    unsafe {
        let map = mmap(std::ptr::null_mut(), len, PROT_READ, MAP_SHARED, file.as_raw_fd(), 0);
        assert_eq!(mincore(map, len, pages.as_mut_ptr()), 0);
        munmap(map, len);
    }
    pages.iter().filter(|&&state| state & 1 == 1).count() * page
}
