//! Damage to the records that hold topics, groups, offsets and pending work.

use std::fs;

use sprocket_protocol::bodies::GroupConfig;
use sprocket_protocol::names::{DELAY_TOPIC, HALF_TOPIC, TIMER_TOPIC};
use sprocket_protocol::properties::{PropertiesBuf, TIMER_DUE};
use sprocket_protocol::{LogOffset, QueueOffset};
use sprocket_state::Change;
use sprocket_store::Expiry;
use sprocket_store_tools::Restored;

use crate::fixture::{FILE_SIZE, Fixture, lost, served_but};

#[test]
fn a_topic_whose_creation_is_lost_keeps_its_messages_from_the_best_source_left() {
    for (removed, guessed) in
        [(&[][..], None), (&["sprocket/snapshot"], Some(false)), (&["sprocket/snapshot", "config"], Some(true))]
    {
        let mut store = Fixture::new();
        let creation = store.create("U");
        let (sent, far) = (store.send_many("U", 5), store.send("U", 5, b"far"));
        store.stop();
        store.flip(creation.start + 100, 1);
        removed.iter().for_each(|name| store.remove(name));

        let report = store.repair();

        assert_eq!((lost(&report), report.lost_state_changes), (vec![], 1));
        assert_eq!(
            report.restored_topics,
            Vec::from_iter(guessed.map(|guessed| Restored { topic: "U".into(), guessed }))
        );
        assert_eq!(store.state().topic("U").unwrap().read_queue_nums, if guessed == Some(true) { 6 } else { 7 });
        assert_eq!((store.served("U", 0), store.served("U", 5)), (served_but(&sent, 0..0), served_but(&[far], 0..0)));
    }
}

#[test]
fn a_lost_deletion_does_not_bring_back_the_old_messages() {
    for has_snapshot in [true, false] {
        let mut store = Fixture::new();
        store.send_many("T", 5);
        store.commit("T", 4);
        let changes = store.change(Change::DeleteTopic("T".into())).start..store.create("T").end;
        let sent = store.send_many("T", 2);
        store.stop();
        store.zero(&changes);
        if !has_snapshot {
            store.remove("sprocket/snapshot");
        }

        assert_eq!(lost(&store.repair()), []);
        assert_eq!(store.served("T", 0), served_but(&sent, 0..0));
        assert_eq!(store.state().offset("G", "T", 0), None);
    }
}

#[test]
fn a_lost_commit_newer_than_the_snapshot_is_undone_and_later_changes_stand() {
    let mut store = Fixture::new();
    store.send_many("T", 5);
    store.commit("T", 2);
    store.checkpoint().unwrap();
    let commit = store.commit("T", 4);
    store.create("U");
    store.mark_synced();
    store.kill();
    store.zero(&commit);

    let report = store.repair();

    assert_eq!((report.lost_state_changes, report.uncertain_from), (1, Some(LogOffset(commit.start))));
    assert_eq!(store.state().offset("G", "T", 0), Some(QueueOffset(2)));
    assert!(store.state().topic("U").is_some());
}

#[test]
fn the_state_outlives_the_only_image_of_a_log_that_has_expired() {
    for has_snapshot in [true, false] {
        let mut store = Fixture::new();
        store.create("Quiet");
        store.send_many("Quiet", 3);
        store.commit("Quiet", 2);
        store.change(Change::PutGroup(GroupConfig { retry_max_times: 3, ..GroupConfig::new("G") }));
        let mut sent = store.send_many("T", 60);
        store.expire(Expiry { max_bytes: Some(0), ..Expiry::default() }, store.now).unwrap();
        let (start, before) = (store.marks().start.0, store.state().clone());
        sent.retain(|sent| sent.at.start >= start);
        sent.extend(store.send_many("T", 3));
        store.stop();
        store.flip(before.image_at.unwrap().0 + 100, 0);
        if !has_snapshot {
            store.remove("sprocket/snapshot");
        }

        assert_eq!(lost(&store.repair()), []);
        assert_eq!(store.served("T", 0), served_but(&sent, 0..0));
        let after = store.state().clone();
        assert_eq!((&after.groups, &after.offsets), (&before.groups, &before.offsets));
        assert_eq!(after.catalog().topic_table().topic_config_table, before.catalog().topic_table().topic_config_table);
        assert_eq!(store.send("Quiet", 0, b"next").offset, 3);
    }
}

#[test]
fn a_log_whose_first_files_were_deleted_by_hand_gets_a_copy_of_the_state() {
    let mut store = Fixture::new();
    let mut sent = store.send_many("T", 60);
    store.stop();
    fs::remove_file(store.log_file(0)).unwrap();
    store.remove("sprocket/snapshot");
    assert!(store.verify().faults.iter().any(|fault| fault.cause.contains("no copy of the state")));

    store.repair();

    sent.retain(|sent| sent.at.start >= FILE_SIZE);
    assert_eq!(store.served("T", 0), served_but(&sent, 0..0));
}

#[test]
fn pending_work_that_is_lost_is_listed_and_holds_up_nothing() {
    let mut store = Fixture::new();
    let (start, none) = (store.now, PropertiesBuf::default);
    let held = ["lost", "kept"].map(|body| {
        let timer = store.hold(TIMER_TOPIC, 0, body, none().with(TIMER_DUE, start + 5000));
        [timer, store.hold(DELAY_TOPIC, 1, body, none()), store.hold(HALF_TOPIC, 0, body, none())]
    });
    store.stop();
    held[0].iter().for_each(|sent| store.zero(&sent.at));

    // The repair is not told that level 2 waits for an hour.
    let report = store.repair();

    assert_eq!(lost(&report), [(HALF_TOPIC, 0, 0..1), (DELAY_TOPIC, 1, 0..1), (TIMER_TOPIC, 0, 0..1)]);
    assert_eq!(store.state().halves.keys().copied().collect::<Vec<_>>(), [QueueOffset(1)]);
    for (time, count) in [(start + 4999, 0), (start + 3_599_000, 1), (start + 3_601_000, 2)] {
        while store.deliver_due(time).unwrap().settled > 0 {}
        store.publish(store.close_batch().unwrap().end);
        assert_eq!(store.served("T", 0).into_values().map(|(_, body)| body).collect::<Vec<_>>(), vec![b"kept"; count]);
    }
}
