//! One function for each command.

mod batch;
mod check;
mod cost;
mod doctor;
mod going_back;
mod init;
mod jobs;
mod learning;
mod operate;
mod prompt;
mod reviews;
mod run;
mod sdk_source;
mod serve;
mod skills;
mod tokens;

pub use batch::count as count_rows;
pub use init::template_names;

use crate::args::{Arguments, Command, Target};
use crate::session::Session;
use crate::{Exit, print};
use agentmesh_service::Feedback;
use anyhow::Result;
use clap::CommandFactory;

pub async fn execute(command: Command) -> Result<Exit> {
    match command {
        Command::Init { dir, template } => init::init(&dir, &template),
        Command::Check { dir, against } => check::check(&dir, against.as_deref()),
        Command::Bench(arguments) => crate::bench::bench(&arguments).await,
        Command::Gates(arguments) => crate::gates::gates(&arguments).await,
        Command::Drift { accept, target } => {
            in_session(&target, async |it| learning::drift(&it.client, accept, target.json).await).await
        }
        Command::Scheduler(target) => {
            in_session(&target, async |it| learning::scheduler(&it.client, target.json).await).await
        }
        Command::Feedback { job, quality, step, target } => {
            in_session(&target, async |it| {
                learning::feedback(&it.client, &job, Feedback { quality, step }, target.json).await
            })
            .await
        }
        Command::Doctor(place) => doctor::doctor(&place).await,
        Command::Schema => Ok(print::line(agentmesh_definition::JSON_SCHEMA.trim_end()).map(|()| Exit::Done)?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "agentmesh", &mut script);
            Ok(print::line(String::from_utf8_lossy(&script)).map(|()| Exit::Done)?)
        }
        Command::Deploy(arguments) => crate::deploy::deploy(&arguments),
        Command::Run(arguments) => run::run(arguments).await,
        Command::Up(arguments) => serve::serve(arguments, true).await,
        Command::Orchestrator(arguments) => serve::serve(arguments, false).await,
        Command::Agent { role, place, seat } => serve::agent(&role, place, seat).await,
        Command::Submit(arguments) => {
            let input = crate::input::one(&arguments.input)?;
            in_session(&arguments.target, async |session| jobs::submit(session, &arguments, input).await).await
        }
        Command::Jobs { state, workflow, search, limit, target } => {
            let filter = [("state", state), ("workflow", workflow), ("search", search)];
            in_session(&target, async |session| jobs::list(&session.client, &filter, limit, target.json).await).await
        }
        Command::Replay(arguments) => {
            in_session(&arguments.target, async |it| going_back::replay(it, &arguments).await).await
        }
        Command::Fork(arguments) => {
            in_session(&arguments.target, async |it| going_back::fork(it, &arguments).await).await
        }
        Command::Revise(arguments) => {
            in_session(&arguments.target, async |it| going_back::revise(it, &arguments).await).await
        }
        Command::Show { job, step: Some(step), target } => {
            in_session(&target, async |it| going_back::show_request(&it.client, &job, &step, target.json).await).await
        }
        Command::Show { job, step: None, target } => {
            in_session(&target, async |session| jobs::show(&session.client, &job, target.json).await).await
        }
        Command::Cancel(arguments) => {
            in_session(&arguments.target, async |it| operate::cancel(it, &arguments).await).await
        }
        Command::Scale { role, replicas, target } => {
            in_session(&target, async |it| operate::scale(&it.client, &role, replicas, target.json).await).await
        }
        Command::Flags { clear, target } => {
            in_session(&target, async |it| operate::flags(&it.client, clear, target.json).await).await
        }
        Command::Cost { job, by, target } => {
            in_session(&target, async |it| cost::cost(&it.client, job.as_deref(), &by, target.json).await).await
        }
        Command::Skills { words, tag, dir, json } => skills::skills(&dir, &words.join(" "), tag.as_deref(), json),
        Command::Tokens { action, dir } => tokens::tokens(&dir, action),
        Command::DeadLetters(arguments) => {
            in_session(&arguments.target, async |it| operate::dead_letters(&it.client, &arguments).await).await
        }
        Command::Reviews(target) => in_session(&target, async |it| reviews::list(&it.client, target.json).await).await,
        Command::Decide(arguments) => {
            in_session(&arguments.target, async |it| reviews::decide(it, &arguments).await).await
        }
        Command::Agents(target) => in_session(&target, async |session| jobs::agents(session, target.json).await).await,
    }
}

async fn in_session(target: &Target, command: impl AsyncFnOnce(&mut Session) -> Result<Exit>) -> Result<Exit> {
    let mut session = Session::open(target).await?;
    let result = command(&mut session).await;
    session.close(result).await
}
