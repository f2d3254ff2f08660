//! Walks `if`, `case` and tests. Where a function or a script branches on its first argument, only the matching branch
//! is followed. No other condition is evaluated.

use brush_parser::ast::{self, BinaryPredicate, Command, CommandPrefixOrSuffixItem, CompoundList, ExtendedTestExpr};

use super::Walk;
use crate::host::hook::text::{Output, glob_matches, is_in, is_known};

impl Walk<'_> {
    pub(super) fn if_clause(&mut self, clause: &ast::IfClauseCommand) -> Option<Output> {
        let mut output = self.lists([&clause.condition])?;
        let others = clause.elses.iter().flatten().map(|other| (other.condition.as_ref(), &other.body));
        let (mut cases, mut has_matched): (Vec<Vec<&CompoundList>>, bool) = (Vec::new(), false);
        for (index, (condition, body)) in
            [(Some(&clause.condition), &clause.then)].into_iter().chain(others).enumerate()
        {
            let verdict = condition.map_or(Some(Some(true)), |condition| self.verdict(condition))?;
            if !has_matched && verdict != Some(false) {
                // The first condition has been walked already.
                let unwalked = if index > 0 { condition } else { None };
                cases.push(unwalked.into_iter().chain([body]).collect());
                has_matched = verdict == Some(true);
            }
        }
        if !has_matched {
            cases.push(Vec::new());
        }
        output.append(self.branches(cases, |walk, lists| walk.lists(lists))?);
        Some(output)
    }

    /// Evaluates a condition such as `[ "$1" = word ]`. The inner `None` means any other kind of condition.
    fn verdict(&mut self, condition: &CompoundList) -> Option<Option<bool>> {
        let Some((argument, is_equal, word)) = comparison(condition).filter(|(left, ..)| self.is_argument(left)) else {
            return Some(None);
        };
        let word = word.trim_matches(['"', '\'']);
        let is_plain = word.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_');
        Some(match &self.each_way(|walk| walk.joined(argument))?[..] {
            [value] if is_plain && is_known(value) => Some((value == word) == is_equal),
            _ => None,
        })
    }

    /// Whether the word is the first argument. In a loop it does not count, because `shift` may have run any number of
    /// times.
    fn is_argument(&self, word: &str) -> bool {
        self.open_loops == 0 && is_in(word.trim_matches('"'), "$1 ${1} ${1:-}")
    }

    pub(super) fn case_clause(&mut self, clause: &ast::CaseClauseCommand) -> Option<Output> {
        let subjects = self.each_way(|walk| walk.joined(&clause.value.value))?;
        let falls_through =
            clause.cases.iter().any(|case| !matches!(case.post_action, ast::CaseItemPostAction::ExitCase));
        let is_certain = self.is_argument(&clause.value.value) && !falls_through;
        let subject = subjects.first().filter(|subject| is_certain && subjects.len() == 1 && is_known(subject));
        let (mut cases, mut has_matched): (Vec<Option<&CompoundList>>, bool) = (Vec::new(), false);
        for case in &clause.cases {
            let mut verdicts: Vec<Option<bool>> = Vec::new();
            for written in &case.patterns {
                let pattern = self.joined(&written.value)?;
                self.budget.spend(pattern.len() * subject.map_or(0, String::len))?;
                let is_plain = pattern == written.value && !pattern.contains('(');
                verdicts.push(match subject {
                    Some(subject) if is_plain => glob_matches(&pattern, subject),
                    _ => (written.value == "*" && !falls_through).then_some(true),
                });
            }
            if !has_matched && verdicts.iter().any(|verdict| *verdict != Some(false)) {
                cases.push(case.cmd.as_ref());
                has_matched = verdicts.contains(&Some(true));
            }
        }
        if !has_matched {
            cases.push(None);
        }
        self.branches(cases, |walk, list| walk.lists(list))
    }

    pub(super) fn test(&mut self, test: &ExtendedTestExpr) -> Option<()> {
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
}

/// The two words of a condition that only compares them, and whether it asks that they be equal.
fn comparison(condition: &CompoundList) -> Option<(&str, bool, &str)> {
    let [ast::CompoundListItem(list, _)] = &condition.0[..] else { return None };
    if !list.additional.is_empty() || list.first.bang {
        return None;
    }
    match &list.first.seq[..] {
        [Command::ExtendedTest(test, None)] => match &test.expr {
            ExtendedTestExpr::BinaryTest(BinaryPredicate::StringExactlyMatchesPattern, left, right) => {
                Some((&left.value, true, &right.value))
            }
            ExtendedTestExpr::BinaryTest(BinaryPredicate::StringDoesNotExactlyMatchPattern, left, right) => {
                Some((&left.value, false, &right.value))
            }
            _ => None,
        },
        [Command::Simple(ast::SimpleCommand { prefix: None, word_or_name: Some(name), suffix: Some(suffix) })] => {
            use CommandPrefixOrSuffixItem::Word;
            let [Word(left), Word(operator), Word(right), Word(_)] = &suffix.0[..] else { return None };
            if name.value != "[" || !is_in(&operator.value, "= == !=") {
                return None;
            }
            Some((&left.value, operator.value != "!=", &right.value))
        }
        _ => None,
    }
}
