//! Copying all partitions of a stopped chiplog into the directory of a stopped Kafka broker.

mod commands;
mod shares;
mod sources;
mod staging;
mod subset;
mod translate;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use chiplog_cluster::{Configs, Partition, PartitionId};
use chiplog_log::LogName;
use chiplog_log::inspect::{self, Progress};
use chiplog_log::internal::transfer::{Directory, KRAFT, LogFiles};

pub use self::commands::KafkaCommand;
use self::sources::Sources;
pub use self::sources::newest_of;
use self::translate::Translation;
use crate::history::Histories;
use crate::kraft::KraftImage;
use crate::{Error, Result};

/// The last `metadata.version` whose brokers fail on records of internal topics that they do not know.
const KAFKA_3_4: i16 = 8;

/// The result of an export.
#[derive(Debug)]
pub enum ExportOutcome {
    /// Nothing was changed, because these commands must first be run against Kafka.
    Needs(Vec<KafkaCommand>),
    /// Kafka has every partition.
    #[allow(missing_docs, reason = "the names say it")]
    Exported {
        topics: usize,
        partitions: usize,
        bytes: u64,
        /// The topics that only Kafka has, and keeps.
        others: Vec<String>,
        /// Whether there are users or ACLs, which Kafka is not given.
        has_access_control: bool,
        /// The same for client quotas.
        has_quotas: bool,
        /// The same for the configs of groups.
        has_group_configs: bool,
    },
}

/// One of our partitions.
struct ExportedLog<'a> {
    name: LogName,
    /// A partition of an internal topic has no directory until it is used.
    source: Option<(&'a Directory, &'a LogFiles)>,
    configs: Configs,
    id: PartitionId,
    placed: &'a Partition,
}

/// Puts the partitions of `dirs`, which are those of one node or more, into Kafka's log directory `into`, whose metadata may be elsewhere.
/// What only the bucket has comes from the `histories`.
pub fn export(
    dirs: &[PathBuf],
    histories: Option<&dyn Histories>,
    into: &Path,
    metadata_dir: Option<&Path>,
    dry_run: bool,
    progress: Progress<'_>,
) -> Result<ExportOutcome> {
    let Sources { nodes, metadata } = Sources::open(dirs, into)?;
    if metadata.has_history() && histories.is_none() {
        return Err(Error::Refused(format!("the bucket of {:?} cannot be read", dirs[0])));
    }
    let target = if dry_run { Directory::kafkas(into) } else { Directory::kafkas_to_change(into) }?;
    let (_held, image) = read_kafkas_metadata(&target, metadata_dir)?;
    if image.metadata_versions.get(&target.node_id()).is_some_and(|&level| level <= KAFKA_3_4) {
        return Err(Error::Refused(format!(
            "{into:?} was last run by a Kafka before 3.5, which cannot read all the committed offsets and transactions that chiplog writes; start and stop Kafka 3.5 or later on this directory, and then run the export again"
        )));
    }
    let (ours, theirs) = (sources::complete_logs(&nodes, &metadata)?, target.logs()?);
    let listings = ours.iter().map(|(name, (_, log))| (name.clone(), log.clone())).collect();
    let commands = commands::needed(&metadata, &listings, &image, &target)?;
    let (translation, mut logs) = (Translation::new(&metadata, &image), Vec::new());
    for (id, topic, placed) in metadata.partitions() {
        let name = LogName::new(&topic.name, id.index)?;
        let source = ours.get(&name).map(|(dir, log)| (*dir, log));
        logs.push(ExportedLog {
            name,
            source,
            configs: metadata.configs_with(&topic.configs),
            id,
            placed,
        });
    }
    subset::check(&logs, (&target, &theirs), &translation)?;
    if !commands.is_empty() {
        return Ok(ExportOutcome::Needs(commands));
    }

    // Each batch gets a new CRC, which would hide any damage that the batch already has.
    let parts = dirs.len() as u64;
    for (part, dir) in (0..).zip(dirs) {
        let checked =
            inspect::verify(dir, &|done, total| progress(part * total + done, 2 * parts * total))?;
        if let Some(damage) = checked.damage().find(|finding| finding.harm == inspect::Harm::Data) {
            return Err(Error::Refused(format!(
                "{damage}; run `chiplog repair`, and then run the export again"
            )));
        }
    }
    let bytes: u64 = logs.iter().filter_map(|log| log.source.map(|(_, files)| files.bytes())).sum();
    if !dry_run {
        let progress = |done| progress(bytes + done, bytes + bytes.max(done));
        target.receive(&staging::stage(&logs, histories, into, &translation, &progress)?)?;
    }
    let mut others = BTreeSet::from_iter(image.topics.values().map(|topic| &topic.name));
    metadata.topics.values().for_each(|topic| _ = others.remove(&topic.name));
    let has_access_control = !metadata.access.users.is_empty() || metadata.access.acls.count() > 0;
    let others = others.into_iter().cloned().collect();
    Ok(ExportOutcome::Exported {
        topics: metadata.topics.len(),
        partitions: logs.len(),
        bytes,
        others,
        has_access_control,
        has_quotas: !metadata.dynamic.quotas.is_empty(),
        has_group_configs: !metadata.dynamic.groups.is_empty(),
    })
}

/// A Kafka that has never run has none.
fn read_kafkas_metadata(
    target: &Directory,
    given: Option<&Path>,
) -> Result<(Option<Directory>, KraftImage)> {
    let into = target.path();
    if chiplog_cluster::has_metadata(into) && !crate::adopt::is_kafkas(into)? {
        return Err(Error::Refused(format!(
            "{into:?} is chiplog's data directory; --into must name a log directory of Kafka"
        )));
    } else if target.is_from_zookeeper() {
        return Err(Error::Refused(format!(
            "{into:?} is from a Kafka with ZooKeeper; --into must name a log directory of a Kafka with KRaft"
        )));
    } else if given.is_none() && !into.join(KRAFT).exists() && target.logs()?.is_empty() {
        return Ok((None, KraftImage::default()));
    }
    let dir = crate::kraft::find(into, given)?;
    Ok((crate::kraft::hold(target, &dir, Directory::kafkas)?, KraftImage::read(&dir)?))
}
