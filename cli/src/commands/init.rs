//! `init`. The examples are the templates.

use crate::{Exit, print};
use anyhow::{Context, Result, ensure};
use std::path::Path;

struct Template {
    name: &'static str,
    /// The command that tries it.
    trial: &'static str,
    files: &'static [(&'static str, &'static str)],
}

const TEMPLATES: [Template; 6] = [
    Template {
        name: "inspection",
        trial: "agentmesh run --input reading.json",
        files: &embedded!("examples/inspection": "mesh.yaml", "README.md", "readings.csv", "disputed.json", "reading.json"),
    },
    Template {
        name: "resilient-inspection",
        trial: "agentmesh run --each readings.csv",
        files: &embedded!("examples/resilient-inspection": "mesh.yaml", "README.md", "sensors.py", "readings.csv"),
    },
    Template {
        name: "planning",
        trial: "agentmesh run --input stories.txt",
        files: &embedded!("examples/planning": "mesh.yaml", "README.md", "prompts/analyst.md", "prompts/designer.md",
            "prompts/checker.md", "stories.txt"),
    },
    Template {
        name: "contract-review",
        trial: "agentmesh run --input contract.txt",
        files: &embedded!("examples/contract-review": "mesh.yaml", "README.md", "AGENTS.md", "split_clauses.py",
            "contract.txt"),
    },
    Template {
        name: "sales-report",
        trial: "agentmesh run --workflow planned --input task.txt",
        files: &embedded!("examples/sales-report": "mesh.yaml", "README.md", "agent.py", "table.py", "clean.py",
            "analyse.py", "report.py", "audit.py", "plan.py", "data/sales.csv", "task.txt",
            "skills/data-cleaning/SKILL.md", "skills/report-writing/SKILL.md", "skills/orchestration/SKILL.md"),
    },
    Template {
        name: "timetable",
        trial: "the commands in README.md",
        files: &embedded!("examples/timetable": "mesh.yaml", "README.md", "Cargo.toml", "src/main.rs", "src/instance.rs",
            "src/scheduler.rs", "src/checkers.rs", "src/resolver.rs", "src/repair.rs", "src/memory.rs", "faculty.ctt"),
    },
];

pub fn template_names() -> [&'static str; TEMPLATES.len()] {
    TEMPLATES.map(|template| template.name)
}

pub fn init(dir: &Path, name: &str) -> Result<Exit> {
    let Template { files, trial, .. } = TEMPLATES.iter().find(|it| it.name == name).context("no such template")?;
    // A project's own README is no reason to refuse.
    let wanted = files.iter().filter(|(file, _)| *file != "README.md" || !dir.join(file).exists());
    let mut files = wanted.map(|&(file, text)| (file.into(), text.into())).collect();
    super::sdk_source::add_to(&mut files);
    for path in files.iter().map(|(file, _)| dir.join(file)) {
        ensure!(!path.exists(), "{} exists already; name another folder", path.display());
    }
    for (file, text) in files {
        let path = dir.join(file);
        let written = path.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&path, text));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }

    print::note(format_args!("wrote the {name} mesh to {}; in that folder, try:\n  {trial}", dir.display()));
    Ok(Exit::Done)
}
