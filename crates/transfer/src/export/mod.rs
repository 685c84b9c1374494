//! Giving a stopped Kafka broker all that a stopped chiplog has.
//!
//! Each log is [translated](translate) into a store in a subdirectory of Kafka's, so that the engine
//! derives its indexes and producer state. Only when all are there do they take their places.

mod commands;
mod subset;
mod translate;

use std::collections::BTreeMap;
use std::path::Path;

use chiplog_cluster::{Metadata, NodeId};
use chiplog_log::inspect::{self, Progress};
use chiplog_log::transfer::{Directory, KRAFT, Listing};
use chiplog_log::{Durability, Log, LogConfig, LogName, Store, StoreOptions};

pub use self::commands::Command;
use self::translate::Translation;
use crate::kraft::Image;
use crate::source::{check_complete, check_ours};
use crate::{Error, Result, failed, some_of};

/// Kafka does not start beside a subdirectory that it does not know, so not on half an export.
const STAGING: &str = "chiplog.export";
const APPENDED_TOGETHER: usize = 1 << 20;

/// What came of an export.
#[derive(Debug)]
pub enum Outcome {
    /// Nothing was changed, because Kafka must first be given these.
    Needs(Vec<Command>),
    /// Kafka has all.
    #[allow(missing_docs, reason = "the names say it")]
    Exported { topics: usize, partitions: usize, bytes: u64 },
}

type Logs = BTreeMap<LogName, Listing>;

/// Puts the partitions of `dir` into Kafka's log directory `into`, whose metadata may be elsewhere.
pub fn export(
    dir: &Path,
    into: &Path,
    metadata_dir: Option<&Path>,
    dry_run: bool,
    progress: Progress<'_>,
) -> Result<Outcome> {
    let (source, metadata) = open_source(dir, into)?;
    let target = if dry_run { Directory::kafkas(into) } else { Directory::kafkas_to_change(into) }?;
    let (_held, image) = read_kafkas_metadata(&target, metadata_dir)?;
    let (ours, theirs) = (source.logs()?, target.logs()?);
    let commands = commands::needed(&metadata, &ours, &image, &target)?;
    if !commands.is_empty() {
        return Ok(Outcome::Needs(commands));
    }

    // Each batch gets a new CRC, which must not come to vouch for damage.
    let checked = inspect::verify(dir, &|done, total| progress(done, 2 * total))?;
    if let Some(damage) = checked.damage().find(|finding| finding.harm == inspect::Harm::Data) {
        return Err(Error::Refused(format!("{damage}; run `chiplog repair` first")));
    }
    let translation = Translation::new(&metadata, &image);
    let (mut logs, mut strange) = (Vec::new(), Vec::new());
    for (id, topic, _) in metadata.partitions() {
        let name = LogName::new(&topic.name, id.index)?;
        let own = ours.get(&name).filter(|log| log.topic_id == Some(topic.id));
        if let Some(theirs) = theirs.get(&name) {
            let sides = ((&target, theirs), own.map(|own| (&source, own)));
            let first = subset::first_stranger(&name, sides.0, sides.1, &translation)?;
            strange.extend(first.map(|offset| format!("{name} at offset {offset}")));
        }
        logs.push((name, topic, own));
    }
    if !strange.is_empty() {
        return Err(Error::Refused(format!(
            "Kafka has records that chiplog has not, in {}; delete those topics there, or export to a freshly formatted Kafka",
            some_of(&strange)
        )));
    }

    let bytes = logs.iter().filter_map(|(.., own)| own.map(Listing::bytes)).sum();
    if !dry_run {
        let (staging, mut done) = (into.join(STAGING), bytes);
        let store = open_staging(&staging)?;
        for (name, topic, own) in &logs {
            let config = staged_config(&metadata.configs_with(&topic.configs))?;
            let log = store.log_with(name, translation.topic_id(name), config)?;
            let mut count = |more| {
                done += more;
                progress(done, 2 * bytes);
            };
            own.map(|own| fill(&log, &source, own, &translation, &mut count)).transpose()?;
        }
        store.close()?;
        target.receive(&staging)?;
    }
    Ok(Outcome::Exported { topics: metadata.topics.len(), partitions: logs.len(), bytes })
}

fn open_source(dir: &Path, into: &Path) -> Result<(Directory, Metadata)> {
    let find = |path: &Path| path.canonicalize().map_err(failed("open", path));
    if find(dir)? == find(into)? {
        return Err(Error::Refused(
            "--into must name another directory, which Kafka has formatted".into(),
        ));
    }
    check_ours(dir)?;
    let source = Directory::ours(dir)?;
    if !chiplog_cluster::has_metadata(dir) {
        return Err(Error::Refused(format!("{dir:?} is not a chiplog broker's directory")));
    } else if !(source.is_ours() && source.was_clean()) {
        return Err(Error::Refused(format!(
            "{dir:?} was not stopped cleanly; serve it, or a copy if it is a backup, and stop that"
        )));
    }
    let metadata = chiplog_cluster::read_metadata(dir)?;
    check_complete(&metadata, NodeId(source.node_id())).map(|()| (source, metadata))
}

/// A Kafka that has never run has none.
fn read_kafkas_metadata(
    target: &Directory,
    given: Option<&Path>,
) -> Result<(Option<Directory>, Image)> {
    let into = target.path();
    if chiplog_cluster::has_metadata(into) && !crate::adopt::is_kafkas(into)? {
        return Err(Error::Refused(format!("{into:?} is chiplog's, not Kafka's")));
    } else if target.is_from_zookeeper() {
        return Err(Error::Refused(format!(
            "{into:?} is from a Kafka with ZooKeeper; it must have KRaft"
        )));
    } else if given.is_none() && !into.join(KRAFT).exists() && target.logs()?.is_empty() {
        return Ok((None, Image::default()));
    }
    let dir = crate::kraft::find(into, given)?;
    Ok((crate::kraft::hold(target, &dir)?, Image::read(&dir)?))
}

fn open_staging(staging: &Path) -> Result<Store> {
    // The directory itself stays, since an earlier export may have placed some logs.
    for entry in staging.read_dir().into_iter().flatten() {
        let path = entry.map_err(failed("list", staging))?.path();
        let remove = if path.is_dir() { std::fs::remove_dir_all } else { std::fs::remove_file };
        remove(path.clone()).map_err(failed("remove", &path))?;
    }
    let mut options = StoreOptions::default();
    (options.journal_bytes, options.reserve_bytes) = (1 << 20, 0);
    (options.cleaner.retention_interval, options.cleaner.compaction_interval) = (None, None);
    options.scrub.interval = None;
    Ok(Store::open_with(staging, options)?)
}

fn staged_config(configs: &chiplog_cluster::Configs) -> Result<LogConfig> {
    let mut config = crate::adopt::log_config(configs)?;
    (config.durability, config.replicated, config.preallocate) = (Durability::Cached, true, false);
    Ok(config)
}

/// Appends our log to `log`, which is empty, as a follower would.
fn fill(
    log: &Log,
    source: &Directory,
    own: &Listing,
    translation: &Translation,
    count: &mut dyn FnMut(u64),
) -> Result<()> {
    let (name, mut bytes, mut has_begun) = (log.name(), Vec::new(), false);
    log.set_alone(true);
    let mut reading = source.read(name, own);
    while let Some(batch) = reading.advance()? {
        count(batch.header.size as u64);
        if batch.header.last_offset < own.start {
            continue;
        } else if !std::mem::replace(&mut has_begun, true) {
            log.skip_to(own.start.min(batch.header.base_offset))?;
        }
        translation.write(name, batch, &mut bytes)?;
        if bytes.len() >= APPENDED_TOGETHER {
            log.append_replicated(&std::mem::take(&mut bytes)).map(drop)?;
        }
    }
    if !has_begun {
        log.skip_to(own.start)?;
    }
    log.append_replicated(&bytes).map(drop)?;
    // A replica's last segment can be empty, and begin after a gap.
    let gap = log.ends().end..own.flushed;
    if !gap.is_empty() {
        let epoch = log.epoch_at(gap.start);
        log.append_replicated(&chiplog_record::filler(gap, epoch)).map(drop)?;
    }
    log.sync().wait()?;
    Ok(log.trim(own.start).map(drop)?)
}
