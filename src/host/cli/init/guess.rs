//! What a project's own files say about the tools it needs.

use std::collections::BTreeSet;
use std::path::Path;

use regex_lite::Regex;

use crate::common::model::settings::MAX_PORTS;
use crate::host::state::text;

pub fn is_python_project(root: &Path) -> bool {
    let has_file = ["pyproject.toml", "requirements.txt", "setup.py", ".python-version"]
        .iter()
        .any(|name| root.join(name).exists());
    has_file || tool_version(root, &["python"]).is_some()
}

/// The image for the version of Node, or else of Python, that the project asks for.
pub fn pinned_image(root: &Path) -> Option<String> {
    let read = |name: &str| text::read(&root.join(name)).ok();
    let first_line = |name: &str| lines(&read(name)?).next().map(String::from);
    let manifest: serde_json::Value =
        read("package.json").and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let in_manifest = |key: &str| manifest[key]["node"].as_str().map(String::from);
    let node = [
        first_line(".nvmrc"),
        first_line(".node-version"),
        tool_version(root, &["nodejs", "node"]),
        in_manifest("volta"),
        in_manifest("engines"),
    ];

    let project: Option<toml::Value> = read("pyproject.toml").and_then(|text| toml::from_str(&text).ok());
    let in_project = |keys: &[&str]| {
        keys.iter().try_fold(project.as_ref()?, |value, key| value.get(key))?.as_str().map(String::from)
    };
    let python = [
        first_line(".python-version"),
        tool_version(root, &["python"]),
        in_project(&["project", "requires-python"]),
        in_project(&["tool", "poetry", "dependencies", "python"]),
    ];
    let node = node.iter().flatten().find_map(|wanted| node_tag(wanted)).map(|tag| format!("node:{tag}"));
    node.or_else(|| {
        python.iter().flatten().find_map(|wanted| numeric_tag(wanted, 2)).map(|tag| format!("python:{tag}"))
    })
}

/// Whether commands in the container are likely to call it.
pub fn uses_sudo(root: &Path) -> bool {
    let files =
        ["package.json", "Makefile", "justfile", "Dockerfile", "Dockerfile.dev", "dev.Dockerfile", "Containerfile"];
    let of_devcontainer = [".devcontainer/devcontainer.json", ".devcontainer/Dockerfile", ".devcontainer.json"];
    let texts = files.iter().chain(&of_devcontainer).filter_map(|name| text::read(&root.join(name)).ok());
    texts
        .into_iter()
        .any(|text| lines(&text).flat_map(|line| line.split(|c: char| !c.is_alphanumeric())).any(|word| word == "sudo"))
}

/// The ports that the project's compose file publishes, and those of the localhost URLs of its databases.
pub fn service_ports(root: &Path) -> Vec<u16> {
    let published = r#"(?m)^\s*(?:-|ports:\s*\[)\s*["']?(?:127\.0\.0\.1:)?(\d+):\d+"#;
    let in_url = r"(?:postgres\w*|mysql|rediss?|mongodb|amqp)://\S*?(?:localhost|127\.0\.0\.1):(\d+)";
    let mut ports = BTreeSet::new();
    for (pattern, names) in [
        (published, ["compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml"]),
        (in_url, [".env", ".env.local", ".env.development", ".env.example"]),
    ] {
        let pattern = Regex::new(pattern).expect("it is a constant");
        for text in names.iter().filter_map(|name| text::read(&root.join(name)).ok()) {
            ports.extend(pattern.captures_iter(&text).filter_map(|found| found[1].parse::<u16>().ok()));
        }
    }
    ports.into_iter().filter(|&port| port != 0).take(MAX_PORTS).collect()
}

fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter_map(|line| line.split('#').next()).map(str::trim).filter(|line| !line.is_empty())
}

fn tool_version(root: &Path, names: &[&str]) -> Option<String> {
    let text = text::read(&root.join(".tool-versions")).ok()?;
    lines(&text)
        .map(str::split_whitespace)
        .find_map(|mut words| words.next().filter(|name| names.contains(name)).and(words.next()))
        .map(String::from)
}

fn node_tag(wanted: &str) -> Option<String> {
    match wanted.to_lowercase().as_str() {
        "lts/*" | "lts" => Some("lts".into()),
        "node" | "stable" | "latest" => Some("latest".into()),
        other => match other.strip_prefix("lts/") {
            Some(name) => name.chars().all(|c| c.is_ascii_lowercase()).then(|| name.into()),
            None => numeric_tag(other, 1),
        },
    }
}

/// An exact version as it is. Of a range, the release line of its lower bound, which has `parts` numbers.
fn numeric_tag(wanted: &str, parts: usize) -> Option<String> {
    let lower = wanted.split(',').find(|bound| !bound.trim_start().starts_with(['<', '!']))?.trim();
    let start = lower.find(|c: char| c.is_ascii_digit())?;
    let version = lower[start..].split(|c: char| !c.is_ascii_digit() && c != '.').next()?.trim_end_matches('.');
    let is_exact = lower[..start].chars().all(|c| "v= ".contains(c));
    Some(version.split('.').take(if is_exact { 3 } else { parts }).collect::<Vec<&str>>().join("."))
}

#[cfg(test)]
mod tests {
    #[test]
    fn version_files_name_the_image() {
        for (file, text, image) in [
            (".nvmrc", "\u{feff}v20.11.0\r\n", Some("node:20.11.0")),
            (".nvmrc", "# ours\nlts/Iron", Some("node:iron")),
            (".nvmrc", "lts/*", Some("node:lts")),
            (".nvmrc", "system", None),
            (".node-version", "22", Some("node:22")),
            (".tool-versions", "ruby 3.3.0\nnodejs 18.19.1 # old\n", Some("node:18.19.1")),
            (".tool-versions", "python 3.12.1\n", Some("python:3.12.1")),
            ("package.json", r#"{"engines": {"node": ">=20.9 <23"}}"#, Some("node:20")),
            ("package.json", r#"{"engines": {"node": "22.x"}}"#, Some("node:22")),
            ("package.json", "{}", None),
            ("pyproject.toml", "[project]\nrequires-python = \"<4, >=3.11.2\"", Some("python:3.11")),
            ("pyproject.toml", "[tool.poetry.dependencies]\npython = \"^3.12\"", Some("python:3.12")),
        ] {
            let root = tempfile::tempdir().unwrap();
            std::fs::write(root.path().join(file), text).unwrap();
            assert_eq!(super::pinned_image(root.path()).as_deref(), image, "{file}: {text}");
        }
    }
}
