//! Administering consumer groups and their offsets.

use sprocket_broker::ResetTarget;
use sprocket_protocol::QueueOffset;
use sprocket_protocol::bodies::{CorrectionOffsets, GroupBan};
use sprocket_protocol::requests::{BanGroup, GetConsumeStats, GetCorrectionOffsets, ResetOffsets};
use sprocket_remoting::Call;

use crate::channel::{UNSET, offsets_by_queue};
use crate::front_end::FrontEnd;
use crate::status::{Handled, OrRefuse};

/// What [`GetCorrectionOffsets`] gives for a queue in which the compared group is behind all the others.
const NO_CORRECTION: QueueOffset = QueueOffset(i64::MAX as u64);

/// Without `readable`, the request only asks.
pub(super) fn ban(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let (BanGroup { group, topic, readable }, groups) = (call.read()?, &front.broker.groups);
    let changed = readable.map_or(Ok(()), |readable| groups.set_readable(group, topic, readable));
    let readable = readable.unwrap_or_else(|| groups.may_read(group, topic));
    front.acknowledge(call, changed.map(|()| GroupBan { group: group.into(), readable, topic: topic.into() }))
}

pub(super) fn consume_stats(front: &FrontEnd, call: &Call<'_>) -> Handled {
    call.serve(|GetConsumeStats { group, topic, topics }| match topics {
        Some(list) => front.broker.progress.in_topics(&group.into(), list.split(';').collect()).or_refuse(),
        None => front.broker.progress.of_group(&group.into(), topic).or_refuse(),
    })
}

pub(super) fn corrections(front: &FrontEnd, call: &Call<'_>) -> Handled {
    call.serve(|GetCorrectionOffsets { topic, compared_group, ignored_groups }| {
        let mut lowest = front.broker.progress.lowest_offsets(&topic.into(), &ignored_groups.split(',').collect());
        for (queue, lowest) in &mut lowest {
            if front.broker.offsets.get(compared_group, topic, *queue).is_some_and(|compared| compared < *lowest) {
                *lowest = NO_CORRECTION;
            }
        }
        Ok(CorrectionOffsets { correction_offsets: lowest })
    })
}

pub(super) fn reset(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let ResetOffsets { topic, group, timestamp, force, queue, offset } = call.read()?;
    let time = Some(timestamp).filter(|time| *time != UNSET);
    let target = match (u32::try_from(queue), offset.unwrap_or(UNSET)) {
        (Err(_), _) => ResetTarget::EveryQueue { time, may_skip: force },
        (Ok(queue), UNSET) => ResetTarget::Queue { queue, time },
        (Ok(queue), offset) => ResetTarget::Offset { queue, offset },
    };
    let offsets = front.broker.resets.reset(group, topic, target);
    front.acknowledge(call, offsets.map(|offsets| offsets_by_queue(&front.broker.identity, &offsets)))
}
