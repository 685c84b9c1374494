//! What a leader does to a producer's batch before it takes the log's lock.

use std::borrow::Cow;
use std::time::Duration;

use crate::batch::LEFTOVER;
use crate::codec::{Decompressor, Encoder};
use crate::input::Input;
use crate::record::RecordFields;
use crate::{
    Batch, Codec, Compression, Error, HEADER_BYTES, Header, LeaderEpoch, Offset, Timestamp,
    TimestampExt, TimestampType,
};

/// What a topic demands of a batch.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The largest batch, as sent and as stored.
    pub max_bytes: usize,
    /// The most that it may decompress to.
    pub max_expanded: usize,
    /// The largest record in a compressed batch.
    pub max_record_bytes: usize,
    /// How to store batches. `None` keeps the producer's codec.
    pub compression: Option<Compression>,
    /// Whose clock counts.
    pub timestamp_type: TimestampType,
    /// How far a record's time may lie before the clock.
    pub max_before: Duration,
    /// How far a record's time may lie after the clock.
    pub max_after: Duration,
    /// Whether every record needs a key.
    pub keyed: bool,
    /// How deep to look.
    pub validation: Validation,
}

/// How much of a producer's batch is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Validation {
    /// The header, the CRC and every record.
    #[default]
    Full,
    /// The header and the CRC. Records are read only if keys are needed, the header has no
    /// timestamp, or the batch is to be stored in another codec.
    Header,
}

/// A batch that may be appended. The header is a copy, so the sender's bytes stay as they are.
#[derive(Debug)]
pub struct Accepted<'a> {
    header: Header,
    head: [u8; HEADER_BYTES],
    payload: Cow<'a, [u8]>,
}

impl Accepted<'_> {
    /// A batch that the leader has built itself, and that no rule for producers applies to.
    pub fn own(mut bytes: Vec<u8>) -> Result<Self, Error> {
        let (header, head) =
            (Header::parse(&bytes)?, *bytes.first_chunk().ok_or(Error::Incomplete)?);
        Ok(Self { header, head, payload: bytes.split_off(HEADER_BYTES).into() })
    }

    /// The header as it will be stored.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Gives the batch its offsets and its leader's epoch.
    pub fn place(&mut self, base: Offset, epoch: LeaderEpoch) {
        self.header.place(&mut self.head, base, epoch);
    }

    /// The bytes to store, in order.
    pub fn parts(&self) -> [&[u8]; 2] {
        [&self.head, &self.payload]
    }
}

/// Checks that `bytes` are exactly one batch that obeys `rules`, in Kafka's order of checks.
pub fn validate<'a>(bytes: &'a [u8], rules: &Rules, now: Timestamp) -> Result<Accepted<'a>, Error> {
    let batch = check_envelope(bytes, rules)?;
    let (sent, mut payload) = (batch.header, Cow::Borrowed(batch.payload()));
    let recode = rules.compression.filter(|wanted| wanted.codec != sent.codec);
    let checker = RecordChecker::new(&sent, rules, now)?;

    let trusted = rules.validation == Validation::Header && !rules.keyed && recode.is_none();
    let newest = match sent.max_timestamp {
        Some(claimed) if trusted => checker.check_time(sent.count - 1, claimed.0)?,
        _ => checker.check_batch(&batch, rules.max_expanded, Err)?,
    };

    let mut header = Header { timestamp_type: rules.timestamp_type, ..sent };
    header.max_timestamp = match rules.timestamp_type {
        TimestampType::CreateTime => Timestamp::from_raw(newest),
        TimestampType::LogAppendTime => Some(now),
    };
    if let Some(compression) = recode {
        payload = Cow::Owned(transcode(&batch, compression, rules.max_bytes)?);
        header.codec = compression.codec;
    }
    let head = match bytes.first_chunk() {
        Some(head) if header == sent => *head,
        _ => header.seal(&payload),
    };
    Ok(Accepted { header, head, payload })
}

/// What is wrong with the records of a batch that [`validate`] has refused for one of them. It
/// stops after the `most` faults, and at any fault of the batch as a whole.
pub fn record_faults(bytes: &[u8], rules: &Rules, now: Timestamp, most: usize) -> Vec<Error> {
    let mut faults = Vec::new();
    let collect = |fault: Error| match fault.record() {
        Some(_) if faults.len() < most => {
            faults.push(fault);
            Ok(())
        }
        _ => Err(fault),
    };
    let _ = Batch::parse(bytes).and_then(|batch| {
        RecordChecker::new(&batch.header, rules, now)?.check_batch(
            &batch,
            rules.max_expanded,
            collect,
        )
    });
    faults
}

fn check_envelope<'a>(bytes: &'a [u8], rules: &Rules) -> Result<Batch<'a>, Error> {
    let require = |holds: bool, rule| if holds { Ok(()) } else { Err(Error::Invalid(rule)) };
    let batch = Batch::parse(bytes)?;
    let header = &batch.header;
    require(header.magic == 2, "only message format v2 can be written")?;
    require(header.size == bytes.len(), "a partition takes exactly one batch in a request")?;
    require(header.base_offset == Offset(0), "a producer's batch must start at offset 0")?;
    check_size(header.size, rules.max_bytes)?;
    batch.verify()?;
    let counted = header.count > 0 && header.count - 1 == header.last_offset_delta();
    require(counted, "the batch's record count disagrees with its offsets")?;
    require(!header.control, "a producer may not write control records")?;
    match header.producer {
        Some(producer) => require(producer.sequence.0 >= 0, "the sequence number is negative")?,
        None => require(!header.transactional, "a transactional batch needs a producer id")?,
    }
    Ok(batch)
}

fn check_size(size: usize, limit: usize) -> Result<(), Error> {
    if size > limit { Err(Error::TooLarge { size, limit }) } else { Ok(()) }
}

struct RecordChecker {
    count: i32,
    base_timestamp: i64,
    keyed: bool,
    largest: usize,
    earliest: Timestamp,
    latest: Timestamp,
}

impl RecordChecker {
    fn new(header: &Header, rules: &Rules, now: Timestamp) -> Result<Self, Error> {
        let (earliest, latest) = match (header.timestamp_type, rules.timestamp_type) {
            (TimestampType::LogAppendTime, _) => return Err(Error::TimestampType),
            (_, TimestampType::LogAppendTime) => (Timestamp(i64::MIN), Timestamp(i64::MAX)),
            _ => (now.minus(rules.max_before), now.plus(rules.max_after)),
        };
        let &Header { count, base_timestamp, .. } = header;
        let largest = if header.codec == Codec::None { usize::MAX } else { rules.max_record_bytes };
        Ok(Self { count, base_timestamp, keyed: rules.keyed, largest, earliest, latest })
    }

    /// Returns the latest time of any record, or -1. It goes on past a record that breaks a rule
    /// if `on_fault` allows that.
    fn check_batch(
        &self,
        batch: &Batch<'_>,
        max_expanded: usize,
        on_fault: impl FnMut(Error) -> Result<(), Error>,
    ) -> Result<i64, Error> {
        match batch.header.codec {
            Codec::None => self.check_records(batch.payload(), on_fault),
            codec => self.check_records(
                Decompressor::new(codec, batch.payload(), 2)?.within(max_expanded),
                on_fault,
            ),
        }
    }

    fn check_records(
        &self,
        mut input: impl Input,
        mut on_fault: impl FnMut(Error) -> Result<(), Error>,
    ) -> Result<i64, Error> {
        let mut newest = -1;
        for index in 0..self.count {
            // The next record is then found by this one's length, so the processor checks several at once.
            let time = match input.lend_record() {
                Some(mut whole) => {
                    let length = whole.len() as i32;
                    self.check_record(index, RecordFields::parse_after(length, &mut whole)?)
                }
                None => self.check_record(index, RecordFields::parse(&mut input)?),
            };
            match time {
                Ok(time) => newest = newest.max(time),
                Err(fault) => on_fault(fault)?,
            }
        }
        if input.is_finished()? { Ok(newest) } else { Err(LEFTOVER) }
    }

    /// Returns the record's time, or -1.
    #[inline(always)]
    fn check_record<B>(&self, index: i32, record: RecordFields<B>) -> Result<i64, Error> {
        if record.offset_delta != index {
            return Err(Error::Invalid("the records are not numbered 0, 1, 2 and so on"));
        }
        if record.length > self.largest {
            return Err(Error::Invalid("a record is larger than max.decompressed.message.bytes"));
        }
        if self.keyed && record.key.is_none() {
            return Err(Error::MissingKey { index });
        }
        self.check_time(index, self.base_timestamp.wrapping_add(record.timestamp_delta))
    }

    #[inline(always)]
    fn check_time(&self, index: i32, time: i64) -> Result<i64, Error> {
        let &Self { earliest, latest, .. } = self;
        if (earliest.0..=latest.0).contains(&time) || time == -1 {
            return Ok(time);
        }
        Err(Error::Timestamp { index, timestamp: Timestamp(time), latest })
    }
}

/// Pipes the records from one codec into another, giving up once they no longer fit.
fn transcode(batch: &Batch<'_>, to: Compression, limit: usize) -> Result<Vec<u8>, Error> {
    let mut encoder = Encoder::new(to, Vec::new())?;
    if batch.header.codec == Codec::None {
        encoder.write(batch.payload())?;
    } else {
        let mut stream = Decompressor::new(batch.header.codec, batch.payload(), 2)?;
        while let Some(chunk) = stream.next_chunk()? {
            encoder.write(chunk)?;
            check_size(HEADER_BYTES + encoder.written(), limit)?;
        }
    }
    let payload = encoder.finish()?;
    check_size(HEADER_BYTES + payload.len(), limit)?;
    Ok(payload)
}
