//! Administering topics.

use std::collections::BTreeSet;

use sprocket_broker::{TopicDeletion, parse_attribute_changes};
use sprocket_protocol::bodies::{TopicConfig, TopicFilterType};
use sprocket_protocol::requests::PutTopic;
use sprocket_protocol::{Name, Status};
use sprocket_remoting::Call;

use crate::front_end::FrontEnd;
use crate::status::{Handled, OrRefuse};

pub(super) fn put(front: &FrontEnd, call: &Call<'_>) -> Handled {
    let request: PutTopic<'_> = call.read()?;
    let topic_filter_type = match request.filter_type {
        "SINGLE_TAG" => TopicFilterType::SingleTag,
        "MULTI_TAG" => TopicFilterType::MultiTag,
        other => {
            let remark = format_args!("the filter type is SINGLE_TAG or MULTI_TAG, not {other:?}");
            return Err(Status::INVALID_PARAMETER.because(remark));
        }
    };
    let config = TopicConfig {
        attributes: parse_attribute_changes(request.attributes.unwrap_or_default()).or_refuse()?,
        order: request.order,
        perm: request.permission,
        // A negative count becomes one that is too large, and is refused as such.
        read_queue_nums: request.read_queues as u32,
        topic_filter_type,
        topic_name: request.topic.into(),
        topic_sys_flag: request.system_flags.unwrap_or(0),
        write_queue_nums: request.write_queues as u32,
    };
    front.acknowledge_when_routed(call, front.broker.topics.put_all(vec![config]))
}

pub(super) fn delete(front: &FrontEnd, call: &Call<'_>, topics: &BTreeSet<Name>) -> Handled {
    match front.broker.admin.delete_topics(topics).or_refuse()? {
        TopicDeletion::Appended => front.acknowledge_when_routed(call, Ok(())),
        TopicDeletion::LeftToMaster => {
            call.responder().answer(Ok(()));
            Ok(())
        }
    }
}
