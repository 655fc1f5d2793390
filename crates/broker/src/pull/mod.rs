//! Pulls. A pull is checked once, and then tried until it has an answer: at once, or on another thread if its
//! consumer is behind, or later when a message arrives.

mod holds;
mod lanes;
mod outcome;
mod rejoins;
mod sendfile;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_access::Caller;
use sprocket_protocol::bodies::{GroupConfig, MASTER_ID, MessageModel, permission};
use sprocket_protocol::record::Record;
use sprocket_protocol::requests::{PullMessages, Pulled, pull_flags};
use sprocket_protocol::{QueueOffset, Refusal, Status, names};
use sprocket_remoting::{PeerId, Responder};
use sprocket_replication::Replica;
use sprocket_settings::BrokerSettings;
use sprocket_store::{Bounds, Error, Filter, Found, Pull, QueueId, Reach, Store};

use self::holds::Holds;
use self::lanes::Lanes;
use self::outcome::Outcome;
use self::rejoins::Rejoins;
use crate::clients::Clients;
use crate::clock;
use crate::filter::MessageFilter;
use crate::groups::Groups;
use crate::live_settings::LiveSettings;
use crate::offsets::{Offsets, Position};
use crate::refusals::{no_topic, not_readable, refusal};
use crate::topics::Topics;
use crate::traffic::Traffic;
use crate::turns::Turns;

const MAX_HOLD: Duration = Duration::from_secs(600);
/// Leaves room in the frame for the header and the record that goes over.
const MAX_BYTES: usize = 8 << 20;

pub(crate) struct Pulls {
    store: Arc<Store>,
    topics: Arc<Topics>,
    groups: Arc<Groups>,
    clients: Arc<Clients>,
    offsets: Arc<Offsets>,
    traffic: Arc<Traffic>,
    replica: Arc<Replica>,
    turns: Arc<Turns>,
    settings: LiveSettings,
    holds: Mutex<Holds>,
    pub(crate) lanes: Lanes,
    pub(crate) rejoins: Rejoins,
}

/// A pull that has passed its checks.
struct OpenPull {
    position: Position,
    requested: QueueOffset,
    /// Moves on while the pull is held, over messages that its filter does not want.
    from: QueueOffset,
    max_messages: usize,
    max_bytes: usize,
    filter: Option<Arc<MessageFilter>>,
    /// The length of an expression that came with the pull, and so is kept in memory for it alone.
    own_expression: usize,
    hold_until: Option<Instant>,
    /// Set once it has met a damaged record.
    repair_deadline: Option<Instant>,
    /// The brokers that the group is to pull from as a rule, and when it is far behind.
    sources: (u64, u64),
    caller: Caller,
    responder: Responder,
}

impl OpenPull {
    fn queue(&self) -> QueueId {
        QueueId { topic: self.position.1.clone(), queue: self.position.2 }
    }

    /// The index of the first retry or dead letter from a topic that the caller may not read.
    fn first_forbidden(&self, found: &Found) -> Option<(usize, Refusal)> {
        names::group_of(&self.position.1)?;
        (0..)
            .zip(&found.records)
            .find_map(|(index, record)| Some((index, self.caller.check_first_topics(record).err()?)))
    }
}

impl Pulls {
    pub(crate) fn new(
        topics: Arc<Topics>,
        groups: Arc<Groups>,
        clients: Arc<Clients>,
        offsets: Arc<Offsets>,
        traffic: Arc<Traffic>,
    ) -> Self {
        let (store, settings) = (topics.store.clone(), topics.settings.clone());
        let (replica, turns) = (topics.journal.replica.clone(), topics.journal.turns.clone());
        let (holds, lanes, rejoins) = (Mutex::default(), Lanes::new(), Rejoins::new(store.clone(), clients.clone()));
        Self { store, topics, groups, clients, offsets, traffic, replica, turns, settings, holds, lanes, rejoins }
    }

    pub(crate) fn pull(
        self: &Arc<Self>,
        request: &PullMessages<'_>,
        caller: Caller,
        responder: Responder,
    ) -> Result<(), Refusal> {
        let settings = self.settings.get();
        let (group, position) = self.admit(request, &settings)?;
        let has_own_expression = request.system_flags & pull_flags::SUBSCRIPTION != 0;
        let filter = match has_own_expression {
            true => MessageFilter::parse(request.expression_type, request.expression)?,
            false => self.subscribed_filter(request, &group, responder.peer().id)?,
        };
        filter.as_ref().map(|filter| filter.check_allowed(&settings)).transpose()?;

        // Only on arrival: by the time a held pull wakes, the consumer may have committed further.
        if let (true, Ok(offset)) = (request.system_flags & pull_flags::COMMIT != 0, request.commit_offset.try_into()) {
            self.offsets.commit(position.clone(), QueueOffset(offset));
        }
        let hold = match settings.long_polling_enable {
            true => clock::duration(request.hold_millis).min(MAX_HOLD),
            false => settings.short_polling_time_mills,
        };
        let most_messages = settings.max_transfer_count_on_message_in_memory as usize;
        let requested = QueueOffset(request.offset.max(0) as u64);
        let pull = OpenPull {
            position,
            requested,
            from: requested,
            max_messages: (request.max_messages.max(1) as usize).min(most_messages),
            max_bytes: (settings.max_transfer_bytes_on_message_in_memory as usize).min(MAX_BYTES),
            filter,
            own_expression: if has_own_expression { request.expression.len() } else { 0 },
            hold_until: (request.system_flags & pull_flags::HOLD != 0).then(|| Instant::now() + hold),
            repair_deadline: None,
            sources: match settings.slave_read_enable {
                true => (group.broker_id, group.which_broker_when_consume_slowly),
                false => (MASTER_ID, MASTER_ID),
            },
            caller,
            responder,
        };
        if request.offset < 0 {
            self.answer_unread(pull, Outcome::before_any);
        } else {
            self.attempt(pull, self.first_reach());
        }
        Ok(())
    }

    /// Tries the pulls that are held on these queues again.
    pub(crate) fn wake(self: &Arc<Self>, queues: &[QueueId]) {
        let woken = self.holds.lock().take_on(queues);
        woken.into_iter().for_each(|pull| self.resume(pull));
    }

    /// Tries every pull that is held on a topic again, as something other than its messages has changed.
    pub(crate) fn wake_topic(self: &Arc<Self>, topic: &str) {
        let woken = self.holds.lock().take_on_topic(topic);
        woken.into_iter().for_each(|pull| self.resume(pull));
    }

    /// Answers the pulls whose time is up.
    pub(crate) fn expire(self: &Arc<Self>, now: Instant) {
        let expired = self.holds.lock().take_expired(now);
        expired.into_iter().for_each(|pull| self.resume(OpenPull { hold_until: None, ..pull }));
    }

    pub(crate) fn disconnected(&self, peer: PeerId) {
        let _dropped_outside_the_lock = self.holds.lock().take_of(peer);
        self.rejoins.disconnected(peer);
    }

    fn admit(
        &self,
        request: &PullMessages<'_>,
        settings: &BrokerSettings,
    ) -> Result<(Arc<GroupConfig>, Position), Refusal> {
        let forbidden = |remark: std::fmt::Arguments<'_>| Err(Status::NO_PERMISSION.because(remark));
        if u32::from(settings.broker_permission) & permission::READ == 0 {
            return forbidden(format_args!("the broker is not readable; see brokerPermission"));
        }
        let group = self.groups.get_or_create(request.group)?;
        if !group.consume_enable {
            return forbidden(format_args!("group {} may not consume; see `mqadmin updateSubGroup -s`", request.group));
        }
        let topic = self.topics.get(request.topic)?;
        if topic.perm & permission::READ == 0 {
            return forbidden(format_args!("topic {} is not readable; see `mqadmin updateTopicPerm`", request.topic));
        }
        if self.store.state().is_banned(request.group, request.topic) {
            return forbidden(format_args!("group {} is forbidden to read topic {}", request.group, request.topic));
        }
        let queue =
            u32::try_from(request.queue).ok().filter(|queue| *queue < topic.read_queue_nums).ok_or_else(|| {
                let (name, queues, queue) = (request.topic, topic.read_queue_nums, request.queue);
                Status::INVALID_PARAMETER
                    .because(format_args!("topic {name} has {queues} read queues, and no queue {queue}"))
            })?;
        let position = (group.group_name.clone(), topic.topic_name.clone(), queue);
        Ok((group, position))
    }

    /// The filter that the consumer gave in its heartbeats.
    fn subscribed_filter(
        &self,
        request: &PullMessages<'_>,
        config: &GroupConfig,
        peer: PeerId,
    ) -> Result<Option<Arc<MessageFilter>>, Refusal> {
        let PullMessages { group: name, topic, .. } = *request;
        let unknown = || {
            Status::SUBSCRIPTION_NOT_EXIST.because(format_args!("no heartbeat has subscribed {name} to {topic} yet"))
        };
        let roster = self.clients.roster();
        let group = roster.consumers(name).ok_or_else(unknown)?;
        if group.message_model == MessageModel::Broadcasting && !config.consume_broadcast_enable {
            return Err(Status::NO_PERMISSION
                .because(format_args!("group {name} may not broadcast; see `mqadmin updateSubGroup -d`")));
        }
        let subscription = group.subscription(topic, Some(peer)).ok_or_else(unknown)?;
        if subscription.data.sub_version < request.subscription_version {
            return Err(
                Status::SUBSCRIPTION_NOT_LATEST.because("the heartbeat with this subscription has not come yet")
            );
        }
        subscription.filter.clone()
    }

    fn resume(self: &Arc<Self>, pull: OpenPull) {
        match self.topics.find(&pull.position.1) {
            Some(_) if pull.caller.is_outdated() => self.have_repeated(pull, "the accounts have changed"),
            Some(_) => self.attempt(pull, self.first_reach()),
            None => pull.responder.refuse(&no_topic(&pull.position.1)),
        }
    }

    fn attempt(self: &Arc<Self>, pull: OpenPull, reach: Reach) {
        if !self.store.is_readable() {
            return pull.responder.refuse(&not_readable());
        }
        let (_, topic, queue) = &pull.position;
        if let Some(target) = self.offsets.redirect(&pull.position, pull.from) {
            return self.answer_unread(pull, |_| Outcome::reset_to(target));
        }
        if let Some(reader) = self.rejoins.doubted(pull.responder.peer(), &pull.position, pull.from) {
            match (reach == Reach::Disk).then(|| self.store.rejoin(&reader, pull.from, clock::now()).transpose()) {
                None => return self.go_beyond(reach, pull),
                Some(Some(end)) => return self.send_back(pull, end),
                Some(None) => {}
            }
        }
        // Reading more for a consumer that is not reading its replies would only pile up memory.
        if pull.responder.peer().is_backed_up() {
            let outcome = Outcome::try_again_at(pull.from);
            return self.answer_unread(pull, |_| outcome);
        }
        let filter = pull.filter.as_deref().map(|filter| filter as &dyn Filter);
        let read = Pull {
            topic,
            queue: *queue,
            from: pull.from,
            max_messages: pull.max_messages,
            max_bytes: pull.max_bytes,
            filter,
        };
        // Only such a read can take long, so the others are spared the clock.
        let started = (reach == Reach::Disk).then(Instant::now);
        let read = self.store.read(&read, reach);
        started.inspect(|started| self.traffic.note_read(*started));
        let found = match read {
            Ok(Some(found)) => found,
            Ok(None) => return self.go_beyond(reach, pull),
            Err(error @ Error::AwaitingRepair { offset, .. }) => return self.wait_for_repair(pull, offset, error),
            Err(error) => return pull.responder.refuse(&refusal(error)),
        };
        if let Some((allowed, refusal)) = pull.first_forbidden(&found) {
            return match allowed {
                0 => pull.responder.refuse(&refusal),
                _ => self.attempt(OpenPull { max_messages: allowed, ..pull }, reach),
            };
        }
        if pull.from > found.bounds.end && found.bounds.end > QueueOffset(0) && self.store.is_leading() {
            return match (reach == Reach::Disk).then(|| self.store.first_of_term(topic, *queue)) {
                None => self.go_beyond(reach, pull),
                Some(first) => self.send_back(pull, first),
            };
        }
        let Some((mut pull, found)) = self.reserve_memory(pull, found, reach) else { return };
        let mut outcome = Outcome::of(pull.requested, pull.from, &found);
        // What a slave lacks, its master may have.
        if outcome.status == Status::PULL_OFFSET_MOVED
            && !self.store.is_leading()
            && !self.settings.get().offset_check_in_slave
        {
            outcome = match pull.from > found.bounds.end {
                true => Outcome::not_here_yet(pull.from),
                false if self.replica.is_linked() => Outcome::only_on_master(pull.from),
                false => return pull.responder.refuse(&before_slaves_start(found.bounds)),
            };
        }
        if let Some(until) = pull.hold_until
            && outcome.is_caught_up(found.bounds)
        {
            pull.from = outcome.next;
            return self.hold(until, pull);
        }
        self.answer(pull, outcome, found);
    }

    fn hold(self: &Arc<Self>, until: Instant, pull: OpenPull) {
        let (queue, from) = (pull.queue(), pull.from);
        let refused = self.holds.lock().insert(until, pull);
        if let Some(pull) = refused {
            return pull.responder.refuse(&Status::SYSTEM_BUSY.because("too many pulls are waiting for messages"));
        }
        // A message that became visible between the read and now has woken nobody.
        if self.store.bounds(&queue.topic, queue.queue).visible > from {
            self.wake(&[queue]);
        }
    }

    /// Has the consumer make the same pull again.
    fn have_repeated(&self, pull: OpenPull, reason: &'static str) {
        let outcome = Outcome { name: reason, ..Outcome::try_again_at(pull.from) };
        self.answer_unread(pull, |_| outcome);
    }

    /// For an offset that counts messages which the queue does not have.
    fn send_back(&self, pull: OpenPull, to: sprocket_store::Result<QueueOffset>) {
        match to {
            Ok(to) => self.answer_unread(pull, |_| Outcome::beyond_end(to)),
            Err(error) => pull.responder.refuse(&refusal(error)),
        }
    }

    fn answer_unread(&self, pull: OpenPull, outcome: impl FnOnce(Bounds) -> Outcome) {
        let bounds = self.store.bounds(&pull.position.1, pull.position.2);
        self.answer(pull, outcome(bounds), Found { bounds, ..Found::default() });
    }

    fn answer(&self, pull: OpenPull, outcome: Outcome, Found { bounds, records, .. }: Found) {
        let Bounds { start: min_offset, visible: max_offset, .. } = bounds;
        self.traffic.note_pull(
            &pull.position,
            outcome.next,
            records.len(),
            records.iter().map(|record| record.len()).sum(),
        );
        let (usual, when_behind) = pull.sources;
        let is_far_behind = || {
            let last = records.last().and_then(|record| Record::parse(record).ok());
            last.is_some_and(|last| !self.store.is_recent(last.placement.log_offset)) && self.replica.is_linked()
        };
        let suggested_broker = match outcome == Outcome::only_on_master(outcome.next) {
            true => MASTER_ID,
            false if usual != when_behind && is_far_behind() => when_behind,
            false => usual,
        };
        let reply = Pulled { next_offset: outcome.next, min_offset, max_offset, suggested_broker, records: &[] };
        let shortcut = |record: &[u8]| sendfile::shortcut(&self.store, record);
        pull.responder.answer_by_shortcuts(outcome.status, outcome.name, &reply, records, shortcut);
    }
}

fn before_slaves_start(Bounds { start, .. }: Bounds) -> Refusal {
    Status::SERVICE_NOT_AVAILABLE.because(format_args!(
        "this slave has the queue from offset {start} only; start its master, or skip there with offsetCheckInSlave=true"
    ))
}
