//! One shard in the broker: taking turns on it, holding answers back until its records are safe,
//! and running its timers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chiplog_coordinator::{Effects, Reply, Token};
use chiplog_log::internal::PartitionError;
use chiplog_log::internal::{End, LeaderEpoch, PartitionLog};
use chiplog_log::{Ends, Error};
use chiplog_wire::Code;
use tokio::sync::{Mutex, Notify, oneshot};
use tokio::time::{sleep, timeout};

use super::context::{ShardContext, ShardKind};
use super::storage::{self, COMMIT_TIMEOUT};
use crate::metadata::PartitionSnapshot;
use crate::node::Duty;

/// A tick whose records could not be written is tried again, less and less often.
const RETRIES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));

pub(crate) struct ShardSlot<S> {
    pub index: i32,
    context: Arc<ShardContext>,
    /// `None` before it is loaded, after its records could not be written, and on other nodes.
    loaded: Mutex<Option<LoadedShard<S>>>,
    /// The shard's next deadline has changed.
    rescheduled: Notify,
    /// It has decided a transaction.
    pub(super) decided: Notify,
    /// Markers that it waited for have been written.
    pub(super) marked: Notify,
}

struct LoadedShard<S> {
    shard: S,
    /// In another epoch, another node may have written.
    epoch: LeaderEpoch,
    tokens: u64,
    waiting: HashMap<Token, oneshot::Sender<(Reply, CommitGate)>>,
}

/// What must be committed before an answer may leave: all that the shard's log held when it was
/// given. Even one that only reads waits for it, so that no client sees what a crash could take back.
#[derive(Clone)]
pub(crate) struct CommitGate(Option<(PartitionLog, Ends, Duration)>);

impl CommitGate {
    pub async fn pass<T>(self, answer: T) -> Result<T, Code> {
        let Some((log, ends, limit)) = self.0 else { return Ok(answer) };
        let commit = log.reach(End::HighWatermark, ends.end);
        if log.was_truncated_since(ends) {
            return Err(Code::NotCoordinator);
        }
        let limit = if log.config().internal.replicated { limit } else { Duration::MAX };
        match timeout(limit, commit).await {
            Ok(Ok(())) => Ok(answer),
            Ok(Err(
                Error::Partition(PartitionError::NotLeader(_))
                | Error::Partition(PartitionError::Truncated(_)),
            )) => Err(Code::NotCoordinator),
            Ok(Err(_)) | Err(_) => Err(Code::CoordinatorNotAvailable),
        }
    }
}

/// A reply that may have to wait for the rest of the group.
pub(crate) struct Parked(oneshot::Receiver<(Reply, CommitGate)>);

impl Parked {
    pub async fn reply(self) -> Result<Reply, Code> {
        let (reply, gate) = self.0.await.or(Err(Code::NotCoordinator))?;
        gate.pass(reply).await
    }
}

impl<S: ShardKind> ShardSlot<S> {
    pub(super) fn start(context: Arc<ShardContext>, index: i32) -> Arc<Self> {
        let (loaded, rescheduled, decided, marked) = Default::default();
        let slot = Arc::new(Self { index, context, loaded, rescheduled, decided, marked });
        tokio::spawn(slot.clone().run_timers());
        slot
    }

    /// The partition that stores the shard, if this node leads it and can write to it.
    pub fn partition(&self) -> Result<Arc<PartitionSnapshot>, Code> {
        let topics = self.context.metadata.load();
        let partition = topics.partition(S::TOPIC, self.index).or(Err(Code::NotCoordinator))?;
        partition.check_leadership(Duty::Serve).or(Err(Code::NotCoordinator))?;
        partition.has_min_isr.then(|| partition.clone()).ok_or(Code::CoordinatorNotAvailable)
    }

    /// Whether the metadata gives the shard to this node. If so, [`Code::NotCoordinator`] may come
    /// from a lapsed lease, whose renewal changes no metadata and so wakes no task that waits.
    pub(super) fn is_assigned(&self) -> bool {
        let topics = self.context.metadata.load();
        topics.partition(S::TOPIC, self.index).is_ok_and(|p| p.local_leader.is_some())
    }

    /// Makes a call on the shard, and returns its answer once that may be sent.
    pub async fn call<T>(
        &self,
        call: impl FnOnce(&mut S, &mut Effects<'_>) -> T,
    ) -> Result<T, Code> {
        let (answer, gate) = self.run(call).await?;
        gate.pass(answer).await
    }

    /// Makes a call on the shard and appends its records, but does not wait for their commit.
    pub async fn run<T>(
        &self,
        call: impl FnOnce(&mut S, &mut Effects<'_>) -> T,
    ) -> Result<(T, CommitGate), Code> {
        self.take_turn(|loaded, effects| call(&mut loaded.shard, effects)).await
    }

    /// Makes a call whose reply comes for a token.
    pub async fn park(
        &self,
        call: impl FnOnce(&mut S, Token, &mut Effects<'_>),
    ) -> Result<Parked, Code> {
        let (sender, receiver) = oneshot::channel();
        let park = |loaded: &mut LoadedShard<S>, effects: &mut Effects<'_>| {
            loaded.tokens += 1;
            loaded.waiting.insert(Token(loaded.tokens), sender);
            call(&mut loaded.shard, Token(loaded.tokens), effects);
        };
        self.take_turn(park).await.map(|_| Parked(receiver))
    }

    async fn take_turn<T>(
        &self,
        call: impl FnOnce(&mut LoadedShard<S>, &mut Effects<'_>) -> T,
    ) -> Result<(T, CommitGate), Code> {
        let mut slot = self.loaded.lock().await;
        let mut pass = self.context.pass_gate::<S>().await;
        let (kept, partition) = (slot.take(), self.partition()?);
        // The shard is out of its slot while it is ahead of its log. So if the records cannot be
        // written, or this future is dropped, the next call loads it afresh.
        let mut loaded = match kept.filter(|kept| kept.epoch == partition.leader_epoch) {
            Some(loaded) => loaded,
            None => {
                drop(pass);
                let shard = storage::load(partition.clone(), self.context.now()).await;
                pass = self.context.pass_gate::<S>().await;
                let shard = shard.or(Err(Code::CoordinatorNotAvailable))?;
                let mut loaded = LoadedShard {
                    shard,
                    epoch: partition.leader_epoch,
                    tokens: 0,
                    waiting: HashMap::new(),
                };
                self.call_while_leading(&partition, &mut loaded, |loaded, effects| {
                    loaded.shard.resume(effects)
                })?;
                loaded
            }
        };
        let outcome = self.call_while_leading(&partition, &mut loaded, call)?;
        *slot = Some(loaded);
        drop(pass);
        Ok(outcome)
    }

    /// Makes one call, unless the shard has become another node's.
    fn call_while_leading<T>(
        &self,
        partition: &PartitionSnapshot,
        loaded: &mut LoadedShard<S>,
        call: impl FnOnce(&mut LoadedShard<S>, &mut Effects<'_>) -> T,
    ) -> Result<(T, CommitGate), Code> {
        let work = || self.call_and_append(partition, loaded, call);
        match partition.opened() {
            Some(Ok(replica)) => {
                replica.while_leading(partition.leader_epoch, work).ok_or(Code::NotCoordinator)?
            }
            _ => work(),
        }
    }

    /// Makes one call, and does what it leaves to do.
    fn call_and_append<T>(
        &self,
        partition: &PartitionSnapshot,
        loaded: &mut LoadedShard<S>,
        call: impl FnOnce(&mut LoadedShard<S>, &mut Effects<'_>) -> T,
    ) -> Result<(T, CommitGate), Code> {
        // Taken under the shard's lock, so that it knows every topic that the shard does.
        let topics = self.context.metadata.load();
        let mut effects = self.context.effects(&topics);
        let deadline = loaded.shard.next_deadline();
        let answer = call(loaded, &mut effects);
        let now = self.context.record_time();
        let appended = storage::append(partition, &effects.records, effects.writer, now);
        let log = appended.and_then(|()| partition.leader_log());
        let log = log.or(Err(Code::CoordinatorNotAvailable))?;
        let uncommitted =
            log.map(|log| (log, log.ends())).filter(|(_, ends)| ends.high_watermark < ends.end);
        let limit = self.context.controller.pace().stretch(COMMIT_TIMEOUT);
        let gate = CommitGate(uncommitted.map(|(log, ends)| (log.clone(), ends, limit)));
        for (token, reply) in effects.replies {
            if let Some(waiter) = loaded.waiting.remove(&token) {
                // Its client may have gone.
                let _ = waiter.send((reply, gate.clone()));
            }
        }
        if loaded.shard.next_deadline() != deadline {
            self.rescheduled.notify_one();
        }
        if effects.decided {
            self.decided.notify_one();
        }
        Ok((answer, gate))
    }

    /// Loads the shard, and from then on ticks it when it asks and has it expire things now and then.
    async fn run_timers(self: Arc<Self>) {
        let (mut next_expiry, mut retry) = (None, RETRIES.0);
        loop {
            let mut changes = self.context.metadata.changes();
            let (now, interval) =
                (self.context.now(), S::topic_settings(&self.context.settings).expiry_interval);
            let expires = next_expiry.take_if(|due| *due <= now).is_some();
            let expiry = *next_expiry.get_or_insert(now.plus(interval));
            let ticked = self.run(|shard, effects| {
                shard.tick(effects);
                if expires && let Some(age_time) = S::age_time(&self.context) {
                    effects.expire(shard, age_time);
                }
                shard.next_deadline()
            });
            let (deadline, next_retry) = match ticked.await {
                Ok((deadline, _)) => (deadline, RETRIES.0),
                Err(Code::NotCoordinator) if !self.is_assigned() => (None, RETRIES.0),
                Err(_) => (Some(now.plus(retry)), RETRIES.1.min(2 * retry)),
            };
            retry = next_retry;
            let pause = deadline.map_or(expiry, |due| due.min(expiry)).since(self.context.now());
            tokio::select! {
                () = sleep(pause) => {}
                _ = changes.changed() => {}
                // Loading the shard for a tick that then fails counts as rescheduling too.
                () = self.rescheduled.notified(), if retry == RETRIES.0 => {}
            }
        }
    }
}
