//! The records of `__transaction_state`: one key for each transactional id.

use chiplog_record::{ProducerEpoch, ProducerId, Timestamp, TimestampExt};
use chiplog_wire::fields::{FieldWriter, Fields, UnreadableFields};

use super::{Transaction, TxnPartition, TxnState, Version};
use crate::{Incarnation, by_topic, millis};

const KEY: i16 = 0;
/// The newest version of the value, and the first with tagged fields.
const FLEXIBLE: i16 = 1;

/// The states, in the order of their numbers.
pub(super) const STORED: [TxnState; 6] = [
    TxnState::Empty,
    TxnState::Ongoing,
    TxnState::Decided { committed: true },
    TxnState::Decided { committed: false },
    TxnState::Complete { committed: true },
    TxnState::Complete { committed: false },
];
const DEAD: usize = 6;

impl TxnState {
    pub(super) fn number(self) -> usize {
        STORED.iter().take_while(|&&state| state != self).count()
    }
}

impl Transaction {
    /// Its partitions' numbers, by topic.
    pub(super) fn topics(&self) -> Vec<(&str, Vec<i32>)> {
        by_topic(self.partitions.iter().map(|(topic, index)| (topic.as_str(), *index)))
    }
}

pub(super) fn key(id: &str) -> Vec<u8> {
    FieldWriter::versioned(KEY, i16::MAX).text(id).finish()
}

pub(super) fn value(transaction: &Transaction) -> Vec<u8> {
    let Transaction { producer, timeout, state, started, updated, .. } = *transaction;
    let out = FieldWriter::versioned(FLEXIBLE, FLEXIBLE).put(producer.id.0).put(producer.epoch.0);
    let out = out.put(timeout.as_millis() as i32).put(state.number() as i8);
    let out = match state {
        TxnState::Empty => out.null(),
        _ => out.array(transaction.topics(), |out, (topic, partitions)| {
            out.text(topic).array(partitions, FieldWriter::put).tags([])
        }),
    };
    let id = |id: Option<ProducerId>| id.map(|id| FieldWriter::tagged().put(id.0));
    let version = (transaction.version == Version::Two).then(|| FieldWriter::tagged().put(2i16));
    let tags = [id(transaction.previous_id), id(transaction.next_id), version];
    out.put(updated.0).put(Timestamp::raw(started)).tags(tags).finish()
}

/// The transactional id, unless the key is of a type that we do not know.
pub(super) fn parse_key(bytes: &[u8]) -> Result<Option<String>, UnreadableFields> {
    let (kind, mut key) = Fields::versioned(bytes, i16::MAX)?;
    (kind == KEY).then(|| key.text()).transpose()
}

/// `None` if the id was about to be deleted.
pub(super) fn parse_value(bytes: &[u8]) -> Result<Option<Transaction>, UnreadableFields> {
    let (..=FLEXIBLE, mut value) = Fields::versioned(bytes, FLEXIBLE)? else {
        return Err(UnreadableFields);
    };
    let producer = Incarnation { id: ProducerId(value.get()?), epoch: ProducerEpoch(value.get()?) };
    let (timeout, number) = (millis(value.get()?), value.get::<i8>()? as usize);
    let topics: Vec<_> = value.array(|entry| {
        let (topic, partitions): (_, Vec<i32>) = (entry.text()?, entry.array(Fields::get)?);
        entry.tags().map(|_| partitions.into_iter().map(move |index| (topic.clone(), index)))
    })?;
    let (updated, started) = (Timestamp(value.get()?), Timestamp::from_raw(value.get()?));
    let tags = value.tags()?;
    let id = |tag| Ok(tags.get(tag, Fields::get::<i64>)?.filter(|&id| id >= 0).map(ProducerId));
    if number == DEAD {
        return Ok(None);
    }
    Ok(Some(Transaction {
        producer,
        previous_id: id(0)?,
        next_id: id(1)?,
        last_incarnation: None,
        timeout,
        state: *STORED.get(number).ok_or(UnreadableFields)?,
        partitions: topics.into_iter().flatten().collect(),
        started,
        updated,
        version: if tags.get(2, Fields::get::<i16>)? >= Some(2) {
            Version::Two
        } else {
            Version::One
        },
    }))
}

/// Rewrites a transactional id's record for another cluster, in which the producers have other ids.
/// `None` for other records.
pub fn translate_transaction(
    key: &[u8],
    bytes: &[u8],
    renumber: impl Fn(ProducerId) -> ProducerId,
) -> Option<Vec<u8>> {
    parse_key(key).ok()??;
    let mut transaction = parse_value(bytes).ok()??;
    let Transaction { producer, previous_id, next_id, .. } = &mut transaction;
    for id in [&mut producer.id].into_iter().chain(previous_id).chain(next_id) {
        *id = renumber(*id);
    }
    Some(value(&transaction))
}

/// What one record says of a transactional id, as far as a restore needs to know.
#[derive(Clone, Debug, Default)]
pub struct TransactionRecord {
    /// The transactional id.
    pub id: String,
    /// `None` if the id is deleted.
    pub producer: Option<ProducerId>,
    /// Set if the transaction is decided and commits, and may lack markers in these partitions.
    pub commits_in: Option<Vec<TxnPartition>>,
    /// When a commit was decided or completed, if that is what the record says.
    pub committed_at: Option<Timestamp>,
}

impl TransactionRecord {
    /// `None` for a record of another kind.
    pub fn parse(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, UnreadableFields> {
        let Some(id) = parse_key(key)? else { return Ok(None) };
        let Some(known) = value.map(parse_value).transpose()?.flatten() else {
            return Ok(Some(Self { id, ..Self::default() }));
        };
        let is_committing = known.state == TxnState::Decided { committed: true };
        let has_committed = known.state == TxnState::Complete { committed: true };
        Ok(Some(Self {
            id,
            producer: Some(known.producer.id),
            commits_in: is_committing.then(|| known.partitions.into_iter().collect()),
            committed_at: (is_committing || has_committed).then_some(known.updated),
        }))
    }
}
