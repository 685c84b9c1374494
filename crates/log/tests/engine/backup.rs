//! Cuts, and backups of them.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use chiplog_log::inspect::{repair, verify};
use chiplog_log::internal::transfer::{Backup, Copied, Directory, StoreCut};
use chiplog_log::internal::{BrokerStore, Id, PartitionError, PartitionLog};
use chiplog_log::{Error, Offset, Record, Result, Start};
use tempfile::TempDir;

use crate::{BATCH, crash, edit, files, fill, numbers, open};

const SMALL: (&str, &str) = ("segment.bytes", "1024");

struct Scene {
    temp: TempDir,
    source: PathBuf,
    backup: PathBuf,
}

impl Scene {
    fn new() -> Self {
        let temp = TempDir::new().unwrap();
        Self { source: temp.path().join("data"), backup: temp.path().join("backup"), temp }
    }

    fn copy(&self, cut: &StoreCut) -> Result<Copied> {
        let mut backup = Backup::begin(&self.backup, "cluster", false)?;
        let copied = backup.copy(cut, &|_, _| (), &|_| Ok(()))?;
        backup.finish(1, Id::random(), &[]).map(|_| copied)
    }

    fn back_up(&self, log: &PartitionLog) -> Copied {
        let (cut, _hold) = log.broker_store().cut().unwrap();
        self.copy(&StoreCut::decode(&self.source, &cut.encode()).unwrap()).unwrap()
    }

    /// The records of each earlier backup that was kept.
    fn kept(&self) -> Vec<Vec<u64>> {
        let paths = (1..).map(|n| self.temp.path().join(format!("backup.chiplog-kept-{n}")));
        let read =
            |path: PathBuf| numbers(&open(&copy_of(&path, &self.temp.path().join("k")), &[]));
        paths.take_while(|path| path.exists()).map(read).collect()
    }

    /// A copy of the backup, which must be without fault.
    #[track_caller]
    fn restored(&self) -> PathBuf {
        assert_eq!(verify(&self.backup, &|_, _| ()).unwrap().damage().next(), None);
        copy_of(&self.backup, &self.temp.path().join("restored"))
    }

    #[track_caller]
    fn assert_has(&self, wanted: std::ops::Range<u64>) {
        assert_eq!(numbers(&open(&self.restored(), &[])), Vec::from_iter(wanted));
    }
}

fn copy_of(dir: &Path, to: &Path) -> PathBuf {
    let _ = fs::remove_dir_all(to);
    assert!(Command::new("cp").arg("-Rp").args([dir, to]).status().unwrap().success());
    to.into()
}

#[test]
fn no_record_of_a_cut_was_appended_after_one_that_it_lacks() {
    let (scene, is_over) = (Scene::new(), AtomicBool::new(false));
    let store = BrokerStore::open(&scene.source).unwrap();
    let logs = Vec::from_iter((0..40).map(|index| store.log("t", index).unwrap()));
    let cuts = std::thread::scope(|scope| {
        scope.spawn(|| {
            for log in logs.iter().rev().cycle().take_while(|_| !is_over.load(SeqCst)) {
                log.append(["x"]).map(drop).unwrap();
            }
        });
        let cuts = Vec::from_iter((0..8).map(|_| store.cut()));
        is_over.store(true, SeqCst);
        cuts
    });
    for cut in cuts {
        scene.copy(&cut.unwrap().0).unwrap();
        let restored = BrokerStore::open(scene.restored()).unwrap();
        let ends = Vec::from_iter((0..40).map(|i| restored.log("t", i).unwrap().ends().end.0));
        assert!(ends.is_sorted() && ends[39] - ends[0] <= 1, "{ends:?}");
    }
}

#[test]
fn retention_waits_for_a_cut_to_be_copied() {
    let scene = Scene::new();
    let log = open(&scene.source, &[SMALL, ("retention.bytes", "0")]);
    fill(&log, 0..30);
    let (cut, mut hold) = log.broker_store().cut().unwrap();
    fill(&log, 30..40);
    assert_eq!(log.store().clean().deleted_bytes, 0);
    scene.copy(&cut).unwrap();
    scene.assert_has(0..30);
    hold.release(log.name()).unwrap();
    assert_eq!(log.store().clean().deleted_bytes, 40 * BATCH as u64);
    scene.back_up(&log);
    assert_eq!(open(&scene.restored(), &[]).ends().start, Offset(40));
    assert!(scene.kept().is_empty());
}

#[test]
fn a_second_backup_copies_only_what_is_new() {
    let scene = Scene::new();
    let log = open(&scene.source, &[("segment.bytes", "100000")]);
    fill(&log, 0..1000);
    let first = scene.back_up(&log);
    assert_eq!(first.written, first.bytes);
    let inodes =
        || Vec::from_iter(files(&scene.backup, "log").iter().map(|f| f.metadata().unwrap().ino()));
    let before = inodes();
    fill(&log, 1000..1010);
    // Indexes, a snapshot and epochs may have been flushed meanwhile.
    let written = scene.back_up(&log).written;
    assert!((10 * BATCH as u64..20_000).contains(&written), "{written}");
    assert_eq!((inodes(), before.len()), (before, 2));
    scene.assert_has(0..1010);
}

#[test]
fn compaction_waits_for_a_cut_and_the_next_backup_has_what_it_left() {
    let scene = Scene::new();
    let log = open(&scene.source, &[SMALL, ("cleanup.policy", "compact")]);
    let append =
        |value: u8| log.append([Record::new([value; 600]).key("k")]).unwrap().wait().unwrap();
    (0..3).for_each(|value| _ = append(value));
    let (cut, hold) = log.broker_store().cut().unwrap();
    assert_eq!(log.store().clean().passes, 0);
    scene.copy(&cut).unwrap();
    drop(hold);

    assert_eq!(log.store().clean().passes, 1);
    scene.back_up(&log);
    let restored = open(&scene.restored(), &[]);
    let values = restored.read(Start::Oldest).map(|record| record.unwrap().value.unwrap()[0]);
    assert_eq!(Vec::from_iter(values), [1, 2]);
    assert!(!scene.temp.path().join("backup.chiplog-kept-1").exists());
}

#[test]
fn what_kafka_compacted_past_its_recovery_point_is_no_loss_in_an_immediate_backup() {
    for keeps_snapshots in [true, false] {
        let scene = Scene::new();
        fill(&open(&scene.source, &[SMALL]), 0..20);
        crash(&scene.source, 0);
        edit(&files(&scene.source, "log")[0], Vec::clear);
        edit(&files(&scene.source, "log")[1], |bytes| bytes.truncate(BATCH));
        // Either alone must do, because Kafka may be killed before it has written the other.
        if !keeps_snapshots {
            files(&scene.source, "snapshot").iter().for_each(|file| fs::remove_file(file).unwrap());
            fs::write(scene.source.join("cleaner-offset-checkpoint"), "0\n1\nt 0 18\n").unwrap();
        }
        let compacted = [SMALL, ("cleanup.policy", "compact")];
        let log = open(&scene.source, &compacted);
        scene.back_up(&log);
        for log in [log, open(&scene.restored(), &compacted)] {
            assert!(log.failure().is_none());
            assert_eq!(numbers(&log), Vec::from_iter([6].into_iter().chain(12..20)));
        }
    }
}

#[test]
fn a_segment_that_was_replaced_is_copied_although_its_name_size_time_and_end_are_the_same() {
    let (scene, other) = (Scene::new(), Scene::new());
    for (dir, first) in [(&scene.source, 7), (&other.source, 0)] {
        let log = open(dir, &[]);
        fill(&log, first..first + 1);
        fill(&log, 1..1000);
        log.store().close().unwrap();
    }
    let back_up = || scene.copy(&Directory::ours(&scene.source).unwrap().cut().unwrap()).unwrap();
    back_up();
    assert_eq!(back_up().written, 0);
    let (old, new) = (&files(&scene.source, "log")[0], &files(&other.source, "log")[0]);
    fs::File::open(new).unwrap().set_modified(old.metadata().unwrap().modified().unwrap()).unwrap();
    fs::rename(new, old).unwrap();
    assert_eq!(back_up().written, 1000 * BATCH as u64);
    let restored = open(&scene.restored(), &[]);
    assert_eq!(numbers(&restored), Vec::from_iter(0..1000));
}

#[test]
fn an_interrupted_backup_leaves_the_one_before_as_it_was() {
    let scene = Scene::new();
    let log = open(&scene.source, &[SMALL]);
    fill(&log, 0..8);
    scene.back_up(&log);
    fill(&log, 8..20);
    let mut backup = Backup::begin(&scene.backup, "cluster", false).unwrap();
    assert!(matches!(Backup::begin(&scene.backup, "cluster", false), Err(Error::Locked(_))));
    backup.copy(&log.broker_store().cut().unwrap().0, &|_, _| (), &|_| Ok(())).unwrap();
    // It has appended to a file that both have.
    assert_eq!(files(&scene.backup, "log")[1].metadata().unwrap().len(), 6 * BATCH as u64);
    scene.assert_has(0..8);

    let partial = scene.temp.path().join("backup.chiplog-partial");
    let kept = copy_of(&partial, &scene.temp.path().join("kept"));
    drop(backup);
    fs::rename(kept, &partial).unwrap();
    scene.back_up(&log);
    scene.assert_has(0..20);
    assert!(!partial.exists());
}

#[test]
fn a_truncation_spoils_a_cut_and_the_next_has_the_new_records() {
    let scene = Scene::new();
    let log = open(&scene.source, &[]);
    fill(&log, 0..5);
    fill(&log, 100..105);
    scene.back_up(&log);
    let (_, mut hold) = log.broker_store().cut().unwrap();
    log.truncate(Offset(5)).unwrap();
    assert!(matches!(
        hold.release(log.name()),
        Err(Error::Partition(PartitionError::Truncated(_)))
    ));
    fill(&log, 5..12);
    scene.back_up(&log);
    scene.assert_has(0..12);
    assert_eq!(scene.kept(), [Vec::from_iter((0..5).chain(100..105))]);
}

#[test]
fn a_backup_with_records_that_a_restored_source_lacks_is_kept() {
    // The restored source ends earlier, has other records at those offsets, or has deleted them.
    for (written, retention) in [(0, "-1"), (30, "-1"), (30, "0")] {
        let scene = Scene::new();
        let log = open(&scene.source, &[SMALL]);
        fill(&log, 0..8);
        scene.back_up(&log);
        let older = copy_of(&scene.backup, &scene.temp.path().join("older"));
        fill(&log, 8..20);
        scene.back_up(&log);
        log.store().close().unwrap();

        let log = open(&copy_of(&older, &scene.source), &[SMALL, ("retention.bytes", retention)]);
        fill(&log, 100..100 + written);
        log.store().clean();
        for _ in 0..2 {
            scene.back_up(&log);
            assert_eq!(scene.kept(), [Vec::from_iter(0..20)]);
        }
        assert_eq!(numbers(&open(&scene.restored(), &[])), numbers(&log));
    }
}

#[test]
fn a_source_that_was_restored_from_the_backup_itself_just_updates_it() {
    let scene = Scene::new();
    let log = open(&scene.source, &[SMALL]);
    fill(&log, 0..20);
    scene.back_up(&log);
    log.store().close().unwrap();
    let log = open(&copy_of(&scene.backup, &scene.source), &[SMALL]);
    fill(&log, 20..30);
    scene.back_up(&log);
    scene.assert_has(0..30);
    assert!(scene.kept().is_empty());
}

#[test]
fn a_backup_is_kept_for_a_log_that_the_source_lacks_unless_the_source_deleted_it() {
    for is_restored in [false, true] {
        let scene = Scene::new();
        let other = BrokerStore::open(&scene.source).unwrap().log("other", 0).unwrap();
        scene.back_up(&other);
        let older = copy_of(&scene.backup, &scene.temp.path().join("older"));
        let log = other.broker_store().log("t", 0).unwrap();
        fill(&log, 0..5);
        scene.back_up(&log);
        log.broker_store().remove(log.name()).unwrap();
        log.store().close().unwrap();
        is_restored.then(|| copy_of(&older, &scene.source));
        // The new log gets the name and the generation of the old one.
        let store = BrokerStore::open(&scene.source).unwrap();
        scene.back_up(&store.log("other", 0).and_then(|_| store.log("t", 0)).unwrap());
        assert_eq!(scene.kept(), Vec::from_iter(is_restored.then(|| Vec::from_iter(0..5))));
    }
}

#[test]
fn a_backup_is_kept_if_the_source_was_rolled_back_in_place_even_with_no_record_lost() {
    let scene = Scene::new();
    let log = open(&scene.source, &[]);
    fill(&log, 0..5);
    log.store().close().unwrap();
    let ends = scene.source.join("chiplog.ends");
    let snapshot = fs::read(&ends).unwrap();
    scene.back_up(&open(&scene.source, &[]));
    fs::write(ends, snapshot).unwrap();
    scene.back_up(&open(&scene.source, &[]));
    assert_eq!(scene.kept(), [Vec::from_iter(0..5)]);
}

#[test]
fn the_backup_of_a_crashed_source_is_kept_after_a_rollback_to_the_same_run() {
    let mut scene = Scene::new();
    open(&scene.source, &[]).store().close().unwrap();
    let store = BrokerStore::open(&scene.source).unwrap();
    let snapshot = copy_of(&scene.source, &scene.temp.path().join("snapshot"));
    store.log("later", 0).unwrap().append(["x"]).unwrap().wait().unwrap();
    let crashed = copy_of(&scene.source, &scene.temp.path().join("crashed"));
    scene.copy(&Directory::ours(&crashed).unwrap().cut().unwrap()).unwrap();
    scene.source = snapshot;
    scene.back_up(&open(&scene.source, &[]));
    assert!(scene.temp.path().join("backup.chiplog-kept-1/later-0").exists());
}

#[test]
fn a_backup_with_records_that_a_repair_gave_up_is_kept() {
    for segment in [0, 1, 3] {
        let scene = Scene::new();
        let log = open(&scene.source, &[SMALL]);
        fill(&log, 0..20);
        scene.back_up(&log);
        log.store().close().unwrap();
        edit(&files(&scene.source, "log")[segment], |bytes| bytes[100] ^= 1);
        repair(&scene.source, false, &|_, _| (), &mut |_| ()).unwrap();
        scene.back_up(&open(&scene.source, &[SMALL]));
        assert_eq!(scene.kept(), [Vec::from_iter(0..20)]);
    }
}

#[test]
fn damage_does_not_take_the_place_of_a_good_copy() {
    let scene = Scene::new();
    let log = open(&scene.source, &[SMALL]);
    fill(&log, 0..6);
    scene.back_up(&log);
    fill(&log, 6..20);
    log.store().close().unwrap();
    edit(&files(&scene.source, "log")[1], |bytes| bytes[BATCH + 100] ^= 1);
    let refused = scene.copy(&Directory::ours(&scene.source).unwrap().cut().unwrap());
    assert!(matches!(refused, Err(Error::Damaged { position, .. }) if position.0 == BATCH as u64));
    scene.assert_has(0..6);
}

#[test]
fn a_directory_that_crashed_is_copied_with_what_only_its_journal_has() {
    let mut scene = Scene::new();
    // An empty log is flushed when it is opened, which might take in the records.
    fill(&open(&scene.source, &[]), 0..3);
    let log = open(&scene.source, &[]);
    fill(&log, 3..10);
    scene.source = copy_of(&scene.source, &scene.temp.path().join("crashed"));
    edit(&files(&scene.source, "log")[0], |bytes| bytes.truncate(3 * BATCH + 7));
    scene.copy(&Directory::ours(&scene.source).unwrap().cut().unwrap()).unwrap();
    scene.assert_has(0..10);
}

#[test]
fn in_a_directory_that_crashed_a_torn_tail_is_copied_and_damage_is_not() {
    let mut scene = Scene::new();
    fill(&open(&scene.source, &[]), 0..10);
    let _open = open(&scene.source, &[]);
    scene.source = copy_of(&scene.source, &scene.temp.path().join("crashed"));
    let copy = || scene.copy(&Directory::ours(&scene.source).unwrap().cut().unwrap());
    let segment = &files(&scene.source, "log")[0];
    edit(segment, |bytes| bytes.extend_from_within(..BATCH / 2));
    copy().unwrap();

    edit(segment, |bytes| bytes[3 * BATCH + 100] ^= 1);
    assert!(matches!(copy(), Err(Error::Lost { missing, .. }) if missing.start == Offset(3)));
    scene.assert_has(0..10);
}

#[test]
fn only_a_backup_of_the_same_cluster_is_replaced() {
    let scene = Scene::new();
    let log = open(&scene.source, &[]);
    scene.back_up(&log);
    let refusal = |id| Backup::begin(&scene.backup, id, false).err().unwrap().to_string();
    assert!(refusal("other").ends_with("it is the backup of another cluster"));
    BrokerStore::open(&scene.backup).unwrap().close().unwrap();
    assert!(
        refusal("cluster").ends_with("once a broker has started on it; name another directory")
    );
}

#[test]
fn a_lost_segment_stays_in_the_backup_that_has_it() {
    for (lost, is_running) in [(0, false), (1, false), (1, true), (3, false)] {
        let scene = Scene::new();
        let log = open(&scene.source, &[SMALL]);
        fill(&log, 0..20);
        log.store().close().unwrap();
        let stopped = || Directory::ours(&scene.source).unwrap().cut().unwrap();
        scene.copy(&stopped()).unwrap();
        let segments = files(&scene.source, "log");
        assert_eq!(segments.len(), 4);
        fs::remove_file(&segments[lost]).unwrap();
        let refused = match is_running {
            true => open(&scene.source, &[SMALL])
                .broker_store()
                .cut()
                .and_then(|(cut, _)| scene.copy(&cut)),
            false => scene.copy(&stopped()),
        };
        assert!(matches!(refused, Err(Error::Lost { .. })), "{lost} {refused:?}");
        scene.assert_has(0..20);
    }
}

#[test]
fn the_destination_keeps_its_mode_and_whatever_else_was_put_there() {
    let scene = Scene::new();
    let log = open(&scene.source, &[]);
    let mode = || scene.backup.metadata().unwrap().mode() & 0o777;
    scene.back_up(&log);
    assert_eq!(mode(), 0o700);
    fs::set_permissions(&scene.backup, PermissionsExt::from_mode(0o750)).unwrap();
    scene.back_up(&log);
    assert_eq!(mode(), 0o750);

    let refusal = |dir| Backup::begin(dir, "cluster", false).err().unwrap().to_string();
    fs::create_dir(scene.backup.join("photos-2")).unwrap();
    assert!(
        refusal(&scene.backup).contains("\"photos-2\" in this directory is not part of the backup")
    );
    let link = scene.temp.path().join("link");
    std::os::unix::fs::symlink("unmounted", &link).unwrap();
    assert!(refusal(&link).ends_with("a link to something that is not there"));
}
