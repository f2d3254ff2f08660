//! Mounts, as docker's command line spells them.

use std::path::Path;

use serde_json::Value;

use crate::common::model::record;
use crate::common::model::settings::MountRequest;
use crate::host::config::paths::resolve;

/// An object, or the value of docker's `--mount`, which is a line of CSV.
pub fn mount(written: &Value, root: &Path) -> Option<MountRequest> {
    let fields: Vec<(String, String)> = match written {
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| (key.clone(), value.as_str().map_or(value.to_string(), String::from)))
            .collect(),
        Value::String(line) => {
            let record = csv::ReaderBuilder::new()
                .has_headers(false)
                .from_reader(line.as_bytes())
                .into_records()
                .next()?
                .ok()?;
            let pairs = record.iter().map(|field| field.split_once('=').unwrap_or((field, "true")));
            pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect()
        }
        _ => return None,
    };
    let field = |names: &[&str]| {
        fields.iter().find(|(key, _)| names.contains(&key.to_lowercase().as_str())).map(|(_, value)| value.as_str())
    };
    let source = field(&["source", "src"]);
    Some(MountRequest {
        source: match field(&["type"]).unwrap_or("volume").to_lowercase().as_str() {
            "bind" => record::Source::Host(resolve(root, source?)),
            "volume" => record::Source::Volume(source.unwrap_or_default().into()),
            "tmpfs" => record::Source::Memory,
            _ => return None,
        },
        target: resolve(root, field(&["target", "destination", "dst"]).filter(|target| target.starts_with('/'))?),
        read_only: field(&["readonly", "ro"])
            .is_some_and(|value| !matches!(value.to_lowercase().as_str(), "false" | "0")),
    })
}
