//! Each replica as a process of its own: started, restarted when it dies, and never left behind.
//!
//! A replica reads its definition from standard input, so that editing the folder cannot break a restart.
//! It then watches that input, so it also ends when this process is killed.

use crate::Exit;
use agentmesh_definition::{Contract, Kind, Mesh, Role};
use agentmesh_messages::Name;
use agentmesh_transport::{BusOptions, MeshFolder};
use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// Time for a replica to say goodbye on the bus.
const GOODBYE: Duration = Duration::from_secs(4);
const LONGEST_BACKOFF: Duration = Duration::from_secs(1);
/// A replica that has lived this long did start properly.
const SETTLED: Duration = Duration::from_secs(10);

pub struct Supervisor {
    mesh: Mutex<Arc<Mesh>>,
    folder: MeshFolder,
    bus: BusOptions,
    program: PathBuf,
    /// Part of every seat's name. It is the same after a restart.
    owner: String,
    roles: Mutex<HashMap<Name, Vec<Seat>>>,
    /// No number is given twice, since a replica that drains still sits on its own.
    last_numbers: Mutex<HashMap<Name, u32>>,
    drain: CancellationToken,
    abort: CancellationToken,
    keepers: TaskTracker,
    failure: watch::Sender<Option<String>>,
}

/// Its name, and what drains its replica.
type Seat = (String, CancellationToken);

pub fn terminate(child: &tokio::process::Child) {
    child.id().and_then(|id| Pid::from_raw(id as i32)).into_iter().for_each(|pid| _ = kill_process(pid, Signal::TERM));
}

fn supervised(mesh: &Mesh) -> impl Iterator<Item = &Role> {
    mesh.roles.values().filter(|role| role.replicas > 0 && !matches!(role.kind, Kind::External))
}

fn takes_over(new: &Role, old: &Role) -> bool {
    let versions = old.contract.schema_version.as_ref().zip(new.contract.schema_version.as_ref());
    let follows_the_job = matches!(new.kind, Kind::Llm(_) | Kind::Rules(_)) && new.kind.name() == old.kind.name();
    follows_the_job || versions.is_none_or(|(wanted, offered)| Contract::versions_agree(wanted, offered))
}

impl Supervisor {
    /// Names a missing key or variable before anything has started.
    pub fn check(mesh: &Mesh) -> Result<()> {
        supervised(mesh).try_for_each(|role| agentmesh_kinds::check_environment(mesh, role))
    }

    pub fn start(folder: &MeshFolder, mesh: &Arc<Mesh>, bus: &BusOptions, owner: &str) -> Result<Arc<Self>> {
        Self::check(mesh)?;
        let supervisor = Arc::new(Self {
            mesh: mesh.clone().into(),
            folder: folder.clone(),
            bus: bus.clone(),
            program: std::env::current_exe().context("cannot find this program's own file")?,
            owner: owner.chars().take(10).collect(),
            roles: Mutex::default(),
            last_numbers: Mutex::default(),
            drain: CancellationToken::new(),
            abort: CancellationToken::new(),
            keepers: TaskTracker::new(),
            failure: watch::Sender::default(),
        });
        supervised(mesh).for_each(|role| supervisor.resize(role, role.replicas, true));
        Ok(supervisor)
    }

    /// Replicas that are too many finish their calls first.
    pub fn scale(self: &Arc<Self>, role: &Role, replicas: u32) -> Result<()> {
        ensure!(!matches!(role.kind, Kind::External), "`{}` is external: start or stop its own program", role.name);
        ensure!(replicas <= Role::MAX_REPLICAS, "a role has at most {} replicas", Role::MAX_REPLICAS);
        agentmesh_kinds::check_environment(&self.mesh.lock(), role)?;
        self.resize(role, replicas, false);
        Ok(())
    }

    fn resize(self: &Arc<Self>, role: &Role, replicas: u32, must_start: bool) {
        let (mut roles, mesh) = (self.roles.lock(), self.mesh.lock().clone());
        let taken = roles.entry(role.name.clone()).or_default();
        taken.drain(taken.len().min(replicas as usize)..).for_each(|(_, drain)| drain.cancel());
        taken.resize_with(replicas as usize, || self.seat(&mesh, &role.name, must_start));
    }

    fn seat(self: &Arc<Self>, mesh: &Arc<Mesh>, role: &Name, must_start: bool) -> Seat {
        let number = *self.last_numbers.lock().entry(role.clone()).and_modify(|last| *last += 1).or_insert(1);
        let seat = (format!("{role}-{number}-{}", self.owner), self.drain.child_token());
        let (supervisor, mesh, role, (name, drain)) = (self.clone(), mesh.clone(), role.clone(), seat.clone());
        self.keepers.spawn(async move {
            if let Err(error) = supervisor.keep(&mesh, &role, &name, drain, must_start).await {
                supervisor.failure.send_replace(Some(format!("{error:#}")));
            }
        });
        seat
    }

    /// Starts new replicas of the roles that have changed, and drains the old ones once `are_ready` says so.
    /// Those of a role that is gone stay for the open jobs, as do programs whose successors cannot serve these.
    pub async fn replace(
        self: &Arc<Self>,
        mesh: &Arc<Mesh>,
        are_ready: impl AsyncFnOnce(&[String]) -> bool,
    ) -> Result<()> {
        Self::check(mesh)?;
        let old = self.mesh.lock().clone();
        // A role's fingerprint does not cover its models and tools.
        let has_changed = |it: &&Role| {
            matches!(it.kind, Kind::Llm(_))
                || old.roles.get(&it.name).is_none_or(|old| old.fingerprint != it.fingerprint)
        };
        let start = |role: &Role| {
            let keeps_scale = old.roles.get(&role.name).is_some_and(|old| old.replicas == role.replicas);
            let scaled = self.roles.lock().get(&role.name).map(Vec::len).filter(|_| keeps_scale);
            let count = if matches!(role.kind, Kind::External) { 0 } else { scaled.unwrap_or(role.replicas as usize) };
            (role.name.clone(), (0..count).map(|_| self.seat(mesh, &role.name, false)).collect())
        };
        let mut spare: Vec<(Name, Vec<Seat>)> = mesh.roles.values().filter(has_changed).map(start).collect();
        let is_ready =
            are_ready(&spare.iter().flat_map(|it| &it.1).map(|(name, _)| name.clone()).collect::<Vec<_>>()).await;
        if is_ready {
            *self.mesh.lock() = mesh.clone();
            spare
                .iter_mut()
                .for_each(|(role, seats)| std::mem::swap(seats, self.roles.lock().entry(role.clone()).or_default()));
            spare.retain(|(role, _)| old.roles.get(role).is_none_or(|old| takes_over(&mesh.roles[role], old)));
        }
        spare.iter().flat_map(|it| &it.1).for_each(|(_, drain)| drain.cancel());
        ensure!(is_ready, "its replicas do not start");
        Ok(())
    }

    pub fn seats(&self) -> Vec<String> {
        self.roles.lock().values().flatten().map(|(seat, _)| seat.clone()).collect()
    }

    /// Resolves when a replica turns out to be unable to start.
    pub async fn failure(&self) -> anyhow::Error {
        let failure = self.failure.subscribe().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        anyhow::Error::msg(failure.unwrap_or_default())
    }

    /// Lets running calls finish, until `impatience` resolves.
    pub async fn stop(&self, impatience: impl Future<Output = ()>) {
        self.drain.cancel();
        self.keepers.close();
        tokio::select! {
            () = self.keepers.wait() => {}
            () = impatience => self.abort.cancel(),
        }
        self.keepers.wait().await;
    }

    fn command(&self, role: &str, seat: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["agent", role]).arg(self.folder.path()).args(["--seat", seat]).envs(self.bus.variables());
        for own in ["TOKEN", "VIEWER_TOKEN", "SIGNING_KEY", "WEBHOOK_URL", "WEBHOOK_SECRET", "METRICS_LISTEN"] {
            command.env_remove(format!("AGENTMESH_{own}"));
        }
        command.env_remove("OTEL_SERVICE_NAME");
        if let Some(state) = self.folder.trial() {
            command.env(MeshFolder::TRIAL_VARIABLE, state).env_remove("AGENTMESH_SCHEMA_REGISTRY");
        }
        // In a group of its own, it gets a terminal's interrupt only from here.
        command.stdin(Stdio::piped()).stdout(Stdio::null()).process_group(0);
        command
    }

    /// With `must_start`, a replica that cannot start stops the mesh. Otherwise it is tried again.
    async fn keep(
        &self,
        mesh: &Mesh,
        role: &str,
        seat: &str,
        drain: CancellationToken,
        mut must_start: bool,
    ) -> Result<()> {
        let (mut backoff, definition) = (Duration::ZERO, serde_json::to_string(&mesh.source)? + "\n");
        while drain.run_until_cancelled(sleep(backoff)).await.is_some() {
            let started = Instant::now();
            let ended = match self.live(self.command(role, seat), &definition, &drain).await {
                Ok(None) => break,
                Ok(Some(status))
                    if must_start
                        && started.elapsed() < SETTLED
                        && status.code() == Some(Exit::Usage.code().into()) =>
                {
                    bail!("stopping, since `{role}` cannot start")
                }
                Err(error) if must_start => return Err(error.context(format!("cannot start a replica of `{role}`"))),
                Ok(Some(status)) => status.to_string(),
                Err(error) => error.to_string(),
            };
            tracing::warn!("a replica of `{role}` ended ({ended}); starting another");
            must_start = false;
            backoff = match started.elapsed() < SETTLED {
                true => (backoff * 2).clamp(Duration::from_millis(50), LONGEST_BACKOFF),
                false => Duration::ZERO,
            };
        }
        Ok(())
    }

    /// One process, from its start to its end. `None` where it was told to end.
    async fn live(
        &self,
        mut command: Command,
        definition: &str,
        drain: &CancellationToken,
    ) -> Result<Option<std::process::ExitStatus>> {
        let mut child = command.spawn()?;
        let mut lifeline = child.stdin.take().context("its input is a pipe")?;
        let serve = async {
            let _ = lifeline.write_all(definition.as_bytes()).await;
            child.wait().await
        };
        if let Some(status) = drain.run_until_cancelled(serve).await {
            return Ok(Some(status?));
        }
        terminate(&child);
        self.abort.run_until_cancelled(child.wait()).await;
        drop(lifeline);
        if timeout(GOODBYE, child.wait()).await.is_err() {
            child.kill().await?;
        }
        Ok(None)
    }
}
