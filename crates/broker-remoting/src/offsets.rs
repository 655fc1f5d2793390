//! The requests for a group's offsets, and for a queue's.

use sprocket_broker::{Broker, Messages, QueuePoint};
use sprocket_protocol::Refusal;
use sprocket_protocol::requests::{
    GetMaxOffset, GetMinOffset, GetSlaveOffsets, MergeSlaveOffsets, Offset, QueryConsumerOffset, SearchOffset,
    UpdateConsumerOffset,
};
use sprocket_remoting::Call;

use crate::channel::connection;
use crate::front_end::FrontEnd;
use crate::status::{Handled, OrRefuse};
use crate::unsupported;

/// For a master, and for a one-way request to any replica.
pub(crate) fn update(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let (UpdateConsumerOffset { group, topic, queue, offset }, broker) = (call.read()?, &front.broker);
    broker.offsets.update(group, topic, queue, offset, &connection(call.peer)).or_refuse()?;
    if call.header.is_one_way() { Ok(()) } else { front.acknowledge(call, broker.offsets.flush()) }
}

/// Waits for the disk.
pub(crate) fn update_on_slave(front: &FrontEnd, call: &Call<'_>) -> Handled {
    // It may have been elected while the request waited.
    if front.broker.store.is_leading() {
        return update(front, call);
    }
    let offsets = &front.broker.offsets;
    call.serve(|UpdateConsumerOffset { group, topic, queue, offset }| {
        offsets
            .update(group, topic, queue, offset, &connection(call.peer))
            .and_then(|()| offsets.save_on_slave())
            .or_refuse()
    })
}

/// May wait for the disk.
pub(crate) fn query(front: &FrontEnd, call: &Call<'_>) -> Handled {
    call.serve(|QueryConsumerOffset { group, topic, queue, zero_if_not_found }| {
        Ok(Offset { offset: front.broker.offsets.query(group, topic, queue, zero_if_not_found).or_refuse()? })
    })
}

/// A returning master asks what was committed to this slave meanwhile.
pub(crate) fn of_slave(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let Broker { offsets, slave_commits, .. } = &*front.broker;
    call.serve(|GetSlaveOffsets {}| offsets.flush().or_refuse().map(|()| slave_commits.next_batch()))
}

/// A slave hands over what was committed to it.
pub(crate) fn merge_from_slave(front: &FrontEnd, call: &Call<'_>) -> Handled {
    front.broker.replica.admit().or_refuse()?;
    front.broker.slave_commits.put(call.read::<MergeSlaveOffsets>()?.committed.offsets);
    front.acknowledge(call, front.broker.offsets.flush())
}

pub(crate) fn max(messages: &Messages, call: &Call<'_>) -> Handled {
    call.serve(|GetMaxOffset { topic, queue }| look_up(messages, call, topic, queue, QueuePoint::End))
}

pub(crate) fn min(messages: &Messages, call: &Call<'_>) -> Handled {
    call.serve(|GetMinOffset { topic, queue }| look_up(messages, call, topic, queue, QueuePoint::Start))
}

/// May wait for the disk.
pub(crate) fn search(messages: &Messages, call: &Call<'_>) -> Handled {
    call.serve(|SearchOffset { topic, queue, timestamp, boundary, lite_topic }| {
        unsupported::check_not_lite(lite_topic)?;
        let is_upper = boundary.is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper"));
        let point = if is_upper { QueuePoint::LastUntil(timestamp) } else { QueuePoint::FirstFrom(timestamp) };
        look_up(messages, call, topic, queue, point)
    })
}

fn look_up(
    messages: &Messages,
    call: &Call<'_>,
    topic: &str,
    queue: u32,
    point: QueuePoint,
) -> Result<Offset, Refusal> {
    Ok(Offset { offset: messages.offset_of(topic, queue, point, &connection(call.peer)).or_refuse()? })
}
