//! The requests about membership. Each goes to its group, whichever protocol the group and the
//! member use.

use chiplog_wire::Code;
use chiplog_wire::messages::*;

use super::classic::{ClassicState, join, sync};
use super::consumer::{self, Consumers};
use super::{Groups, Joiner, Membership, Sender};
use crate::GroupRefusal;
use crate::{Effects, Reply, Token};

impl Groups {
    /// JoinGroup. The reply comes for `token`, from this call or a later one.
    pub fn join(&mut self, joiner: Joiner<'_>, token: Token, effects: &mut Effects<'_>) {
        let (id, member) = (joiner.request.group_id.as_str(), joiner.request.member_id.as_str());
        let membership = match (id, member) {
            ("", _) => Err(Code::InvalidGroupId),
            _ if self.shares.contains_key(id) => Err(Code::InconsistentGroupProtocol),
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
        self.advance_group(id, effects);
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
        self.advance_group(&request.group_id, effects);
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
                group.accept_heartbeat(member, instance, request.generation_id, effects.now)?;
                matches!(group.state, ClassicState::Joining { .. })
            }
            Membership::Consumer(group) => {
                let must_join =
                    group.classic_heartbeat(member, instance, request.generation_id, effects)?;
                if must_join {
                    self.advance_group(&request.group_id, effects);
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
        self.advance_group(id, effects);
        Ok(outcomes)
    }

    /// ConsumerGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.
    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        sender: Sender<'_>,
        effects: &mut Effects<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, GroupRefusal> {
        consumer::check(request, sender, effects.config)?;
        let (id, written) = (request.group_id.as_str(), effects.records.len());
        let missing =
            || GroupRefusal::new(Code::GroupIdNotFound, format!("there is no consumer group {id}"));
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
            self.advance_group(id, effects);
        }
        response
    }

    /// The group that a member says it is in.
    fn membership(&mut self, id: &str) -> Result<&mut Membership, Code> {
        let unknown = if id.is_empty() { Code::InvalidGroupId } else { Code::UnknownMemberId };
        self.groups.get_mut(id).map(|group| &mut group.membership).ok_or(unknown)
    }
}
