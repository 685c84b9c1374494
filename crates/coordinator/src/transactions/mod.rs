//! The transactional ids of one partition, each with its producer and its current transaction.
//!
//! ```text
//! Empty ──add──▶ Ongoing ──end, fence or timeout──▶ Decided ──every marker is written──▶ Complete
//!   ▲               ▲                                                                      │ │
//!   │               └───────────────────────────────add────────────────────────────────────┘ │
//!   └───────────────────────────────────────────────init─────────────────────────────────────┘
//! ```
//!
//! The record of the decision is the commit point. A coordinator that loads it writes the markers
//! again.

mod describe;
mod end;
mod format;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chiplog_record::{ProducerEpoch, ProducerId, Timestamp};
use chiplog_wire::Code;

pub use self::describe::STATES;
pub use self::end::Decision;
pub use self::format::{TransactionRecord, translate_transaction};
use crate::timers::DeadlineTimers;
use crate::{Effects, Incarnation, MAX_ID_BYTES, Shard, UnreadableFields, millis};

/// The most transactional ids in one partition. Beyond that, the id that has been idle longest is
/// deleted.
const MAX_IDS: usize = 10_000;
/// The last epoch that a producer is given, so that one more is left to fence it with.
const LAST_EPOCH: ProducerEpoch = ProducerEpoch(i16::MAX - 1);

/// A topic and a partition.
pub type TxnPartition = (String, i32);

/// Which of Kafka's two protocols for transactions a request follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Version {
    /// The producer adds partitions itself, and keeps its epoch.
    #[default]
    One,
    /// KIP-890: writing adds the partition, and each transaction has an epoch of its own.
    Two,
}

/// The transactional ids that one partition of `__transaction_state` stores.
#[derive(Debug, Default)]
pub struct Transactions {
    ids: BTreeMap<String, Transaction>,
    /// When each ongoing transaction times out.
    timers: DeadlineTimers,
    /// The ids whose markers have yet to be written.
    decided: BTreeSet<String>,
    spare: Option<ProducerId>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Transaction {
    producer: Incarnation,
    /// The previous producer id, whose epochs ran out.
    previous_id: Option<ProducerId>,
    /// The producer id to use once this transaction is complete.
    next_id: Option<ProducerId>,
    /// The producer's id and epoch before a bump that it may not have learned of. It may still use
    /// them in InitProducerId. Kafka's record has no field for this.
    last_incarnation: Option<Incarnation>,
    timeout: Duration,
    state: TxnState,
    /// Once the transaction is decided, only the partitions that still need their marker.
    partitions: BTreeSet<TxnPartition>,
    started: Option<Timestamp>,
    updated: Timestamp,
    version: Version,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TxnState {
    Empty,
    Ongoing,
    Decided { committed: bool },
    Complete { committed: bool },
}

impl Transaction {
    fn is_idle(&self) -> bool {
        matches!(self.state, TxnState::Empty | TxnState::Complete { .. })
    }

    /// Fails unless a producer with the `claimed` id and epoch may write now.
    fn validate_producer(&self, claimed: Incarnation) -> Result<(), Code> {
        if claimed == self.successor() && matches!(self.state, TxnState::Decided { .. }) {
            Err(Code::ConcurrentTransactions)
        } else if claimed.id != self.producer.id {
            Err(Code::InvalidProducerIdMapping)
        } else if claimed.epoch != self.producer.epoch || claimed.epoch > LAST_EPOCH {
            Err(Code::ProducerFenced)
        } else {
            Ok(())
        }
    }

    /// The producer id and epoch of the next transaction.
    fn successor(&self) -> Incarnation {
        self.next_id.map_or(self.producer, |id| Incarnation { id, epoch: ProducerEpoch(0) })
    }
}

impl Transactions {
    /// Supplies a spare producer id. A call that needs one and has none fails with
    /// `CoordinatorLoadInProgress`.
    pub fn supply(&mut self, id: ProducerId) {
        self.spare = Some(id);
    }

    /// InitProducerId. A producer that only wants a new epoch passes the id and epoch that it
    /// `was`. Any other producer fences the previous one.
    ///
    /// Like every call here, this fails with `ConcurrentTransactions` while markers are being
    /// written.
    pub fn init(
        &mut self,
        id: &str,
        timeout_ms: i32,
        was: Option<Incarnation>,
        effects: &mut Effects<'_>,
    ) -> Result<Incarnation, Code> {
        let timeout = millis(timeout_ms);
        if id.is_empty() || (id.len() > MAX_ID_BYTES && !self.ids.contains_key(id)) {
            return Err(Code::InvalidRequest);
        }
        if timeout.is_zero() || timeout > effects.config.max_transaction_timeout {
            return Err(Code::InvalidTransactionTimeout);
        }
        let (producer, previous_id) = match self.ids.get(id) {
            None => {
                self.make_room(effects).and_then(|()| self.new_producer()).map(|p| (p, None))?
            }
            Some(known)
                if was.is_some_and(|was| {
                    was != known.producer && Some(was) != known.last_incarnation
                }) =>
            {
                return Err(Code::ProducerFenced);
            }
            Some(known) if !known.is_idle() => {
                self.fence(id, was, effects);
                return Err(Code::ConcurrentTransactions);
            }
            Some(known)
                if was.is_some()
                    && was == known.last_incarnation
                    && known.producer.epoch <= LAST_EPOCH =>
            {
                (known.producer, known.previous_id)
            }
            Some(&Transaction { producer, .. }) if producer.epoch >= LAST_EPOCH => {
                (self.new_producer()?, Some(producer.id))
            }
            Some(known) => (known.producer.bumped(), known.previous_id),
        };
        let fresh = Transaction {
            producer,
            previous_id,
            next_id: None,
            last_incarnation: was,
            timeout,
            state: TxnState::Empty,
            partitions: BTreeSet::new(),
            started: None,
            updated: effects.date,
            version: self.ids.get(id).map(|known| known.version).unwrap_or_default(),
        };
        self.ids.insert(id.into(), fresh);
        self.save(id, effects);
        Ok(producer)
    }

    /// AddPartitionsToTxn. The transaction begins if it is not ongoing yet.
    pub fn add(
        &mut self,
        id: &str,
        producer: Incarnation,
        partitions: &[TxnPartition],
        version: Version,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let known = self.known(id)?;
        known.validate_producer(producer)?;
        if known.is_idle() {
            (known.state, known.started, known.last_incarnation) =
                (TxnState::Ongoing, Some(effects.date), None);
        }
        known.version = version;
        known.partitions.extend(partitions.iter().cloned());
        // The record is written even if nothing has changed, because this coordinator may have been
        // replaced.
        self.save(id, effects);
        Ok(())
    }

    /// Transaction verification: whether each partition is in the producer's transaction, and so is
    /// sure to get a marker.
    pub fn verify(
        &mut self,
        id: &str,
        producer: Incarnation,
        partitions: &[TxnPartition],
    ) -> Result<Vec<bool>, Code> {
        let known = self.known(id)?;
        known.validate_producer(producer)?;
        Ok(partitions.iter().map(|place| known.partitions.contains(place)).collect())
    }

    fn known(&mut self, id: &str) -> Result<&mut Transaction, Code> {
        let unknown =
            if id.is_empty() { Code::InvalidRequest } else { Code::InvalidProducerIdMapping };
        self.ids.get_mut(id).ok_or(unknown)
    }

    fn new_producer(&mut self) -> Result<Incarnation, Code> {
        let id = self.spare.take().ok_or(Code::CoordinatorLoadInProgress)?;
        Ok(Incarnation { id, epoch: ProducerEpoch(0) })
    }

    fn make_room(&mut self, effects: &mut Effects<'_>) -> Result<(), Code> {
        if self.ids.len() >= MAX_IDS {
            let idle = self.ids.iter().filter(|(_, known)| known.is_idle());
            let oldest = idle.min_by_key(|(_, known)| known.updated).map(|(id, _)| id.clone());
            let oldest = oldest.ok_or(Code::CoordinatorNotAvailable)?;
            self.ids.remove(&oldest);
            effects.records.push((format::key(&oldest), None));
        }
        Ok(())
    }

    /// Follows any change to a transactional id: writes its record, and schedules its timeout or
    /// its markers.
    fn save(&mut self, id: &str, effects: &mut Effects<'_>) {
        let Some(known) = self.ids.get_mut(id) else { return };
        known.updated = effects.date;
        effects.records.push((format::key(id), Some(format::value(known))));
        self.schedule(id, effects);
    }

    fn schedule(&mut self, id: &str, effects: &mut Effects<'_>) {
        let Some(known) = self.ids.get(id) else { return };
        // A start time in the future means that the clock has been set back since.
        let left = known
            .timeout
            .saturating_sub(effects.date.since(known.started.unwrap_or(known.updated)));
        // A running timer is left as it is, so that setting the clock aborts no transaction.
        let due = self.timers.get(id).unwrap_or(effects.now.plus(left));
        self.timers.set(id, (known.state == TxnState::Ongoing).then_some(due));
        if let TxnState::Decided { .. } = known.state {
            effects.decided |= self.decided.insert(id.into());
        } else {
            self.decided.remove(id);
        }
    }
}

impl Incarnation {
    fn bumped(self) -> Self {
        Self { epoch: ProducerEpoch(self.epoch.0.saturating_add(1)), ..self }
    }
}

impl Shard for Transactions {
    fn replay(
        &mut self,
        key: &[u8],
        value: Option<&[u8]>,
        _: Option<ProducerId>,
        _: Timestamp,
    ) -> Result<(), UnreadableFields> {
        let Some(id) = format::parse_key(key)? else { return Ok(()) };
        match value.map(format::parse_value).transpose()?.flatten() {
            Some(transaction) => self.ids.insert(id, transaction),
            None => self.ids.remove(&id),
        };
        Ok(())
    }

    fn resume(&mut self, effects: &mut Effects<'_>) {
        let busy = self.ids.iter().filter(|(_, known)| !known.is_idle()).map(|(id, _)| id.clone());
        busy.collect::<Vec<_>>().iter().for_each(|id| self.schedule(id, effects));
    }

    fn next_deadline(&self) -> Option<Timestamp> {
        self.timers.next()
    }

    fn tick(&mut self, effects: &mut Effects<'_>) {
        for id in self.timers.due(effects.now) {
            // No other producer has replaced this one, so it may continue in a new epoch.
            self.fence(&id, self.ids.get(&id).map(|known| known.producer), effects);
        }
    }

    fn expire(&mut self, effects: &mut Effects<'_>) {
        let oldest = effects.date.minus(effects.config.transactional_id_retention);
        let gone = self.ids.extract_if(.., |_, known| known.is_idle() && known.updated <= oldest);
        effects.records.extend(gone.map(|(id, _)| (format::key(&id), None)));
    }
}
