//! The copy-on-write maps against the standard library's.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::{LogOffset, Name};
use sprocket_state::{CowMap, GroupTopicMap, Topic, Topics};

/// Runs of keys to set or remove, long enough to grow a tree of three levels and to empty it again.
fn runs() -> impl Strategy<Value = Vec<(u16, u16, usize, Option<u8>)>> {
    let length = prop_oneof![1..4u16, 1..3000u16];
    prop::collection::vec((0..3000u16, length, 1..4usize, any::<Option<u8>>()), 1..14)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn copies_keep_their_contents_and_differ_by_what_was_changed(runs in runs()) {
        let (mut map, mut model) = (CowMap::new(), BTreeMap::new());
        let mut copies = vec![(map.clone(), model.clone())];
        for (from, length, step, value) in runs {
            // Every third run goes downwards and wraps around, so that first children get lower keys.
            for key in (0..length).step_by(step).map(|n| if step == 3 { (from + 3000 - n) % 3000 } else { (from + n) % 3000 }) {
                match value {
                    Some(value) => prop_assert_eq!(map.insert(key, value), model.insert(key, value)),
                    None => prop_assert_eq!(map.remove(&key), model.remove(&key)),
                }
            }
            prop_assert!(map.range(from..from + length).eq(model.range(from..from + length)));
            prop_assert!(map.iter().skip(from.into()).step_by(31 * step).eq(model.iter().skip(from.into()).step_by(31 * step)));
            copies.push((map.clone(), model.clone()));
        }
        for (copy, then) in &copies {
            prop_assert!(copy.iter().eq(then) && copy.len() == then.len());
            prop_assert!(then.iter().all(|(key, value)| copy.get(key) == Some(value)));
            let keys: BTreeSet<_> = then.keys().chain(model.keys()).collect();
            let expected = keys.into_iter().map(|key| (key, then.get(key), model.get(key))).filter(|(_, a, b)| a != b);
            prop_assert!(map.changes_since(copy).map(|change| (change.key, change.before, change.after)).eq(expected));
        }
    }

    #[test]
    fn a_topics_groups_are_those_that_have_a_value_for_it(
        steps in prop::collection::vec((0..8u8, 0..6u8, 0..6u8), 1..80),
    ) {
        let (mut map, mut model) = (GroupTopicMap::<u8>::default(), BTreeSet::new());
        for (action, group, topic) in steps {
            let (group, topic) = (Name::from(format!("G{group}")), Name::from("T".repeat(topic.into())));
            match action {
                0 => _ = (map.remove_group(&group), model.retain(|(other, _)| *other != group)),
                1 => _ = (map.remove_topic(&topic), model.retain(|(_, other)| *other != topic)),
                2 => _ = (map.set(&group, &topic, None), model.remove(&(group, topic.clone()))),
                _ => _ = (map.get_or_default(&group, &topic), model.insert((group, topic.clone()))),
            }
            prop_assert!(map.groups_in(&topic).eq(model.iter().filter(|pair| pair.1 == topic).map(|pair| &pair.0)));
            prop_assert!(map.entries().map(|(group, topic, _)| (group.clone(), topic.clone())).eq(model.clone()));
        }
        prop_assert_eq!(&serde_json::from_str::<GroupTopicMap<u8>>(&serde_json::to_string(&map)?)?, &map);
    }
}

thread_local!(static COMPARISONS: Cell<usize> = const { Cell::new(0) });

#[derive(Clone)]
struct Counted;

impl PartialEq for Counted {
    fn eq(&self, _: &Self) -> bool {
        COMPARISONS.set(COMPARISONS.get() + 1);
        true
    }
}

#[test]
fn a_difference_looks_only_at_the_neighbours_of_what_changed() {
    let before: CowMap<u32, Counted> = (0..50_000).map(|key| (2 * key, Counted)).collect();
    let mut after = before.clone();
    // Enough to split leaves in one place, and to merge leaves and branches in another.
    (0..100).for_each(|key| _ = after.insert(2 * key + 1, Counted));
    (20_000..21_000).for_each(|key| _ = after.remove(&(2 * key)));

    assert_eq!(after.changes_since(&before).count(), 1100);
    assert!(COMPARISONS.get() < 250, "{} values were compared", COMPARISONS.get());
}

#[test]
fn topics_are_found_by_hash_in_a_copy_and_in_what_it_was_copied_from() {
    let config = Arc::new(TopicConfig::default());
    let topic =
        |number| (Name::from(format!("T{number}")), Topic { config: config.clone(), created_at: LogOffset(number) });
    let before: Topics = (0..5000).map(topic).collect();
    let mut after = before.clone();
    (0..1000).for_each(|number| after.remove(&topic(number).0));
    (4000..9000).map(topic).for_each(|(name, topic)| after.insert(name, topic));

    for (number, (name, topic)) in (0..10_000).map(|number| (number, topic(number))) {
        assert_eq!(before.get(&name), (number < 5000).then_some(&topic));
        assert_eq!(after.get(&name), (1000..9000).contains(&number).then_some(&topic));
    }
    assert_eq!(after.len(), 8000);
}
