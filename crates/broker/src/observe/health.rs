//! Whether the node is ready, and what can be wrong with it as a whole and needs its operator.
//!
//! A row of [`ALARMS`] is a line of the console's overview and a sample of `chiplog_alarm`.

use std::sync::{Arc, OnceLock};

use chiplog_cluster::CLOCK_TOLERANCE;
use chiplog_log::internal::{LogDirs, deletion_advice};
use chiplog_log::{DeletionWait, Timestamp};
use chiplog_security::sasl::bearer::TokenVerifier;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use super::Unseen;
use crate::metadata::{ConfigManager, ControllerChannel, MetadataCache};
use crate::node::LocalNode;
use crate::restore::{PointStatus, RestorePoints};
use crate::share::ShareService;
use crate::tiering::Tiering;

pub(crate) struct NodeHealth {
    pub(super) node: Arc<LocalNode>,
    dirs: LogDirs,
    metadata: Arc<MetadataCache>,
    configs: Arc<ConfigManager>,
    controller: Arc<ControllerChannel>,
    pub(super) shares: Arc<ShareService>,
    bucket: Option<(Arc<Tiering>, Arc<RestorePoints>)>,
    /// Of the listeners that take OAuth's tokens.
    tokens: OnceLock<Vec<Arc<dyn TokenVerifier>>>,
    /// The network threads, from when they serve clients.
    serving: OnceLock<Handle>,
}

impl NodeHealth {
    pub fn new(
        node: Arc<LocalNode>,
        dirs: LogDirs,
        metadata: Arc<MetadataCache>,
        configs: Arc<ConfigManager>,
        controller: Arc<ControllerChannel>,
        shares: Arc<ShareService>,
        bucket: Option<(Arc<Tiering>, Arc<RestorePoints>)>,
    ) -> Self {
        Self {
            node,
            dirs,
            metadata,
            configs,
            controller,
            shares,
            bucket,
            tokens: OnceLock::new(),
            serving: OnceLock::new(),
        }
    }

    pub fn watch_keys(&self, tokens: Vec<Arc<dyn TokenVerifier>>) {
        self.tokens.get_or_init(|| tokens);
    }

    pub fn set_serving(&self, network_threads: Handle) {
        self.serving.get_or_init(|| network_threads);
    }

    /// Fails unless clients are served.
    pub(super) fn readiness(&self) -> Result<(), Unseen> {
        let reason = match self.serving.get() {
            None => "this node is starting, or waits for the others",
            Some(_) if self.node.is_shutting_down() => "this node is stopping",
            Some(_) if !self.node.holds_lease() => "this node is cut off from its cluster",
            Some(_) if self.dirs.failure().is_some() => {
                "this node's journal is gone, or has failed"
            }
            Some(_) => return Ok(()),
        };
        Err(Unseen::Unready(reason.into()))
    }

    /// Runs `work` on the network threads, to which shards and the connections to other nodes
    /// belong. It fails unless the node is ready, and the work ends if its caller gives up.
    pub(super) async fn run_if_ready<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, Unseen> {
        self.readiness()?;
        let mut task = JoinSet::new();
        self.serving.get().map(|threads| task.spawn_on(work, threads));
        task.join_next()
            .await
            .and_then(Result::ok)
            .ok_or(Unseen::Unready("this node is stopping".into()))
    }

    /// `None` if the cluster makes none.
    pub(super) fn restore_points(&self) -> Option<PointStatus> {
        self.bucket.as_ref()?.1.status()
    }

    /// By the cluster's clock.
    pub(super) fn time(&self) -> Timestamp {
        self.dirs.time()
    }

    /// Every alarm's name, and its text if it is raised.
    pub(super) fn alarms(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        ALARMS.iter().map(|(name, check)| (*name, check(self)))
    }

    /// All that is wrong with the node, in words: why it is not ready, a full disk, and the alarms.
    pub(super) fn problems(&self) -> impl Iterator<Item = String> {
        let unready = self.readiness().err().map(|reason| reason.to_string());
        let is_full =
            self.dirs.is_any_full().then(|| "the disk is full, so writes are refused".into());
        unready.into_iter().chain(is_full).chain(self.alarms().filter_map(|(_, text)| text))
    }
}

/// Says what is wrong and what to do, if anything is wrong. Every user of the console may read
/// that, so it names no topic or group.
type AlarmCheck = fn(&NodeHealth) -> Option<String>;

const ALARMS: &[(&str, AlarmCheck)] = &[
    ("clock_jumped", |health| {
        waiting(health, |wait| matches!(wait, DeletionWait::ClockJumped { .. }))
    }),
    ("restored", |health| waiting(health, |wait| *wait == DeletionWait::Restored)),
    ("clocks_differ", clocks_differ),
    ("settings_differ", |health| health.configs.overridden_settings()),
    ("disk_offline", |health| {
        let text = "a data directory is offline; `chiplog disk list` names it, and this node's log says why";
        health.dirs.all().any(|dir| dir.failure().is_some()).then(|| text.into())
    }),
    ("oauth_keys_stale", |health| {
        let text = "the identity provider's keys cannot be fetched, so tokens that have a new key are refused; this node's log says why";
        health.tokens.get()?.iter().any(|tokens| tokens.has_stale_keys()).then(|| text.into())
    }),
    ("stale_leader", stale_leader),
    ("records_set_aside", records_set_aside),
    ("mirror_stopped", mirror_stopped),
    ("dead_letters_failing", |health| {
        let count = Some(health.shares.partitions.without_letters()).filter(|&count| count > 0)?;
        Some(format!(
            "share groups cannot write their dead letters in {count} partitions; each group's page, and this node's log, say why"
        ))
    }),
    ("bucket_failing", |health| health.bucket.as_ref()?.0.trouble()),
    ("restore_points_late", |health| {
        let lag = health.restore_points().filter(|points| points.is_late)?.lag.as_secs();
        Some(format!(
            "no restore point has been made for {lag} s; the log of the running node with the lowest id says why"
        ))
    }),
    ("restore_points_partial", |health| {
        let text = "the newest restore point is partial, because some partition is offline or cannot be copied";
        health.restore_points()?.newest?.is_partial.then(|| text.into())
    }),
];

fn waiting(health: &NodeHealth, is_meant: fn(&DeletionWait) -> bool) -> Option<String> {
    let wait = health.dirs.deletion_waits().into_iter().find(is_meant)?;
    Some(format!("{wait}; {}", deletion_advice(wait)))
}

fn clocks_differ(health: &NodeHealth) -> Option<String> {
    let is_agreeing =
        health.metadata.load().metadata.nodes.0.len() > 1 && health.node.holds_lease();
    let (own, agreed) = (Timestamp::now(), health.dirs.time());
    let is_off = own.since(agreed).max(agreed.since(own)) > CLOCK_TOLERANCE;
    (is_agreeing && (is_off || !health.controller.has_agreed_time()))
        .then(|| "this node's clock is not that of a majority of the nodes; set the clocks".into())
}

fn stale_leader(health: &NodeHealth) -> Option<String> {
    let topics = health.metadata.load();
    let count = topics.metadata.partitions().filter(|(.., p)| p.disputed_by.is_some()).count();
    (count > 0).then(|| {
        format!(
            "{count} partitions are stopped, because their leader lacked committed records; `kafka-leader-election --election-type unclean` elects the replica that has them"
        )
    })
}

fn mirror_stopped(health: &NodeHealth) -> Option<String> {
    let topics = health.metadata.load();
    let mirrored = topics.metadata.topics.values().filter(|topic| topic.mirrored.is_some());
    let partitions = mirrored.flat_map(|topic| topic.partitions.iter().flat_map(|it| &it.mirrored));
    let count = partitions.filter(|it| it.stopped.is_some()).count();
    (count > 0).then(|| {
        format!("{count} mirrored partitions have stopped; `chiplog mirror status` says why")
    })
}

fn records_set_aside(health: &NodeHealth) -> Option<String> {
    let topics = health.metadata.load();
    let count = topics.all_replicated().filter(|replica| replica.has_set_aside()).count();
    (count > 0).then(|| {
        format!(
            "{count} partitions have lost records that may have been acknowledged; this node's log names the files that keep them"
        )
    })
}

#[test]
fn each_alarm_has_an_alert_and_a_row_in_the_manual() {
    let docs = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs");
    let read = |name| std::fs::read_to_string(docs.join(name)).unwrap();
    for (name, _) in ALARMS {
        assert!(
            read("alerts.yml").contains(&format!("chiplog_alarm{{alarm=\"{name}\"}}")),
            "{name}"
        );
        assert!(read("monitoring.md").contains(&format!("\n| {name} |")), "{name}");
    }
}
