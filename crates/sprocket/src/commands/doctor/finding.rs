//! The kinds of trouble that are looked for.

use serde::Serialize;

use crate::output::{self, Severity};

pub(super) type Finding = output::Finding<Kind>;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    NameServerDown,
    NoBrokers,
    PartlyRegistered,
    UnreachableAddress,
    WrongAddress,
    BrokerDown,
    NoMaster,
    ControllerUnavailable,
    NoSlave,
    ReadOnlyBroker,
    UnreadableBroker,
    SendsRefused,
    RefusedRequests,
    DiskNearlyFull,
    DamagedRecords,
    LostRecords,
    DamagedFiles,
    MendedDamage,
    ScrubOverdue,
    OldFeatureLevel,
    NoRoute,
    NotWritable,
    UnreadQueues,
    DifferentSubscriptions,
    DuplicateClientId,
    IdleMembers,
    MissingGroup,
    ExpiredUnread,
    UnpulledBacklog,
}

impl Kind {
    pub(super) fn found(self, subject: impl ToString, cause: impl Into<String>, remedy: impl Into<String>) -> Finding {
        let severity = match self {
            Self::RefusedRequests
            | Self::ControllerUnavailable
            | Self::NotWritable
            | Self::IdleMembers
            | Self::MendedDamage
            | Self::ScrubOverdue
            | Self::OldFeatureLevel => Severity::Note,
            _ => Severity::Problem,
        };
        severity.of(self, subject, cause, remedy)
    }
}
