//! Generates `docs/settings.md`, and checks the declarations that it is made from.

use std::collections::BTreeSet;
use std::path::Path;

use crate::schema::{Change, Schema};
use crate::unsupported::{Allowed, UnsupportedKeys};
use crate::{broker, namesrv, tls};

const REGENERATE: &str = "UPDATE_DOCS=1 cargo test -p sprocket-settings --lib";

/// What only the manual needs to know of a setting.
pub(crate) struct Entry {
    pub(crate) section: &'static str,
    /// Empty if the default value speaks for itself.
    pub(crate) default: &'static str,
}

fn page() -> String {
    let parts = [
        format!("<!-- Generated from crates/settings. To regenerate: {REGENERATE} -->\n"),
        include_str!("reference_intro.md").to_owned(),
        format!("## Broker\n{}", own_keys(&broker::SCHEMA)),
        format!("## Name server\n{}", own_keys(&namesrv::SCHEMA)),
        format!("## Both servers\n{}", own_keys(&tls::SCHEMA)),
        format!("## Apache's other broker keys\n\n{}", other_keys(&broker::SCHEMA.unsupported)),
        format!("## Apache's other name server keys\n\n{}", other_keys(&namesrv::SCHEMA.unsupported).trim_start()),
    ];
    parts.join("\n")
}

fn own_keys<S: Default>(schema: &Schema<S>) -> String {
    let defaults = S::default();
    let mut text = String::new();
    for section in schema.own.chunk_by(|a, b| a.entry.section == b.entry.section) {
        text += &format!("\n### {}\n\n", section[0].entry.section);
        text += "| Key | Default | Live | Meaning | Value |\n|---|---|---|---|---|\n";
        for setting in section {
            let default = match (setting.entry.default, (setting.render)(&defaults)) {
                ("", value) if value.is_empty() => "none".into(),
                ("", value) => format!("`{value}`"),
                (words, _) => words.into(),
            };
            let live = if setting.change == Change::AtRunTime { "yes" } else { "" };
            let former = schema.renamed.iter().filter(|(_, present)| *present == setting.key);
            let former: String = former.map(|(former, _)| format!(" Also read as `{former}`.")).collect();
            let (key, help) = (setting.key, setting.help.trim());
            let value = (setting.expected)().replace('|', "\\|");
            text += &format!("| `{key}` | {default} | {live} | {help}{former} | {value} |\n");
        }
    }
    text
}

fn other_keys(unsupported: &UnsupportedKeys) -> String {
    let mut text = String::new();
    if !unsupported.refused.is_empty() {
        text += "These stop start-up unless they have the allowed value.\n\n";
        text += "| Key | Allowed | Why, and what to do |\n|---|---|---|\n";
    }
    for refused_key in unsupported.refused {
        let allowed = match refused_key.allowed {
            Allowed::False => "`false`".into(),
            Allowed::Empty => "none".into(),
            Allowed::Word(word) => format!("`{word}`"),
        };
        text += &format!("| `{}` | {allowed} | {} |\n", refused_key.key, refused_key.advice);
    }
    text += "\nThese have no effect, and warn unless they have the value shown.\n\n| Why | Keys |\n|---|---|\n";
    for feature in unsupported.without_effect {
        let keys: Vec<_> = feature.pairs().map(|(key, value)| format!("`{key}={value}`")).collect();
        text += &format!("| {} | {} |\n", feature.reason, keys.join(" "));
    }
    let harmless: Vec<_> = unsupported.harmless_keys().map(|key| format!("`{key}`")).collect();
    text += "\n<details><summary>Keys that tune the JVM or Apache's inner workings are accepted silently.</summary>\n";
    text + &format!("\n{}\n\n</details>\n", harmless.join(" "))
}

#[test]
fn the_manual_matches_the_declarations() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/settings.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page(), "docs/settings.md is stale; run `{REGENERATE}`");
}

#[test]
fn no_key_is_declared_twice() {
    for keys in [broker::SCHEMA.keys().collect::<Vec<_>>(), namesrv::SCHEMA.keys().collect()] {
        let mut seen = BTreeSet::new();
        let repeated: Vec<_> = keys.into_iter().filter(|key| !seen.insert(*key)).collect();
        assert_eq!(repeated, [""; 0]);
    }
}

#[test]
fn no_path_or_own_address_can_change_at_run_time() {
    fn live_keys<S: Clone>(schema: &Schema<S>) -> impl Iterator<Item = &'static str> {
        schema.settings().filter(|setting| setting.change == Change::AtRunTime).map(|setting| setting.key)
    }
    for key in live_keys(&broker::SCHEMA).chain(live_keys(&namesrv::SCHEMA)).filter(|key| *key != "namesrvAddr") {
        assert!(!["Path", "Dir", "Addr", "IP", "Port"].iter().any(|word| key.contains(word)), "{key}");
    }
}
