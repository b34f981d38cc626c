//! Operators refuse operands for which Jinja's answer would mislead, above all text that spells a number, as a CSV
//! cell does. MiniJinja has no hook for operators, so each becomes a jump to a check after the program's end.

use super::environment::invalid;
use crate::cells;
use agentmesh_messages::shorten;
use minijinja::machinery::{Instruction, Instructions};
use minijinja::value::{Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind};
use std::cmp::Ordering;

type Check = fn(&Value, &Value) -> Result<(), Error>;

const ORDERABLE: &str = "orderable";
const EQUATABLE: &str = "equatable";
const SEARCHABLE: &str = "searchable";
const COMPUTABLE: &str = "computable";
const DECIDABLE: &str = "decidable";

pub(super) fn add_to(environment: &mut Environment<'static>) {
    let checks: [(_, Check); 4] =
        [(ORDERABLE, orderable), (EQUATABLE, equatable), (SEARCHABLE, searchable), (COMPUTABLE, computable)];
    for (name, check) in checks {
        environment.add_filter(name, move |pair: Value| -> Result<Value, Error> {
            let (left, right) = (pair.get_item_by_index(0)?, pair.get_item_by_index(1)?);
            check(&left, &right)?;
            // Unpacking leaves the first item on top of the stack.
            Ok(vec![right, left].into())
        });
    }
    environment.add_filter(DECIDABLE, |value: Value| decidable(&value).map(|()| value));
    let mut add_test = |names: &[&'static str], check: Check, holds: fn(&Value, &Value) -> bool| {
        for name in names {
            environment.add_test(*name, move |a: Value, b: Value| check(&a, &b).map(|()| holds(&a, &b)));
        }
    };
    add_test(&["lt", "lessthan", "<"], orderable, Value::lt);
    add_test(&["le", "<="], orderable, Value::le);
    add_test(&["gt", "greaterthan", ">"], orderable, Value::gt);
    add_test(&["ge", ">="], orderable, Value::ge);
    add_test(&["eq", "equalto", "=="], equatable, Value::eq);
    add_test(&["ne", "!="], equatable, Value::ne);
    for (name, better) in [("min", Ordering::Less), ("max", Ordering::Greater)] {
        environment.add_filter(name, move |items: Value| {
            let mut items = items.try_iter()?;
            let first = items.next().unwrap_or_default();
            items.try_fold(first, |best, it| {
                orderable(&it, &best).map(|()| if it.cmp(&best) == better { it } else { best })
            })
        });
    }
}

pub(super) fn insert(instructions: &mut Instructions<'static>) {
    let end = instructions.add(Instruction::Jump(u32::MAX));
    for at in 0..end {
        let start = instructions.len() as u32;
        let Some((guard, operator)) = instructions.get_mut(at).and_then(|it| Some((guard_of(it)?, it))) else {
            continue;
        };
        let operator = std::mem::replace(operator, Instruction::Jump(start));
        let check = Instruction::ApplyFilter(guard, Some(1), !0);
        if guard == DECIDABLE {
            instructions.add(check);
        } else {
            instructions.add(Instruction::BuildList(Some(2)));
            instructions.add(check);
            instructions.add(Instruction::UnpackList(2));
        }
        instructions.add(operator);
        instructions.add(Instruction::Jump(at + 1));
    }
}

fn guard_of(instruction: &Instruction<'_>) -> Option<&'static str> {
    use Instruction::*;
    Some(match instruction {
        Eq | Ne => EQUATABLE,
        Lt | Lte | Gt | Gte => ORDERABLE,
        In => SEARCHABLE,
        Add | Mul => COMPUTABLE,
        Not | JumpIfFalse(_) | JumpIfFalseOrPop(_) | JumpIfTrueOrPop(_) => DECIDABLE,
        // A link of a chain such as `a < b < c`. The operator's type is private.
        CompareAndPreserve(operator) => match *operator as u8 {
            0 | 1 => EQUATABLE,
            2..=5 => ORDERABLE,
            _ => SEARCHABLE,
        },
        _ => return None,
    })
}

/// What a text would have been in JSON, had it no quotes.
fn spelled(value: &Value) -> Option<Value> {
    let text = value.as_str().filter(|text| text.len() <= 40)?.trim();
    let truth = text.to_lowercase().parse::<bool>().map(Value::from);
    truth.ok().or_else(|| cells::number(text).ok().map(Value::from_serialize))
}

fn spells(value: &Value, kind: ValueKind) -> bool {
    spelled(value).is_some_and(|it| it.kind() == kind)
}

fn refuse_if(misleads: bool, value: &Value) -> Result<(), Error> {
    if !misleads {
        return Ok(());
    }
    let (text, cure) = (shorten(&value.to_string(), 40), "declare its type in a contract");
    Err(invalid(match spells(value, ValueKind::Bool) {
        true => format!("`{text}` is text here; compare it with `| lower == 'true'`, or {cure}"),
        false => format!("`{text}` is text here; convert it with `| float`, or {cure}"),
    }))
}

/// MiniJinja would rank all text above all numbers, and `"30"` above `"100"`.
fn orderable(left: &Value, right: &Value) -> Result<(), Error> {
    if left.is_undefined() || right.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    if left.kind() != right.kind() {
        let (left, right) = (left.kind(), right.kind());
        return Err(invalid(format!("cannot order {left} against {right}; text becomes a number with `|float`")));
    }
    refuse_if(spells(left, ValueKind::Number) && spells(right, ValueKind::Number), left)
}

fn equatable(left: &Value, right: &Value) -> Result<(), Error> {
    let check = |text: &Value, other: &Value| {
        refuse_if(matches!(other.kind(), ValueKind::Number | ValueKind::Bool) && spells(text, other.kind()), text)
    };
    check(left, right).and_then(|()| check(right, left))
}

fn searchable(item: &Value, list: &Value) -> Result<(), Error> {
    if list.kind() == ValueKind::Seq { equatable(item, &list.get_item_by_index(0)?) } else { Ok(()) }
}

/// `"3" + "4"` would be `"34"`, and `"3" * 2` would be `"33"`.
fn computable(left: &Value, right: &Value) -> Result<(), Error> {
    let is_numeric = |it: &Value| it.is_number() || spells(it, ValueKind::Number);
    let text = if left.is_number() { right } else { left };
    refuse_if(!text.is_number() && is_numeric(left) && is_numeric(right), text)
}

/// `"false"` and `"0"` would hold.
pub(super) fn decidable(value: &Value) -> Result<(), Error> {
    refuse_if(spelled(value).is_some_and(|it| !it.is_true()), value)
}
