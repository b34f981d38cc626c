//! A replica at work: it takes as many requests as it has slots, announces itself, and leaves in order.

use crate::call::{Unacked, Work, Worker};
use crate::link::Link;
use crate::probe::Probe;
use crate::replica::Joined;
use crate::{Agent, Peers, Replica};
use agentmesh_definition::fingerprint;
use agentmesh_messages::{Body, Control, Heartbeat, Json, Message, MessageId, RecentIds, ReplicaId};
use agentmesh_transport::{
    BusAddress, BusError, Connection, Delivery, Destination, Intake, IntakeEvent, Lane, Reader, Receipt, Stored, Topic,
    Wire, random, telemetry,
};
use anyhow::{Result, anyhow};
use futures::future::{BoxFuture, Fuse, FusedFuture, FutureExt};
use futures::{StreamExt, TryStreamExt};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, timeout};

use tokio_util::task::TaskTracker;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// What an assignment brings again, from a replica that may have died of it, comes within this time.
const SUSPICION: Duration = Duration::from_secs(1);

pub(crate) struct Serving<'a, A> {
    replica: &'a Replica,
    worker: Arc<Worker<A>>,
    declaration: Json,
    probe: Probe,
    intake: Intake,
    withdrawals: Reader,
    presence: Reader,
    /// Each gives the id of the request that it ran, if it ran one.
    calls: JoinSet<Result<Option<MessageId>, BusError>>,
    /// Dropping a sender aborts its call.
    running: foldhash::HashMap<MessageId, oneshot::Sender<()>>,
    unacked: TaskTracker,
    taken: RecentIds,
    withdrawn: RecentIds,
    assigned_at: Instant,
    taken_since_assigned: u32,
    completed: i64,
    is_ready: bool,
}

impl<'a, A: Agent> Serving<'a, A> {
    pub async fn new(
        replica: &'a Replica,
        agent: A,
        probe: Probe,
        Joined { connection, withdrawn, withdrawals }: Joined,
    ) -> Result<Self> {
        let intake = connection.bus.receive(&replica.role, &replica.seat)?;
        intake.control.grant(replica.role().concurrency);
        let id = ReplicaId::new(&replica.seat, random() as u32);
        let presence = follow_peers(&connection, agent.watches_peers()).await?;
        let worker = Worker {
            maker: fingerprint(&(&replica.role().contract.schema_version, agent.version())),
            agent,
            peers: Arc::new(Peers::new(id.clone())),
            id,
            mesh: replica.mesh.clone(),
            role: replica.role.clone(),
            link: Link::new(connection),
            draining: Arc::default(),
            company: Default::default(),
        };
        let mut serving = Self {
            replica,
            worker: Arc::new(worker),
            declaration: replica.role().declaration(),
            probe,
            intake,
            withdrawals,
            presence,
            calls: JoinSet::new(),
            running: Default::default(),
            unacked: TaskTracker::new(),
            taken: RecentIds::new(50_000),
            withdrawn: RecentIds::new(400_000),
            assigned_at: Instant::now(),
            taken_since_assigned: 0,
            completed: 0,
            is_ready: false,
        };
        serving.withdraw(withdrawn).await;
        Ok(serving)
    }

    pub async fn run(&mut self, mut drain: impl FusedFuture<Output = ()> + Unpin) -> Result<()> {
        let mut heartbeats = interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut reconnecting: Fuse<BoxFuture<'a, Result<Joined>>> = Fuse::terminated();
        let mut leaving: Fuse<BoxFuture<'a, ()>> = Fuse::terminated();
        while !drain.is_terminated() || !self.calls.is_empty() {
            tokio::select! {
                biased;
                _ = heartbeats.tick() => drop(self.announce(false)),
                () = &mut drain, if !drain.is_terminated() => leaving = self.stop_intake().fuse(),
                () = &mut leaving, if !leaving.is_terminated() => {}
                Some(first) = self.calls.join_next() => {
                    let mut freed = 0;
                    for ended in [first].into_iter().chain(std::iter::from_fn(|| self.calls.try_join_next())) {
                        self.completed += i64::from(ended??.is_some_and(|id| self.running.remove(&id).is_some()));
                        freed += 1;
                    }
                    if !drain.is_terminated() {
                        self.intake.control.grant(freed);
                    }
                }
                joined = &mut reconnecting, if !reconnecting.is_terminated() => match joined {
                    Ok(joined) => self.resume(joined).await?,
                    Err(error) => {
                        tracing::warn!("cannot rejoin the bus yet: {error:#}");
                        reconnecting = self.reconnect(Duration::from_secs(1)).fuse();
                    }
                },
                records = self.withdrawals.try_next() => match records {
                    Ok(Some(records)) => self.withdraw(records).await,
                    Err(error) if !self.is_embedded() => return Err(error.into()),
                    _ => self.withdrawals = futures::stream::pending().boxed(),
                },
                records = self.presence.try_next() => match records {
                    Ok(Some(records)) => self.hear_peers(records).await,
                    _ => self.presence = futures::stream::pending().boxed(),
                },
                event = self.intake.events.recv(), if reconnecting.is_terminated() && !self.has_left() => match event {
                    Some(IntakeEvent::Assigned) => {
                        (self.assigned_at, self.taken_since_assigned) = (Instant::now(), 0);
                        self.is_ready = !drain.is_terminated();
                        self.announce(false);
                    }
                    Some(IntakeEvent::Delivery(delivery)) if !drain.is_terminated() => self.take(delivery).await,
                    Some(IntakeEvent::Delivery(_)) => {}
                    None if self.is_embedded() => reconnecting = self.reconnect(Duration::ZERO).fuse(),
                    None => return Err(anyhow!("the queue of `{}` is lost", self.replica.role)),
                },
            }
        }
        if !leaving.is_terminated() {
            leaving.await;
        }
        Ok(())
    }

    fn is_embedded(&self) -> bool {
        self.replica.bus.bus == BusAddress::Embedded
    }

    /// On Kafka the events end because the replica has left its group; on the embedded bus, because the host has gone.
    fn has_left(&self) -> bool {
        self.worker.draining.is_cancelled() && !self.is_embedded()
    }

    async fn take(&mut self, Delivery { tag, payload }: Delivery) {
        let connection = self.worker.link.current();
        let mut unacked = Some(Unacked { intake: self.intake.control.clone(), tag, _counted: self.unacked.token() });
        let reason = match connection.codec.decode(&payload).await {
            Ok(Wire::Message(message)) if message.partition >= connection.bus.partitions() => {
                "it names no partition of the inbox".to_owned()
            }
            Ok(Wire::Message(message)) => return self.start(message, unacked),
            Ok(Wire::Control(_)) => "it is a control record, and no request".to_owned(),
            Err(error) => error.to_string(),
        };
        let source = Destination::Queue(self.replica.role.clone(), Lane::Normal, 0);
        self.calls.spawn(async move {
            connection.bury(source, tag, &payload, &reason).await?;
            Unacked::ack(&mut unacked);
            Ok(None)
        });
    }

    fn start(&mut self, message: Message, mut unacked: Option<Unacked>) {
        let (id, worker) = (message.message_id, self.worker.clone());
        if self.running.contains_key(&id) {
            // The orchestrator has given this replica up too early.
            self.calls.spawn(async move { worker.confirm(&message, &mut unacked, false).await.map(|()| None) });
            return;
        }
        let (work, intake) = (Work::of(&message), self.intake.control.clone());
        // An ack asks for nothing.
        let is_needless = !matches!(message.body, Body::Request(_))
            || self.withdrawn.contains(&id)
            || intake.was_shared(work.answered)
            || intake.was_shared(work.confirmed);
        if is_needless || !self.taken.insert(id) {
            Unacked::ack(&mut unacked);
            return intake.grant(1);
        }
        self.taken_since_assigned = self.taken_since_assigned.saturating_add(1);
        let is_suspect =
            self.taken_since_assigned <= self.replica.role().concurrency || self.assigned_at.elapsed() < SUSPICION;
        let (wanted, withdrawn) = oneshot::channel();
        self.running.insert(id, wanted);
        self.calls.spawn(telemetry::JOB.scope((message.job.clone(), message.trace_context), async move {
            tokio::select! {
                biased;
                _ = withdrawn => tracing::info!(step = %message.step, "giving up a call that is no longer wanted"),
                served = worker.serve(&message, &mut unacked, is_suspect) => served?,
            }
            intake.share(work.answered);
            Unacked::ack(&mut unacked);
            Ok(Some(id))
        }));
    }

    async fn withdraw(&mut self, records: Vec<Stored>) {
        let connection = self.worker.link.current();
        for record in records {
            if let Ok(Wire::Control(Control::Withdrawal(it))) = connection.codec.decode(&record.payload).await {
                for request in it.requests {
                    self.withdrawn.insert(request);
                    self.running.remove(&request);
                }
            }
        }
    }

    async fn hear_peers(&mut self, records: Vec<Stored>) {
        let connection = self.worker.link.current();
        for record in records {
            if let Ok(Wire::Control(Control::Heartbeat(heartbeat))) = connection.codec.decode(&record.payload).await {
                self.worker.peers.hear(heartbeat);
            }
        }
    }

    fn reconnect(&self, after: Duration) -> BoxFuture<'a, Result<Joined>> {
        let replica = self.replica;
        tokio::time::sleep(after).then(move |()| replica.connect()).boxed()
    }

    async fn resume(&mut self, Joined { connection, withdrawn, withdrawals }: Joined) -> Result<()> {
        (self.intake, self.withdrawals) =
            (connection.bus.receive(&self.replica.role, &self.replica.seat)?, withdrawals);
        if !self.worker.draining.is_cancelled() {
            self.intake.control.grant(self.replica.role().concurrency.saturating_sub(self.calls.len() as u32));
        }
        self.presence = follow_peers(&connection, self.worker.agent.watches_peers()).await?;
        self.worker.link.replace(connection);
        self.withdraw(withdrawn).await;
        Ok(())
    }

    /// Running calls confirm at once, and then the rest of the queue goes to the other replicas.
    fn stop_intake(&mut self) -> BoxFuture<'a, ()> {
        self.is_ready = false;
        self.worker.draining.cancel();
        self.unacked.close();
        let (unacked, intake) = (self.unacked.clone(), self.intake.control.clone());
        Box::pin(async move {
            unacked.wait().await;
            intake.close().await;
        })
    }

    fn announce(&self, leaving: bool) -> Receipt {
        let heartbeat = Heartbeat {
            replica: self.worker.id.clone(),
            role: self.replica.role.clone(),
            pid: std::process::id(),
            slots: self.replica.role().concurrency,
            running: self.calls.len() as u32,
            completed: self.completed,
            ready: self.is_ready && !leaving,
            leaving,
            declaration: self.declaration.clone(),
            maker: Some(self.worker.maker.clone()),
        };
        self.probe.show(&heartbeat);
        self.worker.link.current().post(Destination::Log(Topic::Presence, 0), Control::Heartbeat(heartbeat))
    }

    pub async fn leave(mut self) {
        self.worker.draining.cancel();
        self.calls.shutdown().await;
        let (announced, connection) = (self.announce(true), self.worker.link.current());
        let goodbye = async {
            let _ = tokio::join!(announced, self.intake.control.close());
            connection.bus.close().await;
        };
        let _ = tokio::join!(timeout(Duration::from_secs(3), goodbye), telemetry::flush());
    }
}

async fn follow_peers(connection: &Connection, is_wanted: bool) -> Result<Reader> {
    /// About a second of a large mesh's heartbeats.
    const BACKLOG: u64 = 100;
    if !is_wanted {
        return Ok(futures::stream::pending().boxed());
    }
    let bounds = connection.bus.bounds(Topic::Presence, 0).await?;
    Ok(connection.bus.read(Topic::Presence, 0, bounds.end.saturating_sub(BACKLOG).max(bounds.start)))
}
