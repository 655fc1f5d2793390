//! How the fixtures were made. Those of a release are never made again; a new format adds its own.
//!
//! With this directory added to a checkout of the release, its test binary was run as below. The clock is set back so
//! that what waits for hours is due wherever the tests run. The boot id is one that no machine has, so that a killed
//! replica always counts as having lost power.
//!
//! ```sh
//! echo fixture > boot_id
//! unshare --mount sh -c 'mount --bind boot_id /proc/sys/kernel/random/boot_id &&
//!     FIXTURE=format-1 DONT_FAKE_MONOTONIC=1 faketime 2025-01-01 TEST_BINARY --ignored make_fixtures'
//! ```

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use tempfile::TempDir;

use super::{REPLICAS, SETTINGS, add_replica, await_master, cluster_in, contents, fixture, stop};
use crate::cli::test_cluster::TestCluster;

const PAST_A_CHECKPOINT: Duration = Duration::from_millis(5200);

fn kill(TestCluster { name_server, brokers, directory }: TestCluster) -> TempDir {
    drop((name_server, brokers));
    directory
}

#[tokio::test]
#[ignore = "it writes fixtures"]
async fn make_fixtures() {
    let format = std::env::var("FIXTURE").expect("FIXTURE names the format");
    for (ending, end) in [("stopped", stop as fn(TestCluster) -> TempDir), ("killed", kill)] {
        let mut cluster = cluster_in(tempfile::tempdir().unwrap());
        cluster.add_broker("lone", SETTINGS);
        contents::add_round(&cluster, 0).await;
        tokio::time::sleep(PAST_A_CHECKPOINT).await;
        contents::add_round(&cluster, 1).await;

        let mut cluster = cluster_in(end(cluster));
        for (index, store) in REPLICAS.into_iter().enumerate() {
            add_replica(&mut cluster, store, "");
            await_master(&mut cluster, json!(vec![true; index + 1])).await;
        }
        contents::add_round(&cluster, 0).await;
        assert!(cluster.brokers.pop().unwrap().terminate().success());
        await_master(&mut cluster, json!([true, true, false])).await;
        cluster.ok("cluster transfer a --to 2");
        await_master(&mut cluster, json!([true, true, false])).await;
        tokio::time::sleep(PAST_A_CHECKPOINT).await;
        contents::add_round(&cluster, 1).await;

        let (directory, mut find, mut tar) = (end(cluster), Command::new("find"), Command::new("tar"));
        // A reserve is 32 MiB of zeros.
        find.arg(directory.path()).args("-name reserve -exec fallocate --punch-hole --length 1G {} ;".split(' '));
        assert!(find.status().unwrap().success());
        tar.args(["--sparse", "--numeric-owner", "--sort=name", "-czf", &fixture(&format!("{format}-{ending}")), "-C"]);
        assert!(tar.arg(directory.path()).args(["controller", "lone"]).args(REPLICAS).status().unwrap().success());
    }
}
