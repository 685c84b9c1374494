//! Keeping a node that is cut off from standing for election.
//!
//! openraft has no pre-vote, so such a node would raise its term again and again, and depose a good
//! leader when it returns. Here openraft may call an election only while a majority misses the leader.
//! That bears on when elections happen, never on who can win.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;

use super::{Node, Request};

impl Node {
    pub(super) async fn allow_elections(self: Arc<Self>) {
        while !self.is_single() {
            sleep(self.options.timing.session / 20).await;
            self.raft.runtime_config().elect(self.misses_leader() && self.majority_agrees().await);
        }
    }

    pub(super) fn misses_leader(&self) -> bool {
        let silence = match self.is_leader() {
            true => {
                self.raft.metrics().borrow().millis_since_quorum_ack.map_or(u128::MAX, u128::from)
            }
            false => self.last_append.lock().map_or(u128::MAX, |heard| heard.elapsed().as_millis()),
        };
        silence > (self.options.timing.session * 3 / 20).as_millis()
    }

    async fn majority_agrees(&self) -> bool {
        let nodes: BTreeSet<_> = self.voters().into_iter().map(|voter| voter.node).collect();
        let (request, patience) = (Request::MissesLeader, self.options.timing.session / 4);
        let others = nodes.iter().filter(|&&node| node != self.me.node);
        let answers: FuturesUnordered<_> =
            others.map(|&node| self.calls.call(node, &request, patience)).collect();
        let agreeing = answers.filter(|answer| std::future::ready(matches!(answer, Ok(true))));
        agreeing.take(nodes.len() / 2).count().await == nodes.len() / 2
    }
}
