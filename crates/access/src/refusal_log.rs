//! Log lines that any peer can bring about at will, and so must not fill the log.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use sprocket_protocol::Refusal;
use sprocket_sync::Mutex;

/// Each line is logged once in this time.
const PERIOD: Duration = Duration::from_secs(60);
/// Enough that a port scan seldom hides the peer that an operator is looking for.
const MAX_LINES: usize = 20;

static RECENT: Mutex<Recent> = Mutex::new(Recent { since: None, lines: BTreeSet::new() });

struct Recent {
    since: Option<Instant>,
    lines: BTreeSet<String>,
}

/// For a peer that is refused because of its address. The remark names the address and the setting.
pub fn log_refusal(refusal: &Refusal) {
    warn(&format!("refused a peer: {}", refusal.remark));
}

pub(crate) fn warn(line: &str) {
    if RECENT.lock().is_due(line, Instant::now()) {
        tracing::warn!("{line}");
    }
}

impl Recent {
    fn is_due(&mut self, line: &str, now: Instant) -> bool {
        if self.since.is_none_or(|since| now - since >= PERIOD) {
            *self = Self { since: Some(now), lines: BTreeSet::new() };
        }
        self.lines.len() < MAX_LINES && self.lines.insert(line.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_has_each_line_once_and_only_so_many() {
        let (mut recent, now) = (Recent { since: None, lines: BTreeSet::new() }, Instant::now());
        assert!(recent.is_due("first", now) && !recent.is_due("first", now));
        assert_eq!((0..1000).filter(|number| recent.is_due(&number.to_string(), now)).count(), MAX_LINES - 1);
        assert!(recent.is_due("first", now + PERIOD));
    }
}
