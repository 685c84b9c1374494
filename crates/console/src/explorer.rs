//! The explorer's JSON. Nothing here changes the broker.

use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRef, Path, Query, State};
use axum::routing::{MethodRouter, get};
use chiplog_broker::observe::{
    ChangePage, GroupDetail, GroupPage, Overview, Page, PartitionFacts, ReplicaQuery, SearchPlan,
    TopicDetail, TopicFacts,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::access::{ConsoleAuth, Visitor};
use crate::history::{Activity, ActivityHistory};
use crate::http_error::HttpError;
use crate::workers::WorkerPool;

type JsonReply<T> = Result<Json<T>, HttpError>;
type PartitionPath = Path<(String, u32)>;

/// Selects a page of a list of topics, partitions or groups.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct NameQuery {
    filter: String,
    skip: usize,
    from: String,
    id: String,
}

#[derive(Serialize)]
pub(crate) struct OverviewReply {
    #[serde(flatten)]
    overview: Overview,
    activity: Option<Activity>,
}

pub(crate) async fn overview(
    State(workers): State<WorkerPool>,
    State(history): State<Arc<ActivityHistory>>,
    visitor: Visitor,
) -> JsonReply<OverviewReply> {
    let view = visitor.view.clone();
    let mut overview = workers.run(move || Ok(view.overview())).await?;
    visitor.view.add_disks(&mut overview).await;
    visitor.view.add_mirrors(&mut overview).await;
    let activity = overview.data_dirs.as_ref().and_then(|_| history.activity());
    Ok(Json(OverviewReply { overview, activity }))
}

pub(crate) async fn changes(
    visitor: Visitor,
    Query(query): Query<NameQuery>,
) -> JsonReply<ChangePage> {
    Ok(Json(visitor.view.changes(query.skip).await?))
}

pub(crate) async fn topics(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    Query(query): Query<NameQuery>,
) -> JsonReply<Page<TopicFacts>> {
    workers.run(move || Ok(Json(visitor.view.topics(&query.filter, query.skip)))).await
}

pub(crate) async fn topic(
    State(workers): State<WorkerPool>,
    visitor: Visitor,
    Path(name): Path<String>,
    Query(query): Query<NameQuery>,
) -> JsonReply<TopicDetail> {
    let view = visitor.view.clone();
    let mut topic = workers.run(move || Ok(view.topic(&name, query.skip)?)).await?;
    visitor.view.complete(&mut topic).await;
    Ok(Json(topic))
}

#[derive(Deserialize)]
pub(crate) struct KeyQuery {
    key: Option<String>,
}

pub(crate) async fn search_plan(
    visitor: Visitor,
    Path(name): Path<String>,
    Query(query): Query<KeyQuery>,
) -> JsonReply<SearchPlan> {
    Ok(Json(visitor.view.plan_search(&name, query.key.as_deref())?))
}

pub(crate) async fn partition(
    visitor: Visitor,
    Path((topic, index)): PartitionPath,
) -> JsonReply<PartitionFacts> {
    Ok(Json(visitor.view.partition(&topic, index as usize).await?))
}

/// A handler that looks into a replica, with the query that `kind` makes of its parameters.
pub(crate) fn replica<Q, S>(kind: fn(Q) -> ReplicaQuery) -> MethodRouter<S>
where
    Q: DeserializeOwned + Send + 'static,
    S: Clone + Send + Sync + 'static,
    Arc<ConsoleAuth>: FromRef<S>,
{
    get(
        move |visitor: Visitor, Path((topic, index)): PartitionPath, Query(query): Query<Q>| async move {
            Ok::<_, HttpError>(Json(visitor.view.read(&topic, index as usize, kind(query)).await?))
        },
    )
}

pub(crate) async fn groups(
    visitor: Visitor,
    Query(query): Query<NameQuery>,
) -> JsonReply<GroupPage> {
    Ok(Json(visitor.view.groups(&query.filter, &query.from).await?))
}

pub(crate) async fn groups_in(
    visitor: Visitor,
    Path((topic, index)): PartitionPath,
    Query(query): Query<NameQuery>,
) -> JsonReply<GroupPage> {
    Ok(Json(visitor.view.groups_in(&topic, index as i32, &query.from).await?))
}

pub(crate) async fn group(
    visitor: Visitor,
    Query(query): Query<NameQuery>,
) -> JsonReply<GroupDetail> {
    Ok(Json(visitor.view.group(&query.id, query.skip).await?))
}
