//! Taking committed offsets out of a restore point, and storing those of a restore or a mirror.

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
        let (position, topic_id) = (self.position.clone(), self.topic_id);
        Committed { position, time, expiry: None, topic_id, is_mirrored: false }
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

    /// Commits an `offset` of a mirror's source. Returns false if the group is left alone: it has
    /// members, or has itself come further here.
    pub fn mirror_offset(
        &mut self,
        offset: &StoredOffset,
        effects: &mut Effects<'_>,
    ) -> Result<bool, Code> {
        let StoredOffset { group: id, topic, partition, position, .. } = offset;
        // The source keeps an unchanged offset while its group is active, and the copy must not expire first.
        let stale = effects.date.minus(effects.config.offset_retention / 16);
        let group = self.find_or_create(id)?;
        let entry = group.offsets.get(topic, *partition);
        let known = entry.and_then(|entry| entry.committed.as_ref());
        let known = known.filter(|known| known.is_current(topic, *partition, effects.catalog));
        if group.membership.has_members() || entry.is_some_and(|entry| !entry.pending.is_empty()) {
            return Ok(false);
        } else if let Some(own) =
            known.filter(|it| !it.is_mirrored && it.position.offset >= position.offset)
        {
            return Ok(own.position.offset == position.offset);
        } else if known.is_none_or(|known| known.position != *position || known.time < stale) {
            let committed = Committed { is_mirrored: true, ..offset.committed(effects.date) };
            effects
                .records
                .push((offset_key(id, topic, *partition), Some(offset_value(&committed))));
            group.offsets.set(topic, *partition, Some(committed), None);
            group.account_offsets(effects);
        }
        Ok(true)
    }

    /// The group, the topic and the partition of each offset that a mirror has copied.
    pub fn mirrored_offsets(&self) -> impl Iterator<Item = (&str, Uuid, i32)> {
        self.groups.iter().flat_map(|(id, group)| {
            let entries = group.offsets.topics().values().flatten();
            entries.filter_map(|(&index, entry)| {
                Some((
                    id.as_str(),
                    entry.committed.as_ref().filter(|it| it.is_mirrored)?.topic_id?,
                    index,
                ))
            })
        })
    }

    /// Deletes one of those, unless the group has members.
    pub fn forget_mirrored_offset(
        &mut self,
        id: &str,
        place: (&str, i32),
        effects: &mut Effects<'_>,
    ) {
        let Some(group) = self.groups.get_mut(id).filter(|it| !it.membership.has_members()) else {
            return;
        };
        group.offsets.remove(
            id,
            |topic, index, it| it.is_mirrored && (topic, index) == place,
            effects,
        );
        group.account_offsets(effects);
        self.drop_if_blank(id);
    }
}
