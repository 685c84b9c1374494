//! Building a member's parts, connecting them, and running their tasks.

use std::sync::Arc;

use chiplog_log::internal::LogDirs;
use tokio::sync::{mpsc, watch};

use super::channel::NodeToControllerChannel;
use super::context::MemberContext;
use super::controller::{Controller, Proposer, VoterChanges};
use super::elections::ElectionPacer;
use super::formation::Formation;
use super::handler::ControlHandler;
use super::lifecycle::{
    BrokerLifecycle, ClockMonitor, ControlledShutdown, HeartbeatSender, Registrar,
};
use super::listener::PeerListener;
use super::local_store::LocalStore;
use super::phase::Phase;
use super::progress::ProgressWatch;
use super::succession::Succession;
use super::{Error, Lease, MemberOptions, PeerConnection};
use crate::consensus::{self, ConsensusFiles, ConsensusView, LogStore, Network, Raft};
use crate::host::Host;
use crate::peers::Peers;
use crate::rpc::{ControlClient, ControlTransport};
use crate::{Applied, Pace};

/// The parts of a member. Only its handle and the simulation hold this. No part does.
pub(crate) struct MemberParts {
    pub(super) context: MemberContext,
    pub raft: Raft,
    pub view: ConsensusView,
    pub log: LogStore,
    least_log_growth: usize,
    pub(super) peers: Arc<Peers>,
    client: ControlClient,
    pub(super) progress: ProgressWatch,
    elections: Arc<ElectionPacer>,
    controller: Arc<Controller>,
    voters: Arc<VoterChanges>,
    pub handler: Arc<ControlHandler>,
    pub(super) channel: NodeToControllerChannel,
    lifecycle: Arc<BrokerLifecycle>,
    pub(super) shutdown: ControlledShutdown,
    pub(super) clock: Arc<ClockMonitor>,
    pub(super) lease: Arc<Lease>,
    pub(super) phase: watch::Receiver<Phase>,
}

impl MemberParts {
    /// Loads the consensus from `store`, and builds the parts around it. `connect` makes the
    /// transport to the other members.
    pub async fn open(
        dirs: LogDirs,
        options: MemberOptions,
        host: Arc<dyn Host>,
        connect: impl FnOnce(Arc<Peers>) -> Arc<dyn ControlTransport>,
    ) -> Result<Self, Error> {
        let least_log_growth = host.least_log_growth();
        let (timing, is_single) = (options.timing, options.listed.is_empty());
        let (pace, (publisher, applied)) =
            (Arc::<Pace>::default(), watch::channel(Applied::default()));
        let files = ConsensusFiles::new(dirs.clone(), host.clone(), pace.clone());
        let (store, has_peers) = (LocalStore::new(dirs), options.listed.len() > 1);
        if has_peers {
            store.set_majority_time(None);
        }
        let (log, machine) = load_or_reset(&files, &store, &*host, has_peers, &publisher)?;

        let me = store.voter()?;
        let peers = Peers::new(me, &options.listed, options.protection.clone(), timing.session);
        let peers = Arc::new(peers);
        let client = ControlClient::new(connect(peers.clone()), pace.clone());
        let transport = Arc::new(client.clone());
        let (observer_publisher, observers) = watch::channel(Default::default());
        let network = Network {
            peers: peers.clone(),
            transport,
            pace: pace.clone(),
            timing,
            observers,
            applied: applied.clone(),
        };
        let config = Arc::new(consensus::config(timing, !is_single));
        let raft = Raft::new(me, config, network, log.clone(), machine).await;
        let raft = raft.map_err(|error| Error::CannotJoin(error.to_string()))?;
        let view = ConsensusView::new(raft.clone(), applied);
        tokio::spawn(view.clone().publish_observers(observer_publisher));

        let context = MemberContext { me, is_single, timing, pace };
        let (phase, last_contact) = (watch::Sender::new(Phase::Joining), watch::Sender::new(None));
        let lease = Arc::new(Lease::new());
        let progress = ProgressWatch::new(context.clone(), view.clone(), client.clone());
        let elections = Arc::new(ElectionPacer::new(
            context.clone(),
            raft.clone(),
            view.clone(),
            log.clone(),
            host.clone(),
            phase.subscribe(),
        ));
        let controller = Arc::new(Controller::new(
            context.clone(),
            host.clone(),
            Arc::new(Proposer::new(raft.clone(), view.clone(), log.clone(), host.clone())),
            view.clone(),
            client.clone(),
            phase.subscribe(),
            last_contact.subscribe(),
        ));
        let voters = Arc::new(VoterChanges::new(
            context.clone(),
            raft.clone(),
            view.clone(),
            client.clone(),
            peers.clone(),
        ));
        let handler = Arc::new(ControlHandler {
            context: context.clone(),
            raft: raft.clone(),
            view: view.clone(),
            log: log.clone(),
            elections: elections.clone(),
            succession: Succession::new(
                context.clone(),
                raft.clone(),
                view.clone(),
                client.clone(),
            ),
            controller: controller.clone(),
            voters: voters.clone(),
            progress: progress.clone(),
            lease: lease.clone(),
            phase: phase.clone(),
        });
        let channel = NodeToControllerChannel {
            context: context.clone(),
            view: view.clone(),
            client: client.clone(),
            local: handler.clone(),
            write_error: log.write_error.clone(),
        };
        let formation = Arc::new(Formation {
            context: context.clone(),
            listed: options.listed.clone(),
            adopted: options.adopted,
            store: store.clone(),
            raft: raft.clone(),
            view: view.clone(),
            log: log.clone(),
            peers: peers.clone(),
            client: client.clone(),
            channel: channel.clone(),
        });
        if !formation.is_blank() {
            formation.announce_cluster();
        }

        let clock = Arc::new(ClockMonitor::new(store.clone()));
        let registrar = Registrar {
            context: context.clone(),
            options,
            host: host.clone(),
            store: store.clone(),
            view: view.clone(),
            log: log.clone(),
            channel: channel.clone(),
            formation: formation.clone(),
            progress: progress.clone(),
            phase: phase.clone(),
        };
        let heartbeats = HeartbeatSender {
            context: context.clone(),
            host,
            store,
            view: view.clone(),
            peers: peers.clone(),
            channel: channel.clone(),
            progress: progress.clone(),
            clock: clock.clone(),
            lease: lease.clone(),
            last_contact,
            phase: phase.clone(),
        };
        let lifecycle = Arc::new(BrokerLifecycle {
            view: view.clone(),
            write_error: log.write_error.clone(),
            phase: phase.clone(),
            formation,
            registrar,
            heartbeats,
        });
        let shutdown = ControlledShutdown {
            context: context.clone(),
            raft: raft.clone(),
            view: view.clone(),
            log: log.clone(),
            channel: channel.clone(),
            progress: progress.clone(),
            elections: elections.clone(),
            lease: lease.clone(),
            phase: phase.clone(),
        };
        Ok(Self {
            context,
            raft,
            view,
            log,
            peers,
            client,
            least_log_growth,
            progress,
            elections,
            controller,
            voters,
            handler,
            channel,
            lifecycle,
            shutdown,
            clock,
            lease,
            phase: phase.subscribe(),
        })
    }

    /// A listener that sends the connections which are not for the member to `broker`.
    pub(super) fn listener(&self, broker: mpsc::UnboundedSender<PeerConnection>) -> PeerListener {
        PeerListener {
            peers: self.peers.clone(),
            view: self.view.clone(),
            phase: self.phase.clone(),
            handler: self.handler.clone(),
            broker,
        }
    }

    /// Runs the parts' tasks until `stopped` completes, and then closes the consensus.
    pub async fn run(self: Arc<Self>, stopped: impl Future) {
        let applied = self.view.applied().clone();
        tokio::spawn(consensus::compact_log(
            self.raft.clone(),
            self.log.clone(),
            applied,
            self.least_log_growth,
        ));
        tokio::spawn(self.elections.clone().require_longest_log(self.client.clone()));
        tokio::spawn(self.elections.clone().pace_candidacy());
        tokio::spawn(self.controller.clone().run(self.voters.clone()));
        let lifecycle = tokio::spawn(self.lifecycle.clone().run());
        stopped.await;
        lifecycle.abort();
        self.shutdown.close().await;
    }
}

/// Loads the consensus. A node with peers becomes a new voter without entries if its directory is
/// new, or if a state file is damaged or missing. It keeps its partitions.
fn load_or_reset(
    files: &ConsensusFiles,
    store: &LocalStore,
    host: &dyn Host,
    has_peers: bool,
    publisher: &watch::Sender<Applied>,
) -> Result<(LogStore, consensus::MetadataMachine), chiplog_log::Error> {
    let is_new = || !files.exist() && !store.has_logs();
    let reset = || {
        // The old directory id may have voted, and must never vote again without its log.
        store.set_identity(&store.cluster_id(), host.random())?;
        files.reset()
    };
    if has_peers && is_new() {
        reset()?;
    }
    let load = || consensus::open(files, is_new(), host.version(), publisher);
    match load() {
        Err(error) if has_peers && consensus::is_loss(&error) => {
            tracing::error!("{error}; this node gets the metadata from the other nodes");
            reset().and_then(|()| load())
        }
        loaded => loaded,
    }
}
