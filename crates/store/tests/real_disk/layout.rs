//! The bytes that Apache's broker expects, written out by hand.

use sprocket_protocol::properties::{KEYS, Properties, TAGS};
use sprocket_protocol::record::Message;
use sprocket_protocol::{JavaHash, checksum};

use crate::fixture::{FILE_SIZE, Fixture, START};

const FIRST: &str = "00000000000000000000";

fn int(value: impl TryInto<u32, Error: std::fmt::Debug>) -> Vec<u8> {
    value.try_into().unwrap().to_be_bytes().to_vec()
}

fn long(value: impl TryInto<u64, Error: std::fmt::Debug>) -> Vec<u8> {
    value.try_into().unwrap().to_be_bytes().to_vec()
}

#[test]
fn a_record_has_apaches_fields_and_ends_in_its_checksum() {
    let store = Fixture::new();
    let placement = store.append(Message {
        queue: 3,
        flag: 7,
        born_at: 5,
        born_on: "10.0.0.1:80".parse().unwrap(),
        stored_on: "10.0.0.2:10911".parse().unwrap(),
        reconsume_times: 2,
        properties: Properties("a\u{1}b"),
        ..Message::new("T", b"123456789")
    });
    let at = placement.log_offset.0 as usize;
    let mut expected = [
        [int(125), int(0xDAA3_20A7_u32), int(0x4BF4_3926), int(3), int(7), long(0), long(at), int(0)].concat(),
        [long(5), vec![10, 0, 0, 1], int(80), long(START), vec![10, 0, 0, 2], int(10911), int(2), long(0)].concat(),
        [int(9), b"123456789\x01T\x00\x18a\x01b\x02".to_vec()].concat(),
    ]
    .concat();
    let digits: String = format!("{:010}", checksum(&expected)).chars().rev().collect();
    expected.extend(format!("__CRC32#\u{1}{digits}\u{2}").bytes());
    expected.resize(FILE_SIZE as usize - at, 0);
    assert_eq!(store.bytes(&format!("commitlog/{FIRST}"))[at..], expected);
}

#[test]
fn a_record_that_leaves_no_room_for_a_blank_opens_the_next_file() {
    for (spare, rolls) in [(8, false), (7, true)] {
        let mut store = Fixture::new();
        let end = store.marks().written.0;
        let placed = store.send("T", &"x".repeat((FILE_SIZE - end - 112 - spare) as usize)).log_offset.0;
        assert_eq!(placed, if rolls { FILE_SIZE } else { end });
        store.send("T", "y");
        store.restart();

        let blank = if rolls { end } else { FILE_SIZE - 8 };
        let bytes = store.bytes(&format!("commitlog/{FIRST}"));
        assert_eq!(bytes[blank as usize..][..8], [int(FILE_SIZE - blank), int(0xCBD4_3194_u32)].concat());
        assert_eq!(store.names("commitlog"), [FIRST, "00000000000000004096"]);
        assert_eq!(store.bytes("commitlog/00000000000000004096").len() as u64, FILE_SIZE);
    }
}

#[test]
fn queue_files_hold_offset_size_and_tag_hash_and_are_named_after_their_first_byte() {
    let mut store = Fixture::new();
    let placements: Vec<_> = (0..9).map(|_| store.send_with("T", "a", TAGS, "TagA")).collect();
    store.stop();
    assert_eq!(store.names("consumequeue/T/0"), [FIRST, "00000000000000000160"]);
    // Apache takes a tag's hash from the lower half of its field, and a negative field for an address.
    let (place, hash) = ([long(placements[8].log_offset.0), int(123)].concat(), int(2_598_919));
    let sum = int(checksum(&[place.clone(), hash.clone()].concat()) / 4 + 0x4000_0000);
    let expected = [place, sum, hash, vec![0; 140]].concat();
    assert_eq!(store.bytes("consumequeue/T/0/00000000000000000160"), expected);
}

#[test]
fn an_index_file_holds_a_header_slots_and_chained_entries() {
    let mut store = Fixture::new();
    let first = store.send_with("T", "a", KEYS, "k").log_offset.0;
    store.now += 2500;
    let second = store.send_with("T", "b", KEYS, "k").log_offset.0;
    store.stop();

    let hash = JavaHash::of("T#k").0;
    let mut expected = [long(START), long(START + 2500), long(first), long(second), int(1), int(3)].concat();
    expected.extend((0..7).flat_map(|slot| int(if slot == hash % 7 { 2 } else { 0 })));
    expected.extend([vec![0; 20], int(hash), long(first), int(0), int(0)].concat());
    expected.extend([int(hash), long(second), int(2), int(1), vec![0; 17 * 20]].concat());
    let [name] = &store.names("index")[..] else { panic!("one index file is expected") };
    assert!(name.len() == 17 && name.starts_with("2023111"), "{name}");
    assert_eq!(store.bytes(&format!("index/{name}")), expected);
}

#[test]
fn a_clean_stop_leaves_apaches_checkpoint_and_tables_and_no_abort_file() {
    let mut store = Fixture::new();
    store.send_with("T", "a", KEYS, "k");
    store.delay("d", 1);
    store.advance_to(START + 2000);
    store.commit("G", 1);
    assert!(store.path("abort").exists());
    store.stop();

    assert!(!store.path("abort").exists());
    assert_eq!(store.bytes("checkpoint"), [long(START + 2000).repeat(3), vec![0; 4072]].concat());
    let json = |name: &str| serde_json::from_slice::<serde_json::Value>(&store.bytes(name)).unwrap();
    assert_eq!(json("config/topics.json")["topicConfigTable"]["T"]["writeQueueNums"], 4);
    assert_eq!(json("config/consumerOffset.json")["offsetTable"]["T@G"]["0"], 1);
    assert_eq!(json("config/delayOffset.json")["offsetTable"]["1"], 1);
}

#[test]
fn other_users_cannot_read_the_messages() {
    use std::os::unix::fs::PermissionsExt;
    let store = Fixture::new();
    assert_eq!(store.path(&format!("commitlog/{FIRST}")).metadata().unwrap().permissions().mode() & 0o007, 0);
}
