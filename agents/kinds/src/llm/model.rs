//! Calling a role's model, or else its fallback.

use super::access::Access;
use super::response::{Exchange, Heard, Response, without_wrapper};
use super::throttle::Throttle;
use crate::web;
use agentmesh_definition::{Mesh, Model, Provider};
use agentmesh_messages::Name;
use agentmesh_sdk::{Fault, Request, Usage, code};
use agentmesh_transport::telemetry::{self, Span, key};
use futures::TryStreamExt;
use genai::chat::{ChatOptions, ChatRequest, JsonSpec, StopReason};
use genai::{Client, Error, ServiceTarget};
use opentelemetry::{KeyValue, StringValue, Value, trace::SpanKind};
use parking_lot::Mutex;
use serde_json::json;
use std::sync::Arc;
use std::time::{Duration, SystemTime};
use tokio::time::{Instant, timeout};

const BYTES_IN_A_TOKEN: usize = 4;

pub(crate) struct Caller {
    client: Client,
    target: ServiceTarget,
    pub access: Access,
    pub model: Model,
    /// All the roles that use the model.
    users: Vec<Name>,
    throttle: Throttle,
}

/// One call, in terms that hold for every provider.
pub(super) struct Call {
    pub chat: ChatRequest,
    pub options: ChatOptions,
    /// With whether OpenAI can enforce it.
    pub schema: Option<(serde_json::Value, bool)>,
    pub wants_logprobs: bool,
}

pub(super) struct Said {
    pub response: Response,
    refusal: String,
    pub usage: Usage,
    /// The place of the model among those that were offered.
    pub by: usize,
}

pub(super) struct Unanswered {
    pub fault: Fault,
    /// An estimate, where the model may have worked on the call.
    pub usage: Option<Usage>,
}

/// Takes the first model that is not held. An outage uses up no attempt until the first model's `patience` has passed.
pub(super) async fn call(callers: &[Caller], call: &Call, request: &Request) -> Result<Said, Unanswered> {
    let gives_up_at = Instant::now() + Duration::from_millis(callers[0].model.patience.unsigned_abs());
    let is_down = format!("the model {} is down, as other calls have found", callers[0].access.name);
    let mut last = Unanswered { fault: Fault::new(code::UNAVAILABLE, is_down), usage: None };
    let (mut successes, mut own_failures) = (None, 0);
    loop {
        let by = callers.iter().position(|it| !it.throttle.is_holding()).unwrap_or(0);
        let (caller, soon) = (&callers[by], Instant::now() + Duration::from_millis(100));
        let share = |busy_only| request.peers.share(&caller.users, busy_only);
        let waits_until = if callers.len() > 1 { soon.min(gives_up_at) } else { gives_up_at };
        let Some(mut pass) = caller.throttle.enter(call.estimate(), waits_until, share).await else {
            if Instant::now() >= gives_up_at { return Err(last) } else { continue }
        };
        let heard = Heard::default();
        let begun = heard.begun.clone();
        let mut attempt = std::pin::pin!(caller.attempt(call, request, heard));
        let outcome = tokio::select! {
            outcome = &mut attempt => outcome,
            () = begun.notified() => {
                caller.throttle.is_answering(&mut pass);
                attempt.await
            }
        };
        let error;
        (last, error) = match outcome {
            Ok(said) => {
                caller.throttle.succeeded(pass, said.usage.input_tokens.saturating_add(said.usage.output_tokens));
                return Ok(Said { by, ..said });
            }
            Err(failed) => *failed,
        };
        if !last.fault.is_passing() {
            caller.throttle.succeeded(pass, 0);
            return Err(last);
        }
        let is_too_many = error.as_ref().and_then(Error::status).is_some_and(|status| status == 429);
        let told = error.as_ref().and_then(Error::headers).and_then(web::retry_after);
        if caller.throttle.failed(pass, is_too_many, told) && !is_too_many {
            tracing::warn!("{}; holding its calls back until it answers", last.fault.detail);
        }
        // Where the model answers others in between, the trouble is this request's.
        let now = (by, caller.throttle.successes());
        own_failures +=
            u32::from(!is_too_many && successes.replace(now).is_some_and(|before| before.0 == by && before.1 < now.1));
        // What may have cost money is an attempt, which the ledger and the budget must see.
        if own_failures == 2 || last.usage.is_some() {
            return Err(last);
        }
    }
}

impl Call {
    /// Of its tokens, until the server has counted them.
    fn estimate(&self) -> u32 {
        (self.chat.messages.iter().map(|message| message.size()).sum::<usize>() / BYTES_IN_A_TOKEN) as u32
    }
}

impl Caller {
    pub async fn new(mesh: &Mesh, name: &Name) -> anyhow::Result<Self> {
        let model = mesh.models[name].clone();
        let (access, client) = (Access::resolve(&model)?, Client::builder().build()?);
        let users = mesh.roles.values().filter(|role| role.uses_model(name));
        let (users, throttle) = (users.map(|role| role.name.clone()).collect(), Throttle::new(model.limits));
        Ok(Self { target: access.target(&client).await?, client, access, model, users, throttle })
    }

    /// The smallest call that shows the address, the key and the name to be right.
    pub async fn greet(&self) -> anyhow::Result<()> {
        let (chat, options) = (ChatRequest::from_user("Say yes."), ChatOptions::default().with_max_tokens(16));
        let (target, options) = (self.target.clone(), Some(&options));
        let answer = async {
            match self.model.streams {
                true => {
                    self.client
                        .exec_chat_stream(target, chat, options)
                        .await?
                        .stream
                        .try_for_each(async |_| Ok(()))
                        .await
                }
                false => self.client.exec_chat(target, chat, options).await.map(drop),
            }
        };
        answer.await.map_err(|error| anyhow::anyhow!(self.access.fault(&without_wrapper(error), false).detail))
    }

    /// A failure with no error is a timeout.
    async fn attempt(
        &self,
        call: &Call,
        request: &Request,
        heard: Heard,
    ) -> Result<Said, Box<(Unanswered, Option<Error>)>> {
        let (options, heard, start) = (self.options(call), Arc::new(Mutex::new(heard)), SystemTime::now());
        let (client, target, chat) = (&self.client, self.target.clone(), call.chat.clone());
        let exchange = Exchange { client, target, chat, options, heard: heard.clone() };
        let outcome = match self.model.streams && !call.wants_logprobs {
            true => timeout(request.timeout, Box::pin(exchange.streamed(request.drafting()))).await,
            false => timeout(request.timeout, Box::pin(exchange.at_once())).await,
        };
        let Heard { has_begun, bytes_of_text, model, refusal, .. } = heard.lock().clone();
        let estimate = (call.estimate(), (bytes_of_text / BYTES_IN_A_TOKEN) as u32);
        let outcome = match outcome.map_err(|_| None).and_then(|it| it.map_err(Some)) {
            Ok(response) => {
                let genai::chat::Usage { prompt_tokens, completion_tokens, total_tokens, .. } = response.usage;
                let written = completion_tokens.or(total_tokens.zip(prompt_tokens).map(|(all, read)| all - read));
                let counts = (
                    prompt_tokens.map_or(estimate.0, |it| it as u32),
                    written.map_or(estimate.1, |it| it.max(0) as u32),
                );
                Ok(Said { usage: self.usage(model, counts), response, refusal, by: 0 })
            }
            Err(error) => {
                let fault = match &error {
                    _ if !refusal.is_empty() => Fault::new(code::MODEL_REFUSED, refusal),
                    Some(error) => self.access.fault(error, has_begun),
                    None => request.timed_out(),
                };
                let is_turned_away = matches!(error, Some(Error::ChatResponse { .. })) && bytes_of_text == 0;
                let usage = ((has_begun && !is_turned_away) || error.is_none()).then(|| self.usage(model, estimate));
                Err(Box::new((Unanswered { fault, usage }, error)))
            }
        };
        self.record_span(request, &call.options, start, outcome.as_ref().map_err(|it| &it.0.fault));
        outcome
    }

    fn options(&self, call: &Call) -> ChatOptions {
        let options = call.options.clone();
        if self.model.provider != Provider::OpenAi {
            return call.schema.iter().fold(options, |options, (schema, _)| {
                options.with_response_format(JsonSpec::new("reply", schema.clone()))
            });
        }
        // The library would make optional properties required, and so change the contract.
        let mut more = json!({});
        if let Some((schema, is_strict)) = &call.schema {
            more["response_format"] =
                json!({"type": "json_schema", "json_schema": {"name": "reply", "strict": is_strict, "schema": schema}});
        }
        if call.wants_logprobs {
            more["logprobs"] = true.into();
        }
        options.with_extra_body(more)
    }

    fn usage(&self, model: Option<String>, (input_tokens, output_tokens): (u32, u32)) -> Usage {
        let money = self
            .model
            .price
            .map(|it| (it.input * f64::from(input_tokens) + it.output * f64::from(output_tokens)) / 1e6);
        Usage { model: Some(model.as_ref().unwrap_or(&self.access.name).into()), input_tokens, output_tokens, money }
    }

    fn record_span(&self, request: &Request, options: &ChatOptions, start: SystemTime, outcome: Result<&Said, &Fault>) {
        telemetry::record(request.trace.with_span(telemetry::new_span_id()), || {
            let mut attributes = vec![
                KeyValue::new(key::OPERATION, "chat"),
                KeyValue::new(key::PROVIDER, self.access.provider_name()),
                KeyValue::new(key::REQUEST_MODEL, self.access.name.clone()),
            ];
            attributes.extend(options.temperature.map(|it| KeyValue::new(key::TEMPERATURE, it)));
            attributes.extend(options.max_tokens.map(|it| KeyValue::new(key::MAX_TOKENS, i64::from(it))));
            if let Ok(Said { response, usage, .. }) = outcome {
                attributes.extend(usage.model.as_ref().map(|it| KeyValue::new(key::RESPONSE_MODEL, it.to_string())));
                let reasons =
                    response.stop_reason.iter().map(|it| it.raw().to_owned().into()).collect::<Vec<StringValue>>();
                attributes.push(KeyValue::new(key::FINISH_REASONS, Value::Array(reasons.into())));
                attributes.push(KeyValue::new(key::INPUT_TOKENS, i64::from(usage.input_tokens)));
                attributes.push(KeyValue::new(key::OUTPUT_TOKENS, i64::from(usage.output_tokens)));
            }
            let (name, error) =
                (format!("chat {}", self.access.name), outcome.as_ref().err().map(|it| it.code.to_string()));
            Span {
                name,
                kind: SpanKind::Client,
                parent: Some(request.trace.span_id),
                during: start..SystemTime::now(),
                attributes,
                error,
            }
        });
    }
}

impl Said {
    /// A refusal, or a reply that was cut off.
    pub fn fault(&self, max_tokens: Option<u32>) -> Option<Fault> {
        Some(match (&self.response.stop_reason, Some(&self.refusal).filter(|refusal| !refusal.is_empty())) {
            (_, Some(refusal)) => Fault::new(code::MODEL_REFUSED, refusal),
            (Some(StopReason::ContentFilter(reason)), _) => Fault::new(code::MODEL_REFUSED, reason),
            (Some(reason), _) if reason.raw() == "refusal" => Fault::new(code::MODEL_REFUSED, "the model declined"),
            (Some(reason), _) if reason.is_max_tokens() || reason.raw() == "model_context_window_exceeded" => {
                let limit = max_tokens.map_or("the model's own".to_owned(), |it| format!("max_tokens: {it}"));
                Fault::new(code::MODEL_TRUNCATED, format!("the reply was cut off by the token limit ({limit})"))
            }
            _ => return None,
        })
    }
}
