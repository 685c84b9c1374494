//! What consumers tell each other through a classic group, and the range assignor. Later versions
//! of both messages only add to their ends.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::fields::{Fields, Unreadable, Writer};

/// The protocol type of a group whose members are consumers.
pub const CONSUMER: &str = "consumer";
/// Neither message has a compact version.
const NEVER: i16 = i16::MAX;

/// Partitions, by topic.
pub type Share = BTreeMap<String, Vec<i32>>;

/// What a consumer says of itself when it joins.
#[derive(Clone, Debug, Default)]
pub struct Subscription {
    /// The topics that it wants to read.
    pub topics: Vec<String>,
    /// The partitions that it still reads.
    pub owned: Share,
    /// Where it runs.
    pub rack: Option<String>,
}

impl Subscription {
    /// Version 0, which has only the topics.
    pub fn encode(topic: &str) -> Bytes {
        Writer::versioned(0, NEVER).array([topic], Writer::text).null().finish().into()
    }

    /// Reads only the topics, which is all that some clients get right.
    pub fn topics(bytes: &[u8]) -> Result<Vec<String>, Unreadable> {
        Fields::versioned(bytes, NEVER)?.1.array(Fields::text)
    }

    /// Reads any version.
    pub fn parse(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (version, mut fields) = Fields::versioned(bytes, NEVER)?;
        let (topics, _user_data) = (fields.array(Fields::text)?, fields.bytes()?);
        let owned = if version >= 1 { read_share(&mut fields)? } else { Share::new() };
        let rack = if version >= 3 {
            fields.get::<i32>().and_then(|_| fields.nullable_text())?
        } else {
            None
        };
        Ok(Self { topics, owned, rack })
    }
}

/// Version 0 of an assignment, with no user data.
pub fn encode_share(share: &Share) -> Bytes {
    let entry = |out: Writer, (topic, partitions): (&String, &Vec<i32>)| {
        out.text(topic).array(partitions.iter().copied(), Writer::put)
    };
    Writer::versioned(0, NEVER).array(share, entry).null().finish().into()
}

/// An assignment's partitions, and whether its assignor sent anything with them.
pub fn parse_share(bytes: &[u8]) -> Result<(Share, bool), Unreadable> {
    let (_, mut fields) = Fields::versioned(bytes, NEVER)?;
    Ok((read_share(&mut fields)?, fields.bytes().is_ok_and(|data| !data.is_empty())))
}

fn read_share(fields: &mut Fields<'_>) -> Result<Share, Unreadable> {
    fields.array(|entry| Ok((entry.text()?, entry.array(Fields::get)?)))
}

/// Cuts a topic into one run of partitions for each subscriber. The first get the longer runs.
pub fn ranges(partitions: usize, subscribers: usize) -> impl Iterator<Item = Range<i32>> {
    let start = move |served: usize| {
        (served * (partitions / subscribers) + served.min(partitions % subscribers)) as i32
    };
    (0..subscribers).map(move |served| start(served)..start(served + 1))
}

pub(crate) fn assign_ranges(
    subscriptions: &[Vec<String>],
    partition_counts: &[(&str, usize)],
) -> Vec<Share> {
    let mut shares = vec![Share::new(); subscriptions.len()];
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
    let subscriptions = [vec!["a".into()], vec!["a".into(), "b".into()], vec!["a".into()]];
    let shares = assign_ranges(&subscriptions, &[("a", 5), ("b", 1), ("c", 2)]);
    let shares: Vec<_> =
        shares.iter().map(|share| parse_share(&encode_share(share)).unwrap().0).collect();
    assert_eq!(format!("{shares:?}"), r#"[{"a": [0, 1]}, {"a": [2, 3], "b": [0]}, {"a": [4]}]"#);
}
