//! `sprocket store verify`, `dump` and `repair`, as an operator runs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use sprocket_protocol::bodies::TopicConfig;
use sprocket_protocol::properties::{PropertiesBuf, TAGS};
use sprocket_protocol::record::Message;
use sprocket_state::Change;
use sprocket_store::disk::OsDisk;
use sprocket_store::{Geometry, Store, StoreConfig};
use tempfile::TempDir;

const FIRST_LOG_FILE: &str = "00000000000000000000";

struct Fixture {
    config: StoreConfig,
    /// Of the topic `Orders`, which has them in queues 0 and 1 by turns.
    log_offsets: Vec<u64>,
    directory: TempDir,
}

struct Outcome {
    code: i32,
    out: String,
    errors: String,
}

impl Fixture {
    fn new(bodies: &[&[u8]]) -> Self {
        Self::with_log_in(None, bodies)
    }

    fn with_log_in(log: Option<&str>, bodies: &[&[u8]]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = StoreConfig {
            log_directory: log.map(|log| directory.path().join(log)),
            log_file_size: 8192,
            geometry: Geometry { entries_per_queue_file: 10, index_slots: 10, index_entries: 10 },
            ..StoreConfig::new(directory.path().join("store"))
        };
        let store = Store::open(Arc::new(OsDisk), config.clone(), 0).unwrap();
        let mut sequencer = store.sequencer(1_700_000_000_000).unwrap();
        sequencer.change(&Change::PutTopic(TopicConfig::new("Orders", 2, 6))).unwrap();
        let properties = PropertiesBuf::default().with(TAGS, "paid");
        let append = |(number, body): (u32, &&[u8])| {
            let message = Message { queue: number % 2, properties: properties.view(), ..Message::new("Orders", body) };
            sequencer.append(&message).unwrap().log_offset.0
        };
        let log_offsets = (0..).zip(bodies).map(append).collect();
        drop(sequencer);
        store.close().unwrap();
        Self { config, log_offsets, directory }
    }

    fn log_file(&self) -> PathBuf {
        self.config.root.join("commitlog").join(FIRST_LOG_FILE)
    }

    fn damage(&self, message: usize) {
        let mut log = fs::read(self.log_file()).unwrap();
        log[self.log_offsets[message] as usize + 88] ^= 1;
        fs::write(self.log_file(), log).unwrap();
    }

    fn run(&self, command: &str, options: &[&str]) -> Outcome {
        run(command, &self.config.root, options)
    }
}

fn run(command: &str, directory: &Path, options: &[&str]) -> Outcome {
    let mut sprocket = Command::new(env!("CARGO_BIN_EXE_sprocket"));
    let output = sprocket.args(["store", command]).arg(directory).args(options).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: output.status.code().unwrap(), out, errors }
}

impl Outcome {
    fn json_lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

#[test]
fn verify_names_the_damage_and_fails_until_repair_has_run() {
    let store = Fixture::new(&[b"a", b"b", b"c", b"d"]);
    let sound = store.run("verify", &[]);
    assert_eq!((sound.code, sound.errors.as_str()), (0, ""));
    assert!(sound.out.starts_with("sound: 6 good records"));

    store.damage(2);
    let (first, last) = (store.log_offsets[2], store.log_offsets[3] - 1);
    let findings = format!(
        "hole: {}: log offsets {first} to {last}: the record fails its checksum\nlost: topic Orders, queue 0, offset 1\n",
        store.log_file().display()
    );
    let damaged = store.run("verify", &[]);
    assert_eq!(damaged.code, 1);
    assert!(damaged.out.starts_with(&format!("{findings}damaged: 5 good records")), "{}", damaged.out);
    assert!(damaged.errors.contains("sprocket store repair"));

    let repaired = store.run("repair", &[]);
    assert_eq!((repaired.code, repaired.errors.as_str()), (0, ""));
    assert!(repaired.out.starts_with(&format!("{findings}repaired: 5 good records")), "{}", repaired.out);
    assert_eq!(store.run("verify", &[]).code, 0);
}

#[test]
fn a_report_in_json_is_all_that_standard_output_carries() {
    let store = Fixture::new(&[b"a", b"b", b"c"]);
    store.damage(1);
    for (command, code) in [("verify", 1), ("repair", 0)] {
        let outcome = store.run(command, &["--json"]);
        let [report] = &outcome.json_lines()[..] else { panic!("{}", outcome.out) };
        assert_eq!((outcome.code, &report["sound"]), (code, &json!(false)));
        assert_eq!(report["holes"][0]["range"], json!({ "start": store.log_offsets[1], "end": store.log_offsets[2] }));
        let lost = json!([{ "topic": "Orders", "queue": 1, "offsets": { "start": 0, "end": 1 } }]);
        assert_eq!(report["lost_messages"], lost);
    }
    assert_eq!(store.run("verify", &["--json"]).json_lines()[0]["sound"], true);
}

#[test]
fn dump_shows_changes_in_words_and_keeps_users_text_from_steering_a_terminal() {
    let body = "\x1b[2J\n\u{9b}\u{202e}杭州";
    let store = Fixture::new(&[body.as_bytes(), b"\xff\x00"]);

    let text = store.run("dump", &[]).out;
    let expected = [
        "0 1970-01-01T00:00:00.000Z raise the feature level to 2".to_owned(),
        "152 2023-11-14T22:13:20.000Z set topic Orders: 2 read queues, 2 write queues, permission 6".to_owned(),
        format!(
            r"{} 2023-11-14T22:13:20.000Z Orders/0/0 {{TAGS=paid}} {}",
            store.log_offsets[0], r"\u{1b}[2J\n\u{9b}\u{202e}杭州"
        ),
        format!(r"{} 2023-11-14T22:13:20.000Z Orders/1/0 {{TAGS=paid}} {}", store.log_offsets[1], r"\xff\u{0}"),
    ];
    assert_eq!(text.lines().collect::<Vec<_>>(), expected);

    let outcome = store.run("dump", &["--json"]);
    assert!(!outcome.out.contains(['\x1b', '\u{9b}', '\u{202e}']));
    let records = outcome.json_lines();
    assert_eq!(records[1]["change"]["put_topic"]["topicName"], "Orders");
    assert_eq!((&records[2]["body"], &records[2]["properties"]), (&json!(body), &json!({ "TAGS": "paid" })));
    assert_eq!(records[3]["body_base64"], "/wA=");
}

#[test]
fn dump_filters_by_topic_queue_and_offsets_but_never_hides_a_hole() {
    let store = Fixture::new(&[b"a", b"b", b"c", b"d", b"e", b"f", b"g", b"h"]);
    let bodies = |options: &[&str]| {
        let records = store.run("dump", &[options, &["--json"]].concat()).json_lines();
        let letter =
            |line: &Value| if line["hole"].is_object() { "!" } else { line["body"].as_str().unwrap() }.to_owned();
        records.iter().map(letter).collect::<String>()
    };
    let [second, fourth] = [1, 3].map(|message| store.log_offsets[message].to_string());
    assert_eq!(bodies(&["--topic", "Orders"]), "abcdefgh");
    assert_eq!(bodies(&["--topic", "Other"]), "");
    assert_eq!(bodies(&["--from", &second, "--to", &fourth]), "bcd");
    assert_eq!(bodies(&["--topic", "Orders", "--queue", "1", "--from", "1", "--to", "2"]), "df");
    store.damage(2);
    assert_eq!(bodies(&["--topic", "Orders", "--queue", "1"]), "b!dfh");
}

#[test]
fn a_running_brokers_store_can_be_dumped_but_not_verified_or_repaired() {
    let store = Fixture::new(&[b"a"]);
    let _running = Store::open(Arc::new(OsDisk), store.config.clone(), 0).unwrap();
    for outcome in ["verify", "repair"].map(|command| store.run(command, &[])) {
        assert_eq!((outcome.code, outcome.out.as_str()), (1, ""));
        assert!(outcome.errors.contains("a running broker has locked"), "{}", outcome.errors);
    }
    assert_eq!(store.run("dump", &[]).out.lines().count(), 3);
}

#[test]
fn a_log_that_is_elsewhere_needs_the_settings_file() {
    let store = Fixture::with_log_in(Some("log"), &[b"a"]);
    let refused = store.run("repair", &[]);
    assert!(refused.code == 1 && refused.errors.contains("storePathCommitLog"), "{}", refused.errors);

    let settings = store.directory.path().join("broker.conf");
    fs::write(&settings, format!("storePathCommitLog={}\n", store.directory.path().join("log").display())).unwrap();
    assert!(store.run("verify", &["-c", settings.to_str().unwrap()]).out.starts_with("sound: 3 good records"));
}

#[test]
fn work_on_a_copy_of_a_store_does_not_reach_into_the_originals_log() {
    let (original, copy) = (Fixture::new(&[b"a"]), Fixture::new(&[b"a"]));
    original.damage(0);
    let (settings, root) = (copy.directory.path().join("broker.conf"), original.config.root.display());
    fs::write(&settings, format!("storePathRootDir={root}\nstorePathCommitLog={root}/commitlog\n")).unwrap();

    assert_eq!(copy.run("verify", &["-c", settings.to_str().unwrap()]).code, 0);
}

#[test]
fn a_directory_that_is_no_store_is_refused_and_left_empty() {
    let directory = tempfile::tempdir().unwrap();
    for outcome in ["verify", "dump", "repair"].map(|command| run(command, directory.path(), &[])) {
        assert!(outcome.code == 1 && outcome.errors.contains("is not a store"), "{}", outcome.errors);
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
}
