//! The least a server can do for a send: read the frame, append it to a file, answer.
//!
//! It has no header parsing, checksum, queue or index, so a broker can approach it but not pass it
//! by much. It exits after 120 s.

use std::fs::File;
use std::io::Write;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use crate::linux::{Poller, mmap};
use crate::wire::{Conn, TAIL, number, put_frame};

pub fn serve(port: u16, dir: &str, sync: bool, mapped: bool) {
    const SIZE: usize = 32 << 30;
    let file = File::options().read(true).write(true).create_new(true).open(format!("{dir}/floor.log")).unwrap();
    file.set_len(SIZE as u64).unwrap();
    let map = unsafe { mmap(std::ptr::null_mut(), SIZE, 3, 1, file.as_raw_fd(), 0) };
    assert_ne!(map as isize, -1);
    if !sync {
        let file = file.try_clone().unwrap();
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(Duration::from_millis(500));
                file.sync_data().unwrap();
            }
        });
    }
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    let poller = Poller::new();
    poller.watch(&listener, usize::MAX);
    let (mut conns, mut batch, mut end) = (Vec::<Option<Conn>>::new(), Vec::new(), 0);
    let start = Instant::now();
    while start.elapsed().as_secs() < 120 {
        let mut replies = Vec::new();
        for n in poller.ready() {
            if n == usize::MAX {
                let conn = Conn::new(listener.accept().unwrap().0, 1 << 20);
                poller.watch(&conn.socket, conns.len());
                conns.push(Some(conn));
                continue;
            }
            let mut out = Vec::new();
            let open = conns[n].as_mut().unwrap().frames(|header, body| {
                batch.extend(&header[..header.len().min(190)]); // about a record's overhead
                batch.extend(body);
                let id = number(&header[header.len().saturating_sub(100)..], b"\"opaque\"");
                put_frame(&mut out, format_args!(r#"{{"code":0,"extFields":{{"queueId":"0","msgId":"7F00000100002A9F0000000000000000","queueOffset":"0"}},"flag":1,"opaque":{id},{TAIL}"#), &[]);
            });
            if open { replies.push((n, out)) } else { conns[n] = None }
        }
        assert!(end + batch.len() <= SIZE);
        if mapped {
            unsafe { map.add(end).copy_from_nonoverlapping(batch.as_ptr(), batch.len()) };
        } else {
            file.write_all_at(&batch, end as u64).unwrap();
        }
        if sync && !batch.is_empty() {
            file.sync_data().unwrap();
        }
        end += batch.len();
        batch.clear();
        for (n, out) in replies {
            let _ = conns[n].as_mut().unwrap().socket.write_all(&out);
        }
    }
}
