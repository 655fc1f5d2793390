//! Where Apache makes something else of the same file.
//!
//! It reads the bytes as Latin-1, and silently keeps its default wherever it cannot parse a value.

mod broker;
mod differences;
mod directories;
mod values;

pub(crate) use broker::BROKER;
pub(crate) use differences::{Apache, DataPath, has_entry};
