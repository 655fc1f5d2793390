//! What has gone in and out since the broker started.

use std::collections::BTreeMap;

use sprocket_broker::inspect::{Counts, Event, MessageKind, PulledTotal, Sizes};
use sprocket_protocol::{Status, names};

use super::SystemNames;
use super::text::{Exposition, Family, Labels};

pub(super) fn flows(out: &mut Exposition, counts: &Counts, system: &SystemNames) {
    // Like Apache's, these leave out retries and dead letters.
    let is_counted = |topic: &str| names::group_of(topic).is_none();
    let sent = |mut family: Family<'_>, put: fn(&mut Family<'_>, Labels<'_>, &Sizes)| {
        for (topic, kind, sizes) in counts.sent.iter().filter(|(topic, ..)| is_counted(topic)) {
            let kind = match kind {
                MessageKind::Normal => "normal",
                MessageKind::Delay => "delay",
                MessageKind::Transaction => "transaction",
            };
            put(&mut family, &[("topic", topic), ("message_type", kind), system.label(topic, "")], sizes);
        }
    };
    sent(out.counter("rocketmq_messages_in_total", "Messages that producers sent."), |family, labels, sizes| {
        family.put(labels, sizes.count);
    });
    sent(out.counter("rocketmq_throughput_in_total", "The bytes of their bodies."), |family, labels, sizes| {
        family.put(labels, sizes.sum);
    });
    sent(out.histogram("rocketmq_message_size", "The bytes of each body."), |family, labels, sizes| {
        family.put_all(labels, sizes, 1.0);
    });

    let pulled = |mut family: Family<'_>, value: fn(&PulledTotal) -> u64| {
        for flow @ PulledTotal { group, topic, .. } in counts.pulled.iter().filter(|flow| is_counted(&flow.topic)) {
            family.put(&[("topic", topic), ("consumer_group", group), system.label(topic, group)], value(flow));
        }
    };
    pulled(out.counter("rocketmq_messages_out_total", "Messages that consumers pulled."), |flow| flow.messages);
    pulled(out.counter("rocketmq_throughput_out_total", "The bytes of their records."), |flow| flow.bytes);
}

pub(super) fn events(out: &mut Exposition, counts: &Counts, system: &SystemNames) {
    let each = |mut family: Family<'_>, is_wanted: fn(&Event) -> bool| {
        for (event, count) in counts.events.iter().filter(|(event, _)| is_wanted(event)) {
            match event {
                Event::Committed(topic) | Event::RolledBack(topic) => family.put(&[("topic", topic)], count),
                Event::DeadLetter { group, topic } | Event::Expired { group, topic } => {
                    family.put(&[("topic", topic), ("consumer_group", group), system.label(topic, group)], count);
                }
            }
        }
    };
    each(out.counter("rocketmq_commit_messages_total", "Transactions committed."), |event| {
        matches!(event, Event::Committed(_))
    });
    each(out.counter("rocketmq_rollback_messages_total", "Transactions rolled back."), |event| {
        matches!(event, Event::RolledBack(_))
    });
    each(out.counter("rocketmq_send_to_dlq_messages_total", "Messages that a group gave up on."), |event| {
        matches!(event, Event::DeadLetter { .. })
    });
    each(
        out.counter("sprocket_expired_unconsumed_messages_total", "Messages deleted before a group had consumed them."),
        |event| matches!(event, Event::Expired { .. }),
    );

    // Each cause is there from the start, or a rate would miss its first refusals.
    let mut refusals: BTreeMap<_, _> = CAUSES.iter().map(|(_, cause)| (*cause, 0)).collect();
    for (code, count) in &counts.refused_requests {
        let cause = CAUSES.iter().find(|(status, _)| status.0 == *code).map_or("other", |(_, cause)| cause);
        *refusals.entry(cause).or_default() += count;
    }
    let mut family = out.counter("sprocket_refusals_total", "Requests that did not succeed, by response code.");
    refusals.iter().for_each(|(cause, count)| family.put(&[("cause", cause)], count));
}

const CAUSES: [(Status, &str); 19] = [
    (Status::SYSTEM_ERROR, "system_error"),
    (Status::SYSTEM_BUSY, "system_busy"),
    (Status::REQUEST_CODE_NOT_SUPPORTED, "request_code_not_supported"),
    (Status::FLUSH_DISK_TIMEOUT, "flush_disk_timeout"),
    (Status::SLAVE_NOT_AVAILABLE, "slave_not_available"),
    (Status::FLUSH_SLAVE_TIMEOUT, "flush_slave_timeout"),
    (Status::MESSAGE_ILLEGAL, "message_illegal"),
    (Status::SERVICE_NOT_AVAILABLE, "service_not_available"),
    (Status::NO_PERMISSION, "no_permission"),
    (Status::TOPIC_NOT_EXIST, "topic_not_exist"),
    (Status::QUERY_NOT_FOUND, "query_not_found"),
    (Status::SUBSCRIPTION_PARSE_FAILED, "subscription_parse_failed"),
    (Status::SUBSCRIPTION_NOT_EXIST, "subscription_not_exist"),
    (Status::SUBSCRIPTION_NOT_LATEST, "subscription_not_latest"),
    (Status::SUBSCRIPTION_GROUP_NOT_EXIST, "subscription_group_not_exist"),
    (Status::INVALID_PARAMETER, "invalid_parameter"),
    (Status::CONSUMER_NOT_ONLINE, "consumer_not_online"),
    (Status::CONSUME_MSG_TIMEOUT, "consume_msg_timeout"),
    (Status::ILLEGAL_OPERATION, "illegal_operation"),
];
