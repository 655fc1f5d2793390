//! Sharing out a topic's queues on the broker, for consumers that ask it to.

use sprocket_protocol::bodies::{
    AssignmentQuery, Assignments, MessageModel, MessageQueue, QueueAssignment, RequestMode, permission,
};
use sprocket_protocol::{Refusal, Status};

use crate::clients::Clients;
use crate::registration::Registrar;
use crate::topics::MAX_QUEUES;

pub(crate) async fn assign(
    clients: &Clients,
    registrar: &Registrar,
    query: &AssignmentQuery,
) -> Result<Assignments, Refusal> {
    if query.message_model == MessageModel::Unknown {
        return Err(Status::INVALID_PARAMETER.because("queues are shared out for CLUSTERING or BROADCASTING only"));
    }
    let route = match registrar.route(&query.topic).await {
        Err(refusal) if refusal.status == Status::TOPIC_NOT_EXIST => return Ok(Assignments::default()),
        route => route?,
    };
    let readable = route.queue_datas.iter().filter(|queues| queues.perm & permission::READ != 0);
    let queues = readable.flat_map(|queues| {
        let queue =
            |queue_id| MessageQueue { broker_name: queues.broker_name.clone(), queue_id, topic: query.topic.clone() };
        (0..queues.read_queue_nums.min(MAX_QUEUES)).map(queue)
    });
    let mut queues: Vec<_> = queues.collect();
    queues.sort_unstable();

    if query.message_model == MessageModel::Clustering {
        let members =
            clients.roster().consumers(&query.consumer_group).map(|group| group.client_ids()).unwrap_or_default();
        let Ok(member) = members.binary_search(&query.client_id) else { return Ok(Assignments::default()) };
        let owner = match query.strategy_name.as_str() {
            "AVG" => owner_of_stretch,
            "AVG_BY_CIRCLE" => |queue, _, members| queue % members,
            other => {
                let remark = format_args!("the broker shares out queues by AVG or AVG_BY_CIRCLE, not by {other:?}");
                return Err(Status::INVALID_PARAMETER.because(remark));
            }
        };
        let (count, mut places) = (queues.len(), 0..);
        queues.retain(|_| places.next().is_some_and(|place| owner(place, count, members.len()) == member));
    }
    let assignments =
        queues.into_iter().map(|message_queue| QueueAssignment { message_queue, mode: RequestMode::Pull });
    Ok(Assignments { message_queue_assignments: Some(assignments.collect()) })
}

/// Each member gets a stretch of queues. Where they do not divide evenly, the first members get one more.
fn owner_of_stretch(queue: usize, queues: usize, members: usize) -> usize {
    let (short, longer_stretches) = (queues / members, queues % members);
    match queue.checked_sub(longer_stretches * (short + 1)) {
        None => queue / (short + 1),
        Some(beyond) => longer_stretches + beyond / short,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queues_are_shared_out_as_java_members_share_them() {
        let owners =
            |queues, members| (0..queues).map(|queue| owner_of_stretch(queue, queues, members)).collect::<Vec<_>>();
        assert_eq!(owners(8, 3), [0, 0, 0, 1, 1, 1, 2, 2]);
        assert_eq!(owners(4, 2), [0, 0, 1, 1]);
        assert_eq!(owners(2, 5), [0, 1]);
    }
}
