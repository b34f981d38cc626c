//! Logs on standard error, and spans over OTLP under the standard `OTEL_*` variables.
//!
//! A span is recorded once it is over, with ids that follow from the job's messages. A trace therefore
//! stays whole across processes and restarts, and costs nothing while no endpoint is set.

use agentmesh_messages::{JobId, Millis, TraceContext};
use anyhow::{Context, Result};
use opentelemetry::trace::{SpanContext, SpanKind, Status, TraceFlags, TraceState};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{
    BatchConfigBuilder, BatchSpanProcessor, Config, SamplingDecision, SpanData, SpanProcessor,
};
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, SystemTime};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};

/// Attribute names, from OpenTelemetry's conventions. Those for GenAI still move, so they stand here alone.
pub mod key {
    pub const OPERATION: &str = "gen_ai.operation.name";
    pub const AGENT: &str = "gen_ai.agent.name";
    pub const PROVIDER: &str = "gen_ai.provider.name";
    pub const REQUEST_MODEL: &str = "gen_ai.request.model";
    pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
    pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
    pub const RESPONSE_MODEL: &str = "gen_ai.response.model";
    pub const FINISH_REASONS: &str = "gen_ai.response.finish_reasons";
    pub const TEMPERATURE: &str = "gen_ai.request.temperature";
    pub const MAX_TOKENS: &str = "gen_ai.request.max_tokens";
    pub const TOOL: &str = "gen_ai.tool.name";
    pub const TOOL_CALL: &str = "gen_ai.tool.call.id";
    pub const SKILL: &str = "agentmesh.skill";
    pub const ERROR: &str = "error.type";
    pub const MESSAGE_ID: &str = "messaging.message.id";
    pub const JOB: &str = "agentmesh.job";
    pub const STATE: &str = "agentmesh.state";
    pub const STEP: &str = "agentmesh.step";
    pub const ROLE: &str = "agentmesh.role";
    pub const VERDICT: &str = "agentmesh.verdict";
    pub const OUTCOME: &str = "agentmesh.outcome";
    pub const INTENT: &str = "agentmesh.intent";
    pub const REVISION: &str = "agentmesh.revision";
    pub const CONFIDENCE: &str = "agentmesh.confidence";
}

pub const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

static SPANS: OnceLock<BatchSpanProcessor> = OnceLock::new();

tokio::task_local! {
    /// The job that the current task works on. Its log lines carry both ids.
    pub static JOB: (JobId, TraceContext);
}

/// An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `RUST_LOG` overrides `default_filter`. A program that has set up `tracing` itself keeps its own.
pub fn init_logs(default_filter: &str) {
    // The MCP and model clients' own lines hold URLs, and so perhaps keys.
    let filter = EnvFilter::new(variable("RUST_LOG").unwrap_or_else(|| format!("{default_filter},rmcp=off,genai=off")));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_ansi(false);
    let _ = logs.with_writer(std::io::stderr).fmt_fields(JobFields).log_internal_errors(false).try_init();
}

struct JobFields;

impl<'w> FormatFields<'w> for JobFields {
    fn format_fields<R: RecordFields>(&self, mut writer: Writer<'w>, fields: R) -> std::fmt::Result {
        DefaultFields::new().format_fields(writer.by_ref(), fields)?;
        JOB.try_with(|(job, trace)| write!(writer, " job={job} trace_id={}", trace.trace_id_hex())).unwrap_or(Ok(()))
    }
}

pub fn otlp_setting(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}")).or(variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

pub fn wants_traces() -> bool {
    variable("OTEL_TRACES_EXPORTER").map_or(otlp_setting("ENDPOINT").is_some(), |it| it.contains("otlp"))
        && variable("OTEL_SDK_DISABLED").is_none_or(|it| !it.eq_ignore_ascii_case("true"))
}

/// Starts exporting, where an OTLP endpoint is set. `OTEL_SERVICE_NAME` overrides `service`.
pub fn init_traces(mesh: &str, service: &str) -> Result<()> {
    if !wants_traces() {
        return Ok(());
    }
    let exporter = match otlp_setting("PROTOCOL") {
        Some(_) => SpanExporter::builder().build(),
        None => SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).build(),
    };
    let mut batches = BatchConfigBuilder::default();
    if variable("OTEL_BSP_MAX_QUEUE_SIZE").is_none() {
        // The usual 2,048 spans are a tenth of a second under load.
        batches = batches.with_max_queue_size(32_768);
    }
    if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
        // What has not left is lost with a killed process.
        batches = batches.with_scheduled_delay(Duration::from_millis(200));
    }
    let exporter = exporter.context("cannot set up the OTLP exporter; check the OTEL_* variables")?;
    let mut spans = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build()).build();
    let name = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| service.to_owned());
    let namespace = KeyValue::new("service.namespace", mesh.to_owned());
    spans.set_resource(&Resource::builder().with_service_name(name).with_attribute(namespace).build());
    let _ = SPANS.set(spans);
    Ok(())
}

/// Sends the spans that are still waiting. A dead collector delays it by two seconds at most.
pub async fn flush() {
    if let Some(spans) = SPANS.get() {
        let _ = tokio::task::spawn_blocking(|| spans.shutdown_with_timeout(Duration::from_secs(2))).await;
    }
}

/// Resolves once the spans so far have left, or have been given up.
pub fn export_now() -> tokio::task::JoinHandle<()> {
    tokio::task::spawn_blocking(|| drop(SPANS.get().map(SpanProcessor::force_flush)))
}

pub fn time(at: Millis) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(at.max(0) as u64)
}

/// The root of a new job's trace. `OTEL_TRACES_SAMPLER` decides here, once, for every process.
pub fn new_trace() -> TraceContext {
    static CONFIG: LazyLock<Config> = LazyLock::new(Config::default);
    let trace_id = crate::random();
    let sampling = CONFIG.sampler.should_sample(None, trace_id.into(), "job", &SpanKind::Internal, &[], &[]);
    TraceContext { trace_id, span_id: new_span_id(), sampled: sampling.decision == SamplingDecision::RecordAndSample }
}

pub fn new_span_id() -> u64 {
    crate::random() as u64 | 1
}

pub fn is_exporting() -> bool {
    SPANS.get().is_some()
}

pub struct Span {
    pub name: String,
    pub kind: SpanKind,
    pub parent: Option<u64>,
    pub during: Range<SystemTime>,
    pub attributes: Vec<KeyValue>,
    /// A code, never a user's text: prompts and outputs stay out of traces.
    pub error: Option<String>,
}

/// Records a span that is over. `span` is called only if it will be exported.
pub fn record(context: TraceContext, span: impl FnOnce() -> Span) {
    let Some(spans) = SPANS.get().filter(|_| context.sampled) else { return };
    let Span { name, kind, parent, during, mut attributes, error } = span();
    attributes.extend(error.clone().map(|code| KeyValue::new(key::ERROR, code)));
    let (trace_id, span_id) = (context.trace_id.into(), context.span_id.into());
    spans.on_end(SpanData {
        span_context: SpanContext::new(trace_id, span_id, TraceFlags::SAMPLED, false, TraceState::NONE),
        parent_span_id: parent.unwrap_or(0).into(),
        parent_span_is_remote: false,
        span_kind: kind,
        name: name.into(),
        start_time: during.start.min(during.end),
        end_time: during.end,
        attributes,
        dropped_attributes_count: 0,
        events: Default::default(),
        links: Default::default(),
        status: error.map_or(Status::Unset, Status::error),
        instrumentation_scope: InstrumentationScope::builder("agentmesh").build(),
    });
}
