//! SQL92 message selectors, as Apache RocketMQ reads them.
//!
//! ```
//! use sprocket_selector::Selector;
//!
//! let selector = Selector::parse("region IN ('eu', 'us') AND amount > 100")?;
//! let properties = std::collections::HashMap::from([("region", "eu"), ("amount", "250")]);
//! assert!(selector.matches(|name| properties.get(name).copied()));
//! # Ok::<(), sprocket_selector::ParseError>(())
//! ```
//!
//! A consumer must get the same messages after a move from Apache's broker, so its departures from SQL are kept:
//!
//! - A property is read as the type of the literal it meets. Against `5` it must be a 32-bit integer, and
//!   against `5.0` any number. If it is not, the message does not match, whatever the rest of the selector says.
//! - `NOT` binds tighter than a comparison, so `NOT (a = 1)` needs its parentheses.
//! - `CONTAINS`, `STARTSWITH` and `ENDSWITH`, with or without `NOT`, are false for a missing property or `''`.
//! - `a = b` is true when both are missing. A property alone is false, even if its text is `true`.
//!
//! Unlike Apache, this parser refuses text left over after a complete condition, accepts `0.0` and `0L`, and
//! takes `--` as a comment on the last line too. Hexadecimal floats and non-ASCII digits are not numbers.

mod expression;
mod lexer;
mod parser;
mod value;

use expression::Expression;

/// A parsed selector.
#[derive(Debug)]
pub struct Selector(Expression);

impl Selector {
    /// Parses up to 1 MiB of text, nested up to 64 deep.
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        parser::parse(text).map(Self)
    }

    /// Whether the selector is true, rather than false or unknown, for the message that has these properties.
    pub fn matches<'a>(&self, property: impl Fn(&str) -> Option<&'a str>) -> bool {
        matches!(self.0.truth(&property), Ok(Some(true)))
    }
}

/// Why a selector was refused, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("at character {position}: {cause}")]
pub struct ParseError {
    /// Counted from 1.
    position: usize,
    cause: String,
}

impl ParseError {
    fn new(text: &str, offset: usize, cause: impl Into<String>) -> Self {
        Self { position: text[..offset].chars().count() + 1, cause: cause.into() }
    }
}
