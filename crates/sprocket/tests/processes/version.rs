//! The commit in `sprocket --version`.

#[path = "../../build/commit.rs"]
mod commit;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cli::test_cluster::Outcome;
use crate::running::sprocket;

fn git(directory: &Path, arguments: &str) -> String {
    let mut git = Command::new("git");
    git.envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_SYSTEM", "/dev/null")]).current_dir(directory);
    let outcome = Outcome::of(git.args(["-c", "user.name=test", "-c", "user.email=test"]).args(arguments.split(' ')));
    assert_eq!(outcome.code, 0, "{}", outcome.errors);
    outcome.out.trim().into()
}

/// A repository with one commit, and an empty directory in it.
fn repository(root: &Path, directory: &str) -> PathBuf {
    git(root, "init");
    git(root, "commit --allow-empty --message first");
    fs::create_dir_all(root.join(directory)).unwrap();
    root.join(directory)
}

#[test]
fn the_version_names_the_commit() {
    let commit = commit::find(env!("CARGO_MANIFEST_DIR").as_ref()).commit.unwrap_or("unknown".into());
    let expected = format!("sprocket {} (commit {commit})", env!("CARGO_PKG_VERSION"));
    assert_eq!(Outcome::of(sprocket().arg("--version")).out.trim(), expected);
}

#[test]
fn a_new_commit_causes_a_rebuild_and_other_work_with_git_does_not() {
    for preparation in ["status", "pack-refs --all", "checkout --detach", "worktree add other"] {
        let root = tempfile::tempdir().unwrap();
        let mut directory = repository(root.path(), "crates/sprocket");
        git(root.path(), preparation);
        if root.path().join("other").exists() {
            directory = root.path().join("other/crates/sprocket");
            fs::create_dir_all(&directory).unwrap();
        }
        let found = commit::find(&directory);
        assert_eq!(found.commit.unwrap(), git(&directory, "rev-parse --short=12 HEAD"));
        let watched = || Vec::from_iter(found.watched.iter().map(|path| fs::read(path).unwrap()));
        let before = watched();

        fs::write(directory.join("file"), "").unwrap();
        for work in ["add file", "status", "tag mark", "branch side"] {
            git(&directory, work);
        }
        assert_eq!(watched(), before, "after {preparation}");
        git(&directory, "commit --message second");
        assert_ne!(watched(), before, "after {preparation}");
    }
}

#[test]
fn a_copy_in_another_repository_has_no_commit_unless_cargo_packaged_it() {
    let root = tempfile::tempdir().unwrap();
    let directory = repository(root.path(), "vendor/crates/sprocket");
    assert_eq!(commit::find(&directory).commit, None);

    let note = r#"{ "git": { "sha1": "0123456789abcdef0123456789abcdef01234567" }, "path_in_vcs": "crates/sprocket" }"#;
    fs::write(directory.join(".cargo_vcs_info.json"), note).unwrap();
    assert_eq!(commit::find(&directory).commit.unwrap(), "0123456789ab");
}
