//! Pulls. `admission` checks one once. Then `pulls` has `reader` try it until it has an answer: at once, or on another
//! thread if its consumer is behind, or when a message arrives for it in `long_polls`.

pub(crate) mod admission;
pub(crate) mod long_polls;
pub(crate) mod open_pull;
pub(crate) mod outcome;
pub(crate) mod pulls;
pub(crate) mod reader;
pub(crate) mod request;
