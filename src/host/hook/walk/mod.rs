//! Walks a script's tree, tracks the values of its variables, and lists what the script may do. It runs nothing.
//!
//! The walk takes every branch, and afterwards a variable has each value that any branch gave it. A method that walks a
//! command returns what the command prints. The walk knows that for `echo`, `cat` and a few others. Any other program's
//! output is *generated* text, and the command is unreadable if such text stands where a command's name would.

mod builtins;
mod commands;
mod control;
mod find;
mod programs;
mod streams;
mod values;
mod words;
mod wrappers;

use std::collections::HashMap;
use std::rc::Rc;

use brush_parser::ast::FunctionBody;

use self::values::{GENERATED, OR, RESERVED, Scope, Values, Variables};
use super::syntax;
use super::text::{LOOSE, UNKNOWN};

/// The deepest nesting of compound commands, substitutions, calls and wrappers, counted together.
const MAX_DEPTH: usize = 64;
/// The walk may take this many steps, and this many more for each byte of the command. A step is about one byte read or
/// copied.
const BASE_STEPS: usize = 8 << 20;
const STEPS_PER_BYTE: usize = 256;
/// The name under which the positional parameters are kept.
const ARGUMENTS: &str = "@";

/// The state in which the command starts.
#[derive(Debug)]
pub struct Start {
    /// The variables whose values the walk may take as known.
    pub variables: Vec<(&'static str, String)>,
    pub shims: String,
    /// The directories of dual's own files.
    pub own_directories: Vec<String>,
}

pub struct Analysis {
    pub found: Vec<Found>,
    /// Why a part of the command could not be read.
    pub unread: Option<Unread>,
    #[cfg(test)]
    pub steps: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unread {
    Invalid,
    TooLarge,
    /// The shell would run text that the command generates.
    Generated,
}

#[derive(Debug)]
pub enum Found {
    Run(Run),
    /// A resolved path that the shell itself writes to.
    Write(String),
    /// `DUAL_ALLOW` is set.
    Override,
}

impl Found {
    pub fn run(&self) -> Option<&Run> {
        if let Self::Run(run) = self { Some(run) } else { None }
    }
}

#[derive(Debug)]
pub struct Run {
    pub argv: Vec<String>,
    pub directory: String,
    /// The name is not looked up on the agent's own PATH.
    pub avoids_shims: bool,
    /// The directories that the command has put ahead of the shims on a PATH that still has them.
    pub before_shims: Vec<String>,
    /// The program may not get the shell's variables or reach the user's engine, as under `sudo`.
    pub has_other_environment: bool,
    /// The command has set a variable that selects an engine.
    pub picks_engine: bool,
    pub compose: ComposeInputs,
    /// The program's standard input, if a check needs it. If that or an argument is generated, the command's
    /// own text stands for it, with each quoted part on a line of its own.
    pub input: String,
}

/// What the command itself has prepared for a compose line.
#[derive(Debug, Default)]
pub struct ComposeInputs {
    /// Each variable, with the values that it may have.
    pub variables: Vec<(String, Vec<String>)>,
    /// The resolved path and the text of each env file that the command wrote, if the command names a `COMPOSE_` setting.
    pub files: Vec<(String, String)>,
    /// The line's input answers yes to compose's first question.
    pub answers_yes: bool,
}

struct Walk<'a> {
    start: &'a Start,
    command: &'a str,
    /// The command names one of compose's settings.
    names_compose_setting: bool,
    found: Vec<Found>,
    unread: Option<Unread>,
    steps: usize,
    depth: usize,
    variables: Variables,
    input: Rc<str>,
    /// The path and the text of each file that the command has written, by the file's name. The name alone finds the
    /// file again after it was moved, or where its directory is unknown.
    files: HashMap<String, (String, String)>,
    functions: Vec<Rc<FunctionBody>>,
    /// The functions and aliases that are running, each with its arguments.
    calls: Vec<Vec<String>>,
    traps: Vec<String>,
    pushed_directories: Vec<Values>,
    open_branches: usize,
    open_loops: usize,
}

pub fn analyse(command: &str, start: &Start) -> Analysis {
    let command = command.replace(|c| RESERVED.contains(&c), "\u{fffd}");
    let assumed = [(ARGUMENTS, LOOSE.into()), ("PATH", format!("{}:{UNKNOWN}", start.shims))];
    let mut walk = Walk {
        start,
        command: &command,
        names_compose_setting: command.contains("COMPOSE_"),
        found: Vec::new(),
        unread: None,
        steps: 0,
        depth: 0,
        variables: Variables::new(assumed.into_iter().chain(start.variables.iter().cloned())),
        input: UNKNOWN.to_string().into(),
        files: HashMap::new(),
        functions: Vec::new(),
        calls: Vec::new(),
        traps: Vec::new(),
        pushed_directories: Vec::new(),
        open_branches: 0,
        open_loops: 0,
    };
    walk.subshell(|walk| walk.script(&command));
    Analysis {
        unread: if walk.spend(0) { walk.unread } else { Some(Unread::TooLarge) },
        #[cfg(test)]
        steps: walk.steps,
        found: walk.found,
    }
}

impl Walk<'_> {
    /// Runs text in the current shell. If it is not valid, the walk goes on with what follows it.
    fn script(&mut self, text: &str) -> String {
        if !self.spend(4 * text.len()) {
            return String::new();
        }
        match syntax::script(text) {
            Some(program) => self.deeper(|walk| walk.lists(&program.complete_commands)),
            None => self.give_up(Unread::Invalid),
        }
    }

    /// Notes that a part cannot be read, and returns that part's output.
    fn give_up(&mut self, why: Unread) -> String {
        self.unread.get_or_insert(why);
        generated()
    }

    /// Runs a step whose text may not be shell code at all, so that it cannot make the command unreadable.
    fn tentatively(&mut self, step: impl FnOnce(&mut Self) -> String) {
        let unread = self.unread;
        step(self);
        self.unread = unread;
    }

    /// Counts steps, and returns whether the walk may go on. This keeps its time linear, whatever the command does.
    fn spend(&mut self, steps: usize) -> bool {
        self.steps = self.steps.saturating_add(steps);
        self.steps <= BASE_STEPS + STEPS_PER_BYTE * self.command.len()
    }

    fn deeper<T: Default>(&mut self, step: impl FnOnce(&mut Self) -> T) -> T {
        if !self.spend(if self.depth < MAX_DEPTH { 16 } else { usize::MAX }) {
            return T::default();
        }
        self.depth += 1;
        let outcome = step(self);
        self.depth -= 1;
        outcome
    }

    fn scoped(&mut self, scope: Scope, step: impl FnOnce(&mut Self) -> String) -> String {
        self.variables.enter();
        let output = step(self);
        self.variables.leave(&scope);
        output
    }

    /// Runs a step in a subshell, and then the traps that it has set.
    fn subshell(&mut self, step: impl FnOnce(&mut Self) -> String) -> String {
        self.scoped(Scope::Subshell, |walk| {
            let outer = walk.traps.len();
            let output = step(walk);
            for trap in walk.traps.split_off(outer) {
                walk.script(&trap);
            }
            output
        })
    }

    /// Runs a step that the shell may skip.
    fn branch(&mut self, step: impl FnOnce(&mut Self) -> String) -> String {
        self.open_branches += 1;
        let output = self.scoped(Scope::Branch, step);
        self.open_branches -= 1;
        if output.is_empty() { output } else { format!("{OR}{output}") }
    }

    /// Runs a step for each of the values, as a branch if there are several.
    fn each(&mut self, values: &[String], mut step: impl FnMut(&mut Self, &str) -> String) -> String {
        match values {
            [only] => step(self, only),
            _ => values.iter().map(|value| self.branch(|walk| step(walk, value))).collect(),
        }
    }
}

/// The output of a program that the walk does not follow.
fn generated() -> String {
    format!("{GENERATED}\n")
}
