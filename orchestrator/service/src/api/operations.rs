//! The routes of those who run the mesh: load, metrics, cost, flags, dead letters and scaling.

use super::access::Caller;
use super::routes::{Answer, Parameters, Shared, body, parameters};
use crate::costs::{CostQuery, CostRow};
use crate::{Denial, Flag, LoadView};
use agentmesh_messages::{Millis, Name, shorten};
use agentmesh_transport::{DeadLetter, Destination, telemetry::OPEN_METRICS};
use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::extract::rejection::BytesRejection;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

pub(super) async fn load(api: Shared) -> Json<LoadView> {
    Json(api.orchestrator.load())
}

pub(super) async fn metrics(api: Shared) -> impl axum::response::IntoResponse {
    ([("content-type", OPEN_METRICS)], api.orchestrator.scrape())
}

pub(super) async fn cost(api: Shared, query: Parameters<CostQuery>) -> Answer<Vec<CostRow>> {
    api.orchestrator.costs(parameters(query)?).await.map(Json)
}

pub(super) async fn flags(api: Shared) -> Json<Vec<Flag>> {
    Json(api.orchestrator.current_flags().await)
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClearFlag {
    pub subject: String,
}

pub(super) async fn clear_flag(api: Shared, caller: Caller, bytes: Result<Bytes, BytesRejection>) -> Answer<Flag> {
    let ClearFlag { subject } = body(bytes)?;
    api.orchestrator.clear_flag(&subject, caller.name.clone()).await.map(Json)
}

#[derive(Serialize, Deserialize)]
pub struct DeadLetterView {
    pub id: String,
    pub at: Millis,
    /// `inbox`, or a role.
    pub source: Name,
    pub reason: String,
    pub bytes: usize,
    pub preview: String,
}

impl From<&DeadLetter> for DeadLetterView {
    fn from(DeadLetter { id, at, source, reason, bytes, payload }: &DeadLetter) -> Self {
        let source = if let Destination::Queue(role, ..) = source { role.clone() } else { "inbox".into() };
        let preview = shorten(&String::from_utf8_lossy(&payload[..payload.len().min(1000)]), 200);
        Self { id: id.clone(), at: *at, source, reason: reason.clone(), bytes: *bytes, preview }
    }
}

pub(super) async fn dead_letters(api: Shared) -> Answer<Vec<DeadLetterView>> {
    Ok(Json(api.orchestrator.connection.dead_letters().await?.iter().map(Into::into).collect()))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redrive {
    pub ids: Vec<String>,
}

pub(super) async fn redrive(api: Shared, bytes: Result<Bytes, BytesRejection>) -> Answer<Vec<DeadLetterView>> {
    let (Redrive { ids }, connection) = (body(bytes)?, &api.orchestrator.connection);
    let mut letters: HashMap<_, _> =
        connection.dead_letters().await?.into_iter().map(|it| (it.id.clone(), it)).collect();
    let take =
        |id: &String| letters.remove(id).ok_or_else(|| Denial::NotFound(format!("there is no dead letter {id}")));
    let chosen: Vec<_> = ids.iter().map(take).collect::<Result<_, _>>()?;
    futures::future::try_join_all(chosen.iter().map(|letter| connection.redrive(letter))).await?;
    Ok(Json(chosen.iter().map(Into::into).collect()))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    pub replicas: u32,
}

pub(super) async fn scale(
    api: Shared,
    Path(role): Path<String>,
    bytes: Result<Bytes, BytesRejection>,
) -> Answer<Scale> {
    let Scale { replicas } = body(bytes)?;
    let mesh = api.orchestrator.mesh();
    let role = mesh.role(&role).map_err(Denial::NotFound)?;
    let unsupervised =
        || format!("only `agentmesh up` scales a role; here, start or stop `agentmesh agent {}`", role.name);
    let scale = api.scale.get().ok_or_else(|| Denial::Conflict(unsupervised()))?;
    scale(role, replicas).map_err(|error| Denial::Invalid(format!("{error:#}")))?;
    Ok(Json(Scale { replicas }))
}
