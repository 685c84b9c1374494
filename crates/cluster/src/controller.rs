//! The decisions that need a clock: who is live, and when leadership goes back. No I/O.
//!
//! The node that leads the consensus has a controller. Its mistakes cost time but never records,
//! because the [`Metadata`] decides who may lead.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::{Change, Command, Metadata, NodeId, Run, Standing};

/// The times that a cluster works by, all from how long a node may be silent.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long a node may be silent before its partitions get other leaders.
    pub session: Duration,
    /// How often leadership goes back to preferred replicas, if it does.
    pub rebalance: Option<Duration>,
}

impl Timing {
    /// How often a node speaks to the controller, and tends its replicas.
    pub fn beat(self) -> Duration {
        self.session / 8
    }

    /// How long a node serves after it last knew its metadata to be current. It outlasts the
    /// election of a new controller.
    pub fn lease(self) -> Duration {
        2 * self.session
    }
}

/// Watches the nodes.
pub(crate) struct Controller {
    me: NodeId,
    timing: Timing,
    watched: BTreeMap<NodeId, Watch>,
    /// When it began to listen without a break.
    since: Instant,
    last_turn: Instant,
    last_rebalance: Instant,
}

struct Watch {
    /// The run that was heard.
    run: Option<Run>,
    deadline: Instant,
}

impl Controller {
    /// Every node gets a whole session to be heard, but for the `predecessor`: its silence, from
    /// the moment given, is why there is a new controller.
    pub fn new(
        me: NodeId,
        timing: Timing,
        predecessor: Option<(NodeId, Instant)>,
        now: Instant,
    ) -> Self {
        let watch = |(node, heard): (NodeId, Instant)| {
            let deadline = (heard + timing.session).max(now + 2 * timing.beat());
            (node, Watch { run: None, deadline })
        };
        let watched = predecessor.map(watch).into_iter().collect();
        Self { me, timing, watched, since: now, last_turn: now, last_rebalance: now }
    }

    /// A node has said that it can serve.
    pub fn hear(&mut self, node: NodeId, run: Run, now: Instant) {
        self.watched.insert(node, Watch { run: Some(run), deadline: now + self.timing.session });
    }

    /// Nothing listens at a node's address, so there is no need to wait for it.
    pub fn miss(&mut self, node: NodeId, now: Instant) {
        self.watched.insert(node, Watch { run: None, deadline: now });
    }

    /// Shows that it is listening. Call it several times a session.
    pub fn listen(&mut self, now: Instant) {
        if now > std::mem::replace(&mut self.last_turn, now) + self.timing.session / 2 {
            // It was this node that stood still.
            self.since = now;
            self.watched.retain(|_, watch| now < watch.deadline);
        }
    }

    /// What to propose now. It may be lost, and is then returned again.
    pub fn decide(&mut self, metadata: &Metadata, now: Instant) -> Vec<Command> {
        self.listen(now);
        let mut commands = Vec::new();
        for (&id, node) in &metadata.nodes.0 {
            let (Some(run), watch) = (node.run, self.watched.get(&id)) else { continue };
            let is_silent = now >= watch.map_or(self.since + self.timing.session, |w| w.deadline);
            let standing = match node.standing {
                Standing::Away if !is_silent && watch.is_some_and(|w| w.run == Some(run)) => {
                    Standing::Live
                }
                Standing::Live if is_silent && !(id == self.me && metadata.nodes.0.len() == 1) => {
                    Standing::Away
                }
                _ => continue,
            };
            commands.push(Command::Stand { node: id, run, standing });
        }
        if self.timing.rebalance.is_some_and(|interval| now >= self.last_rebalance + interval) {
            self.last_rebalance = now;
            let misled = metadata.partitions().filter(|(.., partition)| {
                let first = partition.replicas[0];
                partition.leader != Some(first)
                    && partition.successor.is_none()
                    && partition.in_sync.contains(&first)
            });
            commands.extend(misled.map(|(id, ..)| Command::Change(id, Change::ElectPreferred)));
        }
        commands
    }
}
