//! The declaration of a server's settings, and what is derived from it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::apache::Apache;
use crate::error::{Error, Position, UpdateError, bad_value, unknown_key};
use crate::file::MAX_BYTES;
use crate::notation::Notation;
use crate::properties::{self, Entry, escape, is_blank};
use crate::unsupported::{KeyStatus, UnsupportedKeys};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Change {
    AtStart,
    AtRunTime,
}

pub(crate) struct Setting<S> {
    pub(crate) key: &'static str,
    pub(crate) change: Change,
    /// `None` if the text is not a value of this setting.
    pub(crate) assign: fn(&mut S, &str) -> Option<()>,
    pub(crate) render: fn(&S) -> String,
    pub(crate) expected: fn() -> String,
    pub(crate) caveat: fn(&str) -> Option<String>,
    pub(crate) notation: fn() -> Notation,
    pub(crate) help: &'static str,
    #[cfg(test)]
    pub(crate) entry: crate::reference::Entry,
}

pub(crate) struct Schema<S: 'static> {
    pub(crate) own: &'static [Setting<S>],
    /// Those that it has in common with another server.
    pub(crate) included: &'static [&'static [Setting<S>]],
    /// Former and present spellings of a key.
    pub(crate) renamed: &'static [(&'static str, &'static str)],
    /// Keys and values that are no settings here, but that Apache's tools expect to read.
    pub(crate) constants: &'static [(&'static str, &'static str)],
    pub(crate) unsupported: UnsupportedKeys,
    pub(crate) apache: Apache<S>,
}

/// Lets a group of settings be declared once, for itself and for each struct that includes it.
pub(crate) trait Includes<Part>: 'static {
    fn part(&self) -> &Part;
    fn part_mut(&mut self) -> &mut Part;
}

impl<Part: 'static> Includes<Part> for Part {
    fn part(&self) -> &Part {
        self
    }

    fn part_mut(&mut self) -> &mut Part {
        self
    }
}

/// Declares a settings struct and its `SCHEMA`. A field reads:
///
/// ```text
/// /// The help line.
/// "key" field: Type = default, Format, Change;
/// ```
///
/// A default that depends on the machine is followed by `=> "words for the manual"`.
macro_rules! settings {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {$(
            [$section:literal]
            $(
                #[doc = $help:literal]
                $key:literal $field:ident: $type:ty = $default:expr $(=> $shown:literal)?, $format:expr, $change:ident;
            )+
        )+}
        $(includes: $part_field:ident: $part:ty;)?
        renamed: $renamed:expr;
        constants: $constants:expr;
        unsupported: $unsupported:expr;
        apache: $apache:expr;
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $help] pub $field: $type,)+)+
            $(pub $part_field: $part,)?
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($($field: $default,)+)+ $($part_field: Default::default(),)? }
            }
        }

        $(impl $crate::schema::Includes<$part> for $name {
            fn part(&self) -> &$part {
                &self.$part_field
            }

            fn part_mut(&mut self) -> &mut $part {
                &mut self.$part_field
            }
        })?

        impl $name {
            pub(crate) const fn declared<S: $crate::schema::Includes<Self>>() -> &'static [$crate::schema::Setting<S>] {
                const {
                    &[$($($crate::schema::Setting {
                        key: $key,
                        change: $crate::schema::Change::$change,
                        assign: |all: &mut S, text| $format.parse(text).map(|value| all.part_mut().$field = value),
                        render: |all: &S| $format.render(&all.part().$field),
                        expected: || Format::<$type>::expected(&$format),
                        caveat: |text| Format::<$type>::caveat(&$format, text),
                        notation: || Format::<$type>::notation(&$format),
                        help: $help,
                        #[cfg(test)]
                        entry: $crate::reference::Entry { section: $section, default: concat!($($shown)?) },
                    },)+)+]
                }
            }
        }

        pub(crate) static SCHEMA: $crate::schema::Schema<$name> = $crate::schema::Schema {
            own: $name::declared(),
            included: &[$(<$part>::declared())?],
            renamed: $renamed,
            constants: $constants,
            unsupported: $unsupported,
            apache: $apache,
        };

        impl $crate::Settings for $name {
            fn review(
                self,
                file: Option<&std::path::Path>,
                variables: &[(std::ffi::OsString, std::ffi::OsString)],
            ) -> $crate::Review<Self> {
                SCHEMA.review(self, file, variables)
            }

            fn load_text(&mut self, text: &str) -> Result<Vec<$crate::Warning>, $crate::Error> {
                SCHEMA.review_text(self.clone(), text).apply_to(self)
            }

            fn set(&mut self, key: &str, value: &str) -> Result<(), $crate::Error> {
                SCHEMA.set(self, key, value)
            }

            fn to_properties(&self) -> String {
                SCHEMA.to_properties(self)
            }

            fn plain_value(key: &str, text: &str) -> Option<String> {
                SCHEMA.plain_value(key, text)
            }

            fn updated(&self, text: &[u8]) -> Result<(Self, Vec<(String, String)>), $crate::UpdateError> {
                SCHEMA.updated(self, text)
            }
        }
    };
}
pub(crate) use settings;

pub(crate) fn in_home(path: &str) -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(path)
}

impl<S> Setting<S> {
    pub(crate) fn is_apaches_too(&self) -> bool {
        !self.help.contains("Sprocket only")
    }

    pub(crate) fn set(&self, settings: &mut S, value: &str) -> Result<(), String> {
        if value.contains(char::REPLACEMENT_CHARACTER) {
            // GBK or Latin-1? A wrong guess would name another directory.
            let remedy = "save the file as UTF-8, or write such characters as \\uXXXX";
            return Err(format!("the value of {} is not in UTF-8; {remedy}", self.key));
        }
        (self.assign)(settings, value).ok_or_else(|| bad_value(self.key, value, &(self.expected)()))
    }
}

impl<S: Clone> Schema<S> {
    pub(crate) fn settings(&self) -> impl Iterator<Item = &'static Setting<S>> {
        self.own.iter().chain(self.included.iter().copied().flatten())
    }

    pub(crate) fn set(&self, settings: &mut S, key: &str, value: &str) -> Result<(), Error> {
        let (key, value) = (self.present_spelling(key.trim_matches(is_blank)), value.trim_matches(is_blank));
        let outcome = match (self.find(key), self.unsupported.classify(key, value)) {
            (Some(setting), _) => setting.set(settings, value),
            (None, Some(KeyStatus::AlreadyInEffect | KeyStatus::Harmless)) => Ok(()),
            (
                None,
                Some(KeyStatus::NoEffect(message) | KeyStatus::Refused(message) | KeyStatus::Unreadable(message)),
            ) => Err(message),
            (None, None) => Err(unknown_key(key, self.nearest(key))),
        };
        outcome.map_err(|message| Position::default().error(message))
    }

    pub(crate) fn to_properties(&self, settings: &S) -> String {
        let values = self.settings().map(|setting| (setting.key, (setting.render)(settings)));
        let constants = self.constants.iter().map(|&(key, value)| (key, value.to_owned()));
        let sorted: BTreeMap<_, _> = values.chain(constants).collect();
        sorted.into_iter().map(|(key, value)| format!("{key}={}\n", escape(&value))).collect()
    }

    pub(crate) fn updated(&self, present: &S, text: &[u8]) -> Result<(S, Vec<(String, String)>), UpdateError> {
        let position = Position::default();
        if text.len() > MAX_BYTES {
            return Err(position.error("the update is larger than 1 MiB; send only the settings that change").into());
        }
        let mut next = present.clone();
        for entry in properties::parse(text) {
            let key = self.present_spelling(&entry.key);
            if !self.knows(key) {
                return Err(UpdateError::UnknownKey { key: key.into(), nearest: self.nearest(key) });
            }
            let value = value_of(&entry).map_err(|message| position.error(message))?;
            match self.find(key) {
                Some(setting) if setting.change == Change::AtRunTime => {
                    setting.set(&mut next, value).map_err(|message| position.error(message))?;
                }
                // Tools send back the whole text that they read, with one value edited.
                _ if self.already_has(present, key, value) => {}
                Some(_) => return Err(UpdateError::Protected { key: key.into() }),
                None => return Err(UpdateError::NoEffect { key: key.into() }),
            }
        }
        let changes = self.settings().filter_map(|setting| {
            let value = (setting.render)(&next);
            (value != (setting.render)(present)).then(|| (setting.key.to_owned(), value))
        });
        let changes = changes.collect();
        Ok((next, changes))
    }

    fn already_has(&self, present: &S, key: &str, value: &str) -> bool {
        let Some(setting) = self.find(key) else {
            return matches!(self.unsupported.classify(key, value), Some(KeyStatus::AlreadyInEffect));
        };
        let (shown, mut scratch) = ((setting.render)(present), present.clone());
        // All secrets look alike, so a new one would pass for the present one.
        let can_tell = shown != sprocket_access::Secret::MASK;
        shown == value || can_tell && setting.set(&mut scratch, value).is_ok() && (setting.render)(&scratch) == shown
    }

    /// The entry that counts for each known key: the last, though a former spelling never beats the present one.
    pub(crate) fn effective<'a>(&self, entries: &'a [Entry]) -> BTreeMap<&'a str, &'a Entry> {
        let mut effective = BTreeMap::new();
        for entry in entries {
            let key = self.present_spelling(&entry.key);
            let outranked = key != entry.key && effective.get(key).is_some_and(|chosen: &&Entry| chosen.key == key);
            if self.knows(key) && !outranked {
                effective.insert(key, entry);
            }
        }
        effective
    }

    pub(crate) fn present_spelling<'a>(&self, key: &'a str) -> &'a str {
        self.renamed.iter().find(|(former, _)| *former == key).map_or(key, |(_, present)| present)
    }

    pub(crate) fn find(&self, key: &str) -> Option<&'static Setting<S>> {
        self.settings().find(|setting| setting.key == key)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &'static str> {
        self.settings().map(|setting| setting.key).chain(self.unsupported.keys())
    }

    pub(crate) fn knows(&self, key: &str) -> bool {
        self.keys().any(|known| known == key)
    }

    /// The known key that needs the fewest edits, if at most a third of it has to change.
    pub(crate) fn nearest(&self, key: &str) -> Option<&'static str> {
        let key = key.to_ascii_lowercase();
        let tolerance = |known: &str| known.len().div_ceil(3);
        self.keys()
            .filter(|known| known.len().abs_diff(key.len()) <= tolerance(known))
            .map(|known| (strsim::osa_distance(&key, &known.to_ascii_lowercase()), known))
            .filter(|&(distance, known)| distance <= tolerance(known))
            .min_by_key(|&(distance, _)| distance)
            .map(|(_, known)| known)
    }
}

pub(crate) fn value_of(entry: &Entry) -> Result<&str, String> {
    entry.value.as_deref().map_err(|problem| format!("the value of {} {problem}", entry.key))
}
