//! `doctor`: whether all that a mesh needs is there. It starts each program, and asks each model for a word.

use crate::args::Place;
use crate::{Exit, print};
use agentmesh_kinds::checkup;
use agentmesh_messages::Name;
use agentmesh_transport::{BusAddress, MeshFolder, check_contracts, telemetry};
use anyhow::Result;
use futures::future::{FutureExt, LocalBoxFuture, join_all, ready};

pub async fn doctor(Place { dir, bus }: &Place) -> Result<Exit> {
    let folder = MeshFolder::at(dir)?;
    let mesh = &folder.load()?.mesh;
    let mut checks: Vec<(String, &str, LocalBoxFuture<'_, Result<()>>)> = Vec::new();
    let contracts = check_contracts(mesh.roles.values(), &folder.registered());
    checks.push(("the definition".to_owned(), "see `agentmesh check`", ready(contracts).boxed_local()));
    if bus.bus != BusAddress::Embedded {
        let advice = "start the broker, or put --bus and the AGENTMESH_KAFKA_* variables right";
        checks.push((format!("the broker at {}", bus.bus), advice, bus.check_broker(mesh).boxed_local()));
    }
    if bus.registry().is_some() {
        let advice = "start it, or leave --schema-registry out to use the built-in one";
        checks.push(("the schema registry".to_owned(), advice, bus.check_registry().boxed_local()));
    }
    let is_used = |name: &&Name| mesh.roles.values().any(|role| role.uses_model(name));
    for name in mesh.models.keys().filter(is_used) {
        let advice = "look at its `name`, `base_url` and key under `models`";
        checks.push((format!("the model `{name}`"), advice, checkup::model(mesh, name).boxed_local()));
    }
    for role in mesh.roles.values() {
        let advice = "set the variable, install the program and what it imports, or start the service";
        checks.push((
            format!("the role `{}`", role.name),
            advice,
            checkup::role(mesh, role, folder.path()).boxed_local(),
        ));
    }
    if let Some(endpoint) = telemetry::otlp_setting("ENDPOINT").filter(|_| telemetry::wants_traces()) {
        let advice = "start it, or put OTEL_EXPORTER_OTLP_ENDPOINT right; jobs run without it";
        checks.push((
            "the collector of traces".to_owned(),
            advice,
            async move { checkup::listener(&endpoint).await }.boxed_local(),
        ));
    }
    let mut exit = Exit::Done;
    for (what, advice, outcome) in
        join_all(checks.into_iter().map(async |(what, advice, check)| (what, advice, check.await))).await
    {
        exit = exit.max(if outcome.is_ok() { Exit::Done } else { Exit::Failed });
        print::line(print::harmless(&match outcome {
            Ok(()) => format!("ok    {what}"),
            Err(why) => format!("FAIL  {what}: {why:#}\n      {advice}"),
        }))?;
    }
    Ok(exit)
}
