//! Where a build's result goes, as `--output` says it. No I/O happens here.

use std::fmt;

use serde_json::Value;

use super::words::is_true;
use crate::host::docker::images::bases;

#[derive(Debug, Clone, PartialEq)]
pub struct Output(Vec<(String, String)>);

impl Output {
    pub fn parse(text: &str) -> Self {
        if !text.contains('=') {
            let kind = if text == "-" { "tar" } else { "local" };
            return Self(vec![("type".into(), kind.into()), ("dest".into(), text.into())]);
        }
        let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes());
        let record = reader.records().flatten().next().unwrap_or_default();
        let fields = record.iter().map(|field| field.split_once('=').unwrap_or((field, "")));
        Self(fields.map(|(key, value)| (key.trim().to_lowercase(), value.into())).collect())
    }

    /// `bake --print` has an output as text or as an object.
    pub fn from_json(value: &Value) -> Self {
        value.as_str().map_or_else(|| Self(bases::pairs(value)), Self::parse)
    }

    fn get(&self, key: &str) -> &str {
        self.0.iter().rfind(|(known, _)| known == key).map_or("", |(_, value)| value)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.retain(|(known, _)| known != key);
        self.0.push((key.into(), value.into()));
    }

    pub fn names(&self) -> Vec<String> {
        self.get("name").split(',').filter(|name| !name.is_empty()).map(String::from).collect()
    }

    /// Whether it sends the image to a registry under the image's tags.
    pub fn pushes(&self) -> bool {
        self.is_named_image() && (self.get("type") == "registry" || is_true(self.get("push")))
    }

    /// Whether it sets the image's tags on the engine. The engine's own builder does so for a push too.
    pub fn stores(&self, is_engines_builder: bool) -> bool {
        self.get("type") == "docker" && self.get("dest").is_empty() || is_engines_builder && self.is_named_image()
    }

    fn is_named_image(&self) -> bool {
        matches!(self.get("type"), "image" | "registry" | "moby") && !is_true(self.get("push-by-digest"))
    }

    /// Has the image go to the engine, and to no registry.
    pub fn load_instead(&mut self) {
        self.0.retain(|(key, _)| key != "push");
        self.set("type", "docker");
    }
}

impl fmt::Display for Output {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = |(key, value): &(String, String)| match format!("{key}={value}") {
            field if field.contains([',', '"', '\n']) => format!("\"{}\"", field.replace('"', "\"\"")),
            field => field,
        };
        out.write_str(&self.0.iter().map(field).collect::<Vec<String>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_says_where_the_tags_go() {
        // It pushes; it stores with the engine's builder; it stores with another builder.
        for (text, names, expected) in [
            ("type=image,\"name=a,b\",push=true", "a b", [true, true, false]),
            ("type=registry", "", [true, true, false]),
            ("type=image,name=a", "a", [false, true, false]),
            ("type=image,name=a,push=true,push-by-digest=true", "a", [false, false, false]),
            ("type=docker,name=a", "a", [false, true, true]),
            ("type=docker,dest=a.tar", "", [false, false, false]),
            ("type=local,dest=out", "", [false, false, false]),
        ] {
            let output = Output::parse(text);
            assert_eq!([output.pushes(), output.stores(true), output.stores(false)], expected, "{text}");
            assert_eq!((output.names().join(" "), output.to_string()), (names.into(), text.into()));
        }
    }
}
