//! Reading and setting variables.

use brush_parser::ast::{Assignment, AssignmentName, AssignmentValue};

use super::{Found, Value, Walk};
use crate::host::hook::options::Options;
use crate::host::hook::text::{LOOSE, Output, UNKNOWN};

impl Walk<'_> {
    /// The variable's value in the combination that is being expanded. The inner `None` means that the value is
    /// unknown.
    pub(super) fn value(&mut self, name: &str) -> Option<Option<Value>> {
        let name = self.variables.get(&reference(name)).last().map_or(name, Value::first);
        let values = self.variables.get(name);
        let value = values.get(self.choices.choose(name, values.len())).cloned();
        self.budget.spend(value.as_ref().map_or(0, Value::size))?;
        Some(value)
    }

    /// The text that was last given to a variable.
    pub fn latest(&self, name: &str) -> Option<&str> {
        self.variables.get(name).last().map(Value::first)
    }

    pub fn assign(&mut self, name: &str, value: Value) {
        let name = self.latest(&reference(name)).unwrap_or(name).to_string();
        if name == "DUAL_ALLOW" && !value.first().is_empty() {
            self.found.push(Found::Override);
        }
        self.variables.set(&name, value);
    }

    pub(super) fn unset(&mut self, operand: &str) -> Option<()> {
        let (name, values) = match operand.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((name, subscript)) => {
                let mut values = self.variables.get(name).to_vec();
                self.budget.spend(values.iter().map(Value::size).sum())?;
                values.iter_mut().for_each(|value| value.remove(subscript));
                (name, values)
            }
            None => (operand, vec![Value::default()]),
        };
        self.variables.set_any_of(name, values);
        Some(())
    }

    /// The variable's name, and its whole value after the assignment.
    pub(super) fn expand_assignment(&mut self, assignment: &Assignment) -> Option<(String, Value)> {
        let (name, subscript) = match &assignment.name {
            AssignmentName::VariableName(name) => (name, None),
            AssignmentName::ArrayElementName(name, subscript) => (name, Some(self.joined(subscript)?)),
        };
        let mut value = Value::default();
        if assignment.append || subscript.is_some() {
            let unset = || if name == "PATH" { Value::scalar(UNKNOWN) } else { Value::default() };
            value = self.value(name)?.unwrap_or_else(unset);
        }
        match &assignment.value {
            AssignmentValue::Scalar(word) => {
                let subscript = subscript.as_deref().unwrap_or("0");
                let old = if assignment.append { value.get(subscript).unwrap_or_default() } else { "" }.to_string();
                value.insert(subscript, old + &self.joined(&word.value)?);
            }
            AssignmentValue::Array(items) => {
                for (subscript, word) in items {
                    match subscript {
                        Some(subscript) => {
                            self.budget.spend(value.size() / 8)?;
                            value.insert(&self.joined(&subscript.value)?, self.joined(&word.value)?);
                        }
                        None => self.fields(&word.value)?.into_iter().for_each(|item| value.push(item)),
                    }
                }
            }
        }
        Some((name.clone(), value))
    }

    /// Follows `export`, `local` and similar builtins. `assignments` are the words that the parser recognized as
    /// assignments.
    pub(super) fn declare(&mut self, argv: &[String], mut assignments: Vec<(String, Value)>) -> Option<Output> {
        let options = Options::parse(&argv[1..], "");
        if options.has("-p -f -F") {
            return Some(Output::unknown());
        }
        let is_local = !options.has("-g") && !["export", "readonly"].contains(&argv[0].as_str());
        for &word in &options.operands {
            match word.split_once('=') {
                Some((name, text)) => assignments.push((name.into(), Value::scalar(text))),
                None if word == "DUAL_ALLOW" && !options.has("-n") => self.found.push(Found::Override),
                None if is_local && !self.calls.is_empty() && !word.contains([UNKNOWN, LOOSE]) => {
                    assignments.push((word.into(), Value::default()));
                }
                None => {}
            }
        }
        for (name, value) in assignments {
            let name = if options.has("-n") && argv[0] != "export" { reference(&name) } else { name };
            if is_local && let Some(call) = self.calls.last_mut() {
                call.shadowed.push((name.clone(), self.variables.get(&name).to_vec()));
            }
            self.assign(&name, value);
        }
        Some(Output::empty())
    }
}

/// The key under which the target of `declare -n` is stored among the variables.
fn reference(name: &str) -> String {
    format!("reference {name}")
}
