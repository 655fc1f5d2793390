//! Requests as the Java client writes them, with a tag, a key and a unique id on each message.

use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::wire::{Conn, TAIL, be32, number, put_frame};

const QUEUE_OFFSET_AT: usize = 20;
/// Where a record's body starts, between IPv4 hosts.
const BODY_AT: usize = 88;
/// A body starts with the run's start time and the request's id.
const STAMP_BYTES: usize = 16;
const HEX_DIGITS: usize = 16;
/// Passes one message in ten of each queue.
const SELECTOR: &str = "digit = 0";

/// The queues that a load is spread over. Topics are named `yard` and a number.
#[derive(Clone, Copy)]
pub struct Queues {
    pub first_topic: u64,
    pub topics: u64,
    pub per_topic: u64,
    /// Whether messages have the property that [`SELECTOR`] asks about, and pulls ask.
    pub is_filtered: bool,
    /// How many message groups take turns in each queue. With 0, messages are in none.
    pub message_groups: u64,
}

pub struct Sends {
    pub queues: Queues,
    /// Messages in a request.
    pub batch: u64,
    pub born: u64,
    /// The last single send. Most differ from it only in digits, which are quicker to change than to format.
    last: Frame,
    /// Of a whole request. Only ids change from one to the next.
    body: Vec<u8>,
    /// Where a batch has the ends of its keys and unique ids.
    id_places: Vec<[usize; 2]>,
}

impl Sends {
    pub fn new(queues: Queues, size: u64, batch: u64) -> Self {
        assert!(size >= STAMP_BYTES as u64, "size must be {STAMP_BYTES} or more");
        let born = now_millis();
        let message: Vec<u8> = (0..size).map(|i| ((i * 2_654_435_761) >> 13) as u8).collect();
        let (body, id_places) = if batch == 1 { (message, Vec::new()) } else { batch_of(&message, batch, born) };
        Sends { queues, batch, born, last: Frame::default(), body, id_places }
    }

    /// Ids that follow each other go round all the queues.
    pub fn put(&mut self, out: &mut Vec<u8>, id: u64) {
        let (Queues { first_topic, topics, per_topic, message_groups, .. }, born) = (self.queues, self.born);
        let (topic, queue) = (first_topic + id % topics, id / topics % per_topic);
        if self.batch == 1 {
            let in_queue = id / topics / per_topic;
            let numbers = [topic, queue, id, in_queue % 10, in_queue.checked_rem(message_groups).unwrap_or(0), id];
            if !self.last.renumber(numbers) {
                self.last = Frame::new(numbers, self.queues, born, &self.body);
            }
            let Frame { bytes, unique_id_at, .. } = &mut self.last;
            let body_at = bytes.len() - self.body.len();
            bytes[*unique_id_at..][..HEX_DIGITS].copy_from_slice(&hex(id));
            bytes[body_at..][..STAMP_BYTES].copy_from_slice([born, id].map(u64::to_be_bytes).as_flattened());
            return out.extend_from_slice(bytes);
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

/// A single send, and where its numbers are: the topic, the queue, the key, the digit, the message group and the request's id.
#[derive(Default)]
struct Frame {
    bytes: Vec<u8>,
    places: [Range<usize>; 6],
    unique_id_at: usize,
}

impl Frame {
    fn new(numbers: [u64; 6], queues: Queues, born: u64, body: &[u8]) -> Self {
        let [topic, queue, key, digit, message_group, id] = numbers;
        let Queues { per_topic: queues, is_filtered, message_groups, .. } = queues;
        let sharding =
            if message_groups > 0 { format!(r"\u0002__SHARDINGKEY\u0001{message_group}") } else { String::new() };
        let digit = if is_filtered { format!(r"\u0002digit\u0001{digit}") } else { String::new() };
        let header = format!(
            r#"{{"code":310,"extFields":{{"a":"yard","b":"yard{topic}","c":"TBW102","d":"{queues}","e":"{queue}","f":"0","g":"{born}","h":"0","i":"KEYS\u0001order-{key}\u0002UNIQ_KEY\u0001{born:016X}{id:016X}{digit}{sharding}\u0002WAIT\u0001true\u0002TAGS\u0001TagA","j":"0","k":"false","m":"false"}},"flag":0,"opaque":{id},{TAIL}"#
        );
        let mut bytes = Vec::new();
        put_frame(&mut bytes, format_args!("{header}"), body);
        let after = |text: &str| header.find(text).map(|at| 8 + at + text.len());
        let digits = |at: usize| at..at + bytes[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        let places = [r#""b":"yard"#, r#""e":""#, "order-", r"digit\u0001", r"SHARDINGKEY\u0001", r#""opaque":"#];
        let places = places.map(|text| after(text).map_or(0..0, digits));
        Frame { unique_id_at: after(r"UNIQ_KEY\u0001").unwrap() + HEX_DIGITS, places, bytes }
    }

    /// `false` if one has more digits than the number in its place, or fewer.
    fn renumber(&mut self, numbers: [u64; 6]) -> bool {
        let fits = |(place, mut number): (&Range<usize>, u64)| {
            let has_same_width = number.checked_ilog10().unwrap_or(0) as usize + 1 == place.len();
            for digit in self.bytes[place.clone()].iter_mut().rev() {
                (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
            }
            has_same_width || place.is_empty()
        };
        self.unique_id_at > 0 && self.places.iter().zip(numbers).all(fits)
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
pub fn put_pull(out: &mut Vec<u8>, id: usize, queues: Queues, queue: u64, offset: u64, hold_ms: u64) {
    let (topic, (kind, expression)) =
        (queues.first_topic, if queues.is_filtered { ("SQL92", SELECTOR) } else { ("TAG", "*") });
    let flags = if hold_ms == 0 { 4 } else { 6 };
    let header = format_args!(
        r#"{{"code":11,"extFields":{{"queueId":"{queue}","maxMsgNums":"32","sysFlag":"{flags}","suspendTimeoutMillis":"{hold_ms}","commitOffset":"0","topic":"yard{topic}","queueOffset":"{offset}","expressionType":"{kind}","subscription":"{expression}","subVersion":"0","consumerGroup":"yard"}},"flag":0,"opaque":{id},{TAIL}"#
    );
    put_frame(out, header, &[]);
}

/// Where each queue of the first topic ends.
pub fn queue_ends(conn: &mut Conn, Queues { first_topic: topic, per_topic, .. }: Queues) -> Vec<u64> {
    let end_of = |queue| {
        let header = format_args!(
            r#"{{"code":30,"extFields":{{"queueId":"{queue}","topic":"yard{topic}"}},"flag":0,"opaque":0,{TAIL}"#
        );
        number(&conn.ask(header), b"\"offset\"")
    };
    (0..per_topic).map(end_of).collect()
}

pub fn queue_offset(record: &[u8]) -> u64 {
    u64::from_be_bytes(record[QUEUE_OFFSET_AT..][..8].try_into().unwrap())
}

pub fn now_millis() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

pub fn records(mut body: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || (!body.is_empty()).then(|| body.split_off(..be32(body)).expect("a record is cut short")))
}

/// The id of the request that sent this record, if the run that began at `born` did.
pub fn id_of(record: &[u8], born: u64) -> Option<u64> {
    let id = record.get(BODY_AT..BODY_AT + STAMP_BYTES)?.strip_prefix(&born.to_be_bytes())?;
    Some(u64::from_be_bytes(id.try_into().unwrap()))
}
