//! Deciding from their heartbeats which nodes to fence and to unfence. No I/O and no clock.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::{BrokerEpoch, Command, Fencing, NodeId, Nodes, Timing};

/// Tracks the nodes' sessions for one term of the controller.
pub(super) struct HeartbeatManager {
    me: NodeId,
    session_timeout: Duration,
    sessions: BTreeMap<NodeId, BrokerSession>,
    /// Since when this node has run without a pause. A node that has sent no heartbeat gets one
    /// session from this moment.
    since: Instant,
    last_tick: Instant,
}

struct BrokerSession {
    /// The broker epoch in the last heartbeat. `None` if this controller has not received one.
    broker_epoch: Option<BrokerEpoch>,
    deadline: Instant,
}

impl HeartbeatManager {
    /// Every node gets a whole session for its first heartbeat, except the `previous` controller.
    /// Its silence since the given moment is why there is a new controller, so that time counts.
    pub fn new(
        me: NodeId,
        timing: Timing,
        previous: Option<(NodeId, Instant)>,
        now: Instant,
    ) -> Self {
        let session = |(node, last_contact): (NodeId, Instant)| {
            let earliest = now + 2 * timing.retry_interval();
            let deadline = (last_contact + timing.session).max(earliest);
            (node, BrokerSession { broker_epoch: None, deadline })
        };
        let sessions = previous.map(session).into_iter().collect();
        Self { me, session_timeout: timing.session, sessions, since: now, last_tick: now }
    }

    /// Renews the session of a node that has reported that it can serve.
    pub fn renew_session(&mut self, node: NodeId, broker_epoch: BrokerEpoch, now: Instant) {
        let deadline = now + self.session_timeout;
        self.sessions.insert(node, BrokerSession { broker_epoch: Some(broker_epoch), deadline });
    }

    /// Ends a node's session at once, because its process is known to be dead.
    pub fn expire_session(&mut self, node: NodeId, now: Instant) {
        self.sessions.insert(node, BrokerSession { broker_epoch: None, deadline: now });
    }

    /// Must be called several times in each session. After a longer gap it was this node that
    /// paused, so the sessions that ran out meanwhile start again.
    pub fn tick(&mut self, now: Instant) {
        if now > std::mem::replace(&mut self.last_tick, now) + self.session_timeout / 2 {
            self.since = now;
            self.sessions.retain(|_, session| now < session.deadline);
        }
    }

    /// Whether every node is unfenced, and has a session that lasts until `then`.
    pub fn are_all_up_at(&self, nodes: &Nodes, then: Instant) -> bool {
        let lasts = |id| self.sessions.get(&id).is_some_and(|session| then < session.deadline);
        nodes.0.keys().all(|&id| nodes.is_unfenced(id) && lasts(id))
    }

    /// The commands that fence and unfence nodes now. They are returned until they take effect.
    pub fn fencing_changes(&mut self, nodes: &Nodes, now: Instant) -> Vec<Command> {
        self.tick(now);
        let mut commands = Vec::new();
        for (&id, node) in &nodes.0 {
            let Some(broker_epoch) = node.broker_epoch else { continue };
            let session = self.sessions.get(&id);
            let has_expired =
                now >= session.map_or(self.since + self.session_timeout, |s| s.deadline);
            let is_ready = session.is_some_and(|s| s.broker_epoch == Some(broker_epoch));
            let is_only_node = id == self.me && nodes.0.len() == 1;
            let fencing = match node.fencing {
                Fencing::Fenced if is_ready && !has_expired => Fencing::Unfenced,
                Fencing::Unfenced if has_expired && !is_only_node => Fencing::Fenced,
                _ => continue,
            };
            commands.push(Command::SetFencing { node: id, broker_epoch, fencing });
        }
        commands
    }
}
