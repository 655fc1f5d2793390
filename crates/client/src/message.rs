//! A message on its way out.

use sprocket_protocol::properties::{KEYS, PropertiesBuf, TAGS, UNIQUE_KEY};
use sprocket_protocol::{names, record};

use crate::Error;

/// A message to send. It is checked when it is sent.
#[derive(Clone, Debug)]
pub struct Message {
    pub(crate) topic: String,
    pub(crate) body: Vec<u8>,
    tag: Option<String>,
    keys: Vec<String>,
}

impl Message {
    pub fn new(topic: impl Into<String>, body: impl Into<Vec<u8>>) -> Self {
        Self { topic: topic.into(), body: body.into(), tag: None, keys: Vec::new() }
    }

    /// Sets the one tag that consumers can select this message by.
    #[must_use]
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tag = Some(tag.into());
        self
    }

    /// Adds a key that this message can be looked up by.
    #[must_use]
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.keys.push(key.into());
        self
    }

    /// Checks the whole message, and returns the properties to send with it.
    pub(crate) fn checked_properties(&self, unique_key: &str) -> Result<PropertiesBuf, Error> {
        names::check_topic(&self.topic).map_err(Error::bad_name)?;
        if self.body.is_empty() {
            return Err(Error::invalid("the body is empty, but a message needs at least one byte"));
        }
        let mut properties = PropertiesBuf::default().with(UNIQUE_KEY, unique_key);
        // The format has no escapes, so a control character could end one property and start another.
        let is_plain = |text: &str| !text.is_empty() && !text.contains(char::is_control);
        if let Some(tag) = &self.tag {
            if !is_plain(tag) {
                return Err(Error::invalid(format!("the tag is {tag:?}, but must be text without control characters")));
            }
            properties.push(TAGS, tag);
        }
        if let Some(key) = self.keys.iter().find(|key| !is_plain(key) || key.contains(' ')) {
            return Err(Error::invalid(format!(
                "a key is {key:?}, but must be text without spaces or control characters"
            )));
        }
        if !self.keys.is_empty() {
            properties.push(KEYS, &self.keys.join(" "));
        }
        if properties.view().0.len() > record::LONGEST_PROPERTIES {
            return Err(Error::invalid("the tag and keys take more than 32 KiB; shorten them"));
        }
        Ok(properties)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tag_and_keys_become_properties() {
        let properties = Message::new("t", "b").tag("paid").key("k1").key("k2").checked_properties("ID").unwrap();
        let expected = [("UNIQ_KEY", "ID"), ("TAGS", "paid"), ("KEYS", "k1 k2")];
        assert_eq!(properties.view().iter().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_message_that_would_not_arrive_as_given_is_refused() {
        let message = || Message::new("t", "b");
        let bad = [
            Message::new("a/b", "b"),
            Message::new("t", ""),
            message().tag(""),
            message().tag("x\u{2}DELAY\u{1}3"),
            message().key("two words"),
            message().key("k".repeat(40_000)),
        ];
        for message in bad {
            assert!(matches!(message.checked_properties("ID"), Err(Error::Invalid { .. })), "{message:?}");
        }
    }
}
