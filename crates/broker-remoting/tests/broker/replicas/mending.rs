//! Damaged records, and their repair from other replicas.

use std::ops::Range;
use std::os::unix::fs::FileExt;

use sprocket_protocol::bodies::Retirement;

use super::failover::elected;
use super::*;
use crate::client::records;

const FILE_SIZE: u64 = 65536;
/// The snapshot stays at the log's start, so that recovery reads all of it. No other test listens at this address, so
/// a broker can have its ports again.
const REPLAYING: &str = "flushConsumerOffsetInterval=3600000\nbindAddress=127.0.0.2";

/// A group of each kind, with a master that has 100 messages and a slave that has them too.
async fn pairs(settings: &str, test: impl AsyncFn(&ReplicaSet, RunningReplica, RunningReplica)) {
    for is_elected in [true, false] {
        let mut group = if is_elected { elected("") } else { ReplicaSet::new() };
        group.common += &format!("\n{settings}");
        let (master, slave) = if is_elected { group.elected_pair().await } else { group.pair(SYNC_MASTER).await };
        send_numbered(&master.client(), 0..100).await;
        slave.client().await_message("t", 99).await;
        test(&group, master, slave).await;
    }
}

impl ReplicaSet {
    async fn add_slave(&self) -> RunningReplica {
        self.start("third", "brokerRole=SLAVE\nbrokerId=2").await
    }
}

impl RunningReplica {
    /// Where a message's record starts.
    async fn place_of(&self, number: i64) -> u64 {
        records(&self.client().await_message("t", number).await.body)[0].placement.log_offset.0
    }

    fn change_log(&self, range: Range<u64>, change: impl Fn(&mut u8)) {
        let path = self.root().join(format!("commitlog/{:020}", range.start / FILE_SIZE * FILE_SIZE));
        let file = fs::File::options().read(true).write(true).open(path).unwrap();
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start % FILE_SIZE).unwrap();
        bytes.iter_mut().for_each(change);
        file.write_all_at(&bytes, range.start % FILE_SIZE).unwrap();
    }

    fn flip(&self, offset: u64) {
        self.change_log(offset..offset + 1, |byte| *byte ^= 0x10);
    }

    /// Has it start on the same ports, with all of its log before the synced mark.
    async fn prepare_for_kill(&mut self) {
        let end = self.replication().await.master_commit_log_max_offset.0;
        let mark = || fs::read_to_string(self.root().join("sprocket/synced")).ok()?.lines().next()?.parse().ok();
        eventually("the mark to be saved", async || mark().filter(|mark: &u64| *mark >= end)).await;
        self.settings.listen_port = self.address().port();
    }

    async fn await_numbers(&self, numbers: impl IntoIterator<Item = u64>) {
        let (numbers, client) = (Vec::from_iter(numbers), self.client());
        client.await_message("t", 0).await;
        eventually("all messages to be read", async || (read_numbered(&client).await == numbers).then_some(())).await;
    }

    async fn await_log_of(&self, other: &Self) {
        eventually("the logs to be equal", async || (self.log() == other.log()).then_some(())).await;
    }
}

#[tokio::test]
async fn two_replicas_with_a_flipped_bit_each_end_whole_and_equal() {
    pairs("", async |_, mut master, mut slave| {
        let (tenth, fiftieth) = (master.place_of(10).await, master.place_of(50).await);
        slave.stop().await;
        master.stop().await;
        master.flip(tenth + 500);
        slave.flip(fiftieth + 500);
        master.start().await;
        slave.start().await;
        master.await_numbers(0..100).await;
        slave.await_numbers(0..100).await;
        slave.await_log_of(&master).await;
    })
    .await;
}

#[tokio::test]
async fn the_pull_that_finds_the_damage_succeeds_on_either_side() {
    pairs("", async |_, master, slave| {
        // In the size, the magic number, the position, the body and the seal.
        for (number, within) in [(5, 2), (15, 5), (25, 35), (35, 500), (45, 1125)] {
            for (member, number) in [(&master, number), (&slave, number + 50)] {
                member.flip(member.place_of(number).await + within);
                let pulled = member.client().must(pull("t", number)).await;
                assert_eq!(bodies(&pulled.body)[0].trim(), number.to_string());
            }
        }
        slave.await_log_of(&master).await;
    })
    .await;
}

#[tokio::test]
async fn a_master_is_mended_from_its_slave_when_a_new_replica_copies_the_damage() {
    pairs("", async |group, master, slave| {
        let (tenth, last) = (master.place_of(10).await, master.place_of(99).await);
        master.flip(tenth + 500);
        master.change_log(32768..36864, |byte| *byte = 0);
        // A size that reaches beyond the log's end, for which a slave would wait for ever.
        master.flip(last + 2);
        let third = group.add_slave().await;
        third.await_numbers(0..100).await;
        third.await_log_of(&slave).await;
        master.await_log_of(&slave).await;
    })
    .await;
}

#[tokio::test]
async fn replicas_that_cannot_recover_repair_each_other_and_start() {
    pairs(REPLAYING, async |_, mut master, mut slave| {
        let (tenth, fiftieth) = (master.place_of(10).await, master.place_of(50).await);
        master.prepare_for_kill().await;
        slave.prepare_for_kill().await;
        (master.broker, slave.broker) = (None, None);
        tokio::join!(master.kill(), slave.kill());
        master.flip(tenth + 500);
        master.change_log(FILE_SIZE + 8192..FILE_SIZE + 12288, |byte| *byte = 0);
        slave.flip(fiftieth + 3);
        tokio::join!(master.start(), slave.start());
        master.await_numbers(0..100).await;
        slave.await_numbers(0..100).await;
        slave.await_log_of(&master).await;
    })
    .await;
}

#[tokio::test]
async fn a_log_file_that_is_missing_is_fetched_at_start() {
    pairs("", async |_, master, mut slave| {
        send_numbered(&master.client(), 100..200).await;
        slave.stop().await;
        fs::remove_file(slave.root().join(format!("commitlog/{FILE_SIZE:020}"))).unwrap();
        slave.start().await;
        slave.await_log_of(&master).await;
    })
    .await;
}

#[tokio::test]
async fn a_record_that_no_replica_has_whole_costs_only_itself() {
    pairs("", async |group, mut master, mut slave| {
        let tenth = master.place_of(10).await;
        master.flip(tenth + 500);
        slave.flip(tenth + 600);
        let third = group.add_slave().await;
        for member in [&third, &master, &slave] {
            let pulled = member.client().await_message("t", 10).await;
            assert_eq!(bodies(&pulled.body)[0].trim(), "11");
            assert_eq!(bodies(&member.client().await_message("t", 99).await.body)[0].trim(), "99");
        }
        third.await_log_of(&master).await;
        slave.await_log_of(&master).await;
        let set_aside = fs::read_dir(master.root().join("sprocket/set-aside")).unwrap();
        let names = Vec::from_iter(set_aside.map(|file| file.unwrap().file_name().into_string().unwrap()));
        assert!(names.len() == 1 && names[0].starts_with(&format!("{tenth:020}-lost")), "{names:?}");
        slave.stop().await;
        master.stop().await;
        let config = sprocket_broker::store_config(&master.settings);
        let report = sprocket_store_tools::verify(master.disk.clone(), &config, &|_| {}).unwrap();
        assert!(report.is_sound(), "{report:?}");
    })
    .await;
}

#[tokio::test]
async fn nothing_is_given_up_while_a_replica_that_may_have_it_is_away() {
    pairs("slaveTimeout=100", async |group, master, mut slave| {
        let tenth = master.place_of(10).await;
        let timer = master.client().send("later", "timer", &[("TIMER_DELAY_SEC", "2")]).await.log_offset.0;
        slave.await_copy_of(&master).await;
        slave.stop().await;
        [tenth + 500, timer + 90].into_iter().for_each(|offset| master.flip(offset));
        let _third = group.add_slave().await;
        for _ in 0..2 {
            let refusal = master.client().ask(pull("t", 10)).await.refusal();
            assert!(refusal.remark.contains(&format!("offset {tenth}")), "{refusal}");
        }

        slave.start().await;
        master.await_numbers(0..100).await;
        assert_eq!(bodies(&master.client().await_message("later", 0).await.body), ["timer"]);
    })
    .await;
}

#[tokio::test]
async fn a_master_stops_cleanly_though_a_timer_waits_for_its_repair() {
    let group = ReplicaSet::new();
    let (mut master, mut slave) = group.pair("").await;
    let timer = master.client().send("later", "timer", &[("TIMER_DELAY_SEC", "3600")]).await.log_offset.0;
    // A stop writes the pending timers again if a later one is settled.
    master.client().send("later", "settled", &[("TIMER_DELAY_MS", "100")]).await;
    master.client().await_message("later", 0).await;
    slave.await_copy_of(&master).await;
    slave.stop().await;
    master.flip(timer + 90);
    master.stop().await;
    assert!(!master.root().join("abort").exists());
}

#[tokio::test]
async fn an_operator_can_have_a_master_go_on_without_a_slave_that_is_gone() {
    let group = ReplicaSet::new();
    let (master, mut slave) = group.pair(SYNC_MASTER).await;
    send_numbered(&master.client(), 0..20).await;
    slave.stop().await;
    master.flip(master.place_of(10).await + 500);
    assert_eq!(master.client().status(pull("t", 10)).await, Status::SYSTEM_BUSY);
    master.client().must(ResumeMaster {}).await;
    assert_eq!(bodies(&master.client().await_message("t", 10).await.body)[0].trim(), "11");
}

#[tokio::test]
async fn a_repair_says_whom_it_waits_for_and_goes_on_when_that_replica_is_forgotten() {
    let group = elected("");
    let (master, mut slave) = group.elected_pair().await;
    send_numbered(&master.client(), 0..20).await;
    slave.stop().await;
    master.flip(master.place_of(10).await + 500);
    assert_eq!(master.client().status(pull("t", 10)).await, Status::SYSTEM_BUSY);
    let cause = master.client().figure("repairWaitsFor").await;
    assert!(cause.contains("it waits for replica 2 at ") && cause.contains("cluster forget"), "{cause}");

    let controller = group.controller();
    let retirement = Retirement { group: controller.status().await.unwrap().groups.remove(0).name, replica: Some(2) };
    eventually("the replica to be forgotten", async || controller.forget(&retirement).await.ok()).await;
    assert_eq!(bodies(&master.client().await_message("t", 10).await.body)[0].trim(), "11");
}

#[tokio::test]
async fn a_slave_that_never_had_a_lost_change_of_state_takes_its_masters_state() {
    pairs("slaveTimeout=100", async |_, master, mut slave| {
        slave.stop().await;
        // Under the controller, this is answered once the slave has left the set.
        let put = async |name| master.client().ask(crate::client::topic(name, 6)).await;
        eventually("a change", async || (put("first").await.header.status() == Status::SUCCESS).then_some(())).await;
        let end = master.replication().await.master_commit_log_max_offset.0;
        put("missed").await;
        master.flip(end + 100);

        slave.start().await;
        slave.await_log_of(&master).await;
        let knows_it =
            async || (slave.client().status(pull("missed", 0)).await == Status::PULL_NOT_FOUND).then_some(());
        eventually("the slave to know the topic", knows_it).await;
    })
    .await;
}
