//! What goes wrong. Faults overlap, and each passes by itself.

use std::io::ErrorKind;
use std::rc::Rc;
use std::time::Duration;

use sprocket_protocol::bodies::{ReplicaStatus, Transfer};
use sprocket_replication::Role;
use sprocket_simulation::disk;
use tokio::time::{Instant, sleep, timeout};

use crate::chance::{self, one_of, percent};
use crate::damage::{self, Damage};
use crate::executor::{self, Ending};
use crate::network::{Node, address};
use crate::world::World;

/// The second argument is how long it lasts.
type Fault = fn(&Rc<World>, Duration);

/// Each with its name, and how often it comes.
const FAULTS: &[(&str, usize, Fault)] = &[
    ("kills", 3, |world, span| strike(world, victim(world), Ending::Kill, span)),
    ("power cuts", 4, |world, span| strike(world, victim(world), Ending::PowerCut, span)),
    ("blackouts", 1, blackout),
    ("disk errors", 1, fail_disk),
    ("clean stops", 2, |world, span| world.machines[victim(world)].stop((any_ending(), span))),
    ("pauses", 3, |world, span| _ = world.machines[victim(world)].broker().map(|broker| broker.process.pause(span))),
    ("partitions", 4, |world, span| partition(world, span, true)),
    ("one-way losses", 3, |world, span| partition(world, span, false)),
    ("full disks", 1, |world, span| world.machines[victim(world)].fill_disk(world, span)),
];

const DATA_FAULTS: &[(&str, usize, Fault)] = &[
    ("flipped bits", 4, |world, _| damage::strike(world, Damage::FlippedBit)),
    ("lost sectors", 4, |world, _| damage::strike(world, Damage::LostSector)),
    ("damaged restarts", 3, damage_and_restart),
    ("restores", 2, |world, span| executor::spawn(restore(world.clone(), span))),
];

const CONTROLLER_FAULTS: &[(&str, usize, Fault)] = &[
    ("member crashes", 2, |world, span| crash_member(world, one_of(&world.controllers.nodes), span)),
    ("controller losses", 1, |world, span| {
        world.controllers.nodes.iter().for_each(|&node| crash_member(world, node, span))
    }),
    ("member pauses", 1, |world, span| {
        _ = world.controllers.process(one_of(&world.controllers.nodes)).map(|it| it.pause(span))
    }),
    ("member wipes", 1, wipe_member),
    ("transfers", 3, |world, _| executor::spawn(transfer(world.clone()))),
    ("disk losses", 1, |world, span| executor::spawn(lose_disk(world.clone(), span))),
];

pub(crate) async fn inject(world: &Rc<World>, until: Instant) {
    // Each run leans on some faults and leaves others out, which reaches more corners than an even mix.
    let possible = FAULTS.iter().chain(CONTROLLER_FAULTS.iter().filter(|_| world.plan.members > 0));
    let possible = possible.chain(DATA_FAULTS.iter().filter(|_| world.plan.damages_data));
    let weighted = |fault: &'static (_, usize, _)| std::iter::repeat_n(fault, fault.1 * one_of(&[0, 1, 1, 1, 4]));
    let (mix, max_pause) = (possible.flat_map(weighted).collect::<Vec<_>>(), one_of(&[1500, 4000, 8000]));
    while Instant::now() < until && !mix.is_empty() {
        // Some come on the heels of the last, or of an election or a change to the set, when most is at stake.
        if percent(40) {
            let _ = timeout(Duration::from_millis(max_pause), world.has_news.notified()).await;
            sleep(chance::millis(0..one_of(&[5, 100]))).await;
        } else {
            sleep(chance::millis(0..one_of(&[60, 800, max_pause, max_pause]))).await;
        }
        let (&(name, _, fault), span) = (one_of(&mix), chance::millis(0..one_of(&[300, 2500, 7000])));
        tracing::info!("one of the {name}, for {span:?}");
        world.count(name, 1);
        fault(world, span);
    }
}

fn any_ending() -> Ending {
    one_of(&[Ending::Kill, Ending::PowerCut])
}

/// A master, more often than not.
fn victim(world: &World) -> Node {
    let master = world.brokers().find(|broker| matches!(broker.replica.role(), Role::Master { .. }));
    master.filter(|_| percent(40)).map_or_else(|| chance::below(world.plan.replicas as u64) as Node, |it| it.node)
}

fn strike(world: &World, node: Node, ending: Ending, span: Duration) {
    let machine = &world.machines[node];
    if percent(40) {
        machine.schedule_fault(disk::Fault::Death, (ending, span))
    } else {
        machine.end(world, (ending, span))
    }
}

fn fail_disk(world: &Rc<World>, span: Duration) {
    world.machines[victim(world)].schedule_fault(disk::Fault::Error(ErrorKind::Other), (Ending::Kill, span));
}

fn blackout(world: &Rc<World>, span: Duration) {
    world.machines.iter().for_each(|machine| machine.end(world, (Ending::PowerCut, span + chance::millis(0..3000))));
}

/// Recovery then meets the damage, perhaps on every replica at once.
fn damage_and_restart(world: &Rc<World>, span: Duration) {
    let (ending, share) = (any_ending(), one_of(&[50, 100]));
    world.machines.iter().filter(|_| percent(share)).for_each(|machine| machine.end(world, (ending, span)));
    damage::strike(world, one_of(&[Damage::FlippedBit, Damage::LostSector]));
}

/// Takes a snapshot of a running replica and later puts it back, often with the others down for longer.
async fn restore(world: Rc<World>, span: Duration) {
    // A master with a fixed role is not elected, and believes its store.
    let node = if world.plan.members > 0 { victim(&world) } else { 1 };
    let Some(snapshot) = world.machines[node].snapshot() else { return };
    sleep(chance::millis(0..one_of(&[300, 3000, 8000]))).await;
    if !world.is_healed.get() {
        let share = one_of(&[0, 100, 100]);
        let others = world.machines.iter().filter(|_| percent(share));
        others.for_each(|machine| machine.end(&world, (Ending::Kill, span + chance::millis(0..4000))));
        world.machines[node].restore(&world, snapshot, (any_ending(), span));
    }
}

/// Cuts a replica, a member or several machines off from some or all of the rest.
fn partition(world: &World, span: Duration, is_both_ways: bool) {
    let all: Vec<_> = (0..world.plan.replicas).chain(world.controllers.nodes.iter().copied()).collect();
    let (first, company) = (if percent(75) { victim(world) } else { one_of(&all) }, one_of(&[0, 0, 30]));
    let (inside, outside): (Vec<Node>, Vec<_>) = all.iter().partition(|&&node| node == first || percent(company));
    let (cuts_replicas, cuts_members) = one_of(&[(true, true), (true, true), (true, false), (false, true)]);
    let (is_outbound, share) = (percent(50), one_of(&[100, 100, 60]));
    for &other in outside.iter().filter(|&&node| if node < world.plan.replicas { cuts_replicas } else { cuts_members })
    {
        for &node in inside.iter().filter(|_| percent(share)) {
            tracing::info!("the link between {node} and {other} is cut");
            if is_both_ways || is_outbound {
                world.links.cut(node, other, span);
            }
            if is_both_ways || !is_outbound {
                world.links.cut(other, node, span);
            }
        }
    }
}

fn crash_member(world: &Rc<World>, node: Node, span: Duration) {
    let controllers = world.controllers.clone();
    controllers.end(node, any_ending());
    executor::spawn(async move {
        sleep(span).await;
        controllers.start(node);
    });
}

/// Only once in a run, as a second could leave no majority of the old members.
fn wipe_member(world: &Rc<World>, span: Duration) {
    if world.plan.members >= 3 && world.count("members replaced", 0) == 0 {
        world.count("members replaced", 1);
        let node = one_of(&world.controllers.nodes);
        crash_member(world, node, span);
        world.controllers.wipe(node);
    }
}

async fn transfer(world: Rc<World>) {
    let operator = world.controllers.operator();
    let Some(group) = operator.status().await.ok().and_then(|mut status| status.groups.pop()) else { return };
    let to = percent(50).then(|| group.replicas[chance::below(group.replicas.len() as u64) as usize].id);
    let transfer = Transfer { group: group.name, epoch: group.epoch, to, is_forced: false };
    world.count("transfers begun", operator.transfer(&transfer).await.is_ok().into());
}

/// Strikes a replica that has stopped and is outside the set. Losing one inside may take an operator to mend.
async fn lose_disk(world: Rc<World>, span: Duration) {
    let node = victim(&world);
    let machine = &world.machines[node];
    machine.end(&world, (Ending::Kill, Duration::from_secs(5)));
    sleep(Duration::from_secs(4)).await;
    let Some(group) = world.controllers.operator().status().await.ok().and_then(|mut it| it.groups.pop()) else {
        return;
    };
    let is_needed = |replica: &ReplicaStatus| replica.is_in_sync && replica.address == address(node);
    let is_dispensable = group.epoch > 0 && !group.replicas.iter().any(is_needed);
    if is_dispensable && machine.broker().is_none() && !world.is_healed.get() {
        machine.lose_disk(&world, span);
    }
}
