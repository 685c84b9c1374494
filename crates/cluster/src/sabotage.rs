//! Rules that the simulation breaks on purpose, to show that it notices. Only tests can.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    ElectOnlyComplete,
    BlankIsIncomplete,
    CachedCrashIsDoubtful,
    WaitForAllClaims,
    TruncateByEpoch,
    WaitForFollowersSync,
    StandStillBelowMinimum,
    CompactOnlyWhatAllHave,
    FenceLateMarkers,
    AdaptToSlowDisks,
    VerifyAfterCrash,
    RefuseToCutCommitted,
    NeverReuseEpochs,
    NeverReuseTerms,
    RecopyAfterMissedCompaction,
    JudgeAgeByMajority,
    KeepClusterDefaults,
    HandOverBeforeElecting,
}

#[cfg(test)]
thread_local! {
    pub(crate) static BROKEN: std::cell::Cell<&'static [Rule]> = const { std::cell::Cell::new(&[]) };
}

#[cfg(test)]
pub(crate) fn is_broken(rule: Rule) -> bool {
    BROKEN.get().contains(&rule)
}

#[cfg(not(test))]
pub(crate) fn is_broken(_: Rule) -> bool {
    false
}
