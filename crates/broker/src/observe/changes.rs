//! The latest changes, from every node.

use std::cmp::Reverse;
use std::sync::Arc;

use chiplog_cluster::{NodeId, Nodes};
use futures_util::future::join_all;
use serde::Serialize;

use super::{PAGE, Page};
use crate::changes::{ChangeLog, LatestChanges, RecordedChange};
use crate::inter_broker::InterBrokerClient;

#[derive(Serialize)]
pub struct ChangePage {
    #[serde(flatten)]
    pub page: Page<RecordedChange>,
    /// The nodes that did not answer, whose changes are missing.
    pub silent: Vec<NodeId>,
}

pub(crate) struct ChangeFinder {
    pub node: NodeId,
    pub changes: Arc<ChangeLog>,
    pub brokers: Arc<InterBrokerClient>,
}

impl ChangeFinder {
    /// The newest first.
    pub(super) async fn page(&self, nodes: &Nodes, skip: usize) -> ChangePage {
        let count = skip.saturating_add(PAGE);
        let ask = async |&node| match node == self.node {
            true => (node, Some(self.changes.latest(count))),
            false => (node, self.brokers.latest_changes(node, count).await),
        };
        let (mut all, mut silent) = (LatestChanges::default(), Vec::new());
        for (node, answer) in join_all(nodes.0.keys().map(ask)).await {
            silent.extend(answer.is_none().then_some(node));
            let LatestChanges { newest, total } = answer.unwrap_or_default();
            all.newest.extend(newest);
            all.total += total;
        }
        all.newest.sort_by_key(|change| Reverse(change.time));
        let page = Page::of(all.newest.into_iter(), skip, |change| change);
        ChangePage { page: Page { total: all.total, ..page }, silent }
    }
}
