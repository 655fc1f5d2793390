//! Which admin request goes to which handler. Whatever reads the disk or can be large leaves the network thread.

use sprocket_protocol::bodies::{GroupDeletions, RequestModeTable};
use sprocket_protocol::fastjson;
use sprocket_protocol::requests::*;
use sprocket_remoting::Call;
use sprocket_settings::Settings;

use super::progress::Survey;
use super::reposition::Mover;
use super::{connections, groups, progress, queues, relay, replicas, runtime, topics, unserved, upkeep};
use crate::capabilities::Capabilities;
use crate::dispatch::{Dispatcher, Handled};
use crate::{access, clock};

type Handler = fn(&Capabilities, &Call<'_>) -> Handled;

impl Dispatcher {
    pub(crate) fn administer(&self, call: &Call<'_>) -> Handled {
        let code = call.header.code;
        match (quick(code), slow(code)) {
            (Some(handle), _) => handle(&self.0, call),
            (_, Some(handle)) => self.may_be_large(call, handle),
            _ => Err(unserved::refuse(call)),
        }
    }
}

/// The requests that are about one thing in memory.
fn quick(code: i32) -> Option<Handler> {
    Some(match code {
        PutTopic::CODE => {
            |broker, call| broker.acknowledge_when_routed(call, topics::put(&broker.topics, &call.read()?))
        }
        DeleteTopic::CODE => |broker, call| {
            let DeleteTopic { topic } = call.read()?;
            topics::delete(broker, call, &[topic.into()].into())
        },
        GetTopic::CODE => |broker, call| call.serve(|GetTopic { topic }| Ok((*broker.topics.get(topic)?).clone())),

        PutGroup::CODE => |broker, call| {
            broker.acknowledge(call, groups::put_all(&broker.groups, vec![call.read::<PutGroup>()?.config]))
        },
        DeleteGroup::CODE => |broker, call| {
            let DeleteGroup { group, remove_offsets } = call.read()?;
            let list = GroupDeletions { group_name_list: vec![group.into()], clean_offset: remove_offsets };
            broker.acknowledge(call, groups::delete(&broker.journal, &broker.offsets, &broker.traffic, &list))
        },
        GetGroup::CODE => {
            |broker, call| call.serve(|GetGroup { group }| Ok((*groups::get(&broker.groups, group)?).clone()))
        }
        BanGroup::CODE => |broker, call| broker.acknowledge(call, groups::ban(&broker.groups, &call.read()?)),
        SetRequestMode::CODE => |broker, call| {
            call.serve(|SetRequestMode { choice }| groups::set_mode(&broker.topics, &broker.groups, &choice))
        },

        GetSubscription::CODE => |broker, call| {
            call.serve(|GetSubscription { group, topic }| Ok(connections::subscription(&broker.clients, group, topic)))
        },
        GetRunningInfo::CODE => |broker, call| relay::running_info(&broker.clients, call),
        GetConsumerStatus::CODE => |broker, call| relay::consumer_status(&broker.clients, call),

        // No other mode than PULL can be set.
        GetRequestModes::CODE => |_, call| call.serve(|GetRequestModes {}| Ok(RequestModeTable::default())),
        GetReplicationStatus::CODE => |broker, call| {
            call.serve(|GetReplicationStatus {}| Ok(replicas::status(&broker.replica, &broker.store, clock::now())))
        },
        ResumeMaster::CODE => |broker, call| call.serve(|ResumeMaster {}| replicas::resume(&broker.replica)),

        GetDelayOffsets::CODE => |broker, call| call.serve(|GetDelayOffsets {}| Ok(broker.store.state().delay_table())),
        GetBrokerSettings::CODE => |broker, call| {
            let (settings, version) = broker.settings.versioned();
            let version = String::from_utf8_lossy(&fastjson::to_vec(&version)).into();
            call.serve(|GetBrokerSettings {}| Ok(SettingsText { version, properties: settings.to_properties().into() }))
        },
        _ => return None,
    })
}

fn slow(code: i32) -> Option<Handler> {
    Some(match code {
        PutTopics::CODE => |broker, call| {
            let PutTopics { list } = call.read()?;
            broker.acknowledge_when_routed(call, topics::put_all(&broker.topics, list.topic_config_list))
        },
        DeleteTopics::CODE => {
            |broker, call| topics::delete(broker, call, &call.read::<DeleteTopics>()?.list.topic_list)
        }
        GetAllTopics::CODE => {
            |broker, call| call.serve(|_: GetAllTopics| Ok(broker.store.state().topic_table().into()))
        }
        ListSystemTopics::CODE => {
            |broker, call| call.serve(|ListSystemTopics {}| Ok(topics::system_topics(&broker.topics)))
        }
        PutGroups::CODE => |broker, call| {
            let PutGroups { list } = call.read()?;
            broker.acknowledge(call, groups::put_all(&broker.groups, list.group_config_list))
        },
        DeleteGroups::CODE => |broker, call| {
            let DeleteGroups { list } = call.read()?;
            broker.acknowledge(call, groups::delete(&broker.journal, &broker.offsets, &broker.traffic, &list))
        },
        GetAllGroups::CODE => {
            |broker, call| call.serve(|_: GetAllGroups| Ok(broker.store.state().group_table().into()))
        }

        GetTopicStats::CODE => |broker, call| {
            call.serve(|GetTopicStats { topic }| queues::stats(&broker.topics, &broker.identity, &broker.meters, topic))
        },
        GetQueueEntries::CODE => |broker, call| {
            call.serve(|request: GetQueueEntries<'_>| queues::entries(&broker.topics, &broker.clients, &request))
        },

        GetConsumeStats::CODE => {
            |broker, call| call.serve(|request: GetConsumeStats<'_>| survey(broker).group(&request))
        }
        GetBrokerConsumeStats::CODE => {
            |broker, call| call.serve(|GetBrokerConsumeStats { ordered_only }| survey(broker).all_groups(ordered_only))
        }
        GetTimeSpans::CODE => |broker, call| {
            call.serve(|GetTimeSpans { topic, group }| survey(broker).time_spans(group, topic, clock::now()))
        },
        GetCorrectionOffsets::CODE => {
            |broker, call| call.serve(|request: GetCorrectionOffsets<'_>| Ok(survey(broker).corrections(&request)))
        }
        ListGroupsOfTopic::CODE => |broker, call| {
            call.serve(|ListGroupsOfTopic { topic }| Ok(progress::groups_of(&broker.offsets, &broker.clients, topic)))
        },
        ListTopicsOfGroup::CODE => |broker, call| {
            call.serve(|ListTopicsOfGroup { group }| Ok(progress::topics_of(&broker.offsets, &broker.identity, group)))
        },
        GetAllConsumerOffsets::CODE => {
            |broker, call| call.serve(|GetAllConsumerOffsets {}| Ok(broker.offsets.journalled().offset_table()))
        }
        ResetOffsets::CODE => |broker, call| broker.acknowledge(call, mover(broker).reset(&call.read()?)),
        CloneOffsets::CODE => |broker, call| broker.acknowledge(call, mover(broker).copy(&call.read()?)),

        GetConsumerConnections::CODE => {
            |broker, call| call.serve(|GetConsumerConnections { group }| connections::consumers(&broker.clients, group))
        }
        GetProducerConnections::CODE => {
            |broker, call| call.serve(|GetProducerConnections { group }| connections::producers(&broker.clients, group))
        }
        GetAllProducers::CODE => {
            |broker, call| call.serve(|GetAllProducers {}| Ok(connections::all_producers(&broker.clients)))
        }
        ConsumeDirectly::CODE => {
            |broker, call| relay::consume_directly(&broker.store, &broker.clients, &broker.identity, call)
        }

        GetRuntimeInfo::CODE => |broker, call| {
            let Capabilities { store, replica, disk, settings, meters, clients, .. } = broker;
            call.serve(|GetRuntimeInfo {}| {
                runtime::info(store, replica, &**disk, &settings.get(), meters, clients, clock::now())
            })
        },
        GetTimerCheckpoint::CODE => {
            |broker, call| call.serve(|GetTimerCheckpoint {}| Ok(broker.store.timer_checkpoint(clock::now())))
        }
        GetTimerCounts::CODE => {
            |broker, call| call.serve(|GetTimerCounts {}| replicas::timer_counts(&broker.store, clock::now()))
        }
        GetStatistic::CODE => |broker, call| {
            call.serve(|request: GetStatistic<'_>| runtime::statistic(&broker.meters, &broker.identity, &request))
        },
        PutAccount::CODE => |broker, call| {
            call.serve(|request: PutAccount<'_>| access::accounts(&broker.gate)?.put(&request, clock::now()))
        },
        DeleteAccount::CODE => |broker, call| {
            call.serve(|DeleteAccount { access_key }| access::accounts(&broker.gate)?.delete(access_key, clock::now()))
        },
        PutTrustedAddresses::CODE => |broker, call| {
            let accounts = access::accounts(&broker.gate)?;
            call.serve(|request: PutTrustedAddresses<'_>| accounts.put_trusted(&request, clock::now()))
        },
        GetAccountsVersion::CODE => |broker, call| {
            call.serve(|GetAccountsVersion {}| Ok(access::version(access::accounts(&broker.gate)?, &broker.identity)))
        },
        UpdateBrokerSettings::CODE => |broker, call| {
            upkeep::update_settings(&broker.settings, &broker.topics, &broker.replica, &broker.registrar, call)
                .inspect(|()| broker.scrub_alarm.ring())
        },
        CleanExpiredQueues::CODE | CleanUnusedTopics::CODE => |broker, call| {
            call.responder().answer(upkeep::remove_unused_files(&broker.store));
            Ok(())
        },
        DeleteExpiredLog::CODE => |broker, call| {
            let (_turn, settings) = (broker.expiring.lock(), broker.settings.get());
            call.serve(|DeleteExpiredLog {}| {
                upkeep::expire(&broker.store, &broker.journal, &settings, clock::now())
                    .map(|()| broker.traffic.note_expiry(&broker.store, &broker.offsets))
            })
        },
        ReopenTransaction::CODE => |broker, call| {
            let ReopenTransaction { offset_message_id } = call.read()?;
            broker.acknowledge(call, upkeep::reopen_transaction(&broker.store, offset_message_id, clock::now()))
        },
        _ => return None,
    })
}

fn survey(broker: &Capabilities) -> Survey<'_> {
    let Capabilities { topics, offsets, clients, traffic, meters, identity, .. } = broker;
    Survey { topics, offsets, clients, traffic, meters, identity }
}

fn mover(broker: &Capabilities) -> Mover<'_> {
    let Capabilities { topics, groups, offsets, clients, pulls, traffic, identity, .. } = broker;
    Mover { topics, groups, offsets, clients, pulls, traffic, identity }
}
