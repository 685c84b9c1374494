//! Whose clock a store and its logs go by.

use crate::{Store, Timestamp};

#[doc(hidden)]
impl Store {
    /// Gives the store its cluster's time. From the first call on, it judges every age by the last
    /// time given, and by its own wall clock never again. After `None`, nothing is old.
    ///
    /// A node calls this before it opens a log, and then a few times a second.
    pub fn agree_on_time(&self, now: Option<Timestamp>) {
        self.shared().env.clock.agree(now);
    }

    /// The date that the store stamps: the latest agreed time, advanced by the steady clock. If it
    /// has never had one, or its wall clock is within a second of that, it is the wall clock's.
    pub fn time(&self) -> Timestamp {
        self.shared().env.clock.date()
    }

    /// The time by which the store judges age. With `None`, nothing is old. This is what a leader
    /// gives its followers for [`Log::limit_age`](crate::Log::limit_age).
    pub fn age_time(&self) -> Option<Timestamp> {
        self.shared().env.clock.age_time()
    }
}
