//! Submitting jobs, waiting for them, and what clients see of them.

use crate::projection::JobFilter;
use crate::watchers::Watch;
use crate::{Denial, Orchestrator, Until};
use agentmesh_core::journal::Entry;
use agentmesh_core::{Blame, Cost, Degraded, JobState, MAX_SUBJECT_CHARS, Review, Status, Transcript, Visit};
use agentmesh_definition::Mesh;
use agentmesh_messages::{Control, JobId, Json, JsonError, Message, Millis, Name, Partition, Revision, Submit};
use agentmesh_transport::{Destination, Topic, now, random, telemetry};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// How long a write waits for an orchestrator. A takeover is over well within it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// How far this process may be behind the orchestrator that has just told a client of a job.
const LAG: Duration = Duration::from_millis(500);

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Submission {
    /// Needed only where the mesh has several.
    pub workflow: Option<Name>,
    #[serde(default, deserialize_with = "Json::present")]
    pub input: Option<Json>,
    pub id: Option<String>,
    /// What the job is about, such as a machine.
    pub subject: Option<String>,
    /// The input is a CSV row, whose text the contracts may convert.
    #[serde(default)]
    pub text_cells: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct JobLine {
    pub job: JobId,
    pub state: JobState,
    pub output: Option<Json>,
    pub error: Option<String>,
    pub trace_id: String,
    pub cost: Cost,
    /// The results that a fallback has given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub degraded: Vec<Degraded>,
    /// Of a job that has failed: the output of each step that has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub partial: Option<Json>,
}

/// A row of the job list.
#[derive(Serialize)]
pub struct JobSummary {
    #[serde(flatten)]
    line: JobLine,
    workflow: Name,
    subject: Option<Name>,
    created_at: Millis,
}

/// A job with its conversation.
#[derive(Serialize)]
pub struct JobView {
    #[serde(flatten)]
    summary: JobSummary,
    input: Json,
    revision: Revision,
    /// The job that it is a fork or a replay of.
    origin: Option<JobId>,
    steps: Vec<Visit>,
    reviews: Vec<Review>,
    /// One for each review.
    blames: Vec<Blame>,
    messages: Vec<Message>,
}

impl JobLine {
    pub(crate) fn new(job: JobId, status: &Status) -> Self {
        let (error, trace_id, degraded) = (status.error.clone(), status.trace.trace_id_hex(), status.degraded.clone());
        let (output, partial) =
            if error.is_some() { (None, status.output.clone()) } else { (status.output.clone(), None) };
        Self { job, state: status.state, output, error, trace_id, cost: status.cost, degraded, partial }
    }
}

impl JobSummary {
    fn new(job: JobId, status: &Status) -> Self {
        let (workflow, subject) = (status.workflow.clone(), status.subject.clone());
        Self { line: JobLine::new(job, status), workflow, subject, created_at: status.created_at }
    }
}

/// A job's conversation, which can be brought up to date.
pub(crate) struct Conversation {
    pub transcript: Transcript,
    pub mesh: Arc<Mesh>,
    pub status: Status,
    entries: usize,
}

impl Orchestrator {
    /// Answers once the job is durable, or with `wait` once that is met or over.
    pub(crate) async fn submit(
        &self,
        submission: Submission,
        wait: Option<(Until, Duration)>,
    ) -> Result<JobLine, Denial> {
        self.post_job(self.admit(submission)?, wait).await
    }

    pub(crate) async fn post_job(&self, submit: Submit, wait: Option<(Until, Duration)>) -> Result<JobLine, Denial> {
        let (job, fingerprint, trace) = (submit.job.clone(), submit.fingerprint.clone(), submit.trace_context);
        let (until, limit) = wait.unwrap_or((Until::Changed, PATIENCE));
        let (watch, began) = (self.watchers.watch(&job, until), Instant::now());
        let is_same = |status: &Status| match status.fingerprint == fingerprint {
            true => Ok(()),
            false => Err(Denial::Conflict(format!("job {job} exists with another workflow or input"))),
        };
        let known = if fingerprint.is_some() { self.projection.status(&job)? } else { None };
        let receipt = match &known {
            Some(status) => is_same(status).map(|()| None)?,
            None if watch.announce() + self.projection.open_jobs() >= self.mesh().max_open_jobs.into() => {
                let limit = self.mesh().max_open_jobs;
                return Err(Denial::Full(format!(
                    "{limit} jobs are open, which is `max_open_jobs`; try again once some have ended"
                )));
            }
            None => Some(
                self.connection
                    .post(Destination::Log(Topic::Inbox, self.partition_for(&submit)), Control::Submit(submit)),
            ),
        };
        let mut status = self.wait(&watch, known, until, began + limit).await;
        if let (None, Some(receipt)) = (&status, receipt) {
            let unsure = "the bus has not taken the job yet, but still may; give it an `id` to try again safely";
            let held = timeout_at(began + limit.max(PATIENCE), self.stopping.run_until_cancelled(receipt)).await;
            held.ok().flatten().context(unsure)??;
            status = watch.status();
        }
        match status {
            Some(status) => is_same(&status).map(|()| JobLine::new(job.clone(), &status)),
            None => {
                let (state, trace_id) = (JobState::Pending, trace.trace_id_hex());
                Ok(JobLine {
                    job: job.clone(),
                    state,
                    output: None,
                    error: None,
                    trace_id,
                    cost: Cost::default(),
                    degraded: Vec::new(),
                    partial: None,
                })
            }
        }
    }

    fn admit(&self, Submission { workflow, input, id, subject, text_cells }: Submission) -> Result<Submit, Denial> {
        if subject.as_ref().is_some_and(|subject| subject.chars().count() > MAX_SUBJECT_CHARS) {
            return Err(Denial::Invalid(format!("a subject has at most {MAX_SUBJECT_CHARS} characters")));
        }
        let mesh = self.mesh();
        let workflow = mesh.workflow(workflow.as_deref()).map_err(Denial::Invalid)?.name.clone();
        let input = input.ok_or_else(|| Denial::Invalid("the field `input` is missing".to_owned()))?;
        check_input(&input)?;
        let (job, fingerprint) = match id {
            Some(id) => (id.parse().map_err(Denial::Invalid)?, Some(fingerprint(&workflow, &input, text_cells)?)),
            None => (JobId::generate(now(), random() as u64), None),
        };
        let (definition, trace_context) = (mesh.hash.clone(), telemetry::new_trace());
        Ok(Submit {
            job,
            workflow,
            definition,
            input,
            text_cells,
            fingerprint,
            trace_context,
            blobs: Vec::new(),
            subject,
            seed: None,
            signature: String::new(),
        })
    }

    /// An id of the client's own must always meet the same owner. Other jobs of one moment share a partition,
    /// which makes their batches larger, and take one that is driven here.
    fn partition_for(&self, submit: &Submit) -> Partition {
        let number = match submit.fingerprint {
            Some(_) => u64::from_le_bytes(blake3::hash(submit.job.as_str().as_bytes()).as_bytes().as_chunks().0[0]),
            None => now() as u64 / 1000,
        };
        let restored = self.restored.borrow();
        let own = restored.as_ref().filter(|own| submit.fingerprint.is_none() && !own.is_empty());
        let own = own.and_then(|own| own.iter().nth(number as usize % own.len()).copied());
        own.unwrap_or((number % u64::from(self.connection.bus.partitions())) as Partition)
    }

    async fn wait(
        &self,
        watch: &Watch<'_>,
        known: Option<Arc<Status>>,
        until: Until,
        deadline: Instant,
    ) -> Option<Arc<Status>> {
        if !watch.status().or(known.clone()).is_some_and(|status| until.is_met(&status)) {
            let _ = timeout_at(deadline, self.stopping.run_until_cancelled(watch.met())).await;
        }
        watch.status().or(known)
    }

    pub(crate) async fn find(&self, job: &JobId) -> Result<Arc<Status>, Denial> {
        let watch = self.watchers.watch(job, Until::Changed);
        let mut known = self.projection.status(job)?;
        if known.is_none() && self.connection.bus.outlives_orchestrator() {
            known = self.wait(&watch, None, Until::Changed, Instant::now() + LAG).await;
        }
        known.ok_or_else(|| unknown(job))
    }

    pub(crate) async fn line(&self, job: JobId, wait: Option<(Until, Duration)>) -> Result<JobLine, Denial> {
        let (until, limit) = wait.unwrap_or((Until::Changed, Duration::ZERO));
        let watch = self.watchers.watch(&job, until);
        let known = self.find(&job).await?;
        let status = self.wait(&watch, Some(known.clone()), until, Instant::now() + limit).await;
        Ok(JobLine::new(job.clone(), &status.unwrap_or(known)))
    }

    pub(crate) async fn list(&self, filter: JobFilter) -> Result<Vec<JobSummary>> {
        let jobs = self.projection.query(move |store| store.jobs(&filter)).await?;
        Ok(jobs.into_iter().map(|(job, status)| JobSummary::new(job, &status)).collect())
    }

    /// How many jobs can go on without a person.
    pub async fn busy_jobs(&self) -> Result<u32> {
        self.projection.query(|store| store.count_busy()).await
    }

    pub(crate) async fn view(&self, job: JobId) -> Result<JobView, Denial> {
        let Conversation { transcript, status, mesh, .. } = self.conversation(&job).await?;
        let blames = status.reviews.iter().map(|review| transcript.blame(review, &mesh)).collect();
        let (summary, input) = (JobSummary::new(job, &status), transcript.input().clone());
        let (revision, origin) = (transcript.revision(), transcript.seed().map(|seed| seed.origin.clone()));
        let (steps, messages) = transcript.into_parts();
        Ok(JobView { summary, input, revision, origin, steps, reviews: status.reviews, blames, messages })
    }

    pub(crate) async fn conversation(&self, job: &JobId) -> Result<Conversation, Denial> {
        self.find(job).await?;
        self.stored_conversation(job).await?.ok_or_else(|| unknown(job))
    }

    pub(crate) async fn history(&self, job: &JobId) -> Result<Option<(Partition, Vec<Entry>)>> {
        let id = job.clone();
        self.projection.query(move |store| Ok(store.partition_of(&id)?.zip(Some(store.history(&id, 0)?)))).await
    }

    pub(crate) async fn stored_conversation(&self, job: &JobId) -> Result<Option<Conversation>> {
        let Some((partition, entries)) = self.history(job).await? else { return Ok(None) };
        let first = entries.first().and_then(|first| Transcript::open(first, partition).zip(first.status.clone()));
        let (transcript, status) = first.with_context(|| format!("the history of job {job} lacks its start"))?;
        let mesh = self.definition(transcript.job.definition()).await?;
        let mut conversation = Conversation { transcript, mesh, status, entries: 0 };
        conversation.follow(entries);
        Ok(Some(conversation))
    }

    pub(crate) async fn update(&self, conversation: &mut Conversation) -> Result<()> {
        let (job, skip) = (conversation.transcript.job.id.clone(), conversation.entries);
        conversation.follow(self.projection.query(move |store| store.history(&job, skip)).await?);
        Ok(())
    }

    pub(crate) async fn definition(&self, hash: &Name) -> Result<Arc<Mesh>> {
        self.connection
            .catalog
            .definition(hash)
            .await?
            .with_context(|| format!("the catalog lacks the definition {hash}"))
    }
}

impl Conversation {
    fn follow(&mut self, entries: Vec<Entry>) {
        for entry in entries {
            self.transcript.follow(&entry, &self.mesh);
            self.entries += 1;
            if let Some(status) = entry.status {
                self.status = status;
            }
        }
    }
}

pub(crate) fn check_input(input: &Json) -> Result<(), Denial> {
    input.check_limits().map_err(|why| match why {
        JsonError::TooLarge(_) => Denial::TooLarge(format!("the input {why}")),
        JsonError::TooDeep => Denial::Invalid(format!("the input {why}")),
    })
}

pub(crate) fn unknown(job: &JobId) -> Denial {
    Denial::NotFound(format!("there is no job {job}"))
}

/// The order of keys and the spacing do not make it another input.
fn fingerprint(workflow: &str, input: &Json, text_cells: bool) -> Result<Name, Denial> {
    let mut value: serde_json::Value = input.read().map_err(|error| Denial::Invalid(format!("the input: {error}")))?;
    value.sort_all_objects();
    Ok(blake3::hash(Json::of(&(workflow, value, text_cells)).text().as_bytes()).to_hex()[..22].into())
}
