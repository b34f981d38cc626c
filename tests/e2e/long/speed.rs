//! What a job costs as the mesh grows, what rest costs, and how two orchestrators share work. These only print figures.

use super::cluster::{Cluster, Service};
use super::scale::resident_bytes;
use super::setting;
use crate::harness::{Api, Bus, Mesh, Server};
use serde_json::json;
use std::thread::sleep;
use std::time::{Duration, Instant};

on_both_buses!(growth, rest);

/// Steps in a row, each of which passes the document on.
fn chain(steps: usize, roles: usize) -> String {
    let role = |it| format!("r{it}: {{rules: [{{output: '{{{{ doc }}}}'}}], concurrency: 256}}, ");
    let source = |it: usize| it.checked_sub(1).map_or("input".to_owned(), |before| format!("steps.s{before}"));
    let step = |it| format!("s{it}: {{agent: r{}, with: {{doc: '{{{{ {} }}}}'}}}}, ", it % roles, source(it));
    let (roles, all): (String, String) = ((0..roles).map(role).collect(), (0..steps).map(step).collect());
    format!("agents: {{{roles}}}\nworkflows: {{w: {{steps: {{{all}}}, output: '{{{{ {} }}}}'}}}}", source(steps))
}

fn write_rows(mesh: &Mesh, jobs: usize, bytes: usize) {
    mesh.write_lines("rows.jsonl", (0..jobs).map(|number| json!({"number": number, "text": "x".repeat(bytes)})));
}

fn run_rows(mesh: &Mesh) -> Duration {
    let began = Instant::now();
    mesh.cli(&["run", "--each", "rows.jsonl", "--json"]).exits(0);
    began.elapsed()
}

fn median<const N: usize>(mut times: [Duration; N]) -> Duration {
    times.sort();
    times[N / 2]
}

fn growth(bus: Bus) {
    let collector = Server::start(|_, _| (200, json!({})));
    for (steps, roles, bytes, is_traced) in
        [(3, 3, 1000, false), (3, 3, 1000, true), (30, 3, 1000, false), (30, 30, 1000, false), (3, 3, 10_000, false)]
    {
        let endpoint = if is_traced { &collector.url } else { "" };
        let mesh = Mesh::new(bus, &chain(steps, roles)).with("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint);
        let (_up, jobs) = (mesh.serve("up"), if steps * bytes > 3000 { 1000 } else { 8000 });
        write_rows(&mesh, jobs, bytes);
        run_rows(&mesh);
        let each = median([(); 3].map(|()| run_rows(&mesh))) / jobs as u32;
        println!("{bus:?}: {steps} steps, {roles} roles, {bytes} bytes, traced {is_traced}: {each:.2?} a job");
    }
}

/// Of all its threads.
fn processor_time(pid: u32) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanos = |stat: String| stat.split(' ').next()?.parse::<u64>().ok();
    Duration::from_nanos(
        threads.filter_map(|it| nanos(std::fs::read_to_string(it.path().join("schedstat")).ok()?)).sum(),
    )
}

fn rest(bus: Bus) {
    let mesh = Mesh::new(bus, &chain(3, 3));
    write_rows(&mesh, 1, 1000);
    let (first, later) = (run_rows(&mesh), median([(); 5].map(|()| run_rows(&mesh))));
    println!("{bus:?}: `run` takes {first:.0?} the first time, and then {later:.0?}");
    let (up, api) = mesh.serve("up");
    run_rows(&mesh);
    let agents = api.get("/v1/agents");
    let replicas: Vec<_> = agents.as_array().unwrap().iter().map(|it| it["pid"].as_u64().unwrap() as u32).collect();
    let used = || replicas.iter().copied().chain([up.id()]).map(processor_time).sum::<Duration>();
    sleep(Duration::from_secs(3));
    let before = used();
    sleep(Duration::from_secs(10));
    let (share, memory) = ((used() - before).as_secs_f64() * 10.0, resident_bytes(replicas[0]) as f64 / 1e6);
    println!("{bus:?}: at rest the mesh takes {share:.2}% of a core, and a replica {memory:.1} MB");
}

#[test]
fn ten_minutes_at_full_load() {
    let (mesh, jobs) = (Mesh::new(Bus::Embedded, &chain(3, 3)), 20_000);
    let (_up, api) = mesh.serve("up");
    write_rows(&mesh, jobs, 100);
    for minute in 1..=setting("MINUTES", 10) {
        let (began, mut times) = (Instant::now(), Vec::new());
        while began.elapsed() < Duration::from_secs(58) {
            times.push(run_rows(&mesh));
        }
        let rate = (jobs * times.len()) as f64 / times.iter().sum::<Duration>().as_secs_f64();
        let (line, ended) = (api.run(json!({})), Instant::now());
        assert_eq!(api.get("/v1/jobs?state=done&limit=1")[0]["job"], line["job"]);
        println!("minute {minute}: {rate:.0} jobs/s; a finished job is listed after {:.0?}", ended.elapsed());
    }
}

#[test]
fn two_orchestrators_on_three_brokers() {
    let cluster = Cluster::start();
    let mesh = cluster.mesh(&chain(3, 3));
    let other = mesh.copy();
    let orchestrators = [(&mesh, "first"), (&other, "second")].map(|(it, name)| Service::orchestrator(it, name.into()));
    let _agents = ["r0", "r1", "r2"].map(|role| Service::new(&mesh, role.into(), &["agent", role]));
    orchestrators.iter().for_each(|(_, api)| api.clone().ready().await_replicas(3));
    sleep(Duration::from_secs(5));
    write_rows(&mesh, 10_000, 1000);
    run_rows(&mesh);
    let ended = |api: &Api| {
        let metrics = api.call(reqwest::Method::GET, "/metrics", "").1;
        let counts = metrics.lines().filter(|it| it.starts_with("agentmesh_jobs_ended_total"));
        counts.map(|it| it.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum::<u32>()
    };
    let shares = orchestrators.each_ref().map(|(_, api)| ended(api));
    println!("the orchestrators have driven {shares:?} jobs");
    assert_eq!(shares.iter().sum::<u32>(), 10_000);
}
