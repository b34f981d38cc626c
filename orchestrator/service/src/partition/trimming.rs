//! Forgetting the jobs that ended long ago, and freeing the bus of what nothing needs.
//!
//! Jobs that are kept, but began before those, are first written again as checkpoints. Then the floor rises.

use super::outlet::Outlet;
use crate::Orchestrator;
use crate::projection::Expiry;
use agentmesh_core::Jobs;
use agentmesh_messages::Partition;
use agentmesh_transport::{Topic, now};
use anyhow::Result;
use std::time::{Duration, Instant};
use tokio::time::sleep;

/// The partition stands still for one checkpoint at a time.
const CHECKPOINT_BYTES: usize = 2 << 20;
/// More than this is written again only to free at least as much, which keeps the work linear.
const CHEAP_BYTES: usize = 8 << 20;

fn period(orchestrator: &Orchestrator) -> Duration {
    Duration::from_millis((orchestrator.mesh().retention / 20).clamp(1000, 60_000) as u64)
}

pub(super) struct Trimming<'a> {
    orchestrator: &'a Orchestrator,
    partition: Partition,
    next_survey: Instant,
    under_way: Option<Expiry>,
}

impl<'a> Trimming<'a> {
    pub fn new(orchestrator: &'a Orchestrator, partition: Partition) -> Self {
        Self { orchestrator, partition, next_survey: Instant::now(), under_way: None }
    }

    pub async fn step(&mut self, outlet: &mut Outlet<'_>, jobs: &mut Jobs) -> Result<()> {
        if self.under_way.is_none() && Instant::now() >= self.next_survey {
            self.under_way = self.survey(outlet).await?;
            self.next_survey = Instant::now() + period(self.orchestrator);
        }
        let (Some(expiry), projection) = (self.under_way, &self.orchestrator.projection) else { return Ok(()) };
        outlet.settle_all(jobs).await?;
        let histories = projection.query(move |store| store.kept_histories(&expiry, CHECKPOINT_BYTES)).await?;
        if !histories.is_empty() {
            let records = outlet.writer.seal_checkpoint(histories, now())?;
            outlet.append(records);
            return Ok(());
        }
        self.under_way.take_if(|_| outlet.writer.raise_floor(expiry.floor));
        outlet.write()?;
        // Others may now take these ids for free, so no submit is judged until they are free here too.
        outlet.settle_all(jobs).await?;
        projection.flush().await
    }

    async fn survey(&self, outlet: &Outlet<'_>) -> Result<Option<Expiry>> {
        let Some(highest) = outlet.writer.highest_floor() else { return Ok(None) };
        let (partition, cutoff) = (self.partition, now() - self.orchestrator.mesh().retention);
        let survey = self.orchestrator.projection.query(move |store| {
            let floor = store.first_batch(partition, 0, cutoff)?.map_or(highest, |(offset, _)| offset.min(highest));
            let expiry = Expiry { partition, floor, cutoff };
            let is_worth = |(freed, kept): (usize, usize)| kept <= CHEAP_BYTES.max(freed / 2);
            Ok(store.weigh(&expiry)?.is_some_and(is_worth).then_some(expiry))
        });
        survey.await
    }
}

/// Runs for as long as the partition is driven here. A failure costs only disk, so it is tried again later.
pub(super) async fn free_the_bus(orchestrator: &Orchestrator, partition: Partition) {
    async fn repeat<F: Future<Output = Result<()>>>(pause: Duration, free: impl Fn(u64) -> F) {
        for round in 0.. {
            if let Err(error) = free(round).await {
                tracing::warn!("cannot delete old records: {error:#}");
            }
            sleep(pause).await;
        }
    }
    let period = period(orchestrator);
    tokio::join!(
        repeat(period, |_| free_logs(orchestrator, partition)),
        repeat(Duration::from_secs(1), |_| free_blobs(orchestrator, partition)),
        repeat(period.max(Duration::from_secs(10)), |round| free_queues(orchestrator, partition == 0 && round > 0)),
    );
}

async fn free_logs(Orchestrator { connection, projection, .. }: &Orchestrator, partition: Partition) -> Result<()> {
    let (bus, last) = (&connection.bus, projection.cursor(partition).last);
    if last.floor > 0 && last.floor > bus.bounds(Topic::Journal, partition).await?.start {
        let oldest = projection.query(move |store| store.first_batch(partition, last.floor, 0)).await?;
        bus.trim(Topic::Inbox, partition, oldest.map_or(last.inbox, |(_, inbox)| inbox)).await?;
        bus.trim(Topic::Journal, partition, last.floor).await?;
    }
    Ok(())
}

/// A blob goes once every request that names it has expired, and every reply that does has been read.
async fn free_blobs(orchestrator: &Orchestrator, partition: Partition) -> Result<()> {
    let bus = &orchestrator.connection.bus;
    let old = bus.bounds(Topic::Blobs, partition).await?;
    sleep(Duration::from_millis(2 * orchestrator.mesh().request_life() as u64)).await;
    if !old.is_empty() {
        let replies_end = bus.bounds(Topic::Inbox, partition).await?.end;
        while orchestrator.projection.cursor(partition).last.inbox < replies_end {
            sleep(Duration::from_millis(100)).await;
        }
        bus.trim(Topic::Blobs, partition, old.end).await?;
    }
    Ok(())
}

async fn free_queues(orchestrator: &Orchestrator, is_our_turn: bool) -> Result<()> {
    let (connection, mesh) = (&orchestrator.connection, orchestrator.mesh());
    if is_our_turn {
        for role in mesh.roles.keys() {
            connection.bus.trim_queue(role, now() - mesh.retention).await?;
        }
    }
    Ok(())
}
