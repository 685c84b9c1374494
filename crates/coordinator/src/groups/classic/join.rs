//! JoinGroup, the first half of a rebalance: collecting the members, and choosing a protocol that
//! all of them support.

use bytes::Bytes;
use chiplog_wire::messages::join_group_response::JoinGroupResponseMember;
use chiplog_wire::messages::{JoinGroupRequest, JoinGroupResponse};
use chiplog_wire::{Code, text};

use super::{Classic, ClassicMember, ClassicState};
use crate::groups::Joiner;
use crate::groups::memory::{MAX_GROUP_BYTES, MAX_MEMBER_BYTES, MEMBER_BYTES};
use crate::{Config, Effects, Reply, Token, millis};

const MAX_PROTOCOLS: usize = 32;

pub(crate) fn refusal(id: &str, code: Code) -> Reply {
    Reply::Join(
        JoinGroupResponse::default()
            .with_error_code(code.code())
            .with_generation_id(-1)
            .with_member_id(text(id)),
    )
}

impl ClassicMember {
    /// The checks that do not depend on the member's group.
    pub fn check(&self, config: &Config) -> Result<(), Code> {
        if !(config.min_session..=config.max_session).contains(&self.session_timeout) {
            Err(Code::InvalidSessionTimeout)
        } else if self.memory_size() > MAX_MEMBER_BYTES || self.protocols.len() > MAX_PROTOCOLS {
            Err(Code::InvalidRequest)
        } else {
            Ok(())
        }
    }

    pub(super) fn memory_size(&self) -> usize {
        let protocols: usize =
            self.protocols.iter().map(|(name, metadata)| name.len() + metadata.len()).sum();
        protocols + self.client_id.len() + self.instance_id.as_ref().map_or(0, String::len)
    }

    fn supports(&self, protocol: &str) -> bool {
        self.protocols.iter().any(|(name, _)| name == protocol)
    }
}

impl Joiner<'_> {
    /// The member that the request describes. It copies the strings, which would otherwise keep the
    /// request's whole frame in memory.
    pub(crate) fn member(&self) -> ClassicMember {
        let request = self.request;
        let protocols = request
            .protocols
            .iter()
            .map(|p| (p.name.to_string(), Bytes::copy_from_slice(&p.metadata)));
        let rebalance_ms = if request.rebalance_timeout_ms < 0 {
            request.session_timeout_ms
        } else {
            request.rebalance_timeout_ms
        };
        ClassicMember {
            instance_id: request.group_instance_id.as_deref().map(String::from),
            client_id: self.sender.client_id.into(),
            host: self.sender.host.into(),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(rebalance_ms),
            protocols: protocols.collect(),
            ..ClassicMember::default()
        }
    }

    /// The member id in the request, or else a new one.
    pub(crate) fn id(&self, effects: &Effects<'_>) -> String {
        let stem = self.request.group_instance_id.as_deref().unwrap_or(self.sender.client_id);
        match self.request.member_id.as_str() {
            "" => format!("{}-{}", &stem[..stem.floor_char_boundary(255)], effects.nonce),
            claimed => claimed.into(),
        }
    }

    /// Whether the client only gets a member id, and must join again with it (KIP-394). Otherwise a
    /// client that times out would leave a member behind with each try.
    pub(crate) fn must_return_with_id(&self) -> bool {
        let JoinGroupRequest { member_id, group_instance_id, .. } = self.request;
        member_id.is_empty() && group_instance_id.is_none() && self.sender.version >= 4
    }
}

impl Classic {
    /// If this succeeds, `token` has been answered or will be.
    pub fn join(
        &mut self,
        joiner: Joiner<'_>,
        token: Token,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let (claimed, member) = (joiner.request.member_id.as_str(), joiner.member());
        let earlier =
            member.instance_id.as_deref().and_then(|instance| self.id_of_instance(instance));
        let known = earlier.as_deref().filter(|_| claimed.is_empty()).unwrap_or(claimed);
        self.validate_join(known, &member, &joiner.request.protocol_type, effects)?;
        if !claimed.is_empty() && (earlier.is_some() || self.pending.remove(claimed).is_none()) {
            return self.rejoin(claimed, member, token, effects);
        }

        let id = joiner.id(effects);
        if let Some(old_id) = earlier {
            self.replace(&old_id, id, member, joiner.sender.version, token, effects);
        } else if joiner.must_return_with_id() {
            self.pending.insert(id.clone(), effects.now.plus(member.session_timeout));
            effects.replies.push((token, refusal(&id, Code::MemberIdRequired)));
        } else {
            self.protocol_type = joiner.request.protocol_type.to_string();
            self.members.insert(id, ClassicMember { joining: Some(token), ..member });
            // While an empty group waits for its members, each newcomer restarts the wait.
            if let ClassicState::Joining { earliest, latest } = &mut self.state
                && *earliest > effects.now
            {
                *earliest = effects.now.plus(effects.config.initial_delay).min(*latest);
            }
            self.rebalance(effects);
        }
        Ok(())
    }

    /// Checks `member` against the limits and the other members. `known` is its id in this group,
    /// if it has one.
    fn validate_join(
        &self,
        known: &str,
        member: &ClassicMember,
        protocol_type: &str,
        effects: &Effects<'_>,
    ) -> Result<(), Code> {
        let config = effects.config;
        let others = || self.members.iter().filter(|(id, _)| *id != known).map(|(_, other)| other);
        let is_new = !self.members.contains_key(known) && !self.pending.contains_key(known);
        let shares_a_protocol =
            || member.protocols.iter().any(|(name, _)| others().all(|other| other.supports(name)));
        member.check(config)?;
        let before =
            self.members.get(known).map_or(0, |before| MEMBER_BYTES + before.memory_size());
        effects.check_growth(before, MEMBER_BYTES + member.memory_size())?;
        if (is_new && self.members.len() + self.pending.len() >= config.max_members)
            || others().chain([member]).map(ClassicMember::memory_size).sum::<usize>()
                > MAX_GROUP_BYTES
        {
            Err(Code::GroupMaxSizeReached)
        } else if protocol_type.is_empty()
            || (!self.members.is_empty() && protocol_type != self.protocol_type)
            || !shares_a_protocol()
        {
            Err(Code::InconsistentGroupProtocol)
        } else {
            Ok(())
        }
    }

    fn rejoin(
        &mut self,
        id: &str,
        new: ClassicMember,
        token: Token,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let (state, leads) = (self.state, self.leader.as_deref() == Some(id));
        let member = self.identify(id, new.instance_id.as_deref())?;
        member.renew_session(effects.now);
        // A member with unchanged protocols has only missed the response. But a leader that joins a
        // stable group again wants a rebalance.
        if member.protocols == new.protocols
            && (state == ClassicState::Syncing || (state == ClassicState::Stable && !leads))
        {
            effects.replies.push((token, Reply::Join(self.join_response(id))));
            return Ok(());
        }
        member.refuse(id, Code::RebalanceInProgress, effects);
        let (assignment, instance_id) =
            (std::mem::take(&mut member.assignment), member.instance_id.take());
        *member = ClassicMember { joining: Some(token), assignment, instance_id, ..new };
        self.rebalance(effects);
        Ok(())
    }

    /// Replaces a static member that has restarted. If nothing else has changed, this needs no
    /// rebalance.
    fn replace(
        &mut self,
        old_id: &str,
        id: String,
        mut member: ClassicMember,
        version: i16,
        token: Token,
        effects: &mut Effects<'_>,
    ) {
        let Some((place, _, mut old)) = self.members.shift_remove_full(old_id) else { return };
        old.refuse(old_id, Code::FencedInstanceId, effects);
        member.assignment = old.assignment;
        member.renew_session(effects.now);
        self.members.shift_insert(place, id.clone(), member);
        let led = self.leader.as_deref() == Some(old_id);
        if led {
            self.leader = Some(id.clone());
        }
        if self.state != ClassicState::Stable || self.select_protocol() != self.protocol {
            self.members[place].joining = Some(token);
            return self.rebalance(effects);
        }
        self.unsaved = true;
        let response = match (led, self.join_response(&id)) {
            (false, response) => response,
            (true, response) if version >= 9 => response.with_skip_assignment(true),
            // An older client is not told that it leads, so that it does not compute an assignment.
            (true, response) => response.with_leader(text(old_id)).with_members(Vec::new()),
        };
        effects.replies.push((token, Reply::Join(response)));
    }

    /// Ends the join phase, if all members have joined or the time is up.
    pub(super) fn finish_joining(&mut self, effects: &mut Effects<'_>) {
        let (ClassicState::Joining { earliest, latest }, now) = (self.state, effects.now) else {
            return;
        };
        let has_joined = |member: &ClassicMember| member.joining.is_some();
        let all_are_here = self.members.values().all(has_joined) && self.pending.is_empty();
        if now < latest && !self.members.is_empty() && (now < earliest || !all_are_here) {
            return;
        }
        // A static member keeps its place until its session ends.
        self.members.retain(|_, member| has_joined(member) || member.instance_id.is_some());
        let mut joined =
            self.members.iter().filter(|(_, member)| has_joined(member)).map(|(id, _)| id);
        let first = joined.clone().next().cloned();
        if first.is_none() && !self.members.is_empty() {
            let latest = now.plus(self.rebalance_timeout().max(std::time::Duration::from_secs(1)));
            self.state = ClassicState::Joining { earliest, latest };
            return;
        }
        self.leader = self.leader.take().filter(|leader| joined.any(|id| id == leader)).or(first);
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.select_protocol();
        if self.members.is_empty() {
            self.unsaved = true;
            return self.enter(ClassicState::Empty, effects.date);
        }
        self.enter(ClassicState::Syncing, effects.date);
        self.sync_deadline = Some(now.plus(self.rebalance_timeout()));
        for place in 0..self.members.len() {
            let Some(token) = self.members[place].joining.take() else { continue };
            self.members[place].renew_session(now);
            self.members[place].owes_sync = true;
            effects
                .replies
                .push((token, Reply::Join(self.join_response(&self.members.keys()[place]))));
        }
    }

    /// Of the protocols that all members support, the one that most members prefer.
    pub(super) fn select_protocol(&self) -> Option<String> {
        let names = self.members.values().next()?.protocols.iter().map(|(name, _)| name);
        let common: Vec<_> = names
            .filter(|name| self.members.values().all(|member| member.supports(name)))
            .collect();
        let votes = |candidate: &&String| {
            let favourite = |member: &ClassicMember| {
                member.protocols.iter().position(|(name, _)| common.contains(&name))
            };
            self.members
                .values()
                .filter(|member| {
                    favourite(member).is_some_and(|at| member.protocols[at].0 == **candidate)
                })
                .count()
        };
        // In a tie, the protocol that the oldest member lists first wins.
        common.iter().copied().rev().max_by_key(votes).cloned()
    }

    /// Only the leader's response lists the members.
    fn join_response(&self, id: &str) -> JoinGroupResponse {
        let leads = self.leader.as_deref() == Some(id);
        let describe = |(id, member): (&String, &ClassicMember)| {
            JoinGroupResponseMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance_id.as_ref().map(text))
                .with_metadata(self.metadata_of(member))
        };
        let members = if leads { self.members.iter().map(describe).collect() } else { Vec::new() };
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(text(&self.protocol_type)))
            .with_protocol_name(self.protocol.as_ref().map(text))
            .with_leader(text(self.leader.as_deref().unwrap_or_default()))
            .with_member_id(text(id))
            .with_members(members)
    }
}
