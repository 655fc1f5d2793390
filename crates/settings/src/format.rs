//! The kinds of value: how each is read, written and described.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv6Addr};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::notation::{self, Notation};

/// Apache holds most numbers in an `int`, and a file must stay readable by it.
pub(crate) const INT_MAX: u32 = i32::MAX as u32;

/// One way to write a `T`. Whatever `render` writes, `parse` reads back.
pub(crate) trait Format<T> {
    fn parse(&self, text: &str) -> Option<T>;

    fn render(&self, value: &T) -> String;

    /// Completes "must be ...".
    fn expected(&self) -> String;

    /// Why text that parses may still surprise its author.
    fn caveat(&self, _text: &str) -> Option<String> {
        None
    }

    /// How else people write such a value.
    fn notation(&self) -> Notation {
        Notation::Verbatim
    }
}

/// A number of bytes, or a percentage.
pub(crate) struct Measure<F>(Notation, F);

pub(crate) const fn in_bytes<F>(number: F) -> Measure<F> {
    Measure(Notation::Bytes, number)
}

pub(crate) const PERCENT: Measure<Number<u8>> = Measure(Notation::Percent, Number(0, 100));

impl<T, F: Format<T>> Format<T> for Measure<F> {
    fn parse(&self, text: &str) -> Option<T> {
        self.1.parse(text)
    }

    fn render(&self, value: &T) -> String {
        self.1.render(value)
    }

    fn expected(&self) -> String {
        self.1.expected()
    }

    fn notation(&self) -> Notation {
        self.0
    }
}

pub(crate) struct Flag;

impl Format<bool> for Flag {
    fn parse(&self, text: &str) -> Option<bool> {
        text.to_ascii_lowercase().parse().ok()
    }

    fn render(&self, value: &bool) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        "true or false".into()
    }

    fn notation(&self) -> Notation {
        Notation::Flag
    }
}

/// One of some words, in any letter case.
pub(crate) struct Words<T: 'static>(pub(crate) &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Format<T> for Words<T> {
    fn parse(&self, text: &str) -> Option<T> {
        self.0.iter().find(|(word, _)| word.eq_ignore_ascii_case(text)).map(|(_, value)| *value)
    }

    fn render(&self, value: &T) -> String {
        self.0.iter().filter(|(_, known)| known == value).map(|(word, _)| *word).collect()
    }

    fn expected(&self) -> String {
        let words: Vec<_> = self.0.iter().map(|(word, _)| *word).collect();
        let (others, last) = words.split_at(words.len() - 1);
        format!("{} or {}", others.join(", "), last[0])
    }

    fn notation(&self) -> Notation {
        Notation::Word
    }
}

/// A whole number between two inclusive bounds.
pub(crate) struct Number<T>(pub(crate) T, pub(crate) T);

pub(crate) const POSITIVE: Number<u32> = Number(1, INT_MAX);

impl<T: FromStr + Display + PartialOrd> Format<T> for Number<T> {
    fn parse(&self, text: &str) -> Option<T> {
        text.parse().ok().filter(|number| (&self.0..=&self.1).contains(&number))
    }

    fn render(&self, value: &T) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        format!("a whole number from {} to {}", self.0, self.1)
    }

    fn notation(&self) -> Notation {
        Notation::Count
    }
}

/// A percentage that Apache moves into a range, so that working files hold values outside it.
pub(crate) struct ClampedPercent(pub(crate) u8, pub(crate) u8);

impl Format<u8> for ClampedPercent {
    fn parse(&self, text: &str) -> Option<u8> {
        Number(0, 100).parse(text).map(|percent: u8| percent.clamp(self.0, self.1))
    }

    fn render(&self, value: &u8) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        format!("a whole percentage, which is kept within {} to {}", self.0, self.1)
    }

    fn caveat(&self, text: &str) -> Option<String> {
        let used = self.parse(text)?;
        (text.parse() != Ok(used)).then(|| format!("is outside {} to {}, so {used} is used", self.0, self.1))
    }

    fn notation(&self) -> Notation {
        Notation::Percent
    }
}

/// A file size that is rounded up to whole consume queue entries.
pub(crate) struct QueueFileSize;

impl QueueFileSize {
    const ENTRY: u64 = 20;
    const RANGE: Number<u64> = Number(1, INT_MAX as u64 / Self::ENTRY * Self::ENTRY);
}

impl Format<u64> for QueueFileSize {
    fn parse(&self, text: &str) -> Option<u64> {
        Self::RANGE.parse(text).map(|size| size.next_multiple_of(Self::ENTRY))
    }

    fn render(&self, value: &u64) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        Self::RANGE.expected()
    }

    fn notation(&self) -> Notation {
        Notation::Bytes
    }
}

/// An optional limit in bytes.
pub(crate) struct SizeCap;

impl Format<Option<u64>> for SizeCap {
    fn parse(&self, text: &str) -> Option<Option<u64>> {
        if text.is_empty() {
            return Some(None);
        }
        let bytes = notation::bytes(text)?;
        Some((bytes > 0).then_some(bytes))
    }

    fn render(&self, value: &Option<u64>) -> String {
        value.unwrap_or(0).to_string()
    }

    fn expected(&self) -> String {
        "a whole number of bytes, or of K, M, G or T (powers of 1024), such as 20G".into()
    }

    fn notation(&self) -> Notation {
        Notation::Bytes
    }
}

fn split_unit(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

/// A duration written as a count of one unit.
pub(crate) struct Time {
    unit: Duration,
    unit_name: &'static str,
    least: u32,
}

/// Periods and time-outs, where 0 would spin or always fail.
pub(crate) const MILLIS: Time = Time { unit: Duration::from_millis(1), unit_name: "milliseconds", least: 1 };
pub(crate) const MILLIS_OR_ZERO: Time = Time { least: 0, ..MILLIS };
pub(crate) const SECONDS: Time = Time { unit: Duration::from_secs(1), unit_name: "seconds", least: 1 };
pub(crate) const HOURS_OR_ZERO: Time = Time { unit: Duration::from_hours(1), unit_name: "hours", least: 0 };

impl Format<Duration> for Time {
    fn parse(&self, text: &str) -> Option<Duration> {
        Number(self.least, INT_MAX).parse(text).map(|count| self.unit * count)
    }

    fn render(&self, value: &Duration) -> String {
        (value.as_millis() / self.unit.as_millis()).to_string()
    }

    fn expected(&self) -> String {
        format!("a whole number of {} from {} to {INT_MAX}", self.unit_name, self.least)
    }

    fn notation(&self) -> Notation {
        Notation::Time(self.unit)
    }
}

/// A period in milliseconds that Apache cuts down to a longest value.
pub(crate) struct MillisUpTo(pub(crate) Duration);

impl Format<Duration> for MillisUpTo {
    fn parse(&self, text: &str) -> Option<Duration> {
        MILLIS.parse(text).map(|period| period.min(self.0))
    }

    fn render(&self, value: &Duration) -> String {
        MILLIS.render(value)
    }

    fn expected(&self) -> String {
        format!("a whole number of milliseconds, which is kept within 1 to {}", self.0.as_millis())
    }

    fn caveat(&self, text: &str) -> Option<String> {
        (MILLIS.parse(text)? > self.0).then(|| format!("is too long, so {} is used", self.0.as_millis()))
    }

    fn notation(&self) -> Notation {
        MILLIS.notation()
    }
}

pub(crate) struct DelayLevels;

impl DelayLevels {
    const MOST: usize = 64;
    const UNITS: [(&str, u64); 4] = [("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1)];
}

impl Format<Vec<Duration>> for DelayLevels {
    fn parse(&self, text: &str) -> Option<Vec<Duration>> {
        let level = |word| {
            let (count, unit) = split_unit(word);
            let (_, seconds) = Self::UNITS.iter().find(|(name, _)| *name == unit)?;
            Some(Duration::from_secs(*seconds) * Number(0, INT_MAX).parse(count)?)
        };
        let levels: Vec<_> = text.split_whitespace().map(level).collect::<Option<_>>()?;
        (1..=Self::MOST).contains(&levels.len()).then_some(levels)
    }

    fn render(&self, levels: &Vec<Duration>) -> String {
        let word = |level: &Duration| {
            let total = level.as_secs();
            let largest = Self::UNITS.into_iter().find(|&(_, seconds)| total > 0 && total.is_multiple_of(seconds));
            let (unit, seconds) = largest.unwrap_or(("s", 1));
            format!("{}{unit}", total / seconds)
        };
        levels.iter().map(word).collect::<Vec<_>>().join(" ")
    }

    fn expected(&self) -> String {
        format!("1 to {} delays separated by spaces, each a whole number followed by s, m, h or d", Self::MOST)
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}

/// A set of hours of the day.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Hours(u32);

impl Hours {
    /// Whether the set holds `hour`, counted from 0 to 23.
    pub fn contains(&self, hour: u8) -> bool {
        hour < 24 && self.0 >> hour & 1 == 1
    }
}

/// Hours above 23 never come, and are left out.
impl FromIterator<u8> for Hours {
    fn from_iter<I: IntoIterator<Item = u8>>(hours: I) -> Self {
        Self(hours.into_iter().filter(|&hour| hour < 24).fold(0, |set, hour| set | 1 << hour))
    }
}

impl fmt::Debug for Hours {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Hours({})", HourList.render(self))
    }
}

pub(crate) struct HourList;

impl Format<Hours> for HourList {
    fn parse(&self, text: &str) -> Option<Hours> {
        list_items(text).map(|hour| Number(0, 23).parse(hour)).collect()
    }

    fn render(&self, value: &Hours) -> String {
        (0..24).filter(|&hour| value.contains(hour)).map(|hour| format!("{hour:02}")).collect::<Vec<_>>().join(";")
    }

    fn expected(&self) -> String {
        "hours from 00 to 23 separated by semicolons".into()
    }

    fn notation(&self) -> Notation {
        Notation::HoursOfDay
    }
}

pub(crate) fn list_items(text: &str) -> impl Iterator<Item = &str> {
    text.split([';', ',']).map(str::trim).filter(|item| !item.is_empty())
}

/// Whether a send waits for the disk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlushDiskType {
    AsyncFlush,
    SyncFlush,
}

pub(crate) const FLUSH: Words<FlushDiskType> =
    Words(&[("ASYNC_FLUSH", FlushDiskType::AsyncFlush), ("SYNC_FLUSH", FlushDiskType::SyncFlush)]);

/// A broker's part in its group, where no controller decides that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BrokerRole {
    AsyncMaster,
    SyncMaster,
    Slave,
}

impl BrokerRole {
    pub fn name(self) -> &'static str {
        match self {
            Self::AsyncMaster => "ASYNC_MASTER",
            Self::SyncMaster => "SYNC_MASTER",
            Self::Slave => "SLAVE",
        }
    }
}

pub(crate) struct Role;

impl Format<BrokerRole> for Role {
    fn parse(&self, text: &str) -> Option<BrokerRole> {
        let roles = [BrokerRole::AsyncMaster, BrokerRole::SyncMaster, BrokerRole::Slave];
        roles.into_iter().find(|role| role.name().eq_ignore_ascii_case(text))
    }

    fn render(&self, value: &BrokerRole) -> String {
        value.name().into()
    }

    fn expected(&self) -> String {
        "ASYNC_MASTER, SYNC_MASTER or SLAVE".into()
    }

    fn notation(&self) -> Notation {
        Notation::Word
    }
}

/// A name of up to 127 letters, digits and the given punctuation.
pub(crate) struct Name(&'static str);

pub(crate) const TOPIC_NAME: Name = Name("%|_-");
/// A broker is named after its host by default, and host names have dots.
pub(crate) const DOTTED_NAME: Name = Name("%|_-.");

impl Format<String> for Name {
    fn parse(&self, text: &str) -> Option<String> {
        // A broker's or cluster's name is also a topic's, and so a directory's.
        let valid = (1..=127).contains(&text.len())
            && !matches!(text, "." | "..")
            && text.chars().all(|c| c.is_ascii_alphanumeric() || self.0.contains(c));
        valid.then(|| text.into())
    }

    fn render(&self, value: &String) -> String {
        value.clone()
    }

    fn expected(&self) -> String {
        format!("a name of 1 to 127 characters: ASCII letters, digits and any of {}", self.0)
    }
}

/// Short free text. It travels in message properties, which control characters delimit.
pub(crate) struct Label;

impl Format<String> for Label {
    fn parse(&self, text: &str) -> Option<String> {
        ((1..=127).contains(&text.len()) && !text.contains(char::is_control)).then(|| text.into())
    }

    fn render(&self, value: &String) -> String {
        value.clone()
    }

    fn expected(&self) -> String {
        "1 to 127 bytes of text".into()
    }

    fn caveat(&self, text: &str) -> Option<String> {
        taken_literally(text)
    }
}

/// Apache takes such text as it stands, and its store may be in a directory of that very name.
fn taken_literally(text: &str) -> Option<String> {
    let suspect = text.starts_with(['~', '"', '\'', '“', '‘', '$']) || text.contains("${") || text.contains(" #");
    suspect.then(|| "is used exactly as written: quotes, ~, $ and a later # mean nothing in this file".into())
}

pub(crate) struct Location;

impl Format<PathBuf> for Location {
    fn parse(&self, text: &str) -> Option<PathBuf> {
        // Apache makes control characters beyond ASCII out of UTF-8, and names its directory with them.
        (!text.is_empty() && !text.contains(|c: char| c.is_ascii_control())).then(|| text.into())
    }

    fn render(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }

    fn expected(&self) -> String {
        "a path, with / between its parts".into()
    }

    fn caveat(&self, text: &str) -> Option<String> {
        taken_literally(text)
    }
}

/// Apache spreads the log over directories separated by commas. Opening one of them would lose the others.
pub(crate) struct OneDirectory;

impl Format<PathBuf> for OneDirectory {
    fn parse(&self, text: &str) -> Option<PathBuf> {
        Location.parse(text).filter(|_| !text.contains(','))
    }

    fn render(&self, value: &PathBuf) -> String {
        Location.render(value)
    }

    fn expected(&self) -> String {
        "one directory; if the log is spread over several, move or link their files into one".into()
    }

    fn caveat(&self, text: &str) -> Option<String> {
        taken_literally(text)
    }
}

/// Another format, where an empty value means "not set".
pub(crate) struct Optional<F>(pub(crate) F);

impl<T, F: Format<T>> Format<Option<T>> for Optional<F> {
    fn parse(&self, text: &str) -> Option<Option<T>> {
        if text.is_empty() { Some(None) } else { self.0.parse(text).map(Some) }
    }

    fn render(&self, value: &Option<T>) -> String {
        value.as_ref().map(|value| self.0.render(value)).unwrap_or_default()
    }

    fn expected(&self) -> String {
        self.0.expected()
    }

    fn caveat(&self, text: &str) -> Option<String> {
        self.0.caveat(text)
    }

    fn notation(&self) -> Notation {
        self.0.notation()
    }
}

pub(crate) struct Ip;

impl Format<IpAddr> for Ip {
    fn parse(&self, text: &str) -> Option<IpAddr> {
        bracketed_ipv6(text).map(IpAddr::V6).or_else(|| text.parse().ok())
    }

    fn render(&self, value: &IpAddr) -> String {
        value.to_string()
    }

    fn expected(&self) -> String {
        "an IPv4 or IPv6 address".into()
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}

fn bracketed_ipv6(text: &str) -> Option<Ipv6Addr> {
    text.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

pub(crate) struct Host;

impl Format<String> for Host {
    fn parse(&self, text: &str) -> Option<String> {
        if let Some(ip) = Ip.parse(text) {
            return Some(ip.to_string());
        }
        // Digits and dots alone are a mistyped address, not a name.
        let is_name = text.len() <= 253
            && text.contains(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        is_name.then(|| text.into())
    }

    fn render(&self, value: &String) -> String {
        value.clone()
    }

    fn expected(&self) -> String {
        "an IP address or a host name, without a port".into()
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}

pub(crate) struct Addresses;

impl Addresses {
    const MAX: usize = 64;
}

impl Format<Vec<String>> for Addresses {
    fn parse(&self, text: &str) -> Option<Vec<String>> {
        let address = |item: &str| {
            let (host, port) = item.rsplit_once(':')?;
            let (host, port) = (Host.parse(host)?, Number(1, u16::MAX).parse(port)?);
            Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
        };
        list_items(text).map(address).collect::<Option<Vec<_>>>().filter(|addresses| addresses.len() <= Self::MAX)
    }

    fn render(&self, value: &Vec<String>) -> String {
        value.join(";")
    }

    fn expected(&self) -> String {
        format!("up to {} host:port addresses separated by semicolons or commas", Self::MAX)
    }

    fn notation(&self) -> Notation {
        Notation::List
    }
}
