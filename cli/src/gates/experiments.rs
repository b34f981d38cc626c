//! The gates that need runs of their own.

use super::trial::{Bench, NARROW, Outcome, spread};
use super::{FEWEST, Measure, Verdict};
use agentmesh_core::learning::AlertKind;
use agentmesh_core::learning::statistics::Sample;
use agentmesh_core::{JobState, Review};
use agentmesh_definition::{Mesh, Mode, Step, Work};
use agentmesh_messages::{Json, Millis, Name};
use agentmesh_service::DriftView;
use anyhow::Result;
use std::time::{Duration, Instant};

/// A stopped role will not come back, so waiting for it proves nothing.
const PATIENCE: Millis = 50;
const MOST_SAMPLES_FOR_A_ROLE: usize = 1000;
const MOST_SAMPLES_FOR_LEARNING: usize = 4000;
const MOST_WITHHELD: usize = 20;

pub async fn isolation(bench: &Bench) -> Result<Vec<Measure>> {
    let (samples, mut measures) = (spread(&bench.samples, MOST_SAMPLES_FOR_A_ROLE), Vec::new());
    for name in bench.mesh.roles.keys() {
        let stop = |mesh: &mut Mesh| {
            let role = &mut mesh.roles[name];
            (role.replicas, role.timeout, role.queue_timeout, role.max_retries) = (0, Some(PATIENCE), PATIENCE, 0);
        };
        let mut jobs = bench.run(&format!("without `{name}`"), stop, &samples, MOST_SAMPLES_FOR_A_ROLE).await?;
        // What lies behind an `approve` is not known, since no trial stands in for a person.
        jobs.retain(|it| it.story.reviews.is_empty() || !it.story.reviews.iter().all(Review::is_gate));
        let is_complete = |it: &&Outcome| it.line.state == JobState::Done;
        let degraded = format!("{} are degraded", jobs.iter().filter(|it| !it.line.degraded.is_empty()).count());
        measures.push(Measure::of_sample(
            format!("jobs that complete without `{name}`"),
            jobs.iter().filter(is_complete).count(),
            jobs.len(),
            0.95,
            &degraded,
        ));
    }
    Ok(measures)
}

/// A job scores its quality, or else 1 if it is done, divided by the actions that a step of it needed.
fn score(job: &Outcome) -> f64 {
    let choices =
        job.story.steps.iter().map(|it| it.choices.len()).filter(|count| *count > 0).map(|count| count as f64);
    let quality = job.quality.unwrap_or(f64::from(job.line.state == JobState::Done));
    quality / choices.collect::<Sample>().mean().unwrap_or(1.0)
}

fn has_choice(mesh: &Mesh, workflow: &Name) -> bool {
    mesh.workflows[workflow].steps.values().map(Step::body).any(|step| match &step.work {
        Work::Workflow(inner) => has_choice(mesh, inner),
        _ => mesh.contenders(step).is_some(),
    })
}

pub async fn scheduling(bench: &Bench) -> Result<Vec<Measure>> {
    const OF: &str = "gain over rules alone";
    if !has_choice(&bench.mesh, &bench.workflow) {
        return Ok(vec![Measure::new(OF, None, 0.15, "no step has a choice of roles or actions".to_owned())]);
    }
    let samples = spread(&bench.samples, MOST_SAMPLES_FOR_LEARNING);
    let scores = async |how, mode| {
        anyhow::Ok(
            bench
                .run_and_judge(how, |mesh| mesh.scheduler.mode = mode, &samples, NARROW)
                .await?
                .iter()
                .map(score)
                .collect::<Vec<_>>(),
        )
    };
    let (of_rules, of_all) =
        (scores("with rules alone", Mode::Rules).await?, scores("with all three layers", Mode::Learning).await?);
    let differences: Sample = of_all.iter().zip(&of_rules).map(|(all, rules)| all - rules).collect();
    let [before, after] = [of_rules, of_all].map(|it| it.into_iter().collect::<Sample>().mean().unwrap_or(0.0));
    let (p, gain) = (differences.p_value().unwrap_or(1.0), (after - before) / before.max(0.001));
    let measure = Measure::new(
        OF,
        Some(gain),
        0.15,
        format!("a mean score of {after:.3} against {before:.3} over {} jobs; p = {p:.4}", samples.len()),
    );
    let is_open = differences.count < FEWEST || (measure.verdict == Verdict::Pass && p >= 0.01);
    Ok(vec![Measure { verdict: if is_open { Verdict::NotEnoughData } else { measure.verdict }, ..measure }])
}

pub async fn drift(bench: &Bench) -> Result<Vec<Measure>> {
    let required = bench.mesh.required_inputs(&bench.mesh.workflows[&bench.workflow]);
    let mut sources: indexmap::IndexSet<_> = required.iter().map(|(.., source)| source).collect();
    sources.truncate(MOST_WITHHELD);
    if sources.is_empty() {
        return Ok(vec![Measure::new(
            "alerts",
            None,
            1.0,
            "no role requires a field that every job's input must supply".to_owned(),
        )]);
    }
    let withhold = async |client: &crate::client::Client| {
        let mut measures = Vec::new();
        for source in sources {
            let fields = bench.samples[0].fields().unwrap_or_default();
            let (input, began) = (
                Json::object(&fields.into_iter().filter(|(name, _)| name != source).collect::<Vec<_>>()),
                Instant::now(),
            );
            // A job that goes on for a minute has not missed the field in time.
            if let Ok(submitted) = tokio::time::timeout(Duration::from_secs(59), bench.submit(client, &input)).await {
                submitted?;
            }
            let roles: Vec<DriftView> = client.get(&["drift"], &[]).await?;
            let mut alerts = roles.iter().flat_map(|it| it.alerts.iter().map(move |alert| (&it.role, alert)));
            let is_raised = alerts.any(|(role, it)| {
                it.kind == AlertKind::MissingContext
                    && required.contains(&(role.clone(), it.field.clone(), source.clone()))
            });
            let detail = if is_raised {
                format!("after {:.2} s", began.elapsed().as_secs_f64())
            } else {
                "none was raised".to_owned()
            };
            measures.push(Measure::new(format!("an alert without `{source}`"), Some(is_raised.into()), 1.0, detail));
        }
        Ok(measures)
    };
    bench.with_trial(|_| {}, withhold).await
}
