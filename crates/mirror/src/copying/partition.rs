//! One partition that is being copied, in one leader epoch: its progress, its lag and its troubles.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::MirrorStage;
use chiplog_cluster::mirroring::{Ask, Copier, CopyError, SourceAnswer};
use chiplog_log::Offset;
use chiplog_log::internal::Appends;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::host::Led;
use crate::messages::PartitionStatus;

/// A partition is not fetched while so many of its bytes wait for the high watermark.
const UNCOMMITTED_BYTES: usize = 32 << 20;
/// The pause after a failure.
const RETRY: Duration = Duration::from_millis(200);
/// A broker with old metadata can seem to have lost records. So a loss must show for this long.
const CONFIRMATION: Duration = Duration::from_secs(5);
/// A partition that had everything this lately has no lag. It is longer than an idle fetch waits.
const JUST_NOW: Duration = Duration::from_secs(2);

pub(super) struct PartitionCopy {
    pub led: Led,
    /// It is locked while the log is written.
    copier: Mutex<Copier>,
    progress: Mutex<Progress>,
}

struct Progress {
    source_end: Option<Offset>,
    /// The source's end at some moment, and that moment. It is renewed once the log has reached it.
    goal: Option<(Offset, Instant)>,
    /// The moment of the last goal that was reached.
    caught_up: Option<Instant>,
    /// When this node began to copy the partition.
    began: Instant,
    is_checked: bool,
    /// The log's end and the size of each append that may still be above the high watermark.
    uncommitted: VecDeque<(Offset, usize)>,
    failure: Option<(String, Instant)>,
    /// Since when each failure has been the loss of records at the source.
    suspected_since: Option<Instant>,
}

/// Why a partition is not fetched now.
pub(super) enum Hindrance {
    /// The high watermark must reach this offset first.
    Uncommitted(Offset),
    Pause,
}

impl Progress {
    fn new() -> Self {
        let (source_end, goal, caught_up, uncommitted, failure, suspected_since) =
            Default::default();
        Self {
            source_end,
            goal,
            caught_up,
            began: Instant::now(),
            is_checked: false,
            uncommitted,
            failure,
            suspected_since,
        }
    }

    /// For the next leader epoch on this node. If that `is_held`, no fetch will check the log again.
    fn continued(&self, is_held: bool) -> Self {
        let &Self { source_end, caught_up, began, .. } = self;
        Self { source_end, caught_up, began, is_checked: self.is_checked && is_held, ..Self::new() }
    }

    fn works(&self) -> bool {
        self.failure.is_none() && self.source_end.is_some()
    }
}

impl PartitionCopy {
    /// The copy that there was `before`, if its leader epoch goes on. A new one takes over its lag.
    pub fn succeeding(before: Option<Arc<Self>>, led: &Led) -> Arc<Self> {
        let goes_on =
            |it: &Self| it.led.epoch == led.epoch && Arc::ptr_eq(&it.led.replica, &led.replica);
        let progress = match before {
            Some(before) if goes_on(&before) => return before,
            Some(before) => {
                before.progress.lock().continued(led.stage() == Some(MirrorStage::Held))
            }
            None => Progress::new(),
        };
        let copier = Mutex::new(Copier::new(led.replica.clone(), led.epoch));
        Arc::new(Self { led: led.clone(), copier, progress: Mutex::new(progress) })
    }

    pub fn ask(&self, now: Instant) -> Result<Ask, Hindrance> {
        let mut progress = self.progress.lock();
        if !progress.uncommitted.is_empty() {
            let high_watermark = self.led.replica.log().ends().high_watermark;
            progress.uncommitted.retain(|&(end, _)| end > high_watermark);
        }
        if progress.uncommitted.iter().map(|(_, bytes)| bytes).sum::<usize>() > UNCOMMITTED_BYTES {
            return Err(Hindrance::Uncommitted(progress.uncommitted[0].0));
        } else if progress.failure.as_ref().is_some_and(|&(_, at)| now < at + RETRY) {
            return Err(Hindrance::Pause);
        }
        self.copier.try_lock().map(|copier| copier.ask()).ok_or(Hindrance::Pause)
    }

    /// See [`Copier::receive`]. This waits for the disk.
    pub fn receive(
        &self,
        (asked, answer): (Ask, SourceAnswer<'_>),
        has_all_tombstones: bool,
        appends: &mut Appends,
    ) {
        let log = self.led.replica.log();
        if log.needs_room_to_append() {
            log.make_room_to_append();
        }
        let mut copier = self.copier.lock();
        let received = copier.receive((asked, answer), has_all_tombstones, appends);
        self.progress.lock().is_checked = copier.is_linked();
        match (received, answer) {
            (Err(CopyError::Log(error)), _) => self.note_failure(error.to_string()),
            (Err(loss), _) => self.suspect(loss.to_string()),
            (Ok(()), SourceAnswer::Batches { bytes, high_watermark, .. }) => {
                let (mut progress, end) = (self.progress.lock(), log.ends().end);
                (progress.failure, progress.suspected_since) = (None, None);
                progress.source_end = Some(high_watermark);
                progress.uncommitted.extend((!bytes.is_empty()).then_some((end, bytes.len())));
            }
            (Ok(()), _) => {}
        }
    }

    /// For a fetch that was `sent` then, and has been answered. The answer need not name the partition.
    pub fn note_contact(&self, sent: Instant) {
        let mut progress = self.progress.lock();
        if let Some(source_end) = progress.source_end.filter(|_| progress.failure.is_none()) {
            let copied = self.led.replica.log().ends().high_watermark;
            if let Some((_, at)) = progress.goal.take_if(|(goal, _)| *goal <= copied) {
                progress.caught_up = Some(at);
            }
            match source_end <= copied {
                true => progress.caught_up = Some(sent),
                false => _ = progress.goal.get_or_insert((source_end, sent)),
            }
        }
    }

    /// For a failure that may pass.
    pub fn note_failure(&self, reason: String) {
        let mut progress = self.progress.lock();
        (progress.failure, progress.suspected_since) = (Some((reason, Instant::now())), None);
    }

    /// The same, unless its fetches still work.
    pub fn note_unreachable(&self, error: &crate::Error) {
        if !self.progress.lock().works() {
            self.note_failure(error.to_string());
        }
    }

    /// For a sign that the source has lost or deleted records.
    pub fn suspect(&self, reason: String) {
        let mut progress = self.progress.lock();
        progress.failure = Some((reason, Instant::now()));
        progress.suspected_since.get_or_insert_with(Instant::now);
    }

    /// `None` unless the sign has shown again after long enough.
    pub fn reason_to_stop(&self, now: Instant) -> Option<String> {
        let progress = self.progress.lock();
        let ((reason, seen), since) = progress.failure.as_ref().zip(progress.suspected_since)?;
        (*seen >= since + CONFIRMATION && now < *seen + CONFIRMATION).then(|| reason.clone())
    }

    /// How long ago it is known to have had all records.
    pub fn time_behind(&self) -> Duration {
        self.progress.lock().caught_up.map_or(Duration::MAX, |at| at.elapsed())
    }

    pub fn new_log_start(&self) -> Option<Offset> {
        let is_suspect = self.progress.lock().suspected_since.is_some();
        self.copier.try_lock().filter(|_| !is_suspect)?.new_log_start()
    }

    /// Adds what the log does not know.
    pub fn describe(&self, status: &mut PartitionStatus) {
        let progress = self.progress.lock();
        status.source_end = progress.source_end.map(|end| end.0);
        status.trouble = progress.failure.as_ref().map(|(reason, _)| reason.clone());
        let behind = progress.caught_up.unwrap_or(progress.began).elapsed();
        (status.has_caught_up, status.is_checked) =
            (progress.caught_up.is_some(), progress.is_checked);
        let is_level = status.lag() == Some(0) && behind < JUST_NOW;
        status.lag_ms = if is_level { 0 } else { behind.as_millis() as u64 };
    }
}
