//! The routes of what the mesh learns: drift, the scheduler and feedback.

use super::routes::{Answer, Shared, body, job_id};
use crate::{Denial, DriftView, FeedbackReceipt, SchedulerView};
use agentmesh_core::learning::Lesson;
use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::extract::rejection::BytesRejection;

pub(super) async fn drift(api: Shared) -> Json<Vec<DriftView>> {
    api.orchestrator.catch_up_on_lessons().await;
    Json(api.orchestrator.drift())
}

pub(super) async fn accept(api: Shared, Path(role): Path<String>) -> Answer<Vec<DriftView>> {
    let role = api.orchestrator.mesh().role(&role).map_err(Denial::NotFound)?.name.clone();
    api.orchestrator.catch_up_on_lessons().await;
    api.orchestrator.teach([(role, vec![Lesson::Accepted])]).await?;
    Ok(Json(api.orchestrator.drift()))
}

pub(super) async fn scheduler(api: Shared) -> Json<SchedulerView> {
    api.orchestrator.catch_up_on_lessons().await;
    Json(api.orchestrator.scheduler())
}

pub(super) async fn feedback(
    api: Shared,
    job: Path<String>,
    bytes: Result<Bytes, BytesRejection>,
) -> Answer<FeedbackReceipt> {
    api.orchestrator.feedback(job_id(job)?, body(bytes)?).await.map(Json)
}
