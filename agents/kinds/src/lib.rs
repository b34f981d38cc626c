//! The agents that need no Rust: `llm`, `command`, `rules`, `http` and `a2a`.

pub mod checkup;
mod command;
mod http;
mod lines;
mod llm;
mod program;
mod remote;
mod rules;
mod web;

use agentmesh_definition::{Kind, Mesh, Role, Scope};
use agentmesh_messages::{Intent, Json, Name};
use agentmesh_sdk::{Replica, Request};
use anyhow::{Context, Result, anyhow, bail};
use std::sync::LazyLock;

/// Serves the replica's role with the agent of its kind. See [`Replica::serve`].
pub async fn serve(replica: &Replica, drain: impl Future<Output = ()>, abort: impl Future<Output = ()>) -> Result<()> {
    let role = replica.role();
    match &role.kind {
        Kind::Rules(_) => replica.serve(rules::Rules, drain, abort).await,
        Kind::Llm(llm) => {
            let agent = llm::Llm::new(replica.mesh(), llm, replica.folder().path())
                .await
                .with_context(|| cannot_start(role))?;
            replica.serve(agent, drain, abort).await
        }
        Kind::Command(words) => {
            let agent = command::Command::start(&role.name, words, replica.folder().path());
            replica.serve(agent.with_context(|| cannot_start(role))?, drain, abort).await
        }
        Kind::Http { endpoint, is_plain } => {
            replica.serve(http::Http::new(endpoint, *is_plain).with_context(|| cannot_start(role))?, drain, abort).await
        }
        Kind::A2a(endpoint) => {
            replica.serve(remote::Remote::new(endpoint).with_context(|| cannot_start(role))?, drain, abort).await
        }
        Kind::External => bail!("`{}` is external: start its own program", role.name),
    }
}

/// Whether this process has the variables and keys that a role needs.
pub fn check_environment(mesh: &Mesh, role: &Role) -> Result<()> {
    let check = || {
        mesh.texts_with_variables(role).into_iter().try_for_each(|text| expand(text).map(drop))?;
        match &role.kind {
            Kind::Llm(llm) => llm.models().try_for_each(|model| llm::Access::resolve(&mesh.models[model]).map(drop)),
            Kind::Http { endpoint, .. } | Kind::A2a(endpoint) => web::url(&endpoint.url).map(drop),
            _ => Ok(()),
        }
    };
    check().with_context(|| cannot_start(role))
}

fn cannot_start(role: &Role) -> String {
    format!("`{}` cannot start", role.name)
}

fn expand(text: &str) -> Result<String> {
    agentmesh_definition::expand(text, |name| std::env::var(name).ok())
        .map_err(|name| anyhow!("the environment variable {name} is not set"))
}

/// What prompts and rules can see. A context field with a name of the protocol's gives way only when that has a value.
fn scope(request: &Request) -> Scope {
    static ABSENT: LazyLock<Scope> = LazyLock::new(|| {
        let nulls = ["answer", "state", "feedback", "action"].map(|name| (name.into(), Json::null()));
        let lists = ["constraints", "handoffs", "references"].map(|name| (name.into(), Json::of(&[(); 0])));
        Scope::of(nulls.into_iter().chain(lists).chain([("intent".into(), Json::of(&Intent::RequestExecution))]))
    });
    let Request { answer, state, feedback, handoffs, constraints, references, intent, .. } = request;
    let strong =
        [("answer", answer), ("state", state), ("feedback", feedback)].map(|(name, value)| (name, value.clone()));
    // These are common names for fields too, and so never hide one.
    let weak = [
        ("handoffs", handoffs.clone()),
        ("action", request.action.as_ref().map(|it| Json::of(&it.action))),
        ("arguments", request.action.as_ref().map(|it| it.arguments.clone().unwrap_or_default())),
        ("goal", request.planning.as_ref().and_then(|it| it.field("goal"))),
        ("resources", request.planning.as_ref().and_then(|it| it.field("resources"))),
        ("constraints", (!constraints.is_empty()).then(|| Json::of(constraints))),
        ("references", (!references.is_empty()).then(|| Json::of(references))),
        ("intent", (*intent != Intent::RequestExecution).then(|| Json::of(intent))),
    ];
    let present = |(name, value): (&'static str, Option<Json>)| Some((Name::new_static(name), value?));
    let fields = request.context.fields().unwrap_or_default();
    Scope::of(weak.into_iter().filter_map(present).chain(fields).chain(strong.into_iter().filter_map(present)))
        .within(ABSENT.clone())
}
