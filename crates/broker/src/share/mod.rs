//! Share groups on this node. [`chiplog_coordinator::share`] has their rules.
//!
//! Each row uses only the rows above it.
//!
//! | File | Job |
//! |---|---|
//! | `meters.rs`, `peers.rs` | Counters, and asking other nodes |
//! | `states.rs` | Reaching the shards that store share-partitions and groups, on any node |
//! | `offsets.rs` | Describing, changing and deleting a group's start offsets |
//! | `chunk.rs` | Reading batches, from the disk or from the bucket |
//! | `letters.rs` | Writing dead letters |
//! | `partition.rs` | One share-partition that this node leads, as requests use it |
//! | `keeper.rs` | Its task, which loads and saves it, ends its locks and has its letters written |
//! | `partitions.rs` | All of those, and the consumers' attachments to them |
//! | `sessions.rs` | Share sessions |

mod chunk;
mod keeper;
mod letters;
mod meters;
mod offsets;
mod partition;
mod partitions;
mod peers;
mod sessions;
mod states;

use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::peers::{Answer, answer};
use chiplog_wire::Code;
use futures_util::future::join_all;
use tokio::time::timeout;

pub(crate) use self::keeper::KeeperContext;
pub(crate) use self::letters::LetterWriter;
pub use self::meters::ShareMeters;
pub(crate) use self::offsets::{ShareOffsets, StartOffset};
pub use self::partition::InFlight;
pub(crate) use self::partition::{Haul, Room};
pub(crate) use self::partitions::{Attachment, SharePartitions};
pub(crate) use self::peers::SharePeers;
pub(crate) use self::sessions::{
    CLOSING, OPENING, Place, SessionTies, ShareSession, ShareSessions,
};
pub(crate) use self::states::ShareStore;
use crate::inter_broker::ShareQuestion;

const CONSOLE_PATIENCE: Duration = Duration::from_secs(1);

/// What the requests of share groups use.
pub(crate) struct ShareService {
    pub offsets: Arc<ShareOffsets>,
    pub partitions: Arc<SharePartitions>,
    pub sessions: Arc<ShareSessions>,
}

impl ShareService {
    pub fn new(context: KeeperContext, offsets: Arc<ShareOffsets>) -> Self {
        let sessions = Arc::new(ShareSessions::new(context.settings.shares.max_sessions));
        Self { offsets, partitions: Arc::new(SharePartitions::new(context)), sessions }
    }

    /// From every node that answers in time.
    pub async fn in_flight(&self, group: &str) -> Vec<InFlight> {
        let KeeperContext { store, metadata, .. } = &*self.partitions.context;
        let (peers, metadata) = (&store.peers, metadata.load().metadata.clone());
        let others = metadata.nodes.unfenced().filter(|&node| node != peers.node);
        let ask = |node| {
            timeout(
                CONSOLE_PATIENCE,
                peers.ask::<Vec<InFlight>>(node, ShareQuestion::InFlight(group.into())),
            )
        };
        let theirs = join_all(Vec::from_iter(others.map(ask))).await;
        theirs
            .into_iter()
            .flatten()
            .flatten()
            .flatten()
            .chain(self.partitions.in_flight(group))
            .collect()
    }

    pub async fn answer_peer(&self, question: ShareQuestion) -> Answer {
        fn sent<T: serde::Serialize>(outcome: Result<T, Code>) -> Answer {
            answer(Ok::<_, Code>(outcome.map_err(|code| code.code())))
        }
        let KeeperContext { store, letters, .. } = &*self.partitions.context;
        match question {
            ShareQuestion::States(requests) => sent(store.ask_here(requests).await),
            ShareQuestion::IsAdded(key) => sent(store.is_added_here(&key).await),
            ShareQuestion::Letters { topic, partition, batch } => {
                sent(letters.append_here(&topic, partition, &batch).await)
            }
            ShareQuestion::InFlight(group) => sent(Ok(self.partitions.in_flight(&group))),
        }
    }
}
