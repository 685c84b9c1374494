//! Measuring the cluster's disks, so that timeouts can tell a slow node from a dead one.

use std::collections::BTreeMap;
use std::io;
use std::pin::pin;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::NodeId;
use crate::sabotage::{SafetyRule, is_broken};

/// A request may wait for a write in progress and then for its own write, on this node and on
/// another.
const ROUNDS: u32 = 4;
/// A disk that takes longer for one write counts as hung, and timeouts grow no further.
const LONGEST_ROUND: Duration = Duration::from_secs(15);
/// A follower's write time is forgotten after this long, unless it reports again.
const MEMORY: Duration = Duration::from_secs(5);

/// Stretches timeouts by how long a *round* of the consensus takes. A round is the slowest node's
/// write of the metadata, which usually has one sync.
#[derive(Debug, Default)]
pub struct Pace(Mutex<WriteTimes>);

#[derive(Debug, Default)]
struct WriteTimes {
    /// This node's last write.
    last: Duration,
    /// When the write in progress began.
    began: Option<Instant>,
    /// The slowest node's write time, as the controller last reported it.
    slowest: Duration,
    /// On the consensus leader: when each follower last reported its write time, and that time.
    followers: BTreeMap<NodeId, (Instant, Duration)>,
}

impl Pace {
    /// Runs one of this node's writes, and records how long it takes.
    pub(crate) async fn measure<T>(&self, write: impl Future<Output = T>) -> T {
        let began = Instant::now();
        self.0.lock().began = Some(began);
        let written = write.await;
        let mut measured = self.0.lock();
        (measured.last, measured.began) = (began.elapsed(), None);
        written
    }

    /// How long this node's writes take.
    pub(crate) fn own_write_time(&self) -> Duration {
        let &WriteTimes { last, began, .. } = &*self.0.lock();
        began.map_or(last, |began| last.max(began.elapsed())).min(LONGEST_ROUND)
    }

    /// Records the write time that a follower has reported in its answer to an append.
    pub(crate) fn record_follower(&self, node: NodeId, write_time: Duration) {
        self.0.lock().followers.insert(node, (Instant::now(), write_time.min(LONGEST_ROUND)));
    }

    /// How long a follower's writes take, if it has reported that recently.
    pub(crate) fn follower_write_time(&self, node: NodeId) -> Option<Duration> {
        let (reported, write_time) = *self.0.lock().followers.get(&node)?;
        (reported.elapsed() < MEMORY).then_some(write_time)
    }

    /// The longest write time of this node and its followers. The controller reports it to all
    /// nodes.
    pub(crate) fn slowest(&self) -> Duration {
        let (own, now) = (self.own_write_time(), Instant::now());
        let followers = &mut self.0.lock().followers;
        followers.retain(|_, (reported, _)| now < *reported + MEMORY);
        followers.values().map(|&(_, write_time)| write_time).fold(own, Duration::max)
    }

    /// Records the slowest write time in the cluster, as the controller has reported it.
    pub(crate) fn record_slowest(&self, slowest: Duration) {
        self.0.lock().slowest = slowest.min(LONGEST_ROUND);
    }

    /// How long one round of the consensus takes at present.
    pub(crate) fn round(&self) -> Duration {
        match is_broken(SafetyRule::AdaptToSlowDisks) {
            true => Duration::ZERO,
            false => self.slowest().max(self.0.lock().slowest),
        }
    }

    /// The time to allow for work that would take `span` if syncs took none.
    pub fn stretch(&self, span: Duration) -> Duration {
        span.saturating_add(ROUNDS * self.round())
    }

    /// Runs `work` with the [stretched](Self::stretch) `span` as its timeout. The timeout grows if
    /// the disks become slower meanwhile.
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

    /// Like [`within`](Self::within), for a `call` that needs a fixed timeout of its own.
    pub(crate) async fn call_within<T, F: Future<Output = io::Result<T>>>(
        &self,
        span: Duration,
        call: impl FnOnce(Duration) -> F,
    ) -> io::Result<T> {
        self.within(span, call(Self::longest(span))).await.ok_or(io::ErrorKind::TimedOut)?
    }

    /// The longest that [`within`](Self::within) can wait.
    pub fn longest(span: Duration) -> Duration {
        span.saturating_add(ROUNDS * LONGEST_ROUND)
    }
}
