//! `sprocket consume`

use std::io::{self, ErrorKind, IsTerminal};
use std::time::Duration;

use anyhow::Context;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use sprocket_client::{Consumer, StartFrom};
use tokio::io::{AsyncWriteExt, Stdout};

use super::Cluster;
use crate::signals::StopSignal;
use crate::terminal;

/// How long after a stop signal a line that is half printed may take.
const LAST_LINE_GRACE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The topic, which is waited for if it does not exist
    topic: String,
    /// The consumer group, whose offsets move past each message that is printed
    #[arg(long)]
    group: String,
    /// Where to start in a queue that the group has not read before
    #[arg(long, value_enum, default_value_t = Start::Last)]
    from: Start,
    /// Stop after this many messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Start {
    First,
    Last,
}

pub(super) async fn run(arguments: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let start_from = match arguments.from {
        Start::First => StartFrom::First,
        Start::Last => StartFrom::Last,
    };
    let builder = Consumer::builder(arguments.cluster.namesrv, arguments.group).subscribe(arguments.topic);
    let Some(started) = stop.or(builder.start_from(start_from).start()).await else { return Ok(()) };
    let mut consumer = started?;
    let printed = print_messages(&mut consumer, arguments.count.unwrap_or(u64::MAX), &mut stop).await;
    let committed = consumer.stop().await.context("the last messages printed may be delivered again");
    printed.and(committed)
}

async fn print_messages(consumer: &mut Consumer, count: u64, stop: &mut StopSignal) -> anyhow::Result<()> {
    let mut output = Output { stdout: tokio::io::stdout(), is_terminal: io::stdout().is_terminal() };
    let mut hangup = std::pin::pin!(reader_gone());
    for _ in 0..count {
        let delivery = tokio::select! {
            biased;
            () = stop.wait() => break,
            () = &mut hangup => break,
            delivery = consumer.receive() => delivery?,
        };
        let out_of_patience = async {
            stop.wait().await;
            tokio::time::sleep(LAST_LINE_GRACE).await;
        };
        tokio::select! {
            biased;
            printed = output.print(delivery.body()) => match printed {
                Ok(()) => delivery.acknowledge(),
                Err(cause) if cause.kind() == ErrorKind::BrokenPipe => break,
                Err(cause) => return Err(cause).context("cannot write to standard output"),
            },
            () = out_of_patience => break,
        }
    }
    Ok(())
}

/// Written from another thread, so that heartbeats and commits go on while the reader dawdles.
struct Output {
    stdout: Stdout,
    is_terminal: bool,
}

impl Output {
    async fn print(&mut self, body: &[u8]) -> io::Result<()> {
        let mut line = if self.is_terminal { terminal::escaped(body).into_bytes() } else { body.to_vec() };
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
