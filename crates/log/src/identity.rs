//! The two files that say whose a directory is: `meta.properties` and `partition.metadata`.
//!
//! Neither has a checksum, so `chiplog.ends` records what they said. Every difference is reported:
//!
//! | The file | Outcome |
//! |---|---|
//! | Is missing, cannot be parsed, or has the recorded ids in other words | It is written again, with a warning |
//! | Has other ids | An error. Only the operator knows whether it is damaged or comes from elsewhere |

use std::path::Path;

use crate::error::if_found;
use crate::fs::Disk;
use crate::{Error, Id, Result, layout};

/// What a file should hold, and what is wrong with it if it does not.
pub(crate) type Judged<T> = (Option<T>, Option<Error>);

/// Holds the file at `path` against what is `recorded` of it. `identify` puts in words whom a file names.
fn judge<T: PartialEq>(
    disk: &Disk,
    path: &Path,
    recorded: Option<T>,
    parse: impl Fn(&[u8]) -> Option<T>,
    identify: impl Fn(&T) -> String,
    needs: &str,
) -> Result<Judged<T>> {
    let Some(bytes) = if_found(disk.read(path))? else {
        let flaw = recorded.is_some().then(|| Error::malformed(path, "it is missing"));
        return Ok((recorded, flaw));
    };
    match (parse(&bytes), recorded) {
        (None, None) => Err(Error::malformed(path, needs)),
        (found, None) => Ok((found, None)),
        (found, recorded) if found == recorded => Ok((found, None)),
        (Some(found), Some(recorded)) if identify(&found) != identify(&recorded) => {
            Err(conflict(path, &identify(&found), &identify(&recorded)))
        }
        (_, recorded) => Ok((recorded, Some(Error::changed(path)))),
    }
}

fn conflict(path: &Path, found: &str, recorded: &str) -> Error {
    let reason = format!(
        "it names {found}, but this data directory has recorded {recorded}. If the file came from elsewhere with other files, put the original files back. If only this file has changed, delete it, and the next start writes it again"
    );
    Error::malformed(path, reason)
}

/// What is wrong with a file of an open store, unless `is_right` holds for it. Nobody else may
/// change the directory then, so whatever the file says, it is the file that is wrong.
fn check(disk: &Disk, path: &Path, is_right: impl Fn(&[u8]) -> bool) -> Result<Option<Error>> {
    Ok(match if_found(disk.read(path))? {
        None => Some(Error::malformed(path, "it is missing")),
        Some(bytes) => (!is_right(&bytes)).then(|| Error::changed(path)),
    })
}

/// What `meta.properties` says.
#[derive(PartialEq)]
pub(crate) struct Meta {
    /// Empty if a Kafka before 2.4 wrote the file. A store that opens the directory makes one up.
    pub cluster_id: String,
    pub node_id: i32,
    /// Older versions of Kafka wrote none.
    pub directory_id: Option<Id>,
    pub is_from_zookeeper: bool,
    pub bytes: Vec<u8>,
}

impl Meta {
    pub fn read(disk: &Disk, dir: &Path, recorded: &[u8]) -> Result<Judged<Self>> {
        let (path, needs) = (dir.join(layout::META), "it needs a cluster.id and a node.id");
        judge(disk, &path, Self::parse(recorded), Self::parse, Self::identify, needs)
    }

    /// What is wrong with the file in the open store in `dir`, if it does not hold this.
    pub fn check(&self, disk: &Disk, dir: &Path) -> Result<Option<Error>> {
        check(disk, &dir.join(layout::META), |bytes| bytes == self.bytes)
    }

    fn identify(&self) -> String {
        let directory = self.directory_id.map_or("none".into(), |id| id.to_string());
        format!(
            "cluster.id {:?}, node.id {} and directory.id {directory}",
            self.cluster_id, self.node_id
        )
    }

    /// Reads the file, repairs it, or writes one for a new cluster.
    pub fn establish(
        disk: &Disk,
        dir: &Path,
        recorded: &[u8],
        wanted: Option<i32>,
    ) -> Result<Self> {
        let (found, flaw) = Self::read(disk, dir, recorded)?;
        let node_id = found.as_ref().map_or(wanted.unwrap_or(1), |found| found.node_id);
        let found = found.filter(|found| !found.cluster_id.is_empty());
        let must_write = found.is_none() || flaw.is_some();
        let meta =
            found.unwrap_or_else(|| Self::new(Id::random().to_string(), node_id, Id::random()));
        if let Some(wanted) = wanted.filter(|&wanted| wanted != meta.node_id) {
            return Err(Error::OtherNode { path: dir.into(), found: meta.node_id, wanted });
        }
        flaw.inspect(|flaw| tracing::warn!("{flaw}; writing the file again"));
        if must_write {
            disk.replace(&dir.join(layout::META), &meta.bytes)?;
        }
        Ok(meta)
    }

    pub fn new(cluster_id: String, node_id: i32, directory_id: Id) -> Self {
        let text = format!(
            "version=1\ncluster.id={cluster_id}\nnode.id={node_id}\ndirectory.id={directory_id}\n"
        );
        let directory_id = Some(directory_id);
        Self { cluster_id, node_id, directory_id, is_from_zookeeper: false, bytes: text.into() }
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let mut fields = java_properties::read(bytes).ok()?;
        // In the days of ZooKeeper the node was called a broker.
        let node_id = fields.get("node.id").or(fields.get("broker.id"))?.trim().parse().ok()?;
        let directory_id = fields.get("directory.id").and_then(|id| Id::parse(id.trim()));
        let is_from_zookeeper = !fields.contains_key("node.id");
        Some(Self {
            cluster_id: fields.remove("cluster.id").or(is_from_zookeeper.then(String::new))?,
            node_id,
            directory_id,
            is_from_zookeeper,
            bytes: bytes.into(),
        })
    }
}

pub(crate) fn read_topic_id(disk: &Disk, dir: &Path, recorded: Option<Id>) -> Result<Judged<Id>> {
    let (path, needs) = (dir.join(layout::TOPIC_ID), "it does not hold a topic id");
    judge(disk, &path, recorded, parse_topic_id, identify_topic, needs)
}

/// Fails only if the file in `dir` can be read, and names another topic than `id`.
pub(crate) fn refuse_other_topic(disk: &Disk, dir: &Path, id: Id) -> Result<()> {
    match read_topic_id(disk, dir, None) {
        Ok((Some(found), _)) if found != id => Err(conflict(
            &dir.join(layout::TOPIC_ID),
            &identify_topic(&found),
            &identify_topic(&id),
        )),
        _ => Ok(()),
    }
}

/// What is wrong with the file of the open log in `dir`, if it does not name `id`.
pub(crate) fn check_topic_id(disk: &Disk, dir: &Path, id: Id) -> Result<Option<Error>> {
    check(disk, &dir.join(layout::TOPIC_ID), |bytes| parse_topic_id(bytes) == Some(id))
}

pub(crate) fn write_topic_id(disk: &Disk, dir: &Path, id: Id) -> Result<()> {
    disk.replace(&dir.join(layout::TOPIC_ID), format!("version: 0\ntopic_id: {id}").as_bytes())
}

fn parse_topic_id(bytes: &[u8]) -> Option<Id> {
    match str::from_utf8(bytes).ok()?.lines().collect::<Vec<_>>()[..] {
        ["version: 0", id] => Id::parse(id.strip_prefix("topic_id: ")?),
        _ => None,
    }
}

fn identify_topic(id: &Id) -> String {
    format!("topic id {id}")
}
