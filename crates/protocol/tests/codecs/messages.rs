//! Records, batches and properties, against their layouts spelled out.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use sprocket_protocol::batch::{self, BatchError, BatchItem};
use sprocket_protocol::properties::{Properties, PropertiesBuf};
use sprocket_protocol::record::{Body, Message, Placement, Record, RecordCrc, RecordError};
use sprocket_protocol::{LogOffset, QueueOffset};

use crate::inputs::{bytes, cases, damage, host, host_bytes, text};

#[derive(Debug)]
struct Sample {
    topic: String,
    body: Vec<u8>,
    properties: String,
    hosts: [SocketAddr; 2],
    small: [i32; 4],
    large: [i64; 5],
}

prop_compose! {
    fn sample()(
        topic_length in prop_oneof![4 => 1..20_usize, 1 => 126..130_usize, 1 => Just(255)],
        (body, properties) in (bytes(40), text()),
        hosts in [host(), host()],
        (small, large) in any::<([i32; 4], [i64; 5])>(),
    ) -> Sample {
        Sample { topic: ('a'..='z').cycle().take(topic_length).collect(), body, properties, hosts, small, large }
    }
}

impl Sample {
    fn message(&self) -> Message<'_> {
        let ([queue, flag, system_flags, reconsume_times], [born_on, stored_on]) = (self.small, self.hosts);
        Message {
            topic: &self.topic,
            queue: queue as u32,
            flag,
            system_flags,
            born_at: self.large[0],
            born_on,
            stored_on,
            reconsume_times,
            half_offset: LogOffset(self.large[1] as u64),
            body: Body::new(&self.body),
            properties: Properties(&self.properties),
        }
    }

    fn placement(&self) -> Placement {
        let [.., log_offset, queue_offset, stored_at] = self.large;
        Placement {
            log_offset: LogOffset(log_offset as u64),
            queue_offset: QueueOffset(queue_offset as u64),
            stored_at,
        }
    }

    fn encoded(&self, crc: RecordCrc) -> Vec<u8> {
        let mut out = Vec::new();
        self.message().encode(self.placement(), crc, &mut out);
        out
    }

    /// Whatever the sender said, two of the bits tell which hosts are IPv6.
    fn stored_flags(&self) -> i32 {
        self.small[2] & !0x30 | i32::from(self.hosts[0].is_ipv6()) << 4 | i32::from(self.hosts[1].is_ipv6()) << 5
    }

    fn layout(&self, properties: &str) -> Vec<u8> {
        let ([queue, flag, _, reconsume_times], [born_at, half, log_offset, queue_offset, stored_at]) =
            (self.small, self.large);
        let (magic, topic_width) = if self.topic.len() > 127 { (0xDAA3_20AB_u32, 2) } else { (0xDAA3_20A7, 1) };
        let rest = [
            &magic.to_be_bytes()[..],
            &masked_crc(&self.body).to_be_bytes(),
            &queue.to_be_bytes(),
            &flag.to_be_bytes(),
            &queue_offset.to_be_bytes(),
            &log_offset.to_be_bytes(),
            &self.stored_flags().to_be_bytes(),
            &born_at.to_be_bytes(),
            &host_bytes(self.hosts[0]),
            &stored_at.to_be_bytes(),
            &host_bytes(self.hosts[1]),
            &reconsume_times.to_be_bytes(),
            &half.to_be_bytes(),
            &counted(4, &self.body),
            &counted(topic_width, self.topic.as_bytes()),
            &counted(2, properties.as_bytes()),
        ];
        self_sized(&rest.concat())
    }
}

/// The bytes behind their length, which takes `width` bytes.
fn counted(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes()[4 - width..], bytes].concat()
}

/// The bytes behind a size that includes itself.
fn self_sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32 + 4).to_be_bytes(), bytes].concat()
}

fn masked_crc(bytes: &[u8]) -> u32 {
    let shift = |crc: u32, _| if crc & 1 == 1 { crc >> 1 ^ 0xEDB8_8320 } else { crc >> 1 };
    !bytes.iter().fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(*byte), shift)) & 0x7FFF_FFFF
}

type Item = (i32, Vec<u8>, String);

fn batch() -> impl Strategy<Value = Vec<Item>> {
    vec((any::<i32>(), bytes(20), text()), 1..5)
}

fn item((flag, body, properties): &Item) -> BatchItem<'_> {
    BatchItem { flag: *flag, body, properties: Properties(properties) }
}

fn item_layout((flag, body, properties): &Item) -> Vec<u8> {
    self_sized(&[&[0; 8][..], &flag.to_be_bytes(), &counted(4, body), &counted(2, properties.as_bytes())].concat())
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn a_record_is_at_its_own_place_and_no_other(sample in sample()) {
        let bytes = sample.encoded(RecordCrc::Present);
        let (queue, offset) = (sample.message().queue, sample.placement().queue_offset);
        prop_assert!(Record::is_at(&bytes, &sample.topic, queue, offset));
        prop_assert!(!Record::is_at(&bytes, &sample.topic.to_uppercase(), queue, offset));
        prop_assert!(!Record::is_at(&bytes, &sample.topic, queue ^ 1, offset));
        prop_assert!(!Record::is_at(&bytes, &sample.topic, queue, QueueOffset(offset.0 ^ 1)));
        for other in [&bytes[..bytes.len() - 1], &[&bytes[..], &[0]].concat(), &bytes[1..]] {
            prop_assert!(!Record::is_at(other, &sample.topic, queue, offset));
        }
    }

    #[test]
    fn a_record_has_apaches_layout_and_the_size_foretold(sample in sample()) {
        prop_assert_eq!(sample.encoded(RecordCrc::Absent), sample.layout(&sample.properties));
        for crc in [RecordCrc::Present, RecordCrc::Absent] {
            prop_assert_eq!(sample.encoded(crc).len(), sample.message().record_size(crc));
        }
    }

    #[test]
    fn the_record_crc_is_ten_digits_of_the_crc_of_all_before_it_least_significant_first(sample in sample()) {
        let properties = &sample.properties;
        let gap = if properties.is_empty() || properties.ends_with('\u{2}') { "" } else { "\u{2}" };
        let ending_in = |digits: &str| sample.layout(&format!("{properties}{gap}__CRC32#\u{1}{digits}\u{2}"));
        let blank = ending_in("0000000000");
        let digits: String = format!("{:010}", masked_crc(&blank[..blank.len() - 20])).chars().rev().collect();
        prop_assert_eq!(sample.encoded(RecordCrc::Present), ending_in(&digits));
    }

    #[test]
    fn records_laid_end_to_end_read_back(samples in vec(sample(), 0..4), has_crc in any::<bool>()) {
        let (crc, mut log) = (if has_crc { RecordCrc::Present } else { RecordCrc::Absent }, Vec::new());
        samples.iter().for_each(|sample| sample.message().encode(sample.placement(), crc, &mut log));
        let records = Record::each(&log).collect::<Result<Vec<_>, _>>()?;
        prop_assert_eq!(records.len(), samples.len());
        for (record, sample) in records.iter().zip(&samples) {
            let (properties, at) = (record.message.properties, sample.placement().log_offset);
            prop_assert_eq!(properties.without(&[]), sample.message().properties.without(&[]));
            let expected = Message { system_flags: sample.stored_flags(), properties, ..sample.message() };
            prop_assert_eq!(record.message, expected);
            prop_assert_eq!(record.placement, sample.placement());
            prop_assert_eq!(record.verify(at, crc), Ok(()));
            prop_assert_eq!(record.verify(LogOffset(at.0 ^ 1), crc), Err(RecordError::Position(at)));
        }
    }

    #[test]
    fn a_record_that_is_cut_short_is_an_error(sample in sample(), cut in any::<Index>()) {
        let record = sample.encoded(RecordCrc::Present);
        prop_assert!(Record::parse(&record[..cut.index(record.len())]).is_err());
    }

    #[test]
    fn without_a_record_crc_a_damaged_body_is_still_caught(sample in sample(), flip in 1..=255_u8) {
        prop_assume!(!sample.body.is_empty());
        let mut record = sample.encoded(RecordCrc::Absent);
        record[68 + host_bytes(sample.hosts[0]).len() + host_bytes(sample.hosts[1]).len() + 4] ^= flip;
        let at = sample.placement().log_offset;
        prop_assert_eq!(Record::parse(&record)?.verify(at, RecordCrc::Absent), Err(RecordError::Checksum));
    }

    #[test]
    fn a_batch_has_apaches_layout_and_reads_back(items in batch()) {
        let mut body = Vec::new();
        items.iter().for_each(|each| item(each).encode(&mut body));
        prop_assert_eq!(&body, &items.iter().flat_map(item_layout).collect::<Vec<_>>());
        let read = batch::items(&body).collect::<Result<Vec<_>, _>>()?;
        prop_assert_eq!(read, items.iter().map(item).collect::<Vec<_>>());
    }

    #[test]
    fn a_batch_that_is_cut_short_names_the_item(items in batch(), which in any::<Index>(), cut in any::<Index>()) {
        let index = which.index(items.len());
        let mut body: Vec<_> = items[..index].iter().flat_map(item_layout).collect();
        let last = item_layout(&items[index]);
        body.extend(&last[..=cut.index(last.len() - 1)]);
        let expected = items[..index].iter().map(|each| Ok(item(each))).chain([Err(BatchError { index })]);
        prop_assert_eq!(batch::items(&body).collect::<Vec<_>>(), expected.collect::<Vec<_>>());
    }

    #[test]
    fn any_text_reads_as_properties_split_at_the_separators(text in "[ab\u{1}\u{2}\u{e9}]{0,24}") {
        let pairs = text.split('\u{2}').filter_map(|piece| piece.split_once('\u{1}'));
        let pairs: Vec<_> = pairs.filter(|(name, value)| !name.is_empty() && !value.is_empty()).collect();
        prop_assert_eq!(&Properties(&text).iter().collect::<Vec<_>>(), &pairs);
        let latest: BTreeMap<_, _> = pairs.into_iter().collect();
        for name in ["a", "b", "ab", "\u{e9}", ""] {
            prop_assert_eq!(Properties(&text).get(name), latest.get(name).copied());
        }
    }

    #[test]
    fn properties_read_back_less_those_dropped(pairs in vec(("[abc]", "[^\u{2}]{1,6}"), 0..6)) {
        let mut built = PropertiesBuf::default();
        pairs.iter().for_each(|(name, value)| built.push(name, value));
        let pairs: Vec<_> = pairs.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect();
        prop_assert_eq!(&built.view().iter().collect::<Vec<_>>(), &pairs);
        let kept = pairs.iter().filter(|(name, _)| *name != "b");
        let expected = kept.fold(PropertiesBuf::default(), |built, (name, value)| built.with(name, value));
        prop_assert_eq!(built.view().without(&["b"]), expected);
    }
}

proptest! {
    #![proptest_config(cases(48))]

    #[test]
    fn every_flipped_bit_of_a_record_with_a_crc_is_caught(sample in sample()) {
        // A record in the log has more bytes behind it, into which a damaged size can reach.
        let record = sample.encoded(RecordCrc::Present);
        let (mut log, at) = (record.repeat(2), sample.placement().log_offset);
        for bit in 0..record.len() * 8 {
            log[bit / 8] ^= 1 << (bit % 8);
            prop_assert!(Record::parse(&log).and_then(|read| read.verify(at, RecordCrc::Present)).is_err(), "bit {bit}");
            log[bit / 8] ^= 1 << (bit % 8);
        }
    }
}

proptest! {
    #![proptest_config(cases(1000))]

    #[test]
    fn reading_damaged_bytes_ends_at_the_first_error(sample in sample(), items in batch(), damage in damage()) {
        let log = damage.apply(sample.encoded(RecordCrc::Absent).repeat(2));
        prop_assert!(Record::each(&log).skip_while(Result::is_ok).nth(1).is_none());
        for record in Record::each(&log).flatten() {
            prop_assert_eq!(record.verify(record.end(), RecordCrc::Present), Err(RecordError::Checksum));
        }
        let body = damage.apply(items.iter().flat_map(item_layout).collect());
        prop_assert!(batch::items(&body).skip_while(Result::is_ok).nth(1).is_none());
    }
}
