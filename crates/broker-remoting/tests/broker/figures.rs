//! Request 28, as rocketmq-exporter reads it. One figure that it cannot parse costs it all of them.

use sprocket_protocol::bodies::KeyValues;
use sprocket_protocol::requests::GetRuntimeInfo;

use crate::node::{Node, eventually};

const ALWAYS_ZERO: &str = "sendThreadPoolQueueSize sendThreadPoolQueueCapacity pullThreadPoolQueueSize \
    pullThreadPoolQueueCapacity queryThreadPoolQueueSize queryThreadPoolQueueCapacity \
    queryThreadPoolQueueHeadWaitTimeMills dispatchMaxBuffer dispatchBehindBytes startAcceptSendRequestTimeStamp";
const INTEGERS: &str = "msgPutTotalTodayNow msgGetTotalTodayNow msgPutTotalTodayMorning msgGetTotalTodayMorning \
    msgPutTotalYesterdayMorning msgGetTotalYesterdayMorning sendThreadPoolQueueHeadWaitTimeMills \
    pullThreadPoolQueueHeadWaitTimeMills bootTimestamp brokerVersion commitLogMinOffset commitLogMaxOffset \
    pageCacheLockTimeMills getMessageEntireTimeMax putMessageEntireTimeMax putMessageTimesTotal putMessageSizeTotal \
    earliestMessageTimeStamp remainTransientStoreBufferNumbs";
const REALS: &str = "consumeQueueDiskRatio commitLogDiskRatio putMessageAverageSize putTps getMissTps getTotalTps \
    getFoundTps getTransferredTps";
const SEND_TIMES: &str = "[<=0ms] [0~10ms] [10~50ms] [50~100ms] [100~200ms] [200~500ms] [500ms~1s] [1~2s] [2~3s] \
    [3~4s] [4~5s] [5~10s] [10s~]";

#[tokio::test]
async fn every_figure_that_the_exporter_parses_is_there() {
    let node = Node::start("").await;
    let figures = node.client().must(GetRuntimeInfo {}).await.read::<KeyValues>().unwrap().table;
    let figure = |name: &str| figures.get(name).unwrap_or_else(|| panic!("{name} is missing"));
    for name in ALWAYS_ZERO.split(' ') {
        assert_eq!(figure(name), "0", "{name}");
    }
    for name in INTEGERS.split(' ') {
        assert!(figure(name).parse::<i64>().is_ok(), "{name}");
    }
    for name in REALS.split(' ') {
        assert!(figure(name).split(' ').all(|real| real.parse::<f64>().is_ok()), "{name}");
    }
    // It takes this one's number for bytes, whatever the unit.
    assert!(figure("remainHowManyDataToFlush").strip_suffix(" B").unwrap().parse::<u64>().is_ok());
    let capacity: Vec<_> = figure("commitLogDirCapacity").split(' ').collect();
    assert!(capacity.len() == 8 && [2, 6].iter().all(|word| capacity[*word].parse::<f64>().is_ok()), "{capacity:?}");
}

#[tokio::test]
async fn sends_show_in_the_distribution_and_the_maximum() {
    let node = Node::start("flushDiskType=SYNC_FLUSH").await;
    let client = node.client();
    for _ in 0..3 {
        client.send("t", "x", &[]).await;
    }
    let counts = eventually("the sends to be sampled", async || {
        let distribution = client.figure("putMessageDistributeTime").await;
        let (names, counts): (Vec<_>, Vec<_>) =
            distribution.split(' ').map(|pair| pair.split_once(':').unwrap()).unzip();
        assert_eq!(names.join(" "), SEND_TIMES);
        let counts: Vec<u32> = counts.iter().map(|count| count.parse().unwrap()).collect();
        (counts.iter().sum::<u32>() == 3).then_some(counts)
    })
    .await;
    let edges = [0, 1, 10, 50, 100, 200, 500, 1000, 2000, 3000, 4000, 5000, 10_000, u64::MAX];
    let slowest = counts.iter().rposition(|count| *count > 0).unwrap();
    let longest: u64 = client.figure("putMessageEntireTimeMax").await.parse().unwrap();
    assert!((edges[slowest]..=edges[slowest + 1]).contains(&longest), "{longest} ms, and {counts:?}");
}
