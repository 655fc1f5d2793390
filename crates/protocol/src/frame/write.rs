//! Writing a frame, in either encoding, straight into an output buffer.

use super::{Encoding, Header, Language, ONE_WAY, RESPONSE, VERSION};
use crate::fastjson::write_string;
use crate::{Content, Status, search};

/// All of a frame but its fields and body.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub encoding: Encoding,
    pub code: i32,
    pub opaque: i32,
    pub version: i32,
    pub remark: &'a str,
    flag: i32,
}

impl<'a> Envelope<'a> {
    pub fn request(code: i32, opaque: i32) -> Self {
        Self { encoding: Encoding::Json, code, opaque, version: VERSION, remark: "", flag: 0 }
    }

    pub fn one_way(code: i32, opaque: i32) -> Self {
        Self { flag: ONE_WAY, ..Self::request(code, opaque) }
    }

    /// A successful response, in the encoding that the request came in.
    pub fn response_to(request: &Header) -> Envelope<'static> {
        Envelope { encoding: request.encoding, flag: RESPONSE, ..Envelope::request(0, request.opaque) }
    }

    pub fn with_status(self, status: Status, remark: &'a str) -> Self {
        Self { code: status.0, remark, ..self }
    }

    pub fn write<'c>(&self, content: &impl Content<'c>, out: &mut Vec<u8>) {
        self.write_start(content, 0, out);
    }

    /// Writes a frame whose last `remaining` bytes the caller sends from elsewhere.
    pub fn write_start<'c>(&self, content: &impl Content<'c>, remaining: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&[0; 8]);
        match self.encoding {
            Encoding::Json => self.write_json(content, out),
            Encoding::Binary => self.write_binary(content, out),
        }
        fill_in_length(out, start + 4, 0);
        out[start + 4] = self.encoding as u8;
        content.write_body(out);
        fill_in_length(out, start, remaining);
    }

    fn write_json<'c>(&self, content: &impl Content<'c>, out: &mut Vec<u8>) {
        #[inline(always)]
        fn number(before: &[u8], value: i32, out: &mut Vec<u8>) {
            out.extend_from_slice(before);
            write_integer(value, out);
        }
        number(b"{\"code\":", self.code, out);
        out.extend_from_slice(b",\"extFields\":{");
        content.write_fields(&mut FieldWriter { encoding: Encoding::Json, out });
        out.pop_if(|last| *last == b',');
        number(b"},\"flag\":", self.flag, out);
        number(b",\"language\":\"RUST\",\"opaque\":", self.opaque, out);
        if !self.remark.is_empty() {
            out.extend_from_slice(b",\"remark\":");
            write_string(self.remark, out);
        }
        number(b",\"version\":", self.version, out);
        out.push(b'}');
    }

    fn write_binary<'c>(&self, content: &impl Content<'c>, out: &mut Vec<u8>) {
        out.extend((self.code as i16).to_be_bytes());
        out.push(Language::Rust as u8);
        out.extend((self.version as i16).to_be_bytes());
        out.extend(self.opaque.to_be_bytes());
        out.extend(self.flag.to_be_bytes());
        out.extend((self.remark.len() as u32).to_be_bytes());
        out.extend_from_slice(self.remark.as_bytes());
        let fields_start = out.len();
        out.extend([0; 4]);
        content.write_fields(&mut FieldWriter { encoding: Encoding::Binary, out });
        fill_in_length(out, fields_start, 0);
    }
}

/// Most numbers in a header have one digit, for which formatting and a call to copy it are too much.
#[inline(always)]
pub(crate) fn write_integer(number: impl itoa::Integer + TryInto<u8>, out: &mut Vec<u8>) {
    match number.try_into() {
        Ok(digit @ ..10) => out.push(b'0' + digit),
        _ => out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes()),
    }
}

/// Sets the four bytes at `at` to the number of bytes after them, those still `to_come` included.
fn fill_in_length(out: &mut [u8], at: usize, to_come: usize) {
    let length = (out.len() - at - 4 + to_come) as u32;
    out[at..at + 4].copy_from_slice(&length.to_be_bytes());
}

/// Writes a header's fields. Every value is a string on the wire: Go and C++ clients read nothing else.
pub struct FieldWriter<'a> {
    encoding: Encoding,
    out: &'a mut Vec<u8>,
}

impl FieldWriter<'_> {
    pub fn text(&mut self, name: &str, value: &str) {
        match self.encoding {
            Encoding::Json => {
                write_string(name, self.out);
                self.out.push(b':');
                write_string(value, self.out);
                self.out.push(b',');
            }
            Encoding::Binary => self.plain(name, |out| out.extend_from_slice(value.as_bytes())),
        }
    }

    /// For a name that needs no escaping.
    #[inline(always)]
    pub(crate) fn declared(&mut self, name: &str, value: &str) {
        if search::needs_escaping(value.as_bytes()) {
            self.text(name, value);
        } else {
            self.plain(name, |out| out.extend_from_slice(value.as_bytes()));
        }
    }

    /// For a name and a value that need no escaping. Inlined, it copies a name of known length without a call.
    #[inline(always)]
    pub(crate) fn plain(&mut self, name: &str, write_value: impl FnOnce(&mut Vec<u8>)) {
        match self.encoding {
            Encoding::Json => {
                self.out.push(b'"');
                self.out.extend_from_slice(name.as_bytes());
                self.out.extend_from_slice(b"\":\"");
                write_value(self.out);
                self.out.extend_from_slice(b"\",");
            }
            Encoding::Binary => {
                self.out.extend((name.len() as u16).to_be_bytes());
                self.out.extend_from_slice(name.as_bytes());
                let value_start = self.out.len();
                self.out.extend([0; 4]);
                write_value(self.out);
                fill_in_length(self.out, value_start, 0);
            }
        }
    }
}
