//! Takes typed values out of the file's object, so that what is left was not applied.

use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::common::model::report::{Failure, Result};

pub struct Keys<'a> {
    pub entries: Map<String, Value>,
    pub text: &'a str,
    pub file: &'a Path,
    pub unapplied: Vec<String>,
}

impl Keys<'_> {
    /// Takes a key out, in any letter case unless that is ambiguous.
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
            // 3000.0 is 3000.
            Self::Number(number) => {
                number.as_f64().filter(|_| number.is_f64()).map_or(number.to_string(), |float| float.to_string())
            }
            Self::Flag(flag) => flag.to_string(),
        }
    }
}
