//! The handles by which clients name a stored message.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{URL_SAFE, URL_SAFE_NO_PAD};

use crate::reader::Reader;
use crate::record::read_host;
use crate::{LogOffset, Millis};

/// A broker's address and a log offset, in hex. Java clients connect to that address to fetch the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId {
    pub broker: SocketAddr,
    pub offset: LogOffset,
}

impl MessageId {
    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        match self.broker.ip() {
            IpAddr::V4(ip) => out.extend_from_slice(&hex(ip.into())),
            IpAddr::V6(ip) => {
                out.extend(ip.octets().as_chunks().0.iter().flat_map(|four| hex(u32::from_be_bytes(*four))))
            }
        }
        let LogOffset(offset) = self.offset;
        let rest = [hex(self.broker.port().into()), hex((offset >> 32) as u32), hex(offset as u32)];
        out.extend_from_slice(rest.as_flattened());
    }
}

/// Spreads the nibbles over a word's bytes, and makes digits of all at once. A batch's reply has thousands of them.
#[inline]
fn hex(number: u32) -> [u8; 8] {
    const ONES: u64 = 0x0101_0101_0101_0101;
    let halves = (u64::from(number) | u64::from(number) << 16) & 0x0000_FFFF_0000_FFFF;
    let bytes = (halves | halves << 8) & 0x00FF_00FF_00FF_00FF;
    let nibbles = (bytes | bytes << 4) & (ONES * 0xF);
    let letters = (nibbles + ONES * 6) >> 4 & ONES;
    (nibbles + ONES * u64::from(b'0') + letters * u64::from(b'A' - b'9' - 1)).to_be_bytes()
}

impl fmt::Display for MessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write(&mut text);
        f.write_str(&String::from_utf8_lossy(&text))
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an offset message id is 32 hex digits, or 56 with IPv6")]
pub struct NotAMessageId;

impl FromStr for MessageId {
    type Err = NotAMessageId;

    fn from_str(text: &str) -> Result<Self, NotAMessageId> {
        let parse = || {
            let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8);
            let pairs = matches!(text.len(), 32 | 56).then(|| text.as_bytes().chunks(2))?;
            let bytes: Vec<u8> =
                pairs.map(|pair| Some(digit(pair[0])? << 4 | digit(pair[1])?)).collect::<Option<_>>()?;
            // A unique key has the same length, but hardly ever a port that fits 16 bits.
            let [.., 0, 0, _, _] = bytes[..bytes.len() - 8] else { return None };
            let mut reader = Reader(&bytes);
            Some(Self { broker: read_host(&mut reader, text.len() == 56)?, offset: LogOffset(reader.u64()?) })
        };
        parse().ok_or(NotAMessageId)
    }
}

/// The ids in a send's reply: one for each message of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MessageIds {
    pub first: MessageId,
    pub others: Vec<MessageId>,
}

/// What a producer presents to take back a timer message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecallHandle {
    pub topic: String,
    pub broker: String,
    pub due: Millis,
    pub unique_key: String,
}

impl RecallHandle {
    /// Apache looks for the timer in the second before the time named, so that is a millisecond after the due time.
    pub fn encode(&self) -> String {
        let time = self.due.wrapping_add(1);
        URL_SAFE.encode(format!("v1 {} {} {time} {}", self.topic, self.broker, self.unique_key))
    }

    pub fn decode(handle: &str) -> Option<Self> {
        let text = String::from_utf8(URL_SAFE_NO_PAD.decode(handle.trim_end_matches('=')).ok()?).ok()?;
        let mut parts = text.strip_prefix("v1 ")?.splitn(4, ' ');
        let (topic, broker) = (parts.next()?.to_owned(), parts.next()?.to_owned());
        let due = parts.next()?.parse::<Millis>().ok()?.wrapping_sub(1);
        Some(Self { topic, broker, due, unique_key: parts.next()?.to_owned() })
    }
}
