//! Finding offsets by time, and messages by offset, key or tag.

use std::ops::RangeInclusive;
use std::sync::Arc;

use sprocket_access::Caller;
use sprocket_protocol::{LogOffset, Millis, Need, QueueOffset};
use sprocket_store::{KeyQuery, Matches, Store, StoredRecord, TagQuery};

use crate::clients::channel::Connection;
use crate::clock;
use crate::consume::lost_tail::LostTailCheck;
use crate::error::{Error, ErrorKind, Result};
use crate::live_settings::LiveSettings;

/// Leaves room, in the 16 MiB that clients take at once, for one more message of the usual largest size.
const MAX_QUERY_BYTES: usize = 8 << 20;
/// That is 200 MB of queue files.
const MAX_TAG_SEARCH_ENTRIES: u64 = 10_000_000;

#[derive(Clone, Debug)]
pub struct MessageQuery<'a> {
    pub topic: &'a str,
    pub by: SearchKey<'a>,
    pub stored_within: RangeInclusive<Millis>,
    pub max_messages: usize,
}

#[derive(Clone, Copy, Debug)]
pub enum SearchKey<'a> {
    /// Any of a message's keys, or its unique key.
    Key(&'a str),
    UniqueKey(&'a str),
    Tag(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub enum QueuePoint {
    Start,
    End,
    /// The first message that was stored at or after this time, or else the end.
    FirstFrom(Millis),
    /// The last message that was stored at or before this time, or else the start.
    LastUntil(Millis),
}

pub struct Messages {
    pub(crate) store: Arc<Store>,
    pub(crate) lost_tail: Arc<LostTailCheck>,
    pub(crate) settings: LiveSettings,
}

impl Messages {
    /// Looks an offset up for a client that may pull from there next. Only a time may wait for the disk.
    pub fn offset_of(&self, topic: &str, queue: u32, point: QueuePoint, asker: &Connection) -> Result<QueueOffset> {
        let offset = match point {
            QueuePoint::Start => self.store.bounds(topic, queue).start,
            QueuePoint::End => self.store.bounds(topic, queue).visible,
            QueuePoint::FirstFrom(time) => self.store.offset_at(topic, queue, time)?,
            QueuePoint::LastUntil(time) => {
                let first_after = self.store.offset_at(topic, queue, time.saturating_add(1))?;
                QueueOffset(first_after.0.saturating_sub(1)).max(self.store.bounds(topic, queue).start)
            }
        };
        self.lost_tail.note_lookup(asker, topic, queue, offset);
        Ok(offset)
    }

    pub fn earliest_store_time(&self, topic: &str, queue: u32) -> Result<Option<Millis>> {
        Ok(self.store.message_from(topic, queue, QueueOffset(0))?.map(|first| first.record().placement.stored_at))
    }

    pub fn at(&self, offset: LogOffset, caller: &Caller) -> Result<StoredRecord> {
        let message = self.store.message_at(offset)?.ok_or_else(|| Error::no_message(offset))?;
        caller.check_record(Need::Subscribe, &message.record().message)?;
        Ok(message)
    }

    /// A damaged message counts as missing, since an operator needs the other figures to get a group past it.
    pub fn in_queue(&self, topic: &str, queue: u32, offset: QueueOffset) -> Option<StoredRecord> {
        let message = self.store.message_from(topic, queue, offset).ok()?;
        message.filter(|message| message.record().placement.queue_offset == offset)
    }

    /// When the message at this offset was stored.
    pub(crate) fn stored_at(&self, topic: &str, queue: u32, offset: QueueOffset) -> Option<Millis> {
        self.in_queue(topic, queue, offset).map(|message| message.record().placement.stored_at)
    }

    /// When the message just before this offset was stored.
    pub fn stored_before(&self, topic: &str, queue: u32, offset: QueueOffset) -> Option<Millis> {
        self.stored_at(topic, queue, QueueOffset(offset.0.checked_sub(1)?))
    }

    /// Finding nothing is an error, which says why that may be.
    pub fn search(&self, query: MessageQuery<'_>, caller: &Caller) -> Result<Matches> {
        let (MessageQuery { topic, by, stored_within, max_messages }, settings) = (query, self.settings.get());
        let (max_messages, max_bytes) = (max_messages.min(settings.max_msgs_num_batch as usize), MAX_QUERY_BYTES);
        let (matches, nothing) = match by {
            SearchKey::Key(key) | SearchKey::UniqueKey(key) => {
                let unique_key_only = matches!(by, SearchKey::UniqueKey(_));
                let query = KeyQuery { topic, key, unique_key_only, stored_within, max_messages, max_bytes };
                let nothing = match settings.message_index_enable {
                    true => "no message is indexed under this key, in that time range",
                    false => "no message is indexed under this key, as messageIndexEnable is false",
                };
                (self.store.find_by_key(&query)?, nothing)
            }
            SearchKey::Tag(tag) => {
                let max_entries = MAX_TAG_SEARCH_ENTRIES;
                let query = TagQuery { topic, tag, stored_within, max_messages, max_bytes, max_entries };
                (self.search_by_tag(&query)?, "no message has this tag, in that time range")
            }
        };
        if matches.records.is_empty() {
            return Err(ErrorKind::NotFound.because(nothing));
        }
        matches.records.iter().try_for_each(|stored| caller.check_first_topics(stored.record().bytes))?;
        Ok(matches)
    }

    fn search_by_tag(&self, query: &TagQuery<'_>) -> Result<Matches> {
        let (indexed_until, indexed_through) = (clock::now(), self.store.marks().visible);
        let records = self.store.find_by_tag(query)?.ok_or_else(|| {
            ErrorKind::InvalidArgument.because(format_args!(
                "a query by tag looks at no more than {MAX_TAG_SEARCH_ENTRIES} messages; narrow its time range"
            ))
        })?;
        Ok(Matches { records, indexed_until, indexed_through })
    }
}
