//! A seeded cluster in virtual time. The members with their openraft, the metadata, the controller,
//! the replicas, the logs, the uploads, the restore points and the transaction coordinator are the real ones. Disks, clocks, the
//! network, the bucket and the broker's loops around those parts are simulated.
//!
//! `CHIPLOG_CLUSTERS=2000` runs more seeds, and `CHIPLOG_SEED` one.

mod coordinator;
mod faults;
mod history;
mod host;
mod mirrors;
mod network;
mod node;
mod points;
mod process;
mod restores;
mod scale;
mod scenarios;
mod shares;
mod source;
mod tiering;
mod tiers;
mod transactor;
mod world;
mod writer;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use self::faults::Fault::{self, *};
use self::history::Flaw;
use self::world::{Setup, World};
use crate::sabotage::{BROKEN, SafetyRule};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

/// Those that the environment asks for, or else the first `usual` ones.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let one = number("CHIPLOG_SEED").map(|seed| seed..seed + 1);
    one.unwrap_or(0..number("CHIPLOG_CLUSTERS").unwrap_or(usual))
}

/// Runs a world to its end. A panic counts as a flaw.
fn run(setup: Setup) -> (World, Result<(), Flaw>) {
    let mut world = World::new(setup);
    let outcome = catch_unwind(AssertUnwindSafe(|| world.run()));
    (world, outcome.unwrap_or(Err(Flaw::Panic)))
}

#[test]
fn no_acknowledged_record_is_lost_and_writes_resume() {
    let seeds = seeds(12);
    let (next, totals) = (AtomicU64::new(seeds.start), <[AtomicU64; 7]>::default());
    let work = || {
        let seeds =
            std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|s| *s < seeds.end);
        let failure = |seed| {
            let (world, outcome) = run(Setup::of(seed));
            totals.iter().zip(world.tally()).for_each(|(total, n)| _ = total.fetch_add(n, Relaxed));
            outcome.inspect_err(|flaw| println!("seed {seed}: {flaw:?}")).err().map(|_| seed)
        };
        Vec::from_iter(seeds.filter_map(failure))
    };
    let failed: Vec<_> = std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().unwrap().get();
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    let [records, transactions, faults, changes, evicted, whole, partial] =
        totals.map(AtomicU64::into_inner);
    println!(
        "{records} records and {transactions} transactions acknowledged, {faults} faults, {changes} changes to partitions, {evicted} records left to the bucket, {whole} whole and {partial} partial points restored"
    );
    assert_eq!(failed, [0u64; 0], "these seeds failed");
    assert!(
        records > 0
            && transactions > 0
            && faults > 0
            && (evicted > 0 && whole > 0 || seeds.end - seeds.start < 8)
    );
}

#[test]
fn disks_fail_and_logs_move_between_them() {
    for seed in seeds(3) {
        let faults = [FailedDisk, FailedDisk, MoveLog, MoveLog, MoveLog, Crash, TornWrite, Stop];
        let (world, outcome) =
            run(Setup { has_bucket: seed % 4 == 3, ..Setup::with(seed, &faults) });
        assert_eq!(outcome, Ok(()), "seed {seed}");
        assert!(world.moved_logs > 0, "seed {seed} moves no log");
    }
}

#[test]
fn a_seed_always_runs_the_same_way() {
    let trace = || {
        let (world, _) = run(Setup { steps: 600, has_bucket: true, ..Setup::with(3, &Fault::ALL) });
        (world.step, world.tally(), world.network.sent)
    };
    assert_eq!(trace(), trace());
}

/// Checks that breaking `rules` does harm. Only a wrong record or a stale leader counts, not a
/// cluster that is merely stuck. `caches` applies to all seeds. The search begins at the `likely`
/// seed, which only saves time.
fn notices(rules: &'static [SafetyRule], caches: bool, faults: &[Fault], likely: u64) {
    BROKEN.set(rules);
    let has_bucket = matches!(
        rules,
        [SafetyRule::EvictOnlyUploaded
            | SafetyRule::HoldTransactionsForPoints
            | SafetyRule::NoteOffsetsBeforeData]
    );
    let setup = |seed| Setup { caches, has_bucket, ..Setup::with(seed, faults) };
    let seed = (likely..100)
        .chain(0..likely)
        .find(|&seed| matches!(run(setup(seed)).1, Err(Flaw::Record(_))));
    println!("breaking {rules:?} first does harm with seed {seed:?}");
    BROKEN.set(&[]);
    let seed = seed.expect("nothing came of breaking the rule");
    assert_eq!(run(setup(seed)).1, Ok(()), "seed {seed} fails with the rule kept, too");
}

macro_rules! broken {
    ($($test:ident: $($rule:ident)|+, $caches:literal, $faults:expr, $likely:literal;)*) => {
        $(#[test] fn $test() { notices(&[$(SafetyRule::$rule),+], $caches, &$faults, $likely) })*
    };
}

broken! {
    it_notices_the_election_of_a_replica_that_is_not_in_sync: ElectOnlyComplete, false, [Cut, Crash, CrashAll], 0;
    it_notices_a_blank_replica_that_stays_in_sync: BlankIsIncomplete, false, [Wipe, CrashAll], 12;
    it_notices_a_cached_replica_that_is_trusted_after_a_crash: CachedCrashIsDoubtful | VerifyAfterCrash, true, [Crash, CrashAll], 1;
    it_notices_an_election_before_all_have_claimed: WaitForAllClaims, true, [CrashAll], 2;
    it_notices_truncation_by_offset_alone: TruncateByEpoch, false, [Cut, Pause, Loss], 0;
    it_notices_a_high_watermark_that_moves_with_too_few_replicas: StandStillBelowMinimum, false, [Cut, Crash, Pause], 3;
    it_notices_compaction_that_does_not_wait_for_a_replica: CompactOnlyWhatAllHave | RecopyAfterMissedCompaction, false, [Cut, Crash], 0;
    it_notices_a_late_marker: FenceLateMarkers, false, [Stall, Loss], 5;
    it_notices_a_stale_replica_that_leads: VerifyAfterCrash, false, [RollBack], 0;
    it_notices_a_stale_follower_that_misses_a_tombstone: RecopyAfterMissedCompaction, false, [RollBack], 0;
    it_notices_deletion_by_one_wrong_clock: JudgeAgeByMajority, false, [WrongClock, Stop], 0;
    it_notices_defaults_that_one_node_changes: KeepClusterDefaults, false, [OtherSettings, Cut], 0;
    it_notices_a_planned_election_without_a_handover: HandOverBeforeElecting, false, [Stop, Reassign], 0;
    it_notices_an_eviction_before_the_upload: EvictOnlyUploaded, false, [Wipe, Crash], 0;
    it_notices_a_restore_point_that_holds_no_transaction: HoldTransactionsForPoints, false, [Reassign], 9;
    it_notices_a_restore_point_with_offsets_beyond_their_data: NoteOffsetsBeforeData, false, [Reassign], 1;
}
