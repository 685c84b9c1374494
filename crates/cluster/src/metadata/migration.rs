//! Moving the metadata from version 1 to version 2.
//!
//! Format 2 only adds fields, so format 1 can be read as it is. But its log has commands, not their
//! results. The nodes have taken their snapshots at different entries, and all must reach the same
//! state. So commands are applied by the rules of version 1 until the first registration of a later
//! version. No change of the rules may alter what they do before that.
//!
//! From version 2 on, a planned change of leader is a handover, replicas are compared after a
//! crash, and a node's registration does not replace the cluster's defaults.

use std::sync::Arc;

use super::{Partition, Topic, Topics};

/// Every node that can connect to this one has at least this version, whatever it last registered.
pub(super) const VERSION_2: u32 = 2;

/// Version 1 did not record unclean elections. A replica outside the ISR may have missed one.
pub(super) fn assume_unclean_elections(topics: &mut Topics) {
    let migrate = |old: &Partition| {
        let is_isr_full = old.isr.len() == old.replicas.len();
        Partition { unclean_epoch: (!is_isr_full).then_some(old.leader_epoch), ..old.clone() }
    };
    for old in topics.clone().values() {
        let partitions = old.partitions.iter().map(migrate).collect();
        topics.insert(Arc::new(Topic { partitions, ..Topic::clone(old) }));
    }
}
