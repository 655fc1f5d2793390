//! Which queues are whose. Each member works this out alone, so all must get what Apache's default strategy gets.

use sprocket_protocol::Name;

use crate::routes::java_order;

/// The sorted queues are dealt in runs to the sorted members, and the first members get one more if some are over.
/// `None` if `me` is no member.
pub(super) fn allocate<'a, T>(queues: &'a [T], members: &[Name], me: &str) -> Option<&'a [T]> {
    members.iter().find(|member| ***member == *me)?;
    let rank = members.iter().filter(|member| java_order(member, me).is_lt()).count();
    let (each, over) = (queues.len() / members.len(), queues.len() % members.len());
    let start = |rank: usize| rank * each + rank.min(over);
    Some(&queues[start(rank)..start(rank + 1)])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allocations(queues: u32, members: &[&str]) -> Vec<Vec<u32>> {
        let (queues, names): (Vec<_>, Vec<_>) = ((0..queues).collect(), members.iter().map(|&id| id.into()).collect());
        members.iter().map(|me| allocate(&queues, &names, me).unwrap().to_vec()).collect()
    }

    #[test]
    fn queues_are_dealt_in_runs_and_the_first_members_get_the_extra_ones() {
        assert_eq!(allocations(8, &["c", "a", "b"]), [vec![6, 7], vec![0, 1, 2], vec![3, 4, 5]]);
        assert_eq!(allocations(2, &["a", "b", "c"]), [vec![0], vec![1], vec![]]);
    }

    #[test]
    fn every_queue_has_exactly_one_member() {
        let members = ["a", "b", "c", "d", "e", "f", "g"];
        for (queues, count) in (0..20).flat_map(|queues| (1..=members.len()).map(move |count| (queues, count))) {
            assert_eq!(allocations(queues, &members[..count]).concat(), (0..queues).collect::<Vec<_>>());
        }
    }

    #[test]
    fn members_are_ranked_as_java_sorts_strings() {
        assert_eq!(allocations(2, &["\u{FF21}", "\u{1F600}"]), [[1], [0]]);
    }

    #[test]
    fn a_stranger_has_no_share() {
        assert_eq!(allocate(&[0, 1], &["a".into()], "b"), None);
        assert_eq!(allocate(&[0, 1], &[], "b"), None);
    }
}
