//! Whether a project's own commands use docker. A Dockerfile alone is no such use.

use std::path::Path;

use regex_lite::Regex;

use crate::host::state::{files, text};

/// What shows it: a pattern for a file's path, one for a line of that file, and how to say so.
const SIGNS: [(&str, &str, &str); 8] = [
    (
        r"^((\.?docker|dev|development|local|infra|deploy|scripts|tests?|e2e)/)?(docker-)?compose([.-][\w.-]+)?\.ya?ml$",
        "",
        "is a compose file",
    ),
    (
        r"^(package\.json|deno\.jsonc?|pyproject\.toml|(gnu)?makefile|justfile|taskfile\.ya?ml|rakefile|procfile\.dev|[^/]+\.sh|(scripts?|bin)/[^/.]+(\.sh)?)$",
        CALL,
        "calls docker",
    ),
    (r"^package\.json$", r#""(@testcontainers/[\w-]+|testcontainers|dockerode)"\s*:"#, "has a docker client"),
    (
        r"^(pyproject\.toml|pipfile|requirements[\w.-]*\.txt)$",
        r#"(^|["'])(testcontainers|docker|aiodocker|pytest-docker|python-on-whales)(\[|\s*[<>=~]|$|["'],)"#,
        "has a docker client",
    ),
    (
        r"^go\.mod$",
        r"github\.com/(testcontainers/|ory/dockertest|docker/docker|moby/moby)\S* v\S+$",
        "has a docker client",
    ),
    (r"^cargo\.toml$", r"^(testcontainers(-modules)?|bollard)\b", "has a docker client"),
    (r"^gemfile$", r#"^gem\s+["'](testcontainers[\w-]*|docker-api)["']"#, "has a docker client"),
    (
        r"^\.devcontainer(\.json|/devcontainer\.json)$",
        r#"docker-(in|outside-of|from)-docker|"dockerComposeFile""#,
        "asks for docker",
    ),
];
const CALL: &str = r#"(^|[\s"'(;&|@])docker(-compose|\s+compose|\s+(run|exec|build|buildx|start|stop|ps|pull|rm))\s"#;

/// The first sign of it.
pub fn reason(root: &Path) -> Option<String> {
    let top = files::entries(root);
    let mut paths: Vec<_> = top.iter().flat_map(|entry| files::entries(entry)).collect();
    paths.splice(0..0, top);
    SIGNS.into_iter().find_map(|(name, line, says)| {
        let [name, line] = [name, line].map(|pattern| Regex::new(&format!("(?i){pattern}")).expect("it is a constant"));
        paths.iter().find_map(|path| {
            let relative = path.strip_prefix(root).ok()?.to_str().filter(|relative| name.is_match(relative))?;
            let text = text::read(path).ok()?;
            let mut code = text.lines().map(str::trim).filter(|line| !line.starts_with('#') && !line.starts_with("//"));
            code.any(|code| line.is_match(code)).then(|| format!("{relative} {says}"))
        })
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn docker_is_used_by_compose_files_scripts_and_clients() {
        for (file, text, is_used) in [
            ("compose.yaml", "services:", true),
            ("docker/docker-compose.dev.yml", "services:", true),
            ("examples/compose.yaml", "services:", false),
            ("Dockerfile", "FROM node\nRUN echo docker run x", false),
            ("package.json", r#"{"scripts": {"db": "docker compose up -d"}}"#, true),
            ("package.json", r#"{"keywords": ["docker"], "description": "runs in docker too"}"#, false),
            ("package.json", r#"{"devDependencies": {"@testcontainers/postgresql": "11"}}"#, true),
            ("Makefile", "db:\r\n\t@docker run postgres\r\n", true),
            ("Makefile", "# docker run postgres\n", false),
            ("scripts/test.sh", "docker-compose up -d", true),
            ("requirements-dev.txt", "testcontainers[postgres]==4.8", true),
            ("pyproject.toml", "[project]\ndependencies = [\"docker>=7\"]", true),
            ("go.mod", "require github.com/ory/dockertest/v3 v3.11.0", true),
            ("go.mod", "require github.com/docker/docker v27.1.1 // indirect", false),
            ("Cargo.toml", "[dev-dependencies]\ntestcontainers = \"0.23\"", true),
            ("Gemfile", "gem 'docker-api'", true),
            (".devcontainer/devcontainer.json", r#"{"dockerComposeFile": "compose.yml"}"#, true),
            (".devcontainer.json", r#"{"features": {"ghcr.io/devcontainers/features/docker-in-docker:2": {}}}"#, true),
            (".devcontainer.json", "{\n// \"dockerComposeFile\": \"compose.yml\"\n}", false),
        ] {
            let root = tempfile::tempdir().unwrap();
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
            assert_eq!(super::reason(root.path()).is_some(), is_used, "{file}: {text}");
        }
    }
}
