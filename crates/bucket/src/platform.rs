//! What the bucket needs from its machine, so that a simulation can take the machine's place.

use chiplog_log::Timestamp;
use chiplog_log::internal::Id;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

/// The machine that a node runs on.
pub trait Platform: Send + Sync {
    /// Runs `work` on a thread that may wait for the disk.
    fn run_on_disk(&self, work: Box<dyn FnOnce() + Send>) -> BoxFuture<'static, ()>;
    /// The wall clock.
    fn time(&self) -> Timestamp;
    /// An id that was never given out before.
    fn random(&self) -> Id;
}

impl dyn Platform {
    /// Returns what `work` does, once [`run_on_disk`](Platform::run_on_disk) has run it.
    pub async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let (done, result) = oneshot::channel();
        self.run_on_disk(Box::new(|| _ = done.send(work()))).await;
        result.await.expect("the work has run")
    }
}
