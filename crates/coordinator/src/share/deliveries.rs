//! Which records of one share-partition are delivered, held and finished.
//!
//! | From | On | To |
//! |---|---|---|
//! | Available | A fetch | Acquired, with one more delivery |
//! | Acquired | Accept | Finished |
//! | Acquired | Release, the end of the lock or of the session | Available. After the last delivery, as on reject |
//! | Acquired | Reject | Archiving if the group has dead letters, and otherwise Finished |
//! | Archiving | Its dead letter is durable | Finished |
//!
//! The caller answers an acknowledgement only once it has saved a snapshot of that
//! [`version`](Deliveries::version) or a later one.

use std::ops::Range;

use chiplog_record::Timestamp;
use chiplog_wire::Code;

use super::runs::RecordState::{Acquired as Held, Archiving, Available, Finished};
use super::runs::{Cause, Holder, Run, Runs};
use super::{ShareRules, Snapshot};
use crate::GroupRefusal;

/// To end on a batch, a fetch goes at most so far beyond the limit of locks.
const OVERSHOOT: u64 = 16_384;

/// One share-partition, as the partition's leader has it.
#[derive(Debug)]
pub struct Deliveries {
    runs: Runs,
    version: u64,
}

/// What a consumer says about some offsets.
#[derive(Clone, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Acknowledgement {
    pub offsets: Range<u64>,
    pub verdict: Verdict,
}

/// Kafka's acknowledge types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "as in Kafka")]
pub enum Verdict {
    /// The offset has no record.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}

/// What one fetch asks of one share-partition, and has got so far.
#[derive(Debug)]
pub struct Claim {
    holder: Holder,
    /// The most records that it asks for.
    most: u64,
    /// If not, it may get more, to end on a batch.
    is_exact: bool,
    /// It gets nothing before this offset any more, since a response has its batches in order.
    floor: u64,
    /// The earlier deliveries of what it has got, if those are suspects. See [`suspect_limit`].
    suspects: Option<u16>,
    is_closed: bool,
    /// Whether its response has records of other partitions. It then gets no suspects.
    pub has_company: bool,
    /// In order.
    pub acquired: Vec<Acquired>,
}

/// Offsets that a consumer has got, and the number of this delivery.
pub type Acquired = (Range<u64>, u16);

impl Claim {
    /// For up to `most` records.
    pub fn new(holder: Holder, most: u64, is_exact: bool) -> Self {
        let (floor, suspects, has_company, acquired) = Default::default();
        Self {
            holder,
            most,
            is_exact,
            floor,
            suspects,
            is_closed: most == 0,
            has_company,
            acquired,
        }
    }

    /// How many offsets it has got.
    pub fn count(&self) -> u64 {
        self.acquired.iter().map(|(offsets, _)| offsets.end - offsets.start).sum()
    }

    /// Has it get at most so many more.
    pub fn limit(&mut self, more: u64) {
        self.most = self.count() + more;
        self.is_closed |= more == 0;
    }

    /// Whether it can get nothing more.
    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// If so, its response must get no records of other partitions.
    pub fn has_suspects(&self) -> bool {
        self.suspects.is_some()
    }

    fn add(&mut self, offsets: Range<u64>, delivery: u16) {
        match self.acquired.last_mut() {
            Some((last, count)) if (last.end, *count) == (offsets.start, delivery) => {
                last.end = offsets.end
            }
            _ => self.acquired.push((offsets, delivery)),
        }
    }
}

impl Deliveries {
    /// The log has other records from `end` on than it had when the snapshot was saved, or has none.
    pub fn new(snapshot: &Snapshot, end: u64) -> Self {
        let mut runs = Runs::new(snapshot.start.min(end));
        for stored in &snapshot.runs {
            runs.edit(stored.offsets.start..stored.offsets.end.min(end), |run| {
                (run.state, run.deliveries) = (stored.state, stored.deliveries)
            });
        }
        Self { runs, version: 1 }
    }

    /// Rises with each change that should be saved.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Has the version rise, so that the next save shows whether the stored state is still this one.
    pub fn touch(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    /// A delivery that is under way does not count in it.
    pub fn snapshot(&self, leader_epoch: i32) -> Snapshot {
        let stored = self.runs().iter().map(|run| match run.state {
            Held(..) => Run { state: Available, deliveries: run.deliveries - 1, ..run.clone() },
            _ => run.clone(),
        });
        let runs = stored.filter(|run| run.state != Available || run.deliveries > 0).collect();
        Snapshot { leader_epoch, start: self.runs.start(), runs }
    }

    /// From the start offset to the last offset that was delivered.
    pub fn runs(&self) -> &[Run] {
        self.runs.from(0)
    }

    /// The offset to deliver next, which the log may not have yet. `None` if the locks are used up.
    pub fn next(&self, rules: &ShareRules) -> Option<u64> {
        self.next_from(0, rules)
    }

    /// The same for this claim.
    pub fn next_for(&self, claim: &Claim, rules: &ShareRules) -> Option<u64> {
        self.next_from(claim.floor, rules).filter(|_| !claim.is_closed)
    }

    /// For offsets that have nothing to deliver. They must begin with the [`next`](Self::next) one.
    pub fn skip(&mut self, offsets: Range<u64>) {
        self.change(offsets, |run| _ = (run.state == Available).then(|| run.finish()));
    }

    /// Gives the claim what it may have of the rest of one batch, which must begin with its
    /// [next](Self::next_for) offset. Returns whether that is anything.
    pub fn acquire(
        &mut self,
        batch: Range<u64>,
        claim: &mut Claim,
        now: Timestamp,
        rules: &ShareRules,
    ) -> bool {
        let (state, before) = (Held(claim.holder, now.plus(rules.lock_duration)), claim.count());
        let slack = if claim.is_exact { 0 } else { OVERSHOOT };
        let window = self.runs.start() + u64::from(rules.max_locks) + slack;
        let (mut count, end) = (before, batch.end.min(window.max(self.runs.end())));
        let take = |run: Run| {
            let limit = suspect_limit(run.deliveries, claim.most, rules);
            let suspects = limit.map(|_| run.deliveries);
            let room = limit.unwrap_or(claim.most.saturating_add(slack)).saturating_sub(count);
            let is_mixed = (count > 0 || claim.has_company) && suspects != claim.suspects;
            claim.is_closed |= room == 0 || is_mixed;
            if !claim.is_closed {
                claim.suspects = suspects;
            }
            let taken = if claim.is_closed { 0 } else { room.min(run.count()) };
            count += taken;
            (run.offsets.start..run.offsets.start + taken, run.deliveries + 1)
        };
        let fresh =
            Run { offsets: self.runs.end().max(batch.start)..end, state: Available, deliveries: 0 };
        let known = self.runs.from(batch.start).iter().take_while(|run| run.offsets.start < end);
        let offered = known.chain([&fresh]).filter(|run| run.state == Available);
        let offered = offered.map(|run| Run {
            offsets: run.offsets.start.max(batch.start)..run.offsets.end.min(end),
            ..*run
        });
        let taken = Vec::from_iter(offered.filter(|run| !run.offsets.is_empty()).map(take));
        for (offsets, delivery) in taken.into_iter().filter(|(offsets, _)| !offsets.is_empty()) {
            self.runs.edit(offsets.clone(), |run| (run.state, run.deliveries) = (state, delivery));
            claim.add(offsets, delivery);
        }
        claim.floor = batch.end;
        claim.is_closed |= count >= claim.most;
        count > before
    }

    /// Applies all or none. As in Kafka, offsets before the start offset are passed over.
    pub fn acknowledge(
        &mut self,
        holder: Holder,
        all: &[Acknowledgement],
        now: Timestamp,
        rules: &ShareRules,
    ) -> Result<(), GroupRefusal> {
        all.iter().try_for_each(|one| self.check(holder, one, rules))?;
        for Acknowledgement { offsets, verdict } in all.iter().cloned() {
            let renewed = Held(holder, now.plus(rules.lock_duration));
            match verdict {
                Verdict::Gap | Verdict::Accept => self.change(offsets, Run::finish),
                Verdict::Release => self.change(offsets, |run| release(run, rules)),
                Verdict::Reject => self.change(offsets, |run| retire(run, Cause::Rejected, rules)),
                Verdict::Renew => self.runs.edit(offsets, |run| run.state = renewed),
            }
        }
        Ok(())
    }

    /// Whether this consumer holds any record.
    pub fn holds_any(&self, holder: Holder) -> bool {
        self.runs().iter().any(|run| matches!(run.state, Held(by, _) if by == holder))
    }

    /// For a consumer whose session has ended.
    pub fn release(&mut self, holder: Holder, rules: &ShareRules) {
        let is_held = |run: &Run| matches!(run.state, Held(by, _) if by == holder);
        self.change_each(is_held, |run| release(run, rules));
    }

    /// Ends the locks that have run out, and follows a change of the rules. Returns how many locks ended.
    pub fn tick(&mut self, now: Timestamp, rules: &ShareRules) -> u64 {
        let is_due = |run: &Run| match run.state {
            Available => run.deliveries >= rules.delivery_limit,
            Held(_, until) => until <= now,
            Archiving(_) => rules.letter_topic.is_none(),
            Finished => false,
        };
        let mut expired = 0;
        self.change_each(is_due, |run| match run.state {
            Archiving(_) => run.finish(),
            _ => {
                expired += if run.state == Available { 0 } else { run.count() };
                release(run, rules)
            }
        });
        expired
    }

    /// When the next lock ends.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        let end = |run: &Run| if let Held(_, until) = run.state { Some(until) } else { None };
        self.runs().iter().filter_map(end).min()
    }

    /// The records that wait for their dead letters. Save them first, or one might be accepted later.
    pub fn letters(&self) -> impl Iterator<Item = &Run> {
        self.runs().iter().filter(|run| matches!(run.state, Archiving(_)))
    }

    /// For offsets whose dead letters are durable.
    pub fn archive(&mut self, offsets: Range<u64>) {
        self.change(offsets, Run::finish);
    }

    fn next_from(&self, floor: u64, rules: &ShareRules) -> Option<u64> {
        let (again, end) =
            (self.runs.from(floor).iter().find(|it| it.state == Available), self.runs.end());
        let has_room = floor <= end && end - self.runs.start() < rules.max_locks.into();
        again.map(|run| run.offsets.start.max(floor)).or(has_room.then_some(end))
    }

    fn check(
        &self,
        holder: Holder,
        one: &Acknowledgement,
        rules: &ShareRules,
    ) -> Result<(), GroupRefusal> {
        let (Range { start, end }, refuse) =
            (one.offsets.clone(), |code, why: &str| Err(GroupRefusal::new(code, why)));
        let is_acceptable = |run: &Run| match run.state {
            Held(by, _) => by == holder,
            state => (state, one.verdict) == (Finished, Verdict::Gap),
        };
        if one.verdict == Verdict::Renew && !rules.renews {
            refuse(
                Code::InvalidRecordState,
                "share.renew.acknowledge.enable is false for the group",
            )
        } else if end > self.runs.end() {
            let code = if self.runs().is_empty() {
                Code::InvalidRecordState
            } else {
                Code::InvalidRequest
            };
            refuse(code, "the acknowledgement reaches beyond the records that were delivered")
        } else if !self
            .runs
            .from(start)
            .iter()
            .take_while(|it| it.offsets.start < end)
            .all(is_acceptable)
        {
            refuse(
                Code::InvalidRecordState,
                "the member does not hold the record; its lock may have expired",
            )
        } else {
            Ok(())
        }
    }

    fn change(&mut self, offsets: Range<u64>, edit: impl FnMut(&mut Run)) {
        self.runs.edit(offsets, edit);
        self.version += 1;
    }

    fn change_each(&mut self, is_meant: impl Fn(&Run) -> bool, mut edit: impl FnMut(&mut Run)) {
        let meant = self.runs().iter().filter(|run| is_meant(run)).map(|run| run.offsets.clone());
        Vec::from_iter(meant).into_iter().for_each(|offsets| self.change(offsets, &mut edit));
    }
}

/// A record that crashes its consumers would take its neighbours along to the limit. So once half of
/// their deliveries are used, ever fewer records go together, and the last delivery goes alone.
fn suspect_limit(deliveries: u16, most: u64, rules: &ShareRules) -> Option<u64> {
    let beyond = deliveries.checked_sub(rules.delivery_limit.div_ceil(2).max(2))?;
    let is_last = deliveries + 1 >= rules.delivery_limit;
    Some(if is_last { 1 } else { (most >> (beyond + 1).min(63)).max(1) })
}

fn release(run: &mut Run, rules: &ShareRules) {
    match run.deliveries < rules.delivery_limit {
        true => run.state = Available,
        false => retire(run, Cause::Exhausted, rules),
    }
}

fn retire(run: &mut Run, cause: Cause, rules: &ShareRules) {
    match rules.letter_topic {
        Some(_) => run.state = Archiving(cause),
        None => run.finish(),
    }
}
