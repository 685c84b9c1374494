//! Ending a transaction: storing the decision, and tracking its markers.

use chiplog_wire::Code;

use super::{LAST_EPOCH, Transactions, TxnPartition, TxnState, Version};
use crate::{Effects, Incarnation};

/// The markers that a decided transaction still lacks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The transactional id.
    pub id: String,
    /// The producer id and epoch that the markers carry.
    pub producer: Incarnation,
    /// Whether the transaction commits.
    pub committed: bool,
    /// In the newer protocol, the markers' epoch is later than that of the transaction's batches.
    pub version: Version,
    /// The partitions that still need a marker.
    pub partitions: Vec<TxnPartition>,
}

impl Transactions {
    /// EndTxn. Returns the producer id and epoch for the producer's next transaction.
    pub fn end(
        &mut self,
        id: &str,
        claimed: Incarnation,
        committed: bool,
        version: Version,
        effects: &mut Effects<'_>,
    ) -> Result<Incarnation, Code> {
        let known = self.known(id)?;
        let has_ended = !matches!(known.state, TxnState::Empty | TxnState::Ongoing);
        let has_rolled_over = Some(claimed.id) == known.previous_id
            && (claimed.epoch, known.producer.epoch.0) == (LAST_EPOCH, 0);
        let is_retry = has_ended
            && match version {
                Version::One => claimed == known.producer,
                Version::Two => claimed.bumped() == known.producer || has_rolled_over,
            };
        if is_retry {
            return match known.state {
                TxnState::Decided { committed: was } | TxnState::Complete { committed: was }
                    if was != committed =>
                {
                    Err(Code::InvalidTxnState)
                }
                _ if known.successor().epoch > LAST_EPOCH => Err(Code::ProducerFenced),
                _ => {
                    // A coordinator that has been replaced could mistake the end of the next
                    // transaction for this retry. Such a coordinator cannot commit a record, so the
                    // answer waits for one.
                    let successor = known.successor();
                    self.save(id, effects);
                    Ok(successor)
                }
            };
        }
        known.validate_producer(claimed)?;
        // A producer that cannot know whether its write began a transaction may abort in any case.
        if known.is_idle() && (committed || version == Version::One) {
            return Err(Code::InvalidTxnState);
        }
        let is_exhausted = version == Version::Two && claimed.epoch == LAST_EPOCH;
        let next_id = is_exhausted.then(|| self.new_producer()).transpose()?.map(|next| next.id);

        let known = self.known(id)?;
        if known.is_idle() {
            known.started = Some(effects.date);
        }
        if version == Version::Two {
            (known.producer, known.last_incarnation) = (claimed.bumped(), Some(claimed));
        }
        (known.state, known.next_id, known.version) =
            (TxnState::Decided { committed }, next_id, version);
        let successor = known.successor();
        self.save(id, effects);
        Ok(successor)
    }

    /// Aborts an ongoing transaction, and fences its producer by bumping the epoch.
    pub(super) fn fence(
        &mut self,
        id: &str,
        last_incarnation: Option<Incarnation>,
        effects: &mut Effects<'_>,
    ) {
        if let Some(known) = self.ids.get_mut(id).filter(|known| known.state == TxnState::Ongoing) {
            (known.producer, known.last_incarnation) = (known.producer.bumped(), last_incarnation);
            known.state = TxnState::Decided { committed: false };
            self.save(id, effects);
        }
    }

    /// Whether the id's last transaction still lacks markers.
    pub fn is_ending(&self, id: &str) -> bool {
        self.decided.contains(id)
    }

    /// The markers to write, once the records so far are committed.
    ///
    /// Only one caller may write those of a transaction. A second caller could be so late that its
    /// marker would end the next transaction.
    pub fn decisions(&self) -> Vec<Decision> {
        let decision = |id: &String| {
            let known = self.ids.get(id)?;
            let committed = known.state == TxnState::Decided { committed: true };
            let partitions = known.partitions.iter().cloned().collect();
            let (producer, version) = (known.producer, known.version);
            Some(Decision { id: id.clone(), producer, committed, version, partitions })
        };
        self.decided.iter().filter_map(decision).collect()
    }

    /// Records that these markers are committed. With the last marker, the transaction is complete.
    pub fn markers_written(&mut self, written: &Decision, effects: &mut Effects<'_>) {
        let Decision { id, producer, committed, partitions, .. } = written;
        let expected = (*producer, TxnState::Decided { committed: *committed });
        let Some(known) =
            self.ids.get_mut(id).filter(|known| (known.producer, known.state) == expected)
        else {
            return;
        };
        partitions.iter().for_each(|place| _ = known.partitions.remove(place));
        if known.partitions.is_empty() {
            known.previous_id = known.next_id.map(|_| known.producer.id).or(known.previous_id);
            (known.producer, known.next_id) = (known.successor(), None);
            known.state = TxnState::Complete { committed: *committed };
            self.save(id, effects);
        }
    }
}
