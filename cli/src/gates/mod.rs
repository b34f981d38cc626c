//! `gates`: runs of a mesh on the user's samples, and what they say of its fitness for production.

mod evidence;
mod experiments;
mod report;
mod trial;

use crate::input::File;
use crate::{Exit, print};
use agentmesh_core::learning::statistics::Rate;
use agentmesh_definition::Template;
use agentmesh_transport::{MeshFolder, stop_signal};
use anyhow::{Result, anyhow};
use serde::Serialize;
use std::path::PathBuf;
use trial::Bench;

/// With fewer cases than this, a rate can only show that it surely falls short.
const FEWEST: f64 = 20.0;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// The mesh's folder
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// JSON Lines or CSV, as for `run --each`. Its agents really run them, several times
    #[arg(long, value_name = "FILE")]
    samples: PathBuf,
    /// Needed only where the mesh has several
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// A {{ … }} over `input` and `output` that gives a job's quality, from 0 to 1 or as true or false
    #[arg(long, value_name = "EXPRESSION")]
    quality: Option<String>,
    /// Use at most this many samples, spread evenly over the file
    #[arg(long, value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=200_000))]
    limit: u32,
    /// A program that serves the external role named by its last argument
    #[arg(long, value_name = "PROGRAM")]
    external: Option<PathBuf>,
    /// Only these gates
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u8).range(1..=7))]
    only: Vec<u8>,
    /// Where report.html and report.json go
    #[arg(long, value_name = "DIR", default_value = "gates")]
    out: PathBuf,
    /// Print one JSON line a gate
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    NotEnoughData,
    Pass,
    Fail,
}

/// One figure of a gate.
#[derive(Serialize)]
struct Measure {
    of: String,
    value: Option<f64>,
    target: f64,
    verdict: Verdict,
    detail: String,
}

#[derive(Serialize)]
struct Gate {
    gate: u8,
    name: &'static str,
    passes_when: &'static str,
    verdict: Verdict,
    measures: Vec<Measure>,
}

const GATES: [(&str, &str); 7] = [
    ("Contracts", "Every role declares all four parts, and at most 0.1% of samples break one"),
    ("Isolation", "With each role stopped in turn, at least 95% of jobs complete"),
    ("Intent", "At least 98% of proposed alternatives pass their validator"),
    ("Confidence", "Pearson's r between confidence and measured quality is at least 0.85"),
    ("Scheduling", "All three layers beat rules alone by at least 15%, with p < 0.01"),
    ("Traceability", "Every escalation names agent, field, message and model version"),
    ("Drift", "A required field withheld from the samples raises its alert, within a minute"),
];

impl Measure {
    /// A share of cases, from which the share of all such cases is inferred.
    fn of_sample(of: impl Into<String>, hits: usize, cases: usize, target: f64, more: &str) -> Self {
        let (rate, exact) = (Rate { hits: hits as f64, of: cases as f64 }, Self::of_all(of, hits, cases, target, more));
        let is_sure = rate.of >= FEWEST || (cases > 0 && rate.bound(2.0) < target);
        Self { verdict: if is_sure { exact.verdict } else { Verdict::NotEnoughData }, ..exact }
    }

    fn of_all(of: impl Into<String>, hits: usize, cases: usize, target: f64, more: &str) -> Self {
        let (value, more) = (
            (cases > 0).then(|| hits as f64 / cases as f64),
            if more.is_empty() { String::new() } else { format!("; {more}") },
        );
        Self::new(of, value, target, format!("{hits} of {cases}{more}"))
    }

    fn new(of: impl Into<String>, value: Option<f64>, target: f64, detail: String) -> Self {
        let verdict =
            value.map_or(Verdict::NotEnoughData, |value| if value >= target { Verdict::Pass } else { Verdict::Fail });
        Self { of: of.into(), value, target, verdict, detail }
    }
}

pub async fn gates(arguments: &Arguments) -> Result<Exit> {
    let quality = arguments
        .quality
        .as_ref()
        .map(|it| Template::parse(it, "--quality").map_err(|why| anyhow!("{why}")))
        .transpose()?;
    let bench = Bench::new(MeshFolder::at(&arguments.dir)?, &File::batch(&arguments.samples)?, quality, arguments)?;
    let gates = tokio::select! {
        gates = judge(&bench, &arguments.only) => gates?,
        () = stop_signal() => return Ok(Exit::Interrupted),
    };
    report::print(&gates, arguments.json)?;
    report::write(&bench, &gates, &arguments.out)?;
    print::note(format_args!("the report is {}", arguments.out.join("report.html").display()));
    Ok(if gates.iter().any(|gate| gate.verdict == Verdict::Fail) { Exit::Failed } else { Exit::Done })
}

async fn judge(bench: &Bench, only: &[u8]) -> Result<Vec<Gate>> {
    let (wanted, mut gates) = ((1..=7).filter(|gate| only.is_empty() || only.contains(gate)), Vec::new());
    let jobs = match wanted.clone().any(|gate| [1, 3, 4, 6].contains(&gate)) {
        true => bench.run_and_judge("as it is", |_| {}, &bench.samples, trial::WIDE).await?,
        false => Vec::new(),
    };
    for gate in wanted {
        let measures = match gate {
            1 => evidence::contracts(&bench.mesh, &jobs),
            2 => experiments::isolation(bench).await?,
            3 => evidence::intent(&jobs),
            4 => evidence::confidence(&jobs),
            5 => experiments::scheduling(bench).await?,
            6 => evidence::traceability(&jobs),
            _ => experiments::drift(bench).await?,
        };
        let has = |verdict| measures.iter().any(|it| it.verdict == verdict);
        // A role whose confidence says nothing either way does not keep the others from passing.
        let is_open = !has(Verdict::Pass) || (has(Verdict::NotEnoughData) && gate != 4);
        let verdict = if has(Verdict::Fail) {
            Verdict::Fail
        } else if is_open {
            Verdict::NotEnoughData
        } else {
            Verdict::Pass
        };
        let (name, passes_when) = GATES[usize::from(gate) - 1];
        gates.push(Gate { gate, name, passes_when, verdict, measures });
    }
    Ok(gates)
}
