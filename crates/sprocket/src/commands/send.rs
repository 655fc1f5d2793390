//! `sprocket send`

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, ensure};
use sprocket_client::{Message, Producer, Receipt};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};

use super::Cluster;
use crate::signals::StopSignal;

/// No frame holds more.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The topic, which is created if it does not exist and a broker allows that
    topic: String,
    /// Without it, the lines of standard input that are not empty are sent one by one, to the topic's queues in turn
    body: Option<OsString>,
    /// A tag that consumers can select by
    #[arg(long)]
    tag: Option<String>,
    /// A key to look the message up by; may be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    #[command(flatten)]
    cluster: Cluster,
}

impl Arguments {
    fn message(&self, body: Vec<u8>) -> Message {
        let message = self.tag.iter().fold(Message::new(&self.topic, body), Message::tag);
        self.keys.iter().fold(message, Message::key)
    }
}

/// A signal never cuts a send short, so that it is known what was stored.
pub(super) async fn run(mut arguments: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let producer = Producer::builder(&arguments.cluster.namesrv).build()?;
    if let Some(body) = arguments.body.take() {
        let Receipt { id, broker, queue, offset, .. } = producer.send(&arguments.message(body.into_vec())).await?;
        tracing::info!("sent {id} to {}, queue {queue}, offset {offset}", broker.escape_debug());
        return Ok(());
    }
    let mut input = BufReader::new(tokio::io::stdin());
    let mut sent = 0_u64;
    for number in 1_u64.. {
        let place = || format!("stopped at line {number}");
        let Some(line) = stop.or(read_line(&mut input)).await else { break };
        let Some(line) = line.with_context(place)? else { break };
        if !line.is_empty() {
            producer.send(&arguments.message(line)).await.with_context(place)?;
            sent += 1;
        }
    }
    tracing::info!("sent {sent} {}", if sent == 1 { "message" } else { "messages" });
    Ok(())
}

/// The next line without its line feed, or `None` at the end.
async fn read_line(input: impl AsyncBufRead + Unpin) -> anyhow::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length =
        input.take(LONGEST_LINE + 1).read_until(b'\n', &mut line).await.context("cannot read standard input")?;
    line.pop_if(|last| *last == b'\n');
    ensure!(line.len() as u64 <= LONGEST_LINE, "it is longer than 16 MiB, which no broker takes");
    Ok((length > 0).then_some(line))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_line_is_any_bytes_and_the_last_needs_no_line_feed() {
        let (mut input, mut lines) = (&b"a\r\n\n\xff\0"[..], Vec::new());
        while let Some(line) = read_line(&mut input).await.unwrap() {
            lines.push(line);
        }
        assert_eq!(lines, [&b"a\r"[..], b"", b"\xff\0"]);
    }

    #[tokio::test]
    async fn an_endless_line_is_refused() {
        let error = read_line(BufReader::new(tokio::io::repeat(b'x'))).await.unwrap_err();
        assert!(error.to_string().contains("longer than 16 MiB"));
    }
}
