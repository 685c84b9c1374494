//! Requests from one broker to another: transaction verification, transaction markers, and the
//! console's questions. `peer_server.rs` answers them.
//!
//! These types are sent between nodes of different releases, so their serialised names are fixed.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::NodeId;
use chiplog_cluster::peers::Calls;
use chiplog_cluster::replica::MarkerStamp;
use chiplog_coordinator::{Incarnation, TxnPartition, Version};
use chiplog_log::internal::{Marker, ProducerEpoch, ProducerId};
use chiplog_wire::Code;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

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
    Observe(Inquiry),
    Inspect(NodeQuestion, Rights),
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

    /// `None` unless `node` answers with `count` codes. It gives up as soon as `node` is fenced.
    async fn call_for_codes(
        &self,
        node: NodeId,
        request: &InterBrokerRequest,
        count: usize,
    ) -> Option<Vec<Result<(), Code>>> {
        let mut changes = self.metadata.changes();
        let is_unfenced = || self.metadata.load().metadata.nodes.is_unfenced(node);
        let fenced = async { while is_unfenced() && changes.changed().await.is_ok() {} };
        let timeout = self.controller.pace().stretch(TRANSACTION_TIMEOUT);
        let codes = tokio::select! {
            codes = self.calls.call::<Vec<i16>>(node, request, timeout) => codes.ok()?,
            () = fenced => return None,
        };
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

pub(crate) fn incarnation((id, epoch): (i64, i16)) -> Incarnation {
    Incarnation { id: ProducerId(id), epoch: ProducerEpoch(epoch) }
}
