//! One pass over the partitions of a fetch.

use chiplog_log::{
    Codec, End, Ends, Error, Fetch, FileRange, LeaderEpoch, Log, Offset, Patience, Wait,
};
use chiplog_wire::Code;
use chiplog_wire::fetch::{Bounds, Partition, TopicKey};

use crate::api::Permitted;
use crate::failure::Failure;
use crate::topics;

/// What a fetcher wants of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Wanted {
    pub topic: TopicKey,
    pub index: i32,
    pub offset: i64,
    pub max_bytes: i32,
    pub current_epoch: i32,
    pub last_epoch: i32,
}

pub(super) struct Plan {
    pub wanted: Vec<Wanted>,
    pub version: i16,
    pub until: End,
    pub max_bytes: usize,
    pub from_replica: bool,
}

#[derive(Default)]
pub(super) struct Harvest {
    /// One for each that is wanted, in the same order.
    pub partitions: Vec<Partition>,
    pub bytes: usize,
    /// Waiting would be wrong: there is an error to report, or more than this reply can take.
    pub urgent: bool,
    /// The pass was given up, because it would have waited for the disk.
    pub cold: bool,
}

impl Plan {
    /// Batches that are known to be fresh are in the page cache, without a look.
    pub fn read(&self, topics: &Permitted, patience: Patience, is_fresh: bool) -> Harvest {
        let mut harvest =
            Harvest { partitions: Vec::with_capacity(self.wanted.len()), ..Harvest::default() };
        for wanted in &self.wanted {
            let (topic, index) = (wanted.topic.clone(), wanted.index);
            let mut answer = Partition {
                topic,
                index,
                error: None,
                bounds: None,
                diverging: None,
                aborted: None,
                batches: None,
            };
            let read = locate(topics, wanted).and_then(|partition| {
                let Some(log) = self.admit(partition, wanted)? else {
                    answer.bounds = (wanted.offset == 0).then(Bounds::default);
                    return answer.bounds.map(drop).ok_or(Code::OffsetOutOfRange.into());
                };
                let read =
                    self.read_log(log, wanted, (patience, is_fresh), &mut harvest, &mut answer);
                harvest.cold = matches!(read, Err(Error::NotCached));
                if harvest.cold { Ok(()) } else { read.map_err(|error| partition.failure(error)) }
            });
            if harvest.cold {
                break;
            }
            answer.error = read.err().map(|failure| match failure.code {
                Code::KafkaStorageError if self.version <= 5 => Code::NotLeaderOrFollower,
                code => code,
            });
            harvest.urgent |= answer.error.is_some() || answer.diverging.is_some();
            harvest.partitions.push(answer);
        }
        harvest
    }

    fn admit<'a>(
        &self,
        partition: &'a topics::Partition,
        wanted: &Wanted,
    ) -> Result<Option<&'a Log>, Failure> {
        let log = partition.log_in_epoch(wanted.current_epoch)?;
        if self.from_replica {
            return Err(Code::NotLeaderOrFollower.into());
        }
        if self.version < 10 && log.is_some_and(|log| log.config().compression == Some(Codec::Zstd))
        {
            return Err(Code::UnsupportedCompressionType.into());
        }
        Ok(log)
    }

    fn read_log(
        &self,
        log: &Log,
        wanted: &Wanted,
        (patience, is_fresh): (Patience, bool),
        harvest: &mut Harvest,
        answer: &mut Partition,
    ) -> Result<(), Error> {
        // A negative offset is out of range like any other.
        let from = Offset(wanted.offset as u64);
        if let Some(last) = LeaderEpoch::from_raw(wanted.last_epoch) {
            let ends = log.ends();
            let known = log.epoch_end(last).filter(|_| wanted.offset >= ends.start.raw());
            let (epoch, end) = known
                .ok_or(Error::OutOfRange { requested: from, available: ends.start..ends.end })?;
            if epoch < last || end < from {
                (answer.diverging, answer.bounds) = (Some((epoch, end)), Some(bounds(ends)));
                return Ok(());
            }
        }

        // What little is left of a full reply is not worth a lookup in every other partition.
        let room = Some(self.max_bytes.saturating_sub(harvest.bytes));
        let room = room.filter(|&room| room > self.max_bytes / 32).unwrap_or(0);
        let mut request = Fetch::new(from, room.min(wanted.max_bytes.max(0) as usize));
        // Only the first batch of a reply may break the limits, so that a consumer always advances.
        (request.until, request.patience, request.at_least_one) =
            (self.until, patience, harvest.bytes == 0);
        (request.skips_empty, request.is_fresh) = (true, is_fresh);
        let fetched = log.fetch(request)?;
        harvest.bytes += fetched.batches.as_ref().map_or(0, FileRange::size);
        harvest.urgent |= fetched.more;
        answer.bounds = Some(bounds(fetched.ends));
        let aborted = fetched.aborted.iter().map(|abort| (abort.producer.0, abort.first));
        answer.aborted = (self.until == End::LastStable).then(|| aborted.collect());
        answer.batches = fetched.batches;
        Ok(())
    }

    /// For each partition, the moment when it has more to show than it had in `seen`.
    pub fn arrivals(&self, topics: &Permitted, seen: &[Partition]) -> Vec<Wait> {
        let arrival = |(wanted, seen): (&Wanted, &Partition)| {
            let log = locate(topics, wanted).ok()?.log().ok()??;
            // A log that has failed will never grow, and waiting for it would end at once.
            if let Some(Error::Failed { .. }) = log.failure() {
                return None;
            }
            let Bounds { last_stable, high_watermark, .. } = seen.bounds?;
            Some(log.reach(
                self.until,
                if self.until == End::LastStable { last_stable } else { high_watermark }.next(),
            ))
        };
        self.wanted.iter().zip(seen).filter_map(arrival).collect()
    }
}

fn locate<'a>(topics: &'a Permitted, wanted: &Wanted) -> Result<&'a topics::Partition, Failure> {
    let topic = match &wanted.topic {
        TopicKey::Name(name) => topics.named(name),
        TopicKey::Id(id) => topics.with_id(*id),
    };
    Ok(topic?.partition(wanted.index)?)
}

fn bounds(Ends { start, high_watermark, last_stable, .. }: Ends) -> Bounds {
    Bounds { start, high_watermark, last_stable }
}
