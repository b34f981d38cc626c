//! The one expression language, Jinja's. Only a definition's own text is ever compiled; data never is.

mod environment;
mod guards;
mod program;
mod scope;

pub use program::EvalError;
pub(crate) use program::{Program, Reference};
pub use scope::Scope;

use agentmesh_messages::{Json, Name};
use serde::{Serialize, Serializer};

/// A JSON value with expressions in it.
pub struct Template(pub(crate) Shape);

pub(crate) enum Shape {
    Literal(Json),
    Program(Box<Program>),
    List(Vec<Template>),
    Object(Vec<(Name, Template)>),
}

impl Template {
    /// For an expression that the user gives outside a definition, as `place`.
    pub fn parse(source: &str, place: &str) -> Result<Self, crate::Problem> {
        Program::compile(source, place, 1).map(|it| Self(Shape::Program(it.into())))
    }

    pub fn evaluate(&self, scope: &Scope) -> Result<Json, EvalError> {
        match self.build(scope)? {
            Built::Json(json) => Ok(json),
            built => Json::try_of(&built).map_err(EvalError::other),
        }
    }

    fn build(&self, scope: &Scope) -> Result<Built<'_>, EvalError> {
        Ok(match &self.0 {
            Shape::Literal(json) => Built::Json(json.clone()),
            Shape::Program(program) => match program.path().and_then(|path| scope.whole(path)) {
                Some(json) => Built::Json(json.clone()),
                None => Built::Value(program.run(scope)?),
            },
            Shape::List(items) => Built::List(items.iter().map(|item| item.build(scope)).collect::<Result<_, _>>()?),
            Shape::Object(fields) => Built::Object(
                fields.iter().map(|(name, field)| Ok((name, field.build(scope)?))).collect::<Result<_, _>>()?,
            ),
        })
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, EvalError> {
        match &self.0 {
            Shape::Program(program) => program.holds(scope),
            _ => Ok(self.evaluate(scope)?.text() == "true"),
        }
    }

    /// The result as text: a string as it is, anything else as JSON.
    pub fn render(&self, scope: &Scope) -> Result<String, EvalError> {
        Ok(self.evaluate(scope)?.as_words())
    }

    pub(crate) fn programs(&self) -> Vec<&Program> {
        match &self.0 {
            Shape::Literal(_) => Vec::new(),
            Shape::Program(program) => vec![program],
            Shape::List(items) => items.iter().flat_map(Self::programs).collect(),
            Shape::Object(fields) => fields.iter().flat_map(|(_, field)| field.programs()).collect(),
        }
    }

    pub(crate) fn references(&self) -> impl Iterator<Item = &Reference> {
        self.programs().into_iter().flat_map(|program| &program.references)
    }

    pub fn mentions(&self, name: &str) -> bool {
        self.references().any(|reference| reference.name == name)
    }

    /// Each `x` of `name.x` or `name['x']`.
    pub(crate) fn fields_of(&self, name: &'static str) -> impl Iterator<Item = Name> {
        self.references().filter(move |it| it.name == name).filter_map(|reference| reference.field.clone())
    }

    /// Whether it reads all of `name`, or a field of it for which `is_it` holds.
    pub fn reads(&self, name: &str, is_it: impl Fn(&Name) -> bool) -> bool {
        self.references().any(|it| it.name == name && it.field.as_ref().is_none_or(&is_it))
    }

    /// The `x` where this is exactly `{{ name.x }}`.
    pub(crate) fn as_field_of(&self, name: &str) -> Option<&Name> {
        let Shape::Program(program) = &self.0 else { return None };
        program.path().filter(|path| path.name == name)?.field.as_ref()
    }

    /// Whether this is exactly `{{ name }}`.
    pub(crate) fn is_name(&self, name: &str) -> bool {
        matches!(&self.0, Shape::Program(it) if it.path().is_some_and(|path| path.name == name && path.field.is_none()))
    }
}

enum Built<'a> {
    Json(Json),
    Value(minijinja::Value),
    List(Vec<Built<'a>>),
    Object(Vec<(&'a Name, Built<'a>)>),
}

impl Serialize for Built<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Json(json) => json.serialize(serializer),
            Self::Value(value) => value.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Object(fields) => serializer.collect_map(fields.iter().map(|(name, field)| (name, field))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evaluate(source: &str) -> Result<String, String> {
        let context =
            Json::parse(r#"{"n": 5, "s": "70", "f": "FALSE", "d": {"a": [1, 2.5], "t": "{{ n }}"}, "big": 1e400}"#)
                .unwrap();
        let template = Template(Shape::Program(Box::new(Program::compile(source, "f", 1).map_err(|e| e.message)?)));
        let result = template.evaluate(&Scope::of(context.fields().unwrap()));
        result.map(|json| json.text().to_owned()).map_err(|error| error.to_string())
    }

    #[test]
    fn one_expression_keeps_its_type_and_data_stays_text() {
        for (source, expected) in [
            ("{{ n }}", "5"),
            (" {{ d.a }}\n", "[1,2.5]"),
            ("{{ n }}{{ n }}", r#""55""#),
            ("x {{ d.a }} {{ d.t }}", r#""x [1,2.5] {{ n }}""#),
            ("{{ s|float > 60 }}", "true"),
            ("{{ 1 < n < 9 and not (1 < n < 3) }}", "true"),
            ("{{ d.gone | default('-') }}", r#""-""#),
            ("{% for x in d.a if x > 1 %}{{ x }}{% endfor %}", r#""2.5""#),
            ("{{ big }}", "1e400"),
            ("{{ s == '70' and d.t != 70 and s in ['70'] and 'a' < 'b' and s ~ s + 'x' }}", r#""7070x""#),
            (
                "{{ [d.a | min, d.a | max, n * 2 + 1, '' or s, 'x' if not n] | select('defined') | list }}",
                r#"[1,2.5,11,"70"]"#,
            ),
        ] {
            assert_eq!(evaluate(source).as_deref(), Ok(expected), "{source}");
        }
    }

    #[test]
    fn mistakes_are_errors_that_name_their_cause() {
        for (source, expected) in [
            ("{{ s > 60 }}", "cannot order"),
            ("{{ 0 < s < 'z' }}", "cannot order"),
            ("{{ [s] | select('gt', 1) | list }}", "cannot order"),
            ("{{ s > '100' }}", "`70` is text"),
            ("{{ [s, '100'] | max }}", "`100` is text"),
            ("{{ 70 == s }}", "`70` is text"),
            ("{{ s in [60, 70] }}", "`70` is text"),
            ("{{ [s] | select('eq', 70) | list }}", "`70` is text"),
            ("{{ s + s }}", "`70` is text"),
            ("{{ 2 * s }}", "`70` is text"),
            ("{{ 1 if f else 0 }}", "`FALSE` is text"),
            ("{{ f == false }}", "`FALSE` is text"),
            ("{% if d.gone %}x{% endif %}", "`d.gone`"),
            ("{{ d.gone }}", "`d.gone`"),
            ("{{ [d.gone] }}", "`d.gone`"),
            ("say {{ nobody }}", "`nobody`"),
            ("{{ d.t | float }}", "is not a number"),
            ("{{ n / 0 }}", "{{ n / 0 }}"),
            ("{{ n | nope }}", "unknown filter `nope`"),
            ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "fuel"),
        ] {
            let error = evaluate(source).unwrap_err();
            assert!(error.contains(expected), "{source}: {error}");
        }
    }
}
