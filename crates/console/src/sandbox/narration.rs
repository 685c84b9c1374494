//! The sentences that tell a visitor what has happened in a sandbox.

use std::collections::VecDeque;

use chiplog_log::Offset;

const SENTENCES_SHOWN: usize = 8;

/// Newest first. The sentences are numbered from 1.
#[derive(Default)]
pub(super) struct Narration(VecDeque<(u64, String)>);

impl Narration {
    pub fn add(&mut self, text: impl Into<String>) {
        let number = self.0.front().map_or(1, |(latest, _)| latest + 1);
        self.0.push_front((number, text.into()));
        self.0.truncate(SENTENCES_SHOWN);
    }

    pub fn latest(&self) -> Vec<(u64, String)> {
        self.0.iter().cloned().collect()
    }
}

/// Names the offsets `start..end` at the beginning of a sentence.
pub(super) fn offset_range(start: Offset, end: Offset) -> String {
    match end.0.saturating_sub(1) {
        last if last <= start.0 => format!("Offset {start}"),
        last => format!("Offsets {start} to {last}"),
    }
}

pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
