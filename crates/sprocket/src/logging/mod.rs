//! The log: one line for each event, on standard error.

mod repeats;

use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write as _};
use std::sync::Once;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;

use self::repeats::Repeats;
use crate::terminal;

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Logging")]
pub(crate) struct Logging {
    /// How lines are written to standard error
    #[arg(
        long,
        global = true,
        value_name = "FORMAT",
        env = "SPROCKET_LOG_FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: Format,
    /// error, warn, info, or debug, which adds a line for each refusal and closed connection
    #[arg(long, global = true, value_name = "LEVEL", env = "SPROCKET_LOG_LEVEL", default_value = "info")]
    log_level: Level,
}

#[derive(clap::ValueEnum, Clone, Copy, PartialEq)]
enum Format {
    Text,
    Json,
}

/// Writes events, and summaries of those that repeat.
pub(crate) struct Log {
    format: Format,
    has_colour: bool,
    repeats: Mutex<Repeats>,
    /// Started by the first repeat, which most commands never see.
    summariser: Once,
}

impl Logging {
    pub(crate) fn start(self) -> &'static Log {
        let has_colour =
            io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let log = Log { format: self.log_format, has_colour, repeats: Mutex::default(), summariser: Once::new() };
        let log = &*Box::leak(Box::new(log));
        // Raft logs each step, and each heartbeat that a stopped member misses. The controller says what matters.
        let ours = Targets::new().with_default(self.log_level).with_target("openraft", LevelFilter::OFF);
        tracing_subscriber::registry().with(Events(log)).with(ours).init();
        log
    }
}

impl Log {
    /// Writes the summaries that are still owed, and then why the command has failed, if it has.
    pub(crate) fn finish(&self, failure: Option<&anyhow::Error>) {
        self.summarise(Repeats::all_summaries);
        let Some(failure) = failure.map(|failure| format!("{failure:#}")) else { return };
        match self.format {
            Format::Json => self.write(Level::ERROR, &failure),
            // If standard error is gone too, the exit status is all that is left.
            Format::Text => _ = writeln!(io::stderr(), "sprocket: {}", terminal::escaped(failure.as_bytes())),
        }
    }

    fn note(&'static self, level: Level, message: &str) {
        if self.repeats.lock().admit(level, message, Instant::now()) {
            return self.write(level, message);
        }
        self.summariser.call_once(|| {
            // Without the thread, repeats are summarised at the exit.
            let _ = std::thread::Builder::new().name("log".into()).spawn(|| {
                loop {
                    std::thread::sleep(Duration::from_secs(1));
                    self.summarise(Repeats::due_summaries);
                }
            });
        });
    }

    fn summarise(&self, take: fn(&mut Repeats, Instant) -> Vec<(Level, String)>) {
        let summaries = take(&mut self.repeats.lock(), Instant::now());
        summaries.iter().for_each(|(level, summary)| self.write(*level, summary));
    }

    fn write(&self, level: Level, message: &str) {
        let line = self.format.line(&format!("{:.3}", jiff::Timestamp::now()), level, message, self.has_colour);
        // A closed standard error is no reason to stop.
        let _ = io::stderr().write_all((line + "\n").as_bytes());
    }
}

struct Events(&'static Log);

impl<S: Subscriber> Layer<S> for Events {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        self.0.note(*event.metadata().level(), &message);
    }
}

impl Format {
    /// Messages quote what clients sent, which must neither start a line of its own nor steer a terminal.
    fn line(self, time: &str, level: Level, message: &str, has_colour: bool) -> String {
        let message = terminal::escaped(message.as_bytes());
        let colour = match level {
            Level::ERROR => 31,
            Level::WARN => 33,
            _ => 32,
        };
        match self {
            Self::Json => {
                format!(r#"{{"time":"{time}","level":"{level}","message":{}}}"#, serde_json::Value::from(message))
            }
            Self::Text if has_colour => format!("\x1b[2m{time}\x1b[0m \x1b[{colour}m{level:>5}\x1b[0m {message}"),
            Self::Text => format!("{time} {level:>5} {message}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clients_text_stays_within_its_line_and_its_field() {
        let message = "a\n\x1b[2J\",\"level\":\"x";
        assert_eq!(Format::Text.line("T", Level::WARN, message, false), r#"T  WARN a\n\u{1b}[2J","level":"x"#);
        let json: serde_json::Value = Format::Json.line("T", Level::WARN, message, true).parse().unwrap();
        assert_eq!(json, serde_json::json!({ "time": "T", "level": "WARN", "message": r#"a\n\u{1b}[2J","level":"x"# }));
    }
}
