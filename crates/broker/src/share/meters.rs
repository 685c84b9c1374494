//! What this node counts of share groups.

use chiplog_log::internal::meters::Counter;

/// Each counts offsets, in the partitions that this node has led.
#[derive(Default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ShareMeters {
    pub delivered: Counter,
    pub accepted: Counter,
    pub released: Counter,
    pub rejected: Counter,
    /// Those whose locks have run out.
    pub expired: Counter,
    /// Those whose dead letters were written.
    pub letters: Counter,
}
