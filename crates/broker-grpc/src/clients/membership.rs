//! The groups that a client is in.

use foldhash::HashSet;
use sprocket_broker::clock;
use sprocket_protocol::bodies::{
    ClientRelease, ConsumeType, ConsumerData, HeartbeatData, ProducerData, SubscriptionData,
};
use sprocket_protocol::{Language, Name, Need, release_number};

use crate::failure::Result;
use crate::proto::{Code, Settings, Subscription, SubscriptionEntry, client_type};

const MAX_TOPICS: usize = 1024;
/// A producer is in a group for each of its topics, and in this one if it names none.
const NO_TOPIC: &str = "DEFAULT_PRODUCER";

#[derive(Clone)]
pub(crate) struct Membership {
    pub(super) heartbeat: HeartbeatData,
    pub(super) release: ClientRelease,
    /// Those that it publishes or subscribes to.
    pub(super) topics: Vec<Name>,
}

impl Membership {
    pub(crate) fn of(client_id: &Name, language: Language, settings: &Settings) -> Result<Self> {
        // The clients for some languages are numbered from 1.0.
        let version = release_number(&settings.user_agent.version).or(release_number("5.0.0")).unwrap_or_default();
        let release = ClientRelease { language, version };
        let mut heartbeat =
            HeartbeatData { client_id: client_id.clone(), grpc_client: Some(release), ..Default::default() };
        let topics: Vec<Name> = match (settings.client_type, &settings.publishing, &settings.subscription) {
            (_, Some(publishing), None) => publishing.topics.iter().map(|topic| topic.name.as_str().into()).collect(),
            (kind, None, Some(subscription)) => {
                heartbeat.consumer_data_set = vec![consumer(kind, subscription)];
                subscription.entries.iter().map(|entry| entry.topic.name.as_str().into()).collect()
            }
            _ => {
                return Err(Code::UNRECOGNIZED_CLIENT_TYPE.because("the settings must be a producer's or a consumer's"));
            }
        };
        if topics.len() > MAX_TOPICS {
            return Err(Code::BAD_REQUEST.because(format_args!("one client may name at most {MAX_TOPICS} topics")));
        }
        Ok(Self { heartbeat, release, topics })
    }

    /// A producer keeps the topics on which it may have begun transactions.
    pub(super) fn after(mut self, earlier: Option<&Self>) -> Self {
        if let Some(earlier) = earlier.filter(|earlier| earlier.is_producer() && self.is_producer()) {
            let named: HashSet<Name> = self.topics.iter().cloned().collect();
            let others = earlier.topics.iter().filter(|topic| !named.contains(*topic));
            self.topics.extend(others.take(MAX_TOPICS - self.topics.len()).cloned());
        }
        self.with_producer_groups()
    }

    /// `None` if that changes nothing.
    pub(super) fn publishing_to(&self, topic: &str) -> Option<Self> {
        let is_new =
            self.is_producer() && self.topics.len() < MAX_TOPICS && self.topics.iter().all(|known| **known != *topic);
        is_new.then(|| {
            Self { topics: [&self.topics[..], &[topic.into()]].concat(), ..self.clone() }.with_producer_groups()
        })
    }

    pub(super) fn consumer_group(&self) -> Option<&Name> {
        self.heartbeat.consumer_data_set.first().map(|consumer| &consumer.group_name)
    }

    fn is_producer(&self) -> bool {
        self.consumer_group().is_none()
    }

    fn with_producer_groups(mut self) -> Self {
        if self.is_producer() {
            let groups = self.topics.iter().cloned().chain(self.topics.is_empty().then(|| NO_TOPIC.into()));
            self.heartbeat.producer_data_set = groups.map(|group_name| ProducerData { group_name }).collect();
        }
        self
    }

    pub(super) fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        let topics = self
            .topics
            .iter()
            .map(|topic| if self.is_producer() { Need::Publish(topic) } else { Need::Subscribe(topic) });
        topics.chain(self.consumer_group().map(|group| Need::Join(group))).chain([Need::Account])
    }
}

fn consumer(kind: Option<i32>, Subscription { group, entries, .. }: &Subscription) -> ConsumerData {
    let subscription = |SubscriptionEntry { topic, filter }: &SubscriptionEntry| {
        let (kind, expression) = filter.parts();
        let (topic, expression_type, sub_string) = (topic.name.as_str().into(), kind.into(), expression.into());
        SubscriptionData { topic, expression_type, sub_string, sub_version: clock::now(), ..Default::default() }
    };
    ConsumerData {
        group_name: group.name.as_str().into(),
        consume_type: if kind == Some(client_type::SIMPLE_CONSUMER) { ConsumeType::Pull } else { ConsumeType::Push },
        subscription_data_set: entries.iter().map(subscription).collect(),
        ..Default::default()
    }
}
