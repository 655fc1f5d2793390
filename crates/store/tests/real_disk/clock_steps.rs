//! Delays and retention go by the time that has passed, whatever the wall clock is set to.

use sprocket_protocol::{Millis, QueueOffset};
use sprocket_store::Expiry;

use crate::fixture::{Fixture, numbers};

const HOUR: Millis = 3_600_000;
const YEAR: Millis = 365 * 24 * HOUR;

fn wait(store: &mut Fixture, time: Millis) {
    store.advance_to(store.now + time);
}

fn expire_older_than(store: &Fixture, age: Millis) -> u64 {
    store.expire(Expiry { stored_before: Some(store.now - age), ..Expiry::default() }, store.now).unwrap()
}

#[test]
fn a_delay_is_neither_stalled_nor_hastened_by_a_step() {
    for step in [-HOUR, HOUR, -YEAR, YEAR] {
        let mut store = Fixture::new();
        store.delay("0", 1);
        store.delay("long", 2);
        store.step_clock(step);
        numbers(1..21).iter().for_each(|body| store.delay(body, 1));
        wait(&mut store, 1000);
        assert_eq!(store.bodies("T"), [""; 0], "after a step of {step}");
        wait(&mut store, 1);
        assert_eq!(store.bodies("T"), numbers(0..21), "after a step of {step}");

        store.crash();
        store.expire_everything();
        wait(&mut store, HOUR - 1001);
        assert_eq!(store.bodies("T"), [""; 0], "after a step of {step}");
        wait(&mut store, 1);
        assert_eq!(store.bodies("T"), ["long"], "after a step of {step}");
    }
}

#[test]
fn a_clock_that_was_set_back_while_the_broker_was_down_stalls_nothing() {
    let mut store = Fixture::new();
    store.delay("before", 1);
    store.stop();
    store.now -= HOUR;
    store.open().unwrap();
    wait(&mut store, 0);
    store.delay("after", 1);
    wait(&mut store, 1001);
    assert_eq!(store.bodies("T"), ["before", "after"]);
}

#[test]
fn a_file_expires_by_its_true_age() {
    for step in [-YEAR, YEAR] {
        let mut store = Fixture::new();
        store.send_numbers(0..80);
        store.step_clock(step);
        wait(&mut store, 0);
        store.restart();
        wait(&mut store, HOUR);
        assert_eq!(expire_older_than(&store, HOUR), 0, "after a step of {step}");
        wait(&mut store, 1);
        assert_eq!(expire_older_than(&store, HOUR), 2, "after a step of {step}");
    }
}

#[test]
fn a_search_by_time_skips_nothing_that_came_after_a_step_back() {
    let mut store = Fixture::new();
    store.send_numbers(0..1);
    wait(&mut store, 10_000);
    store.send_numbers(1..2);
    store.step_clock(-HOUR);
    store.send_numbers(2..9);
    wait(&mut store, 0);
    assert_eq!(store.offset_at("T", 0, store.now - 5000).unwrap(), QueueOffset(1));
}
