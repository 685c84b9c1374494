//! Transactions as ListTransactions and DescribeTransactions show them.

use std::time::Duration;

use chiplog_record::{Timestamp, TimestampExt};
use chiplog_wire::messages::describe_transactions_response::{
    TopicData, TransactionState as Described,
};
use chiplog_wire::messages::list_transactions_response::TransactionState as Listed;
use chiplog_wire::text;

use super::Transactions;
use crate::Effects;

/// Kafka's names for the states, in the order of their numbers. chiplog never uses the last two.
pub const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "Dead",
    "PrepareEpochFence",
];

impl Transactions {
    /// Every id, or those whose latest transaction began more than `older_than` ago.
    pub fn list(&self, older_than: Option<Duration>, effects: &Effects<'_>) -> Vec<Listed> {
        let latest = older_than.map(|age| effects.date.minus(age));
        let wanted =
            self.ids.iter().filter(|(_, known)| latest.is_none() || known.started < latest);
        let listed = wanted.map(|(id, known)| {
            Listed::default()
                .with_transactional_id(text(id).into())
                .with_producer_id(known.producer.id.0.into())
                .with_transaction_state(STATES[known.state.number()].into())
        });
        listed.collect()
    }

    /// One id, with the partitions of its transaction.
    pub fn describe(&self, id: &str) -> Option<Described> {
        let known = self.ids.get(id)?;
        let topics = known.topics().into_iter().map(|(topic, partitions)| {
            TopicData::default().with_topic(text(topic).into()).with_partitions(partitions)
        });
        let described = Described::default()
            .with_transaction_state(STATES[known.state.number()].into())
            .with_transaction_timeout_ms(known.timeout.as_millis() as i32)
            .with_transaction_start_time_ms(Timestamp::raw(known.started))
            .with_producer_id(known.producer.id.0.into())
            .with_producer_epoch(known.producer.epoch.0);
        Some(described.with_topics(topics.collect()))
    }
}
