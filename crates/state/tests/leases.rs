//! The interval map of leases against a map with an entry for each message.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sprocket_protocol::properties::{PropertiesBuf, SHARDING_KEY};
use sprocket_protocol::{Millis, QueueOffset};
use sprocket_state::{Change, Lease, MessageGroup, PopChange, PopStep, QueueLeases, ReceiptStatus, State, Turn};

/// The state, and what it should say.
#[derive(Clone)]
struct Pair {
    state: State,
    next: u64,
    pending: BTreeMap<u64, Lease>,
}

impl Pair {
    fn new() -> Self {
        let mut state = State::default();
        state.offsets.get_or_default(&"g".into(), &"t".into()).insert(0, QueueOffset(0));
        Self { state, next: 0, pending: BTreeMap::new() }
    }

    fn leases(&self) -> QueueLeases {
        self.state.leases_in("g", "t", 0).unwrap().into_owned()
    }

    /// Looks at `new` more messages, and then leases or finishes some. The change goes through its stored form.
    fn change(&mut self, new: u64, messages: impl IntoIterator<Item = (u64, Option<Lease>)>) {
        let mut change = PopChange::new(&"g".into(), &"t".into(), 0);
        change.steps.push(PopStep::Advance(QueueOffset(self.next)..QueueOffset(self.next + new)));
        self.next += new;
        for (offset, lease) in messages {
            match lease {
                Some(lease) => _ = (change.lease(QueueOffset(offset), lease), self.pending.insert(offset, lease)),
                None => _ = (change.finish(QueueOffset(offset)), self.pending.remove(&offset)),
            }
        }
        let Ok(Change::Pop(changes)) = Change::decode(&Change::Pop(vec![change]).encode()) else { panic!() };
        self.state.pop(&changes[0]);
    }

    fn some_pending(&self, skip: usize, count: usize, step: usize) -> Vec<(u64, Lease)> {
        let from = skip.checked_rem(self.pending.len()).unwrap_or(0);
        self.pending.iter().skip(from).step_by(step).take(count).map(|(offset, lease)| (*offset, *lease)).collect()
    }

    /// A message is due once no lease in its message group has time left.
    fn due(&self, now: Millis) -> BTreeSet<u64> {
        let held = self.pending.values().filter(|lease| lease.is_invisible(now));
        let held: BTreeSet<_> = held.map(|lease| lease.message_group).filter(|group| group.is_ordered()).collect();
        let is_due = |lease: &Lease| !lease.is_invisible(now) && !held.contains(&lease.message_group);
        self.pending.iter().filter(|(_, lease)| is_due(lease)).map(|(offset, _)| *offset).collect()
    }

    fn check(&self, earlier: &State, now: Millis) {
        let leases = self.leases();
        assert!(leases.iter().map(|(offset, lease)| (offset.0, lease)).eq(self.pending.clone()));
        assert_eq!([leases.pending(), self.state.leases.pending()], [self.pending.len() as u64; 2]);
        assert_eq!(self.state.offset("g", "t", 0).unwrap().0, self.pending.keys().copied().next().unwrap_or(self.next));
        assert_eq!(leases.due(now).map(|(offset, _)| offset.0).collect::<BTreeSet<_>>(), self.due(now));
        for offset in (0..=self.next).rev().step_by(7) {
            let expected = match self.pending.get(&offset) {
                Some(lease) if lease.popped_at == now => ReceiptStatus::Valid(*lease),
                None if offset < self.next => ReceiptStatus::Done,
                _ => ReceiptStatus::Stale,
            };
            assert_eq!(leases.status(QueueOffset(offset), now), expected);
        }

        // A snapshot is saved as the rows that changed, and an image whole. Neither has the indexes.
        let mut loaded = self.state.without_rows();
        let (empty, rows) = (State::default(), self.state.rows_changed_since(earlier));
        earlier.rows_changed_since(&empty).chain(rows).for_each(|row| loaded.put_row(through_json(&row)));
        for loaded in [loaded, through_json(&self.state)] {
            assert_eq!(loaded, self.state);
            assert!(loaded.leases_in("g", "t", 0).unwrap().due(now).eq(leases.due(now)));
        }
    }
}

fn through_json<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

fn message_group(key: u64) -> MessageGroup {
    MessageGroup::of(PropertiesBuf::default().with(SHARDING_KEY, key).view())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn runs_split_and_merge_without_changing_any_lease(
        steps in prop::collection::vec((0..3u8, 0..2000usize, prop_oneof![1..4usize, 1..600usize], 1..3usize, 0..8i64), 1..30),
    ) {
        let mut pair = Pair::new();
        for (now, (action, skip, count, step, invisible_for)) in (1..).zip(steps) {
            let (earlier, next) = (pair.state.clone(), pair.next);
            let again = |lease: Lease| Some(lease.delivered(now, now + invisible_for));
            let (first, some) = (again(Lease::waiting(MessageGroup::UNORDERED, 0)), pair.some_pending(skip, count, step));
            match action {
                0 => pair.change(count as u64, (next..next + count as u64).step_by(step).map(|offset| (offset, first))),
                1 => pair.change(0, some.into_iter().map(|(offset, lease)| (offset, again(lease)))),
                _ => pair.change(0, some.into_iter().map(|(offset, _)| (offset, None))),
            }
            pair.check(&earlier, now);
        }
    }

    #[test]
    fn a_message_group_is_delivered_in_order_to_one_consumer_at_a_time(
        keys in prop::collection::vec(0..5u64, 200),
        steps in prop::collection::vec((0..3u8, 0..50usize, 1..9usize, 0..6i64), 1..80),
    ) {
        let (mut pair, group_of) = (Pair::new(), |offset: u64| message_group(keys[offset as usize]));
        for (now, (action, skip, count, invisible_for)) in (1..).zip(steps) {
            let (earlier, before, next) = (pair.state.clone(), pair.pending.clone(), pair.next);
            let deliver = |lease: Lease| Some(lease.delivered(now, now + invisible_for));
            match action {
                0 => {
                    let turns = pair.leases().take_in_order((next..200).take(20).map(group_of), count);
                    pair.change(turns.len() as u64, (next..).zip(turns).map(|(offset, turn)| match turn {
                        Turn::Deliver(group) => (offset, deliver(Lease::waiting(group, now))),
                        Turn::Wait(group) => (offset, Some(Lease::waiting(group, now))),
                    }));
                }
                1 => pair.change(0, pair.leases().due(now).take(count).map(|(at, lease)| (at.0, deliver(lease)))),
                _ => {
                    let delivered = pair.some_pending(skip, count, 1).into_iter().filter(|(_, lease)| !lease.is_waiting());
                    pair.change(0, delivered.map(|(offset, _)| (offset, None)));
                }
            }
            for (offset, lease) in pair.pending.iter().filter(|(_, lease)| lease.popped_at == now) {
                let is_of_group = |other: &&Lease| other.message_group == lease.message_group;
                prop_assert!(!before.values().filter(is_of_group).any(|other| other.is_invisible(now)));
                let earlier = pair.pending.range(..offset).map(|(_, other)| other);
                prop_assert!(earlier.filter(is_of_group).all(|other| other.popped_at == now));
            }
            pair.check(&earlier, now);
        }
    }
}

#[test]
fn after_a_lost_record_the_next_ones_skip_no_message() {
    let (mut pair, lease) = (Pair::new(), Lease::waiting(MessageGroup::UNORDERED, 0).delivered(1, 9));
    pair.change(2, [(0, Some(lease)), (1, Some(lease))]);
    let mut after_gap = PopChange::new(&"g".into(), &"t".into(), 0);
    after_gap.steps.push(PopStep::Advance(QueueOffset(4)..QueueOffset(6)));
    after_gap.lease(QueueOffset(5), lease);
    pair.state.pop(&after_gap);
    assert_eq!((pair.leases().next().0, pair.leases().pending()), (2, 2));
}

#[test]
fn the_stored_form_of_a_change_stays_as_it_is() {
    let mut change = PopChange::new(&"g".into(), &"t".into(), 3);
    change.steps.push(PopStep::Advance(QueueOffset(4)..QueueOffset(6)));
    change.lease(QueueOffset(4), Lease::waiting(MessageGroup::WHOLE_QUEUE, 0).delivered(7, 9));
    change.finish(QueueOffset(2));
    let expected = [1, 1, 1, b'g', 1, b't', 3, 3, 0, 4, 6, 1, 4, 1, 14, 18, 1, 1, 0, 2, 2, 3];
    assert_eq!(Change::Pop(vec![change]).encode(), expected);
}
