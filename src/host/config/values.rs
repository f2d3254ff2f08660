//! Reads TOML values, with errors that give the file, the line and the cause.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::common::model::report::closest;
use crate::host::policy::Origin;

/// A key and its value, with the place where the file has them.
#[derive(Clone, Copy)]
pub struct TomlEntry<'a> {
    pub key: &'a str,
    pub value: &'a DeValue<'a>,
    offset: usize,
    document: &'a Document<'a>,
}

/// A TOML file's name and line breaks, which turn a byte offset into a line for a message.
pub struct Document<'a> {
    file: Option<&'a Path>,
    line_starts: Vec<usize>,
}

/// A mistake in a config file, with its cause and the next step.
#[derive(Debug, Clone)]
pub struct Fault {
    pub origin: Origin,
    pub cause: String,
    pub hint: String,
}

pub type Checked<T> = Result<T, Fault>;

/// What is wrong in one file. Reading goes on after a fault, so that the file's blocks still apply.
#[derive(Debug, Default)]
pub struct Problems {
    pub first_fault: Option<Fault>,
    pub warnings: Vec<String>,
}

impl Problems {
    pub fn note(&mut self, outcome: Checked<()>) {
        if let Err(fault) = outcome {
            self.first_fault.get_or_insert(fault);
        }
    }

    pub fn warn(&mut self, entry: &TomlEntry<'_>, text: impl std::fmt::Display) {
        self.warnings.push(format!("{}: {text}", entry.origin()));
    }
}

impl<'a> Document<'a> {
    pub fn new(file: Option<&'a Path>, text: &str) -> Self {
        Self { file, line_starts: text.match_indices('\n').map(|(offset, _)| offset + 1).collect() }
    }

    pub fn origin(&self, offset: usize) -> Origin {
        Origin { file: self.file.map(Into::into), line: self.line_starts.partition_point(|&start| start <= offset) + 1 }
    }

    pub fn entries(&'a self, table: &'a DeTable<'a>) -> Vec<TomlEntry<'a>> {
        let entry = |(key, value): (&'a Spanned<_>, &'a Spanned<DeValue<'a>>)| {
            let name: &'a std::borrow::Cow<'a, str> = key.get_ref();
            TomlEntry { key: name, value: value.get_ref(), offset: key.span().start, document: self }
        };
        table.iter().map(entry).collect()
    }
}

impl<'a> TomlEntry<'a> {
    pub fn origin(&self) -> Origin {
        self.document.origin(self.offset)
    }

    pub fn fault(&self, cause: impl Into<String>, hint: impl Into<String>) -> Fault {
        Fault { origin: self.origin(), cause: cause.into(), hint: hint.into() }
    }

    pub fn mistyped(&self, wanted: &str, example: &str) -> Fault {
        self.fault(
            format!("`{}` takes {wanted}, not this {}", self.key, self.value.type_str()),
            format!("for example: {example}"),
        )
    }

    /// Finds this entry's key among `keys`, in any letter case, and adds it to `seen`. A repeated key is a fault.
    pub fn name(&self, keys: &[&'static str], seen: &mut Vec<&'static str>) -> Checked<&'static str> {
        let Some(&name) = keys.iter().find(|key| key.eq_ignore_ascii_case(self.key)) else {
            return Err(self.fault(format!("unknown key `{}`", self.key), suggest(self.key, keys)));
        };
        if seen.contains(&name) {
            return Err(self.fault(format!("`{name}` is given twice"), "keep one of the two"));
        }
        seen.push(name);
        Ok(name)
    }

    pub fn text(&self) -> Checked<&'a str> {
        match self.value.as_str() {
            Some(text) if text.trim().is_empty() => {
                Err(self.fault(format!("`{}` is empty", self.key), "fill it in, or remove it"))
            }
            Some(text) if text.contains('\0') => {
                Err(self.fault(format!("`{}` has a NUL in it", self.key), "remove the \\u0000"))
            }
            Some(text) => Ok(text),
            None => Err(self.mistyped("text in quotes", "\"...\"")),
        }
    }

    /// The one of `choices` that the value is, in any letter case.
    pub fn choice(&self, choices: &[&'static str]) -> Checked<&'static str> {
        let mistyped = || {
            let quoted: Vec<String> = choices.iter().map(|choice| format!("\"{choice}\"")).collect();
            self.mistyped("a word in quotes", &quoted.join(" or "))
        };
        let text = self.value.as_str().ok_or_else(mistyped)?;
        let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(text.trim()));
        choice
            .copied()
            .ok_or_else(|| self.fault(format!("`{}` cannot be \"{text}\"", self.key), suggest(text, choices)))
    }

    /// The items of a list. Each keeps the list's key, and has its own line.
    pub fn items(&self) -> Checked<Vec<Self>> {
        let mistyped = || {
            let item = self.value.as_str().filter(|text| text.len() < 80).map(|text| format!("{text:?}"));
            self.mistyped("a list", &format!("{} = [{}]", self.key, item.as_deref().unwrap_or("...")))
        };
        let items = self.value.as_array().ok_or_else(mistyped)?;
        Ok(items.iter().map(|item| Self { value: item.get_ref(), offset: item.span().start, ..*self }).collect())
    }

    pub fn entries(&self) -> Checked<Vec<Self>> {
        let table = self.value.as_table().ok_or_else(|| self.mistyped("a table", &format!("[{}]", self.key)))?;
        Ok(self.document.entries(table))
    }
}

/// An integer, which may also be written in quotes.
pub fn integer(entry: &TomlEntry<'_>) -> Option<i64> {
    match entry.value {
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok(),
        DeValue::String(text) => text.trim().parse().ok(),
        _ => None,
    }
}

fn suggest(word: &str, choices: &[&str]) -> String {
    match closest(word, choices) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}
