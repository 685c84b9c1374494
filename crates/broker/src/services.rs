//! Putting the services of a running broker together, from the lowest layer up.
//!
//! Services hold each other only downwards, so they are freed when the last task that uses them ends.

use std::net::TcpListener;
use std::sync::Arc;

use chiplog_bucket::Objects;
use chiplog_cluster::peers::{Calls, Protection, Purpose};
use chiplog_cluster::points::TransactionGate;
use chiplog_cluster::{Adopted, ClusterMember, Endpoints, Error, MemberOptions, PeerConnection};
use chiplog_log::Durability;
use chiplog_log::internal::LogDirs;
use chiplog_wire::Budget;
use tokio::sync::mpsc;

use crate::Settings;
use crate::api::{CallContext, Dispatcher, HandlerServices};
use crate::auth::{Authenticator, Authorizer};
use crate::backups::BackupServer;
use crate::changes::ChangeLog;
use crate::connection::{ConnectionContext, LoginContext};
use crate::coordination::{
    GroupCoordinator, MarkerSender, MarkerWriter, ProducerIdManager, ShardContext,
    ShareCoordinator, TransactionCoordinator,
};
use crate::deletion::DeletionControl;
use crate::disks::DiskKeeper;
use crate::inter_broker::InterBrokerClient;
use crate::limits::{ClientQuotas, ClientWarnings, ConnectionLimiter, ReplyBacklog, Turns};
use crate::metadata::{ConfigManager, ControllerChannel, INTERNAL, MetadataCache};
use crate::meters::BrokerMeters;
use crate::mirrors::{MirrorHost, MirrorService};
use crate::node::LocalNode;
use crate::observe::{
    ClusterInspector, ConsoleLogins, GroupFinder, Inspectors, MetricsCollector, NodeHealth,
    NodeInspector, TopicInspector,
};
use crate::peer_server::PeerServer;
use crate::reconcile::Reconciler;
use crate::replication::{CopyLimits, ReplicaFetchServer, ReplicaFetcherManager, ReplicaUpkeep};
use crate::restore::{RestorePoints, TopicRestorer};
use crate::settings::{TopicDefaults, cluster_defaults};
use crate::share::{
    KeeperContext, LetterWriter, ShareOffsets, SharePartitions, SharePeers, ShareService,
    ShareStore,
};
use crate::tiering::Tiering;
use crate::tuner::Tuner;

/// What the server starts, stops and keeps alive. Nothing else sees this struct.
pub(crate) struct BrokerServices {
    pub settings: Arc<Settings>,
    pub member: Arc<ClusterMember>,
    pub node: Arc<LocalNode>,
    pub metadata: Arc<MetadataCache>,
    pub controller: Arc<ControllerChannel>,
    pub configs: Arc<ConfigManager>,
    pub changes: Arc<ChangeLog>,
    pub connections: Arc<ConnectionLimiter>,
    pub tuner: Tuner,
    pub groups: Arc<GroupCoordinator>,
    pub transactions: Arc<TransactionCoordinator>,
    pub share_states: Arc<ShareCoordinator>,
    pub share_partitions: Arc<SharePartitions>,
    pub deletion: Arc<DeletionControl>,
    pub backups: Arc<BackupServer>,
    pub disks: Arc<DiskKeeper>,
    pub tiering: Option<Arc<Tiering>>,
    pub points: Option<Arc<RestorePoints>>,
    pub mirrors: Arc<MirrorService>,
    pub upkeep: ReplicaUpkeep,
    pub fetchers: Arc<ReplicaFetcherManager>,
    pub peers: Arc<PeerServer>,
    pub clients: Arc<ConnectionContext>,
    pub inspectors: Arc<Inspectors>,
}

/// Opens the metadata, and begins to join the cluster. Also returns the connections that other
/// nodes will open to this broker.
pub(crate) fn join_cluster(
    settings: &Settings,
    dirs: &LogDirs,
    (endpoints, adopted): (Endpoints, Option<Adopted>),
    protection: Protection,
    socket: Option<TcpListener>,
) -> Result<(ClusterMember, mpsc::UnboundedReceiver<PeerConnection>), Error> {
    let cluster = &settings.cluster;
    let options = MemberOptions {
        listed: cluster.nodes.iter().map(|(&id, address)| (id, address.to_string())).collect(),
        socket,
        protection: Arc::new(protection),
        timing: cluster.timing(),
        defaults: cluster_defaults(settings),
        endpoints,
        rack: cluster.rack.clone(),
        caches: settings.log.durability != Durability::Synced,
        dormant_topics: &INTERNAL,
        adopted,
    };
    let (sender, connections) = mpsc::unbounded_channel();
    Ok((ClusterMember::start(dirs.clone(), options, sender)?, connections))
}

/// The reconciler comes apart from the rest, because it moves to a thread of its own.
pub(crate) fn assemble(
    settings: Settings,
    dirs: &LogDirs,
    member: ClusterMember,
    bucket: Option<Objects>,
) -> (BrokerServices, Reconciler) {
    let (settings, member) = (Arc::new(settings), Arc::new(member));
    let node = Arc::new(LocalNode::new(dirs.identity().clone(), member.lease().clone()));
    let meters = Arc::new(BrokerMeters::new());
    let turns = Arc::new(Turns::new());
    let warnings = Arc::new(ClientWarnings::default());
    let connections = ConnectionLimiter::new(&settings);
    let quotas = Arc::new(ClientQuotas::new(settings.clone()));

    // The metadata, and changes to it.
    let metadata = Arc::new(MetadataCache::default());
    let controller = Arc::new(ControllerChannel::new(member.clone(), dirs.clone()));
    let defaults = Arc::new(TopicDefaults::new(settings.clone()));
    let configs = Arc::new(ConfigManager::new(
        node.id,
        settings.clone(),
        defaults.clone(),
        metadata.clone(),
        dirs,
    ));
    let tiering = bucket.map(|objects| {
        Arc::new(Tiering::new(
            objects,
            node.clone(),
            settings.clone(),
            dirs.clone(),
            metadata.clone(),
            member.clone(),
        ))
    });
    let catalog = tiering.as_ref().map(|tiering| tiering.catalog.clone());
    let reconciler = Reconciler::new(
        node.clone(),
        member.clone(),
        dirs.clone(),
        defaults,
        metadata.clone(),
        catalog.clone(),
        settings.limits.preopened_partitions,
    );

    // What stands on the metadata alone.
    let authenticator = Arc::new(Authenticator::new(metadata.clone(), turns.clone()));
    let authorizer =
        Arc::new(Authorizer::new(settings.clone(), metadata.clone(), warnings.clone()));
    let changes = Arc::new(ChangeLog::new(metadata.clone()));
    let tuner = Tuner {
        node: node.id,
        settings: settings.clone(),
        dirs: dirs.clone(),
        connections: connections.clone(),
        quotas: quotas.clone(),
        in_force: Default::default(),
    };
    let calls = Calls::new(member.peers().clone(), Purpose::Broker);
    let brokers = Arc::new(InterBrokerClient::new(calls, metadata.clone(), controller.clone()));
    let deletion =
        Arc::new(DeletionControl::new(dirs.clone(), metadata.clone(), controller.clone()));
    let backups = Arc::new(BackupServer::new(dirs.clone(), metadata.clone(), controller.clone()));
    let disks = Arc::new(DiskKeeper {
        node: node.id,
        dirs: dirs.clone(),
        timeout: settings.dir_failure_timeout,
        metadata: metadata.clone(),
        controller: controller.clone(),
    });
    let timing = settings.cluster.timing();
    let upkeep = ReplicaUpkeep::new(node.id, dirs.clone(), controller.clone());
    let visits = upkeep.visits.clone();
    let fetchers = Arc::new(ReplicaFetcherManager {
        node: node.id,
        metadata: metadata.clone(),
        peers: member.peers().clone(),
        timing,
        visits: visits.clone(),
        catalog: catalog.clone(),
    });
    let traffic = meters.traffic.clone();
    let copies = Arc::new(CopyLimits::new(node.id, meters.clone()));
    let fetches =
        ReplicaFetchServer { metadata: metadata.clone(), timing, traffic, visits, copies };

    // The coordinators.
    let gate = tiering.as_ref().map(|_| TransactionGate::default());
    let shards = Arc::new(ShardContext::new(
        settings.clone(),
        metadata.clone(),
        controller.clone(),
        dirs.clone(),
        gate.clone(),
    ));
    let groups = Arc::new(GroupCoordinator::new(node.clone(), shards.clone(), configs.clone()));
    let markers = Arc::new(MarkerWriter::new(metadata.clone(), controller.clone(), groups.clone()));
    let producer_ids = Arc::new(ProducerIdManager::new(controller.clone()));
    let transactions = Arc::new(TransactionCoordinator::new(
        node.clone(),
        shards.clone(),
        configs.clone(),
        producer_ids.clone(),
        brokers.clone(),
        MarkerSender::new(node.id, metadata.clone(), markers.clone(), brokers.clone()),
    ));

    // Share groups.
    let share_states = Arc::new(ShareCoordinator::of_shares(node.clone(), shards, configs.clone()));
    let peers =
        SharePeers { node: node.id, brokers: brokers.clone(), controller: controller.clone() };
    let store = Arc::new(ShareStore {
        peers: peers.clone(),
        groups: groups.clone(),
        states: share_states.clone(),
    });
    let share_offsets = Arc::new(ShareOffsets { metadata: metadata.clone(), store: store.clone() });
    let letters = LetterWriter {
        settings: settings.clone(),
        metadata: metadata.clone(),
        configs: configs.clone(),
        peers,
        dirs: dirs.clone(),
    };
    let keepers = KeeperContext {
        settings: settings.clone(),
        metadata: metadata.clone(),
        store,
        letters,
        meters: Arc::default(),
    };
    let shares = Arc::new(ShareService::new(keepers, share_offsets.clone()));
    let share_partitions = shares.partitions.clone();

    // Restore points.
    let points = tiering.clone().zip(gate).map(|(tiering, gate)| {
        let own = (node.clone(), settings.clone(), dirs.clone());
        Arc::new(RestorePoints::new(own, metadata.clone(), tiering, brokers.clone(), gate))
    });
    let restorer = Arc::new(TopicRestorer {
        node: node.id,
        points: points.clone(),
        groups: groups.clone(),
        shares: share_offsets.clone(),
        brokers: brokers.clone(),
    });

    let mirrors = Arc::new(MirrorService::new(MirrorHost {
        node: node.id,
        dirs: dirs.clone(),
        metadata: metadata.clone(),
        controller: controller.clone(),
        configs: configs.clone(),
        groups: groups.clone(),
        shares: share_offsets,
        brokers: brokers.clone(),
    }));

    // What the console sees.
    let finder = Arc::new(GroupFinder::new(
        node.id,
        metadata.clone(),
        groups.clone(),
        shares.clone(),
        brokers.clone(),
    ));
    let health = Arc::new(NodeHealth::new(
        node.clone(),
        dirs.clone(),
        metadata.clone(),
        configs.clone(),
        controller.clone(),
        shares.clone(),
        tiering.clone().zip(points.clone()),
    ));
    let topics = Arc::new(TopicInspector::new(node.id, dirs.clone(), configs.clone()));
    let inspector = Arc::new(NodeInspector::new(
        metadata.clone(),
        topics.clone(),
        changes.clone(),
        dirs.clone(),
    ));
    let inspectors = Arc::new(Inspectors {
        settings: settings.clone(),
        metadata: metadata.clone(),
        health: health.clone(),
        topics,
        groups: finder.clone(),
        mirrors: mirrors.clone(),
        cluster: ClusterInspector { health, local: inspector.clone(), brokers },
        metrics: MetricsCollector::new(dirs.clone(), meters.clone(), quotas.clone(), catalog),
        logins: ConsoleLogins::new(settings.clone(), authenticator.clone(), warnings.clone()),
    });

    // What answers other nodes and clients.
    let peers = Arc::new(PeerServer {
        fetches,
        transactions: transactions.clone(),
        markers: markers.clone(),
        groups: groups.clone(),
        shares: shares.clone(),
        points: points.clone(),
        mirrors: mirrors.clone(),
        finder,
        inspector,
    });
    let dispatcher = Dispatcher::new(
        CallContext {
            settings: settings.clone(),
            node: node.clone(),
            authorizer: authorizer.clone(),
            changes: changes.clone(),
            turns,
            connections: connections.clone(),
            meters: meters.clone(),
        },
        HandlerServices {
            metadata: metadata.clone(),
            controller: controller.clone(),
            configs: configs.clone(),
            groups: groups.clone(),
            transactions: transactions.clone(),
            shares,
            producer_ids,
            markers,
            deletion: deletion.clone(),
            restorer,
            mirrors: mirrors.clone(),
            log_dirs: Arc::new(dirs.clone()),
        },
    );
    let clients = Arc::new(ConnectionContext {
        settings: settings.clone(),
        node: node.clone(),
        logins: LoginContext {
            settings: settings.clone(),
            authenticator,
            authorizer,
            meters: meters.clone(),
        },
        dispatcher,
        budget: Budget::new(settings.limits.request_bytes, settings.limits.request_memory()),
        backlog: ReplyBacklog::new(settings.limits.response_memory),
        quotas,
        warnings,
        meters,
    });

    let services = BrokerServices {
        settings,
        member,
        node,
        metadata,
        controller,
        configs,
        changes,
        connections,
        tuner,
        groups,
        transactions,
        share_states,
        share_partitions,
        deletion,
        backups,
        disks,
        tiering,
        points,
        mirrors,
        upkeep,
        fetchers,
        peers,
        clients,
        inspectors,
    };
    (services, reconciler)
}
