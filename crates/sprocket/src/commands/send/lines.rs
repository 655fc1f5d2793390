//! Sending the lines of standard input, many at a time.
//!
//! A round takes the lines that are there, be it one or a thousand, and gives each queue a run of them. A run goes in
//! batches, each after the answer to the one before, since Apache stores a connection's requests in any order. Under an
//! ordering key a round is one run.

use std::cell::Cell;
use std::io::{self, IsTerminal};

use anyhow::{Context, anyhow};
use futures_util::future::join_all;
use indicatif::ProgressBar;
use sprocket_client::{Error, Producer, ProducerBuilder, Receipt};
use sprocket_protocol::{Status, names};

use super::input::{self, Line, MAX_CHUNKS_AHEAD};
use super::unsent::{LineState, Unsent};
use super::{Arguments, as_json};
use crate::output::{self, count};
use crate::signals::StopSignal;

/// Of bodies. A line that is longer goes alone.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_RUNS: usize = 64;

struct Sender<'a> {
    producer: Producer,
    arguments: &'a Arguments,
    /// Falls when a batch is refused for its size, as a broker's limit may be anything.
    max_batch_lines: Cell<usize>,
    /// Set by a signal or a failure. Batches in flight are still waited for.
    is_stopping: Cell<bool>,
    /// The broker and queue that the ordering key last went to.
    keyed_queue: Cell<Option<(String, u32)>>,
}

/// What became of some lines in a row.
#[derive(Default)]
struct Run<'a> {
    lines: &'a [Line],
    /// For the first lines.
    receipts: Vec<Receipt>,
    /// How many lines after those may be stored, although `failure` came of them.
    in_doubt: usize,
    failure: Option<Error>,
}

pub(super) async fn send(builder: ProducerBuilder, arguments: &Arguments, mut stop: StopSignal) -> anyhow::Result<()> {
    let (sender, json, is_typed) =
        (Sender::new(builder, arguments)?, arguments.options.json, io::stdin().is_terminal());
    // It would overwrite the lines that are typed or printed.
    let sent =
        if is_typed || json && io::stdout().is_terminal() { ProgressBar::hidden() } else { output::tally("sent") };
    let (mut input, mut rest) = (input::read_ahead(), 1);
    loop {
        let (mut chunks, mut lines, mut unreadable) = (Vec::new(), Vec::new(), None);
        match stop.or(input.recv_many(&mut chunks, MAX_CHUNKS_AHEAD)).await {
            Some(0) => break,
            Some(_) => {}
            None if is_typed && input.is_empty() => break,
            None => return Err(interrupted().context(Unsent::new([], rest))),
        }
        for chunk in chunks {
            match chunk {
                Ok(chunk) => lines.extend(chunk),
                Err(failure) => unreadable = Some(failure),
            }
        }
        let after_lines = lines.last().map_or(rest, |line| line.number + 1);
        rest = unreadable.as_ref().map_or(after_lines, |(number, _)| *number);

        let runs = sender.send_round(&lines, &mut stop).await;
        sent.inc(runs.iter().map(|run| run.receipts.len() as u64).sum());
        let printed = if json { print_receipts(&runs) } else { Ok(()) };
        let outcome = match (runs.iter().find_map(|run| run.failure.clone()), unreadable) {
            (Some(failure), _) => Err(failure.into()),
            _ if runs.iter().any(|run| run.receipts.len() < run.lines.len()) => Err(interrupted()),
            (None, Some((_, cause))) => Err(cause),
            (None, None) => printed,
        };
        outcome.with_context(|| Unsent::new(runs.iter().flat_map(Run::states), rest))?;
    }
    let summary = format!("Sent {}.", count(sent.position(), "message"));
    drop(sent);
    if json { Ok(()) } else { output::print(summary) }
}

fn interrupted() -> anyhow::Error {
    anyhow!("interrupted")
}

fn print_receipts(runs: &[Run<'_>]) -> anyhow::Result<()> {
    let describe = |(line, receipt): (&Line, _)| {
        let mut json = as_json(receipt);
        json["line"] = line.number.into();
        output::json_line(&json)
    };
    let receipts: Vec<_> = runs.iter().flat_map(|run| run.lines.iter().zip(&run.receipts)).map(describe).collect();
    if receipts.is_empty() { Ok(()) } else { output::print(receipts.join("\n")) }
}

impl<'a> Sender<'a> {
    fn new(builder: ProducerBuilder, arguments: &'a Arguments) -> Result<Self, Error> {
        let Arguments { topic, ordering_key, delay, delay_level, .. } = arguments;
        let takes_batches = delay.is_none() && delay_level.is_none() && !topic.starts_with(names::RETRY_PREFIX);
        Ok(Self {
            producer: if ordering_key.is_some() { builder.at_most_once() } else { builder }.build()?,
            arguments,
            max_batch_lines: Cell::new(if takes_batches { usize::MAX } else { 1 }),
            is_stopping: Cell::new(false),
            keyed_queue: Cell::new(None),
        })
    }

    async fn send_round<'l>(&self, lines: &'l [Line], stop: &mut StopSignal) -> Vec<Run<'l>> {
        let mut round = std::pin::pin!(async {
            let run_length = lines.len().div_ceil(self.queues().await).max(1);
            join_all(lines.chunks(run_length).map(|lines| self.send_run(lines))).await
        });
        if let Some(runs) = stop.or(&mut round).await {
            return runs;
        }
        self.is_stopping.set(true);
        round.await
    }

    async fn queues(&self) -> usize {
        if self.arguments.ordering_key.is_some() {
            return 1;
        }
        // Without a route the send fails too, and says why.
        self.producer.queues(&self.arguments.topic).await.map_or(1, |queues| queues.len().clamp(1, MAX_RUNS))
    }

    async fn send_run<'l>(&self, lines: &'l [Line]) -> Run<'l> {
        let mut run = Run { lines, ..Run::default() };
        while run.receipts.len() < lines.len() && !self.is_stopping.get() {
            let batch = self.first_batch(&lines[run.receipts.len()..]);
            match self.send_batch(batch).await {
                Ok(receipts) => {
                    self.warn_if_key_moved(&batch[0], &receipts[0]);
                    run.receipts.extend(receipts);
                }
                Err(failure) if batch.len() > 1 && may_be_too_large(&failure) => {
                    self.max_batch_lines.update(|limit| limit.min(batch.len() / 2));
                }
                Err(failure) => {
                    run.in_doubt = if failure.may_be_stored() { batch.len() } else { 0 };
                    run.failure = Some(failure);
                    self.is_stopping.set(true);
                }
            }
        }
        run
    }

    fn warn_if_key_moved(&self, line: &Line, Receipt { broker, queue, .. }: &Receipt) {
        let now = self.arguments.ordering_key.as_ref().map(|_| (broker.clone(), *queue));
        if self.keyed_queue.replace(now.clone()).is_some_and(|before| Some(before) != now) {
            output::tell(format_args!(
                "the topic's queues have changed, so from line {} on the ordering key goes to queue {queue} of \
                 {broker}, and those lines may be consumed before earlier ones",
                line.number
            ));
        }
    }

    fn first_batch<'l>(&self, lines: &'l [Line]) -> &'l [Line] {
        let mut bytes = 0;
        let fitting = lines.iter().take(self.max_batch_lines.get()).take_while(|line| {
            bytes += line.body.len();
            bytes <= MAX_BATCH_BYTES
        });
        &lines[..fitting.count().max(1)]
    }

    async fn send_batch(&self, lines: &[Line]) -> Result<Vec<Receipt>, Error> {
        let messages: Vec<_> = lines.iter().map(|line| self.arguments.message(line.body.clone())).collect();
        match &messages[..] {
            [message] => Ok(vec![self.producer.send(message).await?]),
            _ => self.producer.send_batch(&messages).await,
        }
    }
}

fn may_be_too_large(failure: &Error) -> bool {
    match failure {
        Error::Refused { code, .. } => *code == Status::MESSAGE_ILLEGAL.0,
        _ => matches!(failure, Error::TooLarge { .. }),
    }
}

impl Run<'_> {
    fn states(&self) -> impl Iterator<Item = (u64, LineState)> {
        let state = |index| match index {
            _ if index < self.receipts.len() => LineState::Stored,
            _ if index < self.receipts.len() + self.in_doubt => LineState::InDoubt,
            _ => LineState::Unsent,
        };
        self.lines.iter().enumerate().map(move |(index, line)| (line.number, state(index)))
    }
}
