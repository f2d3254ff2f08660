//! One finding of `dual doctor`.

use serde::Serialize;

use crate::common::model::report::{self, Failure, Result, printable};

#[derive(Serialize)]
pub struct Check {
    pub name: String,
    pub status: Level,
    pub detail: String,
    pub fix: Option<String>,
}

#[derive(Serialize, Clone, Copy, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warn,
    Fail,
}

impl Level {
    fn label(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warn => "warn",
            Self::Fail => "FAIL",
        }
    }
}

impl Check {
    pub fn ok(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), status: Level::Ok, detail: detail.into(), fix: None }
    }

    pub fn warn(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Level::Warn, fix: Some(fix.into()), ..Self::ok(name, detail) }
    }

    pub fn fail(name: &str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { status: Level::Fail, ..Self::warn(name, detail, fix) }
    }

    pub fn failed(name: &str, failure: impl Into<Failure>) -> Self {
        let failure = failure.into();
        Self::fail(
            name,
            failure.message,
            failure.hint.unwrap_or_else(|| "fix that, then run `dual doctor` again".into()),
        )
    }

    pub fn print(&self) -> Result<()> {
        report::answer(printable(&format!("{:<5} {:<18} {}", self.status.label(), self.name, self.detail)))?;
        self.fix.iter().try_for_each(|fix| report::answer(printable(&format!("{:<24} fix: {fix}", ""))))
    }
}
