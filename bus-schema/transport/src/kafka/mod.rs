//! The bus on Apache Kafka. It uses no transactions and no compaction: the journal fences itself.

mod assignment;
mod config;
mod handover;
mod intake;
mod producer;
mod properties;
mod reader;

mod topics;
mod trimming;

use crate::{Bus, BusError, BusOptions, Intake, Lane, Log, Offset, Reader, Receipt, Record, Topic, WorkQueue};
use agentmesh_definition::Mesh;
use agentmesh_messages::{Millis, Name, Partition};
use anyhow::Result;
use async_trait::async_trait;
use config::Config;
use parking_lot::Mutex;
use producer::Producer;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;
use topics::Topics;
use trimming::Trimmer;

struct Kafka {
    config: Config,
    topics: Topics,
    producer: Arc<Producer>,
    trimmer: Trimmer,
    membership: Mutex<Option<assignment::Membership>>,
}

fn config(brokers: &str, options: &BusOptions, mesh: &Mesh) -> Result<Config> {
    let properties = properties::read(options.kafka_config.as_deref())?;
    Ok(Config { brokers: brokers.to_owned(), mesh: mesh.name.clone(), properties })
}

pub async fn check(brokers: &str, options: &BusOptions, mesh: &Mesh) -> Result<()> {
    Topics::check_access(&config(brokers, options, mesh)?).await
}

/// Connects, creates the topics of the mesh and of these roles where they are missing, and checks their settings.
pub async fn connect(brokers: &str, options: &BusOptions, mesh: &Mesh, roles: Vec<&Name>) -> Result<Arc<dyn Bus>> {
    let config = config(brokers, options, mesh)?;
    let topics = Topics::prepare(&config, &roles, mesh.retention).await?;
    let producer = Arc::new(Producer::new(&config)?);
    Ok(Arc::new(Kafka { config, topics, producer, membership: Mutex::default(), trimmer: Trimmer::default() }))
}

#[async_trait]
impl Log for Kafka {
    fn partitions(&self) -> Partition {
        self.topics.partitions
    }

    fn append(&self, topic: Topic, partition: Partition, record: Record) -> Receipt {
        self.producer.send(self.topics.log(topic), partition, &record)
    }

    fn read(&self, topic: Topic, partition: Partition, from: Offset) -> Reader {
        reader::read(
            self.config.reader(topic),
            self.topics.log(topic).to_owned(),
            partition,
            rdkafka::Offset::Offset(from as i64),
        )
    }

    async fn bounds(&self, topic: Topic, partition: Partition) -> Result<Range<Offset>, BusError> {
        loop {
            let (producer, topic) = (self.producer.clone(), self.topics.log(topic).to_owned());
            match tokio::task::spawn_blocking(move || producer.bounds(&topic, partition))
                .await
                .map_err(BusError::new)?
            {
                Err(error) if !config::is_lasting(&error) => tokio::time::sleep(Duration::from_millis(50)).await,
                bounds => return Ok(bounds?),
            }
        }
    }

    async fn trim(&self, topic: Topic, partition: Partition, below: Offset) -> Result<(), BusError> {
        self.trimmer.trim(&self.config, self.topics.log(topic), partition, below).await
    }

    fn assignment(&self, seat: &str) -> Result<watch::Receiver<BTreeSet<Partition>>, BusError> {
        let (membership, partitions) = assignment::join(&self.config, seat, self.topics.log(Topic::Inbox))?;
        *self.membership.lock() = Some(membership);
        Ok(partitions)
    }
}

#[async_trait]
impl WorkQueue for Kafka {
    fn send(&self, role: &Name, lane: Lane, shard: u16, record: Record) -> Receipt {
        let queue = self.topics.queue(role, lane);
        self.producer.send(&queue.name, shard % queue.partitions, &record)
    }

    fn receive(&self, role: &Name, seat: &str) -> Result<Intake, BusError> {
        intake::open(self, role, seat)
    }

    async fn add_queues(&self, mesh: &Mesh) -> Result<()> {
        self.topics.add_queues(&self.config, mesh).await
    }

    async fn trim_queue(&self, role: &Name, before: Millis) -> Result<(), BusError> {
        self.trimmer.trim_queue(&self.config, role, self.topics.lanes(role), before).await
    }

    fn outlives_orchestrator(&self) -> bool {
        true
    }
}

#[async_trait]
impl Bus for Kafka {
    async fn close(&self) {
        self.producer.drain().await;
        let membership = self.membership.lock().take();
        if let Some(membership) = membership {
            membership.leave().await;
        }
    }
}
