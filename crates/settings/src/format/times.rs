//! Durations, delay levels and hours of the day.

use std::fmt;
use std::time::Duration;

use super::{Format, INT_MAX, Number, list_items};
use crate::notation::Notation;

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
pub(crate) const SECONDS_OR_ZERO: Time = Time { least: 0, ..SECONDS };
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

/// A period in milliseconds that Apache caps at a maximum.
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
    const MAX: usize = 64;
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
        (1..=Self::MAX).contains(&levels.len()).then_some(levels)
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
        format!("1 to {} delays separated by spaces, each a whole number followed by s, m, h or d", Self::MAX)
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
