//! `for`, `while` and `until`.

use std::collections::HashSet;

use brush_parser::ast::{self, CompoundList};

use super::{ARGUMENTS, Value, Walk};
use crate::host::hook::guarded::mentions_guarded;
use crate::host::hook::text::{Output, UNKNOWN, is_known};

/// Loops are followed value by value up to this many rounds, counting those of the loops around them.
const MAX_ROUNDS: usize = 128;
/// The most rounds that are followed of an outermost loop whose rounds cannot be counted.
const MAX_OPEN_ROUNDS: usize = 4;

impl Walk<'_> {
    pub(super) fn for_clause(&mut self, clause: &ast::ForClauseCommand) -> Option<Output> {
        let lists = self.each_way(|walk| match &clause.values {
            Some(words) => {
                Some(words.iter().map(|word| walk.fields(&word.value)).collect::<Option<Vec<_>>>()?.concat())
            }
            None => Some(walk.value(ARGUMENTS)?.unwrap_or_default().items()),
        })?;
        let (mut values, mut seen) = (lists.concat(), HashSet::new());
        if lists.len() > 1 {
            values.retain(|value| seen.insert(value.clone()));
        }
        let room = MAX_ROUNDS / self.rounds;
        let is_cut = values.len() > room;
        if is_cut {
            let later = values.split_off(room.saturating_sub(1));
            values.extend(later.into_iter().filter(|value| mentions_guarded(value)));
        }
        if is_cut || values.is_empty() {
            values.push(UNKNOWN.into());
        }
        let is_open = usize::from(!values.iter().all(|value| is_known(value)));
        let (mut output, outer_rounds) = (Output::empty(), self.rounds);
        (self.rounds, self.open_loops) = (outer_rounds.saturating_mul(values.len()), self.open_loops + is_open);
        for value in values {
            self.assign(&clause.variable_name, Value::scalar(value));
            output.append(self.lists([&clause.body.list])?);
        }
        (self.rounds, self.open_loops) = (outer_rounds, self.open_loops - is_open);
        Some(output)
    }

    /// Walks a loop whose rounds cannot be counted. The loop repeats while it consumes input that the script spelled
    /// out, and a few more times while it gives variables new values.
    pub(super) fn open_loop(&mut self, condition: Option<&CompoundList>, body: &CompoundList) -> Option<Output> {
        let mut output = Output::empty();
        self.open_loops += 1;
        for round in 1.. {
            let unread = self.input.rest().len();
            self.lists(condition)?;
            let (mark, mut printed) = (self.variables.mark(), Output::empty());
            self.branches([None, Some(body)], |walk, body| {
                printed = walk.lists(body)?;
                Some(Output::empty())
            })?;
            output.append(printed);
            let goes_on = match self.input.rest().len() {
                left if left < unread => left > 0,
                _ => round < MAX_OPEN_ROUNDS && self.open_loops == 1 && self.variables.differs_from(mark),
            };
            if !goes_on {
                break;
            }
        }
        self.open_loops -= 1;
        Some(output)
    }
}
