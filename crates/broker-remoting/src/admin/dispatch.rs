//! Which admin request goes to which handler.

use sprocket_access::Caller;
use sprocket_broker::clock;
use sprocket_protocol::bodies::{BrokerConsumeStats, GroupList, TimeSpans, TopicList};
use sprocket_protocol::fastjson;
use sprocket_protocol::requests::*;
use sprocket_remoting::Call;
use sprocket_settings::Settings;

use crate::access;
use crate::admin::{connections, groups, listings, queues, relay, replicas, runtime, topics};
use crate::front_end::FrontEnd;
use crate::query::offset_of;
use crate::status::{Handled, OrRefuse};

type Handler = fn(&FrontEnd, &Call<'_>) -> Handled;

/// The requests that are about one thing in memory, and so stay on the network thread.
pub(crate) fn quick(code: i32) -> Option<Handler> {
    Some(match code {
        PutTopic::CODE => topics::put,
        DeleteTopic::CODE => {
            |front, call| topics::delete(front, call, &[call.read::<DeleteTopic<'_>>()?.topic.into()].into())
        }
        GetTopic::CODE => {
            |front, call| call.serve(|GetTopic { topic }| Ok((*front.broker.topics.get(topic).or_refuse()?).clone()))
        }

        PutGroup::CODE => {
            |front, call| front.acknowledge(call, front.broker.groups.put_all(vec![call.read::<PutGroup>()?.config]))
        }
        DeleteGroup::CODE => |front, call| {
            let DeleteGroup { group, remove_offsets } = call.read()?;
            front.acknowledge(call, front.broker.admin.delete_groups(&[group.into()], remove_offsets))
        },
        GetGroup::CODE => {
            |front, call| call.serve(|GetGroup { group }| Ok((*front.broker.groups.get(group).or_refuse()?).clone()))
        }
        BanGroup::CODE => groups::ban,
        SetRequestMode::CODE => {
            |front, call| front.acknowledge(call, front.broker.modes.set(call.read::<SetRequestMode>()?.choice))
        }

        GetSubscription::CODE => |front, call| {
            call.serve(|GetSubscription { group, topic }| {
                Ok(connections::subscription(&front.broker.clients, group, topic))
            })
        },
        GetRunningInfo::CODE => |front, call| relay::running_info(&front.broker.clients, call),
        GetConsumerStatus::CODE => |front, call| relay::consumer_status(&front.broker.clients, call),

        GetReplicationStatus::CODE => |front, call| {
            call.serve(|GetReplicationStatus {}| {
                Ok(replicas::status(&front.broker.replica, &front.broker.store, clock::now()))
            })
        },
        ResumeMaster::CODE => {
            |front, call| call.serve(|ResumeMaster {}| front.broker.admin.resume_master().or_refuse())
        }

        DrainBroker::CODE => |front, call| {
            let (DrainBroker { drain, grace }, membership) = (call.read()?, &front.broker.membership);
            let changed = if drain { membership.drain(grace) } else { membership.stop_draining() };
            front.acknowledge_when_routed(call, changed)
        },

        GetDelayOffsets::CODE => {
            |front, call| call.serve(|GetDelayOffsets {}| Ok(front.broker.store.state().delay_table()))
        }
        GetBrokerSettings::CODE => |front, call| {
            let (settings, version) = front.broker.settings.versioned();
            let version = String::from_utf8_lossy(&fastjson::to_vec(&version)).into();
            call.serve(|GetBrokerSettings {}| Ok(SettingsText { version, properties: settings.to_properties().into() }))
        },
        _ => return None,
    })
}

/// Slow too, and the only one here whose answer depends on who asks.
pub(crate) fn runtime_info(front: &FrontEnd, call: &Call<'_>, caller: &Caller) -> Handled {
    call.serve(|GetRuntimeInfo {}| runtime::info(&front.broker, &*front.disk, front.refusals(), caller, clock::now()))
}

/// The requests that read the disk or can be large, and so go to the blocking pool.
pub(crate) fn slow(code: i32) -> Option<Handler> {
    Some(match code {
        PutTopics::CODE => |front, call| {
            let PutTopics { list } = call.read()?;
            front.acknowledge_when_routed(call, front.broker.topics.put_all(list.topic_config_list))
        },
        DeleteTopics::CODE => |front, call| topics::delete(front, call, &call.read::<DeleteTopics>()?.list.topic_list),
        GetAllTopics::CODE => listings::topics,
        ListSystemTopics::CODE => |front, call| {
            call.serve(|ListSystemTopics {}| {
                Ok(TopicList { broker_addr: None, topic_list: front.broker.topics.system_names() })
            })
        },
        GetTopicStats::CODE => |front, call| call.serve(|GetTopicStats { topic }| queues::stats(&front.broker, topic)),
        GetQueueEntries::CODE => |front, call| call.serve(|request| queues::entries(&front.broker, request)),

        PutGroups::CODE => |front, call| {
            let PutGroups { list } = call.read()?;
            front.acknowledge(call, front.broker.groups.put_all(list.group_config_list))
        },
        DeleteGroups::CODE => |front, call| {
            let DeleteGroups { list } = call.read()?;
            front.acknowledge(call, front.broker.admin.delete_groups(&list.group_name_list, list.clean_offset))
        },
        GetAllGroups::CODE => listings::groups,
        GetRequestModes::CODE => |front, call| {
            let state = front.broker.store.state().clone();
            call.serve(|GetRequestModes {}| Ok(state.mode_table()))
        },

        GetConsumeStats::CODE => groups::consume_stats,
        GetBrokerConsumeStats::CODE => |front, call| {
            call.serve(|GetBrokerConsumeStats { ordered_only }| {
                let stats = front.broker.progress.of_all_groups(ordered_only).or_refuse()?;
                Ok(BrokerConsumeStats { broker_addr: front.address_for(call.peer), ..stats })
            })
        },
        GetTimeSpans::CODE => |front, call| {
            call.serve(|GetTimeSpans { topic, group }| {
                Ok(TimeSpans { consume_time_span_set: front.broker.progress.time_spans(group, topic).or_refuse()? })
            })
        },
        GetCorrectionOffsets::CODE => groups::corrections,
        ListGroupsOfTopic::CODE => |front, call| {
            call.serve(|ListGroupsOfTopic { topic }| {
                Ok(GroupList { group_list: front.broker.progress.groups_of(&topic.into()) })
            })
        },
        ListTopicsOfGroup::CODE => |front, call| {
            call.serve(|ListTopicsOfGroup { group }| {
                let broker_addr = Some(front.address_for(call.peer));
                Ok(TopicList { broker_addr, topic_list: front.broker.progress.topics_of(&group.into()) })
            })
        },
        GetAllConsumerOffsets::CODE => {
            |front, call| call.serve(|GetAllConsumerOffsets {}| Ok(front.broker.offsets.table()))
        }
        ResetOffsets::CODE => groups::reset,
        CloneOffsets::CODE => |front, call| {
            let CloneOffsets { from_group, to_group, topic, offline } = call.read()?;
            front.acknowledge(call, front.broker.resets.copy(from_group, to_group, topic, offline))
        },

        GetConsumerConnections::CODE => |front, call| {
            call.serve(|GetConsumerConnections { group }| connections::consumers(&front.broker.clients, group))
        },
        GetProducerConnections::CODE => |front, call| {
            call.serve(|GetProducerConnections { group }| connections::producers(&front.broker.clients, group))
        },
        GetAllProducers::CODE => {
            |front, call| call.serve(|GetAllProducers {}| Ok(connections::all_producers(&front.broker.clients)))
        }
        ConsumeDirectly::CODE => |front, call| relay::consume_directly(&front.broker, call),

        GetTimerCheckpoint::CODE => {
            |front, call| call.serve(|GetTimerCheckpoint {}| Ok(front.broker.store.timer_checkpoint(clock::now())))
        }
        GetTimerCounts::CODE => {
            |front, call| call.serve(|GetTimerCounts {}| replicas::timer_counts(&front.broker.store, clock::now()))
        }
        GetStatistic::CODE => |front, call| {
            call.serve(|request: GetStatistic<'_>| {
                runtime::statistic(&front.broker.meters, &front.broker.identity, &request)
            })
        },

        ListReaders::CODE => {
            |front, call| call.serve(|ListReaders { after }| Ok(front.broker.membership.readers(&after.into())))
        }
        GetRemainingMessages::CODE => |front, call| {
            call.serve(|GetRemainingMessages {}| Ok(front.broker.membership.remaining(&front.broker.totals)))
        },
        StartNewQueues::CODE => |front, call| {
            front.acknowledge(call, front.broker.membership.start_queues(&call.read::<StartNewQueues>()?.queues.starts))
        },
        ForgetSlave::CODE => {
            |front, call| call.serve(|ForgetSlave { id }| front.broker.admin.forget_slave(id).or_refuse())
        }

        PutAccount::CODE => |front, call| {
            call.serve(|request: PutAccount<'_>| access::accounts(&front.broker.gate)?.put(&request, clock::now()))
        },
        DeleteAccount::CODE => |front, call| {
            call.serve(|DeleteAccount { access_key }| {
                access::accounts(&front.broker.gate)?.delete(access_key, clock::now())
            })
        },
        PutTrustedAddresses::CODE => |front, call| {
            let accounts = access::accounts(&front.broker.gate)?;
            call.serve(|request: PutTrustedAddresses<'_>| accounts.put_trusted(&request, clock::now()))
        },
        GetAccountsVersion::CODE => |front, call| {
            let accounts = access::accounts(&front.broker.gate)?;
            call.serve(|GetAccountsVersion {}| {
                Ok(access::version(accounts, &front.broker.identity, front.address_for(call.peer)))
            })
        },

        GetSettingSources::CODE => |front, call| call.serve(|GetSettingSources {}| Ok(front.broker.settings.sources())),
        UpdateBrokerSettings::CODE => |front, call| {
            let updated = front.broker.admin.update_settings(call.read::<UpdateBrokerSettings<'_>>()?.properties);
            updated.or_refuse().map(|()| front.answer_when_routed(call, ()))
        },
        CleanExpiredQueues::CODE | CleanUnusedTopics::CODE => |front, call| {
            call.responder().answer(front.broker.admin.remove_unused_files().or_refuse());
            Ok(())
        },
        DeleteExpiredLog::CODE => {
            |front, call| call.serve(|DeleteExpiredLog {}| front.broker.retention.expire_now().or_refuse())
        }
        ReopenTransaction::CODE => |front, call| {
            let ReopenTransaction { offset_message_id } = call.read()?;
            front.acknowledge(call, front.broker.transactions.reopen(offset_of(offset_message_id)?))
        },
        _ => return None,
    })
}
