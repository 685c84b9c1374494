//! The sockets and the clock of replication. What is said and decided is in `chiplog_cluster::replica`.
//!
//! A node has one connection to each node that leads partitions for it. For each of those it keeps
//! one fetch standing there, so the cost goes with what is written, not with how many there are.
//! An empty frame at each beat shows that the connection lives.

mod feed;
mod follow;
mod handover;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chiplog_cluster::peers::Purpose;
use chiplog_cluster::{Command, Guest, Replica, Timing};
use chiplog_wire::{Frames, Malformed};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};

pub(crate) use self::handover::leave;
use crate::coordination;
use crate::disk::on_disk_thread;
use crate::node::Node;

/// Runs all that a node does with other nodes, until it is dropped.
pub(crate) async fn run(node: Arc<Node>, guests: mpsc::UnboundedReceiver<Guest>) {
    tokio::join!(receive(&node, guests), follow_leaders(&node), tend(&node), handover::run(&node));
}

/// The beats of one connection, and whether its other end lives.
struct Pulse {
    beats: Interval,
    patience: Duration,
    heard: Instant,
    has_spoken: bool,
}

impl Pulse {
    fn new(timing: Timing) -> Self {
        let mut beats = interval(timing.beat());
        beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { beats, patience: timing.lease(), heard: Instant::now(), has_spoken: true }
    }

    /// The next frame that has arrived and says something.
    fn take(&mut self, frames: &mut Frames) -> Result<Option<Bytes>, Malformed> {
        while let Some(frame) = frames.take()? {
            self.has_spoken = true;
            if !frame.is_empty() {
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// Waits for the next beat. Fails if the other end has been silent for too long.
    async fn beat(&mut self) -> Result<(), &'static str> {
        let now = self.beats.tick().await.into_std();
        if std::mem::take(&mut self.has_spoken) {
            self.heard = now;
        }
        if now > self.heard + self.patience { Err("it is silent") } else { Ok(()) }
    }
}

/// A leader's batch can be as large as a topic allows.
fn frames() -> Frames {
    Frames::up_to(i32::MAX as usize)
}

async fn receive(node: &Arc<Node>, mut guests: mpsc::UnboundedReceiver<Guest>) {
    while let Some((mut stream, hello)) = guests.recv().await {
        let (Ok(()), node) = (stream.rehome(), node.clone()) else { continue };
        match hello.purpose {
            Purpose::Follow(run) => {
                _ = tokio::spawn(feed::serve(node, stream, (hello.voter.node, run)))
            }
            _ => _ = tokio::spawn(coordination::serve_peer(node, stream)),
        }
    }
}

/// Keeps a task for each other node.
async fn follow_leaders(node: &Arc<Node>) {
    let (mut changes, mut tasks, mut known) = (node.changes(), JoinSet::new(), BTreeMap::new());
    loop {
        let nodes = node.topics.load().metadata.nodes.0.clone();
        for &leader in nodes.keys().filter(|&&other| other != node.id) {
            known.entry(leader).or_insert_with(|| tasks.spawn(follow::run(node.clone(), leader)));
        }
        known.extract_if(.., |id, _| !nodes.contains_key(id)).for_each(|(_, task)| task.abort());
        while tasks.try_join_next().is_some() {}
        let Ok(()) = changes.changed().await else { return };
    }
}

/// At each beat, proposes what the replicas ask for.
async fn tend(node: &Arc<Node>) {
    let (mut changes, tolerance) = (node.changes(), node.settings.cluster.tolerance);
    loop {
        sleep(node.settings.cluster.timing().beat()).await;
        let (topics, me) = (node.topics.load_full(), node.id);
        if topics.shared().next().is_none() {
            let Ok(()) = changes.changed().await else { return };
            continue;
        }
        let commands: Vec<_> = on_disk_thread(move || {
            let (nodes, now) = (&topics.metadata.nodes, Instant::now());
            let changes = topics.shared().filter_map(|(id, placed, replica)| {
                let change = match replica {
                    Ok(replica) => replica.tend(nodes, tolerance, now),
                    Err(_) => Replica::plead(me, placed, nodes, true),
                };
                Some(Command::Change(id, change?))
            });
            changes.collect()
        })
        .await;
        if !commands.is_empty() {
            // Whatever does not come of it is asked for again.
            let _ = node.member.propose(commands).await;
        }
    }
}
