//! What reading a server's settings brings to light.

use std::fmt;

use serde::Serialize;

use crate::Sources;
use crate::error::{Error, Position, Warning};

/// Settings as a server would start on them, and all that an operator should know about them.
#[derive(Debug, Clone)]
pub struct Review<S> {
    /// With every line applied that could be read.
    pub settings: S,
    /// In the order of the file's lines, and then the rest.
    pub findings: Vec<Finding>,
    pub sources: Sources,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    /// A line, a variable or the whole file cannot be read.
    BadLine,
    /// It asks for something that Sprocket does not do.
    Refused,
    /// Apache's data is, or may be, somewhere else than where Sprocket would look.
    OtherDirectory,
    /// Sprocket's reading of it would delete messages that Apache kept.
    DeletesSooner,
    /// Apache took another value from the same line.
    ReadDifferently,
    /// It is not set, and Apache has another default.
    OtherDefault,
    /// It is accepted, but may not do what its author expects.
    Warning,
}

impl FindingKind {
    pub fn stops_start_up(self) -> bool {
        matches!(self, Self::BadLine | Self::Refused | Self::OtherDirectory | Self::DeletesSooner)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// A file, or an environment variable.
    pub source: Option<String>,
    pub line: Option<usize>,
    pub key: Option<String>,
    /// Apache's value, where the two differ. Never a secret.
    pub apache: Option<String>,
    /// Sprocket's value, likewise.
    pub sprocket: Option<String>,
    /// The cause and the remedy.
    pub message: String,
}

impl Finding {
    pub(crate) fn new(kind: FindingKind, position: &Position, key: Option<&str>, message: impl Into<String>) -> Self {
        let (Position { source, line }, key) = (position.clone(), key.map(Into::into));
        Self { kind, source, line, key, apache: None, sprocket: None, message: message.into() }
    }

    pub(crate) fn between(self, apache: Option<String>, sprocket: String) -> Self {
        Self { apache, sprocket: Some(sprocket), ..self }
    }

    fn position(&self) -> Position {
        Position { source: self.source.clone(), line: self.line }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.position(), self.message)
    }
}

impl<S> Review<S> {
    /// Puts the settings in `target` and returns the warnings, unless anything stops start-up. The error names it all.
    pub(crate) fn apply_to(self, target: &mut S) -> Result<Vec<Warning>, Error> {
        let stops = self.findings.iter().filter(|finding| finding.kind.stops_start_up());
        let stops: Vec<_> = stops.map(ToString::to_string).collect();
        if !stops.is_empty() {
            return Err(Position::default().error(stops.join("; ")));
        }
        *target = self.settings;
        let warnings = self.findings.into_iter().filter(|finding| finding.kind == FindingKind::Warning);
        Ok(warnings.map(|finding| finding.position().warning(finding.message)).collect())
    }
}
