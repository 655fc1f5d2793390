//! The topics that a broker registers with a name server.
//!
//! The plain form is JSON. The compressed form is a zlib stream of these parts, where text follows an `i32` length:
//!
//! | Part | Form |
//! |---|---|
//! | Data version | JSON text |
//! | Topics | An `i32` count, then for each the text `name readQueues writeQueues perm filterType` |
//! | Filter servers | JSON text: a list |
//! | Static topics | An `i32` count, then JSON text for each. Apache 4 stops reading before this; Apache 5 needs it |
//!
//! Apache 5 adds a topic's attributes as a sixth word, but Apache 4 drops a topic that has one.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;
use serde::{Deserialize, Serialize};

use super::{TopicConfig, TopicFilterType, TopicTable};
use crate::reader::Reader;
use crate::{DecodeError, fastjson};

const MAX_PLAIN_SIZE: usize = 1 << 20;
const MAX_INFLATED_SIZE: usize = 64 << 20;
const MAX_TOPICS: u32 = 1_000_000;
/// An `x`, which no JSON starts with.
const ZLIB_START: u8 = 0x78;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegistrationBody {
    pub bytes: Vec<u8>,
    pub compressed: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Plain<Table> {
    #[serde(skip_deserializing)]
    filter_server_list: Vec<String>,
    topic_config_serialize_wrapper: Table,
}

impl RegistrationBody {
    /// Compresses a table only if it is large, as that form has no room for a topic's system flags.
    pub fn encode(table: &TopicTable) -> Self {
        let plain = fastjson::to_vec(&Plain { filter_server_list: Vec::new(), topic_config_serialize_wrapper: table });
        if plain.len() <= MAX_PLAIN_SIZE {
            Self { bytes: plain, compressed: false }
        } else {
            Self { bytes: deflate(&pack(table)), compressed: true }
        }
    }

    pub fn decode(bytes: &[u8], compressed: bool) -> Result<TopicTable, DecodeError> {
        // Apache 5's brokers say `compressed=false` whatever they send.
        if compressed || bytes.first() == Some(&ZLIB_START) {
            return unpack(&inflate(bytes)?);
        }
        let plain: Plain<TopicTable> = fastjson::from_slice(bytes).map_err(malformed)?;
        Ok(plain.topic_config_serialize_wrapper)
    }
}

fn pack(table: &TopicTable) -> Vec<u8> {
    let put_text = |text: &[u8], out: &mut Vec<u8>| {
        out.extend((text.len() as u32).to_be_bytes());
        out.extend_from_slice(text);
    };
    let mut out = Vec::new();
    put_text(&fastjson::to_vec(&table.data_version), &mut out);
    out.extend((table.topic_config_table.len() as u32).to_be_bytes());
    for (name, topic) in &table.topic_config_table {
        let TopicConfig { read_queue_nums, write_queue_nums, perm, .. } = **topic;
        let filter_type = match topic.topic_filter_type {
            TopicFilterType::SingleTag => "SINGLE_TAG",
            TopicFilterType::MultiTag => "MULTI_TAG",
        };
        put_text(format!("{name} {read_queue_nums} {write_queue_nums} {perm} {filter_type}").as_bytes(), &mut out);
    }
    put_text(b"[]", &mut out);
    out.extend(0_u32.to_be_bytes());
    out
}

fn unpack(packed: &[u8]) -> Result<TopicTable, DecodeError> {
    let cut_short = || malformed("the compressed topics are cut short");
    let mut reader = Reader(packed);
    let data_version = fastjson::from_slice(reader.long_bytes().ok_or_else(cut_short)?).map_err(malformed)?;
    let count = reader.u32().ok_or_else(cut_short)?;
    if count > MAX_TOPICS {
        return Err(malformed(format_args!("it announces {count} topics, but the limit is {MAX_TOPICS}")));
    }
    let topics = (0..count).map(|_| {
        let text = String::from_utf8_lossy(reader.long_bytes().ok_or_else(cut_short)?);
        let topic = parse_topic(&text).ok_or_else(|| malformed(format_args!("{text:.200} is not a topic")))?;
        Ok((topic.topic_name.clone(), topic.into()))
    });
    Ok(TopicTable { data_version, topic_config_table: topics.collect::<Result<_, DecodeError>>()? })
}

fn parse_topic(text: &str) -> Option<TopicConfig> {
    let mut words = text.split(' ');
    let name = words.next()?;
    let mut number = || words.next()?.parse().ok();
    let (read_queues, write_queue_nums, perm) = (number()?, number()?, number()?);
    let topic_filter_type = match words.next()? {
        "MULTI_TAG" => TopicFilterType::MultiTag,
        _ => TopicFilterType::SingleTag,
    };
    Some(TopicConfig { write_queue_nums, topic_filter_type, ..TopicConfig::new(name, read_queues, perm) })
}

fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory cannot fail")
}

fn inflate(bytes: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let mut inflated = Vec::new();
    ZlibDecoder::new(bytes).take(MAX_INFLATED_SIZE as u64 + 1).read_to_end(&mut inflated).map_err(malformed)?;
    if inflated.len() > MAX_INFLATED_SIZE {
        return Err(malformed("it inflates to more than 64 MiB; spread the topics over more brokers"));
    }
    Ok(inflated)
}

fn malformed(cause: impl ToString) -> DecodeError {
    DecodeError::Body(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bodies::DataVersion;

    fn table(topics: u32) -> TopicTable {
        let topic = |n| TopicConfig { write_queue_nums: n % 5, ..TopicConfig::new(&format!("t{n}"), 4, 6) };
        TopicTable {
            data_version: DataVersion { counter: 7, state_version: 2, timestamp: 9 },
            topic_config_table: (0..topics).map(topic).map(|topic| (topic.topic_name.clone(), topic.into())).collect(),
        }
    }

    #[test]
    fn only_a_large_table_is_compressed_and_either_form_reads_back() {
        for (topics, compressed) in [(0, false), (100, false), (10_000, true)] {
            let body = RegistrationBody::encode(&table(topics));
            assert_eq!(body.compressed, compressed);
            assert_eq!(RegistrationBody::decode(&body.bytes, compressed), Ok(table(topics)));
        }
    }

    #[test]
    fn a_compressed_body_is_read_even_if_it_is_not_announced() {
        assert_eq!(RegistrationBody::decode(&deflate(&pack(&table(3))), false), Ok(table(3)));
    }

    #[test]
    fn a_packed_topic_has_five_words_and_the_static_topic_count_comes_last() {
        assert!(pack(&table(1)).ends_with(b"\0\0\0\x01\0\0\0\x13t0 4 0 6 SINGLE_TAG\0\0\0\x02[]\0\0\0\0"));
    }

    #[test]
    fn apache_5s_sixth_word_is_tolerated() {
        let topic = parse_topic(r#"orders 8 4 6 MULTI_TAG {"a":"b c"}"#).unwrap();
        assert_eq!((topic.read_queue_nums, topic.write_queue_nums, topic.perm), (8, 4, 6));
        assert_eq!(topic.topic_filter_type, TopicFilterType::MultiTag);
    }

    #[test]
    fn a_body_that_ends_among_its_topics_is_refused() {
        let packed = pack(&table(3));
        let after_the_topics = b"\0\0\0\x02[]\0\0\0\0".len();
        for end in 0..packed.len() - after_the_topics {
            assert!(RegistrationBody::decode(&deflate(&packed[..end]), true).is_err(), "{end}");
        }
    }

    #[test]
    fn inflating_stops_at_the_limit() {
        let error = RegistrationBody::decode(&deflate(&vec![0; MAX_INFLATED_SIZE + 1]), true).unwrap_err();
        assert!(error.to_string().contains("64 MiB"), "{error}");
    }
}
