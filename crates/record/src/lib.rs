//! Kafka's record batches and legacy message sets: reading, checking and building them. No I/O.
//!
//! This crate is internal to chiplog and may change in any release. Programs use `chiplog-log`.

mod batch;
mod builder;
mod checksum;
mod codec;
mod compression;
mod error;
mod ext;
mod filter;
mod header;
mod input;
mod numbers;
mod record;
mod repair;
mod text;
mod thinned;
mod transaction;
mod unpacked;
mod validate;

pub use batch::{Batch, Batches, Records};
pub use builder::BatchBuilder;
pub use checksum::Checksum;
pub use codec::MAX_UNCOMPRESSED_BYTES;
pub use compression::{Codec, Compression};
pub use error::Error;
pub use ext::{OffsetExt, TimestampExt};
pub use filter::RecordFilter;
pub use header::{HEADER_BYTES, Header, Producer, TimestampType};
pub use numbers::{LeaderEpoch, Offset, ProducerEpoch, ProducerId, Sequence, Timestamp};
pub use record::{Headers, RecordRef};
pub use repair::{claims, filler, restamp};
pub use text::Escaped;
pub use thinned::Thinned;
pub use transaction::{Marker, Visibility};
pub use unpacked::Unpacked;
pub use validate::{Accepted, Rules, Validation, record_faults, validate};

/// CRC-32C, with the CPU's instructions where it has them.
pub fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}
