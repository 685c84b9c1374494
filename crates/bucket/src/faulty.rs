//! An object store in memory that is slow, fails, hangs and lies, as a seed decides.

#![allow(missing_docs, reason = "only tests use it")]

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use fastrand::Rng;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio::time::sleep;

/// Its errors contain this, as S3's contain the key's id.
pub const SECRET: &str = "AKIA-SECRET";

#[derive(Clone, Debug)]
pub struct FaultyStore {
    pub inner: Arc<InMemory>,
    pub state: Arc<Mutex<Behaviour>>,
}

#[derive(Debug)]
pub struct Behaviour {
    rng: Rng,
    /// So many in a hundred requests have one of the `faults`.
    pub rate: u32,
    pub faults: &'static [Fault],
    pub latency: Duration,
    pub reads: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Refused,
    Hung,
    Slow,
    ReplyLost,
    AppliedLate,
    ShortBytes,
    WrongBytes,
}

use Fault::*;

impl FaultyStore {
    pub fn new(seed: u64) -> Self {
        let faults = &[Refused, Hung, Slow, ReplyLost, AppliedLate, ShortBytes, WrongBytes];
        let (rng, latency) = (Rng::with_seed(seed), Duration::from_millis(50));
        let state = Behaviour { rng, rate: 0, faults, latency, reads: 0 };
        Self { inner: Arc::default(), state: Arc::new(Mutex::new(state)) }
    }

    pub async fn paths(&self) -> Vec<Path> {
        self.inner.list(None).map_ok(|meta| meta.location).try_collect().await.unwrap()
    }

    /// Runs `request` as the next fault has it. Returns that fault too.
    async fn run<T: Send + 'static>(
        &self,
        request: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<(T, Option<Fault>)> {
        let (fault, latency, delay) = {
            let Behaviour { rng, rate, faults, latency, .. } = &mut *self.state.lock();
            let fault = (rng.u32(..100) < *rate).then(|| faults[rng.usize(..faults.len())]);
            (fault, *latency, Duration::from_secs(rng.u64(..200)))
        };
        sleep(latency).await;
        match fault {
            Some(Refused) => {}
            Some(Hung) => std::future::pending().await,
            Some(ReplyLost) => drop(request.await),
            Some(AppliedLate) => drop(tokio::spawn(async move {
                sleep(delay).await;
                drop(request.await)
            })),
            Some(Slow) => {
                sleep(delay / 12).await;
                return Ok((request.await?, None));
            }
            _ => return Ok((request.await?, fault)),
        }
        Err(Error::Generic { store: "test", source: format!("503 SlowDown for {SECRET}").into() })
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a faulty store")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (inner, path) = (self.inner.clone(), path.clone());
        Ok(self.run(async move { inner.put_opts(&path, data, options).await }).await?.0)
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.state.lock().reads += 1;
        let (inner, path) = (self.inner.clone(), path.clone());
        let (mut object, fault) =
            self.run(async move { inner.get_opts(&path, options).await }).await?;
        let GetResultPayload::Stream(whole) = object.payload else { unreachable!() };
        let spoil = move |bytes: Bytes| match fault {
            Some(ShortBytes) => bytes.slice(..bytes.len() / 2),
            // In a batch, no CRC covers this byte of the base offset.
            Some(WrongBytes) => {
                bytes.iter().enumerate().map(|(at, b)| b ^ u8::from(at == 7)).collect()
            }
            _ => bytes,
        };
        object.payload = GetResultPayload::Stream(whole.map_ok(spoil).boxed());
        Ok(object)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let this = self.clone();
        let deleted = this.inner.delete_stream(paths).try_collect::<Vec<_>>();
        let answer =
            async move { this.run(deleted).await.map(|(all, _)| stream::iter(all).map(Ok)) };
        stream::once(answer).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (this, inner, prefix) = (self.clone(), self.inner.clone(), prefix.cloned());
        let listed = async move { inner.list(prefix.as_ref()).try_collect::<Vec<_>>().await };
        let answer =
            async move { this.run(listed).await.map(|(all, _)| stream::iter(all).map(Ok)) };
        stream::once(answer).try_flatten().boxed()
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        panic!("an interrupted upload would leave its parts behind")
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        panic!("nothing lists directories")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        panic!("nothing copies objects")
    }
}
