//! Something that is wrong, and what to do about it.

use std::fmt;

use serde::Serialize;

use crate::output::text;

#[derive(Serialize)]
pub(super) struct Finding {
    pub(super) severity: Severity,
    pub(super) kind: Kind,
    /// The server, topic or group.
    pub(super) subject: String,
    pub(super) cause: String,
    pub(super) remedy: String,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Severity {
    Problem,
    /// It may well be meant, and so does not fail the command.
    Note,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    NameServerDown,
    NoBrokers,
    PartlyRegistered,
    UnreachableAddress,
    WrongAddress,
    NoMaster,
    DiskNearlyFull,
    NoRoute,
    NotWritable,
    UnreadQueues,
    DifferentSubscriptions,
    DuplicateClientId,
    IdleMembers,
    UnpulledBacklog,
}

impl Kind {
    pub(super) fn found(self, subject: impl ToString, cause: impl Into<String>, remedy: impl Into<String>) -> Finding {
        let severity = match self {
            Self::NotWritable | Self::IdleMembers => Severity::Note,
            _ => Severity::Problem,
        };
        Finding { severity, kind: self, subject: subject.to_string(), cause: cause.into(), remedy: remedy.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.severity.serialize(&mut *f)?;
        f.write_str(" ")?;
        self.kind.serialize(&mut *f)?;
        write!(f, ": {}\n  {}\n  {}", text(&self.subject), text(&self.cause), text(&self.remedy))
    }
}
