//! `run`: start everything, run the jobs, print their results, and stop.

use super::batch::{self, Batch};
use super::prompt::Reviewer;
use crate::args::Run;
use crate::client::{Client, Event};
use crate::drafts::Drafts;
use crate::input::{self, File};
use crate::session::{Holder, Session, holder};
use crate::supervisor::Supervisor;
use crate::{Exit, print};
use agentmesh_core::JobState;
use agentmesh_definition::{Kind, Mesh};
use agentmesh_messages::{Body, JobId, Json, code};
use agentmesh_service::Submission;
use agentmesh_transport::MeshFolder;
use anyhow::{Result, bail};
use std::sync::Arc;

enum Source {
    One(Json),
    Each(File),
}

pub async fn run(Run { place, input, each, workflow, json }: Run) -> Result<Exit> {
    let folder = MeshFolder::at(&place.dir)?;
    let mesh = Arc::new(folder.load()?.mesh);
    let workflow = mesh.workflow(workflow.as_deref()).map_err(anyhow::Error::msg)?;
    let source = match (input, each) {
        (Some(path), _) => Source::One(input::one(&path)?),
        (None, path) => Source::Each(File::batch(&path.unwrap_or_default())?),
    };
    let (content, total) = match &source {
        Source::One(input) => (input.text(), 1),
        Source::Each(file) => (file.text.as_str(), batch::count(file, &mesh.input_fields(workflow))?),
    };
    let mut session = match holder(&folder, &place.bus.bus).await? {
        Holder::Us(lock) => {
            Supervisor::check(&mesh)?;
            name_absent_roles(&mesh);
            Session::hosted(&folder, lock, mesh.clone(), &place.bus).await?
        }
        Holder::Other { server } if server.transient => {
            bail!("another command is running this mesh; wait for it, or start `agentmesh up`, which many can share")
        }
        Holder::Other { server } => {
            let client = server.client()?;
            await_definition(&client, &mesh).await?;
            Session::attached(client)
        }
    };
    session.name_earlier_jobs().await?;
    let client = session.client.clone();
    let task = async {
        let batch = Batch::open(&folder, &mesh, workflow, content, matches!(source, Source::Each(_)))?;
        match &source {
            Source::Each(file) => batch.run(&client, file, total, json).await,
            Source::One(input) => {
                let (workflow, input) = (Some(workflow.name.clone()), Some(input.clone()));
                let line = client
                    .submit(&Submission { workflow, input, id: Some(batch.id(None)), ..Submission::default() })
                    .await?;
                let exit = converse(&client, &line.job, json).await?;
                batch.close().map(|()| exit)
            }
        }
    };
    let result = session.work(task).await;
    session.close(result).await
}

/// `up` takes a moment to apply a definition that has just been saved.
async fn await_definition(client: &Client, mesh: &Mesh) -> Result<()> {
    let deadline = std::time::Instant::now() + crate::reload::REPLICAS_START_WITHIN * 4 / 3;
    while std::time::Instant::now() < deadline {
        if client.get::<serde_json::Value>(&["mesh"], &[]).await?["definition"] == mesh.hash.as_str() {
            return Ok(());
        }
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    bail!("the mesh that is running here has an older definition; see its log, restart it, or use `agentmesh submit`")
}

fn name_absent_roles(mesh: &Mesh) {
    for role in mesh.roles.values().filter(|role| role.replicas == 0 || matches!(role.kind, Kind::External)) {
        print::note(format_args!("`{}` is not started from here; its requests wait for a replica", role.name));
    }
}

/// Shows a job's conversation as it happens, and then its result.
pub async fn converse(client: &Client, job: &JobId, json: bool) -> Result<Exit> {
    let (mut reviewer, mut seen, mut began) = (Reviewer::new(json), 0, None);
    loop {
        let (after, mut drafts) = (seen, Drafts::new());
        let line = client.follow(job, after, |event| match event {
            Event::Draft(piece) => drafts.add(&piece),
            Event::Message(message) => {
                seen += 1;
                if !matches!(message.body, Body::Confirmation(_)) {
                    drafts.note_above(print::message(&message, *began.get_or_insert(message.sent_at)));
                }
            }
        });
        let line = line.await?;
        drop(drafts);
        if line.state == JobState::NeedsReview && reviewer.decides(client, job).await? {
            continue;
        }
        print::note(print::outcome(&line));
        for review in client.reviews(Some(job)).await? {
            print::note(print::review(&review));
            let retry = if review.cause == code::APPROVAL_BEFORE { "" } else { "|--retry" };
            print::note(format_args!(
                "  in the mesh's folder: agentmesh decide {} --approve{retry}|--reject",
                review.review
            ));
        }
        print::result(&line, json)?;
        return Ok(print::exit_of(line.state));
    }
}
