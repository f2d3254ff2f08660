//! Finds out whether a project's own commands use docker. A Dockerfile alone does not count.

use super::tree::{Tree, regex};

pub const COMPOSE_FILES: &str = concat!(
    r"((\.?docker|compose|dev|develop|development|local|infra|ops|deploy|scripts|tests?|e2e|backend|server|api)/",
    r"((dev|development|local|tests?|integration|docker|compose)/)?|(apps|packages|services)/[^/]+/)?",
    r"(docker-)?compose([.-][\w.-]+)?\.ya?ml",
);
pub const SCRIPTS: &str = concat!(
    r"(.*/)?(package\.json|deno\.jsonc?|pyproject\.toml|tox\.ini|(gnu)?makefile|justfile|taskfile\.ya?ml|rakefile)",
    r"|procfile\.dev|[^/]+\.(sh|mk)|(scripts?|bin|hack)/[^/.]+(\.sh)?",
);
pub const NOT_THE_PROJECTS: &str = r"(?i)(^|/)(docs?|website|examples?|samples?|demos?|templates?|fixtures|contrib)/";
const CALL: &str = concat!(
    r#"(^|[\s"'(;&|@=])(docker-compose\s|(docker|\$[({]DOCKER[)}])[ \t]+"#,
    r"(compose|run|exec|build|buildx|start|stop|kill|ps|logs|inspect|cp|pull|push|rm|volume|network)\b)",
);
const PYTHON_CLIENT: &str = concat!(
    r#"(^|["'])(testcontainers|docker|aiodocker|pytest-docker|python-on-whales)"#,
    r#"(\[|\s*[<>=~]|$|["']\s*[,\]])"#,
);
const CLIENT: &str = "has a docker client among its dependencies";

/// The signs that a project uses docker. Each has a pattern for a file's path, a pattern for a line in that file, and
/// the words for the message.
const SIGNS: [(&str, &str, &str); 8] = [
    (COMPOSE_FILES, "", "is a compose file"),
    (SCRIPTS, CALL, "calls docker"),
    (r"(.*/)?package\.json", r#""(@testcontainers/[\w-]+|testcontainers|dockerode)"\s*:"#, CLIENT),
    (r"(.*/)?(pyproject\.toml|pipfile|[\w-]*requirements[\w./-]*\.txt)", PYTHON_CLIENT, CLIENT),
    (r"(.*/)?go\.mod", r"github\.com/(testcontainers/|ory/dockertest|docker/docker|moby/moby)\S* v\S+$", CLIENT),
    (r"(.*/)?cargo\.toml", r"^(testcontainers(-modules)?|bollard)\b", CLIENT),
    (r"(.*/)?gemfile", r#"^gem\s+["'](testcontainers[\w-]*|docker-api)["']"#, CLIENT),
    (
        r"\.devcontainer(\.json|/(.*/)?devcontainer\.json)",
        r#"docker-(in|outside-of|from)-docker|"dockerComposeFile""#,
        "asks for docker",
    ),
];

/// Describes the first sign that the project uses docker.
pub fn reason(tree: &Tree) -> Option<String> {
    let docs_or_examples = regex(NOT_THE_PROJECTS);
    // Keywords and descriptions are skipped, because they often mention docker without using it.
    let prose = regex(r#"keywords\s*=\s*\[[^\]]*\]|\bdescription"?\s*[:=]\s*"[^"]*""#);
    SIGNS.into_iter().find_map(|(paths, line, says)| {
        let line = regex(&format!("(?im){line}"));
        let mut paths = tree.matching(paths).into_iter().filter(|path| !docs_or_examples.is_match(path));
        let path = paths.find(|path| line.is_match(&prose.replace_all(&tree.code(path), "")))?;
        Some(format!("{path} {says}"))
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
            ("package.json", r#"{"keywords": ["docker"], "description": "like docker run"}"#, false),
            ("package.json", r#"{"devDependencies": {"@testcontainers/postgresql": "11"}}"#, true),
            ("Makefile", "db:\r\n\t@docker run postgres\r\n", true),
            ("Makefile", "# docker run postgres\n", false),
            ("makefile", "DOCKER ?= docker\ndb:\n\t$(DOCKER) run postgres", true),
            ("Makefile", "docker: build\n\tcargo build", false),
            ("backend/pyproject.toml", "[tool.poetry.dependencies]\ndocker = \"^7\"", true),
            ("pyproject.toml", "[project]\nkeywords = [\"docker\", \"cli\"]", false),
            ("pyproject.toml", "[dependency-groups]\ndev = [\"Docker\"]", true),
            (".devcontainer/db/devcontainer.json", r#"{"dockerComposeFile": ["a.yml"]}"#, true),
            (".devcontainer/docker-compose.yml", "services:", false),
            ("packages/db/package.json", r#"{"scripts": {"up": "docker start db"}}"#, true),
            ("examples/db/package.json", r#"{"scripts": {"up": "docker start db"}}"#, false),
            ("apps/api/compose.yml", "services:", true),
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
            assert_eq!(super::reason(&super::Tree::list(root.path())).is_some(), is_used, "{file}: {text}");
        }
    }
}
