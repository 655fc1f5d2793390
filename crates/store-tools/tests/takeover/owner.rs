//! Telling who ran last when `lock` does not say, and what Apache does to a store whose lock it cannot get.

use std::sync::Arc;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::record::{Message, Placement, RecordCrc};
use sprocket_protocol::{LogOffset, QueueOffset};
use sprocket_state::Change;
use sprocket_store::StoreRole;
use sprocket_store::disk::OsDisk;
use sprocket_store_tools::{self as tools, ApacheVersion};

use crate::fixture::{Fixture, LATER, NOW, bodies, change, deliver, send};
use crate::pending::{set_timer, with_topic};

pub(crate) const LOCK_DAMAGES: [fn(&Fixture); 4] = [
    |fixture| fixture.patch("lock", 1, &[fixture.read("lock")[1] ^ 4]),
    |fixture| fixture.write("lock", &[0; 4]),
    |fixture| fixture.write("lock", b""),
    |fixture| fixture.remove("lock"),
];

/// A table as Apache saves it.
const NO_OFFSETS: &[u8] = b"{\n\t\"offsetTable\":{}\n}";

#[test]
fn a_damaged_mark_does_not_take_sprocket_back_to_its_last_export() {
    for (damage, has_checkpoint) in LOCK_DAMAGES.into_iter().flat_map(|damage| [(damage, false), (damage, true)]) {
        let (fixture, store) = with_topic();
        set_timer(&store, "once", NOW + 1);
        if has_checkpoint {
            store.checkpoint().unwrap();
        }
        deliver(&store, NOW + 1);
        change(&store, Change::PutTopic(TopicConfig::new("New", 7, 6)));
        drop(store);
        damage(&fixture);

        let store = fixture.open();
        deliver(&store, LATER);
        assert!(store.state().topic("New").is_some());
        assert_eq!((bodies(&store, "T", 0), fixture.read("lock")), (vec!["once".into()], b"sprk".into()));
    }
}

#[test]
fn a_damaged_mark_does_not_hide_that_apache_has_run_since() {
    for (damage, has_saved) in LOCK_DAMAGES.into_iter().flat_map(|damage| [(damage, false), (damage, true)]) {
        let (fixture, store) = with_topic();
        let log_offset = store.marks().written;
        fixture.as_if_apache_ran(store, true);
        if has_saved {
            fixture.write("config/topics.json", b"{\n\t\"topicConfigTable\":{\"T\":{\"perm\":4}}}");
        } else {
            let (placement, mut bytes) =
                (Placement { log_offset, queue_offset: QueueOffset(0), stored_at: NOW }, Vec::new());
            Message::new("T", b"Apache's").encode(placement, RecordCrc::Absent, &mut bytes);
            fixture.patch_log(log_offset.0, &bytes);
        }
        damage(&fixture);

        let store = fixture.open();
        assert_eq!(store.state().topic("T").unwrap().perm == 4, has_saved);
        assert_eq!(bodies(&store, "T", 0) == ["Apache's"], !has_saved);
    }
}

#[test]
fn a_store_that_only_apache_has_run_on_needs_no_mark() {
    for damage in LOCK_DAMAGES {
        let fixture = Fixture::unpack();
        damage(&fixture);
        fixture.assert_intact(&fixture.open());
    }
}

#[test]
fn a_mirror_with_a_damaged_mark_keeps_its_notes() {
    for damage in LOCK_DAMAGES {
        let mut fixture = Fixture::empty();
        fixture.config.role = StoreRole::Replica;
        let store = fixture.open();
        store.mirror_afresh(LogOffset(0)).unwrap();
        store.mirror(Default::default()).unwrap();
        store.save_replica_file(sprocket_store::ReplicaFile::Overlay, &7).unwrap();
        drop(store);
        damage(&fixture);

        let store = fixture.open();
        assert_eq!(store.load_replica_file(sprocket_store::ReplicaFile::Overlay).unwrap(), Some(7));
        assert_eq!(fixture.read("lock"), b"copy");
    }
}

#[test]
fn a_damaged_mark_is_reported_and_repaired_and_does_not_prevent_a_hand_back() {
    for damage in LOCK_DAMAGES {
        let (fixture, store) = with_topic();
        store.close().unwrap();
        drop(store);
        let verify = || tools::verify(Arc::new(OsDisk), &fixture.config, &|_| {}).unwrap();
        damage(&fixture);
        assert_eq!(Vec::from_iter(verify().faults.into_iter().map(|fault| fault.path)), [fixture.path("lock")]);
        tools::repair(Arc::new(OsDisk), &fixture.config, NOW, &|_| {}).unwrap();
        assert!(verify().is_sound());

        damage(&fixture);
        tools::hand_back(Arc::new(OsDisk), fixture.config.clone(), ApacheVersion::Five, NOW).unwrap();
    }
}

#[test]
fn a_kill_is_known_for_one_although_apache_has_removed_abort() {
    let (fixture, store) = with_topic();
    send(&store, "T", "sent", &[]);
    fixture.remove("abort");
    drop(store);
    assert!(fixture.open().was_killed());
}

#[test]
fn tables_that_apache_saves_under_a_running_broker_are_written_again() {
    for stops in [false, true] {
        let (fixture, store) = with_topic();
        store.checkpoint().unwrap();
        let ours = fixture.files("config");
        fixture.write("config/consumerOffset.json", NO_OFFSETS);
        fixture.patch("checkpoint", 40, &i64::MAX.to_be_bytes());
        fixture.remove("abort");

        if stops { store.close() } else { store.maintain(NOW + 1000) }.unwrap();
        assert!(fixture.files("config") == ours);
        assert_eq!((fixture.path("abort").exists(), &fixture.read("checkpoint")[40..48]), (!stops, &[0; 8][..]));
    }
}
