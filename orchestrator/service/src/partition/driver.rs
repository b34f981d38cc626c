//! The loop of a partition's owner: read the inbox, decide, journal, and watch the deadlines.

use super::outlet::Outlet;
use super::restore::Restored;
use super::trimming::{Trimming, free_the_bus};
use crate::Orchestrator;
use crate::roster::View;
use agentmesh_core::{Context, Input, Job, Jobs, Unsent};
use agentmesh_messages::{Body, Cancel, Control, JobId, Json, Load, Message, Millis, Partition, Revise, Submit, Tick};
use agentmesh_transport::{BusError, Destination, Offset, Stored, Topic, Undecodable, Wire, now, random, telemetry};
use anyhow::{Context as _, Result};
use futures::TryStreamExt;
use std::time::{Duration, Instant};
use tokio::time::{MissedTickBehavior, interval, sleep};

const SWEEP: Duration = Duration::from_millis(100);
const CENSUS: Duration = Duration::from_secs(1);
/// A tick or a request that takes longer has met an outage, in which replies could not arrive either.
const OUTAGE: Millis = 1000;
/// Of time in which the bus is heard: one queue without a leader must not hold up a whole partition.
const LONGEST_CLOSE: Duration = Duration::from_secs(20);
const UNSIGNED: &str = "it is not signed with this orchestrator's AGENTMESH_SIGNING_KEY";

pub(super) struct Driver<'a> {
    orchestrator: &'a Orchestrator,
    partition: Partition,
    jobs: Jobs,
    outlet: Outlet<'a>,
    trimming: Trimming<'a>,
    unsent: Option<(Unsent, Offset)>,
    /// The jobs that the tick on its way is for.
    due: Vec<JobId>,
    counted_at: Option<Instant>,
    world: World,
}

/// The makings of a decision's context.
struct World {
    now: Millis,
    resumed_at: Millis,
    random: fastrand::Rng,
    burst: u16,
}

impl World {
    fn with<T>(&mut self, orchestrator: &Orchestrator, act: impl FnOnce(&mut Context<'_>) -> T) -> T {
        let (now, resumed_at) =
            (self.now, self.resumed_at.max(orchestrator.pulse.resumed_at(self.now).unwrap_or(self.now)));
        let fleet = &mut View { orchestrator, now, resumed_at, burst: self.burst };
        act(&mut Context { now, resumed_at, is_tracing: telemetry::is_exporting(), random: &mut self.random, fleet })
    }
}

impl<'a> Driver<'a> {
    pub fn new(
        orchestrator: &'a Orchestrator,
        partition: Partition,
        Restored { jobs, writer, unsent }: Restored,
    ) -> Self {
        Self {
            orchestrator,
            partition,
            jobs,
            outlet: Outlet::new(orchestrator, partition, writer),
            trimming: Trimming::new(orchestrator, partition),
            unsent: Some(unsent),
            due: Vec::new(),
            counted_at: None,
            world: World { now: now(), resumed_at: now(), random: fastrand::Rng::with_seed(random() as u64), burst: 0 },
        }
    }

    pub async fn run(mut self, must_leave: impl Future<Output = ()>) -> Result<()> {
        let freeing = free_the_bus(self.orchestrator, self.partition);
        tokio::select! {
            failed = self.work() => failed?,
            () = must_leave => {}
            () = freeing => {}
        }
        // An outage takes the partition away while its requests wait in the producer. Unless they are seen out and
        // marked so, the next claim sends each again.
        let Orchestrator { stopping, pulse, .. } = self.orchestrator;
        let out_of_time = async {
            let mut waited = Duration::ZERO;
            while waited < LONGEST_CLOSE && !stopping.is_cancelled() {
                stopping.run_until_cancelled(sleep(SWEEP)).await;
                waited += SWEEP * u32::from(pulse.resumed_at(now()).is_some());
            }
            sleep(Duration::from_secs(2)).await;
        };
        tokio::select! {
            closed = self.outlet.close(&mut self.jobs) => closed,
            () = out_of_time => Ok(()),
        }
    }

    /// It can be cancelled: no wait lies between applying a record and noting that it is consumed.
    async fn work(&mut self) -> Result<()> {
        let mut reader =
            self.orchestrator.connection.bus.read(Topic::Inbox, self.partition, self.outlet.writer.header().inbox);
        let mut sweeps = interval(SWEEP);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Some((unsent, _)) = self.unsent.take_if(|(_, end)| self.outlet.writer.header().inbox >= *end) {
                // What the inbox has just caused goes out by itself, and must count before anything rests on it.
                self.outlet.settle_all(&mut self.jobs).await?;
                self.outlet.send_again(unsent.release(&self.jobs));
            }
            let has_room = self.outlet.has_room();
            tokio::select! {
                biased;
                settled = self.outlet.settle_next(&mut self.jobs) => settled?,
                _ = sweeps.tick() => self.sweep().await?,
                records = reader.try_next(), if has_room => match records {
                    Ok(records) => self.consume(records.context("the inbox has closed")?).await?,
                    Err(error) => return self.explain(error).await,
                },
            }
        }
    }

    /// A later owner may have trimmed the inbox, which one more record finds out.
    async fn explain(&mut self, error: BusError) -> Result<()> {
        self.outlet.write()?;
        self.outlet.settle_all(&mut self.jobs).await?;
        Err(error.into())
    }

    async fn consume(&mut self, records: Vec<Stored>) -> Result<()> {
        (self.world.now, self.world.burst) = (now(), self.world.burst.wrapping_add(1));
        for Stored { offset, payload } in records {
            if self.outlet.writer.is_full() {
                self.outlet.write()?;
            }
            if let Err(error) = self.take(&payload).await {
                let (Undecodable(reason), source) = (error.downcast()?, Destination::Log(Topic::Inbox, self.partition));
                self.orchestrator.metrics.dead_letters.inc();
                Box::pin(self.orchestrator.connection.bury(source, offset, &payload, &reason)).await?;
            }
            self.outlet.writer.consumed(offset + 1);
        }
        self.outlet.write()
    }

    async fn take(&mut self, payload: &[u8]) -> Result<()> {
        let connection = &self.orchestrator.connection;
        let mut wire = connection.codec.decode(payload).await?;
        if !matches!(&wire, Wire::Message(message) if self.jobs.get(&message.job).is_none()) {
            connection.load_blobs(self.partition, &mut wire).await?;
        }
        match wire {
            Wire::Message(message) => self.on_message(&message),
            Wire::Control(Control::Submit(submit)) => self.on_submit(submit).await,
            Wire::Control(Control::Cancel(cancel)) => self.on_cancel(&cancel),
            Wire::Control(Control::Revise(revise)) => self.on_revise(&revise),
            Wire::Control(Control::Tick(tick)) => self.on_tick(&tick),
            Wire::Control(_) => refuse("it is a control record for another topic"),
        }
    }

    async fn on_submit(&mut self, submit: Submit) -> Result<()> {
        let Some(mesh) = self.orchestrator.connection.catalog.definition(&submit.definition).await? else {
            return refuse(format!("the catalog has no definition {}", submit.definition));
        };
        let checks = [
            (!self.orchestrator.signer.verifies_seed(&submit)).then(|| UNSIGNED.to_owned()),
            mesh.workflow(Some(&submit.workflow)).err().filter(|_| submit.seed.is_none()),
            submit.job.as_str().parse::<JobId>().err(),
            submit.input.check_limits().err().map(|why| format!("its input {why}")),
        ];
        if let Some(why) = checks.into_iter().flatten().next() {
            return refuse(why);
        }
        let is_stored = self.orchestrator.projection.status(&submit.job)?.is_some();
        let decided = self.world.with(self.orchestrator, |context| self.jobs.submit(submit, is_stored, mesh, context));
        decided.into_iter().for_each(|decided| self.outlet.writer.add(decided));
        Ok(())
    }

    fn on_message(&mut self, message: &Message) -> Result<()> {
        if matches!(message.body, Body::Decision(_)) && !self.orchestrator.signer.verifies(message) {
            return refuse(UNSIGNED);
        }
        self.orchestrator.roster.observe(message, self.world.now);

        self.apply(&message.job, Input::Message(message));
        Ok(())
    }

    fn on_cancel(&mut self, cancel: &Cancel) -> Result<()> {
        if !self.orchestrator.signer.verifies_cancel(cancel) {
            return refuse(UNSIGNED);
        }
        // The trace tells the job from a later one with the same id.
        if self.jobs.get(&cancel.job).map(Job::trace) == Some(cancel.trace_context) {
            self.apply(&cancel.job, Input::Cancel);
        }
        Ok(())
    }

    fn on_revise(&mut self, revise: &Revise) -> Result<()> {
        if !self.orchestrator.signer.verifies_revision(revise) {
            return refuse(UNSIGNED);
        }
        if self.jobs.get(&revise.job).map(Job::trace) == Some(revise.trace_context) {
            self.apply(&revise.job, Input::Revise(revise));
        }
        Ok(())
    }

    fn on_tick(&mut self, tick: &Tick) -> Result<()> {
        if tick.claim != self.outlet.writer.header().claim {
            return Ok(());
        }
        if self.world.now - tick.at > OUTAGE {
            self.world.resumed_at = self.world.now;
        }
        // Deadlines are judged as of the tick: only the replies before it have been applied.
        let now = std::mem::replace(&mut self.world.now, tick.at);
        for job in std::mem::take(&mut self.due) {
            if self.outlet.writer.is_full() {
                self.outlet.write()?;
            }
            self.apply(&job, Input::Tick);
        }
        self.world.now = now;
        Ok(())
    }

    fn apply(&mut self, id: &JobId, input: Input<'_>) {
        match self.world.with(self.orchestrator, |context| self.jobs.apply(id, input, context)) {
            Ok(decided) => decided.into_iter().for_each(|decided| self.outlet.writer.add(decided)),
            Err(refusal) => tracing::info!(job = %id, "{refusal}"),
        }
    }

    /// What other tasks and other orchestrators need from the partition's owner.
    fn report(&mut self) -> Result<()> {
        let delivered = self.orchestrator.notices.take_delivered(self.partition);
        delivered.iter().for_each(|review| self.apply(&review.job, Input::Notified(&review.review)));
        if !delivered.is_empty() {
            self.outlet.write()?;
        }
        if self.counted_at.is_none_or(|at| at.elapsed() >= CENSUS) {
            self.counted_at = Some(Instant::now());
            let load = Load { partition: self.partition, census: Json::of(&self.jobs.census()) };
            self.orchestrator.connection.post(Destination::Log(Topic::Presence, 0), Control::Load(load));
        }
        Ok(())
    }

    /// A deadline is acted on only when a tick has come back through the inbox, behind every earlier reply.
    async fn sweep(&mut self) -> Result<()> {
        self.outlet.write_mark()?;
        self.orchestrator.projection.keep_up().await?;
        if self.unsent.is_some() {
            return Ok(());
        }
        self.trimming.step(&mut self.outlet, &mut self.jobs).await?;
        self.world.now = now();
        self.report()?;
        if self.outlet.send_delay().as_millis() as Millis > OUTAGE {
            self.world.resumed_at = self.world.now;
        }
        if !self.due.is_empty() || self.orchestrator.pulse.resumed_at(self.world.now).is_none() {
            return Ok(());
        }
        self.due = self.world.with(self.orchestrator, |context| self.jobs.due(context));
        if !self.due.is_empty() {
            let tick = Tick { claim: self.outlet.writer.header().claim, at: self.world.now };
            self.orchestrator.connection.post(Destination::Log(Topic::Inbox, self.partition), Control::Tick(tick));
        }
        Ok(())
    }
}

/// Makes a dead letter of the record.
fn refuse(reason: impl Into<String>) -> Result<()> {
    Err(Undecodable(reason.into()).into())
}
