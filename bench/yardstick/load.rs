//! The loads. What is timed runs on one thread, so that a producer and its consumer never compete for a core.

use std::time::{Duration, Instant};

use crate::Options;
use crate::backlog::BacklogReader;
use crate::consumer::{self, Consumer, Reads};
use crate::linux::Poller;
use crate::meter::{Figures, Meter, Reading, Tally};
use crate::popper::{Popper, Pops};
use crate::producer::{Pace, Producer};
use crate::requests::{Queues, Sends, id_of};
use crate::wire::{Conn, PATIENCE};

const TIME_TO_WAKE: Duration = Duration::from_millis(500);

pub struct Load<'a> {
    port: u16,
    pids: &'a [u32],
    options: &'a Options<'a>,
    poller: Poller,
    producer: Option<Producer>,
    consumer: Option<Consumer>,
    popper: Option<Popper>,
    backlog: Option<BacklogReader>,
    /// Of the measured sends, at the consumer.
    receipts: Option<Tally>,
}

impl<'a> Load<'a> {
    pub fn new(port: u16, pids: &'a [u32], options: &'a Options) -> Self {
        let (producer, consumer, popper, backlog, receipts) = (None, None, None, None, None);
        Load { port, pids, options, poller: Poller::new(), producer, consumer, popper, backlog, receipts }
    }

    pub fn send(mut self) -> Figures {
        let depth = Pace::Depth(self.options.get("depth", 1));
        self.start_producer(64, self.options.given("rate").map_or(depth, Pace::Rate));
        self.warm_up();
        if self.options.get("behind", 0) == 1 {
            self.backlog = Some(BacklogReader::start(self.port, self.queues()));
        }
        let reading = self.measure();
        self.backlog.iter().for_each(BacklogReader::stop);
        self.await_window();
        let pulled = self.backlog.take().map(BacklogReader::join);
        let producer = self.producer.as_mut().unwrap();
        producer.tally.errors += pulled.as_ref().map_or(0, |pulled| pulled.errors);
        let mut figures = reading.figures(&mut producer.tally);
        figures.extend(pulled.map(|pulled| ("pulled_mb_s", pulled.bytes as f64 / 1e6 / reading.seconds)));
        figures.extend(self.lateness());
        figures
    }

    pub fn pull(self) -> Figures {
        let conns = self.options.get("conns", 8);
        self.consume(conns, Reads::Backlog)
    }

    pub fn hold(self) -> Figures {
        self.send_one();
        let conns = self.options.get("conns", 10_000);
        self.consume(conns, Reads::News)
    }

    pub fn deliver(mut self) -> Figures {
        self.send_one();
        self.start_consumer(1, self.queues().per_topic, Reads::News);
        self.receipts = Some(Tally::default());
        self.start_producer(4, Pace::Rate(self.options.get("rate", 10_000)));
        self.warm_up();
        let reading = self.measure();
        self.await_window();
        let mut receipts = self.receipts.take().unwrap();
        receipts.errors = self.producer.as_ref().unwrap().tally.errors + self.consumer.as_ref().unwrap().tally.errors;
        let mut figures = reading.figures(&mut receipts);
        figures.extend(self.lateness());
        figures
    }

    pub fn pop(mut self) -> Figures {
        self.start_popper(8, Reads::Backlog);
        self.warm_up();
        let reading = self.measure();
        self.popper_figures(&reading)
    }

    /// First sees what one send does to the waiting pops, and then what a steady stream of sends costs.
    pub fn wake(mut self) -> Figures {
        self.send_one();
        self.start_popper(4, Reads::News);
        self.await_taken();
        self.popper.as_mut().unwrap().start_counting();
        self.send_one();
        // Nothing is read meanwhile, so a pop that was woken is not renewed.
        std::thread::sleep(TIME_TO_WAKE);
        let still_waiting = self.popper.as_ref().unwrap().waiting();
        self.await_taken();
        let Popper { tally, .. } = self.popper.as_ref().unwrap();
        let of_one_send =
            [("woken", tally.waits.len()), ("received", tally.messages), ("still_waiting", still_waiting)];

        let pace = Pace::Rate(self.options.get("rate", 1000));
        self.producer = Some(Producer::start(self.port, &self.poller, 1, self.sends(), pace));
        self.warm_up();
        let reading = self.measure();
        self.popper.as_mut().unwrap().tally.errors += self.producer.as_ref().unwrap().tally.errors;
        let mut figures = self.popper_figures(&reading);
        figures.extend(of_one_send.map(|(name, count)| (name, count as f64)));
        figures
    }

    fn popper_figures(&mut self, reading: &Reading) -> Figures {
        let popper = self.popper.as_mut().unwrap();
        let mut figures = reading.figures(&mut popper.tally);
        figures.push(("empty_pops", popper.empty_pops as f64));
        figures
    }

    fn consume(mut self, conns: u64, reads: Reads) -> Figures {
        self.start_consumer(conns, conns, reads);
        self.warm_up();
        let reading = self.measure();
        let tally = &mut self.consumer.as_mut().unwrap().tally;
        let mut figures = reading.figures(tally);
        figures.push(("pulled_mb_s", tally.bytes as f64 / 1e6 / reading.seconds));
        figures.push(("pulls_per_s", tally.waits.len() as f64 / reading.seconds));
        figures
    }

    fn queues(&self) -> Queues {
        let get = |name, default| self.options.get(name, default);
        Queues {
            first_topic: get("topic", 0),
            topics: get("topics", 1),
            per_topic: get("queues", 8),
            is_filtered: get("filter", 0) == 1,
            message_groups: get("keys", 0),
        }
    }

    fn sends(&self) -> Sends {
        Sends::new(self.queues(), self.options.get("size", 1024), self.options.get("batch", 1))
    }

    /// This creates the topic, if there is none.
    fn send_one(&self) {
        let mut request = Vec::new();
        self.sends().put(&mut request, 0);
        Conn::open(self.port, 4096).call(&mut request);
    }

    fn start_producer(&mut self, default_conns: u64, pace: Pace) {
        let conns = self.options.get("conns", default_conns);
        self.producer = Some(Producer::start(self.port, &self.poller, conns, self.sends(), pace));
    }

    fn start_consumer(&mut self, conns: u64, streams: u64, reads: Reads) {
        self.consumer = Some(Consumer::start(self.port, &self.poller, conns, streams, self.queues(), reads));
    }

    fn start_popper(&mut self, default_conns: u64, reads: Reads) {
        let get = |name, default| self.options.get(name, default);
        let pops = Pops {
            reads,
            queues: self.queues(),
            batch: get("batch", 32),
            is_ordered: get("ordered", 0) == 1,
            is_acknowledged: get("ack", 1) == 1,
            only_group: self.options.given("group"),
        };
        self.popper = Some(Popper::start(self.port, &self.poller, get("conns", default_conns), get("depth", 1), pops));
    }

    /// Lasts at least until every queue has been written to, so that making topics is not measured.
    fn warm_up(&mut self) {
        let (start, seconds, queues) = (Instant::now(), self.options.get("warm", 3), self.queues());
        while start.elapsed().as_secs() < seconds {
            self.turn();
        }
        let all = queues.topics * queues.per_topic;
        self.await_that("a send to each queue", 4 * PATIENCE, |load| {
            load.producer.as_ref().is_none_or(|producer| producer.answered >= all)
        });
    }

    fn measure(&mut self) -> Reading {
        let (seconds, count) = (self.options.get("secs", 5), self.options.given("count"));
        let mut meter = Meter::start(self.pids);
        if let Some(producer) = &mut self.producer {
            producer.window = producer.schedule.next_id..u64::MAX;
        }
        if let Some(consumer) = &mut self.consumer {
            consumer.tally = Tally::default();
        }
        self.popper.iter_mut().for_each(Popper::start_counting);
        loop {
            let elapsed = meter.tick();
            let sent = self.producer.as_ref().map(|producer| &producer.tally);
            let is_over = match (sent.or(self.popper.as_ref().map(|popper| &popper.tally)), count) {
                _ if self.backlog.as_ref().is_some_and(BacklogReader::is_through) => true,
                (Some(tally), Some(count)) => tally.messages >= count || tally.errors > count,
                _ => elapsed.as_secs() >= seconds,
            };
            if is_over {
                break;
            }
            self.turn();
        }
        if let Some(producer) = &mut self.producer {
            producer.window.end = producer.schedule.next_id;
        }
        meter.stop()
    }

    /// Keeps the load up until the last measured send has come through, or the slowest would not be counted.
    fn await_window(&mut self) {
        self.await_that("the measured sends to come through", PATIENCE, |load| {
            let producer = load.producer.as_ref().unwrap();
            let is_received = |receipts: &Tally| receipts.messages >= producer.tally.messages;
            producer.unanswered_in_window() == 0 && load.receipts.as_ref().is_none_or(is_received)
        });
    }

    fn await_taken(&mut self) {
        self.await_that("a message to be acknowledged, and all pops to wait", PATIENCE, |load| {
            load.popper.as_ref().is_some_and(|popper| popper.tally.messages > 0 && popper.all_wait())
        });
    }

    fn await_that(&mut self, what: &str, timeout: Duration, holds: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !holds(self) {
            assert!(start.elapsed() < timeout, "waited {timeout:?} for {what}");
            self.turn();
        }
    }

    fn turn(&mut self) {
        let tokens = match self.producer.as_mut().and_then(Producer::send_due) {
            Some(until_next) => self.poller.ready_within(until_next),
            None => self.poller.ready(),
        };
        for token in tokens {
            if token < consumer::FIRST_TOKEN {
                self.producer.as_mut().unwrap().read(token);
                continue;
            }
            if let Some(popper) = &mut self.popper {
                popper.read(token);
                continue;
            }
            self.consumer.as_mut().unwrap().read(token, |record, now| {
                if let (Some(receipts), Some(Producer { window, schedule, .. })) = (&mut self.receipts, &self.producer)
                    && let Some(id) = id_of(record, schedule.sends.born).filter(|id| window.contains(id))
                {
                    receipts.messages += 1;
                    receipts.waits.add(now - schedule.due(id));
                }
            });
        }
    }

    fn lateness(&mut self) -> Option<(&'static str, f64)> {
        let lateness = &mut self.producer.as_mut()?.lateness;
        (lateness.len() > 0).then(|| ("late_p99_us", lateness.quantile(0.99)))
    }
}
