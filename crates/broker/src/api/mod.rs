//! The requests that the broker answers: one file for each family. `dispatch.rs` lists them.

mod acls;
mod call;
mod caller;
mod cluster;
mod configs;
mod coordinator;
mod dispatch;
mod features;
mod fetch;
mod groups;
mod hints;
mod log_dirs;
mod logs;
#[cfg(feature = "mirror")]
mod mirrors;
mod mutations;
mod nodes;
mod offsets;
mod own_requests;
mod produce;
mod quotas;
mod reassign;
mod restore;
mod share;
mod submit;
mod throttle_time;
mod topics;
mod transactions;
mod users;
mod versions;
mod why;

use std::collections::HashSet;
use std::hash::Hash;
use std::pin::Pin;

use chiplog_cluster::NodeId;
use chiplog_wire::messages::{BrokerId, TopicName};
use chiplog_wire::{Code, Replies};
use indexmap::{IndexMap, IndexSet};

pub(crate) use self::call::{Call, CallContext};
use self::call::{Guarded, Permit, PermittedTopics};
pub(crate) use self::caller::Caller;
pub(crate) use self::dispatch::{Dispatcher, HandlerServices};
pub(crate) use self::produce::PendingProduce;
use crate::limits::ReplyBacklog;

/// A request whose handler decodes it and pushes the reply itself.
pub(crate) struct RawCall<'a> {
    pub call: Call<'a>,
    pub replies: &'a mut Replies,
    /// What the unsent replies of all connections hold.
    pub backlog: &'a ReplyBacklog,
    /// Completes when the handler should stop waiting and answer with what it has.
    pub interrupt: Pin<&'a mut (dyn Future<Output = ()> + Send)>,
}

fn code_of<T>(outcome: &Result<T, Code>) -> i16 {
    outcome.as_ref().err().map_or(0, Code::code)
}

/// The partitions that a request names, each once, or a small request could demand a vast response.
fn by_topic(
    topics: impl Iterator<Item = (TopicName, Vec<i32>)>,
) -> IndexMap<TopicName, IndexSet<i32>> {
    let mut named = IndexMap::<_, IndexSet<_>>::new();
    topics.for_each(|(name, partitions)| named.entry(name).or_default().extend(partitions));
    named
}

/// The keys that come more than once.
fn repeated<K: Eq + Hash + Clone>(keys: impl IntoIterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.into_iter().filter(|key| !seen.insert(key.clone())).collect()
}

fn broker_ids<'a>(nodes: impl IntoIterator<Item = &'a NodeId>) -> Vec<BrokerId> {
    nodes.into_iter().map(|node| BrokerId(node.0)).collect()
}

fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}
