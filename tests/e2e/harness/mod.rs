mod api;
mod broker;
mod mesh;
pub mod model;
mod process;
mod server;
mod timed;

pub use api::Api;
pub use broker::{Broker, free_port, kafka_admin};
pub use mesh::Mesh;
pub use process::{Finished, Process, signal};
pub use server::Server;
pub use timed::{TimedCall, seconds};

use serde_json::Value;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(240);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bus {
    Embedded,
    Kafka,
}

impl Bus {
    pub fn address(self) -> String {
        match self {
            Self::Embedded => "embedded".to_owned(),
            Self::Kafka => format!("kafka://{}", service("KAFKA")),
        }
    }
}

/// Makes two tests of each function that takes a [`Bus`].
macro_rules! on_both_buses {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn embedded() {
                super::$test(crate::harness::Bus::Embedded);
            }

            #[test]
            fn kafka() {
                super::$test(crate::harness::Bus::Kafka);
            }
        }
    )+};
}

pub fn service(name: &str) -> String {
    std::env::var(format!("AGENTMESH_TEST_{name}")).expect("run the tests with tests/run, which starts their services")
}

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// A program of this build.
pub fn built(name: &str) -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().with_file_name(name)
}

pub fn binary() -> PathBuf {
    std::env::var_os("AGENTMESH_BIN").map_or_else(|| built("agentmesh"), PathBuf::from)
}

#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    let whole = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole.map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"))).collect()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not text: {value}"))
}

/// A job's messages as `intent from>to`, without the confirmations, which depend on timing.
pub fn conversation(shown: &Value) -> Vec<String> {
    let messages = shown["messages"].as_array().unwrap().iter().filter(|it| it["intent"] != "confirm_execution");
    messages.map(|it| format!("{} {}>{}", text(&it["intent"]), text(&it["from"]), text(&it["to"]))).collect()
}
