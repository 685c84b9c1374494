//! Checking a whole data directory, without changing it.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use super::partition::AuditedPartition;
use super::{Finding, Harm, Progress, Report};
use crate::audit::{Audit, Subject, Verdict};
use crate::checkpoint::{Recorded, Stored};
use crate::envelope::StateFile;
use crate::error::shown;
use crate::fs::{DirEntry, Disk};
use crate::identity::Meta;
use crate::journal::Contents;
use crate::{Error, LogName, Result, layout, parallel};

/// Checks every batch, index, snapshot and checkpoint in a data directory, chiplog's or Kafka's,
/// or in one partition's directory. It writes nothing, and reads through the journal.
pub fn verify(dir: &Path, progress: Progress<'_>) -> Result<Report> {
    verify_on(&Disk::os(), &Scope::of(dir)?, progress)
}

pub(crate) fn verify_on(disk: &Disk, scope: &Scope, progress: Progress<'_>) -> Result<Report> {
    let first = Examination::run(disk, scope, progress)?;
    let mut report = first.report();
    if !first.was_clean && report.damage().next().is_some() {
        // A running broker changes files while they are read, but not twice in the same way.
        let only = Some(
            first
                .partitions
                .iter()
                .filter(|p| !p.all_findings().is_empty())
                .map(|p| p.dir.clone())
                .collect(),
        );
        let again = Examination::run(disk, &Scope { only, ..scope.clone() }, &|_, _| ())?.report();
        report
            .findings
            .retain(|finding| finding.harm == Harm::None || again.findings.contains(finding));
    }
    Ok(report)
}

/// What is to be checked.
#[derive(Clone)]
pub(crate) struct Scope {
    pub dir: PathBuf,
    /// The directories of some of its partitions, if not all are meant.
    pub only: Option<Vec<PathBuf>>,
}

impl Scope {
    pub fn of(given: &Path) -> Result<Self> {
        let is_partition = |dir: &Path, name: &str| {
            let has_segment = |files: Vec<DirEntry>| {
                files.iter().any(|file| layout::parse_file(&file.name).is_some())
            };
            (name == layout::KRAFT || LogName::from_dir_name(name).is_some())
                && Disk::os().list(&dir.join(name)).is_ok_and(has_segment)
        };
        if Disk::os()
            .list(given)?
            .iter()
            .any(|entry| entry.name == layout::META || is_partition(given, &entry.name))
        {
            return Ok(Self { dir: given.into(), only: None });
        }
        let dir = std::path::absolute(given).map_err(|error| Error::io("find", given, error))?;
        let name = dir.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        match dir.parent() {
            Some(parent) if is_partition(parent, name) => {
                Ok(Self { dir: parent.into(), only: Some(vec![parent.join(name)]) })
            }
            _ => Err(Error::malformed(given, "it is neither a data directory nor a partition's")),
        }
    }
}

pub(super) struct Examination {
    /// The directory as it is with the journal replayed.
    pub disk: Disk,
    pub is_own: bool,
    pub was_clean: bool,
    /// About the files that belong to no partition.
    pub findings: Vec<Finding>,
    pub partitions: Vec<AuditedPartition>,
}

impl Examination {
    pub fn run(disk: &Disk, Scope { dir, only }: &Scope, progress: Progress<'_>) -> Result<Self> {
        let entries = disk.list(dir)?;
        let mut stored = Stored::read(disk, dir, &entries)?;
        let mut contents = Contents::read(disk, dir, &mut stored)?;
        let is_meant = |dir: &PathBuf| only.as_ref().is_none_or(|only| only.contains(dir));
        contents.patches.retain(|name, _| is_meant(&dir.join(name.to_string())));

        let mut findings: Vec<_> = stored
            .flaws
            .iter()
            .chain(&contents.damage)
            .map(|flaw| Finding::of(Harm::Derived, flaw))
            .collect();
        let states = stored.table.states.iter().map(|name| dir.join(name)).map(|path| {
            let file = StateFile::read(disk, &path)?
                .ok_or_else(|| Error::malformed(&path, "it is missing"))?;
            Ok(file.flaw.or((file.is_torn && stored.was_clean).then(|| Error::changed(&path))))
        });
        for checked in
            states.chain([Meta::read(disk, dir, &stored.table.meta).map(|(_, flaw)| flaw)])
        {
            findings.extend(checked.map_or_else(
                |error| Some(Finding::of(Harm::Data, &error)),
                |flaw| flaw.map(|flaw| Finding::of(Harm::Derived, &flaw)),
            ));
        }
        for (name, patch) in contents
            .patches
            .iter()
            .flat_map(|(name, all)| all.iter().map(move |patch| (name, patch)))
        {
            let dir = dir.join(name.to_string());
            if let Some(position) = patch.first_difference(disk, &dir)? {
                let path = layout::file(&dir, patch.segment, layout::LOG);
                let note = format!(
                    "{} differs from the journal from byte {position} on; the next start restores it",
                    shown(&path)
                );
                findings.push(Finding::note(&path, position, note));
            }
        }

        let disk = contents.overlay(disk, dir);
        let named = stored
            .table
            .logs
            .into_iter()
            .map(|(name, recorded)| (dir.join(name.to_string()), Some(name), recorded));
        let kraft = entries.iter().filter(|entry| entry.name == layout::KRAFT);
        let kraft = kraft.map(|entry| (dir.join(&entry.name), None, Recorded::default()));
        let mut partitions: Vec<_> = (named.chain(kraft).filter(|(dir, ..)| is_meant(dir)))
            .map(|(dir, name, recorded)| {
                AuditedPartition::survey(&disk, dir, name, recorded, stored.was_clean)
            })
            .collect();
        audit_all(&disk, &mut partitions, progress);
        Ok(Self { disk, is_own: stored.is_own, was_clean: stored.was_clean, findings, partitions })
    }

    pub fn report(&self) -> Report {
        let subjects = || self.partitions.iter().flat_map(|partition| &partition.subjects);
        let of_partitions = self.partitions.iter().flat_map(AuditedPartition::all_findings);
        Report {
            findings: self.findings.iter().cloned().chain(of_partitions).collect(),
            logs: self.partitions.len(),
            segments: subjects().count(),
            batches: self
                .partitions
                .iter()
                .flat_map(|partition| &partition.verdicts)
                .map(|verdict| verdict.batches)
                .sum(),
            bytes: subjects().map(|subject| subject.size.0).sum(),
        }
    }
}

/// Gives each partition its verdicts, on as many threads as there are cores.
fn audit_all(disk: &Disk, partitions: &mut [AuditedPartition], progress: Progress<'_>) {
    let subjects: Vec<_> =
        partitions.iter().flat_map(|partition| partition.subjects.clone()).collect();
    let (total, done) = (subjects.iter().map(|subject| subject.size.0).sum(), AtomicU64::new(0));
    let audit = |subject: &Subject| -> Result<Verdict> {
        let mut audit = Audit::new(disk, subject.clone())?;
        while !audit.is_done() {
            let bytes = audit.advance(4 << 20)? as u64;
            progress(done.fetch_add(bytes, Relaxed) + bytes, total);
        }
        Ok(audit.verdict)
    };
    // A thread is not worth starting for less than a megabyte.
    let cores = (total >= 1 << 20).then(thread::available_parallelism).and_then(Result::ok);
    let mut outcomes = parallel::map(&subjects, cores.map_or(1, NonZero::get), audit).into_iter();
    for partition in partitions {
        for (subject, outcome) in partition.subjects.iter().zip(&mut outcomes) {
            partition
                .findings
                .extend(outcome.as_ref().err().map(|error| Finding::of(Harm::Data, error)));
            partition
                .verdicts
                .push(outcome.unwrap_or(Verdict { end: subject.end, ..Verdict::default() }));
        }
    }
}
