//! Tests with a command of their own: see `tests/run`.

mod checker;
mod cluster;
mod faults;
mod model;
mod proxy;
mod scale;
mod soak;
mod speed;
mod storms;
mod traces;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(format!("AGENTMESH_{name}")).map_or(default, |value| value.parse().unwrap())
}
