//! gRPC over HTTP/2, and what a connection may take of the broker's memory.

pub(crate) mod connection;
pub(crate) mod driver;
mod frames;
mod hpack;
mod huffman;
pub(crate) mod metadata;
mod reader;
pub(crate) mod replies;
pub(crate) mod requests;
pub(crate) mod streams;
mod unread;

/// Before each message: whether it is compressed, and its length in four bytes.
const PREFIX_SIZE: usize = 5;
