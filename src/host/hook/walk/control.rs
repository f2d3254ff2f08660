//! Lists, pipelines, conditions and loops.

use brush_parser::ast::{self, AndOr, CompoundCommand, CompoundList, ExtendedTestExpr};

use super::values::items;
use super::{ARGUMENTS, Walk};
use crate::host::hook::syntax::words::Quoting;
use crate::host::hook::text::{UNKNOWN, glob_matches, is_in, is_known};

impl Walk<'_> {
    pub(super) fn lists<'a>(&mut self, lists: impl IntoIterator<Item = &'a CompoundList>) -> String {
        let run = |ast::CompoundListItem(list, separator): &ast::CompoundListItem| match separator {
            ast::SeparatorOperator::Async => self.subshell(|walk| walk.and_or(list)),
            ast::SeparatorOperator::Sequence => self.and_or(list),
        };
        lists.into_iter().flat_map(|list| &list.0).map(run).collect()
    }

    /// In `a && b && c`, `c` runs only after `b`, so the two are one branch.
    fn and_or(&mut self, list: &ast::AndOrList) -> String {
        let mut output = self.pipeline(&list.first);
        for chain in list.additional.chunk_by(|first, next| matches!((first, next), (AndOr::And(_), AndOr::And(_)))) {
            output += &self.branch(|walk| {
                chain.iter().map(|(AndOr::And(pipeline) | AndOr::Or(pipeline))| walk.pipeline(pipeline)).collect()
            });
        }
        output
    }

    /// As in zsh, the last command runs in the current shell.
    fn pipeline(&mut self, pipeline: &ast::Pipeline) -> String {
        let Some((last, others)) = pipeline.seq.split_last() else { return String::new() };
        let outer = self.input.clone();
        for command in others {
            self.input = self.subshell(|walk| walk.command(command)).into();
        }
        let output = self.command(last);
        self.input = outer;
        output
    }

    pub(super) fn compound(&mut self, compound: &CompoundCommand) -> String {
        self.deeper(|walk| match compound {
            CompoundCommand::Arithmetic(arithmetic) => walk.glance(&arithmetic.expr.value, Quoting::Document),
            CompoundCommand::Coprocess(coprocess) => walk.subshell(|walk| walk.command(&coprocess.body)),
            CompoundCommand::BraceGroup(group) => walk.lists([&group.list]),
            CompoundCommand::Subshell(subshell) => walk.subshell(|walk| walk.lists([&subshell.list])),
            CompoundCommand::IfClause(clause) => walk.if_clause(clause),
            CompoundCommand::CaseClause(clause) => walk.case_clause(clause),
            CompoundCommand::ForClause(clause) => {
                let lists = match &clause.values {
                    Some(words) => words.iter().flat_map(|word| walk.fields(&word.value)).collect(),
                    None => walk.value(ARGUMENTS),
                };
                let values: Vec<String> = lists.iter().flat_map(|list| items(list)).collect();
                walk.assign(&clause.variable_name, if values.is_empty() { vec![UNKNOWN.into()] } else { values });
                walk.repeat(Some(&clause.body.list), None)
            }
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                walk.repeat(Some(&clause.0), Some(&clause.1.list))
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                for expression in [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten() {
                    walk.glance(&expression.value, Quoting::Document);
                }
                walk.repeat(None, Some(&clause.body.list))
            }
        })
    }

    /// An outermost loop is walked twice, so that its start sees the values that its end leaves.
    fn repeat(&mut self, always: Option<&CompoundList>, maybe: Option<&CompoundList>) -> String {
        self.open_loops += 1;
        let round = |walk: &mut Self| walk.lists(always) + &walk.branch(|walk| walk.lists(maybe));
        let output = if self.open_loops == 1 { round(self) + &round(self) } else { round(self) };
        self.open_loops -= 1;
        output
    }

    fn if_clause(&mut self, clause: &ast::IfClauseCommand) -> String {
        let others = clause.elses.iter().flatten().map(|other| (other.condition.as_ref(), &other.body));
        let mut output = String::new();
        for (condition, body) in [(Some(&clause.condition), &clause.then)].into_iter().chain(others) {
            output += &self.lists(condition);
            let text = condition.map(ToString::to_string).unwrap_or_default();
            let holds = match text.split_whitespace().take(6).collect::<Vec<_>>()[..] {
                ["[" | "[[", subject, "=" | "==", pattern, "]" | "]]"] => self.first_argument_matches(subject, pattern),
                _ => None,
            };
            if holds != Some(false) {
                output += &self.branch(|walk| walk.lists([body]));
            }
            if holds == Some(true) {
                break;
            }
        }
        output
    }

    fn case_clause(&mut self, clause: &ast::CaseClauseCommand) -> String {
        let mut output = self.glance(&clause.value.value, Quoting::None);
        let is_simple = clause.cases.iter().all(|case| matches!(case.post_action, ast::CaseItemPostAction::ExitCase));
        for case in &clause.cases {
            output.extend(case.patterns.iter().map(|pattern| self.glance(&pattern.value, Quoting::None)));
            let test = |pattern: &ast::Word| self.first_argument_matches(&clause.value.value, &pattern.value);
            let matches: Vec<Option<bool>> =
                if is_simple { case.patterns.iter().map(test).collect() } else { vec![None] };
            if matches.iter().any(|matches| *matches != Some(false)) {
                output += &self.branch(|walk| walk.lists(&case.cmd));
            }
            if matches.contains(&Some(true)) {
                break;
            }
        }
        output
    }

    /// The only condition that the walk evaluates is the choice of a subcommand by `$1`. `None` for any other.
    fn first_argument_matches(&mut self, subject: &str, pattern: &str) -> Option<bool> {
        if self.open_loops > 0 || !is_in(subject.trim_matches('"'), "$1 ${1} ${1:-}") {
            return None;
        }
        match (&self.joined(subject)[..], &self.joined(pattern)[..]) {
            ([value], [pattern]) if is_known(value) && is_known(pattern) => glob_matches(pattern, value),
            _ => None,
        }
    }

    /// Walks the substitutions in a `[[ ]]`.
    pub(super) fn test(&mut self, test: &ExtendedTestExpr) -> String {
        self.deeper(|walk| match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                walk.test(left) + &walk.test(right)
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => walk.test(inner),
            ExtendedTestExpr::UnaryTest(_, word) => walk.glance(&word.value, Quoting::None),
            ExtendedTestExpr::BinaryTest(_, left, right) => {
                walk.glance(&left.value, Quoting::None) + &walk.glance(&right.value, Quoting::None)
            }
        })
    }
}
