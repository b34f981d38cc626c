//! A prompt, a model and its tools, with structured output and a confidence.

mod access;
mod answer;
mod confidence;
mod mcp;
mod model;
mod notes;
mod offers;
mod prompt;
mod response;
mod schema;
mod throttle;
mod tools;

pub(crate) use access::Access;
pub(crate) use model::Caller;

use agentmesh_definition::{self as definition, ConfidenceSource, Contract, Kind, Mesh};
use agentmesh_messages::Name;
use agentmesh_sdk::{Agent, Fault, Reply, Request, code};
use answer::{Asked, Form};
use genai::chat::{ChatMessage, ChatOptions, ChatRequest, Tool, ToolChoice};
use model::{Call, Said, Unanswered};
use notes::{Note, Notes};
use std::path::Path;
use tokio::time::timeout;
use tools::Toolbox;

/// What another model may do better.
const WORTH_A_FALLBACK: [&str; 4] = [code::MODEL_REFUSED, code::MODEL_REJECTED, code::PROMPT_TOO_LONG, code::TIMEOUT];

pub(crate) struct Llm {
    /// The model, and any fallback.
    callers: Vec<Caller>,
    servers: Vec<mcp::Server>,
}

impl Llm {
    pub async fn new(mesh: &Mesh, llm: &definition::Llm, folder: &Path) -> anyhow::Result<Self> {
        let callers = futures::future::try_join_all(llm.models().map(|name| Caller::new(mesh, name))).await?;
        let servers = mesh.tool_servers.iter().filter(|(name, _)| llm.tools.iter().any(|(server, _)| server == *name));
        Ok(Self {
            callers,
            servers: servers.map(|(name, settings)| mcp::Server::new(name, settings, folder)).collect(),
        })
    }
}

impl Agent for Llm {
    /// Waiting for a model's limits, or for its return, is not on the clock.
    const KEEPS_TIME: bool = true;

    fn watches_peers(&self) -> bool {
        self.callers.iter().any(|it| it.model.limits.requests.or(it.model.limits.tokens).is_some())
    }

    fn version(&self) -> String {
        self.callers[0].access.describe()
    }

    async fn plan(&self, request: &Request) -> Result<Reply, Fault> {
        self.execute(request).await
    }

    async fn execute(&self, request: &Request) -> Result<Reply, Fault> {
        let Kind::Llm(llm) = &request.role().kind else { unreachable!("a request's role is of the replica's kind") };
        let notes = Notes::read(request.progress.as_ref());
        let toolbox = timeout(request.timeout, Toolbox::of(llm, &self.servers, request))
            .await
            .map_err(|_| request.timed_out())??;
        if let Some(call) = notes.next_call() {
            return timeout(request.timeout, toolbox.run(call, &notes, request))
                .await
                .map_err(|_| request.timed_out())?;
        }
        let (form, tools) = match request.planning {
            Some(_) => (Form::new(&Contract::default(), Asked::only(offers::schema(&llm.actions))), Vec::new()),
            None => (Form::new(&request.role().contract, Asked::from(request)), toolbox.offered()),
        };
        let turn = Turn { llm, request, form, notes };
        let skipped = usize::from(turn.notes.has(|it| matches!(it, Note::Declined(_)))).min(self.callers.len() - 1);
        let (call, callers) = (turn.call(tools)?, &self.callers[skipped..]);
        let give_way = |fault: Fault| match callers.len() > 1 && WORTH_A_FALLBACK.contains(&fault.code.as_str()) {
            true => Reply::from(Note::Declined(fault.to_string())),
            false => fault.into(),
        };
        let said = match model::call(callers, &call, request).await {
            Ok(said) => said,
            Err(Unanswered { fault, usage }) => return Ok(give_way(fault).with_usage(usage)),
        };
        let reply = said
            .fault(llm.max_tokens)
            .map_or_else(|| turn.read(&said, call.schema.is_some()), Err)
            .unwrap_or_else(give_way);
        // No heartbeat names this maker, so no cache serves a fallback's result as the first model's.
        let maker = (skipped + said.by > 0).then(|| Name::new_static("fallback"));
        Ok(reply.with_answer(|answer| answer.maker = maker).with_usage(Some(said.usage)))
    }
}

/// One call of the model.
struct Turn<'a> {
    llm: &'a definition::Llm,
    request: &'a Request,
    form: Form<'a>,
    notes: Notes,
}

impl Turn<'_> {
    /// Some servers call no tool while a schema binds them, so the schema comes once the model has done with its tools.
    fn call(&self, tools: Vec<Tool>) -> Result<Call, Fault> {
        let (llm, may_use_tools) =
            (self.llm, !tools.is_empty() && !self.notes.has(|it| matches!(it, Note::Draft(_) | Note::Sample { .. })));
        let must_use_tool = may_use_tools && llm.must_use_tool && self.notes.results() == 0;
        let task = match (must_use_tool, may_use_tools) {
            (true, _) => "First call the tool that you need.".to_owned(),
            (_, true) => format!("Use the tools that you need. Then: {}", self.form.instructions()),
            _ => self.form.instructions(),
        };
        let system =
            [llm.team_rules.as_str(), &task].into_iter().filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n\n");
        let opening = [ChatMessage::system(system), ChatMessage::user(prompt::render(llm, self.request, &self.notes)?)];
        let mut chat = ChatRequest::new(opening.into_iter().chain(self.notes.messages()).collect());
        let mut options =
            ChatOptions { temperature: llm.temperature, max_tokens: llm.max_tokens, ..Default::default() };
        // A conversation that holds tool calls must still declare the tools.
        if may_use_tools || self.notes.results() > 0 {
            chat.tools = Some(tools);
            options.tool_choice = match may_use_tools {
                true => must_use_tool.then_some(ToolChoice::Required),
                false => Some(ToolChoice::None),
            };
        }
        let schema = (!may_use_tools).then(|| (self.form.schema.clone(), self.form.is_strict()));
        Ok(Call { chat, options, schema, wants_logprobs: llm.confidence == ConfidenceSource::Logprobs })
    }

    fn read(&self, Said { response, .. }: &Said, had_schema: bool) -> Result<Reply, Fault> {
        let (calls, text) = (response.content.tool_calls(), response.content.texts().concat());
        if !calls.is_empty() && !had_schema {
            return Ok(Note::Calls(calls.into_iter().map(Into::into).collect()).into());
        }
        let reply = match self.form.read(&text) {
            Err(_) if !had_schema && !text.trim().is_empty() => return Ok(Note::Draft(text).into()),
            reply => reply?,
        };
        let Some(answer) = reply.as_answer().cloned() else { return Ok(reply) };
        if self.request.planning.is_some() {
            return offers::reply(&self.llm.actions, &answer.output);
        }
        let (reply, source) = match self.llm.confidence {
            ConfidenceSource::Stated => (reply, "stated"),
            ConfidenceSource::Logprobs => {
                let confidence = response.body.as_ref().and_then(|it| confidence::from_logprobs(it, &answer.output));
                (reply.with_confidence(confidence), "logprobs")
            }
            ConfidenceSource::Samples(wanted) => {
                let earlier = self.notes.0.iter().filter_map(|it| {
                    if let Note::Sample { output, handoff } = it { Some((output, handoff)) } else { None }
                });
                let (outputs, handoffs): (Vec<_>, Vec<_>) = earlier.chain([(&answer.output, &answer.handoff)]).unzip();
                if outputs.len() < wanted as usize {
                    return Ok(Note::Sample { output: answer.output, handoff: answer.handoff }.into());
                }
                let (best, confidence) = confidence::agreement(&outputs);
                (Reply::json(outputs[best].clone(), handoffs[best].clone()).with_confidence(confidence), "samples")
            }
        };
        Ok(reply.with_answer(|answer| answer.confidence_source = Some(Name::new_static(source))))
    }
}
