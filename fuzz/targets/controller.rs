//! No series of requests makes a member of the controller panic, or leaves a store that it cannot start on.
//!
//! A real member leads a controller of one, on a paused clock. Each line of an input is a letter, and a body.
//!
//! | Letter | Is |
//! |---|---|
//! | `r`, `s`, `t`, `f`, `x` | A report, or an operator's status, transfer, forget or remove-member |
//! | `m` | A message from another member |
//! | `a` | The answer to the member's next call to another |
//! | `w` | A wait of 100 ms for each byte |
//! | `d` | The end of the connection |
#![no_main]

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use sprocket_controller::{
    Connection, ControllerMember, Environment, Exchange, Failure, MemberConfig, Network, Records, Saving, Storage,
};
use sprocket_protocol::Content;
use sprocket_protocol::bodies::{Assignment, ControllerStatus};
use sprocket_protocol::frame::Header;
use sprocket_protocol::requests::*;
use tokio::time::sleep;

const CONNECTION: Connection = Connection(1);
const MAX_LINES: usize = 40;

#[derive(Default)]
struct World {
    records: Mutex<Records>,
    answers: Mutex<VecDeque<Vec<u8>>>,
}

impl Storage for World {
    fn load(&self) -> io::Result<Records> {
        Ok(self.records.lock().unwrap().clone())
    }

    fn save(&self, changes: Vec<(String, Option<Vec<u8>>)>) -> Saving {
        let mut records = self.records.lock().unwrap();
        for (key, value) in changes {
            records.remove(&key);
            records.extend(value.map(|value| (key, value)));
        }
        Box::pin(async { Ok(()) })
    }
}

impl Network for World {
    fn exchange<'a>(&'a self, _: &'a str, _: i32, _: &'a [u8], _: Duration) -> Exchange<'a> {
        Box::pin(async {
            sleep(Duration::from_millis(100)).await;
            self.answers.lock().unwrap().pop_front().ok_or_else(|| Failure::Unreachable("nobody is there".into()))
        })
    }
}

async fn start(world: &Arc<World>) -> ControllerMember {
    let member_config =
        MemberConfig { group: "g".into(), name: "n0".into(), peers: [("n0".into(), "n0:1".into())].into() };
    let executor = Arc::new(tokio::runtime::Handle::current());
    // The seed is also the member's id.
    ControllerMember::start(
        member_config,
        Environment { network: world.clone(), storage: world.clone(), executor, seed: 1 },
    )
    .await
    .unwrap()
}

async fn play(member: &ControllerMember, world: &World, script: &[u8]) {
    while member.handle(CONNECTION, GetControllerStatus::CODE, &[]).await.is_err() {
        sleep(Duration::from_millis(100)).await;
    }
    let mut has_heard_members = false;
    for (letter, body) in script.split(|byte| *byte == b'\n').filter_map(<[u8]>::split_first).take(MAX_LINES) {
        let ask = |code| member.handle(CONNECTION, code, body);
        match letter {
            b'r' => {
                let Ok(reply) = ask(ReportReplica::CODE).await else { continue };
                let Assignment { master, in_sync, .. } = Content::read(&Header::default(), &reply).unwrap();
                // Members are trusted with the groups' state.
                assert!(has_heard_members || master.is_none_or(|master| in_sync.contains(&master.id)));
            }
            b's' => {
                let Ok(reply) = ask(GetControllerStatus::CODE).await else { continue };
                ControllerStatus::read(&Header::default(), &reply).unwrap();
            }
            b't' => drop(ask(TransferMaster::CODE).await),
            b'f' => drop(ask(ForgetReplica::CODE).await),
            b'x' => drop(ask(RemoveMember::CODE).await),
            b'm' => has_heard_members |= ask(ConsultMember::CODE).await.is_ok(),
            b'a' => world.answers.lock().unwrap().push_back(body.to_vec()),
            b'w' => sleep(Duration::from_millis(100) * body.len().min(30) as u32).await,
            b'd' => member.disconnected(CONNECTION),
            _ => {}
        }
    }
}

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let world = Arc::default();
        let member = start(&world).await;
        tokio::select! {
            biased;
            () = member.run() => panic!("Raft has stopped"),
            () = play(&member, &world, script) => member.stop().await,
        }
        start(&world).await.stop().await;
    });
});
