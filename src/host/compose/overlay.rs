//! A compose file that dual adds after a project's own files. No I/O happens here.

use std::fmt;

use serde_json::{Value, json};

/// An overlay is written as JSON, which is YAML too. Compose merges it into the files before it: it adds to their lists
/// and maps, and replaces their other values.
#[derive(Debug, Default)]
pub struct Overlay(Value);

/// YAML's tags, which JSON lacks. In the document, a tagged value is an object with the tag as its only key.
const OVERRIDE: &str = "!override";
const RESET: &str = "!reset";

impl Overlay {
    pub fn is_empty(&self) -> bool {
        self.0.is_null()
    }

    /// The entry with this key in `services`, `volumes` or `networks`. It is added if the overlay lacks it.
    pub fn entry(&mut self, section: &str, key: &str) -> &mut Value {
        &mut self.0[section][key]
    }

    pub fn service(&mut self, key: &str) -> &mut Value {
        self.entry("services", key)
    }

    /// A list that takes the place of the earlier files' list.
    pub fn replacing(list: Vec<String>) -> Value {
        json!({ OVERRIDE: list })
    }

    /// A value that removes the earlier files' list.
    pub fn removing() -> Value {
        json!({ RESET: [] })
    }
}

impl fmt::Display for Overlay {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&text(&self.0))
    }
}

fn text(value: &Value) -> String {
    if let Some(tag) = [OVERRIDE, RESET].into_iter().find(|tag| value.get(tag).is_some_and(Value::is_array)) {
        return format!(" {tag} {}", text(&value[tag]));
    }
    match value {
        // Compose would take a `$` in a value for a variable. It leaves keys as they are.
        Value::String(_) => value.to_string().replace('$', "$$"),
        Value::Array(items) => format!("[{}]", items.iter().map(text).collect::<Vec<String>>().join(",")),
        Value::Object(entries) => {
            let entries: Vec<String> =
                entries.iter().map(|(key, value)| format!("{}:{}", json!(key), text(value))).collect();
            format!("{{{}}}", entries.join(","))
        }
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_reaches_compose_as_it_is() {
        let mut overlay = Overlay::default();
        *overlay.service("a") = json!({
            "labels": { "$key": "$HOME", "text": "{\"!reset\":[]}" },
            "build": { "tags": Overlay::replacing(vec!["b".into()]) },
            "env_file": Overlay::removing(),
        });
        let service = r#"{"labels":{"$key":"$$HOME","text":"{\"!reset\":[]}"},"build":{"tags": !override ["b"]},"env_file": !reset []}"#;
        assert_eq!(overlay.to_string(), format!(r#"{{"services":{{"a":{service}}}}}"#));
    }
}
