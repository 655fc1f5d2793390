//! Frames: an `i32` length of all that follows, a `u8` header encoding, a `u24` header length, the header, the body.

mod header;
mod write;

use serde::{Deserialize, Deserializer, Serialize};

pub use header::Header;
pub(crate) use write::write_integer;
pub use write::{Envelope, FieldWriter};

/// Java clients drop a connection that carries anything longer, in either direction.
pub const MAX_FRAME_SIZE: usize = 16 << 20;

/// The RocketMQ release whose protocol we speak, 5.5.1, as the number that headers carry.
pub const VERSION: i32 = 515;

const RESPONSE: i32 = 0x1;
const ONE_WAY: i32 = 0x2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    Binary,
}

/// What a peer is written in. The order is that of the binary header.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Language {
    #[default]
    Java,
    Cpp,
    Dotnet,
    Python,
    Delphi,
    Erlang,
    Ruby,
    Other,
    Http,
    Go,
    Php,
    Oms,
    Rust,
    NodeJs,
}

impl Language {
    /// Reads a language that is newer than this list as `Other`.
    pub(crate) fn read<'de, D: Deserializer<'de>>(name_or_ordinal: D) -> Result<Self, D::Error> {
        Ok(Self::deserialize(name_or_ordinal).unwrap_or(Self::Other))
    }
}

/// After one of these the stream cannot be trusted, so the connection is closed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame announces {0} bytes, but the limit is 16 MiB; is the peer a RocketMQ client, without TLS?")]
    TooLarge(usize),
    #[error("a frame's header is longer than the frame")]
    HeaderLength,
    #[error("a frame has header encoding {0}; only 0 (JSON) and 1 (binary) exist")]
    Encoding(u8),
    #[error("a frame's JSON header is malformed: {0}")]
    Json(#[from] crate::fastjson::Error),
    #[error("a frame's binary header is cut short")]
    Binary,
    #[error("a frame's header has more than {} fields", header::MAX_FIELDS)]
    TooManyFields,
}

/// Takes the first frame off `input`, reading its header into `header`, and returns its body.
/// Returns `None`, and takes nothing, while the frame is incomplete.
pub fn take_frame<'a>(input: &mut &'a [u8], header: &mut Header) -> Result<Option<&'a [u8]>, FrameError> {
    let Some((length, rest)) = input.split_first_chunk() else { return Ok(None) };
    let length = u32::from_be_bytes(*length) as usize;
    if length > MAX_FRAME_SIZE - 4 {
        return Err(FrameError::TooLarge(length));
    }
    let Some((frame, rest)) = rest.split_at_checked(length) else { return Ok(None) };
    let (&[encoding, high, middle, low], frame) = frame.split_first_chunk().ok_or(FrameError::HeaderLength)?;
    let header_length = u32::from_be_bytes([0, high, middle, low]) as usize;
    let (encoded, body) = frame.split_at_checked(header_length).ok_or(FrameError::HeaderLength)?;
    match encoding {
        0 => header.read_json(encoded)?,
        1 => header.read_binary(encoded)?,
        unknown => return Err(FrameError::Encoding(unknown)),
    }
    *input = rest;
    Ok(Some(body))
}
