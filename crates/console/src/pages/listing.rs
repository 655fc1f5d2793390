//! Filtering, sorting and paging a long table. It happens here, so a page is as small with 10,000 rows as with 50.

use serde::{Deserialize, Serialize};

use super::link;

const ROWS_PER_PAGE: usize = 50;

#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default)]
pub(super) struct ListOptions {
    pub(super) filter: String,
    /// A column's name. Figures sort from the largest down.
    pub(super) sort: String,
    /// Whether the broker's own topics or groups are listed too.
    pub(super) all: bool,
    page: usize,
}

pub(super) struct Listing {
    path: &'static str,
    pub(super) options: ListOptions,
    /// How many rows there are on all pages.
    pub(super) total: usize,
}

impl ListOptions {
    pub(super) fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let wanted = self.filter.trim().to_lowercase();
        move |name| wanted.is_empty() || name.to_lowercase().contains(&wanted)
    }
}

impl Listing {
    /// Cuts `rows` down to the chosen page.
    pub(super) fn new<T>(path: &'static str, mut options: ListOptions, rows: &mut Vec<T>) -> Self {
        let total = rows.len();
        options.page = options.page.min(total.saturating_sub(1) / ROWS_PER_PAGE);
        rows.drain(..options.page * ROWS_PER_PAGE);
        rows.truncate(ROWS_PER_PAGE);
        Self { path, options, total }
    }

    pub(super) fn sorted_by(&self, column: &str) -> String {
        link(self.path, ListOptions { sort: column.into(), page: 0, ..self.options.clone() })
    }

    pub(super) fn first_row(&self) -> usize {
        self.options.page * ROWS_PER_PAGE + 1
    }

    pub(super) fn last_row(&self) -> usize {
        self.total.min((self.options.page + 1) * ROWS_PER_PAGE)
    }

    pub(super) fn previous(&self) -> Option<String> {
        self.options.page.checked_sub(1).map(|page| self.at(page))
    }

    pub(super) fn next(&self) -> Option<String> {
        (self.last_row() < self.total).then(|| self.at(self.options.page + 1))
    }

    fn at(&self, page: usize) -> String {
        link(self.path, ListOptions { page, ..self.options.clone() })
    }
}
