//! A2A's operations, for one caller and one workflow.

use super::tasks::{self, STATES, task};
use crate::api::routes::LONGEST_WAIT;
use crate::api::tokens::{Right, Token};
use crate::jobs::Conversation;
use crate::projection::JobFilter;
use crate::{DecisionRequest, Denial, Orchestrator, Submission, Until};
use a2a::*;
use a2a_server::{RequestHandler, ServiceParams};
use agentmesh_core::Status;
use agentmesh_definition::fingerprint;
use agentmesh_messages::{JobId, MessageId, Name};
use async_trait::async_trait;
use futures::stream::{self, BoxStream, StreamExt};
use std::sync::Arc;

type Outcome<T> = Result<T, A2AError>;
type Updates = BoxStream<'static, Outcome<StreamResponse>>;

pub(super) struct Handler {
    pub orchestrator: Arc<Orchestrator>,
    pub caller: Arc<Token>,
    pub workflow: Name,
}

impl Handler {
    async fn find(&self, id: &str) -> Outcome<(JobId, Arc<Status>)> {
        let job: JobId = id.parse().map_err(|_| A2AError::task_not_found(id))?;
        let status = self.orchestrator.find(&job).await?;
        if status.workflow == self.workflow { Ok((job, status)) } else { Err(A2AError::task_not_found(id)) }
    }

    /// Submits a job, or decides its review. A message that is sent again does neither twice.
    async fn take(&self, message: &Message) -> Outcome<JobId> {
        if message.message_id.is_empty() || message.parts.is_empty() {
            return Err(A2AError::invalid_params("a message needs a `messageId` and at least one part"));
        }
        let Some(id) = message.task_id.as_ref().filter(|id| !id.is_empty()) else {
            self.caller.require(Right::Submitter)?;
            let mesh = &self.orchestrator.mesh();
            let submission = Submission {
                workflow: Some(self.workflow.clone()),
                input: Some(tasks::input(message, &mesh.input_fields(&mesh.workflows[&self.workflow]))),
                id: Some(format!("a2a-{}", fingerprint(&(&self.caller.name, &self.workflow, &message.message_id)))),
                subject: message.context_id.clone().filter(|it| !it.is_empty()),
                text_cells: false,
            };
            return Ok(self.orchestrator.submit(submission, None).await?.job);
        };
        let (job, status) = self.find(id).await?;
        if message.context_id.as_ref().is_some_and(|it| !it.is_empty() && *it != task(&job, &status).context_id) {
            return Err(A2AError::invalid_params("the task has another `contextId`"));
        }
        self.caller.require(Right::Reviewer)?;
        let hash = self.orchestrator.signer.sign(&(&self.caller.name, &job, &message.message_id));
        let own_id = MessageId::from_random(u128::from_le_bytes(hash.as_bytes().as_chunks().0[0]));
        let Conversation { transcript, status, .. } = self.orchestrator.conversation(&job).await?;
        if transcript.messages.iter().any(|it| it.message_id == own_id) {
            return Ok(job);
        }
        if status.state.has_ended() {
            return Err(A2AError::unsupported_operation("the task has ended"));
        }
        let (review, decision) = tasks::decision(message, &status.reviews)?;
        self.orchestrator
            .decide(own_id, review, DecisionRequest { by: Some(self.caller.name.clone()), ..decision })
            .await?;
        Ok(job)
    }

    async fn stream(&self, job: JobId, until: Option<Until>) -> Outcome<Updates> {
        let mut shown = task(&job, &*self.orchestrator.find(&job).await?);
        let first = stream::iter([StreamResponse::Task(shown.clone())]);
        if shown.status.state.is_terminal() {
            return Ok(first.map(Ok).boxed());
        }
        let news = self.orchestrator.follow(job.clone(), None, until).await?;
        Ok(first.chain(news.flat_map(move |news| stream::iter(tasks::updates(&mut shown, &job, news)))).map(Ok).boxed())
    }
}

#[async_trait]
impl RequestHandler for Handler {
    async fn send_message(&self, _: &ServiceParams, request: SendMessageRequest) -> Outcome<SendMessageResponse> {
        let job = self.take(&request.message).await?;
        let waits = request.configuration.and_then(|it| it.return_immediately) != Some(true);
        self.orchestrator.line(job.clone(), waits.then_some((Until::Settled, LONGEST_WAIT))).await?;
        Ok(SendMessageResponse::Task(task(&job, &*self.orchestrator.find(&job).await?)))
    }

    async fn send_streaming_message(&self, _: &ServiceParams, request: SendMessageRequest) -> Outcome<Updates> {
        self.stream(self.take(&request.message).await?, Some(Until::Settled)).await
    }

    async fn subscribe_to_task(&self, _: &ServiceParams, request: SubscribeToTaskRequest) -> Outcome<Updates> {
        match self.find(&request.id).await? {
            (_, status) if status.state.has_ended() => Err(A2AError::unsupported_operation("the task has ended")),
            (job, _) => self.stream(job, None).await,
        }
    }

    async fn get_task(&self, _: &ServiceParams, request: GetTaskRequest) -> Outcome<Task> {
        self.find(&request.id).await.map(|(job, status)| task(&job, &status))
    }

    async fn list_tasks(&self, _: &ServiceParams, request: ListTasksRequest) -> Outcome<ListTasksResponse> {
        if request.status_timestamp_after.is_some() {
            return Err(A2AError::unsupported_operation("tasks cannot be listed by time"));
        }
        let (wanted, page_size) =
            (request.status.filter(|it| *it != TaskState::Unspecified), request.page_size.unwrap_or(50).clamp(1, 100));
        let state = STATES.into_iter().find(|(_, state)| Some(state) == wanted.as_ref()).map(|it| it.0);
        let before = request.page_token.filter(|it| !it.is_empty());
        let filter = JobFilter {
            state,
            workflow: Some(self.workflow.to_string()),
            before,
            limit: Some(page_size as u32),
            search: None,
        };
        let page = self.orchestrator.projection.query(move |store| store.jobs(&filter)).await.map_err(Denial::from)?;
        let next_page_token = page.get(page_size as usize - 1).map(|(job, _)| job.to_string()).unwrap_or_default();
        let mut tasks: Vec<_> = page.iter().map(|(job, status)| task(job, status)).collect();
        tasks.retain(|it| {
            wanted.iter().all(|state| *state == it.status.state)
                && request.context_id.iter().all(|id| id.is_empty() || *id == it.context_id)
        });
        tasks.iter_mut().filter(|_| request.include_artifacts != Some(true)).for_each(|it| it.artifacts = None);
        Ok(ListTasksResponse { total_size: tasks.len() as i32, tasks, next_page_token, page_size })
    }

    async fn cancel_task(&self, parameters: &ServiceParams, request: CancelTaskRequest) -> Outcome<Task> {
        self.caller.require(Right::Submitter)?;
        match self.orchestrator.cancel(self.find(&request.id).await?.0).await {
            Err(Denial::Conflict(_)) => return Err(A2AError::task_not_cancelable(&request.id)),
            cancelled => cancelled?,
        };
        self.get_task(parameters, GetTaskRequest { id: request.id, history_length: None, tenant: None }).await
    }

    async fn create_push_config(
        &self,
        _: &ServiceParams,
        _: TaskPushNotificationConfig,
    ) -> Outcome<TaskPushNotificationConfig> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_push_config(
        &self,
        _: &ServiceParams,
        _: GetTaskPushNotificationConfigRequest,
    ) -> Outcome<TaskPushNotificationConfig> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn list_push_configs(
        &self,
        _: &ServiceParams,
        _: ListTaskPushNotificationConfigsRequest,
    ) -> Outcome<ListTaskPushNotificationConfigsResponse> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn delete_push_config(&self, _: &ServiceParams, _: DeleteTaskPushNotificationConfigRequest) -> Outcome<()> {
        Err(A2AError::push_notification_not_supported())
    }

    async fn get_extended_agent_card(&self, _: &ServiceParams, _: GetExtendedAgentCardRequest) -> Outcome<AgentCard> {
        Err(A2AError::unsupported_operation("there is no extended card"))
    }
}
