//! The manual does what it says.

use crate::harness::{Bus, Mesh, project};
use std::fs;
use std::path::PathBuf;

/// Each block of code, with the text before it and its language.
fn blocks(page: &str) -> Vec<(&str, &str, &str)> {
    let parts: Vec<_> = page.split("```").collect();
    parts
        .chunks_exact(2)
        .filter_map(|it| it[1].split_once('\n').map(|(language, code)| (it[0], language, code)))
        .collect()
}

fn pages() -> impl Iterator<Item = (PathBuf, String)> {
    let all = fs::read_dir(project("docs")).unwrap().map(|it| it.unwrap().path()).chain([project("README.md")]);
    all.filter(|it| it.extension().unwrap() == "md").map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// A command's comment is what it must print.
#[test]
fn the_tutorial_runs_as_written() {
    let (mesh, page) = (Mesh::new(Bus::Embedded, ""), fs::read_to_string(project("docs/tutorial.md")).unwrap());
    for (before, language, code) in blocks(&page) {
        if language != "sh" {
            mesh.write(before.rsplit('`').nth(1).unwrap(), code);
            continue;
        }
        for (command, expected) in code.lines().map(|line| line.split_once('#').unwrap_or((line, ""))) {
            let ran = mesh.cli(&command.split_whitespace().skip(1).collect::<Vec<_>>());
            assert!(
                matches!(ran.code, Some(0 | 3)) && (ran.output.clone() + &ran.errors).contains(expected.trim()),
                "{command}: {ran:?}"
            );
        }
    }
}

#[test]
fn every_whole_definition_is_valid_and_every_link_leads_somewhere() {
    let mesh = Mesh::new(Bus::Embedded, "");
    for (path, page) in pages() {
        for (.., code) in
            blocks(&page).into_iter().filter(|(_, language, code)| *language == "yaml" && code.starts_with("name:"))
        {
            mesh.write("mesh.yaml", code);
            mesh.cli(&["check"]).exits(0);
        }
        for link in page.split("](").skip(1).filter_map(|it| it.split(')').next()).filter(|it| !it.starts_with("http"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(|it: char| !it.is_alphanumeric() && !" -_".contains(it), "")
                    .replace(' ', "-")
            };
            let has_anchor =
                || fs::read_to_string(&target).unwrap().lines().any(|it| it.starts_with('#') && slug(it) == anchor);
            assert!(target.exists() && (anchor.is_empty() || has_anchor()), "{}: {link}", path.display());
        }
    }
}

#[test]
fn the_reference_has_every_command_and_error_code() {
    let read = |file| fs::read_to_string(project(file)).unwrap();
    let help = Mesh::new(Bus::Embedded, "").cli(&["--help"]).output;
    let commands = help.split("Commands:\n").nth(1).unwrap().lines().map_while(|it| it.split_whitespace().next());
    commands
        .filter(|it| *it != "help")
        .for_each(|it| assert!(read("docs/commands.md").contains(&format!("`{it}")), "{it}"));
    let source = read("bus-schema/messages/src/fault.rs");
    let codes = source.split('"').filter(|it| it.starts_with("ERR_") && *it != "ERR_EXPIRED");
    codes.for_each(|it| assert!(read("docs/errors.md").contains(it), "{it}"));
}
