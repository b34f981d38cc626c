//! Everything between a process and the outside: the two buses, the catalog on them, the wire format,
//! the mesh's folder and telemetry.

pub mod a2a_parts;
mod blobs;
mod bus;
mod catalog;
mod codec;
mod connection;
mod dead_letters;
mod embedded;
mod folder;
mod kafka;
mod registry;
pub mod telemetry;

pub use bus::{
    Bus, BusError, Delivery, Intake, IntakeControl, IntakeEvent, Lane, Log, MAX_RECORD_BYTES, Offset, Reader, Receipt,
    Record, Stored, Topic, WorkQueue, read_all, read_range,
};
pub use catalog::{Catalog, StoredSchema, check_contracts};
pub use codec::{Codec, Undecodable, Wire};
pub use connection::{BusAddress, BusOptions, Connection, Destination};
pub use dead_letters::DeadLetter;
pub use folder::{FolderLock, MeshFolder, Watched, decode_text, read_text};

use agentmesh_messages::{MessageId, Millis};
use std::time::{SystemTime, UNIX_EPOCH};
use tokio::signal::unix::{SignalKind, signal};

pub fn now() -> Millis {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as Millis)
}

/// Randomness from the operating system: for ids that must differ between hosts, and for secrets.
pub fn random() -> u128 {
    rand::random()
}

pub fn new_message_id() -> MessageId {
    MessageId::from_random(random())
}

/// Resolves at the first SIGINT, SIGTERM or SIGHUP after this call.
pub fn stop_signal() -> impl Future<Output = ()> + Send + 'static {
    let listen = |kind| signal(kind).expect("a runtime with signal handling");
    let mut signals = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()].map(listen);
    async move { drop(futures::future::select_all(signals.iter_mut().map(|it| Box::pin(it.recv()))).await) }
}
