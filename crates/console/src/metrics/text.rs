//! Prometheus's text format.
//!
//! The `prometheus-client` crate (0.26) is not used. It spells a bucket's bound `le="1.048576e+06"` where users'
//! queries have `le="1048576.0"`. It also takes 1.7 times as long to write 100,000 series, or 1.07 times with gzip.

use std::fmt::{Display, Write};
use std::io::Write as _;

use flate2::Compression;
use flate2::write::GzEncoder;
use sprocket_broker::inspect::Histogram;

const CHUNK_SIZE: usize = 64 << 10;

pub(super) type Labels<'a> = &'a [(&'a str, &'a str)];

pub(super) struct Exposition {
    text: String,
    /// It takes the text a piece at a time, so that tens of megabytes are never in memory.
    gzip: Option<GzEncoder<Vec<u8>>>,
    /// The labels that every sample has.
    common: String,
}

/// The samples of one name, which have to stand together.
pub(super) struct Family<'a> {
    out: &'a mut Exposition,
    name: &'static str,
}

impl Exposition {
    pub(super) fn new(common: Labels<'_>, compress: bool) -> Self {
        let mut labels = String::new();
        write_labels(common, &mut labels);
        let gzip = compress.then(|| GzEncoder::new(Vec::new(), Compression::fast()));
        Self { text: String::new(), gzip, common: labels.split_off(1) }
    }

    pub(super) fn gauge(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "gauge", help)
    }

    pub(super) fn counter(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "counter", help)
    }

    pub(super) fn histogram(&mut self, name: &'static str, help: &str) -> Family<'_> {
        self.family(name, "histogram", help)
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.compress();
        self.gzip.map_or(self.text.into_bytes(), |gzip| gzip.finish().expect("it writes to memory"))
    }

    fn compress(&mut self) {
        if let Some(gzip) = &mut self.gzip {
            gzip.write_all(self.text.as_bytes()).expect("it writes to memory");
            self.text.clear();
        }
    }

    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        let _ = writeln!(self.text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        Family { out: self, name }
    }
}

impl Family<'_> {
    pub(super) fn put(&mut self, labels: Labels<'_>, value: impl Display) {
        self.sample("", [labels, &[]], value);
    }

    /// `per_unit` of the histogram's values make one of the metric's.
    pub(super) fn put_all<const N: usize>(&mut self, labels: Labels<'_>, histogram: &Histogram<N>, per_unit: f64) {
        for (bound, count) in histogram.cumulative() {
            self.sample("_bucket", [labels, &[("le", &format!("{:?}", bound as f64 / per_unit))]], count);
        }
        self.sample("_bucket", [labels, &[("le", "+Inf")]], histogram.count);
        self.sample("_sum", [labels, &[]], histogram.sum as f64 / per_unit);
        self.sample("_count", [labels, &[]], histogram.count);
    }

    fn sample(&mut self, suffix: &str, labels: [Labels<'_>; 2], value: impl Display) {
        let Exposition { text, common, .. } = self.out;
        text.extend([self.name, suffix, "{", common]);
        labels.into_iter().for_each(|labels| write_labels(labels, text));
        let _ = writeln!(text, "}} {value}");
        if text.len() >= CHUNK_SIZE {
            self.out.compress();
        }
    }
}

/// Each after a comma.
fn write_labels(labels: Labels<'_>, out: &mut String) {
    for (name, value) in labels {
        out.extend([",", name, "=\""]);
        for character in value.chars() {
            match character {
                '\\' | '"' => out.extend(['\\', character]),
                '\n' => out.push_str("\\n"),
                _ => out.push(character),
            }
        }
        out.push('"');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_value_cannot_end_its_label_or_its_line() {
        let mut out = Exposition::new(&[("node", "a")], false);
        out.gauge("g", "Help.").put(&[("id", "\\\"} 1\nforged")], 2);
        assert_eq!(out.finish(), b"# HELP g Help.\n# TYPE g gauge\ng{node=\"a\",id=\"\\\\\\\"} 1\\nforged\"} 2\n");
    }

    #[test]
    fn compressed_in_pieces_it_is_the_same_text() {
        let [plain, compressed] = [false, true].map(|compress| {
            let mut out = Exposition::new(&[("node", "a")], compress);
            let mut family = out.counter("c", "Help.");
            (0..CHUNK_SIZE).for_each(|number| family.put(&[], number));
            out.finish()
        });
        assert!(std::io::read_to_string(flate2::read::GzDecoder::new(&compressed[..])).unwrap().as_bytes() == plain);
    }
}
