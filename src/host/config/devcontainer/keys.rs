//! Takes typed values out of devcontainer.json, one key at a time. Any key that remains is one that dual did not apply.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::common::model::report::{Failure, Result};

pub struct Keys<'a> {
    pub entries: Map<String, Value>,
    pub text: &'a str,
    pub file: &'a Path,
    /// Descriptions of the parts that dual does not apply, within values that were taken.
    pub unapplied: Vec<String>,
}

impl<'a> Keys<'a> {
    pub fn parse(text: &'a str, file: &'a Path) -> Result<Self> {
        let options = jsonc_parser::ParseOptions {
            allow_loose_object_property_names: false,
            allow_missing_commas: false,
            ..Default::default()
        };
        let document: Value = jsonc_parser::parse_to_serde_value(text, &options).map_err(|error| {
            let cause = match error.kind() {
                jsonc_parser::errors::ParseErrorKind::NestingDepthExceeded => {
                    "nested deeper than the limit of 512 levels".into()
                }
                kind => kind.to_string(),
            };
            Failure::new(format!("{}:{}: {cause}", file.display(), error.line_display()))
                .hint(crate::host::state::text::syntax_hint(text, error.line_display(), "JSON, with comments allowed"))
        })?;
        match document {
            Value::Object(entries) => Ok(Self::of(entries, text, file)),
            _ => Err(Failure::new(format!("{}:1: the file does not hold an object", file.display()))
                .hint("for example: { \"image\": \"node:22\" }")),
        }
    }

    pub fn of(entries: Map<String, Value>, text: &'a str, file: &'a Path) -> Self {
        Self { entries, text, file, unapplied: Vec::new() }
    }

    pub fn directory(&self) -> &'a Path {
        self.file.parent().unwrap_or(Path::new("/"))
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.keys().any(|written| written.eq_ignore_ascii_case(key))
    }

    /// Describes everything that dual did not apply, except the `harmless` keys.
    pub fn left(self, harmless: &[&str]) -> impl Iterator<Item = String> {
        let keys = self.entries.into_iter().map(|(key, _)| key).filter(|key| !harmless.contains(&key.as_str()));
        keys.map(|key| format!("`{key}`")).chain(self.unapplied)
    }

    /// Removes a key, in any letter case, and returns its value. `wanted` describes the type, for the error message.
    pub fn take<T: DeserializeOwned>(&mut self, key: &str, wanted: &str) -> Result<Option<T>> {
        let spellings: Vec<String> =
            self.entries.keys().filter(|written| written.eq_ignore_ascii_case(key)).cloned().collect();
        match &spellings[..] {
            [] => Ok(None),
            [written] => {
                let value = self.entries.shift_remove(written).unwrap_or_default();
                serde_json::from_value(value).map_err(|_| self.fault(written, wanted))
            }
            _ => Err(self.fault(key, "one value, but is given twice in different letter case")),
        }
    }

    pub fn fault(&self, key: &str, wanted: &str) -> Failure {
        let offset = self.text.find(&format!("\"{}\"", key.rsplit('.').next().unwrap_or(key))).unwrap_or(0);
        let line = crate::host::state::text::line_at(self.text.as_bytes(), offset);
        Failure::new(format!("{}:{line}: `{key}` takes {wanted}", self.file.display()))
            .hint("fix that key, then run `dual trust`")
    }
}

#[derive(Deserialize)]
#[serde(untagged)]
pub enum Scalar {
    Text(String),
    Number(serde_json::Number),
    Flag(bool),
}

impl Scalar {
    pub fn text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Number(number) => match number.as_f64() {
                // Rust prints the float 3000.0 as 3000.
                Some(float) if number.is_f64() => float.to_string(),
                _ => number.to_string(),
            },
            Self::Flag(flag) => flag.to_string(),
        }
    }
}
