//! Pops, and an ack for each message. A stream pops again once all its acks are answered.

use std::cell::RefCell;
use std::time::Instant;

use crate::consumer::{FIRST_TOKEN, Reads};
use crate::linux::Poller;
use crate::meter::Tally;
use crate::requests::{Queues, now_millis, queue_ends, queue_offset, records};
use crate::wire::{Conn, PATIENCE, TAIL, code, number, opaque, put_frame, text};

/// Longer than any run, so nothing is delivered twice. Apache's work at the end of a lease is therefore not counted.
const INVISIBLE_MS: u64 = 3_600_000;
/// Longer than a run of `wake`.
const WAIT_MS: u64 = 30_000;
const NOTHING_FOUND: u64 = 210;

#[derive(Clone, Copy)]
pub struct Pops {
    /// A backlog is read one queue to a stream, and news from any queue.
    pub reads: Reads,
    pub queues: Queues,
    pub batch: u64,
    pub is_ordered: bool,
    pub is_acknowledged: bool,
    /// Otherwise a new group starts on a queue when the last one has had all its messages.
    pub only_group: Option<u64>,
}

/// One group's pass over one queue.
struct Pass {
    group: u64,
    popped: u64,
    backlog: u64,
}

struct Stream {
    queue: usize,
    /// Of its latest pop.
    group: u64,
    asked_at: Instant,
    unanswered_acks: u64,
}

pub struct Popper {
    /// Its waits are those of the pops.
    pub tally: Tally,
    pub empty_pops: u64,
    pops: Pops,
    found_at: Instant,
    conns: Vec<Conn>,
    /// For questions, which must not meet the replies to pops.
    aside: RefCell<Conn>,
    passes: Vec<Pass>,
    streams: Vec<Stream>,
    out: Vec<u8>,
}

impl Popper {
    /// With `depth` streams on each connection.
    pub fn start(port: u16, poller: &Poller, conns: u64, depth: u64, pops: Pops) -> Self {
        let (mut aside, mut out) = (Conn::open(port, 4096), Vec::new());
        // No earlier run has used these numbers, unless it made more than a group every microsecond.
        let group = pops.only_group.unwrap_or(now_millis() * 1000);
        let ends = queue_ends(&mut aside, pops.queues);
        assert!(pops.reads == Reads::News || !ends.contains(&0), "a queue is empty; run `send` first");
        let passes: Vec<Pass> = ends.into_iter().map(|backlog| Pass { group, popped: 0, backlog }).collect();
        let mut conns: Vec<Conn> = (0..conns).map(|_| Conn::open(port, 4096)).collect();
        let mut streams = Vec::new();
        for (conn, token) in conns.iter_mut().zip(FIRST_TOKEN..) {
            poller.watch(&conn.socket, token);
            for _ in 0..depth {
                let (id, asked_at) = (streams.len(), Instant::now());
                streams.push(Stream { queue: id % passes.len(), group, asked_at, unanswered_acks: 0 });
                pops.put(&mut out, id, &streams[id]);
            }
            conn.send(&mut out);
        }
        let (tally, found_at) = (Tally::default(), Instant::now());
        Popper { tally, empty_pops: 0, pops, found_at, conns, aside: aside.into(), passes, streams, out }
    }

    pub fn start_counting(&mut self) {
        (self.tally, self.empty_pops) = Default::default();
    }

    /// How many pops the broker says are waiting for news.
    pub fn waiting(&self) -> u64 {
        let (group, topic) = (self.passes[0].group, self.pops.queues.first_topic);
        let header = format_args!(
            r#"{{"code":200055,"extFields":{{"consumerGroup":"yard{group}","topic":"yard{topic}","queueId":"-1"}},"flag":0,"opaque":0,{TAIL}"#
        );
        number(&self.aside.borrow_mut().ask(header), b"\"pollingNum\"")
    }

    pub fn all_wait(&self) -> bool {
        self.waiting() == self.streams.len() as u64
    }

    pub fn read(&mut self, token: usize) {
        let (conn, pops) = (&mut self.conns[token - FIRST_TOKEN], self.pops);
        let is_open = conn.frames(|header, body| {
            let (id, code) = (opaque(header) as usize, code(header));
            let stream = &mut self.streams[id];
            let pass = &mut self.passes[stream.queue];
            if stream.unanswered_acks > 0 {
                stream.unanswered_acks -= 1;
                *(if code == 0 { &mut self.tally.messages } else { &mut self.tally.errors }) += 1;
            } else if code == 0 {
                self.found_at = Instant::now();
                self.tally.waits.add(self.found_at - stream.asked_at);
                let count = records(body).count() as u64;
                if pops.is_acknowledged {
                    pops.put_acks(&mut self.out, id, stream.group, header, body);
                    stream.unanswered_acks = count;
                } else {
                    self.tally.messages += count;
                }
                pass.popped += count;
            } else {
                let reply = || String::from_utf8_lossy(header);
                assert!(self.found_at.elapsed() < PATIENCE, "no pop finds anything; the last answer: {}", reply());
                self.tally.waits.add(stream.asked_at.elapsed());
                *(if code == NOTHING_FOUND { &mut self.empty_pops } else { &mut self.tally.errors }) += 1;
            }
            if stream.unanswered_acks == 0 {
                if pops.reads == Reads::Backlog && pops.only_group.is_none() && pass.popped >= pass.backlog {
                    (pass.group, pass.popped) = (pass.group + 1, 0);
                }
                (stream.group, stream.asked_at) = (pass.group, Instant::now());
                pops.put(&mut self.out, id, stream);
            }
        });
        assert!(is_open, "the server closed a connection");
        conn.send(&mut self.out);
    }
}

/// It differs by stream, or a broker could keep the pops of one millisecond as one lease.
fn invisible_ms(stream: usize) -> u64 {
    INVISIBLE_MS + 1000 * stream as u64
}

impl Pops {
    fn put(&self, out: &mut Vec<u8>, id: usize, Stream { queue, group, .. }: &Stream) {
        let Pops { queues: Queues { first_topic: topic, .. }, batch, is_ordered, .. } = self;
        let invisible = invisible_ms(id);
        let (queue, wait) = if self.reads == Reads::News { (-1, WAIT_MS) } else { (*queue as i64, 0) };
        let header = format_args!(
            r#"{{"code":200050,"extFields":{{"consumerGroup":"yard{group}","topic":"yard{topic}","queueId":"{queue}","maxMsgNums":"{batch}","invisibleTime":"{invisible}","pollTime":"{wait}","bornTime":"0","initMode":"0","expType":"TAG","exp":"*","order":"{is_ordered}"}},"flag":0,"opaque":{id},{TAIL}"#
        );
        put_frame(out, header, &[]);
    }

    /// For a reply whose messages are all from one queue.
    fn put_acks(&self, out: &mut Vec<u8>, id: usize, group: u64, header: &[u8], body: &[u8]) {
        let (topic, starts) = (self.queues.first_topic, text(header, b"\"startOffsetInfo\""));
        let (queue, start) = starts.strip_prefix("0 ").and_then(|rest| rest.split_once(' ')).expect("no start offset");
        let [popped_at, revive_queue] = [&b"\"popTime\""[..], b"\"reviveQid\""].map(|key| text(header, key));
        let invisible = invisible_ms(id);
        // Only the offsets are formatted for each ack, to keep the load ahead of the server.
        let before = format!(
            r#"{{"code":200051,"extFields":{{"consumerGroup":"yard{group}","topic":"yard{topic}","queueId":"{queue}","extraInfo":"{start} {popped_at} {invisible} {revive_queue} 0 broker-a {queue} "#
        );
        let after = format!(r#""}},"flag":0,"opaque":{id},{TAIL}"#);
        for offset in records(body).map(queue_offset) {
            put_frame(out, format_args!(r#"{before}{offset}","offset":"{offset}{after}"#), &[]);
        }
    }
}
