//! Warnings about clients, who must not be able to fill the log.

use std::fmt::Display;
use std::time::{Duration, Instant};

use chiplog_record::Escaped;
use parking_lot::Mutex;

const LINES: usize = 20;
const PERIOD: Duration = Duration::from_secs(10);

/// When the period began, and how many there have been since.
#[derive(Default)]
pub(crate) struct ClientWarnings(Mutex<Option<(Instant, usize)>>);

impl ClientWarnings {
    /// Logs `warning` unless there have been too many lately. It may quote the client.
    pub fn warn(&self, warning: impl Display) {
        let mut period = self.0.lock();
        period.take_if(|(began, _)| began.elapsed() >= PERIOD);
        let (_, count) = period.get_or_insert_with(|| (Instant::now(), 0));
        *count += 1;
        let count = *count;
        drop(period);
        if count <= LINES {
            let text = warning.to_string();
            tracing::warn!("{}", Escaped(&text[..text.floor_char_boundary(1000)]));
        } else if count == LINES + 1 {
            tracing::warn!(
                "too many client warnings; further ones are not logged for up to {PERIOD:?}"
            );
        }
    }
}
