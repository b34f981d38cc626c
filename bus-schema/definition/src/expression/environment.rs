//! Where our Jinja is stricter than MiniJinja's defaults.

use crate::cells;
use minijinja::value::{Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, filters};
use std::sync::LazyLock;

/// Enough for several loops over the largest value.
const FUEL: u64 = 10_000_000;

pub(super) static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_fuel(Some(FUEL));
    environment.set_debug(false);
    environment.set_formatter(|out, state, value| match value.kind() {
        ValueKind::Seq | ValueKind::Map | ValueKind::Iterable => {
            Ok(out.write_str(&serde_json::to_string(value).map_err(invalid)?)?)
        }
        _ => minijinja::escape_formatter(out, state, value),
    });
    environment.add_filter("float", |state: &State, value: Value| filters::float(state, &numeric(value)?));
    environment.add_filter("int", |state: &State, value: Value| filters::int(state, &numeric(value)?));
    super::guards::add_to(&mut environment);
    environment
});

pub(super) fn invalid(why: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.to_string())
}

/// MiniJinja would read null as 0, and would not say which text is no number.
fn numeric(value: Value) -> Result<Value, Error> {
    match value.as_str() {
        Some(text) => cells::number(text).map(Value::from_serialize).map_err(invalid),
        None if value.is_none() => Err(invalid("null is not a number")),
        None => Ok(value),
    }
}
