//! Flipped bits: the scrub, `verify` and `repair`.

mod readers;

use std::collections::BTreeSet;
use std::path::Path;

use chiplog_record::{BatchBuilder, HEADER_BYTES, Header, OffsetExt, restamp};

use super::transactions::{committed, play};
use super::{Rig, offsets};
use crate::fs::memory::{Faults, Memory};
use crate::fs::{Disk, Fs};
use crate::inspect::{Harm, Repaired, Report};
use crate::inspect::{Scope, repair_on, verify_on};
use crate::internal::{Fetch, LeaderEpoch, PartitionLog};
use crate::{Codec, Error, Offset, Record, Start, StoredRecord, Timestamp};

pub(super) const SETTINGS: [(&str, &str); 2] =
    [("segment.bytes", "1024"), ("index.interval.bytes", "100")];

impl Rig {
    pub(super) fn scope(&self) -> (Disk, Scope) {
        (Disk::new(self.disk.clone()), Scope { dir: "/data".into(), only: None })
    }

    pub(super) fn verify(&self) -> Report {
        let ((disk, scope), before) = (self.scope(), self.disk.counts().changes);
        let report = verify_on(&disk, &scope, &|_, _| ()).unwrap();
        assert_eq!(self.disk.counts().changes, before);
        report
    }

    pub(super) fn repair(&self) -> Repaired {
        let (disk, scope) = self.scope();
        let repaired = repair_on(&disk, &scope, false, &|_, _| (), &mut |_| ()).unwrap();
        assert_eq!((&repaired.left, self.verify().damage().next()), (&vec![], None));
        repaired
    }

    /// A store that has been closed, on a disk of its own.
    pub(super) fn copy(&self) -> Self {
        Self {
            disk: self.disk.after_kill(&mut fastrand::Rng::with_seed(0)),
            time: self.time.clone(),
            store: self.store.clone(),
        }
    }

    pub(super) fn batch_positions(&self, file: &str) -> Vec<usize> {
        let bytes = self.read(file);
        std::iter::successors(Some(0), |&at| Some(at + Header::parse(&bytes[at..]).ok()?.size))
            .collect()
    }

    /// Every file that has anything in it but room.
    pub(super) fn all_files(&self) -> Vec<String> {
        let inside = |dir: &'static str| {
            let entries = self.disk.list(&Path::new("/data").join(dir)).unwrap().into_iter();
            entries.filter(|entry| !entry.is_dir).map(move |entry| format!("{dir}{}", entry.name))
        };
        inside("").chain(inside("t-0/")).filter(|name| name != "chiplog.reserve").collect()
    }
}

/// Three segments with every kind of file, three leaders, and a start inside the first.
pub(super) fn filled() -> (Rig, PartitionLog) {
    let rig = Rig::with(Memory::new(), 1_000_000, |options| options.max_open_files = 100).unwrap();
    let log = rig.log("t", &SETTINGS);
    rig.store.states().write("metadata", 1, b"topics").unwrap();
    for (round, script) in ["1a 2b 1- 2+", "1c 1+ 2d", "2- 1e 1-"].into_iter().enumerate() {
        log.lead(LeaderEpoch(2 * round as i32)).unwrap();
        for number in 0..5 {
            let record = Record::new([number; 40])
                .key("k")
                .timestamp(Timestamp(2_000_000 + log.ends().end.raw()));
            log.append(vec![record; 1 + number as usize % 2]).unwrap();
        }
        play(&log, script);
    }
    log.trim(Offset(1)).unwrap();
    rig.advance(60_000);
    rig.run_tasks();
    rig.store.engine().releaser.release();
    (rig, log)
}

pub(super) fn closed() -> (Rig, Vec<StoredRecord>) {
    let (rig, log) = filled();
    let records = visible(&log);
    rig.store.close().unwrap();
    assert_eq!(rig.verify().findings, []);
    (rig, records)
}

pub(super) fn visible(log: &PartitionLog) -> Vec<StoredRecord> {
    log.read(Start::Oldest).committed().map(Result::unwrap).collect()
}

/// A spread of a file's bits, or with `CHIPLOG_EVERY_BIT` all of them.
fn bits_of(rig: &Rig, file: &str) -> impl Iterator<Item = usize> + use<> {
    let count = 8 * rig.read(file).len();
    // The first batch is deleted, so nothing knows or needs its epoch.
    let forgotten = if file.ends_with("00000.log") { 8 * 12..8 * 16 } else { 0..0 };
    // Of the zeros that fill a state file's first page, the last stand for all.
    let filling = if file.contains("chiplog.") { 8 * 1024..8 * 4080 } else { 0..0 };
    (0..count).filter(move |bit| !forgotten.contains(bit) && !filling.contains(bit)).step_by(
        std::env::var("CHIPLOG_EVERY_BIT").map_or(if count > 2000 { 29 } else { 7 }, |_| 1),
    )
}

#[test]
fn a_bit_flipped_in_any_file_is_found_by_verify_and_dealt_with_by_a_start_and_a_scrub() {
    let (good, records) = closed();
    let kinds: BTreeSet<_> = good
        .all_files()
        .iter()
        .map(|file| file.rsplit(['.', '/']).next().unwrap().to_owned())
        .collect();
    assert!(
        ["log", "index", "timeindex", "txnindex", "snapshot", "ends"]
            .iter()
            .all(|kind| kinds.contains(*kind))
    );
    for file in good.all_files() {
        for bit in bits_of(&good, &file) {
            let rig = good.copy();
            rig.flip(&file, bit);
            rig.resolve_conflict(&file);
            let (report, damaged) = (rig.verify(), rig.try_read(&file).unwrap_or_default());
            // If the first epoch seems to begin before the log's start, that says nothing wrong.
            let is_same = file.ends_with("epoch-checkpoint") && damaged.starts_with(b"0\n3\n0 0\n");
            let Some(found) = report.damage().next() else {
                assert!(is_same, "{file}, bit {bit}");
                continue;
            };

            let rig = Rig::on(rig.disk, good.now()).unwrap();
            let log = rig.log("t", &SETTINGS);
            rig.run_tasks();
            rig.store.scrub();
            assert_eq!(
                rig.store.states().read("metadata", 1).unwrap().unwrap().contents,
                b"topics"
            );
            match log.failure() {
                Some(failure) => {
                    let place = format!(
                        "{} is damaged at byte {}:",
                        found.path.display(),
                        found.position.unwrap()
                    );
                    assert!(
                        failure.to_string().contains(&place) && found.harm == Harm::Data,
                        "{file}, bit {bit}: {failure}"
                    );
                    assert_eq!(rig.read(&file), damaged);
                }
                None => {
                    assert_eq!(visible(&log), records, "{file}, bit {bit}");
                    rig.store.close().unwrap();
                    // One inside a segment is of no use once there is a later one.
                    let is_kept = !file.ends_with(".snapshot")
                        || good.try_read(&file.replace("snapshot", "log")).is_ok();
                    assert!(!is_kept || rig.try_read(&file).is_ok(), "{file}");
                    assert_eq!(
                        (found.harm, rig.verify().findings),
                        (Harm::Derived, vec![]),
                        "{file}, bit {bit}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_bit_flipped_in_any_file_of_an_open_store_is_found_within_one_pass() {
    for file in filled().0.all_files() {
        let (rig, log) = filled();
        log.append([Record::new("in the journal").key("k")]).unwrap();
        rig.commit();
        assert!(rig.store.scrub().is_empty());
        let bytes = rig.read(&file);
        // The lap in the other file is over, and nothing needs it.
        if bytes.is_empty() || file == "chiplog.journal.0" {
            continue;
        }
        rig.flip(&file, 8 * bytes.iter().rposition(|&byte| byte != 0).unwrap());
        let found = rig.store.scrub();
        assert!(found.iter().any(|fault| fault.to_string().contains(&file)), "{file}: {found:?}");
        assert_eq!(log.failure().is_some(), file.ends_with(".log"), "{file}");
        assert!(file.ends_with(".log") || rig.store.scrub().is_empty(), "{file}");
    }
}

#[test]
fn after_any_flipped_bit_repair_keeps_every_other_record_and_each_transactions_outcome() {
    let (good, records) = closed();
    for file in good.all_files() {
        for bit in bits_of(&good, &file) {
            let rig = good.copy();
            rig.flip(&file, bit);
            rig.resolve_conflict(&file);
            let (damaged, changes) =
                (rig.try_read(&file).unwrap_or_default(), rig.repair().changes);
            let lost: Vec<_> = changes.iter().filter_map(|change| change.lost.clone()).collect();
            assert!(
                lost.len() <= 1 && lost.iter().all(|lost| lost.end.0 - lost.start.0 <= 2),
                "{file}, bit {bit}: {changes:?}"
            );
            for side in changes.iter().filter_map(|change| change.kept_in.as_ref()) {
                let kept = Disk::new(rig.disk.clone()).read(side).unwrap();
                assert!(damaged.windows(kept.len()).any(|bytes| bytes == kept));
            }

            let rig = Rig::on(rig.disk, good.now()).unwrap();
            let (log, mut expected) = (rig.log("t", &SETTINGS), records.clone());
            expected.retain(|record| !lost.iter().any(|lost| lost.contains(&record.offset)));
            assert_eq!(visible(&log), expected, "{file}, bit {bit}: {changes:?}");
            assert_eq!(log.append(["more"]).unwrap().offsets().start, Offset(31));
            assert!(rig.store.scrub().is_empty(), "{file}, bit {bit}");
        }
    }
}

#[test]
fn a_batch_with_only_its_header_damaged_loses_nothing() {
    let (good, records) = closed();
    for bit in 0..8 * 17 {
        let rig = good.copy();
        rig.flip("t-0/00000000000000000000.log", 8 * 109 + bit);
        assert!(rig.repair().changes.iter().all(|change| change.lost.is_none()), "bit {bit}");
        assert_eq!(visible(&Rig::on(rig.disk, good.now()).unwrap().log("t", &SETTINGS)), records);
    }
}

#[test]
fn damage_stops_writes_until_it_is_gone_and_only_the_damaged_batch_is_not_served() {
    let (rig, log) = filled();
    let (other, file, all) = (rig.log("other", &[]), "t-0/00000000000000000000.log", offsets(&log));
    rig.flip(file, 8 * 200);
    assert_eq!(rig.store.scrub().len(), 1);
    other.append(["fine"]).unwrap();
    assert_eq!(log.fetch(Fetch::new(Offset(3), 9999)).unwrap().batches.map(|_| ()), Some(()));
    assert!(matches!(log.fetch(Fetch::new(Offset(2), 9999)), Err(Error::Damaged { .. })));
    assert_eq!(log.read(Offset(3)).count(), all.len() - 2);

    let rig = rig.after_kill();
    assert!(
        rig.log("t", &SETTINGS)
            .append(["x"])
            .unwrap_err()
            .to_string()
            .contains("until it is repaired")
    );
    rig.flip(file, 8 * 200);
    rig.after_kill().log("t", &SETTINGS).append(["x"]).unwrap();
}

#[test]
fn a_fetch_can_be_told_to_pass_over_what_stands_in_for_a_whole_segment() {
    let rig = Rig::new();
    play(&rig.log("t", &SETTINGS), "| | |");
    rig.store.close().unwrap();
    rig.flip("t-0/00000000000000000001.log", 8 * 200);
    rig.repair();
    let log = rig.after_kill().log("t", &SETTINGS);
    for (skips_empty, first) in [(false, 1), (true, 2)] {
        let batches =
            log.fetch(Fetch { skips_empty, ..Fetch::new(Offset(1), 9999) }).unwrap().batches;
        assert_eq!(batches.unwrap().scan().next().unwrap().unwrap().base_offset, Offset(first));
    }
}

#[test]
fn a_repair_that_a_power_cut_interrupts_can_be_run_again() {
    let (good, records) = closed();
    for changes in 0.. {
        let (rig, mut rng) = (good.copy(), fastrand::Rng::with_seed(changes as u64));
        rig.flip("t-0/00000000000000000000.log", 8 * 200);
        rig.disk.set_faults(Faults { power: Some(changes), ..Faults::default() });
        let (disk, scope) = rig.scope();
        let mut told = Vec::new();
        let is_done =
            repair_on(&disk, &scope, false, &|_, _| (), &mut |change| told.push(change.clone()))
                .is_ok();
        let rig = Rig { disk: rig.disk.after_power_cut(&mut rng), ..rig };
        told.extend(rig.repair().changes);
        assert!(told.iter().any(|change| change.lost == Some(Offset(1)..Offset(3))), "{changes}");
        let rig = Rig::on(rig.disk, good.now()).unwrap();
        assert_eq!(visible(&rig.log("t", &SETTINGS)), records[2..], "{changes}");
        assert!(!rig.files("t", ".cut").is_empty());
        if is_done {
            break;
        }
    }
}

#[test]
fn the_scrub_keeps_to_its_rate() {
    let rig =
        Rig::with(Memory::new(), 1_000_000, |options| options.scrub.bytes_per_second = 100_000)
            .unwrap();
    let log = rig.log("t", &[]);
    (0..100).for_each(|_| _ = log.append([Record::new([0; 10_000])]).unwrap());
    rig.commit();
    rig.flip("t-0/00000000000000000000.log", 8 * 999_000);
    let tenths = (0..).find(|_| {
        rig.advance(100);
        rig.run_tasks();
        log.failure().is_some()
    });
    // A minute's wait, and ten seconds' reading. Each step's pause is rounded up to the next tenth.
    assert!((700..=810).contains(&tenths.unwrap()), "{tenths:?}");
}

#[test]
fn a_batch_inside_a_value_is_not_taken_for_one_of_the_log() {
    let good = Rig::new();
    let (log, mut inner) = (good.log("t", &[]), BatchBuilder::default());
    inner.push(Timestamp(5), None, Some(b"foreign"), []);
    let mut inner = inner.finish(Codec::None).unwrap();
    restamp(&mut inner, Offset(5), None).unwrap();
    log.append(vec![Record::new(inner); 2]).unwrap();
    (0..9).for_each(|_| _ = log.append(["real"]).unwrap());
    good.commit();
    let records = visible(&log);
    good.store.close().unwrap();
    for bit in 0..8 * HEADER_BYTES {
        let rig = good.copy();
        rig.flip("t-0/00000000000000000000.log", bit);
        rig.repair();
        let kept = visible(&rig.after_kill().log("t", &[]));
        assert_eq!(kept, records[if bit < 8 * 17 { 0 } else { 2 }..], "bit {bit}");
    }
}

#[test]
fn an_abort_stays_one_if_its_marker_and_its_index_entry_are_both_damaged() {
    let good = Rig::new();
    play(&good.log("t", &[]), "x 1a 1- 1b 1+");
    good.store.close().unwrap();
    let (file, index) = ("t-0/00000000000000000000.log", "t-0/00000000000000000000.txnindex");
    let marker = 8 * (good.batch_positions(file)[2] + 30);
    // The producer's id, and the transaction's first offset.
    for bit in 8 * 2..8 * 18 {
        let rig = good.copy();
        rig.flip(file, marker);
        rig.flip(index, bit);
        rig.repair();
        assert_eq!(committed(&rig.after_kill().log("t", &[])), "x0 b3", "bit {bit}");
    }
    good.flip(file, marker);
    good.disk.remove(&Path::new("/data").join(index)).unwrap();
    let changes = good.repair().changes;
    assert!(changes[1].to_string().contains("so it is aborted, at offset 2"), "{changes:?}");
    assert_eq!(committed(&good.after_kill().log("t", &[])), "x0 b3");
}

#[test]
fn a_transaction_whose_outcome_is_lost_is_never_committed() {
    for seed in 0..300 {
        let (good, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let steps = ["1a", "1b", "2c", "3d", "1-", "2-", "3-", "1+", "2+", "3+", "x"];
        let script = Vec::from_iter((0..30).map(|_| *rng.choice(&steps).unwrap())).join(" ");
        let log = good.log("t", &SETTINGS);
        play(&log, &format!("{script} 1+ 2+ 3+"));
        let records = visible(&log);
        drop(log);
        good.store.close().unwrap();

        let rig = good.copy();
        let mut files = rig.all_files();
        files.retain(|file| file.ends_with(".txnindex"));
        let Some(index) = rng.choice(files) else { continue };
        let file = index.replace("txnindex", "log");
        let at = rig.batch_positions(&file);
        rig.flip(&file, 8 * (at[rng.usize(..at.len() - 1)] + 30));
        rig.lose(&index);
        // An earlier version kept no list, and Kafka keeps none.
        let others =
            rig.all_files().into_iter().filter(|f| f.contains("segments") || f.ends_with("shot"));
        others.filter(|_| rng.u8(..4) == 0).for_each(|file| rig.lose(&file));
        rig.repair();
        let kept = visible(&rig.after_kill().log("t", &SETTINGS));
        assert!(kept.iter().all(|record| records.contains(record)), "seed {seed}: {script}");
        let plain =
            |all: &[StoredRecord]| all.iter().filter(|r| r.key == Some(b"x".into())).count();
        assert!(plain(&kept) + 1 >= plain(&records), "seed {seed}: {script}");
    }
}

#[test]
fn a_lost_commit_marker_is_written_again_where_the_list_shows_that_nothing_was_aborted() {
    let rig = Rig::new();
    play(&rig.log("t", &SETTINGS), "1a 1+ | x");
    rig.store.close().unwrap();
    let file = "t-0/00000000000000000000.log";
    rig.flip(file, 8 * (rig.batch_positions(file)[1] + 30));
    rig.repair();
    assert_eq!(committed(&rig.after_kill().log("t", &SETTINGS)), "a0 x3");
}

#[test]
fn damage_in_two_segments_stops_writes_until_both_are_whole() {
    let mut rig = Rig::new();
    play(&rig.log("t", &SETTINGS), "| | |");
    let files = ["t-0/00000000000000000000.log", "t-0/00000000000000000001.log"];
    rig.run_tasks();
    files.iter().for_each(|file| rig.flip(file, 8 * 200));
    assert_eq!(rig.store.scrub().len(), 2);
    for (file, is_whole) in files.into_iter().zip([false, true]) {
        rig.flip(file, 8 * 200);
        rig = rig.after_kill();
        assert_eq!(rig.log("t", &SETTINGS).append(["x"]).is_ok(), is_whole);
    }
}
