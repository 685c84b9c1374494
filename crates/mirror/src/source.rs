//! Questions to the source, apart from fetches. None of them changes anything there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chiplog_client::{BrokerConnection, Client, Security, admin, check};
use chiplog_cluster::{ClientSettings, Configs, Mirror};
use chiplog_log::internal::Id;
use chiplog_security::acl::{Acl, Filter};
use chiplog_wire::assignment::SHARE;
use chiplog_wire::messages::describe_configs_request::DescribeConfigsResource;
use chiplog_wire::messages::list_groups_response::ListedGroup;
use chiplog_wire::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use chiplog_wire::messages::metadata_request::MetadataRequestTopic;
use chiplog_wire::messages::metadata_response::MetadataResponseTopic;
use chiplog_wire::messages::*;
use chiplog_wire::{Code, StrBytes, text, times};
use regex::Regex;

use crate::error::{Error, Result, refuse};
use crate::{configs, plan};

/// One request describes so many topics, and so many requests about groups are under way at once.
const TOGETHER: usize = 200;
/// The last version of OffsetFetch that is about one group.
const ONE_GROUP: i16 = 7;

pub(crate) struct Source {
    client: Client,
    /// `None` until a mirror has been started.
    cluster_id: Option<String>,
}

/// The source's topics, by name.
pub(crate) type Listing = BTreeMap<String, Listed>;

#[derive(Clone)]
pub(crate) struct Listed {
    pub id: Id,
    pub error: Option<Code>,
    pub is_internal: bool,
    /// Of each partition.
    pub leaders: Vec<Leader>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Leader {
    /// `None` if the partition is offline.
    pub broker: Option<i32>,
    pub epoch: i32,
}

/// An offset for each topic and partition.
pub(crate) type Offsets = BTreeMap<(String, i32), u64>;

/// A group of the source's.
pub(crate) struct SourceGroup {
    pub id: String,
    pub has_members: bool,
    /// If so, its offsets are start offsets.
    pub is_share_group: bool,
    pub offsets: Vec<Committed>,
}

pub(crate) struct Committed {
    pub topic: String,
    pub partition: i32,
    /// `None` if an open transaction may change it.
    pub offset: Option<u64>,
    pub metadata: String,
}

impl Source {
    /// For a mirror that is about to be started.
    pub async fn open(from: &str, settings: &ClientSettings) -> Result<Self> {
        if from.trim().is_empty() {
            return refuse("--from must name a broker of the source");
        }
        let client = Client::connect(from, plan::security(settings)?).await?;
        Ok(Self { client, cluster_id: None })
    }

    pub async fn of(mirror: &Mirror) -> Result<Self> {
        let Some(settings) = &mirror.settings else { return refuse("the mirror is stopped") };
        let source = Self::open(&mirror.plan.from, settings).await?;
        Ok(Self { cluster_id: Some(mirror.cluster_id.clone()), ..source })
    }

    /// Connects, unless it is `kept` from an earlier call.
    pub async fn reuse<'a>(kept: &'a mut Option<Self>, mirror: &Mirror) -> Result<&'a mut Self> {
        match kept {
            Some(source) => Ok(source),
            None => Ok(kept.insert(Self::of(mirror).await?)),
        }
    }

    /// As of the last call of [`topics`](Self::topics), like the addresses.
    pub fn cluster_id(&self) -> &str {
        self.client.cluster_id()
    }

    pub fn address_of(&self, broker: i32) -> Option<&str> {
        self.client.address_of(broker)
    }

    pub fn security(&self) -> Arc<Security> {
        self.client.security()
    }

    /// The topics with these `names`, or else all that the mirror's user may see.
    pub async fn topics(&mut self, names: Option<&BTreeSet<String>>) -> Result<Listing> {
        let named = |name| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request = MetadataRequest::default()
            .with_topics(names.map(|names| names.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let topics = self.client.metadata(request).await?;
        match self.cluster_id.as_ref().filter(|&known| known != self.client.cluster_id()) {
            Some(known) => refuse(format!(
                "the source's address now belongs to the cluster {}, and not to {known}",
                self.client.cluster_id()
            )),
            None => Ok(topics.into_iter().filter_map(listed).collect()),
        }
    }

    /// The high watermarks of all partitions of these topics, or else their LSOs. It leaves out those
    /// that their leaders do not tell.
    pub async fn ends(&mut self, topics: &Listing, are_stable: bool) -> Offsets {
        let mut by_broker = BTreeMap::<_, Vec<_>>::new();
        for (name, topic) in topics {
            for (index, leader) in (0..).zip(&topic.leaders) {
                let asked = leader.broker.map(|broker| by_broker.entry(broker).or_default());
                asked
                    .into_iter()
                    .for_each(|asked| asked.push((name.as_str(), index, leader.epoch)));
            }
        }
        let mut ends = Offsets::new();
        for (broker, asked) in by_broker {
            let Ok(broker) = self.client.broker(broker).await else { continue };
            ends.extend(
                list_offsets(broker, &asked, times::LATEST, are_stable).await.unwrap_or_default(),
            );
        }
        ends
    }

    /// What is carried over of each of these topics' configs, in their order.
    pub async fn configs(&mut self, topics: &[&str]) -> Result<BTreeMap<String, Result<Configs>>> {
        let (keys, mut all) =
            (Vec::from_iter(configs::names().map(StrBytes::from)), BTreeMap::new());
        for some in topics.chunks(TOGETHER) {
            let resource = |&name: &&str| {
                DescribeConfigsResource::default()
                    .with_resource_type(chiplog_wire::configs::TOPIC)
                    .with_resource_name(text(name))
                    .with_configuration_keys(Some(keys.clone()))
            };
            let request = DescribeConfigsRequest::default()
                .with_resources(some.iter().map(resource).collect());
            for found in self.client.call(&request).await?.results {
                let described = |name: &str| {
                    let config =
                        found.configs.iter().find(|config| config.name.as_str() == name)?;
                    Some((
                        config.value.as_deref()?,
                        config.config_source == chiplog_wire::configs::FROM_TOPIC,
                    ))
                };
                let checked = check(found.error_code, None, || "its configs".into());
                let configs = checked.map(|()| configs::carried(described));
                all.insert(found.resource_name.to_string(), configs.map_err(Error::from));
            }
        }
        Ok(all)
    }

    /// The groups whose ids match. With `stable`, it tells of the offsets in open transactions.
    pub async fn groups(&mut self, wanted: &Regex, stable: bool) -> Result<Vec<SourceGroup>> {
        let mut all = Vec::new();
        let has_members =
            |group: &ListedGroup| !["Empty", "Dead"].contains(&group.group_state.as_str());
        for id in self.client.broker_ids() {
            // The broker that lists a group is its coordinator.
            let broker = self.client.broker(id).await?;
            let mut listed = broker.call(&ListGroupsRequest::default()).await?;
            check(listed.error_code, None, || format!("the groups of broker {id}"))?;
            listed.groups.retain(|group| wanted.is_match(&group.group_id));
            let shares = Vec::from_iter(listed.groups.extract_if(.., |it| it.group_type == *SHARE));
            for some in listed.groups.chunks(TOGETHER) {
                let mut pending = Vec::new();
                for group in some {
                    let request =
                        OffsetFetchRequest::default().with_group_id(group.group_id.clone());
                    let request = request.with_topics(None).with_require_stable(stable);
                    pending.push(broker.send_as(ONE_GROUP, &request).await?);
                }
                for (group, pending) in some.iter().zip(pending) {
                    let id = group.group_id.to_string();
                    let offsets = committed(&id, pending.response().await?)?;
                    all.push(SourceGroup {
                        id,
                        has_members: has_members(group),
                        is_share_group: false,
                        offsets,
                    });
                }
            }
            for group in &shares {
                let found =
                    admin::start_offsets(&mut self.client, &group.group_id).await?.into_iter();
                // Kafka's start offset is one change behind. Without a lag, all that is copied is finished.
                let offsets = found.map(|((topic, partition), (start, lag))| Committed {
                    topic,
                    partition,
                    offset: Some(if lag == Some(0) { u64::MAX } else { start as u64 }),
                    metadata: String::new(),
                });
                let (id, offsets) = (group.group_id.to_string(), offsets.collect());
                all.push(SourceGroup {
                    id,
                    has_members: has_members(group),
                    is_share_group: true,
                    offsets,
                });
            }
        }
        Ok(all)
    }

    /// The partitions in which one group has an offset. This asks its coordinator, wherever that is now.
    pub async fn places_of(&mut self, group: &str) -> Result<BTreeSet<(String, i32)>> {
        Ok(admin::committed_offsets(&mut self.client, group).await?.into_keys().collect())
    }

    pub async fn acls(&mut self) -> Result<BTreeSet<Acl>> {
        Ok(admin::describe_acls(&mut self.client, &Filter::ALL).await?.into_iter().collect())
    }
}

/// For topics, partitions and leader epochs, which are in order of topic.
pub(crate) async fn list_offsets(
    broker: &mut BrokerConnection,
    asked: &[(&str, i32, i32)],
    time: i64,
    are_stable: bool,
) -> Result<Offsets> {
    let topic = |same: &[(&str, i32, i32)]| {
        let partition = |&(_, index, epoch): &(&str, i32, i32)| {
            let partition = ListOffsetsPartition::default().with_partition_index(index);
            partition.with_current_leader_epoch(epoch).with_timestamp(time)
        };
        let topic = ListOffsetsTopic::default().with_name(text(same[0].0).into());
        topic.with_partitions(same.iter().map(partition).collect())
    };
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(are_stable.into())
        .with_topics(asked.chunk_by(|a, b| a.0 == b.0).map(topic).collect());
    let mut offsets = Offsets::new();
    for topic in broker.call(&request).await?.topics {
        let told = topic.partitions.iter().filter(|it| it.error_code == 0 && it.offset >= 0);
        offsets.extend(
            told.map(|it| ((topic.name.to_string(), it.partition_index), it.offset as u64)),
        );
    }
    Ok(offsets)
}

fn listed(mut topic: MetadataResponseTopic) -> Option<(String, Listed)> {
    topic.partitions.sort_by_key(|partition| partition.partition_index);
    let leaders = topic.partitions.iter().map(|partition| Leader {
        broker: Some(partition.leader_id.0).filter(|&id| id >= 0),
        epoch: partition.leader_epoch,
    });
    let (id, error) = (Id(topic.topic_id.into_bytes()), Code::try_from_code(topic.error_code));
    let listed = Listed { id, error, is_internal: topic.is_internal, leaders: leaders.collect() };
    Some((topic.name?.to_string(), listed))
}

fn committed(group: &str, response: OffsetFetchResponse) -> Result<Vec<Committed>> {
    // Other kinds of group have no such offsets.
    if response.error_code != Code::GroupIdNotFound.code() {
        check(response.error_code, None, || format!("group {group}"))?;
    }
    let mut all = Vec::new();
    for topic in response.topics {
        for found in topic.partitions {
            let offset = u64::try_from(found.committed_offset).ok();
            if offset.is_some() || found.error_code == Code::UnstableOffsetCommit.code() {
                let (topic, metadata) =
                    (topic.name.to_string(), found.metadata.unwrap_or_default().to_string());
                all.push(Committed { topic, partition: found.partition_index, offset, metadata });
            }
        }
    }
    Ok(all)
}
