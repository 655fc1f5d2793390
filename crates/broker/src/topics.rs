//! Creating, changing and deleting topics.

use std::sync::Arc;

use sprocket_protocol::bodies::permission::{INHERIT, READ, READ_WRITE};
use sprocket_protocol::bodies::{TopicConfig, TopicFilterType};
use sprocket_protocol::{Refusal, Status, names};
use sprocket_settings::BrokerSettings;
use sprocket_state::Change;
use sprocket_store::Store;

use crate::admin::unserved;
use crate::clock;
use crate::journal::Journal;
use crate::live_settings::LiveSettings;
use crate::refusals::{OrRefuse, check_size, no_topic};
use crate::registration::Registrar;

pub(crate) const MAX_QUEUES: u32 = 1 << 16;
const MAX_TOPICS: usize = 500_000;
const MESSAGE_TYPES: [&str; 6] = ["UNSPECIFIED", "NORMAL", "FIFO", "DELAY", "TRANSACTION", "MIXED"];

pub(crate) struct Topics {
    pub(crate) store: Arc<Store>,
    pub(crate) journal: Arc<Journal>,
    pub(crate) registrar: Arc<Registrar>,
    pub(crate) settings: LiveSettings,
}

impl Topics {
    pub(crate) fn find(&self, topic: &str) -> Option<Arc<TopicConfig>> {
        self.store.state().topic(topic).cloned()
    }

    pub(crate) fn get(&self, topic: &str) -> Result<Arc<TopicConfig>, Refusal> {
        self.find(topic).ok_or_else(|| no_topic(topic))
    }

    /// Whether this is one of the topics that the broker makes for itself, and that operators may not change.
    pub(crate) fn is_system(&self, topic: &str) -> bool {
        names::is_system(topic) || system_topics(&self.settings.get()).iter().any(|system| *system.topic_name == *topic)
    }

    /// Brings the system topics in line with the settings.
    pub(crate) fn install_system_topics(&self) -> Result<(), Refusal> {
        let settings = self.settings.get();
        if !settings.auto_create_topic_enable && self.find(names::DEFAULT_TOPIC).is_some() {
            self.journal.record(&Change::DeleteTopic(names::DEFAULT_TOPIC.into()))?;
        }
        for wanted in system_topics(&settings) {
            // The trace and reply topics may have been given more queues under Apache.
            let is_fixed = matches!(&*wanted.topic_name, names::DEFAULT_TOPIC | names::DELAY_TOPIC);
            match self.find(&wanted.topic_name) {
                Some(present) if !is_fixed => {
                    self.write(TopicConfig { perm: wanted.perm, ..(*present).clone() }, true)?
                }
                _ => self.write(wanted, true)?,
            };
        }
        Ok(())
    }

    /// Creates a topic, or changes it, as an operator asks.
    pub(crate) fn put(&self, config: TopicConfig) -> Result<(), Refusal> {
        self.check(&config)?;
        self.write(config, true).map(drop)
    }

    /// Creates a topic unless it exists, and says whether it did.
    pub(crate) fn ensure(&self, topic: &str, queues: u32) -> Result<bool, Refusal> {
        let config = || TopicConfig::new(topic, queues, READ_WRITE);
        if self.find(topic).is_some() {
            Ok(false)
        } else {
            self.check(&config()).and_then(|()| self.write(config(), false))
        }
    }

    /// Creates a topic that a producer sends to, in the image of the template that it names.
    pub(crate) fn create_for_send(
        &self,
        topic: &str,
        default_topic: &str,
        queues: i32,
    ) -> Result<Arc<TopicConfig>, Refusal> {
        let default_topic = self.find(default_topic).filter(|default_topic| default_topic.perm & INHERIT != 0);
        let default_topic = default_topic.filter(|_| self.settings.get().auto_create_topic_enable);
        let (perm, queues, topic_filter_type) = match default_topic {
            Some(default_topic) => {
                let queues = (queues.max(1) as u32).min(default_topic.write_queue_nums);
                (default_topic.perm & !INHERIT, queues, default_topic.topic_filter_type)
            }
            // A consumer that cannot hand a message back sends it here instead, and must not be turned away.
            None if topic.starts_with(names::RETRY_PREFIX) => (READ_WRITE, 1, TopicFilterType::SingleTag),
            None => return Err(no_topic(topic)),
        };
        let config = TopicConfig { topic_filter_type, ..TopicConfig::new(topic, queues, perm) };
        self.check(&config)?;
        self.write(config, false)?;
        self.get(topic)
    }

    pub(crate) fn check_deletable(&self, topic: &str) -> Result<(), Refusal> {
        if topic.trim().is_empty() {
            return Err(Status::INVALID_PARAMETER.because("name the topic to delete"));
        }
        self.check_not_system(topic)
    }

    /// For a topic that has passed [`Self::check_deletable`].
    pub(crate) fn delete(&self, topic: &str) -> Result<(), Refusal> {
        if self.find(topic).is_some() {
            self.journal.record(&Change::DeleteTopic(topic.into()))?;
            self.registrar.announce();
        }
        Ok(())
    }

    pub(crate) fn check(&self, config: &TopicConfig) -> Result<(), Refusal> {
        names::check_topic(&config.topic_name).or_refuse()?;
        self.check_not_system(&config.topic_name)?;
        if config.queues() > MAX_QUEUES {
            return Err(Status::INVALID_PARAMETER.because(format_args!("a topic has 0 to {MAX_QUEUES} queues")));
        }
        check_size(config)?;
        // Here the broker would otherwise promise a kind of storage that it does not have.
        for (attribute, supported) in [("queue.type", "SimpleCQ"), ("cleanup.policy", "DELETE")] {
            if config.attributes.get(attribute).is_some_and(|value| value != supported) {
                return Err(
                    Status::INVALID_PARAMETER.because(format_args!("only {attribute}={supported} is supported"))
                );
            }
        }
        match config.attributes.get("message.type").map(String::as_str) {
            Some("LITE") => Err(unserved::refusal(Status::INVALID_PARAMETER, unserved::LITE_TOPICS)),
            Some("PRIORITY") => Err(unserved::refusal(Status::INVALID_PARAMETER, unserved::PRIORITY)),
            Some(kind) if !MESSAGE_TYPES.contains(&kind) => {
                let remark = format_args!("message.type is one of {}", MESSAGE_TYPES.join(", "));
                Err(Status::INVALID_PARAMETER.because(remark))
            }
            _ => Ok(()),
        }
    }

    fn check_not_system(&self, topic: &str) -> Result<(), Refusal> {
        match self.is_system(topic) {
            true => {
                Err(Status::INVALID_PARAMETER.because(format_args!("{topic:?} is a system topic; use another name")))
            }
            false => Ok(()),
        }
    }

    /// Says whether anything changed.
    fn write(&self, config: TopicConfig, overwrite: bool) -> Result<bool, Refusal> {
        let mut sequencer = self.store.sequencer(clock::now()).or_refuse()?;
        match sequencer.state().topic(&config.topic_name) {
            Some(present) if !overwrite || **present == config => return Ok(false),
            None if sequencer.state().topics.len() >= MAX_TOPICS => {
                return Err(
                    Status::SYSTEM_ERROR.because(format_args!("there are {MAX_TOPICS} topics; delete some first"))
                );
            }
            _ => sequencer.change(&Change::PutTopic(config)).or_refuse()?,
        }
        drop(sequencer);
        self.journal.wake();
        self.registrar.announce();
        Ok(true)
    }
}

pub(crate) fn system_topics(settings: &BrokerSettings) -> Vec<TopicConfig> {
    let usable_if = |is_enabled| if is_enabled { INHERIT | READ_WRITE } else { INHERIT };
    let delay_levels = (settings.message_delay_level.len() as u32).max(18);
    let mut topics = vec![
        TopicConfig::new(&settings.broker_cluster_name, 16, usable_if(settings.cluster_topic_enable)),
        TopicConfig::new(&names::reply_topic(&settings.broker_cluster_name), 1, READ_WRITE),
        TopicConfig::new(names::BENCHMARK_TOPIC, 1024, READ_WRITE),
        TopicConfig::new(names::DELAY_TOPIC, delay_levels, READ_WRITE),
        TopicConfig::new(names::STATE_TOPIC, 1, READ),
    ];
    let single_queues = [
        names::SELF_TEST_TOPIC,
        names::OFFSET_MOVED_TOPIC,
        names::TIMER_TOPIC,
        names::HALF_TOPIC,
        names::DECISION_TOPIC,
        names::ABANDONED_HALF_TOPIC,
    ];
    topics.extend(single_queues.map(|topic| TopicConfig::new(topic, 1, READ_WRITE)));
    if settings.broker_name != settings.broker_cluster_name {
        topics.push(TopicConfig::new(&settings.broker_name, 1, usable_if(settings.broker_topic_enable)));
    }
    if settings.auto_create_topic_enable {
        topics.push(TopicConfig::new(names::DEFAULT_TOPIC, settings.default_topic_queue_nums, usable_if(true)));
    }
    if settings.trace_topic_enable {
        topics.push(TopicConfig::new(&settings.msg_trace_topic_name, 1, READ_WRITE));
    }
    // A broker may be named after its host, dots and all, but no topic can be.
    topics.retain(|topic| names::check_topic(&topic.topic_name).is_ok());
    topics
}
