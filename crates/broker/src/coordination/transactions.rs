//! Calls on the shard of a transactional id, and the producer ids and markers that they wait for.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{Command, Outcome};
use chiplog_coordinator::{Effects, Transactions};
use chiplog_log::ProducerId;
use chiplog_wire::Code;
use tokio::time::{Instant, timeout_at};

use crate::node::Node;

/// How long a request waits for the markers of its producer's last transaction. After that, its
/// client is told to ask again.
const MARKER_PATIENCE: Duration = Duration::from_secs(2);

impl Node {
    /// Makes a call on the shard of a transactional id, and returns its answer once that may be sent.
    /// The call is made again if it only lacks a new producer id, or came before the last transaction had its markers.
    pub async fn with_transaction<T>(
        self: &Arc<Self>,
        id: &str,
        mut call: impl FnMut(&mut Transactions, &mut Effects<'_>) -> Result<T, Code>,
    ) -> Result<T, Code> {
        let (slot, deadline) =
            (self.slot::<Transactions>(id).await?, Instant::now() + MARKER_PATIENCE);
        let mut spare = None;
        loop {
            let (answer, gate) = slot
                .run(self, |shard, effects| {
                    spare.take().into_iter().for_each(|id| shard.supply(id));
                    call(shard, effects)
                })
                .await?;
            match answer {
                Err(Code::CoordinatorLoadInProgress) => spare = Some(self.new_producer_id().await?),
                Err(Code::ConcurrentTransactions) if self.await_markers(id, deadline).await => {}
                answer => return gate.pass(answer).await?,
            }
        }
    }

    /// Waits until the id's last transaction is complete, so that whoever ended it can read the outcome.
    pub async fn await_outcome(self: &Arc<Self>, id: &str) {
        self.await_markers(id, Instant::now() + MARKER_PATIENCE).await;
    }

    /// Returns false if the id still lacks markers at `deadline`.
    async fn await_markers(self: &Arc<Self>, id: &str, deadline: Instant) -> bool {
        let Ok(slot) = self.slot::<Transactions>(id).await else { return false };
        loop {
            let marked = slot.marked.notified();
            let is_ending = slot.run(self, |shard, _| shard.is_ending(id)).await;
            match is_ending {
                Ok((true, _)) if timeout_at(deadline, marked).await.is_ok() => {}
                other => return matches!(other, Ok((false, _))) && Instant::now() < deadline,
            }
        }
    }

    /// An id that no producer has had.
    pub async fn new_producer_id(&self) -> Result<ProducerId, Code> {
        let mut block = self.producer_ids.lock().await;
        if block.is_empty() {
            match self
                .member
                .propose(vec![Command::AllocateProducerIds])
                .await
                .map(|mut all| all.pop())
            {
                Ok(Some(Ok(Outcome::ProducerIds(ids)))) => *block = ids,
                other => tracing::warn!("cannot reserve producer ids: {other:?}"),
            }
        }
        block.next().map(ProducerId).ok_or(Code::CoordinatorLoadInProgress)
    }
}
