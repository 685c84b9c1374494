//! Timeouts, expiry, limits, and epochs that run out.

use chiplog_record::{ProducerEpoch, ProducerId};
use chiplog_wire::Code;

use super::{Rig, WEEK};
use crate::*;

const TIMEOUT: u64 = 60;

impl Rig<Transactions> {
    /// Supplies an id first, as the broker does when it is asked to.
    fn ask<T>(&mut self, call: impl FnOnce(&mut Transactions, &mut Effects<'_>) -> T) -> T {
        self.shard.supply(ProducerId(self.calls as i64));
        self.call(|shard, _, effects| call(shard, effects)).1
    }

    fn init(&mut self, id: &str, was: Option<Incarnation>) -> Result<Incarnation, Code> {
        self.ask(|shard, effects| shard.init(id, TIMEOUT as i32 * 1000, was, effects))
    }

    fn add(&mut self, id: &str, producer: Incarnation) -> Result<(), Code> {
        let places = [("a".into(), 0), ("b".into(), 1)];
        self.ask(|shard, effects| shard.add(id, producer, &places, Version::Two, effects))
    }

    fn end(&mut self, producer: Incarnation, committed: bool) -> Result<Incarnation, Code> {
        self.ask(|shard, effects| shard.end("t", producer, committed, Version::Two, effects))
    }

    fn write_markers(&mut self) -> Vec<(Incarnation, bool)> {
        let decisions = self.shard.decisions();
        decisions.iter().for_each(|decision| {
            self.ask(|shard, effects| shard.markers_written(decision, effects))
        });
        decisions.iter().map(|decision| (decision.producer, decision.committed)).collect()
    }

    fn state(&self, id: &str) -> String {
        self.shard.describe(id).map_or("gone".into(), |found| found.transaction_state.to_string())
    }

    /// A producer in the last epoch that any is given.
    fn exhausted() -> (Self, Incarnation) {
        let mut rig = Self::default();
        let producer = (0..i16::MAX).map(|_| rig.init("t", None).unwrap()).last().unwrap();
        rig.compact(false);
        (rig, producer)
    }
}

fn in_epoch(producer: Incarnation, epoch: i16) -> Incarnation {
    Incarnation { epoch: ProducerEpoch(epoch), ..producer }
}

#[test]
fn a_transaction_that_begins_after_the_clock_was_set_has_its_full_time_across_a_restart() {
    let mut rig =
        Rig::<Transactions> { skew: std::time::Duration::from_secs(WEEK), ..Rig::default() };
    let producer = rig.init("t", None).unwrap();
    rig.add("t", producer).unwrap();
    rig.restart();
    for (seconds, state) in [(TIMEOUT - 1, "Ongoing"), (1, "PrepareAbort")] {
        rig.pass(seconds);
        assert_eq!(rig.state("t"), state);
    }
}

#[test]
fn the_timeout_runs_from_the_first_partition_also_across_a_restart() {
    let mut rig = Rig::<Transactions>::default();
    let producer = rig.init("t", None).unwrap();
    for seconds in [10 * TIMEOUT, TIMEOUT - 1] {
        rig.pass(seconds);
        rig.add("t", producer).unwrap();
    }
    rig.restart();
    assert_eq!(rig.state("t"), "Ongoing");
    rig.pass(1);
    assert_eq!(
        (rig.write_markers(), rig.state("t")),
        (vec![(in_epoch(producer, 1), false)], "CompleteAbort".into())
    );
    assert_eq!(rig.add("t", producer), Err(Code::ProducerFenced));
    assert_eq!(rig.init("t", Some(producer)), Ok(in_epoch(producer, 1)));
}

#[test]
fn a_decision_stands_after_a_crash_and_all_its_markers_are_written_again() {
    let mut rig = Rig::<Transactions>::default();
    let producer = rig.init("t", None).unwrap();
    rig.add("t", producer).unwrap();
    let next = rig.end(producer, true).unwrap();
    let whole = rig.shard.decisions().remove(0);
    assert_eq!((whole.producer, whole.version), (next, Version::Two));
    let half = Decision { partitions: whole.partitions[..1].into(), ..whole.clone() };
    rig.ask(|shard, effects| shard.markers_written(&half, effects));
    assert_eq!(rig.shard.decisions()[0].partitions, whole.partitions[1..]);

    rig.restart();
    rig.pass(WEEK);
    rig.ask(|shard, effects| shard.expire(effects));
    assert_eq!(rig.init("t", None), Err(Code::ConcurrentTransactions));
    assert_eq!(rig.add("t", next), Err(Code::ConcurrentTransactions));
    assert_eq!(
        (rig.end(producer, false), rig.end(producer, true)),
        (Err(Code::InvalidTxnState), Ok(next))
    );
    assert_eq!(rig.shard.decisions(), [whole]);
    rig.write_markers();
    assert_eq!(rig.add("t", next), Ok(()));
    rig.check_that_short_values_are_errors();
}

#[test]
fn a_producer_whose_epochs_run_out_gets_a_new_id_however_that_happens() {
    let (mut rig, old) = Rig::exhausted();
    rig.add("t", old).unwrap();
    let new = rig.end(old, true).unwrap();
    assert!(new.id != old.id && new.epoch.0 == 0);
    for markers in [vec![(in_epoch(old, i16::MAX), true)], vec![]] {
        rig.restart();
        assert_eq!((rig.end(old, true), rig.write_markers()), (Ok(new), markers));
    }
    assert_eq!(
        (rig.add("t", old), rig.add("t", new)),
        (Err(Code::InvalidProducerIdMapping), Ok(()))
    );

    for times_out in [false, true] {
        let (mut rig, old) = Rig::exhausted();
        if times_out {
            rig.add("t", old).unwrap();
            rig.pass(TIMEOUT);
            assert_eq!(rig.write_markers(), [(in_epoch(old, i16::MAX), false)]);
            assert_eq!(rig.add("t", in_epoch(old, i16::MAX)), Err(Code::ProducerFenced));
        }
        let new = rig.init("t", Some(old)).unwrap();
        assert!(new.id != old.id && new.epoch.0 == 0);
        assert_eq!(rig.init("t", Some(old)), Ok(new));
    }
}

#[test]
fn an_unused_id_expires() {
    let mut rig = Rig::<Transactions>::default();
    let producer = rig.init("t", None).unwrap();
    for (seconds, state) in [(WEEK - 1, "Empty"), (1, "gone")] {
        rig.pass(seconds);
        rig.ask(|shard, effects| shard.expire(effects));
        rig.restart();
        assert_eq!(rig.state("t"), state);
    }
    assert_eq!(rig.add("t", producer), Err(Code::InvalidProducerIdMapping));
}

#[test]
fn a_client_that_keeps_making_up_ids_pushes_out_only_idle_ones() {
    let mut rig = Rig::<Transactions>::default();
    let busy = rig.init("busy", None).unwrap();
    rig.add("busy", busy).unwrap();
    rig.init("old", None).unwrap();
    rig.pass(1);
    (0..10_100).for_each(|number| _ = rig.init(&number.to_string(), None).unwrap());
    rig.restart();
    assert_eq!(rig.ask(|shard, effects| shard.list(None, effects)).len(), 10_000);
    assert_eq!(
        [rig.state("busy"), rig.state("old"), rig.state("10099")],
        ["Ongoing", "gone", "Empty"]
    );
    assert_eq!(rig.init(&"x".repeat(1025), None), Err(Code::InvalidRequest));
}

/// Only a record that gets committed shows that the coordinator has not been replaced.
#[test]
fn a_retry_is_confirmed_by_a_record_like_any_other_request() {
    let mut rig = Rig::<Transactions>::default();
    let producer = rig.init("t", None).unwrap();
    for _ in 0..2 {
        let records = rig.log.len();
        rig.add("t", producer).unwrap();
        assert_eq!(rig.log.len(), records + 1);
    }
    for is_marked in [false, false, true] {
        is_marked.then(|| rig.write_markers());
        let records = rig.log.len();
        rig.end(producer, true).unwrap();
        assert_eq!(rig.log.len(), records + 1);
    }
}
