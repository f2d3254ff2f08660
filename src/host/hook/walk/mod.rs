//! One walk over a script's tree, which follows values and lists what the script may do. It runs nothing.
//!
//! Every branch is taken, and afterwards a variable has each value that some branch gave it. A method
//! gives `None` when the budget is spent or the script nests too deeply, and that ends the walk.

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

/// Of constructs, substitutions, calls and wrappers, in any mix.
const MAX_DEPTH: usize = 64;
/// The name under which the positional parameters are kept.
pub const ARGUMENTS: &str = "@";

/// Where the command starts from.
#[derive(Debug)]
pub struct Start {
    /// Those that the walk may take as known.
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
    /// It may not get the shell's variables or reach the user's engine, as under `sudo`.
    pub has_other_environment: bool,
    /// The command has set a variable that selects an engine.
    pub picks_engine: bool,
    pub compose: ComposeInputs,
    /// What it reads, where a check needs that.
    pub input: String,
}

/// What the command itself has prepared for a compose line.
#[derive(Debug, Default)]
pub struct ComposeInputs {
    /// Each with the values that it may have.
    pub variables: Vec<(String, Vec<String>)>,
    /// The text that it wrote to files and that has one of compose's settings, by resolved path.
    pub files: Vec<(String, String)>,
    /// Its input answers yes to compose's first question.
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
    /// How many loops it is in that it follows for fewer rounds than they may run.
    open_loops: usize,
    /// The product of the rounds of the loops that it is in.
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

    /// For a step whose text may not be meant as shell at all.
    pub fn tentatively<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let was_complete = self.is_complete;
        let outcome = step(self);
        self.is_complete = was_complete;
        outcome
    }

    pub fn deeper<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let outcome = (self.depth <= MAX_DEPTH).then(|| step(self))?;
        self.depth -= 1;
        outcome
    }

    /// What the step sets is gone after it, and the traps that it sets run at its end.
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

    /// Goes on from the end of the step, or from any `break` or `return` in it.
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

    /// The walk still goes on to what follows, as the `break` or `return` may not be reached.
    fn leave(&mut self, is_function: bool) -> Option<()> {
        if let Some(exit) = self.exits.iter_mut().rfind(|exit| exit.is_function == is_function) {
            self.budget.spend(8 * (self.variables.mark() - exit.mark))?;
            exit.states.push(self.variables.changes_since(exit.mark));
        }
        Some(())
    }

    fn skip_unreadable(&mut self) -> Option<()> {
        self.is_complete = false;
        (!self.budget.is_exhausted()).then_some(())
    }
}
