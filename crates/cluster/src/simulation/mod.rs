//! A seeded cluster of real metadata, controllers, replicas and logs, on disks that lose power and a
//! network that loses, delays and repeats. Only the consensus is ideal: a list of states, which a
//! majority can add to and each node reads at its own pace.
//!
//! `CHIPLOG_CLUSTERS=2000` runs more seeds, and `CHIPLOG_SEED` one.

mod faults;
mod history;
mod node;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};

use self::world::World;
use crate::sabotage::{BROKEN, Rule};

fn number(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.parse().unwrap())
}

#[test]
fn no_acknowledged_record_is_lost_and_no_offset_shows_two_values() {
    let seeds = number("CHIPLOG_SEED").map(|seed| seed..seed + 1);
    let (mut acknowledged, mut faults, mut elections) = (0, 0, 0);
    for seed in seeds.unwrap_or(0..number("CHIPLOG_CLUSTERS").unwrap_or(40)) {
        let mut world = World::new(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| world.run()));
        assert_eq!(outcome.ok(), Some(Ok(())), "with seed {seed}");
        acknowledged += world.histories.values().map(|history| history.acknowledged).sum::<usize>();
        elections += world.latest().partitions().map(|(.., p)| p.epoch).sum::<i32>();
        faults += world.faults;
    }
    println!("{acknowledged} records acknowledged, {faults} faults, {elections} new epochs");
    assert!(acknowledged > 0 && faults > 0 && elections > 0);
}

/// Only a wrong record counts, not a cluster that is merely stuck.
fn notices(rule: Rule) {
    BROKEN.set(Some(rule));
    let is_harmed = |&seed: &u64| matches!(World::new(seed).run(), Err(history::Flaw::Record(_)));
    let seed = (0..400).find(is_harmed);
    println!("breaking {rule:?} first does harm with seed {seed:?}");
    assert!(seed.is_some(), "nothing came of breaking {rule:?}");
}

macro_rules! broken {
    ($($test:ident: $rule:ident,)*) => {
        $(#[test] fn $test() { notices(Rule::$rule) })*
    };
}

broken! {
    it_notices_the_election_of_a_replica_that_is_not_in_sync: ElectOnlyComplete,
    it_notices_a_blank_replica_that_stays_in_sync: BlankIsIncomplete,
    it_notices_a_cached_replica_that_is_trusted_after_a_crash: CachedCrashIsDoubtful,
    it_notices_an_election_before_all_have_claimed: WaitForAllClaims,
    it_notices_a_leader_that_keeps_its_epoch_through_a_crash: CrashRaisesEpoch,
    it_notices_truncation_by_offset_alone: TruncateByEpoch,
    it_notices_an_acknowledgement_before_the_followers_have_synced: WaitForFollowersSync,
    it_notices_a_high_watermark_that_moves_with_too_few_replicas: StandStillBelowMinimum,
    it_notices_compaction_that_does_not_wait_for_a_replica: CompactOnlyWhatAllHave,
}
