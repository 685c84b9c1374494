//! The replicas' periodic work: shrinking and expanding the ISR, and the other changes that they
//! propose by themselves. It visits only the replicas that have something to do.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chiplog_cluster::replica::{self, Rounds};
use chiplog_cluster::{Command, NodeId, PartitionId};
use chiplog_log::Offset;
use chiplog_log::internal::{LogDirs, PartitionLog};
use tokio::sync::broadcast;
use tokio::task::{JoinSet, coop};
use tokio::time::sleep;

use crate::api_error::is_already_logged;
use crate::disk::on_spare_thread;
use crate::metadata::{ChangeFeed, ControllerChannel};
use crate::settings::ClusterSettings;

/// A connection that falls behind by more rounds than this looks at all of its partitions.
const KEPT_ROUNDS: usize = 8;

/// Tells the connections which replicas a round has visited. Only their marks and positions can
/// have changed.
pub(crate) type Visits = broadcast::Sender<Arc<[PartitionId]>>;

pub(crate) struct ReplicaUpkeep {
    node: NodeId,
    dirs: LogDirs,
    controller: Arc<ControllerChannel>,
    pub visits: Visits,
}

/// What a round leaves to do.
#[derive(Default)]
struct Round {
    commands: Vec<Command>,
    trims: Vec<(PartitionLog, Offset)>,
    /// The offline replicas that have something to report.
    offline: BTreeSet<PartitionId>,
}

impl ReplicaUpkeep {
    pub fn new(node: NodeId, dirs: LogDirs, controller: Arc<ControllerChannel>) -> Self {
        Self { node, dirs, controller, visits: Visits::new(KEPT_ROUNDS) }
    }

    /// Makes a round when a replica is due, but at most one in each retry interval. It waits neither
    /// for a disk nor for the controller. What cannot be begun because the last such work is still
    /// running comes up in the next round.
    pub async fn run(&self, settings: &ClusterSettings, mut feed: ChangeFeed) {
        let (mut rounds, mut due) = (Rounds::default(), BTreeSet::new());
        let (mut proposing, mut trimming) = (JoinSet::new(), JoinSet::new());
        loop {
            if due.is_empty() {
                tokio::select! {
                    () = feed.changed() => {}
                    () = self.dirs.await_stirred() => {}
                    () = sleep(rounds.next_due(Instant::now()).unwrap_or(Duration::MAX)) => {}
                }
            }
            let changed = feed.advance().into_iter();
            due.extend(changed.filter(|&id| feed.topics.replicated(id).is_some()));
            due.append(&mut rounds.take_due(&self.dirs, Instant::now()));
            if due.is_empty() {
                continue;
            }
            let visited = Arc::from_iter(mem::take(&mut due));
            let Round { commands, trims, offline } =
                self.visit(&visited, &feed, settings, &mut rounds).await;
            due = offline;
            let _ = self.visits.send(visited);

            proposing.try_join_next();
            if proposing.is_empty() && !commands.is_empty() {
                let controller = self.controller.clone();
                proposing.spawn(async move { controller.propose(commands).await.is_ok() });
            }
            trimming.try_join_next();
            if trimming.is_empty() && !trims.is_empty() {
                trimming.spawn(on_spare_thread(move || follow_log_starts(&trims)));
            }
            sleep(settings.timing().retry_interval()).await;
        }
    }

    async fn visit(
        &self,
        due: &[PartitionId],
        ChangeFeed { topics, .. }: &ChangeFeed,
        settings: &ClusterSettings,
        rounds: &mut Rounds,
    ) -> Round {
        let (nodes, mut round) = (&topics.metadata.nodes, Round::default());
        for &id in due {
            coop::consume_budget().await;
            let change = match topics.replicated(id) {
                None => None,
                Some((placed, Ok(replica))) => {
                    let upkeep = replica.maintain(nodes, settings.tolerance, Instant::now());
                    rounds.record(id, &upkeep);
                    round
                        .trims
                        .extend(upkeep.new_start.map(|start| (replica.log().clone(), start)));
                    let report = || replica::report_unusable(self.node, placed, nodes, false);
                    if upkeep.is_hung { report() } else { upkeep.change }
                }
                Some((placed, Err(_))) => replica::report_unusable(self.node, placed, nodes, true)
                    .inspect(|_| _ = round.offline.insert(id)),
            };
            round.commands.extend(change.map(|change| Command::Change(id, change)));
        }
        round
    }
}

fn follow_log_starts(trims: &[(PartitionLog, Offset)]) {
    for ((log, _), trimmed) in trims.iter().zip(PartitionLog::trim_together(trims)) {
        if let Some(error) = trimmed.err().filter(|error| !is_already_logged(error)) {
            let name = log.name();
            tracing::warn!("{name} cannot delete the records that its leader has deleted: {error}");
        }
    }
}
