//! `run --each`, and what lets the same command go on after an interruption.
//!
//! A row's job is named after the batch and the row's position, so submitting it again finds the job that exists.

use super::prompt::Reviewer;
use crate::client::{Client, Refused};
use crate::input::{File, Row, Rows};
use crate::{Exit, print};
use agentmesh_core::{Cost, JobState};
use agentmesh_definition::{Mesh, Workflow};
use agentmesh_messages::{Json, Name};
use agentmesh_service::{JobLine, Submission};
use agentmesh_transport::MeshFolder;
use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use rustix::process::{Resource, getrlimit};
use serde_json::json;
use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::path::PathBuf;

/// Failures past this many are counted, and not spelled out.
const FAILURES_SHOWN: usize = 10;

pub struct Batch<'a> {
    mesh: &'a Mesh,
    workflow: &'a Workflow,
    name: String,
    /// It exists from the batch's start until all its results have been printed.
    marker: PathBuf,
}

/// How many rows the file has. A file with no usable row is an error.
pub fn count(file: &File, fields: &[Name]) -> Result<usize> {
    let Rows { rows, title_above, guessed_header, .. } = file.rows(fields)?;
    if let Some(columns) = guessed_header {
        let header = print::one_line(&columns.join(", "), 60);
        ensure!(
            fields.is_empty() || columns.len() > 1,
            "{} has one column, headed `{header}`; start it with a line that names a field: {}",
            file.name,
            fields.join(", ")
        );
        print::note(format_args!("{}: `{header}` is taken as the header", file.name));
    }
    if let Some(line) = title_above {
        print::note(format_args!("{}: the header is on line {line}; what stands above it is left out", file.name));
    }
    let (mut total, mut usable, mut first_fault) = (0, 0, None);
    for Row { line, input } in rows {
        total += 1;
        match input {
            Ok(_) => usable += 1,
            Err(why) => drop(first_fault.get_or_insert((line, why))),
        }
    }
    if let (0, Some((line, why))) = (usable, first_fault) {
        bail!("{}, line {line}: {why}", file.name);
    }
    ensure!(total > 0, "{} has no rows below its header", file.name);
    Ok(total)
}

#[derive(Default)]
struct Tally {
    done: usize,
    waiting: usize,
    failed: usize,
}

impl<'a> Batch<'a> {
    pub fn open(
        folder: &MeshFolder,
        mesh: &'a Mesh,
        workflow: &'a Workflow,
        content: &str,
        is_each: bool,
    ) -> Result<Self> {
        let mut identity = blake3::Hasher::new();
        identity.update(format!("{} {} {is_each}\n", mesh.hash, workflow.name).as_bytes()).update(content.as_bytes());
        let marker = format!("batch-{}", &identity.finalize().to_hex()[..32]);
        let name = folder.random_state(&marker)?.chars().take(12).collect();
        Ok(Self { mesh, workflow, name, marker: folder.state(&marker) })
    }

    pub fn id(&self, row: Option<usize>) -> String {
        row.map_or_else(|| self.name.clone(), |row| format!("{}-{}", self.name, row + 1))
    }

    pub fn close(&self) -> Result<()> {
        // Another `run` of the same batch, through the same `up`, may have been first.
        std::fs::remove_file(&self.marker)
            .or_else(|error| if self.marker.exists() { Err(error.into()) } else { Ok(()) })
    }

    /// Enough jobs at once to fill every slot. Each holds both ends of a connection.
    fn window(&self) -> usize {
        let slots: u64 =
            self.mesh.roles.values().map(|it| u64::from(it.replicas.max(1)) * u64::from(it.concurrency)).sum();
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        (2 * slots).clamp(256, 8192).min(files / 4).min(self.mesh.max_open_jobs.into()) as usize
    }

    pub async fn run(&self, client: &Client, file: &File, total: usize, json: bool) -> Result<Exit> {
        let Rows { rows, text_cells, .. } = file.rows(&self.mesh.input_fields(self.workflow))?;
        let run_row = async |(index, Row { line, input }): (usize, Row)| {
            let submission = input.map(|input| {
                let (workflow, id) = (Some(self.workflow.name.clone()), Some(self.id(Some(index))));
                Submission { workflow, input: Some(input), id, subject: None, text_cells }
            });
            let outcome = match submission {
                Ok(submission) => match client.run(&submission).await {
                    Err(error) if error.is::<Refused>() => Err(error.to_string()),
                    outcome => Ok(outcome?),
                },
                Err(why) => Err(why),
            };
            anyhow::Ok((index, (line, outcome)))
        };
        let mut outcomes = std::pin::pin!(stream::iter(rows.enumerate()).map(run_row).buffer_unordered(self.window()));
        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} jobs, {per_sec:0}, {eta} left")?;
        let progress = ProgressBar::new(total as u64).with_style(style).with_finish(ProgressFinish::AndClear);
        let (mut reviewer, mut tally, mut early, mut next) =
            (Reviewer::new(json), Tally::default(), BTreeMap::new(), 0);
        while let Some((index, outcome)) = outcomes.next().await.transpose()? {
            progress.inc(1);
            early.insert(index, outcome);
            while let Some((line, mut outcome)) = early.remove(&next) {
                next += 1;
                while let Ok(JobLine { job, state: JobState::NeedsReview, .. }) = &outcome
                    && reviewer.decides_behind(&progress, client, job).await?
                {
                    outcome = Ok(client.idle(job).await?);
                }
                tally.report(&progress, &format!("{}, line {line}", file.name), outcome, json)?;
            }
        }
        drop(progress);
        print::note(format_args!(
            "{total} jobs: {} done, {} wait for a person, {} failed",
            tally.done, tally.waiting, tally.failed
        ));
        match tally.waiting {
            0 => self.close()?,
            _ => print::note(
                "see `agentmesh reviews` and `agentmesh decide`; this command then prints the final results",
            ),
        }
        Ok(if tally.failed > 0 {
            Exit::Failed
        } else if tally.waiting > 0 {
            Exit::Waiting
        } else {
            Exit::Done
        })
    }
}

impl Tally {
    /// Prints one line for each row, whatever became of it.
    fn report(
        &mut self,
        progress: &ProgressBar,
        place: &str,
        outcome: Result<JobLine, String>,
        json: bool,
    ) -> Result<()> {
        match outcome.as_ref().map_or(Exit::Failed, |line| print::exit_of(line.state)) {
            Exit::Done => self.done += 1,
            Exit::Waiting => self.waiting += 1,
            _ => {
                self.failed += 1;
                if self.failed <= FAILURES_SHOWN {
                    let why = outcome.as_ref().map_or_else(String::clone, print::outcome);
                    progress.suspend(|| print::note(format_args!("{place}: {why}")));
                }
            }
        }
        let text = match outcome {
            Ok(line) if json => Json::of(&line),
            Err(why) if json => Json::of(&json!({
                "job": null, "state": JobState::Failed, "output": null, "error": format!("{place}: {why}"),
                "trace_id": null, "cost": Cost::default(),
            })),
            outcome => outcome.ok().and_then(|line| line.output).unwrap_or_else(Json::null),
        };
        Ok(if std::io::stdout().is_terminal() { progress.suspend(|| print::line(text)) } else { print::line(text) }?)
    }
}
