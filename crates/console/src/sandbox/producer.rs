//! The sandbox's producer. It generates records, and batches them as Kafka's clients do.

use std::time::Duration;

use chiplog_log::{Codec, Result, Timestamp};
use chiplog_record::BatchBuilder;
use fastrand::Rng;
use serde::Serialize;

/// A record as it is drawn.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Chip {
    /// `None` until the broker has appended the record.
    pub offset: Option<u64>,
    pub key: String,
    /// A tombstone has none.
    pub value: Option<String>,
}

#[derive(Default)]
pub(super) struct SandboxProducer {
    /// The records of the batch that is being filled, and when the first of them was added.
    waiting: Vec<Chip>,
    since: Option<Timestamp>,
    batch: BatchBuilder,
    serial: u64,
}

impl SandboxProducer {
    /// A record whose key is one of the first `keys` letters.
    pub fn generate(&mut self, keys: u8, rng: &mut Rng) -> Chip {
        const STATES: [&str; 4] = ["placed", "paid", "packed", "shipped"];
        self.serial += 1;
        let value = format!("order {} was {}", self.serial, STATES[rng.usize(..STATES.len())]);
        Chip { offset: None, key: char::from(b'A' + rng.u8(..keys)).into(), value: Some(value) }
    }

    pub fn waiting(&self) -> &[Chip] {
        &self.waiting
    }

    /// How long the batch has lingered. `None` if it is empty.
    pub fn lingered(&self, now: Timestamp) -> Option<Duration> {
        self.since.map(|since| now.since(since))
    }

    /// The size of the batch so far, before compression.
    pub fn bytes(&self) -> usize {
        if self.waiting.is_empty() { 0 } else { self.batch.size() }
    }

    /// Whether the batch would stay within `limit`. An empty batch takes any record.
    pub fn has_room(&self, chip: &Chip, now: Timestamp, limit: usize) -> bool {
        let mut trial = self.batch.clone();
        push(&mut trial, chip, now);
        self.waiting.is_empty() || trial.size() <= limit
    }

    pub fn add(&mut self, chip: Chip, now: Timestamp) {
        push(&mut self.batch, &chip, now);
        self.waiting.push(chip);
        self.since.get_or_insert(now);
    }

    /// The encoded batch, unless it is empty.
    pub fn take(&mut self, codec: Codec) -> Result<Option<Vec<u8>>> {
        self.waiting.clear();
        let batch = self.since.take().map(|_| std::mem::take(&mut self.batch));
        Ok(batch.map(|batch| batch.finish(codec)).transpose()?)
    }
}

fn push(batch: &mut BatchBuilder, chip: &Chip, now: Timestamp) {
    batch.push(now, Some(chip.key.as_bytes()), chip.value.as_deref().map(str::as_bytes), []);
}
