//! Idempotent producers, across time and restarts.

use chiplog_record::{BatchBuilder, Producer, ProducerEpoch, ProducerId, Sequence};

use super::Rig;
use crate::fs::memory::Memory;
use crate::internal::{End, PartitionError, PartitionLog};
use crate::{Codec, Error, Offset, Result, Ticket, Timestamp};

/// Sends two records of 300 bytes, dated 1970.
fn send(log: &PartitionLog, epoch: i16, sequence: i32) -> Result<Ticket> {
    send_as(log, 7, epoch, sequence)
}

fn send_as(log: &PartitionLog, id: i64, epoch: i16, sequence: i32) -> Result<Ticket> {
    let mut batch = BatchBuilder::default();
    (0..2).for_each(|_| batch.push(Timestamp(5), None, Some(&[0; 300]), []));
    batch.set_producer(Producer {
        id: ProducerId(id),
        epoch: ProducerEpoch(epoch),
        sequence: Sequence(sequence),
    });
    log.append_batch(&batch.finish(Codec::None).unwrap())
}

fn offset(log: &PartitionLog, epoch: i16, sequence: i32) -> u64 {
    send(log, epoch, sequence).unwrap().offsets().start.0
}

#[test]
fn a_retry_is_answered_only_when_its_original_could_be() {
    let rig = Rig::new();
    let log = rig.log("t", &[]);
    send(&log, 0, 0).unwrap();
    let retry = End::Committed.wait_for(send(&log, 0, 0).unwrap());
    assert!(retry.outcome().is_none());
    rig.commit();
    retry.wait().unwrap();
    assert_eq!(log.ends().end, Offset(2));
}

#[test]
fn all_five_batches_in_flight_are_known_after_any_restart() {
    for clean in [true, false] {
        let rig = Rig::new();
        let log = rig.log("t", &[("segment.bytes", "1024")]);
        (0..7).for_each(|batch| assert_eq!(offset(&log, 0, 2 * batch), 2 * batch as u64));
        rig.commit();
        rig.advance(60_000);
        rig.run_tasks();
        if clean {
            rig.store.close().unwrap();
        }
        let log = rig.after_power_cut(1).log("t", &[]);
        (2..8).for_each(|batch| assert_eq!(offset(&log, 0, 2 * batch), 2 * batch as u64));
        assert!(matches!(
            send(&log, 0, 2),
            Err(Error::Partition(PartitionError::OutOfSequence { expected: Sequence(16), .. }))
        ));
    }
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let log = Rig::new().log("t", &[]);
    assert_eq!(offset(&log, 0, 40), 0, "it has outlived an earlier topic");
    assert!(matches!(
        send(&log, 1, 2),
        Err(Error::Partition(PartitionError::OutOfSequence { .. }))
    ));
    assert_eq!(offset(&log, 1, 0), 2);
    assert!(matches!(
        send(&log, 0, 2),
        Err(Error::Partition(PartitionError::StaleProducer { .. }))
    ));
}

#[test]
fn a_producer_expires_by_our_clock_and_not_its_own() {
    let rig = Rig::new();
    let log = rig.log("t", &[]);
    rig.advance(1 << 40);
    assert_eq!(offset(&log, 0, 0), 0);
    for (millis, first_offset) in [(86_400_000 - 60_000, 0), (60_000, 2)] {
        rig.advance(millis);
        rig.run_tasks();
        assert_eq!(offset(&log, 0, 0), first_offset);
    }
}

#[test]
fn truncation_takes_back_sequence_numbers() {
    let log = Rig::new().log("t", &[("segment.bytes", "1024")]);
    (0..4).for_each(|batch| _ = offset(&log, 0, 2 * batch));
    log.truncate(Offset(3)).unwrap();
    assert!(matches!(
        send(&log, 0, 8),
        Err(Error::Partition(PartitionError::OutOfSequence { expected: Sequence(2), .. }))
    ));
    assert_eq!(offset(&log, 0, 2), 2);
}

#[test]
fn a_flood_of_new_producers_stays_within_the_limit_and_costs_the_steady_ones_nothing() {
    let rig = Rig::with(Memory::new(), 1_000_000, |options| options.internal.max_producers = 100)
        .unwrap();
    let [flooded, other] = ["t", "u"].map(|name| rig.log(name, &[]));
    assert_eq!([offset(&flooded, 0, 0), offset(&flooded, 0, 2), offset(&other, 0, 0)], [0, 2, 0]);
    for id in 1000..3000 {
        send_as(&flooded, id, 0, 0).map(drop).unwrap();
        assert!(flooded.producers().len() <= 100);
    }
    assert_eq!([offset(&flooded, 0, 2), offset(&other, 0, 0)], [2, 0]);
    rig.commit();
    let rig = rig.after_power_cut(1);
    let flooded = rig.log("t", &[]);
    assert_eq!(offset(&flooded, 0, 2), 2);
}

#[test]
fn the_newest_producers_are_the_last_to_be_forgotten() {
    for (seed, partitions) in (0..20).zip([1, 2, 5].into_iter().cycle()) {
        let rig = Rig::with(Memory::new(), 1_000_000, |o| o.internal.max_producers = 100).unwrap();
        let logs = Vec::from_iter((0..partitions).map(|n| rig.log(&format!("t{n}"), &[])));
        let (mut rng, mut latest) = (fastrand::Rng::with_seed(seed), vec![Vec::new(); partitions]);
        for id in 0..400 {
            let which = rng.usize(..partitions);
            let (log, latest) = (&logs[which], &mut latest[which]);
            for batch in 0..if rng.u8(..8) == 0 { 1 } else { 2 } {
                latest.push((id, 2 * batch, send_as(log, id, 0, 2 * batch).unwrap().offsets()));
            }
            for (id, sequence, offsets) in latest.iter().rev().take(8) {
                let retry = send_as(log, *id, 0, *sequence).unwrap();
                assert_eq!(retry.offsets(), *offsets, "seed {seed}");
            }
        }
        assert!(logs.iter().map(|log| log.producers().len()).sum::<usize>() < 150, "seed {seed}");
    }
}

#[test]
fn a_log_keeps_its_new_producers_while_another_has_old_ones() {
    let rig = Rig::with(Memory::new(), 1_000_000, |options| options.internal.max_producers = 400)
        .unwrap();
    let logs = Vec::from_iter((0..25).map(|n| rig.log(&format!("t{n}"), &[])));
    (0..400).for_each(|id| _ = send_as(&logs[0], id, 0, 0).unwrap());
    rig.advance(3_600_000);
    (400..440).for_each(|id| _ = send_as(&logs[1], id, 0, 0).unwrap());
    rig.run_tasks();
    assert_eq!([0, 1].map(|n| logs[n].producers().len()), [0, 40]);
}
