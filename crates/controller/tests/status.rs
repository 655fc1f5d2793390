//! What operators are told of a change of members, on a network that can hold the change back.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;
use sprocket_controller::{
    Client, Connection, ControllerMember, Environment, Exchange, Failure, MemberConfig, Network, Records, Saving,
    Storage,
};

const NAMES: [&str; 3] = ["n0", "n1", "n2"];
/// A member takes its id from its seed.
const NEWCOMER: u64 = 9;

struct NoStorage;

impl Storage for NoStorage {
    fn load(&self) -> io::Result<Records> {
        Ok(Records::new())
    }

    fn save(&self, _: Vec<(String, Option<Vec<u8>>)>) -> Saving {
        Box::pin(async { Ok(()) })
    }
}

#[derive(Default)]
struct Members {
    by_address: Mutex<BTreeMap<String, Arc<ControllerMember>>>,
    /// Whether to drop the entry that makes the newcomer a voter and leaves out the member that it replaces.
    is_holding_back: AtomicBool,
    has_held_back: AtomicBool,
}

impl Members {
    async fn start(self: &Arc<Self>, name: &str, seed: u64) {
        let peers = NAMES.map(|name| (name.into(), address(name))).into();
        let config = MemberConfig { group: "g".into(), name: name.into(), peers };
        let executor = Arc::new(tokio::runtime::Handle::current());
        let environment = Environment { network: self.clone(), storage: Arc::new(NoStorage), executor, seed };
        let member = Arc::new(ControllerMember::start(config, environment).await.unwrap());
        let replaced = self.by_address.lock().insert(address(name), member.clone());
        if let Some(replaced) = replaced {
            replaced.stop().await;
        }
        tokio::spawn(async move { member.run().await });
    }
}

impl Network for Members {
    fn exchange<'a>(&'a self, address: &'a str, code: i32, body: &'a [u8], _: Duration) -> Exchange<'a> {
        Box::pin(async move {
            if self.is_holding_back.load(Ordering::Relaxed) && completes_replacement(body) {
                self.has_held_back.store(true, Ordering::Relaxed);
                return Err(Failure::Unreachable("held back".into()));
            }
            let member = self.by_address.lock().get(address).cloned();
            let member = member.ok_or_else(|| Failure::Unreachable("not running".into()))?;
            member.handle(Connection(0), code, body).await.map_err(Failure::Refused)
        })
    }
}

fn address(name: &str) -> String {
    format!("{name}:1")
}

fn completes_replacement(message: &[u8]) -> bool {
    let message: Value = serde_json::from_slice(message).unwrap_or_default();
    let entries = message["Raft"]["rpc"]["Append"]["entries"].as_array().into_iter().flatten();
    let mut configs = entries.filter_map(|entry| entry["payload"]["Membership"]["configs"].as_array());
    configs.any(|config| matches!(&config[..], [Value::Array(voters)] if voters.contains(&NEWCOMER.into())))
}

#[tokio::test(start_paused = true)]
async fn a_member_shows_as_joining_until_the_replacement_is_committed() {
    let members = Arc::new(Members::default());
    for (name, seed) in NAMES.into_iter().zip(1..) {
        members.start(name, seed).await;
    }
    let client = Client::over(members.clone(), &NAMES.map(address));
    // The clock is paused, so this takes no time.
    let roles_later = async || {
        tokio::time::sleep(Duration::from_secs(20)).await;
        let members = client.status().await.unwrap().members;
        Vec::from_iter(members.iter().filter(|it| it.name == "n2").map(|it| (it.is_voter, it.is_alive)))
    };
    let (follower, silent_follower, joining) = ((true, true), (true, false), (false, true));
    assert_eq!(roles_later().await, [follower]);

    members.is_holding_back.store(true, Ordering::Relaxed);
    members.start("n2", NEWCOMER).await;
    assert_eq!(roles_later().await, [silent_follower, joining]);
    assert!(members.has_held_back.load(Ordering::Relaxed));

    members.is_holding_back.store(false, Ordering::Relaxed);
    assert_eq!(roles_later().await, [follower]);
}
