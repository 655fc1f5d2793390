//! Nothing that a peer sends on a replication connection makes a replica panic, or a master change its sound log.
//!
//! A real replica runs on the simulated disk and a paused clock. An input's first three bytes choose its role, what its
//! store holds, and which record of that is damaged. Each further line is a letter and an argument, in which `$` stands
//! for the end of the replica's log. The *model* is a longer log that begins like the replica's, and `@00`, `@01` and
//! so on stand for where its records start.
//!
//! | Letter | Is |
//! |---|---|
//! | `a` | A connection that the replica accepts. The lines after it are what it reads there |
//! | `c`, `q`, `o` | The same for one that it makes: to follow, to ask for a repair, or to offer one |
//! | `i` | An `i64`, in decimal |
//! | `j` | Text after its length, as the handshake's and a repair's messages are |
//! | `b` | Bytes as they are |
//! | `l FROM TO` | That part of the model after its length, as in a repair |
//! | `f FROM TO`, `F FROM TO` | The same in a frame of Sprocket's stream, or of Apache's |
//! | `r TOPIC QUEUE OFFSET PROPERTIES BODY` | A frame with the next record, whose checksums are right |
//! | `w` | A wait of 100 ms for each byte |
#![no_main]

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use sprocket_protocol::bodies::{Assignment, ElectedMaster, PeerReplica, Report, TopicConfig};
use sprocket_protocol::properties::Properties;
use sprocket_protocol::record::{Message, Placement, Record, RecordCrc};
use sprocket_protocol::{LogOffset, Millis, QueueOffset};
use sprocket_replication::{
    Config, Controller, Election, Host, Master, Mode, Net, Replica, StartupRepair, StreamSettings, Wire,
};
use sprocket_simulation::disk::SimulatedDisk;
use sprocket_state::Change;
use sprocket_store::disk::{Disk, IfMissing};
use sprocket_store::{Geometry, Pull, ReadTier, Store, StoreConfig, StoreRole};
use tokio::time::{sleep, timeout};

const NOW: Millis = 1_700_000_000_000;
const FILE_SIZE: u64 = 4096;
const MESSAGES: u64 = 16;
const RUN_TIME: Duration = Duration::from_secs(3);
const MAX_LINES: usize = 60;

static MODEL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let store = fill(&SimulatedDisk::new(0), 2 * MESSAGES);
    store.log_bytes(LogOffset(0)..store.marks().written).unwrap()
});

static STARTS: LazyLock<Vec<u64>> = LazyLock::new(|| {
    let records = MODEL.chunks(FILE_SIZE as usize).flat_map(Record::each).flatten();
    records.map(|record| record.placement.log_offset.0).collect()
});

#[derive(Clone, Copy, PartialEq)]
enum Role {
    AsyncMaster,
    SyncMaster,
    /// A `SYNC_MASTER` after a power cut.
    Held,
    Slave,
    SlaveOfApache,
    ElectedMaster,
    ElectedSlave,
}

enum Step {
    Read(Vec<u8>),
    Wait(Duration),
}

/// The connections that are yet to be made, each with its letter.
type Scripts = Rc<RefCell<Vec<(u8, VecDeque<Step>)>>>;

/// It takes its script at the first read, when the greeting has shown what it is for.
struct Connection {
    letter: Cell<u8>,
    scripts: Scripts,
    steps: RefCell<Option<VecDeque<Step>>>,
}

/// The network, the broker and the controller.
struct World {
    role: Role,
    scripts: Scripts,
    to_accept: Cell<usize>,
}

impl Connection {
    fn with_steps<T>(&self, act: impl FnOnce(&mut VecDeque<Step>) -> T) -> T {
        act(self.steps.borrow_mut().get_or_insert_with(|| {
            let mut scripts = self.scripts.borrow_mut();
            let index = scripts.iter().position(|(letter, _)| *letter == self.letter.get());
            index.map(|index| scripts.remove(index).1).unwrap_or_default()
        }))
    }
}

impl Wire for Connection {
    async fn read(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
        loop {
            match self.with_steps(VecDeque::pop_front) {
                Some(Step::Read(bytes)) if bytes.is_empty() => {}
                Some(Step::Read(mut bytes)) => {
                    let rest = bytes.split_off(bytes.len().min(buffer.capacity() - buffer.len()));
                    self.with_steps(|steps| steps.push_front(Step::Read(rest)));
                    buffer.extend(&bytes);
                    return Ok(bytes.len());
                }
                Some(Step::Wait(time)) => sleep(time).await,
                None => return Ok(0),
            }
        }
    }

    async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        if bytes.ends_with(br#""is_offer":true}}"#) {
            self.letter.set(b'o');
        } else if bytes.ends_with(br#""is_offer":false}}"#) {
            self.letter.set(b'q');
        }
        Ok(())
    }
}

impl Net for World {
    type Wire = Connection;

    async fn connect(&self, _: &str) -> io::Result<Connection> {
        Ok(self.connection(b'c'))
    }

    async fn accept(&self) -> io::Result<(Connection, String)> {
        let Some(left) = self.to_accept.get().checked_sub(1) else { return std::future::pending().await };
        self.to_accept.set(left);
        Ok((self.connection(b'a'), "peer:1".into()))
    }
}

impl Host for World {
    fn now(&self) -> Millis {
        NOW
    }

    async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        // Time must pass, or a loop that keeps working would never end.
        sleep(Duration::from_millis(2)).await;
        work()
    }

    async fn exclusively<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.blocking(work).await
    }

    fn progressed(&self) {}

    async fn locate_master(&self) -> Result<Master, String> {
        let apache_log = (self.role == Role::SlaveOfApache).then(|| LogOffset(0)..LogOffset(MODEL.len() as u64));
        Ok(Master { replication_address: "peer:1".into(), apache_log })
    }
}

impl Controller for World {
    async fn report(&self, report: &Report) -> Result<Assignment, String> {
        sleep(Duration::from_millis(2)).await;
        let id = if self.role == Role::ElectedMaster { 1 } else { 2 };
        let (address, replication_address) = ("peer:0".into(), String::from("peer:1"));
        let peer = PeerReplica {
            store: "peer".into(),
            replication_address: replication_address.clone(),
            ..Default::default()
        };
        let master = Some(ElectedMaster { id, run: report.run, address, replication_address });
        let (in_sync, peers) = ([id].into(), [(2, peer)].into());
        Ok(Assignment { id: 1, version: 1, epoch: 1, master, in_sync, peers, ..Assignment::default() })
    }
}

impl World {
    fn new(role: Role, lines: &[u8], end: LogOffset) -> Self {
        let (mut scripts, mut next) = (Vec::new(), end.0);
        for (&letter, argument) in lines.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first).take(MAX_LINES) {
            let text = fill_in(&String::from_utf8_lossy(argument), end);
            if b"acqo".contains(&letter) {
                scripts.push((letter, VecDeque::new()));
            } else if let Some((_, steps)) = scripts.last_mut() {
                steps.extend(step(letter, argument, text.trim_start(), &mut next));
            }
        }
        let to_accept = scripts.iter().filter(|(letter, _)| *letter == b'a').count().into();
        Self { role, scripts: Rc::new(scripts.into()), to_accept }
    }

    fn connection(&self, letter: u8) -> Connection {
        Connection { letter: letter.into(), scripts: self.scripts.clone(), steps: RefCell::default() }
    }
}

fn fill_in(text: &str, end: LogOffset) -> String {
    let start = |part: &str| Some(format!("{}{}", STARTS.get(part.get(..2)?.parse::<usize>().ok()?)?, &part[2..]));
    let parts =
        text.split('@').enumerate().map(|(index, part)| start(part).filter(|_| index > 0).unwrap_or(part.into()));
    parts.collect::<String>().replace('$', &end.to_string())
}

/// `next` is where the last frame ended.
fn step(letter: u8, argument: &[u8], text: &str, next: &mut u64) -> Option<Step> {
    let words: Vec<_> = text.splitn(5, ' ').collect();
    let number = |index: usize| words.get(index)?.parse::<u64>().ok();
    let part = || MODEL.get(number(0)? as usize..MODEL.len().min(number(1)? as usize));
    let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let at = if letter == b'r' { *next } else { number(0).unwrap_or_default() };
    let mut frame = |bytes: &[u8]| {
        *next = at + bytes.len() as u64;
        let committed = if letter == b'F' { &[][..] } else { &next.to_be_bytes() };
        [&at.to_be_bytes()[..], &(bytes.len() as u32).to_be_bytes(), committed, bytes].concat()
    };
    Some(Step::Read(match letter {
        b'w' => return Some(Step::Wait(Duration::from_millis(100) * argument.len() as u32)),
        b'i' => text.parse::<i64>().ok()?.to_be_bytes().into(),
        b'j' => sized(text.as_bytes()),
        b'b' => argument.into(),
        b'l' => sized(part()?),
        b'f' | b'F' => frame(part()?),
        b'r' => {
            let [topic, _, _, properties, body] = words[..] else { return None };
            let properties = properties.replace('=', "\x01").replace(';', "\x02");
            let (queue, properties) = (number(1)? as u32, Properties(&properties));
            let message = Message { queue, properties, ..Message::new(topic, body.as_bytes()) };
            let placement =
                Placement { log_offset: LogOffset(at), queue_offset: QueueOffset(number(2)?), stored_at: NOW };
            let mut record = Vec::new();
            message.encode(placement, RecordCrc::Present, &mut record);
            frame(&record)
        }
        _ => return None,
    }))
}

fn store_config(role: StoreRole) -> StoreConfig {
    let geometry = Geometry { entries_per_queue_file: 16, index_slots: 16, index_entries: 128 };
    StoreConfig { log_file_size: FILE_SIZE, geometry, role, ..StoreConfig::new("/store") }
}

fn config(role: Role, boot: &str) -> Config {
    let mode = match role {
        Role::AsyncMaster => Mode::AsyncMaster,
        Role::SyncMaster | Role::Held => Mode::SyncMaster { slaves: 1 },
        Role::Slave | Role::SlaveOfApache => Mode::Slave { id: 1 },
        Role::ElectedMaster | Role::ElectedSlave => Mode::Elected(Election {
            address: "own:0".into(),
            replication_address: "own:1".into(),
            stored_on: None,
            waits_for_all: true,
            min_in_sync_replicas: 1,
            max_lag: Duration::from_secs(1),
        }),
    };
    let apache_stream =
        StreamSettings { heartbeat: Duration::from_secs(1), timeout: Duration::from_secs(2), frame_size: 1000 };
    let (broker_name, boot_id, new_store_id) = ("g".into(), Some(boot.into()), "own".into());
    Config { broker_name, mode, boot_id, new_store_id, syncs: true, max_gap_bytes: 1 << 20, apache_stream }
}

/// The same bytes each time, so that a shorter log is the start of a longer one.
fn fill(disk: &SimulatedDisk, messages: u64) -> Store {
    let store = Store::open(Arc::new(disk.clone()), store_config(StoreRole::Master), NOW).unwrap();
    let mut sequencer = store.sequencer(NOW).unwrap();
    sequencer.change(&Change::PutTopic(TopicConfig::new("t", 1, 6))).unwrap();
    for number in 0..messages {
        sequencer.append(&Message::new("t", &[number as u8; 200])).unwrap();
    }
    drop(sequencer);
    store.close_batch().and_then(|_| store.sync()).unwrap();
    store
}

fn flip_a_bit(disk: &SimulatedDisk, offset: u64) {
    let path = format!("/store/commitlog/{:020}", offset - offset % FILE_SIZE);
    let file = disk.open(Path::new(&path), IfMissing::Fail).unwrap();
    file.write_at(&[MODEL[offset as usize] ^ 1], offset % FILE_SIZE).unwrap();
}

fn read_all(store: &Store) {
    let bounds = store.bounds("t", 0);
    for from in (bounds.start.0..bounds.visible.0).take(2 * MESSAGES as usize).map(QueueOffset) {
        let pull = Pull { topic: "t", queue: 0, from, max_messages: 1, max_bytes: 1 << 20, filter: None };
        let _ = store.read(&pull, ReadTier::Disk);
    }
}

async fn play(&[role, contents, damage]: &[u8; 3], lines: &[u8]) {
    use Role::*;
    let roles = [AsyncMaster, SyncMaster, Held, Slave, SlaveOfApache, ElectedMaster, ElectedSlave];
    let (role, disk, mut end) =
        (roles[usize::from(role.wrapping_sub(b'0')) % roles.len()], SimulatedDisk::new(0), LogOffset(0));
    // Nothing; messages after a clean stop; messages after a kill, which the start reads.
    let contents = contents % 3;
    if contents > 0 {
        let store = fill(&disk, MESSAGES);
        end = store.marks().written;
        if contents == 1 { store.close() } else { store.maintain(NOW + 1500) }.unwrap();
    }
    let (world, config) = (World::new(role, lines, end), config(role, "this boot"));
    let (shared, store_config): (Arc<dyn Disk>, _) = (Arc::new(disk.clone()), store_config(config.mode.store_role()));
    let open = || Store::open(shared.clone(), store_config.clone(), NOW).map(Arc::new);
    if role == Held {
        Replica::open(open().unwrap(), self::config(role, "an earlier boot"), NOW).unwrap();
    }
    let is_damaged = damage != b'-' && contents > 0;
    if is_damaged {
        flip_a_bit(&disk, STARTS[usize::from(damage % 16)] + u64::from(damage / 16) * 10);
    }

    let store = match open() {
        Ok(store) => store,
        Err(failure) => {
            assert!(is_damaged, "{failure}");
            let store = (shared.clone(), store_config.clone());
            let Ok(repair) = StartupRepair::new(failure, store, config.clone(), Some("peer:1".into()), NOW) else {
                return;
            };
            let Ok(store) = repair.run(&world, &world, sleep(RUN_TIME)).await.and_then(|()| open()) else { return };
            store
        }
    };
    let Ok(replica) = Replica::open(store.clone(), config, NOW) else { return assert!(is_damaged) };
    let serve = async {
        // Reading is what finds damage.
        for _ in 0..3 {
            read_all(&store);
            sleep(RUN_TIME / 3).await;
        }
        let _ = store.maintain(NOW + 60_000);
        replica.leave();
        std::future::pending().await
    };
    let run = async {
        tokio::select! { biased; _ = replica.run(&world, &world) => {}, () = serve => {} }
    };
    timeout(10 * RUN_TIME, run).await.expect("it does not stop when it is told to");
    read_all(&store);
    if matches!(role, AsyncMaster | SyncMaster | Held | ElectedMaster) && !is_damaged {
        assert!(store.log_bytes(LogOffset(0)..end).unwrap() == MODEL[..end.0 as usize]);
    }
    drop((replica, store));
    let _ = open().inspect(|store| read_all(store));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choices, lines)) = bytes.split_first_chunk() else { return };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(play(choices, lines));
});
