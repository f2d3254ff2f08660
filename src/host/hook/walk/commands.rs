//! Walks one command: its assignments, its words, and the alias, function, builtin or program that it names.

use std::rc::Rc;

use brush_parser::ast::{self, AssignmentName, AssignmentValue, Command, CommandPrefixOrSuffixItem as Item};

use super::builtins::DECLARATIONS;
use super::values::{BREAK, Scope, Values, combine, items, list};
use super::{ARGUMENTS, Found, Walk};
use crate::host::hook::syntax::words::Quoting;
use crate::host::hook::text::is_in;

impl Walk<'_> {
    pub(super) fn command(&mut self, command: &Command) -> String {
        if !self.spend(64) {
            return String::new();
        }
        match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, all) => {
                self.redirected(all.iter().flat_map(|all| &all.0), |walk| walk.compound(compound))
            }
            Command::ExtendedTest(test, all) => {
                self.redirected(all.iter().flat_map(|all| &all.0), |walk| walk.test(&test.expr))
            }
            // A function's body is walked at each call, because only then are its arguments known.
            Command::Function(function) => {
                self.spend(function.body.to_string().len());
                self.variables.set(&format!("function {}", function.fname.value), [self.functions.len().to_string()]);
                self.functions.push(Rc::new(function.body.clone()));
                String::new()
            }
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand) -> String {
        let prefix = simple.prefix.as_ref().map_or(&[][..], |prefix| &prefix.0);
        let suffix = simple.suffix.as_ref().map_or(&[][..], |suffix| &suffix.0);
        let assignments =
            prefix.iter().filter_map(|item| if let Item::AssignmentWord(it, _) = item { Some(it) } else { None });
        let redirects = prefix
            .iter()
            .chain(suffix)
            .filter_map(|item| if let Item::IoRedirect(it) = item { Some(it) } else { None });
        let Some(name) = &simple.word_or_name else {
            let count = assignments.map(|assignment| self.assignment(assignment)).count();
            // `$(<file)` gives the file's text.
            return self.redirected(redirects, |walk| if count == 0 { walk.read_file("-") } else { String::new() });
        };
        let mut lines = self.fields(&name.value);
        for item in suffix {
            let words = match item {
                Item::AssignmentWord(assignment, _) if is_in(&name.value, DECLARATIONS) => {
                    vec![self.assignment(assignment)]
                }
                Item::AssignmentWord(_, word) | Item::Word(word) => self.fields(&word.value),
                Item::ProcessSubstitution(kind, subshell) => vec![self.process_substitution(kind, subshell)],
                Item::IoRedirect(_) => continue,
            };
            self.append(&mut lines, &[BREAK.into()]);
            self.append(&mut lines, &words);
        }
        let call = |walk: &mut Self| walk.each(&lines, |walk, line| walk.call(&items(line)));
        if assignments.clone().next().is_none() {
            return self.redirected(redirects, call);
        }
        // An assignment in front of a command is for that command alone.
        self.scoped(Scope::Call, |walk| {
            for assignment in assignments {
                let name = walk.assignment(assignment);
                walk.variables.make_local(&name);
            }
            walk.redirected(redirects, call)
        })
    }

    /// Sets the variable, and returns its name. An array's subscripts are not kept, so `a[i]=x` adds an item.
    fn assignment(&mut self, assignment: &ast::Assignment) -> String {
        let (name, is_item) = match &assignment.name {
            AssignmentName::VariableName(name) => (name, false),
            AssignmentName::ArrayElementName(name, subscript) => {
                self.glance(subscript, Quoting::Document);
                (name, true)
            }
        };
        let is_set = self.variables.get(name).is_some();
        let mut values = if is_set && (assignment.append || is_item) { self.value(name) } else { vec![String::new()] };
        let parts: Vec<(bool, Values)> = match &assignment.value {
            AssignmentValue::Scalar(word) => vec![(is_item, self.joined(&word.value))],
            AssignmentValue::Array(words) => words.iter().map(|(_, word)| (true, self.fields(&word.value))).collect(),
        };
        for (is_item, part) in parts {
            combine(&mut values, &[if is_item { BREAK } else { "" }.into()]);
            self.append(&mut values, &part);
        }
        self.assign(name, values);
        name.clone()
    }

    pub(super) fn assign(&mut self, name: &str, values: Values) {
        if name == "DUAL_ALLOW" && values.iter().any(|value| !value.is_empty()) {
            self.found.push(Found::Override);
        }
        self.variables.set(name, values);
    }

    pub(super) fn call(&mut self, argv: &[String]) -> String {
        let Some((name, arguments)) = argv.split_first() else { return String::new() };
        let defined = |kind: &str| self.variables.get(&format!("{kind} {name}")).cloned().unwrap_or_default();
        let (texts, indices) = (defined("alias"), defined("function"));
        if !texts.is_empty() && self.calls.iter().all(|call| call[0] != *name) {
            return self.enter(argv, |walk| walk.each(&texts, |walk, text| walk.script(&format!("{text} \"$@\""))));
        }
        if indices.is_empty() {
            return self.builtin_or_program(argv);
        }
        // A function that calls itself with the same arguments does nothing new.
        if self.calls.iter().any(|call| call[0] == *name && call[1..] == *arguments) {
            return String::new();
        }
        self.enter(argv, |walk| {
            walk.each(&indices, |walk, index| {
                let body = index.parse().ok().and_then(|index: usize| walk.functions.get(index)).cloned();
                let Some(ast::FunctionBody(compound, all)) = body.as_deref() else { return String::new() };
                walk.redirected(all.iter().flat_map(|all| &all.0), |walk| walk.compound(compound))
            })
        })
    }

    /// Runs a step with the words after the first as the positional parameters.
    pub(super) fn enter(&mut self, argv: &[String], step: impl FnOnce(&mut Self) -> String) -> String {
        self.calls.push(argv.into());
        let output = self.scoped(Scope::Call, |walk| {
            walk.variables.make_local(ARGUMENTS);
            walk.variables.set(ARGUMENTS, [list(&argv[1..])]);
            step(walk)
        });
        self.calls.pop();
        output
    }
}
