//! The files that users bring as a job's input.

mod table;

use agentmesh_messages::{Json, Name};
use agentmesh_transport::{decode_text, read_text};
use anyhow::{Context, Result, anyhow, ensure};
use std::path::Path;

/// A single input may be indented, and is measured once it is not.
const MAX_INPUT_FILE_BYTES: u64 = 4 * agentmesh_messages::MAX_VALUE_BYTES as u64;
const MAX_BATCH_FILE_BYTES: u64 = 1 << 30;

pub struct File {
    pub name: String,
    pub text: String,
    extension: String,
}

/// One job of a batch, or why its row cannot be one.
pub struct Row {
    pub line: usize,
    pub input: Result<Json, String>,
}

pub struct Rows<'a> {
    pub rows: Box<dyn Iterator<Item = Row> + 'a>,
    /// They come from a table, so every value is text.
    pub text_cells: bool,
    /// The line of a table's header, if something above it was left out.
    pub title_above: Option<usize>,
    /// A table's columns, where the workflow is known to read none of them. They may be a row.
    pub guessed_header: Option<Vec<Name>>,
}

impl File {
    fn read(path: &Path, limit: u64) -> Result<Self> {
        let (name, text) = match path == Path::new("-") {
            true => ("standard input".to_owned(), decode_text(std::io::stdin().lock(), limit)),
            false => (path.display().to_string(), read_text(path, limit)),
        };
        let mut text = text.with_context(|| format!("cannot read {name}"))?;
        ensure!(!text.trim().is_empty(), "{name} is empty");
        let has_nul = text.lines().next().is_some_and(|line| line.contains('\0'));
        ensure!(!has_nul, "{name} has NUL bytes, as UTF-16 does; save the file as UTF-8");
        if text.contains('\r') {
            text = text.replace("\r\n", "\n").replace('\r', "\n");
        }
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        Ok(Self { name, text, extension })
    }

    fn json(&self) -> Result<Json> {
        let json = Json::parse(self.text.as_str()).with_context(|| format!("{} is not valid JSON", self.name))?;
        json.check_limits().map_err(|why| anyhow!("{} {why}", self.name)).map(|()| json)
    }

    pub fn batch(path: &Path) -> Result<Self> {
        Self::read(path, MAX_BATCH_FILE_BYTES)
    }

    /// `fields` are the names that the workflow reads, which help to find a table's header and its spelling.
    pub fn rows<'a>(&'a self, fields: &[Name]) -> Result<Rows<'a>> {
        let start = self.text.trim_start();
        let is_json = match self.extension.as_str() {
            "json" | "jsonl" | "ndjson" => true,
            "csv" | "tsv" => false,
            _ if start.starts_with('{') => true,
            // A table with one quoted column starts with a name that the workflow knows.
            _ if start.starts_with('"') => start
                .lines()
                .next()
                .and_then(|it| serde_json::from_str::<Name>(it).ok())
                .is_some_and(|it| !fields.contains(&it)),
            _ => start.starts_with('[') && (start.trim_end().ends_with(']')),
        };
        if !is_json {
            return table::rows(&self.text, fields).with_context(|| format!("cannot read {} as CSV", self.name));
        }
        let is_one_array = start.starts_with('[')
            && (self.extension == "json" || serde_json::from_str::<serde::de::IgnoredAny>(start).is_ok());
        ensure!(
            !is_one_array || !matches!(self.extension.as_str(), "jsonl" | "ndjson"),
            "{} is one JSON array; for a job for each item, let its name end in .json",
            self.name
        );
        let rows: Box<dyn Iterator<Item = Row>> = if is_one_array {
            let items: Vec<&serde_json::value::RawValue> =
                serde_json::from_str(&self.text).with_context(|| format!("{} is not valid JSON", self.name))?;
            let (mut line, mut counted) = (1, 0);
            Box::new(items.into_iter().map(move |item| {
                let at = item.get().as_ptr().addr() - self.text.as_ptr().addr();
                line += self.text[std::mem::replace(&mut counted, at)..at].matches('\n').count();
                json_row(item.get(), line)
            }))
        } else {
            let first = start.lines().next().unwrap_or_default().trim();
            ensure!(!matches!(first, "{" | "["), "{} is indented JSON; --each takes one JSON value a line", self.name);
            let lines = self.text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty());
            Box::new(lines.map(|(text, line)| json_row(text, line)))
        };
        Ok(Rows { rows, text_cells: false, title_above: None, guessed_header: None })
    }
}

fn json_row(text: &str, line: usize) -> Row {
    let invalid = |error: serde_json::Error| format!("not valid JSON: {}", error.to_string().replace(" line 1 ", " "));
    Row { line, input: Json::parse(text).map_err(invalid) }
}

/// One job's input. JSON is itself, and text becomes `{"text": …}`.
pub fn one(path: &Path) -> Result<Json> {
    let file = File::read(path, MAX_INPUT_FILE_BYTES)?;
    // Standard input and pipes have no name to go by.
    let looks_like_json = || match file.text.trim_start().as_bytes() {
        [b'{', ..] => true,
        [b'[', ..] => Json::parse(file.text.as_str()).is_ok(),
        _ => false,
    };
    if file.extension == "json" || (file.extension.is_empty() && looks_like_json()) {
        return file.json();
    }
    let input = Json::object(&[("text", Json::of(&file.text))]);
    input.check_limits().map_err(|why| anyhow!("{} {why}", file.name)).map(|()| input)
}

pub fn json(path: &Path) -> Result<Json> {
    File::read(path, MAX_INPUT_FILE_BYTES)?.json()
}
