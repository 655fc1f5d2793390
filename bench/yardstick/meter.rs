//! What is counted and timed, and the line of JSON that reports it.

use std::fs;
use std::time::{Duration, Instant};

use crate::linux::cpu_seconds;

const MEMORY_INTERVAL: Duration = Duration::from_millis(100);

pub type Figures = Vec<(&'static str, f64)>;

/// In microseconds.
#[derive(Default)]
pub struct Waits(Vec<u32>);

impl Waits {
    pub fn add(&mut self, wait: Duration) {
        self.0.push(wait.as_micros() as u32);
    }

    pub fn len(&self) -> u64 {
        self.0.len() as u64
    }

    pub fn quantile(&mut self, share: f64) -> f64 {
        let rank = (self.0.len() as f64 * share) as usize;
        if self.0.is_empty() { 0.0 } else { f64::from(*self.0.select_nth_unstable(rank).1) }
    }
}

#[derive(Default)]
pub struct Tally {
    pub messages: u64,
    /// Of the records that were pulled.
    pub bytes: u64,
    pub errors: u64,
    pub waits: Waits,
}

/// Watches the server's processes, and this one.
pub struct Meter<'a> {
    pids: &'a [u32],
    start: Instant,
    before: Usage,
    memory_read_at: Instant,
    peak_anonymous: f64,
    peak_resident: f64,
}

#[derive(Clone, Copy)]
struct Usage {
    server_cpu: f64,
    own_cpu: f64,
    read_bytes: f64,
}

impl Usage {
    fn of(pids: &[u32]) -> Self {
        let [read_bytes] = proc_sums(pids, "io", ["read_bytes:"]);
        let server_cpu = pids.iter().copied().map(cpu_seconds).sum();
        Usage { server_cpu, own_cpu: cpu_seconds(std::process::id()), read_bytes }
    }
}

/// What a [`Meter`] saw between its start and its stop.
pub struct Reading {
    pub seconds: f64,
    used: Usage,
    peak_anonymous: f64,
    peak_resident: f64,
}

impl<'a> Meter<'a> {
    pub fn start(pids: &'a [u32]) -> Self {
        let (before, start) = (Usage::of(pids), Instant::now());
        Meter { pids, start, before, memory_read_at: start, peak_anonymous: 0.0, peak_resident: 0.0 }
    }

    /// The time since the start. Call it often, because it also samples memory.
    pub fn tick(&mut self) -> Duration {
        let now = Instant::now();
        if now - self.memory_read_at >= MEMORY_INTERVAL {
            self.memory_read_at = now;
            self.read_memory();
        }
        now - self.start
    }

    fn read_memory(&mut self) {
        let [anonymous, resident] = proc_sums(self.pids, "status", ["RssAnon:", "VmRSS:"]);
        self.peak_anonymous = self.peak_anonymous.max(anonymous * 1024.0);
        self.peak_resident = self.peak_resident.max(resident * 1024.0);
    }

    pub fn stop(mut self) -> Reading {
        let (seconds, after) = (self.start.elapsed().as_secs_f64(), Usage::of(self.pids));
        self.read_memory();
        let used = Usage {
            server_cpu: after.server_cpu - self.before.server_cpu,
            own_cpu: after.own_cpu - self.before.own_cpu,
            read_bytes: after.read_bytes - self.before.read_bytes,
        };
        Reading { seconds, used, peak_anonymous: self.peak_anonymous, peak_resident: self.peak_resident }
    }
}

impl Reading {
    pub fn figures(&self, tally: &mut Tally) -> Figures {
        vec![
            ("per_s", tally.messages as f64 / self.seconds),
            ("cpu_us", self.used.server_cpu * 1e6 / tally.messages.max(1) as f64),
            ("errors", tally.errors as f64),
            ("p50_us", tally.waits.quantile(0.5)),
            ("p99_us", tally.waits.quantile(0.99)),
            ("p999_us", tally.waits.quantile(0.999)),
            ("server_cores", self.used.server_cpu / self.seconds),
            ("load_cores", self.used.own_cpu / self.seconds),
            ("anonymous_mb", self.peak_anonymous / 1e6),
            ("resident_mb", self.peak_resident / 1e6),
            ("disk_read_mb_s", self.used.read_bytes / 1e6 / self.seconds),
            ("seconds", self.seconds),
        ]
    }
}

/// The numbers after `labels` in a file of `/proc`, added up over the processes.
fn proc_sums<const N: usize>(pids: &[u32], file: &str, labels: [&str; N]) -> [f64; N] {
    let read = |pid| fs::read_to_string(format!("/proc/{pid}/{file}")).expect("the server has exited");
    let texts: Vec<String> = pids.iter().map(read).collect();
    let after = |text: &str, label| text.split_once(label)?.1.split_whitespace().next()?.parse::<f64>().ok();
    labels.map(|label| texts.iter().map(|text| after(text, label).expect("the server has exited")).sum())
}

pub fn print(figures: &Figures) {
    let rounded = |value: f64| (value * 1e4).round() / 1e4;
    let members: Vec<String> = figures.iter().map(|(name, value)| format!(r#""{name}":{}"#, rounded(*value))).collect();
    println!("{{{}}}", members.join(","));
}
