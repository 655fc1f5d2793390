//! Which types of message a topic takes, by its attribute `message.type`.

use sprocket_protocol::Language;
use sprocket_protocol::bodies::TopicConfig;

use crate::failure::{Failure, Result};
use crate::proto::Code;
use crate::proto::message_type::*;

const NAMES: [(&str, i32); 6] = [
    ("NORMAL", NORMAL),
    ("FIFO", FIFO),
    ("DELAY", DELAY),
    ("TRANSACTION", TRANSACTION),
    ("LITE", LITE),
    ("PRIORITY", PRIORITY),
];
/// Those that every client knows.
const MIXED: [i32; 4] = [NORMAL, FIFO, DELAY, TRANSACTION];

#[derive(Clone, Copy, Default)]
pub(crate) enum TopicType {
    #[default]
    Any,
    Mixed,
    Only(i32),
}

impl TopicType {
    pub(crate) fn of(topic: &TopicConfig) -> Self {
        match topic.attributes.get("message.type").map(String::as_str) {
            Some("MIXED") => Self::Mixed,
            given => {
                NAMES.iter().find(|(name, _)| Some(*name) == given).map_or(Self::Any, |(_, kind)| Self::Only(*kind))
            }
        }
    }

    /// For a route. Older clients fail on a type that they do not know, and only Python's insists on finding its own.
    pub(crate) fn listed_for(self, language: Language) -> Result<Vec<i32>> {
        Ok(match self {
            Self::Only(LITE) => return Err(Failure::lite_topics()),
            Self::Only(kind) => vec![kind],
            Self::Any if language == Language::Python => [&MIXED[..], &[PRIORITY]].concat(),
            Self::Any | Self::Mixed => MIXED.into(),
        })
    }

    pub(crate) fn check(self, topic: &str, kind: i32) -> Result<()> {
        let name = |kind| NAMES.iter().find(|(_, known)| *known == kind).map_or("", |(name, _)| name);
        let own = match self {
            Self::Mixed if !MIXED.contains(&kind) => "MIXED",
            Self::Only(own) if own != kind => name(own),
            _ => return Ok(()),
        };
        Err(Code::MESSAGE_PROPERTY_CONFLICT_WITH_TYPE.because(format_args!(
            "topic {topic} has message.type={own}, and takes no {} message; use a topic of that type, or of none",
            name(kind)
        )))
    }
}
