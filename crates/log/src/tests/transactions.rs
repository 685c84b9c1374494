//! What a reader of committed records sees, also after compaction.

use std::path::Path;

use chiplog_record::{BatchBuilder, Header, Producer, Sequence};

use super::Rig;
use crate::fs::Disk;
use crate::fs::memory::Memory;
use crate::internal::{
    End, Fetch, Marker, PartitionError, PartitionLog, ProducerEpoch, ProducerId,
};
use crate::{Codec, Error, Offset, Record, Result, Start, Ticket, Timestamp};

const COMPACT: [(&str, &str); 4] = [
    ("cleanup.policy", "compact"),
    ("segment.bytes", "1024"),
    ("min.cleanable.dirty.ratio", "0"),
    ("delete.retention.ms", "1000"),
];

/// The producer's next batch, with a record for each key.
fn batch(log: &PartitionLog, id: i64, keys: &str) -> Vec<u8> {
    let known = log.producers().into_iter().find(|known| known.producer_id.0 == id);
    let (epoch, last) = known.map_or((ProducerEpoch(0), -1), |p| (p.epoch, p.last_sequence.0));
    let mut batch = BatchBuilder::default();
    keys.bytes().for_each(|key| batch.push(Timestamp(5), Some(&[key]), Some(&[0; 40]), []));
    batch.set_producer(Producer { id: ProducerId(id), epoch, sequence: Sequence(last + 1) });
    batch.set_transactional();
    batch.finish(Codec::None).unwrap()
}

fn end(log: &PartitionLog, id: i64, committed: bool, bump: i16) -> Result<Ticket> {
    let known = log.producers().into_iter().find(|known| known.producer_id.0 == id);
    let epoch = ProducerEpoch(known.map_or(0, |known| known.epoch.0) + bump);
    log.end_transaction(ProducerId(id), epoch, Marker { committed, coordinator_epoch: 3 })
}

/// `1ab` is a batch of producer 1, `1+` its commit, `1-` its abort, `ab` a plain batch, and `|` a
/// record that fills a segment.
pub(super) fn play(log: &PartitionLog, script: &str) {
    for step in script.split(' ') {
        let plain = |key: char| Record::new("plain").key(key.to_string());
        match (step[..1].parse(), &step[1..]) {
            (Ok(id), sign @ ("+" | "-")) => end(log, id, sign == "+", 0),
            (Ok(id), keys) => log.append_batch(&batch(log, id, keys)),
            _ if step == "|" => log.append([Record::new([0; 940]).key("|")]),
            _ => log.append(step.chars().map(plain)),
        }
        .unwrap();
    }
    log.store().engine().commits.commit_and_sync();
}

/// Each committed record's key and offset.
pub(super) fn committed(log: &PartitionLog) -> String {
    let records = log.read(Start::Oldest).committed().map(Result::unwrap);
    let shown =
        records.map(|record| format!("{}{}", record.key.unwrap()[0] as char, record.offset));
    shown.filter(|record| !record.starts_with('|')).collect::<Vec<_>>().join(" ")
}

fn headers(log: &PartitionLog) -> Vec<Header> {
    let next = |from| log.fetch(Fetch::new(from, 1)).unwrap().batches?.scan().next().unwrap();
    std::iter::successors(next(log.ends().start), |header| next(header.next_offset())).collect()
}

fn aborts(log: &PartitionLog, from: u64, max_bytes: usize) -> Vec<(i64, u64, u64, u64)> {
    let fetched =
        log.fetch(Fetch { until: End::LastStable, ..Fetch::new(Offset(from), max_bytes) });
    let aborted = fetched.unwrap().aborted;
    aborted.iter().map(|a| (a.producer.0, a.first.0, a.marker.0, a.stable.0)).collect()
}

#[test]
fn an_open_transaction_holds_back_all_that_follows() {
    let log = Rig::new().log("t", &[]);
    play(&log, "1a 1+ 1b 2c 1- 2+ 1d e");
    let mut reader = log.read(Offset(3)).committed();
    assert_eq!((committed(&log), reader.by_ref().count()), ("a0 c3".into(), 1));
    assert!(reader.arrival().outcome().is_none());
    play(&log, "1+");
    assert_eq!((committed(&log), reader.count()), ("a0 c3 d6 e7".into(), 2));
    assert_eq!(log.read(Start::Oldest).count(), 5);
}

#[test]
fn a_fetch_names_only_the_aborts_that_reach_into_it() {
    let rig = Rig::new();
    let log = rig.log("t", &[("segment.bytes", "1024")]);
    play(&log, "1a 2b 2- | 3c 1- 3- 3- | 1d 1-");
    for saved in [false, true] {
        assert_eq!(aborts(&log, 0, 1), [(1, 0, 5, 4)], "saved: {saved}");
        assert_eq!(aborts(&log, 0, 9999), [(2, 1, 2, 0), (1, 0, 5, 4)]);
        assert_eq!(aborts(&log, 6, 9999), [(3, 4, 6, 7)]);
        assert_eq!((aborts(&log, 7, 9999), aborts(&log, 8, 9999)), (vec![], vec![]));
        rig.advance(60_000);
        rig.run_tasks();
    }
    assert_eq!(rig.files("t", ".txnindex"), ["0.txnindex", "4.txnindex", "9.txnindex"]);
}

#[test]
fn a_truncation_takes_back_an_abort_whenever_the_power_fails_before_the_next_flush() {
    for seed in 0..40 {
        let rig = Rig::new();
        let log = rig.log("t", &[("segment.bytes", "1024")]);
        play(&log, "a | 1b 1- 2c 2- d");
        rig.advance(60_000);
        rig.run_tasks();
        log.truncate(Offset(5)).unwrap();
        let (script, expected) = [("2+", "a0 c4"), ("2+ | 1e 1+", "a0 c4 e7")][seed as usize % 2];
        play(&log, script);
        let rig = rig.after_power_cut(seed);
        let log = rig.log("t", &[("segment.bytes", "1024")]);
        assert_eq!(committed(&log), expected, "seed {seed}");
        assert!(log.failure().is_none() && log.lost().is_none(), "seed {seed}");
        rig.store.close().unwrap();
        assert_eq!(rig.verify().damage().next(), None, "seed {seed}");
    }
}

#[test]
fn a_damaged_index_of_aborts_is_rebuilt() {
    for damage in [&[][..], &[0; 33], &[0; 34], &[0xff; 34]] {
        let rig = Rig::new();
        play(&rig.log("t", &[("segment.bytes", "1024")]), "1a 2b | 1- 2+ | c");
        rig.store.close().unwrap();
        let (disk, file) = (Disk::new(rig.disk.clone()), "/data/t-0/00000000000000000003");
        disk.replace(Path::new(&format!("{file}.txnindex")), damage).unwrap();
        assert_eq!(committed(&rig.after_power_cut(1).log("t", &[])), "b1 c6", "{damage:?}");
    }
}

#[test]
fn a_batch_that_its_marker_overtook_is_refused() {
    let log = Rig::new().log("t", &[]);
    let (id, epoch, late) = (ProducerId(1), ProducerEpoch(0), batch(&log, 1, "a"));
    let guard = log.guard(id, epoch);
    play(&log, "1-");
    assert!(matches!(
        log.append_guarded(&late, guard),
        Err(Error::Partition(PartitionError::TransactionEnded(_)))
    ));
    assert!(!log.guard(id, epoch).is_open);
    log.append_guarded(&late, log.guard(id, epoch)).unwrap();
    assert!(log.guard(id, epoch).is_open);
}

#[test]
fn a_marker_from_the_past_is_refused() {
    let log = Rig::new().log("t", &[]);
    end(&log, 1, false, 2).unwrap();
    assert!(matches!(
        end(&log, 1, true, -1),
        Err(Error::Partition(PartitionError::StaleProducer { .. }))
    ));
    let stale = Marker { committed: true, coordinator_epoch: 2 };
    let refused = log.end_transaction(ProducerId(1), ProducerEpoch(2), stale);
    assert!(matches!(
        refused,
        Err(Error::Partition(PartitionError::StaleCoordinator { got: 2, current: 3, .. }))
    ));
}

#[test]
fn a_late_marker_of_version_2_is_refused_also_after_a_restart() {
    let commit = |log: &PartitionLog| {
        let marker = Marker { committed: true, coordinator_epoch: 3 };
        log.end_transaction_v2(ProducerId(1), ProducerEpoch(1), marker)
    };
    let rig = Rig::new();
    let log = rig.log("t", &[]);
    play(&log, "1a");
    (0..2).for_each(|_| _ = commit(&log).unwrap());
    play(&log, "1b");
    assert!(matches!(commit(&log), Err(Error::Partition(PartitionError::StaleProducer { .. }))));
    let rig = rig.after_power_cut(1);
    let log = rig.log("t", &[]);
    assert!(matches!(commit(&log), Err(Error::Partition(PartitionError::StaleProducer { .. }))));
    play(&log, "1-");
    assert_eq!(committed(&log), "a0");
}

#[test]
fn an_aborted_record_supersedes_nothing_even_if_its_index_is_lost() {
    let rig = Rig::new();
    play(&rig.log("t", &COMPACT), "1a 1+ 1ab | 1- 1c 1+ |");
    rig.store.close().unwrap();
    let disk = Disk::new(rig.disk.clone());
    disk.remove(Path::new("/data/t-0/00000000000000000005.txnindex")).unwrap();
    let rig = Rig::on(rig.disk.clone(), rig.now()).unwrap();
    let log = rig.log("t", &COMPACT);
    rig.clean();
    assert_eq!((committed(&log), log.read(Start::Oldest).count()), ("a0 c6".into(), 4));
}

#[test]
fn a_marker_goes_a_while_after_its_transaction_has() {
    let rig = Rig::new();
    let log = rig.log("t", &COMPACT);
    let markers = || {
        let markers = headers(&log).into_iter().filter(|header| header.control);
        markers.map(|header| (header.base_offset.0, header.delete_horizon)).collect::<Vec<_>>()
    };
    play(&log, "1a 1+ 1b 1- 1a 1+ |");
    rig.clean();
    assert_eq!(markers(), [(1, false), (3, false), (5, false)]);
    assert_eq!(aborts(&log, 0, 9999), [(1, 2, 3, 4)]);
    play(&log, "|");
    rig.clean();
    assert_eq!(
        (markers(), aborts(&log, 0, 9999)),
        (vec![(1, true), (3, true), (5, false)], vec![])
    );
    rig.advance(1000);
    rig.clean();
    assert_eq!((markers(), committed(&log)), (vec![(5, false)], "a4".into()));
    assert_eq!(rig.files("t", ".txnindex"), [""; 0]);
}

#[test]
fn a_producers_epoch_and_the_readable_end_outlive_their_markers() {
    let rig = Rig::new();
    let log = rig.log("t", &[&COMPACT[..], &[("max.compaction.lag.ms", "1")]].concat());
    play(&log, "1a");
    end(&log, 1, false, 1).unwrap();
    for _ in 0..4 {
        play(&log, "2-");
        rig.advance(1000);
        rig.clean();
    }
    rig.advance(1000);
    rig.clean();
    let left = headers(&log);
    assert_eq!((left[0].producer.unwrap().epoch, left[0].count), (ProducerEpoch(1), 0));
    assert_eq!(
        (left.last().unwrap().next_offset(), left.last().unwrap().count),
        (log.ends().end, 0)
    );
}

#[test]
fn an_abort_beyond_where_memory_ran_out_stays_an_abort() {
    let rig = Rig::with(Memory::new(), 1_000_000, |options| options.cleaner.memory = 200).unwrap();
    let log =
        rig.log("t", &[COMPACT[0], ("segment.bytes", "65536"), ("max.compaction.lag.ms", "1")]);
    log.append((0..1000).map(|key| Record::new("").key(format!("|{key}")))).unwrap();
    play(&log, "1a 1+ 1a 1b 1- c");
    rig.advance(1000);
    assert!(rig.clean().passes > 2);
    assert_eq!(committed(&log), "a1000 c1005");
}

#[test]
fn too_many_producers_are_forgotten_oldest_first_but_none_in_a_transaction() {
    let rig =
        Rig::with(Memory::new(), 1_000_000, |options| options.internal.max_producers = 3).unwrap();
    let log = rig.log("t", &[]);
    for script in ["1a 2a 2+ 3a 3+", "4a 4+ 5a 5+"] {
        rig.advance(3_600_000);
        play(&log, script);
    }
    rig.run_tasks();
    assert_eq!(log.producers().iter().map(|p| p.producer_id.0).collect::<Vec<_>>(), [1, 4, 5]);
}
