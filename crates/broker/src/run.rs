//! One run of a broker, from opening its directory to closing it.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use chiplog_cluster::{Adopted, Metadata, STATE_FILES};
use chiplog_log::LogName;
use chiplog_log::internal::LogDirs;
use chiplog_log::internal::transfer::{ADOPTION, KRAFT};
use chiplog_transfer::adopt::Takeover;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{oneshot, watch};

use crate::observe::Observer;
use crate::port::Port;
use crate::server::BrokerServer;
use crate::settings::checks::check_authorizer;
use crate::sockets::Sockets;
use crate::{Error, Settings, services};

/// It ends when it is dropped.
#[derive(Debug)]
pub(crate) struct BrokerRun {
    pub dirs: LogDirs,
    pub observer: Observer,
    stop: watch::Sender<bool>,
    thread: Option<JoinHandle<()>>,
}

/// Completes once clients can connect.
pub(crate) type Ready = BoxFuture<'static, Result<(), Error>>;

impl BrokerRun {
    pub fn begin(settings: Settings, sockets: Sockets) -> Result<(Self, Ready), Error> {
        let Sockets { ports, peers, protection, bucket } = sockets;
        let paths = &settings.data_dirs;
        paths.iter().try_for_each(|dir| chiplog_transfer::restore::check_finished(dir))?;
        if let Some(dir) =
            paths.iter().find(|dir| is_foreign(dir, peers.is_some() || paths.len() > 1))
        {
            return Err(Error::Foreign(dir.clone()));
        }
        // A node that has yet to join refuses clients, which then try another.
        if peers.is_none() {
            ports.iter().try_for_each(Port::listen_early)?;
        }

        let (dirs, adopted) = open_dirs(&settings)?;
        let endpoints =
            ports.iter().map(|p| (p.listener.name.clone(), p.endpoint(&settings))).collect();
        let (member, peer_connections) =
            services::join_cluster(&settings, &dirs, (endpoints, adopted), protection, peers)?;
        let (services, reconciler) = services::assemble(settings, &dirs, member, bucket);

        let ((stop, stopping), (started, ready)) = (watch::channel(false), oneshot::channel());
        let listeners = ports.iter().map(|port| port.listener.clone()).collect();
        let observer = Observer::new(&services.inspectors, listeners);
        let server =
            BrokerServer { services: Arc::new(services), reconciler, ports, peer_connections };
        // A runtime cannot be dropped inside another, and the caller may be in one.
        let serve = move || server.run(stopping, started);
        let thread = thread::Builder::new().name("chiplog-accept".into()).spawn(serve);
        let run = Self { dirs, observer, stop, thread: Some(thread.map_err(Error::Runtime)?) };
        let ended = |_| {
            Err(Error::Runtime(io::Error::other("the threads ended before the broker was ready")))
        };
        Ok((run, ready.map(move |started| started.unwrap_or_else(ended)).boxed()))
    }

    pub fn end(&mut self) -> Result<(), Error> {
        self.stop.send_replace(true);
        self.thread.take().map(JoinHandle::join);
        Ok(self.dirs.close()?)
    }
}

impl Drop for BrokerRun {
    fn drop(&mut self) {
        if let Err(error) = self.end() {
            tracing::error!("{error}");
        }
    }
}

/// Also takes over directories that were adopted.
fn open_dirs(settings: &Settings) -> Result<(LogDirs, Option<Adopted>), Error> {
    let (paths, listed) = (&settings.data_dirs, settings.cluster.nodes.keys().copied().collect());
    let check = |metadata: &Metadata| check_authorizer(settings, metadata);
    let takeover = Takeover::begin(paths, (settings.store.internal.node_id, &listed), check)?;
    let is_new =
        !settings.is_temporary() && !paths.iter().any(|dir| dir.join("meta.properties").exists());
    let mut options = settings.store_options();
    options.internal.step_aside = Some(|work| crate::disk::in_place(work));
    let dirs = LogDirs::open(paths, options, &STATE_FILES)?;
    for store in dirs.stores().filter(|store| is_new && !chiplog_cluster::has_metadata(store.dir()))
    {
        tracing::info!(
            "{:?} had no data, so it is now a new, empty data directory. If you expected data there, stop the broker and check that the disk is mounted",
            store.dir()
        );
    }
    Ok((dirs.clone(), takeover.finish(&dirs)?))
}

/// Whether `dir` has partitions, or Kafka's metadata log, but no metadata of chiplog's. Every
/// partition would then look like a stray. A node of a cluster that has only lost its metadata is
/// not foreign, because it `has_others` to get the metadata from: nodes, or directories.
fn is_foreign(dir: &Path, has_others: bool) -> bool {
    let is_partition = |name: &str| LogName::from_dir_name(name).is_some() || name == KRAFT;
    let mut entries = dir.read_dir().into_iter().flatten().flatten();
    let is_ours = chiplog_cluster::has_metadata(dir)
        || chiplog_log::internal::StateFiles::path(dir, ADOPTION).exists()
        || (has_others && chiplog_log::internal::StateFiles::path(dir, "ends").exists());
    !is_ours
        && entries.any(|entry| {
            entry.file_name().to_str().is_some_and(is_partition) && entry.path().is_dir()
        })
}
