//! Keeping what the mesh learns. Lessons gather in memory, go to their log, and count once they are read back.
//!
//! This is a stored format: see `docs/storage.md` before changing it.

mod feedback;
mod views;

pub use feedback::{Feedback, FeedbackReceipt};
pub use views::{ActionView, DriftView, SchedulerView};

use crate::Orchestrator;
use agentmesh_core::learning::{Lesson, Record, Tally};
use agentmesh_core::{Observation, Observed};
use agentmesh_messages::{Millis, Name, code};
use agentmesh_transport::{Offset, Stored, Topic, now, read_range};
use anyhow::{Result, ensure};
use futures::TryStreamExt;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

const FORMAT: u32 = 1;
/// Counts can wait. The outcome of a choice should reach the next one.
const COUNTS_WAIT: Duration = Duration::from_secs(1);
const OUTCOMES_WAIT: Duration = Duration::from_millis(10);
const LESSONS_IN_A_LINE: usize = 1000;
/// After this many bytes of lessons, the records are written whole, and the log is trimmed.
const SNAPSHOT_AFTER: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Line {
    format: u32,
    role: Name,
    at: Millis,
    #[serde(default)]
    lessons: Vec<Lesson>,
    /// All that the lines below an offset have taught.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    snapshot: Option<(Offset, Arc<Record>)>,
}

#[derive(Default)]
pub(crate) struct Learning {
    known: RwLock<Known>,
    /// Absent until the log has been read.
    read_below: watch::Sender<Option<Offset>>,
    pending: Mutex<foldhash::HashMap<Name, (Tally, Vec<Lesson>)>>,
    has_counts: Notify,
    has_outcomes: Notify,
    /// Held until what was pending has been read back.
    flushing: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct Known {
    records: BTreeMap<Name, Arc<Record>>,
    below: Offset,
    bytes_since_snapshot: usize,
}

impl Learning {
    pub fn record(&self, role: &Name) -> Option<Arc<Record>> {
        self.known.read().records.get(role).cloned()
    }

    pub fn gather(&self, observed: &[Observed]) {
        let mut pending = self.pending.lock();
        let was_empty = pending.is_empty();
        for Observed { at, what, .. } in observed {
            match what {
                Observation::Request { role, context } => pending.entry(role.clone()).or_default().0.request(context),
                Observation::Reply { role, sent_at, ran_micros, confidence, outcome } => {
                    let (tally, _) = pending.entry(role.clone()).or_default();
                    match outcome {
                        Some(Err(mode)) => {
                            tally.failure(mode);
                            // It would have taken longer still, and a learned timeout must be able to grow.
                            if mode == code::TIMEOUT {
                                tally.took((at - sent_at) as f64);
                            }
                        }
                        outcome => {
                            outcome.iter().flatten().for_each(|output| tally.answer(output, confidence.map(f64::from)));
                            tally.took(ran_micros.map_or((at - sent_at) as f64, |it| it as f64 / 1000.0));
                        }
                    }
                }
                Observation::Lesson { role, lesson } => {
                    pending.entry(role.clone()).or_default().1.push(lesson.clone());
                    if matches!(lesson, Lesson::Tried(_)) {
                        self.has_outcomes.notify_one();
                    }
                }
                _ => {}
            }
        }
        if was_empty && !pending.is_empty() {
            self.has_counts.notify_one();
        }
    }

    pub async fn is_loaded(&self) {
        let _ = self.read_below.subscribe().wait_for(Option::is_some).await;
    }
}

/// `None` for a foreign record.
fn read_line(record: &Stored) -> Result<Option<Line>> {
    crate::stored::line(&record.payload, FORMAT, "the lessons have")
}

impl Orchestrator {
    pub(crate) async fn keep_learning(&self) -> Result<()> {
        let writing = async {
            loop {
                self.learning.has_counts.notified().await;
                let _ = timeout(COUNTS_WAIT, self.learning.has_outcomes.notified()).await;
                self.flush_lessons().await?;
                self.snapshot().await;
                sleep(OUTCOMES_WAIT).await;
            }
        };
        tokio::select! {
            ended = self.follow_lessons() => ended,
            ended = writing => ended,
        }
    }

    async fn follow_lessons(&self) -> Result<()> {
        let bus = &*self.connection.bus;
        loop {
            let bounds = bus.bounds(Topic::Lessons, 0).await?;
            let follow = async {
                let all = read_range(bus, Topic::Lessons, 0, bounds.clone()).try_concat().await?;
                self.learn(&all, Some(bounds.end))?;
                let mut reader = bus.read(Topic::Lessons, 0, bounds.end);
                while let Some(records) = reader.try_next().await? {
                    self.learn(&records, None)?;
                }
                anyhow::Ok(())
            };
            let ended = follow.await;
            // Another orchestrator may have trimmed what was to come next.
            if bus.bounds(Topic::Lessons, 0).await?.start <= bounds.start {
                return ended;
            }
        }
    }

    /// With an `end`, these are the whole log, and each role starts from its last snapshot.
    fn learn(&self, records: &[Stored], end: Option<Offset>) -> Result<()> {
        let lines = records.iter().filter_map(|it| read_line(it).map(|line| Some((it, line?))).transpose());
        let (lines, known) = (lines.collect::<Result<Vec<_>>>()?, &mut *self.learning.known.write());
        let snapshots: BTreeMap<_, _> = lines
            .iter()
            .filter_map(|(_, line)| Some((&line.role, line.snapshot.as_ref().filter(|_| end.is_some())?)))
            .collect();
        if end.is_some() {
            known.records = snapshots.iter().map(|(role, (_, record))| (Name::clone(role), record.clone())).collect();
        }
        for (stored, Line { role, at, lessons, snapshot, .. }) in &lines {
            known.bytes_since_snapshot =
                if snapshot.is_some() { 0 } else { known.bytes_since_snapshot + stored.payload.len() };
            if snapshots.get(role).is_none_or(|(below, _)| stored.offset >= *below) {
                Arc::make_mut(known.records.entry(role.clone()).or_default()).learn(lessons, *at, self.mesh().drift);
            }
        }
        known.below = end.or(records.last().map(|it| it.offset + 1)).unwrap_or(known.below);
        self.learning.read_below.send_replace(Some(known.below));
        Ok(())
    }

    /// Returns once the lines are durable, with the offset after them.
    async fn write_lines(&self, lines: Vec<Line>) -> Result<Offset> {
        let append = |line| {
            self.connection.bus.append(Topic::Lessons, 0, serde_json::to_vec(line).expect("a line is JSON").into())
        };
        let receipts: Vec<_> = lines.iter().map(append).collect();
        Ok(futures::future::try_join_all(receipts).await?.pop().map_or(0, |last| last + 1))
    }

    /// Returns once they count here.
    pub(crate) async fn teach(&self, lessons: impl IntoIterator<Item = (Name, Vec<Lesson>)>) -> Result<()> {
        let line = |(role, lessons)| Line { format: FORMAT, role, at: now(), lessons, snapshot: None };
        let lines = lessons.into_iter().map(line).collect();
        let end = self.write_lines(lines).await?;
        let mut read_below = self.learning.read_below.subscribe();
        self.stopping.run_until_cancelled(read_below.wait_for(|below| *below >= Some(end))).await;
        Ok(())
    }

    pub(crate) async fn flush_lessons(&self) -> Result<()> {
        let _turn = self.learning.flushing.lock().await;
        let (pending, mut lines) = (std::mem::take(&mut *self.learning.pending.lock()), Vec::new());
        for (role, (mut tally, lessons)) in pending {
            tally.version = self.mesh().roles.get(&role).and_then(|it| it.contract.schema_version.clone());
            let all: Vec<_> = [Lesson::Calls(tally.into())].into_iter().chain(lessons).collect();
            lines.extend(all.chunks(LESSONS_IN_A_LINE).map(|chunk| (role.clone(), chunk.to_vec())));
        }
        self.teach(lines).await
    }

    /// The owner of the first partition does this for the whole mesh.
    async fn snapshot(&self) {
        if self.learning.known.read().bytes_since_snapshot < SNAPSHOT_AFTER || !self.own_partitions().contains(&0) {
            return;
        }
        let Known { records, below, .. } = self.learning.known.read().clone();
        let line = |(role, record)| Line {
            format: FORMAT,
            role,
            at: now(),
            lessons: Vec::new(),
            snapshot: Some((below, record)),
        };
        self.learning.known.write().bytes_since_snapshot = 0;
        let shorten = async {
            let start = self.connection.bus.bounds(Topic::Lessons, 0).await?.start;
            ensure!(start <= below, "another orchestrator is further");
            self.write_lines(records.into_iter().map(line).collect()).await?;
            anyhow::Ok(self.connection.bus.trim(Topic::Lessons, 0, below).await?)
        };
        // A failure costs only disk.
        let _ = shorten.await.inspect_err(|error| tracing::warn!("cannot shorten the log of lessons: {error:#}"));
    }
}
