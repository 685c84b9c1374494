//! Backing up a directory, whether its broker runs or not.

pub mod socket;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use chiplog_cluster::{Metadata, NodeId};
use chiplog_log::LogName;
use chiplog_log::inspect::Progress;
use chiplog_log::internal::Id;
use chiplog_log::internal::transfer::{Backup, Directory, NodeDirs, StoreCut};
pub use chiplog_log::internal::transfer::{Copied, KeptBackup};

use self::socket::BrokerSocket;
use crate::source::{check_complete, check_ours};
use crate::{Error, Result, check_distinct, failed};

/// A cut becomes invalid if one of its logs is deleted or truncated before it is copied. The next
/// attempt keeps what was already copied.
const TRIES: usize = 5;

/// What a backup came to, or would come to.
#[derive(Debug)]
pub struct BackupReport {
    /// Where it is.
    pub path: PathBuf,
    /// Its size.
    pub copied: Copied,
    /// The topics that the previous backup had, and this one has not.
    pub dropped: BTreeSet<String>,
    /// The previous backup, if that was not deleted.
    pub kept: Option<KeptBackup>,
    /// The bucket in which the source has history. The backup has only what was on the disk.
    pub bucket: Option<String>,
}

/// What a backup is made from.
struct BackupSource {
    cut: StoreCut,
    cluster_id: String,
    node: NodeId,
    /// An embedded store has none.
    metadata: Option<Metadata>,
}

/// Makes `destination` a copy of a node's `dirs`, of which there is at least one. The copy is one
/// directory, which a broker can serve. With `dry_run`, only says what that would take.
pub fn backup(
    dirs: &[PathBuf],
    destination: &Path,
    dry_run: bool,
    progress: Progress<'_>,
) -> Result<BackupReport> {
    let destination = &Backup::place(destination);
    dirs.iter().try_for_each(|dir| check_apart(dir, destination).and_then(|()| check_ours(dir)))?;
    let mut job = BackupJob { destination, dry_run, progress, backup: None };
    check_distinct(dirs)?;
    match dirs.iter().map(|dir| Directory::ours(dir)).collect() {
        Ok(directories) => {
            let node = NodeDirs::new(directories)?;
            job.run(stopped(&node)?, &|_| Ok(()))
        }
        Err(locked @ chiplog_log::Error::Locked(_)) => {
            let mut tries = 1..;
            loop {
                let broker = BrokerSocket::connect(&dirs[0], &locked)?;
                let done =
                    broker.cut(dirs).and_then(|source| job.run(source, &|log| broker.release(log)));
                if !done.as_ref().is_err_and(is_retriable) || tries.next() >= Some(TRIES) {
                    return done;
                }
            }
        }
        Err(error) => Err(error.into()),
    }
}

/// Whether a new cut may succeed.
fn is_retriable(error: &Error) -> bool {
    use chiplog_log::Error::{Closed, Damaged, Partition};
    use chiplog_log::internal::PartitionError::Truncated;
    use std::io::ErrorKind::{NotFound, UnexpectedEof};
    // What is read of a log while it is truncated looks damaged.
    matches!(error, Error::Storage(error) if matches!(error, Closed(_) | Partition(Truncated(_)) | Damaged { .. })
        || matches!(error.io_kind(), Some(NotFound | UnexpectedEof)))
}

fn check_apart(dir: &Path, destination: &Path) -> Result<()> {
    let whole = std::path::absolute(destination).map_err(failed("find", destination))?;
    let existing =
        whole.ancestors().find_map(|above| above.canonicalize().ok()).unwrap_or_default();
    let source = dir.canonicalize().map_err(failed("open", dir))?;
    let (inner, outer) = match destination.canonicalize() {
        _ if existing.starts_with(&source) => (destination, dir),
        Ok(destination) if source.starts_with(&destination) => (dir, whole.as_path()),
        _ => return Ok(()),
    };
    Err(Error::Refused(format!(
        "{inner:?} must lie outside {outer:?}; choose another destination for the backup"
    )))
}

fn stopped(dirs: &NodeDirs) -> Result<BackupSource> {
    dirs.check_whole()?;
    let (directory, dir) = (dirs.newest(), dirs.newest().path());
    if chiplog_log::internal::StateFiles::path(dir, "backup").exists() {
        return Err(Error::Refused(format!(
            "{dir:?} is a backup itself; to make another copy of a backup, use cp"
        )));
    } else if !directory.is_ours() {
        return Err(Error::Refused(format!(
            "{dir:?} was last used by Kafka, and `chiplog backup` only copies directories of chiplog"
        )));
    }
    let metadata = chiplog_cluster::has_metadata(dir).then(|| chiplog_cluster::read_metadata(dir));
    let (metadata, node) = (metadata.transpose()?, NodeId(directory.node_id()));
    metadata.iter().try_for_each(|metadata| check_complete(metadata, &[node]))?;
    Ok(BackupSource { cut: dirs.cut()?, cluster_id: directory.cluster_id().into(), node, metadata })
}

struct BackupJob<'a> {
    destination: &'a Path,
    dry_run: bool,
    progress: Progress<'a>,
    backup: Option<Backup>,
}

impl BackupJob<'_> {
    fn run(
        &mut self,
        BackupSource { mut cut, cluster_id, node, metadata }: BackupSource,
        release: &(dyn Fn(&LogName) -> chiplog_log::Result<()> + Sync),
    ) -> Result<BackupReport> {
        if let Some(metadata) = &metadata {
            cut.confine_to(&metadata.topics.values().map(|t| (t.name.as_str(), t.id)).collect());
        }
        let begin = || Backup::begin(self.destination, &cluster_id, self.dry_run);
        let mut backup = self.backup.take().map_or_else(begin, Ok)?;
        let (path, dropped) = (self.destination.into(), backup.dropped_topics(&cut));
        let tiered = metadata.as_ref().filter(|metadata| metadata.has_history());
        let bucket = tiered.and_then(|metadata| Some(metadata.bucket.as_ref()?.url.clone()));
        if self.dry_run {
            return Ok(BackupReport {
                path,
                copied: backup.estimate(&cut)?,
                dropped,
                kept: None,
                bucket,
            });
        }
        let copied = match backup.copy(&cut, self.progress, release) {
            Ok(copied) => copied,
            Err(error) => {
                self.backup = Some(backup);
                return Err(error.into());
            }
        };
        // The copy must never be taken for the voter that it was made from.
        let directory = Id::random();
        let states =
            metadata.map(|all| chiplog_cluster::seed(all.for_backup(node), node, directory));
        let kept =
            backup.finish(node.0, directory, states.as_ref().map_or(&[], |states| states))?;
        Ok(BackupReport { path, copied, dropped, kept, bucket })
    }
}
