//! Lists, pipelines and compound commands.

use brush_parser::ast::{self, AndOr, CompoundCommand, CompoundList};

use super::{Input, Walk};
use crate::host::hook::text::Output;

impl Walk<'_> {
    pub(super) fn lists<'a>(&mut self, lists: impl IntoIterator<Item = &'a CompoundList>) -> Option<Output> {
        let mut output = Output::empty();
        for ast::CompoundListItem(list, separator) in lists.into_iter().flat_map(|list| &list.0) {
            output.append(match separator {
                ast::SeparatorOperator::Async => self.subshell(|walk| walk.and_or(list))?,
                ast::SeparatorOperator::Sequence => self.and_or(list)?,
            });
        }
        Some(output)
    }

    /// In `a && b && c`, `c` runs only after `b`, so the two are one branch.
    fn and_or(&mut self, list: &ast::AndOrList) -> Option<Output> {
        let mut output = self.pipeline(&list.first)?;
        for chain in list.additional.chunk_by(|first, next| matches!((first, next), (AndOr::And(_), AndOr::And(_)))) {
            let mut printed = Output::empty();
            self.branches([&[], chain], |walk, chain| {
                for AndOr::And(pipeline) | AndOr::Or(pipeline) in chain {
                    printed.append(walk.pipeline(pipeline)?);
                }
                Some(Output::empty())
            })?;
            match chain[0] {
                AndOr::And(_) => output.append(printed),
                AndOr::Or(_) => output = output.or(printed),
            }
        }
        Some(output)
    }

    /// As in zsh, the last command runs in the current shell.
    fn pipeline(&mut self, pipeline: &ast::Pipeline) -> Option<Output> {
        let (first, middle, last) = match &pipeline.seq[..] {
            [] => return Some(Output::empty()),
            [only] => return self.command(only),
            [first, middle @ .., last] => (first, middle, last),
        };
        let mut output = self.subshell(|walk| walk.command(first))?;
        for command in middle {
            output =
                self.reading(Input::from(output.into_text()), |walk| walk.subshell(|walk| walk.command(command)))?;
        }
        self.reading(Input::from(output.into_text()), |walk| walk.command(last))
    }

    pub(super) fn compound(&mut self, compound: &CompoundCommand) -> Option<Output> {
        self.deeper(|walk| match compound {
            CompoundCommand::Arithmetic(arithmetic) => walk.document(&arithmetic.expr.value).map(|_| Output::empty()),
            CompoundCommand::Coprocess(coprocess) => walk.subshell(|walk| walk.command(&coprocess.body)),
            CompoundCommand::BraceGroup(group) => walk.lists([&group.list]),
            CompoundCommand::Subshell(subshell) => walk.subshell(|walk| walk.lists([&subshell.list])),
            CompoundCommand::IfClause(clause) => walk.if_clause(clause),
            CompoundCommand::CaseClause(clause) => walk.case_clause(clause),
            CompoundCommand::ForClause(clause) => walk.with_exits(false, |walk| walk.for_clause(clause)),
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                walk.with_exits(false, |walk| walk.open_loop(Some(&clause.0), &clause.1.list))
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                for expression in [&clause.initializer, &clause.condition, &clause.updater].into_iter().flatten() {
                    walk.document(&expression.value)?;
                }
                walk.with_exits(false, |walk| walk.open_loop(None, &clause.body.list))
            }
        })
    }
}
