//! What the console may know of a broker. It changes nothing.
//!
//! A [`View`] is one user's, and shows what Kafka's requests would show that user. `docs/console.md`
//! lists the rights.

#![allow(missing_docs, reason = "the fields become the console's JSON, under the same names")]

mod alarms;
mod entry;
mod groups;
mod inquiry;
mod metrics;
mod overview;
mod topics;

use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Weak};

use chiplog_security::rules::{ANONYMOUS, Asker, Kind, Operation};
use serde::Serialize;
use tokio::task::JoinSet;

pub use self::entry::{Identity, Tls};
pub use self::groups::{GroupDetail, GroupFacts, GroupPage, Lag};
pub(crate) use self::inquiry::Inquiry;
pub use self::metrics::{Metrics, Totals};
pub use self::overview::Overview;
pub use self::topics::{Fault, PartitionFacts, TopicDetail, TopicFacts};
use crate::Starting;
use crate::node::Node;
use crate::settings::Listener;
use crate::topics::Topics;

/// The most items in a page of any listing.
const PAGE: usize = 50;

/// A way to look at a broker, which does not keep it running.
#[derive(Clone)]
pub struct Observer {
    node: Weak<Node>,
    listeners: Vec<Arc<Listener>>,
}

/// Why something is not shown.
#[derive(Debug, thiserror::Error)]
pub enum Unseen {
    #[error("{0}")]
    Unready(&'static str),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Missing(String),
}

/// What one user sees at one moment.
#[derive(Clone)]
pub struct View {
    node: Arc<Node>,
    topics: Arc<Topics>,
    /// Set if the access rules bind the user.
    asker: Option<Asker>,
}

#[derive(Serialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub skipped: usize,
    pub total: usize,
    pub size: usize,
}

impl Observer {
    pub(crate) fn new(node: &Arc<Node>, listeners: Vec<Arc<Listener>>) -> Self {
        Self { node: Arc::downgrade(node), listeners }
    }

    pub fn of(starting: &Starting) -> Self {
        starting.observer.clone()
    }

    /// Fails unless clients are served.
    pub fn readiness(&self) -> Result<(), Unseen> {
        readiness(&*self.node()?)
    }

    /// For a user, or else for a client that has not said who it is.
    pub fn view(&self, user: Option<&str>, from: IpAddr) -> Result<View, Unseen> {
        let node = self.node()?;
        let principal = user.map_or(ANONYMOUS.into(), |user| format!("User:{user}"));
        let asker = node.settings.security.asker(&principal, from.to_canonical());
        Ok(View::new(node, asker))
    }

    fn node(&self) -> Result<Arc<Node>, Unseen> {
        self.node.upgrade().ok_or(Unseen::Unready("the broker has stopped"))
    }
}

fn readiness(node: &Node) -> Result<(), Unseen> {
    Err(Unseen::Unready(match node.serving.get() {
        None => "this node is starting, or waits for the others",
        Some(_) if !node.takes_writes() => "this node is stopping",
        Some(_) if !node.member.lease().holds() => "this node is cut off from its cluster",
        Some(_) if node.store.failure().is_some() => "this node's journal is gone, or has failed",
        Some(_) => return Ok(()),
    }))
}

impl fmt::Debug for Observer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Observer")
    }
}

impl View {
    fn new(node: Arc<Node>, asker: Option<Asker>) -> Self {
        Self { topics: node.topics.load_full(), node, asker }
    }

    fn may(&self, operation: Operation, kind: Kind, name: &str) -> bool {
        let rules = &self.topics.metadata.access.rules;
        self.asker.as_ref().is_none_or(|asker| rules.allow(asker, operation, kind, name))
    }

    fn check(&self, operation: Operation, kind: Kind, name: &str) -> Result<(), Unseen> {
        match &self.asker {
            Some(Asker { principal, .. }) if !self.may(operation, kind, name) => {
                Err(Unseen::Denied(format!("{principal} may not {operation} {kind} {name}")))
            }
            _ => Ok(()),
        }
    }

    /// Shards and the connections to peers belong to those. The work ends if its caller gives up.
    async fn on_network_threads<F>(&self, work: impl FnOnce(Self) -> F) -> Result<F::Output, Unseen>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        readiness(&self.node)?;
        let mut task = JoinSet::new();
        self.node.serving.get().map(|threads| task.spawn_on(work(self.clone()), threads));
        task.join_next().await.and_then(Result::ok).ok_or(Unseen::Unready("this node is stopping"))
    }
}

impl<T> Page<T> {
    /// Only the items that are in it get described.
    fn of<I>(all: impl Iterator<Item = I>, skip: usize, mut describe: impl FnMut(I) -> T) -> Self {
        let mut page = Self { items: Vec::new(), skipped: skip, total: 0, size: PAGE };
        for item in all {
            if page.total >= skip && page.items.len() < PAGE {
                page.items.push(describe(item));
            }
            page.total += 1;
        }
        page
    }
}
