//! Serving the classic protocol to members of a consumer group.
//!
//! Such a member's generation is its member epoch, and it is never the leader. It reports its
//! partitions when it joins, and is told to join again whenever it can come closer to its target.

use chiplog_wire::assignment::{self, CONSUMER, Subscription};
use chiplog_wire::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use chiplog_wire::{Code, StrBytes, text};

use super::member::{ClassicProfile, Profile, Share};
use super::{ConsumerMember, Consumers, MemberState};
use crate::groups::Joiner;
use crate::groups::classic::{ClassicMember, join};
use crate::{Catalog, Effects, MAX_ID_BYTES, Reply, by_topic};

impl Profile {
    /// Also returns the partitions that the member says it owns.
    pub(super) fn of_classic(
        member: &ClassicMember,
        catalog: &dyn Catalog,
    ) -> Option<(Self, Share)> {
        let Subscription { topics, owned, rack } =
            Subscription::parse(&member.protocols.first()?.1).ok()?;
        let (session_timeout, protocols) = (member.session_timeout, member.protocols.clone());
        let profile = Self {
            instance_id: member.instance_id.clone(),
            rack,
            client_id: member.client_id.clone(),
            host: member.host.clone(),
            topics: topics.into_iter().collect(),
            regex: None,
            rebalance_timeout: member.rebalance_timeout,
            assignor: None,
            classic: Some(ClassicProfile { session_timeout, protocols }),
        };
        Some((profile, with_ids(&owned, catalog)))
    }
}

pub(super) fn with_ids(share: &assignment::AssignedPartitions, catalog: &dyn Catalog) -> Share {
    let named =
        share.iter().flat_map(|(topic, partitions)| partitions.iter().map(move |&p| (topic, p)));
    named.filter_map(|(topic, index)| Some((catalog.topic_with(topic, index)?, index))).collect()
}

impl ConsumerMember {
    /// Its partitions, as a classic leader would have sent them.
    pub(super) fn classic_assignment(&self, catalog: &dyn Catalog) -> bytes::Bytes {
        let topics = by_topic(self.assigned.keys().copied());
        let named =
            topics.into_iter().filter_map(|(id, all)| Some((catalog.name(id)?.into(), all)));
        assignment::encode_assignment(&named.collect())
    }

    fn classic_protocols(&self) -> impl Iterator<Item = &str> {
        self.profile
            .classic
            .iter()
            .flat_map(|classic| &classic.protocols)
            .map(|(name, _)| name.as_str())
    }
}

impl Consumers {
    pub fn join(&mut self, joiner: Joiner<'_>, effects: &mut Effects<'_>) -> Result<Reply, Code> {
        let (claimed, new) = (joiner.request.member_id.as_str(), joiner.member());
        new.check(effects.config)?;
        let instance = new.instance_id.as_deref();
        let predecessor =
            instance.filter(|_| claimed.is_empty()).and_then(|i| self.id_of_instance(i));
        // The classic members must have a protocol in common, in case the group is downgraded.
        let known = predecessor.as_deref().unwrap_or(claimed);
        let others =
            || self.members.iter().filter(|(id, m)| *id != known && m.profile.classic.is_some());
        let is_common =
            |name: &str| others().all(|(_, other)| other.classic_protocols().any(|p| p == name));
        let (profile, owns) = Profile::of_classic(&new, effects.catalog)
            .filter(|_| joiner.request.protocol_type == *CONSUMER)
            .filter(|_| new.protocols.iter().any(|(name, _)| is_common(name)))
            .ok_or(Code::InconsistentGroupProtocol)?;

        let id = &joiner.id(effects);
        if joiner.must_return_with_id() {
            return Ok(join::refusal(id, Code::MemberIdRequired));
        } else if id.len() > MAX_ID_BYTES {
            return Err(Code::UnknownMemberId);
        } else if instance.is_some() && !claimed.is_empty() {
            self.identify(id, instance)?;
        }
        self.upsert_member(id, profile, predecessor.as_deref(), effects)?;
        self.reconcile(id, Some(&owns), effects);
        let member = self.members.get_mut(id).ok_or(Code::UnknownMemberId)?;
        member.renew_session(&self.id, effects);
        member.overdue = None;
        member.expect_progress(true, effects.now);
        let response = JoinGroupResponse::default()
            .with_generation_id(member.epoch)
            .with_protocol_type(Some(text(CONSUMER)))
            .with_protocol_name(member.classic_protocols().next().map(text));
        Ok(Reply::Join(response.with_member_id(text(id))))
    }

    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        effects: &Effects<'_>,
    ) -> Result<SyncGroupResponse, Code> {
        let (instance, target_epoch) = (request.group_instance_id.as_deref(), self.target_epoch);
        let member =
            self.classic_member(&request.member_id, instance, request.generation_id, effects)?;
        let (kind, name) = (Some(text(CONSUMER)), member.classic_protocols().next().map(text));
        let differs = |claimed: &Option<StrBytes>, actual| claimed.is_some() && claimed != actual;
        if differs(&request.protocol_type, &kind) || differs(&request.protocol_name, &name) {
            return Err(Code::InconsistentGroupProtocol);
        }
        // A member that must revoke partitions gets its assignment first, because that tells it
        // which.
        let is_outdated = member.epoch < target_epoch && member.state != MemberState::Revoking;
        member.expect_progress(is_outdated, effects.now);
        if is_outdated {
            return Err(Code::RebalanceInProgress);
        }
        let response =
            SyncGroupResponse::default().with_protocol_type(kind).with_protocol_name(name);
        Ok(response.with_assignment(member.classic_assignment(effects.catalog)))
    }

    /// Handles a classic Heartbeat. Returns whether the member must join again.
    pub fn classic_heartbeat(
        &mut self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
        effects: &mut Effects<'_>,
    ) -> Result<bool, Code> {
        self.update_group_epoch(false, effects);
        let member = self.identify(id, instance)?;
        let must_join = member.epoch < self.epoch
            || member.state == MemberState::Revoking
            || (member.state == MemberState::Waiting && !self.free_for(member).is_empty());
        let member = self.classic_member(id, instance, generation, effects)?;
        if must_join {
            member.expect_progress(true, effects.now);
        }
        Ok(must_join)
    }

    fn classic_member(
        &mut self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
        effects: &Effects<'_>,
    ) -> Result<&mut ConsumerMember, Code> {
        self.identify(id, instance)?.profile.classic.as_ref().ok_or(Code::UnknownMemberId)?;
        self.member_in_epoch(id, generation)?;
        let member = self.members.get_mut(id).ok_or(Code::UnknownMemberId)?;
        member.renew_session(&self.id, effects);
        Ok(member)
    }
}
