//! The body of a batch send: items of `i32` size, two unused `i32`, `i32` flag, `i32` + body and `i16` + properties.

use crate::properties::Properties;
use crate::reader::Reader;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchItem<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: Properties<'a>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("message {} of the batch is cut short, or its properties are not UTF-8", .index + 1)]
pub struct BatchError {
    pub index: usize,
}

/// The items of a batch. Stops after the first error.
pub fn items(body: &[u8]) -> impl Iterator<Item = Result<BatchItem<'_>, BatchError>> {
    let mut reader = Reader(body);
    (0..).map_while(move |index| {
        let item = (!reader.0.is_empty()).then(|| read_item(&mut reader))?;
        if item.is_none() {
            reader.0 = &[];
        }
        Some(item.ok_or(BatchError { index }))
    })
}

#[inline]
fn read_item<'a>(reader: &mut Reader<'a>) -> Option<BatchItem<'a>> {
    // Apache goes by the inner lengths and ignores the size, so clients need not get that right.
    reader.bytes(12)?;
    let (flag, body) = (reader.i32()?, reader.long_bytes()?);
    Some(BatchItem { flag, body, properties: Properties(simdutf8::basic::from_utf8(reader.short_bytes()?).ok()?) })
}

impl BatchItem<'_> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let properties = self.properties.0.as_bytes();
        out.extend(((22 + self.body.len() + properties.len()) as u32).to_be_bytes());
        out.extend([0; 8]);
        out.extend(self.flag.to_be_bytes());
        out.extend((self.body.len() as u32).to_be_bytes());
        out.extend_from_slice(self.body);
        out.extend((properties.len() as u16).to_be_bytes());
        out.extend_from_slice(properties);
    }
}
