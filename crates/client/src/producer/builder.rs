//! A producer's settings.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use sprocket_protocol::names;

use super::transactions::CheckBack;
use super::{Decision, Producer, Selection};
use crate::{Compression, Endpoint, Error, Received};

/// The settings of a [`Producer`]. The defaults suit most.
#[derive(Clone, Debug)]
#[must_use]
pub struct ProducerBuilder {
    pub(super) endpoint: Endpoint,
    pub(super) group: Option<String>,
    pub(super) timeout: Duration,
    pub(super) attempts: u32,
    pub(super) at_most_once: bool,
    pub(super) selection: Selection,
    pub(super) compression: Compression,
    pub(super) compress_from: usize,
    pub(super) max_body_size: usize,
    pub(super) route_refresh: Duration,
    pub(super) check_back: Option<CheckBack>,
}

impl ProducerBuilder {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self {
            endpoint,
            group: None,
            timeout: Duration::from_secs(10),
            attempts: 3,
            at_most_once: false,
            selection: Selection::default(),
            compression: Compression::default(),
            compress_from: 4 << 10,
            max_body_size: 4 << 20,
            route_refresh: Duration::from_secs(30),
            check_back: None,
        }
    }

    /// The name that operators see this producer under. Only [transactions](Self::check_back) need one.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// How long each attempt waits for the broker. The default, 10 s, outlasts a broker's own wait for its disk.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How often a send is tried in all. The default is 3.
    ///
    /// Attempts that have no other broker to go to are 200 ms apart, so 50 outlast a failover of 10 s.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    /// Makes no further attempt after one that [may have stored](Error::may_be_stored) the message.
    ///
    /// An ordered batch needs this, since a second copy would put its first message after its last.
    pub fn at_most_once(self) -> Self {
        Self { at_most_once: true, ..self }
    }

    /// How a queue is chosen for a message without an ordering key.
    pub fn selection(self, selection: Selection) -> Self {
        Self { selection, ..self }
    }

    /// The default is zlib. A body that does not get smaller is sent as it is.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// The size from which a body is compressed. The default is 4 KiB.
    pub fn compress_from(self, bytes: usize) -> Self {
        Self { compress_from: bytes, ..self }
    }

    /// The limit on a body, or a whole batch, after compression. The default, 4 MiB, is the brokers' `maxMessageSize`.
    pub fn max_body_size(self, bytes: usize) -> Self {
        Self { max_body_size: bytes, ..self }
    }

    /// How often routes are fetched while nothing fails. The default is 30 s.
    pub fn route_refresh(self, interval: Duration) -> Self {
        Self { route_refresh: interval, ..self }
    }

    /// Allows [transactions](Producer::prepare), and answers the brokers of `topics` when they ask about one that is
    /// still undecided. They ask any producer of the [group](Self::group), so `check` must go by what is durable.
    pub fn check_back<F>(
        self,
        topics: impl IntoIterator<Item = impl Into<String>>,
        check: impl Fn(Received) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Decision> + Send + 'static,
    {
        let topics = topics.into_iter().map(Into::into).collect();
        Self { check_back: Some(CheckBack { topics, check: Arc::new(move |half| check(half).boxed()) }), ..self }
    }

    /// Connections are made when they are first needed.
    ///
    /// # Panics
    ///
    /// Outside a Tokio runtime.
    pub fn build(self) -> Result<Producer, Error> {
        self.group.iter().try_for_each(|group| names::check_group(group)).map_err(Error::bad_name)?;
        if self.attempts == 0 || self.timeout.is_zero() || self.route_refresh.is_zero() {
            return Err(Error::invalid("a producer's attempts, timeout and route refresh must be more than zero"));
        }
        if let Some(CheckBack { topics, .. }) = &self.check_back {
            topics.iter().try_for_each(|topic| names::check_topic(topic)).map_err(Error::bad_name)?;
            if self.group.is_none() {
                return Err(Error::invalid("brokers check back with any producer of a group; name one of its own"));
            }
        }
        Producer::start(self)
    }
}
