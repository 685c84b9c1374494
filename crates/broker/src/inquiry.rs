//! What one node's console asks another node. `observe/` answers.
//!
//! These types are sent between nodes of different releases, so their serialised names are fixed.

#![allow(missing_docs, reason = "the fields are the parameters of the console's JSON")]

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// A user's principal, host and `allow.everyone.if.no.acl.found`, unless no ACL applies to that user.
pub(crate) type Rights = Option<(String, IpAddr, bool)>;

#[derive(Serialize, Deserialize)]
pub(crate) enum Inquiry {
    /// The groups that the node coordinates, as far as a user may see them.
    Groups(GroupSearch, Rights),
    /// The log start offsets and high watermarks of these partitions, as far as the node leads them.
    Ends(BTreeMap<String, BTreeSet<i32>>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct GroupSearch {
    /// The first group id that may be found.
    pub from: String,
    pub wanted: GroupFilter,
    /// The search ends with so many groups, or once they have so many offsets.
    pub groups: usize,
    pub offsets: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum GroupFilter {
    /// Only the group `from`.
    First,
    /// The groups that have this in their ids, in lower case.
    Containing(String),
    /// The groups with an offset in this partition, and only that offset.
    In(String, i32),
}

impl GroupFilter {
    /// Whether it asks for the offsets in this topic.
    pub fn has(&self, topic: &str) -> bool {
        !matches!(self, Self::In(only, _) if only != topic)
    }
}

/// What only one node knows, about itself or its files.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum NodeQuestion {
    /// Up to so many of the changes that it remembers.
    Changes(usize),
    Disk,
    /// The counters of a topic.
    Traffic(String),
    /// Its replicas of these partitions of a topic.
    Partitions(String, Vec<usize>),
    Replica(String, usize, ReplicaQuery),
}

/// A look into a replica's files.
#[derive(Clone, Serialize, Deserialize)]
pub enum ReplicaQuery {
    Segments(PageQuery),
    /// What only the bucket has.
    Spans(PageQuery),
    Batches(PageQuery),
    Records(PageQuery),
    Trace(TraceQuery),
    Search(SearchQuery),
}

/// A page begins at the offset `from` or at `time`, or it ends at the offset `before`.
#[derive(Clone, Serialize, Deserialize)]
pub struct PageQuery {
    pub from: Option<u64>,
    pub time: Option<i64>,
    pub before: Option<u64>,
    pub count: Option<usize>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TraceQuery {
    pub offset: Option<u64>,
    pub time: Option<i64>,
    pub bytes: Option<u32>,
}

/// One step of a search, which goes back from the offset `before`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchQuery {
    pub key: Option<String>,
    pub text: Option<String>,
    /// `NAME`, or `NAME=VALUE`.
    pub header: Option<String>,
    /// The earliest time, and the time after the latest.
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub before: Option<u64>,
    pub count: Option<usize>,
}
