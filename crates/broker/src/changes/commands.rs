//! What a command does to the metadata, in an operator's words.

use chiplog_cluster::restore::show_time;
use chiplog_cluster::{
    Command, ConfigOwner, Configs, Layout, Metadata, PartitionChange, PartitionId,
};
use chiplog_security::acl::{Acl, Grant};
use chiplog_security::sasl::{Hash, User};

use super::{Change, list};

/// Nothing for a command that will change nothing, and for those that the nodes issue themselves.
pub(super) fn describe(command: &Command, metadata: &Metadata) -> Vec<Change> {
    match command {
        Command::DeleteAcls(acls) => acls
            .iter()
            .map(|acl| Change::new("deleted ACL", resource(acl), grant(acl), ""))
            .collect(),
        other => describe_one(other, metadata).into_iter().collect(),
    }
}

fn describe_one(command: &Command, metadata: &Metadata) -> Option<Change> {
    Some(match command {
        Command::CreateTopic { name, layout, configs, .. } => {
            let (partitions, replicas) = match layout {
                Layout::Even { partitions, replicas } => (*partitions as usize, (*replicas).into()),
                Layout::Given(all) => (all.len(), all.first().map_or(0, Vec::len)),
            };
            Change::new("created topic", name, "", topic(partitions, replicas, configs))
        }
        Command::DeleteTopic(id) => {
            let old = metadata.topics.get(id)?;
            let replicas = old.partitions.first()?.replication_factor();
            let before = topic(old.partitions.len(), replicas, &old.configs);
            Change::new("deleted topic", &old.name, before, "")
        }
        Command::RestoreTopic(new) => {
            let source = format!("restore point {}", show_time(new.source.time));
            let after = topic(new.seeds.len(), new.replicas, &new.configs);
            Change::new("restored topic", &new.name, source, after)
        }
        Command::Purge(ids) => {
            let old = ids
                .iter()
                .filter_map(|id| metadata.restorable.get(id))
                .find(|it| !it.is_purging)?;
            Change::new("purged topic", &old.name, "", "")
        }
        Command::CreatePartitions { id, partitions, .. } => {
            let old = metadata.topics.get(id)?;
            Change::new("added partitions", &old.name, old.partitions.len(), partitions)
        }
        Command::SetConfigs { id, before, after } if before != after => {
            let name = &metadata.topics.get(id)?.name;
            Change::new(
                "altered topic configs",
                name,
                only_in(before, after),
                only_in(after, before),
            )
        }
        Command::SetClusterConfigs { before, after } => Change::new(
            "altered cluster configs",
            "cluster",
            only_in(before, after),
            only_in(after, before),
        ),
        Command::SetDynamicConfigs { owner, before, after } => {
            let (action, name) = match owner {
                ConfigOwner::Broker(node) => ("altered broker configs", node.to_string()),
                ConfigOwner::Loggers(node) => ("altered log level", node.to_string()),
                ConfigOwner::Group(id) => ("altered group configs", id.clone()),
                ConfigOwner::ClientMetrics(name) => ("altered metrics subscription", name.clone()),
                ConfigOwner::Quota(entity) => ("altered quotas", entity.to_string()),
            };
            Change::new(action, name, only_in(before, after), only_in(after, before))
        }
        Command::AddNode { node, peer } => Change::new("added node", node, "", peer),
        Command::RemoveNode(node) => {
            Change::new("removed node", node, &metadata.nodes.0.get(node)?.peer, "")
        }
        Command::SetUser { name, before, after, .. } => {
            let action = match (before.is_empty(), after.is_empty()) {
                (true, _) => "created user",
                (_, true) => "deleted user",
                _ => "changed credentials",
            };
            Change::new(action, name, mechanisms(before), mechanisms(after))
        }
        Command::CreateAcl(acl) if !metadata.access.acls.contains(acl) => {
            Change::new("created ACL", resource(acl), "", grant(acl))
        }
        Command::Change(id, change) => describe_partition(*id, change, metadata)?,
        _ => return None,
    })
}

fn describe_partition(
    id: PartitionId,
    change: &PartitionChange,
    metadata: &Metadata,
) -> Option<Change> {
    let (topic, old) = metadata.partition(id)?;
    let name = format!("{}-{}", topic.name, id.index);
    Some(match change {
        PartitionChange::ElectPreferred => {
            Change::new("elected preferred leader", name, list(old.leader), old.replicas.first()?)
        }
        PartitionChange::ElectUnclean => {
            Change::new("elected leader uncleanly", name, list(old.leader), "")
        }
        PartitionChange::Reassign(Some(to)) => {
            Change::new("reassigned partition", name, list(&old.replicas), list(to))
        }
        PartitionChange::Reassign(None) => {
            Change::new("cancelled reassignment", name, list(&old.replicas), "")
        }
        _ => return None,
    })
}

fn topic(partitions: usize, replicas: usize, configs: &Configs) -> String {
    let shape = [format!("partitions={partitions}"), format!("replicas={replicas}")];
    list(shape.into_iter().chain(configs.iter().map(|(name, value)| format!("{name}={value}"))))
}

/// Those of `configs` that the `other` lacks, or has with another value.
fn only_in(configs: &Configs, other: &Configs) -> String {
    let changed = configs.iter().filter(|(name, value)| other.get(*name) != Some(value));
    list(changed.map(|(name, value)| format!("{name}={value}")))
}

fn mechanisms(user: &User) -> String {
    list(user.keys().map(|hash| match hash {
        Hash::Sha256 => "SCRAM-SHA-256",
        Hash::Sha512 => "SCRAM-SHA-512",
    }))
}

fn resource(Acl { kind, pattern, name, .. }: &Acl) -> String {
    format!("{kind} {name} ({pattern})")
}

fn grant(acl: &Acl) -> String {
    let Grant { principal, host, operation, permission } = &acl.grant;
    format!("{permission} {operation} to {principal} from {host}")
}
