//! How a process writes. A lone record goes at once. Under load records linger for a moment, since a broker's cost is
//! in the batch far more than in the record. The library fixes its linger for good, and so there are two clients.

use super::config::{Config, Hooks};
use crate::bus::Promise;
use crate::{BusError, Offset, Receipt, Record};
use agentmesh_messages::{Name, Partition};
use parking_lot::Mutex;
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, Message};
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const OFFSET_TIMEOUT: Duration = Duration::from_secs(3);

/// With this many records unacknowledged the process is under load, and counts as so for a while.
const CROWD: usize = 8;
const BUSY_FOR: Duration = Duration::from_millis(100);
const LINGER_MS: &str = "2";
/// A new client holds its records until it has a producer id, for which it asks only twice a second.
const WARM_UP: Duration = Duration::from_millis(1500);

type Client = ThreadedProducer<Hooks<Reports>>;

pub(super) struct Producer {
    eager: Client,
    /// Started by the first load.
    patient: OnceLock<Option<(Client, Instant)>>,
    patient_config: ClientConfig,
    traffic: Mutex<Traffic>,
}

#[derive(Default)]
struct Traffic {
    routes: foldhash::HashMap<(Name, Partition), Route>,
    crowded_at: Option<Instant>,
}

/// A partition changes its client only while none of its records is on the way, which keeps their order.
#[derive(Default)]
struct Route {
    is_patient: bool,
    /// Each record holds a clone until it is acknowledged.
    on_the_way: Arc<()>,
}

struct Reports;

impl ProducerContext for Hooks<Reports> {
    type DeliveryOpaque = Box<(Promise, Arc<()>)>;

    fn delivery(&self, result: &DeliveryResult<'_>, waiting: Self::DeliveryOpaque) {
        let (promise, _) = *waiting;
        let _ = promise.send(match result {
            Ok(message) => Ok(message.offset() as Offset),
            Err((error, message)) => {
                Err(BusError::new(format!("Kafka refused a record for {}: {error}", message.topic())))
            }
        });
    }
}

impl Producer {
    pub fn new(config: &Config) -> Result<Self, BusError> {
        let eager = config.producer("0").create_with_context(Hooks::new(Reports))?;
        Ok(Self {
            eager,
            patient: OnceLock::new(),
            patient_config: config.producer(LINGER_MS),
            traffic: Mutex::default(),
        })
    }

    fn unacknowledged(&self) -> usize {
        let patient = self.patient.get().into_iter().flatten().map(|(client, _)| client);
        patient.chain([&self.eager]).map(|it| it.in_flight_count() as usize).sum()
    }

    fn route(&self, topic: &str, partition: Partition) -> (&Client, Arc<()>) {
        let Traffic { routes, crowded_at } = &mut *self.traffic.lock();
        if self.unacknowledged() >= CROWD {
            *crowded_at = Some(Instant::now());
        }
        let route = routes.entry((topic.into(), partition)).or_default();
        let start = || Some((self.patient_config.create_with_context(Hooks::new(Reports)).ok()?, Instant::now()));
        let patient = crowded_at.and_then(|_| self.patient.get_or_init(start).as_ref());
        if Arc::strong_count(&route.on_the_way) == 1 {
            let is_warm = patient.is_some_and(|(_, since)| since.elapsed() > WARM_UP);
            route.is_patient = is_warm && crowded_at.is_some_and(|at| at.elapsed() < BUSY_FOR);
        }
        let patient = patient.filter(|_| route.is_patient).map(|(client, _)| client);
        (patient.unwrap_or(&self.eager), route.on_the_way.clone())
    }

    pub fn send(&self, topic: &str, partition: Partition, record: &Record) -> Receipt {
        if let Some(refusal) = Receipt::if_too_large(&record.payload) {
            return refusal;
        }
        let ((promise, receipt), (client, on_the_way)) = (Receipt::pending(), self.route(topic, partition));
        let mut message = BaseRecord::with_opaque_to(topic, Box::new((promise, on_the_way)))
            .partition(partition.into())
            .payload(&record.payload[..]);
        if let Some((job, trace)) = &record.about {
            let traceparent = Header { key: "traceparent", value: Some(&trace.traceparent()) };
            message = message.key(job.as_str()).headers(OwnedHeaders::new_with_capacity(1).insert(traceparent));
        }
        match client.send(message) {
            Ok(()) => receipt,
            Err((error, _)) => Receipt::ready(Err(error.into())),
        }
    }

    pub fn bounds(&self, topic: &str, partition: Partition) -> KafkaResult<Range<Offset>> {
        let (start, end) = self.eager.client().fetch_watermarks(topic, partition.into(), OFFSET_TIMEOUT)?;
        Ok(start as Offset..end as Offset)
    }

    /// The library's own `flush` polls in steps of 100 ms.
    pub async fn drain(&self) {
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        while self.unacknowledged() > 0 && Instant::now() < deadline {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    }
}
