//! Storing the deliveries that must wait for the disk.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use bytes::Bytes;
use chiplog_bucket::{Catalog, Error, Head, RemoteReader};
use chiplog_cluster::replica::{Delivery, Received};
use chiplog_cluster::{PartitionId, Replica};
use chiplog_log::internal::Appends;
use tokio::sync::Semaphore;
use tokio::task::{JoinError, JoinSet};

use crate::disk::{TRUNCATING_THREADS, on_disk_thread, on_spare_thread};

/// A round begins once so many threads are free, however few it needs. So a few slow logs do not
/// hold it up, and logs that come one by one are gathered meanwhile.
const ROUND: usize = TRUNCATING_THREADS - 3;

/// The fetchers of all leaders share the threads.
static TURNS: Semaphore = Semaphore::const_new(TRUNCATING_THREADS);

/// So many new replicas ask the bucket at once.
static DOWNLOADS: Semaphore = Semaphore::const_new(32);

/// A delivery's partition, its leader epoch, and what came of it.
pub(super) type Stored = (PartitionId, i32, chiplog_bucket::Result<Received>);

pub(super) struct SlowDelivery {
    pub replica: Arc<Replica>,
    pub delivery: Delivery<Bytes>,
}

impl SlowDelivery {
    /// Waits for the disk.
    pub fn store(self) -> Stored {
        let Self { replica, delivery } = self;
        if delivery.batches.is_some() && replica.log().needs_room_to_append() {
            replica.log().make_room_to_append();
        }
        let received = replica.receive(&delivery, &mut Appends::default());
        (delivery.partition, delivery.leader_epoch, received.map_err(Error::from))
    }

    /// Has the empty log begin where the history ends that the delivery names.
    pub async fn begin_after(self, head: Head, catalog: Option<Arc<Catalog>>) -> Stored {
        let Self { replica, delivery: Delivery { partition, leader_epoch, .. } } = self;
        let begun = async {
            let catalog = catalog.ok_or(Error::Settings("this node has no bucket".into()))?;
            let _turn = DOWNLOADS.acquire().await;
            let ending =
                RemoteReader::up_to(&catalog, partition.into(), head).producers_at_end().await;
            let ending = ending.inspect_err(|_| replica.give_up_on_history())?;
            on_disk_thread(replica.log().disk(), move || {
                replica.begin_after_history(leader_epoch, ending)
            })
            .await?;
            Ok(Received::Progress)
        };
        (partition, leader_epoch, begun.await)
    }
}

/// The logs that diverge from their leader's. After a crash there can be thousands. They are
/// truncated in rounds, because logs that begin together share their syncs.
#[derive(Default)]
pub(super) struct Truncations {
    waiting: BTreeMap<PartitionId, SlowDelivery>,
    running: JoinSet<Stored>,
}

impl Truncations {
    pub fn add(&mut self, diverging: SlowDelivery) {
        self.waiting.insert(diverging.delivery.partition, diverging);
    }

    /// Drops the partition's truncation, unless that has begun.
    pub fn forget(&mut self, id: PartitionId) {
        self.waiting.remove(&id);
    }

    /// Begins rounds as threads become free, until a truncation ends. `None` if nothing is left to
    /// do. Safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Stored, JoinError>> {
        loop {
            let mut turns = tokio::select! {
                biased;
                Ok(turns) = TURNS.acquire_many(ROUND as u32), if !self.waiting.is_empty() => turns,
                Some(stored) = self.running.join_next() => return Some(stored),
                else => return None,
            };
            for (_, slow) in iter::from_fn(|| self.waiting.pop_first()).take(ROUND) {
                let turn = turns.split(1);
                self.running.spawn(on_spare_thread(|| (slow.store(), turn).0));
            }
        }
    }
}
