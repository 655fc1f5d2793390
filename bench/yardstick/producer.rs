//! Sends, either as fast as they are answered or at a fixed rate.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::linux::Poller;
use crate::meter::{Tally, Waits};
use crate::requests::Sends;
use crate::wire::{Conn, code, opaque};

/// The most requests that can be timed at once.
const RING: u64 = 1 << 20;
/// A producer that has fallen behind its rate still reads replies this often.
const BURST: usize = 32;

#[derive(Clone, Copy)]
pub enum Pace {
    /// A closed loop: each connection has this many requests in flight.
    Depth(u64),
    /// An open loop: requests a second, whatever the server does.
    Rate(u64),
}

pub struct Producer {
    /// The ids of the requests that are measured.
    pub window: Range<u64>,
    pub tally: Tally,
    /// How long after their due time requests were written.
    pub lateness: Waits,
    pub schedule: Schedule,
    pub answered: u64,
    conns: Vec<Conn>,
    out: Vec<u8>,
}

/// Numbers the requests, and knows when each was meant to leave.
pub struct Schedule {
    pub sends: Sends,
    pub next_id: u64,
    pace: Pace,
    start: Instant,
    sent_at: Vec<Instant>,
}

impl Schedule {
    /// At a fixed rate this is not when it did leave, so that a stall counts against every request that it delays.
    pub fn due(&self, id: u64) -> Instant {
        match self.pace {
            Pace::Depth(_) => self.sent_at[(id % RING) as usize],
            Pace::Rate(rate) => self.start + Duration::from_secs_f64(id as f64 / rate as f64),
        }
    }

    fn put_next(&mut self, out: &mut Vec<u8>, now: Instant) {
        self.sent_at[(self.next_id % RING) as usize] = now;
        self.sends.put(out, self.next_id);
        self.next_id += 1;
    }
}

impl Producer {
    /// Its connections get the tokens from 0 up.
    pub fn start(port: u16, poller: &Poller, conns: u64, sends: Sends, pace: Pace) -> Self {
        let mut conns: Vec<Conn> = (0..conns).map(|_| Conn::open(port, 1 << 20)).collect();
        let sent_at = vec![Instant::now(); RING as usize];
        let mut schedule = Schedule { sends, next_id: 0, pace, start: Instant::now(), sent_at };
        let mut out = Vec::new();
        for (token, conn) in conns.iter_mut().enumerate() {
            poller.watch(&conn.socket, token);
            if let Pace::Depth(depth) = pace {
                (0..depth).for_each(|_| schedule.put_next(&mut out, Instant::now()));
                conn.send(&mut out);
            }
        }
        let (tally, lateness) = Default::default();
        Producer { window: 0..0, tally, lateness, schedule, answered: 0, conns, out }
    }

    /// At a fixed rate, sends what is due and returns the time until more is.
    pub fn send_due(&mut self) -> Option<Duration> {
        let Pace::Rate(_) = self.schedule.pace else { return None };
        for _ in 0..BURST {
            let (id, now) = (self.schedule.next_id, Instant::now());
            let due = self.schedule.due(id);
            if due > now {
                return Some(due - now);
            }
            if self.window.contains(&id) {
                self.lateness.add(now - due);
            }
            self.schedule.put_next(&mut self.out, now);
            let turn = id as usize % self.conns.len();
            self.conns[turn].send(&mut self.out);
        }
        Some(Duration::ZERO)
    }

    pub fn read(&mut self, token: usize) {
        let mut arrived = None;
        let is_open = self.conns[token].frames(|header, _| {
            let (id, now) = (opaque(header), *arrived.get_or_insert_with(Instant::now));
            self.answered += 1;
            if self.window.contains(&id) {
                self.tally.waits.add(now - self.schedule.due(id));
                match code(header) {
                    0 => self.tally.messages += self.schedule.sends.batch,
                    _ => self.tally.errors += 1,
                }
            }
            if let Pace::Depth(_) = self.schedule.pace {
                self.schedule.put_next(&mut self.out, now);
            }
        });
        assert!(is_open, "the server closed a connection");
        self.conns[token].send(&mut self.out);
    }

    pub fn unanswered_in_window(&self) -> u64 {
        self.window.end - self.window.start - self.tally.waits.len()
    }
}
