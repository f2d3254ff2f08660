//! The values that words and variables may have. A value is one string, with markers in it.

use std::collections::BTreeMap;

use crate::host::hook::guarded::mentions_guarded;
use crate::host::hook::text::{LOOSE, UNKNOWN};

/// Comes before unknown text that the command itself makes, such as a program's output. Other unknown text was there
/// before the command, in a variable or a file.
pub const MADE: char = '\u{e002}';
/// `MADE`, and then `UNKNOWN`.
pub const GENERATED: &str = "\u{e002}\u{e000}";
/// Separates a command's words, and an array's items.
pub const BREAK: &str = "\u{e003}";
/// Keeps a word that is otherwise empty.
pub const KEPT: &str = "\u{e004}";
/// In a command's output, comes before what a branch prints.
pub const OR: &str = "\u{e005}";
/// The private-use characters that are markers. Any that the command itself contains are replaced.
pub const RESERVED: std::ops::RangeInclusive<char> = UNKNOWN..='\u{e005}';

const MAX_VALUES: usize = 16;
const MAX_COMBINATIONS: usize = 64;

/// Alternatives, of which the running shell will have one.
pub type Values = Vec<String>;

pub fn items(list: &str) -> Vec<String> {
    list.split(BREAK).filter(|item| !item.is_empty()).map(|item| item.replace(KEPT, "")).collect()
}

pub fn list(items: &[String]) -> String {
    items.iter().flat_map(|item| [if item.is_empty() { KEPT } else { item }, BREAK]).collect()
}

/// Splits text into words, as the shell does with an expansion outside quotes.
pub fn split(text: &str) -> String {
    text.replace([' ', '\t', '\n'], BREAK).replace(UNKNOWN, &LOOSE.to_string())
}

/// Appends one of `ends` to each value. If the combinations are too many, each value and each end still occurs once.
pub fn combine(values: &mut Values, ends: &[String]) {
    let (old, count) = (values.len(), values.len() * ends.len());
    for index in old..count.min(MAX_COMBINATIONS) {
        values.push(values[index % old].clone());
    }
    let run = if count <= MAX_COMBINATIONS { old } else { 1 };
    values.iter_mut().enumerate().for_each(|(index, value)| value.push_str(&ends[index / run % ends.len()]));
}

/// Drops repeats. Of too many values it keeps the last, those that name something guarded, and the words that all start
/// with, followed by unknown text.
pub fn fewer(all: impl IntoIterator<Item = String>) -> Values {
    let mut values = Values::new();
    for value in all {
        if !values.contains(&value) {
            values.push(value);
        }
        if values.len() > MAX_VALUES {
            let last = values.pop();
            let ends = values[0].match_indices(|c| c == ' ' || BREAK.contains(c)).map(|(at, gap)| at + gap.len());
            let starts = ends.take(MAX_VALUES).map(|end| &values[0][..end]);
            let shared = starts.take_while(|start| values.iter().all(|value| value.starts_with(start))).last();
            let rest = format!("{}{MADE}{LOOSE}", shared.unwrap_or_default());
            values.retain(|value| mentions_guarded(value));
            values.truncate(MAX_VALUES / 2);
            values.extend([rest].into_iter().chain(last));
        }
    }
    values
}

/// The variables, with a scope for each subshell, branch and call that the walk is in. Functions, aliases and the marks
/// of local variables are kept here too, under names that no variable can have.
pub struct Variables(Vec<BTreeMap<String, Values>>);

pub enum Scope {
    /// Its changes are undone.
    Subshell,
    /// Its variables may afterwards have their old values or their new ones.
    Branch,
    /// Its changes stay, except to local variables.
    Call,
}

impl Variables {
    pub fn new(values: impl IntoIterator<Item = (&'static str, String)>) -> Self {
        Self(vec![values.into_iter().map(|(name, value)| (name.into(), vec![value])).collect()])
    }

    /// `None` if the command has not set the variable, and no values if it has unset it.
    pub fn get(&self, name: &str) -> Option<&Values> {
        self.0.iter().rev().find_map(|scope| scope.get(name))
    }

    pub fn names<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a String> {
        let names = self.0.iter().rev().map(move |scope| scope.range(prefix.to_string()..).map(|(name, _)| name));
        names.flat_map(move |names| names.take_while(move |name| name.starts_with(prefix)))
    }

    pub fn set(&mut self, name: &str, values: impl IntoIterator<Item = String>) {
        self.0.last_mut().expect("the first scope stays").insert(name.into(), fewer(values));
    }

    pub fn make_local(&mut self, name: &str) {
        self.set(&format!("local {name}"), []);
    }

    pub fn enter(&mut self) {
        self.0.push(BTreeMap::new());
    }

    pub fn leave(&mut self, scope: &Scope) {
        let inner = self.0.pop().unwrap_or_default();
        for (name, values) in &inner {
            let old = match scope {
                Scope::Subshell => return,
                Scope::Call if name.starts_with("local ") || inner.contains_key(&format!("local {name}")) => continue,
                Scope::Call => Values::new(),
                Scope::Branch => self.get(name).cloned().unwrap_or_default(),
            };
            self.set(name, old.into_iter().chain(values.iter().cloned()));
        }
    }
}
