//! `sprocket topic tail`

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Context;
use sprocket_admin::{AdminError, MAX_LIMIT, StoredMessage, Tail};

use crate::commands::options::{Options, with_remedy};
use crate::output::{self, json_line};
use crate::{terminal, time};

/// While no message comes.
const POLL_PERIOD: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(super) struct Arguments {
    topic: String,
    /// Begin with this many of the newest messages
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(..=i64::from(MAX_LIMIT)))]
    last: u32,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Stop when no message has come for this long
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    idle: Option<Duration>,
}

pub(super) async fn run(Arguments { topic, last, count, idle }: Arguments, options: &Options) -> anyhow::Result<()> {
    let admin = options.admin()?;
    let mut cluster = admin.cluster().await?;
    let mut tail = cluster.start_tail(&topic, last).await.map_err(|error| with_remedy(error.into()))?;
    let (mut left, mut last_message_at, mut told) = (count.unwrap_or(usize::MAX), Instant::now(), Vec::new());
    let mut trouble = None;
    loop {
        let warnings: Vec<_> =
            cluster.unavailable_masters().iter().map(ToString::to_string).chain(trouble.take()).collect();
        warnings.iter().filter(|warning| !told.contains(*warning)).for_each(output::tell);
        told = warnings;
        tail.messages.truncate(left);
        left -= tail.messages.len();
        match print(&tail.messages, options.json) {
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe => return Ok(()),
            printed => printed.context("cannot write to standard output")?,
        }
        if !std::mem::take(&mut tail.messages).is_empty() {
            last_message_at = Instant::now();
        }
        if left == 0 || idle.is_some_and(|idle| last_message_at.elapsed() >= idle) {
            return Ok(());
        }
        if !std::mem::take(&mut tail.has_more) {
            tokio::time::sleep(POLL_PERIOD).await;
        }
        // Masters change, and brokers come and go.
        let next = async {
            cluster = admin.cluster().await?;
            cluster.tail(&topic, &tail.cursor, Some(MAX_LIMIT)).await
        };
        let next: Result<Tail, AdminError> = next.await;
        match next {
            Ok(next) => tail = next,
            Err(error @ AdminError::NotFound { .. }) if cluster.unavailable_masters().is_empty() => {
                return Err(with_remedy(error.into()));
            }
            Err(error) => trouble = Some(format!("{error}; trying again")),
        }
    }
}

fn print(messages: &[StoredMessage], json: bool) -> io::Result<()> {
    let (mut lines, is_terminal) = (Vec::new(), io::stdout().is_terminal());
    for message in messages {
        match message.body() {
            _ if json => lines.extend(json_line(message).as_bytes()),
            Ok(body) if is_terminal => lines.extend(terminal::escaped(&body).as_bytes()),
            Ok(body) => lines.extend(body),
            Err(cause) => {
                output::tell(format_args!("message {} does not decompress: {cause}", message.id()));
                continue;
            }
        }
        lines.push(b'\n');
        // Bodies may be large once they are decompressed.
        if lines.len() >= 1 << 20 {
            io::stdout().write_all(&std::mem::take(&mut lines))?;
        }
    }
    io::stdout().write_all(&lines)
}
