//! The transaction coordinator: calls on the shard of a transactional id, and transaction verification.

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::NodeId;
use chiplog_coordinator::{Effects, Incarnation, Transactions, TxnPartition, Version};
use chiplog_wire::Code;
use tokio::time::{Instant, timeout_at};

use super::completion::MarkerSender;
use super::context::ShardContext;
use super::producer_ids::ProducerIdManager;
use super::shards::Shards;
use crate::inter_broker::InterBrokerClient;
use crate::metadata::ConfigManager;
use crate::node::LocalNode;

/// How long a request waits for the markers of its producer's last transaction. After that, its
/// client is told to ask again.
const MARKER_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct TransactionCoordinator {
    pub shards: Shards<Transactions>,
    node: NodeId,
    producer_ids: Arc<ProducerIdManager>,
    brokers: Arc<InterBrokerClient>,
}

impl TransactionCoordinator {
    pub fn new(
        node: Arc<LocalNode>,
        context: Arc<ShardContext>,
        configs: Arc<ConfigManager>,
        producer_ids: Arc<ProducerIdManager>,
        brokers: Arc<InterBrokerClient>,
        markers: MarkerSender,
    ) -> Self {
        let (id, markers) = (node.id, Arc::new(markers));
        let shards = Shards::new(node, context, configs, move |slot| {
            tokio::spawn(markers.clone().complete_transactions(slot.clone()));
        });
        Self { shards, node: id, producer_ids, brokers }
    }

    /// Makes a call on the shard of a transactional id, and returns its answer once that may be
    /// sent. The call is repeated if it only lacks a new producer id, or if it came before the last
    /// transaction had its markers.
    pub async fn call<T>(
        &self,
        id: &str,
        mut call: impl FnMut(&mut Transactions, &mut Effects<'_>) -> Result<T, Code>,
    ) -> Result<T, Code> {
        let (slot, deadline) = (self.shards.of(id).await?, Instant::now() + MARKER_TIMEOUT);
        let mut spare = None;
        loop {
            let called = slot.run(|shard, effects| {
                spare.take().into_iter().for_each(|id| shard.supply(id));
                call(shard, effects)
            });
            let (answer, gate) = called.await?;
            match answer {
                Err(Code::CoordinatorLoadInProgress) => {
                    spare = Some(self.producer_ids.allocate().await?)
                }
                Err(Code::ConcurrentTransactions) if self.await_markers(id, deadline).await => {}
                answer => return gate.pass(answer).await?,
            }
        }
    }

    /// Waits until the id's last transaction is complete, so that whoever ended it can read the outcome.
    pub async fn await_completion(&self, id: &str) {
        self.await_markers(id, Instant::now() + MARKER_TIMEOUT).await;
    }

    /// Transaction verification: makes sure that each partition will get a marker for what
    /// `producer` is about to write there. In version 2 of the protocol, this adds the partitions to
    /// the transaction. The id's coordinator may be any node.
    pub async fn verify(
        &self,
        id: &str,
        producer: Incarnation,
        partitions: &[TxnPartition],
        version: Version,
    ) -> Vec<Result<(), Code>> {
        match self.shards.coordinator_of(id).await {
            Ok(node) if node == self.node => {
                self.verify_locally(id, producer, partitions, version).await
            }
            Ok(node) => {
                self.brokers.verify_transaction(node, id, producer, partitions, version).await
            }
            Err(code) => vec![Err(code); partitions.len()],
        }
    }

    /// Like [`verify`](Self::verify), but fails unless this node is the id's coordinator.
    pub async fn verify_locally(
        &self,
        id: &str,
        producer: Incarnation,
        partitions: &[TxnPartition],
        version: Version,
    ) -> Vec<Result<(), Code>> {
        let verified = self.call(id, |shard, effects| {
            if version == Version::Two {
                shard.add(id, producer, partitions, version, effects)?;
            }
            shard.verify(id, producer, partitions)
        });
        let outcome = |is_in: &bool| is_in.then_some(()).ok_or(Code::TransactionAbortable);
        match verified.await {
            Ok(verified) => verified.iter().map(outcome).collect(),
            Err(code) => vec![Err(code); partitions.len()],
        }
    }

    /// Returns false if the id still lacks markers at `deadline`.
    async fn await_markers(&self, id: &str, deadline: Instant) -> bool {
        let Ok(slot) = self.shards.of(id).await else { return false };
        loop {
            let marked = slot.marked.notified();
            let is_ending = slot.run(|shard, _| shard.is_ending(id)).await;
            match is_ending {
                Ok((true, _)) if timeout_at(deadline, marked).await.is_ok() => {}
                other => return matches!(other, Ok((false, _))) && Instant::now() < deadline,
            }
        }
    }
}
