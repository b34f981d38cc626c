//! The routes under `/v1`.

use super::access::Caller;
use super::{Api, MAX_BODY_BYTES};
use crate::following::News;
use crate::projection::{JobFilter, ReviewFilter};
use crate::{DecisionRequest, Denial, JobLine, JobSummary, JobView, ReplicaView, Until};
use agentmesh_core::Review;
use agentmesh_definition::{Step, Work};
use agentmesh_messages::{Draft, JobId};
use agentmesh_transport::{new_message_id, telemetry::variable};
use axum::Json;
use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const LONGEST_LIST: u32 = 10_000;

pub(super) type Shared = State<Arc<Api>>;
pub(super) type Parameters<T> = Result<Query<T>, QueryRejection>;
pub(super) type Answer<T> = Result<Json<T>, Denial>;

pub(super) fn parameters<T>(query: Parameters<T>) -> Result<T, Denial> {
    query.map(|Query(it)| it).map_err(|rejection| Denial::Invalid(rejection.body_text()))
}

/// A body is JSON whatever its content type says: `curl -d` calls it a form.
pub(super) fn body<T: DeserializeOwned>(bytes: Result<Bytes, BytesRejection>) -> Result<T, Denial> {
    let bytes = bytes.map_err(|rejection| match rejection.status() {
        StatusCode::PAYLOAD_TOO_LARGE => Denial::TooLarge(format!("the body is over {} MiB", MAX_BODY_BYTES >> 20)),
        _ => Denial::Invalid(rejection.body_text()),
    })?;
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    serde_json::from_slice(bytes)
        .map_err(|error| Denial::Invalid(format!("the body is not the JSON expected: {error}")))
}

pub(super) fn job_id(Path(job): Path<String>) -> Result<JobId, Denial> {
    job.parse().map_err(Denial::Invalid)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Wait {
    wait: Option<String>,
    #[serde(default)]
    until: Until,
}

impl Wait {
    pub(super) fn read(query: Parameters<Self>) -> Result<Option<(Until, Duration)>, Denial> {
        let Self { wait: Some(wait), until } = parameters(query)? else { return Ok(None) };
        match humantime::parse_duration(&wait) {
            Ok(limit) if limit <= LONGEST_WAIT => Ok(Some((until, limit))),
            _ => Err(Denial::Invalid("`wait` is a duration such as 30s, of at most 1h".to_owned())),
        }
    }
}

pub(super) async fn submit(
    api: Shared,
    wait: Parameters<Wait>,
    bytes: Result<Bytes, BytesRejection>,
) -> Answer<JobLine> {
    api.orchestrator.submit(body(bytes)?, Wait::read(wait)?).await.map(Json)
}

pub(super) async fn job(api: Shared, job: Path<String>, wait: Parameters<Wait>) -> Answer<JobLine> {
    api.orchestrator.line(job_id(job)?, Wait::read(wait)?).await.map(Json)
}

pub(super) async fn cancel(api: Shared, job: Path<String>) -> Answer<JobLine> {
    api.orchestrator.cancel(job_id(job)?).await.map(Json)
}

pub(super) async fn jobs(api: Shared, filter: Parameters<JobFilter>) -> Answer<Vec<JobSummary>> {
    let filter = parameters(filter)?;
    if filter.limit > Some(LONGEST_LIST) {
        return Err(Denial::Invalid(format!("`limit` is at most {LONGEST_LIST}; go on with `before`")));
    }
    Ok(Json(api.orchestrator.list(filter).await?))
}

pub(super) async fn messages(api: Shared, job: Path<String>) -> Answer<JobView> {
    api.orchestrator.view(job_id(job)?).await.map(Json)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Following {
    /// Without it, the stream ends with the job.
    until: Option<Until>,
    /// How many messages the client has.
    #[serde(default)]
    after: usize,
}

/// Each message from the start, and the job's line whenever it changes.
pub(super) async fn events(
    State(api): Shared,
    job: Path<String>,
    following: Parameters<Following>,
) -> Result<impl IntoResponse, Denial> {
    let (job, Following { until, after }) = (job_id(job)?, parameters(following)?);
    let event = |name| Event::default().event(name);
    let events = api.orchestrator.follow(job.clone(), Some(after), until).await?.map(move |news| match news {
        News::Message(message) => event("message").json_data(message),
        News::Draft(piece) => event("draft").json_data(piece),
        News::Status(status) => event("job").json_data(JobLine::new(job.clone(), &status)),
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}

pub(super) async fn drafts(api: Shared, job: Path<String>) -> Answer<Vec<Draft>> {
    Ok(Json(api.orchestrator.drafts.of(&job_id(job)?)))
}

pub(super) async fn reviews(api: Shared, filter: Parameters<ReviewFilter>) -> Answer<Vec<Review>> {
    let (projection, filter) = (&api.orchestrator.projection, parameters(filter)?);
    Ok(Json(match &filter.job {
        Some(job) => {
            projection.status(job)?.iter().flat_map(|it| &it.reviews).filter(|it| filter.admits(it)).cloned().collect()
        }
        None => projection.query(move |store| store.reviews(&filter)).await?,
    }))
}

pub(super) async fn decide(
    api: Shared,
    caller: Caller,
    Path(review): Path<String>,
    bytes: Result<Bytes, BytesRejection>,
) -> Answer<JobLine> {
    let request: DecisionRequest = body(bytes)?;
    // The mesh's own token is nobody's in particular, so its holder may say who they are.
    let by = request.by.clone().filter(|_| caller.name == "admin").or(Some(caller.name.clone()));
    api.orchestrator.decide(new_message_id(), review, DecisionRequest { by, ..request }).await.map(Json)
}

pub(super) async fn agents(api: Shared) -> Json<Vec<ReplicaView>> {
    Json(api.orchestrator.roster.live())
}

pub(super) async fn mesh(api: Shared) -> Json<Value> {
    let mesh = &api.orchestrator.mesh();
    let step = |step: &Step| {
        let (name, body, waits_for) = (&step.name, step.body(), &step.waits_for);
        let (agents, helpers) = (body.work.roles(), body.helpers());
        let workflow = if let Work::Workflow(inner) = &body.work { Some(inner) } else { None };
        json!({"name": name, "agents": agents, "workflow": workflow, "waits_for": waits_for, "helpers": helpers})
    };
    let workflows = mesh.workflows.values().map(|it| {
        let steps: Vec<_> = it.steps.values().map(step).collect();
        json!({"name": it.name, "description": it.description, "input_fields": mesh.input_fields(it), "steps": steps})
    });
    let roles = mesh.roles.values().map(|it| {
        let (kind, asks) = (it.kind.name(), it.kind.asks());
        json!({"name": it.name, "kind": kind, "description": it.description, "contract": it.contract, "asks": asks})
    });
    Json(json!({
        "name": mesh.name, "definition": mesh.hash, "bus": api.orchestrator.bus_address.to_string(),
        "grafana_url": variable("AGENTMESH_GRAFANA_URL"),
        "roles": roles.collect::<Vec<_>>(), "workflows": workflows.collect::<Vec<_>>(),
    }))
}

pub(super) async fn readiness(api: Shared) -> (StatusCode, &'static str) {
    match api.is_ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
    }
}
