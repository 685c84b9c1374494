//! All that a handler is given. The node is private to this file, so a handler gets at topics, groups
//! and commands only by naming the right that its client needs for them.

use std::sync::Arc;

use bytes::Bytes;
use chiplog_cluster::{Lease, NodeId, Nodes};
use chiplog_coordinator::Effects;
use chiplog_security::rules::{CLUSTER, Kind, Operation};
use chiplog_wire::{Code, Malformed, Request, RequestHead};
use uuid::Uuid;

use super::caller::Subject;
use super::{Caller, Sessions, Setbacks};
use crate::Settings;
use crate::coordination::Kept;
use crate::failure::Failure;
use crate::limits::Turns;
use crate::meters::Coded;
use crate::node::Node;
use crate::topics::{Partition, Topic, Topics};

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    node: &'a Arc<Node>,
    pub caller: &'a Caller,
    pub head: RequestHead,
}

/// The node, or the code of the refusal.
pub(super) type Permit<'a> = Result<&'a Arc<Node>, Code>;

/// The checks.
impl<'a> Call<'a> {
    pub(super) fn topic(self, operation: Operation, name: &str) -> Permit<'a> {
        self.permit(operation, Kind::Topic, name)
    }

    pub(super) fn group(self, operation: Operation, id: &str) -> Permit<'a> {
        self.permit(operation, Kind::Group, id)
    }

    pub(super) fn transaction(self, operation: Operation, id: &str) -> Permit<'a> {
        self.permit(operation, Kind::TransactionalId, id)
    }

    pub(super) fn cluster(self, operation: Operation) -> Permit<'a> {
        self.permit(operation, Kind::Cluster, CLUSTER)
    }

    /// For a right on the cluster that makes `other` needless.
    pub(super) fn cluster_or(
        self,
        operation: Operation,
        other: impl FnOnce() -> Permit<'a>,
    ) -> Permit<'a> {
        if self.may(operation, Kind::Cluster, CLUSTER) { Ok(self.node) } else { other() }
    }

    /// For a right on whichever topic.
    pub(super) fn some_topic(self, operation: Operation) -> Option<&'a Arc<Node>> {
        let allow = |s: &Arc<Subject>| {
            self.node.topics.load().metadata.access.rules.allow_some(
                &s.asker,
                operation,
                Kind::Topic,
            )
        };
        self.caller.subject.as_ref().is_none_or(allow).then_some(self.node)
    }

    fn permit(self, operation: Operation, kind: Kind, name: &str) -> Permit<'a> {
        match &self.caller.subject {
            Some(subject) if !self.may(operation, kind, name) => {
                Err(subject.refuse(operation, kind, name))
            }
            _ => Ok(self.node),
        }
    }

    /// For leaving things out. It gives nothing, and nobody is told of a no.
    pub(super) fn may(self, operation: Operation, kind: Kind, name: &str) -> bool {
        let allow = |s: &Arc<Subject>| {
            self.node.topics.load().metadata.access.rules.allow(&s.asker, operation, kind, name)
        };
        self.caller.subject.as_ref().is_none_or(allow)
    }

    /// The topics, for doing this to them.
    pub(super) fn topics(self, operation: Operation) -> Permitted {
        Permitted {
            topics: self.node.topics.load_full(),
            subject: self.caller.subject.clone(),
            operation,
        }
    }

    /// The same, unless a right on the `cluster` stands for all of them.
    pub(super) fn topics_or_all(self, operation: Operation, cluster: Operation) -> Permitted {
        let mut topics = self.topics(operation);
        topics.subject.take_if(|_| self.may(cluster, Kind::Cluster, CLUSTER));
        topics
    }

    /// What this node's shards `list`, as far as the client may describe it. If the answer is not
    /// complete, it comes with an error code.
    pub(super) async fn list<S: Kept, T>(
        self,
        list: impl Fn(&mut S, &mut Effects<'_>) -> Vec<T>,
        kind: Kind,
        name: fn(&T) -> &str,
    ) -> (Vec<T>, i16) {
        let (mut all, mut error) = (Vec::new(), 0);
        for slot in self.node.slots::<S>() {
            match slot.call(self.node, &list).await {
                Ok(listed) => all.extend(listed),
                Err(Code::NotCoordinator) if self.lease().holds() => {}
                Err(code) => error = code.code(),
            }
        }
        if kind != Kind::Group || !self.may(Operation::Describe, Kind::Cluster, CLUSTER) {
            all.retain(|item| self.may(Operation::Describe, kind, name(item)));
        }
        (all, error)
    }

    /// If the client has `asked`, Kafka's bit for each operation that it may do.
    pub(super) fn operations(self, asked: bool, kind: Kind, name: &str) -> i32 {
        let allowed =
            kind.operations().iter().filter(|&&operation| self.may(operation, kind, name));
        match asked {
            false => i32::MIN,
            true if !self.may(Operation::Describe, kind, name) => 0,
            true => allowed.map(|&operation| 1 << operation as i32).sum(),
        }
    }
}

/// What needs no right.
impl<'a> Call<'a> {
    pub fn new(node: &'a Arc<Node>, caller: &'a Caller, head: RequestHead) -> Self {
        Self { node, caller, head }
    }

    pub fn decode<R: Request>(self, frame: Bytes) -> Result<R, Malformed> {
        self.head.decode(frame, self.settings().bounds.elements)
    }

    /// Tells the meters of the errors in its response, and passes that on.
    pub(super) fn count_errors<R: Coded>(self, response: &R) -> &R {
        self.node.meters.count_errors(self.head.key, response);
        response
    }

    pub(super) fn settings(self) -> &'a Settings {
        &self.node.settings
    }

    pub(super) fn node_id(self) -> NodeId {
        self.node.id
    }

    pub(super) fn cluster_id(self) -> String {
        self.node.store.cluster_id()
    }

    pub(super) fn lease(self) -> &'a Arc<Lease> {
        self.node.member.lease()
    }

    pub(super) fn takes_writes(self) -> bool {
        self.node.takes_writes()
    }

    pub(super) fn turns(self) -> &'a Turns {
        &self.node.turns
    }

    pub(super) fn sessions(self) -> &'a Sessions {
        &self.node.sessions
    }

    pub(super) fn setbacks(self) -> &'a Setbacks {
        &self.node.setbacks
    }
}

/// A snapshot of the topics that shows only those to which a client may do one thing.
pub(super) struct Permitted {
    topics: Arc<Topics>,
    subject: Option<Arc<Subject>>,
    operation: Operation,
}

impl Permitted {
    /// The check comes first, so that a refusal does not tell whether the topic exists.
    pub fn named(&self, name: &str) -> Result<&Arc<Topic>, Failure> {
        self.check(name).and_then(|()| self.topics.named(name))
    }

    /// As in Kafka, an id is no secret to one who has it.
    pub fn with_id(&self, id: Uuid) -> Result<&Arc<Topic>, Failure> {
        let topic = self.topics.with_id(id)?;
        self.check(&topic.name).map(|()| topic)
    }

    pub fn partition(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, Failure> {
        self.named(topic)?.partition(index)
    }

    /// In order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.iter().filter(|topic| self.refuser(&topic.name).is_none())
    }

    pub fn nodes(&self) -> &Nodes {
        &self.topics.metadata.nodes
    }

    fn check(&self, name: &str) -> Result<(), Failure> {
        self.refuser(name)
            .map_or(Ok(()), |s| Err(s.refuse(self.operation, Kind::Topic, name).into()))
    }

    fn refuser(&self, name: &str) -> Option<&Subject> {
        let rules = &self.topics.metadata.access.rules;
        self.subject
            .as_deref()
            .filter(|s| !rules.allow(&s.asker, self.operation, Kind::Topic, name))
    }
}
