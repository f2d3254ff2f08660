//! The table of languages: how to recognize each, where a project writes its version, and how to get it into a
//! container.

use super::tree::{Tree, join, regex};
use super::versions::{Dialect, Range, Version};

#[derive(Debug)]
pub struct Language {
    pub name: &'static str,
    /// A folder with one of these files is a package in this language.
    pub manifests: &'static [&'static str],
    /// A pattern for the files that list a package's dependencies.
    pub dependency_files: &'static str,
    /// The language's program, and the argument that makes it print its version.
    pub program: [&'static str; 2],
    /// The commands to route, in addition to the built-in rules.
    pub commands: &'static [&'static str],
    /// Commands that are routed only if the project has a dependency of that name.
    pub optional_commands: &'static [&'static str],
    /// Where to look for the version. The first source that has one is used.
    pub version_sources: &'static [VersionSource],
    pub image: &'static str,
    pub tags: Tags,
    /// A pattern for the words in a Dockerfile that show that its image has this language.
    pub in_dockerfile: &'static str,
    /// The shell command, run as root, that adds this language to the official image of an earlier one in `LANGUAGES`.
    /// `{tag}` stands for the version.
    pub install: &'static str,
    pub install_env: &'static [(&'static str, &'static str)],
    /// The folder in which a package keeps binaries, which run on only one platform.
    pub built: Option<&'static str>,
}

/// How to choose an image's tag for a range of versions.
#[derive(Debug)]
pub struct Tags {
    pub default: &'static str,
    /// How many numbers name a release line.
    pub numbers: usize,
    /// A lower bound older than this only says what the project's users may have. It is too old for the project's
    /// development tools.
    pub oldest: [u32; 3],
    /// The release lines to try when the lower bound is older than `oldest`.
    pub usual: &'static [&'static str],
}

#[derive(Debug)]
pub enum VersionSource {
    /// A file that holds just the version.
    File(&'static str),
    /// The language's names in the files of asdf and mise.
    Tool(&'static [&'static str]),
    /// A file, and the JSON pointer of a version in it.
    Pin(&'static str, &'static str),
    /// A file, and the JSON pointer of a range in it.
    Range(&'static str, &'static str),
    /// A file, a pattern that captures some text in it, and the range that this means, where `{}` stands for the
    /// captured text. With no range, the text is a pinned version.
    Text(&'static str, &'static str, &'static str),
}

/// The version that a project asks for.
#[derive(Debug, Clone)]
pub struct Wanted {
    pub file: String,
    pub version: Constraint,
}

#[derive(Debug, Clone)]
pub enum Constraint {
    /// One version, as an image's tag.
    Pinned(String),
    /// A range, and its text as the project wrote it.
    Within(Range, String),
}

/// The first of these that a project uses gives the image. So the languages that are hardest to add to another image
/// come first.
pub static LANGUAGES: [&Language; 7] = [&RUBY, &PYTHON, &GO, &RUST, &NODE, &BUN, &DENO];

pub static RUBY: Language = Language {
    name: "Ruby",
    manifests: &["Gemfile", "gems.rb"],
    dependency_files: r"Gemfile|gems\.rb|[^/]+\.gemspec",
    program: ["ruby", "--version"],
    commands: &["ruby", "gem", "bundle", "rake", "irb"],
    optional_commands: &["rails", "rspec"],
    version_sources: &[
        VersionSource::File(".ruby-version"),
        VersionSource::Tool(&["ruby"]),
        VersionSource::Text("Gemfile", r#"(?m)^ruby[ (]+((?:["'][^"'\n]+["'],? *)+)"#, "{}"),
    ],
    image: "ruby",
    tags: Tags { default: "3", numbers: 2, oldest: [3, 2, 0], usual: &["3.4", "3.3", "3.2"] },
    in_dockerfile: r"ruby\w*|rbenv|rvm|bundle",
    install: "",
    install_env: &[],
    built: None,
};

pub static PYTHON: Language = Language {
    name: "Python",
    manifests: &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile", "manage.py", "requirements-dev.txt"],
    dependency_files: r"pyproject\.toml|Pipfile|setup\.(py|cfg)|tox\.ini|[\w-]*requirements[\w./-]*\.(txt|in)",
    program: ["python3", "--version"],
    commands: &["python", "python3", "pip", "pip3"],
    optional_commands: &["pytest", "tox", "nox", "mypy", "uvicorn", "flask", "fastapi", "alembic", "celery"],
    version_sources: &[
        VersionSource::File(".python-version"),
        VersionSource::Tool(&["python"]),
        VersionSource::Range("pyproject.toml", "/project/requires-python"),
        VersionSource::Range("pyproject.toml", "/tool/poetry/dependencies/python"),
        VersionSource::Range("Pipfile", "/requires/python_version"),
        VersionSource::Text("setup.py", r#"python_requires\s*=\s*["']([^"']+)"#, "{}"),
        VersionSource::Text("setup.cfg", r"python_requires\s*=\s*(.+)", "{}"),
        VersionSource::Text("runtime.txt", r"python-(\d+\.\d+)", "{}"),
    ],
    image: "python",
    tags: Tags { default: "3", numbers: 2, oldest: [3, 10, 0], usual: &["3.12", "3.11", "3.10", "3.9"] },
    in_dockerfile: r"python\w*|pip3?|uv|\w*conda\w*|\w*mamba\w*",
    install: "apt-get update && apt-get install -y python3-dev python3-pip python3-venv python-is-python3",
    install_env: &[],
    built: Some(".venv"),
};

pub static GO: Language = Language {
    name: "Go",
    manifests: &["go.mod", "go.work"],
    dependency_files: r"go\.mod",
    program: ["go", "version"],
    commands: &["go", "gofmt"],
    optional_commands: &[],
    version_sources: &[
        VersionSource::File(".go-version"),
        VersionSource::Tool(&["golang", "go"]),
        VersionSource::Text("go.work", r"(?m)^go +([\d.]+)", ">={}"),
        VersionSource::Text("go.mod", r"(?m)^toolchain +go([\d.]+)", ">={}"),
        VersionSource::Text("go.mod", r"(?m)^go +([\d.]+)", ">={}"),
    ],
    image: "golang",
    tags: Tags { default: "1", numbers: 2, oldest: [1, 21, 0], usual: &["1"] },
    in_dockerfile: r"golang\w*|go",
    // Install the newest Go, which builds everything that an older one does.
    install: "curl -fsSL \"https://go.dev/dl/$(curl -fsSL 'https://go.dev/VERSION?m=text' | head -n 1)\
              .linux-$(dpkg --print-architecture).tar.gz\" | tar -xzC /usr/local \
              && ln -sf /usr/local/go/bin/* /usr/local/bin",
    install_env: &[],
    built: None,
};

pub static RUST: Language = Language {
    name: "Rust",
    manifests: &["Cargo.toml"],
    dependency_files: r"Cargo\.toml",
    program: ["cargo", "--version"],
    commands: &["cargo", "rustc", "rustup"],
    optional_commands: &[],
    version_sources: &[
        VersionSource::Pin("rust-toolchain.toml", "/toolchain/channel"),
        VersionSource::Text("rust-toolchain", r#"(?m)^channel *= *["']([\d.]+)["']"#, ""),
        VersionSource::File("rust-toolchain"),
        VersionSource::Tool(&["rust"]),
        VersionSource::Text("Cargo.toml", r#"(?m)^rust-version *= *"([\d.]+)""#, ">={}"),
        VersionSource::Text("Cargo.toml", r#"(?m)^edition *= *"(2024)""#, ">=1.85"),
    ],
    image: "rust",
    // `rust-version` always says only what the project's users may have, so every version counts as too old.
    tags: Tags { default: "1", numbers: 2, oldest: [2, 0, 0], usual: &["1"] },
    in_dockerfile: r"rust\w*|cargo",
    // Install to the same places as the official image, so that any user can add a toolchain and fill the cache.
    install: "curl -fsSL https://sh.rustup.rs | RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo \
              sh -s -- -y --no-modify-path && chmod -R a+w /usr/local/rustup /usr/local/cargo \
              && ln -sf /usr/local/cargo/bin/* /usr/local/bin",
    install_env: &[("RUSTUP_HOME", "/usr/local/rustup"), ("CARGO_HOME", "/usr/local/cargo")],
    built: Some("target"),
};

pub static NODE: Language = Language {
    name: "Node",
    manifests: &["package.json"],
    dependency_files: r"package\.json",
    program: ["node", "--version"],
    commands: &[],
    optional_commands: &[],
    version_sources: &[
        VersionSource::File(".nvmrc"),
        VersionSource::File(".node-version"),
        VersionSource::Tool(&["nodejs", "node"]),
        VersionSource::Pin("package.json", "/volta/node"),
        VersionSource::Range("package.json", "/engines/node"),
    ],
    image: "node",
    tags: Tags { default: "lts", numbers: 1, oldest: [20, 0, 0], usual: &["24", "22", "20", "18"] },
    in_dockerfile: r"node|nodejs|nodesource|npm|nvm|playwright|cypress",
    install: "curl -fsSL https://raw.githubusercontent.com/tj/n/v10.1.0/bin/n \
              | N_PREFIX=/usr/local bash -s install {tag} && node --version",
    install_env: &[],
    built: Some("node_modules"),
};

pub static BUN: Language = Language {
    name: "Bun",
    manifests: &["bun.lock", "bun.lockb", "bunfig.toml"],
    dependency_files: r"package\.json",
    program: ["bun", "--version"],
    commands: &["bun", "bunx"],
    optional_commands: &[],
    version_sources: &[
        VersionSource::File(".bun-version"),
        VersionSource::Tool(&["bun"]),
        VersionSource::Text("package.json", r#""packageManager"\s*:\s*"bun@([\d.]+)"#, "{}"),
        VersionSource::Range("package.json", "/engines/bun"),
    ],
    image: "oven/bun",
    tags: Tags { default: "1", numbers: 2, oldest: [2, 0, 0], usual: &["1"] },
    in_dockerfile: r"bun",
    install: "npm install -g --prefix /usr/local bun@{tag}",
    install_env: &[],
    built: Some("node_modules"),
};

pub static DENO: Language = Language {
    name: "Deno",
    manifests: &["deno.json", "deno.jsonc", "deno.lock"],
    dependency_files: r"deno\.jsonc?|package\.json",
    program: ["deno", "--version"],
    commands: &["deno"],
    optional_commands: &[],
    version_sources: &[VersionSource::File(".dvmrc"), VersionSource::Tool(&["deno"])],
    image: "denoland/deno",
    tags: Tags { default: "latest", numbers: 3, oldest: [0; 3], usual: &[] },
    in_dockerfile: r"deno",
    install: "npm install -g --prefix /usr/local deno",
    install_env: &[],
    built: Some("node_modules"),
};

impl PartialEq for Language {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Language {
    /// The language whose official image this is, from any registry.
    pub fn of_image(image: &str) -> Option<&'static Self> {
        let name = |image: &'_ str| Some(image.rsplit('/').next()?.split([':', '@']).next()?.to_string());
        LANGUAGES.into_iter().find(|language| name(language.image) == name(image))
    }

    pub fn wanted(&self, tree: &Tree, folder: &str) -> Option<Wanted> {
        self.version_sources.iter().find_map(|source| self.read(source, tree, folder))
    }

    fn read(&self, source: &VersionSource, tree: &Tree, folder: &str) -> Option<Wanted> {
        let at = |name: &str| join(folder, name);
        let pinned = |name: &str, text: Option<String>| {
            Some(Wanted { file: at(name), version: Constraint::Pinned(self.pinned_tag(&text?)?) })
        };
        let dialect = if [&NODE, &BUN, &DENO].contains(&self) { Dialect::Npm } else { Dialect::ZeroPadded };
        let within = |name: &str, text: String| {
            Some(Wanted { file: at(name), version: Constraint::Within(Range::parse(&text, dialect)?, text) })
        };
        match *source {
            VersionSource::File(name) => pinned(name, tree.code(&at(name)).split_whitespace().next().map(String::from)),
            VersionSource::Tool(tools) => tools.iter().find_map(|tool| {
                let in_mise = |name| pinned(name, tree.string(&at(name), &format!("/tools/{tool}")));
                pinned(".tool-versions", tree.capture(&at(".tool-versions"), &format!(r"(?m)^{tool}[ \t]+(\S+)")))
                    .or_else(|| ["mise.toml", ".mise.toml"].into_iter().find_map(in_mise))
            }),
            VersionSource::Pin(name, pointer) => pinned(name, tree.string(&at(name), pointer)),
            VersionSource::Range(name, pointer) => within(name, tree.string(&at(name), pointer)?),
            VersionSource::Text(name, pattern, "") => pinned(name, tree.capture(&at(name), pattern)),
            VersionSource::Text(name, pattern, range) => {
                within(name, range.replace("{}", &tree.capture(&at(name), pattern)?.replace(['"', '\''], "")))
            }
        }
    }

    /// The image's tag for a pinned version. A tag has only letters, digits and dots, so it is safe in a shell command.
    fn pinned_tag(&self, written: &str) -> Option<String> {
        let written = written.trim().to_lowercase();
        match (*self == NODE, written.as_str()) {
            (true, "lts/*" | "lts") => Some("lts".into()),
            (true, "node" | "stable" | "latest") => Some("latest".into()),
            (true, name) if regex("^lts/[a-z]+$").is_match(name) => Some(name["lts/".len()..].into()),
            (_, version) if regex(r"^(v|ruby-|c?python[-@]|go)?\d+(\.|$)").is_match(version) => {
                // Deno's images have no tag for a release line.
                Version::find(version).filter(|found| *self != DENO || found.is_whole()).map(|found| found.to_string())
            }
            _ => None,
        }
    }

    /// The image's tag for the version that a project asks for. `hint` is a release line that the project is known to
    /// run on.
    pub fn tag(&self, wanted: Option<&Wanted>, hint: Option<&Version>) -> String {
        let range = match wanted.map(|wanted| &wanted.version) {
            Some(Constraint::Pinned(tag)) => return tag.clone(),
            Some(Constraint::Within(range, _)) => range,
            None => return hint.map_or(self.tags.default.into(), Version::to_string),
        };
        let lowest = range.lowest(self.tags.numbers);
        if lowest.is_whole() {
            return lowest.to_string();
        }
        let recent = Some(lowest.clone()).filter(|lowest| lowest.start() >= self.tags.oldest);
        let usual = self.tags.usual.iter().filter_map(|line| Version::find(line));
        hint.cloned()
            .into_iter()
            .chain(recent)
            .chain(usual)
            .find(|line| range.admits(line))
            .or_else(|| range.highest_if_open_below(self.tags.numbers))
            .unwrap_or(lowest)
            .to_string()
    }
}

impl Wanted {
    /// A phrase such as ".nvmrc asks for Node 22".
    pub fn describe(&self, language: &Language) -> String {
        let (Constraint::Pinned(text) | Constraint::Within(_, text)) = &self.version;
        format!("{} asks for {} {:.60}", self.file, language.name, text.trim())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_files_name_the_image() {
        for (file, text, image) in [
            (".nvmrc", "\u{feff}v20.11.0\r\n", Some("node:20.11.0")),
            (".nvmrc", "# ours\nlts/Iron", Some("node:iron")),
            (".nvmrc", "lts/*", Some("node:lts")),
            (".nvmrc", "system", None),
            (".nvmrc", "lts/x;reboot", None),
            (".node-version", "22", Some("node:22")),
            (".tool-versions", "java 21\nnodejs 18.19.1 # old\n", Some("node:18.19.1")),
            (".tool-versions", "python 3.12.1\n", Some("python:3.12.1")),
            ("mise.toml", "[tools]\ngo = '1.23'", Some("golang:1.23")),
            ("package.json", r#"{"engines": {"node": ">=20.9 <23"}}"#, Some("node:20")),
            ("package.json", r#"{"engines": {"node": ">20 <23"}}"#, Some("node:21")),
            ("pyproject.toml", "[project]\nrequires-python = \">3.11\"", Some("python:3.11")),
            ("package.json", r#"{"engines": {"node": "22.x"}}"#, Some("node:22")),
            ("package.json", r#"{"engines": {"node": ">= 0.10"}}"#, Some("node:24")),
            ("package.json", r#"{"engines": {"node": "^16"}}"#, Some("node:16")),
            ("package.json", r#"{"engines": {"node": "<=16"}}"#, Some("node:16")),
            ("pyproject.toml", "[project]\nrequires-python = \"<3.9\"", Some("python:3.8")),
            ("package.json", r#"{"engines": {"node": "18.17.1"}}"#, Some("node:18.17.1")),
            ("package.json", r#"{"packageManager": "bun@1.2.4"}"#, Some("oven/bun:1.2.4")),
            ("package.json", "{}", None),
            ("pyproject.toml", "[project]\nrequires-python = \"<4, >=3.11.2\"", Some("python:3.11")),
            ("pyproject.toml", "[project]\nrequires-python = \">=3.7,<3.12\"", Some("python:3.11")),
            ("pyproject.toml", "[tool.poetry.dependencies]\npython = \"^3.12\"", Some("python:3.12")),
            (".python-version", "my-env-3", None),
            (".ruby-version", "ruby-3.3.5", Some("ruby:3.3.5")),
            ("Gemfile", "ruby '>= 3.2.0', '< 3.5.0'", Some("ruby:3.2")),
            ("go.mod", "go 1.22.0\ntoolchain go1.23.4", Some("golang:1.23")),
            ("go.mod", "go 1.13", Some("golang:1")),
            ("rust-toolchain.toml", "[toolchain]\nchannel = '1.82'", Some("rust:1.82")),
            ("rust-toolchain", "[toolchain]\nchannel = \"1.81\"", Some("rust:1.81")),
            ("rust-toolchain", "1.80", Some("rust:1.80")),
            ("rust-toolchain", "nightly-2025-01-01", None),
            ("Cargo.toml", "rust-version = \"1.70\"", Some("rust:1")),
            (".dvmrc", "2.1.4", Some("denoland/deno:2.1.4")),
        ] {
            let root = tempfile::tempdir().unwrap();
            std::fs::write(root.path().join(file), text).unwrap();
            let found = LANGUAGES.iter().find_map(|language| {
                let wanted = language.wanted(&Tree::unlisted(root.path()), "")?;
                Some(format!("{}:{}", language.image, language.tag(Some(&wanted), None)))
            });
            assert_eq!(found.as_deref(), image, "{file}: {text}");
        }
    }
}
