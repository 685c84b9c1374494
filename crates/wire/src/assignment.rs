//! What consumers tell each other through a classic group, and how the range assignor divides
//! a topic. Later versions of both messages only add to their ends.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::fields::{FieldWriter, Fields, UnreadableFields};

/// The protocol type of a group whose members are consumers.
pub const CONSUMER: &str = "consumer";
/// The protocol type and the group type of a share group.
pub const SHARE: &str = "share";
/// Neither message has a compact version.
const NEVER: i16 = i16::MAX;

/// Partitions, by topic.
pub type AssignedPartitions = BTreeMap<String, Vec<i32>>;

/// What a consumer says of itself when it joins.
#[derive(Clone, Debug, Default)]
pub struct Subscription {
    /// The topics that it wants to read.
    pub topics: Vec<String>,
    /// The partitions that it still reads.
    pub owned: AssignedPartitions,
    /// Where it runs.
    pub rack: Option<String>,
}

impl Subscription {
    /// Version 0, which has only the topics.
    pub fn encode(topic: &str) -> Bytes {
        FieldWriter::versioned(0, NEVER).array([topic], FieldWriter::text).null().finish().into()
    }

    /// Reads only the topics, which is all that some clients get right.
    pub fn topics(bytes: &[u8]) -> Result<Vec<String>, UnreadableFields> {
        Fields::versioned(bytes, NEVER)?.1.array(Fields::text)
    }

    /// Reads any version.
    pub fn parse(bytes: &[u8]) -> Result<Self, UnreadableFields> {
        let (version, mut fields) = Fields::versioned(bytes, NEVER)?;
        let (topics, _user_data) = (fields.array(Fields::text)?, fields.bytes()?);
        let owned =
            if version >= 1 { read_partitions(&mut fields)? } else { AssignedPartitions::new() };
        let rack = if version >= 3 {
            fields.get::<i32>().and_then(|_| fields.nullable_text())?
        } else {
            None
        };
        Ok(Self { topics, owned, rack })
    }
}

/// Version 0 of an assignment, with no user data.
pub fn encode_assignment(partitions: &AssignedPartitions) -> Bytes {
    let entry = |out: FieldWriter, (topic, indexes): (&String, &Vec<i32>)| {
        out.text(topic).array(indexes.iter().copied(), FieldWriter::put)
    };
    FieldWriter::versioned(0, NEVER).array(partitions, entry).null().finish().into()
}

/// An assignment's partitions, and whether its assignor sent anything with them.
pub fn parse_assignment(bytes: &[u8]) -> Result<(AssignedPartitions, bool), UnreadableFields> {
    let (_, mut fields) = Fields::versioned(bytes, NEVER)?;
    Ok((read_partitions(&mut fields)?, fields.bytes().is_ok_and(|data| !data.is_empty())))
}

fn read_partitions(fields: &mut Fields<'_>) -> Result<AssignedPartitions, UnreadableFields> {
    fields.array(|entry| Ok((entry.text()?, entry.array(Fields::get)?)))
}

/// Cuts a topic into one run of partitions for each subscriber. The first get the longer runs.
pub fn ranges(partitions: usize, subscribers: usize) -> impl Iterator<Item = Range<i32>> {
    let start = move |served: usize| {
        (served * (partitions / subscribers) + served.min(partitions % subscribers)) as i32
    };
    (0..subscribers).map(move |served| start(served)..start(served + 1))
}
