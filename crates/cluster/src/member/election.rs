//! When this node may stand for election, whom it may vote for, and handing the controller over.
//!
//! openraft's timeouts are fixed, and it takes every voter's log to be all that the voter ever had.
//! What is here bears on when elections happen and who wins them, never on whether they are safe.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use chiplog_log::{Id, Timestamp};
use futures_util::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::VoteRequest;
use tokio::time::{Instant, sleep};

use super::{Node, Phase, Request};
use crate::Voter;
use crate::consensus::{LogId, Vote};
use crate::sabotage::{Rule, is_broken};

/// For so many sessions after its start, a node minds the logs of all voters.
const WARY_SESSIONS: u32 = 5;
/// Terms that come from the clock count the seconds since 2026, and leave room in Kafka's 32 bits.
const FIRST_TERM: Timestamp = Timestamp(1_767_225_600_000);
const LAST_TERM: u64 = 2_000_000_000;
/// How often a leader that resigns looks how far that has come.
const LOOK: Duration = Duration::from_millis(5);

/// The log that a candidate must have to get this node's vote.
///
/// A node that starts on an earlier state of its disk has lost entries, and cannot tell. With a voter
/// that had yet to get them, it would be a majority without them. So at first, it asks all voters.
#[derive(Clone, Copy, Default)]
pub(super) enum Bar {
    /// The voters have not had time to answer.
    #[default]
    Unknown,
    At(Option<LogId>),
}

impl Bar {
    pub fn is_met_by(self, last: Option<LogId>) -> bool {
        matches!(self, Self::At(bar) if last >= bar)
    }
}

impl Node {
    pub(super) async fn pace_elections(self: Arc<Self>) {
        let jitter = || f64::from(self.host.random().0[0]) / 256.0;
        let mut rounds = 2.0 + 2.0 * jitter();
        loop {
            // While openraft waits for the disk it hears no leader, and would then depose a good one.
            // A candidate's voters need as long again to answer.
            let is_rested = self.log.last_wait().elapsed() >= self.pace().round().mul_f64(rounds);
            let is_leaving =
                matches!(*self.phase.borrow(), Phase::Resigning(_) | Phase::Leaving(_));
            let may_stand = (is_rested || is_broken(Rule::AdaptToSlowDisks))
                && !is_leaving
                && self.bar.lock().is_met_by(self.log.last());
            if may_stand && !self.raft.runtime_config().is_elect_enabled() {
                rounds = 2.0 + 2.0 * jitter();
            }
            self.raft.runtime_config().elect(may_stand);
            if self.is_single() && self.is_leader() {
                return;
            }
            sleep(self.options.timing.session / 40).await;
        }
    }

    /// Keeps the [`Bar`] at the longest log of any voter, until this node has caught up.
    pub(super) async fn mind_other_logs(self: Arc<Self>) {
        let (began, timing) = (Instant::now(), self.options.timing);
        let is_wary = || {
            matches!(*self.phase.borrow(), Phase::Joining)
                && began.elapsed() < self.pace().stretch(WARY_SESSIONS * timing.session)
                && !is_broken(Rule::VerifyAfterCrash)
        };
        // A new voter has had nothing to lose.
        let may_have_lost = !self.is_single() && !self.log.is_empty();
        let mut has_leapt = is_broken(Rule::NeverReuseTerms);
        while may_have_lost && is_wary() {
            let others = self.started_voters().await.into_iter().filter(|voter| *voter != self.me);
            let ask = |voter: Voter| {
                self.network.call::<Option<LogId>>(
                    voter.node,
                    Request::LastEntry(voter),
                    timing.session / 4,
                )
            };
            let answers = join_all(others.map(ask)).await;
            let silent = answers.iter().filter(|answer| answer.is_err()).count();
            if silent == 0 || began.elapsed() > timing.session {
                let is_majority = 2 * silent <= answers.len();
                if silent > 0 && is_majority && !has_leapt && self.heard_leader.borrow().is_none() {
                    has_leapt = true;
                    self.leap_to_present().await;
                }
                *self.bar.lock() = Bar::At(answers.into_iter().flatten().max().flatten());
            }
            sleep(timing.beat() / 2).await;
        }
        *self.bar.lock() = Bar::At(None);
    }

    /// Moves to a term that the clock gives, before an election that a voter will miss. If that voter
    /// has entries which the others have lost, those then neither pass for new ones nor win against them.
    async fn leap_to_present(&self) {
        let seconds = self.host.time().since(FIRST_TERM).as_secs();
        let term = self.raft.metrics().borrow_watched().current_term;
        let term =
            seconds.clamp(term, term.max(LAST_TERM)) + u64::from(self.host.random().0[0] % 8);
        // A vote for nobody changes only the term.
        let nobody = Voter { node: self.me.node, directory: Id([0; 16]) };
        let _ = self.raft.vote(VoteRequest::new(Vote::new(term, nobody), self.log.last())).await;
    }

    /// Leaves the next election to the heir of a leader, for as long as the disks need for it.
    pub(super) fn stand_back(&self) {
        self.log.note_wait();
        self.raft.runtime_config().elect(false);
    }

    /// Has the live voter with the quickest disk take over, if this node leads the consensus.
    pub(super) async fn transfer_leadership(&self) {
        self.raft.runtime_config().elect(false);
        let (nodes, voters) = (self.metadata().nodes.clone(), self.voters());
        let progress = self.raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
        let heirs = progress.into_iter().filter(|(voter, _)| {
            *voter != self.me && voters.contains(voter) && nodes.is_live(voter.node)
        });
        // Among disks that are about as quick, the longest log wins.
        let beats = |voter: Voter| {
            let write_time = self.pace().of_follower(voter.node).unwrap_or(Duration::MAX);
            write_time.as_millis() / self.options.timing.beat().as_millis().max(1)
        };
        let best = heirs.max_by_key(|&(voter, matched)| (Reverse(beats(voter)), matched));
        let Some((heir, _)) = best else { return };
        let transferred = async {
            // An heir that lacks an entry would decline, and leave all without a leader.
            while !self.has_whole_log(heir) && self.is_leader() {
                sleep(LOOK).await;
            }
            self.raft.trigger().transfer_leader(heir).await.ok()?;
            while self.leader().is_none_or(|leader| leader == self.me) {
                sleep(LOOK).await;
            }
            Some(())
        };
        self.pace().within(self.options.timing.session, transferred).await;
    }

    fn has_whole_log(&self, voter: Voter) -> bool {
        let progress = self.raft.metrics().borrow_watched().replication.clone();
        progress.is_some_and(|all| all.get(&voter) == Some(&self.log.last()))
    }
}
