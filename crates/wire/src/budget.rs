//! The memory that all connections together may hold in large frames.
//!
//! A frame gets all the memory that it needs at once, or waits. A peer can claim memory and then
//! stall, so the budget has three lanes, and such a peer delays only its own lane. A connection
//! whose share is [wanted](Claim::is_wanted) by others is expected to send its frame quickly.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// No client sends a larger frame unless it is told to.
const MODEST_BYTES: usize = 2 << 20;
/// How many buffers are kept for reuse, and up to what size.
const SPARE_BUFFERS: usize = 4;
const SPARE_BYTES: usize = 4 << 20;

/// For the first modest frame of a connection, for its later ones, and for all larger ones.
const FIRST: usize = 0;
const LATER: usize = 1;
const VAST: usize = 2;

/// The memory for large frames.
pub struct Budget {
    lanes: Mutex<[Lane; 3]>,
    spare: Mutex<Vec<Vec<u8>>>,
}

struct Lane {
    free: usize,
    /// Connections that have sent a whole large frame before, oldest first. Then the others, newest
    /// first, because those that have waited longest are the likeliest to have stalled.
    waiting: VecDeque<Waiter>,
}

struct Waiter {
    size: usize,
    is_proven: bool,
    granted: oneshot::Sender<()>,
}

/// A share of the budget, or the wait for one. Dropping it gives up either.
pub(crate) struct Claim {
    budget: Arc<Budget>,
    lane: usize,
    pub size: usize,
    waits: Option<oneshot::Receiver<()>>,
}

impl Budget {
    /// Each lane has room for at least one frame of the largest size that it takes.
    pub fn new(largest_frame: usize, total: usize) -> Arc<Self> {
        let modest = MODEST_BYTES.max(total / 6);
        let sizes = [modest, modest, largest_frame.max(total.saturating_sub(2 * modest))];
        let lanes = Mutex::new(sizes.map(|free| Lane { free, waiting: VecDeque::new() }));
        Arc::new(Self { lanes, spare: Mutex::default() })
    }

    /// `is_proven` says that the connection has sent a whole large frame before.
    pub(crate) fn claim(self: &Arc<Self>, size: usize, is_proven: bool) -> Claim {
        let mut lanes = self.lanes.lock();
        let has_room = |lane: usize| lanes[lane].waiting.is_empty() && lanes[lane].free >= size;
        let lane = match is_proven {
            _ if size > MODEST_BYTES => VAST,
            true if !has_room(LATER) && has_room(VAST) => VAST,
            true => LATER,
            false => FIRST,
        };
        let waits = if has_room(lane) {
            lanes[lane].free -= size;
            None
        } else {
            let ((granted, waits), waiting) = (oneshot::channel(), &mut lanes[lane].waiting);
            let place = waiting.partition_point(|waiter| waiter.is_proven);
            waiting.insert(place, Waiter { size, is_proven, granted });
            lanes[lane].grant();
            Some(waits)
        };
        Claim { budget: self.clone(), lane, size, waits }
    }

    pub(crate) fn buffer(&self) -> Vec<u8> {
        self.spare.lock().pop().unwrap_or_default()
    }
}

impl Lane {
    fn grant(&mut self) {
        let is_due = |first: &Waiter, free| first.size <= free || first.granted.is_closed();
        while let Some(first) = self.waiting.pop_front_if(|first| is_due(first, self.free)) {
            self.free -= first.granted.send(()).map_or(0, |()| first.size);
        }
    }
}

impl Claim {
    /// Safe to cancel.
    pub async fn granted(&mut self) {
        if let Some(waits) = &mut self.waits {
            // Its sender is dropped only once it has been used.
            let _ = waits.await;
            self.waits = None;
        }
    }

    pub fn is_granted(&self) -> bool {
        self.waits.as_ref().is_none_or(|waits| !waits.is_empty())
    }

    /// Whether it is granted, and others wait for it.
    pub fn is_wanted(&self) -> bool {
        self.is_granted() && !self.budget.lanes.lock()[self.lane].waiting.is_empty()
    }

    pub fn give_back(&self, mut buffer: Vec<u8>) {
        let mut spare = self.budget.spare.lock();
        if spare.len() < SPARE_BUFFERS && (1..=SPARE_BYTES).contains(&buffer.capacity()) {
            buffer.clear();
            spare.push(buffer);
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Under the lock, nothing can be granted between checking the receiver and dropping it.
        let lane = &mut self.budget.lanes.lock()[self.lane];
        if self.waits.take().is_none_or(|mut waits| waits.try_recv().is_ok()) {
            lane.free += self.size;
        }
        lane.grant();
    }
}

#[test]
fn those_who_stall_hold_up_only_their_own_kind_and_the_newest_of_those_goes_first() {
    let budget = Budget::new(8 << 20, 0);
    let is_granted = Claim::is_granted;
    let [vast, modest, older, newer] = [8, 2, 2, 2].map(|mib| budget.claim(mib << 20, false));
    assert!(is_granted(&vast) && !vast.is_wanted() && modest.is_wanted() && !older.is_wanted());
    assert!(is_granted(&budget.claim(2 << 20, true)));

    drop(modest);
    assert!(newer.is_wanted() && !is_granted(&older));
    drop((older, newer));
    let [proven, unproven] = [true, false].map(|is_proven| budget.claim(8 << 20, is_proven));
    drop(vast);
    assert!(is_granted(&proven) && !is_granted(&unproven));
    drop((unproven, proven));
    assert_eq!(budget.lanes.lock().each_ref().map(|lane| lane.free >> 20), [2, 2, 8]);
}
