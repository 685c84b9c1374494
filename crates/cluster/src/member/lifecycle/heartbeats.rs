//! Sending heartbeats to the controller, and renewing the lease from its answers.

use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::vitals::{ClockMonitor, DiskMonitor};
use crate::consensus::ConsensusView;
use crate::host::Host;
use crate::member::channel::NodeToControllerChannel;
use crate::member::context::MemberContext;
use crate::member::controller::LastContact;
use crate::member::lease::{Lease, LeaseRenewals};
use crate::member::local_store::LocalStore;
use crate::member::phase::Phase;
use crate::member::progress::ProgressWatch;
use crate::peers::Peers;
use crate::rpc::{BrokerHeartbeat, BrokerHeartbeatReply, ControlRequest};
use crate::{BrokerEpoch, Nodes, until_next_beat};

/// How long a busy node may take to follow a change, for each partition of the cluster.
const FOLLOWING_TIME: Duration = Duration::from_micros(200);

/// Keeps this node unfenced and its lease valid, and moves it to [`Phase::Serving`].
pub(in crate::member) struct HeartbeatSender {
    pub context: MemberContext,
    pub host: Arc<dyn Host>,
    pub store: LocalStore,
    pub view: ConsensusView,
    pub peers: Arc<Peers>,
    pub channel: NodeToControllerChannel,
    pub progress: ProgressWatch,
    pub clock: Arc<ClockMonitor>,
    pub lease: Arc<Lease>,
    pub last_contact: watch::Sender<LastContact>,
    pub phase: watch::Sender<Phase>,
}

impl HeartbeatSender {
    /// Runs until the node shuts down, fails or is replaced. A single broker stops once it is
    /// serving.
    pub async fn run(&self, broker_epoch: BrokerEpoch) {
        let MemberContext { me, pace, timing, is_single } = &self.context;
        let (mut renewals, mut disk) = (LeaseRenewals::default(), DiskMonitor::default());
        let mut progress = self.progress.local().subscribe();
        let (mut was_answered, mut is_answered, mut had_lease) = (false, false, true);
        let (mut controller, mut controller_since) = (self.view.leader(), Instant::now());
        while !self.phase.borrow().is_over() {
            let (sent, sent_time) = (Instant::now(), self.host.time());
            let next = sent + timing.retry_interval();
            if controller != self.view.leader() {
                (controller, controller_since) = (self.view.leader(), sent);
            }
            // A node without a lease asks to be fenced. But the lease may have run out only because
            // the election of this controller was slow, and a new node has not had a lease yet.
            let can_serve = self.lease.holds()
                || sent < controller_since + pace.stretch(timing.session / 2)
                || !was_answered
                || (is_answered && self.may_be_following(sent));
            let answer = self.send(can_serve.then_some(broker_epoch), sent).await;
            is_answered = answer.is_some();
            if let Some(index) = answer {
                renewals.add(sent, index);
                was_answered = true;
                let _ = timeout_at(next, progress.wait_for(|now| now.followed >= index)).await;
            }
            if !is_single {
                disk.check(self.store.dir(), pace.own_write_time());
            }
            let followed = progress.borrow().followed;
            self.update_addresses(&self.view.metadata().nodes);
            if self.view.metadata().nodes.broker_epoch(me.node) != Some(broker_epoch) {
                self.lease.renew(Some(sent));
                return tracing::error!(
                    "node {} was removed from the cluster or replaced by another process, so this process serves nothing",
                    me.node
                );
            }
            self.renew_lease(&mut renewals, followed);

            if matches!(*self.phase.borrow(), Phase::Registered(_)) {
                let _ = timeout_at(next, self.start_serving(broker_epoch)).await;
                continue;
            } else if *is_single {
                return;
            }
            let has_lease = self.lease.holds();
            log_lease_change(std::mem::replace(&mut had_lease, has_lease), has_lease, is_answered);
            let next = match has_lease && is_answered {
                true => sent + until_next_beat(sent_time, timing.heartbeat_interval()),
                false => next,
            };
            let _ = timeout_at(next, self.view.await_leader_change(controller)).await;
        }
    }

    /// Whether the lease may have ended only because a change touches very many partitions. Fencing
    /// the node would be such a change too, so all nodes would lose their leases again and again.
    fn may_be_following(&self, now: Instant) -> bool {
        let partitions = self.view.metadata().topics.partition_count() as u32;
        self.lease.end().is_some_and(|end| now < end + FOLLOWING_TIME * partitions)
    }

    /// Sends one heartbeat. If it is answered, returns the index at which the metadata is current.
    async fn send(&self, broker_epoch: Option<BrokerEpoch>, sent: Instant) -> Option<u64> {
        let MemberContext { pace, timing, .. } = &self.context;
        let heartbeat = BrokerHeartbeat { broker_epoch, time: self.host.time().0 };
        let call = self.channel.call_once(ControlRequest::Heartbeat(heartbeat), timing.session / 2);
        let (controller, BrokerHeartbeatReply { index, slowest, time }) = call.await.ok()?;
        self.last_contact.send_replace(Some((controller, sent)));
        pace.record_slowest(slowest);
        // The store of a node that is alone checks its own clock.
        if self.view.metadata().nodes.0.len() > 1 {
            self.clock.follow_majority(self.host.time(), time.map(Timestamp));
        }
        Some(index)
    }

    fn update_addresses(&self, nodes: &Nodes) {
        for (&id, node) in &nodes.0 {
            match nodes.is_unfenced(id) {
                true => self.peers.set_address(id, &node.peer),
                // A fenced node may have moved, and told its new address in a handshake.
                false => self.peers.suggest_address(id, &node.peer),
            }
        }
    }

    fn renew_lease(&self, renewals: &mut LeaseRenewals, followed: u64) {
        let MemberContext { pace, timing, is_single, .. } = &self.context;
        // The broker may wait for a round of the consensus, and then for a few logs to open.
        let grace = 2 * pace.stretch(Duration::ZERO);
        // A lease must outlast an election on slow disks. But slow disks must not revive a lease
        // that has ended: only a new answer does.
        let span = match self.lease.holds() {
            true => pace.stretch(timing.lease()),
            false => timing.lease(),
        };
        if let Some(end) = renewals.lease_end(followed, span, grace)
            && !self.phase.borrow().is_over()
        {
            self.lease.renew((!is_single).then_some(end));
        }
    }

    /// Completes once the node is unfenced, has opened its logs, and has a lease. The caller
    /// cancels it in time for the next heartbeat.
    async fn start_serving(&self, broker_epoch: BrokerEpoch) {
        let (me, mut applied) = (self.context.me.node, self.view.applied().clone());
        let unfenced = applied.wait_for(|applied| applied.metadata.nodes.is_unfenced(me)).await;
        let index = unfenced.map_or(u64::MAX, |applied| applied.index);
        self.progress.await_logs_open(index).await;
        if !self.lease.holds() {
            return std::future::pending().await;
        }
        self.phase.send_if_modified(|phase| {
            let is_due = matches!(phase, Phase::Registered(_));
            is_due.then(|| *phase = Phase::Serving(broker_epoch)).is_some()
        });
    }
}

fn log_lease_change(had_lease: bool, has_lease: bool, is_answered: bool) {
    match (had_lease, has_lease) {
        (true, false) if is_answered => tracing::error!(
            "this node is slow to follow the changes of the metadata, so it stops serving"
        ),
        (true, false) => {
            tracing::error!("no controller answers, so this node stops serving")
        }
        (false, true) => tracing::info!("this node has the current metadata, and serves again"),
        _ => {}
    }
}
