//! Work that takes far more memory or time than its request has bytes, and so is done in turns.

use tokio::sync::{Semaphore, SemaphorePermit};

/// Decoded, a request and its response can take a few hundred times the request's size. Below
/// `SMALL_BYTES` that does not matter, and from `LARGE_BYTES` on, one request is decoded at a time.
const SMALL_BYTES: usize = 4 << 10;
const LARGE_BYTES: usize = 64 << 10;
/// How many bytes of requests between those sizes are decoded at a time.
const SHARED_BYTES: usize = 4 * LARGE_BYTES;

pub(crate) struct Turns {
    requests: Semaphore,
    large_requests: Semaphore,
    batches: Semaphore,
    passwords: Semaphore,
}

/// It lasts until it is dropped.
pub(crate) type Turn<'a> = Option<SemaphorePermit<'a>>;

impl Turns {
    pub fn new() -> Self {
        let half = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
        let [requests, large_requests, batches, passwords] =
            [SHARED_BYTES, 1, 1, half].map(Semaphore::new);
        Self { requests, large_requests, batches, passwords }
    }

    /// To decode and answer a request of so many bytes.
    pub async fn for_request(&self, bytes: usize) -> Turn<'_> {
        match bytes {
            ..SMALL_BYTES => None,
            SMALL_BYTES..LARGE_BYTES => self.requests.acquire_many(bytes as u32).await.ok(),
            _ => self.large_requests.acquire().await.ok(),
        }
    }

    /// To check a batch that decompresses to unusually much.
    pub async fn for_batch(&self) -> Turn<'_> {
        self.batches.acquire().await.ok()
    }

    /// To hash a password.
    pub async fn for_password(&self) -> Turn<'_> {
        self.passwords.acquire().await.ok()
    }
}
