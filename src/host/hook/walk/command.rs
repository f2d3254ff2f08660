//! Walks one command. Its words are expanded in every possible way, and each result is followed.

use brush_parser::ast::{self, Command, CommandPrefixOrSuffixItem as Item};

use super::streams::Redirects;
use super::{Value, Walk};
use crate::host::hook::budget::size;
use crate::host::hook::text::{Output, UNKNOWN, is_in};

/// The most combinations of alternative values that are tried for one command's words.
const MAX_COMBINATIONS: usize = 64;
const COST_OF_COMMAND: usize = 32;

/// A simple command, expanded.
#[derive(Default)]
struct Expanded<'a> {
    directory: String,
    assignments: Vec<(String, Value)>,
    argv: Vec<String>,
    redirects: Redirects<'a>,
}

impl Walk<'_> {
    pub(super) fn command(&mut self, command: &Command) -> Option<Output> {
        self.budget.spend(COST_OF_COMMAND)?;
        let output = match command {
            Command::Simple(simple) => {
                let ways = self.each_way(|walk| walk.expand_command(simple))?;
                self.branches(ways, Self::execute)?
            }
            Command::Compound(compound, redirects) => self.with_redirects(redirects, |walk| walk.compound(compound))?,
            Command::ExtendedTest(test, redirects) => self.with_redirects(redirects, |walk| {
                walk.each_way(|walk| walk.test(&test.expr)).map(|_| Output::empty())
            })?,
            Command::Function(definition) => self.define(definition)?,
        };
        self.budget.spend(size(output.alternatives()))?;
        Some(output)
    }

    /// The results of an expansion, one for each combination of the values that it uses.
    pub(super) fn each_way<T>(&mut self, mut expand: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let outer = std::mem::take(&mut self.choices);
        let mut ways = vec![expand(self)?];
        while ways.len() < MAX_COMBINATIONS && self.choices.advance() {
            ways.push(expand(self)?);
        }
        self.choices = outer;
        Some(ways)
    }

    pub(super) fn with_redirects(
        &mut self,
        list: &Option<ast::RedirectList>,
        step: impl Fn(&mut Self) -> Option<Output>,
    ) -> Option<Output> {
        let Some(ast::RedirectList(list)) = list else { return step(self) };
        let ways = self.each_way(|walk| {
            let mut redirects = Redirects::default();
            list.iter().try_for_each(|redirect| walk.expand_redirect(redirect, &mut redirects))?;
            Some(redirects)
        })?;
        self.branches(ways, |walk, redirects| walk.redirected(redirects, &step))
    }

    fn expand_command<'a>(&mut self, simple: &'a ast::SimpleCommand) -> Option<Expanded<'a>> {
        let mut command = Expanded::default();
        // Each assignment sees the ones before it.
        let mut earlier: Vec<(String, Vec<Value>)> = Vec::new();
        for item in simple.prefix.iter().flat_map(|prefix| &prefix.0) {
            self.expand_item(item, &mut command)?;
            if let (Item::AssignmentWord(..), Some((name, value))) = (item, command.assignments.last()) {
                earlier.push((name.clone(), self.variables.get(name).to_vec()));
                self.variables.set(name, value.clone());
            }
        }
        self.restore(earlier);
        if let Some(name) = &simple.word_or_name {
            command.argv = self.fields(&name.value)?;
        }
        for item in simple.suffix.iter().flat_map(|suffix| &suffix.0) {
            self.expand_item(item, &mut command)?;
        }
        command.directory = self.value("PWD")?.map_or(UNKNOWN.into(), |directory| directory.first().into());
        Some(command)
    }

    fn expand_item<'a>(&mut self, item: &'a Item, command: &mut Expanded<'a>) -> Option<()> {
        match item {
            Item::AssignmentWord(assignment, word) => match command.argv.first() {
                Some(program) if !is_declaration(program) => command.argv.extend(self.argument(&word.value)?),
                _ => command.assignments.push(self.expand_assignment(assignment)?),
            },
            Item::Word(word) => command.argv.extend(self.fields(&word.value)?),
            Item::IoRedirect(redirect) => self.expand_redirect(redirect, &mut command.redirects)?,
            Item::ProcessSubstitution(kind, subshell) => {
                command.argv.push(self.process_substitution(kind, subshell, &mut command.redirects)?);
            }
        }
        Some(())
    }

    fn execute(&mut self, command: Expanded<'_>) -> Option<Output> {
        let Expanded { directory, assignments, argv, redirects } = command;
        if self.variables.get("PWD").len() > 1 {
            self.variables.set("PWD", Value::scalar(directory));
        }
        match argv.first() {
            Some(program) if is_declaration(program) => {
                self.redirected(redirects, |walk| walk.declare(&argv, assignments))
            }
            Some(program) if program == "exec" && argv.len() == 1 => self.redirect_shell(redirects),
            // An assignment in front of a command is for that command alone.
            Some(_) => {
                let saved = assignments.iter().map(|(name, _)| (name.clone(), self.variables.get(name).to_vec()));
                let saved: Vec<(String, Vec<Value>)> = saved.collect();
                assignments.into_iter().for_each(|(name, value)| self.assign(&name, value));
                let output = self.redirected(redirects, |walk| walk.call(&argv))?;
                self.restore(saved);
                Some(output)
            }
            None if assignments.is_empty() => self.redirected(redirects, |walk| walk.take_input().map(Output::from)),
            None => {
                assignments.into_iter().for_each(|(name, value)| self.assign(&name, value));
                self.redirected(redirects, |_| Some(Output::empty()))
            }
        }
    }

    pub(super) fn restore(&mut self, saved: Vec<(String, Vec<Value>)>) {
        saved.into_iter().rev().for_each(|(name, values)| self.variables.set_any_of(&name, values));
    }
}

pub fn is_declaration(program: &str) -> bool {
    is_in(program, "export declare typeset readonly local")
}
