//! The broker lifecycle: a node registers, sends heartbeats, and makes a controlled shutdown.

mod heartbeats;
mod registration;
mod shutdown;
mod vitals;

use std::sync::Arc;

use tokio::sync::watch;

pub(super) use self::heartbeats::HeartbeatSender;
pub(super) use self::registration::Registrar;
pub(super) use self::shutdown::ControlledShutdown;
pub(super) use self::vitals::ClockMonitor;
use super::Error;
use super::formation::Formation;
use super::phase::Phase;
use crate::BrokerEpoch;
use crate::consensus::ConsensusView;

/// Takes a node from its start to serving, and keeps it there.
pub(super) struct BrokerLifecycle {
    pub view: ConsensusView,
    /// Why this node's last write of the consensus log failed.
    pub write_error: watch::Receiver<Option<chiplog_log::Error>>,
    pub phase: watch::Sender<Phase>,
    pub formation: Arc<Formation>,
    pub registrar: Registrar,
    pub heartbeats: HeartbeatSender,
}

impl BrokerLifecycle {
    /// Joins, registers, and then sends heartbeats. A failure before the heartbeats fails the
    /// start.
    pub async fn run(self: Arc<Self>) {
        let mut write_error = self.write_error.clone();
        let started = tokio::select! {
            started = self.start() => started,
            Ok(error) = write_error.wait_for(Option::is_some) => {
                Err(error.clone().map_or(Error::Stopped, Error::Storage))
            }
            error = self.consensus_failure() => Err(error),
        };
        match started {
            Ok(broker_epoch) => {
                let report_failure = async {
                    let error = self.consensus_failure().await;
                    tracing::error!("{error}; restart this node");
                };
                tokio::join!(self.heartbeats.run(broker_epoch), report_failure);
            }
            Err(error) => _ = self.phase.send_replace(Phase::Failed(error)),
        }
    }

    async fn start(&self) -> Result<BrokerEpoch, Error> {
        self.formation.join().await?;
        self.registrar.register().await
    }

    async fn consensus_failure(&self) -> Error {
        self.view.await_stop().await.map_or(Error::Stopped, Error::CannotJoin)
    }
}
