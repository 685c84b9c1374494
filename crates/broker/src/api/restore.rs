//! The requests about restore points, which come as a tagged field of IncrementalAlterConfigs.

use std::collections::BTreeSet;
use std::time::Duration;

use chiplog_bucket::Contents;
use chiplog_cluster::restore::{TopicPlan, TopicQuery};
use chiplog_cluster::{Command, DeletedTopic, Metadata};
use chiplog_log::internal::{Id, rough};
use chiplog_log::{LogName, Timestamp};
use chiplog_security::acl::Operation::{AlterConfigs, Create, Delete, Describe, Read};
use chiplog_security::acl::ResourceType::Topic;
use chiplog_wire::Code;
use chiplog_wire::restore::{RestoreRequest, RestoreResponse};

use super::submit::submit;
use super::{Call, Guarded};
use crate::api_error::ApiError;
use crate::metadata::{ConfigManager, ControllerChannel, INTERNAL, MetadataCache};
use crate::restore::{PointStatus, TopicRestorer};

/// A command that is about to delete records waits so long for a point.
const POINT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub(super) struct RestoreCall<'a> {
    pub call: Call<'a>,
    pub dry_run: bool,
    pub metadata: Guarded<'a, MetadataCache>,
    pub configs: Guarded<'a, ConfigManager>,
    pub controller: Guarded<'a, ControllerChannel>,
    pub restorer: Guarded<'a, TopicRestorer>,
}

type Answer = Result<RestoreResponse, ApiError>;

impl RestoreCall<'_> {
    pub async fn answer(self, request: RestoreRequest) -> RestoreResponse {
        let answer = match request {
            RestoreRequest::Status => self.status(),
            RestoreRequest::MakePoint(topic) => self.make_point(&topic).await,
            RestoreRequest::Restore { topic, at, new_name } => {
                self.restore(TopicQuery {
                    topic,
                    at: at.map(Timestamp),
                    new_name,
                    id: Id::random(),
                })
                .await
            }
            RestoreRequest::Purge(topic) => self.purge(&topic).await,
        };
        let (error, message) = ApiError::fields(&answer);
        RestoreResponse {
            error,
            message: message.map(|it| it.to_string()),
            ..answer.unwrap_or_default()
        }
    }

    fn status(self) -> Answer {
        Ok(describe(self.restorer.open(self.call.cluster(Describe)?)))
    }

    async fn make_point(self, name: &str) -> Answer {
        let call = self.call;
        let permit = match call.may(AlterConfigs, Topic, name) {
            true => call.topic(AlterConfigs, name),
            false => call.cluster_or(Delete, || call.topic(Delete, name)),
        }?;
        let (restorer, known) =
            (self.restorer.open(permit), self.metadata.open(permit).load_full());
        let is_copied = matches!(
            known.metadata.contents_of(&known.named(name)?.metadata.configs),
            Contents::All | Contents::Compacted
        );
        let mut answer = describe(restorer);
        answer.window_ms = answer.window_ms.filter(|_| is_copied);
        if answer.window_ms.is_some() && !self.dry_run {
            answer.warnings = match restorer.points()?.make(POINT_PATIENCE).await {
                Ok(point) => {
                    answer.point = point.map(|point| point.time.0);
                    answer.is_partial = point.is_some_and(|point| point.is_partial);
                    let partial = "the new restore point is partial, and may lack some records";
                    Vec::from_iter(answer.is_partial.then(|| partial.into()))
                }
                Err(reason) => {
                    answer.point = None;
                    vec![format!("no new restore point could be made: {reason}")]
                }
            };
        }
        Ok(answer)
    }

    async fn restore(self, query: TopicQuery) -> Answer {
        let (call, id) = (self.call, query.id);
        let name = query.new_name.as_ref().unwrap_or(&query.topic).clone();
        call.topic(Read, &query.topic)?;
        let permit = call.cluster_or(Create, || call.topic(Create, &name))?;
        let (restorer, known) =
            (self.restorer.open(permit), self.metadata.open(permit).load_full());
        for name in [&query.topic, &name] {
            LogName::new(name, 0)?;
            if INTERNAL.contains(&name.as_str()) {
                return Err(ApiError::new(
                    Code::InvalidTopicException,
                    format!("{name} is kept for the broker's own use"),
                ));
            }
        }
        if known.named(&name).is_ok() {
            let reason =
                format!("{name} exists; give another name with --as, or delete that topic first");
            return Err(ApiError::new(Code::TopicAlreadyExists, reason));
        }
        let others = known.iter().map(|other| other.name.as_str());
        let unlike = self.configs.open(permit).check_case(&name, others);
        unlike.map_err(|clash| ApiError::new(Code::InvalidTopicException, clash))?;

        let TopicPlan { topic, offsets, start_offsets, findings } = restorer.plan(query).await?;
        let mut answer = RestoreResponse {
            point: Some(topic.source.time.0),
            is_partial: topic.source.is_partial,
            partitions: topic.seeds.len() as i32,
            groups: BTreeSet::from_iter(
                offsets
                    .iter()
                    .map(|offset| &offset.group)
                    .chain(start_offsets.iter().map(|(key, _)| &key.group)),
            )
            .len() as i32,
            warnings: findings.warnings(),
            ..describe(restorer)
        };
        if let Some(window) = known.metadata.restore_window()
            && known.metadata.retention_ms(&topic.configs).is_some()
            && known.metadata.contents_of(&topic.configs) == Contents::All
        {
            answer.warnings.push(format!(
                "for {}, retention.ms deletes nothing in {name}. To keep old records for longer, increase it",
                rough(window)
            ));
        }
        let command = Command::RestoreTopic(Box::new(topic));
        let submit = async |dry_run| {
            let plans = vec![Ok((permit, Some(command.clone()), ()))];
            submit(call, self.controller, plans, dry_run)
                .await
                .into_iter()
                .collect::<Result<(), _>>()
        };
        submit(true).await?;
        if !self.dry_run {
            // A consumer that finds the topic before its offsets would begin elsewhere. But until the
            // topic exists, the deletion of another makes the groups drop them.
            restorer.restore_offsets(&offsets, id).await?;
            restorer.restore_start_offsets(start_offsets, id).await?;
            submit(false).await?;
            let again = restorer.restore_offsets(&offsets, id).await.err();
            answer.warnings.extend(again.map(|_| "some groups may lack their offsets".into()));
            answer.is_done = restorer.await_metadata(|metadata| is_ready(metadata, id)).await?;
        }
        Ok(answer)
    }

    async fn purge(self, name: &str) -> Answer {
        let call = self.call;
        let permit = call.cluster_or(Delete, || call.topic(Delete, name))?;
        let (restorer, known) =
            (self.restorer.open(permit), self.metadata.open(permit).load_full());
        restorer.points()?;
        let ids = BTreeSet::from_iter(known.metadata.deleted_named(name).map(|(id, _)| id));
        if !call.settings().allow_deletion {
            return Err(ApiError::new(Code::TopicDeletionDisabled, "delete.topic.enable is false"));
        } else if ids.is_empty() && known.named(name).is_ok() {
            return Err(ApiError::new(Code::InvalidRequest, "only a deleted topic can be purged"));
        } else if ids.is_empty() {
            return Err(ApiError::new(
                Code::ResourceNotFound,
                "the bucket has no deleted topic of this name",
            ));
        }
        let plans = vec![Ok((permit, Some(Command::Purge(ids.clone())), ()))];
        submit(call, self.controller, plans, self.dry_run)
            .await
            .into_iter()
            .collect::<Result<(), _>>()?;
        let is_gone =
            |metadata: &Metadata| !ids.iter().any(|id| metadata.restorable.contains_key(id));
        let is_done = match self.dry_run {
            true => !known.metadata.deleted_named(name).any(|(_, topic)| topic.is_purging),
            false => restorer.await_metadata(is_gone).await?,
        };
        let shares =
            |(_, topic): (Id, &DeletedTopic)| !topic.ancestors.iter().all(|id| ids.contains(id));
        let warning = known.metadata.deleted_named(name).any(shares).then(|| {
            format!("{name} was restored from another topic. The records that it shares with that topic stay until that one is purged too")
        });
        Ok(RestoreResponse { is_done, warnings: Vec::from_iter(warning), ..describe(restorer) })
    }
}

fn describe(restorer: &TopicRestorer) -> RestoreResponse {
    let status = restorer.points.as_ref().and_then(|points| points.status());
    let newest = status.and_then(|status| status.newest);
    let late =
        |PointStatus { lag, .. }| format!("no restore point has been made for {} s", lag.as_secs());
    RestoreResponse {
        time: restorer.time().0,
        window_ms: status.map(|status| status.window.as_millis() as i64),
        point: newest.map(|point| point.time.0),
        is_partial: newest.is_some_and(|point| point.is_partial),
        warnings: status.filter(|status| status.is_late).map(late).into_iter().collect(),
        ..RestoreResponse::default()
    }
}

/// Whether a restored topic takes writes.
fn is_ready(metadata: &Metadata, id: Id) -> bool {
    metadata.topics.get(&id).is_some_and(|topic| {
        topic
            .partitions
            .iter()
            .all(|it| it.seed.is_none() && it.isr.len() >= metadata.min_isr(topic, it))
    })
}
