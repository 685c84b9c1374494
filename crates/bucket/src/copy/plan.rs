//! Bringing one partition's copy up to date, with as much of its last copy as still holds.

use std::time::Duration;

use chiplog_log::internal::{Limits, ProducerTrail};
use chiplog_log::{Offset, Timestamp};

use super::chain::{Ending, OpenChain};
use super::{Copier, CopyJob, Source, Turn};
use crate::manifest::{Manifest, Span};
use crate::reader::RemoteReader;
use crate::recorded::{Chain, Contents, Head, PartitionCopy, Renewal, Witness};
use crate::{Error, Result};

/// A copy does not double the work of a partition whose uploads are more spans behind than this.
const MOST_BEHIND: u64 = 8;

/// The copy as far as it stays, and the chains that must change.
pub(super) struct Plan {
    copy: PartitionCopy,
    history: Option<OpenChain>,
    rest: Option<OpenChain>,
}

impl Plan {
    /// This downloads what the work needs of the last copy.
    pub async fn of(job: &CopyJob, source: &Source, copier: &Copier, turn: &Turn) -> Result<Self> {
        let CopyJob { contents, recorded, .. } = *job;
        let (log, start) = (&source.log, source.start);
        if let Contents::Nothing | Contents::History = contents {
            let history = PartitionCopy::of_history(&recorded, contents);
            let copy = history.unwrap_or(PartitionCopy::empty(source.end, contents));
            return Ok(Self { copy, history: None, rest: None });
        }
        let base = recorded.head.filter(|head| head.end() > start);
        if base.is_some_and(|head| head.witness.end > source.end || !head.is_continued_by(log)) {
            return Err(Error::Refused("its log does not continue its history".into()));
        }
        let fresh = PartitionCopy {
            start,
            end: Witness::of(log, source.end),
            contents,
            own_from: base.map_or(start, |head| head.end()),
            cleaned: if contents == Contents::Compacted { source.noted.cleaned } else { Offset(0) },
            ..PartitionCopy::default()
        };
        let planner = Planner { source, copier, turn, base };
        let prior = job.prior.filter(|prior| planner.still_holds(prior, &fresh, job.current_at));
        match planner.plan(fresh, prior).await {
            Err(error) if error.is_loss() && prior.is_some() => planner.plan(fresh, None).await,
            plan => plan,
        }
    }

    /// Also returns whether the copy has come to the source's end.
    pub async fn run(
        self,
        source: &Source,
        copier: &Copier,
        turn: &mut Turn,
    ) -> Result<(PartitionCopy, bool)> {
        let Self { mut copy, history, rest } = self;
        let mut cut_short = None;
        if let Some(mut chain) = history {
            let is_complete = chain.extend(source.stable_end(), |_| true, source, turn).await?;
            cut_short = (!is_complete).then_some(chain.end());
            copy.history = copier.remember(source, chain.close(source, turn).await?, turn);
        }
        if cut_short.is_some() {
            copy.rest = None;
        } else if let Some(mut chain) = rest {
            // Tombstones that have expired since they were copied must stay with the older values.
            let (now, is_compacted) = (turn.now, copy.contents == Contents::Compacted);
            let may_reread = |span: &Span| {
                !is_compacted || source.is_untouched(span.id.base, span.uploaded, now)
            };
            if !chain.extend(source.end, may_reread, source, turn).await? {
                cut_short = Some(chain.end());
            } else if is_compacted && turn.allowance > 0 {
                renew(&mut copy, &mut chain, source, turn).await?;
            }
            copy.rest = copier.remember(source, chain.close(source, turn).await?, turn);
        }
        copy.end = cut_short.map_or(copy.end, |end| Witness::of(&source.log, end));
        match source.log.was_truncated_since(source.noted.ends) {
            true => Err(Error::Refused("its log was truncated".into())),
            false => Ok((copy, cut_short.is_none())),
        }
    }
}

/// Has the copy follow compaction. As in the log, the oldest records are replaced first.
async fn renew(
    copy: &mut PartitionCopy,
    chain: &mut OpenChain,
    source: &Source,
    turn: &mut Turn,
) -> Result<()> {
    if copy.renewal.is_none() && chain.is_due(turn) {
        copy.renewal = Some(Renewal { next: copy.start, until: chain.end(), began: turn.now });
    }
    while let Some(renewal) = copy.renewal.filter(|_| turn.allowance > 0 && !turn.is_over()) {
        copy.renewal = chain.renew(renewal, source, turn).await?;
    }
    Ok(())
}

struct Planner<'a> {
    source: &'a Source,
    copier: &'a Copier,
    turn: &'a Turn,
    /// The recorded history.
    base: Option<Head>,
}

impl Planner<'_> {
    /// Whether the log still continues the `prior` copy, which had all of it until `current_at`.
    fn still_holds(
        &self,
        prior: &PartitionCopy,
        fresh: &PartitionCopy,
        current_at: Option<Timestamp>,
    ) -> bool {
        let (source, now) = (self.source, self.turn.now);
        let is_continued = |chain: Chain| {
            chain.head.witness.end <= source.end && chain.head.is_continued_by(&source.log)
        };
        let misses_no_tombstone = current_at.is_none_or(|current_at| {
            source.is_untouched(prior.end(), current_at, now)
                && prior.renewal.is_none_or(|it| source.is_untouched(it.next, it.began, now))
        });
        prior.contents == fresh.contents
            && prior.start <= fresh.start
            && prior.own_from <= fresh.own_from
            && prior.end() <= source.end
            && prior.end == Witness::of(&source.log, prior.end())
            && prior.history.is_none_or(is_continued)
            && (fresh.contents != Contents::Compacted || misses_no_tombstone)
    }

    async fn plan(&self, mut copy: PartitionCopy, prior: Option<PartitionCopy>) -> Result<Plan> {
        let (source, mut history, mut from) = (self.source, None, copy.own_from);
        if copy.contents == Contents::All {
            history = self.plan_history(&mut copy, prior).await?;
            from = from.max(source.stable_end());
        } else if let Some(prior) = prior {
            let is_compacted_further = copy.cleaned > prior.cleaned && prior.renewal.is_none();
            let next = Renewal { next: from, until: copy.cleaned, began: self.turn.now };
            (copy.cleaned, copy.renewal) = match is_compacted_further {
                true => (copy.cleaned, Some(next)),
                false => (prior.cleaned, prior.renewal),
            };
        }
        copy.rest = prior.and_then(|prior| prior.rest).filter(|chain| chain.head.end() > from);
        copy.renewal = copy.renewal.filter(|_| copy.rest.is_some());
        let mut rest = None;
        if copy.renewal.is_some() || self.needs_work(copy.rest, from, source.end) {
            let ending = match copy.rest {
                Some(Chain { head, .. }) => self.load(head, from).await?,
                None => Ending::default(),
            };
            rest = Some(OpenChain::new(copy.rest, ending, from));
        }
        Ok(Plan { copy, history, rest })
    }

    async fn plan_history(
        &self,
        copy: &mut PartitionCopy,
        prior: Option<PartitionCopy>,
    ) -> Result<Option<OpenChain>> {
        let (from, log) = (copy.own_from, self.source.log.clone());
        let own = prior.and_then(|prior| Some((prior.history?, prior.own_from)));
        let own = own.filter(|(chain, _)| chain.head.end() > from);
        let base = self.base.map(|head| Chain { head, packed_since: None });
        copy.history = own.map(|(chain, _)| chain).or(base);
        if !self.needs_work(copy.history, from, self.source.stable_end()) {
            copy.own_from = own.map_or(from, |(_, own_from)| own_from);
            return Ok(None);
        }
        self.check_uploads(copy.history.map_or(from, |chain| chain.head.end())).await?;
        let mut ending = match copy.history {
            Some(Chain { head, .. }) => self.load(head, copy.start).await?,
            None => {
                let producers = self.turn.platform.on_disk(move || log.producers_before(from));
                Ending { producers: Some(producers.await?), ..Ending::default() }
            }
        };
        ending.producers.get_or_insert_with(ProducerTrail::default);
        if own.is_none_or(|(_, own_from)| own_from != from) {
            ending.manifest = self.on_base(ending.manifest.spans_from(from), copy).await?;
        }
        Ok(Some(OpenChain::new(copy.history, ending, from)))
    }

    /// A manifest that has the recorded history in its pages, and then these `spans`.
    async fn on_base(&self, spans: &[Span], copy: &PartitionCopy) -> Result<Manifest> {
        let (mut manifest, epochs) = (Manifest::default(), self.source.log.epochs());
        if let Some(base) = self.base {
            manifest = self.reader(base).manifest().await?.trimmed(copy.start);
            manifest.turn_page(&base, 1);
        }
        for &span in spans {
            let counted = if span.id.base < copy.own_from { 0 } else { span.bytes };
            manifest.push(Span { size_through: manifest.size + counted, ..span }, &epochs);
        }
        Ok(manifest)
    }

    fn needs_work(&self, chain: Option<Chain>, from: Offset, goal: Offset) -> bool {
        let packed_since = chain.and_then(|chain| chain.packed_since);
        chain.map_or(from, |chain| chain.head.end()) < goal
            || packed_since.is_some_and(|since| since <= self.turn.due_by)
    }

    /// Fails if the partition's uploads have yet to bring much of what follows `from`.
    async fn check_uploads(&self, from: Offset) -> Result<()> {
        let (log, until) = (self.source.log.clone(), self.source.stable_end());
        let most = MOST_BEHIND * self.turn.sizes.span as u64;
        let Limits { age, bytes } = Limits::of_copy_lag(&log.config());
        let waits_on_purpose = age != Some(Duration::ZERO) && bytes != Some(0);
        if waits_on_purpose || log.size() <= most {
            return Ok(());
        }
        let backlogs = move || [from, until].map(|offset| log.backlog_from(offset));
        let [all, unstable] = self.turn.platform.on_disk(backlogs).await;
        match all?.bytes.saturating_sub(unstable?.bytes) > most {
            true => Err(Error::Refused("its uploads are far behind".into())),
            false => Ok(()),
        }
    }

    /// The ending of the chain that leads up to `head`, without what lies before `start`.
    async fn load(&self, head: Head, start: Offset) -> Result<Ending> {
        if let Some(Ending { manifest, producers }) = self.copier.recall(self.source, head) {
            return Ok(Ending { manifest: manifest.trimmed(start), producers });
        }
        let (reader, mut producers) = (self.reader(head), None);
        let manifest = reader.manifest().await?;
        if manifest.producers.is_some() {
            producers = Some(reader.producers_at_end().await?.1);
        }
        Ok(Ending { manifest: manifest.trimmed(start), producers })
    }

    fn reader(&self, head: Head) -> RemoteReader {
        RemoteReader::up_to(&self.copier.catalog, self.source.partition, head)
    }
}
