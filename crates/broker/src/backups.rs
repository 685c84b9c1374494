//! Answering backups, which ask for a cut at a socket in each data directory.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::Metadata;
use chiplog_log::internal::LogDirs;
use chiplog_log::internal::transfer::Hold;
use chiplog_transfer::backup::socket::{self, BackupRefusal, BackupRequest, Granted};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use crate::disk::on_disk_thread;
use crate::metadata::{ControllerChannel, MetadataCache};

const LONGEST_REQUEST: u64 = 4096;

pub(crate) struct BackupServer {
    dirs: LogDirs,
    metadata: Arc<MetadataCache>,
    controller: Arc<ControllerChannel>,
}

impl BackupServer {
    pub fn new(
        dirs: LogDirs,
        metadata: Arc<MetadataCache>,
        controller: Arc<ControllerChannel>,
    ) -> Self {
        Self { dirs, metadata, controller }
    }

    /// Listens in each data directory at once, and answers for as long as the runtime lives.
    pub fn spawn(self: &Arc<Self>) {
        self.dirs.stores().for_each(|store| _ = tokio::spawn(self.clone().serve(store.dir())));
    }

    fn serve(self: Arc<Self>, dir: &Path) -> impl Future<Output = ()> + use<> {
        let listening = socket::listen(dir).and_then(|(listener, bound)| {
            listener.set_nonblocking(true)?;
            Ok((UnixListener::from_std(listener)?, bound))
        });
        async move {
            let (listener, _bound) = match listening {
                Ok(listening) => listening,
                Err(error) => {
                    return tracing::warn!("no backup can be made while this broker runs: {error}");
                }
            };
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => _ = tokio::spawn(self.clone().answer(stream)),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        }
    }

    async fn answer(self: Arc<Self>, stream: UnixStream) -> io::Result<()> {
        let (mut stream, mut hold) = (BufReader::new(stream), None);
        loop {
            let mut line = String::new();
            (&mut stream).take(LONGEST_REQUEST).read_line(&mut line).await?;
            let reply = match socket::parse(&line)? {
                BackupRequest::Cut => socket::line(&self.cut(&mut hold).await),
                BackupRequest::Release(log) => socket::line(&socket::release(hold.as_mut(), &log)),
            };
            stream.write_all(&reply?).await?;
        }
    }

    async fn cut(&self, held: &mut Option<Hold>) -> Result<Granted, BackupRefusal> {
        let (before, dirs) = (self.current_metadata().await?, self.dirs.clone());
        let (cuts, hold) = on_disk_thread(None, move || socket::cut(&dirs)).await?;
        let granted = Granted::new(&self.dirs, cuts, &before, &*self.current_metadata().await?)?;
        tracing::info!(
            "a backup has begun; retention and compaction wait until it has each partition"
        );
        *held = Some(hold);
        Ok(granted)
    }

    /// The metadata with all that the cluster has committed. The logs that go with it are open.
    async fn current_metadata(&self) -> Result<Arc<Metadata>, BackupRefusal> {
        self.controller.quorum().await.map_err(|error| {
            BackupRefusal::Other(format!(
                "the node cannot tell whether its metadata is up to date: {error}"
            ))
        })?;
        Ok(self.metadata.load().metadata.clone())
    }
}
