//! Columns without borders, so that `grep` and `awk` can work on them.

use std::fmt::{self, Display};

use comfy_table::{CellAlignment, presets};

use super::text;

pub(crate) struct Table(comfy_table::Table);

impl Table {
    /// A heading that starts with `>` has its column aligned to the right.
    pub(crate) fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(headings.iter().map(|heading| text(heading.trim_start_matches('>'))));
        for (column, heading) in table.column_iter_mut().zip(headings) {
            column.set_padding((0, 2));
            if heading.starts_with('>') {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        Self(table)
    }

    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        self.0.add_row(cells.iter().map(text));
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.trim_fmt())
    }
}

/// A cell for a value that may be unknown.
pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_their_cells_hold() {
        let mut table = Table::new(&["NAME", ">LAG"]);
        table.row(&[&"杭州", &7]);
        table.row(&[&"\x1b[2J\n", &12345]);
        assert_eq!(table.to_string(), "NAME           LAG\n杭州             7\n\\u{1b}[2J\\n  12345");
    }
}
