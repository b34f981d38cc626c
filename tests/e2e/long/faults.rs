//! Real processes on three brokers, under random faults.

use super::checker::{self, Harm};
use super::cluster::{Cluster, Service};
use super::proxy::{Cut, Proxy};
use super::setting;
use crate::harness::{Api, Broker, Process, eventually, kafka_admin, seconds};
use rustix::process::Signal;
use serde_json::json;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

const MESH: &str = "agents:
  worker: {command: TIMED, concurrency: 64}
  judge: {command: TIMED, concurrency: 64}
workflows:
  main:
    steps:
      first:
        agent: worker
        with: {sleep: '{{ input.sleep }}', dispute: '{{ input.dispute }}'}
        validate: {by: judge, max_rounds: 0, timeout: 2m}
      last: {agent: worker, with: {first: '{{ steps.first.token }}'}}";
const BETWEEN_JOBS: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    Pause,
    Cut(Cut),
}

/// Lasts for `span`, and then puts things right.
fn inflict(fault: Fault, span: Duration, process: &mut Option<Process>, name: &str, proxy: &Proxy) {
    let running = process.as_mut().unwrap();
    if let Some(status) = running.ended() {
        panic!("{name} has ended by itself ({status}):\n{}", running.errors());
    }
    match fault {
        Fault::Kill => *process = None,
        Fault::Pause => running.signal(Signal::STOP),
        Fault::Cut(cut) => proxy.set(name, Some(cut)),
    }
    sleep(span);
    proxy.set(name, None);
    process.iter().for_each(|it| it.signal(Signal::CONT));
}

/// As a careful client does: the same id to one orchestrator after another, until one acknowledges it.
fn submit(apis: &[Api], job: usize) {
    let sleep = [0.0, 0.0, 0.05, 0.3, 1.5][job % 5];
    let body = json!({"id": job.to_string(), "input": {"sleep": sleep, "dispute": job.is_multiple_of(101)}});
    let mut apis = apis.iter().cycle().skip(job % 3);
    eventually("an acknowledgement", || apis.next()?.try_post("/v1/jobs", &body, Duration::from_secs(2)));
}

fn await_rest(api: &Api) {
    let count = |state| api.get(&format!("/v1/jobs?state={state}&limit=10000")).as_array().unwrap().len();
    let (mut left, mut rests) = (usize::MAX, 0);
    while rests < 3 {
        left = eventually("jobs to move", || {
            Some(count("pending") + count("running")).filter(|now| *now < left || *now == 0 || left == 0)
        });
        rests = if left == 0 { rests + 1 } else { 0 };
        sleep(Duration::from_secs(1));
    }
}

#[test]
fn random_faults_lose_and_double_nothing() {
    let (jobs, seed) = (setting("JOBS", 20_000), setting("SEED", fastrand::usize(..1_000_000)));
    println!("AGENTMESH_SEED={seed}");
    let mut cluster = Cluster::start();
    let mesh = cluster.mesh(MESH);
    let folders = [(); 3].map(|()| mesh.copy());
    let start = |(number, folder)| Service::orchestrator(folder, format!("orchestrator-{number}"));
    let (mut orchestrators, apis): (Vec<_>, Vec<_>) = folders.iter().enumerate().map(start).unzip();
    let apis: Vec<Api> = apis.into_iter().map(Api::ready).collect();
    let start = |(number, role): (usize, &str)| Service::new(&mesh, format!("agent-{number}"), &["agent", role]);
    let mut agents: Vec<_> =
        ["worker", "worker", "worker", "judge", "judge"].into_iter().enumerate().map(start).collect();
    apis[0].await_replicas(agents.len());
    assert_eq!(kafka_admin(&cluster.brokers[0].address(), &["describe", &format!("{}.journal", mesh.name)]), "3 2");

    let (next, began, harms, tally) =
        (AtomicUsize::new(0), Instant::now(), Mutex::new(Vec::new()), Mutex::new(BTreeMap::new()));
    // Brokers, orchestrators and agents each suffer one fault after another, and so the three kinds overlap.
    let havoc = |kind: &str, faults: &[Fault], rest: u64, hit: &mut dyn FnMut(usize, Fault, Duration)| {
        let mut random = fastrand::Rng::with_seed((seed + kind.len()) as u64);
        while next.load(Relaxed) < jobs {
            let (victim, fault) = (random.usize(..15), *random.choice(faults).unwrap());
            let longest = random.choice([2000, 5000, 16_000]).unwrap();
            let span = Duration::from_millis(random.u64(200..longest));
            println!("{:.1} {kind} {victim} {fault:?} {span:?}", seconds());
            *tally.lock().unwrap().entry(format!("{kind} {fault:?}")).or_insert(0) += 1;
            hit(victim, fault, span);
            sleep(Duration::from_millis(random.u64(rest * 500..rest * 1500)));
        }
    };
    let (all_faults, proxy) =
        ([Fault::Kill, Fault::Kill, Fault::Pause, Fault::Cut(Cut::Reset), Fault::Cut(Cut::Stall)], &cluster.proxy);
    let mut broker_faults = Vec::new();
    let hit_service =
        |Service { name, process, .. }: &mut Service, fault, span| inflict(fault, span, process, name, proxy);
    scope(|scope| {
        for _ in 0..256 {
            scope.spawn(|| {
                while let job = next.fetch_add(1, Relaxed)
                    && job < jobs
                {
                    sleep((began + BETWEEN_JOBS * job as u32).saturating_duration_since(Instant::now()));
                    submit(&apis, job);
                }
            });
        }
        scope.spawn(|| {
            havoc("broker", &[Fault::Kill, Fault::Pause], 30, &mut |victim, fault, span| {
                broker_faults.push(seconds());
                let broker: &mut Broker = &mut cluster.brokers[victim % 3];
                inflict(fault, span, &mut broker.process, "a broker", proxy);
                broker.process.is_none().then(|| broker.start());
                broker.await_port();
            })
        });
        scope.spawn(|| {
            havoc("orchestrator", &all_faults, 5, &mut |victim, fault, span| {
                let service = &mut orchestrators[victim % 3];
                hit_service(service, fault, span);
                service.process.is_none().then(|| service.start());
            })
        });
        havoc("agent", &all_faults, 5, &mut |victim, fault, span| {
            let service = &mut agents[victim % 5];
            let (replica, from) = (service.process.as_ref().unwrap().id(), seconds());
            hit_service(service, fault, span);
            println!("{from:.1} that was replica {replica}");
            harms.lock().unwrap().push(Harm { replica, from, to: seconds() });
            service.process.is_none().then(|| service.start());
        });
    });
    let (api, tally) = (apis[0].clone().ready(), tally.into_inner().unwrap());
    let faults: usize = tally.values().sum();
    println!("{jobs} jobs acknowledged in {:.0?} under {faults} faults: {tally:?}", began.elapsed());

    await_rest(&api);
    checker::only_disputes_wait(&api, (0..jobs).step_by(101));
    mesh.cli(&["decide", "--all", "--approve", "--url", &api.url]).exits(0);
    await_rest(&api);
    let (live, calls) = (checker::conversations(&api, jobs), mesh.timed_calls());
    let parsed = checker::by_id(&live);
    checker::one_result_for_each_step(&parsed, &calls);
    checker::negotiations_are_closed(&parsed);
    let fresh = mesh.copy();
    let (_rebuilding, rebuilt) = fresh.serve("orchestrator");
    for other in apis[1..].iter().chain([&rebuilt]) {
        assert!(checker::conversations(&other.clone().ready(), jobs) == live, "{} has another history", other.url);
    }
    let harms = harms.into_inner().unwrap();
    let (repeated, beyond) = checker::repeats(&calls, &harms);
    let (_, unaccounted) =
        checker::repeats(&calls, &harms.iter().map(|it| it.since_broker_fault(&broker_faults)).collect::<Vec<_>>());
    println!(
        "{} calls, {repeated} of them repeats; {} ended over a second before their replica was harmed",
        calls.len(),
        beyond.len()
    );
    println!("{} of those are not owed to a broker that had just failed", unaccounted.len());
    for same in &unaccounted {
        for call in same {
            let counted = parsed[&call.job].to_string().contains(&call.token);
            println!(
                "{} on {} from {:.2} to {:.2?}, counted: {counted}",
                call.key, call.replica, call.began, call.ended
            );
        }
        println!("{}", parsed[&same[0].job]["messages"]);
    }
    assert!(unaccounted.is_empty() && (faults >= 100 || jobs < 20_000));
}

#[test]
fn a_minute_without_any_broker_escalates_and_repeats_nothing() {
    for fault in [Fault::Kill, Fault::Pause] {
        let mut cluster = Cluster::start();
        let mesh = cluster.mesh(&MESH.replace(", timeout: 2m", "").replace("concurrency: 64", "replicas: 2"));
        let (_up, api) = mesh.serve("up");
        let jobs = 1..400;
        let submit = |job: usize| json!({"id": job.to_string(), "input": {"sleep": ([0.0, 0.1, 2.0][job % 3]), "dispute": false}});
        scope(|scope| jobs.clone().map(submit).for_each(|job| _ = scope.spawn(|| api.post("/v1/jobs", job))));
        mesh.await_timed_calls(300);
        scope(|scope| {
            for broker in &mut cluster.brokers {
                scope.spawn(|| {
                    inflict(fault, Duration::from_secs(60), &mut broker.process, "a broker", &cluster.proxy);
                    broker.process.is_none().then(|| broker.start());
                });
            }
        });
        let (back, before) = (Instant::now(), mesh.timed_calls().len());
        await_rest(&api);
        let shown: Vec<_> = jobs.clone().map(|job| api.get(&format!("/v1/jobs/{job}/messages")).to_string()).collect();
        let (calls, escalated) =
            (mesh.timed_calls().len(), shown.iter().filter(|it| it.contains("escalate_to_human")).count());
        println!(
            "{fault:?} after {before} calls: {calls} in all, {escalated} escalations, done {:.0?} later",
            back.elapsed()
        );
        for same in checker::repeats(&mesh.timed_calls(), &[]).1 {
            println!("{same:?}\n{}", mesh.cli(&["show", &same[0].job]).output);
        }
        assert_eq!((calls, escalated), (3 * jobs.len(), 0));
    }
}
