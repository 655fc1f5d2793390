//! A whole review: reading a file and the environment, and comparing the outcome with Apache's.

use std::ffi::OsString;
use std::path::Path;

use crate::error::Place;
use crate::file::Contents;
use crate::finding::Review;
use crate::reading::Reading;
use crate::schema::Schema;

impl<S: Clone + Default> Schema<S> {
    pub(crate) fn review(&self, settings: S, file: Option<&Path>, variables: &[(OsString, OsString)]) -> Review<S> {
        let mut reading = Reading::new(self, settings);
        let contents = file.map_or_else(|| Some(Contents::default()), |file| reading.apply_file(file));
        reading.apply_environment(variables);
        if let Some(contents) = contents {
            let apache = self.as_apache_reads(&contents.saved);
            let is_take_over = (self.apache.is_take_over)(&reading.settings);
            reading.compare_values(&apache, is_take_over);
            reading.compare_directories(&apache, variables);
        }
        reading.finish()
    }

    /// The same for text alone, so without a look at the disk.
    pub(crate) fn review_text(&self, settings: S, text: &str) -> Review<S> {
        let mut reading = Reading::new(self, settings);
        reading.apply_text(text.as_bytes(), &Place::default());
        reading.compare_values(&self.as_apache_reads(text.as_bytes()), false);
        reading.finish()
    }
}
