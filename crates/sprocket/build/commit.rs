//! Which commit a copy of this crate is from.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const DIGITS: usize = 12;

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) commit: Option<String>,
    /// One of these changes when the commit does. All exist, because Cargo rebuilds every time if one is missing.
    pub(crate) watched: Vec<PathBuf>,
}

pub(crate) fn find(directory: &Path) -> Found {
    as_packaged(directory).or_else(|| as_checked_out(directory)).unwrap_or_default()
}

/// `cargo package` leaves this file in a crate.
fn as_packaged(directory: &Path) -> Option<Found> {
    let text = fs::read_to_string(directory.join(".cargo_vcs_info.json")).ok()?;
    let commit = text.split('"').skip_while(|word| *word != "sha1").nth(2)?.get(..DIGITS)?;
    Some(Found { commit: Some(commit.into()), watched: Vec::new() })
}

fn as_checked_out(directory: &Path) -> Option<Found> {
    let ask = |question: &[&str]| {
        let output = Command::new("git").current_dir(directory).arg("rev-parse").args(question).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
    };
    // Any other repository merely has a copy of the source somewhere below it.
    if ask(&["--show-prefix"])? != "crates/sprocket/" {
        return None;
    }
    let commit = ask(&["HEAD"])?.get(..DIGITS)?.into();
    let branch = ask(&["--symbolic-full-name", "HEAD"])?;
    // A branch that is packed has no file of its own, but its moves are logged.
    let paths = ["HEAD", &branch, "logs/HEAD", "reftable"].map(|name| ask(&["--git-path", name]));
    let watched = paths.into_iter().flatten().map(|path| directory.join(path)).filter(|path| path.exists()).collect();
    Some(Found { commit: Some(commit), watched })
}
