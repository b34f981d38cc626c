//! Choosing a bus and getting onto it.

use crate::{Bus, Catalog, Codec, FolderLock, Lane, MeshFolder, Receipt, Record, Topic, Undecodable, Wire};
use crate::{blobs, embedded, kafka};
use agentmesh_definition::Mesh;
use agentmesh_messages::{Name, Partition};
use anyhow::Result;
use std::{ffi::OsString, fmt, path::PathBuf, str::FromStr, sync::Arc};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct BusOptions {
    /// `embedded`, or `kafka://HOST:PORT[,HOST:PORT...]`
    #[arg(long, env = "AGENTMESH_BUS", default_value_t, value_name = "BUS", hide_env_values = true)]
    pub bus: BusAddress,
    /// An existing Confluent-compatible schema registry, in place of the built-in one
    #[arg(long, env = "AGENTMESH_SCHEMA_REGISTRY", value_name = "URL", hide_env_values = true)]
    pub schema_registry: Option<String>,
    /// A file of librdkafka properties. AGENTMESH_KAFKA_SASL_PASSWORD and the like set one each
    #[arg(long, env = "AGENTMESH_KAFKA_CONFIG", value_name = "FILE")]
    pub kafka_config: Option<PathBuf>,
}

impl BusOptions {
    /// For a child. A registry's URL can hold a password, which must not show on a command line.
    pub fn variables(&self) -> Vec<(&'static str, OsString)> {
        let registry = self.schema_registry.iter().map(|url| ("AGENTMESH_SCHEMA_REGISTRY", url.into()));
        let config = self.kafka_config.iter().map(|file| ("AGENTMESH_KAFKA_CONFIG", file.into()));
        registry.chain(config).chain([("AGENTMESH_BUS", self.bus.to_string().into())]).collect()
    }

    /// Connects, and creates nothing.
    pub async fn check_broker(&self, mesh: &Mesh) -> Result<()> {
        let BusAddress::Kafka(brokers) = &self.bus else { return Ok(()) };
        kafka::check(brokers, self, mesh).await
    }

    pub fn registry(&self) -> Option<&str> {
        self.schema_registry.as_deref().filter(|url| !url.is_empty())
    }

    pub async fn check_registry(&self) -> Result<()> {
        let Some(url) = self.registry() else { return Ok(()) };
        crate::registry::Registry::new(url)?.check().await
    }

    /// The options that the `AGENTMESH_*` variables give.
    pub fn from_env() -> Result<Self> {
        let command = <Self as clap::Args>::augment_args(clap::Command::new("agent"));
        Ok(clap::FromArgMatches::from_arg_matches(&command.try_get_matches_from(["agent"])?)?)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum BusAddress {
    #[default]
    Embedded,
    Kafka(String),
}

impl FromStr for BusAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("kafka://").map(|brokers| brokers.trim_end_matches('/')) {
            Some(brokers) if !brokers.is_empty() && !brokers.contains(['@', '/', '?']) => {
                Ok(Self::Kafka(brokers.to_owned()))
            }
            None if matches!(text, "" | "embedded") => Ok(Self::Embedded),
            _ => Err("a bus is `embedded` or `kafka://HOST:PORT`"),
        }
    }
}

impl fmt::Display for BusAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Embedded => f.write_str("embedded"),
            Self::Kafka(brokers) => write!(f, "kafka://{brokers}"),
        }
    }
}

/// A bus, with what it takes to understand its records.
#[derive(Clone)]
pub struct Connection {
    pub bus: Arc<dyn Bus>,
    pub catalog: Arc<Catalog>,
    pub codec: Arc<Codec>,
}

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Log(Topic, Partition),
    /// A role's lane, and a shard of it.
    Queue(Name, Lane, u16),
}

impl Destination {
    fn partition_of(&self, wire: &Wire) -> Partition {
        match (wire, self) {
            (Wire::Message(message), _) => message.partition,
            (Wire::Control(_), Self::Log(_, partition)) => *partition,
            (Wire::Control(_), Self::Queue(..)) => 0,
        }
    }
}

impl Connection {
    /// For an orchestrator, which keeps the embedded bus in its own process.
    pub async fn host(options: &BusOptions, folder: &MeshFolder, _: &FolderLock, mesh: &Mesh) -> Result<Self> {
        let bus = match &options.bus {
            BusAddress::Embedded => embedded::host(folder)?,
            BusAddress::Kafka(brokers) => kafka::connect(brokers, options, mesh, mesh.roles.keys().collect()).await?,
        };
        Self::over(bus, options).await
    }

    /// For a replica. On the embedded bus it waits until an orchestrator runs in the folder.
    pub async fn join(options: &BusOptions, folder: &MeshFolder, mesh: &Mesh, role: &Name) -> Result<Self> {
        let bus = match &options.bus {
            BusAddress::Embedded => embedded::join(folder).await?,
            BusAddress::Kafka(brokers) => kafka::connect(brokers, options, mesh, vec![role]).await?,
        };
        Self::over(bus, options).await
    }

    /// Sends a message or a control record. One with blobs may be overtaken by later ones.
    pub fn post(&self, to: Destination, wire: impl Into<Wire>) -> Receipt {
        let mut wire = wire.into();
        if !blobs::needs_blobs(&mut wire) {
            return self.post_record(&to, self.codec.encode(wire));
        }
        let connection = self.clone();
        Receipt::of_task(async move {
            blobs::store(&*connection.bus, to.partition_of(&wire), &mut wire).await?;
            connection.post_record(&to, connection.codec.encode(wire)).await
        })
    }

    pub(crate) fn post_record(&self, to: &Destination, record: Record) -> Receipt {
        match to {
            Destination::Log(topic, partition) => self.bus.append(*topic, *partition, record),
            Destination::Queue(role, lane, shard) => self.bus.send(role, *lane, *shard, record),
        }
    }

    /// Puts the values that travel as blobs back in their fields. `partition` is the job's.
    pub async fn load_blobs(&self, partition: Partition, wire: &mut Wire) -> Result<(), Undecodable> {
        blobs::load(&*self.bus, partition, wire).await
    }

    async fn over(bus: Arc<dyn Bus>, options: &BusOptions) -> Result<Self> {
        let catalog = Arc::new(Catalog::open(bus.clone()).await?);

        Ok(Self { codec: Arc::new(Codec::new(catalog.clone(), options.registry()).await?), bus, catalog })
    }
}
