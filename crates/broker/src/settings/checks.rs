//! The checks that concern several settings together, and so can only be made once all are known.

use chiplog_cluster::{Metadata, NodeId};
use chiplog_log::ConfigError;

use super::Settings;
use super::cluster::{ClusterSettings, TRANSACTIONS_MIN_ISR};
use super::listeners::Address;
use super::security::AUTHORIZER;

/// Fails if two settings contradict each other.
pub(crate) fn check_consistency(settings: &Settings) -> Result<(), ConfigError> {
    let limits = &settings.coordinator;
    if limits.consumer_heartbeat >= limits.consumer_session {
        return Err(ConfigError::new(
            "group.consumer.heartbeat.interval.ms must be less than group.consumer.session.timeout.ms",
        ));
    }
    if limits.min_session > limits.max_session {
        return Err(ConfigError::new(
            "group.min.session.timeout.ms must not exceed group.max.session.timeout.ms",
        ));
    }
    check_transactions_min_isr(settings)?;
    settings.security.check()?;
    settings.log.check()
}

/// Where to listen for peers, unless this is a single broker.
pub(crate) fn peer_address(settings: &Settings) -> Result<Option<&Address>, ConfigError> {
    let ClusterSettings { nodes, secret, listen, factor, .. } = &settings.cluster;
    if nodes.is_empty() {
        let factors = [
            ("default", *factor),
            ("offsets.topic", settings.groups.factor),
            ("transaction.state.log", settings.transactions.factor),
        ];
        return match factors.into_iter().find(|&(_, factor)| factor > 1) {
            Some((of, factor)) if !settings.is_temporary() => Err(ConfigError::new(format!(
                "{of}.replication.factor={factor} needs a cluster; give --node-id and --cluster"
            ))),
            _ => Ok(None),
        };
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
