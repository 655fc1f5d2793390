//! What Apache's stores look like after an accident.

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::names::DELAY_TOPIC;
use sprocket_protocol::properties::Properties;
use sprocket_protocol::record::{Message, Placement, RecordCrc};
use sprocket_protocol::{LogOffset, QueueOffset};
use sprocket_state::Change;
use sprocket_store::Expiry;

use crate::fixture::{Fixture, LATER, NOW, bodies, change, deliver, messages, send};

#[test]
fn progress_files_full_of_nul_bytes_are_set_aside_and_nothing_is_skipped() {
    let fixture = Fixture::unpack();
    for name in ["delayOffset.json", "delayOffset.json.bak", "consumerOffset.json", "consumerOffset.json.bak"] {
        fixture.write(&format!("config/{name}"), &[0; 67]);
    }
    fixture.open().close().unwrap();
    assert_eq!(fixture.files("sprocket/set-aside").into_values().collect::<Vec<_>>(), [[0; 67]; 4]);

    let store = fixture.open();
    assert_eq!(store.state().offset("billing", "Orders", 2), Some(QueueOffset(0)));
    change(&store, Change::PutTopic(TopicConfig::new("New", 1, 6)));
    assert_eq!(store.state().offset("billing", "New", 0), None);
    deliver(&store, LATER);
    let delivered = &bodies(&store, "Later", 0)[0];
    assert_eq!(bodies(&store, "Later", 0), [delivered, delivered, "pending at the stop"]);
}

#[test]
fn an_unreadable_table_gives_way_to_its_backup_and_topics_missing_from_that_are_made_again() {
    let fixture = Fixture::unpack();
    fixture.write("config/topics.json", b"");
    fixture.write("config/topics.json.bak", br#"{"topicConfigTable":{"Tx":{"topicName":"Tx","perm":4}}}"#);
    let store = fixture.open();
    fixture.assert_intact(&store);
    assert_eq!(store.state().topic("Tx").unwrap().perm, 4);
    assert_eq!(store.state().topic("Orders").unwrap().read_queue_nums, 4);
}

#[test]
fn missing_queue_files_are_rebuilt() {
    for missing in [
        "consumequeue/Orders/1/00000000000000002000",
        "consumequeue/Orders/1/00000000000000000000",
        "consumequeue/Later/0/00000000000000000000",
        "consumequeue/Orders/1",
        "consumequeue",
    ] {
        let fixture = Fixture::unpack();
        fixture.remove(missing);
        fixture.assert_intact(&fixture.open());
    }
}

#[test]
fn a_topic_without_a_directory_is_derived_again_if_apache_5_has_kept_its_offsets() {
    let fixture = Fixture::unpack();
    fixture.write("config/timercheck", &[0; 4096]);
    fixture.remove("consumequeue/Orders");
    fixture.assert_intact(&fixture.open());
}

#[test]
fn a_topic_that_apache_4_deleted_and_made_again_stays_empty_although_its_offsets_are_kept() {
    let fixture = Fixture::unpack();
    fixture.remove("consumequeue/Orders");
    assert!(bodies(&fixture.open(), "Orders", 0).is_empty());
}

#[test]
fn an_index_that_lacks_any_of_its_files_is_rebuilt() {
    let count = Fixture::unpack().files("index").len();
    assert!(count > 2);
    for missing in [0..count, 0..1, 1..2, count - 1..count] {
        let fixture = Fixture::unpack();
        let files: Vec<_> = fixture.files("index").into_keys().collect();
        files[missing].iter().for_each(|file| fixture.remove(file.to_str().unwrap()));
        fixture.assert_intact(&fixture.open());
    }
}

#[test]
fn an_index_of_another_shape_is_rebuilt() {
    let mut fixture = Fixture::unpack();
    fixture.config.geometry.index_slots = 64;
    fixture.assert_intact(&fixture.open());
}

#[test]
fn a_bad_record_in_the_middle_costs_no_other_message() {
    for (is_killed, field) in [(false, 90), (true, 90), (true, 0)] {
        let fixture = Fixture::unpack();
        let mut expected = fixture.expected("Orders", 0).to_vec();
        let (offset, ..) = expected.remove(10);
        fixture.patch_log(offset + field, &[0xAA]);
        if is_killed {
            fixture.write("abort", b"");
        }
        let store = fixture.open();
        assert!(!matches!(store.message_at(LogOffset(offset)), Ok(Some(_))));
        for (number, (offset, ..)) in (0..10).chain(11..).zip(&expected) {
            let found = store.message_from("Orders", 0, QueueOffset(number)).unwrap().unwrap();
            assert_eq!(found.record().placement.log_offset.0, *offset);
        }
        assert_eq!(messages(&store, "Orders", 1), fixture.expected("Orders", 1));
    }
}

#[test]
fn a_record_torn_in_its_properties_and_leftovers_of_an_earlier_cut_are_not_served() {
    let end = Fixture::unpack().open().state().own_from;
    for properties in ["KE\0\0\0".to_owned(), format!("KEYS\u{1}{}key\u{2}", "\0".repeat(512))] {
        let (fixture, mut bytes) = (Fixture::unpack(), Vec::new());
        let next = QueueOffset(fixture.expected("Tx", 0).len() as u64);
        let torn = Message { properties: Properties(&properties), ..Message::new("Tx", b"torn") };
        torn.encode(Placement { log_offset: end, queue_offset: next, stored_at: NOW }, RecordCrc::Absent, &mut bytes);
        let leftover = Placement { log_offset: end + bytes.len() as u64, queue_offset: next, stored_at: 1 };
        Message::new("Tx", b"leftover").encode(leftover, RecordCrc::Absent, &mut bytes);
        fixture.patch_log(end.0, &bytes);
        fixture.write("abort", b"");

        let store = fixture.open();
        assert_eq!(store.bounds("Tx", 0).end, next);
        assert!(fixture.files("sprocket/set-aside").values().any(|kept| kept.starts_with(&bytes[..bytes.len() - 2])));
    }
}

#[test]
fn an_offset_beyond_its_queue_is_brought_back() {
    let fixture = Fixture::unpack();
    fixture.write(
        "config/consumerOffset.json",
        br#"{"offsetTable":{"Orders@billing":{0:99999,1:-1},"Gone@billing":{0:1}}}"#,
    );
    fixture.write("config/delayOffset.json", br#"{"offsetTable":{1:77}}"#);
    let store = fixture.open();
    let end = store.bounds("Orders", 0).end;
    let state = store.state();
    assert_eq!([0, 1].map(|queue| state.offset("billing", "Orders", queue)), [Some(end), None]);
    assert_eq!((state.offset("billing", "Gone", 0), state.delays[&0]), (None, QueueOffset(1)));
}

#[test]
fn extension_addresses_become_tag_codes_and_due_times_again() {
    let due = Fixture::unpack().open().entries(DELAY_TOPIC, 4, QueueOffset(0), 1).unwrap();
    let fixture = Fixture::unpack();
    fixture.write("consumequeue_ext/Orders/0/00000000000000000000", &[0; 64]);
    for queue in ["Orders/0", "SCHEDULE_TOPIC_XXXX/4"] {
        fixture.patch(&format!("consumequeue/{queue}/00000000000000000000"), 12, &i64::MIN.to_be_bytes());
    }
    let store = fixture.open();
    fixture.assert_intact(&store);
    assert_eq!(store.entries(DELAY_TOPIC, 4, QueueOffset(0), 1).unwrap(), due);
}

#[test]
fn queues_go_on_from_where_they_were_after_their_messages_have_expired() {
    for is_killed in [false, true] {
        let fixture = Fixture::empty();
        let store = fixture.open();
        for (topic, count) in [("Expired", 130), ("Partly", 250)] {
            change(&store, Change::PutTopic(TopicConfig::new(topic, 1, 6)));
            (0..count).for_each(|_| _ = send(&store, topic, &"x".repeat(600), &[]));
        }
        store.expire(Expiry { max_bytes: Some(100_000), ..Expiry::default() }, NOW).unwrap();
        let before = ["Expired", "Partly"].map(|topic| (store.bounds(topic, 0), messages(&store, topic, 0)));
        assert!(before[0].1.is_empty() && (1..250).contains(&before[1].1.len()));
        fixture.as_if_apache_ran(store, is_killed);

        let store = fixture.open();
        assert_eq!(["Expired", "Partly"].map(|topic| (store.bounds(topic, 0), messages(&store, topic, 0))), before);
    }
}
