//! Typed access to YAML nodes. Each method that gives `None` has reported why.

use super::FILE_NAME;
use super::links::Sender;
use crate::expression::{Program, Shape};
use crate::problem::suggest;
use crate::yaml::{Content, Node};
use crate::{Fields, Model, Problem, Skill, Template, expand};
use agentmesh_messages::{Json, Millis, Name};
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

pub(super) struct Reader<'a> {
    read_file: &'a dyn Fn(&str) -> Result<String, String>,
    pub is_set: &'a dyn Fn(&str) -> bool,
    pub files: BTreeMap<String, String>,
    pub problems: Vec<Problem>,
    pub warnings: Vec<Problem>,
    pub model_names: Vec<Name>,
    pub role_names: Vec<Name>,
    pub workflow_names: Vec<Name>,
    pub server_names: Vec<Name>,
    pub models: IndexMap<Name, Model>,
    pub skills: Vec<Arc<Skill>>,
    pub senders: Vec<Sender>,
}

/// A mapping whose keys are text, each once.
#[derive(Default)]
pub(super) struct Table<'n> {
    pub entries: Vec<(&'n Node, &'n Node)>,
    /// Absent where a missing key would only repeat an earlier error.
    owner: Option<(usize, &'static str)>,
}

impl<'n> Table<'n> {
    /// A key with no value counts as absent.
    pub fn get(&self, key: &str) -> Option<&'n Node> {
        self.entry(key).filter(|node| !node.is_null())
    }

    pub fn entry(&self, key: &str) -> Option<&'n Node> {
        self.entries.iter().find(|(name, _)| name.text() == Some(key)).map(|(_, node)| *node)
    }

    pub fn names(&self) -> Vec<Name> {
        self.entries.iter().map(|(key, _)| key_text(key)).collect()
    }
}

pub(super) fn key_text(key: &Node) -> Name {
    key.text().unwrap_or_default().into()
}

fn problem(line: usize, message: impl Into<String>, help: impl Into<String>) -> Problem {
    Problem { file: FILE_NAME.to_owned(), line, message: message.into(), help: help.into() }
}

impl<'a> Reader<'a> {
    pub fn new(read_file: &'a dyn Fn(&str) -> Result<String, String>, is_set: &'a dyn Fn(&str) -> bool) -> Self {
        Self {
            read_file,
            is_set,
            files: BTreeMap::new(),
            problems: Vec::new(),
            warnings: Vec::new(),
            model_names: Vec::new(),
            role_names: Vec::new(),
            workflow_names: Vec::new(),
            server_names: Vec::new(),
            models: IndexMap::new(),
            skills: Vec::new(),
            senders: Vec::new(),
        }
    }

    pub fn error(&mut self, line: usize, message: impl Into<String>, help: impl Into<String>) {
        self.problems.push(problem(line, message, help));
    }

    pub fn refuse<T>(&mut self, node: &Node, message: impl Into<String>, help: impl Into<String>) -> Option<T> {
        self.error(node.line, message, help);
        None
    }

    pub fn warn(&mut self, line: usize, message: impl Into<String>, help: impl Into<String>) {
        self.warnings.push(problem(line, message, help));
    }

    fn expected<T>(&mut self, node: &Node, what: &str, example: &str) -> Option<T> {
        let found = match &node.content {
            _ if node.is_null() => "nothing".to_owned(),
            Content::Plain(text) | Content::Quoted(text) => format!("`{}`", agentmesh_messages::shorten(text, 40)),
            Content::List(_) => "a list".to_owned(),
            Content::Map(_) => "a mapping".to_owned(),
        };
        self.refuse(node, format!("expected {what}, found {found}"), format!("for example: {example}"))
    }

    /// A mapping whose keys the user chooses.
    pub fn section<'n>(&mut self, node: Option<&'n Node>) -> Table<'n> {
        let mut table = Table::default();
        let Some(node) = node.filter(|node| !node.is_null()) else { return table };
        let Content::Map(items) = &node.content else {
            return self.expected(node, "a mapping", "key: value").unwrap_or(table);
        };
        let (mut seen, mut merged) = (HashSet::new(), Vec::new());
        for [key, value] in items.as_chunks().0 {
            match (key.text(), &value.content) {
                (None, _) => self.error(key.line, "YAML reads an unquoted `{{` as a mapping", "quote it: \"{{ … }}\""),
                (Some("<<"), Content::List(sources)) => merged.extend(sources),
                (Some("<<"), _) => merged.push(value),
                (Some(name), _) if seen.insert(name) => table.entries.push((key, value)),
                (Some(name), _) => {
                    self.error(key.line, format!("`{name}` is repeated"), "remove or rename one of them")
                }
            }
        }
        for source in merged {
            let inherited = self.section(Some(source)).entries.into_iter();
            table.entries.extend(inherited.filter(|(key, _)| key.text().is_some_and(|name| seen.insert(name))));
        }
        table
    }

    /// A section that must have an entry.
    pub fn filled<'n>(&mut self, parent: &Table<'n>, key: &str) -> Table<'n> {
        let node = self.required(parent, key);
        if let Some(Node { content: Content::Map(items), line }) = node
            && items.is_empty()
        {
            self.error(*line, format!("`{key}` is empty"), "add an entry");
        }
        self.section(node)
    }

    /// A mapping with fixed keys.
    pub fn table<'n>(&mut self, node: &'n Node, what: &'static str, keys: &[&str]) -> Table<'n> {
        let errors = self.problems.len();
        let mut table = self.section(Some(node));
        for (key, _) in &table.entries {
            let name = key_text(key);
            if !keys.contains(&name.as_str()) {
                self.error(key.line, format!("unknown key `{name}` in {what}"), suggest(&name, keys));
            }
        }
        table.owner = (self.problems.len() == errors).then_some((node.line, what));
        table
    }

    pub fn required<'n>(&mut self, table: &Table<'n>, key: &str) -> Option<&'n Node> {
        self.one_of(table, &[key]).map(|(_, node)| node)
    }

    /// The one of these keys that the table has.
    pub fn one_of<'n, 'k>(&mut self, table: &Table<'n>, keys: &[&'k str]) -> Option<(&'k str, &'n Node)> {
        let present: Vec<_> = keys.iter().filter_map(|key| Some((*key, table.entry(key)?))).collect();
        match (&present[..], table.owner) {
            ([(key, node)], _) if node.is_null() && keys.len() == 1 => {
                self.refuse(node, format!("`{key}` is empty"), "give it a value")
            }
            ([only], _) => Some(*only),
            ([(first, _), (second, node), ..], _) => {
                self.refuse(node, format!("both `{first}` and `{second}`"), "keep one")
            }
            ([], Some((line, what))) => {
                self.error(line, format!("{what} lacks `{}`", keys.join("` or `")), format!("add `{}: …`", keys[0]));
                None
            }
            ([], None) => None,
        }
    }

    pub fn list<'n>(&mut self, node: &'n Node) -> &'n [Node] {
        match &node.content {
            Content::List(items) => items,
            _ => self.expected(node, "a list", "[first, second]").unwrap_or_default(),
        }
    }

    /// A list, or one item in its place.
    pub fn one_or_more<'n>(&mut self, node: Option<&'n Node>) -> &'n [Node] {
        match node {
            Some(Node { content: Content::List(items), .. }) => items,
            _ => node.map(std::slice::from_ref).unwrap_or_default(),
        }
    }

    /// `true` or `false`, and `None` for anything else.
    pub fn switch(node: &Node) -> Option<bool> {
        node.scalar()?.as_bool()
    }

    pub fn flag(&mut self, node: Option<&Node>) -> bool {
        node.and_then(|node| Self::switch(node).or_else(|| self.expected(node, "true or false", "true")))
            .unwrap_or(false)
    }

    pub fn text(&mut self, node: &Node) -> Option<String> {
        match node.text() {
            Some(text) if !node.is_null() => Some(text.to_owned()),
            _ => self.expected(node, "text", "\"some text\", in quotes if it holds braces"),
        }
    }

    /// Text in which `${VAR}` will be expanded.
    pub fn text_with_variables(&mut self, node: &Node) -> Option<String> {
        let text = self.text(node)?;
        if let Err(name) = expand(&text, |name| (self.is_set)(name).then(String::new)) {
            self.warn(node.line, format!("${{{name}}} is not set"), format!("export {name} where this role runs"));
        }
        Some(text)
    }

    pub fn name(&mut self, node: &Node) -> Option<Name> {
        let text = self.text(node)?;
        if crate::is_name(&text) {
            Some(text.into())
        } else {
            self.expected(node, "a name of up to 64 letters, digits, `_` and `-`", "data_checker")
        }
    }

    /// A name that must be one of `known`.
    pub fn choice(&mut self, node: &Node, what: &str, known: &[impl AsRef<str>]) -> Option<Name> {
        let name = self.text(node)?;
        if known.iter().any(|it| it.as_ref() == name) {
            return Some(name.into());
        }
        self.refuse(node, format!("unknown {what} `{name}`"), suggest(&name, known))
    }

    pub fn role_name(&mut self, node: &Node) -> Option<Name> {
        self.choice(node, "agent", &self.role_names.clone())
    }

    /// One role or several, each once.
    pub fn role_names(&mut self, node: Option<&Node>) -> Vec<Name> {
        let mut roles = Vec::new();
        for item in self.one_or_more(node) {
            match self.role_name(item) {
                Some(role) if roles.contains(&role) => {
                    self.error(item.line, format!("`{role}` is repeated"), "name it once")
                }
                role => roles.extend(role),
            }
        }
        if let Some(node @ Node { content: Content::List(items), .. }) = node
            && items.is_empty()
        {
            self.error(node.line, "the list is empty", "name an agent");
        }
        roles
    }

    /// Of the node, and of the files that it names.
    pub fn fingerprint(&self, node: &Node) -> Name {
        fn named<'f>(node: &Node, files: &'f BTreeMap<String, String>) -> Vec<&'f String> {
            match &node.content {
                Content::List(items) | Content::Map(items) => items.iter().flat_map(|it| named(it, files)).collect(),
                Content::Plain(text) | Content::Quoted(text) => files.get(text).into_iter().collect(),
            }
        }
        crate::fingerprint(&(node, named(node, &self.files)))
    }

    pub fn texts(&mut self, node: &Node) -> Vec<Name> {
        self.list(node).iter().filter_map(|item| self.text(item).map(Name::from)).collect()
    }

    pub fn count(&mut self, node: Option<&Node>, range: RangeInclusive<u32>) -> Option<u32> {
        let node = node?;
        let what = format!("a whole number from {} to {}", range.start(), range.end());
        node.text()
            .and_then(|text| text.parse().ok())
            .filter(|count| range.contains(count))
            .or_else(|| self.expected(node, &what, "2"))
    }

    pub fn number(&mut self, node: Option<&Node>, range: RangeInclusive<f64>) -> Option<f64> {
        let node = node?;
        let what = format!("a number from {} to {}", range.start(), range.end());
        node.text()
            .and_then(|text| text.parse().ok())
            .filter(|number| range.contains(number))
            .or_else(|| self.expected(node, &what, "0.5"))
    }

    pub fn duration(&mut self, node: Option<&Node>) -> Option<Millis> {
        let node = node?;
        let parsed = node.text().and_then(|text| crate::parse_duration(text).ok());
        parsed.or_else(|| self.expected(node, "a duration with its unit, from 1ms to a year", "500ms, 15s or 2m"))
    }

    pub fn file(&mut self, node: &Node) -> Option<(String, String)> {
        let path = self.text(node)?;
        match (self.read_file)(&path) {
            Ok(text) if text.trim().is_empty() => self.refuse(node, format!("`{path}` is empty"), "save its text"),
            Ok(text) => {
                self.files.insert(path.clone(), text.clone());
                Some((path, text))
            }
            Err(why) => self.refuse(node, format!("cannot read `{path}`: {why}"), "paths start at the mesh's folder"),
        }
    }

    pub fn json(&mut self, node: &Node) -> Value {
        match &node.content {
            Content::List(items) => items.iter().map(|item| self.json(item)).collect(),
            Content::Map(_) => {
                self.section(Some(node)).entries.iter().map(|(key, value)| (key_text(key), self.json(value))).collect()
            }
            _ => node.scalar().unwrap_or_default(),
        }
    }

    pub fn compile(&mut self, source: &str, file: &str, line: usize) -> Template {
        let is_literal = !source.contains("{{") && !source.contains("{%");
        let mut warn = |message: String, help: String| {
            self.warnings.push(Problem { file: file.to_owned(), ..problem(line, message, help) });
        };
        if let Err(name) = expand(source, |_| None) {
            let help = "variables work in `models`, `tools`, `command` and `http`";
            warn(format!("${{{name}}} stays as typed here"), help.to_owned());
        }
        let is_path = (source.starts_with("input.") || source.starts_with("steps.")) && !source.contains(' ');
        if is_literal && is_path {
            warn(format!("`{source}` is plain text here"), format!("for its value, write \"{{{{ {source} }}}}\""));
        }
        if source.trim_start().starts_with("${{") {
            warn("the `$` before `{{` stays in the text".to_owned(), "an expression is `{{ … }}`".to_owned());
        }
        let program =
            (!is_literal).then(|| Program::compile(source, file, line).map_err(|it| self.problems.push(it)).ok());
        Template(program.flatten().map_or_else(|| Shape::Literal(Json::of(&source)), |it| Shape::Program(Box::new(it))))
    }

    pub fn template(&mut self, node: &Node) -> Template {
        Template(match (&node.content, node.scalar()) {
            (_, Some(Value::String(source))) => return self.compile(&source, FILE_NAME, node.line),
            (_, Some(scalar)) => Shape::Literal(Json::of(&scalar)),
            (Content::List(items), _) => Shape::List(items.iter().map(|item| self.template(item)).collect()),
            _ => {
                let entries = self.section(Some(node)).entries;
                Shape::Object(entries.iter().map(|(key, value)| (key_text(key), self.template(value))).collect())
            }
        })
    }

    /// A template that must be one `{{ … }}`, or else pass `is_allowed`.
    fn expression(&mut self, node: &Node, is_allowed: fn(&Shape) -> bool, what: &str, example: &str) -> Template {
        let errors = self.problems.len();
        let template = self.template(node);
        let is_expression = matches!(&template.0, Shape::Program(program) if program.is_expression);
        if !is_expression && !is_allowed(&template.0) && self.problems.len() == errors {
            self.expected::<()>(node, what, example);
        }
        template
    }

    /// Any other text would always count as true.
    pub fn condition(&mut self, node: Option<&Node>) -> Option<Template> {
        let is_boolean = |shape: &Shape| matches!(shape, Shape::Literal(json) if json.read::<bool>().is_ok());
        Some(self.expression(node?, is_boolean, "exactly one {{ … }}", "\"{{ torque > 60 }}\""))
    }

    pub fn items(&mut self, node: &Node) -> Template {
        self.expression(node, |shape| matches!(shape, Shape::List(_)), "a list, or one {{ … }}", "\"{{ input.rows }}\"")
    }

    pub fn fields(&mut self, node: Option<&Node>) -> Fields {
        let Some(node) = node else { return Fields::Each(Vec::new()) };
        let is_mapping = |shape: &Shape| matches!(shape, Shape::Object(_));
        match self.expression(node, is_mapping, "a mapping of fields", "{ document: \"{{ input.text }}\" }") {
            Template(Shape::Object(fields)) => Fields::Each(fields),
            whole => Fields::Whole(whole),
        }
    }
}
