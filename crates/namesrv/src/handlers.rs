//! From requests to the tables, and back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sprocket_access::Gate;
use sprocket_controller::Relay;
use sprocket_protocol::bodies::{BrokerData, ClusterInfo, MASTER_ID, RegistrationBody, ReplicaGroup, TopicList};
use sprocket_protocol::frame::Language;
use sprocket_protocol::requests::*;
use sprocket_protocol::{Name, Refusal, Status, checksum};
use sprocket_remoting::{Call, Peer, PeerId, Service};
use sprocket_settings::{ListenerAddresses, Settings};

use crate::address::{self, Entrance};
use crate::changes::{Change, Changes, Configuration};
use crate::routes::{Outcome, Registrant, RouteTable};
use crate::values::ORDERED_TOPICS;

/// 4.9.4, the first client that is sent routes in standard JSON.
const QUOTED_KEYS_SINCE: i32 = 401;
const DEFAULT_BROKER_TIMEOUT: Duration = Duration::from_secs(120);

/// Bits of a topic's system flags.
const UNIT: i32 = 0x1;
const UNIT_SUBSCRIBED: i32 = 0x2;

pub(crate) struct Handlers {
    pub(crate) gate: Gate,
    pub(crate) routes: Arc<Mutex<RouteTable<PeerId>>>,
    pub(crate) configuration: Arc<Mutex<Configuration>>,
    pub(crate) changes: Changes,
    pub(crate) listeners: Vec<Name>,
    pub(crate) advertised: ListenerAddresses,
    /// `None` unless it hosts a member of the controller.
    pub(crate) controller: Option<Relay>,
}

impl Service for Handlers {
    fn handle(&self, call: &Call<'_>) -> Result<(), Refusal> {
        self.gate.admit(call.header, call.body, call.peer.origin())?;
        let entrance = Entrance::of(call.peer, &self.advertised);
        let routes = || self.routes.lock();
        match call.header.code {
            GetRoute::CODE => self.route(call, entrance),
            GetClusterInfo::CODE => call.serve(|_: GetClusterInfo| Ok(routes().cluster_info(entrance))),

            RegisterBroker::CODE => call.serve(|request| self.register(request, call, entrance)),
            RegisterChanges::CODE => call.serve(|request| self.register_changes(request, call.peer, entrance)),
            StageTopics::CODE => {
                call.serve(|StageTopics { is_first, page }| routes().stage(call.peer.id, is_first, page))
            }
            UnregisterBroker::CODE => call.serve(|request: UnregisterBroker| {
                routes().unregister(request.broker_name, request.broker_address);
                Ok(())
            }),
            CompareVersion::CODE => call.serve(|request: CompareVersion| {
                let mut routes = routes();
                routes.keep_alive(request.broker_name, request.broker_address, Instant::now());
                Ok(routes.compare_version(request.broker_name, request.broker_address, request.version))
            }),
            BrokerHeartbeat::CODE => call.serve(|request: BrokerHeartbeat| {
                routes().keep_alive(request.broker_name, request.broker_address, Instant::now());
                Ok(())
            }),
            GetReplicaGroup::CODE => call.serve(|request| Ok(self.replica_group(request, entrance))),
            PutRoute::CODE => call.serve(|put: PutRoute| routes().put_route(put.topic, &put.route.queue_datas)),

            DeleteRoute::CODE => call.serve(|request: DeleteRoute| {
                routes().delete_route(request.topic, request.cluster);
                Ok(())
            }),
            WipeWritePermission::CODE => call.serve(|request: WipeWritePermission| {
                Ok(WritesWiped { topics: routes().set_writes_wiped(request.broker_name, true) })
            }),
            AddWritePermission::CODE => call.serve(|request: AddWritePermission| {
                Ok(WritesAdded { topics: routes().set_writes_wiped(request.broker_name, false) })
            }),

            ListTopics::CODE => call.serve(|_: ListTopics| Ok(routes().topics(|_, _| true))),
            ListClusterTopics::CODE => {
                call.serve(|request: ListClusterTopics| Ok(routes().topics(|cluster, _| cluster == request.cluster)))
            }
            ListClusterAndBrokerTopics::CODE => {
                call.serve(|_: ListClusterAndBrokerTopics| Ok(self.cluster_and_broker_topics(entrance)))
            }
            ListUnitTopics::CODE => call.serve(|_: ListUnitTopics| Ok(routes().topics(|_, flags| flags & UNIT != 0))),
            ListUnitSubscribedTopics::CODE => {
                call.serve(|_: ListUnitSubscribedTopics| Ok(routes().topics(|_, flags| flags & UNIT_SUBSCRIBED != 0)))
            }
            ListUnitSubscribedNonUnitTopics::CODE => call.serve(|_: ListUnitSubscribedNonUnitTopics| {
                Ok(routes().topics(|_, flags| flags & (UNIT | UNIT_SUBSCRIBED) == UNIT_SUBSCRIBED))
            }),

            code if Relay::CODES.contains(&code) && entrance.listener.is_some() => {
                self.controller.as_ref().ok_or_else(|| call.unsupported())?.pass_on(call)
            }
            _ => self.handle_configuration(call),
        }
    }

    fn disconnected(&self, peer: &Peer) {
        self.routes.lock().disconnected(peer.id);
    }
}

impl Handlers {
    fn handle_configuration(&self, call: &Call<'_>) -> Result<(), Refusal> {
        match call.header.code {
            GetValue::CODE => call.serve(|GetValue { namespace, key }| {
                let value = self.configuration.lock().values.get(namespace, key);
                let missing = || Status::QUERY_NOT_FOUND.because(format_args!("{namespace:?} has no key {key:?}"));
                Ok(FoundValue { value: value.ok_or_else(missing)? })
            }),
            ListValues::CODE => call.serve(|ListValues { namespace }| {
                let values = self.configuration.lock().values.list(namespace);
                values.ok_or_else(|| Status::QUERY_NOT_FOUND.because(format_args!("{namespace:?} has no keys")))
            }),
            PutValue::CODE => {
                let PutValue { namespace, key, value } = call.read()?;
                let change = Change::Put { namespace: namespace.into(), key: key.into(), value: value.into() };
                self.changes.submit(change, call)
            }
            DeleteValue::CODE => {
                let DeleteValue { namespace, key } = call.read()?;
                self.changes.submit(Change::Delete { namespace: namespace.into(), key: key.into() }, call)
            }
            GetNamesrvSettings::CODE => {
                call.serve(|_: GetNamesrvSettings| Ok(self.configuration.lock().settings.to_properties().into()))
            }
            GetSettingSources::CODE => {
                call.serve(|_: GetSettingSources| Ok(self.configuration.lock().sources.report()))
            }
            UpdateNamesrvSettings::CODE => {
                let UpdateNamesrvSettings { properties } = call.read()?;
                self.changes.submit(Change::Settings { properties: properties.into() }, call)
            }
            _ => Err(call.unsupported()),
        }
    }

    fn route(&self, call: &Call<'_>, entrance: Entrance<'_>) -> Result<(), Refusal> {
        let GetRoute { topic, standard_json_only } = call.read()?;
        // Apache's wording, which operators search for.
        let unknown = format_args!("No topic route info in name server for the topic: {topic}");
        let mut route =
            self.routes.lock().route(topic, entrance).ok_or_else(|| Status::TOPIC_NOT_EXIST.because(unknown))?;
        route.order_topic_conf = self.order_of(topic);
        if standard_json_only || call.header.version >= QUOTED_KEYS_SINCE {
            call.responder().answer(Ok(route.to_standard_json()));
        } else {
            call.responder().answer(Ok(route));
        }
        Ok(())
    }

    fn order_of(&self, topic: &str) -> Option<String> {
        let Configuration { settings, values, .. } = &*self.configuration.lock();
        values.get(ORDERED_TOPICS, topic).filter(|_| settings.order_message_enable)
    }

    fn replica_group(&self, request: GetReplicaGroup<'_>, entrance: Entrance<'_>) -> ReplicaGroup {
        let set = BrokerData {
            broker_name: request.broker_name.into(),
            cluster: request.cluster.into(),
            ..self.routes.lock().replica_group(request.broker_name, entrance).unwrap_or_default()
        };
        ReplicaGroup { broker_member_group: set }
    }

    fn cluster_and_broker_topics(&self, entrance: Entrance<'_>) -> TopicList {
        let ClusterInfo { broker_addr_table: replica_sets, cluster_addr_table: clusters, .. } =
            self.routes.lock().cluster_info(entrance);
        TopicList {
            broker_addr: replica_sets.values().flat_map(|set| set.broker_addrs.values()).next().cloned(),
            topic_list: replica_sets.into_keys().chain(clusters.into_keys()).collect(),
        }
    }

    fn register(
        &self,
        request: RegisterBroker<'_>,
        call: &Call<'_>,
        entrance: Entrance<'_>,
    ) -> Result<Registered, Refusal> {
        address::check_origin(request.broker_address, call.peer.address.ip(), entrance.reached_on)?;
        let body_checksum = checksum(request.body);
        if request.body_checksum != 0 && request.body_checksum != body_checksum {
            return Err(Status::SYSTEM_ERROR.because("the body does not match bodyCrc32; register again"));
        }
        let timeout = request.heartbeat_timeout_millis.filter(|millis| *millis > 0);
        let registrant = Registrant {
            cluster: request.cluster,
            broker_name: request.broker_name,
            broker_id: request.broker_id,
            address: request.broker_address,
            replication_address: request.replication_address,
            listeners: &ListenerAddresses::NONE,
            timeout: timeout.map_or(DEFAULT_BROKER_TIMEOUT, |millis| Duration::from_millis(millis.unsigned_abs())),
            connection: call.peer.id,
            sends_whole_tables: call.header.language == Language::Rust,
        };
        let decode = || Ok(RegistrationBody::decode(request.body, request.compressed)?);
        let mut routes = self.routes.lock();
        let is_new = !routes.has(&registrant);
        routes.register(&registrant, (request.body.len(), body_checksum), decode, Instant::now())?;
        if is_new {
            self.warn_of_missing_listeners(&registrant);
        }

        let (master_address, master_replication_address) = master_for(&registrant, &routes, entrance).unzip();
        let ordered_topics = self.configuration.lock().values.list(ORDERED_TOPICS);
        Ok(Registered { master_address, master_replication_address, ordered_topics })
    }

    fn register_changes(
        &self,
        request: RegisterChanges<'_>,
        peer: &Peer,
        entrance: Entrance<'_>,
    ) -> Result<ChangesRegistered, Refusal> {
        let RegisterChanges {
            broker_name,
            broker_address: address,
            cluster,
            replication_address,
            broker_id,
            listeners,
            changes,
        } = request;
        address::check_origin(address, peer.address.ip(), entrance.reached_on)?;
        let listeners = &listeners.parse().map_err(|cause: String| Status::INVALID_PARAMETER.because(cause))?;
        let registrant = Registrant {
            cluster,
            broker_name,
            broker_id,
            address,
            replication_address,
            listeners,
            timeout: DEFAULT_BROKER_TIMEOUT,
            connection: peer.id,
            sends_whole_tables: true,
        };
        let mut routes = self.routes.lock();
        let is_new = !routes.has(&registrant);
        let lacks_base = routes.register_changes(&registrant, changes, Instant::now())? == Outcome::LacksBase;
        if is_new && !lacks_base {
            self.warn_of_missing_listeners(&registrant);
        }
        let (master_address, master_replication_address) = master_for(&registrant, &routes, entrance).unzip();
        Ok(ChangesRegistered { lacks_base, master_address, master_replication_address })
    }

    fn warn_of_missing_listeners(&self, Registrant { broker_name, address, listeners, .. }: &Registrant<'_, PeerId>) {
        for name in self.listeners.iter().filter(|name| listeners.get(name).is_none()) {
            tracing::warn!(
                "broker {broker_name:?} has no listener {name}, so that listener's clients are sent to {address:?}; \
                 add it to the broker's listeners"
            );
        }
    }
}

/// What a slave is told: its master's address for clients, and for slaves.
fn master_for(
    slave: &Registrant<'_, PeerId>,
    routes: &RouteTable<PeerId>,
    entrance: Entrance<'_>,
) -> Option<(String, String)> {
    let (for_clients, for_slaves) = routes.master(slave.broker_name).filter(|_| slave.broker_id != MASTER_ID)?;
    Some((entrance.complete(&for_clients), entrance.complete(&for_slaves)))
}
