//! Membership by the classic protocol, in which one member assigns the work for all.
//!
//! ```text
//! Empty ──join──▶ Joining ──all have joined──▶ Syncing ──the leader assigns──▶ Stable
//!   ▲               │  ▲                          │                              │
//!   └──none is left─┘  └───────── a member comes, goes or changes ───────────────┘
//! ```
//!
//! What members say of themselves and are assigned is opaque: not only consumers form groups.

pub(crate) mod join;
pub(crate) mod sync;

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use chiplog_record::Timestamp;
use chiplog_wire::Code;
use indexmap::IndexMap;

use super::format;
use crate::{Effects, Token};

#[derive(Debug, Default)]
pub(crate) struct Classic {
    pub state: State,
    /// When the state last changed.
    pub since: Option<Timestamp>,
    /// Empty if the group has only ever been used to store offsets.
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    /// In the order in which they came.
    pub members: IndexMap<String, Member>,
    /// Ids that have been given out and not yet used to join, each with the time that it lapses.
    invited: HashMap<String, Timestamp>,
    /// When members that have not asked for this generation's assignment are dropped.
    sync_deadline: Option<Timestamp>,
    /// Whether the group's record is out of date. Only settled states are written.
    unsaved: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum State {
    #[default]
    Empty,
    /// The round ends when all have joined, but no sooner than `earliest` and no later than `latest`.
    Joining {
        earliest: Timestamp,
        latest: Timestamp,
    },
    Syncing,
    Stable,
}

#[derive(Debug, Default)]
pub(crate) struct Member {
    /// A static member's own name, which outlives its process.
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    /// What it can do, best first, with what it says of itself for each.
    pub protocols: Vec<(String, Bytes)>,
    pub assignment: Bytes,
    /// When its session ends. It does not while one of its requests waits.
    pub deadline: Timestamp,
    pub joining: Option<Token>,
    pub syncing: Option<Token>,
    pub owes_sync: bool,
    /// It was loaded from the group's record, and has not been heard from since.
    pub unconfirmed: bool,
}

impl Member {
    fn hear(&mut self, now: Timestamp) {
        (self.deadline, self.unconfirmed) = (now.plus(self.session_timeout), false);
    }

    fn session_end(&self) -> Option<Timestamp> {
        (self.joining.is_none() && self.syncing.is_none()).then_some(self.deadline)
    }

    /// Answers whatever it waits for with `code`.
    fn refuse(&mut self, id: &str, code: Code, effects: &mut Effects<'_>) {
        effects.replies.extend(self.joining.take().map(|token| (token, join::refusal(id, code))));
        effects.replies.extend(self.syncing.take().map(|token| (token, sync::refusal(code))));
    }
}

impl Classic {
    /// Roughly the bytes that its members take.
    pub fn weight(&self) -> usize {
        let said = self.members.values().map(|member| member.weight() + member.assignment.len());
        (self.members.len() + self.invited.len()) * super::MEMBER_BYTES + said.sum::<usize>()
    }

    /// The group as its record has it.
    pub fn restored(
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        since: Option<Timestamp>,
        members: IndexMap<String, Member>,
    ) -> Self {
        let state = if members.is_empty() { State::Empty } else { State::Stable };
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

    /// Makes a group that was a consumer group the classic group `id`, which assigns anew.
    pub fn taking_over(mut self, id: &str, effects: &mut Effects<'_>) -> Self {
        self.protocol = self.vote();
        effects.records.push((format::group_key(id), Some(format::group_value(&self))));
        self.rebalance(effects);
        self
    }

    /// Tells every member that waits for an answer to join again.
    pub fn interrupt(&mut self, effects: &mut Effects<'_>) {
        for (id, member) in &mut self.members {
            member.refuse(id, Code::RebalanceInProgress, effects);
        }
    }

    /// Whether it has no members and expects none.
    pub fn is_deserted(&self) -> bool {
        self.state == State::Empty && self.invited.is_empty()
    }

    /// What `member` says of itself for the protocol that was chosen.
    pub fn metadata_of(&self, member: &Member) -> Bytes {
        let chosen = member.protocols.iter().find(|(name, _)| Some(name) == self.protocol.as_ref());
        chosen.map(|(_, metadata)| metadata.clone()).unwrap_or_default()
    }

    /// The group's record, if it has changed since the last call.
    pub fn take_record(&mut self) -> Option<Vec<u8>> {
        std::mem::take(&mut self.unsaved).then(|| format::group_value(self))
    }

    /// The member that a request speaks for, if it is who it says.
    fn identify(&mut self, id: &str, instance_id: Option<&str>) -> Result<&mut Member, Code> {
        let is_that_instance =
            |member: &Member| instance_id.is_none() || member.instance_id.as_deref() == instance_id;
        if !self.members.get(id).is_some_and(is_that_instance) {
            // An id that is given out during a rebalance is not written until it ends. So after a
            // restart it may be the record that is stale, and being fenced is fatal to a client.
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

    /// Takes a sign of life from a member of this generation.
    pub fn hear_from(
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
        member.hear(now);
        Ok(())
    }

    /// An administrator names a static member by its instance id alone.
    pub fn leave(
        &mut self,
        id: &str,
        instance_id: Option<&str>,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        if self.invited.remove(id).is_some() {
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
        self.invited.retain(|_, lapses| now < *lapses);
        let sync_is_over = self.sync_deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_gone = |member: &Member| {
            member.session_end().is_some_and(|end| end <= now) || (sync_is_over && member.owes_sync)
        };
        self.drop_members(|_, member| is_gone(member), effects);
        self.finish_joining(effects);
    }

    /// When `advance` will next have something to do, unless a request comes first.
    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let round = match self.state {
            State::Joining { earliest, latest } => {
                Some(if earliest > now { earliest } else { latest })
            }
            _ => self.sync_deadline,
        };
        self.members
            .values()
            .filter_map(Member::session_end)
            .chain(self.invited.values().copied())
            .chain(round)
            .min()
    }

    fn drop_members(&mut self, doomed: impl Fn(&str, &Member) -> bool, effects: &mut Effects<'_>) {
        let dropped: Vec<_> =
            self.members.extract_if(.., |id, member| doomed(id, member)).collect();
        if !dropped.is_empty() {
            self.rebalance(effects);
        }
        dropped
            .into_iter()
            .for_each(|(id, mut member)| member.refuse(&id, Code::UnknownMemberId, effects));
    }

    /// Starts a round of joining, unless one is under way.
    fn rebalance(&mut self, effects: &mut Effects<'_>) {
        let now = effects.now;
        let latest = now.plus(self.rebalance_timeout());
        let earliest = match self.state {
            State::Joining { .. } => return,
            State::Empty => now.plus(effects.config.initial_delay).min(latest),
            State::Syncing | State::Stable => now,
        };
        for member in self.members.values_mut() {
            if let Some(token) = member.syncing.take() {
                effects.replies.push((token, sync::refusal(Code::RebalanceInProgress)));
                member.hear(now);
            }
        }
        self.sync_deadline = None;
        self.enter(State::Joining { earliest, latest }, effects.date);
    }

    fn rebalance_timeout(&self) -> Duration {
        self.members.values().map(|member| member.rebalance_timeout).max().unwrap_or_default()
    }

    fn enter(&mut self, state: State, date: Timestamp) {
        (self.state, self.since) = (state, Some(date));
    }
}
