//! The messages of `apache.rocketmq.v2`, with only the fields that Sprocket reads or writes.
//!
//! Types that are alike on the wire are declared once. Enumerations are plain numbers, as clients may know newer values.

mod calls;
mod code;
mod settings;
mod types;

pub use calls::*;
pub use code::Code;
pub use settings::*;
pub use types::*;

/// Declares messages, with a line for each field: its number and encoding, and then its name and type.
macro_rules! messages {
    ($(
        $(#[$meta:meta])*
        $name:ident {$($(#[$doc:meta])* $tag:literal [$($encoding:tt)+] $field:ident: $type:ty,)*}
    )+) => {$(
        $(#[$meta])*
        #[derive(Clone, PartialEq, prost::Message)]
        pub struct $name {$($(#[$doc])* #[prost($($encoding)+, tag = $tag)] pub $field: $type,)*}
    )+};
}
use messages;
