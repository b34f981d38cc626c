//! What helps while a mesh is written: saving under `up`, and `doctor`.

use crate::harness::model::saying;
use crate::harness::{Bus, Mesh, Server, eventually};
use serde_json::json;

on_both_buses!(
    a_saved_change_applies_to_new_jobs_and_a_broken_one_to_none,
    open_jobs_keep_the_replicas_of_their_major_version
);

const FIRST: &str = "models: {default: {name: m, base_url: '${SERVER}'}}
agents:
  waiter: {command: SCRIPTED}
  writer: {llm: {prompt_file: prompt.md}}
workflows:
  main:
    steps:
      wait: {agent: waiter, if: '{{ input.waits }}', with: {script: {hold_until: go}}}
      write: {agent: writer, needs: wait}
    output: '{{ steps.write }}'";

fn a_saved_change_applies_to_new_jobs_and_a_broken_one_to_none(bus: Bus) {
    let server = Server::start(|_, request| saying(request["messages"][1]["content"].as_str().unwrap()));
    let mesh = Mesh::new(bus, FIRST).with("SERVER", &server.url);
    mesh.write("prompt.md", "one");
    let (up, api) = mesh.serve("up");
    let (open, now) = (api.submit(json!({"waits": true})), json!({"waits": false}));
    mesh.write("prompt.md", "two");
    assert_eq!(mesh.run(now.clone()).exits(0).line()["output"], "two");

    mesh.define(&FIRST.replace("prompt.md", "other.md").replace("writer", "author"));
    eventually("the report", || up.errors().contains("cannot read `other.md`").then_some(()));
    assert_eq!(api.run(now.clone())["output"], "two");
    mesh.write("other.md", "three");
    eventually("the new role", || (api.run(now.clone())["output"] == "three").then_some(()));
    mesh.define(&FIRST.replace("SCRIPTED", "[python3, misspelt.py]"));
    eventually("the report", || up.errors().contains("`python3` ends at once").then_some(()));
    assert_eq!(api.run(now.clone())["output"], "three");
    mesh.write("go", "");
    assert_eq!((&api.settled(&open)["output"], mesh.calls().len()), (&json!("one"), 1));
}

#[test]
fn a_command_on_another_bus_says_where_the_jobs_are() {
    let mesh = Mesh::new(Bus::Kafka, "agents: {a: {rules: [{output: 1}]}}\nworkflows: {w: {steps: {s: {agent: a}}}}");
    assert!(!mesh.run(json!({})).exits(0).errors.contains("last ran"));
    assert!(mesh.cli(&["jobs", "--bus", "embedded"]).exits(0).errors.contains("last ran on kafka://"));
}

fn open_jobs_keep_the_replicas_of_their_major_version(bus: Bus) {
    let first = "agents: {worker: {command: SCRIPTED, contract: {schema_version: '1.0'}}}
workflows: {main: {steps: {work: {agent: worker, approve: {before: true}}}}}";
    let mesh = Mesh::new(bus, first);
    let (up, api) = mesh.serve("up");
    let open = api.run(json!({}));
    mesh.define(&first.replace("1.0", "2.0").replace("SCRIPTED", "SCRIPTED, concurrency: 64"));
    eventually("the reload", || up.errors().contains("new jobs get").then_some(()));
    let new = api.run(json!({}));
    mesh.cli(&["decide", "--all", "--approve"]).exits(0);
    for line in [open, new] {
        eventually("the job's end", || (api.settled(&line)["state"] == "done").then_some(()));
    }
}

#[test]
fn doctor_tries_each_part_and_names_what_is_wrong() {
    let server = Server::start(|number, _| {
        if number == 0 { saying("yes") } else { (401, json!({"error": {"message": "sk-secret is wrong"}})) }
    });
    let mesh = Mesh::new(Bus::Kafka, &FIRST.replace("name: m", "name: m, api_key_env: KEY"))
        .with("SERVER", &server.url)
        .with("KEY", "sk-secret");
    let mesh = mesh
        .with("OTEL_EXPORTER_OTLP_ENDPOINT", &server.url)
        .with("AGENTMESH_SCHEMA_REGISTRY", &crate::harness::service("REGISTRY"));
    mesh.write("prompt.md", "one");
    assert_eq!(mesh.cli(&["doctor"]).exits(0).output.matches("ok  ").count(), 7);
    mesh.write("mesh.yaml", mesh.read("mesh.yaml").replace("python3", "pyhton"));
    let report = mesh.cli(&["doctor"]).exits(1).output;
    assert!(report.contains("401 Unauthorized: [key] is wrong") && report.contains("no program `pyhton`"), "{report}");
    assert!(!mesh.path(".agentmesh").exists() && mesh.cli(&["completions", "bash"]).exits(0).output.contains("doctor"));
}
