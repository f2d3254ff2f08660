//! Finds the commands in a shell script, however deep. Quoted text is not a command.

use std::collections::BTreeMap;

use brush_parser::ast::{
    self, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList, ExtendedTestExpr, IoRedirect,
};
use brush_parser::{Parser, ParserOptions};

use super::heredocs;
use super::words::{LOOSE, UNKNOWN};
use crate::policy::docker::Tool;

const MAX_DEPTH: usize = 32;
/// A `for` loop is followed value by value this far, and then with its variable unknown.
const MAX_ROUNDS: usize = 6;
/// Opening brackets and keywords, each of which may cost the parser a level of its stack.
const MAX_OPENERS: usize = 4000;

/// What a command prints, where the script makes that plain to see.
pub type Printed = Option<String>;

#[derive(Debug)]
pub enum Found {
    Run(Run),
    /// `DUAL_ALLOW`, `dual allow`, or the removal of a guarding shim.
    Override,
}

#[derive(Debug)]
pub struct Run {
    pub argv: Vec<String>,
    pub context: Context,
    pub remove_orphans: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Context {
    /// The name is not looked up on the agent's own PATH.
    pub avoids_shims: bool,
    /// What it reads, where the script itself spells that out.
    pub input: Option<String>,
}

/// The walk gives `None` as soon as some part cannot be read.
#[derive(Default)]
pub struct Walk {
    pub found: Vec<Found>,
    pub variables: BTreeMap<String, String>,
    pub avoids_shims: bool,
    depth: usize,
}

pub fn find_commands(script: &str) -> Option<Vec<Found>> {
    let script = heredocs::without_prose(script);
    let openers = ["(", "{", "`", "if ", "do ", "do\n", "case ", "coproc ", "! ", "&&", "||"];
    if openers.iter().map(|opener| script.matches(opener).count()).sum::<usize>() > MAX_OPENERS {
        return None;
    }
    let mut walk = Walk::default();
    walk.script(&script)?;
    Some(walk.found)
}

impl Walk {
    pub fn script(&mut self, script: &str) -> Option<Printed> {
        let program = Parser::new(script.as_bytes(), &ParserOptions::default()).parse_program().ok()?;
        self.deeper(|walk| walk.lists(&program.complete_commands))
    }

    pub fn deeper<T>(&mut self, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        self.depth += 1;
        let outcome = (self.depth <= MAX_DEPTH).then(|| step(self))?;
        self.depth -= 1;
        outcome
    }

    pub fn assign(&mut self, name: &str, value: &str) {
        if name == "DUAL_ALLOW" && !value.is_empty() {
            self.found.push(Found::Override);
        }
        // A PATH that only adds a directory of its own still has the shims in front of docker.
        self.avoids_shims |= name == "PATH"
            && (!value.contains([UNKNOWN, LOOSE]) || value.starts_with("/usr/") || value.starts_with("/bin"));
        // Which branch of an `if` set it last is not known, so a container tool stands.
        if self.variables.get(name).is_none_or(|old| Tool::named(old).is_none()) {
            self.variables.insert(name.into(), value.into());
        }
    }

    fn lists<'a>(&mut self, lists: impl IntoIterator<Item = &'a CompoundList>) -> Option<Printed> {
        let mut printed: Vec<Printed> = Vec::new();
        for (_, pipeline) in lists.into_iter().flat_map(|list| &list.0).flat_map(|item| item.0.iter()) {
            printed.push(pipeline.seq.iter().try_fold(None, |piped, command| self.command(command, piped))?);
        }
        Some(printed.into_iter().collect::<Option<Vec<String>>>().map(|lines| lines.join("\n")))
    }

    fn command(&mut self, command: &Command, piped: Printed) -> Option<Printed> {
        let (printed, redirects) = match command {
            Command::Simple(simple) => return self.simple(simple, piped),
            Command::Compound(compound, redirects)
            | Command::Function(ast::FunctionDefinition { body: ast::FunctionBody(compound, redirects), .. }) => {
                (self.compound(compound)?, redirects)
            }
            Command::ExtendedTest(test, redirects) => (self.test(&test.expr).map(|()| None)?, redirects),
        };
        for redirect in redirects.iter().flat_map(|redirects| &redirects.0) {
            self.redirect(redirect)?;
        }
        Some(printed)
    }

    fn compound(&mut self, compound: &CompoundCommand) -> Option<Printed> {
        let lists: Vec<&CompoundList> = match compound {
            CompoundCommand::Arithmetic(arithmetic) => return self.document(&arithmetic.expr.value).map(|_| None),
            CompoundCommand::Coprocess(coprocess) => return self.command(&coprocess.body, None),
            CompoundCommand::ArithmeticForClause(clause) => vec![&clause.body.list],
            CompoundCommand::BraceGroup(group) => vec![&group.list],
            CompoundCommand::Subshell(subshell) => vec![&subshell.list],
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                vec![&clause.0, &clause.1.list]
            }
            CompoundCommand::ForClause(clause) => {
                let values: Vec<Vec<String>> =
                    clause.values.iter().flatten().map(|word| self.fields(&word.value)).collect::<Option<_>>()?;
                for value in values.concat().into_iter().take(MAX_ROUNDS) {
                    self.variables.insert(clause.variable_name.clone(), value);
                    self.lists([&clause.body.list])?;
                }
                self.variables.remove(&clause.variable_name);
                if (1..=MAX_ROUNDS).contains(&values.concat().len()) {
                    return Some(None);
                }
                vec![&clause.body.list]
            }
            CompoundCommand::CaseClause(clause) => {
                self.joined(&clause.value.value)?;
                clause.cases.iter().filter_map(|case| case.cmd.as_ref()).collect()
            }
            CompoundCommand::IfClause(clause) => {
                let others =
                    clause.elses.iter().flatten().flat_map(|other| other.condition.iter().chain([&other.body]));
                [&clause.condition, &clause.then].into_iter().chain(others).collect()
            }
        };
        self.lists(lists)
    }

    fn test(&mut self, test: &ExtendedTestExpr) -> Option<()> {
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                self.test(left).and_then(|()| self.test(right))
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => self.test(inner),
            ExtendedTestExpr::UnaryTest(_, word) => self.joined(&word.value).map(drop),
            ExtendedTestExpr::BinaryTest(_, left, right) => {
                self.joined(&left.value).and_then(|_| self.joined(&right.value)).map(drop)
            }
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, piped: Printed) -> Option<Printed> {
        let mut context = Context { input: piped, ..Context::default() };
        let (mut argv, avoided_shims): (Vec<String>, bool) = (Vec::new(), self.avoids_shims);
        let name = simple.word_or_name.clone().map(Item::Word);
        let (prefix, suffix) =
            (simple.prefix.iter().flat_map(|prefix| &prefix.0), simple.suffix.iter().flat_map(|suffix| &suffix.0));
        for item in prefix.chain(&name).chain(suffix) {
            match item {
                Item::AssignmentWord(ast::Assignment { name, value, .. }, _) if argv.is_empty() => {
                    let words = match value {
                        ast::AssignmentValue::Scalar(word) => vec![word],
                        ast::AssignmentValue::Array(items) => items.iter().map(|(_, word)| word).collect(),
                    };
                    let values: Vec<String> =
                        words.iter().map(|word| self.joined(&word.value)).collect::<Option<_>>()?;
                    self.assign(&name.to_string(), &values.join(" "));
                }
                Item::AssignmentWord(_, word) => argv.push(self.joined(&word.value)?),
                Item::Word(word) => argv.extend(self.fields(&word.value)?),
                Item::IoRedirect(redirect) => context.input = self.redirect(redirect)?.or(context.input),
                Item::ProcessSubstitution(_, subshell) => drop(self.lists([&subshell.list])?),
            }
        }
        // An assignment in front of a command is for that command alone.
        if !argv.is_empty() {
            context.avoids_shims = std::mem::replace(&mut self.avoids_shims, avoided_shims);
        }
        self.run(&argv, context)
    }

    /// Returns the text of a here-document or here-string.
    fn redirect(&mut self, redirect: &IoRedirect) -> Option<Option<String>> {
        use ast::IoFileRedirectTarget::{Duplicate, Fd, Filename, ProcessSubstitution};
        match redirect {
            IoRedirect::HereDocument(_, here) if here.requires_expansion => {
                return self.document(&here.doc.value).map(Some);
            }
            IoRedirect::HereDocument(_, here) => return Some(Some(here.doc.value.clone())),
            IoRedirect::HereString(_, word) => return self.joined(&word.value).map(Some),
            IoRedirect::File(_, _, Filename(word) | Duplicate(word)) | IoRedirect::OutputAndError(word, _) => {
                drop(self.joined(&word.value)?)
            }
            IoRedirect::File(_, _, ProcessSubstitution(_, subshell)) => drop(self.lists([&subshell.list])?),
            IoRedirect::File(_, _, Fd(_)) => {}
        }
        Some(None)
    }
}
