//! Producer ids, which each node takes from the controller a block at a time.

use std::ops::Range;
use std::sync::Arc;

use chiplog_cluster::{Command, CommandOutcome};
use chiplog_log::internal::ProducerId;
use chiplog_wire::Code;
use tokio::sync::Mutex;

use crate::metadata::ControllerChannel;

/// More ids than the other nodes can have taken since this node took a block.
const JUMP: i64 = 1 << 39;

pub(crate) struct ProducerIdManager {
    controller: Arc<ControllerChannel>,
    /// What is left of the latest block.
    block: Mutex<Range<i64>>,
}

impl ProducerIdManager {
    pub fn new(controller: Arc<ControllerChannel>) -> Self {
        Self { controller, block: Mutex::default() }
    }

    /// An id that no producer has had.
    pub async fn allocate(&self) -> Result<ProducerId, Code> {
        let mut block = self.block.lock().await;
        // A mirror has the cluster jump past the ids that its source gives out.
        if block.is_empty() || self.controller.applied().next_producer_id() - block.end > JUMP {
            let outcomes = self.controller.propose(vec![Command::AllocateProducerIds]).await;
            match outcomes.map(|mut outcomes| outcomes.pop()) {
                Ok(Some(Ok(CommandOutcome::ProducerIds(ids)))) => *block = ids,
                other => tracing::warn!("cannot reserve producer ids: {other:?}"),
            }
        }
        block.next().map(ProducerId).ok_or(Code::CoordinatorLoadInProgress)
    }
}
