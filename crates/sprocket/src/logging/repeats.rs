//! Counting the lines that repeat, so that a lasting fault is written once and then summarised.
//!
//! Only a line that was written before is held back, so no offset, topic or path goes unseen.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tracing::Level;

/// A line is summarised this often while it repeats, and forgotten after this long without a repeat.
const PERIOD: Duration = Duration::from_secs(60);
/// Lines beyond these two limits are always written.
const MAX_LINES: usize = 1024;
const MAX_LENGTH: usize = 4096;
const MAX_PORTS_SHOWN: usize = 4;
/// An `info` line reports an event, such as a change of role, whose first few repeats are news too.
const INFO_LINES_WRITTEN: u64 = 5;

#[derive(Default)]
pub(super) struct Repeats {
    /// By level, and text without ports.
    lines: BTreeMap<(Level, String), Line>,
}

struct Line {
    since: Instant,
    written: u64,
    held_back: u64,
    /// The last one that was held back.
    latest: String,
    /// One more than are shown, to tell whether there are more.
    ports: BTreeSet<u16>,
}

impl Repeats {
    /// Whether the line is to be written. If not, it is counted.
    pub(super) fn admit(&mut self, level: Level, message: &str, now: Instant) -> bool {
        if level > Level::INFO || message.len() > MAX_LENGTH {
            return true;
        }
        let (text, ports) = split_off_ports(message);
        let key = (level, text);
        let Some(line) = self.lines.get_mut(&key) else {
            if self.lines.len() >= MAX_LINES {
                self.lines.retain(|_, line| line.held_back > 0);
            }
            if self.lines.len() < MAX_LINES {
                self.lines.insert(key, Line::new(now, 1));
            }
            return true;
        };
        if line.held_back == 0 && now - line.since >= PERIOD {
            *line = Line::new(now, 0);
        }
        if line.written < if level == Level::INFO { INFO_LINES_WRITTEN } else { 1 } {
            line.written += 1;
            return true;
        }
        line.held_back += 1;
        message.clone_into(&mut line.latest);
        line.ports.extend(ports.last().filter(|_| line.ports.len() <= MAX_PORTS_SHOWN));
        false
    }

    pub(super) fn due_summaries(&mut self, now: Instant) -> Vec<(Level, String)> {
        self.summarise(PERIOD, now)
    }

    pub(super) fn all_summaries(&mut self, now: Instant) -> Vec<(Level, String)> {
        self.summarise(Duration::ZERO, now)
    }

    fn summarise(&mut self, after: Duration, now: Instant) -> Vec<(Level, String)> {
        let due = self.lines.iter_mut().filter(|(_, line)| line.held_back > 0 && now - line.since >= after);
        due.map(|((level, _), line)| (*level, std::mem::replace(line, Line::new(now, line.written)).summary(now)))
            .collect()
    }
}

impl Line {
    fn new(since: Instant, written: u64) -> Self {
        Self { since, written, held_back: 0, latest: String::new(), ports: BTreeSet::new() }
    }

    fn summary(self, now: Instant) -> String {
        let times = if self.held_back == 1 { "once".into() } else { format!("{} times", self.held_back) };
        let shown: Vec<_> = self.ports.iter().take(MAX_PORTS_SHOWN).map(u16::to_string).collect();
        let ports = match self.ports.len() {
            0 | 1 => String::new(),
            2..=MAX_PORTS_SHOWN => format!(", with ports {}", shown.join(", ")),
            _ => format!(", with ports {} and others", shown.join(", ")),
        };
        format!("repeated {times} in {} s{ports}: {}", (now - self.since).as_secs(), self.latest)
    }
}

/// Takes the port off each IP address, as a peer has a new one for each attempt.
fn split_off_ports(message: &str) -> (String, Vec<u16>) {
    let (mut text, mut ports) = (String::new(), Vec::new());
    for word in message.split_inclusive(' ') {
        let bare = word.trim_start_matches(['(', '"']).trim_end_matches(|last: char| !last.is_ascii_digit());
        match bare.parse::<SocketAddr>() {
            Ok(address) => {
                text += &word.replacen(bare, &address.ip().to_string(), 1);
                ports.push(address.port());
            }
            Err(_) => text += word,
        }
    }
    (text, ports)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays ten warnings a second, and returns all that is written.
    fn play(seconds: u32, message: impl Fn(u32) -> String) -> Vec<String> {
        let (mut repeats, start, mut written) = (Repeats::default(), Instant::now(), Vec::new());
        for number in 0..=seconds * 10 {
            let now = start + Duration::from_millis(100) * number;
            written.extend(repeats.due_summaries(now).into_iter().map(|(_, summary)| summary));
            written.extend(Some(message(number)).filter(|message| repeats.admit(Level::WARN, message, now)));
            assert!(repeats.lines.len() <= MAX_LINES);
        }
        written
    }

    #[test]
    fn a_lasting_fault_is_written_once_and_then_summarised_each_minute() {
        let written = play(120, |_| "full".into());
        assert_eq!(written, ["full", "repeated 599 times in 60 s: full", "repeated 600 times in 60 s: full"]);
    }

    #[test]
    fn so_are_two_that_alternate_and_one_whose_port_changes() {
        let written = play(60, |number| match number % 2 {
            0 => format!("the slave at [::1]:{}: gone", 40_000 + number),
            _ => "no master".into(),
        });
        let summary = "repeated 299 times in 60 s, with ports 40002, 40004, 40006, 40008 and others: \
                       the slave at [::1]:40598: gone";
        assert_eq!(written, ["the slave at [::1]:40000: gone", "no master", summary]);
    }

    #[test]
    fn no_other_difference_is_hidden_however_many_lines_there_are() {
        let kinds = ["offset ", "queue orders:", "/store/commitlog/0000", "10.0.0.1:1 and 10.0.0.2:1 at ", "mq0:"];
        for kind in kinds {
            let all: Vec<_> = (0..=3000).map(|number| format!("{kind}{number}")).collect();
            assert_eq!(play(300, |number| all[number as usize].clone()), all);
        }
    }

    #[test]
    fn a_fault_that_returns_after_a_quiet_minute_is_written_again() {
        let (mut repeats, now) = (Repeats::default(), Instant::now());
        assert!(repeats.admit(Level::ERROR, "full", now) && !repeats.admit(Level::ERROR, "full", now));
        assert_eq!(repeats.due_summaries(now + PERIOD), [(Level::ERROR, "repeated once in 60 s: full".into())]);
        assert_eq!(repeats.due_summaries(now + 2 * PERIOD), []);
        assert!(repeats.admit(Level::ERROR, "full", now + 2 * PERIOD));
    }

    #[test]
    fn an_info_line_is_written_a_few_times_and_a_debug_line_always() {
        let (mut repeats, now) = (Repeats::default(), Instant::now());
        let mut written = |level| (0..100).filter(|_| repeats.admit(level, "connected", now)).count();
        assert_eq!((written(Level::INFO), written(Level::DEBUG)), (5, 100));
    }
}
