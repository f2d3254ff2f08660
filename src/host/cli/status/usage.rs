//! What a workspace uses, and when it was last used. The fields are those of `dual status --json`.

use std::time::SystemTime;

use indicatif::{HumanBytes, HumanDuration};
use serde::{Serialize, Serializer};

use crate::common::model::settings::Limits;

#[derive(Serialize)]
pub struct Usage {
    /// That of the workspace's container, without the page cache.
    pub memory_bytes: Option<u64>,
    #[serde(serialize_with = "as_in_the_audit_log")]
    pub last_used: Option<SystemTime>,
    #[serde(skip)]
    pub limits: Limits,
}

impl Usage {
    /// The rows for one workspace's status.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let limit = self.limits.memory_bytes.map(HumanBytes);
        let memory = match (self.memory(), limit) {
            (Some(used), Some(limit)) => Some(format!("{used} of {limit}")),
            (used, limit) => used.or(limit.map(|limit| format!("at most {limit}"))),
        };
        let rows = [("memory", memory), ("cpu", self.limits.describe_cpu()), ("last used", self.age())];
        rows.into_iter().filter_map(|(label, value)| Some((label, value?))).collect()
    }

    pub fn memory(&self) -> Option<String> {
        self.memory_bytes.map(|bytes| HumanBytes(bytes).to_string())
    }

    pub fn age(&self) -> Option<String> {
        // The clock may have been set back.
        let age = self.last_used?.elapsed().unwrap_or_default();
        Some(if age.as_secs() < 60 { "just now".into() } else { format!("{} ago", HumanDuration(age)) })
    }
}

fn as_in_the_audit_log<S: Serializer>(time: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
    time.and_then(|time| jiff::Timestamp::try_from(time).ok()).map(|time| format!("{time:.3}")).serialize(serializer)
}
