//! Under `up`, a definition that is saved applies to new jobs. One that is broken changes nothing.

use crate::host::Host;
use agentmesh_definition::{Kind, Loaded};
use agentmesh_kinds::checkup;
use agentmesh_transport::{MeshFolder, Watched, check_contracts};
use anyhow::{Context, Result, ensure};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{sleep, timeout};

const LOOK_EVERY: Duration = Duration::from_millis(300);
/// An editor may write a file in several steps.
const SETTLE: Duration = Duration::from_millis(100);
pub const REPLICAS_START_WITHIN: Duration = Duration::from_secs(15);

pub async fn follow(host: &Host, folder: &MeshFolder, mut watched: Watched) -> Infallible {
    loop {
        sleep(LOOK_EVERY).await;
        if folder.has_changed(&watched) {
            sleep(SETTLE).await;
            let loaded;
            (loaded, watched) = folder.load_watched();
            if let Err(error) = apply(host, folder, loaded).await {
                tracing::error!("the saved definition is not used, and the last one still serves: {error:#}");
            }
        }
    }
}

async fn apply(host: &Host, folder: &MeshFolder, loaded: Result<Loaded>) -> Result<()> {
    let (mesh, old) = (Arc::new(loaded?.mesh), host.orchestrator.mesh());
    if mesh.hash == old.hash {
        return Ok(());
    }
    ensure!(mesh.name == old.name, "another `name` is another mesh, and needs a restart");
    check_contracts(mesh.roles.values(), &folder.registered())?;
    for role in mesh.roles.values() {
        let is_known =
            |words| matches!(old.roles.get(&role.name).map(|it| &it.kind), Some(Kind::Command(it)) if it == words);
        if let Kind::Command(words) = &role.kind
            && !is_known(words)
        {
            checkup::program(words, folder.path()).await.with_context(|| format!("the role `{}`", role.name))?;
        }
    }
    host.orchestrator.prepare(folder, &mesh).await?;
    let are_ready =
        async |seats: &[String]| timeout(REPLICAS_START_WITHIN, host.orchestrator.seats_ready(seats)).await.is_ok();
    host.supervisor.as_ref().context("no replicas run here")?.replace(&mesh, are_ready).await?;
    host.orchestrator.deploy(mesh.clone());
    tracing::info!("new jobs get the saved definition, {}", mesh.hash);
    Ok(())
}
