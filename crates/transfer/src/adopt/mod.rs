//! Taking over the directories of a Kafka broker in place.
//!
//! Adopting only reads, and then writes one file in each, which Kafka ignores. The broker's first start
//! does the rest: see [`Takeover`].

mod broker;
mod cluster;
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

use self::broker::KafkaBroker;
pub use self::cluster::ClusterPart;
use self::findings::Findings;
pub use self::takeover::Takeover;
pub(crate) use self::takeover::is_kafkas;
use self::takeover::may_be_adopted_again;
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
    /// Whether the other brokers are adopted too, so that the replicas stay where they are.
    pub whole_cluster: bool,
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
    /// Set if the cluster is adopted whole.
    pub cluster: Option<ClusterPart>,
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

/// Makes the directories of a stopped Kafka broker, of which there is at least one, those that
/// chiplog serves. `None` if chiplog has already served them.
pub fn adopt(dirs: &[PathBuf], options: &AdoptOptions) -> Result<Option<AdoptionReport>> {
    let mut outcome = examine(dirs, options, false);
    if options.dry_run && matches!(outcome, Err(Error::Storage(chiplog_log::Error::Locked(_)))) {
        outcome = examine(dirs, options, true);
        // Kafka may have deleted a file that was listed, or been in the middle of writing one.
        for _ in 1..TRIES {
            outcome = outcome.or_else(|_| examine(dirs, options, true));
        }
    }
    outcome
}

fn examine(
    dirs: &[PathBuf],
    options: &AdoptOptions,
    is_running: bool,
) -> Result<Option<AdoptionReport>> {
    let open = if is_running { Directory::kafkas_in_use } else { Directory::kafkas };
    let are_kafkas =
        dirs.iter().map(|dir| may_be_adopted_again(dir)).collect::<Result<Vec<_>>>()?;
    if !are_kafkas.contains(&true) && dirs.iter().any(|dir| chiplog_cluster::has_metadata(dir)) {
        return dirs
            .iter()
            .try_for_each(|dir| open(dir).map(drop))
            .map(|()| None)
            .map_err(Error::from);
    }
    let broker = KafkaBroker::open(dirs, open)?;
    let (node, kraft) = (NodeId(broker.first().node_id()), find_metadata(broker.first(), options)?);
    let _held =
        kraft.as_deref().map(|kraft| kraft::hold(broker.first(), kraft, open)).transpose()?;
    // Before anything else is read, so that a Kafka which starts meanwhile is noticed.
    let fingerprint = |(dir, logs): &_| takeover::KafkaFingerprint::of(dir, logs, kraft.as_deref());
    let fingerprints = broker.dirs.iter().map(fingerprint).collect::<Result<Vec<_>>>()?;

    let mut findings = Findings::default();
    let image = match &kraft {
        Some(kraft) => KraftImage::read(kraft)?,
        None => zookeeper::guess(&broker, options, &mut findings)?,
    };
    let part = || {
        let without = || {
            Error::Refused("--whole-cluster needs Kafka's metadata log, which a cluster with ZooKeeper lacks; migrate it to KRaft first".into())
        };
        ClusterPart::new(&broker, &image, kraft.as_deref().ok_or_else(without)?, options)
    };
    let part = options.whole_cluster.then(part).transpose()?;
    findings.inspect_cluster(&image, &broker, options)?;
    let settings = options.settings.as_ref().filter(|_| kraft.is_some());
    let mut configs = configs::ConfigCarrier::new(&image, node.0, settings, &mut findings)?;
    let mut metadata = without_topics(&image, node, configs.cluster.clone(), options);
    part.iter().for_each(|part| metadata.add_adopted(cluster::brokers(&image), part.node.origin));
    let taken = partitions::add_topics(
        &image,
        (&broker, options.whole_cluster),
        &mut configs,
        &mut metadata,
        &mut findings,
    )?;
    configs.finish(kraft.is_some(), &mut findings);
    let (not_carried, notes) = findings.finish(options)?;

    let report = AdoptionReport {
        cluster_id: broker.first().cluster_id().into(),
        node_id: node.0,
        was_clean: broker.was_clean(),
        is_running,
        cluster: part.clone(),
        topics: describe(&metadata, &taken),
        cluster_configs: metadata.configs.clone(),
        not_carried,
        notes,
        expired: forecast_retention(&broker, &metadata, &taken)?,
    };
    if !options.dry_run {
        for (dir, logs) in broker.dirs.iter().filter(|(dir, _)| !dir.was_clean()) {
            dir.sync_tails(logs)?;
        }
        let paths = broker.dirs.iter().map(|(dir, _)| dir.path());
        takeover::record(paths.zip(fingerprints).collect(), &metadata, part)?;
    }
    Ok(Some(report))
}

fn without_topics(
    image: &KraftImage,
    node: NodeId,
    configs: Configs,
    options: &AdoptOptions,
) -> Metadata {
    let mut metadata = Metadata::of_one(node, configs, image.next_producer_id);
    let groups = image.group_configs.clone().into_iter().filter(|(_, configs)| !configs.is_empty());
    let dynamic = Arc::make_mut(&mut metadata.dynamic);
    (dynamic.groups, dynamic.quotas.0) = (groups.collect(), image.quotas.clone());
    if !options.drop_access_control {
        metadata.access = Arc::new(access(image));
    }
    metadata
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
            .map(|partition| partition.original_factor.max(partition.replicas.len()))
            .fold(1, usize::max),
        bytes: sizes.get(topic.name.as_str()).copied().unwrap_or(0),
        configs: topic.configs.clone(),
    });
    let mut topics = Vec::from_iter(topics);
    topics.sort_by(|a, b| a.name.cmp(&b.name));
    topics
}

fn forecast_retention(
    broker: &KafkaBroker,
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
            let expired =
                broker.dir_of(name).unwrap_or(broker.first()).expired(name, log, &config, now)?;
            all.extend((expired.bytes > 0).then(|| (name.clone(), expired)));
        }
    }
    all.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(all)
}
