//! The requests about share groups.

use std::collections::BTreeSet;
use std::time::Duration;

use chiplog_wire::messages::{
    ShareGroupHeartbeatRequest, ShareGroupHeartbeatResponse,
    share_group_describe_response as described, share_group_heartbeat_response as told,
};
use chiplog_wire::{Code, text};
use uuid::Uuid;

use super::group::{ShareGroup, ShareMember, ShareProfile, SharedTopic};
use crate::GroupRefusal;
use crate::groups::{Groups, Sender};
use crate::share::ShareKey;
use crate::{Catalog, Effects, MAX_ID_BYTES, by_topic};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A change of offsets has ended by then, whether or not it has said so.
const LONGEST_HOLD: Duration = Duration::from_secs(30);

impl Groups {
    /// ShareGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.
    pub fn share_heartbeat(
        &mut self,
        request: &ShareGroupHeartbeatRequest,
        sender: Sender<'_>,
        effects: &mut Effects<'_>,
    ) -> Result<ShareGroupHeartbeatResponse, GroupRefusal> {
        check(request)?;
        let id = request.group_id.as_str();
        let group = self.share_group(id, request.member_epoch == JOINING)?;
        let response = heartbeat(group, request, sender, effects);
        self.advance_share_group(id, effects);
        response
    }

    /// One share group, with its members.
    pub fn describe_share_group(
        &self,
        id: &str,
        catalog: &dyn Catalog,
    ) -> Option<described::DescribedGroup> {
        let group = self.shares.get(id)?;
        let describe =
            |(id, ShareMember { profile, epoch, assigned, .. }): (&String, &ShareMember)| {
                let topics = by_topic(assigned.iter().copied()).into_iter().filter_map(
                    |(id, partitions)| {
                        let topic = described::TopicPartitions::default().with_topic_id(id);
                        Some(
                            topic
                                .with_topic_name(text(catalog.name(id)?).into())
                                .with_partitions(partitions),
                        )
                    },
                );
                described::Member::default()
                    .with_member_id(text(id))
                    .with_rack_id(profile.rack.as_ref().map(text))
                    .with_member_epoch(*epoch)
                    .with_client_id(text(&profile.client_id))
                    .with_client_host(text(&profile.host))
                    .with_subscribed_topic_names(
                        profile.topics.iter().map(|it| text(it).into()).collect(),
                    )
                    .with_assignment(
                        described::Assignment::default().with_topic_partitions(topics.collect()),
                    )
            };
        let described = described::DescribedGroup::default()
            .with_group_state(group.state().into())
            .with_group_epoch(group.epoch)
            .with_assignment_epoch(group.epoch)
            .with_assignor_name("simple".into());
        Some(described.with_members(group.members.iter().map(describe).collect()))
    }

    /// The name and the id of each topic that a share group has read. `None` if there is no such group.
    pub fn share_topics(&self, id: &str, catalog: &dyn Catalog) -> Option<Vec<(String, Uuid)>> {
        let topics =
            self.shares.get(id)?.present_topics(catalog).map(|(name, id)| (name.into(), id));
        Some(BTreeSet::from_iter(topics).into_iter().collect())
    }

    /// Every share group's id, with each topic that it has read.
    pub fn shared_topics(&self) -> impl Iterator<Item = (&str, Uuid, &SharedTopic)> {
        let groups = self.shares.iter();
        groups.flat_map(|(id, group)| {
            group.topics.iter().map(|(&topic, shared)| (id.as_str(), topic, shared))
        })
    }

    /// Whether the partition was added after the group came to its topic. `None` if no member has
    /// subscribed to that.
    pub fn is_added_partition(&self, key: &ShareKey) -> Option<bool> {
        Some(key.partition >= self.shares.get(&key.group)?.topics.get(&key.topic)?.partitions)
    }

    /// Keeps an empty share group empty while its offsets change, until it is
    /// [released](Self::release_share_group). If there are topics to `enrol`, a missing group is created.
    pub fn hold_share_group(
        &mut self,
        id: &str,
        enrol: Option<Vec<(Uuid, SharedTopic)>>,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let group = self.share_group(id, enrol.is_some()).map_err(|refusal| refusal.0)?;
        if !group.members.is_empty() {
            return Err(Code::NonEmptyGroup);
        } else if group.epoch == 0 {
            group.begin_epoch(id, effects);
        }
        group.holds.retain(|&end| end > effects.now);
        group.holds.push(effects.now.plus(LONGEST_HOLD));
        group.enrol(id, enrol.into_iter().flatten(), effects);
        self.advance_share_group(id, effects);
        Ok(())
    }

    /// The group's offsets in the topics that it is to `forget` have been deleted.
    pub fn release_share_group(&mut self, id: &str, forget: &[Uuid], effects: &mut Effects<'_>) {
        let Some(group) = self.shares.get_mut(id) else { return };
        group.holds.drain(..group.holds.len().min(1));
        let is_empty = group.members.is_empty();
        group.forget(id, |topic| is_empty && forget.contains(&topic), effects);
    }

    /// Deletes a share group whose offsets have been deleted.
    pub fn delete_share_group(&mut self, id: &str, effects: &mut Effects<'_>) -> Result<(), Code> {
        if !self.shares.get(id).ok_or(Code::GroupIdNotFound)?.members.is_empty() {
            return Err(Code::NonEmptyGroup);
        }
        self.shares.remove(id);
        ShareGroup::erase(id, effects);
        Ok(())
    }

    pub(in crate::groups) fn advance_share_group(&mut self, id: &str, effects: &mut Effects<'_>) {
        let Some(group) = self.shares.get_mut(id) else { return };
        self.share_timers.set(id, group.advance(id, effects));
        if group.is_blank() {
            self.shares.remove(id);
        }
    }

    fn share_group(&mut self, id: &str, creates: bool) -> Result<&mut ShareGroup, GroupRefusal> {
        let missing = |why| Err(GroupRefusal::new(Code::GroupIdNotFound, format!("{id} {why}")));
        match self.shares.contains_key(id) {
            true => {}
            false if self.groups.contains_key(id) => {
                return missing("is a consumer group, and not a share group");
            }
            false if !creates => return missing("does not exist"),
            false => self.check_room_for(id)?,
        }
        Ok(self.shares.entry(id.into()).or_default())
    }
}

fn check(request: &ShareGroupHeartbeatRequest) -> Result<(), GroupRefusal> {
    let has_topics = request.subscribed_topic_names.as_ref().is_some_and(|all| !all.is_empty());
    let faults = [
        (request.group_id.trim().is_empty(), "the group id is empty"),
        (request.member_id.trim().is_empty(), "the member id is empty"),
        (request.member_id.len() > MAX_ID_BYTES, "the member id is too long"),
        (request.rack_id.as_ref().is_some_and(|it| it.trim().is_empty()), "the rack id is empty"),
        (request.member_epoch < LEAVING, "the member epoch is invalid"),
        (request.member_epoch == JOINING && !has_topics, "a member must join with a subscription"),
    ];
    let fault = faults.into_iter().find(|(holds, _)| *holds);
    fault.map_or(Ok(()), |(_, fault)| Err(GroupRefusal::new(Code::InvalidRequest, fault)))
}

fn heartbeat(
    group: &mut ShareGroup,
    request: &ShareGroupHeartbeatRequest,
    sender: Sender<'_>,
    effects: &mut Effects<'_>,
) -> Result<ShareGroupHeartbeatResponse, GroupRefusal> {
    let (id, name, epoch) =
        (request.group_id.as_str(), request.member_id.as_str(), request.member_epoch);
    let response = ShareGroupHeartbeatResponse::default().with_member_id(Some(text(name)));
    let mut profile = match (group.members.get(name), epoch) {
        (None, JOINING) if group.holds.iter().any(|&end| end > effects.now) => {
            return Err(GroupRefusal::new(
                Code::CoordinatorLoadInProgress,
                "its offsets are being changed",
            ));
        }
        (None, JOINING) => ShareProfile::default(),
        (None, _) => return Err(Code::UnknownMemberId.into()),
        (Some(_), LEAVING) => {
            group.remove(id, name, effects);
            return Ok(response.with_member_epoch(LEAVING));
        }
        (Some(it), _) if [JOINING, it.epoch, it.previous_epoch].contains(&epoch) => {
            it.profile.clone()
        }
        (Some(it), _) => {
            let message = format!("the member's epoch is {}, so it must join again", it.epoch);
            return Err(GroupRefusal::new(Code::FencedMemberEpoch, message));
        }
    };
    (profile.client_id, profile.host) = (sender.client_id.into(), sender.host.into());
    profile.rack = request.rack_id.as_deref().map(String::from).or(profile.rack);
    if let Some(names) = &request.subscribed_topic_names {
        profile.topics = names.iter().map(|name| name.to_string()).collect();
    }
    group.enrol_created(id, effects);
    group.upsert((id, name), profile, effects)?;
    group.assign(id, effects);

    let rules = effects.config.share.rules_of(id, effects.catalog);
    let member = group.members.get_mut(name).ok_or(Code::UnknownMemberId)?;
    member.session_end = effects.now.plus(rules.session);
    let has_moved = member.epoch != group.epoch || member.assigned != member.target;
    if has_moved {
        // The member may have missed the last answer too.
        (member.previous_epoch, member.epoch) = (epoch, group.epoch);
        member.assigned = member.target.clone();
        group.write_assignment(id, name, effects);
    }
    let is_told = has_moved || epoch != group.epoch || request.subscribed_topic_names.is_some();
    let assignment = is_told.then(|| {
        let topics = by_topic(group.members[name].assigned.iter().copied()).into_iter();
        let topic =
            |(id, all)| told::TopicPartitions::default().with_topic_id(id).with_partitions(all);
        told::Assignment::default().with_topic_partitions(topics.map(topic).collect())
    });
    let interval = rules.heartbeat.as_millis() as i32;
    Ok(response
        .with_member_epoch(group.epoch)
        .with_heartbeat_interval_ms(interval)
        .with_assignment(assignment))
}
