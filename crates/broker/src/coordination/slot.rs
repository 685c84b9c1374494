//! One shard in the broker: taking turns on it, holding answers back until its records are safe,
//! and running its timers.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use chiplog_coordinator::{Effects, Reply, Token};
use chiplog_log::{End, Ends, Error, LeaderEpoch, Log};
use chiplog_wire::Code;
use tokio::sync::{Mutex, Notify, oneshot};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Kept, storage};
use crate::node::Node;
use crate::topics::Partition;

/// A tick whose records could not be written is tried again, less and less often.
const RETRIES: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(10));

/// How long an answer waits for replicas with quick disks. After that, its client is told to ask again.
pub(super) const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Slot<S> {
    pub index: i32,
    /// `None` before it is loaded, after its records could not be written, and on other nodes.
    loaded: Mutex<Option<Loaded<S>>>,
    /// The shard's next deadline has changed.
    rescheduled: Notify,
    /// It has decided a transaction.
    pub(super) decided: Notify,
    /// Markers that it waited for have been written.
    pub(super) marked: Notify,
}

struct Loaded<S> {
    shard: S,
    /// In another epoch, another node may have written.
    epoch: LeaderEpoch,
    tokens: u64,
    waiting: HashMap<Token, oneshot::Sender<(Reply, Gate)>>,
}

/// What must be committed before an answer may leave: all that the shard's log held when it was
/// given. Even one that only reads waits for it, so that no client sees what a crash could take back.
#[derive(Clone)]
pub(crate) struct Gate(Option<(Log, Ends, Duration)>);

impl Gate {
    pub async fn pass<T>(self, answer: T) -> Result<T, Code> {
        let Some((log, ends, patience)) = self.0 else { return Ok(answer) };
        let commit = log.reach(End::HighWatermark, ends.end);
        if log.ends().generation != ends.generation {
            return Err(Code::NotCoordinator);
        }
        let patience = if log.config().replicated { patience } else { Duration::MAX };
        match timeout(patience, commit).await {
            Ok(Ok(())) => Ok(answer),
            Ok(Err(Error::NotLeader(_) | Error::Truncated(_))) => Err(Code::NotCoordinator),
            Ok(Err(_)) | Err(_) => Err(Code::CoordinatorNotAvailable),
        }
    }
}

/// A reply that may have to wait for the rest of the group.
pub(crate) struct Parked(oneshot::Receiver<(Reply, Gate)>);

impl Parked {
    pub async fn reply(self) -> Result<Reply, Code> {
        let (reply, gate) = self.0.await.or(Err(Code::NotCoordinator))?;
        gate.pass(reply).await
    }
}

impl<S: Kept> Slot<S> {
    pub(super) fn start(node: &Arc<Node>, index: i32) -> Arc<Self> {
        let (loaded, rescheduled, decided, marked) = Default::default();
        let slot = Arc::new(Self { index, loaded, rescheduled, decided, marked });
        tokio::spawn(slot.clone().keep_time(Arc::downgrade(node)));
        S::start(node, &slot);
        slot
    }

    /// The partition that stores it, if this node leads that and can write to it.
    pub fn partition(&self, node: &Node) -> Result<Arc<Partition>, Code> {
        let topics = node.topics.load();
        let partition = topics.partition(S::TOPIC, self.index).ok().filter(|p| p.lease.is_some());
        let partition =
            partition.filter(|_| node.member.lease().holds()).ok_or(Code::NotCoordinator)?;
        partition.has_enough.then(|| partition.clone()).ok_or(Code::CoordinatorNotAvailable)
    }

    /// Whether the metadata gives it to this node. If so, [`Code::NotCoordinator`] may pass with no
    /// change to the metadata, and so with nothing to wake a task that waits.
    pub(super) fn is_assigned(&self, node: &Node) -> bool {
        node.topics.load().partition(S::TOPIC, self.index).is_ok_and(|p| p.lease.is_some())
    }

    /// Makes a call on the shard, and returns its answer once that may be sent.
    pub async fn call<T>(
        &self,
        node: &Node,
        call: impl FnOnce(&mut S, &mut Effects<'_>) -> T,
    ) -> Result<T, Code> {
        let (answer, gate) = self.run(node, call).await?;
        gate.pass(answer).await
    }

    /// Makes a call on the shard and appends its records, but does not wait for their commit.
    pub async fn run<T>(
        &self,
        node: &Node,
        call: impl FnOnce(&mut S, &mut Effects<'_>) -> T,
    ) -> Result<(T, Gate), Code> {
        self.take_turn(node, |loaded, effects| call(&mut loaded.shard, effects)).await
    }

    /// Makes a call whose reply comes for a token.
    pub async fn park(
        &self,
        node: &Node,
        call: impl FnOnce(&mut S, Token, &mut Effects<'_>),
    ) -> Result<Parked, Code> {
        let (sender, receiver) = oneshot::channel();
        let park = |loaded: &mut Loaded<S>, effects: &mut Effects<'_>| {
            loaded.tokens += 1;
            loaded.waiting.insert(Token(loaded.tokens), sender);
            call(&mut loaded.shard, Token(loaded.tokens), effects);
        };
        self.take_turn(node, park).await.map(|_| Parked(receiver))
    }

    async fn take_turn<T>(
        &self,
        node: &Node,
        call: impl FnOnce(&mut Loaded<S>, &mut Effects<'_>) -> T,
    ) -> Result<(T, Gate), Code> {
        let mut slot = self.loaded.lock().await;
        let (kept, partition) = (slot.take(), self.partition(node)?);
        // The shard is out of its slot while it is ahead of its log. So if the records cannot be
        // written, or this future is dropped, the next call loads it afresh.
        let mut loaded = match kept.filter(|kept| kept.epoch == partition.epoch) {
            Some(loaded) => loaded,
            None => {
                let shard = storage::load(partition.clone(), node.coordinators.now()).await;
                let shard = shard.or(Err(Code::CoordinatorNotAvailable))?;
                let mut loaded =
                    Loaded { shard, epoch: partition.epoch, tokens: 0, waiting: HashMap::new() };
                self.apply(node, &partition, &mut loaded, |loaded, effects| {
                    loaded.shard.resume(effects)
                })?;
                loaded
            }
        };
        let outcome = self.apply(node, &partition, &mut loaded, call)?;
        *slot = Some(loaded);
        Ok(outcome)
    }

    /// Makes one call, unless the shard has become another node's.
    fn apply<T>(
        &self,
        node: &Node,
        partition: &Partition,
        loaded: &mut Loaded<S>,
        call: impl FnOnce(&mut Loaded<S>, &mut Effects<'_>) -> T,
    ) -> Result<(T, Gate), Code> {
        let apply = || self.carry_out(node, partition, loaded, call);
        match partition.opened() {
            Some(Ok(replica)) => {
                replica.while_leading(partition.epoch, apply).ok_or(Code::NotCoordinator)?
            }
            _ => apply(),
        }
    }

    /// Makes one call, and does what it leaves to do.
    fn carry_out<T>(
        &self,
        node: &Node,
        partition: &Partition,
        loaded: &mut Loaded<S>,
        call: impl FnOnce(&mut Loaded<S>, &mut Effects<'_>) -> T,
    ) -> Result<(T, Gate), Code> {
        // Taken under the shard's lock, so that it knows every topic that the shard does.
        let (topics, nonce) = (node.topics.load(), Uuid::from_u128(fastrand::u128(..)));
        let mut effects = Effects::new(
            &node.settings.limits,
            &**topics,
            (node.coordinators.now(), node.store.time()),
            nonce,
        );
        effects.memory = Some(&node.coordinators.memory);
        let deadline = loaded.shard.next_deadline();
        let answer = call(loaded, &mut effects);
        let log = storage::append(partition, &effects.records, effects.writer, node.store.time())
            .and_then(|()| partition.log());
        let log = log.or(Err(Code::CoordinatorNotAvailable))?;
        let uncommitted =
            log.map(|log| (log, log.ends())).filter(|(_, ends)| ends.high_watermark < ends.end);
        let patience = node.member.pace().stretch(COMMIT_PATIENCE);
        let gate = Gate(uncommitted.map(|(log, ends)| (log.clone(), ends, patience)));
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
    async fn keep_time(self: Arc<Self>, node: Weak<Node>) {
        let (mut next_expiry, mut retry) = (None, RETRIES.0);
        while let Some(node) = node.upgrade() {
            let mut changes = node.changes();
            let (now, interval) =
                (node.coordinators.now(), S::keeping(&node.settings).expiry_interval);
            let expires = next_expiry.take_if(|due| *due <= now).is_some();
            let expiry = *next_expiry.get_or_insert(now.plus(interval));
            let ticked = self.run(&node, |shard, effects| {
                shard.tick(effects);
                if expires && let Some(age_time) = S::age_time(&node) {
                    effects.expire(shard, age_time);
                }
                shard.next_deadline()
            });
            let (deadline, next_retry) = match ticked.await {
                Ok((deadline, _)) => (deadline, RETRIES.0),
                Err(Code::NotCoordinator) if !self.is_assigned(&node) => (None, RETRIES.0),
                Err(_) => (Some(now.plus(retry)), RETRIES.1.min(2 * retry)),
            };
            retry = next_retry;
            let pause =
                deadline.map_or(expiry, |due| due.min(expiry)).since(node.coordinators.now());
            drop(node);
            tokio::select! {
                () = sleep(pause) => {}
                _ = changes.changed() => {}
                // Loading the shard for a tick that then fails counts as rescheduling too.
                () = self.rescheduled.notified(), if retry == RETRIES.0 => {}
            }
        }
    }
}
