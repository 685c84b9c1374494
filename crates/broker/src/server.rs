//! The network threads, and what runs on them.

use std::sync::Arc;
use std::thread;

use chiplog_cluster::{Command, Configs, Layout, Metadata, PeerConnection, Refusal};
use chiplog_log::ConfigError;
use chiplog_log::internal::Id;
use futures_util::future::join_all;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot, watch};

use crate::changes::Author;
use crate::disk::blocking_threads;
use crate::metadata::ConfigManager;
use crate::port::Port;
use crate::reconcile::Reconciler;
use crate::services::BrokerServices;
use crate::settings::checks::check_authorizer;
use crate::tiering::{self, Tiering};
use crate::{Error, Settings, coordination, replication, restore};

/// The network threads of a temporary broker, of which there may be many. Others have one for each core.
const TEMPORARY_THREADS: usize = 2;

pub(crate) struct BrokerServer {
    pub services: Arc<BrokerServices>,
    pub reconciler: Reconciler,
    pub ports: Vec<Port>,
    pub peer_connections: mpsc::UnboundedReceiver<PeerConnection>,
}

impl BrokerServer {
    /// Serves until `stopping` is set. Tells `ready` when it has begun, or why it cannot.
    pub fn run(self, stopping: watch::Receiver<bool>, ready: oneshot::Sender<Result<(), Error>>) {
        let Self { services, reconciler, ports, peer_connections } = self;
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.enable_all().thread_name("chiplog-net");
        builder.max_blocking_threads(blocking_threads(services.settings.data_dirs.len()));
        if services.settings.is_temporary() {
            builder.worker_threads(TEMPORARY_THREADS);
        }
        let (keep_reconciling, stop_reconciling) = watch::channel(());
        let threads = builder.build().and_then(|runtime| {
            let handle = runtime.handle().clone();
            let thread = thread::Builder::new().name("chiplog-replicas".into());
            Ok((thread.spawn(move || reconciler.run(&handle, stop_reconciling))?, runtime))
        });
        let (reconciler, runtime) = match threads {
            Ok(threads) => threads,
            Err(error) => return drop(ready.send(Err(Error::Runtime(error)))),
        };
        let mut bucket_threads = None;
        runtime.block_on(async {
            tokio::spawn(replicate(services.clone(), peer_connections));
            serve(&services, ports, stopping, ready, &mut bucket_threads).await
        });
        drop(bucket_threads);
        drop(keep_reconciling);
        let _ = reconciler.join();
        // The tasks end first, because dropping the cluster member joins its thread, which no task may do.
        drop(runtime);
        drop(services);
    }
}

/// All that this node does with other nodes. It begins before clients are served.
async fn replicate(
    services: Arc<BrokerServices>,
    connections: mpsc::UnboundedReceiver<PeerConnection>,
) {
    let BrokerServices { settings, node, metadata, controller, member, peers, fetchers, .. } =
        &*services;
    tokio::join!(
        peers.clone().run(connections),
        fetchers.clone().run(),
        services.disks.run(),
        services.upkeep.run(&settings.cluster, metadata.feed()),
        replication::complete_handovers(node.id, metadata.feed(), controller),
        replication::report_drained(metadata, member),
    );
}

async fn serve(
    services: &Arc<BrokerServices>,
    ports: Vec<Port>,
    mut stopping: watch::Receiver<bool>,
    ready: oneshot::Sender<Result<(), Error>>,
    bucket_threads: &mut Option<Runtime>,
) {
    let BrokerServices { settings, member, node, metadata, clients, connections, .. } = &**services;
    let started = tokio::select! {
        started = start(services) => started,
        _ = stopping.changed() => return,
    };
    let started = started.and_then(|()| {
        let threads = services.tiering.as_ref().map(Tiering::spawn).transpose();
        threads.map(|threads| *bucket_threads = threads).map_err(Error::Runtime)
    });
    let ports: Vec<_> = match started.and_then(|()| ports.into_iter().map(Port::listen).collect()) {
        Ok(ports) => ports,
        Err(error) => return drop(ready.send(Err(error))),
    };
    if let Some((points, threads)) = services.points.as_ref().zip(bucket_threads.as_ref()) {
        points.spawn(threads.handle());
        threads.spawn(restore::run_purges(points.clone()));
        threads.spawn(restore::run_audits(points.clone()));
    }
    let (cache, groups, transactions) =
        (metadata.clone(), services.groups.clone(), services.transactions.clone());
    let shares = services.share_states.clone();
    tokio::spawn(async move {
        coordination::follow_metadata(&cache, &groups, &transactions, &shares).await
    });
    let tuned = services.clone();
    tokio::spawn(async move { tuned.tuner.follow(&tuned.metadata).await });
    let mirrors = services.mirrors.clone();
    tokio::spawn(async move { mirrors.run().await });
    tokio::spawn(services.deletion.clone().run());
    services.backups.spawn();
    let verifiers = ports.iter().filter_map(|port| port.listener.logins.as_ref()?.tokens.clone());
    services.inspectors.health.watch_keys(verifiers.clone().collect());
    for tokens in verifiers {
        tokio::spawn(async move { tokens.keep_fresh().await });
    }
    warn_about_access(settings, &ports, &metadata.load().metadata);
    services.inspectors.health.set_serving(tokio::runtime::Handle::current());
    let _ = ready.send(Ok(()));

    let (closed, closing) = watch::channel(false);
    let shut_down = async || {
        if let Some(points) = &services.points {
            restore::make_point_for_stop(points).await;
        }
        replication::controlled_shutdown(node, &settings.cluster, metadata, member).await;
    };
    let stop = async {
        let _ = stopping.wait_for(|stop| *stop).await;
        // The clients of a cluster are served meanwhile, and so learn of the new leaders. Those of a
        // single broker go first, so that its last restore point has all that they wrote.
        let closes_first = services.points.is_some() && metadata.load().metadata.nodes.0.len() == 1;
        if !closes_first {
            shut_down().await;
        }
        services.share_partitions.prepare_to_stop();
        closed.send_replace(true);
        closes_first
    };
    let accepting =
        ports.into_iter().map(|port| port.accept(clients, connections, closing.clone()));
    if tokio::join!(stop, join_all(accepting)).0 {
        shut_down().await;
    }
}

/// Warns of listeners that let everybody in, and of settings that let nobody in.
fn warn_about_access(settings: &Settings, ports: &[Port<TcpListener>], metadata: &Metadata) {
    let security = &settings.security;
    let open = ports
        .iter()
        .filter_map(|port| port.listener.warning(port.address, security.has_authorizer()));
    let listeners = ports.iter().map(|port| &port.listener);
    let without_users = listeners.filter(|l| {
        l.logins.as_ref().is_some_and(|logins| logins.users.is_empty() && logins.tokens.is_none())
    });
    let locked = security.lockout_warnings(without_users.map(|l| l.name.as_str()), metadata);
    open.chain(locked).for_each(|warning| tracing::warn!("{warning}"));
}

/// Waits until the node can serve, and creates the user and the topics that the settings name.
async fn start(services: &BrokerServices) -> Result<(), Error> {
    let BrokerServices { settings, member, configs, changes, tuner, .. } = services;
    let metadata = member.metadata().await?.borrow().metadata.clone();
    check_authorizer(settings, &metadata).map_err(ConfigError::new)?;
    tuner.apply(&metadata.dynamic);
    let checked = tiering::check_at_start(services.tiering.as_deref(), &metadata).await;
    checked.map_err(|error| Error::Bucket(error.to_string()))?;
    member.serving().await?;
    let user = settings.security.missing_user(&metadata);
    let commands =
        Vec::from_iter(user.into_iter().chain(missing_topics(settings, configs, &metadata)?));
    let foreseen = Vec::from_iter(commands.iter().map(|command| changes.foresee(command)));
    let outcomes = member.submit(commands, false).await;
    for (foreseen, outcome) in foreseen.into_iter().zip(&outcomes) {
        changes.record_outcome(&Author::of_settings(), foreseen, outcome);
    }
    outcomes.into_iter().try_for_each(|outcome| match outcome {
        // Another node was quicker.
        Ok(_) | Err(chiplog_cluster::Error::Refused(Refusal::Stale)) => Ok(()),
        Err(error) => Err(error.into()),
    })
}

fn missing_topics(
    settings: &Settings,
    configs: &ConfigManager,
    metadata: &Metadata,
) -> Result<Vec<Command>, ConfigError> {
    let (present, wanted) = (|| metadata.topics.values().map(|t| &t.name), &settings.topics);
    let missing = wanted.iter().filter(|(name, _)| !present().any(|other| other == *name));
    let create = |(name, &partitions): (&String, _)| {
        let others = present().chain(wanted.keys()).map(String::as_str);
        configs.check_case(name, others).map_err(ConfigError::new)?;
        let layout = Layout::Even { partitions, replicas: 1 };
        Ok(Command::CreateTopic {
            name: name.clone(),
            id: Id::random(),
            layout,
            configs: Configs::new(),
        })
    };
    missing.map(create).collect()
}
