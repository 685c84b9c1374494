//! The batches of one Produce, on their way into their logs.

use std::time::Duration;

use chiplog_log::{
    Appends, BatchError, Codec, End, Error, Guard, Log, Sequencing, Ticket, Timestamp, Wait,
};
use chiplog_record::{Header, Sequence};
use chiplog_wire::Code;
use chiplog_wire::messages::produce_response::PartitionProduceResponse;
use tokio::task::{block_in_place, yield_now};
use tokio::time::Instant;

use super::setbacks::{Ahead, SEND_AGAIN};
use crate::api::Call;
use crate::failure::Failure;
use crate::topics::Topic;

/// A batch that decompresses to more than this is checked in its turn, off the network threads.
const USUAL_BYTES: usize = 4 << 20;
/// After decompressing for so long, a request lets other connections have the thread.
const STINT: Duration = Duration::from_millis(5);

/// What a request has for one partition.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub index: i32,
    pub bytes: &'a [u8],
    pub header: Option<Header>,
    pub guard: Option<Guard>,
    pub ahead: Ahead,
}

impl Batch<'_> {
    /// Behind a refused batch, a late start is no sign that the log has forgotten the producer.
    fn strict_guard(&self) -> Option<Guard> {
        let sent = self.header.and_then(|header| header.producer);
        let Some(sent) = sent.filter(|_| self.ahead != Ahead::Nothing) else { return self.guard };
        let mut guard = self.guard.unwrap_or_else(|| Guard::plain(sent.id, sent.epoch));
        guard.sequencing = Sequencing::FromZero;
        Some(guard)
    }
}

pub(super) struct Appender<'a> {
    call: Call<'a>,
    acks: i16,
    together: Appends,
    decompresses_since: Option<Instant>,
    is_shared: bool,
}

impl<'a> Appender<'a> {
    pub fn new(call: Call<'a>, acks: i16) -> Self {
        Self {
            call,
            acks,
            together: Appends::default(),
            decompresses_since: None,
            is_shared: false,
        }
    }

    /// Fills in the `answer`, and returns what it must wait for.
    pub async fn append(
        &mut self,
        topic: &Topic,
        batch: Batch<'_>,
        answer: &mut PartitionProduceResponse,
    ) -> Result<Wait, Failure> {
        self.call.takes_writes().then_some(()).ok_or(Code::NotLeaderOrFollower)?;
        let partition = topic.partition(batch.index)?;
        self.check(topic, batch)?;
        if batch.header.is_some_and(|header| header.codec != Codec::None)
            && self.decompresses_since.get_or_insert_with(Instant::now).elapsed() > STINT
        {
            yield_now().await;
            self.decompresses_since = Some(Instant::now());
        }
        self.is_shared |= partition.is_shared;
        let log = if self.acks == -1 { partition.create_if_enough() } else { partition.create() }?;
        let written = self.write(log, batch.bytes, batch.strict_guard()).await;
        let ticket = written.map_err(|error| match (error, batch.ahead) {
            (Error::OutOfSequence { .. }, Ahead::Refused(code)) => {
                Failure::new(code, "an earlier batch of this producer was refused")
            }
            (Error::OutOfSequence { expected: Sequence(0), .. }, Ahead::Unknown) => Failure::new(
                SEND_AGAIN,
                "the partition lacks this producer's earlier batches; send all that are unanswered again",
            ),
            // In the newer protocol, a marker in the batch's own epoch is that of the transaction before.
            (Error::TransactionEnded(_), _) if self.call.head.version >= 12 => {
                Failure::new(SEND_AGAIN, "the producer's last transaction has only just ended here")
            }
            (error, _) => partition.failure(error),
        })?;
        answer.base_offset = ticket.offsets().start.raw();
        answer.log_append_time_ms = Timestamp::raw(ticket.append_time());
        answer.log_start_offset = log.ends().start.raw();
        Ok(ticket.until(if self.acks == -1 { End::HighWatermark } else { End::Committed }))
    }

    /// Begins the commit, by dropping the appends. Returns whether it may have to wait for other nodes.
    pub fn finish(self) -> bool {
        self.is_shared
    }

    fn check(&self, topic: &Topic, Batch { header, guard, .. }: Batch) -> Result<(), Failure> {
        let refuse = |code, reason| Err(Failure::new(code, reason));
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
            Ok(())
        }
    }

    async fn write(
        &mut self,
        log: &Log,
        batch: &[u8],
        guard: Option<Guard>,
    ) -> Result<Ticket, Error> {
        let most = self.call.settings().bounds.expanded_bytes;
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
