//! Processes that die, stall, come and go.

use crate::harness::{Api, Bus, Mesh, eventually, kafka_admin, service, signal, text};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::collections::HashSet;

on_both_buses!(
    a_call_that_outlasts_its_lease_runs_once,
    another_replica_redoes_only_the_step_of_one_that_is_gone,
    a_deadline_survives_a_restart,
    scaling_and_rolling_restarts_repeat_no_call,
    quick_requests_overtake_a_slow_one,
    a_request_that_kills_its_replica_goes_to_a_person_alone,
);

fn all_done(api: &Api, lines: &[Value]) {
    lines.iter().for_each(|line| assert_eq!(api.settled(line)["state"], "done", "{line}"));
}

fn a_call_that_outlasts_its_lease_runs_once(bus: Bus) {
    let mesh = Mesh::timed(bus, "replicas: 2, concurrency: 1");
    let mesh =
        mesh.with("AGENTMESH_KAFKA_MAX_POLL_INTERVAL_MS", "10000").with("AGENTMESH_KAFKA_SESSION_TIMEOUT_MS", "10000");
    mesh.run(json!({"sleep": 13})).exits(0);
    assert_eq!(mesh.timed_calls().len(), 1);
}

fn another_replica_redoes_only_the_step_of_one_that_is_gone(bus: Bus) {
    let steps = "{quick: {agent: worker}, slow: {agent: worker, with: {sleep: 4}, needs: [quick]}}";
    let mesh =
        Mesh::new(bus, &format!("agents: {{worker: {{command: TIMED}}}}\nworkflows: {{main: {{steps: {steps}}}}}"));
    let (_agents, (_orchestrator, api)) =
        ([(); 2].map(|()| mesh.start(&["agent", "worker"])), mesh.serve("orchestrator"));
    api.await_replicas(2);
    let line = api.submit(json!({}));
    let replica = mesh.await_timed_calls(2)[1].replica;
    // A call that ended in the last second may run again.
    std::thread::sleep(std::time::Duration::from_millis(1500));
    signal(replica, Signal::KILL);
    let (done, calls) = (api.settled(&line), mesh.timed_calls());
    assert_eq!((calls.len(), &calls[1].key), (3, &calls[2].key));
    assert_eq!(
        [&done["output"]["quick"]["token"], &done["output"]["slow"]["token"]],
        [&calls[0].token, &calls[2].token]
    );
}

fn a_deadline_survives_a_restart(bus: Bus) {
    let mesh = Mesh::new(
        bus,
        "agents: {worker: {command: TIMED}, mute: {external: true}}
workflows: {main: {steps: {a: {agent: worker}, b: {agent: worker}, c: {agent: worker, validate: {by: mute, timeout: 12s}}}}}",
    );
    let (up, api) = mesh.serve("up");
    let line = api.submit(json!({}));
    let sent_at = |intent: &str| {
        let shown = mesh.show(&line);
        shown["messages"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["intent"] == intent)
            .map(|it| it["sent_at"].as_i64().unwrap())
    };
    let asked_at = eventually("the request", || sent_at("request_validation"));
    std::thread::sleep(std::time::Duration::from_secs(3));
    drop(up);
    let (_up, api) = mesh.serve("up");
    let has_time_left = agentmesh_transport::now() < asked_at + 10_000;
    assert_eq!(api.settled(&line)["state"], "needs_review");
    let waited = sent_at("escalate_to_human").unwrap() - asked_at;
    assert!(waited >= 12_000 && (waited < 15_000 || !has_time_left), "{waited} ms");
    assert_eq!(mesh.timed_calls().len(), 3);
}

fn scaling_and_rolling_restarts_repeat_no_call(bus: Bus) {
    let mesh = Mesh::timed(bus, "concurrency: 2");
    let (_up, api) = mesh.serve("up");
    let (mut lines, mut replicas_seen) = (Vec::new(), HashSet::new());
    let mut work_until = |replicas: usize| {
        while replicas_seen.len() < replicas {
            let begun = mesh.timed_calls().len();
            lines.extend((lines.len()..begun + 24).map(|_| api.submit(json!({"sleep": 0.4}))));
            replicas_seen.extend(mesh.await_timed_calls(begun + 1).iter().map(|call| call.replica));
        }
    };
    work_until(1);
    mesh.cli(&["scale", "worker", "3"]).exits(0);
    work_until(3);
    let by_hand = mesh.start(&["agent", "worker"]);
    work_until(4);
    mesh.cli(&["scale", "worker", "0"]).exits(0);
    let _next = mesh.start(&["agent", "worker"]);
    by_hand.stop();
    work_until(5);
    all_done(&api, &lines);
    api.await_replicas(1);
    assert_eq!(mesh.timed_calls().len(), lines.len());
    mesh.cli(&["scale", "wroker", "1"]).exits(2).says("`worker`");
    mesh.cli(&["scale", "worker", "257"]).exits(2).says("at most 256");
}

fn quick_requests_overtake_a_slow_one(bus: Bus) {
    let mesh = Mesh::timed(bus, "");
    let (_up, api) = mesh.serve("up");
    let slow = api.submit(json!({"sleep": 500}));
    mesh.await_timed_calls(1);
    all_done(&api, &[(); 50].map(|()| api.submit(json!({}))));
    assert_eq!(mesh.show(&slow)["state"], "running");
}

fn a_request_that_kills_its_replica_goes_to_a_person_alone(bus: Bus) {
    let mesh = Mesh::timed(bus, "");
    let (_up, api) = mesh.serve("up");
    let beside = [(); 5].map(|()| api.submit(json!({"sleep": 1})));
    let poison = api.submit(json!({"kill_replica": true, "sleep": 0.05}));
    assert_eq!(mesh.show(&api.settled(&poison))["reviews"][0]["cause"], "ERR_REPLICA_LOST");
    all_done(&api, &beside);
    let kills = mesh.timed_calls().iter().filter(|call| call.job == text(&poison["job"])).count();
    assert!((4..=6).contains(&kills), "{kills}");
}

#[test]
fn a_second_orchestrator_takes_over_and_the_first_does_no_harm_when_it_wakes() {
    let mesh = Mesh::timed(Bus::Kafka, "concurrency: 64");
    let (_agent, (first, first_api)) = (mesh.start(&["agent", "worker"]), mesh.serve("orchestrator"));
    let (second, api) = mesh.serve_again();
    let submit = |api: &Api, id: usize| api.post("/v1/jobs", json!({"id": id.to_string(), "input": {"sleep": 1}}));
    let mut lines: Vec<_> = (0..40).map(|id| submit(&first_api, id)).collect();
    first.signal(Signal::STOP);
    lines.extend((20..60).map(|id| submit(&api, id)));
    all_done(&api, &lines);
    first.signal(Signal::CONT);
    lines.extend((50..70).map(|id| submit(&first_api, id)));
    all_done(&api, &lines);
    second.stop();
    assert_eq!(first_api.run(json!({}))["state"], "done");
    let calls = mesh.timed_calls();
    assert_eq!(calls.len(), 71);
    for call in calls {
        assert_eq!(first_api.settled(&json!({"job": call.job}))["output"]["work"]["token"], call.token);
    }
}

#[test]
fn a_second_copy_of_a_request_is_not_run_by_the_next_replica() {
    let mesh = Mesh::timed(Bus::Kafka, "");
    let (first, (_orchestrator, api)) = (mesh.start(&["agent", "worker"]), mesh.serve("orchestrator"));
    let (answered, running) = (api.run(json!({})), api.submit(json!({"sleep": 8})));
    mesh.await_timed_calls(2);
    first.signal(Signal::TERM);
    let _second = mesh.start(&["agent", "worker"]);
    api.run(json!({}));
    kafka_admin(&service("KAFKA"), &["double", &format!("{}.role.worker", mesh.name), "3"]);
    all_done(&api, &[answered, running, api.run(json!({"sleep": 1}))]);
    assert_eq!(mesh.timed_calls().len(), 4);
}

#[test]
fn rewound_offsets_change_no_job_that_has_ended() {
    let mesh = Mesh::timed(Bus::Kafka, "");
    let line = mesh.run(json!({})).exits(0).line();
    let before = mesh.show(&line);
    kafka_admin(&service("KAFKA"), &["empty", &format!("{}.presence", mesh.name)]);
    for group in ["role.worker", "orchestrators"] {
        kafka_admin(&service("KAFKA"), &["rewind", &format!("{}.{group}", mesh.name)]);
    }
    let (_up, api) = mesh.serve("up");
    eventually("the repeat to end", || mesh.timed_calls().get(1)?.ended);
    api.run(json!({}));
    assert_eq!(mesh.show(&line), before);
}

#[test]
fn a_full_disk_gives_an_error_and_loses_no_acknowledged_job() {
    let mesh = Mesh::new(
        Bus::Embedded,
        "agents: {echo: {rules: [{output: '{{ text }}'}]}}\nworkflows: {main: {steps: {a: {agent: echo, with: '{{ input }}'}}}}",
    );
    // A limit on the size of files stands in for the disk, which only root could mount.
    let mut limited = mesh.command("sh");
    limited
        .args(["-c", "trap '' XFSZ; ulimit -f 6000; exec \"$0\" up --listen 127.0.0.1:0"])
        .arg(crate::harness::binary());
    let (up, api) = mesh.await_server(crate::harness::Process::start(&mut limited));
    let input = json!({"text": "x".repeat(20_000)});
    let submit = |_| api.try_post("/v1/jobs", &json!({"input": input}), crate::harness::PATIENCE);
    let acknowledged: Vec<_> = (0..10_000).map_while(submit).collect();
    up.finish().exits(2).says("cannot write");
    assert!(acknowledged.len() > 5);
    let (_up, api) = mesh.serve("up");
    acknowledged.iter().for_each(|line| assert_eq!(api.settled(line)["output"]["a"], input["text"]));
}

#[test]
fn requests_that_wait_behind_a_lone_one_run_once_when_the_role_grows() {
    let mesh = Mesh::timed(Bus::Kafka, "");
    let (_up, api) = mesh.serve("up");
    let mut lines = vec![api.submit(json!({"sleep": 8}))];
    for count in 1..=2 {
        let replica = mesh.await_timed_calls(count)[count - 1].replica;
        std::thread::sleep(std::time::Duration::from_secs(1));
        signal(replica, Signal::KILL);
    }
    mesh.await_timed_calls(3);
    lines.extend((0..7).map(|_| api.submit(json!({}))));
    mesh.cli(&["scale", "worker", "3"]).exits(0);
    all_done(&api, &lines);
    assert_eq!(mesh.timed_calls().iter().filter(|call| call.context == json!({})).count(), 7);
}
