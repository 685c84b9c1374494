//! Making a damaged directory whole, and keeping every byte that is taken out of it.

use std::path::Path;
use std::sync::Arc;

use super::directory::{Examination, Scope};
use super::partition::AuditedPartition;
use super::plan::RepairPlan;
use super::{Change, Finding, Harm, Progress, Report};
use crate::error::if_found;
use crate::fs::Disk;
use crate::inventory::Inventory;
use crate::split::Splitter;
use crate::store::{LogSet, OpenStore};
use crate::{LogName, Result, StoreOptions, Timestamp, layout};

/// What [`repair`] found and did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Repaired {
    /// The directory as it was.
    pub before: Report,
    /// What was done about it, or would be.
    pub changes: Vec<Change>,
    /// The damage that is still there, or would be.
    pub left: Vec<Finding>,
}

/// Is called with each change to a segment just before it is made, so that every loss is reported if the
/// repair is cut short. Rebuilt files are reported at the end.
pub type Announce<'a> = &'a mut dyn FnMut(&Change);

/// Repairs what [`verify`](super::verify) finds. It fails if a store or Kafka has the directory.
/// With `dry_run` it changes nothing.
pub fn repair(
    dir: &Path,
    dry_run: bool,
    progress: Progress<'_>,
    announce: Announce<'_>,
) -> Result<Repaired> {
    repair_on(&Disk::os(), &Scope::of(dir)?, dry_run, progress, announce)
}

pub(crate) fn repair_on(
    disk: &Disk,
    scope: &Scope,
    dry_run: bool,
    progress: Progress<'_>,
    announce: Announce<'_>,
) -> Result<Repaired> {
    let lock = (!dry_run).then(|| disk.lock(&scope.dir)).transpose()?;
    let mut found = Examination::run(disk, scope, progress)?;
    if !dry_run && split_wide_segments(disk, &found.partitions)? {
        found = Examination::run(disk, scope, progress)?;
    }
    let before = found.report();
    let needs_repair = |p: &&AuditedPartition| {
        p.recorded.damaged.is_some() || p.all_findings().iter().any(|f| f.harm != Harm::None)
    };
    let affected: Vec<_> = found.partitions.iter().filter(needs_repair).collect();
    let (repairable, hopeless): (Vec<&AuditedPartition>, Vec<_>) =
        affected.iter().partition(|partition| partition.beyond_repair().is_empty());
    let plans = repairable.into_iter().map(|partition| RepairPlan::new(&found.disk, partition));
    let plans = plans.collect::<Result<Vec<_>>>()?;
    let mut left: Vec<_> =
        found.findings.iter().filter(|f| f.harm == Harm::Data).cloned().collect();
    left.extend(
        hopeless
            .into_iter()
            .flat_map(AuditedPartition::all_findings)
            .filter(|f| f.harm != Harm::None),
    );

    let mut changes = Vec::new();
    let mut tell = |change: Change| {
        announce(&change);
        changes.push(change);
    };
    if dry_run {
        plans.iter().flat_map(RepairPlan::changes).for_each(&mut tell);
    } else if before.damage().count() > left.len() || !plans.is_empty() {
        drop(lock);
        with_store(disk, &scope.dir, found.is_own, |logs| {
            plans.iter().try_for_each(|plan| plan.apply(logs, &mut tell))
        })?;
        let only = Some(affected.iter().map(|partition| partition.dir.clone()).collect());
        let after = Examination::run(disk, &Scope { only, ..scope.clone() }, &|_, _| ())?.report();
        left = after.damage().cloned().collect();
    }
    let is_repaired = |finding: &&Finding| {
        finding.harm == Harm::Derived && left.iter().all(|still| still.path != finding.path)
    };
    before
        .findings
        .iter()
        .filter(is_repaired)
        .for_each(|finding| tell(Change::new(&finding.path, "rebuilt".into())));
    Ok(Repaired { before, changes, left })
}

/// The far batches of such a segment look like damage, but are not. Returns whether there was any.
fn split_wide_segments(disk: &Disk, partitions: &[AuditedPartition]) -> Result<bool> {
    let is_damaged =
        |p: &&AuditedPartition| p.verdicts.iter().any(|v| !v.damaged_ranges.is_empty());
    let mut has_split = false;
    for AuditedPartition { dir, recorded, .. } in partitions.iter().filter(is_damaged) {
        let mut files = if_found(Inventory::take(disk, dir))?.unwrap_or_default();
        let splitter = Splitter { disk, dir, recorded, may_end_anywhere: false };
        has_split |= files.is_at_rest() && splitter.run(&mut files)?;
    }
    Ok(has_split)
}

/// The engine itself replays the journal, and rebuilds the derived files that it finds missing.
fn with_store(
    disk: &Disk,
    dir: &Path,
    is_own: bool,
    work: impl FnOnce(&LogSet) -> Result<()>,
) -> Result<()> {
    let (entries, marker) =
        (disk.list(dir)?, if_found(disk.read(&dir.join(layout::CLEAN_MARKER)))?);
    let states: Vec<_> = entries.iter().filter(|entry| layout::holds_state(&entry.name)).collect();
    let (clock, options) = (Arc::new(Timestamp::now), StoreOptions::default());
    let done = OpenStore::without_threads(disk.clone(), clock, dir, options).and_then(|store| {
        let done = work(&store.engine.logs);
        // One that has lost both copies is reported afterwards.
        states.iter().for_each(|entry| _ = store.engine.states.read_file(&dir.join(&entry.name)));
        done.and(store.close())
    });
    if !is_own && states.is_empty() {
        // It stays Kafka's.
        let added =
            [layout::ENDS, layout::RESERVE, layout::JOURNAL[0], layout::JOURNAL[1], layout::META];
        let is_new = |name: &&str| entries.iter().all(|entry| entry.name != *name);
        added.into_iter().filter(is_new).try_for_each(|name| disk.remove(&dir.join(name)))?;
        let logs = entries.iter().filter(|e| e.is_dir && LogName::from_dir_name(&e.name).is_some());
        logs.map(|log| dir.join(&log.name).join(layout::SEGMENTS))
            .try_for_each(|l| disk.remove(&l))?;
        marker.map_or_else(
            || disk.sync_dir(dir),
            |bytes| disk.replace(&dir.join(layout::CLEAN_MARKER), &bytes),
        )?;
    }
    done
}
