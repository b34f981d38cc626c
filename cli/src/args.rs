//! The command line.

use agentmesh_transport::BusOptions;
use clap::{Args, Parser, Subcommand};
use std::path::PathBuf;

#[derive(Parser)]
#[command(name = "agentmesh", version, about)]
#[command(
    after_help = "Exit status: 0 all done, 1 a job or a gate failed, 2 wrong usage or definition, 3 a job waits for a person."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Write a working mesh
    Init {
        #[arg(default_value = ".")]
        dir: PathBuf,
        #[arg(long, default_value = "inspection", value_parser = crate::commands::template_names())]
        template: String,
    },
    /// Validate a mesh offline and print its graph
    Check {
        #[arg(default_value = ".")]
        dir: PathBuf,
        /// Another copy of the mesh, such as the deployed one, whose contracts these must be compatible with
        #[arg(long, value_name = "DIR")]
        against: Option<PathBuf>,
    },
    /// Try the broker, registry, models, programs and collector that a mesh needs, and say what to fix
    Doctor(Place),
    /// Print the JSON Schema of mesh.yaml, for editors
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Start everything, run one job or a file of them, print the results, and stop
    Run(Run),
    /// Start everything and stay, with the API
    Up(Serve),
    /// Run the orchestrator and its API alone
    Orchestrator(Serve),
    /// Run one replica of a role alone
    Agent {
        role: String,
        #[command(flatten)]
        place: Place,
        /// Set by a supervisor, which writes the definition to standard input and holds that open while it lives.
        #[arg(long, hide = true)]
        seat: Option<String>,
    },
    /// Submit a job
    Submit(Submit),
    /// List jobs, the newest first
    Jobs {
        #[arg(long, value_parser = ["pending", "running", "needs_review", "done", "failed", "cancelled"])]
        state: Option<String>,
        #[arg(long, value_name = "NAME")]
        workflow: Option<String>,
        /// Words that must all be in the id, subject, input, output or error
        #[arg(long, value_name = "WORDS")]
        search: Option<String>,
        /// At most this many [default: 50, and all with --json]
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
        #[command(flatten)]
        target: Target,
    },
    /// Show a job with its conversation
    Show {
        job: String,
        /// Print only the exact request of this step, as JSON
        #[arg(long)]
        step: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Give a step's request to one agent again, and show how its output differs
    Replay(Replay),
    /// Start a new job that runs again from one step, with the earlier results
    Fork(Fork),
    /// Amend the input of a live job; only the steps that depend on the change run again
    Revise(Revise),
    /// End jobs, and give up their calls
    Cancel(Cancel),
    /// List what waits for a person
    Reviews(Target),
    /// Decide one review or several
    Decide(Decide),
    /// Sum the tokens, time and money of every attempt
    Cost {
        /// Without it, all the jobs that are kept
        job: Option<String>,
        #[arg(long, default_value = "role", value_parser = ["job", "step", "role", "model"])]
        by: String,
        #[command(flatten)]
        target: Target,
    },
    /// Show each role's fill rates, failure modes and confidence, and what has drifted
    Drift {
        /// End this role's alerts, and take it as it now is for normal
        #[arg(long, value_name = "ROLE")]
        accept: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Show what the scheduler has learned of each role and action
    Scheduler(Target),
    /// Say how good a finished job's result was
    Feedback {
        job: String,
        /// From 0, for wrong, to 1
        quality: f64,
        /// Only of this step
        #[arg(long)]
        step: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Run a mesh on samples, apart from its real jobs, and judge it by seven gates
    Gates(crate::gates::Arguments),
    /// Measure this machine and bus with a mesh of three roles
    Bench(crate::bench::Arguments),
    /// List the skills of a mesh's folder
    Skills {
        /// Only those with all these words in their name, description or tags
        words: Vec<String>,
        /// Only those with this tag
        #[arg(long)]
        tag: Option<String>,
        /// The mesh's folder
        #[arg(short = 'C', long, default_value = ".")]
        dir: PathBuf,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// List the live replicas
    Agents(Target),
    /// Resize one role under `up`
    Scale {
        role: String,
        #[arg(value_name = "N")]
        replicas: u32,
        #[command(flatten)]
        target: Target,
    },
    /// List the subjects that are flagged for attention, or clear one
    Flags {
        #[arg(long, value_name = "SUBJECT")]
        clear: Option<String>,
        #[command(flatten)]
        target: Target,
    },
    /// List, add or revoke the named tokens of a mesh's folder
    Tokens {
        #[command(subcommand)]
        action: Option<TokenAction>,
        /// The mesh's folder
        #[arg(short = 'C', long, default_value = ".", global = true)]
        dir: PathBuf,
    },
    /// List the records that could not be used, or send them again
    DeadLetters(DeadLetters),
    /// Write a Compose stack or a Helm chart with one service a role
    Deploy(crate::deploy::Arguments),
}

impl Command {
    /// Services log what they do. Other commands have their own output, and show only what agents' programs print.
    pub fn log_filter(&self) -> &'static str {
        match self {
            Self::Up(_) | Self::Orchestrator(_) | Self::Agent { seat: None, .. } => "info",
            _ => "warn,agentmesh_kinds=info",
        }
    }
}

#[derive(Args)]
pub struct Place {
    /// The mesh's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    #[command(flatten)]
    pub bus: BusOptions,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("source").required(true))]
pub struct Run {
    #[command(flatten)]
    pub place: Place,
    /// The job's input: a .json file, a text file, or - for standard input
    #[arg(long, value_name = "FILE", group = "source")]
    pub input: Option<PathBuf>,
    /// One job for each line of JSON Lines or row of CSV. After an interruption, the same command goes on
    #[arg(long, value_name = "FILE", group = "source")]
    pub each: Option<PathBuf>,
    /// Needed only where the mesh has several
    #[arg(long, value_name = "NAME")]
    pub workflow: Option<String>,
    /// Print one JSON line a job, and ask nothing
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Serve {
    #[command(flatten)]
    pub place: Place,
    /// Where the API listens [default: 127.0.0.1:7700, or a free port if that is taken]
    #[arg(long, env = "AGENTMESH_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,
}

/// The mesh that a client command acts on.
#[derive(Args)]
pub struct Target {
    /// The mesh's folder
    #[arg(short = 'C', long, default_value = ".")]
    pub dir: PathBuf,
    /// A running mesh's API, with its token in AGENTMESH_TOKEN
    #[arg(long, env = "AGENTMESH_URL", hide_env_values = true)]
    pub url: Option<String>,
    #[command(flatten)]
    pub bus: BusOptions,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Submit {
    /// A .json file, a text file, or - for standard input
    #[arg(long, value_name = "FILE")]
    pub input: PathBuf,
    /// Needed only where the mesh has several
    #[arg(long, value_name = "NAME")]
    pub workflow: Option<String>,
    /// The same id twice is one job
    #[arg(long)]
    pub id: Option<String>,
    /// What the job is about, such as a machine
    #[arg(long)]
    pub subject: Option<String>,
    /// Wait until the job has ended or needs a person, and print its result
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("action").required(true).multiple(true))]
pub struct Decide {
    #[arg(value_name = "REVIEW", required_unless_present = "all")]
    pub reviews: Vec<String>,
    /// Every open review
    #[arg(long, conflicts_with = "reviews")]
    pub all: bool,
    /// Accept the last proposal
    #[arg(long, group = "action")]
    pub approve: bool,
    /// Accept the JSON in this file as the step's output
    #[arg(long, value_name = "FILE", group = "action")]
    pub output: Option<PathBuf>,
    /// Try again; a note reaches the agent as feedback
    #[arg(long, group = "action", conflicts_with_all = ["approve", "output"])]
    pub retry: bool,
    /// Fail the job
    #[arg(long, group = "action", conflicts_with_all = ["approve", "output", "retry"])]
    pub reject: bool,
    /// Kept with the decision
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Subcommand)]
pub enum TokenAction {
    /// Make a token, and print it
    Add {
        name: String,
        #[arg(long, required = true, value_delimiter = ',')]
        rights: Vec<agentmesh_service::api::Right>,
    },
    /// End a token, and its sessions in the console
    Revoke { name: String },
}

#[derive(Args)]
pub struct Cancel {
    #[arg(value_name = "JOB", required_unless_present = "all")]
    pub jobs: Vec<String>,
    /// Every job that has not ended
    #[arg(long, conflicts_with = "jobs")]
    pub all: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct DeadLetters {
    /// Put these back where they came from
    #[arg(long, value_name = "ID", num_args = 1..)]
    pub redrive: Vec<String>,
    /// Put them all back
    #[arg(long, conflicts_with = "redrive")]
    pub redrive_all: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Replay {
    pub job: String,
    pub step: String,
    /// In place of the role that had the request
    #[arg(long, value_name = "ROLE")]
    pub agent: Option<String>,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Fork {
    pub job: String,
    #[arg(long, value_name = "STEP")]
    pub from: String,
    /// Take the JSON in this file as that step's output, and run only what follows
    #[arg(long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Keep the job's own definition, in place of the mesh's present one
    #[arg(long)]
    pub same_definition: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct Revise {
    pub job: String,
    /// The whole new input
    #[arg(long, value_name = "FILE", group = "change")]
    pub input: Option<PathBuf>,
    /// One field of the input. A value that is not JSON is text
    #[arg(long, value_name = "FIELD=VALUE", group = "change")]
    pub set: Vec<String>,
    #[command(flatten)]
    pub target: Target,
}
