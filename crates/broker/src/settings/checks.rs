//! The checks that concern several settings together, and so can only be made once all are known.

use std::path::PathBuf;

use chiplog_bucket::Objects;
use chiplog_cluster::peers::Protection;
use chiplog_cluster::{Metadata, NodeId};
use chiplog_log::ConfigError;

use super::Settings;
use super::cluster::{ClusterSettings, TRANSACTIONS_MIN_ISR};
use super::listeners::{Address, Listener};
use super::security::AUTHORIZER;

/// What is made of settings that have passed.
pub(crate) struct Checked<'a> {
    pub listeners: Vec<Listener>,
    /// Where to listen for peers, unless this is a single broker.
    pub peer_address: Option<&'a Address>,
    pub protection: Protection,
    pub bucket: Option<Objects>,
}

/// Fails with every problem that it finds. It reads keys and certificates, and changes nothing.
pub(crate) fn check(settings: &Settings) -> Result<Checked<'_>, Vec<ConfigError>> {
    let mut problems = Vec::new();
    let listeners = settings.listeners().map_err(|all| problems.extend(all)).ok();
    let peer_address = peer_address(settings).map_err(|problem| problems.push(problem)).ok();
    let protection = listeners.as_ref().filter(|_| peer_address.is_some());
    let protection = protection.map(|listeners| settings.protection(listeners));
    let protection =
        protection.and_then(|made| made.map_err(|problem| problems.push(problem)).ok());
    let bucket = settings.bucket.open().map_err(|problem| problems.push(problem)).ok().flatten();
    problems.extend(contradictions(settings));
    match (listeners, peer_address, protection) {
        (Some(listeners), Some(peer_address), Some(protection)) if problems.is_empty() => {
            Ok(Checked { listeners, peer_address, protection, bucket })
        }
        _ => Err(problems),
    }
}

fn contradictions(settings: &Settings) -> impl Iterator<Item = ConfigError> {
    let require = |holds: bool, rule| if holds { Ok(()) } else { Err(ConfigError::new(rule)) };
    let groups = &settings.coordinator;
    let checks = [
        check_data_dirs(settings),
        require(
            groups.consumer_heartbeat < groups.consumer_session,
            "group.consumer.heartbeat.interval.ms must be less than group.consumer.session.timeout.ms",
        ),
        require(
            groups.min_session <= groups.max_session,
            "group.min.session.timeout.ms must not exceed group.max.session.timeout.ms",
        ),
        check_transactions_min_isr(settings),
        settings.security.check(),
        settings.log.check(),
    ];
    checks.into_iter().filter_map(Result::err)
}

/// Fails if the settings are for a single broker, and ask for more than one replica.
pub(crate) fn check_alone(settings: &Settings) -> Result<(), ConfigError> {
    let factors = [
        ("default", settings.cluster.factor),
        ("offsets.topic", settings.groups.factor),
        ("transaction.state.log", settings.transactions.factor),
    ];
    let is_alone = settings.cluster.nodes.is_empty() && !settings.is_temporary();
    let asked = factors.into_iter().filter(|&(_, factor)| is_alone && factor > 1);
    let asked =
        Vec::from_iter(asked.map(|(of, factor)| format!("{of}.replication.factor={factor}")));
    let verb = match asked.len() {
        0 => return Ok(()),
        1 => "needs",
        _ => "need",
    };
    let asked = asked.join(" and ");
    Err(ConfigError::new(format!("{asked} {verb} a cluster; give --node-id and --cluster")))
}

pub(super) fn peer_address(settings: &Settings) -> Result<Option<&Address>, ConfigError> {
    let ClusterSettings { nodes, secret, listen, .. } = &settings.cluster;
    if nodes.is_empty() {
        return check_alone(settings).map(|()| None);
    }
    if settings.is_temporary() {
        return Err(ConfigError::new("a temporary broker cannot be a node of a cluster"));
    }
    // The first node to start would be the only one that could get a replica.
    if !settings.topics.is_empty() {
        return Err(ConfigError::new(
            "--topic is for a single broker; in a cluster, use `chiplog topic create`",
        ));
    }
    let own = settings.store.internal.node_id.and_then(|id| nodes.get(&NodeId(id)));
    let own = own.ok_or(ConfigError::new("--node-id must be one of the ids in --cluster"))?;
    if secret.0.is_empty() && !settings.cluster.is_on_loopback() {
        return Err(ConfigError::new(
            "nodes that are not on loopback need the same cluster.secret; set CHIPLOG_CLUSTER_SECRET",
        ));
    }
    Ok(Some(listen.as_ref().unwrap_or(own)))
}

/// Fails if a data directory is given twice, or lies inside another.
fn check_data_dirs(settings: &Settings) -> Result<(), ConfigError> {
    let resolve = |dir: &PathBuf| {
        dir.canonicalize().or_else(|_| std::path::absolute(dir)).unwrap_or_default()
    };
    let mut dirs = Vec::from_iter(settings.data_dirs.iter().map(resolve));
    dirs.sort();
    match dirs.array_windows().find(|[outer, inner]| inner.starts_with(outer)) {
        Some([outer, inner]) if outer == inner => {
            Err(ConfigError::new(format!("log.dirs has {outer:?} twice")))
        }
        Some([outer, inner]) => {
            Err(ConfigError::new(format!("log.dirs has {inner:?}, which lies inside {outer:?}")))
        }
        None => Ok(()),
    }
}

/// Fails if `__transaction_state`, which gets the default of all topics, would have a smaller
/// minimum ISR than is asked for it.
fn check_transactions_min_isr(settings: &Settings) -> Result<(), ConfigError> {
    let asked = settings.given.get(TRANSACTIONS_MIN_ISR).and_then(|text| text.parse().ok());
    let factor = usize::try_from(settings.transactions.factor).unwrap_or(3);
    let factor = factor.min(settings.cluster.nodes.len());
    let given = settings
        .is_given("min.insync.replicas")
        .then_some(settings.log.internal.min_insync_replicas);
    let usual = given.map_or(factor / 2 + 1, |given| given as usize);
    match asked.filter(|&asked: &usize| asked.min(factor) > usual) {
        Some(asked) => Err(ConfigError::new(format!(
            "{TRANSACTIONS_MIN_ISR}={asked} is more than the {usual} that every topic gets; set min.insync.replicas={asked} too, or remove it"
        ))),
        None => Ok(()),
    }
}

/// Fails if there are ACLs, and the settings do not say whether they are on.
pub(crate) fn check_authorizer(settings: &Settings, metadata: &Metadata) -> Result<(), String> {
    match metadata.access.acls.count() > 0 && !settings.is_given(AUTHORIZER) {
        true => Err(format!(
            "there are ACLs; set {AUTHORIZER}=StandardAuthorizer, or set it to nothing to let every client do everything"
        )),
        false => Ok(()),
    }
}
