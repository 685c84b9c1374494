//! A follower's end of its connection to one leader.

use std::collections::HashMap;
use std::error::Error;
use std::sync::Arc;

use bytes::{BufMut, Bytes, BytesMut};
use chiplog_cluster::peers::Purpose;
use chiplog_cluster::replica::{Delivery, News, Position, Received};
use chiplog_cluster::{NodeId, PartitionId, Replica, Run};
use chiplog_log::End;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Pulse;
use crate::disk::on_disk_thread;
use crate::failure::is_announced;
use crate::node::Node;
use crate::topics::Topics;

/// So many connections fail in the time that it takes to notice that a node is away.
const QUIET_FAILURES: u64 = 20;

struct Line {
    leader: NodeId,
    followed: HashMap<PartitionId, Followed>,
    /// Each completes when what was appended to a partition is committed.
    commits: FuturesUnordered<BoxFuture<'static, PartitionId>>,
    unsent: BytesMut,
}

struct Followed {
    replica: Arc<Replica>,
    epoch: i32,
    told: Option<Position>,
    awaits_commit: bool,
    /// Why the last delivery could not be stored. The next beat fetches it again.
    failure: Option<String>,
    is_fetching: bool,
}

/// Follows `leader` in whatever it leads, and connects again whenever that ends.
pub(super) async fn run(node: Arc<Node>, leader: NodeId) {
    let (mut changes, pause) = (node.changes(), node.settings.cluster.timing().beat() / 2);
    let mut failures = 0;
    loop {
        let topics = node.topics.load_full();
        let is_needed = topics.shared().any(|(_, placed, _)| placed.leader == Some(leader));
        let Some(run) = topics.metadata.nodes.run_of(node.id).filter(|_| is_needed) else {
            let Ok(()) = changes.changed().await else { return };
            continue;
        };
        drop(topics);
        let (followed, commits, unsent) = Default::default();
        let mut line = Line { leader, followed, commits, unsent };
        let ended = line.run(&node, run, &mut changes).await;
        let is_in_vain =
            line.followed.is_empty() && node.topics.load().metadata.nodes.is_live(leader);
        failures = if is_in_vain { failures + 1 } else { 0 };
        if let Some(error) = ended.err().filter(|_| failures == QUIET_FAILURES) {
            tracing::warn!(
                "cannot reach node {leader}, which is up and leads for this one: {error}"
            );
        }
        let _ = timeout(pause, changes.changed()).await;
    }
}

impl Line {
    async fn run(
        &mut self,
        node: &Node,
        run: Run,
        changes: &mut watch::Receiver<()>,
    ) -> Result<(), Box<dyn Error + Send + Sync>> {
        let timing = node.settings.cluster.timing();
        let (stream, _) = node.member.peers().connect(self.leader, Purpose::Follow(run)).await?;
        let ((mut reader, mut writer), mut frames) = (tokio::io::split(stream), super::frames());
        let (mut pulse, mut is_flushed) = (Pulse::new(timing), true);
        self.review(&node.topics.load());
        loop {
            while let Some(frame) = pulse.take(&mut frames)? {
                self.receive(Delivery::parse(frame)?).await;
            }
            while let Some(Some(id)) = self.commits.next().now_or_never() {
                self.committed(id);
            }
            is_flushed &= self.unsent.is_empty();
            // It never waits to write without reading too, since the leader does.
            tokio::select! {
                biased;
                beat = pulse.beat() => {
                    beat?;
                    self.unsent.put_u32(0);
                    let ids: Vec<_> = self.followed.keys().copied().collect();
                    ids.into_iter().for_each(|id| self.speak(id));
                }
                changed = changes.changed() => {
                    let topics = changed.map(|()| node.topics.load())?;
                    if topics.metadata.nodes.run_of(node.id) != Some(run) {
                        return Ok(());
                    }
                    self.review(&topics);
                }
                sent = send(&mut writer, &mut self.unsent), if !is_flushed => is_flushed = sent.map(|()| true)?,
                open = frames.receive(&mut reader) => { if !open? { return Ok(()) } }
                Some(id) = self.commits.next() => { self.committed(id) }
            }
        }
    }

    /// Begins to fetch each partition that is new, or is in a new epoch.
    fn review(&mut self, topics: &Topics) {
        let mut before = std::mem::take(&mut self.followed);
        for (id, placed, replica) in topics.shared() {
            let Some(replica) = replica.ok().filter(|_| placed.leader == Some(self.leader)) else {
                continue;
            };
            let is_same =
                |f: &Followed| f.epoch == placed.epoch && Arc::ptr_eq(&f.replica, replica);
            let followed = before.remove(&id).filter(is_same).unwrap_or_else(|| Followed {
                replica: replica.clone(),
                epoch: placed.epoch,
                told: None,
                awaits_commit: false,
                failure: None,
                is_fetching: false,
            });
            let is_new = followed.told.is_none();
            self.followed.insert(id, followed);
            if is_new {
                self.speak(id);
            }
        }
    }

    /// Fetches, unless a fetch is standing. Then it reports, if there is anything new.
    fn speak(&mut self, id: PartitionId) {
        let Some(followed) = self.followed.get_mut(&id) else { return };
        let Some(position) = followed.replica.position(self.leader, !followed.is_fetching) else {
            return;
        };
        let report = Position { wants_more: false, ..position };
        if followed.told.replace(report) != Some(position) {
            self.unsent.put_u32(Position::SIZE as u32);
            position.put(&mut self.unsent);
        }
        followed.is_fetching = true;
        if position.committed < position.tip.end
            && !std::mem::replace(&mut followed.awaits_commit, true)
        {
            let commit = followed.replica.log().reach(End::Committed, position.committed.next());
            self.commits.push(commit.map(move |_| id).boxed());
        }
    }

    fn committed(&mut self, id: PartitionId) {
        self.followed.entry(id).and_modify(|followed| followed.awaits_commit = false);
        self.speak(id);
    }

    async fn receive(&mut self, delivery: Delivery<Bytes>) {
        let id = delivery.partition;
        let Some(followed) = self.followed.get_mut(&id) else { return };
        let received = if delivery.news == News::Agrees {
            followed.replica.receive(&delivery)
        } else {
            let replica = followed.replica.clone();
            on_disk_thread(move || replica.receive(&delivery)).await
        };
        match received {
            Ok(Received::Nothing) => {}
            Ok(Received::Progress) => {
                (followed.is_fetching, followed.failure) = (false, None);
                self.speak(id);
            }
            Err(error) => {
                let (name, failure) = (followed.replica.log().name(), Some(error.to_string()));
                if failure != followed.failure && !is_announced(&error) {
                    tracing::warn!("{name} cannot take what node {} sent: {error}", self.leader);
                }
                (followed.is_fetching, followed.failure) = (false, failure);
            }
        }
    }
}

/// Safe to cancel.
async fn send(to: &mut (impl AsyncWrite + Unpin), bytes: &mut BytesMut) -> std::io::Result<()> {
    to.write_all_buf(bytes).await?;
    to.flush().await
}
