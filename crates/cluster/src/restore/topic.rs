//! Working out how to bring one topic back into the running cluster. This changes nothing.

use std::sync::Arc;

use chiplog_bucket::{Catalog, Error, PointId, Points, REQUESTED_TOGETHER, Result};
use chiplog_coordinator::share::ShareKey;
use chiplog_coordinator::{OFFSETS, StoredOffset};
use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::choice::{choose, show_time};
use super::findings::Findings;
use super::reader::{PointReader, with_nearest_good_point};
use crate::{Metadata, Seed, TopicRestore};

/// What an operator has asked for.
pub struct TopicQuery {
    /// The topic's name at that time.
    pub topic: String,
    /// Without it, the last point that has the topic.
    pub at: Option<Timestamp>,
    /// With it, no group gets its offsets back.
    pub new_name: Option<String>,
    /// For the new topic.
    pub id: Id,
}

/// What restoring a topic takes.
pub struct TopicPlan {
    /// For the controller.
    pub topic: TopicRestore,
    /// The groups' offsets, without a topic id. They must be in place when the topic appears.
    pub offsets: Vec<StoredOffset>,
    /// The same for share groups. The keys have the old topic id.
    pub start_offsets: Vec<(ShareKey, u64)>,
    /// For the operator.
    pub findings: Findings,
}

impl TopicQuery {
    /// For the cluster that has the `present` metadata, at the time `now`.
    pub async fn plan(
        &self,
        catalog: &Arc<Catalog>,
        present: &Metadata,
        now: Timestamp,
    ) -> Result<TopicPlan> {
        let (url, mut listing) = (catalog.objects().url(), Points(catalog.objects()).list().await?);
        let ownership = present.ownership_of(url);
        listing.points.retain(|&point| Some(point) >= ownership.oldest_point());
        let is_live = present.topics.values().any(|topic| topic.name == self.topic);
        let last = present.deleted_named(&self.topic).filter_map(|(_, it)| it.last_point).max();
        let point = match last
            .filter(|last| self.at.is_none() && !is_live && listing.points.contains(last))
        {
            Some(last) => last,
            None => choose(&listing, url, self.at, now)?,
        };
        let last = last.filter(|last| last.time < point.time);
        match self.plan_from(catalog, point, &listing.points, present).await {
            Ok(Some(plan)) => Ok(plan),
            Ok(None) => Err(Error::Refused(format!(
                "the restore point of {} has no topic {}{}",
                show_time(point.time),
                self.topic,
                last.map_or(String::new(), |last| {
                    format!("; the last one before it was deleted is --at {}", show_time(last.time))
                })
            ))),
            Err(error) => Err(with_nearest_good_point(
                error,
                catalog,
                (&listing.points, point),
                Some(&self.topic),
            )
            .await),
        }
    }

    async fn plan_from(
        &self,
        catalog: &Arc<Catalog>,
        source: PointId,
        points: &[PointId],
        present: &Metadata,
    ) -> Result<Option<TopicPlan>> {
        let reader = PointReader::open(catalog, source).await?;
        let (then, partitions) = (&reader.state.metadata, reader.partitions(Some(&self.topic)));
        let Some(old) = partitions.first().and_then(|first| then.topics.get(&first.topic)) else {
            return Ok(None);
        };
        let (mut seeds, open) = (Vec::new(), reader.check(&partitions).await?);
        for (id, open) in partitions.into_iter().zip(open) {
            let seed =
                Seed { copy: reader.state.copies[&id], commits: reader.commits(id, open).await? };
            seeds.push((seed, old.partitions[id.index as usize].leader_epoch));
        }
        let (mut offsets, mut clamped_offsets) = (Vec::new(), 0);
        let shards =
            if self.new_name.is_none() { reader.partitions(Some(OFFSETS)) } else { Vec::new() };
        let mut shards =
            stream::iter(shards).map(|id| reader.offsets(id)).buffered(REQUESTED_TOGETHER);
        while let Some(all) = shards.try_next().await? {
            for (_, offset, is_clamped) in all.into_iter().filter(|(topic, ..)| *topic == old.id) {
                offsets.push(StoredOffset { topic_id: None, ..offset });
                clamped_offsets += usize::from(is_clamped);
            }
        }
        let start_offsets =
            if self.new_name.is_none() { reader.start_offsets(old.id).await? } else { Vec::new() };
        let first = &old.partitions[0];
        let topic = TopicRestore {
            name: self.new_name.as_ref().unwrap_or(&self.topic).clone(),
            id: self.id,
            configs: then.configs_to_restore(old, present),
            source,
            ancestors: [old.ancestors(), &[old.id]].concat(),
            replicas: first.replication_factor().max(first.original_factor),
            seeds,
        };
        let findings =
            Findings { clamped_offsets, ..reader.findings(Some(&self.topic), points).await? };
        Ok(Some(TopicPlan { topic, offsets, start_offsets, findings }))
    }
}
