//! The records of the state topic. Each body is one [`Change`], in JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sprocket_protocol::bodies::{Epoch, FeatureLevel, GroupConfig, TopicConfig};
use sprocket_protocol::{LogOffset, Name, QueueOffset};

use crate::{ClockStep, ImagePart, Reader, Source};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    PutTopic(TopicConfig),
    /// Takes the topic's messages, and every group's offsets in it, along.
    DeleteTopic(Name),
    PutGroup(GroupConfig),
    DeleteGroup {
        group: Name,
        with_offsets: bool,
    },
    /// Forbids a group to read a topic, or allows it again.
    Ban {
        group: Name,
        topic: Name,
        banned: bool,
    },
    Commit(Vec<CommittedOffsets>),
    /// An operator's commit. It voids what slaves were told before it.
    Reset(Vec<CommittedOffsets>),
    /// A producer was asked about this half message.
    HalfChecked(QueueOffset),
    /// Pending work is done with, though no message came of it.
    Settled(Source),
    /// Whether the records after this one end in a whole-record checksum.
    #[serde(rename = "sealing")]
    AppendRecordCrc(bool),
    Image(ImagePart),
    /// An elected master's first record. `None` when one that was not elected carries on from elected ones.
    Epoch(Option<Epoch>),
    ClockStep(ClockStep),
    /// A master went on from this offset, not knowing whether the log had once been longer.
    UncleanRestart(LogOffset),
    Rejoined(Reader),
    /// The unclean restarts before this offset are about to expire.
    ForgetRestarts(LogOffset),
    /// Every replica supports this level, so the changes that need it may be written from here on.
    FeatureLevel(FeatureLevel),
}

/// How far a group has read some of a topic's queues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommittedOffsets {
    pub group: Name,
    pub topic: Name,
    pub queues: BTreeMap<u32, QueueOffset>,
}

impl Change {
    /// The level that a log must have before this is written to it.
    ///
    /// A replica stops at a change that it does not know, and drops the fields that it does not know. So a new
    /// variant, or a new field of a change or of the state, needs a level that no release has had yet.
    pub fn feature_level(&self) -> FeatureLevel {
        match self {
            Self::PutTopic(_)
            | Self::DeleteTopic(_)
            | Self::PutGroup(_)
            | Self::DeleteGroup { .. }
            | Self::Ban { .. }
            | Self::Commit(_)
            | Self::Reset(_)
            | Self::HalfChecked(_)
            | Self::Settled(_)
            | Self::AppendRecordCrc(_)
            | Self::Image(_)
            | Self::Epoch(_) => FeatureLevel::FIRST,
            Self::ClockStep(_) | Self::UncleanRestart(_) | Self::Rejoined(_) | Self::ForgetRestarts(_) => {
                FeatureLevel::RESTARTS_AND_CLOCK
            }
            Self::FeatureLevel(level) => *level,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("every map key is a string or a number")
    }

    pub fn decode(body: &[u8]) -> serde_json::Result<Self> {
        let change: Self = serde_json::from_slice(body)?;
        match change.feature_level() {
            level if level > FeatureLevel::NEWEST => {
                Err(serde::de::Error::custom(format_args!("it raises the feature level to {level}")))
            }
            _ => Ok(change),
        }
    }
}
