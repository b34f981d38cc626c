//! Each limit of `docs/errors.md`, just past it. Every process has a cap on its memory.

use crate::harness::{Bus, Finished, Mesh, Process, binary, text};
use reqwest::Method;
use serde_json::{Value, json};

const CAP_KB: usize = 600_000;
const ECHO: &str = "agents: {a: {rules: [{output: 1}]}}\n";

fn start_capped(mesh: &Mesh, arguments: &[&str]) -> Process {
    let script = format!("ulimit -d {CAP_KB}; exec \"$0\" \"$@\"");
    Process::start(mesh.command("sh").args(["-c", &script]).arg(binary()).args(arguments))
}

fn run_capped(mesh: &Mesh, input: Value) -> Finished {
    mesh.write("input.json", input.to_string());
    start_capped(mesh, &["run", "--input", "input.json", "--json"]).finish()
}

/// The job's error, or the cause and detail of its review.
fn refusal(mesh: &Mesh, input: Value) -> String {
    let line = run_capped(mesh, input).line();
    if line["state"] == "failed" { text(&line["error"]).to_owned() } else { mesh.show(&line)["reviews"].to_string() }
}

fn of_step(step: &str) -> String {
    format!("{ECHO}workflows: {{w: {{steps: {{s: {step}}}}}}}")
}

fn of_role(settings: &str) -> String {
    of_step("{agent: a}").replace("rules:", &format!("{settings}, rules:"))
}

#[test]
fn of_a_definition() {
    let steps: String = (0..=1000).map(|number| format!("s{number}: {{agent: a}}, ")).collect();
    let nested: String = (0..11).map(|it| format!("w{it}: {{steps: {{s: {{workflow: w{}}}}}}}, ", it + 1)).collect();
    let aliases: String = (1..30).map(|it| format!("l{it}: &l{it} [*l{0}, *l{0}]\n", it - 1)).collect();
    for (definition, cause) in [
        (format!("{}\n#{}", of_step("{agent: a}"), "x".repeat(1 << 20)), "limit of 1 MiB"),
        (format!("description: {}{}", "[".repeat(40), "]".repeat(40)), "40 levels"),
        (format!("l0: &l0 x\n{aliases}"), "aliases"),
        (format!("{ECHO}workflows: {{w: {{steps: {{{steps}}}}}}}"), "more than 1000 steps"),
        (format!("{ECHO}workflows: {{{nested}w11: {{steps: {{s: {{agent: a}}}}}}}}"), "more than 10 deep"),
        (of_step("{agent: a, for_each: [1], concurrency: 1001}"), "1000"),
        (of_step("{plan: {by: a, max_subtasks: 1001}}"), "1000"),
        (of_step("{plan: {by: a, max_rounds: 101}}"), "100"),
        (of_step("{debate: {members: [a], rounds: 101}}"), "100"),
        (of_role("replicas: 257"), "256"),
        (of_role("concurrency: 100001"), "100000"),
    ] {
        start_capped(&Mesh::new(Bus::Embedded, &definition), &["check"]).finish().exits(2).says(cause);
    }
}

#[test]
fn of_files() {
    let mesh = Mesh::new(Bus::Embedded, &of_step("{agent: a}"));
    run_capped(&mesh, json!("x".repeat(32 << 20))).exits(2).says("the limit is");
    mesh.write("deep.json", "[".repeat(101) + &"]".repeat(101));
    start_capped(&mesh, &["run", "--input", "deep.json"]).finish().exits(2).says("100 levels");
    std::fs::File::create(mesh.path("rows.csv")).unwrap().set_len((1 << 30) + 1).unwrap();
    start_capped(&mesh, &["run", "--each", "rows.csv"]).finish().exits(2).says("limit of 1024 MiB");
    mesh.write("AGENTS.md", "x".repeat(990_000));
    run_capped(&mesh, json!(1)).exits(2).says("at most 990000 bytes");
    mesh.write("AGENTS.md", "x".repeat((1 << 20) + 1));
    start_capped(&mesh, &["check"]).finish().exits(2).says("AGENTS.md").says("limit of 1 MiB");
}

#[test]
fn of_the_api() {
    let mesh = Mesh::new(Bus::Embedded, &format!("max_open_jobs: 1\n{}", of_step("{agent: a, approve: true}")));
    let (_up, api) = mesh.await_server(start_capped(&mesh, &["up", "--listen", "127.0.0.1:0"]));
    let refuses = |path: &str, body: Value, status, cause| {
        let answer = api.call(Method::POST, path, body);
        assert!(answer.0 == status && answer.1.contains(cause), "{path}: {answer:?}");
    };
    refuses("/v1/jobs", json!({"input": "x".repeat(32 << 20)}), 413, "limit");
    refuses("/v1/jobs", json!("x".repeat(40 << 20)), 413, "40 MiB");
    refuses("/v1/jobs", json!({"input": 1, "id": "x".repeat(201)}), 400, "200");
    refuses("/v1/jobs?wait=3601s", json!({"input": 1}), 400, "1h");
    api.run(json!(1));
    let decision = format!("/v1/reviews/{}/decision", text(&mesh.review()["review"]));
    refuses(&decision, json!({"action": "approve", "note": "x".repeat(20_001)}), 413, "20000");
    refuses("/v1/jobs", json!({"input": 1}), 429, "max_open_jobs");
}

#[test]
fn of_a_workflow() {
    let constrained = of_step("{agent: a}").replace("steps:", "constraints: ['{{ input }}'], steps:");
    let endless = "{agent: a, with: {x: '{% for a in input %}{% for b in input %}{% endfor %}{% endfor %}'}}";
    let role = |number: usize| format!("r{number}: {{rules: [{{ask: {{agent: r{}}}}}]}}, ", number + 1);
    let askers: String = (0..16).map(role).collect();
    let asking = format!(
        "agents: {{{askers}r16: {{rules: [{{output: 1}}]}}}}\nworkflows: {{w: {{steps: {{s: {{agent: r0}}}}}}}}"
    );
    for (definition, input, cause) in [
        (of_step("{agent: a, for_each: '{{ input }}'}"), json!(vec![0; 100_001]), "the limit is 100000"),
        (
            of_step("{agent: a, with: {x: '{{ input }}', y: '{{ input }}'}}"),
            json!("x".repeat(16 << 20)),
            "ERR_TOO_LARGE",
        ),
        (constrained, json!("x".repeat((32 << 10) + 1)), "32 KiB"),
        (of_step(endless), json!(vec![0; 2300]), "ERR_EXPRESSION"),
        (asking, json!(1), "keeps asking"),
    ] {
        let refusal = refusal(&Mesh::new(Bus::Embedded, &definition), input);
        assert!(refusal.contains(cause), "`{cause}` is not in {refusal:.500}");
    }
}

#[test]
fn of_replies() {
    let offers = |count, rationale: usize| json!({"offers": vec![json!({"action": "a", "rationale": "x".repeat(rationale)}); count]});
    for (settings, reply, cause) in [
        ("", json!({"output": 1, "handoff": {"summary": "x".repeat(1 << 20)}}), "over 1 MiB"),
        ("", json!({"progress": "x".repeat(16 << 20)}), "over 16 MiB"),
        ("plans: true", offers(21, 1), "at most 20"),
        ("plans: true", offers(1, 64 << 10), "over 64 KiB"),
        ("", json!({"failure": "odd", "detail": "x".repeat(2001)}), "x…"),
    ] {
        let refusal = refusal(&Mesh::scripted(Bus::Embedded, settings), json!({"reply": reply}));
        assert!(refusal.contains(cause), "`{cause}` is not in {refusal:.500}");
    }
    let deep = json!({"raw": format!("\"output\": {}{}", "[".repeat(101), "]".repeat(101))});
    assert!(refusal(&Mesh::scripted(Bus::Embedded, ""), deep).contains("100 levels"));
}
