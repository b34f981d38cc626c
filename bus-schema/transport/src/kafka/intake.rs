//! A replica's share of its role's two topics.
//!
//! Each partition has a queue of its own. The thread can thus take only what there are slots for, urgent
//! requests first, and still serve the group while every slot is busy.

use super::Kafka;
use super::assignment::{Membership, leave_group};
use super::config::{Hooks, is_lasting};
use super::handover::{BACKLOG, Handover, Ledger, Place};
use super::topics::Layout;
use crate::{BusError, Delivery, Intake, IntakeControl, IntakeEvent, Topic, now, random};
use agentmesh_messages::{Name, ReplicaId};
use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::KafkaResult;
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread::Thread;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinHandle;

/// How often offsets are stored and every queue is looked at.
const ROUND: Duration = Duration::from_millis(100);
/// A tag is the lane, the partition, then this many bits of offset.
const OFFSET_BITS: u32 = 47;

struct Group {
    lanes: [Layout; 2],
    handover: Arc<Handover>,
    credit: Arc<AtomicI64>,
    events: mpsc::UnboundedSender<IntakeEvent>,
    /// The assigned partitions, each with the offset last stored.
    stored: Mutex<BTreeMap<Place, i64>>,
}

pub(super) fn open(kafka: &Kafka, role: &Name, seat: &str) -> Result<Intake, BusError> {
    let config = kafka.config.member(
        Some(role),
        seat,
        &[
            // The sticky assignor evens out only the sum, and could give one replica nothing but urgent partitions.
            ("partition.assignment.strategy", "range"),
            ("auto.offset.reset", "earliest"),
            ("auto.commit.interval.ms", "200"),
            ("fetch.wait.max.ms", "100"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.error.backoff.ms", "100"),
            // For each partition.
            ("queued.max.messages.kbytes", "1024"),
        ],
    );
    let handover = Arc::new(Handover {
        ledger: Mutex::new(Ledger::new(role, ReplicaId::new(seat, random() as u32))),
        changed: Notify::new(),
        producer: kafka.producer.clone(),
        topic: kafka.topics.log(Topic::Presence).to_owned(),
    });
    let (credit, (sender, events)) = (Arc::<AtomicI64>::default(), mpsc::unbounded_channel());
    let shared = (kafka.topics.lanes(role), handover.clone(), credit.clone());
    let group = move || {
        let (lanes, handover, credit) = shared.clone();
        handover.ledger.lock().revoke();
        Hooks::new(Group { lanes, handover, credit, events: sender.clone(), stored: Mutex::default() })
    };
    let membership = Membership::spawn(config, group, consume)?;
    let (thread, membership) = (membership.thread(), Arc::new(Mutex::new(Some(membership))));

    let start = Offset::OffsetTail(BACKLOG);
    let presence = super::reader::read(kafka.config.reader(Topic::Presence), handover.topic.clone(), 0, start);
    let shared = (handover.clone(), thread.clone(), membership.clone());
    let exchange = tokio::spawn(async move {
        let (handover, thread, membership) = shared;
        if let Err(error) = handover.exchange(presence, || thread.unpark()).await {
            tracing::error!("cannot share the queue with the role's other replicas: {error}");
            leave(&membership).await;
        }
    });
    Ok(Intake { events, control: Arc::new(Control { handover, credit, thread, membership, exchange }) })
}

async fn leave(membership: &Mutex<Option<Membership>>) {
    let membership = membership.lock().take();
    if let Some(membership) = membership {
        membership.leave().await;
    }
}

/// A partition's queue, and whether it may hold something.
struct Source {
    place: Place,
    queue: PartitionQueue<Hooks<Group>>,
    may_hold: Arc<AtomicBool>,
}

fn waker() -> (Arc<AtomicBool>, impl Fn() + Send + Sync) {
    let (flag, thread) = (Arc::new(AtomicBool::new(true)), std::thread::current());
    (flag.clone(), move || {
        flag.store(true, SeqCst);
        thread.unpark();
    })
}

fn consume(mut consumer: BaseConsumer<Hooks<Group>>, leaving: &AtomicBool) -> KafkaResult<()> {
    let (has_events, wake) = waker();
    consumer.set_nonempty_callback(wake);
    let consumer = Arc::new(consumer);
    let group = &consumer.context().own;
    let mut lanes = group.lanes.each_ref().map(|lane| {
        let source = |partition| {
            let (mut queue, (may_hold, wake)) = (consumer.split_partition_queue(&lane.name, partition)?, waker());
            queue.set_nonempty_callback(wake);
            Some(Source { place: group.place(&lane.name, partition), queue, may_hold })
        };
        (0..lane.partitions.into()).filter_map(source).collect::<VecDeque<_>>()
    });
    consumer.subscribe(&group.lanes.each_ref().map(|lane| lane.name.as_str()))?;

    let (mut next_round, mut announced) = (Instant::now(), None);
    while !leaving.load(SeqCst) && !group.events.is_closed() {
        if Instant::now() >= next_round {
            next_round = Instant::now() + ROUND;
            group.store_offsets(&consumer);
            let flags = lanes.iter().flatten().map(|source| &source.may_hold);
            flags.chain([&has_events]).for_each(|flag| flag.store(true, SeqCst));
        }
        if has_events.swap(false, SeqCst) {
            // One poll serves one event. Only a partition added since the start delivers here.
            (0..4).filter_map(|_| consumer.poll(Duration::ZERO)).try_for_each(|polled| group.deliver(polled))?;
        }
        let gate = group.handover.ledger.lock().gate(now());
        if let Some(gate) = gate {
            // A partition that opens later may be that of a replica that died, too.
            if announced.as_ref() != Some(&gate) {
                let _ = group.events.send(IntakeEvent::Assigned);
            }
            let closed = &announced.insert(gate).closed;
            lanes.iter_mut().try_for_each(|sources| group.take_turns(sources, closed))?;
        }
        std::thread::park_timeout(next_round.saturating_duration_since(Instant::now()));
    }
    group.store_offsets(&consumer);
    leave_group(&consumer);
    Ok(())
}

impl Group {
    fn place(&self, topic: &str, partition: i32) -> Place {
        (usize::from(topic != self.lanes[0].name), partition)
    }

    /// The partitions take turns, so that none starves.
    fn take_turns(&self, sources: &mut VecDeque<Source>, closed: &[Place]) -> KafkaResult<()> {
        let mut empty = 0;
        while empty < sources.len() && self.credit.load(SeqCst) > 0 {
            sources.rotate_left(1);
            let Source { place, queue, may_hold } = &sources[0];
            let is_worth_a_poll = !closed.contains(place) && may_hold.swap(false, SeqCst);
            match is_worth_a_poll.then(|| queue.poll(Duration::ZERO)).flatten() {
                Some(polled) => {
                    may_hold.store(true, SeqCst);
                    self.deliver(polled)?;
                    empty = 0;
                }
                None => empty += 1,
            }
        }
        Ok(())
    }

    fn deliver(&self, polled: KafkaResult<BorrowedMessage<'_>>) -> KafkaResult<()> {
        let message = match polled {
            Ok(message) => message,
            Err(error) => return if is_lasting(&error) { Err(error) } else { Ok(()) },
        };
        let (place, offset) = (self.place(message.topic(), message.partition()), message.offset());
        if self.handover.ledger.lock().take(place, offset, message.timestamp().to_millis().unwrap_or(0)) {
            self.credit.fetch_sub(1, SeqCst);
            let tag = ((place.0 as u64) << 16 | place.1 as u64) << OFFSET_BITS | offset as u64;
            let payload = Bytes::copy_from_slice(message.payload().unwrap_or_default());
            let _ = self.events.send(IntakeEvent::Delivery(Delivery { tag, payload }));
        }
        Ok(())
    }

    /// librdkafka commits what is stored five times a second, and when it gives up a partition.
    fn store_offsets(&self, consumer: &BaseConsumer<Hooks<Self>>) {
        let (mut offsets, mut stored) = (TopicPartitionList::new(), self.stored.lock());
        for (place @ (lane, partition), done_below) in self.handover.ledger.lock().done_below() {
            if stored.get_mut(&place).is_some_and(|stored| std::mem::replace(stored, done_below) != done_below) {
                let _ = offsets.add_partition_offset(&self.lanes[lane].name, partition, Offset::Offset(done_below));
            }
        }
        if offsets.count() > 0 {
            let _ = consumer.store_offsets(&offsets);
        }
    }

    fn assign(&self, partitions: &TopicPartitionList) {
        let places = partitions.elements().into_iter().map(|it| self.place(it.topic(), it.partition()));
        let mut stored = self.stored.lock();
        *stored = places.map(|place| (place, 0)).collect();
        self.handover.ledger.lock().assign(stored.keys().copied().collect());
        self.handover.changed.notify_one();
    }
}

impl ConsumerContext for Hooks<Group> {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        match rebalance {
            Rebalance::Assign(partitions) => self.own.assign(partitions),
            _ => {
                self.own.store_offsets(consumer);
                self.own.stored.lock().clear();
                self.own.handover.ledger.lock().revoke();
                self.own.handover.changed.notify_one();
            }
        }
    }
}

struct Control {
    handover: Arc<Handover>,
    credit: Arc<AtomicI64>,
    thread: Thread,
    membership: Arc<Mutex<Option<Membership>>>,
    exchange: JoinHandle<()>,
}

impl Drop for Control {
    fn drop(&mut self) {
        self.exchange.abort();
    }
}

#[async_trait]
impl IntakeControl for Control {
    fn grant(&self, deliveries: u32) {
        if self.credit.fetch_add(deliveries.into(), SeqCst) <= 0 {
            self.thread.unpark();
        }
    }

    fn ack(&self, tag: u64) {
        let place = ((tag >> (OFFSET_BITS + 16)) as usize, i32::from((tag >> OFFSET_BITS) as u16));
        if self.handover.ledger.lock().ack(place, (tag & ((1 << OFFSET_BITS) - 1)) as i64) {
            self.handover.changed.notify_one();
        }
    }

    fn share(&self, work: u64) {
        self.handover.ledger.lock().work_to_share.push(work);
    }

    fn was_shared(&self, work: u64) -> bool {
        self.handover.ledger.lock().work_of_others.contains(&work)
    }

    async fn close(&self) {
        self.exchange.abort();
        self.handover.ledger.lock().leave();
        let last_note = tokio::time::timeout(Duration::from_secs(2), self.handover.write_note());
        let _ = tokio::join!(last_note, leave(&self.membership));
    }
}
