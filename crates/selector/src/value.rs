//! Values, and how a property's text is coerced when it meets another type.

use std::cmp::Ordering;

/// Two values that cannot be compared. It ends the evaluation, and the message does not match.
pub(crate) struct Mismatch;

/// True, false, or `None` for SQL's unknown.
pub(crate) type Truth = Option<bool>;

#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Null,
    Bool(bool),
    Number(Number),
    Text(&'a str),
}

/// The width matters: it decides which texts count as numbers beside this one.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Number {
    Int(i32),
    Long(i64),
    Double(f64),
}

impl From<Truth> for Value<'_> {
    fn from(truth: Truth) -> Self {
        truth.map_or(Self::Null, Self::Bool)
    }
}

impl Value<'_> {
    pub(crate) fn truth(self) -> Truth {
        match self {
            Self::Null => None,
            Self::Bool(truth) => Some(truth),
            Self::Number(_) | Self::Text(_) => Some(false),
        }
    }

    pub(crate) fn equals(self, other: Self) -> Result<Truth, Mismatch> {
        use Value::{Bool, Null, Number, Text};
        Ok(Some(match (self, other) {
            (Null, Null) => true,
            (Null, _) => return Ok(None),
            (_, Null) | (Bool(_), Number(_)) | (Number(_), Bool(_)) => false,
            (Text(left), Text(right)) => left == right,
            (Bool(left), Bool(right)) => left == right,
            (Text(text), Bool(truth)) => text.eq_ignore_ascii_case("true") == truth,
            (Bool(_), Text(_)) => return Err(Mismatch),
            (Number(_), _) | (_, Number(_)) => self.order(other)?.is_some_and(Ordering::is_eq),
        }))
    }

    /// Numeric order; texts are never ordered alphabetically.
    pub(crate) fn order(self, other: Self) -> Result<Option<Ordering>, Mismatch> {
        let (left, right) = match (self, other) {
            (Self::Null, _) | (_, Self::Null) => return Ok(None),
            (Self::Bool(_), _) | (_, Self::Bool(_)) => return Err(Mismatch),
            (Self::Number(left), Self::Number(right)) => (left, right),
            (Self::Number(left), Self::Text(right)) => (left, left.read_alike(right)?),
            (Self::Text(left), Self::Number(right)) => (right.read_alike(left)?, right),
            (Self::Text(left), Self::Text(right)) => (read_double(left)?, read_double(right)?),
        };
        Ok(Some(left.order(right)))
    }
}

impl Number {
    pub(crate) fn negated(self) -> Self {
        match self {
            Self::Int(number) => Self::Int(number.wrapping_neg()),
            Self::Long(number) => Self::Long(number.wrapping_neg()),
            Self::Double(number) => Self::Double(-number),
        }
    }

    pub(crate) fn order(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(left), Some(right)) => left.cmp(&right),
            // As in Java, NaN is above everything and -0.0 is below 0.0.
            _ => self.approximate().total_cmp(&other.approximate()),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            Self::Double(_) => None,
        }
    }

    fn approximate(self) -> f64 {
        match self {
            Self::Int(number) => number.into(),
            Self::Long(number) => number as f64,
            Self::Double(number) => number,
        }
    }

    fn read_alike(self, text: &str) -> Result<Self, Mismatch> {
        match self {
            Self::Int(_) => text.parse().map(Self::Int).or(Err(Mismatch)),
            Self::Long(_) => text.parse().map(Self::Long).or(Err(Mismatch)),
            Self::Double(_) => read_double(text),
        }
    }
}

/// Java's decimal syntax: blanks around, an optional `d` or `f`, and one spelling each of NaN and infinity.
fn read_double(text: &str) -> Result<Number, Mismatch> {
    let text = text.trim_matches(|c| c <= ' ');
    let decimal = match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" => return Ok(Number::Double(f64::NAN.copysign(1.0))),
        "Infinity" => text,
        unsigned if unsigned.starts_with(char::is_alphabetic) => return Err(Mismatch),
        _ => text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text),
    };
    decimal.parse().map(Number::Double).or(Err(Mismatch))
}
