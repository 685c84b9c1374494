//! Copying the offsets that groups have committed at the source.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chiplog_cluster::{Mirror, PartitionId, Topic};

use crate::error::{Error, Result, refuse};
use crate::host::{Host, MirroredOffset};
use crate::messages::GroupOutcome;
use crate::plan::pattern;
use crate::source::{Committed, Source};
use crate::survey::Survey;

/// Copies those in `topics`, which the `survey` has too. None gets ahead of what the survey has
/// found to be copied. If this `is_last`, an offset in an open transaction is an error.
pub(crate) async fn copy(
    (host, mirror): (&dyn Host, &Mirror),
    source: &mut Source,
    (survey, topics): (&Survey, &[Arc<Topic>]),
    is_last: bool,
) -> Result<GroupOutcome> {
    let topics = BTreeMap::from_iter(topics.iter().map(|topic| (topic.name.as_str(), topic)));
    let (mut offsets, mut outcome) = (Vec::new(), GroupOutcome::default());
    for group in source.groups(&pattern(&mirror.plan.groups)?, is_last).await? {
        let before = offsets.len();
        for Committed { topic, partition, offset, metadata } in group.offsets {
            let Some(topic) = topics.get(topic.as_str()) else { continue };
            let Some(offset) = offset else {
                return refuse(format!(
                    "the group {} has offsets in a transaction that is open at the source",
                    group.id
                ));
            };
            let Some((turn, copied)) = limit(survey, topic, partition as u32) else { continue };
            let (is_shared, group, offset) =
                (group.is_share_group, group.id.clone(), Some(offset.min(copied)));
            offsets.push(MirroredOffset {
                group,
                topic: topic.id,
                turn,
                partition,
                offset,
                is_shared,
                metadata,
            });
        }
        if offsets.len() > before {
            outcome.active_there.extend(group.has_members.then(|| group.id.clone()));
            outcome.copied.push(group.id);
        }
    }
    let left_alone: BTreeSet<_> = host.commit(offsets).await.map_err(Error::Refused)?;
    outcome.copied.retain(|id| !left_alone.contains(id));
    Ok(GroupOutcome { active_here: left_alone.into_iter().collect(), ..outcome })
}

/// Deletes the copies of the offsets in `topics` that the source has deleted.
pub(crate) async fn follow_deletions(
    (host, mirror): (&dyn Host, &Mirror),
    source: &mut Source,
    (survey, topics): (&Survey, &[Arc<Topic>]),
) -> Result<()> {
    let (wanted, topics) =
        (pattern(&mirror.plan.groups)?, BTreeMap::from_iter(topics.iter().map(|it| (it.id, it))));
    let mut copies = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (group, id, partition) in host.mirrored_offsets().await {
        let Some(topic) = topics.get(&id).filter(|_| wanted.is_match(&group)) else { continue };
        let turn = limit(survey, topic, partition as u32)
            .map(|(turn, _)| ((topic.name.clone(), partition), (id, turn)));
        copies.entry(group).or_default().extend(turn);
    }
    for group in source.groups(&wanted, false).await? {
        let Some(known) = copies.get_mut(&group.id) else { continue };
        group.offsets.into_iter().for_each(|it| _ = known.remove(&(it.topic, it.partition)));
    }
    let mut gone = Vec::new();
    for (group, missing) in copies.into_iter().filter(|(_, missing)| !missing.is_empty()) {
        // The listing passes over a group whose coordinator is moving.
        let present = source.places_of(&group).await?;
        for ((_, partition), (topic, turn)) in
            missing.into_iter().filter(|(it, _)| !present.contains(it))
        {
            let (group, offset, is_shared, metadata) = (group.clone(), None, false, String::new());
            gone.push(MirroredOffset {
                group,
                topic,
                turn,
                partition,
                offset,
                is_shared,
                metadata,
            });
        }
    }
    host.commit(gone).await.map(drop).map_err(Error::Refused)
}

/// The topic's turn, and the partition's high watermark. `None` if the source's offsets may mean
/// other records than it has.
fn limit(survey: &Survey, topic: &Topic, index: u32) -> Option<(u64, u64)> {
    let mirrored = topic.partitions.get(index as usize)?.mirrored.as_ref()?;
    let report = survey.report(PartitionId { topic: topic.id, index })?;
    let copied =
        report.status.copied.filter(|_| report.status.is_checked && mirrored.stopped.is_none())?;
    // A log that has yet to learn where the source begins would give an offset before that.
    let has_begun = copied > 0 || report.status.source_end == Some(0);
    has_begun.then_some((topic.mirrored.as_ref()?.turn, copied))
}
