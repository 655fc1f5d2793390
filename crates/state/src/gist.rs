use sprocket_protocol::properties::{self, Properties};

use crate::Source;

/// The properties that anything is derived from, found in one pass over a record's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Gist<'a> {
    pub tag: Option<&'a str>,
    pub unique_key: Option<&'a str>,
    pub keys: Option<&'a str>,
    pub source: Option<Source>,
}

impl<'a> Gist<'a> {
    pub fn of(properties: Properties<'a>) -> Self {
        let mut gist = Self::default();
        for (name, value) in properties.iter() {
            match name {
                properties::TAGS => gist.tag = Some(value),
                properties::UNIQUE_KEY => gist.unique_key = Some(value),
                properties::KEYS => gist.keys = Some(value),
                properties::SOURCE => gist.source = Source::parse(value),
                _ => {}
            }
        }
        gist
    }
}
