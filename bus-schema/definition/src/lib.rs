//! `mesh.yaml`, compiled into a form that is known to be valid. This crate knows no clock, disk or network.

mod cells;
mod compatibility;
mod contract;
mod expression;
mod mesh;
mod problem;
mod read;
mod skill;
mod team_rules;
mod tuning;
mod variables;
mod workflow;
mod yaml;

pub use compatibility::Registered;
pub use contract::{Contract, Schema, verdict_schema};
pub use expression::{EvalError, Scope, Template};
pub use mesh::{
    AskRule, ConfidenceSource, Endpoint, Handoffs, Kind, Limits, Llm, Mesh, Model, Price, Provider, Reach, Role, Rule,
    RuleOutcome, ToolServer,
};
pub use problem::{Problem, Problems};
pub use read::{FILE_NAME, Loaded, Source, load, load_with};
pub use skill::Skill;
pub use team_rules::TEAM_RULES;
pub use tuning::{Drift, Mode, Scheduler, SchedulingRule};
pub use variables::{expand, variables};
pub use workflow::{
    Budget, Debate, Each, Fields, Join, MinConfidence, OnFailure, Plan, ReviewDeadline, Step, Validate, Vote, Work,
    Workflow,
};

/// Of `mesh.yaml`, for editors. The reader is the judge, and a test holds this to its keys.
pub const JSON_SCHEMA: &str = include_str!("../mesh.schema.json");

/// Names become parts of topic names, which Kafka restricts.
pub fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && !text.starts_with('-')
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '-'))
}

/// A short hash of the value's JSON.
pub fn fingerprint(value: &impl serde::Serialize) -> agentmesh_messages::Name {
    let mut hasher = blake3::Hasher::new();
    serde_json::to_writer(&mut hasher, value).expect("the value has a JSON form");
    hasher.finalize().to_hex()[..20].into()
}

/// Reads a duration such as `500ms` or `2m`, from a millisecond to a year.
pub fn parse_duration(text: &str) -> Result<agentmesh_messages::Millis, String> {
    let millis = humantime::parse_duration(text).map(|duration| duration.as_millis()).ok();
    let millis = millis.filter(|millis| (1..=366 * 86_400_000).contains(millis));
    millis.map(|millis| millis as _).ok_or_else(|| format!("`{text}` is not a duration such as 500ms, 15s or 2m"))
}
