//! Requests from one broker to another: transaction verification, transaction markers, restore points,
//! share groups, and the console's questions. `peer_server.rs` answers them.
//!
//! These types are sent between nodes of different releases, so their serialised names are fixed.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::NodeId;
use chiplog_cluster::peers::Calls;
use chiplog_cluster::points::PointRequest;
use chiplog_cluster::replica::MarkerStamp;
use chiplog_coordinator::share::{ShareKey, StateRequest};
use chiplog_coordinator::{Incarnation, OffsetAndMetadata, StoredOffset, TxnPartition, Version};
use chiplog_log::internal::{Id, Marker, ProducerEpoch, ProducerId};
use chiplog_wire::Code;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::inquiry::{Inquiry, NodeQuestion, Rights};
use crate::metadata::{ControllerChannel, MetadataCache};

/// Longer than the other node waits for its own logs.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(8);
/// The console shows a page without a node that takes longer.
const INQUIRY_TIMEOUT: Duration = Duration::from_secs(1);
/// The same, if that node has to read its files.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(crate) enum InterBrokerRequest {
    /// Answered with one of Kafka's error codes for each partition.
    #[serde(rename = "Vouch")]
    VerifyTransaction {
        id: String,
        producer: (i64, i16),
        partitions: Vec<TxnPartition>,
        adds: bool,
    },
    /// Answered with one of Kafka's error codes for each marker.
    #[serde(rename = "Mark")]
    WriteMarkers(Vec<SentMarker>),
    /// A step of a restore point's round.
    Point(PointRequest),
    /// Asks the maker of restore points for one. It `is_last` if the cluster stops after it.
    MakePoint {
        is_last: bool,
    },
    /// Answered with one of Kafka's error codes.
    RestoreOffsets(Vec<SentOffset>),
    /// A question about a mirror, which only a node with mirrors can read.
    Mirror(serde_json::Value),
    Share(ShareQuestion),
    Observe(Inquiry),
    Inspect(NodeQuestion, Rights),
}

/// Each is answered with a result that has one of Kafka's codes.
#[derive(Serialize, Deserialize)]
pub(crate) enum ShareQuestion {
    /// They belong to one shard. Each gets a result of its own.
    States(Vec<(ShareKey, StateRequest)>),
    /// For the group's coordinator.
    IsAdded(ShareKey),
    /// For the leader of that partition, which answers once the batch is durable.
    Letters { topic: String, partition: i32, batch: Vec<u8> },
    /// The share-partitions of this group that the node has.
    InFlight(String),
}

/// A marker on its way to a partition.
#[derive(Clone)]
pub(crate) struct MarkerWrite {
    pub place: TxnPartition,
    pub producer: Incarnation,
    pub marker: Marker,
    pub version: Version,
    /// Set if the marker travels between nodes, and so may arrive late.
    pub stamp: Option<MarkerStamp>,
}

/// A [`MarkerWrite`] in plain numbers.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentMarker {
    place: TxnPartition,
    producer: (i64, i16),
    committed: bool,
    coordinator_epoch: i32,
    is_version_2: bool,
    stamp: Option<MarkerStamp>,
}

/// A [`StoredOffset`] in plain numbers.
#[derive(Serialize, Deserialize)]
pub(crate) struct SentOffset {
    group: String,
    place: TxnPartition,
    topic_id: Option<Id>,
    offset: i64,
    leader_epoch: i32,
    metadata: String,
}

pub(crate) struct InterBrokerClient {
    calls: Calls,
    metadata: Arc<MetadataCache>,
    controller: Arc<ControllerChannel>,
}

impl InterBrokerClient {
    pub fn new(
        calls: Calls,
        metadata: Arc<MetadataCache>,
        controller: Arc<ControllerChannel>,
    ) -> Self {
        Self { calls, metadata, controller }
    }

    /// Has the `coordinator` of the transactional `id` verify each of the `partitions`.
    pub async fn verify_transaction(
        &self,
        coordinator: NodeId,
        id: &str,
        producer: Incarnation,
        partitions: &[TxnPartition],
        version: Version,
    ) -> Vec<Result<(), Code>> {
        let request = InterBrokerRequest::VerifyTransaction {
            id: id.into(),
            producer: (producer.id.0, producer.epoch.0),
            partitions: partitions.into(),
            adds: version == Version::Two,
        };
        let outcomes = self.call_for_codes(coordinator, &request, partitions.len()).await;
        outcomes.unwrap_or_else(|| vec![Err(Code::CoordinatorNotAvailable); partitions.len()])
    }

    /// Has the `leader` of their partitions write these markers.
    pub async fn write_markers(
        &self,
        leader: NodeId,
        markers: &[MarkerWrite],
    ) -> Vec<Result<(), Code>> {
        let request =
            InterBrokerRequest::WriteMarkers(markers.iter().map(SentMarker::from).collect());
        let outcomes = self.call_for_codes(leader, &request, markers.len()).await;
        outcomes.unwrap_or_else(|| vec![Err(Code::NotLeaderOrFollower); markers.len()])
    }

    /// Has the `coordinator` of one shard commit the offsets of a restored topic.
    pub async fn restore_offsets(
        &self,
        coordinator: NodeId,
        offsets: &[StoredOffset],
    ) -> Result<(), Code> {
        let request =
            InterBrokerRequest::RestoreOffsets(offsets.iter().map(SentOffset::from).collect());
        let outcomes = self.call_for_codes(coordinator, &request, 1).await;
        outcomes.map_or(Err(Code::CoordinatorNotAvailable), |outcomes| outcomes[0])
    }

    /// It gives up as soon as `node` is fenced.
    pub async fn call_while_unfenced<T: DeserializeOwned>(
        &self,
        node: NodeId,
        request: &InterBrokerRequest,
        timeout: Duration,
    ) -> Result<T, String> {
        let mut changes = self.metadata.changes();
        let is_unfenced = || self.metadata.load().metadata.nodes.is_unfenced(node);
        let fenced = async { while is_unfenced() && changes.changed().await.is_ok() {} };
        tokio::select! {
            answer = self.calls.call(node, request, timeout) => answer.map_err(|error| error.to_string()),
            () = fenced => Err("it is fenced".into()),
        }
    }

    /// `None` if `node` does not answer in time.
    pub async fn inquire<T: DeserializeOwned>(&self, node: NodeId, inquiry: Inquiry) -> Option<T> {
        self.calls.call(node, &InterBrokerRequest::Observe(inquiry), INQUIRY_TIMEOUT).await.ok()
    }

    /// `None` if `node` does not answer in time.
    pub async fn inspect<T: DeserializeOwned>(
        &self,
        node: NodeId,
        question: NodeQuestion,
        rights: Rights,
    ) -> Option<T> {
        let reads = matches!(question, NodeQuestion::Replica(..));
        let timeout = if reads { READ_TIMEOUT } else { INQUIRY_TIMEOUT };
        self.calls.call(node, &InterBrokerRequest::Inspect(question, rights), timeout).await.ok()
    }

    /// `None` unless `node` answers with `count` codes.
    async fn call_for_codes(
        &self,
        node: NodeId,
        request: &InterBrokerRequest,
        count: usize,
    ) -> Option<Vec<Result<(), Code>>> {
        let timeout = self.controller.pace().stretch(TRANSACTION_TIMEOUT);
        let codes: Vec<i16> = self.call_while_unfenced(node, request, timeout).await.ok()?;
        let outcome = |&code: &i16| Code::try_from_code(code).map_or(Ok(()), Err);
        (codes.len() == count).then(|| codes.iter().map(outcome).collect())
    }
}

impl From<&MarkerWrite> for SentMarker {
    fn from(MarkerWrite { place, producer, marker, version, stamp }: &MarkerWrite) -> Self {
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

impl From<SentMarker> for MarkerWrite {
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

impl From<&StoredOffset> for SentOffset {
    fn from(stored: &StoredOffset) -> Self {
        let StoredOffset { group, topic, topic_id, partition, position } = stored.clone();
        let OffsetAndMetadata { offset, leader_epoch, metadata } = position;
        let (place, topic_id) = ((topic, partition), topic_id.map(|id| Id(id.into_bytes())));
        Self { group, place, topic_id, offset, leader_epoch, metadata }
    }
}

impl From<SentOffset> for StoredOffset {
    fn from(sent: SentOffset) -> Self {
        let SentOffset {
            group,
            place: (topic, partition),
            topic_id,
            offset,
            leader_epoch,
            metadata,
        } = sent;
        let topic_id = topic_id.map(|id| Uuid::from_bytes(id.0));
        Self {
            group,
            topic,
            topic_id,
            partition,
            position: OffsetAndMetadata { offset, leader_epoch, metadata },
        }
    }
}

pub(crate) fn incarnation((id, epoch): (i64, i16)) -> Incarnation {
    Incarnation { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
}
