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
use chiplog_log::transfer::{Directory, Expired, KRAFT};
use chiplog_log::{Id, LogName, Timestamp};
use chiplog_security::{Access, sasl};

use self::findings::Findings;
pub use self::takeover::Takeover;
pub(crate) use self::takeover::is_kafkas;
use crate::configs::log_config;
use crate::kraft::{self, Image};
use crate::{Logs, Result};

/// What to adopt a directory with.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Where Kafka's metadata is, if that is elsewhere.
    pub metadata_dir: Option<PathBuf>,
    /// What is in Kafka's `server.properties`.
    pub settings: Option<Configs>,
    /// Whether to go on although records live elsewhere.
    pub take_what_is_here: bool,
    /// Whether to leave Kafka's users and ACLs behind, and whatever else kept clients out.
    pub drop_access_control: bool,
    /// Whether to change nothing.
    pub dry_run: bool,
}

/// What an adoption found.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Report {
    pub cluster_id: String,
    pub node_id: i32,
    pub was_clean: bool,
    /// In order of name.
    pub topics: Vec<Topic>,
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
pub struct Topic {
    pub name: String,
    pub id: Id,
    pub partitions: usize,
    /// How many it had under Kafka.
    pub replicas: usize,
    pub bytes: u64,
    pub configs: Configs,
}

/// Makes the directory of a stopped Kafka broker one that chiplog serves. `None` if it has served it already.
pub fn adopt(dir: &Path, options: &Options) -> Result<Option<Report>> {
    let directory = Directory::kafkas(dir)?;
    if !is_kafkas(dir)? && chiplog_cluster::has_metadata(dir) {
        return Ok(None);
    }
    let (logs, kraft) = (directory.logs()?, find_metadata(&directory, options)?);
    let _held = kraft.as_deref().map(|kraft| kraft::hold(&directory, kraft)).transpose()?;
    // Before anything else is read, so that a Kafka which starts meanwhile is noticed.
    let state = takeover::State::of(&directory, &logs, kraft.as_deref())?;

    let mut findings = Findings::default();
    let image = match &kraft {
        Some(kraft) => Image::read(kraft)?,
        None => zookeeper::guess(&directory, &logs, options, &mut findings)?,
    };
    findings.look_at(&image, &directory, options)?;
    let settings = options.settings.as_ref().filter(|_| kraft.is_some());
    let mut configs = configs::Carrier::new(&image, directory.node_id(), settings, &mut findings)?;
    let node = NodeId(directory.node_id());
    let mut metadata = Metadata::of_one(node, configs.cluster.clone(), image.next_producer_id);
    if !options.drop_access_control {
        metadata.access = Arc::new(access(&image));
    }
    let taken =
        partitions::take(&image, &directory, &logs, &mut configs, &mut metadata, &mut findings)?;
    configs.conclude(kraft.is_some(), &mut findings);
    let (not_carried, notes) = findings.conclude(options)?;

    let report = Report {
        cluster_id: directory.cluster_id().into(),
        node_id: node.0,
        was_clean: directory.was_clean(),
        topics: describe(&metadata, &taken),
        cluster_configs: metadata.configs.clone(),
        not_carried,
        notes,
        expired: forecast(&directory, &metadata, &taken)?,
    };
    if !options.dry_run {
        if !directory.was_clean() {
            directory.sync_tails(&taken)?;
        }
        takeover::record(dir, state, metadata)?;
    }
    Ok(Some(report))
}

fn access(image: &Image) -> Access {
    let decoy_key = (!image.users.is_empty()).then(sasl::random);
    let mut access = Access { users: image.users.clone(), decoy_key, ..Access::default() };
    image.rules.values().for_each(|rule| access.rules.insert(rule.clone()));
    access
}

/// The directory of the metadata log, unless Kafka had ZooKeeper.
fn find_metadata(directory: &Directory, options: &Options) -> Result<Option<PathBuf>> {
    let setting = |name| options.settings.as_ref()?.get(name)?.split(',').next().map(str::trim);
    let named = setting("metadata.log.dir").or(setting("log.dirs")).map(Path::new);
    let named =
        named.filter(|dir| dir.join(KRAFT).is_dir() && !directory.path().join(KRAFT).exists());
    match kraft::find(directory.path(), options.metadata_dir.as_deref().or(named)) {
        Err(_) if directory.is_from_zookeeper() && options.metadata_dir.is_none() => Ok(None),
        found => found.map(Some),
    }
}

fn describe(metadata: &Metadata, logs: &Logs) -> Vec<Topic> {
    let mut sizes = BTreeMap::<_, u64>::new();
    logs.iter().for_each(|(name, log)| *sizes.entry(name.topic()).or_default() += log.bytes());
    let topics = metadata.topics.values().map(|topic| Topic {
        name: topic.name.clone(),
        id: topic.id,
        partitions: topic.partitions.len(),
        replicas: topic.partitions.iter().map(|partition| partition.wanted).fold(1, usize::max),
        bytes: sizes.get(topic.name.as_str()).copied().unwrap_or(0),
        configs: topic.configs.clone(),
    });
    let mut topics = Vec::from_iter(topics);
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    topics
}

fn forecast(
    directory: &Directory,
    metadata: &Metadata,
    logs: &Logs,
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
