//! The bucket of a data directory, for the commands that work on files.

use std::path::Path;
use std::sync::Arc;

use chiplog::Settings;
use chiplog_broker::internal;
use chiplog_bucket::{Catalog, RemoteReader};
use chiplog_cluster::{Metadata, PartitionId};
use chiplog_log::Offset;
use chiplog_transfer::history::Histories;
use tokio::runtime::{Builder, Runtime};

use super::serve::BUCKET;
use super::{CliError, Result};

const CREDENTIALS: &str = "remote.storage.credentials";

#[derive(clap::Args)]
pub struct BucketAccess {
    /// Where the bucket's credentials come from: `keys` in the provider's variables, or also the
    /// machine's `instance` identity
    #[arg(
        long,
        value_name = "KIND",
        env = "CHIPLOG_REMOTE_STORAGE_CREDENTIALS",
        default_value = "keys"
    )]
    credentials: String,
}

/// It only reads.
pub struct StoredHistories {
    pub metadata: Metadata,
    catalog: Arc<Catalog>,
    runtime: Runtime,
}

/// What reading all histories has found.
#[derive(Default)]
pub struct Checked {
    pub spans: usize,
    pub bytes: u64,
    /// One for each span or manifest that is missing or damaged.
    pub faults: Vec<String>,
}

impl BucketAccess {
    /// `None` unless `dir` is the data directory of a broker that has history in a bucket.
    pub fn open(&self, dir: &Path) -> Result<Option<StoredHistories>> {
        let metadata = chiplog_cluster::read_metadata(dir).ok().filter(Metadata::has_history);
        let Some((url, metadata)) = metadata.and_then(|all| Some((all.bucket.clone()?.url, all)))
        else {
            return Ok(None);
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(CliError::new)?;
        Ok(Some(StoredHistories { metadata, catalog: self.catalog(&url)?, runtime }))
    }

    /// This sends no request.
    pub fn catalog(&self, url: &str) -> Result<Arc<Catalog>> {
        let mut settings = Settings::default();
        let set = settings.set(CREDENTIALS, &self.credentials).and(settings.set(BUCKET, url));
        let catalog = set.and_then(|_| internal::open_catalog(&settings)).map_err(CliError::new)?;
        catalog.map(Arc::new).ok_or_else(|| CliError::Usage("the bucket's URL is empty".into()))
    }
}

impl StoredHistories {
    /// Downloads every span, and checks it against its manifest. It fails if the bucket does.
    pub fn check(&self) -> Result<Checked> {
        let mut checked = Checked::default();
        for (id, _, partition) in self.metadata.partitions() {
            if let Some(reader) =
                RemoteReader::new(&self.catalog, id.into(), &partition.remote_log())
            {
                let found = self.runtime.block_on(checked.add_history(&reader));
                checked.note(found)?;
            }
        }
        Ok(checked)
    }
}

impl Checked {
    async fn add_history(&mut self, reader: &RemoteReader) -> chiplog_bucket::Result<()> {
        let mut from = reader.start();
        while let Some(span) = reader.describe_span(from).await? {
            let read = async {
                while from < span.offsets.end
                    && let Some(batches) = reader.read(from, usize::MAX).await?
                {
                    from = batches.end;
                }
                Ok(())
            };
            let read = read.await;
            self.note(read)?;
            (self.spans, self.bytes, from) =
                (self.spans + 1, self.bytes + span.bytes, span.offsets.end);
        }
        reader.producers_at_end().await.map(drop)
    }

    /// Passes on an error that says nothing about the objects.
    fn note(&mut self, read: chiplog_bucket::Result<()>) -> chiplog_bucket::Result<()> {
        match read {
            Err(fault) if fault.is_loss() => {
                self.faults.push(fault.to_string());
                Ok(())
            }
            other => other,
        }
    }
}

impl Histories for StoredHistories {
    fn read(
        &self,
        partition: PartitionId,
        from: Offset,
    ) -> chiplog_transfer::Result<Option<Vec<u8>>> {
        let remote = self.metadata.partition(partition).map(|(_, placed)| placed.remote_log());
        let Some(&head) = remote.as_ref().and_then(|remote| remote.head()) else { return Ok(None) };
        let reader = RemoteReader::up_to(&self.catalog, partition.into(), head);
        let read = self.runtime.block_on(reader.read(from, usize::MAX));
        let read = read.map_err(|error| chiplog_transfer::Error::Refused(error.to_string()))?;
        Ok(read.map(|batches| batches.bytes.into()))
    }
}

impl From<chiplog_bucket::Error> for CliError {
    fn from(error: chiplog_bucket::Error) -> Self {
        Self::new(error)
    }
}
