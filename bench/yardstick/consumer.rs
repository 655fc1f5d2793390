//! Pulls of 32 messages. Each stream reads one queue, and has one pull in flight.

use std::time::Instant;

use crate::linux::Poller;
use crate::meter::Tally;
use crate::requests::{Queues, put_pull, queue_ends, records};
use crate::wire::{Conn, code, number, opaque};

/// A consumer's connections have the tokens from here up.
pub const FIRST_TOKEN: usize = 1 << 32;

/// As the Java push consumer asks.
const HOLD_MS: u64 = 15_000;
const FOUND: u64 = 0;
const NOT_FOUND: u64 = 19;
const TRY_AGAIN: u64 = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    /// What the queues held at the start, over and over.
    Backlog,
    /// What arrives later, with long polls.
    News,
}

struct Stream {
    queue: u64,
    backlog: u64,
    asked_at: Instant,
}

pub struct Consumer {
    pub tally: Tally,
    /// Whether a stream has come to the end of its backlog.
    pub has_wrapped: bool,
    reads: Reads,
    queues: Queues,
    conns: Vec<Conn>,
    streams: Vec<Stream>,
    out: Vec<u8>,
}

impl Consumer {
    pub fn start(port: u16, poller: &Poller, conns: u64, streams: u64, queues: Queues, reads: Reads) -> Self {
        let (topic, mut out) = (queues.first_topic, Vec::new());
        let mut conns: Vec<Conn> = (0..conns).map(|_| Conn::open(port, 4096)).collect();
        let ends = queue_ends(&mut conns[0], queues);
        assert!(reads == Reads::News || !ends.contains(&0), "a queue of yard{topic} is empty; run `send` first");
        conns.iter().zip(FIRST_TOKEN..).for_each(|(conn, token)| poller.watch(&conn.socket, token));

        let stream = |id: u64| {
            let queue = id % queues.per_topic;
            let backlog = ends[queue as usize];
            // The first polls expire at different times, as those of clients that started apart do.
            let (offset, hold_ms) = if reads == Reads::News { (backlog, 1 + id * HOLD_MS / streams) } else { (0, 0) };
            put_pull(&mut out, id as usize, queues, queue, offset, hold_ms);
            let turn = id as usize % conns.len();
            conns[turn].send(&mut out);
            Stream { queue, backlog, asked_at: Instant::now() }
        };
        let streams = (0..streams).map(stream).collect();
        Consumer { tally: Tally::default(), has_wrapped: false, reads, queues, conns, streams, out }
    }

    pub fn read(&mut self, token: usize, mut receive: impl FnMut(&[u8], Instant)) {
        let conn = &mut self.conns[token - FIRST_TOKEN];
        let is_open = conn.frames(|header, body| {
            let (id, now) = (opaque(header) as usize, Instant::now());
            let stream = &mut self.streams[id];
            self.tally.waits.add(now - std::mem::replace(&mut stream.asked_at, now));
            for record in records(body) {
                self.tally.messages += 1;
                self.tally.bytes += record.len() as u64;
                receive(record, now);
            }
            let mut next = match code(header) {
                FOUND | NOT_FOUND | TRY_AGAIN => number(header, b"\"nextBeginOffset\""),
                _ => {
                    self.tally.errors += 1;
                    stream.backlog
                }
            };
            if self.reads == Reads::Backlog && next >= stream.backlog {
                (next, self.has_wrapped) = (0, true);
            }
            let hold_ms = if self.reads == Reads::News { HOLD_MS } else { 0 };
            put_pull(&mut self.out, id, self.queues, stream.queue, next, hold_ms);
        });
        assert!(is_open, "the server closed a connection");
        conn.send(&mut self.out);
    }
}
