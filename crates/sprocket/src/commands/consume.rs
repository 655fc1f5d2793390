//! `sprocket consume`

use std::io::{self, ErrorKind, IsTerminal};
use std::ops::Deref;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use futures_util::{Stream, StreamExt};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use sprocket_client::{Consumer, Delivery, Error, PopConsumer, PopDelivery, Received, Selector, StartFrom};
use tokio::io::{AsyncWriteExt, Stdout};

use super::options::Options;
use crate::output::{MessageView, json_line};
use crate::signals::StopSignal;
use crate::{terminal, time};

/// How long after a stop signal a line that is half printed may take, and then its acknowledgement.
const LAST_LINE_GRACE: Duration = Duration::from_secs(1);
const MAY_REPEAT: &str = "the last messages printed may be delivered again";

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
    /// Consume by POP: share the topic with the group's other members message by message, and not by queue
    #[arg(long)]
    pop: bool,
    /// With --pop: get a message only when the one before it with the same ordering key is acknowledged
    #[arg(long, requires = "pop")]
    ordered: bool,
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
    let (endpoint, Arguments { topic, group, from, .. }) = (arguments.options.endpoint()?, &arguments);
    if arguments.pop {
        let builder = PopConsumer::builder(endpoint, group).select(topic, selector).start_from(*from);
        let builder = if arguments.ordered { builder.ordered() } else { builder };
        let Some(started) = stop.or(builder.start()).await else { return Ok(()) };
        let mut consumer = started?;
        let printed = print_messages(&mut consumer, &arguments, &mut stop).await;
        printed.and(consumer.stop().await.context("some messages that were not printed stay hidden for a while"))
    } else {
        let builder = Consumer::builder(endpoint, group).select(topic, selector).start_from(*from);
        let Some(started) = stop.or(builder.start()).await else { return Ok(()) };
        let mut consumer = started?;
        let printed = print_messages(&mut consumer, &arguments, &mut stop).await;
        printed.and(consumer.stop().await.context(MAY_REPEAT))
    }
}

/// A delivery of either kind of consumer.
trait Settle: Deref<Target = Received> {
    async fn settle(self, is_printed: bool) -> anyhow::Result<()>;
}

impl Settle for Delivery {
    async fn settle(self, is_printed: bool) -> anyhow::Result<()> {
        if is_printed {
            self.acknowledge();
        }
        Ok(())
    }
}

impl Settle for PopDelivery {
    async fn settle(self, is_printed: bool) -> anyhow::Result<()> {
        match is_printed {
            true => self.acknowledge().await.context(MAY_REPEAT),
            false => self
                .retry_after(Duration::ZERO)
                .await
                .context("a message that was not printed stays hidden for a while"),
        }
    }
}

async fn print_messages(
    consumer: &mut (impl Stream<Item = Result<impl Settle, Error>> + Unpin),
    arguments: &Arguments,
    stop: &mut StopSignal,
) -> anyhow::Result<()> {
    let (stdout, is_terminal) = (tokio::io::stdout(), io::stdout().is_terminal());
    let mut output = Output { stdout, is_terminal, json: arguments.options.json };
    let mut hangup = std::pin::pin!(reader_gone());
    for _ in 0..arguments.count.unwrap_or(u64::MAX) {
        let delivery = tokio::select! {
            biased;
            () = stop.wait() => break,
            () = &mut hangup => break,
            Some(delivery) = consumer.next() => delivery?,
            () = tokio::time::sleep(arguments.idle.unwrap_or_default()), if arguments.idle.is_some() => break,
        };
        let printed = within_grace(stop, output.print(&delivery)).await;
        let settled = within_grace(stop, delivery.settle(matches!(printed, Some(Ok(()))))).await;
        let settled = settled.context("stopped before the broker answered; the last message may be delivered again");
        match printed {
            Some(Ok(())) => settled??,
            Some(Err(cause)) if cause.kind() != ErrorKind::BrokenPipe => {
                return Err(cause).context("cannot write to standard output");
            }
            _ => return settled?,
        }
    }
    Ok(())
}

/// `None` if a stop signal came, and the work did not end soon after.
async fn within_grace<T>(stop: &mut StopSignal, work: impl Future<Output = T>) -> Option<T> {
    let grace_over = async {
        stop.wait().await;
        tokio::time::sleep(LAST_LINE_GRACE).await;
    };
    tokio::select! {
        biased;
        outcome = work => Some(outcome),
        () = grace_over => None,
    }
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
