//! A run of a node as the cluster sees it: registering, beating, and leaving.

use std::sync::Arc;
use std::time::Duration;

use chiplog_log::Timestamp;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, timeout_at};

use super::formation::Waiting;
use super::lease::Answers;
use super::reports::{Beat, Echo};
use super::{Error, Node, Phase, Request};
use crate::peers::Peers;
use crate::sabotage::{Rule, is_broken};
use crate::{Command, Refusal, Registration, Run, Standing};

impl Phase {
    fn is_over(&self) -> bool {
        matches!(self, Self::Leaving(_) | Self::Failed(_))
    }

    pub(super) fn run(&self) -> Option<Run> {
        match *self {
            Self::Registered(run) | Self::Serving(run) | Self::Resigning(run) => Some(run),
            Self::Leaving(run) => run,
            Self::Joining | Self::Failed(_) => None,
        }
    }
}

impl Node {
    pub(super) async fn hold_session(self: Arc<Self>) {
        let mut trouble = self.log.trouble.clone();
        let started = tokio::select! {
            started = self.begin() => started,
            Ok(trouble) = trouble.wait_for(Option::is_some) => {
                Err(trouble.clone().map_or(Error::Stopped, Error::Storage))
            }
            Err(fatal) = self.consensus_fails() => Err(fatal),
        };
        match started {
            Ok(run) => {
                let report = async {
                    self.consensus_fails()
                        .await
                        .inspect_err(|error| tracing::error!("{error}; restart this node"))
                };
                let _ = tokio::join!(self.beat(run), report);
            }
            Err(error) => _ = self.phase.send_replace(Phase::Failed(error)),
        }
    }

    async fn consensus_fails(&self) -> Result<(), Error> {
        let mut metrics = self.raft.metrics();
        loop {
            let state = metrics.borrow_watched().running_state.clone();
            state.map_err(|fatal| Error::CannotJoin(fatal.to_string()))?;
            metrics.changed().await.or(Err(Error::Stopped))?;
        }
    }

    async fn begin(self: &Arc<Self>) -> Result<Run, Error> {
        self.join().await?;
        let stopped = self.log.stopped_run().filter(|_| self.store.was_closed_cleanly());
        let (run, was_clean) = self.register(stopped).await?;
        if was_clean && self.progress.borrow().has_lost {
            return self.register(None).await.map(|(run, _)| run);
        }
        Ok(run)
    }

    /// Tells the cluster what this node may have lost since the run that `stopped`, before any
    /// directory is made again. Returns once the broker has opened its logs.
    async fn register(self: &Arc<Self>, stopped: Option<Run>) -> Result<(Run, bool), Error> {
        let run = Run(u128::from_be_bytes(self.host.random().0) as u64);
        let (mut waiting, options) = (Waiting::new(), &self.options);
        loop {
            let registered = async {
                let Echo { index, slowest, .. } = self.insist(|| self.beat_for(None)).await?;
                self.pace().hear_controller(slowest);
                let applied = self.pace().within(options.timing.lease(), self.apply(index));
                applied.await.ok_or(Error::NoQuorum)?;
                let metadata = self.metadata();
                let replaces = metadata.nodes.run_of(self.me.node);
                let was_clean = stopped.is_some() && stopped == replaces;
                let has_same_disk = self.log.note_run(run, replaces);
                if !self.is_single() {
                    self.log.save().await.or(Err(Error::Stopped))?;
                }
                let registration = Registration {
                    node: self.me.node,
                    run,
                    replaces,
                    was_clean,
                    has_same_disk,
                    missing: metadata.missing(
                        self.me.node,
                        &self.store.log_names(),
                        options.dormant_topics,
                    ),
                    endpoints: options.endpoints.clone(),
                    listed: options.listed.clone(),
                    caches: options.caches,
                    defaults: options.defaults.clone(),
                    version: self.host.version(),
                };
                let (index, mut outcomes) =
                    self.propose(vec![Command::Register(Box::new(registration))]).await?;
                outcomes.pop().transpose()?;
                Ok((index, was_clean))
            };
            match registered.await {
                Ok((index, was_clean)) => {
                    self.apply(index).await;
                    self.enter();
                    self.phase.send_replace(Phase::Registered(run));
                    self.settle(index).await;
                    return Ok((run, was_clean));
                }
                Err(Error::NoQuorum | Error::Refused(Refusal::Stale)) => {
                    let reason = "waiting for a majority of the nodes".into();
                    waiting.pause(reason, options.timing.beat()).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn beat_for(&self, run: Option<Run>) -> Request {
        Request::Beat(Beat { run, time: self.host.time().0 })
    }

    /// Each answer renews the lease from when it was asked for, once the broker has followed all
    /// that was committed by then. A single broker stops beating as soon as it is live.
    async fn beat(self: &Arc<Self>, run: Run) {
        let (timing, me) = (self.options.timing, self.me.node);
        let (mut answers, mut progress) = (Answers::default(), self.progress.subscribe());
        let (mut is_first, mut was_held) = (true, true);
        let mut controller = (self.leader(), Instant::now());
        while !self.phase.borrow().is_over() {
            let asked = Instant::now();
            if controller.0 != self.leader() {
                controller = (self.leader(), asked);
            }
            // A lease that ran out during a slow election is no fault of this node's.
            let is_ready = self.lease.holds()
                || asked < controller.1 + self.pace().stretch(timing.session / 2);
            let next = asked + timing.beat();
            let request = self.beat_for(Some(run).filter(|_| is_ready || is_first));
            if let Ok((controller, Echo { index, slowest, time })) =
                self.ask_controller(request, timing.session / 2).await
            {
                *self.last_answer.lock() = Some((controller, asked));
                answers.add(asked, index);
                is_first = false;
                self.pace().hear_controller(slowest);
                self.tell_time(time.map(Timestamp));
                let _ = timeout_at(next, progress.wait_for(|p| p.followed >= index)).await;
            }
            if !self.is_single() {
                self.vitals.lock().note_disk(self.store.dir(), self.pace().own());
            }
            let (followed, nodes) = (progress.borrow().followed, self.metadata().nodes.clone());
            for (&id, node) in &nodes.0 {
                // One that is away may have moved, and have said so.
                let note = if nodes.is_live(id) { Peers::learn } else { Peers::suggest };
                note(&self.network.peers, id, &node.peer);
            }
            if nodes.run_of(me) != Some(run) {
                self.lease.renew(Some(asked));
                return tracing::error!("node {me} was removed or replaced, and serves nothing");
            }
            // Following may wait for a round of the consensus, and then for a few logs to open.
            let grace = 2 * self.pace().stretch(Duration::ZERO);
            // It must outlast an election on slow disks too, but only an answer brings it back.
            let span = match self.lease.holds() {
                true => self.pace().stretch(timing.lease()),
                false => timing.lease(),
            };
            if let Some(end) = answers.lease_end(followed, span, grace)
                && !self.phase.borrow().is_over()
            {
                self.lease.renew((!self.is_single()).then_some(end));
            }

            if matches!(*self.phase.borrow(), Phase::Registered(_)) {
                let _ = timeout_at(next, self.go_live(run)).await;
                continue;
            }
            match (std::mem::replace(&mut was_held, self.lease.holds()), was_held) {
                _ if self.is_single() => return,
                (true, false) => {
                    tracing::error!("no controller answers, so this node stops serving")
                }
                (false, true) => tracing::info!("a controller answers, and this node serves again"),
                _ => {}
            }
            let _ = timeout_at(next, self.controller_is_not(controller.0)).await;
        }
    }

    /// The store of a node that is alone minds its own clock.
    fn tell_time(&self, majority: Option<Timestamp>) {
        let own = self.host.time();
        if self.metadata().nodes.0.len() > 1 {
            self.vitals.lock().note_clock(own, majority);
            let is_trusted = is_broken(Rule::JudgeAgeByMajority);
            self.store.agree_on_time(if is_trusted { Some(own) } else { majority });
        }
    }

    async fn go_live(&self, run: Run) {
        let mut applied = self.applied.clone();
        let live = applied.wait_for(|applied| applied.metadata.nodes.is_live(self.me.node)).await;
        let index = live.map_or(u64::MAX, |applied| applied.index);
        self.settle(index).await;
        if !self.lease.holds() {
            return std::future::pending().await;
        }
        self.phase.send_if_modified(|phase| {
            let is_due = matches!(phase, Phase::Registered(_));
            is_due.then(|| *phase = Phase::Serving(run)).is_some()
        });
    }

    /// Whether another node is there to take over.
    fn has_heirs(&self) -> bool {
        let nodes = self.metadata().nodes.clone();
        self.lease.holds()
            && nodes.0.keys().any(|&node| node != self.me.node && nodes.is_live(node))
    }

    /// The controller goes last. The metadata cannot change while it moves, which takes long on slow disks.
    pub(super) async fn leave(self: &Arc<Self>) {
        let run = self.phase.borrow().run();
        if let Some(run) = run.filter(|_| self.has_heirs()) {
            let stop = async {
                let stand = Command::Stand { node: self.me.node, run, standing: Standing::Stopped };
                let Ok((index, _)) = self.propose(vec![stand]).await else { return };
                tokio::join!(self.settle(index), self.have_others_settle(index));
            };
            if self.pace().within(self.options.timing.session, stop).await.is_none() {
                tracing::warn!("no majority of the nodes answers, so nothing is handed over");
            } else if self.is_leader() {
                self.phase.send_replace(Phase::Resigning(run));
                self.transfer_leadership().await;
            }
        }
        self.phase.send_replace(Phase::Leaving(run));
    }
}
