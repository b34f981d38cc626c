//! The orchestrator as a service: it drives the pure core from the bus, keeps a projection, and serves the API.

pub mod api;
mod costs;
mod drafts;
mod following;
mod going_back;
mod jobs;
mod learning;
mod load;
mod metrics;
mod partition;
mod people;
mod projection;
mod pulse;
mod roster;
mod spans;
mod stored;
mod watchers;

pub use costs::CostRow;
pub use going_back::{ForkRequest, ReplayRequest, RevisionRequest};
pub use jobs::{JobLine, JobSummary, JobView, Submission};
pub use learning::{ActionView, DriftView, Feedback, FeedbackReceipt, SchedulerView};
pub use load::{LoadView, RoleLoad};
pub use people::{DecisionRequest, Flag};
pub use roster::ReplicaView;
pub use watchers::Until;

use agentmesh_definition::Mesh;
use agentmesh_transport::{BusAddress, BusError, BusOptions, Connection, FolderLock, MeshFolder};
use anyhow::{Context, Result};
use drafts::Drafts;
use learning::Learning;
use metrics::Metrics;
use parking_lot::{Mutex, RwLock};
use people::{Flags, Notices, Signer};
use projection::Projection;
use pulse::Pulse;
use roster::Roster;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use watchers::Watchers;

pub struct Orchestrator {
    /// The definition of new jobs.
    mesh: RwLock<Arc<Mesh>>,
    bus_address: BusAddress,
    connection: Connection,
    /// Under this name a restarted process has its partitions again at once.
    seat: String,
    projection: Projection,
    watchers: Watchers,
    drafts: Drafts,
    learning: Learning,
    roster: Roster,
    signer: Signer,
    flags: Flags,
    notices: Notices,
    metrics: Metrics,
    /// The partitions that the group has given to this process, and those of them that it has restored.
    assigned: watch::Sender<BTreeSet<u16>>,
    restored: watch::Sender<Option<BTreeSet<u16>>>,
    pulse: Pulse,
    tasks: TaskTracker,
    stopping: CancellationToken,
    failure: Mutex<Option<anyhow::Error>>,
    _lock: FolderLock,
}

impl Orchestrator {
    /// Connects and catches up with the journal. It only reads until [`Self::drive`] is called.
    /// People reach its console at `url`.
    pub async fn open(
        folder: &MeshFolder,
        lock: FolderLock,
        mesh: Arc<Mesh>,
        bus: &BusOptions,
        url: &str,
    ) -> Result<Arc<Self>> {
        let notices = Notices::new(folder, url)?;
        let connection = Connection::host(bus, folder, &lock, &mesh).await?;
        publish(&connection, folder, &mesh).await?;
        let (path, partitions) = (folder.state(&format!("projection-{}.db", lock.number)), connection.bus.partitions());
        let projection = Projection::open(&path, &connection.catalog.identity().await?, partitions)?;
        let orchestrator = Arc::new(Self {
            roster: Roster::new(connection.bus.outlives_orchestrator()),
            signer: Signer::new(folder)?,
            flags: Flags::default(),
            metrics: Metrics::new(&mesh),
            notices,
            watchers: Watchers::default(),
            drafts: Drafts::default(),
            learning: Learning::default(),
            assigned: watch::Sender::default(),
            restored: watch::Sender::default(),
            pulse: Pulse::new(),
            bus_address: bus.bus.clone(),
            seat: folder.seat(&lock)?,
            tasks: TaskTracker::new(),
            stopping: CancellationToken::new(),
            failure: Mutex::default(),
            _lock: lock,
            mesh: mesh.into(),
            connection,
            projection,
        });
        orchestrator.spawn(|it| async move { it.until_stopped(it.projection.keep_flushing()).await });
        orchestrator.spawn(|it| async move { it.until_stopped(it.roster.listen(&it.connection, &it.pulse)).await });
        orchestrator.spawn(|it| async move { it.until_stopped(it.flags.follow(&it.connection)).await });
        orchestrator.spawn(|it| async move { it.until_stopped(it.drafts.listen(&it.connection)).await });
        orchestrator.spawn(|it| async move { it.until_stopped(it.keep_learning()).await });
        let catching_up = (0..partitions).map(|index| partition::catch_up(&orchestrator, index, None));
        if let Err(error) = futures::future::try_join_all(catching_up).await {
            let _ = orchestrator.stop().await;
            return Err(error);
        }
        orchestrator.stopping.run_until_cancelled(orchestrator.learning.is_loaded()).await;
        for index in 0..partitions {
            orchestrator.spawn(|it| async move { partition::attend(&it, index).await });
        }
        Ok(orchestrator)
    }

    /// Takes a share of the partitions. Call it once.
    pub fn drive(self: &Arc<Self>) -> Result<()> {
        let mut assignment = self.connection.bus.assignment(&self.seat)?;
        self.spawn(|it| async move { it.until_stopped(it.pulse.beat(&it.connection)).await });
        self.spawn(|it| async move { it.until_stopped(it.keep_notifying()).await });
        self.spawn(|it| async move { it.until_stopped(it.keep_raising_flags()).await });
        if !assignment.borrow().is_empty() {
            assignment.mark_changed();
        }
        self.spawn(|it| async move {
            let share = async {
                loop {
                    assignment.changed().await.context("this process has lost its place among the orchestrators")?;
                    it.assigned.send_replace(assignment.borrow_and_update().clone());
                    it.restored.send_modify(|restored| _ = restored.get_or_insert_default());
                }
            };
            it.until_stopped(share).await
        });
        Ok(())
    }

    /// Resolves once this process has its share of the partitions, and has restored them.
    pub async fn is_driving(&self) {
        let has_all = |restored: &Option<BTreeSet<u16>>| {
            restored.as_ref().is_some_and(|it| it.is_superset(&self.assigned.borrow()))
        };
        let _ = self.restored.subscribe().wait_for(has_all).await;
    }

    /// The partitions that this process drives now.
    fn own_partitions(&self) -> BTreeSet<u16> {
        self.restored.borrow().clone().unwrap_or_default()
    }

    /// Deadlines are judged from now on. Before that, replicas that are still starting would look silent.
    pub fn start_clocks(&self) {
        self.pulse.start_clocks();
    }

    pub fn seat(&self) -> &str {
        &self.seat
    }

    pub fn mesh(&self) -> Arc<Mesh> {
        self.mesh.read().clone()
    }

    /// All that can fail before jobs can have this definition.
    pub async fn prepare(&self, folder: &MeshFolder, mesh: &Arc<Mesh>) -> Result<()> {
        self.connection.bus.add_queues(mesh).await?;
        publish(&self.connection, folder, mesh).await
    }

    /// New jobs get this definition, which has been prepared.
    pub fn deploy(&self, mesh: Arc<Mesh>) {
        *self.mesh.write() = mesh;
    }

    /// Resolves once each of these seats has a replica that takes requests.
    pub async fn seats_ready(&self, seats: &[String]) {
        self.roster.seats_ready(seats).await;
    }

    /// Resolves when the orchestrator cannot go on. [`Self::stop`] then says why.
    pub async fn has_failed(&self) {
        self.stopping.cancelled().await;
    }

    pub async fn stop(&self) -> Result<()> {
        self.stopping.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.catch_up_on_lessons().await;
        let (flushed, ()) = tokio::join!(self.projection.flush(), self.connection.bus.close());
        self.failure.lock().take().map_or(flushed, Err)
    }

    fn spawn<F: Future<Output = Result<()>> + Send + 'static>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F) {
        let (orchestrator, task) = (self.clone(), tokio::spawn(task(self.clone())));
        self.tasks.spawn(async move {
            if let Err(error) = task.await.map_err(anyhow::Error::from).flatten() {
                orchestrator.failure.lock().get_or_insert(error);
                orchestrator.stopping.cancel();
            }
        });
    }

    async fn until_stopped(&self, task: impl Future<Output = Result<()>>) -> Result<()> {
        self.stopping.run_until_cancelled(task).await.unwrap_or(Ok(()))
    }
}

async fn publish(connection: &Connection, folder: &MeshFolder, mesh: &Arc<Mesh>) -> Result<()> {
    let catalog = &connection.catalog;
    let (registered, ()) = tokio::try_join!(catalog.register(mesh.roles.values()), catalog.publish_definition(mesh))?;
    folder.keep_registered(&registered)
}

/// Why a client's request was not carried out.
#[derive(Debug)]
pub enum Denial {
    Invalid(String),
    TooLarge(String),
    Forbidden(String),
    NotFound(String),
    Conflict(String),
    Full(String),
    Unavailable(String),
}

impl From<anyhow::Error> for Denial {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(format!("{error:#}"))
    }
}

impl From<BusError> for Denial {
    fn from(error: BusError) -> Self {
        Self::Unavailable(error.to_string())
    }
}
