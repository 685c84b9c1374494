//! The versions that chiplog speaks, as a broker and as a client.

use std::ops::RangeInclusive;

use crate::Request;

/// The versions of `R` that work, which are those of Kafka 4.4.
pub const fn versions_of<R: Request>() -> RangeInclusive<i16> {
    R::VERSIONS.min..=R::VERSIONS.max
}
