//! Power cuts while a slave starts over, takes a state transfer, copies, mirrors an Apache master, and is made the master.

use std::path::PathBuf;
use std::sync::Arc;

use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::names::{DELAY_TOPIC, TIMER_TOPIC};
use sprocket_protocol::properties::{KEYS, PropertiesBuf, REAL_QUEUE, REAL_TOPIC, TIMER_DUE};
use sprocket_protocol::record::{Message, Placement, Record, RecordCrc};
use sprocket_protocol::{LogOffset, QueueOffset};
use sprocket_simulation::disk::SimulatedDisk;
use sprocket_simulation::random::Random;
use sprocket_state::{Change, CommittedOffsets};
use sprocket_store::{Error, Expiry, Hole, MasterTables, Pull, ReadTier, Store, StoreConfig, StoreRole};
use sprocket_store_tools as tools;

use crate::harness::{FILE_SIZE, NOW, config};
use crate::procedures::until_power_cut;

pub(crate) fn open(disk: &SimulatedDisk, role: StoreRole) -> sprocket_store::Result<Store> {
    tools::open(Arc::new(disk.clone()), StoreConfig { role, ..config() }, NOW)
}

/// Appends to topic T, with a timer for it and a commit now and then.
fn work(store: &Store, random: &mut Random) {
    let mut sequencer = store.sequencer(NOW).unwrap();
    sequencer.change(&Change::PutTopic(TopicConfig::new("T", 1, 6))).unwrap();
    for _ in 0..40 + random.below(20) {
        let (body, properties) = (format!("{};", random.draw()).repeat(5), PropertiesBuf::default().with(KEYS, "key"));
        let message = Message { properties: properties.view(), ..Message::new("T", body.as_bytes()) };
        let offset = sequencer.append(&message).unwrap().queue_offset + 1;
        if random.percent(10) {
            let properties = properties.clone().with(REAL_TOPIC, "T").with(REAL_QUEUE, 0).with(TIMER_DUE, NOW + 1234);
            sequencer.append(&Message { topic: TIMER_TOPIC, properties: properties.view(), ..message }).unwrap();
            let progress = CommittedOffsets { group: "G".into(), topic: "T".into(), queues: [(0, offset)].into() };
            sequencer.change(&Change::Commit(vec![progress])).unwrap();
        }
    }
    drop(sequencer);
    store.publish(store.close_batch().unwrap().end);
}

/// A master whose first files may have expired.
fn master(disk: &SimulatedDisk, random: &mut Random, may_expire: bool) -> Store {
    let store = open(disk, StoreRole::Master).unwrap();
    work(&store, random);
    if may_expire && random.percent(70) {
        store.expire(Expiry { max_bytes: Some(FILE_SIZE), ..Expiry::default() }, NOW).unwrap();
    }
    work(&store, random);
    store
}

/// Copies all that the master has, in pieces that are cut anywhere. `synced` follows the slave's syncs.
fn copy(master: &Store, slave: &Store, random: &mut Random, synced: &mut LogOffset) -> sprocket_store::Result<()> {
    let (mut pending, mut next) = (Vec::new(), slave.marks().written);
    while next < master.marks().written {
        let piece = master.log_bytes(next..next + 1 + random.below(1500)).unwrap();
        next = next + piece.len() as u64;
        pending.extend(piece);
        pending.drain(..slave.copy(&pending)?);
        slave.publish(next);
        match random.below(10) {
            0 => slave.checkpoint()?,
            1 | 2 => *synced = slave.sync()?,
            _ => {}
        }
    }
    Ok(())
}

fn assert_same(master: &Store, slave: &Store) {
    let (start, end) = (master.marks().start, master.marks().written);
    assert!(slave.is_readable() && slave.log_bytes(start..end + 1).unwrap() == master.log_bytes(start..end).unwrap());
    assert_eq!(*slave.state(), *master.state());
    assert_eq!(slave.count_timers().unwrap(), master.count_timers().unwrap());
    for topic in ["T", TIMER_TOPIC, DELAY_TOPIC] {
        let bounds = master.bounds(topic, 0);
        assert_eq!(slave.bounds(topic, 0), bounds, "{topic}");
        let entries = |store: &Store| store.entries(topic, 0, bounds.start, 1000).unwrap();
        assert_eq!(entries(slave), entries(master), "{topic}");
    }
}

/// A state transfer holds whatever happens to its master.
pub(crate) fn give_state_transfer(disk: &SimulatedDisk, seed: u64) {
    let given = master(disk, &mut Random(seed), true).state_transfer().unwrap();
    disk.machine().cut_power();
    assert_eq!(open(disk, StoreRole::Master).unwrap().marks().written, given.at);
}

/// A slave with another replica set's log throws it away. Afterwards it has the one or the other, never a mixture.
pub(crate) fn start_over(disk: &SimulatedDisk, seed: u64) {
    let mut random = Random(seed);
    let old = master(disk, &mut random, true);
    old.close().unwrap();
    let old_lineage = old.log_summary();
    drop(old);
    let master = master(&SimulatedDisk::new(seed), &mut random, true);
    let seed = master.state_transfer().unwrap();
    work(&master, &mut random);

    let (start, mut synced, mut schedule) = (master.marks().start, LogOffset(0), Random(random.draw()));
    until_power_cut(disk, &mut random, || {
        let follow = |slave: Store| {
            slave.reset_and_install_state(seed.clone(), start)?;
            copy(&master, &slave, &mut schedule, &mut synced)
        };
        open(disk, StoreRole::Replica).and_then(follow).is_ok()
    });
    let slave = open(disk, StoreRole::Replica).unwrap();
    let found = slave.log_summary();
    assert!(found.end >= synced);
    if found.is_empty() || (found == old_lineage && synced == LogOffset(0)) {
        slave.reset_and_install_state(seed, start).unwrap();
    }
    copy(&master, &slave, &mut schedule, &mut synced).unwrap();
    assert_same(&master, &slave);
}

/// The master stands in for Apache's, whose state a slave has to ask for, and is then replaced by Sprocket.
pub(crate) fn mirror(disk: &SimulatedDisk, seed: u64) {
    let mut random = Random(seed);
    let master = master(&SimulatedDisk::new(seed), &mut random, false);
    let state = master.state().clone();
    let tables = MasterTables {
        topics: state.catalog().topic_table(),
        offsets: state.offset_table(),
        ..MasterTables::default()
    };
    let (mut synced, mut schedule) = (LogOffset(0), Random(random.draw()));
    until_power_cut(disk, &mut random, || {
        let follow = |slave: Store| {
            slave.mirror_afresh(LogOffset(0))?;
            copy(&master, &slave, &mut schedule, &mut synced)?;
            slave.mirror(tables.clone())
        };
        open(disk, StoreRole::Replica).and_then(follow).is_ok()
    });

    let slave = open(disk, StoreRole::Replica).unwrap();
    let kept = LogOffset(0)..slave.marks().written;
    assert!(kept.end >= synced);
    assert!(slave.log_bytes(kept.clone()).unwrap() == master.log_bytes(kept).unwrap(), "a torn record was kept");
    let committed = slave.state().offset("G", "T", 0);
    assert!(committed.is_none() || slave.marks().written == master.marks().written, "progress is ahead of the log");
    if slave.log_summary().is_empty() {
        slave.mirror_afresh(LogOffset(0)).unwrap();
    }
    copy(&master, &slave, &mut schedule, &mut synced).unwrap();
    slave.mirror(tables.clone()).unwrap();
    if random.percent(10) {
        // A topic is not dropped for being newer than the tables, but it is for having left them.
        for (asked_at, end) in [(LogOffset(0), master.bounds("T", 0).end), (slave.marks().written, QueueOffset(0))] {
            slave.mirror(MasterTables { asked_at, ..MasterTables::default() }).unwrap();
            assert_eq!(slave.bounds("T", 0).end, end);
        }
        return;
    }
    if random.percent(50) {
        slave.install_state(master.state_transfer().unwrap()).unwrap();
        work(&master, &mut random);
        copy(&master, &slave, &mut schedule, &mut synced).unwrap();
        return assert_same(&master, &slave);
    }
    slave.lead(None, NOW).unwrap();
    assert_eq!((slave.bounds("T", 0), slave.state().offsets.clone()), (master.bounds("T", 0), state.offsets));
    assert_eq!(slave.count_timers().unwrap(), master.count_timers().unwrap());
}

/// An epoch is durable before any slave can hear of it, and no snapshot passes what a failover could cut.
pub(crate) fn failover(disk: &SimulatedDisk, seed: u64) {
    let mut random = Random(seed);
    open(disk, StoreRole::Candidate).unwrap().lead(Some(1), NOW).unwrap();
    disk.machine().cut_power();
    let store = open(disk, StoreRole::Candidate).unwrap();
    assert_eq!((store.log_summary().log_end().epoch, store.is_readable()), (1, false));

    store.lead(Some(2), NOW).unwrap();
    work(&store, &mut random);
    store.checkpoint().unwrap();
    let (committed, bounds, snapshot) =
        (store.marks().written, store.bounds("T", 0), || disk.machine().peek("/store/sprocket/snapshot"));
    let before = snapshot();
    store.sequencer(NOW).unwrap().append(&Message::new("T", b"never confirmed")).unwrap();
    store.follow().unwrap();
    store.close().unwrap();
    assert!(before.is_some() && snapshot() == before);
    drop(store);

    until_power_cut(disk, &mut random, || {
        open(disk, StoreRole::Candidate).and_then(|store| store.truncate(committed, NOW)).is_ok()
    });
    let store = open(disk, StoreRole::Candidate).unwrap();
    store.truncate(committed, NOW).unwrap();
    store.publish(committed);
    assert_eq!((store.bounds("T", 0), store.is_readable()), (bounds, true));
    assert!(store.message_from("T", 0, QueueOffset(bounds.end.0)).unwrap().is_none());
}

/// A slave that has lost a log file, a block or a bit gets it from its master, and keeps it through a power cut.
pub(crate) fn repair(disk: &SimulatedDisk, seed: u64) {
    let mut random = Random(seed);
    let master = master(&SimulatedDisk::new(seed), &mut random, false);
    let slave = open(disk, StoreRole::Replica).unwrap();
    slave.reset_and_install_state(master.state_transfer().unwrap(), LogOffset(0)).unwrap();
    copy(&master, &slave, &mut random, &mut LogOffset(0)).unwrap();
    slave.close().unwrap();
    drop(slave);
    let (path, at) = (PathBuf::from(format!("/store/commitlog/{FILE_SIZE:020}")), random.below(FILE_SIZE / 2));
    match random.below(3) {
        0 => disk.machine().lose(&path),
        1 => disk.machine().break_block(&path, at),
        _ => disk.machine().corrupt(&path, at..at + 1, |byte| *byte ^= 1),
    }
    disk.machine().drop_clean_pages();

    let repair = || {
        let config = StoreConfig { role: StoreRole::Replica, ..config() };
        let slave = Store::open_for_repair(Arc::new(disk.clone()), config, LogOffset(FILE_SIZE), NOW)?.unwrap();
        while let Some(hole) = slave.confirm_hole(LogOffset(FILE_SIZE)..LogOffset(2 * FILE_SIZE))? {
            let chunk = master.read_chunk(hole.range.start, 1000).unwrap();
            assert!(slave.repair_hole(&hole, &chunk, chunk.end())? > hole.range.start);
        }
        sprocket_store::Result::<()>::Ok(())
    };
    if !until_power_cut(disk, &mut random, || repair().is_ok()) {
        repair().unwrap();
        disk.machine().cut_power();
    }
    assert_same(&master, &open(disk, StoreRole::Replica).unwrap());
}

/// A copy of a master, with a block in its second file that the device cannot read.
fn with_unreadable_block(disk: &SimulatedDisk) -> (Store, Store) {
    let master = master(&SimulatedDisk::new(1), &mut Random(1), false);
    let slave = open(disk, StoreRole::Replica).unwrap();
    slave.reset_and_install_state(master.state_transfer().unwrap(), LogOffset(0)).unwrap();
    slave.copy(&master.log_bytes(LogOffset(0)..master.marks().written).unwrap()).unwrap();
    slave.sync().unwrap();
    disk.machine().break_block(format!("/store/commitlog/{FILE_SIZE:020}"), 2048);
    disk.machine().drop_clean_pages();
    (master, slave)
}

#[test]
fn a_recovery_that_cannot_read_a_block_names_the_record_for_repair() {
    let disk = SimulatedDisk::new(2);
    drop(with_unreadable_block(&disk));
    let failure = open(&disk, StoreRole::Replica).err();
    let Some(Error::DamagedLog { offset, .. }) = failure else { panic!("{failure:?}") };
    assert!((1700..=2048).contains(&(offset.0 - FILE_SIZE)), "{offset}");
}

#[test]
fn records_that_cannot_be_read_and_that_nobody_has_cost_only_themselves() {
    let (master, slave) = with_unreadable_block(&SimulatedDisk::new(2));
    let hole = slave.confirm_hole(LogOffset(0)..slave.marks().written).unwrap().unwrap();
    assert!(slave.give_up_hole(&hole, hole.range.end, NOW).unwrap());
    slave.check_log(LogOffset(0)..slave.marks().written).unwrap();
    slave.publish(slave.marks().written);
    let places = |store: &Store| {
        let pull =
            Pull { topic: "T", queue: 0, from: QueueOffset(0), max_messages: 500, max_bytes: 1 << 20, filter: None };
        let records = store.read(&pull, ReadTier::Disk).unwrap().unwrap().records;
        Vec::from_iter(records.iter().map(|bytes| Record::parse(bytes).unwrap().placement.log_offset))
    };
    let spared = Vec::from_iter(places(&master).into_iter().filter(|offset| !hole.range.contains(offset)));
    assert_eq!(places(&slave), spared);
}

#[test]
fn a_boundary_of_a_diverged_log_leaves_no_piece_of_a_hole_that_is_too_short_to_pad() {
    for boundary in [|hole: &Hole| hole.range.start + 5, |hole: &Hole| LogOffset(hole.range.end.0 - 5)] {
        let (disk, start) = (SimulatedDisk::new(2), LogOffset(0));
        let store = master(&disk, &mut Random(1), false);
        store.sync().unwrap();
        disk.machine().corrupt(format!("/store/commitlog/{FILE_SIZE:020}").as_ref(), 90..91, |byte| *byte ^= 1);
        disk.machine().drop_clean_pages();
        let hole = store.confirm_hole(start..store.marks().written).unwrap().unwrap();
        assert!(store.give_up_hole(&hole, boundary(&hole), NOW).unwrap());
        assert_eq!(store.damage().lost, [hole.range]);
        store.check_log(start..store.marks().written).unwrap();
    }
}

#[test]
fn a_slave_whose_log_ends_before_its_state_transfer_can_lead_with_the_state_of_that_log() {
    let master = master(&SimulatedDisk::new(1), &mut Random(1), false);
    let state = master.state().clone();
    let (end, bounds) = (master.marks().written, master.bounds("T", 0));
    work(&master, &mut Random(2));
    let slave = open(&SimulatedDisk::new(2), StoreRole::Candidate).unwrap();
    slave.reset_and_install_state(master.state_transfer().unwrap(), LogOffset(0)).unwrap();
    slave.copy(&master.log_bytes(LogOffset(0)..end).unwrap()).unwrap();
    assert_ne!(*slave.state(), state);

    slave.abandon_state_transfer(NOW).unwrap();
    assert_eq!(*slave.state(), state);
    slave.lead(Some(1), NOW).unwrap();
    assert_eq!(slave.sequencer(NOW).unwrap().append(&Message::new("T", b"next")).unwrap().queue_offset, bounds.end);
}

#[test]
fn a_state_transfer_is_kept_if_the_log_has_no_state_to_go_back_to() {
    let master = master(&SimulatedDisk::new(1), &mut Random(1), false);
    let (disk, start) = (SimulatedDisk::new(2), LogOffset(FILE_SIZE));
    let slave = open(&disk, StoreRole::Candidate).unwrap();
    slave.reset_and_install_state(master.state_transfer().unwrap(), start).unwrap();
    slave.copy(&master.log_bytes(start..start + FILE_SIZE).unwrap()).unwrap();
    assert!(matches!(slave.abandon_state_transfer(NOW), Err(Error::UnfinishedCopy { .. })));
    drop(slave);

    let slave = open(&disk, StoreRole::Candidate).unwrap();
    assert_eq!(slave.log_summary().transferred_state_at, Some(master.marks().written));
}

#[test]
fn no_seed_or_record_takes_a_queue_out_of_reach() {
    let (master, far) = (master(&SimulatedDisk::new(1), &mut Random(1), false), 1_u64 << 62);
    let mut seed = serde_json::to_value(master.state_transfer().unwrap()).unwrap();
    seed["image"]["queue_ends"]["T"] = serde_json::json!({ "0": far, "1": far });
    let slave = open(&SimulatedDisk::new(2), StoreRole::Replica).unwrap();
    slave.reset_and_install_state(serde_json::from_value(seed).unwrap(), LogOffset(0)).unwrap();
    copy(&master, &slave, &mut Random(1), &mut LogOffset(0)).unwrap();
    slave.checkpoint().unwrap();
    assert_eq!((slave.bounds("T", 0).end, slave.bounds("T", 1).end), (master.bounds("T", 0).end, QueueOffset(0)));

    let placement = Placement { log_offset: slave.marks().written, queue_offset: QueueOffset(far), stored_at: NOW };
    let mut record = Vec::new();
    Message { queue: 1, ..Message::new("T", b"") }.encode(placement, RecordCrc::Present, &mut record);
    assert!(slave.copy(&record).unwrap_err().to_string().contains("far beyond its queue's end"));
}
