//! Flipped bits and lost sectors, and the account of which records they have left whole somewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use sprocket_protocol::record::Record;

use crate::chance::{self, one_of, percent};
use crate::ledger::{Log, offset_of};
use crate::network::Node;
use crate::plan::LOG_DIRECTORY;
use crate::world::World;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Damage {
    FlippedBit,
    LostSector,
}

/// What takes records off a disk, other than replication.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LossCause {
    Damage,
    Restore,
    /// A power cut, the recovery after a crash, or a new disk.
    Crash,
    Expiry,
}

#[derive(Default)]
pub(crate) struct RecordLosses {
    /// The records that were damaged on some replica.
    damaged: BTreeSet<Vec<u8>>,
    /// Those that a restore took from one, or that a recovery cut off behind a damaged one.
    set_back: BTreeSet<Vec<u8>>,
    /// Those whose last whole copy a fault has taken.
    destroyed: BTreeSet<Vec<u8>>,
    /// Those that retention has deleted, which an older copy of that store has not even seen.
    expired: BTreeMap<Node, Vec<Vec<u8>>>,
    /// Whether a restore has brought back one that was destroyed. The others may have put padding in its place.
    pub(crate) has_revived_any: bool,
}

impl RecordLosses {
    pub(crate) fn has_damage(&self) -> bool {
        !self.damaged.is_empty()
    }

    pub(crate) fn has_damaged(&self, record: &[u8]) -> bool {
        self.damaged.contains(record)
    }

    pub(crate) fn has_destroyed_any(&self) -> bool {
        !self.damaged.is_disjoint(&self.destroyed)
    }

    /// Whether no replica could have saved it. A crash alone is no excuse: the ledger knows what one may cost.
    pub(crate) fn excuse(&self, record: &[u8]) -> bool {
        self.destroyed.contains(record) && (self.damaged.contains(record) || self.set_back.contains(record))
    }
}

fn log_of(world: &World, node: Node) -> Log {
    Log::on(&world.machines[node].disk(), u64::MAX)
}

/// Wherever they lie, behind damage too.
fn whole_records(log: &Log) -> impl Iterator<Item = &[u8]> {
    log.files.values().flat_map(|bytes| {
        let mut rest = &bytes[..];
        std::iter::from_fn(move || {
            while !rest.is_empty() {
                let record = Record::parse(rest).ok().filter(|record| Record::has_valid_crc(record.bytes));
                rest = &rest[record.map_or(1, |record| record.bytes.len())..];
                if let Some(record) = record {
                    return Some(record.bytes);
                }
            }
            None
        })
    })
}

/// Notes what `action` takes off a node's disk.
pub(crate) fn watch<T>(world: &World, node: Node, cause: LossCause, action: impl FnOnce() -> T) -> T {
    if !world.plan.damages_data {
        return action();
    }
    let (before, done) = (log_of(world, node), action());
    let after = log_of(world, node);
    if before != after {
        // A copy that is not finished cannot be elected, so it does not make up for an older one.
        let counts = |it: &Node| *it != node && !(cause == LossCause::Restore && world.machines[*it].is_incomplete());
        let others = Vec::from_iter((0..world.plan.replicas).filter(counts).map(|it| log_of(world, it)));
        let record_losses = &mut *world.record_losses.borrow_mut();
        let is_unrepaired = |record: &&Vec<u8>| record_losses.destroyed.contains(*record) && !before.has(record);
        let first_lost = record_losses.damaged.iter().filter(is_unrepaired).map(|record| offset_of(record)).min();
        let mut expired = Vec::new();
        if cause == LossCause::Restore {
            record_losses.has_revived_any |=
                record_losses.damaged.intersection(&record_losses.destroyed).any(|record| after.has(record));
            expired
                .extend(record_losses.expired.get(&node).into_iter().flatten().filter(|it| after.lacks(it)).cloned());
        }
        for record in whole_records(&before).filter(|it| !after.has(it)).chain(expired.iter().map(Vec::as_slice)) {
            match cause {
                LossCause::Damage => _ = record_losses.damaged.insert(record.to_vec()),
                LossCause::Restore => _ = record_losses.set_back.insert(record.to_vec()),
                // A record that no replica has, beyond the synced mark, cannot be told from a tear.
                LossCause::Crash if first_lost.is_some_and(|lost| lost < offset_of(record)) => {
                    record_losses.set_back.insert(record.to_vec());
                }
                LossCause::Expiry => record_losses.expired.entry(node).or_default().push(record.to_vec()),
                LossCause::Crash => {}
            }
            let is_wanted = cause != LossCause::Expiry || others.iter().any(|log| log.has_remains_of(record));
            if is_wanted && !others.iter().any(|log| log.has(record)) {
                record_losses.destroyed.insert(record.to_vec());
            }
        }
    }
    done
}

/// Damages the logs of several replicas at once, often near the same place, and often near the end.
pub(crate) fn strike(world: &World, damage: Damage) {
    let (reach, spread, share) = (one_of(&[600, 3000, 100_000]), one_of(&[1, 400, 2000, 100_000]), one_of(&[50, 100]));
    let from_end = chance::below(reach);
    for node in (0..world.plan.replicas).filter(|_| percent(share)) {
        for _ in 0..one_of(&[1, 1, 3]) {
            let log = log_of(world, node);
            let end = whole_records(&log).last().map_or(0, |last| offset_of(last) + last.len() as u64);
            let start = log.files.keys().next().map_or(end, |start| end.min(*start));
            if start < end {
                let at = end - 1 - (from_end + chance::below(spread)) % (end - start);
                let sector = one_of(&[64, 512]);
                let range = match damage {
                    Damage::FlippedBit => at..at + 1,
                    Damage::LostSector => at - at % sector..at - at % sector + sector,
                };
                corrupt(world, node, &log, range, damage);
            }
        }
    }
}

fn corrupt(world: &World, node: Node, log: &Log, range: Range<u64>, damage: Damage) {
    let others = Vec::from_iter((0..world.plan.replicas).filter(|it| *it != node).map(|it| log_of(world, it)));
    let is_hit =
        |record: &&[u8]| offset_of(record) < range.end && range.start < offset_of(record) + record.len() as u64;
    let takes_a_last_copy = whole_records(log).filter(is_hit).any(|record| !others.iter().any(|log| log.has(record)));
    // A replica set that has never had a second replica is a lone broker, which needs an operator for this.
    let has_company = others.iter().any(|log| whole_records(log).next().is_some());
    let Some((&file, _)) = log.files.range(..=range.start).next_back() else { return };
    if has_company && !(takes_a_last_copy && world.plan.spares_a_copy) {
        tracing::info!("node {node} has a {damage:?} at {range:?}");
        let (path, bit) = (Path::new(LOG_DIRECTORY).join(format!("{file:020}")), 1 << chance::below(8));
        let change = |byte: &mut u8| *byte = if matches!(damage, Damage::FlippedBit) { *byte ^ bit } else { 0 };
        let disk = world.machines[node].disk();
        watch(world, node, LossCause::Damage, || {
            disk.machine().corrupt(&path, range.start - file..range.end - file, change)
        });
        world.count("logs damaged", 1);
    }
}
