//! When the messages were stored that groups are stuck at, so that each is read once and not at every scrape.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sprocket_broker::inspect::{Backlog, Inspector};
use sprocket_protocol::{Millis, Name, QueueLag, QueueOffset};

use crate::clock;

/// How long a scrape may read old messages for their times. What it does not get to comes with later scrapes.
const READING_TIME: Duration = Duration::from_secs(1);

type QueuePosition = (Name, u32, QueueOffset);

#[derive(Default)]
pub(crate) struct StoreTimes(HashMap<QueuePosition, Millis>);

pub(crate) struct Reader<'a> {
    broker: &'a Inspector,
    earlier: StoreTimes,
    known: &'a mut StoreTimes,
    deadline: Instant,
}

impl StoreTimes {
    /// For one scrape. Times that it does not ask for are forgotten.
    pub(crate) fn reader<'a>(&'a mut self, broker: &'a Inspector) -> Reader<'a> {
        Reader { broker, earlier: std::mem::take(self), known: self, deadline: Instant::now() + READING_TIME }
    }
}

impl Reader<'_> {
    /// The age of the oldest of the messages that `first` names in each queue; `None` if that is not known yet.
    pub(crate) fn age(&mut self, backlog: &Backlog, first: fn(&QueueLag) -> QueueOffset) -> Option<Millis> {
        let behind = backlog.queues.iter().filter(|(_, lag)| first(lag) < lag.end);
        let times: Vec<_> =
            behind.map(|(queue, lag)| self.stored_at((backlog.topic.clone(), *queue, first(lag)))).collect();
        let now = clock::now();
        times.into_iter().try_fold(0, |age, stored_at| Some(age.max(now - stored_at?)))
    }

    fn stored_at(&mut self, position: QueuePosition) -> Option<Millis> {
        let remembered = self.known.0.get(&position).or_else(|| self.earlier.0.get(&position)).copied();
        let read =
            || (Instant::now() < self.deadline).then(|| self.broker.stored_at(&position.0, position.1, position.2))?;
        remembered.or_else(read).inspect(|stored_at| _ = self.known.0.insert(position, *stored_at))
    }
}
