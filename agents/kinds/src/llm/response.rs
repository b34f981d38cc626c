//! A model's whole response, however it arrives. A stream counts only once it has reached its end.

use agentmesh_sdk::Drafting;
use futures::TryStreamExt;
use genai::adapter::AdapterKind;
use genai::chat::{ChatOptions, ChatRequest, ChatStreamEvent, MessageContent, StopReason, Usage};
use genai::{Client, Error, ServiceTarget};
use parking_lot::Mutex;
use serde_json::Value;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval};

const SHOWN_EVERY: Duration = Duration::from_millis(100);

pub(super) struct Response {
    pub content: MessageContent,
    pub stop_reason: Option<StopReason>,
    pub usage: Usage,
    /// Of a response that was not streamed.
    pub body: Option<Value>,
}

/// What the library does not pass on. It outlasts a call that is cut off.
#[derive(Clone, Default)]
pub(super) struct Heard {
    pub has_begun: bool,
    pub bytes_of_text: usize,
    /// As the server names it.
    pub model: Option<String>,
    pub refusal: String,
    pub begun: Arc<Notify>,
}

impl Heard {
    fn note(&mut self, frame: &Value) {
        if frame["error"].is_null() && !std::mem::replace(&mut self.has_begun, true) {
            self.begun.notify_one();
        }
        self.refusal.extend(frame["promptFeedback"]["blockReason"].as_str());
        if self.model.is_none() {
            let names = [&frame["model"], &frame["message"]["model"], &frame["modelVersion"]];
            self.model = names.into_iter().filter_map(Value::as_str).find(|it| !it.is_empty()).map(str::to_owned);
        }
        self.refusal.extend(["delta", "message"].iter().filter_map(|it| frame["choices"][0][it]["refusal"].as_str()));
    }
}

pub(super) struct Exchange<'a> {
    pub client: &'a Client,
    pub target: ServiceTarget,
    pub chat: ChatRequest,
    pub options: ChatOptions,
    pub heard: Arc<Mutex<Heard>>,
}

impl Exchange<'_> {
    pub async fn at_once(self) -> genai::Result<Response> {
        let options = self.options.with_capture_raw_body(true);
        let whole = self.client.exec_chat(self.target, self.chat, Some(&options)).await?;
        whole.captured_raw_body.iter().for_each(|body| self.heard.lock().note(body));
        Ok(Response {
            content: whole.content,
            stop_reason: whole.stop_reason,
            usage: whole.usage,
            body: whole.captured_raw_body,
        })
    }

    pub async fn streamed(self, mut draft: Drafting) -> genai::Result<Response> {
        let (heard, model_iden) = (self.heard.clone(), self.target.model.clone());
        let options = self.options.with_capture_usage(true).with_capture_content(true).with_capture_tool_calls(true);
        let options =
            options.with_raw_frame_fn(move |_, frame| frame.json().iter().for_each(|it| heard.lock().note(it)));
        let mut stream = self.client.exec_chat_stream(self.target, self.chat, Some(&options)).await?.stream;
        let mut showings = interval(SHOWN_EVERY);
        showings.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                event = stream.try_next() => event.map_err(without_wrapper)?,
                _ = showings.tick() => {
                    draft.flush();
                    continue;
                }
            };
            match event {
                Some(ChatStreamEvent::Chunk(piece)) => {
                    self.heard.lock().bytes_of_text += piece.content.len();
                    draft.push(&piece.content);
                }
                // The library also ends a stream of Gemini's that was cut.
                Some(ChatStreamEvent::End(end))
                    if end.captured_stop_reason.is_some() || model_iden.adapter_kind != AdapterKind::Gemini =>
                {
                    let (content, usage) =
                        (end.captured_content.unwrap_or_default(), end.captured_usage.unwrap_or_default());
                    return Ok(Response { content, stop_reason: end.captured_stop_reason, usage, body: None });
                }
                Some(_) => {}
                None => return Err(Error::NoChatResponse { model_iden }),
            }
        }
    }
}

/// A stream reports a status such as 429 inside an error of its own.
pub(super) fn without_wrapper(error: Error) -> Error {
    let Error::WebStream { model_iden, cause, error } = error else { return error };
    error.downcast().map_or_else(|error| Error::WebStream { model_iden, cause, error }, |inner| *inner)
}
