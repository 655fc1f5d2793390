//! Another program removes or replaces files that the broker has open.

use std::fs;
use std::sync::Arc;

use sprocket_store::disk::OsDisk;
use sprocket_store::{Error, Store};

use crate::fixture::{FILE_SIZE, Fixture, START, numbers};

/// A store that has made its second log file, and not yet written to it. Returns how many messages it has.
fn near_a_files_end() -> (Fixture, u64) {
    let (store, mut sent) = (Fixture::new(), 0);
    while store.names("commitlog").len() == 1 {
        store.send_numbers(sent..sent + 1);
        sent += 1;
    }
    assert!(store.marks().written.0 < FILE_SIZE);
    (store, sent)
}

/// Apache's broker does this when it is started by mistake, before it finds the store locked.
#[test]
fn nothing_is_written_into_a_next_file_that_was_removed() {
    let (mut store, sent) = near_a_files_end();
    fs::remove_file(store.path("commitlog/00000000000000004096")).unwrap();
    store.send_numbers(sent..sent + 20);
    store.crash();
    assert_eq!(store.bodies("T"), numbers(0..sent + 20));
}

#[test]
fn a_removed_or_replaced_file_is_put_back_by_the_next_sync_or_upkeep() {
    let notices: [fn(&Fixture); 2] = [|store| _ = store.sync().unwrap(), |store| store.maintain(START).unwrap()];
    for (notice, name) in notices.into_iter().flat_map(|notice| [(notice, 0), (notice, FILE_SIZE)]) {
        for is_replaced in [false, true] {
            let (mut store, sent) = near_a_files_end();
            store.send_numbers(sent..sent + 10);
            store.sync().unwrap();
            let path = store.path(&format!("commitlog/{name:020}"));
            fs::remove_file(&path).unwrap();
            if is_replaced {
                fs::write(&path, [0; FILE_SIZE as usize]).unwrap();
            }
            store.send_numbers(sent + 10..sent + 12);
            assert_eq!(store.bodies("T"), numbers(0..sent + 12));
            // A sync answers for what it covers, and leaves older files to the upkeep.
            notice(&store);
            if name == 0 {
                store.maintain(START).unwrap();
            }
            store.send_numbers(sent + 12..sent + 14);
            store.always(|store| assert_eq!(store.bodies("T"), numbers(0..sent + 14)));
        }
    }
}

#[test]
fn the_last_file_is_put_back_although_nothing_was_written_since_the_start() {
    let mut store = Fixture::new();
    store.send_numbers(0..3);
    store.restart();
    fs::remove_file(store.path("commitlog/00000000000000000000")).unwrap();
    store.send_numbers(3..5);
    store.restart();
    assert_eq!(store.bodies("T"), numbers(0..5));
}

#[test]
fn removing_the_lock_lets_no_second_broker_in() {
    let store = Fixture::new();
    fs::remove_file(store.path("lock")).unwrap();
    store.maintain(START).unwrap();
    assert!(matches!(Store::open(Arc::new(OsDisk), store.config.clone(), START), Err(Error::Locked { .. })));
    assert_eq!(store.bytes("lock"), b"sprk");

    // One that was quicker has the store to itself.
    fs::remove_file(store.path("lock")).unwrap();
    let _second = Store::open(Arc::new(OsDisk), store.config.clone(), START).unwrap();
    assert!(store.maintain(START).is_err() && store.sequencer(START).is_err());
}
