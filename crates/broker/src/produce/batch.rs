//! Batches: many messages for one queue in one request, which are stored together or not at all.

use sprocket_protocol::properties::{Properties, PropertiesBuf, UNIQUE_KEY, lookup_keys};
use sprocket_protocol::record::{Body, Message, flags};
use sprocket_protocol::{batch, names};
use sprocket_settings::BrokerSettings;
use sprocket_state::IndexedProperties;
use sprocket_store::{Draft, Stage, Store};

use crate::clock;
use crate::error::{Error, ErrorKind, Result};
use crate::produce::deferral::Deferral;
use crate::produce::message::NewMessage;
use crate::produce::send_properties::SendProperties;

const MAX_KEYS: usize = 1 << 18;
/// Room is made at once for the properties and the items of a usual batch.
const USUAL_PROPERTIES: usize = 32 << 10;
const USUAL_ITEMS: usize = 128;

/// `common` has what the items share, the batch's own properties included. Returns how many there are.
pub(super) fn stage(
    store: &Store,
    stage: &mut Stage,
    sent: &NewMessage<'_>,
    common: &Draft<'_>,
    deferral: Deferral,
    settings: &BrokerSettings,
) -> Result<usize> {
    if deferral != Deferral::None
        || sent.system_flags & flags::TRANSACTION != 0
        || sent.topic.starts_with(names::RETRY_PREFIX)
    {
        return Err(not_plain());
    }
    // The batch's unique key is its own, which no item should take for its id.
    let shared = common.message.properties.without(&[UNIQUE_KEY]);
    let shared_indexed = IndexedProperties { unique_key: None, ..common.indexed };
    // All the items' properties lie in one buffer, so that a batch costs a few allocations and not a few each.
    let mut properties = PropertiesBuf::with_capacity(USUAL_PROPERTIES);
    let (mut drafts, mut ends) = (Vec::with_capacity(USUAL_ITEMS), Vec::with_capacity(USUAL_ITEMS));
    for item in batch::items(sent.body) {
        let item = item.map_err(|error| ErrorKind::IllegalMessage.because(error))?;
        let mut parsed = SendProperties::after(shared_indexed);
        properties.append(shared.view());
        parsed.read(item.properties, &mut properties)?;
        if parsed.deferral(sent.topic, settings, clock::now)? != Deferral::None {
            return Err(not_plain());
        }
        let message = Message { flag: item.flag, body: Body::new(item.body), ..common.message };
        drafts.push(Draft { message, indexed: parsed.indexed });
        ends.push(properties.view().0.len());
        // The batch's properties are repeated for each item, so a small request could swell without limit.
        if properties.view().0.len() > 4 * settings.max_message_size as usize {
            return Err(too_large());
        }
    }
    let (properties, mut start) = (properties.view().0, 0);
    // A key takes two bytes at the least, so they seldom need counting.
    let keys = drafts.iter().flat_map(|draft| lookup_keys(None, draft.indexed.keys));
    if properties.len() > 2 * MAX_KEYS && keys.count() > MAX_KEYS {
        return Err(too_large());
    }
    for (draft, end) in drafts.iter_mut().zip(ends) {
        draft.message.properties = Properties(&properties[std::mem::replace(&mut start, end)..end]);
    }
    store.stage(stage, &drafts)?;
    Ok(drafts.len())
}

fn not_plain() -> Error {
    ErrorKind::IllegalMessage.because("a batch cannot be delayed, transactional or a retry; send singly")
}

fn too_large() -> Error {
    ErrorKind::IllegalMessage.because("the batch is too large with its properties and keys; split it")
}
