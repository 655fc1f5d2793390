//! Where a queue is resumed, and who keeps that: the queue's brokers, or a broadcast consumer itself.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use sprocket_protocol::bodies::{MASTER_ID, QueueOffsets};
use sprocket_protocol::requests::{
    GetAllConsumerOffsets, GetMaxOffset, GetMinOffset, Offset, QueryConsumerOffset, SearchOffset, UpdateConsumerOffset,
};
use sprocket_protocol::{QueueOffset, Status, fastjson};

use super::errands::Errands;
use super::feed::{Feed, State};
use super::{Context, StartFrom};
use crate::remote::{Remote, VERSION_5};
use crate::routes::Replicas;
use crate::{Error, Queue, clock};

/// Where reading begins.
pub(super) struct Place {
    pub(super) offset: QueueOffset,
    pub(super) not_before: Option<SystemTime>,
    pub(super) is_committed: bool,
}

impl Place {
    fn committed(offset: QueueOffset) -> Self {
        Self { offset, not_before: None, is_committed: true }
    }

    /// Asks the first replica that can be reached.
    pub(super) async fn locate(queue: &Queue, replicas: &Replicas, start: StartFrom) -> Result<Self, Error> {
        let (topic, id) = (queue.topic(), queue.id());
        let mut found = Err(Error::no_master(queue.broker()));
        for broker in replicas.by_id.values() {
            found = match start {
                StartFrom::First => broker.call(&GetMinOffset { topic, queue: id }).await,
                StartFrom::Last => broker.call(&GetMaxOffset { topic, queue: id }).await,
                // Apache 4.9 finds any of the messages nearest in time, so aim early and pass over what is too old.
                StartFrom::Time(time) => {
                    let timestamp = (clock::to_wire(time) - 1).max(0);
                    broker.call(&SearchOffset { topic, queue: id, timestamp, boundary: None, lite_topic: None }).await
                }
            };
            if !matches!(found, Err(Error::Network { .. })) {
                break;
            }
        }
        let not_before = match start {
            StartFrom::Time(time) => Some(clock::from_wire(clock::to_wire(time))),
            _ => None,
        };
        found.map(|found| Self { offset: found.offset, not_before, is_committed: false })
    }
}

pub(super) struct Offsets {
    context: Arc<Context>,
    /// A broadcast consumer's.
    own: Option<QueueOffsets>,
    /// A save goes on when its future is dropped, and must neither cross nor follow a later one.
    unsaved: Arc<Mutex<Option<Vec<u8>>>>,
    /// These are not cut short: Apache could then apply one after a later one.
    commits: Errands<Queue, Result<(), Error>>,
}

impl Offsets {
    pub(super) async fn open(context: Arc<Context>) -> Result<Self, Error> {
        let own = match &context.settings.offsets_file {
            Some(path) => Some(with_file(path, load).await?),
            None => context.settings.is_broadcast.then(QueueOffsets::default),
        };
        Ok(Self { context, own, unsaved: Arc::default(), commits: Errands::new() })
    }

    /// The committed offset if there is one, and otherwise `start`.
    pub(super) async fn resume(&self, queue: &Queue, replicas: &Replicas, start: StartFrom) -> Result<Place, Error> {
        let committed = match &self.own {
            Some(own) => own.offset_table.get(&queue.0).copied(),
            None => self.ask_replicas(queue, replicas, start).await?,
        };
        match committed {
            Some(offset) => Ok(Place::committed(offset)),
            None => Place::locate(queue, replicas, start).await,
        }
    }

    async fn ask_replicas(
        &self,
        queue: &Queue,
        replicas: &Replicas,
        start: StartFrom,
    ) -> Result<Option<QueueOffset>, Error> {
        let mut failure = None;
        for (id, broker) in &replicas.by_id {
            match self.ask(broker, queue).await {
                Err(error @ Error::Network { .. }) => _ = failure.get_or_insert(error),
                // The master may have one all the same, and any start but the first could then skip messages.
                Ok(None) if *id != MASTER_ID && start != StartFrom::First => {}
                answer => return answer,
            }
        }
        Err(failure.unwrap_or_else(|| Error::no_master(queue.broker())))
    }

    async fn ask(&self, broker: &Remote, queue: &Queue) -> Result<Option<QueueOffset>, Error> {
        let (group, topic, queue) = (&*self.context.group, queue.topic(), queue.id());
        let request = QueryConsumerOffset { group, topic, queue, zero_if_not_found: false };
        let response = broker.exchange(&request, broker.timeout).await?;
        // Only this answer means that there is none. To take a failure for it could skip messages.
        if response.header.status() == Status::QUERY_NOT_FOUND {
            return Ok(None);
        }
        let Offset { offset } = response.success().map_err(|cause| broker.error(cause))?;
        let matters = self.context.settings.start_from != StartFrom::First;
        if offset == QueueOffset(0) && response.header.version < VERSION_5 && matters {
            // Apache 4.9 also says 0 when the group has no offset and the queue is young.
            let all = broker.call(&GetAllConsumerOffsets {}).await?.offset_table;
            let has_one = all.get(&format!("{topic}@{group}")).is_some_and(|queues| queues.contains_key(&queue));
            return Ok(has_one.then_some(offset));
        }
        Ok(Some(offset))
    }

    /// Commits what has moved, after any commit that is under way, and waits up to `patience` for each.
    pub(super) async fn commit(&mut self, feeds: &[Arc<Feed>], patience: Duration) -> Vec<Error> {
        for feed in feeds {
            // If it failed, it is repeated now.
            let _ = self.commits.outcome(&feed.queue, patience).await;
        }
        let mut errors = self.start_commits(feeds).await;
        for feed in feeds {
            let outcome = self.commits.outcome(&feed.queue, patience).await;
            errors.extend(outcome.and_then(Result::err));
        }
        errors
    }

    /// The same, but waits for no broker, and so returns the errors of earlier commits.
    pub(super) async fn commit_in_background(&mut self, feeds: &[Arc<Feed>]) -> Vec<Error> {
        let mut errors: Vec<_> = self.commits.finished().into_iter().filter_map(Result::err).collect();
        errors.extend(self.start_commits(feeds).await);
        errors
    }

    /// A broadcast consumer's are done when this returns.
    async fn start_commits(&mut self, feeds: &[Arc<Feed>]) -> Vec<Error> {
        // Under a lapsed lease, another member may have gone further.
        let due = |state: &State| state.progress.uncommitted().filter(|_| !state.has_lapsed());
        let moved: Vec<_> = feeds.iter().filter_map(|feed| Some((feed, feed.read(due)?))).collect();
        let Some(own) = &mut self.own else {
            for (feed, offset) in moved {
                self.commits.start(feed.queue.clone(), commit_to_brokers(Arc::clone(feed), offset));
            }
            return Vec::new();
        };
        own.offset_table.extend(moved.iter().map(|(feed, offset)| (feed.queue.0.clone(), *offset)));
        if let Some(path) = self.context.settings.offsets_file.as_ref().filter(|_| !moved.is_empty()) {
            let (text, unsaved) = (fastjson::to_vec(own), self.unsaved.clone());
            *unsaved.lock() = Some(text);
            if let Err(error) = with_file(path, move |path| save(path, &unsaved)).await {
                return vec![error];
            }
        }
        moved.into_iter().for_each(|(feed, offset)| feed.update(|state| state.progress.committed = Some(offset)));
        Vec::new()
    }
}

/// A slave stands in for a master that is away, but the commit is repeated until the route's first replica has it.
async fn commit_to_brokers(feed: Arc<Feed>, offset: QueueOffset) -> Result<(), Error> {
    let (group, topic, queue) = (&*feed.context.group, feed.queue.topic(), feed.queue.id());
    let request = UpdateConsumerOffset { group, topic, queue, offset: offset.0.try_into().unwrap_or(i64::MAX) };
    let replicas = feed.read(|state| state.replicas.clone());
    let mut brokers = replicas.by_id.clone().into_values();
    let outcome = brokers.next().ok_or_else(|| Error::no_master(feed.queue.broker()))?.call(&request).await;
    match (&outcome, brokers.next()) {
        // A master that has taken over meanwhile may not have it.
        (Ok(()), _) => feed.update(|state| state.progress.committed = (state.replicas == replicas).then_some(offset)),
        (Err(Error::Network { .. }), Some(slave)) => _ = slave.call(&request).await,
        _ => {}
    }
    outcome
}

async fn with_file<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let owned = path.to_owned();
    let outcome = tokio::task::spawn_blocking(move || work(&owned)).await.unwrap_or_else(|cause| Err(cause.into()));
    outcome.map_err(|cause| Error::OffsetsFile { path: path.to_owned(), reason: cause.to_string() })
}

/// Creates a file that is missing, so that a path that cannot be written fails now.
fn load(path: &Path) -> io::Result<QueueOffsets> {
    match fs::read(path) {
        Ok(text) => {
            fastjson::from_slice(&text).map_err(|cause| io::Error::other(cause.to_string().escape_debug().to_string()))
        }
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            replace(path, &fastjson::to_vec(&QueueOffsets::default())).map(|()| QueueOffsets::default())
        }
        Err(cause) => Err(cause),
    }
}

fn save(path: &Path, unsaved: &Mutex<Option<Vec<u8>>>) -> io::Result<()> {
    let mut unsaved = unsaved.lock();
    unsaved.as_ref().map_or(Ok(()), |text| replace(path, text))?;
    *unsaved = None;
    Ok(())
}

fn replace(path: &Path, text: &[u8]) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    let mut file = File::create(&partial)?;
    file.write_all(text)?;
    file.sync_all()?;
    fs::rename(partial, path)
}
