//! A neutral load generator for any RocketMQ-protocol broker, and the floor to compare it with.
//!
//! Build it with `rustc -O --edition 2024 -o yardstick main.rs`. It talks to 127.0.0.1 only.

mod backlog;
mod consumer;
mod evict;
mod floor;
mod linux;
mod load;
mod meter;
mod popper;
mod producer;
mod requests;
mod wire;

use std::collections::HashMap;
use std::process::ExitCode;

use load::Load;

const USAGE: &str = "\
yardstick send    PORT PID [conns=64 depth=1 size=1024 batch=1 topics=1 keys=0 rate=N count=N behind=0]
yardstick pull    PORT PID [conns=8]                       reads what `send` left, over and over
yardstick deliver PORT PID [conns=4 rate=10000 size=1024]  times each send until a waiting consumer has it
yardstick hold    PORT PID [conns=10000]                   keeps a long poll on each connection
yardstick pop     PORT PID [conns=8 depth=1 batch=32 ordered=0 ack=1 group=N count=N]
                                                           pops what `send` left, as one new group after another
yardstick wake    PORT PID [conns=4 depth=1 rate=1000]     sends to a group that keeps its pops waiting
yardstick evict   DIR  PID                                 drops the files in DIR from the page cache
yardstick floor   PORT DIR [sync=0 mmap=0]

Each load also takes [topic=0 queues=8 filter=0 warm=3 secs=5], and prints one line of JSON.
PID is the server's process, or several with commas between. Pin it to one core and this program to another.

rate    requests a second whatever the server does, timed from when each was due, in place of depth
filter  with 1, sends carry a property by which pulls select one message in ten, in SQL92
count   messages to send or pop, in place of secs
keys    message groups in each queue
ack     with 1, each popped message is acknowledged by a request of its own, and counts only if that succeeds
group   pops as the group `yard` and this number, and as no other
behind  with 1, a consumer reads the topic from its start meanwhile, and the run ends if it gets through";

const MAY_BE_ZERO: [&str; 10] =
    ["keys", "ordered", "ack", "group", "topic", "filter", "warm", "behind", "sync", "mmap"];
const POSITIVE: [&str; 9] = ["conns", "depth", "size", "batch", "topics", "queues", "rate", "count", "secs"];

struct Options<'a>(HashMap<&'a str, u64>);

impl<'a> Options<'a> {
    fn parse(words: &'a [String]) -> Option<Self> {
        let option = |word: &'a String| {
            let (name, value) = word.split_once('=')?;
            let value = value.parse().ok()?;
            (MAY_BE_ZERO.contains(&name) || POSITIVE.contains(&name) && value > 0).then_some((name, value))
        };
        words.iter().map(option).collect::<Option<_>>().map(Options)
    }

    fn given(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }

    fn get(&self, name: &str, default: u64) -> u64 {
        self.given(name).unwrap_or(default)
    }
}

/// `None` if the arguments make no sense.
fn run(arguments: &[String]) -> Option<()> {
    let [mode, port, target, options @ ..] = arguments else { return None };
    let pids = || target.split(',').map(|pid| pid.parse().ok()).collect::<Option<Vec<u32>>>();
    if let ("evict", directory, []) = (mode.as_str(), port, options) {
        meter::print(&evict::evict(directory.as_ref(), &pids()?));
        return Some(());
    }
    let (port, options) = (port.parse().ok()?, Options::parse(options)?);
    if mode == "floor" {
        floor::serve(port, target, options.get("sync", 0) == 1, options.get("mmap", 0) == 1);
        return Some(());
    }
    let pids = pids()?;
    linux::sharpen_timers();
    linux::allow_most_descriptors();
    let load = Load::new(port, &pids, &options);
    meter::print(&match mode.as_str() {
        "send" => load.send(),
        "pull" => load.pull(),
        "deliver" => load.deliver(),
        "hold" => load.hold(),
        "pop" => load.pop(),
        "wake" => load.wake(),
        _ => return None,
    });
    Some(())
}

fn main() -> ExitCode {
    if run(&std::env::args().skip(1).collect::<Vec<_>>()).is_some() {
        return ExitCode::SUCCESS;
    }
    eprintln!("{USAGE}");
    ExitCode::FAILURE
}
