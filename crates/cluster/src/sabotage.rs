//! Safety rules that the simulation breaks on purpose, to show that it would notice. Outside tests,
//! no rule can be broken.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SafetyRule {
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
    KeepTailThroughFullStop,
    EvictOnlyUploaded,
    HoldTransactionsForPoints,
    NoteOffsetsBeforeData,
    CheckMirrorSource,
}

#[cfg(test)]
thread_local! {
    pub(crate) static BROKEN: std::cell::Cell<&'static [SafetyRule]> = const { std::cell::Cell::new(&[]) };
}

#[cfg(test)]
pub(crate) fn is_broken(rule: SafetyRule) -> bool {
    BROKEN.get().contains(&rule)
}

#[cfg(not(test))]
pub(crate) fn is_broken(_: SafetyRule) -> bool {
    false
}
