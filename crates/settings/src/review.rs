//! A whole review: reading a file and the environment, and comparing the outcome with Apache's.

use std::ffi::OsString;
use std::path::Path;

use crate::error::Position;
use crate::file::Contents;
use crate::finding::Review;
use crate::loader::Loader;
use crate::schema::Schema;

impl<S: Clone + Default> Schema<S> {
    pub(crate) fn review(&self, settings: S, file: Option<&Path>, variables: &[(OsString, OsString)]) -> Review<S> {
        let mut loader = Loader::new(self, settings);
        let contents = file.map_or_else(|| Some(Contents::default()), |file| loader.apply_file(file));
        loader.apply_environment(variables);
        if let Some(contents) = contents {
            let apache = self.as_apache_reads(&contents.saved);
            let is_take_over = (self.apache.is_take_over)(&loader.settings);
            loader.compare_values(&apache, is_take_over);
            loader.compare_directories(&apache, variables);
        }
        loader.finish(file)
    }

    pub(crate) fn plain_value(&self, key: &str, text: &str) -> Option<String> {
        let (setting, mut loader) = (self.find(key)?, Loader::new(self, S::default()));
        loader.apply(key, text, &Position::default());
        Some((setting.render)(&loader.settings))
    }

    /// A review of text alone, so without a look at the disk.
    pub(crate) fn review_text(&self, settings: S, text: &str) -> Review<S> {
        let mut loader = Loader::new(self, settings);
        loader.apply_text(text.as_bytes(), &Position::default());
        loader.compare_values(&self.as_apache_reads(text.as_bytes()), false);
        loader.finish(None)
    }
}
