//! Queries by key for a range of times, which skip along the index.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sprocket_protocol::properties::KEYS;
use sprocket_store::{Geometry, KeyQuery};

use crate::fixture::{Fixture, START, query};

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// In each burst the clock may jump, either way, and the key is in every message, in some or in none.
    #[test]
    fn a_query_finds_just_the_messages_of_its_times_however_the_clock_has_gone(
        bursts in prop::collection::vec((prop_oneof![4 => 0..3000i64, 1 => -4000..0i64], 1..150usize, prop::sample::select(vec![0, 1, 1, 3, 70])), 4..12),
        ranges in prop::collection::vec((-2000..30_000i64, 0..2500i64), 40),
    ) {
        let mut store = Fixture::with(|config| {
            config.log_file_size = 1 << 20;
            config.geometry = Geometry { entries_per_queue_file: 4096, index_slots: 5, index_entries: 700 };
        });
        let mut keyed = Vec::new();
        for (jump, length, every) in bursts {
            store.now += jump;
            for number in 1..=length {
                store.now += 30;
                let (body, has_key) = (keyed.len().to_string(), number.is_multiple_of(every));
                let placement = store.send_with("T", &body, KEYS, if has_key { "busy" } else { "other" });
                keyed.extend(has_key.then_some((placement.stored_at, body)));
            }
        }
        store.checkpoint().unwrap();
        for (from, length) in ranges {
            let times = START + from..=START + from + length;
            let expected: Vec<_> = keyed.iter().filter(|(at, _)| times.contains(at)).map(|(_, body)| body.clone()).collect();
            let found = store.find(KeyQuery { stored_within: times, max_messages: usize::MAX, ..query("T", "busy") });
            prop_assert_eq!(found, expected);
        }
    }
}
