//! Taking committed offsets out of a restore point, and putting them back.

use chiplog_record::Timestamp;
use chiplog_wire::Code;
use uuid::Uuid;

use super::keys::offset_key;
use super::ledger::Committed;
use super::offset_format::offset_value;
use super::{Groups, OffsetAndMetadata};
use crate::{Effects, ShardRecord};

/// A group's committed offset in one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct StoredOffset {
    pub group: String,
    pub topic: String,
    /// Unknown in older records.
    pub topic_id: Option<Uuid>,
    pub partition: i32,
    pub position: OffsetAndMetadata,
}

impl StoredOffset {
    /// The record that commits it at `time`.
    pub fn record(&self, time: Timestamp) -> ShardRecord {
        let key = offset_key(&self.group, &self.topic, self.partition);
        (key, Some(offset_value(&self.committed(time))))
    }

    fn committed(&self, time: Timestamp) -> Committed {
        Committed { position: self.position.clone(), time, expiry: None, topic_id: self.topic_id }
    }
}

impl Groups {
    /// Every committed offset, also those in deleted topics.
    pub fn stored_offsets(&self) -> Vec<StoredOffset> {
        let mut all = Vec::new();
        for (group, state) in &self.groups {
            for (topic, partitions) in state.offsets.topics() {
                all.extend(partitions.iter().filter_map(|(&partition, entry)| {
                    let Committed { position, topic_id, .. } = entry.committed.clone()?;
                    let (group, topic) = (group.clone(), topic.clone());
                    Some(StoredOffset { group, topic, topic_id, partition, position })
                }));
            }
        }
        all
    }

    /// Commits `offset`, whatever the group's members do, and although its topic may not exist yet.
    /// An offset that the group has in a present topic of that name stays.
    pub fn restore_offset(
        &mut self,
        offset: &StoredOffset,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let StoredOffset { group, topic, partition, .. } = offset;
        if self.position(group, (topic, *partition), true, effects.catalog) == Ok(None) {
            let group = self.find_or_create(group)?;
            group.offsets.set(topic, *partition, Some(offset.committed(effects.date)), None);
            group.account_offsets(effects);
            effects.records.push(offset.record(effects.date));
        }
        Ok(())
    }
}
