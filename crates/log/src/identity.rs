//! The two files that say whose a directory is: `meta.properties` and `partition.metadata`.
//!
//! Neither has a checksum, so `chiplog.ends` remembers what they said. A file that is one bit off
//! that, is missing or has stopped making sense, is damaged. So is a topic id with a few other
//! characters, since ids are random. Any other change is taken to be meant.

use std::path::Path;

use crate::error::if_found;
use crate::fs::Disk;
use crate::{Error, Id, Result, layout};

/// What a file should hold, and what is wrong with it if it does not.
pub(crate) type Judged<T> = (Option<T>, Option<Error>);

pub(crate) fn is_one_bit_off(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && a.iter().zip(b).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>() == 1
}

fn judge<T>(
    disk: &Disk,
    path: &Path,
    remembered: Option<&[u8]>,
    parse: impl Fn(&[u8]) -> Option<T>,
    is_near: fn(&[u8], &[u8]) -> bool,
    needs: &str,
) -> Result<Judged<T>> {
    let Some(bytes) = if_found(disk.read(path))? else {
        let before = remembered.and_then(parse);
        let flaw = before.is_some().then(|| Error::malformed(path, "it is missing"));
        return Ok((before, flaw));
    };
    let found = parse(&bytes);
    match remembered.filter(|before| found.is_none() || is_near(before, &bytes)).and_then(parse) {
        Some(before) => {
            Ok((Some(before), Some(Error::malformed(path, "it is not as it was written"))))
        }
        None if found.is_some() => Ok((found, None)),
        None => Err(Error::malformed(path, needs)),
    }
}

/// What `meta.properties` says.
pub(crate) struct Meta {
    pub cluster_id: String,
    pub node_id: i32,
    /// Older versions of Kafka wrote none.
    pub directory_id: Option<Id>,
    pub is_from_zookeeper: bool,
    pub bytes: Vec<u8>,
}

impl Meta {
    pub fn read(disk: &Disk, dir: &Path, remembered: &[u8]) -> Result<Judged<Self>> {
        let needs = "it needs a cluster.id and a node.id";
        judge(disk, &dir.join(layout::META), Some(remembered), Self::parse, is_one_bit_off, needs)
    }

    /// Reads the file, mends it, or writes one for a new cluster.
    pub fn establish(
        disk: &Disk,
        dir: &Path,
        remembered: &[u8],
        wanted: Option<i32>,
    ) -> Result<Self> {
        let (found, flaw) = Self::read(disk, dir, remembered)?;
        let must_write = found.is_none() || flaw.is_some();
        let meta = found.unwrap_or_else(|| {
            Self::new(Id::random().to_string(), wanted.unwrap_or(1), Id::random())
        });
        if let Some(wanted) = wanted.filter(|&wanted| wanted != meta.node_id) {
            return Err(Error::OtherNode { path: dir.into(), found: meta.node_id, wanted });
        }
        flaw.inspect(|flaw| tracing::warn!("{flaw}; writing it again"));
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
        Some(Self {
            cluster_id: fields.remove("cluster.id")?,
            node_id,
            directory_id,
            is_from_zookeeper: !fields.contains_key("node.id"),
            bytes: bytes.into(),
        })
    }
}

pub(crate) fn read_topic_id(disk: &Disk, dir: &Path, remembered: Option<Id>) -> Result<Judged<Id>> {
    let parse = |bytes: &[u8]| match str::from_utf8(bytes).ok()?.lines().collect::<Vec<_>>()[..] {
        ["version: 0", id] => Id::parse(id.strip_prefix("topic_id: ")?),
        _ => None,
    };
    let (path, remembered) = (dir.join(layout::TOPIC_ID), remembered.map(topic_id_file));
    let is_near = |a: &[u8], b: &[u8]| {
        a.len() == b.len() && (1..=4).contains(&a.iter().zip(b).filter(|(a, b)| a != b).count())
    };
    judge(disk, &path, remembered.as_deref(), parse, is_near, "it does not hold a topic id")
}

pub(crate) fn write_topic_id(disk: &Disk, dir: &Path, id: Id) -> Result<()> {
    disk.replace(&dir.join(layout::TOPIC_ID), &topic_id_file(id))
}

fn topic_id_file(id: Id) -> Vec<u8> {
    format!("version: 0\ntopic_id: {id}").into()
}
