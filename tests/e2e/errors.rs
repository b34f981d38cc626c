//! Each of these names its cause.

use crate::harness::{Bus, Mesh, text};
use serde_json::json;

#[test]
fn a_broken_definition() {
    let mesh = Mesh::new(
        Bus::Embedded,
        "agents:\n  a: {rules: [{output: 1}], replcas: 2}\nworkflows:\n  w: {steps: {s: {agent: b}}}\n",
    );
    mesh.cli(&["check"]).exits(2).says("mesh.yaml:3").says("did you mean `replicas`").says("mesh.yaml:5");
    mesh.run(json!({})).exits(2).says("2 errors");
}

#[test]
fn a_missing_input_field_calls_no_agent() {
    let mesh = Mesh::example(Bus::Embedded, "inspection");
    mesh.write("short.json", mesh.read("reading.json").replace("Torque", "Force"));
    let line = mesh.cli(&["run", "--input", "short.json", "--json"]).exits(1).says("Torque [Nm]").line();
    assert!(text(&line["error"]).starts_with("ERR_CONTEXT_MISSING_TORQUE_NM"), "{line}");
    assert_eq!(mesh.show(&line)["messages"], json!([]));
}

#[test]
fn malformed_input() {
    let mesh = Mesh::scripted(Bus::Embedded, "");
    let files: [(&str, &[u8], &str); 4] = [
        ("wide.txt", b"o\0k\0", "as UTF-16 does"),
        ("cut.json", b"{\n\"a\": ", "line 2"),
        ("empty.txt", b" \n", "is empty"),
        ("latin.txt", b"ok\ncaf\xe9", "line 2 is not UTF-8"),
    ];
    for (name, content, cause) in files {
        mesh.write(name, content);
        mesh.cli(&["run", "--input", name]).exits(2).says(name).says(cause);
    }
}

#[test]
fn a_bad_row_costs_no_other() {
    let mesh = Mesh::scripted(Bus::Embedded, "");
    mesh.write("rows.jsonl", "{}\n\n{oops\n{}\n");
    let lines = mesh.cli(&["run", "--each", "rows.jsonl", "--json"]).exits(1).says("line 3: not valid JSON").lines();
    assert_eq!(lines.iter().map(|line| text(&line["state"])).collect::<Vec<_>>(), ["done", "failed", "done"]);
}

#[test]
fn an_absent_broker() {
    // Bound and not listening, so that nothing else can have the port.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let mesh = Mesh::scripted(Bus::Embedded, "").with("AGENTMESH_BUS", &format!("kafka://{address}"));
    mesh.run(json!({})).exits(2).says(&format!("cannot reach a Kafka broker at {address}")).says("refused");
}

#[test]
fn a_missing_api_key() {
    let mesh = Mesh::example(Bus::Embedded, "planning").with("MODEL", "any");
    mesh.cli(&["check"]).exits(0).says("OPENAI_API_KEY is not set");
    mesh.cli(&["run", "--input", "stories.txt"]).exits(2).says("set the environment variable OPENAI_API_KEY");
    mesh.cli(&["agent", "analyst"]).exits(2).says("OPENAI_API_KEY");
}

#[test]
fn a_program_that_does_not_exist() {
    let mesh = Mesh::new(Bus::Embedded, "agents: {a: {command: [./absent]}}\nworkflows: {w: {steps: {s: {agent: a}}}}");
    mesh.run(json!({})).exits(2).says("cannot run `./absent`");
}
