//! Request-reply: a reply goes straight to the producer that is waiting for it.

use std::fmt::Display;
use std::sync::Arc;

use sprocket_protocol::properties::{PUSH_REPLY_TIME, PropertiesBuf, REGION, REPLY_TO_CLIENT, TRACE_ON};
use sprocket_protocol::{Millis, names};

use crate::clients::heartbeats::Clients;
use crate::clients::registry::Client;
use crate::clock;
use crate::error::{Error, ErrorKind, Result};
use crate::live_settings::LiveSettings;
use crate::produce::message::NewMessage;
use crate::produce::send::Sends;

pub struct Replies {
    pub(crate) sends: Arc<Sends>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) settings: LiveSettings,
}

/// How the front end is to deliver a reply.
pub struct ReplyRoute {
    pub requester: Client,
    /// In place of the reply's own.
    pub properties: PropertiesBuf,
    pub stored_at: Millis,
    pub queue: u32,
    /// Whether it is to be sent to that queue as well, once the requester has it.
    pub is_stored: bool,
}

impl Replies {
    pub fn route(&self, reply: &NewMessage<'_>) -> Result<ReplyRoute> {
        let (settings, now) = (self.settings.get(), clock::now());
        // The topic has no part in the delivery, so the right to any other must not pass for the right to reply.
        if settings.controls_access() && !reply.topic.ends_with(names::REPLY_SUFFIX) {
            return Err(
                ErrorKind::Forbidden.because("a reply must go to a reply topic; build it from the request message")
            );
        }
        self.sends.replica.admit()?;
        let (_, queue) = self.sends.admit(reply, &settings)?;
        let client_id = reply.properties.get(REPLY_TO_CLIENT);
        let client_id =
            client_id.ok_or_else(|| undelivered("it lacks REPLY_TO_CLIENT; build it from the request message"))?;
        let requester = self
            .requester(client_id)
            .map_err(|cause| undelivered(format_args!("its requester {client_id:?} {cause}")))?;
        let properties = reply.properties.without(&[PUSH_REPLY_TIME, REGION, TRACE_ON]);
        let properties =
            properties.with(PUSH_REPLY_TIME, now).with(REGION, &settings.region_id).with(TRACE_ON, settings.trace_on);
        Ok(ReplyRoute { requester, properties, stored_at: now, queue, is_stored: settings.store_reply_message_enable })
    }

    /// The connection on which this client was last heard of as a producer.
    ///
    /// Any account can give any client id, and nothing tells whose it is, so one that two accounts claim goes to neither.
    fn requester(&self, client_id: &str) -> Result<Client, &'static str> {
        let registry = self.clients.registry();
        let producers = registry.producers.values().flat_map(|members| members.values());
        let claimants: Vec<_> = producers.filter(|client| *client.id == *client_id).collect();
        let newest = *claimants.iter().max_by_key(|client| client.seen_at).ok_or("is not connected")?;
        if claimants.iter().any(|client| client.caller.account_name() != newest.caller.account_name()) {
            return Err("is connected under more than one account; give each client its own instanceName");
        }
        Ok(newest.clone())
    }
}

pub fn undelivered(cause: impl Display) -> Error {
    ErrorKind::ClientUnreachable.because(format_args!("the reply was not delivered: {cause}"))
}
