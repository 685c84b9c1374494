//! Choosing which nodes vote. No I/O and no clock.

use std::collections::BTreeSet;

use crate::Voter;

/// A member of the consensus, as the controller sees it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Member<'a> {
    pub id: Voter,
    pub rack: Option<&'a str>,
    pub votes: bool,
    pub health: Health,
}

/// Ordered from the best voter to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Health {
    /// It leads the consensus, and so must keep its vote.
    Leading,
    /// It is unfenced, and has nearly all entries.
    Fit,
    /// It is starting, behind or silent, and may well come back.
    Doubtful,
    /// It has shut down, or has been fenced for long.
    Lost,
    /// The cluster no longer has its node.
    Removed,
}

/// How many of so many nodes vote. A fourth voter would not let the cluster outlive more failures,
/// and each one beyond five makes every change slower.
pub(super) fn voter_count(nodes: usize) -> usize {
    match nodes {
        ..=3 => nodes,
        4 => 3,
        _ => 5,
    }
}

/// The next set of voters, if it should differ from the present one.
pub(super) fn next_voters(mut members: Vec<Member<'_>>) -> Option<BTreeSet<Voter>> {
    let present = BTreeSet::from_iter(members.iter().filter(|m| m.votes).map(|m| m.id));
    members.retain(|member| member.health != Health::Removed);
    members.sort_by_key(|member| (member.health, member.id));
    let wanted = voter_count(BTreeSet::from_iter(members.iter().map(|m| m.id.node)).len());
    let (mut voters, mut fit): (Vec<_>, Vec<_>) = members.into_iter().partition(|m| m.votes);
    fit.retain(|observer| observer.health == Health::Fit);

    if voters.len() > wanted {
        // With a voter that is away, the smaller set would outlive one failure less.
        if voters[wanted - 1].health <= Health::Fit {
            (wanted..voters.len()).for_each(|_| _ = demote(&mut voters));
        }
    } else if voters.len() < wanted {
        (voters.len()..wanted).for_each(|_| _ = promote(&mut voters, &mut fit));
    } else if !fit.is_empty() {
        let mut swapped = voters.clone();
        if let Some((old, new)) = demote(&mut swapped).zip(promote(&mut swapped, &mut fit)) {
            let evens_racks = votes_beside(&new, &swapped) < votes_beside(&old, &voters);
            if old.health == Health::Lost || (old.health == Health::Fit && evens_racks) {
                voters = swapped;
            }
        }
    }
    let next = BTreeSet::from_iter(voters.iter().map(|voter| voter.id));
    (next != present && !next.is_empty()).then_some(next)
}

fn votes_beside(member: &Member<'_>, voters: &[Member<'_>]) -> usize {
    voters.iter().filter(|voter| voter.rack == member.rack).count()
}

/// Takes the vote of the least healthy voter, and among equals of one in the rack that has most.
fn demote<'a>(voters: &mut Vec<Member<'a>>) -> Option<Member<'a>> {
    let rank = |&place: &usize| (voters[place].health, votes_beside(&voters[place], voters));
    (0..voters.len()).max_by_key(rank).map(|place| voters.remove(place))
}

/// Gives a vote to the observer whose rack has fewest.
fn promote<'a>(voters: &mut Vec<Member<'a>>, fit: &mut Vec<Member<'a>>) -> Option<Member<'a>> {
    let best = (0..fit.len()).min_by_key(|&place| votes_beside(&fit[place], voters))?;
    Some(fit.remove(best)).inspect(|&new| voters.push(new))
}

#[test]
fn three_or_five_vote_and_a_lost_voter_gives_way_to_a_fit_observer() {
    // A letter for each node: the first of its health, in capitals if it votes. X is removed.
    // The nodes' racks may follow after a space.
    let next = |nodes: &str| {
        let (nodes, racks) = nodes.split_once(' ').unwrap_or((nodes, ""));
        let member = |(node, letter): (u64, char)| {
            let health = match letter.to_ascii_lowercase() {
                'c' => Health::Leading,
                'f' => Health::Fit,
                'd' => Health::Doubtful,
                'l' => Health::Lost,
                _ => Health::Removed,
            };
            Member {
                id: node.into(),
                rack: racks.get(node as usize..=node as usize),
                votes: letter.is_uppercase(),
                health,
            }
        };
        let voters = next_voters((0..).zip(nodes.chars()).map(member).collect())?;
        Some(String::from_iter(voters.iter().map(|voter| voter.node.to_string())))
    };
    for (nodes, voters) in [
        ("CFL", None),
        ("CFDf", None),
        ("CFLd", None),
        ("CFLf", Some("013")),
        ("FFFC", Some("013")),
        ("CFDD", None),
        ("FFFFFFC", Some("01236")),
        ("LFFDFFC", Some("12456")),
        ("CFFff", Some("01234")),
        ("CLLFFdff", Some("01346")),
        ("CFFFX", Some("012")),
        ("CFXf", Some("013")),
        ("CFX", Some("01")),
        ("X", None),
        ("CFFf aabc", Some("023")),
        ("CFfF aabc", Some("023")),
        ("CfFF aabc", None),
        ("FFFC abaa", Some("013")),
        ("CFFFFf aabbcc", None),
        ("CFFFFff aaabbcc", Some("01345")),
        ("CFFDFff aaabbcc", None),
        ("CFFffff aaaabbc", Some("01246")),
        ("CFFFLff aabbcac", Some("01236")),
    ] {
        assert_eq!(next(nodes).as_deref(), voters, "{nodes}");
    }
}
