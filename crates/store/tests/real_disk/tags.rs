//! Searching a topic's queues by tag.

use sprocket_protocol::Millis;
use sprocket_protocol::properties::{PropertiesBuf, TAGS};
use sprocket_protocol::record::Message;
use sprocket_store::TagQuery;

use crate::fixture::{Fixture, START, text};

fn search(store: &Fixture, tag: &str, max_messages: usize, max_entries: u64) -> Option<Vec<String>> {
    let stored_within = 0..=Millis::MAX;
    let query = TagQuery { topic: "T", tag, stored_within, max_messages, max_bytes: usize::MAX, max_entries };
    store.find_by_tag(&query).unwrap().map(|found| found.iter().map(|message| text(&message.record())).collect())
}

#[test]
fn a_search_goes_back_only_as_far_as_it_must_and_gives_up_at_its_bound() {
    let mut store = Fixture::with(|config| config.geometry.entries_per_queue_file = 700);
    for number in 0..5000 {
        let tag = if [0, 1, 4990].contains(&number) { "rare" } else { "common" };
        let (body, properties) = (number.to_string(), PropertiesBuf::default().with(TAGS, tag));
        let message =
            Message { queue: number % 2, properties: properties.view(), ..Message::new("T", body.as_bytes()) };
        store.sequencer(START).unwrap().append(&message).unwrap();
    }
    store.flush();
    store.always(|store| {
        assert_eq!(search(store, "rare", 9, 10_000).unwrap(), ["0", "1", "4990"]);
        assert_eq!(search(store, "rare", 1, 3000).unwrap(), ["4990"]);
        assert_eq!(search(store, "rare", 9, 3000), None);
        assert_eq!(search(store, "common", 3, 10_000).unwrap(), ["4997", "4998", "4999"]);
    });
    store.expire_everything();
    assert_eq!(search(&store, "rare", 9, 10_000).unwrap(), [""; 0]);
}
