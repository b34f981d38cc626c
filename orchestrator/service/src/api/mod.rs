//! The HTTP API. `openapi.json` describes it.

mod a2a;
mod access;
mod console;
mod going_back;
mod learning;
mod operations;
mod registry;
mod routes;
mod tokens;

pub use operations::{ClearFlag, DeadLetterView, Redrive, Scale};
pub use tokens::{Right, TokenFile};

use crate::{Denial, Orchestrator};
use access::Access;
use agentmesh_definition::Role;
use agentmesh_transport::MeshFolder;
use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::json;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use tokio::net::TcpListener;

/// Room for an input at its limit, and some indentation.
const MAX_BODY_BYTES: usize = agentmesh_messages::MAX_VALUE_BYTES + (8 << 20);

type Scaler = Box<dyn Fn(&Role, u32) -> anyhow::Result<()> + Send + Sync>;

pub struct Api {
    orchestrator: Arc<Orchestrator>,
    access: Access,
    is_ready: AtomicBool,
    scale: OnceLock<Scaler>,
}

impl Api {
    /// `admin` is the token with every right.
    pub fn new(orchestrator: Arc<Orchestrator>, folder: &MeshFolder, admin: &str) -> anyhow::Result<Arc<Self>> {
        let access = Access::new(folder, admin)?;
        Ok(Arc::new(Self { orchestrator, access, is_ready: AtomicBool::new(false), scale: OnceLock::new() }))
    }

    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    /// For a process that supervises the replicas.
    pub fn scale_with(&self, scale: Scaler) {
        let _ = self.scale.set(scale);
    }

    /// Serves until the orchestrator stops.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> std::io::Result<()> {
        let stopping = self.orchestrator.stopping.clone().cancelled_owned();
        let router = Router::new()
            .route("/v1/jobs", needs(Right::Submitter, post(routes::submit)).get(routes::jobs))
            .route("/v1/jobs/{job}", get(routes::job))
            .route("/v1/jobs/{job}/messages", get(routes::messages))
            .route("/v1/jobs/{job}/events", get(routes::events))
            .route("/v1/jobs/{job}/drafts", get(routes::drafts))
            .route("/v1/jobs/{job}/cancel", needs(Right::Submitter, post(routes::cancel)))
            .route("/v1/jobs/{job}/request", get(going_back::request))
            .route("/v1/jobs/{job}/fork", needs(Right::Submitter, post(going_back::fork)))
            .route("/v1/jobs/{job}/revise", needs(Right::Submitter, post(going_back::revise)))
            // It calls an agent again, past any gate.
            .route("/v1/jobs/{job}/replay", needs(Right::Reviewer, post(going_back::replay)))
            .route("/v1/jobs/{job}/feedback", needs(Right::Reviewer, post(learning::feedback)))
            .route("/v1/drift", get(learning::drift))
            .route("/v1/drift/{role}/accept", needs(Right::Reviewer, post(learning::accept)))
            .route("/v1/scheduler", get(learning::scheduler))
            .route("/v1/reviews", get(routes::reviews))
            .route("/v1/reviews/{review}/decision", needs(Right::Reviewer, post(routes::decide)))
            .route("/v1/agents", get(routes::agents))
            .route("/v1/agents/{role}/scale", needs(Right::Admin, post(operations::scale)))
            .route("/v1/dead-letters", get(operations::dead_letters))
            .route("/v1/dead-letters/redrive", needs(Right::Admin, post(operations::redrive)))
            .route("/v1/flags", get(operations::flags))
            .route("/v1/flags/clear", needs(Right::Reviewer, post(operations::clear_flag)))
            .route("/v1/cost", get(operations::cost))
            .route("/v1/load", get(operations::load))
            .route("/v1/session", get(access::who).post(access::sign_in))
            .route("/a2a/{workflow}", post(a2a::call))
            .route("/metrics", get(operations::metrics))
            .route("/v1/mesh", get(routes::mesh))
            .route("/openapi.json", get(([("content-type", "application/json")], include_str!("openapi.json"))))
            .nest("/registry", registry::routes())
            .fallback(async || Denial::NotFound("there is no such route; see /openapi.json".to_owned()))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(axum::middleware::from_fn_with_state(self.clone(), access::require_token))
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(routes::readiness))
            .route("/.well-known/agent-card.json", get(a2a::card))
            .route("/a2a/{workflow}/.well-known/agent-card.json", get(a2a::card))
            .merge(console::routes())
            .with_state(self);
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        // Given the router itself, axum would copy all its routes for each connection.
        axum::serve(listener, router.into_make_service()).with_graceful_shutdown(stopping).await
    }
}

fn needs(right: Right, route: MethodRouter<Arc<Api>>) -> MethodRouter<Arc<Api>> {
    route.route_layer(axum::middleware::from_fn_with_state(right, access::require_right))
}

fn error_response(status: StatusCode, message: &str) -> Response {
    (status, Json(json!({"error": message}))).into_response()
}

impl IntoResponse for Denial {
    fn into_response(self) -> Response {
        match self {
            Self::Invalid(why) => error_response(StatusCode::BAD_REQUEST, &why),
            Self::TooLarge(why) => error_response(StatusCode::PAYLOAD_TOO_LARGE, &why),
            Self::Forbidden(why) => error_response(StatusCode::FORBIDDEN, &why),
            Self::NotFound(why) => error_response(StatusCode::NOT_FOUND, &why),
            Self::Conflict(why) => error_response(StatusCode::CONFLICT, &why),
            Self::Full(why) => {
                ([("retry-after", "1")], error_response(StatusCode::TOO_MANY_REQUESTS, &why)).into_response()
            }
            Self::Unavailable(why) => error_response(StatusCode::SERVICE_UNAVAILABLE, &why),
        }
    }
}
