//! What the files of accounts mean, and how they are changed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use sprocket_access::{Accounts, FileError, Files};
use sprocket_protocol::Need::*;
use sprocket_protocol::Status;
use sprocket_protocol::requests::{EmptyAllowed, PutAccount, PutTrustedAddresses};
use tempfile::TempDir;

const MAIN: &str = "conf/plain_acl.yml";
const SAMPLE: &str = "\
# Ours.
globalWhiteRemoteAddresses:
- 10.10.103.*
-
accounts:
- accessKey: billing
  secretKey: 012345678
  whiteRemoteAddress:
  admin: false
  defaultTopicPerm: SUB
  defaultGroupPerm: DENY
  topicPerms:
  - payroll=DENY
  - orders = PUB|SUB
  - audit=PUB
  - typo=pub
  - '%RETRY%legacy=SUB'
  - '%DLQ%theirs=SUB'
  groupPerms:
  - ours=SUB
  - senders=PUB
- accessKey: operator
  secretKey: operator-key
  admin: true
- accessKey: half-admin
  secretKey: half-admin-key
  admin: true
  topicPerms: [orders=SUB]
";

fn home(files: &[(&str, &str)]) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = home.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    home
}

fn open(home: &TempDir) -> Result<Arc<Accounts>, FileError> {
    Accounts::open(Files::in_home(home.path()))
}

fn change(name: &str) -> PutAccount<'_> {
    PutAccount {
        access_key: name,
        secret_key: None,
        admin: false,
        trusted_addresses: EmptyAllowed(None),
        default_topic_rights: None,
        default_group_rights: None,
        topic_rights: EmptyAllowed(None),
        group_rights: EmptyAllowed(None),
    }
}

#[test]
fn rights_come_from_the_lists_and_then_from_the_defaults() {
    let accounts = open(&home(&[(MAIN, SAMPLE)])).unwrap();
    assert!(accounts.trusts([10, 10, 103, 7].into()) && !accounts.trusts([10, 10, 104, 7].into()));
    assert!(accounts.login("billing", "12345678").is_none() && accounts.login("nobody", "012345678").is_none());
    let all = [("billing", "012345678"), ("operator", "operator-key"), ("half-admin", "half-admin-key")];
    let all = all.map(|(name, key)| accounts.login(name, key).unwrap());
    for (need, expected) in [
        (Admin, [false, true, true]),
        (Node, [false, false, false]),
        (Publish("orders"), [true, true, false]),
        (Subscribe("orders"), [true, true, true]),
        (Subscribe("payroll"), [false, true, false]),
        (Topic("payroll"), [false, true, true]),
        (Subscribe("audit"), [false, true, false]),
        (Topic("audit"), [true, true, true]),
        (Topic("typo"), [false, true, true]),
        (Subscribe("unlisted"), [true, true, false]),
        (Publish("unlisted"), [false, true, false]),
        (Join("ours"), [true, true, false]),
        (Join("legacy"), [true, true, false]),
        (Join("senders"), [false, true, false]),
        (Group("theirs"), [false, true, true]),
        (Publish("%RETRY%ours"), [true, true, false]),
        (Subscribe("%RETRY%theirs"), [false, true, false]),
        (Subscribe("%DLQ%ours"), [true, true, false]),
        (Publish("%DLQ%ours"), [false, true, false]),
        (Subscribe("%DLQ%unlisted"), [false, true, false]),
        (Subscribe("%DLQ%theirs"), [true, true, false]),
        (Subscribe("SCHEDULE_TOPIC_XXXX"), [false, true, false]),
        (Subscribe("RMQ_SYS_TRANS_HALF_TOPIC"), [false, true, false]),
        (Publish("RMQ_SYS_TRACE_TOPIC"), [true, true, true]),
    ] {
        assert_eq!(all.each_ref().map(|account| account.may(need)), expected, "{need:?}");
    }
}

#[test]
fn the_directory_counts_before_the_main_file_and_empty_files_are_harmless() {
    let first = "accounts:\n- {accessKey: billing, secretKey: from-directory}";
    let others = [("conf/acl/empty.yml", ""), ("conf/acl/note.yml", "# None.\n"), ("conf/acl/old.yml.bak", "[")];
    let home = home(&[&others[..], &[(MAIN, SAMPLE), ("conf/acl/team/a.yaml", first)]].concat());
    let accounts = open(&home).unwrap();
    assert!(accounts.login("billing", "from-directory").is_some() && accounts.login("billing", "012345678").is_none());
    assert!(accounts.login("operator", "operator-key").is_some());
    assert!(accounts.delete("billing", 1).unwrap_err().remark.contains("is in both"));
}

#[test]
fn a_broken_file_is_refused_by_name_and_no_key_is_quoted() {
    for (from, to, cause) in [
        ("secretKey: operator-key", "secretKey: [operator-key]", "line 23"),
        ("secretKey: operator-key", "secretKey: operator-key\n  secretKey: operator-key", "a repeated key"),
        ("secretKey: operator-key", "secretKey: key", "account \"operator\": secretKey needs at least 7"),
        ("- accessKey: operator", "- accesskey: operator", "account number 2: accessKey needs"),
        ("admin: true", "admin: operator-key", "line 24"),
        ("payroll=DENY", "payroll", "must be a name and its rights"),
        ("10.10.103.*", "10.*.103.1", "globalWhiteRemoteAddresses: \"10.*.103.1\" is no address pattern"),
    ] {
        let error = open(&home(&[(MAIN, &SAMPLE.replacen(from, to, 1))])).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(MAIN) && !error.contains("operator-key"), "{error}");
    }
    assert!(open(&home(&[])).err().unwrap().to_string().contains("point aclFile at them"));
}

#[test]
fn a_change_is_in_force_at_once_and_after_a_restart_and_keeps_the_rest() {
    let home = home(&[(MAIN, SAMPLE)]);
    fs::set_permissions(home.path().join(MAIN), fs::Permissions::from_mode(0o640)).unwrap();
    let (live, awkward) = (open(&home).unwrap(), "null: #'\"\n- admin: true");
    live.put(&PutAccount { secret_key: Some(awkward), ..change("1234567") }, 5).unwrap();
    live.put(&PutAccount { topic_rights: EmptyAllowed(Some("a=PUB,b=PUB|SUB")), ..change("billing") }, 6).unwrap();
    live.delete("half-admin", 7).unwrap();
    live.put_trusted(&PutTrustedAddresses { addresses: "10.0.0.{1,2},10.1.*", file: None }, 8).unwrap();
    for accounts in [live, open(&home).unwrap()] {
        assert!(!accounts.login("1234567", awkward).unwrap().may(Topic("orders")));
        let billing = accounts.login("billing", "012345678").unwrap();
        assert!(billing.may(Publish("b")) && billing.may(Join("ours")) && !billing.may(Publish("orders")));
        assert!(accounts.login("half-admin", "half-admin-key").is_none());
        assert!(accounts.trusts([10, 0, 0, 2].into()) && !accounts.trusts([10, 10, 103, 7].into()));
        let (version, _) = accounts.versions();
        assert_eq!((version.counter, version.timestamp), (4, 8));
    }
    assert_eq!(fs::metadata(home.path().join(MAIN)).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_change_that_is_refused_writes_nothing() {
    let home = home(&[(MAIN, SAMPLE)]);
    let (accounts, elsewhere) = (open(&home).unwrap(), home.path().join("conf/other.yml"));
    let trust = |addresses, file| accounts.put_trusted(&PutTrustedAddresses { addresses, file }, 1);
    for (outcome, status) in [
        (accounts.put(&change("without-key"), 1), 209),
        (accounts.put(&PutAccount { topic_rights: EmptyAllowed(Some("a=pub")), ..change("operator") }, 1), 209),
        (accounts.delete("nobody", 1), 210),
        (trust("everybody", None), 211),
        (trust("10.0.0.1", elsewhere.to_str()), 211),
    ] {
        assert_eq!(outcome.unwrap_err().status, Status(status));
    }
    assert_eq!(fs::read_to_string(home.path().join(MAIN)).unwrap(), SAMPLE);
    assert!(!elsewhere.exists());
}
