//! Logging the trouble that a consumer outlasts.

use std::collections::BTreeSet;

use crate::Error;

/// What went wrong the last time, so that a thing is logged once for as long as it lasts.
#[derive(Default)]
pub(super) struct ErrorLog(BTreeSet<String>);

impl ErrorLog {
    pub(super) fn report(&mut self, errors: &[Error]) {
        let earlier = std::mem::replace(&mut self.0, errors.iter().map(Error::to_string).collect());
        self.0.difference(&earlier).for_each(|error| tracing::warn!("{error}"));
    }
}
