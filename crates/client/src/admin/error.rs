//! Why a question went unanswered, or a change was not made.

use crate::Error;

/// Text that came from a server is escaped, so these are safe to show on a terminal.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AdminError {
    #[error(transparent)]
    Call(#[from] Error),

    /// `kind` is `topic`, `group`, `broker` or `cluster`.
    #[error("there is no {kind} {name:?}")]
    #[non_exhaustive]
    NotFound { kind: &'static str, name: String },
}
