//! The one binary. It parses, wires and prints.

/// Files of the repository, each with its text. They are named one by one: all of a folder would take in its secrets.
macro_rules! embedded {
    ($folder:literal: $($file:literal),+) => {
        [$(($file, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../", $folder, "/", $file)))),+]
    };
}

mod args;
mod bench;
mod client;
mod commands;
mod deploy;
mod difference;
mod drafts;
mod gates;
mod host;
mod input;
mod print;
mod reload;
mod session;
mod supervisor;

use args::Command;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::io::ErrorKind;
use std::process::ExitCode;
use tokio::runtime::Builder;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// In rising order of what a script must know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Done,
    Waiting,
    Failed,
    Usage,
    Interrupted,
}

impl Exit {
    fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Waiting => 3,
            Self::Interrupted => 130,
        }
    }
}

fn main() -> ExitCode {
    let command = args::Arguments::parse().command;
    agentmesh_transport::telemetry::init_logs(command.log_filter());
    let mut runtime = if matches!(command, Command::Agent { .. }) {
        Builder::new_current_thread()
    } else {
        // Each client that waits for a job holds a connection.
        let files = getrlimit(Resource::Nofile);
        let wanted = files.maximum.unwrap_or(u64::MAX).min(1 << 17);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.current.map(|it| it.max(wanted)), ..files });
        // The other half is for the replicas and the bus. Threads beyond that only wake each other.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let mut builder = Builder::new_multi_thread();
        builder.worker_threads(cores.div_ceil(2));
        builder
    };
    let result = runtime.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let result = runtime.block_on(commands::execute(command));
        runtime.shutdown_background();
        result
    });
    let exit = result.unwrap_or_else(|error| match error.downcast_ref::<std::io::Error>() {
        // Whoever read the output has had enough.
        Some(error) if error.kind() == ErrorKind::BrokenPipe => Exit::Interrupted,
        _ => {
            print::note(format_args!("error: {error:#}"));
            Exit::Usage
        }
    });
    ExitCode::from(exit.code())
}
