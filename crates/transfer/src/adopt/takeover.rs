//! `chiplog.adoption`, and what a broker does about it when it starts.
//!
//! | Stage | Kafka can be started again | A start of chiplog |
//! |---|---|---|
//! | `Adopted` | Yes | Checks that it was not, and prepares Kafka's files |
//! | `Begun` | Not safely | Opens the store, and writes the metadata |
//! | `Served` | Not safely | Only checks that Kafka's metadata log has not grown |

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use chiplog_cluster::{Adopted, Metadata, NodeId};
use chiplog_log::LogName;
use chiplog_log::internal::transfer::{self, ADOPTION, Directory, KRAFT};
use chiplog_log::internal::{Id, LogDirs};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::cluster::ClusterPart;
use super::partitions::belongs;
use crate::configs::log_config;
use crate::{Error, LogListings, Result, failed, kraft, malformed};

const FORMAT: u32 = 1;

type FileSizes = BTreeMap<String, u64>;

#[derive(Serialize, Deserialize)]
struct Adoption {
    stage: AdoptionStage,
    /// The files of the metadata log in the directory itself, if it has one. Each run of Kafka adds to them.
    kraft: Option<FileSizes>,
    /// Set if the broker has several directories.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    group: Option<Group>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cluster: Option<ClusterPart>,
}

/// The directories that were adopted together.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Group {
    id: Id,
    size: usize,
}

#[derive(Serialize, Deserialize)]
enum AdoptionStage {
    Adopted { logs: [u8; 32], elsewhere: Option<(PathBuf, FileSizes)>, metadata: Metadata },
    Begun(Metadata),
    Served,
}

/// What Kafka changes when it runs, and a copy of the directory does not.
pub(super) struct KafkaFingerprint {
    logs: [u8; 32],
    kraft: Option<FileSizes>,
    elsewhere: Option<(PathBuf, FileSizes)>,
}

impl KafkaFingerprint {
    pub fn of(directory: &Directory, logs: &LogListings, kraft: Option<&Path>) -> Result<Self> {
        let inside = directory.path().join(KRAFT);
        let elsewhere = kraft.filter(|&kraft| kraft != inside).map(|kraft| {
            let whole = kraft.canonicalize().map_err(failed("find", kraft))?;
            kraft::files(kraft).map(|files| (whole, files))
        });
        // JSON cannot hold a path that is not UTF-8. Then the logs' digest alone must show that Kafka has run.
        let elsewhere = elsewhere.transpose()?.filter(|(path, _)| path.to_str().is_some());
        Ok(Self { logs: digest(directory, logs)?, kraft: files_if_any(&inside)?, elsewhere })
    }
}

fn digest(directory: &Directory, logs: &LogListings) -> Result<[u8; 32]> {
    let mut digest = Sha256::new();
    digest.update(directory.clean_marker()?.map_or(vec![0], |bytes| [&[1], &bytes[..]].concat()));
    for (name, log) in logs {
        digest.update(format!("\n{name} {} {}", log.start, log.flushed));
        log.segments.iter().for_each(|(base, size)| digest.update(format!(" {base}:{size}")));
    }
    Ok(digest.finalize().into())
}

fn files_if_any(dir: &Path) -> Result<Option<FileSizes>> {
    dir.is_dir().then(|| kraft::files(dir)).transpose()
}

pub(super) fn record(
    dirs: Vec<(&Path, KafkaFingerprint)>,
    metadata: &Metadata,
    cluster: Option<ClusterPart>,
) -> Result<()> {
    let group = Some(Group { id: Id::random(), size: dirs.len() }).filter(|group| group.size > 1);
    dirs.into_iter().try_for_each(|(dir, KafkaFingerprint { logs, kraft, elsewhere })| {
        let stage = AdoptionStage::Adopted { logs, elsewhere, metadata: metadata.clone() };
        Adoption { stage, kraft, group, cluster: cluster.clone() }.write(dir)
    })
}

/// Whether the directory is Kafka's, or has served nothing because its node has never joined the founder.
pub(super) fn may_be_adopted_again(dir: &Path) -> Result<bool> {
    let is_part = Adoption::read(dir)?.is_some_and(|adoption| adoption.cluster.is_some());
    Ok(is_kafkas(dir)?
        || is_part && chiplog_cluster::last_entry(dir).is_ok_and(|last| last.is_none()))
}

/// Whether the directory was adopted but is still Kafka's: chiplog has not served it yet, or Kafka has run on it since.
pub(crate) fn is_kafkas(dir: &Path) -> Result<bool> {
    let Some(adoption) = Adoption::read(dir)? else { return Ok(false) };
    Ok(matches!(adoption.stage, AdoptionStage::Adopted { .. })
        || adoption.has_kraft_changed(dir)?)
}

impl Adoption {
    fn read(dir: &Path) -> Result<Option<Self>> {
        let json = transfer::read_state(dir, ADOPTION, FORMAT)?.map(|state| state.contents);
        let adoption = json.map(|json| serde_json::from_slice(&json)).transpose();
        adoption.map_err(|error| {
            malformed(&chiplog_log::internal::StateFiles::path(dir, ADOPTION), error)
        })
    }

    fn write(&self, dir: &Path) -> Result<()> {
        let json = serde_json::to_vec(self).map_err(|error| malformed(dir, error))?;
        Ok(transfer::write_state(dir, ADOPTION, FORMAT, &json)?)
    }

    /// A metadata log that was deleted does not count as changed.
    fn has_kraft_changed(&self, dir: &Path) -> Result<bool> {
        Ok(files_if_any(&dir.join(KRAFT))?.is_some_and(|now| Some(now) != self.kraft))
    }
}

/// What a start has to do about an adoption. Usually that is nothing.
pub struct Takeover {
    /// The directories whose files are prepared, but that have not been served.
    begun: Vec<(PathBuf, Adoption)>,
    cluster: Option<ClusterPart>,
}

impl Takeover {
    /// Call this before `dirs` are opened. Fails if Kafka has had them since they were adopted, if
    /// they are not all that were adopted, if they are not those of `node` with the nodes that
    /// `--cluster` has `listed`, or if their metadata fails the `check`.
    pub fn begin(
        dirs: &[PathBuf],
        (node, listed): (Option<i32>, &BTreeSet<NodeId>),
        check: impl FnOnce(&Metadata) -> Result<(), String>,
    ) -> Result<Self> {
        let mut found = Vec::new();
        for dir in dirs {
            match Adoption::read(dir) {
                // One failed disk does not stop a node that has others.
                Err(Error::Storage(chiplog_log::Error::Io { .. })) if dirs.len() > 1 => {}
                read => found.extend(read?.map(|adoption| (dir.clone(), adoption))),
            }
        }
        let cluster = found.first().and_then(|(_, adoption)| adoption.cluster.clone());
        let checked = found.iter().map(|(dir, adoption)| adoption.check(dir, node));
        let unprepared = checked.collect::<Result<Vec<_>>>()?;
        let is_served = |adoption: &Adoption| matches!(adoption.stage, AdoptionStage::Served);
        let served = found.iter().find(|(_, it)| is_served(it)).and_then(|(_, it)| it.group);
        let mut begun = Vec::from_iter(found.into_iter().zip(unprepared));
        // Once one directory of a group has been served, the metadata is in place.
        begun.retain(|((_, it), _)| !is_served(it) && (served.is_none() || it.group != served));
        let Some(((first, adoption), _)) = begun.first() else {
            return Ok(Self { begun: Vec::new(), cluster });
        };
        let size = adoption.group.map_or(1, |group| group.size);
        let is_other = |dir: &&PathBuf| {
            chiplog_cluster::has_metadata(dir) && begun.iter().all(|((own, _), _)| own != *dir)
        };
        if begun.len() != size || begun.iter().any(|((_, other), _)| other.group != adoption.group)
        {
            return Err(Error::Refused(format!(
                "{first:?} was adopted as one of {size} directories, and the first start needs exactly those; give each with --data-dir, or run `chiplog adopt` again"
            )));
        } else if let Some(other) =
            dirs.iter().find(is_other).filter(|_| begun.iter().any(|(_, files)| files.is_some()))
        {
            return Err(Error::Refused(format!(
                "{other:?} already has a broker's metadata, so it cannot be served together with {first:?}"
            )));
        }
        cluster.iter().try_for_each(|cluster| cluster.check_listed(listed))?;
        adoption.metadata().map_or(Ok(()), check).map_err(Error::Refused)?;
        let prepare = |((dir, adoption), files): ((PathBuf, Adoption), Option<Unprepared>)| {
            let Some(((directory, logs), metadata)) = files.zip(adoption.metadata()) else {
                return Ok((dir, adoption));
            };
            prepare_files(directory, &logs, metadata)?;
            let adoption = Adoption { stage: AdoptionStage::Begun(metadata.clone()), ..adoption };
            adoption.write(&dir).map(|()| (dir, adoption))
        };
        Ok(Self { begun: begun.into_iter().map(prepare).collect::<Result<_>>()?, cluster })
    }

    /// Call this once the directories are open, and before anything reads their metadata.
    pub fn finish(self, dirs: &LogDirs) -> Result<Option<Adopted>> {
        if let Some(metadata) = self.begun.first().and_then(|(_, adoption)| adoption.metadata()) {
            let node = NodeId(dirs.identity().node_id());
            let states = match &self.cluster {
                Some(cluster) if cluster.founder != node => chiplog_cluster::blank(),
                _ => chiplog_cluster::seed(metadata.clone(), node, dirs.voter_id()?),
            };
            states
                .into_iter()
                .try_for_each(|(name, version, state)| dirs.write_state(name, version, state))?;
        }
        for (dir, adoption) in self.begun {
            Adoption { stage: AdoptionStage::Served, ..adoption }.write(&dir)?;
        }
        Ok(self.cluster.map(|cluster| cluster.node))
    }
}

/// A directory whose files are still as Kafka left them.
type Unprepared = (Directory, LogListings);

impl Adoption {
    fn metadata(&self) -> Option<&Metadata> {
        match &self.stage {
            AdoptionStage::Adopted { metadata, .. } | AdoptionStage::Begun(metadata) => {
                Some(metadata)
            }
            AdoptionStage::Served => None,
        }
    }

    /// Fails if Kafka has had `dir` since, or if it is not that of `node`.
    fn check(&self, dir: &Path, node: Option<i32>) -> Result<Option<Unprepared>> {
        let has_changed = self.has_kraft_changed(dir)?;
        let AdoptionStage::Adopted { logs: then, elsewhere, .. } = &self.stage else {
            if !has_changed {
                return Ok(None);
            }
            drop(Directory::kafkas(dir)?);
            return Err(Error::Refused(format!(
                "Kafka has run on {dir:?} since chiplog served it; run `chiplog adopt` to adopt the directory as Kafka left it, which leaves out the topics and configs that were created under chiplog"
            )));
        };
        let directory = Directory::kafkas(dir)?;
        let (logs, found) = (directory.logs()?, directory.node_id());
        let has_grown = |(path, then): &(PathBuf, FileSizes)| {
            files_if_any(path).map(|now| now.is_some_and(|now| now != *then))
        };
        if has_changed
            || *then != digest(&directory, &logs)?
            || elsewhere.as_ref().map_or(Ok(false), has_grown)?
        {
            Err(Error::Refused(format!(
                "Kafka has run on {dir:?} since it was adopted; run `chiplog adopt` again"
            )))
        } else if let Some(wanted) = node.filter(|&wanted| wanted != found) {
            Err(chiplog_log::Error::OtherNode { path: dir.into(), found, wanted }.into())
        } else {
            Ok(Some((directory, logs)))
        }
    }
}

fn prepare_files(directory: Directory, logs: &LogListings, metadata: &Metadata) -> Result<()> {
    let (mut unnamed, mut compacted) = (Vec::new(), Vec::new());
    for topic in metadata.topics.values() {
        let config = log_config(&metadata.configs_with(&topic.configs))?;
        for index in 0..topic.partitions.len() as u32 {
            let name = LogName::new(&topic.name, index)?;
            let Some(log) = logs.get(&name).filter(|log| belongs(log, topic.id)) else { continue };
            unnamed.extend(log.topic_id.is_none().then(|| (name.clone(), topic.id)));
            compacted.extend(config.cleanup.compact.then_some(name));
        }
    }
    Ok(directory.take_over(&unnamed, &compacted)?)
}
