//! Stores the values that each variable may have, with a journal for undoing a branch or a subshell.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use crate::host::hook::guarded::mentions_guarded;
use crate::host::hook::text::{LOOSE, MAX_ALTERNATIVES, UNKNOWN};

/// An array's subscripts and items. A plain variable is an array of one, and an unset one of none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Value(Rc<Vec<(String, String)>>);

impl Value {
    pub fn scalar(text: impl Into<String>) -> Self {
        Self::list([text.into()])
    }

    pub fn list(items: impl IntoIterator<Item = String>) -> Self {
        Self(Rc::new(items.into_iter().enumerate().map(|(index, item)| (index.to_string(), item)).collect()))
    }

    pub fn items(&self) -> Vec<String> {
        self.0.iter().map(|(_, item)| item.clone()).collect()
    }

    pub fn subscripts(&self) -> Vec<String> {
        self.0.iter().map(|(subscript, _)| subscript.clone()).collect()
    }

    pub fn first(&self) -> &str {
        self.0.first().map_or("", |(_, item)| item)
    }

    pub fn get(&self, subscript: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == subscript).map(|(_, item)| item.as_str())
    }

    pub fn push(&mut self, item: String) {
        let next = self.0.last().map_or(0, |(last, _)| last.parse::<u32>().map_or(0, |last| u64::from(last) + 1));
        Rc::make_mut(&mut self.0).push((next.to_string(), item));
    }

    pub fn insert(&mut self, subscript: &str, item: String) {
        let entries = Rc::make_mut(&mut self.0);
        match entries.iter().position(|(known, _)| known == subscript) {
            Some(index) => entries[index].1 = item,
            None => {
                let number = |text: &str| text.parse::<u32>().unwrap_or(u32::MAX);
                let place = entries.partition_point(|(known, _)| number(known) <= number(subscript));
                entries.insert(place, (subscript.into(), item));
            }
        }
    }

    pub fn remove(&mut self, subscript: &str) {
        Rc::make_mut(&mut self.0).retain(|(known, _)| known != subscript);
    }

    /// The cost of copying the value. The journal keeps each copy, so charging this also limits the journal's memory.
    pub fn size(&self) -> usize {
        self.0.iter().map(|(subscript, item)| subscript.len() + item.len() + 24).sum()
    }
}

/// The last values of the names that a part of the script set.
pub type Changes = BTreeMap<String, Vec<Value>>;

/// A name that the script has not set has no values. Functions and aliases are kept here too, under
/// names that no variable can have.
#[derive(Debug, Default)]
pub struct Variables {
    values: HashMap<String, Vec<Value>>,
    journal: Vec<(String, Vec<Value>)>,
}

impl Variables {
    pub fn get(&self, name: &str) -> &[Value] {
        self.values.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Vec<Value>)> {
        self.values.iter()
    }

    pub fn set(&mut self, name: &str, value: Value) {
        self.set_any_of(name, vec![value]);
    }

    pub fn set_any_of(&mut self, name: &str, values: Vec<Value>) {
        let old = self.values.insert(name.into(), values);
        self.journal.push((name.into(), old.unwrap_or_default()));
    }

    pub fn mark(&self) -> usize {
        self.journal.len()
    }

    pub fn changes_since(&self, mark: usize) -> Changes {
        self.journal[mark..].iter().map(|(name, _)| (name.clone(), self.get(name).to_vec())).collect()
    }

    pub fn differs_from(&self, mark: usize) -> bool {
        let oldest: BTreeMap<&String, &Vec<Value>> =
            self.journal[mark..].iter().rev().map(|(name, old)| (name, old)).collect();
        oldest.into_iter().any(|(name, old)| self.get(name) != old)
    }

    pub fn undo(&mut self, mark: usize) -> Changes {
        let mut changes = Changes::new();
        for (name, old) in self.journal.drain(mark..).rev() {
            let new = self.values.insert(name.clone(), old);
            changes.entry(name).or_insert(new.unwrap_or_default());
        }
        changes
    }

    /// Merges the changes of several branches, of which one was taken. Returns the size of what was compared, for the
    /// budget.
    pub fn merge(&mut self, branches: Vec<Changes>) -> usize {
        let count = branches.len();
        let mut merged: BTreeMap<String, Vec<Vec<Value>>> = BTreeMap::new();
        for (name, values) in branches.into_iter().flatten() {
            merged.entry(name).or_default().push(values);
        }
        let mut size = 0;
        for (name, sets) in merged {
            let unchanged = if sets.len() < count { self.get(&name).to_vec() } else { Vec::new() };
            let mut values: Vec<Value> = Vec::new();
            for value in unchanged.into_iter().chain(sets.into_iter().flatten()) {
                size += name.len() + value.size();
                if !values.contains(&value) {
                    values.push(value);
                }
                if values.len() > MAX_ALTERNATIVES {
                    size += values.iter().map(Value::size).sum::<usize>();
                    values = fewer(values);
                }
            }
            self.set_any_of(&name, values);
        }
        size
    }
}

/// Shortens a list of alternatives. It keeps the newest value, and a few that name something guarded. The others become
/// one value: their common start, followed by unknown text.
fn fewer(mut values: Vec<Value>) -> Vec<Value> {
    let newest = values.pop();
    let lists: Vec<Vec<String>> = values.iter().map(Value::items).collect();
    let first = &lists[0];
    let shared = (0..first.len()).take_while(|&at| lists.iter().all(|list| list.get(at) == first.get(at))).count();
    let start = if lists.iter().all(|list| list.len() <= 1) {
        let mut words = values[0].first().split_inclusive(' ');
        let mut start = String::new();
        let is_shared = |word: &&str, at: usize| values.iter().all(|value| value.first()[at..].starts_with(word));
        while let Some(word) = words.next().filter(|word| is_shared(word, start.len())) {
            start.push_str(word);
        }
        Value::scalar(format!("{}{UNKNOWN}", start.trim_end_matches(UNKNOWN)))
    } else {
        Value::list(first[..shared].iter().cloned().chain([LOOSE.into()]))
    };
    values.retain(|value| *value != start && value.0.iter().any(|(_, item)| mentions_guarded(item)));
    values.truncate(MAX_ALTERNATIVES / 2);
    values.into_iter().chain([start]).chain(newest).collect()
}

/// Tracks which alternative is in use for each variable or substitution, while a command is expanded in every
/// combination.
#[derive(Debug, Default)]
pub struct Choices {
    /// The choice and the number of alternatives, in the order of first use.
    made: Vec<(usize, usize)>,
    places: HashMap<String, usize>,
}

impl Choices {
    pub fn choose(&mut self, key: &str, count: usize) -> usize {
        if count <= 1 {
            return 0;
        }
        let place = *self.places.entry(key.into()).or_insert(self.made.len());
        if place == self.made.len() {
            self.made.push((0, count));
        }
        self.made[place].0 % count
    }

    /// Moves on to the next combination, if there is one. The program and its verb come first in a command,
    /// so the first choices change fastest.
    pub fn advance(&mut self) -> bool {
        self.made.iter_mut().any(|(choice, count)| {
            *choice = (*choice + 1) % *count;
            *choice > 0
        })
    }
}
