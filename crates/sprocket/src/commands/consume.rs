//! `sprocket consume`

use std::io::{self, ErrorKind, IsTerminal};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use sprocket_client::{Consumer, Received, Selector, StartFrom};
use tokio::io::{AsyncWriteExt, Stdout};

use super::options::Options;
use crate::output::{MessageView, json_line};
use crate::signals::StopSignal;
use crate::{terminal, time};

/// How long after a stop signal a line that is half printed may take.
const LAST_LINE_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The topic, which is waited for if it does not exist
    topic: String,
    /// The consumer group, whose offsets move past each message that is printed
    #[arg(long)]
    group: String,
    /// Where to start in a queue that the group has not read before: first, last, or a time such as '10m ago'
    #[arg(long, value_name = "POSITION", default_value = "last", value_parser = parse_start)]
    from: StartFrom,
    /// Only messages with this tag; may be repeated. The group passes over the others
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// Only messages whose properties meet this SQL92 condition
    #[arg(long, value_name = "CONDITION", conflicts_with = "tags")]
    sql: Option<String>,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Stop when no message has come for this long
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    idle: Option<Duration>,
    #[command(flatten)]
    options: Options,
}

fn parse_start(text: &str) -> Result<StartFrom, String> {
    match text {
        "first" => Ok(StartFrom::First),
        "last" => Ok(StartFrom::Last),
        _ => match time::parse_time(text) {
            Ok(time) => Ok(StartFrom::Time(UNIX_EPOCH + Duration::from_millis(time.max(0) as u64))),
            Err(expected) => Err(format!("{expected}; or first or last")),
        },
    }
}

pub(super) async fn run(arguments: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let selector = match &arguments.sql {
        Some(condition) => Selector::sql(condition),
        None if arguments.tags.is_empty() => Selector::all(),
        None => Selector::tags(&arguments.tags),
    };
    let builder = Consumer::builder(arguments.options.endpoint()?, &arguments.group).select(&arguments.topic, selector);
    let Some(started) = stop.or(builder.start_from(arguments.from).start()).await else { return Ok(()) };
    let mut consumer = started?;
    let printed = print_messages(&mut consumer, &arguments, &mut stop).await;
    let committed = consumer.stop().await.context("the last messages printed may be delivered again");
    printed.and(committed)
}

async fn print_messages(consumer: &mut Consumer, arguments: &Arguments, stop: &mut StopSignal) -> anyhow::Result<()> {
    let (stdout, is_terminal) = (tokio::io::stdout(), io::stdout().is_terminal());
    let mut output = Output { stdout, is_terminal, json: arguments.options.json };
    let mut hangup = std::pin::pin!(reader_gone());
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        let delivery = tokio::select! {
            biased;
            () = stop.wait() => break,
            () = &mut hangup => break,
            delivery = consumer.receive() => delivery?,
            () = tokio::time::sleep(arguments.idle.unwrap_or_default()), if arguments.idle.is_some() => break,
        };
        let grace_over = async {
            stop.wait().await;
            tokio::time::sleep(LAST_LINE_GRACE).await;
        };
        tokio::select! {
            biased;
            printed = output.print(&delivery) => match printed {
                Ok(()) => delivery.acknowledge(),
                Err(cause) if cause.kind() == ErrorKind::BrokenPipe => break,
                Err(cause) => return Err(cause).context("cannot write to standard output"),
            },
            () = grace_over => break,
        }
    }
    Ok(())
}

/// Written from another thread, so that heartbeats and commits go on while the reader is slow.
struct Output {
    stdout: Stdout,
    is_terminal: bool,
    json: bool,
}

impl Output {
    async fn print(&mut self, message: &Received) -> io::Result<()> {
        let mut line = match self {
            Self { json: true, .. } => json_line(&MessageView::from(message)).into_bytes(),
            Self { is_terminal: true, .. } => terminal::escaped(message.body()).into_bytes(),
            _ => message.body().to_vec(),
        };
        line.push(b'\n');
        self.stdout.write_all(&line).await?;
        self.stdout.flush().await
    }
}

/// Returns when standard output is a pipe that has been closed, so that `| head` ends without one more message.
async fn reader_gone() {
    let watch = || {
        let stdout = io::stdout();
        // Errors and hang-ups are reported without being asked for.
        let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
        retry_on_intr(|| poll(&mut watched, None)).is_ok()
            && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    };
    if !tokio::task::spawn_blocking(watch).await.unwrap_or(false) {
        std::future::pending().await
    }
}
