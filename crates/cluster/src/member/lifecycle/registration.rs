//! Registering with the controller, and reporting what this node may have lost.
//!
//! The broker creates no directory before the registration is committed. So no crash can make an
//! empty log pass for a complete one.

use std::sync::Arc;

use tokio::sync::watch;

use crate::consensus::{ConsensusView, LogStore};
use crate::host::Host;
use crate::member::channel::NodeToControllerChannel;
use crate::member::context::MemberContext;
use crate::member::formation::Formation;
use crate::member::local_store::LocalStore;
use crate::member::phase::Phase;
use crate::member::progress::ProgressWatch;
use crate::member::waiting::StartupWait;
use crate::member::{Error, MemberOptions};
use crate::rpc::{BrokerHeartbeat, BrokerHeartbeatReply, ControlRequest};
use crate::{BrokerEpoch, Command, Refusal, Registration};

/// Registers this node, and moves it to [`Phase::Registered`].
pub(in crate::member) struct Registrar {
    pub context: MemberContext,
    pub options: MemberOptions,
    pub host: Arc<dyn Host>,
    pub store: LocalStore,
    pub view: ConsensusView,
    /// Records which broker epochs began in this directory.
    pub log: LogStore,
    pub channel: NodeToControllerChannel,
    pub formation: Arc<Formation>,
    pub progress: ProgressWatch,
    pub phase: watch::Sender<Phase>,
}

impl Registrar {
    /// Returns the new broker epoch, once the broker has opened its logs.
    pub async fn register(&self) -> Result<BrokerEpoch, Error> {
        let clean = self.log.last_clean_shutdown().filter(|_| self.store.was_closed_cleanly());
        let (broker_epoch, was_clean) = self.register_after(clean).await?;
        // Only opening the logs shows whether they are as the clean shutdown left them.
        if was_clean && self.progress.local().borrow().has_lost_records {
            return self.register_after(None).await.map(|(broker_epoch, _)| broker_epoch);
        }
        Ok(broker_epoch)
    }

    /// `clean` is the last broker epoch that ended with a clean shutdown. Also returns whether the
    /// new broker epoch directly follows that one.
    async fn register_after(
        &self,
        clean: Option<BrokerEpoch>,
    ) -> Result<(BrokerEpoch, bool), Error> {
        let broker_epoch = BrokerEpoch(u128::from_be_bytes(self.host.random().0) as u64);
        let mut wait = StartupWait::new();
        let (index, was_clean) = loop {
            match self.try_register(broker_epoch, clean).await {
                Err(Error::NoQuorum | Error::Refused(Refusal::Stale)) => {
                    let reason = "waiting for a majority of the voters".into();
                    wait.pause(reason, self.context.timing.retry_interval()).await;
                }
                registered => break registered?,
            }
        };
        self.view.await_applied(index).await;
        self.formation.announce_cluster();
        // A failure that was found meanwhile stands.
        self.phase.send_if_modified(|phase| {
            (!phase.is_over()).then(|| *phase = Phase::Registered(broker_epoch)).is_some()
        });
        self.progress.await_logs_open(index).await;
        Ok((broker_epoch, was_clean))
    }

    /// Returns the index of the registration's entry, and whether it reports a clean shutdown.
    async fn try_register(
        &self,
        broker_epoch: BrokerEpoch,
        clean: Option<BrokerEpoch>,
    ) -> Result<(u64, bool), Error> {
        self.catch_up().await?;
        let (node, metadata, options) = (self.context.me.node, self.view.metadata(), &self.options);
        let replaces = metadata.nodes.broker_epoch(node);
        // The run before an adopted node's first was Kafka's, on the same disk.
        let kafkas = options.adopted.filter(|_| replaces.is_none());
        let was_clean = kafkas.map_or(clean.is_some() && clean == replaces, |run| run.was_clean);
        let has_same_disk = self.log.begin_broker_epoch(broker_epoch, replaces) || kafkas.is_some();
        if !self.context.is_single {
            self.log.save().await.or(Err(Error::Stopped))?;
        }
        let register = Command::Register(Box::new(Registration {
            node,
            broker_epoch,
            replaces,
            was_clean,
            has_same_disk,
            missing: metadata.missing(node, &self.store.log_names(), options.dormant_topics),
            endpoints: options.endpoints.clone(),
            rack: options.rack.clone(),
            listed: options.listed.clone(),
            caches: options.caches,
            defaults: options.defaults.clone(),
            version: self.host.version(),
        }));
        let (index, mut outcomes) = self.channel.propose(vec![register]).await?;
        outcomes.pop().transpose()?;
        Ok((index, was_clean))
    }

    /// Waits until this node has applied every entry that is committed now.
    async fn catch_up(&self) -> Result<(), Error> {
        let MemberContext { pace, timing, .. } = &self.context;
        let heartbeat = || {
            let time = self.host.time().0;
            ControlRequest::Heartbeat(BrokerHeartbeat { broker_epoch: None, time })
        };
        let BrokerHeartbeatReply { index, slowest, .. } = self.channel.call(heartbeat).await?;
        pace.record_slowest(slowest);
        pace.within(timing.lease(), self.view.await_applied(index)).await.ok_or(Error::NoQuorum)
    }
}
