//! A mesh in this process: the orchestrator, its API, and the replicas that it supervises.

use crate::client::Client;
use crate::print;
use crate::supervisor::Supervisor;
use agentmesh_definition::Mesh;
use agentmesh_service::{Orchestrator, api::Api};
use agentmesh_transport::{BusOptions, FolderLock, MeshFolder, stop_signal, telemetry};
use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

const SERVER_FILE: &str = "server.json";
const BUS_FILE: &str = "last-bus";
/// Thousands of clients may connect at once.
const BACKLOG: u32 = 4096;

/// How clients in the folder find the process that holds it.
#[derive(Serialize, Deserialize)]
pub struct Server {
    pub url: String,
    pub token: String,
    /// It stops when its own jobs are done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub transient: bool,
}

impl Server {
    pub fn read(folder: &MeshFolder) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(folder.state(SERVER_FILE)).ok()?).ok()
    }

    pub fn client(&self) -> Result<Client> {
        Client::new(&self.url, &self.token, true)
    }
}

pub struct Host {
    pub server: Server,
    folder: MeshFolder,
    bus: BusOptions,
    pub orchestrator: Arc<Orchestrator>,
    api: Arc<Api>,
    serving: JoinHandle<std::io::Result<()>>,
    is_driving: AtomicBool,
    pub supervisor: Option<Arc<Supervisor>>,
    /// Of the orchestrators in one folder, only the first tells clients where it is.
    is_first: bool,
}

pub async fn listen(address: &str) -> Result<TcpListener> {
    let bind = async {
        let address = tokio::net::lookup_host(address).await?.next().context("it names no address")?;
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        anyhow::Ok(socket.listen(BACKLOG)?)
    };
    bind.await.with_context(|| format!("cannot listen on {address}"))
}

impl Host {
    /// The API answers from the journal, and nothing else happens yet.
    pub async fn open(
        folder: &MeshFolder,
        lock: FolderLock,
        mesh: Arc<Mesh>,
        bus: &BusOptions,
        listener: TcpListener,
    ) -> Result<Self> {
        let is_first = lock.number == 0;
        if is_first {
            let _ = std::fs::remove_file(folder.state(SERVER_FILE));
        }
        if let Some(last) = std::fs::read_to_string(folder.state(BUS_FILE)).ok().filter(|it| *it != bus.bus.to_string())
        {
            crate::print::note(format_args!("this mesh last ran on {last}, and its jobs are there: --bus {last}"));
        }
        if folder.trial().is_none() {
            telemetry::init_traces(&mesh.name, "orchestrator")?;
        }
        let token = telemetry::variable("AGENTMESH_TOKEN").map_or_else(|| folder.random_state("token"), Ok)?;
        let address = match listener.local_addr()? {
            any if any.ip().is_unspecified() => SocketAddr::new(Ipv4Addr::LOCALHOST.into(), any.port()),
            one => one,
        };
        let url = format!("http://{address}");
        let public_url = telemetry::variable("AGENTMESH_PUBLIC_URL").unwrap_or(url.clone());
        let orchestrator = Orchestrator::open(folder, lock, mesh, bus, &public_url).await?;
        let api = Api::new(orchestrator.clone(), folder, &token)?;
        Ok(Self {
            server: Server { url, token, transient: false },
            serving: tokio::spawn(api.clone().serve(listener)),
            folder: folder.clone(),
            bus: bus.clone(),
            is_driving: AtomicBool::new(false),
            supervisor: None,
            is_first,
            orchestrator,
            api,
        })
    }

    pub fn drive(&self) -> Result<()> {
        if self.is_driving.swap(true, Ordering::Relaxed) { Ok(()) } else { self.orchestrator.drive() }
    }

    pub fn is_driving(&self) -> bool {
        self.is_driving.load(Ordering::Relaxed)
    }

    /// Runs jobs from now on, and tells other commands in the folder where it is.
    pub fn work(&mut self, with_replicas: bool) -> Result<()> {
        if with_replicas {
            let supervisor =
                Supervisor::start(&self.folder, &self.orchestrator.mesh(), &self.bus, self.orchestrator.seat())?;
            self.supervisor = Some(supervisor.clone());
            self.api.scale_with(Box::new(move |role, replicas| supervisor.scale(role, replicas)));
        }
        self.drive()?;
        if self.is_first {
            self.folder.write_state(BUS_FILE, &self.bus.bus.to_string())?;
            self.folder.write_state(SERVER_FILE, &serde_json::to_string(&self.server)?)?;
        }
        let (seated, supervisor) = (self.seated(), self.supervisor.clone());
        let (orchestrator, api) = (self.orchestrator.clone(), self.api.clone());
        tokio::spawn(async move {
            tokio::join!(orchestrator.is_driving(), seated);
            orchestrator.start_clocks();
            // A seat may be replaced before it was ready.
            while let Some(seats) = supervisor.as_ref().map(|it| it.seats())
                && timeout(Duration::from_secs(1), orchestrator.seats_ready(&seats)).await.is_err()
            {}
            api.set_ready(true);
            tracing::info!("`{}` is ready", orchestrator.mesh().name);
        });
        Ok(())
    }

    /// Resolves once the replicas take requests, so that the first to start does not get them all.
    /// One that never comes must not hold up the others.
    pub fn seated(&self) -> impl Future<Output = ()> + use<> {
        let (orchestrator, seats) =
            (self.orchestrator.clone(), self.supervisor.as_ref().map(|it| it.seats()).unwrap_or_default());
        async move { drop(timeout(Duration::from_secs(30), orchestrator.seats_ready(&seats)).await) }
    }

    /// Resolves when the mesh cannot go on.
    pub async fn failure(&self) -> anyhow::Error {
        let replicas = async {
            match &self.supervisor {
                Some(supervisor) => supervisor.failure().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            error = replicas => error,
            () = self.orchestrator.has_failed() => anyhow!("the orchestrator has stopped"),
        }
    }

    /// Calls that some job still needs may finish first, unless another signal comes.
    pub async fn stop(self) -> Result<()> {
        self.api.set_ready(false);
        if let Some(supervisor) = self.supervisor {
            let signal = stop_signal();
            let patience = async {
                sleep(Duration::from_millis(100)).await;
                while self.orchestrator.busy_jobs().await.is_ok_and(|count| count > 0) {
                    sleep(Duration::from_millis(200)).await;
                }
            };
            let explain = async {
                sleep(Duration::from_secs(2)).await;
                print::note("waiting for running calls to finish; interrupt again to give them up");
                std::future::pending::<()>().await;
            };
            let impatience = async {
                tokio::select! {
                    () = signal => {}
                    () = patience => {}
                    () = explain => {}
                    () = self.orchestrator.has_failed() => {}
                }
            };
            supervisor.stop(impatience).await;
        }
        if self.is_first {
            let _ = std::fs::remove_file(self.folder.state(SERVER_FILE));
        }
        self.orchestrator.notify_now().await;
        let stopped = self.orchestrator.stop().await;
        let _ = tokio::join!(timeout(Duration::from_millis(500), self.serving), telemetry::flush());
        stopped
    }
}
