//! Taking each request of a member to its group, whichever protocol either of them speaks.

use chiplog_wire::Code;
use chiplog_wire::messages::*;

use super::classic::{State, join, sync};
use super::consumer::{self, Consumers};
use super::{Groups, Membership};
use crate::{Effects, Reply, Token};

/// Who sent a request.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "as in the request's header")]
pub struct Sender<'a> {
    pub version: i16,
    pub client_id: &'a str,
    pub host: &'a str,
    /// Whether it may know of the topic with this name.
    pub sees: &'a (dyn Fn(&str) -> bool + Sync),
}

/// A JoinGroup request, and who sent it.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the types say it")]
pub struct Joiner<'a> {
    pub request: &'a JoinGroupRequest,
    pub sender: Sender<'a>,
}

/// An error code, and a message for the client to show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal(pub Code, pub Option<String>);

impl Refusal {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        Self(code, Some(message.into()))
    }
}

impl From<Code> for Refusal {
    fn from(code: Code) -> Self {
        Self(code, None)
    }
}

impl Groups {
    /// JoinGroup. The reply comes for `token`, from this call or a later one.
    pub fn join(&mut self, joiner: Joiner<'_>, token: Token, effects: &mut Effects<'_>) {
        let (id, member) = (joiner.request.group_id.as_str(), joiner.request.member_id.as_str());
        let membership = match (id, member) {
            ("", _) => Err(Code::InvalidGroupId),
            (_, "") => self.find_or_create(id).map(|group| &mut group.membership),
            _ => self.membership(id),
        };
        let joined = membership.and_then(|membership| {
            if matches!(membership, Membership::Consumer(group) if group.members.is_empty()) {
                joiner.member().check(effects.config)?;
                membership.erase(id, effects);
            }
            match membership {
                Membership::Classic(group) => group.join(joiner, token, effects),
                Membership::Consumer(group) => {
                    group.join(joiner, effects).map(|reply| effects.replies.push((token, reply)))
                }
            }
        });
        effects.replies.extend(joined.err().map(|code| (token, join::refusal(member, code))));
        self.settle(id, effects);
    }

    /// SyncGroup. The reply comes for `token`, from this call or a later one.
    pub fn sync(&mut self, request: &SyncGroupRequest, token: Token, effects: &mut Effects<'_>) {
        let synced = self.membership(&request.group_id).and_then(|membership| match membership {
            Membership::Classic(group) => group.sync(request, token, effects),
            Membership::Consumer(group) => group
                .sync(request, effects)
                .map(|reply| effects.replies.push((token, Reply::Sync(reply)))),
        });
        effects.replies.extend(synced.err().map(|code| (token, sync::refusal(code))));
        self.settle(&request.group_id, effects);
    }

    /// Heartbeat.
    pub fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let (member, instance) = (&request.member_id, request.group_instance_id.as_deref());
        let must_join = match self.membership(&request.group_id)? {
            Membership::Classic(group) => {
                group.hear_from(member, instance, request.generation_id, effects.now)?;
                matches!(group.state, State::Joining { .. })
            }
            Membership::Consumer(group) => {
                let must_join =
                    group.hear_from(member, instance, request.generation_id, effects)?;
                if must_join {
                    self.settle(&request.group_id, effects);
                }
                must_join
            }
        };
        if must_join { Err(Code::RebalanceInProgress) } else { Ok(()) }
    }

    /// LeaveGroup, for members given by their id, their instance id, or both.
    pub fn leave(
        &mut self,
        id: &str,
        members: &[(&str, Option<&str>)],
        effects: &mut Effects<'_>,
    ) -> Result<Vec<Result<(), Code>>, Code> {
        let membership = self.membership(id)?;
        let leave = |&(member, instance): &(&str, Option<&str>)| match membership {
            Membership::Classic(group) => group.leave(member, instance, effects),
            Membership::Consumer(group) => group.leave(member, instance, effects),
        };
        let outcomes = members.iter().map(leave).collect();
        self.settle(id, effects);
        Ok(outcomes)
    }

    /// ConsumerGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.
    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        sender: Sender<'_>,
        effects: &mut Effects<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        consumer::check(request, sender, effects.config)?;
        let (id, written) = (request.group_id.as_str(), effects.records.len());
        let missing =
            || Refusal::new(Code::GroupIdNotFound, format!("there is no consumer group {id}"));
        let membership = match request.member_epoch {
            0 => &mut self.find_or_create(id)?.membership,
            _ => self.membership(id).map_err(|_| missing())?,
        };
        if let (Membership::Classic(classic), 0) = (&mut *membership, request.member_epoch) {
            let group = Consumers::upgraded(id, classic, effects)?;
            membership.erase(id, effects);
            group.save(effects);
            *membership = Membership::Consumer(group);
        }
        let Membership::Consumer(group) = membership else { return Err(missing()) };
        let response = group.heartbeat(request, sender, effects);
        if effects.records.len() > written {
            self.settle(id, effects);
        }
        response
    }

    /// The group that a member says it is in.
    fn membership(&mut self, id: &str) -> Result<&mut Membership, Code> {
        let unknown = if id.is_empty() { Code::InvalidGroupId } else { Code::UnknownMemberId };
        self.groups.get_mut(id).map(|group| &mut group.membership).ok_or(unknown)
    }
}
