//! Reading a header, in either encoding, without allocating.

use std::ops::Range;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::Error as UnknownName;

use super::{Encoding, FrameError, Language, ONE_WAY, RESPONSE};
use crate::Status;
use crate::fastjson::scan::Scanner;
use crate::reader::Reader;

pub(super) const MAX_FIELDS: usize = 256;
const KEPT_CAPACITY: usize = 64 << 10;

type Span = Range<usize>;

/// A frame's header. Reading the next one into it reuses its memory.
#[derive(Clone, Debug, Default)]
pub struct Header {
    pub encoding: Encoding,
    /// The request code, or in a response the status.
    pub code: i32,
    pub language: Language,
    pub version: i32,
    /// Chosen by the requester, and echoed in the response.
    pub opaque: i32,
    flag: i32,
    remark: Span,
    fields: Vec<(Span, Span)>,
    /// What the spans point into.
    text: String,
}

impl Header {
    pub fn is_response(&self) -> bool {
        self.flag & RESPONSE != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & ONE_WAY != 0
    }

    pub fn status(&self) -> Status {
        Status(self.code)
    }

    pub fn remark(&self) -> &str {
        &self.text[self.remark.clone()]
    }

    /// About the memory that a copy takes.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    #[inline]
    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields.iter().map(|(name, value)| (&self.text[name.clone()], &self.text[value.clone()]))
    }

    /// For matching against known names: only a field that is wanted is then looked at as text.
    #[inline]
    pub(crate) fn named_fields<'a>(&'a self) -> impl Iterator<Item = (&'a [u8], impl Fn() -> &'a str)> {
        self.fields.iter().map(|(name, value)| (&self.text.as_bytes()[name.clone()], || &self.text[value.clone()]))
    }

    pub(super) fn read_json(&mut self, encoded: &[u8]) -> Result<(), FrameError> {
        self.reset(Encoding::Json);
        // Most values are used where they lie in this one copy; those with escapes are decoded behind it.
        let encoded = simdutf8::basic::from_utf8(encoded).map_or_else(|_| String::from_utf8_lossy(encoded), Into::into);
        self.text.push_str(&encoded);
        let mut scanner = Scanner::new(&encoded);
        scanner.open(b'{')?;
        while scanner.has_member(b'}') {
            match HeaderKey::take(&mut scanner)? {
                _ if scanner.take_null() => {}
                HeaderKey::Code => self.code = number(&mut scanner)?,
                HeaderKey::Flag => self.flag = number(&mut scanner)?,
                HeaderKey::Opaque => self.opaque = number(&mut scanner)?,
                HeaderKey::Version => self.version = number(&mut scanner)?,
                HeaderKey::Language => self.language = language(&encoded[scanner.scalar()?]),
                HeaderKey::Remark => self.remark = self.json_text(&mut scanner)?,
                HeaderKey::Fields => self.read_json_fields(&mut scanner)?,
                HeaderKey::Other => scanner.skip_value()?,
            }
        }
        Ok(scanner.finish()?)
    }

    fn read_json_fields(&mut self, scanner: &mut Scanner<'_>) -> Result<(), FrameError> {
        scanner.open(b'{')?;
        loop {
            while let Some((name, value)) = scanner.plain_member() {
                self.push_field(name, value)?;
            }
            if !scanner.has_member(b'}') {
                return Ok(());
            }
            let name = self.json_text(scanner)?;
            scanner.colon()?;
            if !scanner.take_null() {
                let value = self.json_text(scanner)?;
                self.push_field(name, value)?;
            }
        }
    }

    /// A string, or the digits of a bare number, which the C++ client sends.
    #[inline(always)]
    fn json_text(&mut self, scanner: &mut Scanner<'_>) -> Result<Span, FrameError> {
        let start = self.text.len();
        Ok(scanner.decode_scalar(&mut self.text)?.unwrap_or(start..self.text.len()))
    }

    pub(super) fn read_binary(&mut self, encoded: &[u8]) -> Result<(), FrameError> {
        self.reset(Encoding::Binary);
        let mut fields = self.read_binary_preamble(Reader(encoded)).ok_or(FrameError::Binary)?;
        while !fields.0.is_empty() {
            let (name, value) = fields.short_bytes().zip(fields.long_bytes()).ok_or(FrameError::Binary)?;
            let (name, value) = (self.binary_text(name), self.binary_text(value));
            self.push_field(name, value)?;
        }
        Ok(())
    }

    fn read_binary_preamble<'a>(&mut self, mut reader: Reader<'a>) -> Option<Reader<'a>> {
        self.code = reader.u16()?.into();
        self.language = language(u32::from(reader.u8()?));
        self.version = reader.u16()?.into();
        self.opaque = reader.i32()?;
        self.flag = reader.i32()?;
        self.remark = self.binary_text(reader.long_bytes()?);
        reader.long_bytes().map(Reader)
    }

    fn binary_text(&mut self, bytes: &[u8]) -> Span {
        let start = self.text.len();
        self.text.push_str(&String::from_utf8_lossy(bytes));
        start..self.text.len()
    }

    #[inline]
    fn push_field(&mut self, name: Span, value: Span) -> Result<(), FrameError> {
        if self.fields.len() == MAX_FIELDS {
            return Err(FrameError::TooManyFields);
        }
        self.fields.push((name, value));
        Ok(())
    }

    fn reset(&mut self, encoding: Encoding) {
        let (mut text, mut fields) = (std::mem::take(&mut self.text), std::mem::take(&mut self.fields));
        text.clear();
        text.shrink_to(KEPT_CAPACITY);
        fields.clear();
        *self = Self { encoding, text, fields, ..Self::default() };
    }
}

/// A key of a JSON header.
#[derive(Clone, Copy)]
enum HeaderKey {
    Code,
    Fields,
    Flag,
    Language,
    Opaque,
    Remark,
    Version,
    Other,
}

impl HeaderKey {
    /// Takes a name and its colon.
    #[inline(always)]
    fn take(scanner: &mut Scanner<'_>) -> Result<Self, FrameError> {
        macro_rules! members {
            ($($name:literal => $key:ident),*) => {
                // Comparing with a constant takes an instruction or two, where finding a string's end takes dozens.
                $(if scanner.take_exactly(concat!('"', $name, "\":")) {
                    return Ok(Self::$key);
                })*
                let name = &scanner.text[scanner.scalar()?];
                scanner.colon()?;
                return Ok(match name { $($name => Self::$key,)* _ => Self::Other });
            };
        }
        members!(
            "code" => Code, "extFields" => Fields, "flag" => Flag, "language" => Language, "opaque" => Opaque,
            "serializeTypeCurrentRPC" => Other, "version" => Version, "remark" => Remark
        );
    }
}

#[inline(always)]
fn number(scanner: &mut Scanner<'_>) -> Result<i32, FrameError> {
    scanner.plain_number().map_or_else(|| any_number(scanner), Ok)
}

fn any_number(scanner: &mut Scanner<'_>) -> Result<i32, FrameError> {
    let digits = &scanner.text[scanner.scalar()?];
    Ok(digits.parse().map_err(|_| scanner.expected("a 32-bit number"))?)
}

fn language<'de>(name_or_ordinal: impl IntoDeserializer<'de, UnknownName>) -> Language {
    Language::deserialize(name_or_ordinal.into_deserializer()).unwrap_or(Language::Other)
}
