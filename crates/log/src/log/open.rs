//! Putting a log together from its parts.

use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;

use super::append::LogAppender;
use super::checks::ReadChecks;
use super::commit::Committer;
use super::compact::Compactor;
use super::flush::Flusher;
use super::load::{LoadedLog, Startup, load};
use super::pins::BackupPins;
use super::read::Fetcher;
use super::recorder::Recorder;
use super::recovery::Cut;
use super::retain::Retainer;
use super::scrub::Auditor;
use super::state::LogState;
use super::times::TimeSearch;
use super::truncate::Truncator;
use super::writer::Writer;
use crate::census::Census;
use crate::checkpoint::Checkpoints;
use crate::env::Env;
use crate::journal::Journal;
use crate::segment::{History, Home};
use crate::task::{Flush, FlushRequest, Maintain, SyncBacklog};
use crate::{Error, Id, LogConfig, LogName, Result};

const FIRST_FLUSH: Duration = Duration::from_secs(1);

/// The parts of one log. Each knows only some of those before it, and none knows this.
///
/// The store holds this and no [`Log`](crate::Log), which would keep the store open.
pub(crate) struct OpenLog {
    pub state: Arc<LogState>,
    pub recorder: Recorder,
    pub committer: Arc<Committer>,
    pub appender: Arc<LogAppender>,
    pub flusher: Arc<Flusher>,
    pub auditor: Arc<Auditor>,
    pub checks: Arc<ReadChecks>,
    pub fetcher: Fetcher,
    pub pins: BackupPins,
    pub retainer: Retainer,
    pub compactor: Compactor,
    /// What recovery cut off.
    pub cuts: Vec<Cut>,
    census: Arc<Census>,
}

/// What the logs of a store share. Each part of a log is given only those that it needs.
pub(crate) struct Services {
    pub env: Arc<Env>,
    pub checkpoints: Arc<Checkpoints>,
    pub journal: Arc<Journal<Committer>>,
    pub census: Arc<Census>,
    pub history: Arc<History>,
}

impl OpenLog {
    /// `clean` says that the last run closed every log.
    pub fn open(
        services: &Services,
        name: &LogName,
        config: LogConfig,
        topic_id: Id,
        clean: bool,
    ) -> Result<Arc<Self>> {
        let Services { env, checkpoints, journal, census, history } = services;
        let (dir, config) = (env.dir.join(name.to_string()), ArcSwap::from_pointee(config));
        let home = Arc::new(Home { env: env.clone(), name: name.clone(), dir, config });
        let LoadedLog { view, producers, snapshots, saved, cuts, lost, lost_aborts, startup } =
            load(&home, checkpoints, census, topic_id, clean)?;
        let log = Arc::new_cyclic(|log: &Weak<Self>| {
            let request = Arc::new(FlushRequest::new(log.clone(), env.tasks.clone()));
            let (tally, pins) = (census.enter(&producers), BackupPins::default());
            let state = Arc::new(LogState::new(home, topic_id, view));
            let recorder = Recorder::new(state.clone(), checkpoints.clone());
            let committer = Arc::new(Committer::new(state.clone(), journal.clone()));
            let writer = Writer::new(
                state.clone(),
                committer.clone(),
                request.clone(),
                producers,
                tally,
                snapshots,
            );
            let appender = Arc::new(LogAppender::new(
                state.clone(),
                committer.clone(),
                recorder.clone(),
                writer,
            ));
            let flusher = Arc::new(Flusher::new(
                state.clone(),
                committer.clone(),
                appender.clone(),
                recorder.clone(),
                request,
                saved,
            ));
            let auditor = Arc::new(Auditor::new(
                state.clone(),
                committer.clone(),
                appender.clone(),
                flusher.clone(),
                recorder.clone(),
                census.clone(),
            ));
            let checks = Arc::new(ReadChecks::new(state.clone(), auditor.clone(), history.clone()));
            let fetcher =
                Fetcher::new(state.clone(), checks.clone(), auditor.clone(), lost, lost_aborts);
            let retainer = Retainer::new(
                state.clone(),
                committer.clone(),
                appender.clone(),
                flusher.clone(),
                recorder.clone(),
                pins.clone(),
            );
            let compactor = Compactor::new(
                state.clone(),
                appender.clone(),
                flusher.clone(),
                checks.clone(),
                recorder.clone(),
                pins.clone(),
            );
            Self {
                state,
                recorder,
                committer,
                appender,
                flusher,
                auditor,
                checks,
                fetcher,
                pins,
                retainer,
                compactor,
                cuts,
                census: census.clone(),
            }
        });
        match startup {
            Ok(startup) => log.enter_service(startup)?,
            Err(damage) => _ = log.state.fail(damage),
        }
        Ok(log)
    }

    /// Brings what is recorded of the log in line with what was found.
    fn enter_service(
        &self,
        Startup { recorded, short, must_flush, is_tidy }: Startup,
    ) -> Result<()> {
        let (env, view) = (self.state.env(), self.state.view());
        let (ends, first, last) =
            (view.marks.ends(), view.segments[0].base, view.segments.active().clone());
        drop(view);
        if let Some(missing) = self.fetcher.lost() {
            env.report(&Error::Lost { path: last.data.path.clone(), missing });
        }
        recorded.damaged.map_or(Ok(()), |suspect| self.auditor.check_again(suspect))?;
        for &base in short.iter().take_while(|_| !self.state.is_stopped()) {
            self.auditor.audit_segment(base, &mut Vec::new())?;
        }
        if self.state.is_stopped() {
            return Ok(());
        }
        // What the files claim beyond the log's end would come to be believed of new records.
        let claimed = recorded.safe().max(recorded.start).max(recorded.cleaned.unwrap_or_default());
        if claimed > ends.end || must_flush {
            self.recorder.change(|log| log.start = ends.start);
            self.flusher.flush()?;
            return self.recorder.save();
        }
        self.recorder.record_ends();
        if recorded.start < first {
            // Once the journal speaks of this log, what is recorded of its start is believed.
            self.recorder.save()?;
        }
        if ends.flushed < ends.end {
            // Not at once, or its syncs would hold up the recovery of the next logs.
            self.flusher.request().send_at(env.now().plus(FIRST_FLUSH));
        } else if !is_tidy {
            self.flusher.request().send();
        }
        Ok(())
    }

    /// Changes its settings, from the next append on.
    pub fn configure(&self, config: LogConfig) -> Result<()> {
        config.check()?;
        if **self.state.home.config.load() != config {
            // Under this lock, so that nothing is deleted by the old settings once this returns.
            let _upkeep = self.flusher.lock();
            self.state.home.config.store(Arc::new(config));
            // What was written under the old settings must not wait for a timer that no longer runs.
            self.committer.request();
            self.state.update(|_| ());
        }
        Ok(())
    }

    /// Why the latest retention or compaction failed, if it did.
    pub fn cleaning_failure(&self) -> Option<Error> {
        self.retainer.backoff.failure().or_else(|| self.compactor.backoff.failure())
    }

    pub fn truncator(&self) -> Truncator<'_> {
        let Self { state, committer, appender, flusher, recorder, census, .. } = self;
        Truncator { state, committer, appender, flusher, recorder, census }
    }

    pub fn time_search(&self) -> TimeSearch<'_> {
        let has_lost_end = self.fetcher.lost().is_some();
        TimeSearch { state: &self.state, checks: &self.checks, has_lost_end }
    }
}

impl SyncBacklog for OpenLog {
    fn has_backlog(&self) -> bool {
        self.committer.has_backlog()
    }

    fn write_back(&self) {
        self.committer.write_back();
    }
}

impl Flush for OpenLog {
    fn flush(&self) -> Result<()> {
        self.flusher.flush()
    }
}

impl Maintain for OpenLog {
    fn settle(&self) -> Result<()> {
        self.state.settle(|| self.flusher.flush())
    }

    fn unflushed_bytes(&self) -> u64 {
        self.committer.unflushed_bytes()
    }

    fn release_runway(&self, pressed: bool) -> Result<()> {
        self.appender.lock().release_runway(pressed)
    }

    fn age_trust(&self) {
        self.checks.age_trust();
    }

    fn record_high_watermark(&self) -> bool {
        self.flusher.record_high_watermark()
    }

    fn expire_producers(&self, limit: Duration) -> usize {
        self.appender.lock().expire_producers(limit)
    }
}
