//! The ways in which people write a value that has one meaning, such as `75%`, `1GB` and `48 # hours`.

use std::time::Duration;

use crate::properties::is_blank;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Notation {
    /// A name, a path or a secret, of which quotes and `#` may be a part.
    Verbatim,
    /// Addresses, delays and the like, of which they are not.
    List,
    HoursOfDay,
    Flag,
    Word,
    Count,
    Percent,
    Bytes,
    /// A count of this unit.
    Time(Duration),
}

/// What a value comes to.
pub(crate) enum Meaning {
    Plain(String),
    /// It is left empty, so the setting keeps its value.
    Unset,
}

const BYTE_UNITS: [(&str, u64); 5] =
    [("b byte bytes", 1), ("k kb kib", 1 << 10), ("m mb mib", 1 << 20), ("g gb gib", 1 << 30), ("t tb tib", 1 << 40)];
const MILLISECOND_UNITS: [(&str, u64); 5] = [
    ("ms millis milliseconds", 1),
    ("s sec secs second seconds", 1_000),
    ("m min mins minute minutes", 60_000),
    ("h hr hrs hour hours", 3_600_000),
    ("d day days", 86_400_000),
];

impl Notation {
    /// The plain form of text that a setting's format does not take. `None` if it has no one meaning.
    pub(crate) fn meaning(self, text: &str) -> Option<Meaning> {
        let text = bare(text);
        let plain = match self {
            Self::Verbatim => return None,
            Self::List | Self::HoursOfDay => text.to_owned(),
            // Apache takes an empty flag for false, whatever its default, so that has two meanings.
            Self::Flag => match &*text.to_ascii_lowercase() {
                "true" | "yes" | "y" | "on" | "1" => "true".into(),
                "false" | "no" | "n" | "off" | "0" => "false".into(),
                _ => return None,
            },
            _ if text.is_empty() => return Some(Meaning::Unset),
            Self::Word => text.replace('-', "_"),
            Self::Count => quantity(text, &[], 1).map_or_else(|| text.to_owned(), |count| count.to_string()),
            Self::Percent => quantity(text, &[("%", 1)], 1)?.to_string(),
            Self::Bytes => bytes(text)?.to_string(),
            Self::Time(unit) => quantity(text, &MILLISECOND_UNITS, unit.as_millis() as u64)?.to_string(),
        };
        Some(Meaning::Plain(plain))
    }

    /// What Apache 5 makes of a value as Java has read it. `None` if it keeps its default.
    pub(crate) fn for_apache(self, text: &str) -> Option<&str> {
        let is_number = |text: &str| text.parse::<i64>().is_ok();
        let trimmed = text.trim_matches(|c| c <= ' ');
        match self {
            Self::Verbatim | Self::List => Some(trimmed),
            // Its cleaner fails on anything else, and so never deletes.
            Self::HoursOfDay => Some(if trimmed.split_terminator(';').all(is_number) { trimmed } else { "" }),
            Self::Flag => Some(if text.eq_ignore_ascii_case("true") { "true" } else { "false" }),
            Self::Word => {
                let is_constant = !trimmed.is_empty() && trimmed.chars().all(|c| c.is_ascii_uppercase() || c == '_');
                is_constant.then_some(trimmed)
            }
            Self::Count | Self::Percent | Self::Bytes | Self::Time(_) => is_number(text).then_some(text),
        }
    }
}

pub(crate) fn bytes(text: &str) -> Option<u64> {
    quantity(text, &BYTE_UNITS, 1)
}

/// Without a comment or a semicolon after it, and without quotes around it.
pub(crate) fn bare(text: &str) -> &str {
    let end = [text.find('#'), text.find(" //"), text.find("\t//")].into_iter().flatten().min();
    let text = text[..end.unwrap_or(text.len())].trim_end_matches(|c| is_blank(c) || c == ';');
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    let unquoted = quotes.iter().find_map(|&(open, close)| text.strip_prefix(open)?.strip_suffix(close));
    unquoted.unwrap_or(text).trim_matches(is_blank)
}

/// A whole number or a product of them, perhaps with one of `units`, as a whole count of `own_unit`.
fn quantity(text: &str, units: &[(&str, u64)], own_unit: u64) -> Option<u64> {
    let (product, unit) = text.split_at(text.find(|c: char| c.is_alphabetic() || c == '%').unwrap_or(text.len()));
    let count = product.split('*').try_fold(1u64, |total, factor| total.checked_mul(whole(factor.trim())?))?;
    if unit.is_empty() {
        return Some(count);
    }
    let (_, size) = units.iter().find(|(names, _)| names.split(' ').any(|name| name.eq_ignore_ascii_case(unit)))?;
    count.checked_mul(*size).filter(|total| total.is_multiple_of(own_unit)).map(|total| total / own_unit)
}

/// Digits, perhaps in groups of three or followed by `.0`.
fn whole(text: &str) -> Option<u64> {
    let digits = text.strip_suffix(".0").unwrap_or(text);
    let groups: Vec<_> = digits.split([',', '_']).collect();
    let is_grouped = (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    (groups.len() == 1 || is_grouped && !digits.starts_with('0')).then(|| groups.concat().parse().ok())?
}
