//! Serving the classic protocol to members of a consumer group.
//!
//! Such a member's generation is its epoch, and it never leads. It says what it owns when it joins,
//! and is told to join again whenever it can come closer to its target.

use chiplog_wire::assignment::{self, CONSUMER, Subscription};
use chiplog_wire::messages::{JoinGroupResponse, SyncGroupRequest, SyncGroupResponse};
use chiplog_wire::{Code, StrBytes, text};

use super::member::{ClassicProfile, Profile, Share};
use super::{Consumers, Member, Progress};
use crate::groups::Joiner;
use crate::groups::classic::{self, join};
use crate::{Catalog, Effects, MAX_ID_BYTES, Reply, by_topic};

impl Profile {
    /// Also returns the partitions that the member says it owns.
    pub(super) fn of_classic(
        member: &classic::Member,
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

pub(super) fn with_ids(share: &assignment::Share, catalog: &dyn Catalog) -> Share {
    let named =
        share.iter().flat_map(|(topic, partitions)| partitions.iter().map(move |&p| (topic, p)));
    named.filter_map(|(topic, index)| Some((catalog.topic_with(topic, index)?, index))).collect()
}

impl Member {
    /// Its partitions, as a classic leader would have sent them.
    pub(super) fn classic_assignment(&self, catalog: &dyn Catalog) -> bytes::Bytes {
        let topics = by_topic(self.assigned.keys().copied());
        let named =
            topics.into_iter().filter_map(|(id, all)| Some((catalog.name(id)?.into(), all)));
        assignment::encode_share(&named.collect())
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
        // If the group goes back to the classic protocol, all must have an assignor in common.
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
        self.enrol(id, profile, predecessor.as_deref(), effects)?;
        self.reconcile(id, Some(&owns), effects);
        let member = self.members.get_mut(id).ok_or(Code::UnknownMemberId)?;
        member.hear(effects);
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
        // One that has partitions to give up must hear of it first.
        let is_outdated = member.epoch < target_epoch && member.progress != Progress::Revoking;
        member.expect_progress(is_outdated, effects.now);
        if is_outdated {
            return Err(Code::RebalanceInProgress);
        }
        let response =
            SyncGroupResponse::default().with_protocol_type(kind).with_protocol_name(name);
        Ok(response.with_assignment(member.classic_assignment(effects.catalog)))
    }

    /// Takes a classic heartbeat. Returns whether the member must join again.
    pub fn hear_from(
        &mut self,
        id: &str,
        instance: Option<&str>,
        generation: i32,
        effects: &mut Effects<'_>,
    ) -> Result<bool, Code> {
        self.survey(false, effects);
        let member = self.identify(id, instance)?;
        let must_join = member.epoch < self.epoch
            || member.progress == Progress::Revoking
            || (member.progress == Progress::Waiting && !self.free_for(member).is_empty());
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
    ) -> Result<&mut Member, Code> {
        self.identify(id, instance)?.profile.classic.as_ref().ok_or(Code::UnknownMemberId)?;
        self.member_in_epoch(id, generation)?;
        let member = self.members.get_mut(id).ok_or(Code::UnknownMemberId)?;
        member.hear(effects);
        Ok(member)
    }
}
