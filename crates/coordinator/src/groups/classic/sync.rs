//! SyncGroup, the second half of a rebalance: passing the leader's assignment on to each member.

use std::collections::HashMap;

use bytes::Bytes;
use chiplog_wire::messages::{SyncGroupRequest, SyncGroupResponse};
use chiplog_wire::{Code, StrBytes, text};

use super::{Classic, ClassicState};
use crate::groups::memory::MEMBER_BYTES;
use crate::{Effects, Reply, Token};

/// The most bytes of all assignments of a group, so that its record fits in a batch.
const MAX_ASSIGNMENT_BYTES: usize = 32 << 20;

pub(crate) fn refusal(code: Code) -> Reply {
    Reply::Sync(SyncGroupResponse::default().with_error_code(code.code()))
}

impl Classic {
    /// If this succeeds, `token` has been answered or will be.
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        token: Token,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let id = request.member_id.as_str();
        self.accept_heartbeat(
            id,
            request.group_instance_id.as_deref(),
            request.generation_id,
            effects.now,
        )?;
        let differs = |claimed: &Option<StrBytes>, actual: Option<&str>| {
            claimed.is_some() && claimed.as_deref() != actual
        };
        if differs(&request.protocol_type, Some(&self.protocol_type))
            || differs(&request.protocol_name, self.protocol.as_deref())
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        if let ClassicState::Joining { .. } = self.state {
            return Err(Code::RebalanceInProgress);
        }
        if self.state == ClassicState::Syncing && self.leader.as_deref() == Some(id) {
            self.assign(request, effects)?;
        }
        let member = self.identify(id, None)?;
        member.refuse(id, Code::RebalanceInProgress, effects);
        (member.syncing, member.owes_sync) = (Some(token), false);

        if self.state == ClassicState::Stable {
            let (protocol_type, protocol) =
                (Some(text(&self.protocol_type)), self.protocol.as_ref().map(text));
            let response = SyncGroupResponse::default()
                .with_protocol_type(protocol_type)
                .with_protocol_name(protocol);
            for member in self.members.values_mut() {
                let Some(token) = member.syncing.take() else { continue };
                member.renew_session(effects.now);
                effects.replies.push((
                    token,
                    Reply::Sync(response.clone().with_assignment(member.assignment.clone())),
                ));
            }
        }
        Ok(())
    }

    fn assign(
        &mut self,
        request: &SyncGroupRequest,
        effects: &mut Effects<'_>,
    ) -> Result<(), Code> {
        let bytes = request.assignments.iter().map(|given| given.assignment.len()).sum();
        if bytes > MAX_ASSIGNMENT_BYTES {
            return Err(Code::InvalidRequest);
        }
        effects.check_growth(self.members.len() * MEMBER_BYTES, bytes)?;
        let given: HashMap<_, _> = request
            .assignments
            .iter()
            .map(|given| (given.member_id.as_str(), &given.assignment))
            .collect();
        for (id, member) in &mut self.members {
            member.assignment = given
                .get(id.as_str())
                .map(|bytes| Bytes::copy_from_slice(bytes))
                .unwrap_or_default();
        }
        self.unsaved = true;
        self.enter(ClassicState::Stable, effects.date);
        Ok(())
    }
}
