//! Sending and consuming against the clock.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use anyhow::Context;
use futures_util::future::join_all;
use sprocket_client::{Compression, Consumer, Message, Producer, StartFrom};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Arguments;
use super::report::{Report, Timings};
use crate::output;
use crate::signals::StopSignal;

const TICK: Duration = Duration::from_millis(100);

/// Times are counted from `start`. A message is measured if it was begun after the warm-up.
struct Load<'a> {
    arguments: &'a Arguments,
    topic: &'a str,
    start: Instant,
    /// A signal brings it forward.
    end: Cell<Duration>,
    /// How many sends have been taken on, and so which is due next at a fixed rate.
    turns: Cell<u64>,
    sent: RefCell<Timings>,
    received: RefCell<Timings>,
    failures: Cell<u64>,
    first_failure: RefCell<Option<String>>,
}

pub(super) async fn run(arguments: &Arguments, name: &str, stop: &mut StopSignal) -> anyhow::Result<Report> {
    let options = &arguments.options;
    let builder =
        Producer::builder(options.endpoint()?).timeout(options.timeout).compression(Compression::None).attempts(1);
    let producers: Vec<_> = (0..arguments.connections).map(|_| builder.clone().build()).collect::<Result<_, _>>()?;
    for producer in &producers {
        producer.queues(name).await?;
    }
    let mut consumer = match arguments.send_only {
        true => None,
        false => Some(
            Consumer::builder(options.endpoint()?, name).subscribe(name).start_from(StartFrom::First).start().await?,
        ),
    };
    let load = Load {
        arguments,
        topic: name,
        start: Instant::now(),
        end: arguments.warm_up.saturating_add(arguments.duration).into(),
        turns: Cell::default(),
        sent: RefCell::default(),
        received: RefCell::default(),
        failures: Cell::default(),
        first_failure: RefCell::default(),
    };
    let senders = producers.iter().cycle().take(arguments.in_flight.into()).map(|producer| load.send(producer));
    let bar = output::counter("seconds", load.end.get().as_secs());
    let showing = async {
        loop {
            bar.set_position(load.start.elapsed().as_secs().min(load.end.get().as_secs()));
            bar.set_message(format!("({} sent)", load.sent.borrow().count()));
            sleep(TICK).await;
        }
    };
    let is_sending = Cell::new(true);
    let sending = async {
        tokio::select! {
            _ = join_all(senders) => {}
            () = stop.wait() => load.end.set(load.start.elapsed()),
        }
        is_sending.set(false);
    };
    let consumed = tokio::select! {
        ((), consumed) = async { tokio::join!(sending, load.consume(consumer.as_mut(), &is_sending)) } => consumed,
        never = showing => never,
    };
    drop(bar);
    if let Some(consumer) = consumer {
        consumer.stop().await.context("cannot stop the consumer")?;
    }
    consumed.map(|()| load.report())
}

impl Load<'_> {
    async fn send(&self, producer: &Producer) {
        let mut body = vec![b'.'; self.arguments.size as usize];
        while let Some(begun) = self.next_turn().await {
            body[..8].copy_from_slice(&(begun.as_nanos() as u64).to_be_bytes());
            match producer.send(&Message::new(self.topic, body.clone())).await {
                Ok(_) => self.note(&self.sent, begun),
                Err(error) => {
                    self.failures.update(|failures| failures + u64::from(begun >= self.arguments.warm_up));
                    self.first_failure.borrow_mut().get_or_insert_with(|| error.to_string());
                    // A refusal can come at once, and must not make this spin.
                    sleep(Duration::from_millis(1)).await;
                }
            }
        }
    }

    /// Waits until the next message is due, and returns the time that its latency counts from.
    async fn next_turn(&self) -> Option<Duration> {
        let now = Some(self.start.elapsed()).filter(|now| *now < self.end.get())?;
        let Some(rate) = self.arguments.rate else { return Some(now) };
        let due = Duration::from_secs_f64(self.turns.replace(self.turns.get() + 1) as f64 / f64::from(rate));
        if due <= now {
            // No sender was free when it fell due. That wait is the server's doing, so it counts.
            return Some(due);
        }
        if due >= self.end.get() {
            return None;
        }
        // A timer may be a millisecond late, which is not the server's doing.
        sleep_until(self.start + due).await;
        Some(self.start.elapsed())
    }

    /// After the last send it waits for the rest, as long as they keep coming.
    async fn consume(&self, consumer: Option<&mut Consumer>, is_sending: &Cell<bool>) -> anyhow::Result<()> {
        let Some(consumer) = consumer else { return Ok(()) };
        let mut last_heard = Instant::now();
        let is_behind = || self.received.borrow().count() < self.sent.borrow().count();
        while is_sending.get() || is_behind() && last_heard.elapsed() < self.arguments.options.timeout {
            let Ok(delivery) = timeout(TICK, consumer.receive()).await else { continue };
            let delivery = delivery?;
            let begun = delivery.body().first_chunk().context("a message came that this run did not send")?;
            self.note(&self.received, Duration::from_nanos(u64::from_be_bytes(*begun)));
            delivery.acknowledge();
            last_heard = Instant::now();
        }
        Ok(())
    }

    fn note(&self, timings: &RefCell<Timings>, begun: Duration) {
        let (now, warm_up) = (self.start.elapsed(), self.arguments.warm_up);
        if begun >= warm_up {
            timings.borrow_mut().record(now.saturating_sub(begun), now.saturating_sub(warm_up));
        }
    }

    fn report(self) -> Report {
        let Arguments { size, rate, warm_up, send_only, .. } = *self.arguments;
        let span = self.end.get().saturating_sub(warm_up);
        Report {
            size,
            offered_per_second: rate,
            send: self.sent.borrow().figures(span),
            end_to_end: (!send_only).then(|| self.received.borrow().figures(span)),
            failures: self.failures.get(),
            first_failure: self.first_failure.take(),
        }
    }
}
