//! The upkeep of a node that has several data directories: watching their disks, and moving logs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Command, NodeId, PartitionChange, PartitionId};
use chiplog_log::internal::{LogDirs, MoveStep};
use tokio::time::{Instant, sleep};

use crate::disk::{on_spare_thread, replace_lost_threads};
use crate::metadata::{ControllerChannel, MetadataCache};
use crate::settings::dynamic::broker::MOVE_RATE;

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// The pause between looks for a move to begin, and between tries to finish one.
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct DiskKeeper {
    pub node: NodeId,
    pub dirs: LogDirs,
    /// A disk that takes longer for a small write has failed.
    pub timeout: Duration,
    pub metadata: Arc<MetadataCache>,
    pub controller: Arc<ControllerChannel>,
}

impl DiskKeeper {
    /// With one directory, it returns at once.
    pub async fn run(&self) {
        if self.dirs.are_several() {
            tokio::join!(self.watch(), self.move_logs());
        }
    }

    async fn watch(&self) {
        let (mut had_failed, mut offline) = (false, BTreeSet::new());
        loop {
            let (dirs, timeout) = (self.dirs.clone(), self.timeout.max(PROBE_INTERVAL));
            let failure = on_spare_thread(move || dirs.watch(timeout)).await.err();
            for (place, dir) in self.dirs.all().enumerate() {
                if dir.failure().is_some() && offline.insert(place) {
                    replace_lost_threads(place);
                }
            }
            if let Some(error) = failure.as_ref().filter(|_| !had_failed) {
                tracing::error!("{error}");
            }
            had_failed = failure.is_some();
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn move_logs(&self) {
        loop {
            let dirs = self.dirs.clone();
            let began = Instant::now();
            let Some(MoveStep { bytes, ready }) =
                on_spare_thread(move || dirs.copy_for_move()).await
            else {
                self.relieve_disk().await;
                sleep(PAUSE).await;
                continue;
            };
            let took = began.elapsed();
            match ready {
                Some((topic, index)) => self.finish(PartitionId { topic, index }).await,
                None if bytes == 0 => sleep(PAUSE).await,
                None => self.pace(bytes, took).await,
            }
        }
    }

    /// A replica on a full or slow disk holds up its partition, or drops out of its ISR.
    async fn relieve_disk(&self) {
        if self.metadata.load().metadata.nodes.unfenced().nth(1).is_some() {
            let (dirs, patience) = (self.dirs.clone(), self.timeout);
            on_spare_thread(move || dirs.relieve_disk(patience)).await;
        }
    }

    /// The reconciler moves the log once it sees the new leader epoch.
    async fn finish(&self, id: PartitionId) {
        let leader_epoch = self.metadata.load().metadata.partition(id).map(|(_, p)| p.leader_epoch);
        let reopen = leader_epoch
            .map(|leader_epoch| Command::Change(id, PartitionChange::Reopen { leader_epoch }));
        let outcomes = self.controller.propose_and_follow(Vec::from_iter(reopen)).await;
        if !outcomes.is_ok_and(|all| all.first().is_some_and(Result::is_ok)) {
            sleep(PAUSE).await;
        }
    }

    /// Without a throttle, a move leaves the disks to the clients for half of the time.
    async fn pace(&self, bytes: u64, took: Duration) {
        let mut rested = Duration::ZERO;
        loop {
            let due = match self.rate() {
                Some(rate) => {
                    Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64).saturating_sub(took)
                }
                None => took,
            };
            // In steps, so that a new rate takes effect at once.
            let Some(rest) = due.checked_sub(rested).filter(|rest| !rest.is_zero()) else { return };
            sleep(rest.min(PAUSE)).await;
            rested += rest.min(PAUSE);
        }
    }

    fn rate(&self) -> Option<u64> {
        self.metadata
            .load()
            .metadata
            .dynamic
            .settings_of(self.node)
            .get(MOVE_RATE)?
            .trim()
            .parse()
            .ok()
    }
}
