//! Walks a script's tree once, tracks the values of its variables, and lists what the script may do. It runs nothing.
//!
//! The walk takes every branch, and afterwards a variable has each value that any branch gave it. A method returns
//! `None` when the budget is spent or the script nests too deeply, and that ends the walk.

mod assignments;
mod braces;
mod builtins;
mod calls;
mod command;
mod conditions;
mod control;
mod loops;
mod parameters;
mod streams;
mod variables;
mod words;

use std::collections::HashMap;
use std::rc::Rc;

use brush_parser::ast::FunctionBody;

pub use self::streams::Input;
pub use self::variables::Value;
use self::variables::{Changes, Choices, Variables};
use super::budget::Budget;
use super::syntax::{self, Substitutions};
use super::text::{LOOSE, Output, RESERVED, UNKNOWN};

/// The deepest nesting of compound commands, substitutions, calls and wrappers, counted together.
const MAX_DEPTH: usize = 64;
/// The name under which the positional parameters are kept.
pub const ARGUMENTS: &str = "@";

/// The state in which the command starts.
#[derive(Debug)]
pub struct Start {
    /// The variables whose values the walk may take as known.
    pub variables: Vec<(&'static str, String)>,
    pub shims: String,
    /// The directories of dual's own files.
    pub own_directories: Vec<String>,
}

#[derive(Debug)]
pub struct Analysis {
    pub found: Vec<Found>,
    /// Whether all of the command could be read.
    pub is_complete: bool,
}

#[derive(Debug)]
pub enum Found {
    Run(Run),
    /// A resolved path that the shell itself writes to.
    Write(String),
    /// `DUAL_ALLOW` is set.
    Override,
}

#[derive(Debug)]
pub struct Run {
    pub argv: Vec<String>,
    pub directory: String,
    /// The name is not looked up on the agent's own PATH.
    pub avoids_shims: bool,
    /// The program may not get the shell's variables or reach the user's engine, as under `sudo`.
    pub has_other_environment: bool,
    /// The command has set a variable that selects an engine.
    pub picks_engine: bool,
    pub compose: ComposeInputs,
    /// The program's standard input, if a check needs it.
    pub input: String,
}

/// What the command itself has prepared for a compose line.
#[derive(Debug, Default)]
pub struct ComposeInputs {
    /// Each variable, with the values that it may have.
    pub variables: Vec<(String, Vec<String>)>,
    /// The resolved path and the text of each file that the command wrote, if the text has a `COMPOSE_` setting.
    pub files: Vec<(String, String)>,
    /// The line's input answers yes to compose's first question.
    pub answers_yes: bool,
}

pub struct Walk<'a> {
    pub start: &'a Start,
    pub budget: &'a mut Budget,
    pub found: Vec<Found>,
    pub variables: Variables,
    pub input: Input,
    is_complete: bool,
    depth: usize,
    choices: Choices,
    substitutions: Substitutions,
    /// What the script has written, by resolved path.
    files: HashMap<String, String>,
    made_paths: usize,
    functions: Vec<Rc<FunctionBody>>,
    calls: Vec<calls::Call>,
    exits: Vec<Exit>,
    traps: Vec<String>,
    /// How many branches the walk is in.
    open_branches: usize,
    /// How many of the enclosing loops may run for more rounds than the walk follows.
    open_loops: usize,
    /// The product of the numbers of rounds of the enclosing loops.
    rounds: usize,
}

/// A loop or a function that is running, and the states in which it may have been left early.
struct Exit {
    is_function: bool,
    mark: usize,
    states: Vec<Changes>,
}

pub fn analyse(command: &str, start: &Start, budget: &mut Budget) -> Analysis {
    let mut walk = Walk {
        start,
        budget,
        found: Vec::new(),
        variables: Variables::default(),
        input: Input::default(),
        is_complete: true,
        depth: 0,
        choices: Choices::default(),
        substitutions: Substitutions::default(),
        files: HashMap::new(),
        made_paths: 0,
        functions: Vec::new(),
        calls: Vec::new(),
        exits: Vec::new(),
        traps: Vec::new(),
        open_branches: 0,
        open_loops: 0,
        rounds: 1,
    };
    walk.variables.set(ARGUMENTS, Value::scalar(LOOSE));
    walk.variables.set("PWD", Value::scalar(UNKNOWN));
    walk.variables.set("PATH", Value::scalar(format!("{}:{UNKNOWN}", start.shims)));
    for (name, value) in &start.variables {
        walk.variables.set(name, Value::scalar(value));
    }
    let command = command.replace(|c| RESERVED.contains(&c), "\u{fffd}");
    let has_ended = walk.subshell(|walk| walk.script(&command)).is_some();
    Analysis { is_complete: has_ended && walk.is_complete, found: walk.found }
}

impl Walk<'_> {
    /// Runs text in the current shell. If it is not valid, the walk goes on with what follows it.
    pub fn script(&mut self, text: &str) -> Option<Output> {
        match syntax::script(text, self.budget) {
            Some(program) => self.deeper(|walk| walk.lists(&program.complete_commands)),
            None => self.skip_unreadable().map(|()| Output::unknown()),
        }
    }

    /// Runs a step whose text may not be shell code at all. A syntax error in it does not make the command unreadable.
    pub fn tentatively<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let was_complete = self.is_complete;
        let outcome = step(self);
        self.is_complete = was_complete;
        outcome
    }

    pub fn deeper<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return None;
        }
        let outcome = step(self);
        self.depth -= 1;
        outcome
    }

    /// Runs a step in a subshell. Its traps run at its end, and its changes to variables are then undone.
    pub fn subshell(&mut self, step: impl FnOnce(&mut Self) -> Option<Output>) -> Option<Output> {
        let (mark, outer_traps) = (self.variables.mark(), std::mem::take(&mut self.traps));
        let output = step(self)?;
        for trap in std::mem::take(&mut self.traps) {
            self.script(&trap)?;
        }
        self.traps = outer_traps;
        self.variables.undo(mark);
        Some(output)
    }

    /// Takes each case from the same state, and then goes on as if any one of them had been taken.
    fn branches<T>(
        &mut self,
        cases: impl IntoIterator<Item = T>,
        mut step: impl FnMut(&mut Self, T) -> Option<Output>,
    ) -> Option<Output> {
        let mut cases: Vec<T> = cases.into_iter().collect();
        if cases.len() == 1 {
            return step(self, cases.pop()?);
        }
        let (mut changes, mut outputs): (Vec<Changes>, Vec<Output>) = (Vec::new(), Vec::new());
        let input = self.input.clone();
        self.open_branches += 1;
        for case in cases {
            let mark = self.variables.mark();
            self.input = input.clone();
            outputs.push(step(self, case)?);
            changes.push(self.variables.undo(mark));
        }
        self.open_branches -= 1;
        self.budget.spend(self.variables.merge(changes))?;
        Some(Output::any_of(outputs))
    }

    /// Runs a loop or a function. Afterwards the variables may be as at its end, or as at any `break` or `return` in
    /// it.
    fn with_exits(&mut self, is_function: bool, step: impl FnOnce(&mut Self) -> Option<Output>) -> Option<Output> {
        self.exits.push(Exit { is_function, mark: self.variables.mark(), states: Vec::new() });
        let output = step(self)?;
        let Exit { mark, mut states, .. } = self.exits.pop()?;
        if !states.is_empty() {
            states.push(self.variables.undo(mark));
            self.budget.spend(self.variables.merge(states))?;
        }
        Some(output)
    }

    /// Records the state at a `break` or `return`. The walk goes on to the next command, because that exit may not be
    /// reached.
    fn leave(&mut self, is_function: bool) -> Option<()> {
        if let Some(exit) = self.exits.iter_mut().rfind(|exit| exit.is_function == is_function) {
            self.budget.spend(8 * (self.variables.mark() - exit.mark))?;
            exit.states.push(self.variables.changes_since(exit.mark));
        }
        Some(())
    }

    fn skip_unreadable(&mut self) -> Option<()> {
        self.is_complete = false;
        if self.budget.is_exhausted() { None } else { Some(()) }
    }
}
