//! Rules that the simulation breaks on purpose, to show that it notices. Only tests can.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    ElectOnlyComplete,
    BlankIsIncomplete,
    CachedCrashIsDoubtful,
    WaitForAllClaims,
    CrashRaisesEpoch,
    TruncateByEpoch,
    WaitForFollowersSync,
    StandStillBelowMinimum,
    CompactOnlyWhatAllHave,
    FenceLateMarkers,
    AdaptToSlowDisks,
    VerifyAfterCrash,
    RefuseToCutCommitted,
    RecopyAfterMissedCompaction,
    JudgeAgeByMajority,
    KeepClusterDefaults,
    HandOverBeforeElecting,
}

#[cfg(test)]
thread_local! {
    pub(crate) static BROKEN: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub(crate) fn is_broken(rule: Rule) -> bool {
    BROKEN.get() == Some(rule)
}

#[cfg(not(test))]
pub(crate) fn is_broken(_: Rule) -> bool {
    false
}
