//! Membership by the classic protocol, in which one member assigns the work for all.
//!
//! ```text
//! Empty ──join──▶ Joining ──all have joined──▶ Syncing ──the leader assigns──▶ Stable
//!   ▲               │  ▲                          │                              │
//!   └──none is left─┘  └───────── a member comes, goes or changes ───────────────┘
//! ```
//!
//! The members' metadata and assignments are opaque, because not only consumers form groups.

mod format;
pub(crate) mod join;
pub(crate) mod sync;

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use chiplog_record::Timestamp;
use chiplog_wire::Code;
use indexmap::IndexMap;

pub(crate) use self::format::parse_group;
use super::keys::group_key;
use super::memory::MEMBER_BYTES;
use crate::{Effects, Token};

#[derive(Debug, Default)]
pub(crate) struct Classic {
    pub state: ClassicState,
    /// When the state last changed.
    pub since: Option<Timestamp>,
    /// Empty if the group has only ever been used to store offsets.
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    /// In the order in which they joined.
    pub members: IndexMap<String, ClassicMember>,
    /// Member ids that have been given out but not yet used to join, each with the time when it
    /// expires.
    pending: HashMap<String, Timestamp>,
    /// When members that have not asked for this generation's assignment are dropped.
    sync_deadline: Option<Timestamp>,
    /// Whether the group's record is out of date. Only the states `Stable` and `Empty` are written.
    unsaved: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ClassicState {
    #[default]
    Empty,
    /// Kafka's `PreparingRebalance`. It ends when all members have joined, but no sooner than
    /// `earliest` and no later than `latest`.
    Joining {
        earliest: Timestamp,
        latest: Timestamp,
    },
    /// Kafka's `CompletingRebalance`.
    Syncing,
    Stable,
}

#[derive(Debug, Default)]
pub(crate) struct ClassicMember {
    /// A static member's `group.instance.id`, which outlives its process.
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// The protocols that it supports, in order of preference, each with its metadata.
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
    /// When its session expires. A session does not expire while one of the member's requests
    /// waits.
    pub deadline: Timestamp,
    pub joining: Option<Token>,
    pub syncing: Option<Token>,
    pub owes_sync: bool,
    /// Whether it was loaded from the group's record, and has sent no request since.
    pub unconfirmed: bool,
}

impl ClassicMember {
    fn renew_session(&mut self, now: Timestamp) {
        (self.deadline, self.unconfirmed) = (now.plus(self.session_timeout), false);
    }

    fn session_end(&self) -> Option<Timestamp> {
        (self.joining.is_none() && self.syncing.is_none()).then_some(self.deadline)
    }

    /// Answers the member's waiting JoinGroup or SyncGroup with `code`.
    fn refuse(&mut self, id: &str, code: Code, effects: &mut Effects<'_>) {
        effects.replies.extend(self.joining.take().map(|token| (token, join::refusal(id, code))));
        effects.replies.extend(self.syncing.take().map(|token| (token, sync::refusal(code))));
    }
}

impl Classic {
    /// Roughly the bytes that its members take.
    pub fn memory_size(&self) -> usize {
        let subscribed =
            self.members.values().map(|member| member.memory_size() + member.assignment.len());
        (self.members.len() + self.pending.len()) * MEMBER_BYTES + subscribed.sum::<usize>()
    }

    /// A group with the state that its record holds.
    pub fn restored(
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        since: Option<Timestamp>,
        members: IndexMap<String, ClassicMember>,
    ) -> Self {
        let state = if members.is_empty() { ClassicState::Empty } else { ClassicState::Stable };
        Self {
            state,
            since,
            protocol_type,
            generation,
            protocol,
            leader,
            members,
            ..Self::default()
        }
    }

    /// Writes the record of a group that was just downgraded from the consumer protocol, and starts
    /// a rebalance.
    pub fn after_downgrade(mut self, id: &str, effects: &mut Effects<'_>) -> Self {
        self.protocol = self.select_protocol();
        effects.records.push((group_key(id), Some(format::group_value(&self))));
        self.rebalance(effects);
        self
    }

    /// Tells every member that waits for an answer to join again.
    pub fn interrupt(&mut self, effects: &mut Effects<'_>) {
        for (id, member) in &mut self.members {
            member.refuse(id, Code::RebalanceInProgress, effects);
        }
    }

    /// Whether the group has no members, and no pending ones.
    pub fn is_vacant(&self) -> bool {
        self.state == ClassicState::Empty && self.pending.is_empty()
    }

    /// The metadata of `member` for the group's protocol.
    pub fn metadata_of(&self, member: &ClassicMember) -> Bytes {
        let chosen = member.protocols.iter().find(|(name, _)| Some(name) == self.protocol.as_ref());
        chosen.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    /// The group's record, if it has changed since the last call.
    pub fn take_record(&mut self) -> Option<Vec<u8>> {
        std::mem::take(&mut self.unsaved).then(|| format::group_value(self))
    }

    /// The member that a request names. Fails if the member id and the instance id do not match.
    fn identify(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<&mut ClassicMember, Code> {
        let is_that_instance = |member: &ClassicMember| {
            instance_id.is_none() || member.instance_id.as_deref() == instance_id
        };
        if !self.members.get(id).is_some_and(is_that_instance) {
            // A member id that is given out during a rebalance is written only when the rebalance
            // ends. After a restart, the record may therefore be stale rather than the client, and
            // being fenced is fatal to a client.
            let holder = instance_id.and_then(|instance| self.id_of_instance(instance));
            let replaced = holder.is_some_and(|holder| !self.members[&holder].unconfirmed);
            return Err(if replaced { Code::FencedInstanceId } else { Code::UnknownMemberId });
        }
        self.members.get_mut(id).ok_or(Code::UnknownMemberId)
    }

    fn id_of_instance(&self, instance: &str) -> Option<String> {
        self.members
            .iter()
            .find(|(_, member)| member.instance_id.as_deref() == Some(instance))
            .map(|(id, _)| id.clone())
    }

    /// Renews the session of a member, if it is in the current generation.
    pub fn accept_heartbeat(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
        now: Timestamp,
    ) -> Result<(), Code> {
        let current = self.generation;
        let member = self.identify(id, instance_id)?;
        if generation != current {
            return Err(Code::IllegalGeneration);
        }
        member.renew_session(now);
        Ok(())
    }

    /// An administrator names a static member by its instance id alone.
    pub fn leave(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        if self.pending.remove(id).is_some() {
            return Ok(());
        }
        let id = instance_id
            .filter(|_| id.is_empty())
            .and_then(|instance| self.id_of_instance(instance))
            .unwrap_or(id.into());
        self.identify(&id, instance_id)?;
        self.drop_members(|other, _| other == id, effects);
        Ok(())
    }

    /// Does what time or the last request has made due.
    pub fn advance(&mut self, effects: &mut Effects<'_>) {
        let now = effects.now;
        self.pending.retain(|_, lapses| now < *lapses);
        let sync_is_over = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_gone = |member: &ClassicMember| {
            member.session_end().is_some_and(|end| end <= now) || (sync_is_over && member.owes_sync)
        };
        self.drop_members(|_, member| is_gone(member), effects);
        self.finish_joining(effects);
    }

    /// When `advance` will next have something to do, unless a request comes first.
    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let round = match self.state {
            ClassicState::Joining { earliest, latest } => {
                Some(if earliest > now { earliest } else { latest })
            }
            _ => self.sync_deadline,
        };
        self.members
            .values()
            .filter_map(ClassicMember::session_end)
            .chain(self.pending.values().copied())
            .chain(round)
            .min()
    }

    fn drop_members(
        &mut self,
        should_delete: impl Fn(&str, &ClassicMember) -> bool,
        effects: &mut Effects<'_>,
    ) {
        let dropped: Vec<_> =
            self.members.extract_if(.., |id, member| should_delete(id, member)).collect();
        if !dropped.is_empty() {
            self.rebalance(effects);
        }
        dropped
            .into_iter()
            .for_each(|(id, mut member)| member.refuse(&id, Code::UnknownMemberId, effects));
    }

    /// Starts a rebalance, unless the members are joining already.
    fn rebalance(&mut self, effects: &mut Effects<'_>) {
        let now = effects.now;
        let latest = now.plus(self.rebalance_timeout());
        let earliest = match self.state {
            ClassicState::Joining { .. } => return,
            ClassicState::Empty => now.plus(effects.config.initial_delay).min(latest),
            ClassicState::Syncing | ClassicState::Stable => now,
        };
        for member in self.members.values_mut() {
            if let Some(token) = member.syncing.take() {
                effects.replies.push((token, sync::refusal(Code::RebalanceInProgress)));
                member.renew_session(now);
            }
        }
        self.sync_deadline = None;
        self.enter(ClassicState::Joining { earliest, latest }, effects.date);
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    fn enter(&mut self, state: ClassicState, date: Timestamp) {
        (self.state, self.since) = (state, Some(date));
    }
}
