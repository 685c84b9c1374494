//! Groups as ListGroups, DescribeGroups and ConsumerGroupDescribe show them.

use std::collections::BTreeSet;
use std::ops::Bound;

use chiplog_wire::assignment::{CONSUMER, SHARE, Subscription};
use chiplog_wire::messages::consumer_group_describe_response as consumer;
use chiplog_wire::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use chiplog_wire::messages::list_groups_response::ListedGroup;
use chiplog_wire::{StrBytes, text};
use itertools::Itertools;

use super::classic::ClassicState;
use super::consumer::TopicIdPartition;
use super::{Group, Groups, Membership};
use crate::{Catalog, Effects, by_topic};

impl Groups {
    /// Every group.
    pub fn list(&self) -> impl Iterator<Item = ListedGroup> {
        let groups = self.groups.iter().map(|(id, Group { membership, .. })| match membership {
            Membership::Classic(it) => {
                (id, "classic", it.protocol_type.as_str(), membership.state())
            }
            Membership::Consumer(_) => (id, "consumer", CONSUMER, membership.state()),
        });
        let shares = self.shares.iter().map(|(id, it)| (id, SHARE, SHARE, it.state().into()));
        groups.chain(shares).map(|(id, kind, protocol_type, state)| {
            ListedGroup::default()
                .with_group_id(text(id).into())
                .with_protocol_type(text(protocol_type))
                .with_group_state(state)
                .with_group_type(kind.into())
        })
    }

    /// The id, the state and the number of members of each group whose id is `from` or later, in order.
    pub fn summaries(&self, from: &str) -> impl Iterator<Item = (&str, StrBytes, usize)> {
        let ids = (Bound::Included(from), Bound::Unbounded);
        let groups = self.groups.range::<str, _>(ids).map(|(id, group)| {
            let members = match &group.membership {
                Membership::Classic(group) => group.members.len(),
                Membership::Consumer(group) => group.members.len(),
            };
            (id.as_str(), group.membership.state(), members)
        });
        let shares = self.shares.range::<str, _>(ids);
        let shares = shares.map(|(id, group)| (id.as_str(), group.state().into(), group.size()));
        groups.merge_by(shares, |a, b| a.0 <= b.0)
    }

    /// The topics that a group's members subscribe to, even during a rebalance.
    pub fn subscribed_topics(&self, id: &str) -> BTreeSet<String> {
        match self.groups.get(id).map(|group| &group.membership) {
            Some(Membership::Consumer(group)) => {
                group.topics().into_iter().map(String::from).collect()
            }
            Some(Membership::Classic(group)) if group.protocol_type == CONSUMER => {
                let subscribed =
                    group.members.values().filter_map(|member| member.protocols.first());
                subscribed
                    .flat_map(|(_, subscribed)| {
                        Subscription::topics(subscribed).unwrap_or_default()
                    })
                    .collect()
            }
            _ => BTreeSet::new(),
        }
    }

    /// One classic group and its members. Their metadata and assignments are shown only while the
    /// group is stable.
    pub fn describe(&self, id: &str) -> Option<DescribedGroup> {
        let membership @ Membership::Classic(group) = &self.groups.get(id)?.membership else {
            return None;
        };
        let is_stable = group.state == ClassicState::Stable;
        let members = group.members.iter().map(|(id, member)| {
            let described = DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_ref().map(text))
                .with_client_id(text(&member.client_id))
                .with_client_host(text(&member.host));
            if is_stable {
                described
                    .with_member_metadata(group.metadata_of(member))
                    .with_member_assignment(member.assignment.clone())
            } else {
                described
            }
        });
        let described = DescribedGroup::default()
            .with_group_state(membership.state())
            .with_protocol_type(text(&group.protocol_type))
            .with_protocol_data(text(
                group.protocol.as_deref().filter(|_| is_stable).unwrap_or_default(),
            ));
        Some(described.with_members(members.collect()))
    }

    /// One consumer group, with each member's current and target assignment.
    pub fn describe_consumers(
        &self,
        id: &str,
        effects: &Effects<'_>,
    ) -> Option<consumer::DescribedGroup> {
        let membership @ Membership::Consumer(group) = &self.groups.get(id)?.membership else {
            return None;
        };
        let members = group.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            consumer::Member::default()
                .with_member_id(text(id))
                .with_instance_id(profile.instance_id.as_ref().map(text))
                .with_rack_id(profile.rack.as_ref().map(text))
                .with_member_epoch(member.epoch)
                .with_client_id(text(&profile.client_id))
                .with_client_host(text(&profile.host))
                .with_subscribed_topic_names(
                    profile.topics.iter().map(|name| text(name).into()).collect(),
                )
                .with_subscribed_topic_regex(Some(text(
                    profile.regex.as_deref().unwrap_or_default(),
                )))
                .with_assignment(named(member.assigned.keys(), effects.catalog))
                .with_target_assignment(named(member.target.iter(), effects.catalog))
                .with_member_type(profile.classic.is_none().into())
        });
        let described = consumer::DescribedGroup::default()
            .with_group_state(membership.state())
            .with_group_epoch(group.epoch)
            .with_assignment_epoch(group.target_epoch)
            .with_assignor_name(group.assignor(effects.config).name().into());
        Some(described.with_members(members.collect()))
    }
}

fn named<'a>(
    partitions: impl Iterator<Item = &'a TopicIdPartition>,
    catalog: &dyn Catalog,
) -> consumer::Assignment {
    let topics = by_topic(partitions.copied()).into_iter().filter_map(|(id, partitions)| {
        let topic =
            consumer::TopicPartitions::default().with_topic_id(id).with_partitions(partitions);
        Some(topic.with_topic_name(text(catalog.name(id)?).into()))
    });
    consumer::Assignment::default().with_topic_partitions(topics.collect())
}
