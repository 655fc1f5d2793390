//! Recursive descent over this grammar, with the checks that need no message.
//!
//! ```text
//! or         = and { OR and }
//! and        = equality { AND equality }
//! equality   = comparison { ("=" | "<>") comparison | IS [NOT] NULL }
//! comparison = unary { ("<" | "<=" | ">" | ">=") unary
//!                    | [NOT] BETWEEN unary AND unary
//!                    | [NOT] IN "(" text { "," text } ")"
//!                    | [NOT] (CONTAINS | STARTSWITH | ENDSWITH) text }
//! unary      = ("+" | "-" | NOT) unary | "(" or ")" | name | number | text | TRUE | FALSE | NULL
//! ```

use std::cmp::Ordering;

use crate::ParseError;
use crate::expression::{Expression, Place, Test};
use crate::lexer::{Lexer, Token};

const MAX_BYTES: usize = 1 << 20;
const MAX_NESTING: usize = 64;

type Parsed<T = Expression> = Result<T, ParseError>;
type Rule<'a> = fn(&mut Parser<'a>) -> Parsed;

pub(crate) fn parse(text: &str) -> Parsed {
    if text.len() > MAX_BYTES {
        return Err(ParseError::new(text, text.floor_char_boundary(MAX_BYTES), "a selector may have at most 1 MiB"));
    }
    let mut parser = Parser { lexer: Lexer::new(text)?, nesting: 0 };
    let start = parser.lexer.start;
    let selector = parser.or()?;
    match parser.lexer.token {
        Token::End => parser.check_condition(&selector, start).map(|()| selector),
        // Apache ignores the rest, and so filters by half of what was asked.
        _ => Err(parser.lexer.expected("an operator or the end of the selector")),
    }
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    nesting: usize,
}

impl<'a> Parser<'a> {
    fn or(&mut self) -> Parsed {
        self.joined("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Parsed {
        self.joined("AND", Self::equality, Expression::And)
    }

    fn joined(&mut self, keyword: &str, term: Rule<'a>, join: fn(Vec<Expression>) -> Expression) -> Parsed {
        let start = self.lexer.start;
        let first = term(self)?;
        if !self.is_at(keyword) {
            return Ok(first);
        }
        self.check_condition(&first, start)?;
        let mut terms = vec![first];
        while self.take(keyword)? {
            terms.push(self.checked(term, Self::check_condition)?);
        }
        Ok(join(terms))
    }

    fn equality(&mut self) -> Parsed {
        let start = self.lexer.start;
        let mut subject = self.comparison()?;
        loop {
            let test = if self.take("IS")? {
                let negated = self.take("NOT")?;
                self.expect("NULL")?;
                Test::IsNull { negated }
            } else if let Token::Fixed(operator @ ("=" | "<>")) = self.lexer.token {
                self.lexer.advance()?;
                let other = self.comparison()?;
                self.check_equatable(&subject, &other, start)?;
                Test::Equals { negated: operator == "<>", other }
            } else {
                return Ok(subject);
            };
            subject = subject.tested(test);
        }
    }

    fn comparison(&mut self) -> Parsed {
        let start = self.lexer.start;
        let mut subject = self.unary()?;
        while let Some(test) = self.comparison_test()? {
            match test {
                Test::Order { .. } | Test::Between { .. } => self.check_ordered(&subject, start)?,
                Test::In { .. } if !matches!(subject, Expression::Property(_)) => {
                    return Err(self.lexer.error_at(start, "IN needs a property on its left; negate it as NOT IN"));
                }
                _ => {}
            }
            subject = subject.tested(test);
        }
        Ok(subject)
    }

    fn comparison_test(&mut self) -> Parsed<Option<Test>> {
        let negated = self.take("NOT")?;
        let test = match self.lexer.token {
            Token::Fixed("BETWEEN") => self.between(negated),
            Token::Fixed("IN") => self.list(negated),
            Token::Fixed("CONTAINS") => self.part(negated, Place::Anywhere),
            Token::Fixed("STARTSWITH") => self.part(negated, Place::Start),
            Token::Fixed("ENDSWITH") => self.part(negated, Place::End),
            _ if negated => Err(self.lexer.expected("BETWEEN, IN, CONTAINS, STARTSWITH or ENDSWITH")),
            Token::Fixed("<") => self.order(Ordering::is_lt),
            Token::Fixed("<=") => self.order(Ordering::is_le),
            Token::Fixed(">") => self.order(Ordering::is_gt),
            Token::Fixed(">=") => self.order(Ordering::is_ge),
            _ => return Ok(None),
        };
        test.map(Some)
    }

    fn order(&mut self, holds: fn(Ordering) -> bool) -> Parsed<Test> {
        self.lexer.advance()?;
        Ok(Test::Order { holds, other: self.checked(Self::unary, Self::check_ordered)? })
    }

    fn between(&mut self, negated: bool) -> Parsed<Test> {
        self.lexer.advance()?;
        let start = self.lexer.start;
        let low = self.checked(Self::unary, Self::check_ordered)?;
        self.expect("AND")?;
        let high = self.checked(Self::unary, Self::check_ordered)?;
        match (&low, &high) {
            (Expression::Number(low), Expression::Number(high)) if !negated && low.order(*high).is_gt() => {
                Err(self.lexer.error_at(start, "BETWEEN needs its lower bound first"))
            }
            _ => Ok(Test::Between { negated, low, high }),
        }
    }

    fn list(&mut self, negated: bool) -> Parsed<Test> {
        self.lexer.advance()?;
        self.expect("(")?;
        let mut sorted = vec![self.text()?];
        while self.take(",")? {
            sorted.push(self.text()?);
        }
        self.expect(")")?;
        sorted.sort_unstable();
        Ok(Test::In { negated, sorted })
    }

    fn part(&mut self, negated: bool, place: Place) -> Parsed<Test> {
        self.lexer.advance()?;
        Ok(Test::Has { negated, place, part: self.text()? })
    }

    fn unary(&mut self) -> Parsed {
        let leaf = match self.lexer.token {
            Token::Fixed("+") => return self.nested(Self::unary),
            Token::Fixed("-") => return Ok(Expression::Minus(self.nested(Self::unary)?.into())),
            Token::Fixed("NOT") => {
                let operand = self.nested(|parser| parser.checked(Self::unary, Self::check_condition))?;
                return Ok(Expression::Not(operand.into()));
            }
            Token::Fixed("(") => {
                let inner = self.nested(Self::or)?;
                return self.expect(")").map(|()| inner);
            }
            Token::Text(_) => return self.text().map(Expression::Text),
            Token::Name(name) => Expression::Property(name.into()),
            Token::Number(number) => Expression::Number(number),
            Token::Fixed("TRUE") => Expression::Truth(Some(true)),
            Token::Fixed("FALSE") => Expression::Truth(Some(false)),
            Token::Fixed("NULL") => Expression::Truth(None),
            Token::Fixed(_) | Token::End => return Err(self.lexer.expected("a property or a value")),
        };
        self.lexer.advance()?;
        Ok(leaf)
    }

    fn text(&mut self) -> Parsed<Box<str>> {
        let Token::Text(text) = self.lexer.token else { return Err(self.lexer.expected("text in single quotes")) };
        self.lexer.advance()?;
        Ok(text.replace("''", "'").into())
    }

    /// Steps over a prefix operator or an opening parenthesis. All recursion passes through here.
    fn nested(&mut self, inner: Rule<'a>) -> Parsed {
        if self.nesting == MAX_NESTING {
            return Err(self.lexer.error_at(self.lexer.start, format!("nested more than {MAX_NESTING} deep")));
        }
        self.lexer.advance()?;
        self.nesting += 1;
        let parsed = inner(self);
        self.nesting -= 1;
        parsed
    }

    fn is_at(&self, fixed: &str) -> bool {
        matches!(self.lexer.token, Token::Fixed(found) if found == fixed)
    }

    fn take(&mut self, fixed: &str) -> Parsed<bool> {
        if self.is_at(fixed) { self.lexer.advance().map(|()| true) } else { Ok(false) }
    }

    fn expect(&mut self, fixed: &str) -> Parsed<()> {
        if self.take(fixed)? { Ok(()) } else { Err(self.lexer.expected(fixed)) }
    }

    fn checked(&mut self, rule: Rule<'a>, check: fn(&Self, &Expression, usize) -> Parsed<()>) -> Parsed {
        let start = self.lexer.start;
        let parsed = rule(self)?;
        check(self, &parsed, start).map(|()| parsed)
    }

    fn check_condition(&self, expression: &Expression, start: usize) -> Parsed<()> {
        match expression {
            Expression::Number(_) | Expression::Text(_) | Expression::Minus(_) => {
                Err(self.lexer.error_at(start, "expected a condition, found a value; compare it with something"))
            }
            _ => Ok(()),
        }
    }

    fn check_ordered(&self, expression: &Expression, start: usize) -> Parsed<()> {
        match expression {
            Expression::Number(_) | Expression::Property(_) | Expression::Minus(_) => Ok(()),
            Expression::Not(_) => Err(self.lexer.error_at(start, "put the comparison after NOT in parentheses")),
            _ => Err(self.lexer.error_at(start, "<, <=, >, >= and BETWEEN take only numbers and properties")),
        }
    }

    fn check_equatable(&self, left: &Expression, right: &Expression, start: usize) -> Parsed<()> {
        let cause = match (left, right) {
            (Expression::Truth(None), _) | (_, Expression::Truth(None)) => "NULL equals nothing; write IS [NOT] NULL",
            (Expression::Truth(_), Expression::Number(_) | Expression::Text(_)) => {
                "TRUE and FALSE cannot be compared with a number or text"
            }
            _ => return Ok(()),
        };
        Err(self.lexer.error_at(start, cause))
    }
}
