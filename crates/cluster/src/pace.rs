//! How long a round of the consensus really takes, so that timeouts can tell slow from dead.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::NodeId;
use crate::sabotage::{Rule, is_broken};

/// A request may wait for a write that is under way and then for its own, here and on another node.
const ROUNDS: u32 = 4;
/// A disk that takes longer over one write counts as hung, and timeouts grow no further.
const LONGEST_ROUND: Duration = Duration::from_secs(15);
/// What a follower has said of its disk counts for so long, unless it speaks again.
const MEMORY: Duration = Duration::from_secs(5);

/// A round takes as long as a write of the metadata, which has two syncs.
#[derive(Debug, Default)]
pub struct Pace(Mutex<Measured>);

#[derive(Debug, Default)]
struct Measured {
    /// This node's last write.
    last: Duration,
    /// When the write began that is under way.
    began: Option<Instant>,
    /// The slowest node's, as the controller last said.
    slowest: Duration,
    /// What each node has answered this one's heartbeats with, and when.
    followers: BTreeMap<NodeId, (Instant, Duration)>,
}

impl Pace {
    /// Does one of this node's writes, and notes how long it takes.
    pub(crate) async fn measure<T>(&self, write: impl Future<Output = T>) -> T {
        let began = Instant::now();
        self.0.lock().began = Some(began);
        let written = write.await;
        let mut measured = self.0.lock();
        (measured.last, measured.began) = (began.elapsed(), None);
        written
    }

    /// How long this node's writes take.
    pub(crate) fn own(&self) -> Duration {
        let &Measured { last, began, .. } = &*self.0.lock();
        began.map_or(last, |began| last.max(began.elapsed())).min(LONGEST_ROUND)
    }

    pub(crate) fn hear_follower(&self, node: NodeId, write_time: Duration) {
        self.0.lock().followers.insert(node, (Instant::now(), write_time.min(LONGEST_ROUND)));
    }

    /// How long the writes of a follower take, if it has lately said so.
    pub(crate) fn of_follower(&self, node: NodeId) -> Option<Duration> {
        let (heard, write_time) = *self.0.lock().followers.get(&node)?;
        (heard.elapsed() < MEMORY).then_some(write_time)
    }

    /// The longest write of this node and its followers, which is what a controller tells all.
    pub(crate) fn slowest(&self) -> Duration {
        let own = self.own();
        let followers = &mut self.0.lock().followers;
        followers.retain(|_, (heard, _)| heard.elapsed() < MEMORY);
        followers.values().map(|&(_, write_time)| write_time).fold(own, Duration::max)
    }

    pub(crate) fn hear_controller(&self, slowest: Duration) {
        self.0.lock().slowest = slowest.min(LONGEST_ROUND);
    }

    pub(crate) fn round(&self) -> Duration {
        match is_broken(Rule::AdaptToSlowDisks) {
            true => Duration::ZERO,
            false => self.slowest().max(self.0.lock().slowest),
        }
    }

    /// The time to allow for work that would take `span` if syncs took none.
    pub fn stretch(&self, span: Duration) -> Duration {
        span.saturating_add(ROUNDS * self.round())
    }

    /// Gives `work` the [stretched](Self::stretch) `span`. If disks turn slow meanwhile, it gets more.
    pub async fn within<T>(&self, span: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (began, mut work) = (Instant::now(), pin!(work));
        loop {
            match timeout_at(began + self.stretch(span), &mut work).await {
                Ok(done) => return Some(done),
                Err(_) if began.elapsed() >= self.stretch(span) => return None,
                Err(_) => {}
            }
        }
    }

    /// The most that [`within`](Self::within) can come to.
    pub fn longest(span: Duration) -> Duration {
        span.saturating_add(ROUNDS * LONGEST_ROUND)
    }
}
