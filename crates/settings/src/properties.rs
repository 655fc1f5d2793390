//! The syntax of `java.util.Properties`.
//!
//! Read here rather than by a crate because an entry must know its bytes, so that one value can be rewritten
//! in a file whose comments are in an unknown encoding.

use std::borrow::Cow;
use std::fmt::Write;
use std::ops::Range;

/// One `key=value`, which may continue over several lines.
pub(crate) struct Entry {
    /// The first line, counted from 1.
    pub(crate) line: usize,
    /// The entry's bytes, without its last line ending.
    pub(crate) span: Range<usize>,
    /// Indentation, key and separator, as written.
    pub(crate) lead: String,
    pub(crate) key: String,
    /// Or why it cannot be read.
    pub(crate) value: Result<String, &'static str>,
    /// Between `<!--` and `-->`. To Java that is no comment, but Apache's samples keep their licence in one.
    pub(crate) in_xml_comment: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reader {
    /// Takes UTF-8 and any kind of blank, and trims values.
    Sprocket,
    /// Takes Latin-1 and three kinds of blank, and leaves those after a value.
    Java,
}

impl Reader {
    fn text(self, bytes: &[u8]) -> Cow<'_, str> {
        match self {
            Self::Sprocket => String::from_utf8_lossy(bytes),
            Self::Java => encoding_rs::mem::decode_latin1(bytes),
        }
    }

    fn blanks(self) -> fn(char) -> bool {
        match self {
            Self::Sprocket => is_blank,
            Self::Java => |c| matches!(c, ' ' | '\t' | '\u{c}'),
        }
    }
}

pub(crate) fn parse(bytes: &[u8]) -> Vec<Entry> {
    parse_as(Reader::Sprocket, bytes)
}

pub(crate) fn parse_as(reader: Reader, bytes: &[u8]) -> Vec<Entry> {
    let (text_of, is_blank) = (|span: &Range<usize>| reader.text(&bytes[span.clone()]), reader.blanks());
    let mut entries = Vec::new();
    let mut in_xml_comment = false;
    let mut lines = line_spans(bytes).zip(1..);
    while let Some((mut span, line)) = lines.next() {
        let mut text = text_of(&span).into_owned();
        let content = text.trim_start_matches(is_blank);
        if content.is_empty() || content.starts_with(['#', '!']) {
            continue;
        }
        in_xml_comment |= content.starts_with("<!--");
        let mut continued = continues(&text);
        while continued {
            text.pop();
            let Some((next, _)) = lines.next() else { break };
            let more = text_of(&next);
            continued = continues(&more);
            text.push_str(more.trim_start_matches(is_blank));
            span.end = next.end;
        }
        entries.push(split_entry(reader, &text, line, span, in_xml_comment));
        in_xml_comment &= !text.contains("-->");
    }
    entries
}

/// Writes a value in ASCII, which Java reads alike whatever encoding it assumes.
pub(crate) fn escape(value: &str) -> String {
    let mut escaped = String::with_capacity(value.len());
    for (index, unit) in value.encode_utf16().enumerate() {
        match u8::try_from(unit) {
            Ok(b'\\') => escaped.push_str("\\\\"),
            // After a blank separator, these would be taken for the separator.
            Ok(byte @ (b'=' | b':')) if index == 0 => escaped.extend(['\\', char::from(byte)]),
            Ok(byte @ b' '..=b'~') => escaped.push(char::from(byte)),
            _ => write!(escaped, "\\u{unit:04X}").expect("a String accepts every write"),
        }
    }
    escaped
}

/// Java's blanks, and the invisible characters that editors and web pages leave behind.
pub(crate) fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

/// Lines end in LF, CR or CRLF.
fn line_spans(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut next = 0;
    std::iter::from_fn(move || {
        let start = next;
        let rest = bytes.get(start..).filter(|rest| !rest.is_empty())?;
        let length = rest.iter().position(|byte| matches!(byte, b'\n' | b'\r')).unwrap_or(rest.len());
        next += length + if rest[length..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(start..start + length)
    })
}

fn continues(line: &str) -> bool {
    line.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1
}

fn split_entry(reader: Reader, text: &str, line: usize, span: Range<usize>, in_xml_comment: bool) -> Entry {
    let is_blank = reader.blanks();
    let content = text.trim_start_matches(is_blank);
    let mut escaped = false;
    let key_end = content.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || is_blank(c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = content.split_at(key_end.unwrap_or(content.len()));
    let rest = rest.trim_start_matches(is_blank);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(is_blank);

    let mut lead = text[..text.len() - value.len()].to_owned();
    if key_end.is_none() {
        lead.push('=');
    }
    let key = unescape(key).unwrap_or_else(|_| key.to_owned());
    let value =
        unescape(value).map(|value| if reader == Reader::Java { value } else { value.trim_matches(is_blank).into() });
    Entry { line, span, lead, key, value, in_xml_comment }
}

fn unescape(text: &str) -> Result<String, &'static str> {
    const BAD_ESCAPE: &str = "has a \\u that is not a character's four hex digits; write a backslash as \\\\";
    // Java escapes UTF-16 units, so one character may take two escapes.
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\u{c}',
                Some('u') => {
                    let unit = (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16));
                    units.push(unit.ok_or(BAD_ESCAPE)?);
                    continue;
                }
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| BAD_ESCAPE)
}
