//! Any file of accounts loads or fails, and a change that `mqadmin` is told is saved is in force.
//!
//! An input is a file's text, and then, each after a `~~`, the fields of a change.
#![no_main]

use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use sprocket_access::{Accounts, AllowList, Files};
use sprocket_protocol::Need;
use sprocket_protocol::requests::{EmptyAllowed, PutAccount, PutTrustedAddresses};
use tempfile::TempDir;

/// Opened once, because each has a thread that watches its files.
static HOME: LazyLock<(PathBuf, Arc<Accounts>)> = LazyLock::new(|| {
    // Each change is synced, which takes no time in memory.
    let home = TempDir::with_prefix_in("sprocket-fuzz-", "/dev/shm").or_else(|_| TempDir::new()).unwrap().keep();
    fs::create_dir_all(home.join("conf/acl")).unwrap();
    fs::write(home.join("conf/plain_acl.yml"), "").unwrap();
    let accounts = Accounts::open(Files::in_home(&home)).unwrap();
    (home, accounts)
});

fn put(accounts: &Accounts, fields: &[&str]) {
    let field = |index: usize| fields.get(index).copied();
    let (Some(access_key), Some(secret_key)) = (field(0), field(1)) else { return };
    let request = PutAccount {
        access_key,
        secret_key: Some(secret_key),
        admin: false,
        trusted_addresses: EmptyAllowed(field(2)),
        default_topic_rights: field(3),
        default_group_rights: field(4),
        topic_rights: EmptyAllowed(field(5)),
        group_rights: EmptyAllowed(field(6)),
    };
    if accounts.put(&request, 1).is_ok() {
        let account = accounts.login(access_key, secret_key).unwrap();
        assert!(!account.may(Need::Admin));
        fields.iter().for_each(|name| _ = (account.check(Need::Publish(name)), account.check(Need::Join(name))));
        if accounts.delete(access_key, 2).is_ok() {
            assert!(accounts.login(access_key, secret_key).is_none());
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (home, accounts) = &*HOME;
    let (file, change) = bytes.split_at(bytes.windows(2).position(|pair| pair == b"~~").unwrap_or(bytes.len()));
    fs::write(home.join("conf/plain_acl.yml"), "").unwrap();
    fs::write(home.join("conf/acl/more.yml"), file).unwrap();
    // A change to the main file reads the other as it is.
    put(accounts, &["newcomer", "its-secret"]);

    let change = String::from_utf8_lossy(change);
    let fields: Vec<_> = change.split("~~").skip(1).collect();
    put(accounts, &fields);
    if let Some(&addresses) = fields.get(2) {
        let _ = accounts.put_trusted(&PutTrustedAddresses { addresses, file: None }, 3);
        let _ = addresses.parse::<AllowList>().map(|list| list.contains([10, 0, 0, 1].into()));
    }
    let _ = (accounts.trusts([10, 0, 0, 1].into()), accounts.trusts([0xfd00, 0, 0, 0, 0, 0, 0, 1].into()));
});
