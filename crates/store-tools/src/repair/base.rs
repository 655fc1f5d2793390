//! Finding the newest copy of the state, from which a repair starts.

use std::ops::ControlFlow;

use sprocket_protocol::names;
use sprocket_state::{Change, Image};
use sprocket_store::Result;
use sprocket_store::internals::files::Snapshot;

use super::damaged_store::{BaseState, DamagedStore};
use super::scan::{LogScan, ScanItem};

pub(super) fn find_base(store: &DamagedStore<'_>) -> Result<Option<BaseState>> {
    match &store.snapshot {
        Some(Snapshot { offset, state, queues, .. }) => {
            Ok(Some(BaseState { offset: *offset, state: state.clone(), queues: queues.clone() }))
        }
        None if store.is_ours => newest_image(store),
        None => Ok(None),
    }
}

fn newest_image(store: &DamagedStore<'_>) -> Result<Option<BaseState>> {
    let (mut newest, mut parts) = (None, Vec::new());
    LogScan::new(store, None)?.with_stage("looking for a copy of the state").run(store.extent.start, |item| {
        if let ScanItem::Record(record) = item
            && record.message.topic == names::STATE_TOPIC
            && let Ok(Change::Image(part)) = Change::decode(record.message.body.bytes)
        {
            if part.index == 0 {
                parts.clear();
            }
            parts.push(part);
            newest = Image::join(&parts).map(|image| (parts[0].at, image)).or(newest.take());
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(newest.map(|(offset, Image { state, queue_ends })| {
        let queues = queue_ends.into_iter().map(|(topic, ends)| {
            (topic, ends.into_iter().map(|(queue, end)| (queue, Default::default()..end)).collect())
        });
        BaseState { offset, state, queues: queues.collect() }
    }))
}
