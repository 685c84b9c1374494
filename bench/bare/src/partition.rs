//! A partition: one file, and where each batch is in it.

use std::fs::File;
use std::io::IoSlice;
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use chiplog_record::Batch;
use parking_lot::{Condvar, Mutex};

use crate::Result;

pub struct Partition {
    pub file: File,
    /// The offset and position of each batch, and then of the end.
    places: Mutex<Vec<(i64, u64)>>,
    grown: Condvar,
}

impl Partition {
    pub fn create(dir: &Path) -> Result<Self> {
        std::fs::create_dir(dir)?;
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .open(dir.join("batches.log"))?;
        Ok(Self { file, places: Mutex::new(vec![(0, 0)]), grown: Condvar::new() })
    }

    pub fn end(&self) -> i64 {
        self.places.lock().last().map_or(0, |(offset, _)| *offset)
    }

    pub fn append(&self, bytes: &[u8]) -> Result<i64> {
        let batch = Batch::parse(bytes)?;
        batch.verify()?;
        let mut places = self.places.lock();
        let (offset, position) = places[places.len() - 1];
        let parts = [&offset.to_be_bytes(), &bytes[8..]];
        if rustix::io::pwritev(&self.file, &parts.map(IoSlice::new), position)? < bytes.len() {
            return Err("the disk is full".into());
        }
        places.push((offset + i64::from(batch.header.count), position + bytes.len() as u64));
        drop(places);
        self.grown.notify_all();
        Ok(offset)
    }

    /// The whole batches from `offset` on that fit in `most` bytes, once there are any.
    pub fn find(&self, offset: i64, most: u64, patience: Duration) -> Range<u64> {
        let mut places = self.places.lock();
        let first = places.partition_point(|place| place.0 <= offset).saturating_sub(1);
        self.grown.wait_while_for(&mut places, |places| places.len() == first + 1, patience);
        let start = places[first].1;
        start..places[places.partition_point(|place| place.1 <= start + most) - 1].1
    }
}
