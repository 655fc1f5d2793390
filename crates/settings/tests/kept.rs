//! Run-time changes where the settings file cannot be written.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use sprocket_protocol::bodies::SettingSource::{self, Environment, File, RunTime, Store};
use sprocket_settings::{BrokerSettings, Error, Review, Settings, Sources};
use tempfile::TempDir;

struct Site {
    directory: TempDir,
    variables: Vec<(OsString, OsString)>,
}

struct Run(BrokerSettings, Sources);

impl Site {
    fn with_file(text: &str) -> Self {
        let site = Self { directory: TempDir::new().unwrap(), variables: Vec::new() };
        site.edit(text, 0o444);
        site
    }

    fn file(&self) -> PathBuf {
        self.directory.path().join("broker.conf")
    }

    fn edit(&self, text: &str, mode: u32) {
        sprocket_atomic_file::replace(&self.file(), text.as_bytes()).unwrap();
        fs::set_permissions(self.file(), Permissions::from_mode(mode)).unwrap();
    }

    fn defaults(&self) -> BrokerSettings {
        BrokerSettings { store_path_root_dir: self.directory.path().join("store"), ..Default::default() }
    }

    fn try_start(&self) -> Result<Run, Error> {
        let file = Some(self.file()).filter(|file| file.exists());
        let Review { mut settings, mut sources, .. } = self.defaults().review(file.as_deref(), &self.variables);
        sources.apply_kept(settings.kept_changes_file(), &mut settings)?;
        sources.drop_outdated();
        Ok(Run(settings, sources))
    }

    fn start(&self) -> Run {
        self.try_start().unwrap()
    }
}

impl Run {
    fn set_hours(mut self, hours: u64) -> Self {
        let (settings, changes) = self.0.updated(format!("fileReservedTime={hours}").as_bytes()).unwrap();
        self.1.save(&changes).unwrap();
        Self(settings, self.1)
    }

    fn hours(&self) -> (u64, Option<SettingSource>) {
        (self.0.file_reserved_time.as_secs() / 3600, self.1.report().given.get("fileReservedTime").copied())
    }
}

#[test]
fn a_change_outlasts_restarts_and_edits_of_other_lines() {
    let site = Site::with_file("fileReservedTime=48\n");
    assert_eq!(site.start().hours(), (48, Some(File)));
    assert_eq!(site.start().set_hours(100).hours(), (100, Some(Store)));
    assert_eq!(fs::read_to_string(site.file()).unwrap(), "fileReservedTime=48\n");
    site.edit("# Tidied.\r\ntraceOn=false\r\nfileReservedTime = 48\r\n", 0o444);
    assert_eq!(site.start().hours(), (100, Some(Store)));
}

#[test]
fn another_comment_or_notation_is_no_edit_of_the_value() {
    let site = Site::with_file("fileReservedTime=72 # hours");
    site.start().set_hours(720);
    for line in ["fileReservedTime=72 # three days", "fileReservedTime=3d", "fileReservedTime=\"72\""] {
        site.edit(line, 0o444);
        assert_eq!(site.start().hours(), (720, Some(Store)), "{line}");
    }
}

#[test]
fn an_edit_of_the_key_ends_the_change_for_good() {
    for (before, after, expected) in [
        ("fileReservedTime=48", "fileReservedTime=24", (24, Some(File))),
        ("fileReservedTime=48", "", (72, None)),
        ("", "fileReservedTime=72", (72, Some(File))),
    ] {
        let site = Site::with_file(before);
        let original = site.start().hours();
        site.start().set_hours(100);
        site.edit(after, 0o444);
        assert_eq!(site.start().hours(), expected);
        site.edit(before, 0o444);
        assert_eq!(site.start().hours(), original);
    }
}

#[test]
fn a_change_beats_an_edit_that_was_made_before_it_in_the_same_run() {
    let site = Site::with_file("fileReservedTime=48");
    let run = site.start();
    site.edit("fileReservedTime=24", 0o444);
    run.set_hours(100);
    assert_eq!(site.start().hours(), (100, Some(Store)));
}

#[test]
fn a_change_back_to_the_files_value_or_into_the_file_leaves_nothing_kept() {
    let site = Site::with_file("fileReservedTime=48");
    assert_eq!(site.start().set_hours(100).set_hours(48).hours(), (48, Some(File)));
    site.start().set_hours(100);
    site.edit("fileReservedTime=48", 0o644);
    site.start().set_hours(5);
    assert_eq!(fs::read_to_string(site.file()).unwrap(), "fileReservedTime=5");
    site.edit("fileReservedTime=48", 0o644);
    assert_eq!(site.start().hours(), (48, Some(File)));
}

#[test]
fn a_variable_beats_a_kept_change_as_it_beats_the_file() {
    let mut site = Site::with_file("");
    site.start().set_hours(100);
    site.variables.push(("SPROCKET_FILE_RESERVED_TIME".into(), "7".into()));
    assert_eq!(site.start().hours(), (7, Some(Environment)));
    assert_eq!(site.start().set_hours(8).set_hours(9).hours(), (9, Some(RunTime)));
}

#[test]
fn a_server_without_a_file_keeps_its_changes_too() {
    let site = Site::with_file("");
    fs::remove_file(site.file()).unwrap();
    site.start().set_hours(100);
    assert_eq!(site.start().hours(), (100, Some(Store)));
}

#[test]
fn kept_changes_that_are_damaged_or_not_live_stop_start_up_and_unknown_ones_do_not() {
    let site = Site::with_file("");
    site.start().set_hours(100);
    let path = site.defaults().kept_changes_file();
    for (text, cause) in [
        (r#"{"fileReservedTime": {"val"#, "delete it"),
        (r#"{"fileReservedTime": {"value": "soon"}}"#, "must be"),
        (r#"{"aclFile": {"value": "/other.yml"}}"#, "cannot be changed at run time"),
    ] {
        fs::write(&path, text).unwrap();
        let error = site.try_start().err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
    }
    fs::write(&path, r#"{"fromALaterRelease": {"value": "1"}, "fileReservedTime": {"value": "9"}}"#).unwrap();
    assert_eq!(site.start().hours(), (9, Some(Store)));
}
