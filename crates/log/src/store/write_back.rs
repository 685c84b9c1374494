//! Choosing when the batches that the journal has are written back to their segments.
//!
//! That must happen before their lap is released, and a commit that meets it on the disk waits. So
//! it is spread evenly: each commit is followed by about as many bytes of it. No I/O, no clock.

use std::collections::VecDeque;

use crate::fs::WRITE_BACK_STEP;

pub(super) struct WriteBackPacer<L> {
    /// A log for each step that it has filled, oldest first.
    filled: VecDeque<L>,
    /// The bytes that have been committed, less those that have been written back.
    credit: usize,
}

impl<L> Default for WriteBackPacer<L> {
    fn default() -> Self {
        Self { filled: VecDeque::new(), credit: 0 }
    }
}

impl<L: Clone> WriteBackPacer<L> {
    /// Records that `log` has put `bytes` into the journal, which has filled so many `steps`.
    pub fn record(&mut self, log: L, bytes: usize, steps: usize) {
        self.credit += bytes;
        self.filled.extend(std::iter::repeat_n(log, steps));
    }

    /// The logs that should now write back a step each.
    pub fn take_due(&mut self) -> impl Iterator<Item = L> {
        let count = (self.credit / WRITE_BACK_STEP).min(self.filled.len());
        // Credit is not saved up, or logs that fill their steps together would write them together.
        self.credit = match self.filled.len() - count {
            0 => 0,
            _ => self.credit - count * WRITE_BACK_STEP,
        };
        self.filled.drain(..count)
    }
}

#[test]
fn logs_that_fill_their_steps_together_write_them_back_in_turn() {
    let (mut pacer, mut counts) = (WriteBackPacer::default(), Vec::new());
    for commit in 1..=8 {
        (0..8).for_each(|log| pacer.record(log, WRITE_BACK_STEP / 4, usize::from(commit % 4 == 0)));
        counts.push(pacer.take_due().count());
    }
    assert_eq!(counts, [0, 0, 0, 2, 2, 2, 2, 2]);
}
