//! When this node may stand for election, whom it may vote for, and handing the controller over.
//!
//! openraft's timeouts are fixed, and it assumes that no voter ever loses entries. This module
//! makes up for both. It affects when elections happen and who wins them, but never their safety.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::VoteRequest;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::context::MemberContext;
use super::phase::Phase;
use crate::Voter;
use crate::consensus::{ConsensusView, LogId, LogStore, Raft, Vote};
use crate::host::Host;
use crate::rpc::{ControlClient, ControlRequest};
use crate::sabotage::{SafetyRule, is_broken};

/// For at most this many sessions after its start, a node checks candidates against all voters'
/// logs.
const STARTUP_SESSIONS: u32 = 5;
/// A term that comes from the clock is the number of seconds since this time, the start of 2026.
const FIRST_TERM: Timestamp = Timestamp(1_767_225_600_000);
/// The clock gives no later term than this, which leaves room in Kafka's 32 bits.
const LAST_TERM: u64 = 2_000_000_000;
/// How often a resigning leader checks whether the transfer is done.
const TRANSFER_POLL: Duration = Duration::from_millis(5);

/// Enables and disables this node's candidacy, and limits its votes.
pub(super) struct ElectionPacer {
    context: MemberContext,
    raft: Raft,
    view: ConsensusView,
    log: LogStore,
    host: Arc<dyn Host>,
    phase: watch::Receiver<Phase>,
    required_log: Mutex<RequiredLog>,
}

/// The log that a candidate must have to get this node's vote.
///
/// A node that restarts on an older copy of its disk has lost entries, and cannot detect that.
/// Together with a voter that never got those entries, it would form a majority without them. So
/// after a start, a node requires the longest log of any voter.
#[derive(Clone, Copy)]
enum RequiredLog {
    /// The voters have not had time to answer, so no candidate qualifies.
    Unknown,
    AtLeast(Option<LogId>),
}

impl ElectionPacer {
    pub fn new(
        context: MemberContext,
        raft: Raft,
        view: ConsensusView,
        log: LogStore,
        host: Arc<dyn Host>,
        phase: watch::Receiver<Phase>,
    ) -> Self {
        Self {
            context,
            raft,
            view,
            log,
            host,
            phase,
            required_log: Mutex::new(RequiredLog::Unknown),
        }
    }

    /// Whether a candidate whose log ends with `last` may get this node's vote.
    pub fn may_vote_for(&self, last: Option<LogId>) -> bool {
        matches!(*self.required_log.lock(), RequiredLog::AtLeast(required) if last >= required)
    }

    /// Lets openraft start elections only while this node is fit to be a candidate.
    pub async fn pace_candidacy(self: Arc<Self>) {
        let MemberContext { pace, timing, is_single, .. } = &self.context;
        let random_rounds = || 2.0 + 2.0 * f64::from(self.host.random().0[0]) / 256.0;
        let mut rounds = random_rounds();
        loop {
            // While openraft waits for the disk it misses the leader's heartbeats, and would then
            // depose a healthy leader. The voters also need about as long to answer a candidate.
            let last_wait = self.log.last_wait();
            let has_listened = last_wait.elapsed() >= pace.round().mul_f64(rounds);
            let is_stopping =
                matches!(*self.phase.borrow(), Phase::Resigning(_) | Phase::ShuttingDown(_));
            let may_stand = (has_listened || is_broken(SafetyRule::AdaptToSlowDisks))
                && !is_stopping
                && self.may_vote_for(self.log.last());
            if may_stand != self.raft.runtime_config().is_elect_enabled() {
                self.raft.runtime_config().elect(may_stand);
                rounds = if may_stand { random_rounds() } else { rounds };
            }
            if *is_single && self.view.is_leader() {
                return;
            }
            let is_steady = may_stand && matches!(*self.phase.borrow(), Phase::Serving(_));
            if is_steady {
                let mut phase = self.phase.clone();
                tokio::select! {
                    biased;
                    () = self.log.await_wait_after(last_wait) => {}
                    _ = phase.wait_for(|phase| !matches!(phase, Phase::Serving(_))) => {}
                }
            }
            sleep(timing.session / 40).await;
        }
    }

    /// Keeps the [`RequiredLog`] at the longest log of any voter, until this node has registered.
    pub async fn require_longest_log(self: Arc<Self>, client: ControlClient) {
        let (began, MemberContext { me, pace, timing, is_single }) =
            (Instant::now(), &self.context);
        let is_starting = || {
            matches!(*self.phase.borrow(), Phase::Joining)
                && began.elapsed() < pace.stretch(STARTUP_SESSIONS * timing.session)
                && !is_broken(SafetyRule::VerifyAfterCrash)
        };
        // A new voter has no entries that it could have lost.
        let may_have_lost = !is_single && !self.log.is_empty();
        let mut has_skipped_terms = is_broken(SafetyRule::NeverReuseTerms);
        while may_have_lost && is_starting() {
            let others = self.view.loaded_voters().await.into_iter().filter(|voter| voter != me);
            let ask = |voter: Voter| {
                let request = ControlRequest::LastEntry(voter);
                client.call::<Option<LogId>>(voter.node, request, timing.session / 4)
            };
            let answers = join_all(others.map(ask)).await;
            let silent = answers.iter().filter(|answer| answer.is_err()).count();
            if silent == 0 || began.elapsed() > timing.session {
                let is_majority = 2 * silent <= answers.len();
                if silent > 0
                    && is_majority
                    && !has_skipped_terms
                    && !self.view.has_observed_leader()
                {
                    has_skipped_terms = true;
                    self.skip_terms().await;
                }
                let longest = answers.into_iter().flatten().max().flatten();
                *self.required_log.lock() = RequiredLog::AtLeast(longest);
            }
            sleep(timing.retry_interval() / 2).await;
        }
        *self.required_log.lock() = RequiredLog::AtLeast(None);
    }

    /// Moves to a term that comes from the clock, before an election that some voter will miss. That
    /// voter may have entries which the others have lost. With the later term, such entries can neither
    /// pass for new ones nor win against them.
    async fn skip_terms(&self) {
        let seconds = self.host.time().since(FIRST_TERM).as_secs();
        let term = self.raft.metrics().borrow_watched().current_term;
        let term =
            seconds.clamp(term, term.max(LAST_TERM)) + u64::from(self.host.random().0[0] % 8);
        // A vote for a voter that does not exist changes only the term.
        let nobody = Voter { node: self.context.me.node, directory: Id([0; 16]) };
        let _ = self.raft.vote(VoteRequest::new(Vote::new(term, nobody), self.log.last())).await;
    }

    /// Does not stand for a few rounds, so that a resigning leader's successor can win its
    /// election.
    pub fn yield_to_successor(&self) {
        self.log.restart_wait_clock();
        self.raft.runtime_config().elect(false);
    }

    /// On the leader: transfers the leadership to the unfenced voter with the fastest disk.
    pub async fn transfer_leadership(&self) {
        let MemberContext { me, pace, timing, .. } = &self.context;
        self.raft.runtime_config().elect(false);
        let Some(successor) = self.choose_successor() else { return };
        let transferred = async {
            // A successor that lacks an entry would decline, and leave the cluster without a
            // leader.
            while !self.has_whole_log(successor) && self.view.is_leader() {
                sleep(TRANSFER_POLL).await;
            }
            self.raft.trigger().transfer_leader(successor).await.ok()?;
            while self.view.leader().is_none_or(|leader| leader == *me) {
                sleep(TRANSFER_POLL).await;
            }
            Some(())
        };
        pace.within(timing.session, transferred).await;
    }

    fn choose_successor(&self) -> Option<Voter> {
        let MemberContext { me, pace, timing, .. } = &self.context;
        let (metadata, voters) = (self.view.metadata(), self.view.voters());
        let progress = self.raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
        let candidates = progress.into_iter().filter(|(voter, _)| {
            voter != me && voters.contains(voter) && metadata.nodes.is_unfenced(voter.node)
        });
        // Write times are compared in whole retry intervals. Among equals, the longest log
        // wins.
        let slowness = |voter: Voter| {
            let write_time = pace.follower_write_time(voter.node).unwrap_or(Duration::MAX);
            write_time.as_millis() / timing.retry_interval().as_millis().max(1)
        };
        let best = candidates.max_by_key(|&(voter, matched)| (Reverse(slowness(voter)), matched));
        best.map(|(voter, _)| voter)
    }

    fn has_whole_log(&self, voter: Voter) -> bool {
        let progress = self.raft.metrics().borrow_watched().replication.clone();
        progress.is_some_and(|all| all.get(&voter) == Some(&self.log.last()))
    }
}
