//! Something that is wrong, and what to do about it, as `doctor` and `check` report it.

use std::fmt;

use serde::Serialize;

use super::text;

#[derive(Serialize)]
pub(crate) struct Finding<K> {
    pub(crate) severity: Severity,
    pub(crate) kind: K,
    /// Such as a server, a topic or a group.
    pub(crate) subject: String,
    pub(crate) cause: String,
    /// `None` where the cause names it.
    pub(crate) remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Severity {
    Problem,
    /// It could not be found out, and so may hide a problem.
    Unknown,
    /// It may well be meant, and so does not fail the command.
    Note,
}

impl Severity {
    pub(crate) fn of<K>(
        self,
        kind: K,
        subject: impl ToString,
        cause: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Finding<K> {
        Finding { severity: self, kind, subject: subject.to_string(), cause: cause.into(), remedy: Some(remedy.into()) }
    }
}

impl<K: Serialize> fmt::Display for Finding<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.severity.serialize(&mut *f)?;
        f.write_str(" ")?;
        self.kind.serialize(&mut *f)?;
        write!(f, ": {}\n  {}", text(&self.subject), text(&self.cause))?;
        self.remedy.iter().try_for_each(|remedy| write!(f, "\n  {}", text(remedy)))
    }
}
