//! The server's parts of a client's settings: its limits, and how it is to try again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use serde_json::Value;
use sprocket_broker::clock;
use sprocket_protocol::bodies::GroupConfig;
use sprocket_protocol::{Language, Millis};
use tokio::time::{Instant, sleep};

use crate::cluster::Cluster;
use crate::cluster::messaging::Origin;
use crate::failure::{Failure, Result};
use crate::proto::{Code, ExponentialBackoff, ListedBackoff, RetryPolicy, Settings, Time};

const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_millis(250);
const MAX_ROUTE_AGE: Duration = Duration::from_secs(1);
/// A client repeats the last of them.
const MAX_DELAYS: usize = 64;

pub(crate) async fn complete(
    cluster: &Cluster,
    origin: &Origin,
    language: Language,
    mut settings: Settings,
) -> Result<Settings> {
    let own = cluster.broker.settings.get();
    if let Some(publishing) = &mut settings.publishing {
        // The broker checks the type, as a route cannot list all those that a topic takes.
        (publishing.max_body_size, publishing.validates_message_type) = (own.max_message_size as i32, false);
        // Java's producer takes no other kind.
        let exponential =
            Some(ExponentialBackoff { initial: Time::from_millis(10), max: Time::from_millis(1000), multiplier: 2.0 });
        let max_attempts = own.grpc_client_producer_max_attempts as i32;
        settings.retry_policy = Some(RetryPolicy { max_attempts, exponential, listed: None });
    }
    // Without these, a client would refuse a lite topic itself, and give its quota as the reason.
    let lite_limit = settings.is_lite().then_some(i32::MAX);
    if let Some(subscription) = &mut settings.subscription {
        (subscription.max_lite_topics, subscription.max_lite_topic_size) = (lite_limit, lite_limit);
        let (topic, group) = (subscription.entries.first().map(|it| &*it.topic.name), &*subscription.group.name);
        let origin = &Origin { deadline: Instant::now() + TIMEOUT, ..origin.clone() };
        // A client keeps the first answer for life, and not all survive a failure, so this waits out a failover.
        let group = loop {
            match group_config(cluster, origin, topic, group).await {
                Err(failure) if failure.is_transient && Instant::now() < origin.deadline => sleep(RETRY_PAUSE).await,
                answer => break answer?,
            }
        };
        subscription.is_fifo = Some(group.consume_message_orderly);
        subscription.batch_size = Some(own.grpc_client_consumer_long_polling_batch_size as i32);
        subscription.long_polling_timeout =
            Some(Time::from_millis(clock::millis(own.grpc_client_consumer_max_long_polling_timeout_millis)));
        settings.retry_policy = Some(retry_policy(&group, &own.message_delay_level, language));
    }
    Ok(settings)
}

async fn group_config(
    cluster: &Cluster,
    origin: &Origin,
    topic: Option<&str>,
    group: &str,
) -> Result<Arc<GroupConfig>> {
    let broker = match OptionFuture::from(topic.map(|topic| cluster.routes.at_most(topic, MAX_ROUTE_AGE))).await {
        Some(Ok(route)) => cluster.nearest(origin, &route)?,
        None | Some(Err(Failure { code: Code::TOPIC_NOT_FOUND, .. })) => cluster.local(origin),
        Some(Err(failure)) => return Err(Failure::unavailable(failure.message)),
    };
    broker.group(origin, group).await
}

/// Python's consumer understands only a list of delays, and Node.js's only an exponential policy: given a list, it
/// tries just once. Each gets the nearest of its kind.
fn retry_policy(group: &GroupConfig, delay_levels: &[Duration], language: Language) -> RetryPolicy {
    let policy = &*group.group_retry_policy;
    let (delays, multiplier) = if policy["type"] == "EXPONENTIAL" {
        let number = |name: &str, default| policy["exponentialRetryPolicy"][name].as_i64().unwrap_or(default);
        let (multiplier, max) = (number("multiplier", 2), number("max", 2 * 3600 * 1000));
        let next = |delay: &Millis| (*delay < max).then(|| delay.saturating_mul(multiplier).min(max));
        (std::iter::successors(Some(number("initial", 5000).min(max)), next).take(MAX_DELAYS).collect(), multiplier)
    } else {
        let listed = policy["customizedRetryPolicy"]["next"].as_array().into_iter().flatten().filter_map(Value::as_i64);
        let listed = Some(Vec::from_iter(listed)).filter(|listed| !listed.is_empty());
        (listed.unwrap_or_else(|| delay_levels.iter().copied().map(clock::millis).collect()), 2)
    };
    let mut policy = RetryPolicy { max_attempts: group.retry_max_times.max(0).saturating_add(1), ..Default::default() };
    if language == Language::NodeJs {
        let [initial, max] =
            [delays.first(), delays.iter().max()].map(|it| Time::from_millis(it.copied().unwrap_or(0)));
        policy.exponential = Some(ExponentialBackoff { initial, max, multiplier: multiplier as f32 });
    } else {
        policy.listed = Some(ListedBackoff { delays: delays.into_iter().map(Time::from_millis).collect() });
    }
    policy
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn policy(given: Value, language: Language) -> RetryPolicy {
        let group = GroupConfig { group_retry_policy: given.into(), ..GroupConfig::new("g") };
        retry_policy(&group, &[Duration::from_secs(7)], language)
    }

    #[test]
    fn each_client_gets_the_kind_of_retry_policy_that_it_understands() {
        let listed = json!({"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [1, 3, 2]}});
        let exponential =
            json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": {"initial": 10, "multiplier": 3, "max": 100}});
        let delays = |given| {
            Vec::from_iter(policy(given, Language::Python).listed.unwrap().delays.into_iter().map(Time::millis))
        };
        assert_eq!((delays(listed.clone()), delays(exponential.clone())), (vec![1, 3, 2], vec![10, 30, 90, 100]));
        assert_eq!(delays(json!({"type": "EXPONENTIAL"}))[..2], [5000, 10_000]);
        assert_eq!([json!({"type": "CUSTOMIZED"}), json!("nonsense")].map(delays), [[7000], [7000]]);
        let terms = |given| {
            policy(given, Language::NodeJs).exponential.map(|it| (it.initial.millis(), it.max.millis(), it.multiplier))
        };
        assert_eq!([listed, exponential].map(terms), [Some((1, 3, 2.0)), Some((10, 100, 3.0))]);
    }
}
