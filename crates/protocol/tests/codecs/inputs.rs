//! What all the properties draw on.

use std::net::{IpAddr, SocketAddr};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

pub(crate) fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(9876), failure_persistence: None, ..ProptestConfig::default() }
}

/// Any text, rich in the characters that the formats give a meaning to.
pub(crate) fn text() -> impl Strategy<Value = String> + Clone {
    let meaningful = select("\"'\\/{}[]:, \n\0\u{1}\u{2}u0\u{feff}\u{1F600}".chars().collect::<Vec<_>>());
    let characters = vec(prop_oneof![proptest::char::range('a', 'z'), meaningful, any::<char>()], 0..12);
    prop_oneof![
        9 => characters.prop_map(String::from_iter),
        1 => select(&["null", "true", "-1", ":null,", "\\u0041"][..]).prop_map(String::from),
    ]
}

pub(crate) fn bytes(longest: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..=longest)
}

pub(crate) fn host() -> impl Strategy<Value = SocketAddr> {
    let ip = prop_oneof![any::<[u8; 4]>().prop_map(IpAddr::from), any::<[u8; 16]>().prop_map(IpAddr::from)];
    (ip, any::<u16>()).prop_map(SocketAddr::from)
}

/// The address and a 32-bit port, as records and message ids have them.
pub(crate) fn host_bytes(host: SocketAddr) -> Vec<u8> {
    let ip = match host.ip() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    [&ip[..], &[0, 0], &host.port().to_be_bytes()].concat()
}

/// A few bytes replaced, inserted or removed, or the end cut off.
#[derive(Debug)]
pub(crate) struct Damage(Vec<(u8, Index, u8)>);

pub(crate) fn damage() -> impl Strategy<Value = Damage> {
    let byte = prop_oneof![any::<u8>(), select(&b"\"'\\{}[]:,u\0\xff"[..])];
    vec((0..8_u8, any::<Index>(), byte), 1..4).prop_map(Damage)
}

impl Damage {
    pub(crate) fn apply(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for &(kind, place, byte) in &self.0 {
            if bytes.is_empty() {
                break;
            }
            let at = place.index(bytes.len());
            match kind {
                0 => bytes.truncate(at),
                1 | 2 => _ = bytes.remove(at),
                3 | 4 => bytes.insert(at, byte),
                _ => bytes[at] = byte,
            }
        }
        bytes
    }
}

/// The same JSON with all but ASCII written as `\u` escapes, and `/` escaped, as some writers do.
pub(crate) fn ascii_json(json: &str) -> String {
    let unit = |unit: u16| match u8::try_from(unit) {
        Ok(b'/') => "\\/".to_owned(),
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04X}"),
    };
    json.encode_utf16().map(unit).collect()
}
