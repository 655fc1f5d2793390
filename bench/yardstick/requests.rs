//! Requests as the Java client writes them, with a tag, a key and a unique id on each message.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::wire::{TAIL, be32, put_frame};

/// Where a record's body starts, between IPv4 hosts.
const BODY_AT: usize = 88;
/// A body starts with the run's start time and the request's id.
const STAMP_BYTES: usize = 16;
const HEX_DIGITS: usize = 16;

/// The queues that a load is spread over. Topics are named `yard` and a number.
#[derive(Clone, Copy)]
pub struct Queues {
    pub first_topic: u64,
    pub topics: u64,
    pub per_topic: u64,
}

pub struct Sends {
    pub queues: Queues,
    /// Messages in a request.
    pub batch: u64,
    pub born: u64,
    /// Of a whole request. Only ids change from one to the next.
    body: Vec<u8>,
    /// Where a batch has the ends of its keys and unique ids.
    id_places: Vec<[usize; 2]>,
}

impl Sends {
    pub fn new(queues: Queues, size: u64, batch: u64) -> Self {
        assert!(size >= STAMP_BYTES as u64, "size must be {STAMP_BYTES} or more");
        let born = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64;
        let message: Vec<u8> = (0..size).map(|i| ((i * 2_654_435_761) >> 13) as u8).collect();
        let (body, id_places) = if batch == 1 { (message, Vec::new()) } else { batch_of(&message, batch, born) };
        Sends { queues, batch, born, body, id_places }
    }

    /// Ids that follow each other go round all the queues.
    pub fn put(&mut self, out: &mut Vec<u8>, id: u64) {
        let (Queues { first_topic, topics, per_topic }, born) = (self.queues, self.born);
        let (topic, queue) = (first_topic + id % topics, id / topics % per_topic);
        if self.batch == 1 {
            self.body[..8].copy_from_slice(&born.to_be_bytes());
            self.body[8..STAMP_BYTES].copy_from_slice(&id.to_be_bytes());
            let header = format_args!(
                r#"{{"code":310,"extFields":{{"a":"yard","b":"yard{topic}","c":"TBW102","d":"{per_topic}","e":"{queue}","f":"0","g":"{born}","h":"0","i":"KEYS\u0001order-{id}\u0002UNIQ_KEY\u0001{born:016X}{id:016X}\u0002WAIT\u0001true\u0002TAGS\u0001TagA","j":"0","k":"false","m":"false"}},"flag":0,"opaque":{id},{TAIL}"#
            );
            return put_frame(out, header, &self.body);
        }
        for (number, places) in (id * self.batch..).zip(&self.id_places) {
            let digits = hex(number);
            places.iter().for_each(|&end| self.body[end - HEX_DIGITS..end].copy_from_slice(&digits));
        }
        let header = format_args!(
            r#"{{"code":320,"extFields":{{"a":"yard","b":"yard{topic}","c":"TBW102","d":"{per_topic}","e":"{queue}","f":"0","g":"{born}","h":"0","i":"WAIT\u0001true","j":"0","k":"false","m":"true"}},"flag":0,"opaque":{id},{TAIL}"#
        );
        put_frame(out, header, &self.body);
    }
}

fn batch_of(message: &[u8], count: u64, born: u64) -> (Vec<u8>, Vec<[usize; 2]>) {
    let key = format!("KEYS\x01order-{:016X}", 0);
    let unique_id = format!("\x02UNIQ_KEY\x01{born:016X}{:016X}", 0);
    let properties = format!("{key}{unique_id}\x02WAIT\x01true\x02TAGS\x01TagA");
    let (mut body, mut id_places) = (Vec::new(), Vec::new());
    for _ in 0..count {
        let (size, magic, checksum, flag) = (22 + message.len() + properties.len(), 0, 0, 0);
        body.extend([size, magic, checksum, flag, message.len()].iter().flat_map(|&n| (n as u32).to_be_bytes()));
        body.extend(message);
        body.extend((properties.len() as u16).to_be_bytes());
        id_places.push([body.len() + key.len(), body.len() + key.len() + unique_id.len()]);
        body.extend(properties.as_bytes());
    }
    (body, id_places)
}

fn hex(number: u64) -> [u8; HEX_DIGITS] {
    std::array::from_fn(|place| b"0123456789ABCDEF"[(number >> (60 - 4 * place)) as usize & 15])
}

/// With `hold_ms`, the broker holds it for that long if it finds nothing.
pub fn put_pull(out: &mut Vec<u8>, id: usize, topic: u64, queue: u64, offset: u64, hold_ms: u64) {
    let flags = if hold_ms == 0 { 4 } else { 6 };
    let header = format_args!(
        r#"{{"code":11,"extFields":{{"queueId":"{queue}","maxMsgNums":"32","sysFlag":"{flags}","suspendTimeoutMillis":"{hold_ms}","commitOffset":"0","topic":"yard{topic}","queueOffset":"{offset}","expressionType":"TAG","subscription":"*","subVersion":"0","consumerGroup":"yard"}},"flag":0,"opaque":{id},{TAIL}"#
    );
    put_frame(out, header, &[]);
}

pub fn put_queue_end(out: &mut Vec<u8>, topic: u64, queue: u64) {
    let header = format_args!(
        r#"{{"code":30,"extFields":{{"queueId":"{queue}","topic":"yard{topic}"}},"flag":0,"opaque":0,{TAIL}"#
    );
    put_frame(out, header, &[]);
}

pub fn records(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || (!body.is_empty()).then(|| body.split_off(..be32(body)).expect("a record is cut short")))
}

/// The id of the request that sent this record, if the run that began at `born` did.
pub fn id_of(record: &[u8], born: u64) -> Option<u64> {
    let id = record.get(BODY_AT..BODY_AT + STAMP_BYTES)?.strip_prefix(&born.to_be_bytes())?;
    Some(u64::from_be_bytes(id.try_into().unwrap()))
}
