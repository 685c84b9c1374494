//! The fixed part of a batch, in any of the three formats.

use crate::input::array;
use crate::{
    Codec, Error, LeaderEpoch, Offset, OffsetExt, ProducerEpoch, ProducerId, Sequence, Timestamp,
    TimestampExt,
};

/// The size of a v2 header. So many bytes, or the whole batch, are enough for [`Header::parse`].
pub const HEADER_BYTES: usize = 61;
/// The offset and the length, which the length does not count.
pub(crate) const PREFIX_BYTES: usize = 12;
/// A v2 CRC covers everything from here on: neither the offset nor the leader epoch.
pub(crate) const CRC_FROM: usize = 21;
const CRC_AT: usize = 17;
pub(crate) const MAGIC_AT: usize = 16;

const CODEC: u16 = 0x07;
const LOG_APPEND_TIME: u16 = 0x08;
const TRANSACTIONAL: u16 = 0x10;
const CONTROL: u16 = 0x20;
const DELETE_HORIZON: u16 = 0x40;

/// What a batch says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// Bytes in the whole batch.
    pub size: usize,
    /// The format: 0, 1 or 2.
    pub magic: u8,
    /// The first offset. A legacy wrapper does not state it, and gives its last here.
    pub base_offset: Offset,
    /// The last offset, which compaction keeps even if it drops that record.
    pub last_offset: Offset,
    /// The epoch of the leader that appended it.
    pub leader_epoch: Option<LeaderEpoch>,
    /// The stored checksum.
    pub crc: u32,
    /// How the records are compressed.
    pub codec: Codec,
    /// Who set the records' times.
    pub timestamp_type: TimestampType,
    /// Whether it belongs to a transaction.
    pub transactional: bool,
    /// Whether it holds a marker and no user data.
    pub control: bool,
    /// Whether `base_timestamp` is also the time from which its tombstones may be deleted.
    pub delete_horizon: bool,
    /// What the records' time deltas are added to.
    pub base_timestamp: i64,
    /// The latest time of any record.
    pub max_timestamp: Option<Timestamp>,
    /// Who wrote it, if an idempotent producer did.
    pub producer: Option<Producer>,
    /// Records in it. A legacy wrapper does not state it, and gives 1.
    pub count: i32,
}

/// An idempotent producer's stamp on a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    /// Which producer.
    pub id: ProducerId,
    /// Which incarnation of it.
    pub epoch: ProducerEpoch,
    /// The first record's sequence number. Negative on a marker.
    pub sequence: Sequence,
}

/// Who sets a record's time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimestampType {
    /// The producer.
    #[default]
    CreateTime,
    /// The log, as it appends.
    LogAppendTime,
}

impl Header {
    /// Reads the header at the start of `bytes`, which need not hold the whole batch.
    pub fn parse(mut bytes: &[u8]) -> Result<Self, Error> {
        let bytes = &mut bytes;
        macro_rules! next {
            ($number:ty) => {
                <$number>::from_be_bytes(array(bytes).ok_or(Error::Incomplete)?)
            };
        }
        let (offset, length, epoch_or_crc, magic) = (next!(i64), next!(i32), next!(i32), next!(u8));
        let smallest = match magic {
            0 => 14,
            1 => 22,
            2 => (HEADER_BYTES - PREFIX_BYTES) as i32,
            _ => return Err(Error::Header("format version")),
        };
        if length < smallest {
            return Err(Error::Header("length"));
        }
        let base_offset = Offset::from_raw(offset).ok_or(Error::Header("offset"))?;
        let mut header = Self { size: PREFIX_BYTES + length as usize, magic, ..Self::EMPTY };
        let mut last_delta = 0;
        if magic == 2 {
            header.leader_epoch = LeaderEpoch::from_raw(epoch_or_crc);
            header.crc = next!(u32);
            header.set_attributes(next!(u16))?;
            last_delta = next!(i32);
            header.base_timestamp = next!(i64);
            header.max_timestamp = Timestamp::from_raw(next!(i64));
            let id = ProducerId(next!(i64));
            let (epoch, sequence) = (ProducerEpoch(next!(i16)), Sequence(next!(i32)));
            header.producer = (id.0 >= 0).then_some(Producer { id, epoch, sequence });
            header.count = next!(i32);
        } else {
            header.crc = epoch_or_crc as u32;
            let known = if magic == 1 { CODEC | LOG_APPEND_TIME } else { CODEC };
            header.set_attributes(u16::from(next!(u8)) & known)?;
            if magic == 1 {
                header.base_timestamp = next!(i64);
                header.max_timestamp = Timestamp::from_raw(header.base_timestamp);
            }
            header.count = 1;
        }
        if last_delta < 0 || offset.checked_add(i64::from(last_delta) + 1).is_none() {
            return Err(Error::Header("last offset"));
        }
        header.base_offset = base_offset;
        header.last_offset = Offset(base_offset.0 + last_delta as u64);
        Ok(header)
    }

    /// A v2 batch at offset 0 with no records.
    pub(crate) const EMPTY: Self = Self {
        size: HEADER_BYTES,
        magic: 2,
        base_offset: Offset(0),
        last_offset: Offset(0),
        leader_epoch: None,
        crc: 0,
        codec: Codec::None,
        timestamp_type: TimestampType::CreateTime,
        transactional: false,
        control: false,
        delete_horizon: false,
        base_timestamp: -1,
        max_timestamp: None,
        producer: None,
        count: 0,
    };

    /// Where the next batch may start. After compaction the count is no guide to this.
    pub fn next_offset(&self) -> Offset {
        self.last_offset.next()
    }

    /// The distance from the first offset to the last.
    pub fn last_offset_delta(&self) -> i32 {
        (self.last_offset.0 - self.base_offset.0) as i32
    }

    /// The time from which its tombstones may be deleted, once compaction has set one.
    pub fn horizon(&self) -> Option<Timestamp> {
        self.delete_horizon.then_some(Timestamp(self.base_timestamp))
    }

    fn set_attributes(&mut self, bits: u16) -> Result<(), Error> {
        self.codec = *Codec::ALL.get(usize::from(bits & CODEC)).ok_or(Error::Header("codec"))?;
        if bits & LOG_APPEND_TIME != 0 {
            self.timestamp_type = TimestampType::LogAppendTime;
        }
        self.transactional = bits & TRANSACTIONAL != 0;
        self.control = bits & CONTROL != 0;
        self.delete_horizon = bits & DELETE_HORIZON != 0;
        Ok(())
    }

    fn attributes(&self) -> u16 {
        let flag = |set: bool, bit: u16| if set { bit } else { 0 };
        self.codec as u16
            | flag(self.timestamp_type == TimestampType::LogAppendTime, LOG_APPEND_TIME)
            | flag(self.transactional, TRANSACTIONAL)
            | flag(self.control, CONTROL)
            | flag(self.delete_horizon, DELETE_HORIZON)
    }

    /// Sets size and CRC to fit `payload`, and returns the v2 header that goes before it.
    pub(crate) fn seal(&mut self, payload: &[u8]) -> [u8; HEADER_BYTES] {
        self.size = HEADER_BYTES + payload.len();
        let producer = self.producer.map_or((-1, -1, -1), |p| (p.id.0, p.epoch.0, p.sequence.0));
        let fields: [&[u8]; 13] = [
            &self.base_offset.raw().to_be_bytes(),
            &((self.size - PREFIX_BYTES) as i32).to_be_bytes(),
            &LeaderEpoch::raw(self.leader_epoch).to_be_bytes(),
            &[2],
            &[0; 4],
            &self.attributes().to_be_bytes(),
            &self.last_offset_delta().to_be_bytes(),
            &self.base_timestamp.to_be_bytes(),
            &Timestamp::raw(self.max_timestamp).to_be_bytes(),
            &producer.0.to_be_bytes(),
            &producer.1.to_be_bytes(),
            &producer.2.to_be_bytes(),
            &self.count.to_be_bytes(),
        ];
        let mut head = [0; HEADER_BYTES];
        fields.into_iter().fold(0, |at, field| {
            head[at..][..field.len()].copy_from_slice(field);
            at + field.len()
        });
        let mut crc = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        crc.update(&head[CRC_FROM..]);
        crc.update(payload);
        self.crc = crc.finalize() as u32;
        head[CRC_AT..CRC_FROM].copy_from_slice(&self.crc.to_be_bytes());
        head
    }

    /// Moves a v2 batch, whose encoded header is `head`, to `base`. The CRC stays valid.
    pub fn place(&mut self, head: &mut [u8; HEADER_BYTES], base: Offset, by: LeaderEpoch) {
        self.last_offset = Offset(base.0 + self.last_offset_delta() as u64);
        self.base_offset = base;
        self.leader_epoch = Some(by);
        head[..8].copy_from_slice(&base.raw().to_be_bytes());
        head[PREFIX_BYTES..MAGIC_AT].copy_from_slice(&by.0.to_be_bytes());
    }
}
