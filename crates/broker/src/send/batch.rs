//! Batches: many messages for one queue in one request, which are stored together or not at all.

use sprocket_protocol::properties::{Properties, PropertiesBuf, UNIQUE_KEY, lookup_keys};
use sprocket_protocol::record::{Body, Message, flags};
use sprocket_protocol::requests::SendMessage;
use sprocket_protocol::{Millis, Refusal, Status, batch, names};
use sprocket_settings::BrokerSettings;
use sprocket_state::IndexedProperties;
use sprocket_store::Draft;

use super::wishes::Wishes;
use super::{Accepted, Hold, Sends};
use crate::refusals::OrRefuse;

const MAX_KEYS: usize = 1 << 18;
/// Room is made at once for the properties and the items of a usual batch.
const USUAL_PROPERTIES: usize = 32 << 10;
const USUAL_ITEMS: usize = 128;

impl Sends {
    /// `common` has what the items share, the properties of the request's header included.
    pub(super) fn accept_batch(
        &self,
        request: &SendMessage<'_>,
        common: &Draft<'_>,
        hold: Hold,
        settings: &BrokerSettings,
        now: Millis,
    ) -> Result<Accepted<'static>, Refusal> {
        if hold != Hold::None
            || request.system_flags & flags::TRANSACTION != 0
            || request.topic.starts_with(names::RETRY_PREFIX)
        {
            return Err(not_plain());
        }
        // The header's unique key is the batch's own, which no item should take for its id.
        let shared = common.message.properties.without(&[UNIQUE_KEY]);
        let shared_indexed = IndexedProperties { unique_key: None, ..common.indexed };
        // All the items' properties lie in one buffer, so that a batch costs a few allocations and not a few each.
        let mut properties = PropertiesBuf::with_capacity(USUAL_PROPERTIES);
        let (mut drafts, mut ends) = (Vec::with_capacity(USUAL_ITEMS), Vec::with_capacity(USUAL_ITEMS));
        for item in batch::items(request.body) {
            let item = item.map_err(|error| Status::MESSAGE_ILLEGAL.because(error))?;
            let mut wishes = Wishes::after(shared_indexed);
            properties.append(shared.view());
            wishes.take(item.properties, &mut properties)?;
            if wishes.hold(request.topic, settings, now)? != Hold::None {
                return Err(not_plain());
            }
            let message = Message { flag: item.flag, body: Body::new(item.body), ..common.message };
            drafts.push(Draft { message, indexed: wishes.indexed });
            ends.push(properties.view().0.len());
            // The header's properties are repeated for each item, so a small request could swell without limit.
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
        let placements = self.store.sequencer(now).and_then(|mut to| to.append_all(&drafts)).or_refuse()?;
        let (first, others) = placements.split_first().expect("a body that is not empty has an item or an error");
        Ok(Accepted::new(common.message.stored_on, common.message.queue, *first, others))
    }
}

fn not_plain() -> Refusal {
    Status::MESSAGE_ILLEGAL.because("a batch cannot be delayed, transactional or a retry; send singly")
}

fn too_large() -> Refusal {
    Status::MESSAGE_ILLEGAL.because("the batch is too large with its properties and keys; split it")
}
