//! The numbers of a log, each with a type of its own.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A record's number in its partition. Compaction leaves gaps but never renumbers.
    Offset(u64)
}
number! {
    /// Milliseconds since 1970 began, in UTC.
    Timestamp(i64)
}
number! {
    /// Counts a partition's changes of leader.
    LeaderEpoch(i32)
}
number! {
    /// Names an idempotent producer.
    ProducerId(i64)
}
number! {
    /// Counts a producer's incarnations. A higher one fences the lower ones.
    ProducerEpoch(i16)
}
number! {
    /// Counts one producer's records in one partition.
    Sequence(i32)
}

impl Offset {
    /// The offset after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl Timestamp {
    /// The system's wall clock.
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// The time `span` later, or the end of time.
    #[must_use]
    pub fn plus(self, span: Duration) -> Self {
        Self(self.0.saturating_add(millis(span)))
    }

    /// The time `span` earlier, or the start of time.
    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis(span)))
    }

    /// How long after `earlier` this is. Zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(if self > earlier { self.0.abs_diff(earlier.0) } else { 0 })
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Self(millis(after)),
            Err(before) => Self(-millis(before.duration())),
        }
    }
}

fn millis(span: Duration) -> i64 {
    i64::try_from(span.as_millis()).unwrap_or(i64::MAX)
}

impl LeaderEpoch {
    /// Reads Kafka's form, in which a negative number means none.
    pub fn from_raw(raw: i32) -> Option<Self> {
        (raw >= 0).then_some(Self(raw))
    }

    /// Kafka's form of an optional epoch.
    pub fn raw(epoch: Option<Self>) -> i32 {
        epoch.map_or(-1, |epoch| epoch.0)
    }
}

impl Sequence {
    /// The sequence `records` later. After 2³¹−1 comes 0.
    #[must_use]
    pub fn plus(self, records: i32) -> Self {
        Self(self.0.wrapping_add(records) & i32::MAX)
    }
}
