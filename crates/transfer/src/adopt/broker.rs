//! The log directories of one Kafka broker.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chiplog_log::LogName;
use chiplog_log::internal::transfer::{Directory, KRAFT};

use crate::{Error, LogListings, Result, check_distinct};

pub(super) struct KafkaBroker {
    /// Each with its logs. Never empty, and one that has the metadata log comes first.
    pub dirs: Vec<(Directory, LogListings)>,
    /// Those of all directories.
    pub logs: LogListings,
}

impl KafkaBroker {
    pub fn open(
        paths: &[PathBuf],
        open: fn(&Path) -> chiplog_log::Result<Directory>,
    ) -> Result<Self> {
        check_distinct(paths)?;
        let mut dirs = paths.iter().map(|path| open(path)).collect::<Result<Vec<_>, _>>()?;
        dirs.sort_by_key(|dir| !dir.path().join(KRAFT).is_dir());
        let owner = |dir: &Directory| (dir.cluster_id().to_owned(), dir.node_id());
        if let Some(other) = dirs.iter().find(|dir| owner(dir) != owner(&dirs[0])) {
            return Err(Error::Refused(format!(
                "{:?} and {:?} belong to different brokers; run `chiplog adopt --whole-cluster` once for each broker",
                dirs[0].path(),
                other.path()
            )));
        }
        let mut broker = Self { dirs: Vec::new(), logs: BTreeMap::new() };
        for dir in dirs {
            let logs = dir.logs()?;
            if let Some((name, other)) =
                logs.keys().find_map(|name| Some((name, broker.dir_of(name)?)))
            {
                return Err(Error::Refused(format!(
                    "both {:?} and {:?} have {name}; start and stop Kafka, which removes the old copy, or move that copy away",
                    other.path(),
                    dir.path()
                )));
            }
            broker.logs.extend(logs.clone());
            broker.dirs.push((dir, logs));
        }
        Ok(broker)
    }

    /// It has the same cluster and node as the others.
    pub fn first(&self) -> &Directory {
        &self.dirs[0].0
    }

    pub fn dir_of(&self, name: &LogName) -> Option<&Directory> {
        self.dirs.iter().find(|(_, logs)| logs.contains_key(name)).map(|(dir, _)| dir)
    }

    pub fn was_clean(&self) -> bool {
        self.dirs.iter().all(|(dir, _)| dir.was_clean())
    }

    /// The subdirectories that are not a log's.
    pub fn other_directories(&self) -> Result<Vec<String>> {
        let all = self.dirs.iter().map(|(dir, _)| dir.other_directories());
        Ok(all.collect::<Result<Vec<_>, _>>()?.concat())
    }
}
