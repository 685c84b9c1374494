//! A segment that compaction is writing, under names that end in `.cleaned`.

use std::sync::Arc;

use chiplog_record::{Header, TimestampExt};

use super::index::encode;
use super::outline::SegmentOutline;
use super::{Aborted, Home, Segment};
use crate::fs::{Draw, File, Mode, SYNC_STEP, WriteBack};
use crate::{Error, Offset, Position, Result, Timestamp, layout};

const BUFFER_BYTES: usize = 256 << 10;

pub(crate) struct Draft {
    home: Arc<Home>,
    pub base: Offset,
    /// `None` once it is closed.
    file: Option<File>,
    outline: SegmentOutline,
    /// The aborts whose markers it has.
    pub aborts: Vec<Aborted>,
    written: Position,
    written_back: Position,
    buffer: Vec<u8>,
    /// When the first of its tombstones expires.
    horizon: Option<Timestamp>,
}

impl Draft {
    pub fn create(home: &Arc<Home>, base: Offset) -> Result<Self> {
        let path = layout::file(&home.dir, base, layout::LOG).with_added_extension(layout::CLEANED);
        let (file, outline) = (
            home.env.disk.open(&path, Mode::Create)?,
            SegmentOutline::draft(&home.env, &home.dir, base),
        );
        Ok(Self {
            home: home.clone(),
            base,
            file: Some(file),
            outline,
            aborts: Vec::new(),
            written: Position(0),
            written_back: Position(0),
            buffer: Vec::new(),
            horizon: None,
        })
    }

    pub fn size(&self) -> u64 {
        (self.written + self.buffer.len()).0
    }

    /// The offset after its last batch.
    pub fn end(&self) -> Offset {
        self.outline.end
    }

    /// Whether `bytes` more would keep it within the log's limits. An empty draft takes anything.
    pub fn has_room(&self, bytes: u64) -> bool {
        let config = self.home.config.load();
        self.size() == 0
            || (self.size() + bytes <= config.segment_bytes.into()
                && !self.outline.is_full(config.index_bytes))
    }

    pub fn push(&mut self, header: &Header, batch: &[u8]) -> Result<()> {
        self.outline.observe(header, Position(self.size()), self.home.config.load().index_interval);
        self.horizon = Timestamp::earlier(self.horizon, header.horizon());
        if self.buffer.len() + batch.len() <= BUFFER_BYTES {
            self.buffer.extend_from_slice(batch);
            return Ok(());
        }
        self.write(batch)
    }

    /// Makes the batches durable, and frees the file and the buffer. Retention goes by `modified`
    /// where records have no time.
    pub fn close(&mut self, modified: Timestamp) -> Result<()> {
        self.write(&[])?;
        self.buffer = Vec::new();
        self.file
            .take()
            .map_or(Ok(()), |file| file.set_modified(modified).and_then(|()| file.sync()))
    }

    /// Writes and syncs the indexes. Returns the segment that this is once it has its real names.
    pub fn finish(mut self) -> Result<Arc<Segment>> {
        self.outline.index_newest();
        for unsaved in
            [self.outline.offsets.unsaved(), self.outline.times.unsaved()].iter().flatten()
        {
            unsaved.write(&self.home.env.disk)?;
        }
        if !self.aborts.is_empty() {
            let path = layout::file(&self.home.dir, self.base, layout::TXN_INDEX);
            let file = self.home.env.disk.recreate(&path.with_added_extension(layout::CLEANED))?;
            file.write_at(Position(0), [&encode(&self.aborts, self.base), &[]])?;
            file.sync()?;
        }
        let segment = Segment::open(&self.home, self.base, self.written);
        segment.set_aborts(&self.aborts);
        segment.set_horizon(self.horizon);
        Ok(segment)
    }

    fn write(&mut self, more: &[u8]) -> Result<()> {
        let (env, file) =
            (&self.home.env, self.file.as_ref().expect("a closed draft is not written to"));
        if !env.space.can_afford((self.buffer.len() + more.len()) as u64) {
            return Err(Error::Full(env.dir.clone()));
        }
        file.write_drawing(self.written, [&self.buffer, more], Draw::Never)?;
        self.written = self.written + self.buffer.len() + more.len();
        if self.written_back.until(self.written) >= SYNC_STEP {
            let from = std::mem::replace(&mut self.written_back, self.written);
            file.write_back(from..self.written, WriteBack::Flushing)?;
        }
        self.buffer.clear();
        Ok(())
    }
}
