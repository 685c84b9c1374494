//! Requests to the store. None of them hangs, and no error shows a key.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use chiplog_log::internal::meters::Counter;
use chiplog_record::Escaped;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};
use tokio::time::timeout;

use crate::{Error, Result};

/// How long a request may take, besides the time for its bytes.
const PATIENCE: Duration = Duration::from_secs(20);
/// A transfer that has fewer bytes in a second is given up.
const SLOWEST: u64 = 128 << 10;
/// Wrong bytes are asked for so many times in all.
const ATTEMPTS: usize = 3;
/// Work that needs many small requests has so many under way.
pub const REQUESTED_TOGETHER: usize = 32;
/// So many objects are deleted by one request.
pub(crate) const DELETED_TOGETHER: usize = 1000;
/// Ends the name of the object whose bytes a [`Shortcut`] changes on their way.
pub(crate) const DAMAGED_IN_TRANSIT: &str = "damaged";

/// A cheaper way to write to the same store.
pub(crate) struct Shortcut {
    pub store: Box<dyn ObjectStore>,
    /// It is used only once this is set.
    pub has_refused_damage: Arc<AtomicBool>,
}

/// A kind of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Action {
    Write,
    Read,
    List,
    Delete,
}

/// What the requests of one kind have come to. The client's own retries are not counted.
#[derive(Debug, Default)]
#[allow(missing_docs, reason = "the names say it")]
pub struct ActionMeters {
    pub requests: Counter,
    pub failures: Counter,
    pub bytes: Counter,
}

impl Action {
    /// In the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Write, Self::Read, Self::List, Self::Delete];

    /// As a verb.
    pub fn name(self) -> &'static str {
        ["write", "read", "list", "delete"][self as usize]
    }
}

/// The objects under a cluster's prefix.
#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    shortcut: Option<Arc<Shortcut>>,
    url: Arc<str>,
    secrets: Arc<[String]>,
    meters: Arc<[ActionMeters; Action::ALL.len()]>,
}

impl Objects {
    /// `store` is known to its users as `url`. Errors never show any of the `secrets`.
    pub fn new(store: Arc<dyn ObjectStore>, url: String, secrets: Vec<String>) -> Self {
        let (url, secrets) = (url.into(), secrets.into());
        Self { store, shortcut: None, url, secrets, meters: Arc::default() }
    }

    pub(crate) fn with_shortcut(self, shortcut: Option<Shortcut>) -> Self {
        Self { shortcut: shortcut.map(Arc::new), ..self }
    }

    /// An empty store in this process's memory.
    pub fn in_memory(url: &str) -> Self {
        Self::new(Arc::new(InMemory::new()), url.into(), Vec::new())
    }

    /// The URL of the prefix.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// What its requests of one kind have come to.
    pub fn meters(&self, action: Action) -> &ActionMeters {
        &self.meters[action as usize]
    }

    /// A directory gains nothing from fewer requests.
    pub(crate) fn is_directory(&self) -> bool {
        self.url.starts_with("file:")
    }

    pub(crate) fn url_of(&self, path: &Path) -> String {
        format!("{}/{}", self.url, Escaped(path.as_ref()))
    }

    /// Writes an object in one request, so that no interrupted upload leaves parts behind.
    pub(crate) async fn put(&self, path: &Path, payload: PutPayload) -> Result<()> {
        let size = payload.content_length() as u64;
        self.meters(Action::Write).requests.add(1);
        let proven = self.shortcut.as_ref().filter(|way| way.has_refused_damage.load(Relaxed));
        let store = proven.map_or(&*self.store, |way| &*way.store);
        self.request(Action::Write, path, size, store.put(path, payload)).await.map(drop)
    }

    /// Finds out whether the shortcut can write to `intact`, and is refused a damaged upload.
    /// Returns the objects that may exist afterwards.
    pub(crate) async fn try_shortcut(&self, intact: Path) -> Vec<Path> {
        let Some(Shortcut { store, .. }) = self.shortcut.as_deref() else { return Vec::new() };
        let paths = [intact.clone(), format!("{intact}.{DAMAGED_IN_TRANSIT}").into()];
        let trial = async {
            store.put(&paths[0], "trial".into()).await?;
            store.put(&paths[1], "trial".into()).await
        };
        let _ = timeout(PATIENCE, trial).await;
        paths.into()
    }

    /// What the store says that the object has there. The caller checks it.
    pub(crate) async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.meters(Action::Read).requests.add(1);
        self.request(Action::Read, path, range.end - range.start, self.store.get_range(path, range))
            .await
    }

    /// The same for pieces of these `sizes` that follow each other from `start` on. Each has memory
    /// of its own.
    pub(crate) async fn get_pieces(
        &self,
        path: &Path,
        start: u64,
        sizes: &[u64],
    ) -> Result<Vec<Bytes>> {
        let size = sizes.iter().sum();
        let download = async {
            let options = GetOptions::new().with_range(Some(start..start + size));
            let mut chunks = self.store.get_opts(path, options).await?.into_stream();
            let (mut pieces, mut chunk) = (Vec::new(), Bytes::new());
            for size in sizes.iter().map(|&size| size as usize) {
                let mut piece = Vec::with_capacity(size);
                loop {
                    piece.extend_from_slice(&chunk.split_to(chunk.len().min(size - piece.len())));
                    if piece.len() == size {
                        break;
                    }
                    let Some(next) = chunks.try_next().await? else { break };
                    chunk = next;
                }
                pieces.push(piece.into());
            }
            Ok(pieces)
        };
        self.meters(Action::Read).requests.add(1);
        self.request(Action::Read, path, size, download).await
    }

    async fn get(&self, path: &Path) -> Result<Bytes> {
        self.meters(Action::Read).requests.add(1);
        let object = self.request(Action::Read, path, 0, self.store.get(path)).await?;
        self.request(Action::Read, path, object.meta.size, object.bytes()).await
    }

    /// What `decode` makes of the object, or of this `range` of it. Wrong bytes may be the network's
    /// fault, so it asks again if `decode` refuses them.
    pub(crate) async fn get_checked<T>(
        &self,
        path: &Path,
        range: Option<Range<u64>>,
        decode: impl Fn(Bytes) -> Option<T>,
    ) -> Result<T> {
        for _ in 0..ATTEMPTS {
            let bytes = match range.clone() {
                Some(range) => self.get_range(path, range).await?,
                None => self.get(path).await?,
            };
            if let Some(value) = decode(bytes) {
                return Ok(value);
            }
        }
        Err(Error::Damaged(self.url_of(path)))
    }

    /// Every object under `directory`, in any order.
    pub(crate) fn list(&self, directory: &str) -> BoxStream<'_, Result<Path>> {
        self.describe(directory).map_ok(|object| object.location).boxed()
    }

    pub(crate) fn describe(&self, directory: &str) -> BoxStream<'_, Result<ObjectMeta>> {
        let directory = Path::from(directory);
        self.meters(Action::List).requests.add(1);
        let listing = self.store.list(Some(&directory));
        let next = move |(mut listing, directory): (BoxStream<'static, _>, Path)| async move {
            let object: Option<ObjectMeta> =
                self.request(Action::List, &directory, 0, listing.try_next()).await?;
            Ok(object.map(|meta| (meta, (listing, directory))))
        };
        stream::try_unfold((listing, directory), next).boxed()
    }

    /// An object that is gone already is no error.
    pub(crate) async fn delete(&self, paths: &[Path]) -> Result<()> {
        for together in paths.chunks(DELETED_TOGETHER) {
            self.meters(Action::Delete).requests.add(1);
            let mut deletions =
                self.store.delete_stream(stream::iter(together.to_vec()).map(Ok).boxed());
            loop {
                match self.request(Action::Delete, &together[0], 0, deletions.try_next()).await {
                    Ok(Some(_)) | Err(Error::Missing(_)) => {}
                    Ok(None) => break,
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn request<T>(
        &self,
        action: Action,
        path: &Path,
        size: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let limit = PATIENCE + Duration::from_secs(size / SLOWEST);
        let reason = match timeout(limit, request).await {
            Ok(Ok(answer)) => {
                self.meters(action).bytes.add(size);
                return Ok(answer);
            }
            Ok(Err(object_store::Error::NotFound { .. }))
                if matches!(action, Action::Read | Action::Delete) =>
            {
                return Err(Error::Missing(self.url_of(path)));
            }
            Ok(Err(error)) => {
                Escaped(&without_secrets(&error.to_string(), &self.secrets)).to_string()
            }
            Err(_) => format!("the store did not answer in {} s", limit.as_secs()),
        };
        self.meters(action).failures.add(1);
        Err(Error::Unavailable { action: action.name(), object: self.url_of(path), reason })
    }
}

/// Keeps only the code of an error document, because S3 repeats session tokens in some of them.
pub(crate) fn without_secrets(text: &str, secrets: &[String]) -> String {
    let (plain, document) = text.split_once('<').unwrap_or((text, ""));
    let code = document.split_once("Code>").and_then(|(_, rest)| rest.split('<').next());
    let secrets = secrets.iter().filter(|secret| !secret.is_empty());
    secrets
        .fold([plain, code.unwrap_or("")].concat(), |text, secret| text.replace(secret, "[hidden]"))
}

#[test]
fn an_error_document_is_reduced_to_its_code() {
    let text = "403 for id: <?xml?><Error><Code>ExpiredToken</Code><Token-0>abc</Token-0></Error>";
    assert_eq!(without_secrets(text, &["id".into()]), "403 for [hidden]: ExpiredToken");
}
