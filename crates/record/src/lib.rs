//! Kafka's record batches and legacy message sets: reading, checking and building them. No I/O.
//!
//! This crate is internal to chiplog and may change in any release. Programs use `chiplog-log`.

mod batch;
mod builder;
mod checksum;
mod codec;
mod error;
mod header;
mod input;
mod legacy;
mod mend;
mod numbers;
mod record;
mod rewrite;
mod text;
mod thinned;
mod transaction;
mod validate;

pub use batch::{Batch, Batches, Records};
pub use builder::BatchBuilder;
pub use checksum::Checksum;
pub use codec::{Codec, Compression, MAX_UNCOMPRESSED_BYTES};
pub use error::Error;
pub use header::{HEADER_BYTES, Header, Producer, TimestampType};
pub use mend::{claims, filler, restamp};
pub use numbers::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
pub use record::{Headers, RecordRef};
pub use text::Escaped;
pub use thinned::Thinned;
pub use transaction::{Marker, Visibility};
pub use validate::{Accepted, Rules, Validation, validate};

/// CRC-32C, with the CPU's instructions where it has them.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
