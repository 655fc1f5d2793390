//! The tables of all topics and all consumer groups.

use sprocket_protocol::requests::{GetAllGroups, GetAllTopics};
use sprocket_remoting::Call;

use crate::front_end::FrontEnd;
use crate::status::Handled;

pub(super) fn topics(front: &FrontEnd, call: &Call<'_>) -> Handled {
    call.serve(|_: GetAllTopics| Ok(front.broker.store.catalog().topic_table().into()))
}

pub(super) fn groups(front: &FrontEnd, call: &Call<'_>) -> Handled {
    call.serve(|_: GetAllGroups| Ok(front.broker.store.catalog().group_table().into()))
}
