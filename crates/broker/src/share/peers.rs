//! Asking another node about share groups.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::NodeId;
use chiplog_wire::Code;
use serde::de::DeserializeOwned;

use crate::inter_broker::{InterBrokerClient, InterBrokerRequest, ShareQuestion};
use crate::metadata::ControllerChannel;

/// Longer than the other node waits for its own logs.
const TIMEOUT: Duration = Duration::from_secs(8);

/// The other nodes.
#[derive(Clone)]
pub(crate) struct SharePeers {
    pub node: NodeId,
    pub brokers: Arc<InterBrokerClient>,
    pub controller: Arc<ControllerChannel>,
}

impl SharePeers {
    /// How long to wait for a write, here or there.
    pub fn patience(&self) -> Duration {
        self.controller.pace().stretch(TIMEOUT)
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        node: NodeId,
        question: ShareQuestion,
    ) -> Result<T, Code> {
        let request = InterBrokerRequest::Share(question);
        let answer = self.brokers.call_while_unfenced(node, &request, self.patience()).await;
        answer.map_or(Err(Code::CoordinatorNotAvailable), with_code)
    }
}

pub(super) fn with_code<T>(sent: Result<T, i16>) -> Result<T, Code> {
    sent.map_err(|code| Code::try_from_code(code).unwrap_or(Code::UnknownServerError))
}
