//! Splits a selector into tokens.

use crate::ParseError;
use crate::value::Number;

/// Words that cannot name a property.
const KEYWORDS: [&str; 12] =
    ["AND", "BETWEEN", "CONTAINS", "ENDSWITH", "FALSE", "IN", "IS", "NOT", "NULL", "OR", "STARTSWITH", "TRUE"];

/// Longer ones first.
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

#[derive(Clone, Copy)]
pub(crate) enum Token<'a> {
    /// A symbol, or a keyword in capitals.
    Fixed(&'static str),
    Name(&'a str),
    Number(Number),
    /// What is between the quotes, with inner quotes still doubled.
    Text(&'a str),
    End,
}

/// Stands on one token at a time.
pub(crate) struct Lexer<'a> {
    text: &'a str,
    pub(crate) token: Token<'a>,
    /// The token's byte offset.
    pub(crate) start: usize,
    end: usize,
}

impl<'a> Lexer<'a> {
    pub(crate) fn new(text: &'a str) -> Result<Self, ParseError> {
        let mut lexer = Self { text, token: Token::End, start: 0, end: 0 };
        lexer.advance()?;
        Ok(lexer)
    }

    pub(crate) fn advance(&mut self) -> Result<(), ParseError> {
        let rest = skip_blanks_and_comments(&self.text[self.end..]);
        self.start = self.text.len() - rest.len();
        let (token, length) = first_token(rest).map_err(|cause| self.error_at(self.start, cause))?;
        (self.token, self.end) = (token, self.start + length);
        Ok(())
    }

    pub(crate) fn error_at(&self, offset: usize, cause: impl Into<String>) -> ParseError {
        ParseError::new(self.text, offset, cause)
    }

    pub(crate) fn expected(&self, what: &str) -> ParseError {
        let found = match self.token {
            Token::End => "the end of the selector".into(),
            // Short and escaped, because this reaches logs.
            _ => format!("{:?}", self.text[self.start..self.end].chars().take(40).collect::<String>()),
        };
        let hint = match self.token {
            Token::Name(name) if name.eq_ignore_ascii_case("LIKE") => "; use CONTAINS, STARTSWITH or ENDSWITH",
            Token::Fixed("=") => "; equality is a single =",
            _ => "",
        };
        self.error_at(self.start, format!("expected {what}, found {found}{hint}"))
    }
}

fn skip_blanks_and_comments(mut rest: &str) -> &str {
    loop {
        rest = rest.trim_ascii_start();
        if rest.starts_with("--") {
            rest = rest.trim_start_matches(|c| c != '\n' && c != '\r');
        } else if let Some((_, after)) = rest.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
            rest = after;
        } else {
            return rest;
        }
    }
}

/// The token that `rest` starts with, and its length.
fn first_token(rest: &str) -> Result<(Token<'_>, usize), String> {
    match rest.as_bytes() {
        [] => Ok((Token::End, 0)),
        [b'\'', ..] => text(rest),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(rest),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_' | b'$', ..] => Ok(word(rest)),
        [b'/', b'*', ..] => Err("this comment is never closed with */".into()),
        _ => match SYMBOLS.into_iter().find(|symbol| rest.starts_with(symbol)) {
            Some(symbol) => Ok((Token::Fixed(symbol), symbol.len())),
            None => Err(stray_character(rest.chars().next().unwrap_or_default())),
        },
    }
}

fn stray_character(stray: char) -> String {
    let hint = match stray {
        '!' => "write <> or NOT",
        '&' => "write AND",
        '|' => "write OR",
        '"' | '‘' | '“' => "put text in single quotes",
        '*' => "to take every message, write TRUE",
        _ => "a property's name has only ASCII letters, digits, _ and $",
    };
    format!("unexpected {stray:?}; {hint}")
}

fn word(rest: &str) -> (Token<'_>, usize) {
    let length = rest.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || b"_$".contains(byte)).count();
    let word = &rest[..length];
    let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
    (keyword.map_or(Token::Name(word), Token::Fixed), length)
}

fn text(rest: &str) -> Result<(Token<'_>, usize), String> {
    let mut end = 0;
    // A doubled quote looks like one text ending and the next beginning.
    while rest[end..].starts_with('\'') {
        end += rest[end + 1..].find('\'').ok_or("this text is never closed with '")? + 2;
    }
    Ok((Token::Text(&rest[1..end - 1]), end))
}

fn number(rest: &str) -> Result<(Token<'_>, usize), String> {
    let bytes = rest.as_bytes();
    let digits_from = |start: usize| start + bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole_end = digits_from(0);
    let fraction_end = if bytes.get(whole_end) == Some(&b'.') { digits_from(whole_end + 1) } else { whole_end };
    let end = match bytes[fraction_end..] {
        [b'e' | b'E', b'0'..=b'9', ..] => digits_from(fraction_end + 1),
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => digits_from(fraction_end + 2),
        _ => fraction_end,
    };
    let digits = &rest[..end];
    if end > whole_end {
        let double = digits.parse().ok().filter(|double: &f64| double.is_finite()).ok_or("this number is too large")?;
        return Ok((Token::Number(Number::Double(double)), end));
    }
    if digits.len() > 1 && digits.starts_with('0') {
        return Err("a whole number cannot start with 0; drop the zero, or quote it to compare as text".into());
    }
    let long: i64 = digits.parse().or(Err("this number does not fit in 64 bits; quote it to compare as text"))?;
    // Apache allows an L, but the size alone decides the type.
    let suffix = usize::from(matches!(bytes.get(end), Some(b'l' | b'L')));
    Ok((Token::Number(i32::try_from(long).map_or(Number::Long(long), Number::Int)), end + suffix))
}
