//! All mirrors of one node: running them as the metadata says, and answering the commands.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use chiplog_cluster::{ClientSettings, Mirror, MirrorChange, MirrorPlan};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::sleep;

use crate::copying::{self, Board};
use crate::error::{Error, Result};
use crate::following::{Comparison, Follower};
use crate::host::Host;
use crate::messages::{MirrorRequest, MirrorStatus, NodeReport};
use crate::plan::{check_name, pattern};
use crate::promotion::{Promotion, conclude_all};
use crate::source::Source;
use crate::status::{patiently, status};
use crate::survey::Survey;

/// Kafka counts producer ids up from 0. A cluster with a mirror jumps to a random place in this
/// range, so a producer that comes over with its id meets no other with the same.
const PRODUCER_IDS: Range<i64> = 1 << 40..1 << 52;
/// How soon a leader looks again whether a promoted partition is settled.
const POLL: Duration = Duration::from_millis(20);

/// It does nothing while the cluster has no mirror.
pub struct Mirrors {
    host: Arc<dyn Host>,
    boards: Mutex<BTreeMap<String, Arc<Board>>>,
}

impl Mirrors {
    /// For this node.
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self { host, boards: Mutex::default() }
    }

    /// Runs until it is dropped.
    pub async fn run(&self) {
        tokio::join!(self.start_and_stop(), self.conclude_promotions());
    }

    /// With `dry_run`, nothing changes.
    pub async fn answer(&self, request: MirrorRequest, dry_run: bool) -> Result<Vec<MirrorStatus>> {
        let one = match request {
            MirrorRequest::Status { name: None } => {
                let metadata = self.host.metadata();
                return Ok(join_all(
                    metadata.mirrors.iter().map(|(name, it)| self.status(name, it)),
                )
                .await);
            }
            MirrorRequest::Status { name: Some(name) } => {
                self.status(&name, &self.find(&name)?).await
            }
            MirrorRequest::Start { name, plan, settings } => {
                self.start(&name, plan, settings, dry_run).await?
            }
            MirrorRequest::Stop { name } => {
                let status = self.known_status(&name).await?;
                self.host.change(&name, MirrorChange::Stop, dry_run).await?;
                status
            }
            MirrorRequest::Promote { name, topics, is_forced } => {
                let (mirror, board) = (self.find(&name)?, self.board(&name));
                Promotion::new((&self.host, &board), (&name, mirror), topics.as_deref(), dry_run)?
                    .run(is_forced)
                    .await?
            }
        };
        Ok(vec![one])
    }

    /// Whether a mirror would copy a topic of this name, if its source had one.
    pub fn claims(&self, topic: &str) -> bool {
        let metadata = self.host.metadata();
        let mut running = metadata
            .mirrors
            .values()
            .filter(|it| it.settings.is_some() && !it.promoted.contains(topic));
        running
            .any(|mirror| pattern(&mirror.plan.topics).is_ok_and(|wanted| wanted.is_match(topic)))
    }

    /// What this node knows of the mirror.
    pub fn report(&self, name: &str) -> NodeReport {
        self.board(name).report(&self.host.led(name))
    }

    /// The bytes that this node has fetched for the mirror.
    pub fn fetched_bytes(&self, name: &str) -> u64 {
        self.board(name).fetched_bytes.get()
    }

    /// What all nodes know of the mirror. The source is not asked.
    pub async fn known_status(&self, name: &str) -> Result<MirrorStatus> {
        let mut status = MirrorStatus::of(name, &self.find(name)?);
        let (survey, ends) =
            (Survey::take(&*self.host, name, &self.board(name)).await, Default::default());
        status.topics.extend(
            survey.metadata.mirrored_by(name).filter_map(|(it, _)| survey.status_of(it, &ends)),
        );
        status.troubles.extend(survey.troubles);
        Ok(status)
    }

    async fn status(&self, name: &str, mirror: &Mirror) -> MirrorStatus {
        status(&*self.host, name, mirror, &self.board(name)).await
    }

    /// Nothing is recorded unless the source answers.
    async fn start(
        &self,
        name: &str,
        plan: MirrorPlan,
        settings: ClientSettings,
        dry_run: bool,
    ) -> Result<MirrorStatus> {
        check_name(name)?;
        if plan.rate == Some(0) {
            return Err(Error::Refused("the rate must be more than 0".into()));
        }
        [&plan.topics, &plan.groups].into_iter().try_for_each(|text| pattern(text).map(drop))?;
        let (cluster_id, listing) = patiently(async {
            let mut source = Source::open(&plan.from, &settings).await?;
            let listing = source.topics(None).await?;
            if plan.has_acls {
                source.acls().await?;
            }
            Ok((source.cluster_id().to_owned(), listing))
        })
        .await?;
        let (promoted, acls) =
            self.find(name).map(|old| (old.promoted, old.acls)).unwrap_or_default();
        let mirror = Mirror {
            plan: plan.clone(),
            cluster_id: cluster_id.clone(),
            settings: Some(settings.clone()),
            promoted,
            acls,
        };
        let found = Comparison::new(name, &mirror, &listing, &self.host.metadata())?;
        let first_producer_id = fastrand::i64(PRODUCER_IDS);
        self.host
            .change(
                name,
                MirrorChange::Start { plan, cluster_id, settings, first_producer_id },
                dry_run,
            )
            .await?;
        let own = found.mirrored.iter().map(|(own, _)| own.name.clone());
        let waiting = own.chain(found.new.into_keys()).collect();
        Ok(MirrorStatus {
            has_source: true,
            waiting,
            taken: found.taken,
            ..MirrorStatus::of(name, &mirror)
        })
    }

    fn find(&self, name: &str) -> Result<Mirror> {
        let reason = "there is no such mirror; if the name is right, it has ended, and its topics are promoted";
        self.host.metadata().mirrors.get(name).cloned().ok_or(Error::Refused(reason.into()))
    }

    fn board(&self, name: &str) -> Arc<Board> {
        self.boards.lock().get(name).cloned().unwrap_or_default()
    }

    async fn start_and_stop(&self) {
        let (mut changes, mut tasks) = (self.host.changes(), JoinSet::new());
        let mut running = BTreeMap::<String, (Mirror, AbortHandle)>::new();
        loop {
            let mirrors = self.host.metadata().mirrors.clone();
            for (name, (_, task)) in running.extract_if(.., |name, (old, _)| {
                mirrors
                    .get(name)
                    .is_none_or(|new| (&new.plan, &new.settings) != (&old.plan, &old.settings))
            }) {
                task.abort();
                self.boards.lock().remove(&name);
            }
            for (name, mirror) in mirrors.iter().filter(|(_, mirror)| mirror.settings.is_some()) {
                running.entry(name.clone()).or_insert_with(|| {
                    let board = self.boards.lock().entry(name.clone()).or_default().clone();
                    (
                        mirror.clone(),
                        tasks.spawn(run_one(
                            self.host.clone(),
                            name.clone(),
                            mirror.clone(),
                            board,
                        )),
                    )
                });
            }
            while tasks.try_join_next().is_some() {}
            let _ = changes.changed().await;
        }
    }

    /// This goes on for a mirror that is stopped.
    async fn conclude_promotions(&self) {
        let mut changes = self.host.changes();
        loop {
            let metadata = self.host.metadata();
            let concluded =
                join_all(metadata.mirrors.keys().map(|name| conclude_all(&self.host, name))).await;
            match concluded.contains(&true) {
                true => sleep(POLL).await,
                false => _ = changes.changed().await,
            }
        }
    }
}

async fn run_one(host: Arc<dyn Host>, name: String, mirror: Mirror, board: Arc<Board>) {
    let follower = Follower { host: &host, name: &name, board: &board };
    tokio::join!(copying::run(&host, &name, &mirror, &board), follower.run());
}
