//! Answering the connections that other nodes open to this broker.

use std::sync::Arc;

use chiplog_cluster::PeerConnection;
use chiplog_cluster::peers::{self, Answer, Purpose, answer};
use chiplog_coordinator::Version;
use chiplog_wire::Code;
use tokio::sync::mpsc;

use crate::coordination::{GroupCoordinator, MarkerWriter, TransactionCoordinator};
use crate::inter_broker::{InterBrokerRequest, MarkerWrite, incarnation};
use crate::mirrors::MirrorService;
use crate::observe::{GroupFinder, NodeInspector};
use crate::replication::ReplicaFetchServer;
use crate::restore::RestorePoints;
use crate::share::ShareService;

pub(crate) struct PeerServer {
    pub fetches: ReplicaFetchServer,
    pub transactions: Arc<TransactionCoordinator>,
    pub markers: Arc<MarkerWriter>,
    pub groups: Arc<GroupCoordinator>,
    pub shares: Arc<ShareService>,
    pub points: Option<Arc<RestorePoints>>,
    pub mirrors: Arc<MirrorService>,
    pub finder: Arc<GroupFinder>,
    pub inspector: Arc<NodeInspector>,
}

impl PeerServer {
    /// Gives each connection that the cluster's listener passes on a task of its own.
    pub async fn run(self: Arc<Self>, mut connections: mpsc::UnboundedReceiver<PeerConnection>) {
        while let Some((mut stream, hello)) = connections.recv().await {
            let (Ok(()), server) = (stream.rehome(), self.clone()) else { continue };
            match hello.purpose {
                Purpose::Follow(broker_epoch) => tokio::spawn(async move {
                    server.fetches.serve(stream, (hello.voter.node, broker_epoch)).await
                }),
                _ => tokio::spawn(async move {
                    peers::serve(stream, |request| server.answer(request)).await
                }),
            };
        }
    }

    fn points(&self) -> Result<&RestorePoints, &'static str> {
        self.points.as_deref().ok_or("it was started without a bucket")
    }

    async fn answer(&self, request: InterBrokerRequest) -> Answer {
        let outcomes = match request {
            InterBrokerRequest::Point(request) => {
                return answer(async { self.points()?.answer(request).await }.await);
            }
            InterBrokerRequest::MakePoint { is_last } => {
                return answer(async { self.points()?.make_here(is_last).await }.await);
            }
            InterBrokerRequest::RestoreOffsets(offsets) => {
                let offsets = Vec::from_iter(offsets.into_iter().map(Into::into));
                vec![self.groups.restore_offsets(&offsets).await]
            }
            InterBrokerRequest::Mirror(question) => {
                return self.mirrors.answer_peer(question).await;
            }
            InterBrokerRequest::Share(question) => return self.shares.answer_peer(question).await,
            InterBrokerRequest::Observe(inquiry) => return self.finder.answer(inquiry).await,
            InterBrokerRequest::Inspect(question, rights) => {
                return answer(Ok::<_, Code>(self.inspector.answer_peer(question, rights).await));
            }
            InterBrokerRequest::VerifyTransaction { id, producer, partitions, adds } => {
                let version = if adds { Version::Two } else { Version::One };
                self.transactions
                    .verify_locally(&id, incarnation(producer), &partitions, version)
                    .await
            }
            InterBrokerRequest::WriteMarkers(markers) => {
                let markers = Vec::from_iter(markers.into_iter().map(MarkerWrite::from));
                let written = self.markers.write(&markers).await;
                written.into_iter().map(|outcome| outcome.map_err(|error| error.code)).collect()
            }
        };
        let code = |outcome: Result<(), Code>| outcome.err().map_or(0, |code| code.code());
        answer(Ok::<Vec<_>, Code>(outcomes.into_iter().map(code).collect()))
    }
}
