//! Making a log's appends durable: by a copy in the journal, or by syncing its segments.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use chiplog_record::Batches;

use super::view::Mark;
use super::{Core, End, Log, Wait};
use crate::agenda::AT_ONCE;
use crate::journal::{Entry, Group, News, Owner};
use crate::segment::Segment;
use crate::{Error, Offset, Patience, Position, Result};

impl Log {
    /// Starts a sync of all that has been appended, whatever the log's durability. When the
    /// returned [`Wait`] completes, it is on stable storage and can be read.
    pub fn sync(&self) -> Wait {
        let ends = self.ends();
        self.core.request_commit();
        Wait::new(&self.core, End::Durable, ends.end, ends.generation)
    }
}

/// All that lies between a log's durable end and its end.
pub(crate) struct Pending {
    log: Arc<Core>,
    generation: u64,
    end: Mark,
    parts: Vec<(Arc<Segment>, Range<Position>)>,
}

impl Pending {
    pub fn size(&self) -> usize {
        self.parts.iter().map(|(_, bytes)| bytes.start.until(bytes.end)).sum()
    }

    /// Copies the batches from the page cache to `group`. If that does not work, a sync will tell why.
    pub fn add_to(&self, group: &mut Group) -> bool {
        let parts = self.parts.iter().map(|(segment, bytes)| self.read(segment, bytes));
        let Ok(copies) = parts.collect::<Result<Vec<_>>>() else { return false };
        for ((segment, at), (bytes, durable)) in self.parts.iter().zip(&copies) {
            let news = News::Batches { segment: segment.base, position: at.start, bytes };
            group.add(&self.log, self.log.entry(self.generation, *durable, news));
        }
        !copies.is_empty()
    }

    /// The batches in these bytes, and the offset after them.
    fn read(&self, segment: &Segment, at: &Range<Position>) -> Result<(Vec<u8>, Offset)> {
        let mut bytes = vec![0; at.start.until(at.end)];
        segment.data.get()?.read_at(at.start, &mut bytes, Patience::Wait)?;
        // If the kernel failed to write a page back and then dropped it, what is read is the disk's.
        let (mut position, mut end) = (at.start, segment.base);
        for batch in Batches(&bytes) {
            match batch.and_then(|batch| batch.verify().map(|()| batch.header)) {
                Ok(header) => (position, end) = (position + header.size, header.next_offset()),
                Err(_) if segment.data.is_retired() => {
                    return Err(Error::Truncated(self.log.home.name.clone()));
                }
                Err(fault) => {
                    let path = segment.data.path.clone();
                    return Err(self.log.fail(Error::Damaged { path, position, fault }));
                }
            }
        }
        Ok((bytes, end))
    }

    /// Says that the journal has made it durable.
    pub fn complete(self) {
        let _ = self.log.raise_durable_end(self.end, self.generation);
    }

    pub fn sync(&self) {
        // Any other failure stops the log, which reports it to everyone who waits.
        let synced = self.log.env().meters.syncs.time(|| self.log.sync_to_end());
        if synced.is_err_and(|error| error.is_out_of_descriptors()) {
            self.log.schedule_commit(Duration::from_millis(100));
        }
    }
}

impl Core {
    pub(super) fn request_commit(self: &Arc<Self>) {
        if self.claim_commit() {
            self.env().commits.add(AT_ONCE, Arc::downgrade(self));
        }
    }

    /// Returns false if it is on the agenda of commits already. Otherwise the caller must put it there.
    pub(super) fn claim_commit(&self) -> bool {
        !self.commit_requested.swap(true, SeqCst)
    }

    pub(super) fn schedule_commit(self: &Arc<Self>, delay: Duration) {
        if !self.commit_scheduled.swap(true, SeqCst) {
            self.env().commits.add(self.env().now().plus(delay), Arc::downgrade(self));
        }
    }

    /// What a commit must make durable, if anything.
    pub(crate) fn take_pending(self: Arc<Self>) -> Option<Pending> {
        self.commit_requested.store(false, SeqCst);
        self.commit_scheduled.store(false, SeqCst);
        let view = self.view.lock();
        let (end, generation) = (view.end, view.generation);
        let waits = view.stopped.is_none() && view.durable.offset < end.offset;
        let parts = waits.then(|| view.parts_after(view.durable.segment, view.durable.position))?;
        drop(view);
        Some(Pending { log: self, generation, end, parts })
    }

    /// Makes all that has been appended durable in the segments themselves.
    pub(crate) fn sync_to_end(&self) -> Result<()> {
        let view = self.view.lock();
        view.check_writable()?;
        let (end, generation, is_news) =
            (view.end, view.generation, view.durable.offset < view.end.offset);
        let segments = view.segments_from(view.unflushed_from().0);
        drop(view);

        let sync = || {
            segments.iter().try_for_each(|segment| segment.sync())?;
            if segments.iter().any(|segment| !segment.named.load(SeqCst)) {
                self.env().disk.sync_dir(&self.home.dir)?;
                segments.iter().for_each(|segment| segment.named.store(true, SeqCst));
            }
            Ok(())
        };
        // A directory that could not be opened has not been tried, so nothing is in doubt.
        sync().map_err(
            |error: Error| if error.is_out_of_descriptors() { error } else { self.fail(error) },
        )?;
        // A removal meanwhile retires files, whose sync then does nothing.
        self.view.lock().check_writable()?;
        if is_news {
            // Before anyone is answered, so that recovery from `kill -9` knows of every answer.
            self.env().journal.note(self.env(), &self.entry(generation, end.offset, News::Nothing));
        }
        self.raise_durable_end(end, generation)
    }

    fn raise_durable_end(&self, end: Mark, generation: u64) -> Result<()> {
        self.update(|view| {
            if view.generation == generation && view.stopped.is_none() {
                view.durable = view.durable.max(end);
            }
            view.check_writable()
        })
    }

    pub(super) fn entry<'a>(&self, generation: u64, durable: Offset, news: News<'a>) -> Entry<'a> {
        let owner = Owner { name: self.home.name.clone(), topic_id: self.topic_id, generation };
        Entry { owner, durable, news }
    }

    /// Hands the durable end to the checkpoints. This alone needs no lock.
    pub(crate) fn note_durable_end(&self) {
        let ends = self.view.lock().ends();
        self.env().checkpoints.change(&self.home.name, |log| {
            if log.generation == ends.generation {
                log.durable = log.durable.max(Some(ends.durable));
            }
        });
    }
}
