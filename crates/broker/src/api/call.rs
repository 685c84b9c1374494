//! What a handler is given, and the checks by which it gets at more.
//!
//! `dispatch.rs` gives each handler the services that it uses, each as a [`Guarded`]. That opens only
//! with a [`Permit`], and only this file makes permits. So a handler reaches topics, groups and the
//! controller only by naming the operation and the resource that its client needs a right to.

use std::sync::Arc;

use bytes::Bytes;
use chiplog_cluster::Nodes;
use chiplog_coordinator::{Effects, Groups, Transactions};
use chiplog_security::acl::{CLUSTER, Operation, ResourceType};
use chiplog_wire::fetch::TopicKey;
use chiplog_wire::{Code, Malformed, Request, RequestHead};
use uuid::Uuid;

use super::caller::Caller;
use super::throttle_time::ThrottleTime;
use crate::Settings;
use crate::api_error::ApiError;
use crate::auth::{AclSubject, Authorizer};
use crate::changes::{Author, Change, ChangeLog};
use crate::coordination::{GroupCoordinator, TransactionCoordinator};
use crate::disk::common_disk;
use crate::limits::{ConnectionLimiter, Turns};
use crate::metadata::{MetadataCache, PartitionSnapshot, TopicSnapshot, Topics};
use crate::meters::{BrokerMeters, Coded};
use crate::mirrors::MirrorService;
use crate::node::LocalNode;
use chiplog_wire::messages::TopicName;

/// What every request may use, whatever its client's rights.
pub(crate) struct CallContext {
    pub settings: Arc<Settings>,
    pub node: Arc<LocalNode>,
    pub authorizer: Arc<Authorizer>,
    pub changes: Arc<ChangeLog>,
    pub turns: Arc<Turns>,
    pub connections: Arc<ConnectionLimiter>,
    pub meters: Arc<BrokerMeters>,
}

/// One request of one client.
#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    context: &'a CallContext,
    pub caller: &'a Caller,
    pub head: RequestHead,
    /// For the record of changes. It is left empty in Produce, Fetch and the requests of members.
    pub(super) client_id: &'a str,
}

/// Proof that the client has passed a check.
#[derive(Clone, Copy)]
pub(super) struct Permit(());

/// A service that a handler may use once it has a [`Permit`].
pub(super) struct Guarded<'a, S>(&'a S);

impl<'a, S> Guarded<'a, S> {
    pub fn new(service: &'a S) -> Self {
        Self(service)
    }

    pub fn open(self, _: Permit) -> &'a S {
        self.0
    }
}

impl<S> Clone for Guarded<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Guarded<'_, S> {}

/// The checks. A refusal is logged as a client warning, and fails with its error code.
impl Call<'_> {
    pub(super) fn topic(self, operation: Operation, name: &str) -> Result<Permit, Code> {
        self.authorize(operation, ResourceType::Topic, name)
    }

    pub(super) fn group(self, operation: Operation, id: &str) -> Result<Permit, Code> {
        self.authorize(operation, ResourceType::Group, id)
    }

    pub(super) fn transaction(self, operation: Operation, id: &str) -> Result<Permit, Code> {
        self.authorize(operation, ResourceType::TransactionalId, id)
    }

    pub(super) fn cluster(self, operation: Operation) -> Result<Permit, Code> {
        self.authorize(operation, ResourceType::Cluster, CLUSTER)
    }

    /// For a right on the cluster that makes the `other` check needless.
    pub(super) fn cluster_or(
        self,
        operation: Operation,
        other: impl FnOnce() -> Result<Permit, Code>,
    ) -> Result<Permit, Code> {
        if self.may(operation, ResourceType::Cluster, CLUSTER) { Ok(Permit(())) } else { other() }
    }

    /// For a right on any one topic. A refusal is not logged.
    pub(super) fn some_topic(self, operation: Operation) -> Option<Permit> {
        let allows =
            |subject| self.context.authorizer.allows_some(subject, operation, ResourceType::Topic);
        self.caller.subject.as_deref().is_none_or(allows).then_some(Permit(()))
    }

    fn authorize(
        self,
        operation: Operation,
        kind: ResourceType,
        name: &str,
    ) -> Result<Permit, Code> {
        match &self.caller.subject {
            Some(subject) if !self.may(operation, kind, name) => {
                Err(subject.refuse(operation, kind, name))
            }
            _ => Ok(Permit(())),
        }
    }

    /// For leaving things out of an answer. It gives no permit, and a refusal is not logged.
    pub(super) fn may(self, operation: Operation, kind: ResourceType, name: &str) -> bool {
        let allows = |subject| self.context.authorizer.allows(subject, operation, kind, name);
        self.caller.subject.as_deref().is_none_or(allows)
    }

    /// If the client has `asked`, Kafka's bit for each operation that it may do.
    pub(super) fn operations(self, asked: bool, kind: ResourceType, name: &str) -> i32 {
        let allowed =
            kind.operations().iter().filter(|&&operation| self.may(operation, kind, name));
        match asked {
            false => i32::MIN,
            true if !self.may(Operation::Describe, kind, name) => 0,
            true => allowed.map(|&operation| 1 << operation as i32).sum(),
        }
    }
}

/// What needs no permit, because each item is checked by itself.
impl Call<'_> {
    /// The topics to which the client may do `operation`.
    pub(super) fn topics(
        self,
        metadata: Guarded<'_, MetadataCache>,
        operation: Operation,
    ) -> PermittedTopics {
        PermittedTopics {
            topics: metadata.0.load_full(),
            subject: self.caller.subject.clone(),
            operation,
        }
    }

    /// The same, but all topics if the client may do `on_cluster` to the cluster.
    pub(super) fn topics_or_all(
        self,
        metadata: Guarded<'_, MetadataCache>,
        operation: Operation,
        on_cluster: Operation,
    ) -> PermittedTopics {
        let mut topics = self.topics(metadata, operation);
        topics.subject.take_if(|_| self.may(on_cluster, ResourceType::Cluster, CLUSTER));
        topics
    }

    /// Whether a topic of this name is kept free for a mirror.
    pub(super) fn is_left_to_mirror(self, mirrors: Guarded<'_, MirrorService>, name: &str) -> bool {
        mirrors.0.claims(name)
    }

    /// What this node's shards `list`, as far as the client may describe those groups. If the answer
    /// is not complete, it comes with an error code.
    pub(super) async fn list_groups<T>(
        self,
        groups: Guarded<'_, GroupCoordinator>,
        list: impl Fn(&mut Groups, &mut Effects<'_>) -> Vec<T>,
        id: fn(&T) -> &str,
    ) -> (Vec<T>, i16) {
        let (mut all, error) = groups.0.shards.list(list).await;
        if !self.may(Operation::Describe, ResourceType::Cluster, CLUSTER) {
            all.retain(|item| self.may(Operation::Describe, ResourceType::Group, id(item)));
        }
        (all, error.map_or(0, |code| code.code()))
    }

    /// The same for transactional ids, for which no right on the cluster is enough.
    pub(super) async fn list_transactions<T>(
        self,
        transactions: Guarded<'_, TransactionCoordinator>,
        list: impl Fn(&mut Transactions, &mut Effects<'_>) -> Vec<T>,
        id: fn(&T) -> &str,
    ) -> (Vec<T>, i16) {
        let (mut all, error) = transactions.0.shards.list(list).await;
        all.retain(|item| self.may(Operation::Describe, ResourceType::TransactionalId, id(item)));
        (all, error.map_or(0, |code| code.code()))
    }
}

/// What needs no right.
impl<'a> Call<'a> {
    pub(super) fn new(context: &'a CallContext, caller: &'a Caller, head: RequestHead) -> Self {
        Self { context, caller, head, client_id: "" }
    }

    pub(super) fn with_client_id(self, client_id: &'a str) -> Self {
        Self { client_id, ..self }
    }

    pub(super) fn author(self) -> Author {
        Author::new(&self.caller.principal, self.caller.from, self.client_id)
    }

    pub(super) fn changes(self) -> &'a ChangeLog {
        &self.context.changes
    }

    /// Records a change that this request has made.
    pub(super) fn record(self, change: Change) {
        self.changes().record(&self.author(), change);
    }

    pub fn decode<R: Request>(self, frame: Bytes) -> Result<R, Malformed> {
        self.head.decode(frame, self.settings().limits.elements)
    }

    /// Counts the errors in the response.
    pub(super) fn count_errors(self, response: &impl Coded) {
        self.context.meters.count_errors(self.head.key, response);
    }

    /// The same, and it adds the time for which a quota holds the client back.
    pub(super) fn finish<R: Coded + ThrottleTime>(self, mut response: R) -> R {
        self.count_errors(&response);
        response.set_throttle_time(self.caller.quotas.throttle_time_ms());
        response
    }

    pub(super) fn meters(self) -> &'a BrokerMeters {
        &self.context.meters
    }

    pub(super) fn settings(self) -> &'a Settings {
        &self.context.settings
    }

    pub(super) fn connections(self) -> &'a ConnectionLimiter {
        &self.context.connections
    }

    pub(super) fn node(self) -> &'a Arc<LocalNode> {
        &self.context.node
    }

    pub(super) fn turns(self) -> &'a Turns {
        &self.context.turns
    }
}

/// A snapshot of the topics that shows only those to which a client may do one thing.
pub(super) struct PermittedTopics {
    topics: Arc<Topics>,
    subject: Option<Arc<AclSubject>>,
    operation: Operation,
}

impl PermittedTopics {
    /// The check comes first, so that a refusal does not tell whether the topic exists.
    pub fn named(&self, name: &str) -> Result<&Arc<TopicSnapshot>, ApiError> {
        self.check(name).and_then(|()| self.topics.named(name))
    }

    /// As in Kafka, an id is no secret to one who has it.
    pub fn with_id(&self, id: Uuid) -> Result<&Arc<TopicSnapshot>, ApiError> {
        let topic = self.topics.with_id(id)?;
        self.check(&topic.name).map(|()| topic)
    }

    pub fn with_key(&self, key: &TopicKey) -> Result<&Arc<TopicSnapshot>, ApiError> {
        match key {
            TopicKey::Name(name) => self.named(name),
            TopicKey::Id(id) => self.with_id(*id),
        }
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<&Arc<PartitionSnapshot>, ApiError> {
        self.named(topic)?.partition(index)
    }

    /// The disk of these partitions, if all that are open here have the same.
    pub fn disk_of<'a>(&self, asked: impl Iterator<Item = (&'a TopicName, i32)>) -> Option<usize> {
        let opened =
            |(name, index): (&TopicName, _)| self.partition(name, index).ok()?.opened()?.ok();
        common_disk(asked.filter_map(opened).map(|replica| replica.log()))
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<TopicSnapshot>> {
        self.topics.iter().filter(|topic| self.denied_subject(&topic.name).is_none())
    }

    pub fn nodes(&self) -> &Nodes {
        &self.topics.metadata.nodes
    }

    /// What an operator should know. Topics that this does not show are left out.
    pub fn warnings(&self) -> Vec<String> {
        self.topics.warnings(|name| self.denied_subject(name).is_none())
    }

    /// Whether any partition of the cluster has spans in the bucket.
    pub fn has_history(&self) -> bool {
        self.topics.metadata.has_history()
    }

    /// Whether both show the same snapshot of the metadata, ACLs included.
    pub fn is_same_snapshot(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.topics, &other.topics)
    }

    fn check(&self, name: &str) -> Result<(), ApiError> {
        self.denied_subject(name)
            .map_or(Ok(()), |s| Err(s.refuse(self.operation, ResourceType::Topic, name).into()))
    }

    fn denied_subject(&self, name: &str) -> Option<&AclSubject> {
        let acls = &self.topics.metadata.access.acls;
        self.subject
            .as_deref()
            .filter(|s| !acls.allow(&s.asker, self.operation, ResourceType::Topic, name))
    }
}
