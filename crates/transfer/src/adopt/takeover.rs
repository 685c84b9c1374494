//! `chiplog.adoption`, and what a broker does about it when it starts.
//!
//! | Stage | Kafka can be started again | A start of chiplog |
//! |---|---|---|
//! | `Adopted` | Yes | Checks that it was not, and prepares Kafka's files |
//! | `Begun` | Not safely | Opens the store, and writes the metadata |
//! | `Served` | Not safely | Only checks that Kafka's metadata log has not grown |

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chiplog_cluster::{Metadata, NodeId};
use chiplog_log::LogName;
use chiplog_log::internal::BrokerStore;
use chiplog_log::internal::transfer::{self, ADOPTION, Directory, KRAFT};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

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

pub(super) fn record(dir: &Path, fingerprint: KafkaFingerprint, metadata: Metadata) -> Result<()> {
    let KafkaFingerprint { logs, kraft, elsewhere } = fingerprint;
    Adoption { stage: AdoptionStage::Adopted { logs, elsewhere, metadata }, kraft }.write(dir)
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

/// The first start on an adopted directory, after its files are prepared and before its metadata is written.
pub struct Takeover {
    metadata: Metadata,
    kraft: Option<FileSizes>,
}

impl Takeover {
    /// Call this before the store is opened. `None` if there is nothing to do. Fails if Kafka has had
    /// the directory since it was adopted, if it is not that of `node`, or if its metadata fails the `check`.
    pub fn begin(
        dir: &Path,
        node: Option<i32>,
        check: impl FnOnce(&Metadata) -> Result<(), String>,
    ) -> Result<Option<Self>> {
        let Some(adoption) = Adoption::read(dir)? else { return Ok(None) };
        let (has_changed, Adoption { stage, kraft }) = (adoption.has_kraft_changed(dir)?, adoption);
        let metadata = match stage {
            AdoptionStage::Served if !has_changed => return Ok(None),
            AdoptionStage::Begun(metadata) if !has_changed => metadata,
            AdoptionStage::Served | AdoptionStage::Begun(_) => {
                drop(Directory::kafkas(dir)?);
                return Err(Error::Refused(format!(
                    "Kafka has run on {dir:?} since chiplog served it; run `chiplog adopt` to adopt the directory as Kafka left it, which leaves out the topics and configs that were created under chiplog"
                )));
            }
            AdoptionStage::Adopted { logs: then, elsewhere, metadata } => {
                let directory = Directory::kafkas(dir)?;
                let (logs, found) = (directory.logs()?, directory.node_id());
                let has_grown = |(path, then): (PathBuf, FileSizes)| {
                    files_if_any(&path).map(|now| now.is_some_and(|now| now != then))
                };
                if has_changed
                    || then != digest(&directory, &logs)?
                    || elsewhere.map_or(Ok(false), has_grown)?
                {
                    return Err(Error::Refused(format!(
                        "Kafka has run on {dir:?} since it was adopted; run `chiplog adopt` again"
                    )));
                } else if let Some(wanted) = node.filter(|&wanted| wanted != found) {
                    return Err(
                        chiplog_log::Error::OtherNode { path: dir.into(), found, wanted }.into()
                    );
                }
                check(&metadata).map_err(Error::Refused)?;
                prepare_files(directory, &logs, &metadata)?;
                Adoption { stage: AdoptionStage::Begun(metadata.clone()), kraft: kraft.clone() }
                    .write(dir)?;
                metadata
            }
        };
        Ok(Some(Self { metadata, kraft }))
    }

    /// Call this once the store is open, and before anything reads its metadata.
    pub fn finish(self, store: &BrokerStore) -> Result<()> {
        let (node, directory) =
            (NodeId(store.identity().node_id()), store.identity().directory_id()?);
        for (name, version, state) in chiplog_cluster::seed(self.metadata, node, directory) {
            store.states().write(name, version, &state)?;
        }
        Adoption { stage: AdoptionStage::Served, kraft: self.kraft }.write(store.dir())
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
