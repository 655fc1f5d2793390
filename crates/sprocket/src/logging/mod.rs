//! The log: one line for each event, on standard error.

use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal, Write as _};

use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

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

impl Logging {
    pub(crate) fn start(self) {
        let has_colour =
            io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let subscriber = tracing_subscriber::fmt().with_ansi(has_colour).with_max_level(self.log_level);
        // It would report a closed standard error on standard error, which panics.
        let subscriber = subscriber.log_internal_errors(false).with_writer(io::stderr).event_format(self.log_format);
        // Raft logs each step, and each heartbeat that a stopped member misses. The controller says what matters.
        let ours = Targets::new().with_default(self.log_level).with_target("openraft", LevelFilter::OFF);
        subscriber.finish().with(ours).init();
    }

    /// Says why the command has failed.
    pub(crate) fn report(self, failure: &anyhow::Error) {
        match self.log_format {
            Format::Json => tracing::error!("{failure:#}"),
            // If standard error is gone too, the exit status is all that is left.
            Format::Text => {
                _ = writeln!(io::stderr(), "sprocket: {}", terminal::escaped(format!("{failure:#}").as_bytes()))
            }
        }
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Format {
    fn format_event(&self, _: &FmtContext<'_, S, N>, mut out: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let mut message = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(message, " {name}={value:?}"),
            };
        });
        let time = format!("{:.3}", jiff::Timestamp::now());
        let line = self.line(&time, *event.metadata().level(), &message, out.has_ansi_escapes());
        writeln!(out, "{line}")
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
