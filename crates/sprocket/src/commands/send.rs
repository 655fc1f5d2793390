//! `sprocket send`

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::ProgressBar;
use serde_json::{Value, json};
use sprocket_client::{Message, Producer, Receipt};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};

use super::options::{Options, parse_pair};
use crate::output::{self, Table, count};
use crate::signals::StopSignal;
use crate::time;

/// No frame holds more.
const LONGEST_LINE: u64 = 16 << 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The topic, which is created if it does not exist and a broker allows that
    topic: String,
    /// Without it, the lines of standard input that are not empty are sent one by one, to the topic's queues in turn
    body: Option<OsString>,
    /// Send this whole file as the body
    #[arg(long, conflicts_with = "body")]
    file: Option<PathBuf>,
    /// A tag that consumers can select by
    #[arg(long)]
    tag: Option<String>,
    /// A key to look the message up by; may be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property that consumers can read and select by; may be repeated
    #[arg(long = "property", value_name = "KEY=VALUE", value_parser = parse_pair)]
    properties: Vec<(String, String)>,
    /// Messages with the same one go to the same queue, and so stay in order
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<String>,
    /// Deliver it after this long, such as 90s or 2h; Apache 4 cannot
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    delay: Option<Duration>,
    /// Deliver it after the delay that the broker's messageDelayLevel has in this place, counting from 1
    #[arg(long, value_name = "LEVEL", conflicts_with = "delay")]
    delay_level: Option<u32>,
    #[command(flatten)]
    options: Options,
}

impl Arguments {
    fn message(&self, body: Vec<u8>) -> Message {
        let message = self.tag.iter().fold(Message::new(&self.topic, body), Message::tag);
        let message = self.keys.iter().fold(message, Message::key);
        let message = self.properties.iter().fold(message, |message, (name, value)| message.property(name, value));
        let message = self.ordering_key.iter().fold(message, Message::ordering_key);
        let message = self.delay.into_iter().fold(message, Message::delay);
        self.delay_level.into_iter().fold(message, Message::delay_level)
    }
}

/// A signal never cuts a send short, so that it is known what was stored.
pub(super) async fn run(mut arguments: Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let producer = Producer::builder(arguments.options.endpoint()?).timeout(arguments.options.timeout).build()?;
    let body = match (arguments.body.take(), arguments.file.take()) {
        (Some(body), _) => body.into_vec(),
        (None, Some(file)) => {
            let reading = tokio::task::spawn_blocking(move || read_file(&file));
            stop.or(reading).await.context("interrupted; nothing was sent")???
        }
        (None, None) => return send_lines(&producer, &arguments, stop).await,
    };
    let receipt = producer.send(&arguments.message(body)).await?;
    arguments.options.print(&as_json(&receipt), |_| {
        let mut table = Table::new(&["ID", "BROKER", ">QUEUE", ">OFFSET"]);
        table.row(&[&receipt.id, &receipt.broker, &receipt.queue, &receipt.offset]);
        table
    })
}

async fn send_lines(producer: &Producer, arguments: &Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let (mut input, json) = (BufReader::new(tokio::io::stdin()), arguments.options.json);
    // It would overwrite the lines that are typed or printed.
    let is_in_the_way = io::stdin().is_terminal() || json && io::stdout().is_terminal();
    let sent = if is_in_the_way { ProgressBar::hidden() } else { output::tally("sent") };
    for number in 1_u64.. {
        let place = || format!("stopped at line {number}");
        let Some(line) = stop.or(read_line(&mut input)).await else { break };
        let Some(line) = line.with_context(place)? else { break };
        if !line.is_empty() {
            let receipt = producer.send(&arguments.message(line)).await.with_context(place)?;
            sent.inc(1);
            if json {
                output::print(output::json_line(&as_json(&receipt)))?;
            }
        }
    }
    let summary = format!("Sent {}.", count(sent.position(), "message"));
    drop(sent);
    if json { Ok(()) } else { output::print(summary) }
}

fn as_json(Receipt { id, offset_id, broker, queue, offset, .. }: &Receipt) -> Value {
    json!({ "id": id, "offset_id": offset_id, "broker": broker, "queue": queue, "offset": offset })
}

fn read_file(path: &Path) -> anyhow::Result<Vec<u8>> {
    // A body may be far larger than a frame if it compresses well, but consumers expand none beyond this.
    const LARGEST: u64 = 128 << 20;
    let mut body = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut body));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(body.len() as u64 <= LARGEST, "{} is larger than 128 MiB; send it in parts", path.display());
    Ok(body)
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
