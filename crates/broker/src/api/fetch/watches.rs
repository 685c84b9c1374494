//! Waiting for many logs at once, and knowing which of them changed.
//!
//! Each log's [`Wait`] gets a waker of its own, so a wake-up polls that one wait and no other. A log
//! wakes its waits whenever an end that readers see moves, even if a wait is not over by that. So the
//! same wakers also tell of a new log start offset, and of a high watermark that passes the LSO.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use chiplog_log::Wait;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

pub(super) struct LogWatches {
    /// By the partition's place in the fetch.
    watches: Vec<Option<LogWatch>>,
    woken: Arc<WokenPlaces>,
}

struct LogWatch {
    wait: Wait,
    waker: Waker,
}

/// The places whose wakers have been called, and the task that is to look at them.
#[derive(Default)]
struct WokenPlaces {
    places: Mutex<Vec<usize>>,
    task: AtomicWaker,
}

struct PlaceWaker {
    place: usize,
    woken: Arc<WokenPlaces>,
}

impl LogWatches {
    pub fn new(places: usize) -> Self {
        let watches = std::iter::repeat_with(|| None).take(places).collect();
        Self { watches, woken: Arc::default() }
    }

    pub fn is_watching(&self, place: usize) -> bool {
        self.watches[place].is_some()
    }

    /// Registers `wait` with its log. It stays registered until it is over.
    pub fn watch(&mut self, place: usize, wait: Wait) {
        let waker = Arc::new(PlaceWaker { place, woken: self.woken.clone() }).into();
        let watch = self.watches[place].insert(LogWatch { wait, waker });
        if watch.is_over() {
            watch.waker.wake_by_ref();
        }
    }

    /// Completes when any wait is over, in whatever way: the next read finds out what happened.
    /// Meanwhile it calls `changed` with each place whose log has changed. Safe to cancel.
    pub fn arrival(&mut self, mut changed: impl FnMut(usize)) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            self.woken.task.register(context.waker());
            let mut has_arrived = false;
            while let Some(place) = self.woken.pop() {
                changed(place);
                has_arrived |= self.watches[place].take_if(LogWatch::is_over).is_some();
            }
            if has_arrived { Poll::Ready(()) } else { Poll::Pending }
        })
    }
}

impl LogWatch {
    /// If not, the log will call the waker at its next change.
    fn is_over(&mut self) -> bool {
        Pin::new(&mut self.wait).poll(&mut Context::from_waker(&self.waker)).is_ready()
    }
}

impl WokenPlaces {
    /// The lock is released before the caller polls, because a log holds a lock of its own while it wakes.
    fn pop(&self) -> Option<usize> {
        self.places.lock().pop()
    }
}

impl Wake for PlaceWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.woken.places.lock().push(self.place);
        self.woken.task.wake();
    }
}
