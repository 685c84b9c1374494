//! Storing the deliveries that must wait for the disk.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use chiplog_cluster::replica::{Delivery, Received};
use chiplog_cluster::{PartitionId, Replica};
use chiplog_log::internal::Appends;
use futures_util::future::join_all;
use tokio::sync::Mutex;
use tokio::task::{JoinError, JoinSet};

use crate::disk::{TRUNCATING_THREADS, on_spare_thread};

/// Held during a round, so that the fetchers of all leaders take turns.
static ROUND: Mutex<()> = Mutex::const_new(());

/// A delivery's partition, its leader epoch, and what came of it.
pub(super) type Stored = (PartitionId, i32, chiplog_log::Result<Received>);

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
        (delivery.partition, delivery.leader_epoch, received)
    }
}

/// The logs that diverge from their leader's. After a crash there can be thousands. They are
/// truncated in rounds, because logs that begin together share their syncs.
#[derive(Default)]
pub(super) struct Truncations {
    waiting: VecDeque<SlowDelivery>,
    running: JoinSet<Vec<Stored>>,
}

impl Truncations {
    pub fn add(&mut self, diverging: SlowDelivery) {
        self.waiting.push_back(diverging);
    }

    /// Begins a round if none is running, and waits for its end. `None` if nothing is left to do.
    /// Safe to cancel.
    pub async fn next_round(&mut self) -> Option<Result<Vec<Stored>, JoinError>> {
        if self.running.is_empty() && !self.waiting.is_empty() {
            let round =
                Vec::from_iter(self.waiting.drain(..self.waiting.len().min(TRUNCATING_THREADS)));
            self.running.spawn(async {
                let _turn = ROUND.lock().await;
                join_all(round.into_iter().map(|slow| on_spare_thread(|| slow.store()))).await
            });
        }
        self.running.join_next().await
    }
}
