//! Commands that read a broker's whole tables, with more than fits a page.

use serde_json::json;
use sprocket_protocol::bodies::{GroupConfig, GroupConfigs, TopicConfig, TopicConfigs};
use sprocket_protocol::paging::PAGE_SIZE;
use sprocket_protocol::requests::{PutGroups, PutTopics};

use super::test_cluster::{TestCluster, column};

#[tokio::test(flavor = "multi_thread")]
async fn topics_and_groups_are_listed_whole_from_several_pages() {
    let cluster = TestCluster::new(&["a"]);
    let names: Vec<_> = (0..2 * PAGE_SIZE + 1).map(|number| format!("n{number:05}")).collect();
    let topic_config_list = names.iter().map(|name| TopicConfig::new(name, 1, 6)).collect();
    cluster.tell(0, PutTopics { list: TopicConfigs { topic_config_list } }).await;
    let group_config_list = names.iter().map(|name| GroupConfig::new(name)).collect();
    cluster.tell(0, PutGroups { list: GroupConfigs { group_config_list } }).await;
    assert_eq!(column(&cluster.json("topic list"), "name"), json!(names));

    // Each group with offsets has so many queues that it fills a page of offsets.
    cluster.ok("topic create wide --queues 10000");
    for _ in 0..5 {
        cluster.store(0, ("wide", 0), "", b"x").await;
    }
    for (group, offset) in [("n00000", 0), ("n00001", 1), ("n04000", 4)] {
        cluster.commit(group, ("wide", 0), offset).await;
    }
    let _member = cluster.join("n03000", "one", ("n00007", "*")).await;
    let groups = cluster.json("group list");
    assert_eq!(column(&groups, "name"), json!(names));
    let figures = |group: usize| ["messages", "members", "topics"].map(|field| groups[group][field].clone());
    let expected = json!([[5, 0, ["wide"]], [4, 0, ["wide"]], [0, 0, []], [0, 1, ["n00007"]], [1, 0, ["wide"]]]);
    assert_eq!(json!([0, 1, 2, 3000, 4000].map(figures)), expected);

    cluster.ok("topic update n04000 --permission read --yes");
    assert_eq!(column(&cluster.json("doctor --disk-limit 100"), "subject"), json!(["n04000"]));
}
