//! What to check in one partition's directory, and what the verdicts on its segments add up to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use super::{Finding, Harm};
use crate::audit::{DamagedRange, Indexed, Subject, Verdict};
use crate::checkpoint::{Expected, Recorded, SegmentList};
use crate::epochs::Epochs;
use crate::error::{Offsets, if_found, shown};
use crate::fs::Disk;
use crate::inventory::Inventory;
use crate::segment::Shortage;
use crate::{Error, LogName, Offset, Position, Result, identity, layout, snapshot};

pub(super) struct AuditedPartition {
    /// Kafka's metadata log has none.
    pub name: Option<LogName>,
    pub dir: PathBuf,
    pub recorded: Recorded,
    /// About its small files, and about what could not be read.
    pub findings: Vec<Finding>,
    pub subjects: Vec<Subject>,
    /// For each listed segment, whether its `.txnindex` has the aborts that it had.
    pub has_its_aborts: BTreeMap<Offset, bool>,
    /// One for each subject, once they have been audited.
    pub verdicts: Vec<Verdict>,
}

impl AuditedPartition {
    /// Checks the small files, and lists the segments. `clean` says that the log was closed.
    pub fn survey(
        disk: &Disk,
        dir: PathBuf,
        name: Option<LogName>,
        recorded: Recorded,
        clean: bool,
    ) -> Self {
        let mut partition = Self {
            name,
            dir,
            recorded,
            findings: Vec::new(),
            subjects: Vec::new(),
            has_its_aborts: BTreeMap::new(),
            verdicts: Vec::new(),
        };
        if let Err(error) = partition.look(disk, clean) {
            partition.findings.push(Finding::of(Harm::Data, &error));
        }
        partition
    }

    fn look(&mut self, disk: &Disk, clean: bool) -> Result<()> {
        let (dir, recorded, findings) = (&self.dir, self.recorded, &mut self.findings);
        let (files, foreign) =
            (if_found(Inventory::take(disk, dir))?.unwrap_or_default(), recorded.durable.is_none());
        let flushed = recorded.flushed.unwrap_or(if clean { Offset(u64::MAX) } else { Offset(0) });
        findings.extend(match identity::read_topic_id(disk, dir, recorded.topic_id) {
            Ok((_, flaw)) => flaw.map(|flaw| Finding::of(Harm::Derived, &flaw)),
            Err(error) => Some(Finding::of(Harm::Data, &error)),
        });
        for offset in
            files.offsets(layout::SNAPSHOT).into_iter().filter(|&offset| clean || offset <= flushed)
        {
            let flaw = snapshot::read(disk, &layout::file(dir, offset, layout::SNAPSHOT)).err();
            findings.extend(flaw.map(|flaw| Finding::of(Harm::Derived, &flaw)));
        }
        let epochs = Epochs::load(disk, dir)
            .inspect_err(|flaw| findings.push(Finding::of(Harm::Derived, flaw)));
        // The file may have been trimmed to a start that a crash then took back.
        let first = match &epochs {
            Ok(_) if clean && !foreign => Some(Offset(0)),
            epochs => epochs.as_ref().ok().and_then(|epochs| epochs.as_ref()?.first_offset()),
        };
        let epochs = Arc::new(epochs.ok().flatten().unwrap_or_default());

        let (list, flaw) = SegmentList::read(disk, dir)?;
        findings.extend(flaw.map(|flaw| Finding::of(Harm::Derived, &flaw)));
        let expected = Expected::of(list.as_ref(), &recorded);
        for listed in expected.all().iter().filter(|listed| files.has(listed.base, layout::LOG)) {
            let index = if_found(disk.read(&layout::file(dir, listed.base, layout::TXN_INDEX)))?;
            self.has_its_aborts
                .insert(listed.base, listed.has_aborts_of(&index.unwrap_or_default()));
        }

        let subject = |base, extension, next: Option<Offset>| {
            let indexed = match recorded.place {
                _ if files.is_swapping() => Indexed::Nothing,
                Some(place) if base == place.segment => Indexed::Until(place),
                Some(place) if base < place.segment => Indexed::All,
                // Recovery completes the indexes of the segment before the one that it begins in.
                None if clean
                    || next.is_some_and(|next| next < flushed || (foreign && next == flushed)) =>
                {
                    Indexed::All
                }
                _ => Indexed::Nothing,
            };
            let path = layout::file(dir, base, extension);
            let size =
                Position(if files.has(base, extension) { disk.stat(&path)?.size } else { 0 });
            let (end, compacted) = (next.unwrap_or(recorded.safe()), recorded.cleaned.is_some());
            let witnessed = first.map_or(flushed, |first| first.max(recorded.start))..flushed;
            let shortage = next.and_then(|next| expected.shortage(base, size, next));
            let has_shrunk = shortage == Some(Shortage::Shrunk)
                || recorded.place.is_some_and(|at| at.segment == base && size < at.position);
            Ok(Subject {
                path,
                base,
                size,
                next,
                end,
                start: recorded.start,
                epochs: epochs.clone(),
                witnessed,
                indexed,
                compacted,
                has_shrunk: has_shrunk && !compacted,
                is_short: shortage.is_some(),
                foreign,
            })
        };
        let mut bases = files.offsets(layout::LOG);
        if bases.is_empty() {
            bases.push(recorded.start);
        }
        let segments = bases
            .iter()
            .enumerate()
            .map(|(index, &base)| subject(base, layout::LOG, bases.get(index + 1).copied()));
        let swaps = files
            .committed_swaps()
            .into_iter()
            .map(|base| Ok(Subject { end: base, ..subject(base, layout::LOG_SWAP, None)? }));
        // An old file may have outlived the deletion of those after it.
        let is_needed = |subject: &Result<Subject>| {
            !subject.as_ref().is_ok_and(|s| s.next.is_some_and(|next| next <= recorded.start))
        };
        self.subjects = segments.filter(is_needed).chain(swaps).collect::<Result<_>>()?;
        if let Some(first) = self.subjects.first().filter(|first| {
            recorded.has_known_start() && !files.is_swapping() && first.base > recorded.start
        }) {
            let lost =
                Error::Lost { path: first.path.clone(), missing: recorded.start..first.base };
            findings.push(Finding::of(Harm::Data, &lost));
        }
        Ok(())
    }

    /// Whether a damaged range is more than a torn write.
    pub fn is_damage(&self, subject: &Subject, damaged: &DamagedRange) -> bool {
        let is_tail = damaged.is_last && subject.next.is_none();
        match damaged.offsets.is_empty() {
            true => subject.indexed == Indexed::All && !is_tail,
            // Kafka does not record how far it has synced.
            false => damaged.offsets.start < self.recorded.safe() || (subject.foreign && !is_tail),
        }
    }

    /// The offsets that should come after a segment's last batch, and that nothing has deleted.
    pub fn loss(&self, subject: &Subject, verdict: &Verdict) -> Option<Range<Offset>> {
        let gap = verdict.shortfall(subject)?;
        let has_gaps =
            || subject.compacted || self.verdicts.iter().any(|verdict| verdict.shows_compaction);
        let is_lost = match self.recorded.durable {
            _ if subject.is_short => true,
            Some(durable) if Some(gap.end) > self.recorded.flushed || subject.next.is_none() => {
                gap.start < durable
            }
            _ => subject.next.is_some() && !has_gaps(),
        };
        is_lost.then_some(gap)
    }

    /// What `repair` can do nothing about. Kafka's metadata log is Kafka's to repair, from its other copies.
    pub fn beyond_repair(&self) -> Vec<Finding> {
        let mut findings =
            if self.name.is_some() { self.findings.clone() } else { self.all_findings() };
        findings.retain(|f| {
            if self.name.is_some() {
                f.harm == Harm::Data && f.offsets.is_none()
            } else {
                f.harm != Harm::None
            }
        });
        findings
    }

    pub fn all_findings(&self) -> Vec<Finding> {
        let mut findings = self.findings.clone();
        for (subject, verdict) in self.subjects.iter().zip(&self.verdicts) {
            let damaged_ranges = verdict
                .damaged_ranges
                .iter()
                .filter(|w| !w.is_runway || self.is_damage(subject, w));
            findings.extend(damaged_ranges.map(|damaged| match self.is_damage(subject, damaged) {
                true if damaged.offsets.is_empty() => Finding::of(Harm::Data, &damaged.error),
                true => {
                    let mut finding = Finding::of(Harm::Data, &damaged.error);
                    finding.offsets = Some(damaged.offsets.clone());
                    finding.and(format_args!("{} cannot be read", Offsets(&damaged.offsets)))
                }
                false => Finding::of(Harm::None, &damaged.error).and(
                    "this is past what is known to be durable, and the next start cuts it off",
                ),
            }));
            let path = subject.path.clone();
            findings.extend(match (self.loss(subject, verdict), verdict.shortfall(subject)) {
                (Some(missing), _) => Some(Finding::of(Harm::Data, &Error::Lost { path, missing })),
                (None, Some(missing)) if subject.foreign && subject.next.is_none() => {
                    let flaw = format!(
                        "it is wrong about {}, or that partition has lost {}",
                        shown(&self.dir),
                        Offsets(&missing)
                    );
                    Some(Finding::of(
                        Harm::Derived,
                        &Error::malformed(&self.dir.with_file_name(layout::RECOVERY_POINTS), flaw),
                    ))
                }
                _ => None,
            });
            findings.extend(verdict.flaws.iter().map(|flaw| Finding::of(Harm::Derived, flaw)));
            let index = subject.path.with_extension(layout::TXN_INDEX);
            if self.has_its_aborts.get(&subject.base) == Some(&false)
                && findings.iter().all(|finding| finding.path != index)
            {
                let flaw =
                    Error::malformed(&index, "it is missing, or has changed since it was written");
                findings.push(Finding::of(Harm::Derived, &flaw));
            }
        }
        if self.verdicts.iter().any(|verdict| verdict.contradicts_epochs) {
            findings.push(Finding::of(Harm::Derived, &Epochs::contradicted(&self.dir)));
        }
        findings
    }
}
