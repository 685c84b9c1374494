//! What chiplog's own crates need of [`Offset`] and [`Timestamp`], and embedders do not.
//!
//! `chiplog-log` re-exports the two types but not these traits, so the methods are no part of its API.

use crate::{Offset, Timestamp};

/// Internal to chiplog: an offset as Kafka's protocol and files have it.
pub trait OffsetExt: Sized {
    /// Reads Kafka's signed form, in which a negative number means none.
    fn from_raw(raw: i64) -> Option<Self>;
    /// Kafka's signed form.
    fn raw(self) -> i64;
}

impl OffsetExt for Offset {
    #[inline]
    fn from_raw(raw: i64) -> Option<Self> {
        u64::try_from(raw).ok().map(Self)
    }

    #[inline]
    fn raw(self) -> i64 {
        i64::try_from(self.0).unwrap_or(i64::MAX)
    }
}

/// Internal to chiplog: times that may be absent.
pub trait TimestampExt: Sized {
    /// Reads Kafka's form, in which -1 means none.
    fn from_raw(raw: i64) -> Option<Self>;
    /// Kafka's form of an optional time.
    fn raw(time: Option<Self>) -> i64;
    /// The earlier of two times, of which either may be absent.
    fn earlier(a: Option<Self>, b: Option<Self>) -> Option<Self>;
}

impl TimestampExt for Timestamp {
    #[inline]
    fn from_raw(raw: i64) -> Option<Self> {
        (raw != -1).then_some(Self(raw))
    }

    #[inline]
    fn raw(time: Option<Self>) -> i64 {
        time.map_or(-1, |time| time.0)
    }

    fn earlier(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.into_iter().chain(b).min()
    }
}
