//! The fastjson dialect. Where it is JSON, the model is `serde_json`.

use std::collections::{BTreeMap, BTreeSet};

use proptest::collection::{btree_map, btree_set, vec};
use proptest::prelude::*;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use sprocket_protocol::bodies::{
    ConsumeFromWhere, ConsumeType, ConsumerData, HeartbeatData, MessageModel, MessageQueue, SubscriptionData, TopicList,
};
use sprocket_protocol::fastjson::{from_slice, to_vec};

use crate::inputs::{ascii_json, bytes, cases, damage, text};

fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    scalar.prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter)
        ]
    })
}

fn queue() -> impl Strategy<Value = MessageQueue> {
    (text(), any::<u32>(), text()).prop_map(|(broker, queue_id, topic)| MessageQueue {
        broker_name: broker.into(),
        queue_id,
        topic: topic.into(),
    })
}

prop_compose! {
    fn heartbeat()(
        (client, group, topic, sub_string) in (text(), text(), text(), text()),
        (sub_version, heartbeat_fingerprint, without_sub) in any::<(i64, i32, bool)>(),
        code_set in btree_set(any::<i64>(), 0..3),
        tags_set in btree_set(text(), 0..3),
        groups in 0..3_usize,
    ) -> HeartbeatData {
        let topic = topic.into();
        let subscription =
            SubscriptionData { topic, sub_string, sub_version, code_set, tags_set, ..Default::default() };
        let subscription_data_set = vec![subscription];
        let consumer = ConsumerData { group_name: group.into(), subscription_data_set, ..Default::default() };
        let (client_id, consumer_data_set) = (client.into(), vec![consumer; groups]);
        HeartbeatData { client_id, consumer_data_set, heartbeat_fingerprint, without_sub, ..Default::default() }
    }
}

fn object(members: impl Iterator<Item = String>) -> Vec<u8> {
    format!("{{{}}}", members.collect::<Vec<_>>().join(",")).into()
}

proptest! {
    #![proptest_config(cases(256))]

    #[test]
    fn standard_json_is_written_as_serde_json_writes_it(value in value(), heartbeat in heartbeat()) {
        prop_assert_eq!(to_vec(&value), serde_json::to_vec(&value)?);
        prop_assert_eq!(to_vec(&heartbeat), serde_json::to_vec(&heartbeat)?);
    }

    #[test]
    fn what_serde_json_writes_is_read_back(value in value()) {
        for json in [value.to_string(), format!("{value:#}"), ascii_json(&value.to_string())] {
            prop_assert_eq!(&from_slice::<Value>(json.as_bytes())?, &value);
        }
    }

    #[test]
    fn a_body_reads_back_whatever_unknown_fields_it_gains(heartbeat in heartbeat(), unknown in value()) {
        prop_assert_eq!(&from_slice::<HeartbeatData>(&to_vec(&heartbeat))?, &heartbeat);
        let mut extended = json!(heartbeat);
        extended["fromTheFuture"] = unknown;
        prop_assert_eq!(from_slice::<HeartbeatData>(extended.to_string().as_bytes())?, heartbeat);
    }

    #[test]
    fn only_an_absent_field_is_left_out(address in proptest::option::of(text())) {
        let list = TopicList { broker_addr: address.clone(), ..TopicList::default() };
        let expected = address.map_or(json!({"topicList": []}), |at| json!({"brokerAddr": at, "topicList": []}));
        prop_assert_eq!(to_vec(&list), serde_json::to_vec(&expected)?);
    }

    #[test]
    fn integer_keys_are_written_bare_and_read_either_way(table in btree_map(any::<i64>(), text(), 0..4)) {
        let bare = object(table.iter().map(|(key, value)| format!("{key}:{}", json!(value))));
        prop_assert_eq!(&to_vec(&table), &bare);
        for json in [bare, serde_json::to_vec(&table)?] {
            prop_assert_eq!(&from_slice::<BTreeMap<i64, String>>(&json)?, &table);
        }
    }

    #[test]
    fn an_object_can_be_a_key(table in btree_map(queue(), any::<i64>(), 0..4)) {
        let expected = object(table.iter().map(|(queue, offset)| format!("{}:{offset}", json!(queue))));
        prop_assert_eq!(&to_vec(&table), &expected);
        prop_assert_eq!(from_slice::<BTreeMap<MessageQueue, i64>>(&expected)?, table);
    }
}

proptest! {
    #![proptest_config(cases(600))]

    #[test]
    fn damaged_text_never_panics_and_is_read_if_it_is_still_json(
        (value, heartbeat) in (value(), heartbeat()),
        damage in damage(),
        noise in bytes(24),
    ) {
        for json in [damage.apply(ascii_json(&value.to_string()).into()), damage.apply(to_vec(&heartbeat)), noise] {
            let _ = from_slice::<HeartbeatData>(&json);
            let (read, skipped) = (from_slice::<Value>(&json), from_slice::<IgnoredAny>(&json));
            if serde_json::from_slice::<Value>(&json).is_ok() {
                prop_assert!(read.is_ok() && skipped.is_ok(), "{}", json.escape_ascii());
            }
        }
    }
}

#[test]
fn a_go_heartbeat_is_read() {
    let heartbeat: HeartbeatData = from_slice(
        br#"{"clientID":"10.0.0.7@42","producerDataSet":null,"consumerDataSet":[{"groupName":"billing",
        "consumeType":"CONSUME_PASSIVELY","messageModel":"CLUSTERING","consumeFromWhere":"UNKNOWN",
        "subscriptionDataSet":[{"classFilterMode":false,"topic":"orders","subString":"TagA","tagsSet":["TagA"],
        "codeSet":["2598919"],"subVersion":1700000000123456789,"expressionType":""}],"unitMode":false}]}"#,
    )
    .unwrap();
    let (consumer, subscription) = first_subscription(&heartbeat);
    assert_eq!((&*heartbeat.client_id, heartbeat.producer_data_set.len()), ("10.0.0.7@42", 0));
    assert_eq!(consumer.consume_from_where, ConsumeFromWhere::Unknown);
    assert_eq!(subscription.code_set, BTreeSet::from([2_598_919]));
    assert_eq!(subscription.sub_version, 1_700_000_000_123_456_789);
}

#[test]
fn a_cpp_heartbeat_is_read() {
    let heartbeat: HeartbeatData = from_slice(
        b"{\"clientID\":\"7-x@DEFAULT\",\"consumerDataSet\":[{\"consumeFromWhere\":4,\"consumeType\":0,\
        \"groupName\":\"billing\",\"messageModel\":0,\"subscriptionDataSet\":[{\"subString\":\"*\",\
        \"subVersion\":\"1700000000123\",\"topic\":\"orders\"}]}]}\n",
    )
    .unwrap();
    let (consumer, subscription) = first_subscription(&heartbeat);
    assert_eq!(consumer.consume_from_where, ConsumeFromWhere::First);
    assert_eq!((consumer.consume_type, consumer.message_model), (ConsumeType::Pull, MessageModel::Broadcasting));
    assert_eq!((&*subscription.topic, subscription.sub_version), ("orders", 1_700_000_000_123));
}

fn first_subscription(heartbeat: &HeartbeatData) -> (&ConsumerData, &SubscriptionData) {
    let consumer = &heartbeat.consumer_data_set[0];
    (consumer, &consumer.subscription_data_set[0])
}

#[test]
fn nesting_stops_at_64_levels() {
    for (open, close) in [("[", "]"), ("{\"a\":", "}")] {
        for (depth, is_read) in [(64, true), (65, false), (100_000, false)] {
            let json = format!("{}1{}", open.repeat(depth), close.repeat(depth));
            assert_eq!(from_slice::<Value>(json.as_bytes()).is_ok(), is_read, "{depth} of {open}");
            assert_eq!(from_slice::<IgnoredAny>(json.as_bytes()).is_ok(), is_read, "{depth} of {open}, skipped");
        }
    }
    assert!(from_slice::<IgnoredAny>("{".repeat(100_000).as_bytes()).is_err());
    assert!(from_slice::<Value>(format!("[{}[]]", "[],".repeat(300)).as_bytes()).is_ok());
}
