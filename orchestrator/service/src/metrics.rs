//! What Prometheus scrapes. Counters and histograms are this process's own; gauges describe the whole mesh.

use crate::spans::{outcome_name, verdict_name};
use crate::{DriftView, LoadView, Orchestrator};
use agentmesh_core::{Observation, Observed};
use agentmesh_definition::Mesh;
use agentmesh_messages::{Millis, Name};
use agentmesh_transport::{now, telemetry};
use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeLabelValue, LabelValueEncoder};
use prometheus_client::metrics::{counter::Counter, exemplar::HistogramWithExemplars, family::Family, gauge::Gauge};
use prometheus_client::registry::{Metric, Registry};
use std::sync::atomic::AtomicU64;

const SECONDS: [f64; 17] =
    [0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 3600.0, 86_400.0];
const CONFIDENCES: [f64; 11] = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0];
/// Agents choose the names of failures and models. Past this many, the rest are `other`.
const MAX_FOREIGN_NAMES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Value(Name);

impl EncodeLabelValue for Value {
    fn encode(&self, encoder: &mut LabelValueEncoder<'_>) -> std::fmt::Result {
        self.0.as_str().encode(encoder)
    }
}

type Labels<const N: usize> = [(&'static str, Value); N];
type Counters<const N: usize> = Family<Labels<N>, Counter>;
type Histogram = HistogramWithExemplars<[(&'static str, String); 1]>;
type OfRole = fn(&crate::RoleLoad) -> f64;
type Histograms = Family<Labels<1>, Histogram, fn() -> Histogram>;

fn label(name: &'static str, value: impl Into<Name>) -> (&'static str, Value) {
    (name, Value(value.into()))
}

/// Whether a label can hold it as it is.
fn is_plain(value: &str) -> bool {
    value.len() <= 100 && !value.contains(|it: char| it.is_control() || matches!(it, '"' | '\\'))
}

pub(crate) struct Metrics {
    registry: Registry,
    foreign_names: Mutex<foldhash::HashSet<Name>>,
    jobs_ended: Counters<2>,
    replies: Counters<2>,
    retries: Counters<1>,
    negotiations: Counters<2>,
    verdicts: Counters<2>,
    escalations: Counters<2>,
    tokens: Counters<3>,
    cost: Family<Labels<2>, Counter<f64, AtomicU64>>,
    pub dead_letters: Counter,
    pub webhook_failures: Counter,
    job_duration: Histograms,
    step_duration: Histograms,
    queue_wait: Histograms,
    negotiation_duration: Histograms,
    confidence: Histograms,
}

fn registry(mesh: &Mesh) -> Registry {
    Registry::with_prefix_and_labels("agentmesh", [("mesh".into(), mesh.name.to_string().into())].into_iter())
}

fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new(mesh: &Mesh) -> Self {
        let (mut registry, times) =
            (registry(mesh), || Histograms::new_with_constructor(|| Histogram::new(SECONDS.into_iter())));
        let confidences = Histograms::new_with_constructor(|| Histogram::new(CONFIDENCES.into_iter()));
        let all = &mut registry;
        let metrics = Self {
            foreign_names: Mutex::default(),
            jobs_ended: add(all, "jobs_ended", "Jobs that have ended", Family::default()),
            replies: add(all, "replies", "Replies that counted", Family::default()),
            retries: add(all, "retries", "Requests sent again, after a fault or a lost replica", Family::default()),
            negotiations: add(all, "negotiations", "Negotiations, by the role asked", Family::default()),
            verdicts: add(all, "verdicts", "Answers to request_validation", Family::default()),
            escalations: add(all, "escalations", "Reviews opened", Family::default()),
            tokens: add(all, "tokens", "Tokens of every attempt", Family::default()),
            cost: add(all, "cost", "Money of every attempt on a model with a price", Family::default()),
            dead_letters: add(all, "dead_letters", "Unusable records in the inbox", Counter::default()),
            webhook_failures: add(all, "webhook_failures", "Deliveries that will be tried again", Counter::default()),
            job_duration: add(all, "job_duration_seconds", "From submit to end", times()),
            step_duration: add(all, "step_duration_seconds", "From request to reply", times()),
            queue_wait: add(all, "queue_wait_seconds", "Of that, the time in which no replica ran it", times()),
            negotiation_duration: add(
                all,
                "negotiation_duration_seconds",
                "From request to ack or escalation",
                times(),
            ),
            confidence: add(all, "confidence", "As replies state it", confidences),
            registry,
        };
        mesh.roles.keys().for_each(|role| drop(metrics.retries.get_or_create(&[label("role", role.clone())])));
        metrics
    }

    fn foreign(&self, name: &'static str, value: &Name) -> (&'static str, Value) {
        let mut names = self.foreign_names.lock();
        if is_plain(value) && names.len() < MAX_FOREIGN_NAMES {
            names.insert(value.clone());
        }
        label(name, if names.contains(value) { value.as_str() } else { "other" })
    }

    pub fn record(&self, Observed { trace, at, what, .. }: &Observed, mesh: &Mesh) {
        let observe = |family: &Histograms, label, value: f64| {
            let exemplar = (trace.sampled && telemetry::is_exporting()).then(|| [("trace_id", trace.trace_id_hex())]);
            family.get_or_create(&[label]).observe(value.max(0.0), exemplar, Some(telemetry::time(*at)));
        };
        let since = |then: Millis| (at - then) as f64 / 1000.0;
        let of = |role: &Name| label("role", role.clone());
        match what {
            Observation::Reply { role, sent_at, ran_micros, confidence, outcome } => {
                self.replies
                    .get_or_create(&[
                        of(role),
                        label("outcome", if matches!(outcome, Some(Err(_))) { "failed" } else { "ok" }),
                    ])
                    .inc();
                observe(&self.step_duration, of(role), since(*sent_at));
                ran_micros.inspect(|ran| observe(&self.queue_wait, of(role), since(*sent_at) - *ran as f64 / 1e6));
                confidence.inspect(|it| observe(&self.confidence, of(role), f64::from(*it)));
            }
            Observation::Usage { role, usage } => {
                let role = if mesh.roles.contains_key(role) { of(role) } else { self.foreign("role", role) };
                let model = usage.model.as_ref().map_or(label("model", "unknown"), |it| self.foreign("model", it));
                for (direction, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
                    self.tokens
                        .get_or_create(&[role.clone(), model.clone(), label("direction", direction)])
                        .inc_by(count.into());
                }
                let money = usage.money.filter(|money| money.is_finite() && *money >= 0.0);
                money.inspect(|money| _ = self.cost.get_or_create(&[role, model]).inc_by(*money));
            }
            Observation::Retry { role } => _ = self.retries.get_or_create(&[of(role)]).inc(),
            Observation::Negotiation { negotiation: it, outcome, .. } => {
                self.negotiations.get_or_create(&[of(&it.to), label("outcome", outcome_name(outcome))]).inc();
                observe(&self.negotiation_duration, of(&it.to), since(it.opened_at));
                if let Some(is_valid) = it.verdict() {
                    self.verdicts.get_or_create(&[of(&it.to), label("verdict", verdict_name(is_valid))]).inc();
                }
            }
            Observation::Escalation { role, cause } => {
                _ = self.escalations.get_or_create(&[of(role), self.foreign("cause", cause)]).inc()
            }
            Observation::Job { workflow, created_at, state, .. } if state.has_ended() => {
                let workflow = label("workflow", workflow.clone());
                self.jobs_ended.get_or_create(&[workflow.clone(), label("state", state.to_string())]).inc();
                observe(&self.job_duration, workflow, since(*created_at));
            }
            _ => {}
        }
    }
}

impl Orchestrator {
    /// In the OpenMetrics format.
    pub(crate) fn scrape(&self) -> String {
        let (LoadView { jobs, roles }, mut gauges) = (self.load(), registry(&self.mesh()));
        let mut gauge = |name, help, values: &mut dyn Iterator<Item = (Labels<1>, f64)>| {
            let family = add(&mut gauges, name, help, Family::<Labels<1>, Gauge<f64, AtomicU64>>::default());
            values.for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        };
        gauge("jobs", "Open jobs", &mut jobs.iter().map(|(state, count)| ([label("state", *state)], *count as f64)));
        let of_roles: [(_, _, OfRole); 5] = [
            ("steps_queued", "Requests that no replica has confirmed", |it| it.backlog.queued as f64),
            ("steps_running", "Requests that a replica has confirmed", |it| it.backlog.running as f64),
            ("oldest_queued_seconds", "The age of the oldest queued request", |it| {
                it.backlog.oldest_queued_at.map_or(0, |at| now() - at).max(0) as f64 / 1000.0
            }),
            ("replicas", "Replicas that take requests", |it| it.replicas.into()),
            ("slots", "Their slots", |it| it.slots as f64),
        ];
        for (name, help, value) in of_roles {
            gauge(name, help, &mut roles.iter().map(|(role, load)| ([label("role", role.clone())], value(load))));
        }
        let drift = self.drift();
        let of_role = |it: &DriftView| label("role", it.role.clone());
        gauge(
            "drift_alerts",
            "Open alerts of the drift monitor",
            &mut drift.iter().map(|it| ([of_role(it)], it.alerts.len() as f64)),
        );
        let errors = &mut drift.iter().filter_map(|it| Some(([of_role(it)], it.calibration_error?)));
        gauge("calibration_error", "Expected calibration error of the claimed confidence", errors);
        let rates = add(
            &mut gauges,
            "drift_rate",
            "Share of calls in the open window",
            Family::<Labels<3>, Gauge<f64, AtomicU64>>::default(),
        );
        for (view, (part, names)) in drift
            .iter()
            .flat_map(|it| it.windows.last().into_iter().flat_map(|it| &it.rates).map(move |part| (it, part)))
        {
            for (name, rate) in names.iter().filter(|(name, _)| is_plain(name)) {
                rates
                    .get_or_create(&[of_role(view), label("part", part.clone()), label("name", name.clone())])
                    .set(*rate);
            }
        }
        let partitions = self.own_partitions().len();
        add(&mut gauges, "partitions", "Partitions that this process drives", Gauge::<i64>::default())
            .set(partitions as i64);
        add(&mut gauges, "flagged_subjects", "Subjects that need attention", Gauge::<i64>::default())
            .set(self.flags.raised().len() as i64);

        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode_registry(&mut text, &self.metrics.registry);
        let _ = prometheus_client::encoding::text::encode(&mut text, &gauges);
        text
    }
}
