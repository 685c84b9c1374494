//! What a transaction needs of other nodes: a coordinator's word, and markers in their partitions.
//! The console's questions come the same way.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::NodeId;
use chiplog_cluster::peers::{self, answer};
use chiplog_cluster::replica::MarkerStamp;
use chiplog_coordinator::{Incarnation, Place, Transactions, Version};
use chiplog_log::{Marker, ProducerEpoch, ProducerId};
use chiplog_security::tls::Stream;
use chiplog_wire::Code;
use serde::{Deserialize, Serialize};

use super::markers::Marking;
use crate::failure::Failure;
use crate::node::Node;
use crate::observe::Inquiry;

/// Longer than the other node waits for its own logs.
const PATIENCE: Duration = Duration::from_secs(8);

/// The first two are answered with one of Kafka's error codes for each partition.
#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    Vouch { id: String, producer: (i64, i16), partitions: Vec<Place>, adds: bool },
    Mark(Vec<SentMarker>),
    Observe(Inquiry),
}

/// A [`Marking`] in plain numbers.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentMarker {
    place: Place,
    producer: (i64, i16),
    committed: bool,
    coordinator_epoch: i32,
    is_version_2: bool,
    stamp: Option<MarkerStamp>,
}

impl From<&Marking> for SentMarker {
    fn from(Marking { place, producer, marker, version, stamp }: &Marking) -> Self {
        Self {
            place: place.clone(),
            producer: (producer.id.0, producer.epoch.0),
            committed: marker.committed,
            coordinator_epoch: marker.coordinator_epoch,
            is_version_2: *version == Version::Two,
            stamp: *stamp,
        }
    }
}

impl From<SentMarker> for Marking {
    fn from(sent: SentMarker) -> Self {
        Self {
            place: sent.place,
            producer: incarnation(sent.producer),
            marker: Marker { committed: sent.committed, coordinator_epoch: sent.coordinator_epoch },
            version: if sent.is_version_2 { Version::Two } else { Version::One },
            stamp: sent.stamp,
        }
    }
}

fn incarnation((id, epoch): (i64, i16)) -> Incarnation {
    Incarnation { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
}

pub(crate) async fn serve_peer(node: Arc<Node>, stream: Stream) {
    let node = &node;
    let handle = |ask| async move {
        let outcomes = match ask {
            Ask::Observe(inquiry) => return inquiry.answer(node).await,
            Ask::Vouch { id, producer, partitions, adds } => {
                let version = if adds { Version::Two } else { Version::One };
                node.vouch_here(&id, incarnation(producer), &partitions, version).await
            }
            Ask::Mark(markers) => {
                let markers = markers.into_iter().map(Marking::from);
                let written = node.mark_all(&Vec::from_iter(markers)).await;
                written.into_iter().map(|outcome| outcome.map_err(|failure| failure.code)).collect()
            }
        };
        let code = |outcome: Result<(), Code>| outcome.err().map_or(0, |code| code.code());
        answer(Ok::<Vec<_>, Code>(outcomes.into_iter().map(code).collect()))
    };
    peers::serve(stream, handle).await
}

impl Node {
    /// Makes sure that each partition will get a marker for what `producer` is about to write there.
    /// In the newer protocol, that adds them to its transaction.
    pub async fn vouch(
        self: &Arc<Self>,
        id: &str,
        producer: Incarnation,
        partitions: &[Place],
        version: Version,
    ) -> Vec<Result<(), Code>> {
        match self.coordinator::<Transactions>(id).await {
            Ok(node) if node == self.id => self.vouch_here(id, producer, partitions, version).await,
            Ok(node) => {
                let (id, producer) = (id.into(), (producer.id.0, producer.epoch.0));
                let adds = version == Version::Two;
                let ask = Ask::Vouch { id, producer, partitions: partitions.into(), adds };
                self.ask(node, &ask, partitions.len(), Code::CoordinatorNotAvailable).await
            }
            Err(code) => vec![Err(code); partitions.len()],
        }
    }

    async fn vouch_here(
        self: &Arc<Self>,
        id: &str,
        producer: Incarnation,
        partitions: &[Place],
        version: Version,
    ) -> Vec<Result<(), Code>> {
        let found = self.with_transaction(id, |shard, effects| {
            if version == Version::Two {
                shard.add(id, producer, partitions, version, effects)?;
            }
            shard.verify(id, producer, partitions)
        });
        match found.await {
            Ok(found) => found
                .iter()
                .map(|is_in| is_in.then_some(()).ok_or(Code::TransactionAbortable))
                .collect(),
            Err(code) => vec![Err(code); partitions.len()],
        }
    }

    /// Has `node` write these markers.
    pub(super) async fn mark_there(
        &self,
        node: NodeId,
        markers: &[Marking],
    ) -> Vec<Result<(), Failure>> {
        let ask = Ask::Mark(markers.iter().map(SentMarker::from).collect());
        let outcomes = self.ask(node, &ask, markers.len(), Code::NotLeaderOrFollower).await;
        outcomes.into_iter().map(|outcome| outcome.map_err(Failure::from)).collect()
    }

    /// It gives up as soon as the node is known to be away.
    async fn ask(
        &self,
        node: NodeId,
        ask: &Ask,
        count: usize,
        otherwise: Code,
    ) -> Vec<Result<(), Code>> {
        let mut changes = self.changes();
        let is_away = async {
            while self.topics.load().metadata.nodes.is_live(node) && changes.changed().await.is_ok()
            {
            }
        };
        let codes = tokio::select! {
            codes = self.calls.call::<Vec<i16>>(node, ask, self.member.pace().stretch(PATIENCE)) => codes.ok(),
            () = is_away => None,
        };
        match codes.filter(|codes| codes.len() == count) {
            Some(codes) => {
                codes.into_iter().map(|c| Code::try_from_code(c).map_or(Ok(()), Err)).collect()
            }
            None => vec![Err(otherwise); count],
        }
    }
}
