//! How a backup asks a running broker for a cut: lines of JSON on `chiplog.socket`, which only the
//! broker's own user can reach. The cut is held for as long as the connection is.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use chiplog_cluster::{Metadata, NodeId};
use chiplog_log::LogName;
use chiplog_log::internal::transfer::{self, Hold, SOCKET, StoreCut};
use chiplog_log::internal::{BrokerStore, Id, LogDirs};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::BackupSource;
use crate::source::check_complete;
use crate::{Error, Result, failed, malformed};

/// What a backup asks. A later version adds others, and changes none.
#[derive(Debug, Serialize, Deserialize)]
pub enum BackupRequest {
    /// Answered with a [`Granted`].
    Cut,
    /// The log with this directory has been copied.
    Release(String),
}

/// A cut, and the metadata from after it.
#[derive(Serialize, Deserialize)]
pub struct Granted {
    cuts: Vec<DirCut>,
    cluster_id: String,
    node: NodeId,
    metadata: Metadata,
}

/// The part of a cut that is in one directory.
#[derive(Serialize, Deserialize)]
pub struct DirCut {
    id: Id,
    /// As the broker sees it, which may be from inside a container.
    path: String,
    cut: Vec<u8>,
}

/// Stops all appends for a moment, and notes where each log ends.
pub fn cut(dirs: &LogDirs) -> chiplog_log::Result<(Vec<DirCut>, Hold)> {
    let (cuts, hold) = dirs.cut()?;
    let encode = |(store, cut): (&BrokerStore, StoreCut)| {
        let (id, path) = (store.identity().directory_id()?, store.dir().to_string_lossy().into());
        Ok(DirCut { id, path, cut: cut.encode() })
    };
    Ok((cuts.into_iter().map(encode).collect::<chiplog_log::Result<_>>()?, hold))
}

/// Why a request failed.
#[derive(Debug, Serialize, Deserialize)]
pub enum BackupRefusal {
    /// The log with this directory has changed, and a new cut may succeed.
    Changed(String),
    /// For the operator.
    Other(String),
}

impl<E: Into<Error>> From<E> for BackupRefusal {
    fn from(error: E) -> Self {
        use chiplog_log::Error::{Closed, Partition};
        use chiplog_log::internal::PartitionError::Truncated;
        match error.into() {
            Error::Storage(Closed(log) | Partition(Truncated(log))) => {
                Self::Changed(log.to_string())
            }
            other => Self::Other(other.to_string()),
        }
    }
}

impl Granted {
    /// The metadata is from `before` and `after` the cut, and was current both times.
    ///
    /// A member of the ISR has every record that any client has seen. So if this node stayed in every
    /// ISR throughout, no record in the cut can depend on a record that the cut lacks.
    pub fn new(
        dirs: &LogDirs,
        cuts: Vec<DirCut>,
        before: &Metadata,
        after: &Metadata,
    ) -> Result<Self, BackupRefusal> {
        let node = NodeId(dirs.identity().node_id());
        check_complete(after, &[node])?;
        for (id, topic, now) in after.partitions().filter(|(.., now)| now.replicas.len() > 1) {
            if before
                .partition(id)
                .is_some_and(|(_, then)| then.partition_epoch != now.partition_epoch)
            {
                return Err(BackupRefusal::Changed(format!("{}-{}", topic.name, id.index)));
            }
        }
        Ok(Self { cuts, cluster_id: dirs.identity().cluster_id(), node, metadata: after.clone() })
    }
}

/// Answers [`BackupRequest::Release`].
pub fn release(hold: Option<&mut Hold>, log: &str) -> Result<(), BackupRefusal> {
    let held = hold.zip(LogName::from_dir_name(log));
    let (hold, log) =
        held.ok_or(BackupRefusal::Other("the partition is not part of this backup".into()))?;
    Ok(hold.release(&log)?)
}

/// A message as it is sent.
pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

/// Decodes such a line.
pub fn parse<T: DeserializeOwned>(line: &str) -> io::Result<T> {
    Ok(serde_json::from_str(line)?)
}

/// A socket's path can have about a hundred bytes. On Linux, one through a descriptor is always short.
fn at<T>(dir: &Path, open: impl Fn(PathBuf) -> io::Result<T>) -> io::Result<T> {
    open(dir.join(SOCKET)).or_else(|error| match error.kind() {
        io::ErrorKind::InvalidInput if cfg!(target_os = "linux") => {
            let dir = File::open(dir)?;
            open(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()).into())
        }
        _ => Err(error),
    })
}

/// The socket's file, which is deleted when this is dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        // One that is left behind does no harm.
        let _ = std::fs::remove_file(&self.0);
    }
}

/// For the broker that holds `dir`.
pub fn listen(dir: &Path) -> io::Result<(UnixListener, SocketFile)> {
    drop(SocketFile(dir.join(SOCKET)));
    let (listener, bound) = (at(dir, UnixListener::bind)?, SocketFile(dir.join(SOCKET)));
    std::fs::set_permissions(&bound.0, PermissionsExt::from_mode(0o600))?;
    Ok((listener, bound))
}

/// The backup's end of a connection.
pub(super) struct BrokerSocket<'a> {
    dir: &'a Path,
    stream: Mutex<BufReader<UnixStream>>,
}

impl<'a> BrokerSocket<'a> {
    /// `locked` is the error which says that another process holds the directory.
    pub fn connect(dir: &'a Path, locked: &chiplog_log::Error) -> Result<Self> {
        use io::ErrorKind::{ConnectionRefused, NotFound};
        match at(dir, UnixStream::connect) {
            Ok(stream) => Ok(Self { dir, stream: Mutex::new(BufReader::new(stream)) }),
            Err(error) if [NotFound, ConnectionRefused].contains(&error.kind()) => {
                Err(Error::Refused(format!(
                    "{locked}, and no chiplog broker answers on its socket; if a broker is starting, wait until it is ready, or else stop the process that uses the directory"
                )))
            }
            Err(error) => Err(failed("connect to", &dir.join(SOCKET))(error).into()),
        }
    }

    /// `given` are the broker's directories, as this process sees them.
    pub fn cut(&self, given: &[PathBuf]) -> Result<BackupSource> {
        let Granted { mut cuts, cluster_id, node, metadata } = self.call(&BackupRequest::Cut)?;
        cuts.sort_by_key(|cut| cut.id);
        let mut paths = BTreeMap::new();
        for dir in given {
            let id = if let [only] = &cuts[..]
                && given.len() == 1
            {
                Some(only.id)
            } else {
                transfer::directory_id(dir)?
            };
            let id = id.filter(|&id| cuts.iter().any(|cut| cut.id == id));
            paths.insert(
                id.ok_or_else(|| malformed(dir, "the running broker does not use it"))?,
                dir,
            );
        }
        let mut decoded = Vec::new();
        for DirCut { id, path, cut } in &cuts {
            let cut = StoreCut::decode(paths.get(id).map_or(self.dir, |dir| dir), cut).ok_or_else(|| {
                malformed(self.dir, "the running broker is another version of chiplog; run the backup with the same version")
            })?;
            if !paths.contains_key(id) && !cut.is_empty() {
                return Err(transfer::left_out(path.as_ref()).into());
            }
            decoded.push(cut);
        }
        Ok(BackupSource {
            cut: StoreCut::merge(decoded),
            cluster_id,
            node,
            metadata: Some(metadata),
        })
    }

    pub fn release(&self, log: &LogName) -> chiplog_log::Result<()> {
        self.call(&BackupRequest::Release(log.to_string())).map_err(|error| match error {
            Error::Storage(error) => error,
            Error::Refused(reason) => {
                chiplog_log::Error::Malformed { path: self.dir.into(), reason }
            }
        })
    }

    fn call<T: DeserializeOwned>(&self, request: &BackupRequest) -> Result<T> {
        let exchange = || {
            let (mut stream, mut answer) = (self.stream.lock(), String::new());
            stream.get_mut().write_all(&line(request)?)?;
            match stream.read_line(&mut answer)? {
                0 => Err(io::Error::other("the broker has stopped")),
                _ => parse::<Result<T, BackupRefusal>>(&answer),
            }
        };
        exchange().map_err(failed("ask the broker of", self.dir))?.map_err(
            |refusal| match refusal {
                BackupRefusal::Changed(log) => match LogName::from_dir_name(&log) {
                    Some(log) => chiplog_log::Error::Closed(log).into(),
                    None => Error::Refused(format!(
                        "partition {log} changed during the backup; run the backup again"
                    )),
                },
                BackupRefusal::Other(reason) => Error::Refused(reason),
            },
        )
    }
}
