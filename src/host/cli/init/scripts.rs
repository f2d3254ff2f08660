//! Finds the JavaScript runtimes that a package's scripts call when the package is installed, built or tested.

use super::languages::{BUN, DENO, Language, NODE};
use super::tree::{Tree, regex};

const ENTRY_POINTS: [&str; 8] =
    ["preinstall", "install", "postinstall", "prepare", "build", "pretest", "test", "posttest"];
const PROGRAMS: [(&Language, &str); 3] = [(&NODE, "node|npm|npx"), (&BUN, "bun|bunx"), (&DENO, "deno")];

/// Searches the scripts in `ENTRY_POINTS`, and every script that they name, directly or through another.
pub fn runtimes(tree: &Tree, manifest: &str) -> Vec<&'static Language> {
    let data = tree.data(manifest);
    let mut scripts = data["scripts"].as_object().cloned().unwrap_or_default();
    let (mut names, mut lines) = (Vec::from(ENTRY_POINTS.map(String::from)), Vec::new());
    while let Some(name) = names.pop() {
        let Some(serde_json::Value::String(line)) = scripts.remove(&name) else { continue };
        names.extend(line.split([' ', ';', '&', '|', '(', ')', '"', '\'']).map(String::from));
        lines.push(line);
    }
    let is_called = |programs: &str| {
        let call = regex(&format!(r"(^|[;&|(])\s*(cross-env\s+)?(\w+=\S*\s+)*({programs})\s"));
        lines.iter().any(|line| call.is_match(line))
    };
    PROGRAMS.into_iter().filter(|(_, programs)| is_called(programs)).map(|(language, _)| language).collect()
}
