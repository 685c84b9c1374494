//! One partition's log, in parts. Each part knows only parts above it in this table.
//!
//! | Part | Owns |
//! |---|---|
//! | `LogState` | The `View`: the segment list, the leader epochs, the ends and the replica's role |
//! | `Recorder` | The log's entry in the store's checkpoints |
//! | `Committer` | The durable end, and the log's place on the agenda of commits |
//! | `LogAppender` | The `Writer`: the log end offset, the active segment and the producers |
//! | `Flusher` | The `Upkeep`: the flushed end, and what the small files hold |
//! | `Auditor` | Verdicts on damage, and rebuilding derived files |
//! | `ReadChecks` | Checking batches on their way to a reader |
//! | `Fetcher` | Finding batches by offset, and what readers must know of lost ones |
//! | `Retainer` | The log start offset, and segments that wait to be deleted |
//! | `Compactor` | Passes of compaction |
//! | `OpenLog` | Putting the parts together |
//!
//! Three locks guard a log, taken in this order:
//!
//! | Lock | Held by | For |
//! |---|---|---|
//! | Upkeep, `Flusher::lock` | flush, truncation, retention, a swap, closing | as long as the disk takes |
//! | Writer, `LogAppender::lock` | one append, or a backup's cut | one write to the page cache |
//! | View, `LogState::view` | everyone | a few loads and stores, never I/O |

mod append;
mod backlog;
mod backoff;
mod backup;
mod checks;
mod commit;
mod compact;
mod discard;
mod flush;
mod learn;
mod listing;
mod load;
mod noted;
mod open;
mod pass;
mod past;
mod pending;
mod pins;
mod read;
mod recorder;
mod recovery;
mod replay;
mod retain;
mod rewrite;
mod scrub;
mod segments;
mod snapshots;
mod state;
mod summary;
mod survey;
mod swap;
mod ticket;
mod times;
mod truncate;
mod view;
mod wait;
mod watermarks;
mod writer;

pub use self::backlog::Backlog;
pub(crate) use self::backlog::backlog;
pub(crate) use backup::{Moment, Pinned, stop_together};
pub(crate) use checks::Checker;
pub(crate) use commit::Committer;
pub(crate) use compact::Allowance;
pub use noted::NotedEnds;
pub(crate) use noted::note_ends;
pub(crate) use open::{OpenLog, Services};
pub(crate) use past::producers_before;
pub(crate) use pending::Pending;
pub use read::{Fetch, Fetched};
pub use recovery::Cut;
pub(crate) use rewrite::Compacted;
pub(crate) use scrub::Scrubbing;
pub(crate) use summary::Summary;
pub(crate) use survey::surveying;
pub use ticket::Ticket;
pub use times::Found;
pub use wait::Wait;
