//! What clients read and new owners restore from: each job's status and history, in SQLite.
//! It follows from the journal and can be rebuilt.
//!
//! Batches gather in memory and are written in large transactions, off the hot path. A reader sees them all the same.

mod history;
mod listing;
mod search;
mod store;

pub(crate) use history::Expiry;
pub(crate) use listing::{JobFilter, ReviewFilter};
pub(crate) use store::Store;

use agentmesh_core::journal::{Batch, Cursor, Header};
use agentmesh_core::{Cached, Status};
use agentmesh_messages::{JobId, Millis, Name, Partition};
use agentmesh_transport::Offset;
use anyhow::{Context, Result};
use bytes::Bytes;
use history::{BatchId, Reference};
use parking_lot::Mutex;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

const FLUSH_AFTER: Duration = Duration::from_millis(200);
/// Past this, whoever brings more waits for the disk.
const MAX_PENDING_BYTES: usize = 16 << 20;

pub(crate) struct Projection {
    shared: Arc<Shared>,
    has_pending: Notify,
    /// A second connection, so that looking a job up never waits for a write.
    lookup: Mutex<Store>,
}

struct Shared {
    memory: Mutex<Memory>,
    store: Mutex<Store>,
}

struct Memory {
    cursors: Vec<Cursor>,
    /// For each partition, the jobs that have not ended.
    open_jobs: Vec<i64>,
    pending: Changes,
    /// On their way to the disk.
    writing: Arc<Changes>,
}

#[derive(Default)]
struct Changes {
    has_moved: bool,
    cleared: Vec<Partition>,
    batches: Vec<(BatchId, Header, Bytes)>,
    bytes: usize,
    jobs: indexmap::IndexMap<JobId, Change, foldhash::fast::RandomState>,
    /// The statuses with a subject and a review.
    escalated: Vec<Arc<Status>>,
    /// Each goes with its batch.
    cached: foldhash::HashMap<Name, (BatchId, Cached)>,
}

#[derive(Default)]
struct Change {
    /// The history starts in this batch, in place of any that is stored, and with this line.
    first: Option<(BatchId, Bytes)>,
    status: Option<Arc<Status>>,
    ended_at: Option<Millis>,
    history: Vec<u8>,
}

impl Projection {
    /// `identity` names the bus.
    pub fn open(path: &Path, identity: &str, partitions: Partition) -> Result<Self> {
        let open = || anyhow::Ok((Store::open(path, identity)?, Store::connect(path)?));
        let ((store, mut cursors), lookup) = open().with_context(|| format!("cannot open {}", path.display()))?;
        cursors.resize(partitions.into(), Cursor::default());
        let open_jobs = vec![0; cursors.len()];
        let memory = Memory { cursors, open_jobs, pending: Changes::default(), writing: Arc::default() };
        let shared = Shared { memory: Mutex::new(memory), store: Mutex::new(store) };
        Ok(Self { shared: Arc::new(shared), has_pending: Notify::new(), lookup: Mutex::new(lookup) })
    }

    /// Just after the last batch that has been added.
    pub fn cursor(&self, partition: Partition) -> Cursor {
        self.shared.memory.lock().cursors[usize::from(partition)].clone()
    }

    pub fn add(&self, partition: Partition, batch: &Batch, after: &Cursor) {
        let Memory { cursors, open_jobs, pending, .. } = &mut *self.shared.memory.lock();
        cursors[usize::from(partition)] = after.clone();
        if !std::mem::replace(&mut pending.has_moved, true) {
            self.has_pending.notify_one();
        }
        if batch.lines.is_empty() {
            return;
        }
        let id = history::batch_id(partition, batch.offset);
        for line in &batch.lines {
            for cached in &line.cached {
                if pending.cached.get(&cached.key).is_none_or(|(_, known)| known.at <= cached.at) {
                    pending.cached.insert(cached.key.clone(), (id, cached.clone()));
                }
            }
            let change = pending.jobs.entry(line.job.clone()).or_default();
            if line.is_first {
                *change = Change {
                    first: Some((id, batch.entries.slice(line.bytes.clone()))),
                    history: Vec::with_capacity(64),
                    ..Change::default()
                };
            }
            change.history.extend(Reference::new(id, &line.bytes).to_bytes());
            let ends = line.status.as_ref().is_some_and(|status| status.state.has_ended());
            if let Some(status) = &line.status {
                (change.status, change.ended_at) = (Some(status.clone()), ends.then_some(line.at));
                pending
                    .escalated
                    .extend((status.subject.is_some() && !status.reviews.is_empty()).then(|| status.clone()));
            }
            if !batch.header.checkpoint {
                open_jobs[usize::from(partition)] += i64::from(line.is_first) - i64::from(ends);
            }
        }
        pending.bytes += batch.entries.len();
        pending.batches.push((id, batch.header, batch.entries.clone()));
    }

    /// Forgets a partition, which will be read again from `start`.
    pub async fn clear(&self, partition: Partition, start: Offset) -> Result<()> {
        self.flush().await?;
        {
            let Memory { cursors, pending, .. } = &mut *self.shared.memory.lock();
            cursors[usize::from(partition)] = Cursor::at(start);
            pending.cleared.push(partition);
            pending.has_moved = true;
        }
        self.has_pending.notify_one();
        self.flush().await
    }

    /// Nothing may be added to the partition meanwhile.
    pub async fn count_open_jobs(&self, partition: Partition) -> Result<()> {
        let count = self.query(move |store| store.count_open(partition)).await?;
        self.shared.memory.lock().open_jobs[usize::from(partition)] = count;
        Ok(())
    }

    pub fn open_jobs(&self) -> i64 {
        self.shared.memory.lock().open_jobs.iter().sum()
    }

    /// Waits while too much is pending.
    pub async fn keep_up(&self) -> Result<()> {
        if self.shared.memory.lock().pending.bytes > MAX_PENDING_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn keep_flushing(&self) -> Result<()> {
        loop {
            self.has_pending.notified().await;
            tokio::time::sleep(FLUSH_AFTER).await;
            self.flush().await?;
        }
    }

    pub async fn flush(&self) -> Result<()> {
        self.query(|_| Ok(())).await
    }

    /// Runs `read` on everything that has been added.
    pub async fn query<T: Send + 'static>(&self, read: impl FnOnce(&Store) -> Result<T> + Send + 'static) -> Result<T> {
        let shared = self.shared.clone();
        tokio::task::spawn_blocking(move || {
            let mut store = shared.store.lock();
            shared.write_pending(&mut store).context("cannot write the projection")?;
            read(&store)
        })
        .await?
    }

    /// Unlike a query, this forces no write. It takes microseconds, less than handing it to a thread.
    pub fn status(&self, job: &JobId) -> Result<Option<Arc<Status>>> {
        let in_memory = {
            let Memory { pending, writing, .. } = &*self.shared.memory.lock();
            [pending, writing].iter().find_map(|changes| changes.jobs.get(job)?.status.clone())
        };
        if in_memory.is_some() { Ok(in_memory) } else { self.lookup.lock().status(job) }
    }

    pub fn cached(&self, key: &Name) -> Result<Option<Cached>> {
        let in_memory = {
            let Memory { pending, writing, .. } = &*self.shared.memory.lock();
            [pending, writing].iter().find_map(|changes| Some(changes.cached.get(key)?.1.clone()))
        };
        if in_memory.is_some() { Ok(in_memory) } else { self.lookup.lock().cached(key) }
    }
}

impl Shared {
    fn write_pending(&self, store: &mut Store) -> Result<()> {
        let (changes, cursors) = {
            let memory = &mut *self.memory.lock();
            store.ensure_whole()?;
            memory.writing = Arc::new(std::mem::take(&mut memory.pending));
            (memory.writing.clone(), memory.cursors.clone())
        };
        if changes.has_moved {
            store.write(&changes, &cursors)?;
        }
        self.memory.lock().writing = Arc::default();
        Ok(())
    }
}
