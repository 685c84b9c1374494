//! The network threads, and what runs on them.

use std::sync::Arc;
use std::thread;

use chiplog_cluster::{Command, Configs, Guest, Layout, Metadata, Refusal};
use chiplog_log::{ConfigError, Id};
use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot, watch};

use crate::disk::DISK_THREADS;
use crate::limits::Door;
use crate::node::Node;
use crate::port::Port;
use crate::{Error, cuts, reconcile, replication};

/// The network threads of a temporary broker, of which there may be many. Others have one for each core.
const TEMPORARY_THREADS: usize = 2;

pub(crate) struct Server {
    pub node: Arc<Node>,
    pub ports: Vec<Port>,
    pub guests: mpsc::UnboundedReceiver<Guest>,
}

impl Server {
    /// Serves until `stopping` is set. Tells `ready` when it has begun, or why it cannot.
    pub fn run(self, stopping: watch::Receiver<bool>, ready: oneshot::Sender<Result<(), Error>>) {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        builder.enable_all().thread_name("chiplog-net").max_blocking_threads(DISK_THREADS);
        if self.node.settings.is_temporary() {
            builder.worker_threads(TEMPORARY_THREADS);
        }
        let ((reconciling, reconciled), node) = (watch::channel(()), self.node.clone());
        let threads = builder.build().and_then(|runtime| {
            let (node, handle) = (node.clone(), runtime.handle().clone());
            let reconciler = thread::Builder::new().name("chiplog-replicas".into());
            Ok((reconciler.spawn(|| reconcile::run(node, handle, reconciled))?, runtime))
        });
        let (reconciler, runtime) = match threads {
            Ok(threads) => threads,
            Err(error) => return drop(ready.send(Err(Error::Runtime(error)))),
        };
        runtime.block_on(self.serve(stopping, ready));
        drop(reconciling);
        let _ = reconciler.join();
        // The tasks go before the node, whose own thread may not be ended from one of them.
        drop(runtime);
    }

    async fn serve(
        self,
        mut stopping: watch::Receiver<bool>,
        ready: oneshot::Sender<Result<(), Error>>,
    ) {
        let Self { node, ports, guests } = self;
        tokio::spawn(replication::run(node.clone(), guests));
        let started = tokio::select! {
            started = start(&node) => started,
            _ = stopping.changed() => return,
        };
        let ports: Vec<_> =
            match started.and_then(|()| ports.into_iter().map(Port::listen).collect()) {
                Ok(ports) => ports,
                Err(error) => return drop(ready.send(Err(error))),
            };
        tokio::spawn(node.clone().run_coordinators());
        tokio::spawn(crate::deletion::watch(node.clone()));
        tokio::spawn(cuts::serve(node.clone()));
        let (security, listeners) =
            (&node.settings.security, Vec::from_iter(ports.iter().map(|port| &*port.listener)));
        let open = ports
            .iter()
            .filter_map(|port| port.listener.warning(port.address, security.has_authorizer()));
        let shut = security.deadlocks(&listeners, &node.topics.load().metadata);
        open.chain(shut).for_each(|warning| tracing::warn!("{warning}"));
        node.serving.get_or_init(tokio::runtime::Handle::current);
        let _ = ready.send(Ok(()));
        // Clients are served during the hand-over, and so learn where to go.
        let (closed, closing) = watch::channel(false);
        let leave = async {
            let _ = stopping.wait_for(|stop| *stop).await;
            replication::leave(&node).await;
            closed.send_replace(true);
        };
        let door = Door::new(&node.settings);
        let accepting = ports.into_iter().map(|port| port.accept(&node, &door, closing.clone()));
        tokio::join!(leave, join_all(accepting));
    }
}

/// Waits until the node can serve, and creates the user and the topics that the settings name.
async fn start(node: &Node) -> Result<(), Error> {
    let metadata = node.member.metadata().await?.borrow().metadata.clone();
    node.settings.mind_rules(&metadata).map_err(ConfigError::new)?;
    node.member.serving().await?;
    let user = node.settings.security.missing_user(&metadata);
    let commands = user.into_iter().chain(missing_topics(node, &metadata)?).collect();
    node.member.submit(commands, false).await.into_iter().try_for_each(|outcome| match outcome {
        // Another node was quicker.
        Ok(_) | Err(chiplog_cluster::Error::Refused(Refusal::Stale)) => Ok(()),
        Err(error) => Err(error.into()),
    })
}

fn missing_topics(node: &Node, metadata: &Metadata) -> Result<Vec<Command>, ConfigError> {
    let (present, wanted) =
        (metadata.topics.values().map(|topic| &topic.name), &node.settings.topics);
    let missing = wanted.iter().filter(|(name, _)| !present.clone().any(|other| other == *name));
    let create = |(name, &partitions): (&String, _)| {
        let others = present.clone().chain(wanted.keys()).map(String::as_str);
        node.check_case(name, others).map_err(ConfigError::new)?;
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
