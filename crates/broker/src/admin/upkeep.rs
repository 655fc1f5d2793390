//! What an operator has the broker do now: change settings, free space, ask about a transaction again.

use std::sync::Arc;

use sprocket_protocol::names::{ABANDONED_HALF_TOPIC, HALF_TOPIC};
use sprocket_protocol::properties::CHECK_TIMES;
use sprocket_protocol::record::Message;
use sprocket_protocol::requests::UpdateBrokerSettings;
use sprocket_protocol::{Millis, Refusal, Status};
use sprocket_remoting::Call;
use sprocket_replication::Replica;
use sprocket_settings::BrokerSettings;
use sprocket_store::{Expiry, Store};

use super::queues;
use crate::journal::Journal;
use crate::live_settings::LiveSettings;
use crate::refusals::OrRefuse;
use crate::registration::Registrar;
use crate::topics::Topics;
use crate::{clock, replication, retention};

/// Answers once the name servers know, as the broker's permission is part of every route.
pub(super) fn update_settings(
    settings: &LiveSettings,
    topics: &Topics,
    replica: &Replica,
    registrar: &Arc<Registrar>,
    call: &Call<'_>,
) -> Result<(), Refusal> {
    let UpdateBrokerSettings { properties } = call.read()?;
    settings.update(properties, clock::now())?;
    replica.set_quorum(replication::quorum(&settings.get()));
    registrar.follow_settings();
    // A slave has its master's topics, and brings them in line if it is promoted.
    let installed = if topics.store.is_leading() { topics.install_system_topics() } else { Ok(()) };
    registrar.announce();
    installed?;
    let (registrar, deferred) = (registrar.clone(), call.defer());
    tokio::spawn(async move {
        registrar.caught_up().await;
        deferred.call().responder().answer(Ok(()));
    });
    Ok(())
}

/// The queue files of expired messages and of deleted topics go at each checkpoint.
pub(super) fn remove_unused_files(store: &Store) -> Result<(), Refusal> {
    store.checkpoint().or_refuse()
}

/// Deletes the log files that have had their time, whatever the hour.
pub(super) fn expire(store: &Store, journal: &Journal, settings: &BrokerSettings, now: Millis) -> Result<(), Refusal> {
    let expiry = Expiry { stored_before: Some(retention::expired_before(settings, now)), ..Expiry::default() };
    retention::expire(store, journal, expiry).or_refuse()
}

/// Makes a message that was given up on a half message again, with no checks counted.
pub(super) fn reopen_transaction(store: &Store, offset_message_id: &str, now: Millis) -> Result<(), Refusal> {
    let stored = queues::message_with_id(store, offset_message_id)?;
    let abandoned = stored.record().message;
    if abandoned.topic != ABANDONED_HALF_TOPIC {
        let remark = format_args!("the message is in {}; name its copy in {ABANDONED_HALF_TOPIC}", abandoned.topic);
        return Err(Status::SYSTEM_ERROR.because(remark));
    }
    let properties = abandoned.properties.without(&[CHECK_TIMES]);
    let half = Message { topic: HALF_TOPIC, queue: 0, properties: properties.view(), ..abandoned };
    store.sequencer(now).and_then(|mut sequencer| sequencer.append(&half)).map(drop).or_refuse()
}
