//! The threads that do a server's TLS handshakes.
//!
//! A handshake costs as much as a hundred sends, and anybody can ask for one. So it runs on a few threads of their own,
//! which give way to those that serve established connections.

use std::io;

use sprocket_sync::Mutex;
use tokio::runtime::Handle;

use crate::threads::RuntimeThread;

/// Beside a busy network thread, this leaves handshakes about a tenth of its core.
const NICENESS: i32 = 10;

/// A thread is started when it is first needed, so a server without TLS clients has none.
pub(crate) struct HandshakePool {
    size: usize,
    /// And how many handshakes they have been given.
    threads: Mutex<(Vec<RuntimeThread>, usize)>,
}

impl HandshakePool {
    pub(crate) fn new(size: usize) -> Self {
        Self { size, threads: Mutex::default() }
    }

    /// Where the next handshake is to run.
    pub(crate) fn next(&self) -> io::Result<Handle> {
        let (threads, handshakes) = &mut *self.threads.lock();
        if threads.len() < self.size {
            match RuntimeThread::start("tls".into(), lower_priority) {
                Err(error) if threads.is_empty() => return Err(error),
                started => threads.extend(started),
            }
        }
        *handshakes = handshakes.wrapping_add(1);
        Ok(threads[*handshakes % threads.len()].runtime.clone())
    }
}

/// Elsewhere than on Linux, a priority is the whole process's.
fn lower_priority() {
    if cfg!(target_os = "linux") {
        // Without it, handshakes still take only their few threads.
        let _ = rustix::process::nice(NICENESS);
    }
}
