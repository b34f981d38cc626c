//! What both buses do. `tests/` holds them to it with one conformance suite.

use agentmesh_messages::{JobId, Millis, Name, Partition, TraceContext};
use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::{fmt, ops::Range};
use tokio::sync::{mpsc, oneshot, watch};

pub type Offset = u64;

/// With its key and headers, a record of this size fits a broker with default limits.
pub const MAX_RECORD_BYTES: usize = 990_000;

/// The logs of a mesh. The numbers are stored by the embedded bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Topic {
    /// Submits, replies, decisions and ticks, for the orchestrator.
    Inbox = 0,
    Journal = 1,
    /// Schemas and definitions.
    Catalog = 2,
    /// Heartbeats. Only the latest matter.
    Presence = 3,
    /// A copy of each `escalate_to_human`, for whoever wants to follow them.
    Escalations = 4,
    /// The chunks of values that are too large for their message.
    Blobs = 5,
    /// Requests that replicas should skip or abort.
    Withdrawals = 6,
    DeadLetters = 7,
    /// Subjects that are flagged for attention, and cleared.
    Flags = 8,
    /// What models are writing just now.
    Drafts = 9,
    /// What the mesh has learned of its roles.
    Lessons = 10,
}

impl Topic {
    pub const ALL: [Self; 11] = [
        Self::Inbox,
        Self::Journal,
        Self::Catalog,
        Self::Presence,
        Self::Escalations,
        Self::Blobs,
        Self::Withdrawals,
        Self::DeadLetters,
        Self::Flags,
        Self::Drafts,
        Self::Lessons,
    ];

    /// Whether losing a record would lose work.
    pub fn is_durable(self) -> bool {
        !matches!(self, Self::Presence | Self::Escalations | Self::Withdrawals | Self::Drafts)
    }
}

/// A role's two queues. Negotiations have deadlines, so they overtake the backlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Lane {
    Urgent = 0,
    Normal = 1,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub payload: Bytes,
    /// On Kafka, the record's key and its `traceparent` header.
    pub about: Option<(JobId, TraceContext)>,
}

impl<T: Into<Bytes>> From<T> for Record {
    fn from(payload: T) -> Self {
        Self { payload: payload.into(), about: None }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stored {
    pub offset: Offset,
    pub payload: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BusError(pub(crate) String);

impl BusError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        Self(message.to_string())
    }

    pub(crate) fn closed() -> Self {
        Self::new("the bus has closed")
    }
}

impl fmt::Display for BusError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BusError {}

pub(crate) type Promise = oneshot::Sender<Result<Offset, BusError>>;

/// Resolves once the bus holds a record. Dropping it does not withdraw the record.
pub struct Receipt(oneshot::Receiver<Result<Offset, BusError>>);

impl Receipt {
    pub(crate) fn pending() -> (Promise, Self) {
        let (promise, receiver) = oneshot::channel();
        (promise, Self(receiver))
    }

    pub(crate) fn ready(result: Result<Offset, BusError>) -> Self {
        let (promise, receipt) = Self::pending();
        let _ = promise.send(result);
        receipt
    }

    /// The outcome of a task that appends.
    pub(crate) fn of_task(task: impl Future<Output = Result<Offset, BusError>> + Send + 'static) -> Self {
        let (promise, receipt) = Self::pending();
        tokio::spawn(async { promise.send(task.await) });
        receipt
    }

    /// The refusal of a record that is too large for either bus.
    pub(crate) fn if_too_large(payload: &[u8]) -> Option<Self> {
        let refusal =
            || BusError(format!("a record of {} bytes is over the limit of {MAX_RECORD_BYTES}", payload.len()));
        (payload.len() > MAX_RECORD_BYTES).then(|| Self::ready(Err(refusal())))
    }
}

impl Future for Receipt {
    type Output = Result<Offset, BusError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.0).poll(context).map(|sent| sent.unwrap_or_else(|_| Err(BusError::closed())))
    }
}

/// Whatever has arrived, in order, a batch at a time. It waits at the end of the log.
pub type Reader = BoxStream<'static, Result<Vec<Stored>, BusError>>;

/// Ordered, partitioned logs. Only the inbox, the journal and the blobs have more than one partition.
#[async_trait]
pub trait Log: Send + Sync {
    fn partitions(&self) -> Partition;

    /// Appends keep the order of the calls.
    fn append(&self, topic: Topic, partition: Partition, record: Record) -> Receipt;

    /// Appends a journal record that makes the inbox below `consumed` needless, which lets a bus drop it.
    fn append_journal(&self, partition: Partition, record: Record, _consumed: Offset) -> Receipt {
        self.append(Topic::Journal, partition, record)
    }

    fn read(&self, topic: Topic, partition: Partition, from: Offset) -> Reader;

    /// The offsets that can be read. It waits out an outage.
    async fn bounds(&self, topic: Topic, partition: Partition) -> Result<Range<Offset>, BusError>;

    /// Drops the records below an offset.
    async fn trim(&self, topic: Topic, partition: Partition, below: Offset) -> Result<(), BusError>;

    /// Joins the orchestrators, who share the partitions. This gives liveness only; the journal does the fencing.
    ///
    /// A process that comes back under the same `seat` has its share again at once.
    fn assignment(&self, seat: &str) -> Result<watch::Receiver<BTreeSet<Partition>>, BusError>;
}

/// The records in `range`, which must exist.
pub fn read_range(log: &dyn Log, topic: Topic, partition: Partition, range: Range<Offset>) -> Reader {
    let reader = (!range.is_empty()).then(|| log.read(topic, partition, range.start));
    let next = move |reader: Option<Reader>| async move {
        let Some(mut reader) = reader else { return Ok(None) };
        let mut batch = reader.try_next().await?.ok_or_else(BusError::closed)?;
        let is_last = batch.last().is_some_and(|last| last.offset + 1 >= range.end);
        batch.retain(|record| record.offset < range.end);
        Ok(Some((batch, (!is_last).then_some(reader))))
    };
    futures::stream::try_unfold(reader, next).boxed()
}

/// Every record that the log holds now.
pub async fn read_all(log: &dyn Log, topic: Topic) -> Result<Vec<Stored>, BusError> {
    read_range(log, topic, 0, log.bounds(topic, 0).await?).try_concat().await
}

/// One queue a role, shared by its replicas, with delivery at least once.
#[async_trait]
pub trait WorkQueue: Send + Sync {
    /// Records with the same shard reach the same replica, as long as the replicas stay the same.
    fn send(&self, role: &Name, lane: Lane, shard: u16, record: Record) -> Receipt;

    fn receive(&self, role: &Name, seat: &str) -> Result<Intake, BusError>;

    /// Makes the queues of roles that are new since the start, where the bus needs that.
    async fn add_queues(&self, _mesh: &agentmesh_definition::Mesh) -> anyhow::Result<()> {
        Ok(())
    }

    /// Drops the role's records that are acked and older than `before`, where the bus keeps those.
    async fn trim_queue(&self, _role: &Name, _before: Millis) -> Result<(), BusError> {
        Ok(())
    }

    /// False where the queues end with the orchestrator's process, which then refills them from the journal.
    fn outlives_orchestrator(&self) -> bool;
}

#[async_trait]
pub trait Bus: Log + WorkQueue {
    /// Finishes what has been appended, and gives up this process's partitions.
    async fn close(&self);
}

/// One replica's end of its role's queue. The events end when the bus is lost.
pub struct Intake {
    pub events: mpsc::UnboundedReceiver<IntakeEvent>,
    pub control: Arc<dyn IntakeControl>,
}

#[derive(Debug)]
pub enum IntakeEvent {
    /// The replica has been given a share of the queue, perhaps that of one that died.
    Assigned,
    Delivery(Delivery),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub tag: u64,
    pub payload: Bytes,
}

#[async_trait]
pub trait IntakeControl: Send + Sync {
    /// Asks for this many more deliveries.
    fn grant(&self, deliveries: u32);

    /// The delivery need not be repeated.
    fn ack(&self, tag: u64);

    /// Tells the role's other replicas of work that is seen to, before any of them gets this one's share of the queue.
    /// Only a queue that outlives the orchestrator can hold a request twice, and needs it.
    fn share(&self, _work: u64) {}

    fn was_shared(&self, _work: u64) -> bool {
        false
    }

    /// Leaves. What was not acked goes to the other replicas.
    async fn close(&self);
}
