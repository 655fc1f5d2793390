//! Undoing gzip on a producer's bodies, because remoting consumers can undo only zlib.

use std::io::Read;

use crate::failure::Result;
use crate::proto::{Code, Message, encoding};

const MAGIC: [u8; 2] = [0x1F, 0x8B];

/// What its body expands to, by its own last bytes. `None` unless it is in gzip: clients give zlib that name too.
pub(crate) fn stated_size(Message { body, system_properties, .. }: &Message) -> Option<usize> {
    let is_gzip = system_properties.body_encoding == encoding::GZIP && body.starts_with(&MAGIC);
    is_gzip.then(|| body.last_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize))
}

/// No body grows past its stated size.
pub(crate) fn expand(mut messages: Vec<Message>) -> Result<Vec<Message>> {
    for message in &mut messages {
        let Some(size) = stated_size(message) else { continue };
        let (mut decoder, mut plain) = (flate2::bufread::GzDecoder::new(&message.body[..]), vec![0; size]);
        // Only at the end does the decoder compare the checksum.
        if !decoder.read_exact(&mut plain).and_then(|()| decoder.read(&mut [0])).is_ok_and(|more| more == 0) {
            return Err(Code::MESSAGE_CORRUPTED.because("the body is not in gzip, or is damaged"));
        }
        (message.body, message.system_properties.body_encoding) = (plain.into(), encoding::IDENTITY);
    }
    Ok(messages)
}
