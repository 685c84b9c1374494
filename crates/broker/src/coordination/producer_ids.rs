//! Producer ids, which each node takes from the controller a block at a time.

use std::ops::Range;
use std::sync::Arc;

use chiplog_cluster::{Command, CommandOutcome};
use chiplog_log::internal::ProducerId;
use chiplog_wire::Code;
use tokio::sync::Mutex;

use crate::metadata::ControllerChannel;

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
        if block.is_empty() {
            let outcomes = self.controller.propose(vec![Command::AllocateProducerIds]).await;
            match outcomes.map(|mut outcomes| outcomes.pop()) {
                Ok(Some(Ok(CommandOutcome::ProducerIds(ids)))) => *block = ids,
                other => tracing::warn!("cannot reserve producer ids: {other:?}"),
            }
        }
        block.next().map(ProducerId).ok_or(Code::CoordinatorLoadInProgress)
    }
}
