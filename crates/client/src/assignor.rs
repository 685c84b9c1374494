//! The range assignor, which the leader of a classic group runs.

use chiplog_wire::assignment::{AssignedPartitions, Subscription, encode_assignment, ranges};
use chiplog_wire::messages::JoinGroupResponse;
use chiplog_wire::messages::sync_group_request::SyncGroupRequestAssignment;

use crate::{Client, Result};

/// Each member's assignment. Only the leader is told of the members, so for the others this is empty.
pub(crate) async fn assign(
    client: &mut Client,
    joined: &JoinGroupResponse,
) -> Result<Vec<SyncGroupRequestAssignment>> {
    if joined.members.is_empty() {
        return Ok(Vec::new());
    }
    let mut members: Vec<_> = joined.members.iter().collect();
    members.sort_by_key(|member| (&member.group_instance_id, &member.member_id));
    let subscriptions: Vec<_> = members
        .iter()
        .map(|member| Subscription::topics(&member.metadata).unwrap_or_default())
        .collect();
    let topics = client.topics().await?;
    let counts: Vec<_> =
        topics.iter().map(|topic| (topic.name.as_str(), topic.partitions.len())).collect();
    let assignments =
        members.iter().zip(assign_ranges(&subscriptions, &counts)).map(|(member, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(encode_assignment(&share))
        });
    Ok(assignments.collect())
}

fn assign_ranges(
    subscriptions: &[Vec<String>],
    partition_counts: &[(&str, usize)],
) -> Vec<AssignedPartitions> {
    let mut shares = vec![AssignedPartitions::new(); subscriptions.len()];
    for &(topic, count) in partition_counts {
        let subscribers: Vec<_> = (0..shares.len())
            .filter(|&member| subscriptions[member].iter().any(|name| name == topic))
            .collect();
        for (run, &member) in ranges(count, subscribers.len()).zip(&subscribers) {
            shares[member].insert(topic.into(), run.collect());
        }
    }
    shares
}

#[test]
fn each_partition_goes_to_one_subscriber_of_its_topic() {
    use chiplog_wire::assignment::parse_assignment;

    let subscriptions = [vec!["a".into()], vec!["a".into(), "b".into()], vec!["a".into()]];
    let shares = assign_ranges(&subscriptions, &[("a", 5), ("b", 1), ("c", 2)]);
    let shares: Vec<_> =
        shares.iter().map(|share| parse_assignment(&encode_assignment(share)).unwrap().0).collect();
    assert_eq!(format!("{shares:?}"), r#"[{"a": [0, 1]}, {"a": [2, 3], "b": [0]}, {"a": [4]}]"#);
}
