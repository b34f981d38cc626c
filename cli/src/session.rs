//! Getting to a mesh: by its URL, through the process that holds its folder, or by becoming that process.

use crate::args::Target;
use crate::client::{Client, Refused};
use crate::host::{self, Host, Server};
use crate::{Exit, print};
use agentmesh_definition::Mesh;
use agentmesh_service::JobLine;
use agentmesh_transport::{BusAddress, BusOptions, FolderLock, MeshFolder, stop_signal};
use anyhow::{Context, Result, ensure};
use futures::{FutureExt, StreamExt, stream};
use serde::Deserialize;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};

/// How long another command may hold the folder without serving it.
const PATIENCE: Duration = Duration::from_secs(60);
/// On Kafka an orchestrator may run elsewhere. If it lives, it answers well within this.
const OTHER_ORCHESTRATOR: Duration = Duration::from_secs(2);

const WRITES_AT_ONCE: usize = 128;

pub enum Holder {
    Us(FolderLock),
    Other { server: Server },
}

/// Takes the folder, or finds the server that has it. A `bus` that was not chosen agrees with any.
pub async fn holder(folder: &MeshFolder, bus: &BusAddress) -> Result<Holder> {
    #[derive(Deserialize)]
    struct Served {
        bus: String,
    }
    let began = Instant::now();
    loop {
        if let Some(lock) = folder.try_lock(0)? {
            return Ok(Holder::Us(lock));
        }
        if let Some(server) = Server::read(folder)
            && let Ok(Ok(Served { bus: its_bus })) =
                timeout(Duration::from_secs(5), server.client()?.get(&["mesh"], &[])).await
        {
            let agrees = *bus == BusAddress::Embedded || bus.to_string() == its_bus;
            ensure!(agrees, "this folder's mesh is running on the bus {its_bus}, not on {bus}");
            return Ok(Holder::Other { server });
        }
        ensure!(began.elapsed() < PATIENCE, "another agentmesh holds {} and does not answer", folder.path().display());
        sleep(Duration::from_millis(20)).await;
    }
}

pub struct Session {
    pub client: Arc<Client>,
    host: Option<Host>,
    is_shared_bus: bool,
}

impl Session {
    pub async fn open(target: &Target) -> Result<Self> {
        if let Some(url) = target.url.as_deref().filter(|url| !url.is_empty()) {
            let token =
                std::env::var("AGENTMESH_TOKEN").context("with --url, set AGENTMESH_TOKEN to the mesh's token")?;
            return Ok(Self::attached(Client::new(url, token.trim(), false)?));
        }
        let folder = MeshFolder::at(&target.dir)?;
        match holder(&folder, &target.bus.bus).await? {
            Holder::Other { server } => Ok(Self::attached(server.client()?)),
            Holder::Us(lock) => Self::hosted(&folder, lock, Arc::new(folder.load()?.mesh), &target.bus).await,
        }
    }

    pub fn attached(client: Client) -> Self {
        Self { client: Arc::new(client), host: None, is_shared_bus: false }
    }

    pub async fn hosted(folder: &MeshFolder, lock: FolderLock, mesh: Arc<Mesh>, bus: &BusOptions) -> Result<Self> {
        let mut host = Host::open(folder, lock, mesh, bus, host::listen("127.0.0.1:0").await?).await?;
        host.server.transient = true;
        let client = Arc::new(host.server.client()?);
        Ok(Self { client, host: Some(host), is_shared_bus: bus.bus != BusAddress::Embedded })
    }

    /// Whether this process has only just begun to hear replicas that may run elsewhere.
    pub fn is_new_to_shared_bus(&self) -> bool {
        self.is_shared_bus
    }

    /// Whether jobs move only because of this process.
    pub fn is_orchestrating(&self) -> bool {
        self.host.as_ref().is_some_and(Host::is_driving)
    }

    /// Awaits a call that needs an orchestrator, and becomes one if there is none.
    pub async fn write<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let mut call = pin!(call);
        if self.is_shared_bus
            && let Ok(answer) = timeout(OTHER_ORCHESTRATOR, &mut call).await
        {
            return answer;
        }
        self.host.iter().try_for_each(Host::drive)?;
        call.await
    }

    /// Makes such a call for each name. A refusal is shown, and stops no other call.
    pub async fn write_each(
        &self,
        names: &[String],
        call: impl AsyncFn(&str) -> Result<JobLine>,
    ) -> Result<(Vec<JobLine>, Exit)> {
        let mut answers =
            stream::iter(names).map(async |name| (name, self.write(call(name)).await)).buffered(WRITES_AT_ONCE);
        let (mut lines, mut exit) = (Vec::new(), Exit::Done);
        while let Some((name, answer)) = answers.next().await {
            match answer {
                Err(error) if error.is::<Refused>() => {
                    print::note(format_args!("error: {name}: {error}"));
                    exit = Exit::Usage;
                }
                line => lines.push(line?),
            }
        }
        Ok((lines, exit))
    }

    /// Awaits something that needs agents, and starts them if this process holds the folder.
    pub async fn work(&mut self, task: impl Future<Output = Result<Exit>>) -> Result<Exit> {
        let Some(host) = &mut self.host else { return task.await };
        let signal = stop_signal();
        host.work(true)?;
        tokio::select! {
            biased;
            error = host.failure() => Err(error),
            () = signal => {
                print::note("interrupted; nothing is lost, and the same command goes on from here");
                Ok(Exit::Interrupted)
            }
            exit = host.seated().then(|()| task) => exit,
        }
    }

    /// Awaits something that waits for this job, with agents where the job moves only because of this process.
    pub async fn see_through(&mut self, job: &JobLine, task: impl Future<Output = Result<Exit>>) -> Result<Exit> {
        if self.is_orchestrating() && !job.state.has_ended() { self.work(task).await } else { task.await }
    }

    /// Jobs that an earlier command left go on whenever the mesh runs, and may cost money.
    pub async fn name_earlier_jobs(&self) -> Result<()> {
        if let Some(host) = &self.host
            && let count @ 1.. = host.orchestrator.busy_jobs().await?
        {
            print::note(format_args!(
                "{count} unfinished jobs from earlier go on as well; `agentmesh cancel --all` would end them"
            ));
        }
        Ok(())
    }

    /// Stops what this process started. Its own failure explains more than the command's.
    pub async fn close(self, result: Result<Exit>) -> Result<Exit> {
        match self.host {
            Some(host) => host.stop().await.and(result),
            None => result,
        }
    }
}
