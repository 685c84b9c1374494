//! Requests to the store. None of them hangs, and no error shows a key.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_record::Escaped;
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload};
use tokio::time::timeout;

use crate::{Error, Result};

/// How long a request may take, besides the time for its bytes.
const PATIENCE: Duration = Duration::from_secs(20);
/// A transfer that has fewer bytes in a second is given up.
const SLOWEST: u64 = 128 << 10;
/// So many objects are deleted by one request.
pub(crate) const DELETED_TOGETHER: usize = 1000;

/// The objects under a cluster's prefix.
#[derive(Clone)]
pub struct Objects {
    store: Arc<dyn ObjectStore>,
    url: Arc<str>,
    secrets: Arc<[String]>,
}

impl Objects {
    /// `store` is known to its users as `url`. Errors never show any of the `secrets`.
    pub fn new(store: Arc<dyn ObjectStore>, url: String, secrets: Vec<String>) -> Self {
        Self { store, url: url.into(), secrets: secrets.into() }
    }

    /// The URL of the prefix.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub(crate) fn url_of(&self, path: &Path) -> String {
        format!("{}/{}", self.url, Escaped(path.as_ref()))
    }

    /// Writes an object in one request, so that no interrupted upload leaves parts behind.
    pub(crate) async fn put(&self, path: &Path, payload: PutPayload) -> Result<()> {
        let size = payload.content_length() as u64;
        self.request("write", path, size, self.store.put(path, payload)).await.map(drop)
    }

    /// What the store says that the object has there. The caller checks it.
    pub(crate) async fn get_range(&self, path: &Path, range: Range<u64>) -> Result<Bytes> {
        self.request("read", path, range.end - range.start, self.store.get_range(path, range)).await
    }

    pub(crate) async fn get(&self, path: &Path) -> Result<Bytes> {
        let object = self.request("read", path, 0, self.store.get(path)).await?;
        self.request("read", path, object.meta.size, object.bytes()).await
    }

    /// Every object under `directory`, in any order.
    pub(crate) fn list(&self, directory: &str) -> BoxStream<'_, Result<Path>> {
        let directory = Path::from(directory);
        let listing = self.store.list(Some(&directory));
        let next = move |(mut listing, directory): (BoxStream<'static, _>, Path)| async move {
            let object = self.request("list", &directory, 0, listing.try_next()).await?;
            Ok(object.map(|meta: object_store::ObjectMeta| (meta.location, (listing, directory))))
        };
        stream::try_unfold((listing, directory), next).boxed()
    }

    /// An object that is gone already is no error.
    pub(crate) async fn delete(&self, paths: &[Path]) -> Result<()> {
        for together in paths.chunks(DELETED_TOGETHER) {
            let mut deletions =
                self.store.delete_stream(stream::iter(together.to_vec()).map(Ok).boxed());
            loop {
                match self.request("delete", &together[0], 0, deletions.try_next()).await {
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
        action: &'static str,
        path: &Path,
        size: u64,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let limit = PATIENCE + Duration::from_secs(size / SLOWEST);
        let reason = match timeout(limit, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(object_store::Error::NotFound { .. }))
                if matches!(action, "read" | "delete") =>
            {
                return Err(Error::Missing(self.url_of(path)));
            }
            Ok(Err(error)) => {
                Escaped(&without_secrets(&error.to_string(), &self.secrets)).to_string()
            }
            Err(_) => format!("the store did not answer in {} s", limit.as_secs()),
        };
        Err(Error::Unavailable { action, object: self.url_of(path), reason })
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
