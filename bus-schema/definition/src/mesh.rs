//! A valid definition. Every name in it refers to something that exists.

use crate::{Contract, Drift, Fields, Registered, Scheduler, Skill, Source, Step, Template, Work, Workflow};
use agentmesh_messages::{Confidence, Intent, Json, Millis, Name, Offer};
use indexmap::IndexMap;
use serde_json::json;
use std::sync::Arc;

pub struct Mesh {
    pub name: Name,
    /// Jobs are pinned to this. Comments and layout do not change it.
    pub hash: Name,
    pub source: Source,
    /// How long a job is kept after its end.
    pub retention: Millis,
    pub max_open_jobs: u32,
    pub handoffs: Handoffs,
    pub scheduler: Scheduler,
    pub drift: Drift,
    pub models: IndexMap<Name, Model>,
    pub tool_servers: IndexMap<Name, ToolServer>,
    /// Of each name, the newest first.
    pub skills: Vec<Arc<Skill>>,
    pub roles: IndexMap<Name, Role>,
    pub workflows: IndexMap<Name, Workflow>,
}

pub enum Handoffs {
    Off,
    /// Model agents write one where their result feeds another step.
    Optional,
    /// Every result has one, with these parts.
    Required(Vec<Name>),
}

impl Handoffs {
    pub const PARTS: [&str; 6] = ["summary", "decisions", "artifacts", "changes", "open_questions", "next_steps"];
}

impl Mesh {
    pub const LONGEST_REQUEST_LIFE: Millis = 3_600_000;

    /// How long a queued request may be run. After that it is asked for again, so that its blobs, and
    /// any notice that withdraws it, need not be kept for ever.
    pub fn request_life(&self) -> Millis {
        self.retention.clamp(60_000, Self::LONGEST_REQUEST_LIFE)
    }

    /// The workflow with this name, or the only one that is no step of another. The error says which there are.
    pub fn workflow(&self, name: Option<&str>) -> Result<&Workflow, String> {
        let names = || self.workflows.keys().map(Name::as_str).collect::<Vec<_>>().join(", ");
        match name {
            Some(name) => {
                self.workflows.get(name).ok_or_else(|| format!("no workflow `{name}`; there is: {}", names()))
            }
            None => {
                let mut outermost = self.workflows.values().filter(|it| !it.is_a_step);
                let only = outermost.next().filter(|_| outermost.next().is_none());
                only.ok_or_else(|| format!("the mesh has several workflows; name one of: {}", names()))
            }
        }
    }

    pub fn role(&self, name: &str) -> Result<&Role, String> {
        let help = || crate::problem::suggest(name, self.roles.keys());
        self.roles.get(name).ok_or_else(|| format!("the mesh has no role `{name}`; {}", help()))
    }

    /// The texts in which a replica of the role expands `${VAR}`.
    pub fn texts_with_variables<'m>(&'m self, role: &'m Role) -> Vec<&'m String> {
        let of_model = |name: &Name| [&self.models[name].name].into_iter().chain(&self.models[name].base_url);
        let of_server = |(name, _): &(Name, _)| self.tool_servers[name].reach.texts();
        match &role.kind {
            Kind::Llm(llm) => llm.models().flat_map(of_model).chain(llm.tools.iter().flat_map(of_server)).collect(),
            Kind::Command(words) => words.iter().collect(),
            Kind::Http { endpoint, .. } | Kind::A2a(endpoint) => endpoint.texts(),
            Kind::Rules(_) | Kind::External => Vec::new(),
        }
    }

    /// The roles that may do the step, where there is anything to choose.
    pub fn contenders<'s>(&self, step: &'s Step) -> Option<&'s [Name]> {
        let Work::Call(roles) = &step.work else { return None };
        (roles.len() > 1 || roles.iter().any(|role| self.roles[role].plans)).then_some(roles)
    }

    /// The context that every job must supply: each role and field, with a field of the input that it is made of.
    pub fn required_inputs(&self, workflow: &Workflow) -> Vec<(Name, Name, Name)> {
        let mut all = Vec::new();
        for step in workflow.steps.values().filter(|it| it.is_certain()) {
            let Some(role) = step.work.roles().first() else { continue };
            for field in self.roles[role].contract.required_context.keys() {
                let source = match &step.with {
                    Fields::Whole(template) => template.is_name("input").then(|| field.clone()),
                    Fields::Each(with) => {
                        with.iter().find(|it| it.0 == *field).and_then(|it| it.1.fields_of("input").next())
                    }
                };
                all.extend(source.map(|source| (role.clone(), field.clone(), source)));
            }
        }
        all
    }

    /// The fields of its input that a workflow is known to read.
    pub fn input_fields(&self, workflow: &Workflow) -> Vec<Name> {
        let mut fields: Vec<Name> = workflow.templates().flat_map(|template| template.fields_of("input")).collect();
        fields.extend(workflow.contract.required_context.keys().cloned());
        for step in workflow.steps.values().map(Step::body) {
            let Some(role) = step.work.roles().first() else { continue };
            let required = &self.roles[role].contract.required_context;
            match &step.with {
                Fields::Whole(template) if template.is_name("input") => fields.extend(required.keys().cloned()),
                Fields::Whole(_) => {}
                Fields::Each(with) => {
                    let rows = with.iter().filter(|(_, template)| template.is_name("input"));
                    fields.extend(
                        rows.filter_map(|(field, _)| required.get(field)).flat_map(|schema| schema.properties()),
                    );
                }
            }
        }
        fields.sort();
        fields.dedup();
        fields
    }
}

/// `name` and `base_url` may hold `${VAR}`.
#[derive(Clone)]
pub struct Model {
    pub provider: Provider,
    pub name: String,
    pub base_url: Option<String>,
    pub api_key_env: Option<String>,
    pub price: Option<Price>,
    pub limits: Limits,
    /// How long an attempt waits for a model that is down.
    pub patience: Millis,
    pub streams: bool,
}

/// For each minute, over all replicas.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub requests: Option<u32>,
    pub tokens: Option<u32>,
}

/// A server of the Model Context Protocol. Its texts may hold `${VAR}`.
#[derive(Clone)]
pub struct ToolServer {
    pub reach: Reach,
    /// The tools that need a person's approval, or `*` for all.
    pub approve: Vec<Name>,
}

#[derive(Clone)]
pub enum Reach {
    Command(Vec<String>),
    Http(Endpoint),
}

impl Reach {
    pub fn texts(&self) -> Vec<&String> {
        match self {
            Self::Command(words) => words.iter().collect(),
            Self::Http(endpoint) => endpoint.texts(),
        }
    }
}

/// Its texts may hold `${VAR}`.
#[derive(Clone)]
pub struct Endpoint {
    pub url: String,
    pub headers: Vec<(Name, String)>,
}

impl Endpoint {
    pub fn texts(&self) -> Vec<&String> {
        [&self.url].into_iter().chain(self.headers.iter().map(|(_, value)| value)).collect()
    }
}

impl Model {
    /// The variable that holds the key. A server of the user's own gets no key unless one is named.
    pub fn key_variable(&self) -> Option<&str> {
        let usual = match self.provider {
            Provider::OpenAi => "OPENAI_API_KEY",
            Provider::Anthropic => "ANTHROPIC_API_KEY",
            Provider::Gemini => "GEMINI_API_KEY",
        };
        self.api_key_env.as_deref().or(self.base_url.is_none().then_some(usual))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    OpenAi,
    Anthropic,
    Gemini,
}

/// Per million tokens.
#[derive(Clone, Copy)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}

pub struct Role {
    pub name: Name,
    /// Of its definition, with the files that it names.
    pub fingerprint: Name,
    pub description: Option<String>,
    pub capabilities: Vec<Name>,
    pub contract: Contract,
    pub kind: Kind,
    pub replicas: u32,
    pub concurrency: u32,
    pub timeout: Option<Millis>,
    /// A first attempt gets as long as its calls have been found to need, within `timeout`.
    pub has_auto_timeout: bool,
    /// It is asked for its offers before it is given a step.
    pub plans: bool,
    /// Thresholds see what its confidence has been found to be worth.
    pub is_calibrated: bool,
    /// How long a request waits while the role has no live replica.
    pub queue_timeout: Millis,
    pub max_retries: u32,
    /// How often one request may ask other roles.
    pub max_asks: u32,
    /// How often one request may note its progress.
    pub max_turns: u32,
}

impl Role {
    pub const MAX_REPLICAS: u32 = 256;

    pub fn run_timeout(&self) -> Millis {
        self.timeout.unwrap_or(600_000)
    }

    /// How long this role has to answer in a negotiation. A healthy model can need minutes.
    pub fn answer_timeout(&self) -> Millis {
        match self.kind {
            Kind::Llm(_) => self.run_timeout(),
            _ => self.timeout.unwrap_or(15_000),
        }
    }

    pub fn uses_model(&self, name: &Name) -> bool {
        matches!(&self.kind, Kind::Llm(llm) if llm.models().any(|it| it == name))
    }

    pub fn registration(&self) -> Option<Registered> {
        Some(Registered {
            role: self.name.clone(),
            version: self.contract.schema_version.clone()?,
            contract: json!(self.contract),
        })
    }

    /// What a replica announces about itself.
    pub fn declaration(&self) -> Json {
        Json::of(&json!({
            "kind": self.kind.name(),
            "description": self.description,
            "capabilities": self.capabilities,
            "contract": self.contract,
        }))
    }
}

pub enum Kind {
    Llm(Llm),
    /// The arguments may hold `${VAR}`.
    Command(Vec<String>),
    Rules(Vec<Rule>),
    /// A `plain` service gets the context alone, and answers with the output alone.
    Http {
        endpoint: Endpoint,
        is_plain: bool,
    },
    /// The URL is that under which its agent card lies.
    A2a(Endpoint),
    External,
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Llm(_) => "llm",
            Self::Command(_) => "command",
            Self::Rules(_) => "rules",
            Self::Http { .. } => "http",
            Self::A2a(_) => "a2a",
            Self::External => "external",
        }
    }

    /// The roles that it is known to ask.
    pub fn asks(&self) -> Vec<&Name> {
        match self {
            Self::Rules(rules) => rules
                .iter()
                .filter_map(|rule| if let RuleOutcome::Ask(ask) = &rule.outcome { Some(&ask.agent) } else { None })
                .collect(),
            Self::Llm(llm) => llm.ask.iter().collect(),
            _ => Vec::new(),
        }
    }
}

pub struct Llm {
    pub model: Name,
    pub fallback: Option<Name>,
    pub prompt: Template,
    /// Its part of `AGENTS.md`.
    pub team_rules: String,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
    pub confidence: ConfidenceSource,
    /// Each server, with one tool of it or else all.
    pub tools: Vec<(Name, Option<Name>)>,
    pub must_use_tool: bool,
    pub ask: Vec<Name>,
    pub skills: Vec<Arc<Skill>>,
    /// What it may offer.
    pub actions: Vec<Offer>,
}

impl Llm {
    pub fn models(&self) -> impl Iterator<Item = &Name> {
        [&self.model].into_iter().chain(&self.fallback)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum ConfidenceSource {
    Stated,
    Logprobs,
    Samples(u32),
}

pub struct Rule {
    pub when: Option<Template>,
    pub outcome: RuleOutcome,
    pub confidence: Option<Confidence>,
}

pub enum RuleOutcome {
    Output {
        output: Template,
        handoff: Option<Template>,
    },
    /// Asks for the whole of a field that came as a reference.
    Fetch(Name),
    Offer(Template),
    Failure {
        mode: Name,
        detail: Option<Template>,
    },
    Ask(AskRule),
}

pub struct AskRule {
    pub agent: Name,
    pub intent: Intent,
    pub context: Fields,
    pub timeout: Option<Millis>,
    pub state: Option<Template>,
    /// For silence.
    pub fallback: Option<Name>,
    pub default: Option<Template>,
}
