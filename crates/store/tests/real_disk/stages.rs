//! Messages that are encoded before they get their places.

use std::fs;
use std::net::{Ipv6Addr, SocketAddr};

use sprocket_protocol::names::{HALF_TOPIC, STATE_TOPIC};
use sprocket_protocol::properties::{KEYS, PropertiesBuf, TAGS, UNIQUE_KEY};
use sprocket_protocol::record::{Message, Placement, flags};
use sprocket_state::Change;
use sprocket_store::{Draft, Error, Result, Stage, Store};

use crate::fixture::{FILE_SIZE, Fixture, START, numbers, query};

pub(crate) fn stage(store: &Store, groups: &[&[Message<'_>]]) -> Stage {
    let mut stage = Stage::default();
    groups.iter().for_each(|group| add(store, &mut stage, group).unwrap());
    stage
}

fn add(store: &Store, stage: &mut Stage, group: &[Message<'_>]) -> Result<()> {
    store.stage(stage, &Vec::from_iter(group.iter().copied().map(Draft::from)))
}

fn append(store: &Store, stage: &mut Stage, now: i64) -> Vec<Result<Vec<Placement>>> {
    let mut outcomes = Vec::new();
    store.append_staged(stage, || now).unwrap();
    stage.drain(|outcome| outcomes.push(outcome.map(<[_]>::to_vec)));
    outcomes
}

#[test]
fn staged_messages_give_the_same_log_queue_and_index_as_those_appended_directly() {
    let properties = PropertiesBuf::default().with(UNIQUE_KEY, "id").with(KEYS, "a b").with(TAGS, "red");
    let (plain, wide) = (Message::new("T", &[b'x'; 300]), SocketAddr::from((Ipv6Addr::LOCALHOST, 1)));
    let kinds = [
        plain,
        Message { born_on: wide, ..plain },
        Message { stored_on: wide, system_flags: flags::PREPARED, ..plain },
        Message { properties: properties.view(), ..plain },
    ];
    for append_record_crc in [true, false] {
        let [direct, staged] = [(); 2].map(|()| Fixture::with(|config| config.append_record_crc = append_record_crc));
        let (messages, mut stage) = (kinds.repeat(8), Stage::default());
        let expected = Vec::from_iter(messages.iter().map(|message| direct.append(*message)));
        messages.iter().for_each(|message| add(&staged, &mut stage, &[*message]).unwrap());
        assert_eq!(Vec::from_iter(append(&staged, &mut stage, START).into_iter().flat_map(Result::unwrap)), expected);
        staged.flush();

        let contents = |store: &Fixture| {
            let files =
                (0..4).map(|file| fs::read(store.path(&format!("commitlog/{:020}", file * FILE_SIZE))).unwrap());
            (Vec::from_iter(files), store.entries("T", 0, Default::default(), 99).unwrap(), store.find(query("T", "b")))
        };
        assert!(contents(&staged) == contents(&direct));
        assert_eq!(staged.find(query("T", "id")).len(), 8);
    }
}

#[test]
fn a_group_goes_into_one_file_whole_or_is_refused_whole() {
    let (store, item) = (Fixture::new(), Message::new("T", &[b'y'; 500]));
    store.send("T", &"x".repeat(3000));
    let mut stage = Stage::default();
    assert!(matches!(add(&store, &mut stage, &[item; 9]), Err(Error::TooLarge { .. })));
    for topic in [STATE_TOPIC, HALF_TOPIC] {
        assert!(matches!(add(&store, &mut stage, &[Message::new(topic, b"a")]), Err(Error::NoTopic(_))));
    }
    add(&store, &mut stage, &[item; 3]).unwrap();
    let first = append(&store, &mut stage, START).remove(0).unwrap()[0];
    assert_eq!((first.log_offset.0, first.queue_offset.0), (FILE_SIZE, 1));
}

#[test]
fn a_topic_that_is_missing_or_is_deleted_after_staging_fails_only_its_own_groups() {
    let mut store = Fixture::new();
    store.create("Gone");
    for (topic, is_deleted) in [("Never", false), ("Gone", true)] {
        let mut stage =
            stage(&store, &[&[Message::new("T", b"a")], &[Message::new(topic, b"b")], &[Message::new("T", b"c")]]);
        if is_deleted {
            store.change(Change::DeleteTopic(topic.into()));
        }
        assert!(matches!(&append(&store, &mut stage, START)[..], [Ok(_), Err(Error::NoTopic(_)), Ok(_)]));
    }
    store.flush();
    store.always(|store| assert_eq!(store.bodies("T"), ["a", "c", "a", "c"]));
}

#[test]
fn one_write_takes_many_stages_and_the_records_between_them() {
    let mut store = Fixture::with(|config| config.log_file_size = 1 << 20);
    let mut stages = [(); 3].map(|()| Stage::default());
    for (index, body) in numbers(0..100).iter().enumerate() {
        let message = Message::new("T", body.as_bytes());
        match stages.get_mut(index % 4) {
            Some(stage) => _ = (add(&store, stage, &[message]).unwrap(), append(&store, stage, START)),
            None => _ = store.sequencer(START).unwrap().append(&message).unwrap(),
        }
    }
    store.flush();
    store.always(|store| assert_eq!(store.bodies("T"), numbers(0..100)));
}

#[test]
fn a_thread_that_read_the_clock_earlier_stores_no_earlier_time_unless_the_clock_was_set() {
    let store = Fixture::new();
    let stored_at =
        |now| append(&store, &mut stage(&store, &[&[Message::new("T", b"a")]]), now).remove(0).unwrap()[0].stored_at;
    assert_eq!([10, 7, 11, -5000].map(|after| stored_at(START + after) - START), [10, 10, 11, -5000]);
}

#[test]
fn preparing_writes_changes_no_record_and_no_file() {
    const ODD_SIZE: u64 = (2 << 20) + 12_345;
    let mut store = Fixture::with(|config| config.log_file_size = ODD_SIZE);
    let bodies = Vec::from_iter(numbers(100..400).iter().map(|number| number.repeat(6000)));
    for body in &bodies {
        store.send("T", body);
        store.prepare_writes();
    }
    assert_eq!(fs::metadata(store.path(&format!("commitlog/{:020}", 0))).unwrap().len(), ODD_SIZE);
    store.always(|store| assert!(store.bodies("T") == bodies));
}
