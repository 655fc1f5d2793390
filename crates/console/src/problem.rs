//! Why a request was not carried out.

use std::fmt::Display;

use askama::Template;
use axum::http::StatusCode;
use sprocket_broker::{Error, ErrorKind};
use sprocket_protocol::{Refusal, Status};

#[derive(Debug, Template)]
#[template(path = "problem.html")]
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) title: &'static str,
    /// The cause and the remedy.
    pub(crate) text: String,
}

impl Problem {
    pub(crate) fn bad_request(text: impl Display) -> Self {
        Self { status: StatusCode::BAD_REQUEST, title: "That does not work", text: text.to_string() }
    }

    pub(crate) fn unauthorized(text: impl Display) -> Self {
        Self { status: StatusCode::UNAUTHORIZED, title: "Login needed", text: text.to_string() }
    }

    pub(crate) fn forbidden(text: impl Display) -> Self {
        Self { status: StatusCode::FORBIDDEN, title: "Not allowed", text: text.to_string() }
    }

    pub(crate) fn not_found(text: impl Display) -> Self {
        Self { status: StatusCode::NOT_FOUND, title: "Not found", text: text.to_string() }
    }

    pub(crate) fn refused(text: impl Display) -> Self {
        Self { status: StatusCode::CONFLICT, title: "The broker refused", text: text.to_string() }
    }

    pub(crate) fn unavailable(text: impl Display) -> Self {
        Self { status: StatusCode::SERVICE_UNAVAILABLE, title: "Not available now", text: text.to_string() }
    }

    pub(crate) fn failed(text: impl Display) -> Self {
        Self { status: StatusCode::INTERNAL_SERVER_ERROR, title: "Something failed", text: text.to_string() }
    }
}

/// A read that the broker could not do, or that the user may not.
impl From<Error> for Problem {
    fn from(Error { kind, message }: Error) -> Self {
        if kind == ErrorKind::Forbidden { Self::forbidden(message) } else { Self::failed(message) }
    }
}

/// A change that the broker would not make, or that the user may not.
impl From<Refusal> for Problem {
    fn from(refusal: Refusal) -> Self {
        if refusal.status == Status::NO_PERMISSION {
            Self::forbidden(refusal.remark)
        } else {
            Self::failed(refusal.remark)
        }
    }
}

impl From<askama::Error> for Problem {
    fn from(error: askama::Error) -> Self {
        Self::failed(error)
    }
}
