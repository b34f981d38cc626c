//! Trying what a role depends on, without giving it work.

use crate::{check_environment, expand, llm, program, web};
use agentmesh_definition::{Kind, Mesh, Reach, Role};
use agentmesh_messages::Name;
use anyhow::{Context, Result, ensure};
use std::path::Path;
use std::process::Output;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;

pub async fn model(mesh: &Mesh, name: &Name) -> Result<()> {
    let greeting = async { llm::Caller::new(mesh, name).await?.greet().await };
    timeout(Duration::from_secs(60), greeting).await.context("it has not answered within a minute")?
}

pub async fn role(mesh: &Mesh, role: &Role, folder: &Path) -> Result<()> {
    check_environment(mesh, role)?;
    match &role.kind {
        Kind::Command(words) => program(words, folder).await,
        Kind::Http { endpoint, .. } | Kind::A2a(endpoint) => listener(&endpoint.url).await,
        Kind::Llm(llm) => {
            for (name, _) in &llm.tools {
                let reached = match &mesh.tool_servers[name].reach {
                    Reach::Command(words) => program(words, folder).await,
                    Reach::Http(endpoint) => listener(&endpoint.url).await,
                };
                reached.with_context(|| format!("the tool server `{name}`"))?;
            }
            Ok(())
        }
        Kind::Rules(_) | Kind::External => Ok(()),
    }
}

/// Starts it, and gives it time to miss its script or a library.
pub async fn program(words: &[String], folder: &Path) -> Result<()> {
    let expanded: Vec<_> = words.iter().map(|word| expand(word)).collect::<Result<_>>()?;
    let (_group, mut process) = program::spawn(&expanded, folder)
        .with_context(|| format!("there is no program `{}` that can be run", words[0]))?;
    let _open_input = process.stdin.take();
    let Ok(ended) = timeout(Duration::from_secs(2), process.wait_with_output()).await else { return Ok(()) };
    let Output { status, stderr, .. } = ended?;
    let last_words = stderr.trim_ascii().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    ensure!(status.success(), "`{}` ends at once ({status}): {}", words[0], program::printable(last_words));
    Ok(())
}

/// The error leaves the URL out, since it may hold a secret.
pub async fn listener(url: &str) -> Result<()> {
    let addresses = web::url(url)?.socket_addrs(|| None).context("its host is not known")?;
    let connect = TcpStream::connect(&addresses[..]);
    timeout(Duration::from_secs(5), connect)
        .await
        .context("its host does not answer")?
        .map(drop)
        .context("nothing listens at its address")
}
