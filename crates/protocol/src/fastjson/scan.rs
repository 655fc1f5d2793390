//! The dialect's tokens, found without copying. Frame headers and bodies are both read with this.

use std::ops::Range;

use super::Error;
use crate::search;

const MAX_DEPTH: u8 = 64;

pub(crate) struct Scanner<'a> {
    pub(crate) text: &'a str,
    at: usize,
    depth: u8,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self { text, at: 0, depth: 0 }
    }

    #[cold]
    pub(crate) fn expected(&self, what: &str) -> Error {
        Error(format!("expected {what} at byte {}", self.at))
    }

    /// The next byte that is not white space.
    #[inline]
    pub(crate) fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.as_bytes().get(self.at)?;
            if !byte.is_ascii_whitespace() {
                return Some(byte);
            }
            self.at += 1;
        }
    }

    #[inline]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    #[inline]
    pub(crate) fn colon(&mut self) -> Result<(), Error> {
        if self.take(b':') { Ok(()) } else { Err(self.expected("a colon")) }
    }

    #[inline]
    pub(crate) fn take_null(&mut self) -> bool {
        let found = self.peek() == Some(b'n') && self.text[self.at..].starts_with("null");
        self.at += if found { 4 } else { 0 };
        found
    }

    pub(crate) fn open(&mut self, bracket: u8) -> Result<(), Error> {
        if self.depth == MAX_DEPTH {
            return Err(self.expected("at most 64 levels of nesting"));
        }
        self.depth += 1;
        if self.take(bracket) { Ok(()) } else { Err(self.expected(if bracket == b'{' { "{" } else { "[" })) }
    }

    /// Moves to the next member of an object or array, or else past its closing bracket.
    #[inline]
    pub(crate) fn has_member(&mut self, closing: u8) -> bool {
        while self.take(b',') {}
        let closed = self.take(closing);
        self.depth -= u8::from(closed);
        !closed
    }

    /// A string without its quotes and with any escapes left in, or a bare word such as a number.
    #[inline(always)]
    pub(crate) fn scalar(&mut self) -> Result<Range<usize>, Error> {
        let Some(span) = self.plain_string(self.at) else { return self.any_scalar() };
        self.at = span.end + 1;
        Ok(span)
    }

    /// The same, but a string with escapes is decoded onto `decoded` instead. A lone surrogate becomes U+FFFD.
    pub(crate) fn decode_scalar(&mut self, decoded: &mut String) -> Result<Option<Range<usize>>, Error> {
        let Some(quote @ (b'"' | b'\'')) = self.peek() else { return self.bare_word().map(Some) };
        let (text, start) = (self.text, self.at + 1);
        let mut from = start;
        loop {
            let end = search::either(text.as_bytes(), from, quote, b'\\');
            let (character, next) = match text.as_bytes()[end..] {
                // The two that separate properties, of which every send has several.
                [b'\\', b'u', b'0', b'0', b'0', digit @ (b'1' | b'2'), ..] => (char::from(digit & 3), end + 6),
                [b'\\', ..] => match read_escape(&text[end + 1..]) {
                    Some((character, rest)) => (character, text.len() - rest.len()),
                    None => return Err(Error("a string has a bad escape".into())),
                },
                [] => return Err(self.expected("a closing quote for the string")),
                _ => {
                    self.at = end + 1;
                    if from > start {
                        decoded.push_str(&text[from..end]);
                    }
                    return Ok((from == start).then_some(start..end));
                }
            };
            decoded.push_str(&text[from..end]);
            decoded.push(character);
            from = next;
        }
    }

    /// Takes `"name":"value"` and a comma after it, if that is next, with no spaces between and no escapes.
    #[inline(always)]
    pub(crate) fn plain_member(&mut self) -> Option<(Range<usize>, Range<usize>)> {
        let (bytes, at) = (self.text.as_bytes(), self.at);
        let follows = |span: &Range<usize>, byte| bytes.get(span.end + 1) == Some(&byte);
        // The Java client names a send's fields by one letter, and half of their values are one digit.
        let name = match bytes.get(at..)? {
            [b'"', b'a'..=b'z', b'"', b':', b'"', b'0'..=b'9', b'"', b',', ..] => {
                self.at += 8;
                return Some((at + 1..at + 2, at + 5..at + 6));
            }
            [b'"', b'a'..=b'z', b'"', b':', ..] => at + 1..at + 2,
            _ => self.plain_string(at).filter(|name| follows(name, b':'))?,
        };
        let value = self.plain_string(name.end + 2)?;
        self.at = value.end + 1 + usize::from(follows(&value, b','));
        Some((name, value))
    }

    /// Takes a bare number, if that is next, with no sign and with nothing between it and a comma or a brace.
    #[inline(always)]
    pub(crate) fn plain_number(&mut self) -> Option<i32> {
        const MAX_DIGITS: usize = 10;
        let mut number = 0u64;
        for (digits, byte) in self.text.as_bytes().get(self.at..)?.iter().enumerate().take(MAX_DIGITS + 1) {
            match byte {
                b'0'..=b'9' => number = number * 10 + u64::from(byte - b'0'),
                b',' | b'}' if digits > 0 => return number.try_into().ok().inspect(|_| self.at += digits),
                _ => break,
            }
        }
        None
    }

    /// Takes this very text, if it is next.
    #[inline(always)]
    pub(crate) fn take_exactly(&mut self, text: &str) -> bool {
        let found = self.text.as_bytes().get(self.at..).is_some_and(|rest| rest.starts_with(text.as_bytes()));
        if found {
            self.at += text.len();
        }
        found
    }

    /// Nearly every scalar of a header is one: it starts right there, in double quotes, and has no escapes.
    #[inline(always)]
    fn plain_string(&self, at: usize) -> Option<Range<usize>> {
        let bytes = self.text.as_bytes();
        let end = (bytes.get(at) == Some(&b'"')).then(|| search::either(bytes, at + 1, b'"', b'\\'))?;
        (bytes.get(end) == Some(&b'"')).then_some(at + 1..end)
    }

    fn any_scalar(&mut self) -> Result<Range<usize>, Error> {
        let bytes = self.text.as_bytes();
        let Some(quote @ (b'"' | b'\'')) = self.peek() else { return self.bare_word() };
        let start = self.at + 1;
        let mut end = start;
        loop {
            end = search::either(bytes, end, quote, b'\\');
            match bytes.get(end) {
                Some(b'\\') => end += 2,
                Some(_) => break,
                None => return Err(self.expected("a closing quote for the string")),
            }
        }
        self.at = end + 1;
        Ok(start..end)
    }

    fn bare_word(&mut self) -> Result<Range<usize>, Error> {
        let start = self.at;
        let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'+' | b'.' | b'_' | b'$');
        self.at += self.text.as_bytes()[start..].iter().take_while(|byte| is_word(byte)).count();
        if self.at == start {
            return Err(self.expected("a value"));
        }
        Ok(start..self.at)
    }

    pub(crate) fn skip_value(&mut self) -> Result<(), Error> {
        match self.peek() {
            Some(b'{') => {
                self.open(b'{')?;
                while self.has_member(b'}') {
                    self.skip_value()?;
                    self.colon()?;
                    self.skip_value()?;
                }
            }
            Some(b'[') => {
                self.open(b'[')?;
                while self.has_member(b']') {
                    self.skip_value()?;
                }
            }
            _ => _ = self.scalar()?,
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self) -> Result<(), Error> {
        self.peek().map_or(Ok(()), |_| Err(self.expected("nothing more")))
    }
}

fn read_escape(text: &str) -> Option<(char, &str)> {
    let character = match text.as_bytes().first()? {
        b'u' => return read_code_point(&text[1..]),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        literal @ (b'"' | b'\'' | b'\\' | b'/') => char::from(*literal),
        _ => return None,
    };
    Some((character, &text[1..]))
}

fn read_code_point(text: &str) -> Option<(char, &str)> {
    let (first, rest) = read_code_unit(text)?;
    if let Some(character) = char::from_u32(first.into()) {
        return Some((character, rest));
    }
    let pair = rest.strip_prefix("\\u").and_then(read_code_unit);
    let joined = pair.and_then(|(second, rest)| Some((char::decode_utf16([first, second]).next()?.ok()?, rest)));
    Some(joined.unwrap_or((char::REPLACEMENT_CHARACTER, rest)))
}

fn read_code_unit(text: &str) -> Option<(u16, &str)> {
    let (digits, rest) = text.split_at_checked(4)?;
    let unit = digits.bytes().try_fold(0, |unit, digit| Some(unit << 4 | char::from(digit).to_digit(16)?))?;
    Some((unit as u16, rest))
}
