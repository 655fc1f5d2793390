//! The JSON dialect of Alibaba's fastjson, as a serde format.
//!
//! It differs from JSON in that map keys need not be strings: `{0:"a"}` and `{{"queueId":0}:42}` are both written.
//! The reader also takes what RocketMQ's clients and operators produce: single quotes, bare names, spare commas,
//! numbers in strings, enums by ordinal or in any letter case, 0 and 1 for booleans, and `null` for an absent field.

mod de;
pub(crate) mod scan;
mod ser;

use std::fmt::Display;

pub use de::from_slice;
pub use ser::to_vec;
pub(crate) use ser::write_string;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl serde::de::Error for Error {
    fn custom<T: Display>(cause: T) -> Self {
        Self(cause.to_string())
    }
}

impl serde::ser::Error for Error {
    fn custom<T: Display>(cause: T) -> Self {
        Self(cause.to_string())
    }
}
