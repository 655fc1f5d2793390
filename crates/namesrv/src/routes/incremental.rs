//! What `REGISTER_BROKER_CHANGES` does to the route table, at a cost that follows the changes.
//!
//! The changes build on the version that the broker registered last. If the routes no longer agree with that, the broker
//! is told so. It then stages its whole table in pages, and registers those as the base, which replaces the topics at
//! one stroke. A slave's topics count only while there is no master, so until then it is not asked for them.

use std::hash::Hash;
use std::time::Instant;

use sprocket_protocol::Refusal;
use sprocket_protocol::bodies::{MASTER_ID, TopicChanges, TopicPage};

use super::registration::{check_name, check_routes};
use super::{Applied, Registrant, RouteTable};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Outcome {
    Registered,
    LacksBase,
}

impl<C: Copy + Eq + Hash> RouteTable<C> {
    /// The pages of all connections together may hold as many topics as the routes may.
    pub(crate) fn stage(&mut self, connection: C, is_first: bool, page: TopicPage) -> Result<(), Refusal> {
        // A refusal drops the pages before it too.
        let mut topics = self.staged.remove(&connection).filter(|_| !is_first).unwrap_or_default();
        page.topics.keys().try_for_each(|topic| check_name("topic", topic))?;
        let others: usize = self.staged.values().map(|topics| topics.len()).sum();
        check_routes(others + topics.len() + page.topics.len())?;
        topics.extend(page.topics);
        self.staged.insert(connection, topics);
        Ok(())
    }

    /// No route changes unless it is [`Outcome::Registered`]. The connection's pages are used up in any case.
    pub(crate) fn register_changes(
        &mut self,
        sender: &Registrant<'_, C>,
        TopicChanges { base, data_version, put, deleted }: TopicChanges,
        now: Instant,
    ) -> Result<Outcome, Refusal> {
        let staged = self.staged.remove(&sender.connection).filter(|topics| base.staged == Some(topics.len() as u64));
        sender.check_names()?;
        self.check_admission(sender, data_version)?;
        let takes_topics = self.replica_sets.get(sender.broker_name).is_none_or(|set| set.takes_topics_from(sender));
        let applied = self.entry_of(sender).filter(|replica| replica.applied == Applied::Changes);
        let has_base = staged.is_some() || applied.is_some_and(|replica| Some(replica.version) == base.registered);
        if takes_topics && !has_base {
            return Ok(Outcome::LacksBase);
        }
        if takes_topics {
            self.check_topics(sender, staged.iter().flat_map(|topics| topics.keys()).chain(put.keys()))?;
        }

        let (set, _) = self.replica_set_for(sender, data_version);
        match staged {
            Some(topics) if sender.broker_id == MASTER_ID => set.topics = topics,
            staged => set.put_topics(sender, staged.into_iter().flatten()),
        }
        if sender.broker_id == MASTER_ID {
            deleted.iter().for_each(|topic| _ = set.topics.remove(topic));
        }
        set.put_topics(sender, put);
        let applied = if takes_topics { Applied::Changes } else { Applied::Nothing };
        set.replicas.insert(sender.broker_id, sender.entry(data_version, applied, now));
        Ok(Outcome::Registered)
    }
}
