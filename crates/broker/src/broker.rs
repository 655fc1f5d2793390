//! The wiring: each module is given the others that it uses. Only front ends and the background tasks see them all.

use std::sync::Arc;
use std::time::Instant;

use sprocket_access::Gate;
use sprocket_protocol::bodies::{LockedQueues, QueueClaim};
use sprocket_replication::{Replica, Role};
use sprocket_settings::{BrokerSettings, Sources};
use sprocket_store::Store;
use sprocket_sync::Mutex;
use tokio::runtime::Handle;

use crate::admin::Admin;
use crate::catalog::groups::Groups;
use crate::catalog::route_changes::RouteChanges;
use crate::catalog::topics::Topics;
use crate::clients::channel::ConnectionId;
use crate::clients::heartbeats::Clients;
use crate::clock;
use crate::commit::appender::Appender;
use crate::commit::arrivals::Arrivals;
use crate::commit::group_commit::GroupCommit;
use crate::commit::quiesce::QuiesceLock;
use crate::commit::writer::{HeldReplies, Writer};
use crate::consume::lag::Backlogs;
use crate::consume::locks::QueueLocks;
use crate::consume::lost_tail::LostTailCheck;
use crate::consume::offsets::consumer_offsets::ConsumerOffsets;
use crate::consume::offsets::pull_offsets::PullOffsets;
use crate::consume::offsets::slave_commits::SlaveCommits;
use crate::consume::pop::beyond_pull::BeyondPull;
use crate::consume::pop::holders::PopHolders;
use crate::consume::pop::modes::RequestModes;
use crate::consume::pop::pops::Pops;
use crate::consume::pop::reader::PopReader;
use crate::consume::pop::receipts::Receipts;
use crate::consume::pop::waiting::WaitingPops;
use crate::consume::pull::admission::PullAdmission;
use crate::consume::pull::pulls::Pulls;
use crate::consume::pull::reader::PullReader;
use crate::consume::reset::OffsetResets;
use crate::error::{Error, Result};
use crate::identity::Identity;
use crate::live_settings::LiveSettings;
use crate::membership::Membership;
use crate::produce::check_back::TransactionChecker;
use crate::produce::deferral::DeferringAppender;
use crate::produce::recall::Recalls;
use crate::produce::reply::Replies;
use crate::produce::retry::Retries;
use crate::produce::schedule::Scheduler;
use crate::produce::send::Sends;
use crate::produce::transactions::Transactions;
use crate::query::consume_stats::ConsumeProgress;
use crate::query::dead_letter_counts::DeadLetterCounts;
use crate::query::listings::Listings;
use crate::query::messages::Messages;
use crate::query::reports::Reports;
use crate::query::search::Searches;
use crate::query::survey::Surveys;
use crate::query::totals::BrokerTotals;
use crate::query::trends::Trends;
use crate::replica_config::replica_config;
use crate::roles::Roles;
use crate::stats::meters::Meters;
use crate::stats::network_delays::NetworkDelays;
use crate::stats::traffic::Traffic;
use crate::tasks::retention::Retention;
use crate::unsettled::dead_letters::DeadLetters;
use crate::unsettled::held::HeldMessages;
use sprocket_sync::Wakeup;

/// What a broker is made from.
pub struct BrokerParts {
    pub store: Arc<Store>,
    pub settings: BrokerSettings,
    /// Where the settings came from, and where changes made at run time are saved.
    pub sources: Sources,
    pub identity: Identity,
    pub gate: Gate,
    /// See [`boot_id`](crate::boot_id).
    pub boot_id: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Store(#[from] sprocket_store::Error),
    #[error(transparent)]
    Replica(#[from] sprocket_replication::Fatal),
    #[error("cannot create topics and groups: {0}")]
    Setup(#[from] Error),
}

pub struct Broker {
    pub store: Arc<Store>,
    pub replica: Arc<Replica>,
    pub settings: LiveSettings,
    pub identity: Arc<Identity>,
    pub gate: Gate,

    pub commit: Arc<GroupCommit>,
    pub quiesce: Arc<QuiesceLock>,

    pub topics: Arc<Topics>,
    pub groups: Arc<Groups>,
    pub route_changes: Arc<RouteChanges>,
    pub clients: Arc<Clients>,

    pub retries: Arc<Retries>,
    pub replies: Replies,
    pub recalls: Recalls,
    pub transactions: Transactions,
    pub dead_letters: DeadLetters,
    pub held: HeldMessages,

    pub pulls: Arc<Pulls>,
    pub pops: Arc<Pops>,
    pub receipts: Arc<Receipts>,
    pub modes: RequestModes,
    pub offsets: Arc<ConsumerOffsets>,
    pub slave_commits: Arc<SlaveCommits>,
    pub resets: OffsetResets,
    pub locks: Arc<QueueLocks>,

    pub messages: Arc<Messages>,
    pub progress: ConsumeProgress,
    pub listings: Listings,
    pub reports: Reports,
    pub searches: Searches,
    pub totals: BrokerTotals,
    pub trends: Arc<Trends>,
    pub meters: Arc<Meters>,
    pub network_delays: Arc<NetworkDelays>,
    pub membership: Membership,
    pub retention: Retention,
    pub admin: Admin,

    pub(crate) sends: Arc<Sends>,
    pub(crate) arrivals: Arc<Arrivals>,
    pub(crate) waiting_pops: Arc<WaitingPops>,
    pub(crate) beyond_pull: BeyondPull,
    pub(crate) backlogs: Arc<Backlogs>,
    pub(crate) dead_letter_counts: Arc<DeadLetterCounts>,
    pub(crate) lost_tail: Arc<LostTailCheck>,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) roles: Arc<Roles>,
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) transaction_checker: TransactionChecker,
    pub(crate) checkpoint_wakeup: Arc<Wakeup>,
    pub(crate) scrub_wakeup: Arc<Wakeup>,
}

impl Broker {
    /// Call it on network thread 0, and then start the [`BackgroundTasks`](crate::BackgroundTasks).
    pub fn open(parts: BrokerParts) -> Result<Arc<Self>, OpenError> {
        let BrokerParts { store, settings, sources, identity, gate, boot_id } = parts;
        let replica = Replica::open(store.clone(), replica_config(&settings, &identity, boot_id), clock::now())?;
        // The cores that the process may use can change, and the threads cannot.
        let settings = BrokerSettings { network_threads: Some(settings.network_threads() as u32), ..settings };
        let settings = LiveSettings::new(settings, sources, clock::now());
        let broker = Self::wire(store, Arc::new(replica), settings, Arc::new(identity), gate)?;
        broker.roles.assume(broker.replica.role())?;
        Ok(Arc::new(broker))
    }

    /// What a front end takes this network thread's writes with.
    pub fn writer<R: HeldReplies>(&self, thread: usize, replies: R) -> Writer<R> {
        Writer::new(thread, self.sends.clone(), self.receipts.clone(), self.commit.clone(), replies)
    }

    /// Whether the queues can be trusted. Until then, whatever reads them must be put off.
    pub fn is_readable(&self) -> bool {
        self.store.is_readable() && self.replica.role() != Role::AwaitingSlave
    }

    /// Whether sends should wait, because the queue and index files have fallen behind. If so, those are hurried.
    #[inline]
    pub fn should_throttle_sends(&self) -> bool {
        // A store that has failed or is full never catches up, and refuses the send with the reason.
        let is_behind = self.store.is_backlogged() && self.store.check_writable().is_ok();
        if is_behind {
            self.checkpoint_wakeup.wake();
        }
        is_behind
    }

    /// Takes or renews each of the queues that nobody else holds.
    pub fn lock_queues(&self, claim: QueueClaim) -> Result<LockedQueues> {
        match Instant::now() {
            now if self.roles.may_grant_locks(now) => self.locks.lock(claim, now),
            _ => Ok(LockedQueues::default()),
        }
    }

    /// Call it once for each connection, after its last request.
    pub fn disconnected(&self, connection: ConnectionId) {
        self.clients.disconnected(connection);
        self.pulls.disconnected(connection);
        self.waiting_pops.disconnected(connection);
        self.lost_tail.disconnected(connection);
    }

    /// Lets replication truncate the log or replace the state. Every write that has no verdict fails first,
    /// so that none is judged in a later term than the one in which it was made.
    pub fn exclusively<T>(&self, work: impl FnOnce() -> T) -> T {
        let done = self.quiesce.exclusively(|| {
            self.commit.abandon_undecided();
            work()
        });
        self.commit.wake();
        self.arrivals.remind();
        done
    }

    fn wire(
        store: Arc<Store>,
        replica: Arc<Replica>,
        settings: LiveSettings,
        identity: Arc<Identity>,
        gate: Gate,
    ) -> sprocket_store::Result<Self> {
        let threads = settings.get().network_threads();
        let waiting_pops = Arc::new(WaitingPops::new(store.clone(), settings.clone()));
        let (quiesce, arrivals) =
            (Arc::new(QuiesceLock::new(threads)), Arc::new(Arrivals::new(threads, waiting_pops.clone())));
        let (traffic, locks) = (Arc::new(Traffic::new(threads)), Arc::<QueueLocks>::default());
        let (route_changes, pull_offsets) = (Arc::<RouteChanges>::default(), Arc::<PullOffsets>::default());
        let scrub_wakeup = Arc::<Wakeup>::default();
        let meters = Arc::new(Meters::new(store.clone(), traffic.clone(), clock::now()));
        let appender = Arc::new(Appender::new(store.clone()));
        let commit = Arc::new(GroupCommit::new(
            store.clone(),
            replica.clone(),
            appender.clone(),
            quiesce.clone(),
            arrivals.clone(),
            traffic.clone(),
            settings.clone(),
        ));

        let topics = Arc::new(Topics::new(store.clone(), appender.clone(), route_changes.clone(), settings.clone()));
        let groups = Arc::new(Groups::new(store.clone(), appender.clone(), settings.clone()));
        let clients = Arc::new(Clients::new(topics.clone(), groups.clone(), settings.clone()));

        let scheduler = Arc::new(Scheduler::new(store.clone(), appender.clone()));
        let deferring = Arc::new(DeferringAppender::new(store.clone(), scheduler.clone(), settings.clone()));
        let retries = Arc::new(Retries {
            store: store.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            locks: locks.clone(),
            deferring: deferring.clone(),
            traffic: traffic.clone(),
            settings: settings.clone(),
        });
        let sends = Arc::new(Sends {
            store: store.clone(),
            replica: replica.clone(),
            topics: topics.clone(),
            deferring,
            retries: retries.clone(),
            traffic: traffic.clone(),
            identity: identity.clone(),
            settings: settings.clone(),
            next_queue: 0.into(),
        });

        let lost_tail = Arc::new(LostTailCheck::new(store.clone(), clients.clone()));
        let slave_commits = Arc::new(SlaveCommits::load(store.clone())?);
        let offsets = Arc::new(ConsumerOffsets::new(
            store.clone(),
            appender.clone(),
            topics.clone(),
            groups.clone(),
            slave_commits.clone(),
            lost_tail.clone(),
        ));
        let admission = PullAdmission {
            topics: topics.clone(),
            groups: groups.clone(),
            clients: clients.clone(),
            offsets: offsets.clone(),
            settings: settings.clone(),
        };
        let reader = PullReader {
            store: store.clone(),
            replica: replica.clone(),
            offsets: offsets.clone(),
            pull_offsets: pull_offsets.clone(),
            lost_tail: lost_tail.clone(),
            traffic: traffic.clone(),
            settings: settings.clone(),
        };
        let pulls = Arc::new(Pulls::new(
            admission,
            reader,
            store.clone(),
            replica.clone(),
            commit.clone(),
            quiesce.clone(),
            arrivals.clone(),
        ));
        let pop_holders = Arc::<PopHolders>::default();
        let reader = PopReader {
            store: store.clone(),
            replica: replica.clone(),
            appender: appender.clone(),
            topics: topics.clone(),
            groups: groups.clone(),
            offsets: offsets.clone(),
            pull_offsets: pull_offsets.clone(),
            traffic: traffic.clone(),
            settings: settings.clone(),
            holders: pop_holders.clone(),
            attempts: Default::default(),
            turn: 0.into(),
        };
        let pops = Pops { reader, waiting: waiting_pops.clone(), quiesce: quiesce.clone(), runtime: Handle::current() };
        let backlogs = Arc::new(Backlogs {
            store: store.clone(),
            topics: topics.clone(),
            clients: clients.clone(),
            offsets: offsets.clone(),
            pull_offsets: pull_offsets.clone(),
        });
        let dead_letter_counts = Arc::new(DeadLetterCounts { store: store.clone() });
        let messages =
            Arc::new(Messages { store: store.clone(), lost_tail: lost_tail.clone(), settings: settings.clone() });
        let surveys = Arc::new(Surveys {
            store: store.clone(),
            backlogs: backlogs.clone(),
            dead_letter_counts: dead_letter_counts.clone(),
            meters: meters.clone(),
            last: Mutex::default(),
        });

        Ok(Self {
            listings: Listings { store: store.clone(), topics: topics.clone(), surveys: surveys.clone() },
            reports: Reports {
                store: store.clone(),
                topics: topics.clone(),
                clients: clients.clone(),
                backlogs: backlogs.clone(),
                locks: locks.clone(),
                pop_holders: pop_holders.clone(),
                dead_letter_counts: dead_letter_counts.clone(),
                messages: messages.clone(),
                surveys: surveys.clone(),
                identity: identity.clone(),
            },
            searches: Searches { store: store.clone() },
            totals: BrokerTotals {
                store: store.clone(),
                replica: replica.clone(),
                clients: clients.clone(),
                meters: meters.clone(),
                surveys: surveys.clone(),
                settings: settings.clone(),
                slow_count: Mutex::default(),
            },
            trends: Arc::new(Trends {
                store: store.clone(),
                backlogs: backlogs.clone(),
                locks: locks.clone(),
                pop_holders,
                traffic: traffic.clone(),
                surveys,
                history: Default::default(),
                wakeup: Arc::default(),
                idle_until: Mutex::new(Instant::now()),
            }),
            replies: Replies { sends: sends.clone(), clients: clients.clone(), settings: settings.clone() },
            recalls: Recalls {
                store: store.clone(),
                topics: topics.clone(),
                identity: identity.clone(),
                settings: settings.clone(),
            },
            pops: Arc::new(pops),
            receipts: Arc::new(Receipts {
                store: store.clone(),
                replica: replica.clone(),
                waiting: waiting_pops.clone(),
                identity: identity.clone(),
            }),
            modes: RequestModes {
                store: store.clone(),
                appender: appender.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                settings: settings.clone(),
            },
            beyond_pull: BeyondPull {
                store: store.clone(),
                appender: appender.clone(),
                topics: topics.clone(),
                pull_offsets: pull_offsets.clone(),
                waiting: waiting_pops.clone(),
            },
            transactions: Transactions { store: store.clone(), traffic: traffic.clone() },
            dead_letters: DeadLetters { store: store.clone(), groups: groups.clone(), sends: sends.clone() },
            held: HeldMessages {
                store: store.clone(),
                replica: replica.clone(),
                transactions: Transactions { store: store.clone(), traffic: traffic.clone() },
                settings: settings.clone(),
            },
            transaction_checker: TransactionChecker {
                gate: gate.clone(),
                store: store.clone(),
                appender: appender.clone(),
                clients: clients.clone(),
                settings: settings.clone(),
                immunities: Mutex::default(),
            },
            resets: OffsetResets {
                store: store.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                clients: clients.clone(),
                offsets: offsets.clone(),
                pull_offsets: pull_offsets.clone(),
                pulls: pulls.clone(),
                waiting_pops: waiting_pops.clone(),
            },
            progress: ConsumeProgress {
                store: store.clone(),
                topics: topics.clone(),
                clients: clients.clone(),
                offsets: offsets.clone(),
                backlogs: backlogs.clone(),
                messages: messages.clone(),
                meters: meters.clone(),
                identity: identity.clone(),
            },
            retention: Retention {
                store: store.clone(),
                replica: replica.clone(),
                appender: appender.clone(),
                offsets: offsets.clone(),
                traffic: traffic.clone(),
                settings: settings.clone(),
                counted: Mutex::default(),
            },
            membership: Membership {
                store: store.clone(),
                backlogs: backlogs.clone(),
                appender,
                topics: topics.clone(),
                groups: groups.clone(),
                offsets: offsets.clone(),
                route_changes: route_changes.clone(),
            },
            admin: Admin {
                store: store.clone(),
                replica: replica.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                route_changes: route_changes.clone(),
                offsets: offsets.clone(),
                pull_offsets,
                pulls: pulls.clone(),
                waiting_pops: waiting_pops.clone(),
                traffic: traffic.clone(),
                scrub_wakeup: scrub_wakeup.clone(),
                settings: settings.clone(),
            },
            roles: Arc::new(Roles {
                replica: replica.clone(),
                topics: topics.clone(),
                groups: groups.clone(),
                route_changes: route_changes.clone(),
                scheduler_wakeup: scheduler.wakeup.clone(),
                term: Mutex::default(),
            }),
            checkpoint_wakeup: Arc::default(),
            network_delays: Arc::new(NetworkDelays::new(threads)),
            store,
            replica,
            settings,
            identity,
            gate,
            commit,
            quiesce,
            topics,
            groups,
            route_changes,
            clients,
            sends,
            arrivals,
            waiting_pops,
            retries,
            pulls,
            offsets,
            slave_commits,
            lost_tail,
            locks,
            messages,
            meters,
            backlogs,
            dead_letter_counts,
            traffic,
            scheduler,
            scrub_wakeup,
        })
    }
}
