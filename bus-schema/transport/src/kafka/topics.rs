//! A mesh's topics: their names, creating them, and refusing settings that would lose work.

use super::config::{Config, Hooks, MAX_MESSAGE_BYTES};
use crate::{Lane, Topic};
use agentmesh_definition::Mesh;
use agentmesh_messages::{Millis, Name, Partition};
use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

const LOG_PARTITIONS: Partition = 4;
/// Shares out evenly between 1, 2, 3, 4, 6 or 12 replicas.
const QUEUE_PARTITIONS: Partition = 12;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(30);
/// Kafka must never delete or compact a durable topic by itself.
const KEEP_ALL: [(&str, &str); 4] = [
    ("cleanup.policy", "delete"),
    ("retention.ms", "-1"),
    ("retention.bytes", "-1"),
    ("unclean.leader.election.enable", "false"),
];

#[derive(Clone)]
pub(super) struct Layout {
    pub name: String,
    pub partitions: Partition,
    settings: &'static [(&'static str, &'static str)],
}

pub(super) struct Topics {
    pub partitions: Partition,
    mesh: Name,
    logs: [Layout; Topic::ALL.len()],
    queues: foldhash::HashMap<Name, [Layout; 2]>,
    found: Mutex<HashMap<String, (Partition, usize)>>,
}

fn log_layout(mesh: &str, topic: Topic) -> Layout {
    let (name, partitions, settings): (_, _, &[_]) = match topic {
        Topic::Inbox => ("inbox", LOG_PARTITIONS, &KEEP_ALL),
        Topic::Journal => ("journal", LOG_PARTITIONS, &KEEP_ALL),
        Topic::Catalog => ("catalog", 1, &KEEP_ALL),
        Topic::Flags => ("flags", 1, &KEEP_ALL),
        Topic::Lessons => ("lessons", 1, &KEEP_ALL),
        Topic::Presence => ("presence", 1, &[("retention.ms", "600000"), ("segment.ms", "600000")]),
        Topic::Drafts => ("drafts", 1, &[("retention.ms", "600000"), ("segment.ms", "600000")]),
        Topic::Escalations => ("escalations", 1, &[]),
        Topic::Blobs => ("blobs", LOG_PARTITIONS, &KEEP_ALL),
        // Twice as long as the longest that a request can be run after it was sent.
        Topic::Withdrawals => ("withdrawals", 1, &[("retention.ms", "7200000"), ("segment.ms", "3600000")]),
        Topic::DeadLetters => ("dead-letters", 1, &[("retention.ms", "2592000000")]),
    };
    Layout { name: format!("{mesh}.{name}"), partitions, settings }
}

fn queue_layout(mesh: &str, role: &str, lane: Lane) -> Layout {
    let kind = if lane == Lane::Urgent { "urgent" } else { "role" };
    Layout { name: format!("{mesh}.{kind}.{role}"), partitions: QUEUE_PARTITIONS, settings: &KEEP_ALL }
}

impl Topics {
    pub fn log(&self, topic: Topic) -> &str {
        &self.logs[topic as usize].name
    }

    /// A role that only another definition has is not among those prepared at the start.
    pub fn queue(&self, role: &Name, lane: Lane) -> Cow<'_, Layout> {
        match self.queues.get(role) {
            Some(lanes) => Cow::Borrowed(&lanes[lane as usize]),
            None => {
                let layout = queue_layout(&self.mesh, role, lane);
                let partitions = self.found.lock().get(&layout.name).map_or(1, |(count, _)| *count);
                Cow::Owned(Layout { partitions, ..layout })
            }
        }
    }

    pub fn lanes(&self, role: &Name) -> [Layout; 2] {
        [Lane::Urgent, Lane::Normal].map(|lane| self.queue(role, lane).into_owned())
    }

    pub async fn check_access(config: &Config) -> Result<()> {
        Cluster::reach(config, probe(config)?).await.map(drop)
    }

    pub async fn prepare(config: &Config, roles: &[&Name], retention: Millis) -> Result<Self> {
        let mesh = &config.mesh;
        let mut logs = Topic::ALL.map(|topic| log_layout(mesh, topic));
        let lanes =
            |role: &Name| (role.clone(), [Lane::Urgent, Lane::Normal].map(|lane| queue_layout(mesh, role, lane)));
        let mut queues: foldhash::HashMap<_, _> = roles.iter().copied().map(lanes).collect();
        let mut layouts: Vec<&mut Layout> = logs.iter_mut().chain(queues.values_mut().flatten()).collect();

        let probe = probe(config)?;
        let survey = async || Cluster::reach(config, probe.clone()).await;
        let mut cluster = survey().await?;

        let missing: Vec<&Layout> =
            layouts.iter().map(|it| &**it).filter(|it| !cluster.topics.contains_key(&it.name)).collect();
        create(config, &missing, cluster.brokers, retention).await?;

        let deadline = Instant::now() + ADMIN_TIMEOUT;
        while let Some(layout) = layouts.iter().find(|it| !cluster.topics.contains_key(&it.name)) {
            ensure!(Instant::now() < deadline, "Kafka has no leader for the topic {}", layout.name);
            tokio::time::sleep(Duration::from_millis(20)).await;
            cluster = survey().await?;
        }
        layouts.iter_mut().for_each(|layout| layout.partitions = cluster.topics[&layout.name].0);
        check(config, layouts.iter().map(|it| &**it).filter(|it| it.settings == KEEP_ALL).collect(), &cluster).await?;
        drop_aside(probe);

        let [inbox, journal, blobs] = [Topic::Inbox, Topic::Journal, Topic::Blobs].map(|topic| &logs[topic as usize]);
        if inbox.partitions != journal.partitions || inbox.partitions != blobs.partitions {
            bail!("the topics {}, {} and {} must have equally many partitions", inbox.name, journal.name, blobs.name);
        }
        Ok(Self { partitions: inbox.partitions, mesh: mesh.clone(), logs, queues, found: cluster.topics.into() })
    }

    pub async fn add_queues(&self, config: &Config, mesh: &Mesh) -> Result<()> {
        let new: Vec<_> = mesh.roles.keys().filter(|role| !self.queues.contains_key(*role)).collect();
        if !new.is_empty() {
            let found = Self::prepare(config, &new, mesh.retention).await?.found.into_inner();
            *self.found.lock() = found;
        }
        Ok(())
    }
}

struct Cluster {
    brokers: usize,
    /// The partitions and replicas of each topic that is ready for use.
    topics: HashMap<String, (Partition, usize)>,
}

fn probe(config: &Config) -> Result<Arc<BaseConsumer<Hooks>>> {
    Ok(Arc::new(config.client(&[]).create_with_context(quiet())?))
}

impl Cluster {
    async fn reach(config: &Config, probe: Arc<BaseConsumer<Hooks>>) -> Result<Self> {
        tokio::task::spawn_blocking(move || Self::survey(&probe)).await?.map_err(|cause| {
            let trouble = match cause.to_string().to_lowercase() {
                text if text.contains("authentication failed") => "the user name or password is wrong for",
                text if text.contains("certificate") => "there is a certificate problem with",
                _ => "cannot reach",
            };
            cause.context(format!("{trouble} a Kafka broker at {}", config.brokers))
        })
    }

    fn survey(probe: &BaseConsumer<Hooks>) -> Result<Self> {
        let metadata = probe.fetch_metadata(None, CONNECT_TIMEOUT).map_err(|error| {
            (0..20).for_each(|_| drop(probe.poll(Duration::ZERO)));
            anyhow::Error::msg(probe.context().last_complaint.lock().take().unwrap_or_else(|| error.to_string()))
        })?;
        let ready = metadata
            .topics()
            .iter()
            .filter(|it| it.error().is_none() && it.partitions().iter().any(|it| it.leader() >= 0));
        let topics = ready
            .map(|topic| {
                (
                    topic.name().to_owned(),
                    (topic.partitions().len() as Partition, topic.partitions()[0].replicas().len()),
                )
            })
            .collect();
        Ok(Self { brokers: metadata.brokers().len(), topics })
    }
}

fn quiet() -> Hooks {
    Hooks { is_quiet: true, ..Hooks::new(()) }
}

/// Dropping a client waits for its threads.
fn drop_aside(client: impl Send + 'static) {
    std::thread::spawn(move || drop(client));
}

pub(super) fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(ADMIN_TIMEOUT)).operation_timeout(Some(ADMIN_TIMEOUT))
}

async fn create(config: &Config, layouts: &[&Layout], brokers: usize, retention: Millis) -> Result<()> {
    if layouts.is_empty() {
        return Ok(());
    }
    let (replicas, max_bytes) = (brokers.min(3) as i32, MAX_MESSAGE_BYTES.to_string());
    // A broker frees trimmed records only by whole segments.
    let segment_ms = (retention / 4).max(10_000).to_string();
    let topics: Vec<_> = layouts
        .iter()
        .map(|layout| NewTopic {
            config: layout
                .settings
                .iter()
                .copied()
                .chain((layout.settings == KEEP_ALL).then_some(("segment.ms", &*segment_ms)))
                .collect(),
            ..NewTopic::new(&layout.name, layout.partitions.into(), TopicReplication::Fixed(replicas))
        })
        .map(|topic| {
            topic.set("max.message.bytes", &max_bytes).set("min.insync.replicas", if replicas == 3 { "2" } else { "1" })
        })
        .collect();
    let admin: AdminClient<Hooks> = config.client(&[]).create_with_context(quiet())?;
    let created = admin.create_topics(&topics, &options()).await;
    drop_aside(admin);
    for result in created.context("cannot create the mesh's topics")? {
        match result {
            Ok(_) | Err((_, RDKafkaErrorCode::TopicAlreadyExists)) => {}
            Err((topic, code)) => {
                bail!("cannot create the topic {topic}: {code}; docs/kafka.md lists the topics for an operator to make")
            }
        }
    }
    Ok(())
}

async fn check(config: &Config, layouts: Vec<&Layout>, cluster: &Cluster) -> Result<()> {
    let resources: Vec<_> = layouts.iter().map(|layout| ResourceSpecifier::Topic(&layout.name)).collect();
    // The broker that is asked may have just died. A client keeps to its choice, so each try has a new one.
    let (brief, deadline) = (options().request_timeout(Some(CONNECT_TIMEOUT)), Instant::now() + 2 * ADMIN_TIMEOUT);
    let described = loop {
        let admin: AdminClient<Hooks> = config.client(&[]).create_with_context(quiet())?;
        let described = admin.describe_configs(&resources, &brief).await;
        drop_aside(admin);
        match described {
            Err(_) if Instant::now() < deadline => tokio::time::sleep(Duration::from_millis(200)).await,
            described => break described.context("cannot read the topics' settings")?,
        }
    };
    let (mut faults, mut fragile) = (Vec::new(), Vec::new());
    for (layout, settings) in layouts.iter().zip(described) {
        let settings = settings.with_context(|| format!("cannot read the settings of {}", layout.name))?;
        let actual = |key: &str| settings.get(key).and_then(|entry| entry.value.clone());
        for (key, wanted) in KEEP_ALL {
            faults.extend(
                actual(key)
                    .filter(|it| it != wanted)
                    .map(|it| format!("{}: {key} is {it}; set it to {wanted}", layout.name)),
            );
        }
        if cluster.brokers >= 3
            && (cluster.topics[&layout.name].1 < 3 || actual("min.insync.replicas").is_some_and(|it| it == "1"))
        {
            fragile.push(layout.name.as_str());
        }
        let too_small =
            actual("max.message.bytes").filter(|it| it.parse().is_ok_and(|it: usize| it < MAX_MESSAGE_BYTES));
        faults.extend(
            too_small.map(|it| format!("{}: max.message.bytes is {it}; set it to {MAX_MESSAGE_BYTES}", layout.name)),
        );
    }
    if !fragile.is_empty() {
        tracing::warn!(
            "losing one broker can lose jobs; give these topics 3 replicas and min.insync.replicas=2: {}",
            fragile.join(", ")
        );
    }
    ensure!(faults.is_empty(), "these topic settings could lose jobs:\n  {}", faults.join("\n  "));
    Ok(())
}
