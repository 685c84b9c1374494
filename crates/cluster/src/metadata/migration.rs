//! Moving the metadata from version 1 to version 2.
//!
//! Format 2 only adds fields, so format 1 can be read as it is. But the nodes have taken their
//! snapshots at different entries, and all must reach the same state. Entries are therefore applied
//! by the rules of version 1 until the first registration of a later version. Every node migrates
//! at that entry.
//!
//! From version 2 on, a planned change of leader is a handover, replicas are compared after a
//! crash, and a node's registration does not replace the cluster's defaults.

use std::sync::Arc;

use super::Topic;

/// Every node that can connect to this one has at least this version, whatever it last registered.
pub(super) const VERSION_2: u32 = 2;

/// Version 1 did not record unclean elections. A replica outside the ISR may have missed one.
pub(super) fn assume_unclean_elections(topic: &mut Arc<Topic>) {
    for partition in &mut Arc::make_mut(topic).partitions {
        let is_isr_full = partition.isr.len() == partition.replicas.len();
        partition.unclean_epoch = (!is_isr_full).then_some(partition.leader_epoch);
    }
}
