//! Counts, sizes and percentages.

use std::fmt::Display;
use std::str::FromStr;

use super::Format;
use crate::notation::{self, Notation};

/// Apache holds most numbers in an `int`, and a file must stay readable by it.
pub(crate) const INT_MAX: u32 = i32::MAX as u32;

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
