//! One request, from its delivery to its durable reply.

use crate::link::Link;
use crate::spans::Invocation;
use crate::{Agent, Peers, Reply, Request};
use agentmesh_definition::{Contract, Kind, Mesh};
use agentmesh_messages::{self as messages, Ack, Body, Confirmation, Fault, Intent, Message, Name, ReplicaId, code};
use agentmesh_transport::{BusError, IntakeControl, Wire, new_message_id, now};
use futures::FutureExt;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::RwLock;
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;

/// A call that ends sooner than this never sends `confirm_execution`.
const CONFIRM_AFTER: Duration = Duration::from_millis(200);

pub(crate) struct Worker<A> {
    pub agent: A,
    pub id: ReplicaId,
    pub mesh: Arc<Mesh>,
    pub role: Name,
    /// Tells its results from those of other versions and models.
    pub maker: Name,
    pub link: Link,
    pub peers: Arc<Peers>,
    pub draining: Arc<CancellationToken>,
    /// Each call holds it; one that must run alone holds it for writing.
    pub company: RwLock<()>,
}

/// A request that its queue would deliver again, until the inbox holds its confirmation or its reply.
pub(crate) struct Unacked {
    pub intake: Arc<dyn IntakeControl>,
    pub tag: u64,
    pub _counted: TaskTrackerToken,
}

impl Unacked {
    pub fn ack(unacked: &mut Option<Self>) {
        if let Some(Self { intake, tag, .. }) = unacked.take() {
            intake.ack(tag);
        }
    }
}

/// How replicas name a request to each other: by its id once it is answered, and until then with its attempt, since
/// a later attempt means that the replica which confirmed this one is lost.
pub(crate) struct Work {
    pub answered: u64,
    pub confirmed: u64,
}

impl Work {
    pub fn of(message: &Message) -> Self {
        let attempt = if let Body::Request(request) = &message.body { request.attempt } else { 0 };
        let answered = message.message_id.span_id();
        Self { answered, confirmed: answered ^ u64::from(attempt) }
    }
}

impl<A: Agent> Worker<A> {
    /// With `confirms_first`, a request that kills the process is already the orchestrator's to count.
    pub async fn serve(
        &self,
        message: &Message,
        unacked: &mut Option<Unacked>,
        confirms_first: bool,
    ) -> Result<(), BusError> {
        let Body::Request(request) = &message.body else { return Ok(()) };
        if now() > request.not_after {
            return self.send(message, Fault::new(code::EXPIRED, "").into()).await;
        }
        if let Some(owed) = &request.owed_ack {
            let ack = message.reply(new_message_id(), now(), Intent::AckValidationResult, Body::Ack(Ack {}));
            self.link.deliver(&Message { to: owed.to.clone(), in_reply_to: Some(owed.answer), ..ack }).await?;
        }
        let mut taking_turn = pin!(async {
            match request.alone {
                true => (None, Some(self.company.write().await)),
                false => (Some(self.company.read().await), None),
            }
        });
        let (turn, has_waited) = match tokio::task::unconstrained(&mut taking_turn).now_or_never() {
            Some(turn) => (turn, false),
            // So that it is neither given to another replica, nor blamed for a crash, while it only waits.
            None => (tokio::try_join!(async { Ok(taking_turn.await) }, self.confirm(message, unacked, true))?.0, true),
        };
        let mut run = pin!(self.run(message));
        let reply = if confirms_first || request.alone || has_waited {
            self.confirm(message, unacked, false).await?;
            run.await
        } else {
            tokio::select! {
                biased;
                reply = &mut run => reply,
                _ = tokio::time::timeout(CONFIRM_AFTER, self.draining.cancelled()) => {
                    tokio::try_join!(run.map(Ok), self.confirm(message, unacked, false))?.0
                }
            }
        };
        self.send(message, reply).await?;
        drop(turn);
        Ok(())
    }

    pub async fn confirm(
        &self,
        request: &Message,
        unacked: &mut Option<Unacked>,
        waiting: bool,
    ) -> Result<(), BusError> {
        let body = Body::Confirmation(Confirmation { replica: self.id.clone(), waiting });
        self.link.deliver(&request.reply(new_message_id(), now(), Intent::ConfirmExecution, body)).await?;
        unacked.iter().for_each(|it| it.intake.share(Work::of(request).confirmed));
        Unacked::ack(unacked);
        Ok(())
    }

    async fn run(&self, message: &Message) -> Reply {
        let mut invocation = Invocation::begin(message, &self.role);
        let (start, trace) = (invocation.start, invocation.trace);
        let call = async {
            let request = self.whole_request(message).await?;
            let request = Request {
                definition: self.definition_for(&request).await?,
                id: message.message_id,
                intent: message.intent,
                job: message.job.clone(),
                step: message.step.clone(),
                attempt: request.attempt,
                revision: message.revision_number,
                idempotency_key: request.idempotency_key,
                context: request.context,
                constraints: request.constraints,
                handoffs: request.handoffs,
                references: request.references,
                handoff_parts: request.handoff_parts,
                expected: request.expected,
                feedback: request.feedback,
                answer: request.answer,
                state: request.state,
                progress: request.progress,
                past_progress: request.past_progress,
                planning: request.planning,
                action: request.action.and_then(|it| it.read().ok()),
                peers: self.peers.clone(),
                timeout: Duration::from_millis(request.timeout_ms.unsigned_abs()),
                trace,
                role: self.role.clone(),
                connection: self.link.current(),
                leaving: self.draining.clone(),
            };
            self.handle(&request).await
        };
        let mut reply = call.await.unwrap_or_else(Reply::from);
        invocation.error = None;
        match &mut reply.body {
            Body::Answer(answer) => {
                answer.ran_micros = start.elapsed().map_or(0, |ran| ran.as_micros() as i64);
                answer.maker.get_or_insert_with(|| self.maker.clone());
            }
            Body::Failure(failure) => {
                tracing::info!(step = %message.step, "`{}` reports {}", self.role, failure.mode);
                invocation.error = Some(failure.mode.clone());
            }
            _ => {}
        }
        reply
    }

    async fn whole_request(&self, message: &Message) -> Result<messages::Request, Fault> {
        let mut whole = Wire::Message(message.clone());
        if !message.blobs.is_empty() {
            let loaded = self.link.current().load_blobs(message.partition, &mut whole).await;
            loaded.map_err(|why| Fault::new(code::UNAVAILABLE, why))?;
        }
        let Wire::Message(Message { body: Body::Request(request), .. }) = whole else {
            unreachable!("it is a request")
        };
        Ok(request)
    }

    async fn handle(&self, request: &Request) -> Result<Reply, Fault> {
        let crashed = |_| Err(Fault::new(code::AGENT_CRASHED, format!("`{}` panicked; see its log", self.role)));
        let handle = async {
            if request.planning.is_some() {
                Box::pin(self.agent.plan(request)).await
            } else {
                self.agent.execute(request).await
            }
        };
        let handle = AssertUnwindSafe(handle).catch_unwind().map(|result| result.unwrap_or_else(crashed));
        if A::KEEPS_TIME {
            return handle.await;
        }
        tokio::time::timeout(request.timeout, handle).await.unwrap_or_else(|_| Err(request.timed_out()))
    }

    /// Prompts and rules come from the job's own definition. A program is whatever runs here, so its
    /// contract must be one that can serve the job.
    async fn definition_for(&self, request: &messages::Request) -> Result<Arc<Mesh>, Fault> {
        if request.definition == self.mesh.hash {
            return Ok(self.mesh.clone());
        }
        let own = &self.mesh.roles[&self.role];
        if matches!(own.kind, Kind::Llm(_) | Kind::Rules(_)) {
            let pinned = Box::pin(async { self.link.current().catalog.definition(&request.definition).await }).await;
            let pinned = pinned.map_err(|error| Fault::new(code::UNAVAILABLE, format!("{error:#}")))?;
            let is_alike = |it: &Arc<Mesh>| it.role(&self.role).is_ok_and(|role| role.kind.name() == own.kind.name());
            if let Some(pinned) = pinned.filter(is_alike) {
                return Ok(pinned);
            }
        }
        match (&request.contract_version, &own.contract.schema_version) {
            (Some(wanted), Some(offered)) if !Contract::versions_agree(wanted, offered) => Err(Fault::new(
                code::CONTRACT_VERSION,
                format!("the job needs version {wanted} of `{}`, and this replica has {offered}", self.role),
            )),
            _ => Ok(self.mesh.clone()),
        }
    }

    async fn send(&self, request: &Message, mut reply: Reply) -> Result<(), BusError> {
        let too_large = reply.body.values_mut().find_map(|(field, value)| Some((field, value.check_limits().err()?)));
        if let Some((field, why)) = too_large {
            reply = Reply::from(Fault::new(code::TOO_LARGE, format!("the {field} {why}")))
                .with_usage(reply.body.usage().cloned());
        }
        let (intent, to) = match &reply.body {
            Body::Failure(_) => (Intent::ReportFailure, request.from.clone()),
            Body::Progress(_) => (Intent::ConfirmExecution, messages::ORCHESTRATOR),
            Body::Ask(ask) => (reply.intent.unwrap_or(Intent::RequestValidation), ask.agent.clone()),
            _ => (request.intent.answer(), request.from.clone()),
        };
        let message = request.reply(new_message_id(), now(), intent, reply.body);
        self.link.deliver(&Message { to, confidence_score: reply.confidence, ..message }).await
    }
}
