//! Administering consumer groups.

use sprocket_protocol::requests::DeleteGroup;
use sprocket_protocol::{Refusal, names};
use sprocket_state::Change;

use crate::journal::Journal;
use crate::offsets::Offsets;
use crate::refusals::OrRefuse;
use crate::traffic::Traffic;

pub(crate) fn delete(
    journal: &Journal,
    offsets: &Offsets,
    traffic: &Traffic,
    request: &DeleteGroup<'_>,
) -> Result<(), Refusal> {
    let DeleteGroup { group, remove_offsets } = *request;
    names::check_group(group).or_refuse()?;
    if remove_offsets {
        offsets.forget(|(of, ..)| **of == *group);
    }
    journal.record(&Change::DeleteGroup { group: group.into(), with_offsets: remove_offsets })?;
    traffic.forget_group(group);
    Ok(())
}
