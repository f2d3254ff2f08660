//! Expands parameters, such as `$name`, `${array[@]}` and `${name:-default}`.

use brush_parser::word::{
    Parameter, ParameterExpr as Expr, ParameterTestType, ParameterTransformOp, SpecialParameter, SubstringMatchKind,
};

use super::{ARGUMENTS, Value, Walk};
use crate::host::hook::programs::printf::quote;
use crate::host::hook::text::{self, LOOSE, UNKNOWN, is_all_unknown, is_in, is_known};

/// By convention these variables hold the container tool's name.
const TOOL_VARIABLES: &str = "DOCKER_BIN DOCKER DOCKER_CMD";

pub enum Expansion {
    Text(String),
    /// In quotes, each item is an argument.
    List(Vec<String>),
}

/// What is known of a parameter.
enum Lookup {
    Set(Expansion),
    Unset,
    Unknown,
}

impl Walk<'_> {
    pub(super) fn parameter(&mut self, expression: &Expr, written: &str) -> Option<Expansion> {
        Some(match expression {
            Expr::Parameter { parameter, indirect } => self.plain(parameter, *indirect)?,
            Expr::IndicateErrorIfNullOrUnset { parameter, indirect, error_message, .. } => {
                self.optional(error_message)?;
                self.plain(parameter, *indirect)?
            }
            Expr::UseDefaultValues { parameter, indirect, test_type, default_value }
            | Expr::AssignDefaultValues { parameter, indirect, test_type, default_value } => {
                let default = self.optional(default_value)?;
                match self.lookup(parameter, *indirect)? {
                    Lookup::Set(value) if value.passes(test_type) && !is_all_unknown(&value.text()) => value,
                    // With no default to go by, an unknown value stays unknown.
                    Lookup::Set(_) | Lookup::Unknown if default.is_empty() => self.plain(parameter, *indirect)?,
                    _ => {
                        if let (Expr::AssignDefaultValues { .. }, Parameter::Named(name)) = (expression, parameter) {
                            self.assign(name, Value::scalar(&default));
                        }
                        Expansion::Text(default)
                    }
                }
            }
            Expr::UseAlternativeValue { parameter, indirect, test_type, alternative_value } => {
                let alternative = self.words(alternative_value.as_deref().unwrap_or_default())?;
                match self.lookup(parameter, *indirect)? {
                    Lookup::Set(value) if !value.passes(test_type) => value,
                    Lookup::Unset => Expansion::Text(String::new()),
                    _ => Expansion::List(alternative),
                }
            }
            Expr::RemoveSmallestPrefixPattern { parameter, indirect, pattern } => {
                self.replace(parameter, *indirect, pattern, |glob| format!("^(?U:{glob})"), "")?
            }
            Expr::RemoveLargestPrefixPattern { parameter, indirect, pattern } => {
                self.replace(parameter, *indirect, pattern, |glob| format!("^(?:{glob})"), "")?
            }
            Expr::RemoveSmallestSuffixPattern { parameter, indirect, pattern } => {
                self.replace(parameter, *indirect, pattern, |glob| format!("^(.*)(?:{glob})$"), "$1")?
            }
            Expr::RemoveLargestSuffixPattern { parameter, indirect, pattern } => {
                self.replace(parameter, *indirect, pattern, |glob| format!("(?:{glob})$"), "")?
            }
            Expr::ReplaceSubstring { parameter, indirect, pattern, replacement, match_kind } => {
                let mut replacement = self.optional(replacement)?.replace('$', "$$");
                if matches!(match_kind, SubstringMatchKind::FirstOccurrence) {
                    replacement = format!("${{1}}{replacement}");
                }
                let anchored = |glob: &str| match match_kind {
                    SubstringMatchKind::Prefix => format!("^(?:{glob})"),
                    SubstringMatchKind::Suffix => format!("(?:{glob})$"),
                    SubstringMatchKind::FirstOccurrence => format!("^(.*?)(?:{glob})"),
                    SubstringMatchKind::Anywhere => glob.into(),
                };
                self.replace(parameter, *indirect, &Some(pattern.clone()), anchored, &replacement)?
            }
            Expr::Substring { parameter, indirect, offset, length } => {
                let mut number = |text: &str| Some(self.document(text)?.trim().parse::<usize>().ok());
                let (offset, length) = (number(&offset.value)?, length.as_ref().map(|length| number(&length.value)));
                let length = length.unwrap_or(Some(Some(usize::MAX)))?;
                // `${@:1}` starts at the first argument, and `${array[@]:1}` at the second item.
                let first = usize::from(matches!(parameter, Parameter::Special(_)));
                self.plain(parameter, *indirect)?.slice(offset.map(|offset| offset.saturating_sub(first)).zip(length))
            }
            Expr::LowercasePattern { parameter, indirect, pattern: None }
            | Expr::Transform { parameter, indirect, op: ParameterTransformOp::ToLowerCase } => {
                self.plain(parameter, *indirect)?.map(str::to_lowercase)
            }
            Expr::UppercasePattern { parameter, indirect, pattern: None }
            | Expr::Transform { parameter, indirect, op: ParameterTransformOp::ToUpperCase } => {
                self.plain(parameter, *indirect)?.map(str::to_uppercase)
            }
            Expr::Transform { parameter, indirect, op: ParameterTransformOp::Quoted } => {
                self.plain(parameter, *indirect)?.map(quote)
            }
            Expr::MemberKeys { variable_name, .. } => {
                let known = self.value(variable_name)?.filter(|value| !value.items().concat().contains(LOOSE));
                Expansion::List(known.map_or(vec![LOOSE.into()], |value| value.subscripts()))
            }
            // The value of any other expansion is unknown, but its pattern or subscript may run a command.
            _ => self.document(written.trim_start_matches("${")).map(|_| Expansion::Text(UNKNOWN.into()))?,
        })
    }

    fn optional(&mut self, word: &Option<String>) -> Option<String> {
        self.joined(word.as_deref().unwrap_or_default())
    }

    fn plain(&mut self, parameter: &Parameter, indirect: bool) -> Option<Expansion> {
        Some(match (self.lookup(parameter, indirect)?, parameter) {
            (Lookup::Set(value), _) => value,
            (Lookup::Unset, _) => Expansion::Text(String::new()),
            (_, Parameter::Named(name)) if is_in(name, TOOL_VARIABLES) => Expansion::Text("docker".into()),
            (_, Parameter::Named(name)) if name.ends_with("SHELL") || name == "BASH" => {
                Expansion::Text("/bin/sh".into())
            }
            (_, Parameter::NamedWithAllIndices { .. }) => Expansion::List(vec![LOOSE.into()]),
            _ => Expansion::Text(UNKNOWN.into()),
        })
    }

    fn lookup(&mut self, parameter: &Parameter, indirect: bool) -> Option<Lookup> {
        if indirect {
            let name = self.plain(parameter, false)?.text();
            return self.lookup(&name.parse().map_or(Parameter::Named(name), Parameter::Positional), false);
        }
        let (name, subscript) = match parameter {
            Parameter::Named(name) | Parameter::NamedWithAllIndices { name, .. } => (name.as_str(), "0".into()),
            Parameter::NamedWithIndex { name, index } => (name.as_str(), self.joined(index)?),
            Parameter::Positional(number) => (ARGUMENTS, number.saturating_sub(1).to_string()),
            Parameter::Special(SpecialParameter::AllPositionalParameters { .. }) => (ARGUMENTS, String::new()),
            Parameter::Special(SpecialParameter::ShellName) => ("0", "0".into()),
            Parameter::Special(_) => return Some(Lookup::Unknown),
        };
        let Some(value) = self.value(name)? else { return Some(Lookup::Unknown) };
        let items = value.items();
        let is_exact = match parameter {
            Parameter::NamedWithAllIndices { concatenate, .. }
            | Parameter::Special(SpecialParameter::AllPositionalParameters { concatenate }) => {
                let list = Expansion::List(items);
                return Some(Lookup::Set(if *concatenate { Expansion::Text(list.text()) } else { list }));
            }
            // zsh gives all of an array for its bare name, and bash the first item.
            Parameter::Named(_) if items.len() > 1 && self.choices.choose(&format!("all of {name}"), 2) == 1 => {
                return Some(Lookup::Set(Expansion::List(items)));
            }
            Parameter::NamedWithIndex { index, .. } => {
                (*index == subscript || self.open_loops == 0) && value.get(&subscript).is_some()
            }
            _ => true,
        };
        let item = match is_exact {
            true => value.get(&subscript),
            false if subscript == "-1" => items.last().map(String::as_str),
            false => items.get(self.choices.choose(&format!("{name}[{subscript}]"), items.len())).map(String::as_str),
        };
        Some(match item {
            Some(item) => Lookup::Set(Expansion::Text(item.into())),
            None if items.iter().any(|item| item.contains(LOOSE)) => Lookup::Unknown,
            None => Lookup::Unset,
        })
    }

    /// Replaces what a shell pattern matches. `regex` gets the pattern as a regular expression, and adds anchors to it.
    fn replace(
        &mut self,
        parameter: &Parameter,
        indirect: bool,
        pattern: &Option<String>,
        regex: impl Fn(&str) -> String,
        replacement: &str,
    ) -> Option<Expansion> {
        let (value, pattern) = (self.plain(parameter, indirect)?, self.optional(pattern)?);
        self.budget.spend(256)?;
        let glob = if is_known(&pattern) { text::glob_source(&pattern) } else { None };
        let regex = glob.and_then(|glob| text::regex(&regex(&glob)));
        let mut replace = |item: &String| match &regex {
            Some(_) if is_all_unknown(item) => Some(item.clone()),
            Some(regex) => text::replace(regex, item, replacement, usize::MAX, self.budget),
            None => Some(UNKNOWN.into()),
        };
        match value {
            Expansion::Text(text) => replace(&text).map(Expansion::Text),
            Expansion::List(items) => items.iter().map(replace).collect::<Option<_>>().map(Expansion::List),
        }
    }
}

impl Expansion {
    fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::List(items) => items.join(" "),
        }
    }

    fn passes(&self, test: &ParameterTestType) -> bool {
        matches!((self, test), (Self::Text(_), ParameterTestType::Unset)) || !self.text().is_empty()
    }

    fn map(self, change: impl Fn(&str) -> String) -> Self {
        match self {
            Self::Text(text) => Self::Text(change(&text)),
            Self::List(items) => Self::List(items.iter().map(|item| change(item)).collect()),
        }
    }

    /// Takes a slice. `range` is the offset and the length, if both are known.
    fn slice(self, range: Option<(usize, usize)>) -> Self {
        match (self, range) {
            (Self::Text(text), Some((offset, length))) if is_known(&text) => {
                Self::Text(text.chars().skip(offset).take(length).collect())
            }
            (Self::Text(_), _) => Self::Text(UNKNOWN.into()),
            (Self::List(items), Some((offset, length))) => {
                let loose = items.iter().position(|item| item.contains(LOOSE)).unwrap_or(usize::MAX);
                Self::List(items.into_iter().skip(offset.min(loose)).take(length).collect())
            }
            (Self::List(_), None) => Self::List(vec![LOOSE.into()]),
        }
    }
}
