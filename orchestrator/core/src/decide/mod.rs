//! Inputs into events.

mod budget;
mod choosing;
mod clocks;
mod debate;
mod failure;
mod groups;
mod leases;
mod lessons;
mod negotiation;
mod plan;
mod proposal;
mod replies;
mod reuse;
mod review;
mod revise;
mod rules;
mod steps;

pub use clocks::{is_due, next_check};
pub(crate) use proposal::Verdict;
pub use review::Refusal;

use crate::event::{Event, Purpose, Submitted};
use crate::job::{Activation, Call, Job, MAX_SUBJECT_CHARS, Phase};
use crate::journal::Entry;
use crate::task::Task;
use crate::transcript::{About, message_of};
use crate::{Cached, Context, Observation, Observed, Status};
use agentmesh_definition::{Mesh, Scope, Workflow};
use agentmesh_messages::{Body, Fault, Json, Message, MessageId, Name, Partition, Revise, Submit, code, shorten};
use foldhash::fast::FixedState;
use std::collections::{HashSet, VecDeque};

pub enum Input<'a> {
    /// From an agent, or a person's decision whose signature has been checked.
    Message(&'a Message),
    /// Time has passed, and every reply sent before `Context::now` has been applied.
    Tick,
    Cancel,
    /// Its signature has been checked.
    Revise(&'a Revise),
    /// The webhook has taken the news of this review.
    Notified(&'a str),
}

/// The entry to journal, and the messages to send once it counts, each with its shard.
pub struct Decided {
    pub entry: Entry,
    pub messages: Vec<(Message, u16)>,
    pub observed: Vec<Observed>,
}

/// Begins a job. `mesh` is the definition that `submit` names, and has its workflow. Any seed has been checked.
pub fn start(submit: Submit, partition: Partition, mesh: &Mesh, context: &mut Context<'_>) -> (Job, Decided) {
    let Submit {
        job, workflow, definition, input, text_cells, fingerprint, trace_context: trace, subject, seed, ..
    } = submit;
    let subject = subject.or_else(|| subject_of(mesh.workflows.get(&workflow)?, &input));
    let seed = seed.and_then(|seed| seed.read().ok());
    let subject = subject.map(|it| shorten(it.trim(), MAX_SUBJECT_CHARS).into()).filter(|it: &Name| !it.is_empty());
    let submitted = Submitted { workflow, definition, input, text_cells, fingerprint, trace, subject, seed };
    let mut job = Job::new(job, partition, submitted.clone(), context.now);
    let mut decider = Decider::new(&mut job, mesh, context);
    decider.emit(Event::Submitted(submitted));
    decider.admit();
    decider.advance();
    let decided = decider.conclude(None);
    (job, decided)
}

/// A job whose input names no subject runs all the same.
fn subject_of(workflow: &Workflow, input: &Json) -> Option<String> {
    let value = workflow.subject.as_ref()?.evaluate(&Scope::of([(Name::new_static("input"), input.clone())])).ok()?;
    value.read().unwrap_or_else(|_| Some(value.to_string()))
}

/// Decides what an input means for a job. The job changes only by evolving through the events returned;
/// there are none where the input is stale.
pub fn decide(job: &mut Job, mesh: &Mesh, input: Input<'_>, context: &mut Context<'_>) -> Result<Decided, Refusal> {
    if job.has_ended() && !matches!(input, Input::Message(Message { body: Body::Decision(_), .. }) | Input::Revise(_)) {
        return Ok(Decider::new(job, mesh, context).decided(None));
    }
    let answered = match input {
        Input::Message(reply) if !matches!(reply.body, Body::Confirmation(_)) => {
            reply.in_reply_to.filter(|id| !job.has_sent_twice(&reply.step, *id))
        }
        _ => None,
    };
    let (before, awaited) = (job.status(None), job.awaited().filter(|id| Some(*id) != answered).collect::<Vec<_>>());
    let mut decider = Decider::new(job, mesh, context);
    match input {
        Input::Message(message @ Message { body: Body::Decision(decision), .. }) => {
            decider.on_decision(message, decision)?
        }
        Input::Message(message) => decider.on_reply(message),
        Input::Tick => decider.on_tick(),
        Input::Revise(revise) => decider.on_revise(revise)?,
        Input::Notified(review) => decider.on_notified(review),
        Input::Cancel => decider.emit(Event::Ended { error: Some(Fault::new(code::CANCELLED, "")) }),
    }
    decider.advance();
    decider.withdraw(awaited);
    Ok(decider.conclude(Some(before)))
}

struct Decider<'a, 'c> {
    job: &'a mut Job,
    mesh: &'a Mesh,

    context: &'a mut Context<'c>,
    events: Vec<Event>,
    messages: Vec<(Message, u16)>,
    observed: Vec<Observed>,
    /// Steps that may have become ready.
    candidates: VecDeque<Name>,
    /// Groups with news of a part.
    stirred: VecDeque<Name>,
    cached: Vec<Cached>,
    output: Option<Json>,
}

impl<'a, 'c> Decider<'a, 'c> {
    fn new(job: &'a mut Job, mesh: &'a Mesh, context: &'a mut Context<'c>) -> Self {
        Self {
            job,
            mesh,
            context,
            events: Vec::with_capacity(4),
            stirred: VecDeque::new(),
            cached: Vec::new(),
            messages: Vec::new(),
            observed: Vec::new(),
            candidates: VecDeque::new(),
            output: None,
        }
    }

    fn conclude(mut self, before: Option<Status>) -> Decided {
        let status = Some(self.job.status(self.output.take()));
        let status = if status == before { None } else { status };
        self.decided(status)
    }

    /// Withdraws those of these requests that the job no longer waits for.
    fn withdraw(&mut self, mut requests: Vec<MessageId>) {
        if !requests.is_empty() && !self.events.is_empty() {
            let awaited: HashSet<MessageId, FixedState> = self.job.awaited().collect();
            requests.retain(|request| !awaited.contains(request));
            requests.into_iter().for_each(|request| self.emit(Event::Withdrawn { request }));
        }
    }

    fn decided(self, status: Option<Status>) -> Decided {
        let entry =
            Entry { job: self.job.id.clone(), at: self.context.now, events: self.events, status, cached: self.cached };
        Decided { entry, messages: self.messages, observed: self.observed }
    }

    fn emit(&mut self, event: Event) {
        self.job.observe(&event, self.context.now, self.context.is_tracing.then_some(self.mesh), &mut self.observed);
        self.events.push(event);
    }

    /// Emits an event and sends the message that it stands for.
    fn announce(&mut self, event: impl FnOnce(MessageId) -> Event) {
        let event = event(MessageId::from_random(self.context.random.u128(..)));
        self.emit(event.clone());
        self.messages.extend(message_of(self.job, self.mesh, &event, self.context.now));
    }

    /// Calls a role, unless the context breaks its contract.
    fn open(&mut self, step: &Task<'a>, role: &Name, purpose: Purpose) -> Result<(), Fault> {
        let context = self.job.context(self.mesh, step, role, &purpose, &[]).map_err(|it| self.lacking(role, it))?;
        self.open_with(step, role, purpose, context);
        Ok(())
    }

    fn open_with(&mut self, step: &Task<'a>, role: &Name, purpose: Purpose, context: Json) {
        if !matches!(purpose, Purpose::Offer { .. }) {
            self.note(Observation::Request { role: role.clone(), context: context.clone() });
        }
        self.emit(Event::Opened { step: step.name.clone(), role: role.clone(), purpose, key: None });
        self.send(step, Some(context));
    }

    /// Sends the next attempt of the step's innermost call.
    fn send(&mut self, step: &Task<'a>, context: Option<Json>) {
        if let Some(fault) = self.lacks_budget(step) {
            return self.escalate(step, fault);
        }
        if !self.clears(step, context.as_ref()) {
            return;
        }
        let message = MessageId::from_random(self.context.random.u128(..));
        let call = self.job.active[&step.name].call();
        let shard = match call.phase {
            // In turns, requests that go round together could each meet the same unfit replica for ever.
            Phase::Delayed { .. } => self.context.random.u16(..),
            _ => self.context.fleet.shard(&call.role),
        };
        self.dispatch(step, message, shard, context);
    }

    fn dispatch(&mut self, step: &Task<'a>, message: MessageId, shard: u16, context: Option<Json>) {
        self.emit(Event::Sent { step: step.name.clone(), message, shard, timeout: self.learned_timeout(step) });
        self.messages.push((About::new(self.job, self.mesh, &step.name, self.context.now).request(context), shard));
    }

    fn task(&self, name: &Name) -> Task<'a> {
        self.job.task(self.mesh, name)
    }

    fn activation(&self, step: &Task<'a>) -> &Activation {
        &self.job.active[&step.name]
    }

    fn call(&self, step: &Task<'a>) -> &Call {
        self.activation(step).call()
    }
}
