//! Each workflow as an agent that speaks A2A 1.0 over JSON-RPC. A task is a job.

mod handler;
mod tasks;

use super::access::Caller;
use super::routes::{Answer, Shared};
use crate::Denial;
use a2a::{AgentCapabilities, AgentCard, AgentInterface, AgentSkill, HttpAuthSecurityScheme, SecurityScheme};
use agentmesh_transport::telemetry::variable;
use axum::Json;
use axum::extract::{Path, Request};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use handler::Handler;
use std::sync::Arc;
use tower::ServiceExt;

pub(super) async fn card(api: Shared, workflow: Option<Path<String>>, headers: HeaderMap) -> Answer<AgentCard> {
    let mesh = &api.orchestrator.mesh();
    // Cards are public, so a wrong name must not list the others.
    let no_card = |_| Denial::NotFound("a workflow's card is under /a2a/WORKFLOW".to_owned());
    let workflow = mesh.workflow(workflow.as_deref().map(String::as_str)).map_err(no_card)?;
    let header = |name| headers.get(name)?.to_str().ok();
    let asked_at = header("host").map(|host| format!("{}://{host}", header("x-forwarded-proto").unwrap_or("http")));
    let base =
        asked_at.filter(|_| variable("AGENTMESH_PUBLIC_URL").is_none()).unwrap_or(api.orchestrator.notices.url.clone());
    let (name, fields) = (workflow.name.to_string(), mesh.input_fields(workflow));
    let description = workflow.description.clone().unwrap_or(format!("The workflow {name} of the mesh {}", mesh.name));
    let reads =
        if fields.is_empty() { String::new() } else { format!("\nIts input has the fields: {}", fields.join(", ")) };
    let modes = ["application/json", "text/plain"].map(str::to_owned).to_vec();
    let bearer = HttpAuthSecurityScheme { scheme: "Bearer".to_owned(), description: None, bearer_format: None };
    Ok(Json(AgentCard {
        supported_interfaces: vec![AgentInterface::new(format!("{base}/a2a/{name}"), a2a::TRANSPORT_PROTOCOL_JSONRPC)],
        skills: vec![AgentSkill {
            id: name.clone(),
            name: name.clone(),
            description: description.clone() + &reads,
            tags: vec![mesh.name.to_string()],
            examples: None,
            input_modes: None,
            output_modes: None,
            security_requirements: None,
        }],
        name,
        description,
        version: mesh.hash.to_string(),
        capabilities: AgentCapabilities { streaming: Some(true), ..AgentCapabilities::default() },
        default_input_modes: modes.clone(),
        default_output_modes: modes,
        security_schemes: Some([("token".to_owned(), SecurityScheme::HttpAuth(bearer))].into()),
        security_requirements: Some(vec![[("token".to_owned(), Vec::new())].into()]),
        provider: None,
        documentation_url: None,
        icon_url: None,
        signatures: None,
    }))
}

pub(super) async fn call(
    api: Shared,
    caller: Caller,
    Path(workflow): Path<String>,
    mut request: Request,
) -> Result<Response, Denial> {
    let workflow = api.orchestrator.mesh().workflow(Some(&workflow)).map_err(Denial::NotFound)?.name.clone();
    let handler = Handler { orchestrator: api.orchestrator.clone(), caller: caller.0, workflow };
    // The SDK's router serves its own root.
    let query = request.uri().query().unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("/?{query}")).unwrap_or_default();
    let Ok(response) = a2a_server::jsonrpc::jsonrpc_router(Arc::new(handler)).oneshot(request).await;
    Ok(response)
}
