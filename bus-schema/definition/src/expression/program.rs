//! One compiled piece of Jinja, and what it reads.

use super::environment::ENVIRONMENT;
use super::{Scope, guards};
use crate::Problem;
use agentmesh_messages::{Fault, Name, code, shorten};
use minijinja::machinery::{self, CodeGenerator, Instruction, Instructions, Vm, WhitespaceConfig, ast};
use minijinja::value::{Value, ValueKind};
use minijinja::{AutoEscape, ErrorKind, context};
use std::collections::BTreeMap;
use std::fmt;

pub(crate) struct Program {
    pub source: &'static str,
    pub file: Name,
    pub references: Vec<Reference>,
    /// Exactly one `{{ … }}`, whose value keeps its type.
    pub is_expression: bool,
    is_path: bool,
    instructions: Instructions<'static>,
}

/// A use of `name`, or of `name.field`.
pub(crate) struct Reference {
    pub name: &'static str,
    pub field: Option<Name>,
    /// The further names of `name.field.a.b`.
    pub deeper: Vec<Name>,
    pub line: usize,
}

#[derive(Debug)]
pub struct EvalError {
    /// It failed because something that it reads does not exist.
    pub undefined: bool,
    message: String,
}

impl EvalError {
    pub(super) fn other(message: impl fmt::Display) -> Self {
        Self { undefined: false, message: message.to_string() }
    }
}

impl fmt::Display for EvalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl From<EvalError> for Fault {
    fn from(error: EvalError) -> Self {
        Fault::new(code::EXPRESSION, error)
    }
}

impl Program {
    /// `line` is where `source` starts in `file`.
    pub fn compile(source: &str, file: &str, line: usize) -> Result<Self, Problem> {
        // Instructions borrow their source, and a process compiles each definition once.
        let source: &'static str = String::leak(source.to_owned());
        let place = |offset: Option<usize>| line + offset.unwrap_or(1).saturating_sub(1);
        let problem = |offset, message: String, help: &str| Problem {
            file: file.to_owned(),
            line: place(offset),
            message,
            help: help.to_owned(),
        };
        let whitespace = WhitespaceConfig { keep_trailing_newline: true, ..Default::default() };
        let tree = machinery::parse(source, "template", Default::default(), whitespace).map_err(|error| {
            let message = format!("bad template: {}", error.detail().unwrap_or("syntax error"));
            problem(error.line(), message, "expressions are Jinja; put literal `{{` inside {% raw %}…{% endraw %}")
        })?;
        let mut generator = CodeGenerator::new("template", source);
        let expression = only_expression(&tree);
        match expression {
            Some(expression) => generator.compile_expr(expression),
            None => generator.compile_stmt(&tree),
        }
        let mut instructions = generator.finish().0;

        let code: Vec<_> = (0..).map_while(|at| instructions.get(at)).collect();
        let is_local = |name: &str| {
            matches!(name, "loop" | "caller")
                || ENVIRONMENT.globals().any(|(global, _)| global == name)
                || code.iter().any(|it| matches!(it, Instruction::StoreLocal(local) if *local == name))
        };
        let (mut references, mut is_path) = (Vec::new(), false);
        for (at, instruction) in code.iter().enumerate() {
            let offset = instructions.get_line(at as u32);
            let unknown = |kind: &str, name: &str| {
                Err(problem(offset, format!("unknown {kind} `{name}`"), "use one that MiniJinja has built in"))
            };
            match instruction {
                Instruction::ApplyFilter(name, ..) if !exists("filter", name) => return unknown("filter", name),
                Instruction::PerformTest(name, ..) if !exists("test", name) => return unknown("test", name),
                Instruction::CallFunction(name, _) if !is_local(name) => return unknown("function", name),
                Instruction::Lookup(name) => {
                    let (mut path, mut rest) = (Vec::new(), &code[at + 1..]);
                    loop {
                        let (field, after) = match rest {
                            [Instruction::GetAttr(field), after @ ..] => (*field, after),
                            [Instruction::LoadConst(key), Instruction::GetItem, after @ ..]
                                if let Some(key) = key.as_str() =>
                            {
                                (key, after)
                            }
                            _ => break,
                        };
                        path.push(Name::from(field));
                        rest = after;
                    }
                    if !is_local(name) {
                        is_path = expression.is_some() && at == 0 && rest.is_empty() && path.len() < 2;
                        let mut path = path.into_iter();
                        references.push(Reference {
                            name,
                            field: path.next(),
                            deeper: path.collect(),
                            line: place(offset),
                        });
                    }
                }
                _ => {}
            }
        }
        guards::insert(&mut instructions);
        Ok(Self { source, file: file.into(), references, is_expression: expression.is_some(), is_path, instructions })
    }

    /// Whether it allows for something to be absent.
    pub fn is_guarded(&self) -> bool {
        let mut code = (0..).map_while(|at| self.instructions.get(at));
        code.any(|it| {
            matches!(
                it,
                Instruction::ApplyFilter("default" | "d", ..) | Instruction::PerformTest("defined" | "undefined", ..)
            )
        })
    }

    /// The reference, where the whole program is nothing more.
    pub fn path(&self) -> Option<&Reference> {
        self.references.first().filter(|_| self.is_path)
    }

    pub fn run(&self, scope: &Scope) -> Result<Value, EvalError> {
        let (mut text, blocks) = (String::new(), BTreeMap::new());
        let mut output = machinery::make_string_output(&mut text);
        let result =
            Vm::new(&ENVIRONMENT).eval(&self.instructions, scope.root(), &blocks, &mut output, AutoEscape::None);
        let value = match result.map(|(value, _)| value) {
            Ok(Some(value)) if self.is_expression => has_json_form(&value).map(|()| value),
            Ok(_) => Ok(text.into()),
            Err(error) => Err(error),
        };
        value.map_err(|error| self.explain(&error, scope))
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, EvalError> {
        let value = self.run(scope)?;
        guards::decidable(&value).map(|()| value.is_true()).map_err(|error| self.explain(&error, scope))
    }

    fn explain(&self, error: &minijinja::Error, scope: &Scope) -> EvalError {
        let source = shorten(self.source.trim(), 120);
        if error.kind() != ErrorKind::UndefinedError {
            let cause = error.detail().map_or_else(|| error.kind().to_string(), str::to_owned);
            return EvalError::other(format!("{cause}, in `{source}`"));
        }
        let absent = self.references.iter().find_map(|Reference { name, field, .. }| {
            let value = scope.root().get_attr(name).ok()?;
            match field {
                _ if value.is_undefined() => Some(format!("`{name}` does not exist")),
                Some(field) if value.get_attr(field).ok()?.is_undefined() => {
                    Some(format!("`{name}.{field}` does not exist"))
                }
                _ => None,
            }
        });
        EvalError {
            undefined: true,
            message: absent.unwrap_or_else(|| format!("`{source}` reads something that does not exist")),
        }
    }
}

fn only_expression<'a, 's>(tree: &'a ast::Stmt<'s>) -> Option<&'a ast::Expr<'s>> {
    let ast::Stmt::Template(template) = tree else { return None };
    let is_blank = |part: &&ast::Stmt<'_>| matches!(part, ast::Stmt::EmitRaw(text) if text.raw.trim().is_empty());
    let mut parts = template.children.iter().filter(|part| !is_blank(part));
    match (parts.next(), parts.next()) {
        (Some(ast::Stmt::EmitExpr(emit)), None) => Some(&emit.expr),
        _ => None,
    }
}

fn exists(kind: &str, name: &str) -> bool {
    let question = ENVIRONMENT.compile_expression_owned(format!("name is {kind}"));
    question.and_then(|question| question.eval(context! { name })).is_ok_and(|answer| answer.is_true())
}

/// Serialising would turn an undefined value, NaN or infinity into null without a word.
fn has_json_form(value: &Value) -> Result<(), minijinja::Error> {
    let invalid = |why: String| Err(minijinja::Error::new(ErrorKind::InvalidOperation, why));
    match value.kind() {
        ValueKind::Undefined => Err(ErrorKind::UndefinedError.into()),
        ValueKind::Invalid => invalid(value.to_string()),
        ValueKind::Number if f64::try_from(value.clone()).is_ok_and(|number| !number.is_finite()) => {
            invalid(format!("the result is {value}"))
        }
        ValueKind::Seq | ValueKind::Iterable => value.try_iter()?.try_for_each(|item| has_json_form(&item)),
        ValueKind::Map => value.try_iter()?.try_for_each(|key| has_json_form(&value.get_item(&key)?)),
        _ => Ok(()),
    }
}
