//! Names, labels and paths, which are taken as they are written.

use std::path::PathBuf;

use super::Format;

/// A name of up to 127 letters, digits and the given punctuation.
pub(crate) struct Name(&'static str);

pub(crate) const TOPIC_NAME: Name = Name("%|_-");
/// A broker is named after its host by default, and host names have dots.
pub(crate) const DOTTED_NAME: Name = Name("%|_-.");

impl Format<String> for Name {
    fn parse(&self, text: &str) -> Option<String> {
        // A broker's or cluster's name is also a topic's, and so a directory's.
        let valid = (1..=127).contains(&text.len())
            && !matches!(text, "." | "..")
            && text.chars().all(|c| c.is_ascii_alphanumeric() || self.0.contains(c));
        valid.then(|| text.into())
    }

    fn render(&self, value: &String) -> String {
        value.clone()
    }

    fn expected(&self) -> String {
        format!("a name of 1 to 127 characters: ASCII letters, digits and any of {}", self.0)
    }
}

/// Short free text. It travels in message properties, which control characters delimit.
pub(crate) struct Label;

impl Format<String> for Label {
    fn parse(&self, text: &str) -> Option<String> {
        ((1..=127).contains(&text.len()) && !text.contains(char::is_control)).then(|| text.into())
    }

    fn render(&self, value: &String) -> String {
        value.clone()
    }

    fn expected(&self) -> String {
        "1 to 127 bytes of text".into()
    }

    fn caveat(&self, text: &str) -> Option<String> {
        taken_literally(text)
    }
}

/// Apache takes such text as it stands, and its store may be in a directory of that very name.
fn taken_literally(text: &str) -> Option<String> {
    let suspect = text.starts_with(['~', '"', '\'', '“', '‘', '$']) || text.contains("${") || text.contains(" #");
    suspect.then(|| "is used exactly as written: quotes, ~, $ and a later # mean nothing in this file".into())
}

pub(crate) struct Location;

impl Format<PathBuf> for Location {
    fn parse(&self, text: &str) -> Option<PathBuf> {
        // Apache makes control characters beyond ASCII out of UTF-8, and names its directory with them.
        (!text.is_empty() && !text.contains(|c: char| c.is_ascii_control())).then(|| text.into())
    }

    fn render(&self, value: &PathBuf) -> String {
        value.display().to_string()
    }

    fn expected(&self) -> String {
        "a path, with / between its parts".into()
    }

    fn caveat(&self, text: &str) -> Option<String> {
        taken_literally(text)
    }
}

/// Apache spreads the log over directories separated by commas. Opening one of them would lose the others.
pub(crate) struct OneDirectory;

impl Format<PathBuf> for OneDirectory {
    fn parse(&self, text: &str) -> Option<PathBuf> {
        Location.parse(text).filter(|_| !text.contains(','))
    }

    fn render(&self, value: &PathBuf) -> String {
        Location.render(value)
    }

    fn expected(&self) -> String {
        "one directory; if the log is spread over several, move or link their files into one".into()
    }

    fn caveat(&self, text: &str) -> Option<String> {
        taken_literally(text)
    }
}
