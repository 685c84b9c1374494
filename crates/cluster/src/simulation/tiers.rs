//! Putting a replica's two tiers together again, so that it can be checked like any other.

use chiplog_bucket::faulty::FaultyStore;
use chiplog_bucket::{PartitionKey, RemoteLog, RemoteReader};
use chiplog_log::internal::simulation::{self, Machine};
use chiplog_log::internal::{Fetch, PartitionLog, Patience, SnapshotEntry};
use chiplog_log::{Offset, StoreOptions, Timestamp};
use chiplog_record::Batches;

use super::history::Flaw;
use super::tiering::catalog_of;

/// A log with the history, and then with what only the `local` log has. It fails unless that log knows
/// of producers and transactions what a log does that has read all of that.
pub fn rejoin(
    local: &PartitionLog,
    remote: &RemoteLog,
    store: &FaultyStore,
    now: Timestamp,
) -> Result<PartitionLog, Flaw> {
    let start = remote.start_in(local);
    let partition = PartitionKey { topic: local.topic_id(), index: local.name().partition() };
    let flaw = |what: &str| Flaw::Record(format!("{} {what}", local.name()));
    let reader = RemoteReader::new(&catalog_of(store), partition, remote);
    let Some(reader) = reader.filter(|_| start < local.ends().start) else {
        return Ok(local.clone());
    };
    let store = Machine::new(now).open(StoreOptions::default()).unwrap();
    let whole = store.open_log(local.name(), None, (*local.config()).clone()).unwrap();
    whole.follow();
    whole.skip_to(start).unwrap();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let runtime = runtime.unwrap();
    while let next = whole.ends().end
        && next < local.ends().end
    {
        let batches = if next < local.ends().start {
            let read = runtime.block_on(reader.read(next, usize::MAX));
            read.map_err(|error| flaw(&error.to_string()))?.map(|read| read.bytes.into())
        } else {
            local_batches(local, next)
        };
        let is_next = |bytes: &Vec<u8>| {
            Batches(bytes).next().is_some_and(|batch| batch.unwrap().header.base_offset == next)
        };
        let batches =
            batches.filter(is_next).ok_or_else(|| flaw(&format!("has no offset {next}")))?;
        whole.append_replicated(&batches).unwrap();
    }
    simulation::commit(&store);
    whole.set_high_watermark(local.ends().high_watermark);

    let committed = |log: &PartitionLog| {
        Vec::from_iter(
            log.read(local.ends().start).committed().map(|record| record.unwrap().offset),
        )
    };
    let sequences = |log: &PartitionLog| {
        let known = |p: SnapshotEntry| (p.producer_id, p.epoch, p.last_sequence);
        // A restored log may still know the producers of its original, whose sequences mean nothing.
        let counts = |p: &SnapshotEntry| {
            p.last_offset.unwrap_or(Offset(0)) >= log.config().internal.inherited
                || p.transaction_start.is_some()
        };
        Vec::from_iter(log.producers().into_iter().filter(counts).map(known))
    };
    let agrees = committed(local) == committed(&whole) && sequences(local) == sequences(&whole);
    agrees.then_some(whole).ok_or_else(|| flaw("has other producers or aborts than its history"))
}

fn local_batches(log: &PartitionLog, from: Offset) -> Option<Vec<u8>> {
    let range = log.fetch(Fetch::new(from, 1 << 20)).unwrap().batches?;
    let mut bytes = vec![0; range.size()];
    range.read(&mut bytes, Patience::Wait).unwrap();
    Some(bytes)
}
