//! Making sure that a prefix belongs to this copy of this cluster. See `recorded/ownership.rs`.

use std::sync::Arc;

use chiplog_log::internal::Id;
use futures_util::TryStreamExt;
use object_store::PutPayload;
use object_store::path::Path;

use crate::names::{self, CLAIMS, POINTS, PROBES, TOPICS};
use crate::recorded::{Claim, Ownership, OwnershipChange, PointId};
use crate::{Error, Objects, Platform, Result};

/// The cluster's consensus.
pub trait Registry: Sync {
    /// The ownership, with every change that was committed before this call.
    fn ownership(&self) -> impl Future<Output = Result<Ownership>> + Send;
    /// Completes once `change` is committed. Fails if it was refused, or if that is not known.
    fn commit(&self, change: OwnershipChange) -> impl Future<Output = Result<()>> + Send;
}

/// Fails unless a directory still has the claims of `ownership`, and then has the `written` objects.
/// A directory can be unmounted at any time, and then takes writes that nobody will find.
pub(crate) async fn check_mounted(
    objects: &Objects,
    ownership: &Ownership,
    written: &[Path],
) -> Result<()> {
    if !objects.is_directory() {
        return Ok(());
    }
    let listed: Vec<_> = objects.list(CLAIMS).try_collect().await?;
    let own = ownership.latest.map(|claim| claim.incarnation);
    if !listed
        .iter()
        .filter_map(names::parse_claim)
        .any(|(_, claim)| Some(claim.incarnation) == own)
    {
        return Err(Error::Vanished(objects.url().into()));
    }
    for path in written {
        objects.get_range(path, 0..1).await?;
    }
    Ok(())
}

/// Checks and renews a cluster's hold on its prefix.
pub struct Claims {
    pub(crate) objects: Objects,
    pub(crate) platform: Arc<dyn Platform>,
    cluster: Id,
}

impl Claims {
    /// For the cluster with this id.
    pub fn new(objects: Objects, platform: Arc<dyn Platform>, cluster: &str) -> Self {
        // Kafka takes any text as a cluster id. Its claims' tokens tell such clusters apart.
        Self { objects, platform, cluster: Id::parse(cluster).unwrap_or(Id([0; 16])) }
    }

    /// Fails with [`NotOurs`](Error::NotOurs) if the prefix is another's. Returns the ownership
    /// once the cluster has claimed the prefix, and may upload. This only lists.
    pub async fn check(&self, registry: &impl Registry) -> Result<Option<Ownership>> {
        let (ownership, _) = self.inspect(registry).await?;
        Ok(ownership.confirmed.map(|_| ownership))
    }

    /// Makes a new claim, which stops every copy of the cluster that lacks it.
    pub async fn renew(&self, registry: &impl Registry) -> Result<Ownership> {
        let (mut ownership, mut found) = self.inspect(registry).await?;
        loop {
            // An earlier attempt may have been interrupted.
            if let Some(latest) = ownership.latest.filter(|latest| !found.contains(latest)) {
                self.write(latest).await?;
            }
            let (after, token) = (ownership.serial(), self.platform.random());
            registry.commit(OwnershipChange::Claim { after, token }).await?;
            let incarnation = ownership.latest.map_or(token, |claim| claim.incarnation);
            self.write(Claim { serial: after + 1, incarnation, token }).await?;
            // Of two copies that claim at the same time, at least one now sees the other's claim.
            (ownership, found) = self.inspect(registry).await?;
            let Some(confirmed) = ownership.confirmed else { continue };
            registry.commit(OwnershipChange::Verify { serial: after + 1 }).await?;
            let old = found.iter().filter(|claim| claim.serial < confirmed.serial);
            let old = Vec::from_iter(old.map(|&claim| names::claim(self.cluster, claim)));
            return self.objects.delete(&old).await.map(|()| ownership);
        }
    }

    /// Makes the first claim of a cluster that is restored from one which had this `ownership`. That
    /// stops the old cluster, and every other copy. The bucket has restore points from `oldest` on, and the
    /// newest of them knows of claims up to `serial`.
    pub async fn take_over(
        &self,
        ownership: &Ownership,
        serial: u64,
        oldest: PointId,
    ) -> Result<Ownership> {
        let listed: Vec<_> = self.objects.list(CLAIMS).try_collect().await?;
        let found = listed.iter().map(|path| self.parse(path)).collect::<Result<Vec<_>>>()?;
        let latest = found.iter().map(|claim| claim.serial).fold(serial, u64::max);
        let taken = ownership.taken_over(latest, self.platform.random(), oldest);
        match taken.latest.filter(|_| found.iter().all(|&claim| taken.accounts_for(claim))) {
            Some(claim) => self.write(claim).await.map(|()| taken),
            None => Err(self.not_ours("it has the claims of another copy of the cluster")),
        }
    }

    /// Proves that this node can write, read, list and delete.
    pub async fn probe(&self) -> Result<()> {
        let nonce = self.platform.random();
        let path = names::dated(PROBES, self.platform.time(), nonce);
        self.objects.put(&path, nonce.0.to_vec().into()).await?;
        if self.objects.get_range(&path, 4..12).await? != nonce.0[4..12] {
            return Err(Error::Damaged(self.objects.url_of(&path)));
        }
        if !self.objects.list(PROBES).try_collect::<Vec<_>>().await?.contains(&path) {
            let (object, reason) = (self.objects.url_of(&path), "the listing lacks it".into());
            return Err(Error::Unavailable { action: "list", object, reason });
        }
        let trial = names::dated(PROBES, self.platform.time(), self.platform.random());
        self.objects.delete(&[vec![path], self.objects.try_shortcut(trial).await].concat()).await
    }

    async fn write(&self, claim: Claim) -> Result<()> {
        self.objects.put(&names::claim(self.cluster, claim), PutPayload::new()).await
    }

    /// The ownership and the claims in the bucket, if they agree.
    async fn inspect(&self, registry: &impl Registry) -> Result<(Ownership, Vec<Claim>)> {
        // A claim is recorded before it is written, so what is read afterwards knows all that is listed.
        let before = registry.ownership().await?;
        let listed: Vec<_> = self.objects.list(CLAIMS).try_collect().await?;
        let (ownership, mut found) = (registry.ownership().await?, Vec::new());
        for path in &listed {
            match self.parse(path)? {
                claim if ownership.accounts_for(claim) => found.push(claim),
                _ => return Err(Error::Superseded(self.objects.url().into())),
            }
        }
        if found.is_empty() && before.confirmed.is_some() {
            return Err(Error::Vanished(self.objects.url().into()));
        }
        for directory in [TOPICS, POINTS].into_iter().take_while(|_| found.is_empty()) {
            if self.objects.list(directory).try_next().await?.is_some()
                && registry.ownership().await?.confirmed.is_none()
            {
                return Err(self.not_ours("it has the topics of an unknown cluster"));
            }
        }
        Ok((ownership, found))
    }

    /// Fails unless a cluster with this id has made the claim at `path`.
    fn parse(&self, path: &Path) -> Result<Claim> {
        let refusal = match names::parse_claim(path) {
            Some((cluster, claim)) if cluster == self.cluster => return Ok(claim),
            Some((cluster, _)) => format!(
                "it belongs to the cluster {cluster}. If that cluster is lost, `chiplog restore` brings it back"
            ),
            None => format!(
                "it has {}, which a later release may have written",
                self.objects.url_of(path)
            ),
        };
        Err(self.not_ours(&refusal))
    }

    fn not_ours(&self, reason: &str) -> Error {
        Error::NotOurs(format!(
            "nothing is uploaded to {} or deleted there: {reason}",
            self.objects.url()
        ))
    }
}
