//! Taking over a directory of Kafka's in place.
//!
//! Adopting only reads, and then writes one file, which Kafka ignores. The broker's first start
//! does the rest: see [`Takeover`].

mod configs;
mod findings;
mod partitions;
mod takeover;
mod zookeeper;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chiplog_cluster::{Configs, Metadata, NodeId};
use chiplog_log::internal::Id;
use chiplog_log::internal::transfer::{Directory, Expired, KRAFT};
use chiplog_log::{LogName, Timestamp};
use chiplog_security::{Access, sasl};

use self::findings::Findings;
pub use self::takeover::Takeover;
pub(crate) use self::takeover::is_kafkas;
use crate::configs::log_config;
use crate::kraft::{self, KraftImage};
use crate::{Error, LogListings, Result};

/// How often a dry run looks at the directory of a Kafka that is running.
const TRIES: usize = 3;

/// What to adopt a directory with.
#[derive(Clone, Debug, Default)]
pub struct AdoptOptions {
    /// Where Kafka's metadata is, if that is elsewhere.
    pub metadata_dir: Option<PathBuf>,
    /// What is in Kafka's `server.properties`.
    pub settings: Option<Configs>,
    /// Whether to continue although some records are not in the directory.
    pub take_what_is_here: bool,
    /// Whether to leave Kafka's users and ACLs behind, and whatever else kept clients out.
    pub drop_access_control: bool,
    /// Whether to change nothing.
    pub dry_run: bool,
}

/// What an adoption found.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct AdoptionReport {
    pub cluster_id: String,
    pub node_id: i32,
    pub was_clean: bool,
    /// Only a dry run works then.
    pub is_running: bool,
    /// In order of name.
    pub topics: Vec<AdoptedTopic>,
    /// The topic configs that hold for the whole cluster.
    pub cluster_configs: Configs,
    /// Sentences about what Kafka had and chiplog will not.
    pub not_carried: Vec<String>,
    /// Other sentences that the operator should read.
    pub notes: Vec<String>,
    /// What retention will delete after the first start.
    pub expired: Vec<(LogName, Expired)>,
}

/// A topic that is adopted.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct AdoptedTopic {
    pub name: String,
    pub id: Id,
    pub partitions: usize,
    /// Its replication factor under Kafka.
    pub replicas: usize,
    pub bytes: u64,
    pub configs: Configs,
}

/// Makes the directory of a stopped Kafka broker one that chiplog serves. `None` if chiplog has already served it.
pub fn adopt(dir: &Path, options: &AdoptOptions) -> Result<Option<AdoptionReport>> {
    let mut outcome = examine(dir, options, false);
    if options.dry_run && matches!(outcome, Err(Error::Storage(chiplog_log::Error::Locked(_)))) {
        outcome = examine(dir, options, true);
        // Kafka may have deleted a file that was listed, or been in the middle of writing one.
        for _ in 1..TRIES {
            outcome = outcome.or_else(|_| examine(dir, options, true));
        }
    }
    outcome
}

fn examine(dir: &Path, options: &AdoptOptions, is_running: bool) -> Result<Option<AdoptionReport>> {
    let open = if is_running { Directory::kafkas_in_use } else { Directory::kafkas };
    let directory = open(dir)?;
    if !is_kafkas(dir)? && chiplog_cluster::has_metadata(dir) {
        return Ok(None);
    }
    let (logs, kraft) = (directory.logs()?, find_metadata(&directory, options)?);
    let _held = kraft.as_deref().map(|kraft| kraft::hold(&directory, kraft, open)).transpose()?;
    // Before anything else is read, so that a Kafka which starts meanwhile is noticed.
    let fingerprint = takeover::KafkaFingerprint::of(&directory, &logs, kraft.as_deref())?;

    let mut findings = Findings::default();
    let image = match &kraft {
        Some(kraft) => KraftImage::read(kraft)?,
        None => zookeeper::guess(&directory, &logs, options, &mut findings)?,
    };
    findings.inspect_cluster(&image, &directory, options)?;
    let settings = options.settings.as_ref().filter(|_| kraft.is_some());
    let mut configs =
        configs::ConfigCarrier::new(&image, directory.node_id(), settings, &mut findings)?;
    let node = NodeId(directory.node_id());
    let mut metadata = Metadata::of_one(node, configs.cluster.clone(), image.next_producer_id);
    let groups = image.group_configs.clone().into_iter().filter(|(_, configs)| !configs.is_empty());
    let dynamic = Arc::make_mut(&mut metadata.dynamic);
    (dynamic.groups, dynamic.quotas.0) = (groups.collect(), image.quotas.clone());
    if !options.drop_access_control {
        metadata.access = Arc::new(access(&image));
    }
    let taken = partitions::add_topics(
        &image,
        &directory,
        &logs,
        &mut configs,
        &mut metadata,
        &mut findings,
    )?;
    configs.finish(kraft.is_some(), &mut findings);
    let (not_carried, notes) = findings.finish(options)?;

    let report = AdoptionReport {
        cluster_id: directory.cluster_id().into(),
        node_id: node.0,
        was_clean: directory.was_clean(),
        is_running,
        topics: describe(&metadata, &taken),
        cluster_configs: metadata.configs.clone(),
        not_carried,
        notes,
        expired: forecast_retention(&directory, &metadata, &taken)?,
    };
    if !options.dry_run {
        if !directory.was_clean() {
            directory.sync_tails(&taken)?;
        }
        takeover::record(dir, fingerprint, metadata)?;
    }
    Ok(Some(report))
}

fn access(image: &KraftImage) -> Access {
    let decoy_key = (!image.users.is_empty()).then(sasl::random);
    let mut access = Access { users: image.users.clone(), decoy_key, ..Access::default() };
    image.acls.values().for_each(|acl| access.acls.insert(acl.clone()));
    access
}

/// The directory of the metadata log, unless Kafka had ZooKeeper.
fn find_metadata(directory: &Directory, options: &AdoptOptions) -> Result<Option<PathBuf>> {
    let setting = |name| options.settings.as_ref()?.get(name)?.split(',').next().map(str::trim);
    let named = setting("metadata.log.dir").or(setting("log.dirs")).map(Path::new);
    let named =
        named.filter(|dir| dir.join(KRAFT).is_dir() && !directory.path().join(KRAFT).exists());
    match kraft::find(directory.path(), options.metadata_dir.as_deref().or(named)) {
        Err(_) if directory.is_from_zookeeper() && options.metadata_dir.is_none() => Ok(None),
        found => found.map(Some),
    }
}

fn describe(metadata: &Metadata, logs: &LogListings) -> Vec<AdoptedTopic> {
    let mut sizes = BTreeMap::<_, u64>::new();
    logs.iter().for_each(|(name, log)| *sizes.entry(name.topic()).or_default() += log.bytes());
    let topics = metadata.topics.values().map(|topic| AdoptedTopic {
        name: topic.name.clone(),
        id: topic.id,
        partitions: topic.partitions.len(),
        replicas: topic
            .partitions
            .iter()
            .map(|partition| partition.original_factor)
            .fold(1, usize::max),
        bytes: sizes.get(topic.name.as_str()).copied().unwrap_or(0),
        configs: topic.configs.clone(),
    });
    let mut topics = Vec::from_iter(topics);
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    topics
}

fn forecast_retention(
    directory: &Directory,
    metadata: &Metadata,
    logs: &LogListings,
) -> Result<Vec<(LogName, Expired)>> {
    let (mut all, now) = (Vec::new(), Timestamp::now());
    for topic in metadata.topics.values() {
        let config = log_config(&metadata.configs_with(&topic.configs))?;
        for (name, log) in logs.range(LogName::new(&topic.name, 0)?..) {
            if name.topic() != topic.name {
                break;
            }
            let expired = directory.expired(name, log, &config, now)?;
            all.extend((expired.bytes > 0).then(|| (name.clone(), expired)));
        }
    }
    all.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(all)
}
