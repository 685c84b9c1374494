//! Reaching the shards that store share-partitions and share groups, on whichever node they are.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_coordinator::partition_for;
use chiplog_coordinator::share::{ShareKey, Standing, StateRequest};
use chiplog_wire::Code;
use futures_util::future::join_all;

use super::peers::{SharePeers, with_code};
use crate::coordination::{GroupCoordinator, ShareCoordinator};
use crate::inter_broker::ShareQuestion;

pub(crate) type StateAnswer = Result<Option<Standing>, Code>;

pub(crate) struct ShareStore {
    pub peers: SharePeers,
    pub groups: Arc<GroupCoordinator>,
    pub states: Arc<ShareCoordinator>,
}

impl ShareStore {
    /// The answer comes once it is durable and replicated.
    pub async fn ask(&self, key: &ShareKey, request: StateRequest) -> StateAnswer {
        let answers = self.ask_shard(vec![(key.clone(), request)]).await?;
        answers.into_iter().next().map_or(Err(Code::UnknownServerError), with_code)
    }

    /// The same for many, with one call to each shard. The answers are in the same order.
    pub async fn ask_all(&self, requests: Vec<(ShareKey, StateRequest)>) -> Vec<StateAnswer> {
        let mut answers = vec![Err(Code::CoordinatorNotAvailable); requests.len()];
        if requests.is_empty() || self.states.of("").await.is_err() {
            return answers;
        }
        let mut by_shard = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (place, request) in requests.into_iter().enumerate() {
            let shard = partition_for(&request.0.coordinator_key(), self.states.all().len());
            by_shard.entry(shard).or_default().extend([(place, request)]);
        }
        let ask = async |(places, requests)| (places, self.ask_shard(requests).await);
        for (places, found) in join_all(Vec::from_iter(by_shard.into_values().map(ask))).await {
            let found = places.into_iter().zip(found.into_iter().flatten());
            found.for_each(|(place, answer): (usize, _)| answers[place] = with_code(answer));
        }
        answers
    }

    /// See [`Groups::is_added_partition`](chiplog_coordinator::Groups::is_added_partition).
    pub async fn is_added(&self, key: &ShareKey) -> Result<Option<bool>, Code> {
        match self.groups.shards.coordinator_of(&key.group).await? {
            node if node == self.peers.node => self.is_added_here(key).await,
            node => self.peers.ask(node, ShareQuestion::IsAdded(key.clone())).await,
        }
    }

    pub(super) async fn is_added_here(&self, key: &ShareKey) -> Result<Option<bool>, Code> {
        self.groups
            .shards
            .of(&key.group)
            .await?
            .call(|groups, _| groups.is_added_partition(key))
            .await
    }

    pub(super) async fn ask_here(
        &self,
        requests: Vec<(ShareKey, StateRequest)>,
    ) -> Result<Vec<Result<Option<Standing>, i16>>, Code> {
        let slot = self
            .states
            .of(&requests.first().ok_or(Code::InvalidRequest)?.0.coordinator_key())
            .await?;
        let answers = slot.call(|states, effects| {
            let answer =
                |(key, request)| states.answer(&key, request, effects).map_err(|code| code.code());
            requests.into_iter().map(answer).collect()
        });
        answers.await
    }

    async fn ask_shard(
        &self,
        requests: Vec<(ShareKey, StateRequest)>,
    ) -> Result<Vec<Result<Option<Standing>, i16>>, Code> {
        match self.states.coordinator_of(&requests[0].0.coordinator_key()).await? {
            node if node == self.peers.node => self.ask_here(requests).await,
            node => self.peers.ask(node, ShareQuestion::States(requests)).await,
        }
    }
}
