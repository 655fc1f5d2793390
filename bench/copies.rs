//! What each way of getting cached records from a file into a socket costs, by the size of the records.
//!
//!     rustc -O --edition 2024 bench/copies.rs -o target/copies && target/copies DIRECTORY
//!
//! Replies are shaped as pulls are: a header, then up to 32 records or 256 KiB, from one of eight queues that share
//! the file. The sender has the first core, and a reader on loopback the second. It prints the sender's CPU time.

use std::fs::{self, File};
use std::io::{self, IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;

const FILE_SIZE: usize = 128 << 20;
const QUEUES: usize = 8;
const ROUNDS: usize = 5;
const HEADER: [u8; 200] = [b'h'; 200];
/// What a record adds to its body, which also keeps records off page boundaries.
const OVERHEAD: usize = 230;

#[derive(Clone, Copy, Debug)]
enum Way {
    /// `writev` from pages that nobody has read yet, as the first group to consume them finds them.
    NewMapping,
    UsedMapping,
    Sendfile,
    /// A `pread` for each record, and one `write`.
    Reads,
}

const WAYS: [Way; 4] = [Way::NewMapping, Way::UsedMapping, Way::Sendfile, Way::Reads];

fn main() -> io::Result<()> {
    let directory = std::env::args().nth(1).expect("usage: copies DIRECTORY");
    let file = cached_file(&Path::new(&directory).join("copies.log"))?;
    let mut socket = drained_socket()?;
    linux::pin(0);
    println!("| Body | New mapping | Used mapping | `sendfile` | `pread` |\n|---|--:|--:|--:|--:|");
    for body in [128, 1 << 10, 4 << 10, 16 << 10, 32 << 10, 64 << 10, 256 << 10, 1 << 20, 4 << 20] {
        let mut costs = WAYS.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (way, costs) in WAYS.into_iter().zip(&mut costs) {
                costs.push(micros_per_record(way, &file, body + OVERHEAD, &mut socket)?);
            }
        }
        costs.iter_mut().for_each(|costs| costs.sort_by(f64::total_cmp));
        println!("| {body} | {} |", costs.map(|costs| format!("{:.2}", costs[ROUNDS / 2])).join(" | "));
    }
    Ok(())
}

fn cached_file(path: &Path) -> io::Result<File> {
    let mut file = File::options().read(true).write(true).create_new(true).open(path)?;
    fs::remove_file(path)?;
    let batch = vec![b'x'; 80_000];
    (0..FILE_SIZE.div_ceil(batch.len())).try_for_each(|_| file.write_all(&batch))?;
    file.sync_data().map(|()| file)
}

fn drained_socket() -> io::Result<TcpStream> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (socket, (mut reader, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    std::thread::spawn(move || {
        linux::pin(1);
        let mut buffer = vec![0; 1 << 20];
        while reader.read(&mut buffer).is_ok_and(|length| length > 0) {}
    });
    socket.set_nodelay(true).map(|()| socket)
}

/// Sends each record of the file once. Unmapping counts, as the broker pays for that too.
fn micros_per_record(way: Way, file: &File, size: usize, socket: &mut TcpStream) -> io::Result<f64> {
    let (records, per_reply) = (FILE_SIZE / size, ((256 << 10) / size).clamp(1, 32));
    let mapping = linux::Mapping::new(file, FILE_SIZE, matches!(way, Way::UsedMapping));
    let (started, mut buffer) = (linux::thread_micros(), vec![0; HEADER.len() + per_reply * size]);
    for queue in 0..QUEUES {
        let positions: Vec<_> = (queue..records).step_by(QUEUES).map(|record| record * size).collect();
        for reply in positions.chunks(per_reply) {
            match way {
                Way::NewMapping | Way::UsedMapping => {
                    let records = reply.iter().map(|at| &mapping.bytes()[*at..at + size]);
                    write_all(socket, &mut Vec::from_iter([&HEADER[..]].into_iter().chain(records).map(IoSlice::new)))?;
                }
                Way::Sendfile => {
                    socket.write_all(&HEADER)?;
                    reply.iter().try_for_each(|at| linux::send_file(socket, file, *at, size))?;
                }
                Way::Reads => {
                    let mut places = buffer[HEADER.len()..].chunks_mut(size).zip(reply);
                    places.try_for_each(|(place, at)| file.read_exact_at(place, *at as u64))?;
                    socket.write_all(&buffer[..HEADER.len() + reply.len() * size])?;
                }
            }
        }
    }
    if matches!(way, Way::NewMapping) {
        drop(mapping);
    }
    Ok((linux::thread_micros() - started) / records as f64)
}

fn write_all(socket: &mut TcpStream, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !slices.is_empty() {
        let written = socket.write_vectored(slices)?;
        IoSlice::advance_slices(&mut slices, written);
    }
    Ok(())
}

/// Declared here so that `rustc` alone builds this. Each call gets open descriptors and pointers to live values.
mod linux {
    use super::{AsRawFd, File, TcpStream, io};

    unsafe extern "C" {
        fn clock_gettime(clock: i32, time: *mut [i64; 2]) -> i32;
        fn mmap(at: *mut u8, length: usize, protection: i32, flags: i32, file: i32, offset: i64) -> *mut u8;
        fn munmap(at: *mut u8, length: usize) -> i32;
        fn sched_setaffinity(thread: i32, size: usize, cores: *const u64) -> i32;
        fn sendfile(socket: i32, file: i32, offset: *mut i64, length: usize) -> isize;
    }

    pub struct Mapping(*mut u8, usize);

    impl Mapping {
        pub fn new(file: &File, length: usize, is_populated: bool) -> Self {
            const READ: i32 = 1;
            const SHARED: i32 = 1;
            const POPULATE: i32 = 0x8000;
            let flags = if is_populated { SHARED | POPULATE } else { SHARED };
            let start = unsafe { mmap(std::ptr::null_mut(), length, READ, flags, file.as_raw_fd(), 0) };
            assert_ne!(start as isize, -1, "cannot map the file");
            Self(start, length)
        }

        pub fn bytes(&self) -> &[u8] {
            unsafe { std::slice::from_raw_parts(self.0, self.1) }
        }
    }

    impl Drop for Mapping {
        fn drop(&mut self) {
            unsafe { munmap(self.0, self.1) };
        }
    }

    pub fn pin(core: u32) {
        assert_eq!(unsafe { sched_setaffinity(0, size_of::<u64>(), &(1 << core)) }, 0, "this needs two cores");
    }

    pub fn thread_micros() -> f64 {
        const THREAD_CPU_TIME: i32 = 3;
        let mut time = [0; 2];
        unsafe { clock_gettime(THREAD_CPU_TIME, &mut time) };
        time[0] as f64 * 1e6 + time[1] as f64 / 1e3
    }

    pub fn send_file(socket: &TcpStream, file: &File, at: usize, length: usize) -> io::Result<()> {
        let (mut at, end) = (at as i64, (at + length) as i64);
        while at < end {
            if unsafe { sendfile(socket.as_raw_fd(), file.as_raw_fd(), &mut at, (end - at) as usize) } <= 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(())
    }
}
