//! Making sure that a server does not start empty while its data is somewhere else.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::differences::{ApacheValues, DataPath};
use crate::error::Position;
use crate::finding::{Finding, FindingKind};
use crate::loader::{Form, Loader, Origin};
use crate::properties::escape;
use crate::schema::in_home;

/// What has this path with blanks after it.
fn padded(path: &Path) -> impl Iterator<Item = PathBuf> {
    let beside = fs::read_dir(Path::new(".").join(path).parent().unwrap_or(path)).into_iter().flatten().flatten();
    let is_padded =
        |name: &OsString| name.to_str().is_some_and(|name| Some(name.trim_end().as_ref()) == path.file_name());
    beside.map(|entry| entry.file_name()).filter(is_padded).map(|name| path.with_file_name(name))
}

impl<S: Clone> Loader<'_, S> {
    pub(crate) fn compare_directories(&mut self, apache: &ApacheValues, variables: &[(OsString, OsString)]) {
        // systemd sets this for a unit with `StateDirectory=`.
        let service_home =
            variables.iter().find(|(name, _)| name == "STATE_DIRECTORY").map(|(_, path)| Path::new(path));
        for path in self.schema.apache.paths {
            let (origin, apaches) = (self.origins.get(path.key), apache.get(path.key));
            let Some(ours) = (path.in_force)(&self.settings) else { continue };
            let finding = match origin {
                Some(origin) if origin.is_variable() => None,
                Some(origin) => path.misread(&ours, origin, apaches).or_else(|| {
                    let depends_on_service = ours.is_relative() && origin.form != Form::Unreadable;
                    path.hidden(&ours, &origin.position, service_home.filter(|_| depends_on_service)?)
                }),
                None if path.in_home.map(in_home).as_ref() == Some(&ours) => path
                    .in_other_home(&ours, homes())
                    .or_else(|| path.hidden(&ours, &Position::default(), service_home?)),
                None => None,
            };
            self.findings.extend(finding);
        }
    }
}

impl<S> DataPath<S> {
    /// The file names one place to Sprocket and another to Apache.
    fn misread(&self, ours: &Path, origin: &Origin, apaches: Option<&String>) -> Option<Finding> {
        let key = self.key;
        let (mut candidates, cause): (Vec<PathBuf>, _) = match apaches {
            // Without a UTF-8 locale, Java names a file with a question mark for each such character.
            Some(path) => (
                [path.into(), path.replace(|c: char| !c.is_ascii(), "?").into()]
                    .into_iter()
                    .chain(padded(path.as_ref()))
                    .collect(),
                "Apache reads this file as Latin-1, and Java names files by its locale",
            ),
            None => (
                self.in_home.into_iter().flat_map(|default| homes().map(move |home| home.join(default))).collect(),
                "Apache cannot read this line, as after a byte order mark, and so uses its default",
            ),
        };
        let is_read_alike = candidates.first().is_some_and(|first| first == ours);
        candidates.retain(|path| !is_same(path, ours));
        let Some(theirs) = candidates.iter().find(|path| (self.has_data)(path)) else {
            if is_read_alike || origin.form == Form::Unreadable {
                return None;
            }
            let message = format!("{key} is {ours:?}, but not to Apache. {cause}; write `{}`", self.line_for(ours));
            let finding = self.finding(FindingKind::ReadDifferently, &origin.position, message, ours);
            return Some(Finding { apache: apaches.cloned(), ..finding });
        };
        let message = match origin.form {
            _ if theirs.to_string_lossy().ends_with(char::is_whitespace) => format!(
                "{key} is {ours:?}, but Apache's data is in {theirs:?}. Its older releases keep the blanks at a line's \
                 end, and Sprocket does not. Rename that, and remove them from the line"
            ),
            Form::Unreadable => format!("Apache's data is in {theirs:?}. To use it, write `{}`", self.line_for(theirs)),
            _ => format!(
                "{key} is {ours:?}, but Apache's data is in {theirs:?}. {cause}. Write `{}`, or move that data",
                self.line_for(theirs)
            ),
        };
        let finding = self.finding(FindingKind::OtherDirectory, &origin.position, message, ours);
        Some(Finding { apache: Some(theirs.display().to_string()), ..finding })
    }

    /// The default has nothing, but the same default of another user has.
    fn in_other_home(&self, ours: &Path, homes: impl Iterator<Item = PathBuf>) -> Option<Finding> {
        let default = self.in_home.filter(|_| !(self.has_data)(ours))?;
        let theirs = homes.map(|home| home.join(default)).find(|path| (self.has_data)(path))?;
        let message = format!(
            "{} is not set, so it is {ours:?}, which has no data, while {theirs:?} has. Set it to the one that you mean",
            self.key
        );
        let finding = self.finding(FindingKind::OtherDirectory, &Position::default(), message, ours);
        Some(Finding { apache: Some(theirs.display().to_string()), ..finding })
    }

    /// A service has a home and a working directory of its own, and cannot see those that Apache had.
    fn hidden(&self, ours: &Path, position: &Position, service_home: &Path) -> Option<Finding> {
        let absolute = std::path::absolute(ours).ok()?;
        if !absolute.starts_with(service_home) || (self.has_data)(ours) {
            return None;
        }
        let earlier = match self.in_home {
            Some(default) if ours.is_absolute() => format!("~/{default} of the user who ran the server before"),
            _ => format!("{ours:?} under the directory that the server was started in before"),
        };
        let message = format!(
            "under this service {} is {absolute:?}, which has no data. Any would be in {earlier}, where the \
             service cannot look. Set it to a full path, such as `{}` for a new server",
            self.key,
            self.line_for(&absolute)
        );
        let kind = if self.is_always_used { FindingKind::OtherDirectory } else { FindingKind::Warning };
        Some(self.finding(kind, position, message, &absolute))
    }

    fn finding(&self, kind: FindingKind, position: &Position, message: String, ours: &Path) -> Finding {
        Finding::new(kind, position, Some(self.key), message).between(None, ours.display().to_string())
    }

    /// A line that both read as this path.
    fn line_for(&self, path: &Path) -> String {
        format!("{}={}", self.key, escape(&path.to_string_lossy()))
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    one == other || matches!((fs::canonicalize(one), fs::canonicalize(other)), (Ok(one), Ok(other)) if one == other)
}

/// Java takes its home from the list of users, not from `$HOME`, and Apache may have run as any of them.
fn homes() -> impl Iterator<Item = PathBuf> {
    let users = fs::read("/etc/passwd").unwrap_or_default();
    let users = String::from_utf8_lossy(&users);
    let homes: Vec<PathBuf> = users.lines().filter_map(|user| user.split(':').nth(5)).map(Into::into).collect();
    std::env::home_dir().into_iter().chain(homes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_default_store_that_is_new_is_refused_while_another_user_has_one() {
        let root = tempfile::tempdir().unwrap();
        let [ours, theirs] = ["sprocket", "rocketmq"].map(|user| root.path().join(user));
        let store = &crate::broker::SCHEMA.apache.paths[0];
        let look = || store.in_other_home(&ours.join("store"), [ours.clone(), theirs.clone()].into_iter());
        fs::create_dir_all(theirs.join("store/photos")).unwrap();
        assert_eq!(look(), None);

        fs::create_dir(theirs.join("store/commitlog")).unwrap();
        let finding = look().unwrap();
        assert!(finding.kind.stops_start_up());
        assert!(["sprocket/store", "rocketmq/store"].iter().all(|path| finding.message.contains(path)), "{finding}");

        fs::create_dir_all(ours.join("store/commitlog")).unwrap();
        assert_eq!(look(), None);
    }
}
