//! A store's files other than its segments. An input's first byte picks the file that the rest replaces.

use std::sync::LazyLock;

use chiplog_log::internal::simulation::{Machine, commit, run_tasks};
use chiplog_log::internal::{End, Fetch, Id, Marker, PartitionLog, ProducerEpoch, ProducerId};
use chiplog_log::*;
use chiplog_record::{BatchBuilder, Producer, Sequence, crc32c};

const NOW: Timestamp = Timestamp(1_000_000);
/// Of the records, without the markers.
const COUNT: usize = 15;
const SEALED_AT: usize = 12;

fn open(machine: &Machine) -> Result<PartitionLog> {
    let (mut options, mut config) = (StoreOptions::default(), LogConfig::default());
    (options.journal_bytes, options.reserve_bytes) = (1 << 16, 0);
    [("segment.bytes", "1024"), ("index.interval.bytes", "0")]
        .iter()
        .try_for_each(|(name, value)| config.set(name, value))?;
    machine.open(options)?.open_log(&LogName::new("t", 0)?, Some(Id([7; 16])), config)
}

/// A store with transactions in several segments, once stopped and once killed.
static STORES: LazyLock<[Machine; 2]> = LazyLock::new(|| {
    let machine = Machine::new(NOW);
    // An entry of the journal can name any position, and files in memory have no holes.
    machine.set_capacity(1 << 20);
    let log = open(&machine).unwrap();
    for number in 0..COUNT as i64 {
        let (mut batch, id, epoch) =
            (BatchBuilder::default(), ProducerId(number), ProducerEpoch(0));
        batch.push(Timestamp(number), Some(b"key"), Some(&[number as u8; 60]), []);
        batch.set_producer(Producer { id, epoch, sequence: Sequence(0) });
        batch.set_transactional();
        log.append_batch(&batch.finish(Codec::None).unwrap()).map(drop).unwrap();
        log.end_transaction(id, epoch, Marker { committed: number % 2 == 0, coordinator_epoch: 0 })
            .map(drop)
            .unwrap();
        commit(log.store());
        if number == 11 {
            machine.set_time(Timestamp(2 * NOW.0));
            run_tasks(log.store());
        }
    }
    let killed = copy(&machine);
    log.store().close().unwrap();
    [machine, killed]
});

fn copy(machine: &Machine) -> Machine {
    machine.after_crash(false, &mut fastrand::Rng::with_seed(0))
}

/// The files of both stores that have one of these endings.
fn places(endings: &[&str]) -> Vec<(&'static Machine, String)> {
    let all = STORES
        .iter()
        .flat_map(|store| store.files().unwrap().into_iter().map(move |file| (store, file)));
    all.filter(|(_, file)| endings.iter().any(|ending| file.ends_with(ending))).collect()
}

fn seeds(endings: &[&str], unseal: impl Fn(&str, Vec<u8>) -> Vec<u8>) -> Vec<Vec<u8>> {
    let seed = |(number, (store, file)): (u8, (&Machine, String))| {
        [vec![number], unseal(&file, store.read(&file).unwrap())].concat()
    };
    (0..).zip(places(endings)).map(seed).collect()
}

/// `seal` is given the file's name, what it had, and the input. With `is_derived`, no record may
/// change. Returns whether the file was kept as it is.
fn run(
    input: &[u8],
    endings: &[&str],
    is_derived: bool,
    seal: impl Fn(&str, &[u8], &[u8]) -> Vec<u8>,
) -> bool {
    let (Some((&number, input)), places) = (input.split_first(), places(endings)) else {
        return false;
    };
    let (store, file) = &places[usize::from(number) % places.len()];
    let (machine, bytes) = (copy(store), seal(file, &store.read(file).unwrap(), input));
    machine.write(file, &bytes).unwrap();
    let mended = copy(&machine);
    let is_kept = mended.repair().is_ok() && mended.read(file).is_ok_and(|now| now == bytes);
    for machine in [machine, mended] {
        let Ok(log) = open(&machine) else { continue };
        for from in [0, 7, 2 * COUNT as u64 - 2] {
            let offsets = log.read(Offset(from)).map(|record| record.map(|record| record.offset.0));
            let right = Vec::from_iter((from..2 * COUNT as u64).filter(|offset| offset % 2 == 0));
            let read = offsets.collect::<Result<Vec<_>>>();
            assert!(
                !is_derived || read.as_ref().is_ok_and(|read| *read == right),
                "{file}: {read:?}"
            );
            let mut committed = Fetch::new(Offset(from), 500);
            committed.until = End::LastStable;
            let _ = (log.fetch(committed), log.find_time(Timestamp(from as i64), End::Committed));
        }
        let _ = (
            log.find_latest_time(End::Committed),
            log.append(["more"]),
            log.producers(),
            log.explain(),
        );
        commit(log.store());
        let _ = (log.store().clean(), log.truncate(Offset(9)), log.store().close());
    }
    is_kept
}

const INDEXES: [&str; 1] = ["index"];

pub fn index_seeds() -> Vec<Vec<u8>> {
    seeds(&INDEXES, |_, bytes| bytes)
}

pub fn indexes(input: &[u8]) -> bool {
    run(input, &INDEXES, true, |_, _, input| input.into())
}

const SNAPSHOTS: [&str; 1] = [".snapshot"];

pub fn snapshot_seeds() -> Vec<Vec<u8>> {
    seeds(&SNAPSHOTS, |_, bytes| bytes[6..].into())
}

pub fn snapshots(input: &[u8]) -> bool {
    run(input, &SNAPSHOTS, true, |_, old, body| {
        [&old[..2], &crc32c(body).to_be_bytes(), body].concat()
    })
}

const CHECKPOINTS: [&str; 4] = [".ends", "-checkpoint", ".metadata", ".properties"];

pub fn checkpoint_seeds() -> Vec<Vec<u8>> {
    seeds(&CHECKPOINTS, |file, bytes| match file.ends_with(".ends") {
        true => bytes[SEALED_AT + 8..][..number(&bytes[SEALED_AT + 4..])].into(),
        false => bytes,
    })
}

pub fn checkpoints(input: &[u8]) -> bool {
    run(input, &CHECKPOINTS, false, |file, old, input| match file.ends_with(".ends") {
        true => {
            let rest =
                [&old[SEALED_AT..][..4], &(input.len() as u32).to_be_bytes(), input].concat();
            [&old[..8], &crc32c(&rest).to_be_bytes(), &rest].concat()
        }
        false => input.into(),
    })
}

const JOURNALS: [&str; 2] = ["journal.0", "journal.1"];
const HEAD: usize = 8192;
const FRAME: usize = 20;

pub fn journal_seeds() -> Vec<Vec<u8>> {
    seeds(&JOURNALS, |_, bytes| {
        let (mut rest, mut entries) = (bytes.get(HEAD..).unwrap_or_default(), Vec::new());
        while rest.len() > FRAME && rest[..8] == bytes[24..32] {
            entries.extend(&rest.split_off(..FRAME + number(&rest[12..])).unwrap()[FRAME..]);
        }
        entries
    })
}

pub fn journal(input: &[u8]) -> bool {
    run(input, &JOURNALS, false, |_, old, entries| {
        let Some(head) = old.get(..HEAD) else { return entries.into() };
        let rest =
            [&(entries.len() as u32).to_be_bytes(), &(HEAD as u32).to_be_bytes(), entries].concat();
        [head, &head[24..32], &crc32c(&rest).to_be_bytes(), &rest].concat()
    })
}

fn number(bytes: &[u8]) -> usize {
    u32::from_be_bytes(*bytes.first_chunk().unwrap()) as usize
}
