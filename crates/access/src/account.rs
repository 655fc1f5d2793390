//! One account, and what it may do.

use std::sync::atomic::AtomicBool;

use foldhash::HashMap;
use sprocket_protocol::frame::{Envelope, Header, take_frame};
use sprocket_protocol::properties::{REAL_TOPIC, RETRY_TOPIC};
use sprocket_protocol::record::Message;
use sprocket_protocol::{Need, Needs, Refusal, Request, Status, names, requests};

use crate::document::Entry;
use crate::{AllowList, Credentials, Secret};

/// Apache's limit, for both keys.
const MIN_KEY_LENGTH: usize = 7;

#[derive(Debug)]
pub struct Account {
    credentials: Credentials,
    pub(crate) secret_key: Secret,
    /// From these, the account's name alone allows everything.
    pub(crate) trusted: AllowList,
    /// Set once other rules are in force than those that this is part of.
    pub(crate) is_outdated: AtomicBool,
    admin: bool,
    topics: Table,
    groups: Table,
}

#[derive(Debug)]
struct Table {
    listed: HashMap<String, Rights>,
    default: Rights,
}

#[derive(Clone, Copy, Debug, Default)]
struct Rights {
    publish: bool,
    subscribe: bool,
}

/// An account lacks a right. The text says which.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Denied(pub(crate) String);

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Status::NO_PERMISSION.because(denied)
    }
}

impl Account {
    /// What Apache would quietly take for `DENY` is taken for that, and told to `warn`.
    pub(crate) fn new(entry: &Entry, warn: &mut dyn FnMut(String)) -> Result<Self, String> {
        let long_enough = |field: &str, key: &Option<String>| {
            let key = key.clone().filter(|key| key.chars().count() >= MIN_KEY_LENGTH);
            key.ok_or_else(|| format!("{field} needs at least {MIN_KEY_LENGTH} characters"))
        };
        let name = long_enough("accessKey", &entry.access_key)?;
        let secret_key = Secret::new(long_enough("secretKey", &entry.secret_key)?);
        let trusted = entry.white_remote_address.as_deref().unwrap_or_default().parse();
        let mut topics = Table::new(&entry.topic_perms, &entry.default_topic_perm, warn)?;
        let mut groups = Table::new(&entry.group_perms, &entry.default_group_perm, warn)?;
        // To Apache, a group is its retry topic.
        topics.listed.retain(|topic, rights| {
            let group = topic.strip_prefix(names::RETRY_PREFIX);
            groups.listed.extend(group.map(|group| (group.to_owned(), *rights)));
            group.is_none()
        });
        Ok(Self {
            credentials: Credentials::new(name, secret_key.clone()),
            secret_key,
            trusted: trusted.map_err(|error| format!("whiteRemoteAddress: {error}"))?,
            is_outdated: AtomicBool::new(false),
            admin: entry.admin.unwrap_or(false),
            topics,
            groups,
        })
    }

    pub fn name(&self) -> &str {
        self.credentials.access_key()
    }

    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    pub fn is_admin(&self) -> bool {
        self.admin
    }

    pub fn may(&self, need: Need<'_>) -> bool {
        // As in Apache, an admin with lists of its own is held to them.
        let is_unlimited = self.admin && self.topics.listed.is_empty() && self.groups.listed.is_empty();
        match need {
            Need::Nothing | Need::Account | Need::Record => true,
            Need::Admin | Need::Peer => self.admin,
            Need::Node => false,
            // Clients send their traces with the application's account.
            Need::Publish(names::TRACE_TOPIC) => true,
            Need::Publish(topic) => is_unlimited || self.on_topic(topic).publish,
            Need::Subscribe(topic) => is_unlimited || self.on_topic(topic).subscribe,
            Need::Join(group) => is_unlimited || self.groups.get(group).subscribe,
            Need::Topic(topic) => self.admin || self.may(Need::Publish(topic)) || self.may(Need::Subscribe(topic)),
            Need::Group(group) => self.admin || self.may(Need::Join(group)),
        }
    }

    pub fn check(&self, need: Need<'_>) -> Result<(), Denied> {
        if self.may(need) {
            return Ok(());
        }
        let lacking = match need {
            Need::Publish(topic) | Need::Subscribe(topic) | Need::Topic(topic)
                if names::group_of(topic).is_some_and(|group| !self.may(Need::Join(group))) =>
            {
                format!("SUB in groupPerms for the group of topic {topic:?}")
            }
            Need::Publish(topic) => format!("PUB in topicPerms for topic {topic:?}"),
            Need::Subscribe(topic) => format!("SUB in topicPerms for topic {topic:?}"),
            Need::Topic(topic) => format!("PUB or SUB in topicPerms for topic {topic:?}"),
            Need::Join(group) | Need::Group(group) => format!("SUB in groupPerms for group {group:?}"),
            _ => "to be an admin for this request".into(),
        };
        Err(Denied(format!("account {:?} needs {lacking}", self.name())))
    }

    /// Authorizes a request that is about to be made in this account's name, as a server would.
    pub fn check_request<'a, R: Request<'a>>(&self, request: &R) -> Result<(), Refusal> {
        let (mut frame, mut header) = (Vec::new(), Header::default());
        Envelope::request(R::CODE, 0).write(request, &mut frame);
        let body = take_frame(&mut &frame[..], &mut header).map_err(|error| Status::SYSTEM_ERROR.because(error))?;
        let needs = requests::needs(R::CODE).unwrap_or(Needs::Fixed(Need::Admin));
        self.check_all(needs, &header, body.unwrap_or_default())
    }

    pub(crate) fn check_all(&self, needs: Needs, header: &Header, body: &[u8]) -> Result<(), Refusal> {
        match needs {
            Needs::Fixed(need) => Ok(self.check(need)?),
            Needs::Named(authorize_each) => authorize_each(header, body, &|need| Ok(self.check(need)?)),
        }
    }

    /// Authorizes a [`Need::Record`], by `right` to the message's topic. One that is held back belongs to the topic that
    /// it is bound for.
    pub fn check_record<'a>(&self, right: fn(&'a str) -> Need<'a>, message: &Message<'a>) -> Result<(), Denied> {
        // Anywhere else, the property is the producer's own word.
        let bound_for = message.properties.get(REAL_TOPIC).filter(|_| names::is_internal(message.topic));
        let need = right(bound_for.unwrap_or(message.topic));
        self.check(need)?;
        let Need::Subscribe(topic) = need else { return Ok(()) };
        self.check_first_topic(topic, message)
    }

    /// A group's retries and dead letters come from topics that not everyone who may join it may read. Only a line for
    /// the dead-letter topic itself opens them all.
    pub(crate) fn check_first_topic(&self, topic: &str, message: &Message<'_>) -> Result<(), Denied> {
        let Some(group) = names::group_of(topic).filter(|_| !self.topics.listed.contains_key(topic)) else {
            return Ok(());
        };
        let Some(first) = message.properties.get(RETRY_TOPIC) else { return Ok(()) };
        // A client that stores a retry itself names the topic without its namespace.
        let in_namespace = group.split_once('%').map(|(namespace, _)| format!("{namespace}%{first}"));
        match in_namespace {
            Some(first) if self.may(Need::Subscribe(&first)) => Ok(()),
            _ => self.check(Need::Subscribe(first)),
        }
    }

    fn on_topic(&self, topic: &str) -> Rights {
        if let Some(listed) = self.topics.listed.get(topic) {
            return *listed;
        }
        match names::group_of(topic) {
            Some(group) if !self.groups.get(group).subscribe => Rights::default(),
            // A consumer both reads its retry topic and sends to it.
            Some(_) if topic.starts_with(names::RETRY_PREFIX) => Rights { publish: true, subscribe: true },
            // These hold the messages of every topic, so no default may open them.
            None if names::is_internal(topic) => Rights::default(),
            _ => self.topics.default,
        }
    }
}

impl Table {
    fn new(
        lines: &Option<Vec<String>>,
        default: &Option<String>,
        warn: &mut dyn FnMut(String),
    ) -> Result<Self, String> {
        let mut rights = |text: &str| {
            Rights::parse(text).unwrap_or_else(|| {
                warn(format!("{text:?} is none of PUB, SUB, PUB|SUB and DENY, so it denies"));
                Rights::default()
            })
        };
        let mut listed = HashMap::default();
        for line in lines.iter().flatten() {
            let pair = line.split_once('=').filter(|(name, text)| !name.trim().is_empty() && !text.contains('='));
            let (name, text) =
                pair.ok_or_else(|| format!("{line:?} must be a name and its rights, as in a=PUB|SUB"))?;
            listed.insert(name.trim().to_owned(), rights(text));
        }
        Ok(Self { listed, default: default.as_deref().map(rights).unwrap_or_default() })
    }

    fn get(&self, name: &str) -> Rights {
        self.listed.get(name).copied().unwrap_or(self.default)
    }
}

impl Rights {
    fn parse(text: &str) -> Option<Self> {
        let (publish, subscribe) = match text.trim() {
            "PUB" => (true, false),
            "SUB" => (false, true),
            "PUB|SUB" | "SUB|PUB" => (true, true),
            "DENY" => (false, false),
            _ => return None,
        };
        Some(Self { publish, subscribe })
    }
}
