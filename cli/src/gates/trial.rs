//! A mesh on a bus and a state of its own, which are thrown away.

use super::Arguments;
use crate::client::{Client, Refused};
use crate::host::{self, Host};
use crate::input::{File, Row, Rows};
use crate::print;
use crate::supervisor::Supervisor;
use agentmesh_core::{Blame, JobState, Review, Visit};
use agentmesh_definition::{Kind, Mesh, Role, Scope, Template};
use agentmesh_messages::{Json, Message, Name};
use agentmesh_service::{JobLine, Submission};
use agentmesh_transport::{BusOptions, MeshFolder};
use anyhow::{Context, Result, anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::Value;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use tokio::process::Command;

/// How many jobs are open at once. A learner needs outcomes before its next choices.
pub const WIDE: usize = 256;
pub const NARROW: usize = 16;

pub struct Bench {
    folder: MeshFolder,
    pub mesh: Mesh,
    pub workflow: Name,
    pub samples: Vec<Json>,
    text_cells: bool,
    quality: Option<Template>,
    external: Option<PathBuf>,
}

/// What became of one sample.
pub struct Outcome {
    pub line: JobLine,
    pub story: Story,
    pub quality: Option<f64>,
}

#[derive(Deserialize)]
pub struct Story {
    pub steps: Vec<Visit>,
    pub reviews: Vec<Review>,
    pub blames: Vec<Blame>,
    pub messages: Vec<Message>,
}

pub fn spread<T: Clone>(all: &[T], most: usize) -> Vec<T> {
    (0..all.len().min(most)).map(|at| all[at * all.len() / all.len().min(most)].clone()).collect()
}

fn is_external(role: &Role) -> bool {
    matches!(role.kind, Kind::External) && role.replicas > 0
}

impl Bench {
    pub fn new(folder: MeshFolder, file: &File, quality: Option<Template>, arguments: &Arguments) -> Result<Self> {
        let mesh = folder.load()?.mesh;
        Supervisor::check(&mesh)?;
        if let Some(role) = mesh.roles.values().find(|it| is_external(it) && arguments.external.is_none()) {
            bail!("`{}` is external; name its program with --external", role.name);
        }
        let workflow = mesh.workflow(arguments.workflow.as_deref()).map_err(anyhow::Error::msg)?;
        let fields = mesh.input_fields(workflow);
        crate::commands::count_rows(file, &fields)?;
        let Rows { rows, text_cells, .. } = file.rows(&fields)?;
        let all: Vec<_> = rows
            .map(|Row { line, input }| input.map_err(|why| anyhow!("{}, line {line}: {why}", file.name)))
            .collect::<Result<_>>()?;
        let samples = spread(&all, arguments.limit as usize);
        if samples.len() < all.len() {
            print::note(format_args!("using {} of the {} samples; see --limit", samples.len(), all.len()));
        }
        // The programs run in the mesh's folder.
        let external = arguments
            .external
            .as_ref()
            .map(|it| if it.exists() { std::path::absolute(it) } else { Ok(it.clone()) })
            .transpose()?;
        Ok(Self { workflow: workflow.name.clone(), folder, mesh, samples, text_cells, quality, external })
    }

    /// Only the orchestrator and the supervisor see the `change`.
    pub async fn with_trial<T>(
        &self,
        change: impl FnOnce(&mut Mesh),
        work: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let (state, mut mesh) = (tempfile::tempdir()?, self.mesh.source.compile()?);
        change(&mut mesh);
        let (folder, mesh) = (self.folder.for_trial(state.path()), Arc::new(mesh));
        let lock = folder.try_lock(0)?.context("a new folder is locked")?;
        let mut host =
            Host::open(&folder, lock, mesh.clone(), &BusOptions::default(), host::listen("127.0.0.1:0").await?).await?;
        let run = async {
            host.work(true)?;
            let client = host.server.client()?;
            let _programs = mesh
                .roles
                .values()
                .filter(|it| is_external(it))
                .map(|it| self.start(&it.name, state.path()))
                .collect::<Result<Vec<_>>>()?;
            let ready = async {
                host.seated().await;
                self.await_externals(&client, &mesh).await?;
                work(&client).await
            };
            tokio::select! {
                error = host.failure() => Err(error),
                result = ready => result,
            }
        };
        let result = run.await;
        host.stop().await.and(result)
    }

    fn start(&self, role: &str, state: &std::path::Path) -> Result<tokio::process::Child> {
        let program = self.external.as_ref().context("no program is named")?;
        let mut command = Command::new(program);
        command.arg(role).current_dir(self.folder.path()).stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
        command.env(MeshFolder::TRIAL_VARIABLE, state).env("AGENTMESH_BUS", "embedded").env("RUST_LOG", "warn");
        command
            .env_remove("AGENTMESH_SCHEMA_REGISTRY")
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))
    }

    async fn await_externals(&self, client: &Client, mesh: &Mesh) -> Result<()> {
        for _ in 0..1200 {
            let live: Vec<agentmesh_service::ReplicaView> = client.get(&["agents"], &[]).await?;
            if mesh.roles.values().filter(|it| is_external(it)).all(|role| live.iter().any(|it| it.role == role.name)) {
                return Ok(());
            }
            tokio::time::sleep(std::time::Duration::from_millis(25)).await;
        }
        bail!("the program of --external has not joined the mesh within 30 s")
    }

    pub async fn run(
        &self,
        how: &str,
        change: impl FnOnce(&mut Mesh),
        samples: &[Json],
        at_once: usize,
    ) -> Result<Vec<Outcome>> {
        print::note(format_args!("running {} samples on the mesh {how}", samples.len()));
        self.with_trial(change, async |client| {
            stream::iter(samples).map(|it| self.outcome(client, it)).buffered(at_once).try_collect().await
        })
        .await
    }

    /// The same, with `--quality` applied to each job that is done.
    pub async fn run_and_judge(
        &self,
        how: &str,
        change: impl FnOnce(&mut Mesh),
        samples: &[Json],
        at_once: usize,
    ) -> Result<Vec<Outcome>> {
        let mut jobs = self.run(how, change, samples, at_once).await?;
        let Some(expression) = &self.quality else { return Ok(jobs) };
        for (job, input) in jobs.iter_mut().zip(samples).filter(|(job, _)| job.line.state == JobState::Done) {
            job.quality = Some(quality(expression, input, &job.line)?);
        }
        if self.text_cells && jobs.iter().filter_map(|it| it.quality).reduce(f64::max) == Some(0.0) {
            print::note("--quality is 0 for every sample. Cells are text, so compare a number with `input.NAME | int`");
        }
        Ok(jobs)
    }

    pub async fn submit(&self, client: &Client, input: &Json) -> Result<JobLine> {
        let (workflow, input) = (Some(self.workflow.clone()), Some(input.clone()));
        let line =
            client.run(&Submission { workflow, input, text_cells: self.text_cells, ..Submission::default() }).await;
        line.map_err(|error| if error.is::<Refused>() { error.context("a sample is refused") } else { error })
    }

    async fn outcome(&self, client: &Client, input: &Json) -> Result<Outcome> {
        let line = self.submit(client, input).await?;
        let mut story: Story = client.get(&["jobs", line.job.as_str(), "messages"], &[]).await?;
        // No gate reads a context, and there may be very many.
        story.messages.retain(|it| matches!(it.body, agentmesh_messages::Body::Answer(_)));
        Ok(Outcome { line, story, quality: None })
    }
}

fn quality(expression: &Template, input: &Json, line: &JobLine) -> Result<f64> {
    let scope =
        Scope::of([("input".into(), input.clone()), ("output".into(), line.output.clone().unwrap_or_default())]);
    let value: Value = expression.evaluate(&scope).map_err(|why| anyhow!("--quality: {why}"))?.read()?;
    let number = value.as_bool().map(f64::from).or(value.as_f64()).filter(|it| (0.0..=1.0).contains(it));
    number.with_context(|| {
        format!("--quality gives {}, and no number from 0 to 1", print::one_line(&value.to_string(), 60))
    })
}
