use serde_json::json;

use super::site::{Site, cells};

#[test]
fn a_setting_is_changed_on_the_chosen_brokers_and_in_their_files() {
    let site = Site::new(&["a", "b"]);
    site.fails("config set fileReservedTime=48", "set fileReservedTime=48 on a, b; add --yes");
    let made = site.json("config set fileReservedTime=48 --broker b --yes");
    assert_eq!(made, json!([{ "server": "b", "key": "fileReservedTime", "from": "72", "to": "48" }]));
    assert!(std::fs::read_to_string(site.directory.path().join("b.conf")).unwrap().contains("fileReservedTime=48"));
    assert_eq!(cells(&site.ok("config get reservedtime")), [["KEY", "a", "b"], ["fileReservedTime", "72", "48"]]);
    let differences = site.ok("config get --differences");
    assert!(differences.contains("fileReservedTime") && !differences.contains("flushDiskType"), "{differences}");
    assert_eq!(site.json("config get bindAddress --name-servers")[site.address()]["bindAddress"], "127.0.0.1");
}

#[test]
fn a_change_that_cannot_be_made_says_why_and_changes_nothing() {
    let site = Site::new(&["a"]);
    site.fails("config set traceOn=false fileReserveTime=1 --yes", "is it fileReservedTime?");
    site.fails("config set traceOn=false fileReservedTime=soon --yes", "cannot change a");
    site.fails("config get nonsense", "no setting's key contains nonsense");
    assert_eq!(site.json("config get traceOn"), json!({ "a": { "traceOn": "true" } }));
}
