//! Files that are gone, or cut short.

use std::path::Path;

use super::Rig;
use super::damage::{SETTINGS, closed, filled, visible};
use super::transactions::{committed, play};
use crate::fs::{Disk, Fs, Mode, PAGE};
use crate::inspect::Harm;
use crate::internal::Fetch;
use crate::{LogName, Offset, Position, Record};

const FIRST: &str = "t-0/00000000000000000000.log";

impl Rig {
    pub(super) fn lose(&self, file: &str) {
        self.disk.remove(&Path::new("/data").join(file)).unwrap();
    }

    pub(super) fn edit(&self, file: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = self.read(file);
        change(&mut bytes);
        let file =
            Disk::new(self.disk.clone()).open(&Path::new("/data").join(file), Mode::Write).unwrap();
        file.write_at(Position(0), [&bytes, &[]]).unwrap();
        file.truncate(Position(bytes.len() as u64)).and_then(|()| file.sync()).unwrap();
    }

    fn repaired_losses(&self) -> Vec<(u64, u64)> {
        let lost = self.repair().changes.into_iter().filter_map(|change| change.lost);
        lost.map(|lost| (lost.start.0, lost.end.0)).collect()
    }
}

#[test]
fn lost_files_are_found_and_no_offset_is_used_twice() {
    let (good, records) = closed();
    let segments: Vec<_> =
        good.all_files().into_iter().filter(|file| file.ends_with(".log")).collect();
    for gone in [&segments[..1], &segments[1..2], &segments[segments.len() - 1..], &segments[..]] {
        let rig = good.copy();
        gone.iter().for_each(|file| rig.disk.remove(&Path::new("/data").join(file)).unwrap());
        let missing = rig.verify().damage().find_map(|finding| finding.offsets.clone()).unwrap();
        assert_eq!(
            rig.repair()
                .changes
                .iter()
                .filter_map(|change| change.lost.clone())
                .collect::<Vec<_>>(),
            [missing]
        );
        let rig = Rig::on(rig.disk, good.now()).unwrap();
        let log = rig.log("t", &SETTINGS);
        assert!(visible(&log).iter().all(|record| records.contains(record)), "{gone:?}");
        assert_eq!((log.ends().end, log.failure().is_none()), (Offset(31), true), "{gone:?}");
    }
}

#[test]
fn a_lost_index_of_aborts_is_rebuilt_by_the_start() {
    let rig = Rig::new();
    play(&rig.log("t", &SETTINGS), "1a 2b | 1- 2+ | c");
    rig.store.close().unwrap();
    rig.disk.remove(Path::new("/data/t-0/00000000000000000003.txnindex")).unwrap();
    let rig = rig.after_kill();
    let log = rig.log("t", &SETTINGS);
    assert_eq!((committed(&log), rig.store.scrub().len()), ("b1 c6".into(), 0));
}

#[test]
fn a_lost_directory_is_damage_and_its_offsets_are_not_used_again() {
    for (is_closed, is_started) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut rig = Rig::new();
        play(&rig.log("t", &[]), "a b c");
        rig.advance(100);
        rig.commit();
        if is_closed {
            rig.store.close().unwrap();
        }
        rig = rig.copy();
        rig.lose("t-0");
        if is_started {
            rig = rig.after_kill();
            assert!(rig.log("t", &[]).append(["x"]).is_err());
            rig = rig.copy();
        }
        assert!(rig.verify().damage().any(|finding| finding.harm == Harm::Data));
        assert_eq!(rig.repaired_losses(), [(0, 3)]);
        assert_eq!(
            rig.after_kill().log("t", &[]).append(["x"]).unwrap().offsets().start,
            Offset(3)
        );
    }
}

#[test]
fn a_log_that_was_removed_is_not_missed() {
    for is_deleted in [false, true] {
        let (rig, _) = filled();
        rig.store.remove(&LogName::new("t", 0).unwrap()).unwrap();
        if is_deleted {
            rig.run_tasks();
        }
        assert_eq!(rig.after_power_cut(0).store.log_names(), []);
    }
}

#[test]
fn a_segment_that_goes_or_shrinks_while_in_use_stops_writes() {
    for file in filled().0.all_files().into_iter().filter(|file| file.ends_with(".log")) {
        for harm in [Rig::lose, |rig: &Rig, file: &str| rig.edit(file, |bytes| bytes.truncate(10))]
        {
            let (rig, log) = filled();
            harm(&rig, &file);
            assert!(rig.store.scrub()[0].to_string().contains(&file));
            assert!(log.append(["x"]).unwrap_err().to_string().contains(&file));
            assert!(rig.after_kill().log("t", &SETTINGS).append(["x"]).is_err(), "{file}");
        }
    }
}

#[test]
fn a_lost_segment_stops_writes_until_it_is_back() {
    for base in [0, 1] {
        let rig = Rig::new();
        play(&rig.log("t", &SETTINGS), "| | |");
        rig.store.close().unwrap();
        let file = format!("t-0/{base:020}.log");
        let bytes = rig.read(&file);
        rig.lose(&file);
        let rig = rig.after_kill();
        let log = rig.log("t", &SETTINGS);
        assert!(log.append(["x"]).is_err(), "{file}");
        assert!(rig.store.close().is_err());

        Disk::new(rig.disk.clone()).replace(&Path::new("/data").join(file), &bytes).unwrap();
        let log = rig.after_kill().log("t", &SETTINGS);
        assert_eq!((visible(&log).len(), log.append(["x"]).is_ok()), (3, true));
    }
}

#[test]
fn whole_batches_that_are_cut_out_are_named() {
    let rig = Rig::new();
    play(&rig.log("t", &[]), "a b c d e");
    rig.store.close().unwrap();
    let at = rig.batch_positions(FIRST);
    rig.edit(FIRST, |bytes| _ = bytes.drain(at[1]..at[3]));
    assert_eq!(rig.repaired_losses(), [(1, 3)]);
    let log = rig.after_kill().log("t", &[]);
    assert_eq!((committed(&log), log.append(["x"]).is_ok()), ("a0 d3 e4".into(), true));
}

#[test]
fn a_commit_marker_that_is_cut_off_is_written_again() {
    let rig = Rig::new();
    play(&rig.log("t", &[]), "1a 1- 1b 1+");
    rig.store.close().unwrap();
    let at = rig.batch_positions(FIRST);
    rig.edit(FIRST, |bytes| bytes.truncate(at[3]));
    assert_eq!(rig.repaired_losses(), [(3, 4)]);
    assert_eq!(committed(&rig.after_kill().log("t", &[])), "b2");
}

#[test]
fn a_lost_small_file_is_reported_and_if_it_can_be_written_again() {
    let (good, records) = closed();
    for file in ["t-0/partition.metadata", "meta.properties", "chiplog.ends", "chiplog.metadata"] {
        let rig = good.copy();
        rig.lose(file);
        let found = rig.verify().findings.remove(0);
        assert_eq!(found.to_string(), format!("/data/{file} cannot be used: it is missing"));
        assert_eq!(found.harm == Harm::Data, file == "chiplog.metadata");
        if found.harm == Harm::Derived {
            rig.repair();
            assert!(file == "chiplog.ends" || rig.read(file) == good.read(file));
            assert_eq!(visible(&rig.after_kill().log("t", &SETTINGS)), records);
        }
    }
}

#[test]
fn a_state_file_outlives_a_lost_page_and_a_change_of_length() {
    let (good, _) = closed();
    let changes: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes[..PAGE].fill(0),
        |bytes| bytes.truncate(PAGE),
        |bytes| _ = bytes.pop(),
        |bytes| bytes.push(0),
    ];
    for change in changes {
        let rig = good.copy();
        rig.edit("chiplog.metadata", change);
        assert_eq!(rig.repair().changes.len(), 1);
        assert_eq!(rig.read("chiplog.metadata"), good.read("chiplog.metadata"));
    }
}

#[test]
fn the_journal_outlives_its_first_page() {
    let rig = Rig::new();
    play(&rig.log("t", &[]), "a b");
    rig.edit("chiplog.journal.0", |bytes| bytes[..PAGE].fill(0));
    rig.edit(FIRST, Vec::clear);
    assert_eq!(committed(&rig.after_kill().log("t", &[])), "a0 b1");
}

#[test]
fn a_log_from_elsewhere_may_begin_at_any_offset() {
    for is_store_own in [false, true] {
        let rig = Rig::new();
        rig.store.close().unwrap();
        let (from, disk) = (Rig::new(), Disk::new(rig.disk.clone()));
        play(&from.log("t", &SETTINGS), "| a");
        let file = "t-0/00000000000000000001.log";
        disk.create_dir(Path::new("/data/t-0")).unwrap();
        disk.replace(&Path::new("/data").join(file), &from.read(file)).unwrap();
        if !is_store_own {
            rig.lose("chiplog.ends");
        }
        assert!(rig.verify().damage().all(|finding| finding.harm != Harm::Data));

        let rig = rig.after_kill();
        play(&rig.log("t", &SETTINGS), "b");
        let log = rig.after_kill().log("t", &SETTINGS);
        assert_eq!((committed(&log), log.append(["x"]).is_ok()), ("a1 b2".into(), true));
    }
}

#[test]
fn any_segment_that_a_compacted_log_loses_is_an_error_for_its_offsets_alone() {
    let settings = [SETTINGS[0], ("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    for seed in 0..40 {
        let (good, mut rng) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let log = good.log("t", &settings);
        // The last is long enough for its list to lag until it is closed.
        for _ in 0..if seed == 39 { 900 } else { 60 } {
            let key = rng.u16(..if seed == 39 { 2000 } else { 50 }).to_string();
            log.append([Record::new([0; 150]).key(key)]).unwrap();
            if rng.u8(..20) == 0 {
                good.clean();
            }
        }
        good.clean();
        let records = visible(&log);
        if seed % 2 == 1 {
            good.store.close().unwrap();
        }

        let rig = good.copy();
        assert_eq!(rig.verify().damage().next(), None, "seed {seed}");
        let base = |name: &String| Offset(name.split('.').next().unwrap().parse().unwrap());
        let bases = Vec::from_iter(rig.files("t", ".log").iter().map(base));
        let index = rng.usize(..bases.len());
        let gone = bases[index]..bases.get(index + 1).copied().unwrap_or(log.ends().end);
        let prefix = format!("t-0/{:020}.", gone.start.0);
        rig.all_files().iter().filter(|file| file.starts_with(&prefix)).for_each(|f| rig.lose(f));

        let log = rig.after_kill().log("t", &settings);
        assert!(log.append([Record::new("x").key("k")]).is_err(), "seed {seed}");
        for record in &records {
            let is_served = log.fetch(Fetch::new(record.offset, 1)).is_ok();
            assert_eq!(is_served, !gone.contains(&record.offset), "seed {seed}, {record:?}");
        }
        let (lost, mut kept) = (rig.repaired_losses(), records);
        assert!(matches!(lost[..], [(start, end)] if start <= gone.start.0 && end == gone.end.0));
        kept.retain(|record| !gone.contains(&record.offset));
        assert_eq!(visible(&rig.after_kill().log("t", &settings)), kept, "seed {seed}");
    }
}

#[test]
fn without_a_list_the_first_reader_finds_that_a_segment_is_lost() {
    let rig = Rig::new();
    play(&rig.log("t", &SETTINGS), "| | |");
    rig.store.close().unwrap();
    ["t-0/chiplog.segments", "t-0/00000000000000000001.log"].iter().for_each(|file| rig.lose(file));
    let log = rig.after_kill().log("t", &SETTINGS);
    let served = [1, 0, 2].map(|offset| log.fetch(Fetch::new(Offset(offset), 1)).is_ok());
    assert_eq!((served, log.append(["x"]).is_ok()), ([false, true, true], false));
}

#[test]
fn a_list_of_segments_does_not_count_once_kafka_has_had_the_log() {
    let rig = Rig::new();
    let settings = [SETTINGS[0], ("cleanup.policy", "compact")];
    play(&rig.log("t", &settings), "| | |");
    rig.store.close().unwrap();
    // As Kafka's compaction and its clean stop leave it.
    rig.lose("t-0/00000000000000000001.log");
    rig.edit(".kafka_cleanshutdown", |bytes| *bytes = br#"{"version":0,"brokerEpoch":57}"#.into());
    let mut rig = rig.after_kill();
    for _ in 0..2 {
        let log = rig.log("t", &settings);
        assert_eq!((visible(&log).len(), log.failure().is_none()), (2, true));
        rig = rig.after_kill();
    }
}

#[test]
fn the_table_keeps_its_first_format_until_a_log_is_opened() {
    let rig = Rig::new();
    let format = |rig: &Rig| rig.read("chiplog.ends")[15];
    rig.store.close().unwrap();
    assert_eq!(format(&rig), 1);
    let rig = rig.after_kill();
    play(&rig.log("t", &SETTINGS), "a |");
    rig.run_tasks();
    assert_eq!((format(&rig), format(&rig.after_kill())), (2, 2));
}

#[test]
fn a_log_stops_at_the_next_commit_or_checkpoint_once_its_files_are_gone() {
    let harms: [fn(&Rig); 5] = [
        |rig| rig.lose("t-0"),
        |rig| rig.lose(FIRST),
        |rig| rig.lose("chiplog.journal.1"),
        |rig| rig.disk.remove(Path::new("/data")).unwrap(),
        // A copy is put in its place.
        |rig| {
            let path = Path::new("/data").join(FIRST);
            Disk::new(rig.disk.clone()).replace(&path, &rig.read(FIRST)).unwrap()
        },
    ];
    for (number, is_idle) in (0..harms.len()).flat_map(|number| [(number, false), (number, true)]) {
        let rig = Rig::new();
        let log = rig.log("t", &[]);
        play(&log, "a");
        harms[number](&rig);
        if is_idle {
            rig.advance(60_000);
            rig.run_tasks();
        } else {
            rig.advance(1000);
            let ticket = log.append(["b"]).unwrap();
            rig.commit();
            assert!(ticket.wait().is_err(), "{number}");
        }
        assert!(log.failure().is_some(), "{number}");
    }
}

#[test]
fn what_only_a_lost_journal_had_is_synced_as_soon_as_that_is_noticed() {
    for seed in 0..20 {
        let rig = Rig::new();
        play(&rig.log("t", &[]), "a b");
        rig.lose("chiplog.journal.0");
        Disk::new(rig.disk.clone()).sync_dir(Path::new("/data")).unwrap();
        rig.advance(1000);
        rig.commit();
        assert_eq!(committed(&rig.after_power_cut(seed).log("t", &[])), "a0 b1");
    }
}

#[test]
fn a_journal_that_has_lost_both_heads_is_reported_once() {
    type Edit = fn(&mut Vec<u8>);
    let harms: [(Edit, bool); 4] = [
        (|bytes| bytes[..2 * PAGE].fill(0), true),
        (|bytes| [20, PAGE + 20].iter().for_each(|&at| bytes[at] ^= 1), true),
        (|bytes| bytes[..2 * PAGE + 30].fill(0), false),
        (|bytes| bytes.fill(0xff), false),
    ];
    for (harm, is_replayed) in harms {
        let rig = Rig::new();
        let log = rig.log("t", &[]);
        ["a", "b"].iter().for_each(|step| play(&log, step));
        let rig = rig.copy();
        rig.edit("chiplog.journal.0", harm);
        if is_replayed {
            rig.edit(FIRST, Vec::clear);
        }
        let found = rig.verify().damage().next().unwrap().to_string();
        assert!(found.ends_with("journal.0 cannot be used: both copies of its head are damaged"));
        let rig = rig.after_kill();
        assert_eq!(rig.verify().damage().next(), None);
        assert_eq!(committed(&rig.log("t", &[])), "a0 b1");
    }
}
