//! Working from a job's history: forks, replays and revisions.

use crate::jobs::{Conversation, PATIENCE, check_input};
use crate::{Denial, JobLine, Orchestrator, Until};
use agentmesh_core::{Input, Refusal, Seed};
use agentmesh_definition::Mesh;
use agentmesh_messages::{Control, JobId, Json, Name, Revise, Submit};
use agentmesh_transport::{Destination, Topic, now, random, telemetry};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tokio::time::Instant;

/// No workflow can have this name.
const REPLAY: Name = Name::new_static("(replay)");

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForkRequest {
    pub from: String,
    /// In place of that step's own.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "Json::present")]
    pub output: Option<Json>,
    /// Otherwise the fork runs on the mesh's definition of today.
    #[serde(default)]
    pub same_definition: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReplayRequest {
    pub step: String,
    /// In place of the role that had the request.
    pub agent: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RevisionRequest {
    /// In place of the whole input.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "Json::present")]
    pub input: Option<Json>,
    /// In place of single fields.
    #[serde(default)]
    pub set: IndexMap<Name, Json>,
}

fn encoded(what: &impl Serialize) -> Result<Json, Denial> {
    let json = Json::of(what);
    let too_large = || Denial::TooLarge("the earlier results are over 32 MiB together; submit a new job".to_owned());
    if json.text().len() > agentmesh_messages::MAX_VALUE_BYTES { Err(too_large()) } else { Ok(json) }
}

impl Orchestrator {
    pub(crate) async fn fork(
        &self,
        job: &JobId,
        request: ForkRequest,
        wait: Option<(Until, Duration)>,
    ) -> Result<JobLine, Denial> {
        let Conversation { transcript, mesh, status, .. } = self.conversation(job).await?;
        let mesh = if request.same_definition { &mesh } else { &self.mesh() };
        let seed = transcript.fork(mesh, &request.from, request.output).map_err(Denial::Invalid)?;
        let submit = Submit {
            text_cells: transcript.has_text_cells(),
            subject: status.subject.map(String::from),
            ..seeded(mesh, status.workflow, transcript.input().clone(), &seed)?
        };
        self.post_job(self.signed(submit), wait).await
    }

    pub(crate) async fn replay(
        &self,
        job: &JobId,
        request: ReplayRequest,
        wait: Option<(Until, Duration)>,
    ) -> Result<JobLine, Denial> {
        let transcript = self.conversation(job).await?.transcript;
        let mesh = self.mesh();
        let (seed, input) =
            transcript.replay(&mesh, &request.step, request.agent.as_deref()).map_err(Denial::Invalid)?;
        self.post_job(self.signed(seeded(&mesh, REPLAY, input, &seed)?), wait).await
    }

    fn signed(&self, submit: Submit) -> Submit {
        Submit { signature: self.signer.sign_seed(&submit).to_string(), ..submit }
    }

    /// Answers once the journal holds the revision.
    pub(crate) async fn revise(
        &self,
        job: JobId,
        RevisionRequest { input, set }: RevisionRequest,
    ) -> Result<JobLine, Denial> {
        let watch = self.watchers.watch(&job, Until::Changed);
        let mut conversation = self.conversation(&job).await?;
        let Conversation { transcript, mesh, status, .. } = &conversation;
        if status.state.has_ended() {
            return Err(Denial::Conflict(format!(
                "job {job} has ended as {}; only a live job can be revised",
                status.state
            )));
        }
        let input = match (input, transcript.input().fields()) {
            (Some(input), _) if set.is_empty() => input,
            (None, Some(fields)) if !set.is_empty() => {
                Json::of(&fields.into_iter().chain(set).collect::<IndexMap<_, _>>())
            }
            _ => {
                return Err(Denial::Invalid(
                    "give either a whole `input`, or fields to `set` in one that is an object".to_owned(),
                ));
            }
        };
        check_input(&input)?;
        let (amends, earlier) = (transcript.revision(), encoded(&transcript.for_revision(mesh, &input))?);
        let (trace_context, signature) = (status.trace, String::new());
        let mut revise = Revise {
            job: job.clone(),
            trace_context,
            amends,
            input: input.clone(),
            earlier,
            blobs: Vec::new(),
            signature,
        };
        revise.signature = self.signer.sign_revision(&revise).to_string();
        self.rehearse(&conversation, Input::Revise(&revise))?;

        self.connection.post(Destination::Log(Topic::Inbox, transcript.job.partition), Control::Revise(revise));
        let deadline = Instant::now() + PATIENCE;
        while conversation.transcript.revision() == amends && !conversation.status.state.has_ended() {
            self.await_change(&watch, deadline).await?;
            self.update(&mut conversation).await?;
        }
        match conversation.transcript.revision() > amends && *conversation.transcript.input() == input {
            true => Ok(JobLine::new(job.clone(), &conversation.status)),
            false => Err(Refusal::NotRevisable.into()),
        }
    }
}

fn seeded(mesh: &Mesh, workflow: Name, input: Json, seed: &Seed) -> Result<Submit, Denial> {
    Ok(Submit {
        job: JobId::generate(now(), random() as u64),
        workflow,
        definition: mesh.hash.clone(),
        input,
        text_cells: false,
        fingerprint: None,
        trace_context: telemetry::new_trace(),
        blobs: Vec::new(),
        subject: None,
        seed: Some(encoded(seed)?),
        signature: String::new(),
    })
}
