//! Finds the JavaScript runtimes that a package's scripts call when the package is installed, built or tested.

use super::languages::{BUN, DENO, Language, NODE};
use super::tree::{Tree, regex};

const ENTRY_POINTS: [&str; 8] =
    ["preinstall", "install", "postinstall", "prepare", "build", "pretest", "test", "posttest"];
const PROGRAMS: [(&Language, &str); 3] = [(&NODE, "node|npm|npx"), (&BUN, "bun|bunx"), (&DENO, "deno")];

/// Searches the scripts in `ENTRY_POINTS`, and those that they call.
pub fn runtimes(tree: &Tree, manifest: &str) -> Vec<&'static Language> {
    let lines = with_those_called(&tree.data(manifest), &ENTRY_POINTS);
    let is_called = |programs: &str| {
        let call = regex(&format!(r"(^|[;&|(])\s*(cross-env\s+)?(\w+=\S*\s+)*({programs})\s"));
        lines.iter().any(|line| call.is_match(line))
    };
    PROGRAMS.into_iter().filter(|(_, programs)| is_called(programs)).map(|(language, _)| language).collect()
}

/// The lines of these scripts in a package.json, and of every script that they name, directly or through another.
pub fn with_those_called(manifest: &serde_json::Value, names: &[&str]) -> Vec<String> {
    let mut scripts = manifest["scripts"].as_object().cloned().unwrap_or_default();
    let (mut names, mut lines): (Vec<String>, _) = (names.iter().map(|&name| name.into()).collect(), Vec::new());
    while let Some(name) = names.pop() {
        let Some(serde_json::Value::String(line)) = scripts.remove(&name) else { continue };
        let words = line.split([' ', ';', '&', '|', '(', ')', '"', '\'']);
        // `concurrently` takes `npm:NAME`, and it and `npm-run-all` take `NAME:*`.
        for word in words.map(|word| word.trim_start_matches("npm:")) {
            let matches = |name: &&String| {
                word.strip_suffix('*').is_some_and(|start| start.ends_with(':') && name.starts_with(start))
            };
            names.extend(scripts.keys().filter(matches).cloned().chain([word.into()]));
        }
        lines.push(line);
    }
    lines
}
