//! A thread that waits for one disk, so that nobody who needs another disk waits for it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Error, Result};

/// A disk that takes longer than this for a small write is slow.
pub(super) const PATIENCE: Duration = Duration::from_millis(250);

type Job = Box<dyn FnOnce() + Send>;

/// It runs jobs in order.
pub(super) struct Lane {
    thread: Mutex<Option<(mpsc::Sender<Job>, JoinHandle<()>)>>,
    state: Arc<LaneState>,
}

#[derive(Default)]
struct LaneState {
    /// The jobs that have not ended.
    pending: AtomicUsize,
    busy_since: Mutex<Option<Instant>>,
    /// When the first of the last jobs began, if those were all slow.
    slow_since: Mutex<Option<Instant>>,
    is_closed: AtomicBool,
}

impl Lane {
    /// It runs each job at once, on the caller's thread.
    pub fn inline() -> Self {
        Self { thread: Mutex::new(None), state: Arc::default() }
    }

    pub fn start(dir: &Path) -> Result<Self> {
        let (lane, (sender, jobs)) = (Self::inline(), mpsc::channel::<Job>());
        let state = lane.state.clone();
        let work = move || {
            for job in jobs.iter().take_while(|_| !state.is_closed.load(SeqCst)) {
                let began = *state.busy_since.lock().insert(Instant::now());
                job();
                let since = state.slow_since.lock().unwrap_or(began);
                *state.slow_since.lock() = (began.elapsed() > PATIENCE).then_some(since);
                *state.busy_since.lock() = None;
                state.pending.fetch_sub(1, SeqCst);
            }
        };
        let thread = thread::Builder::new().name("chiplog-disk".into()).spawn(work);
        let thread = thread.map_err(|error| Error::io("start a thread for", dir, error))?;
        *lane.thread.lock() = Some((sender, thread));
        Ok(lane)
    }

    /// A lane that is closed drops the job.
    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        if let Some((sender, _)) = &*self.thread.lock() {
            self.state.pending.fetch_add(1, SeqCst);
            return drop(sender.send(Box::new(job)));
        }
        if !self.state.is_closed.load(SeqCst) {
            job();
        }
    }

    pub fn pending(&self) -> usize {
        self.state.pending.load(SeqCst)
    }

    pub fn is_idle(&self) -> bool {
        self.pending() == 0
    }

    /// By its last job, or by the one that is running.
    pub fn is_slow(&self) -> bool {
        self.busy_for() > PATIENCE || self.state.slow_since.lock().is_some()
    }

    /// For how long every job has been slow.
    pub fn slow_for(&self) -> Duration {
        self.state.slow_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// How long the job that is running has taken so far.
    pub fn busy_for(&self) -> Duration {
        self.state.busy_since.lock().map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Waits for the job that is running, and drops the others.
    pub fn close(&self) {
        self.state.is_closed.store(true, SeqCst);
        let thread = self.thread.lock().take().map(|(_, thread)| thread);
        thread.map(JoinHandle::join);
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.close();
    }
}
