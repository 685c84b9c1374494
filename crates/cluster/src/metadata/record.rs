//! The results of commands, as every node stores them. Replaying a record decides nothing, so the
//! rules by which the controller decides can change from one release to the next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chiplog_log::internal::Id;
use chiplog_security::acl::Acl;
use chiplog_security::sasl::User;
use imbl::ordmap::DiffItem;
use serde::{Deserialize, Serialize};

use super::topic::TopicDurability;
use super::{
    Bucket, ConfigOwner, Configs, Defaults, DeletedTopic, Metadata, Mirror, Node, NodeId,
    Partition, PartitionId, Restore, Topic, TopicChange,
};

/// The new value of one part of the [`Metadata`]. `None` or an empty value removes the part.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    Version(u32),
    Node(NodeId, Option<Box<Node>>),
    RemovedNodes(BTreeSet<NodeId>),
    Defaults {
        defaults: Box<Defaults>,
        are_fixed: bool,
    },
    ClusterConfigs(Configs),
    AllBrokersConfigs(Configs),
    DynamicConfigs(ConfigOwner, Configs),
    Topic(Id, Option<Arc<Topic>>),
    TopicConfigs {
        id: Id,
        configs: Configs,
        weakest: TopicDurability,
    },
    /// In order of their numbers.
    Partitions(Id, Vec<(u32, Partition)>),
    /// The nodes that may still have the directories of a deleted topic.
    Deleted(Id, Option<BTreeSet<NodeId>>),
    Restorable(Id, Option<Box<DeletedTopic>>),
    User(String, Option<User>),
    DecoyKey(Option<[u8; 16]>),
    Acl {
        acl: Acl,
        exists: bool,
    },
    Restore(Option<Restore>),
    Bucket(Option<Box<Bucket>>),
    Mirror(String, Option<Box<Mirror>>),
    NextProducerId(i64),
}

impl Record {
    /// The topic that it describes.
    pub fn topic(&self) -> Option<Id> {
        match *self {
            Self::Topic(id, _)
            | Self::TopicConfigs { id, .. }
            | Self::Partitions(id, _)
            | Self::Restorable(id, _) => Some(id),
            _ => None,
        }
    }
}

impl Metadata {
    /// The records that make `before` the same as this.
    pub(crate) fn records_since(&self, before: &Self) -> Vec<Record> {
        // No command changes the fields that are passed over.
        let Self {
            version,
            nodes,
            removed,
            defaults,
            has_fixed_defaults,
            configs,
            dynamic,
            topics,
            deleted,
            restorable,
            access,
            restore,
            bucket,
            mirrors,
            next_producer_id,
            origin: _,
            revision: _,
        } = self;
        let has_new_defaults =
            (defaults, *has_fixed_defaults) != (&before.defaults, before.has_fixed_defaults);
        let whole = [
            changed(version, &before.version).map(Record::Version),
            changed(removed, &before.removed).map(Record::RemovedNodes),
            has_new_defaults.then(|| Record::Defaults {
                defaults: defaults.clone().into(),
                are_fixed: *has_fixed_defaults,
            }),
            changed(configs, &before.configs).map(Record::ClusterConfigs),
            changed(&dynamic.all_brokers, &before.dynamic.all_brokers)
                .map(Record::AllBrokersConfigs),
            changed(&access.decoy_key, &before.access.decoy_key).map(Record::DecoyKey),
            changed(restore, &before.restore).map(Record::Restore),
            changed(bucket, &before.bucket).map(|bucket| Record::Bucket(bucket.map(Box::new))),
            changed(next_producer_id, &before.next_producer_id).map(Record::NextProducerId),
        ];
        let mut records = Vec::from_iter(whole.into_iter().flatten());
        let nodes = changed_entries(&nodes.0, &before.nodes.0);
        records.extend(nodes.map(|(id, node)| Record::Node(id, node.map(Box::new))));
        records.extend(topics.changes_since(&before.topics).flat_map(topic_records).flatten());
        records.extend(before.deleted.diff(deleted).map(|difference| match difference {
            DiffItem::Add(&id, nodes) | DiffItem::Update { new: (&id, nodes), .. } => {
                Record::Deleted(id, Some(nodes.clone()))
            }
            DiffItem::Remove(&id, _) => Record::Deleted(id, None),
        }));
        records.extend(before.restorable.diff(restorable).map(|difference| match difference {
            DiffItem::Add(&id, topic) | DiffItem::Update { new: (&id, topic), .. } => {
                Record::Restorable(id, Some(topic.clone().into()))
            }
            DiffItem::Remove(&id, _) => Record::Restorable(id, None),
        }));
        if !Arc::ptr_eq(dynamic, &before.dynamic) {
            let old = &before.dynamic;
            records.extend(
                config_records(&dynamic.brokers, &old.brokers, ConfigOwner::Broker)
                    .chain(config_records(&dynamic.loggers, &old.loggers, ConfigOwner::Loggers))
                    .chain(config_records(&dynamic.quotas.0, &old.quotas.0, ConfigOwner::Quota))
                    .chain(config_records(&dynamic.groups, &old.groups, ConfigOwner::Group))
                    .chain(config_records(
                        &dynamic.client_metrics,
                        &old.client_metrics,
                        ConfigOwner::ClientMetrics,
                    )),
            );
        }
        if !Arc::ptr_eq(mirrors, &before.mirrors) {
            let changed = changed_entries(mirrors, &before.mirrors);
            records
                .extend(changed.map(|(name, mirror)| Record::Mirror(name, mirror.map(Box::new))));
        }
        if !Arc::ptr_eq(access, &before.access) {
            let users = changed_entries(&access.users, &before.access.users);
            records.extend(users.map(|(name, user)| Record::User(name, user)));
            let (new, old) = (&access.acls, &before.access.acls);
            records.extend(new.beyond(old).map(|acl| Record::Acl { acl, exists: true }));
            records.extend(old.beyond(new).map(|acl| Record::Acl { acl, exists: false }));
        }
        records
    }

    pub(crate) fn replay(&mut self, record: Record) {
        match record {
            Record::Version(version) => self.version = version,
            Record::Node(id, Some(node)) => _ = self.nodes.0.insert(id, *node),
            Record::Node(id, None) => _ = self.nodes.0.remove(&id),
            Record::RemovedNodes(removed) => self.removed = removed,
            Record::Defaults { defaults, are_fixed } => {
                (self.defaults, self.has_fixed_defaults) = (*defaults, are_fixed)
            }
            Record::ClusterConfigs(configs) => self.configs = configs,
            Record::AllBrokersConfigs(configs) => {
                Arc::make_mut(&mut self.dynamic).all_brokers = configs
            }
            Record::DynamicConfigs(owner, configs) => {
                Arc::make_mut(&mut self.dynamic).set(owner, configs)
            }
            Record::Topic(_, Some(topic)) => self.topics.insert(topic),
            Record::Topic(id, None) => _ = self.topics.remove(id),
            Record::TopicConfigs { id, configs, weakest } => {
                self.topics.edit(id, |topic| (topic.configs, topic.weakest) = (configs, weakest))
            }
            Record::Partitions(topic, partitions) => {
                for (index, partition) in partitions {
                    self.topics.set_partition(PartitionId { topic, index }, partition);
                }
            }
            Record::Deleted(id, Some(nodes)) => _ = self.deleted.insert(id, nodes),
            Record::Deleted(id, None) => _ = self.deleted.remove(&id),
            Record::Restorable(id, Some(topic)) => _ = self.restorable.insert(id, *topic),
            Record::Restorable(id, None) => _ = self.restorable.remove(&id),
            Record::User(name, Some(user)) => {
                _ = Arc::make_mut(&mut self.access).users.insert(name, user)
            }
            Record::User(name, None) => _ = Arc::make_mut(&mut self.access).users.remove(&name),
            Record::DecoyKey(key) => Arc::make_mut(&mut self.access).decoy_key = key,
            Record::Acl { acl, exists: true } => Arc::make_mut(&mut self.access).acls.insert(acl),
            Record::Acl { acl, exists: false } => Arc::make_mut(&mut self.access).acls.remove(&acl),
            Record::Restore(restore) => self.restore = restore,
            Record::Bucket(bucket) => self.bucket = bucket.map(|bucket| *bucket),
            Record::Mirror(name, Some(mirror)) => {
                _ = Arc::make_mut(&mut self.mirrors).insert(name, *mirror)
            }
            Record::Mirror(name, None) => _ = Arc::make_mut(&mut self.mirrors).remove(&name),
            Record::NextProducerId(id) => self.next_producer_id = id,
        }
    }
}

fn topic_records(change: TopicChange<'_>) -> [Option<Record>; 2] {
    let both = change
        .before
        .zip(change.after)
        .filter(|(old, new)| (&old.restored, &old.mirrored) == (&new.restored, &new.mirrored));
    let (id, Some((before, after))) = (change.id, both) else {
        return [Some(Record::Topic(change.id, change.after.cloned())), None];
    };
    let has_new_configs = (&before.configs, before.weakest) != (&after.configs, after.weakest);
    let partitions = Vec::from_iter(change.partitions().map(|(index, new)| (index, new.clone())));
    [
        has_new_configs.then(|| Record::TopicConfigs {
            id,
            configs: after.configs.clone(),
            weakest: after.weakest,
        }),
        (!partitions.is_empty()).then_some(Record::Partitions(id, partitions)),
    ]
}

fn config_records<'a, K: Ord + Clone>(
    new: &'a BTreeMap<K, Configs>,
    old: &'a BTreeMap<K, Configs>,
    owner: fn(K) -> ConfigOwner,
) -> impl Iterator<Item = Record> + 'a {
    changed_entries(new, old)
        .map(move |(key, configs)| Record::DynamicConfigs(owner(key), configs.unwrap_or_default()))
}

fn changed<T: Clone + PartialEq>(new: &T, old: &T) -> Option<T> {
    (new != old).then(|| new.clone())
}

/// The entries that `old` lacks or has otherwise, and the keys that only `old` has.
fn changed_entries<'a, K: Ord + Clone, V: Clone + PartialEq>(
    new: &'a BTreeMap<K, V>,
    old: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (K, Option<V>)> + 'a {
    let set = new.iter().filter(|&(key, value)| old.get(key) != Some(value));
    let gone = old.keys().filter(|key| !new.contains_key(key));
    set.map(|(key, value)| (key.clone(), Some(value.clone())))
        .chain(gone.map(|key| (key.clone(), None)))
}
