//! Which of a topic's messages a consumer wants.

use std::collections::BTreeSet;

use sprocket_protocol::bodies::SubscriptionData;
use sprocket_protocol::tag_code;

use crate::Error;

/// A filter that brokers apply. The group's offsets move past the messages that it leaves out.
///
/// ```
/// use sprocket_client::Selector;
///
/// let by_tag = Selector::tags(["paid", "refunded"]);
/// let by_property = Selector::sql("region = 'eu' AND amount > 100");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(Kind);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Kind {
    All,
    Tags(BTreeSet<String>),
    Sql(String),
}

impl Selector {
    pub fn all() -> Self {
        Self(Kind::All)
    }

    /// Messages with any of these tags.
    pub fn tags(tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(Kind::Tags(tags.into_iter().map(Into::into).collect()))
    }

    /// Messages whose properties meet an SQL92 condition. Brokers need `enablePropertyFilter=true` for this.
    pub fn sql(condition: impl Into<String>) -> Self {
        Self(Kind::Sql(condition.into()))
    }

    pub(super) fn is_sql(&self) -> bool {
        matches!(self.0, Kind::Sql(_))
    }

    /// Refuses what a broker would read as something else.
    pub(super) fn check(&self) -> Result<(), Error> {
        let is_misread = |tag: &&String| {
            matches!(tag.as_str(), "" | "*") || tag.contains("||") || tag.trim_matches(|c| c <= ' ' || c == '|') != *tag
        };
        match &self.0 {
            Kind::Tags(tags) if tags.is_empty() => Err(Error::invalid("the selector has no tag; give it one")),
            Kind::Tags(tags) => tags.iter().find(is_misread).map_or(Ok(()), |tag| {
                Err(Error::invalid(format!("no selector can have the tag {tag:?}; give each tag alone, and trimmed")))
            }),
            Kind::Sql(condition) if condition.trim().is_empty() => Err(Error::invalid("the selector is empty")),
            _ => Ok(()),
        }
    }

    /// Apache compares only the hashes of tags.
    pub(super) fn admits(&self, tag: Option<&str>) -> bool {
        match &self.0 {
            Kind::Tags(tags) => tag.is_some_and(|tag| tags.contains(tag)),
            _ => true,
        }
    }

    /// Its version is 0, which on Apache never displaces another member's filter. Our pulls carry their own.
    pub(super) fn subscription(&self, topic: &str) -> SubscriptionData {
        let (kind, expression, tags) = match &self.0 {
            Kind::All => ("TAG", "*".to_owned(), BTreeSet::new()),
            Kind::Tags(tags) => ("TAG", Vec::from_iter(tags.iter().cloned()).join(" || "), tags.clone()),
            Kind::Sql(condition) => ("SQL92", condition.clone(), BTreeSet::new()),
        };
        SubscriptionData {
            topic: topic.into(),
            expression_type: kind.to_owned(),
            sub_string: expression,
            code_set: tags.iter().map(|tag| tag_code(tag)).collect(),
            tags_set: tags,
            ..SubscriptionData::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_that_a_broker_would_misread_is_refused() {
        for tag in ["", "*", "a||b", " a", "a|"] {
            assert!(Selector::tags(["good", tag]).check().is_err(), "{tag:?}");
        }
        assert!(Selector::tags([""; 0]).check().is_err());
        assert_eq!(Selector::tags(["a b", "a|b", "caf\u{e9}"]).check(), Ok(()));
    }
}
