//! The parsed form of a selector, and its evaluation.
//!
//! Every run of operators is a list, so the tree is only as deep as the selector's nesting, which is limited.

use std::cmp::Ordering;

use crate::value::{Mismatch, Number, Truth, Value};

#[derive(Debug)]
pub(crate) enum Expression {
    /// `TRUE`, `FALSE` or `NULL`.
    Truth(Truth),
    Number(Number),
    Text(Box<str>),
    Property(Box<str>),
    Minus(Box<Expression>),
    Not(Box<Expression>),
    And(Vec<Expression>),
    Or(Vec<Expression>),
    /// Each test takes the result of the one before, as in `a > 1 = TRUE`.
    Tested(Box<Expression>, Vec<Test>),
}

/// An operator with all but its left operand.
#[derive(Debug)]
pub(crate) enum Test {
    IsNull { negated: bool },
    Equals { negated: bool, other: Expression },
    Order { holds: fn(Ordering) -> bool, other: Expression },
    Between { negated: bool, low: Expression, high: Expression },
    In { negated: bool, sorted: Vec<Box<str>> },
    Has { negated: bool, place: Place, part: Box<str> },
}

/// Where in a text a part is looked for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Place {
    Anywhere,
    Start,
    End,
}

impl Expression {
    pub(crate) fn tested(self, test: Test) -> Self {
        match self {
            // Decided without a look at the subject, so a mismatch in there does not count.
            _ if matches!(&test, Test::Has { part, .. } if part.is_empty()) => {
                Self::Tested(Box::new(Self::Truth(None)), vec![test])
            }
            Self::Tested(subject, mut tests) => {
                tests.push(test);
                Self::Tested(subject, tests)
            }
            subject => Self::Tested(Box::new(subject), vec![test]),
        }
    }

    pub(crate) fn truth<'p>(&self, property: &impl Fn(&str) -> Option<&'p str>) -> Result<Truth, Mismatch> {
        self.value(property).map(Value::truth)
    }

    fn value<'v, 'p: 'v>(&'v self, property: &impl Fn(&str) -> Option<&'p str>) -> Result<Value<'v>, Mismatch> {
        Ok(match self {
            Self::Truth(truth) => (*truth).into(),
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(text),
            Self::Property(name) => property(name).map_or(Value::Null, Value::Text),
            Self::Minus(operand) => match operand.value(property)? {
                Value::Number(number) => Value::Number(number.negated()),
                _ => Value::Null,
            },
            Self::Not(operand) => operand.truth(property)?.map(|truth| !truth).into(),
            Self::And(terms) => settle(false, terms.iter().map(|term| term.truth(property)))?.into(),
            Self::Or(terms) => settle(true, terms.iter().map(|term| term.truth(property)))?.into(),
            Self::Tested(subject, tests) => tests
                .iter()
                .try_fold(subject.value(property)?, |value, test| test.apply(value, property).map(Value::from))?,
        })
    }
}

/// Three-valued AND (which false decides) or OR (which true decides). Later terms are not evaluated, so their
/// mismatches do not count.
fn settle(decisive: bool, terms: impl Iterator<Item = Result<Truth, Mismatch>>) -> Result<Truth, Mismatch> {
    let mut outcome = Some(!decisive);
    for term in terms {
        match term? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => outcome = None,
        }
    }
    Ok(outcome)
}

impl Test {
    fn apply<'p>(&self, subject: Value<'_>, property: &impl Fn(&str) -> Option<&'p str>) -> Result<Truth, Mismatch> {
        let compare = |other: &Expression, holds: fn(Ordering) -> bool| match subject {
            Value::Null => Ok(None),
            _ => Ok(subject.order(other.value(property)?)?.map(holds)),
        };
        let (truth, negated) = match (self, subject) {
            (Self::IsNull { negated }, _) => (Some(matches!(subject, Value::Null)), *negated),
            (Self::Equals { negated, other }, _) => (subject.equals(other.value(property)?)?, *negated),
            (Self::Order { holds, other }, _) => (compare(other, *holds)?, false),
            (Self::Between { negated, low, high }, _) => {
                let bounds = [(low, Ordering::is_ge as fn(_) -> _), (high, Ordering::is_le)];
                (settle(false, bounds.into_iter().map(|(bound, holds)| compare(bound, holds)))?, *negated)
            }
            (Self::In { negated, sorted }, Value::Text(text)) => {
                (Some(sorted.binary_search_by(|member| (**member).cmp(text)).is_ok()), *negated)
            }
            (Self::In { .. }, _) => return Ok(None),
            (Self::Has { negated, place, part }, Value::Text(text)) => {
                let found = match place {
                    Place::Anywhere => text.contains(&**part),
                    Place::Start => text.starts_with(&**part),
                    Place::End => text.ends_with(&**part),
                };
                (Some(found), *negated)
            }
            (Self::Has { .. }, _) => return Ok(Some(false)),
        };
        Ok(truth.map(|truth| truth != negated))
    }
}
