//! Copying what restore points need of a node's partitions, beyond their recorded histories.
//!
//! A partition's copy is two *chains* of spans. One continues the recorded history up to the LSO. The
//! other has the rest, which is all of a compacted log. Spans of the full size get objects of their
//! own. Smaller ones share packs, until they have been there for too long.

mod chain;
mod outbox;
mod plan;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::internal::{Id, LeaderEpoch, NotedEnds, PartitionLog};
use chiplog_log::{Offset, Timestamp};
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use self::chain::Ending;
use self::outbox::Outbox;
use self::plan::Plan;
use crate::objects::REQUESTED_TOGETHER;
use crate::recorded::{Chain, Contents, Head, Ownership, PartitionCopy, PartitionKey, RemoteLog};
use crate::{BlockBuffers, Catalog, Error, Platform, Result, Sizes};

/// A turn begins no further span after so long.
const TURN: Duration = Duration::from_secs(5);
/// The manifest of a copy stays in memory for so long after it was written.
const REMEMBERED: Duration = Duration::from_mins(10);

/// What a partition's copy is to be made from, besides its log.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CopyJob {
    /// What the copy is to have.
    pub contents: Contents,
    /// The history, as the restore point's metadata has it.
    pub recorded: RemoteLog,
    /// The last copy.
    pub prior: Option<PartitionCopy>,
    /// When that was last known to lack nothing. `None` if it was made from the same noted ends.
    pub current_at: Option<Timestamp>,
}

/// A leader's log at the moment of a restore point.
#[derive(Clone)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Source {
    pub partition: PartitionKey,
    pub log: PartitionLog,
    pub leader_epoch: LeaderEpoch,
    pub noted: NotedEnds,
    /// The log start offset.
    pub start: Offset,
    /// The copy ends here. The high watermark has come this far.
    pub end: Offset,
}

/// What a turn has made of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Copied {
    /// The copy ends where the source does.
    Complete(PartitionCopy),
    /// The next turn goes on with this.
    Begun(PartitionCopy),
    /// The partition cannot be copied now, for this reason. The others can.
    Failed(String),
}

/// Makes the copies of one node.
pub struct Copier {
    catalog: Arc<Catalog>,
    platform: Arc<dyn Platform>,
    sizes: Sizes,
    /// The endings of the chains that it has written lately.
    recent: Mutex<BTreeMap<ManifestPlace, (Timestamp, Ending)>>,
}

/// Whose manifest it is, and where in which pack it lies.
type ManifestPlace = (PartitionKey, Id, u64);

/// What the jobs of one call share.
struct Turn {
    platform: Arc<dyn Platform>,
    buffers: BlockBuffers,
    sizes: Sizes,
    outbox: Outbox,
    now: Timestamp,
    /// Records that have been in packs since this time get objects of their own.
    due_by: Timestamp,
    end: Instant,
    /// Writing spans anew delays the restore point. So it begins only while this is above 0, which
    /// grows with the new records.
    allowance: i64,
}

impl Turn {
    fn is_over(&self) -> bool {
        Instant::now() >= self.end
    }
}

impl Source {
    fn stable_end(&self) -> Offset {
        self.noted.ends.last_stable.min(self.end)
    }

    /// Whether compaction has expired no tombstone from `offset` on that it first met after `since`.
    /// Half of `delete.retention.ms` allows for clocks that differ.
    fn is_untouched(&self, offset: Offset, since: Timestamp, now: Timestamp) -> bool {
        offset >= self.noted.active || now.since(since) < self.log.config().tombstone_retention / 2
    }
}

impl Copier {
    /// For a node that reads the bucket through `catalog`.
    pub fn new((catalog, platform, sizes): (Arc<Catalog>, Arc<dyn Platform>, Sizes)) -> Self {
        Self { catalog, platform, sizes, recent: Mutex::default() }
    }

    /// Works on the `jobs` in order, for a few seconds. Returns the outcomes of those that it came to.
    /// It is `now` by the cluster's clock, and what has been packed since `due_by` leaves the packs.
    pub async fn take_turn(
        &self,
        jobs: &[(CopyJob, Source)],
        ownership: Ownership,
        [now, due_by]: [Timestamp; 2],
    ) -> Result<Vec<Copied>> {
        self.recent.lock().retain(|_, (written, _)| now.since(*written) < REMEMBERED);
        let (platform, sizes) = (self.platform.clone(), self.sizes);
        let outbox = Outbox::new(self.catalog.objects().clone(), platform.clone(), ownership);
        let (buffers, end) = (self.catalog.buffers().clone(), Instant::now() + TURN);
        let allowance = sizes.span as i64 / 2;
        let mut turn = Turn { platform, buffers, sizes, outbox, now, due_by, end, allowance };
        let mut outcomes = Vec::new();
        'turn: for together in jobs.chunks(REQUESTED_TOGETHER) {
            let plans = together.iter().map(|(job, source)| Plan::of(job, source, self, &turn));
            for (plan, (_, source)) in
                join_all(Vec::from_iter(plans)).await.into_iter().zip(together)
            {
                outcomes.push(match async { plan?.run(source, self, &mut turn).await }.await {
                    Ok((copy, true)) => Copied::Complete(copy),
                    Ok((copy, false)) => Copied::Begun(copy),
                    Err(error @ (Error::Log(_) | Error::Refused(_))) => {
                        Copied::Failed(error.to_string())
                    }
                    Err(loss) if loss.is_loss() => Copied::Failed(loss.to_string()),
                    Err(error) => return Err(error),
                });
                if turn.is_over() {
                    break 'turn;
                }
            }
        }
        turn.outbox.finish().await.map(|()| outcomes)
    }

    fn remember(
        &self,
        source: &Source,
        closed: Option<(Chain, Option<Ending>)>,
        turn: &Turn,
    ) -> Option<Chain> {
        let (chain, ending) = closed?;
        let entry = ending.map(|ending| (place(source, chain.head), (turn.now, ending)));
        self.recent.lock().extend(entry);
        Some(chain)
    }

    fn recall(&self, source: &Source, head: Head) -> Option<Ending> {
        self.recent.lock().remove(&place(source, head)).map(|(_, ending)| ending)
    }
}

fn place(source: &Source, head: Head) -> (PartitionKey, Id, u64) {
    (source.partition, head.span.nonce, head.manifest.position)
}
