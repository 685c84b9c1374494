//! The stopped nodes that an export reads, and which of them gives each partition.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chiplog_cluster::{Metadata, NodeId, PartitionId, last_entry};
use chiplog_log::LogName;
use chiplog_log::internal::transfer::{Directory, LogFiles, NodeDirs};

use crate::source::{check_complete, check_ours, is_complete};
use crate::{Error, Result, check_distinct, failed};

pub(super) struct Sources {
    pub nodes: BTreeMap<NodeId, NodeDirs>,
    /// The newest that any of them has.
    pub metadata: Metadata,
}

impl Sources {
    /// Fails unless `dirs` together have every record.
    pub fn open(dirs: &[PathBuf], into: &Path) -> Result<Self> {
        check_distinct(dirs)?;
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for dir in dirs {
            let source = open_one(dir, into)?;
            by_node.entry(NodeId(source.node_id())).or_default().push(source);
        }
        let mut nodes = BTreeMap::new();
        for (node, dirs) in by_node {
            nodes.entry(node).or_insert(NodeDirs::new(dirs)?).check_whole()?;
        }
        let paths = Vec::from_iter(nodes.values().map(|node| node.newest().path().to_owned()));
        let metadata = chiplog_cluster::read_metadata(newest_of(&paths))?;
        let cluster_of = |node: &NodeDirs| {
            let origin = chiplog_cluster::read_metadata(node.newest().path())?.origin;
            Ok((node.newest().cluster_id().to_owned(), origin))
        };
        let clusters = nodes.values().map(cluster_of).collect::<Result<Vec<_>>>()?;
        if let Some(other) = clusters.iter().position(|cluster| *cluster != clusters[0]) {
            return Err(Error::Refused(format!(
                "{:?} and {:?} belong to different clusters",
                paths[0], paths[other]
            )));
        }
        check_complete(&metadata, &Vec::from_iter(nodes.keys().copied()))?;
        Ok(Self { nodes, metadata })
    }
}

/// The one of `dirs`, of which there is at least one, that has the newest metadata.
pub fn newest_of(dirs: &[PathBuf]) -> &Path {
    dirs.iter().max_by_key(|dir| last_entry(dir).ok().flatten()).unwrap_or(&dirs[0])
}

fn open_one(dir: &Path, into: &Path) -> Result<Directory> {
    let find = |path: &Path| path.canonicalize().map_err(failed("open", path));
    if find(dir)? == find(into)? {
        return Err(Error::Refused(
            "--into names the directory that is being exported; it must name another directory, which Kafka has formatted".into(),
        ));
    }
    check_ours(dir)?;
    let source = Directory::ours(dir)?;
    if !chiplog_cluster::has_metadata(dir) {
        return Err(Error::Refused(format!("{dir:?} is not a chiplog broker's directory")));
    } else if !(source.is_ours() && source.was_clean()) {
        return Err(Error::Refused(format!(
            "{dir:?} was not stopped cleanly; start `chiplog serve` on the directory, stop it with SIGTERM, and run the export again; if the directory is a backup, do this on a copy"
        )));
    }
    Ok(source)
}

/// Of each partition, the replica in the ISR that reaches furthest.
pub(super) fn complete_logs<'a>(
    nodes: &'a BTreeMap<NodeId, NodeDirs>,
    metadata: &Metadata,
) -> Result<BTreeMap<LogName, (&'a Directory, LogFiles)>> {
    let mut best = BTreeMap::<_, (_, LogFiles)>::new();
    for (&node, dirs) in nodes {
        for (name, (dir, log)) in dirs.logs()? {
            let found = log.topic_id.and_then(|topic| {
                metadata.partition(PartitionId { topic, index: name.partition() })
            });
            if found.is_some_and(|(topic, placed)| {
                topic.name == name.topic() && is_complete(placed, node)
            }) && best.get(&name).is_none_or(|(_, other)| other.flushed < log.flushed)
            {
                best.insert(name, (dir, log));
            }
        }
    }
    Ok(best)
}
