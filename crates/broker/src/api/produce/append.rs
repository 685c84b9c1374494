//! The batches of one Produce, on their way into their logs.

use std::time::Duration;

use chiplog_log::internal::PartitionError;
use chiplog_log::internal::{Appends, End, Guard, PartitionLog, Sequencing};
use chiplog_log::{BatchError, Codec, Error, Ticket, Timestamp, Wait};
use chiplog_record::{Header, OffsetExt, Sequence, TimestampExt};
use chiplog_wire::Code;
use chiplog_wire::messages::produce_response::PartitionProduceResponse;
use tokio::task::{block_in_place, yield_now};
use tokio::time::Instant;

use super::refusals::{RefusedAhead, SEND_AGAIN};
use crate::api::Call;
use crate::api_error::ApiError;
use crate::disk::{on_disk_thread, turn_to_append};
use crate::metadata::{PartitionSnapshot, TopicSnapshot};
use crate::node::Duty;

/// A batch that decompresses to more than this is checked in its turn, off the network threads.
const USUAL_BYTES: usize = 4 << 20;
/// After decompressing for so long, a request lets other connections have the thread.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// Once a response names so many records at fault, it names only the first of each further batch.
const RECORD_ERRORS: usize = 10_000;

/// What a request has for one partition.
#[derive(Clone, Copy)]
pub(super) struct ProducedBatch<'a> {
    pub index: i32,
    pub bytes: &'a [u8],
    pub header: Option<Header>,
    pub guard: Option<Guard>,
    pub ahead: RefusedAhead,
}

impl ProducedBatch<'_> {
    /// Behind a refused batch, a first sequence above 0 does not mean that the log has forgotten
    /// the producer. So the log must then insist on 0.
    fn strict_guard(&self) -> Option<Guard> {
        let sent = self.header.and_then(|header| header.producer);
        let Some(sent) = sent.filter(|_| self.ahead != RefusedAhead::Nothing) else {
            return self.guard;
        };
        let mut guard = self.guard.unwrap_or_else(|| Guard::plain(sent.id, sent.epoch));
        guard.sequencing = Sequencing::FromZero;
        Some(guard)
    }
}

pub(super) struct RequestAppender<'a> {
    call: Call<'a>,
    acks: i16,
    together: Appends,
    decompresses_since: Option<Instant>,
    has_followers: bool,
    record_errors_left: usize,
}

impl<'a> RequestAppender<'a> {
    pub fn new(call: Call<'a>, acks: i16) -> Self {
        Self {
            call,
            acks,
            together: Appends::default(),
            decompresses_since: None,
            has_followers: false,
            record_errors_left: RECORD_ERRORS,
        }
    }

    /// Fills in the `answer`, and returns what it must wait for.
    pub async fn append(
        &mut self,
        topic: &TopicSnapshot,
        batch: ProducedBatch<'_>,
        answer: &mut PartitionProduceResponse,
    ) -> Result<Wait, ApiError> {
        let partition = self.validate(topic, batch).map_err(|error| self.redirect(error))?;
        if batch.header.is_some_and(|header| header.codec != Codec::None)
            && self.decompresses_since.get_or_insert_with(Instant::now).elapsed() > TIME_SLICE
        {
            yield_now().await;
            self.decompresses_since = Some(Instant::now());
        }
        self.has_followers |= partition.has_followers;
        let leader = partition.as_leader(Duty::Produce)?;
        let log =
            if self.acks == -1 { leader.create_log_with_min_isr() } else { leader.create_log() }?;
        let written = self.write(log, batch.bytes, batch.strict_guard()).await;
        let ticket = written.map_err(|error| match (error, batch.ahead) {
            (
                Error::Partition(PartitionError::OutOfSequence { .. }),
                RefusedAhead::Refused(code),
            ) => ApiError::new(code, "an earlier batch of this producer was refused"),
            (
                Error::Partition(PartitionError::OutOfSequence { expected: Sequence(0), .. }),
                RefusedAhead::Unknown,
            ) => ApiError::new(
                SEND_AGAIN,
                "the partition lacks this producer's earlier batches; \
                 send all unanswered batches again",
            ),
            // In the newer protocol, a marker in the batch's own epoch is that of the transaction before.
            (Error::Partition(PartitionError::TransactionEnded(_)), _)
                if self.call.head.version >= 12 =>
            {
                ApiError::new(
                    SEND_AGAIN,
                    "the producer's last transaction has only just ended here",
                )
            }
            (Error::Batch(first), _) if first.record().is_some() => {
                let faults = log.record_faults(batch.bytes, USUAL_BYTES, self.record_errors_left);
                self.record_errors_left -= faults.len();
                ApiError::of_records(faults).unwrap_or_else(|| Error::Batch(first).into())
            }
            (error, _) => partition.api_error(error),
        })?;
        topic.meters.produced_bytes.add(batch.bytes.len() as u64);
        topic.meters.produced_records.add(ticket.offsets().end.0 - ticket.offsets().start.0);
        answer.base_offset = ticket.offsets().start.raw();
        answer.log_append_time_ms = Timestamp::raw(ticket.append_time());
        answer.log_start_offset = partition.log_start().unwrap_or_default().raw();
        let awaited = if self.acks == -1 { End::HighWatermark } else { End::Committed };
        Ok(awaited.wait_for(ticket))
    }

    /// Begins the commit, by dropping the appends. Returns whether it may have to wait for other nodes.
    pub fn finish(self) -> bool {
        self.has_followers
    }

    /// During a controlled shutdown every producer is sent to the next leader, whatever else is wrong.
    fn redirect(&self, error: ApiError) -> ApiError {
        if self.call.node().is_shutting_down() { Code::NotLeaderOrFollower.into() } else { error }
    }

    /// Finds the batch's partition, and refuses what no leader would take.
    fn validate<'t>(
        &self,
        topic: &'t TopicSnapshot,
        ProducedBatch { index, header, guard, .. }: ProducedBatch,
    ) -> Result<&'t PartitionSnapshot, ApiError> {
        let partition = topic.partition(index)?;
        topic.check_unmirrored(partition)?;
        let refuse = |code, reason| Err(ApiError::new(code, reason));
        if !(-1..=1).contains(&self.acks) {
            Err(Code::InvalidRequiredAcks.into())
        } else if topic.is_internal() {
            refuse(Code::InvalidTopicException, "only the broker writes to an internal topic")
        } else if self.call.head.version < 7
            && header.is_some_and(|header| header.codec == Codec::Zstd)
        {
            refuse(Code::UnsupportedCompressionType, "zstd needs version 7 of Produce")
        } else if guard.is_none()
            && header.is_some_and(|h| h.transactional && !h.control && h.producer.is_some())
        {
            refuse(
                Code::TransactionalIdAuthorizationFailed,
                "a transactional batch needs a transactional id in its request",
            )
        } else {
            Ok(partition)
        }
    }

    async fn write(
        &mut self,
        log: &PartitionLog,
        batch: &[u8],
        guard: Option<Guard>,
    ) -> Result<Ticket, Error> {
        if log.needs_room_to_append() {
            // The batches so far need not wait for this.
            drop(std::mem::take(&mut self.together));
            let log = log.clone();
            on_disk_thread(log.disk(), move || log.make_room_to_append()).await;
        }
        let _turn = turn_to_append(log).await;
        let most = self.call.settings().limits.expanded_bytes;
        self.together.limit_expansion(most.min(USUAL_BYTES));
        match self.together.append_batch(log, batch, guard) {
            Err(Error::Batch(BatchError::Expands { limit })) if limit < most => {
                let _turn = self.call.turns().for_batch().await;
                self.together.limit_expansion(most);
                block_in_place(|| self.together.append_batch(log, batch, guard))
            }
            appended => appended,
        }
    }
}
