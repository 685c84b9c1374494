//! What the requests to a group carry, and how they are refused.

use std::time::Duration;

use chiplog_wire::messages::JoinGroupRequest;

use super::ledger::OffsetAndMetadata;
use crate::Incarnation;

/// Who sent a request.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "as in the request's header")]
pub struct Sender<'a> {
    pub version: i16,
    pub client_id: &'a str,
    pub host: &'a str,
    /// Whether the sender is authorized to describe the topic with this name.
    pub sees: &'a (dyn Fn(&str) -> bool + Sync),
}

/// A JoinGroup request, and who sent it.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Joiner<'a> {
    pub request: &'a JoinGroupRequest,
    pub sender: Sender<'a>,
}

/// One partition of an OffsetCommit.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "as in the request")]
pub struct Commit<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub position: OffsetAndMetadata,
}

/// Who commits offsets. A client outside the group has no ids, and generation -1.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "as in the request")]
pub struct OffsetCommitter<'a> {
    pub group: &'a str,
    pub member: &'a str,
    pub instance: Option<&'a str>,
    /// In a consumer group, the member's epoch.
    pub generation: i32,
    /// Whether the request's version allows `generation` to be a member epoch.
    pub knows_epochs: bool,
    /// Old clients may say how long their offsets are kept.
    pub retention: Option<Duration>,
    /// The producer in whose transaction the offsets are committed.
    pub writer: Option<Incarnation>,
}
