//! The versions that chiplog speaks, as a broker and as a client.

use std::ops::RangeInclusive;

use crate::Request;
use crate::messages::*;

/// The versions of `R` that work. The newest that `kafka-protocol` can encode are left out where
/// they have a meaning that chiplog lacks, such as a topic's id in place of its name.
pub const fn versions_of<R: Request>() -> RangeInclusive<i16> {
    let newest = match R::KEY {
        AddRaftVoterRequest::KEY => 0,
        ApiVersionsRequest::KEY => 4,
        DeleteGroupsRequest::KEY => 2,
        DescribeLogDirsRequest::KEY => 4,
        ListOffsetsRequest::KEY => 10,
        OffsetCommitRequest::KEY | OffsetFetchRequest::KEY => 9,
        TxnOffsetCommitRequest::KEY => 5,
        _ => R::VERSIONS.max,
    };
    R::VERSIONS.min..=newest
}
