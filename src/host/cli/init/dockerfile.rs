//! Reads a Dockerfile far enough to tell whether one can develop in its image.

use std::collections::BTreeMap;

use super::languages::{Language, NODE};
use super::needs::Need;
use super::tree::{Tree, join, regex, split};
use super::versions::Version;

const FOR_DEVELOPMENT: &str =
    r"(\.?docker/)?((docker|container)file[._-](dev|development|local)|(dev|development|local)[./]dockerfile)";
/// Images that are known to bring no language.
const BARE: &str = "scratch|alpine|busybox|debian|ubuntu|fedora|centos|rockylinux|almalinux|amazonlinux|archlinux\
                    |buildpack-deps|nginx.*|caddy|httpd|php|openjdk|eclipse-temurin|postgres|mysql|redis\
                    |ubi.*|.*distroless.*|.*wolfi.*|static";
const PRODUCTION: &str = concat!(
    r#"(?i)\b\w+_ENV[= ]+["']?production|BUNDLE_(WITHOUT|DEPLOYMENT)"#,
    r"|--(omit[= ]dev|production|prod|only[= ](main|prod\w*)|no-dev|without[= ]dev\w*)($|\s)",
);
/// What a container for development starts: a shell, nothing much, a watcher or the tests.
const DEVELOPMENT: &str = concat!(
    r"(?i)^(\S*/)?(\w{0,2}sh( -l)?|node|python3?|irb)$",
    r"|\b(sleep|tail|dev|watch|reload|debug|nodemon|air|runserver|test|pytest|rspec)\b",
);
const MAX_STAGES: usize = 64;

#[derive(Debug, Clone)]
pub struct Dockerfile {
    pub path: String,
    /// Its name says so.
    pub is_for_development: bool,
    /// Something that it copies lies beside it, and not at the top.
    has_other_context: bool,
    /// A build argument without which a `FROM` names no image.
    missing_argument: Option<String>,
    stages: Vec<Stage>,
}

/// With all that it has from the stage that it is built on.
#[derive(Debug, Clone, Default)]
struct Stage {
    name: String,
    image: String,
    platform: Option<String>,
    /// Keyword and arguments.
    instructions: Vec<(String, String)>,
}

/// The likeliest first.
pub fn find(tree: &Tree) -> Vec<Dockerfile> {
    let read = |path: &str, is_for_development: bool| {
        let file = Dockerfile::parse(path, &tree.code(path));
        let copied = file.stages.iter().flat_map(|stage| stage.arguments(&["COPY", "ADD"]));
        let mut sources = copied.flat_map(|arguments| arguments.split_whitespace().rev().skip(1));
        let has_other_context = sources.any(|source| !tree.has(source) && tree.has(&join(split(path).0, source)));
        Dockerfile { is_for_development, has_other_context, ..file.clone() }
    };
    let mut others = tree.matching("(docker|container)file");
    others.sort_by_key(|path| !path.eq_ignore_ascii_case("dockerfile"));
    let for_development = tree.matching(FOR_DEVELOPMENT).into_iter().map(|path| read(path, true));
    for_development.chain(others.into_iter().map(|path| read(path, false))).collect()
}

/// Those in a folder, which are for a release and only tell versions.
pub fn find_for_release(tree: &Tree) -> Vec<Dockerfile> {
    let paths = tree.matching(r"\.?docker/(docker|container)file");
    paths.into_iter().map(|path| Dockerfile::parse(path, &tree.code(path))).collect()
}

impl Dockerfile {
    /// From lines that are trimmed and have no comments.
    fn parse(path: &str, code: &str) -> Self {
        let (mut stages, mut variables) = (Vec::<Stage>::new(), BTreeMap::<String, String>::new());
        let variable = regex(r"\$\{(\w+)(?::-([^}]*))?\}|\$(\w+)");
        let code = code.replace("\\\n", " ");
        let mut lines = code.lines();
        let (mut missing_argument, incomplete) = (None, regex(r"(?i)^(--\S+\s+)*(as\s|/|$)|[:@](-|\s|$)"));
        let heredoc = regex(r#"<<-?["']?([A-Za-z_]\w*)"#);
        while let Some(line) = lines.next() {
            let (keyword, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
            let (keyword, mut rest) = (keyword.to_uppercase(), rest.trim().to_string());
            if let Some(end) = heredoc.captures(line) {
                rest.extend(lines.by_ref().take_while(|line| *line != &end[1]).map(|line| format!(" {line}")));
            }
            match (keyword.as_str(), stages.last_mut()) {
                ("FROM", _) => {
                    let mut unset = None;
                    let rest = variable.replace_all(&rest, |found: &regex_lite::Captures<'_>| {
                        let name = found.get(1).or(found.get(3)).map_or("", |name| name.as_str());
                        let default = found.get(2).map_or("", |default| default.as_str());
                        let value = variables.get(name).map_or(default, String::as_str);
                        // The builder sets these itself.
                        if value.is_empty() && !regex("^(BUILD|TARGET)(PLATFORM|OS|ARCH|VARIANT)$").is_match(name) {
                            unset = Some(name.to_string());
                        }
                        value.to_string()
                    });
                    missing_argument = missing_argument.or(unset.filter(|_| incomplete.is_match(rest.trim())));
                    stages.push(Stage::from(&rest.to_lowercase(), &stages));
                }
                (_, Some(stage)) => stage.instructions.push((keyword, rest)),
                (_, None) => variables.extend(
                    rest.split_once('=').map(|(name, value)| (name.into(), value.trim_matches(['"', '\'']).into())),
                ),
            }
            if stages.len() > MAX_STAGES {
                break;
            }
        }
        Self { path: path.into(), is_for_development: false, has_other_context: false, missing_argument, stages }
    }

    /// Why the project's commands should not run in its image.
    pub fn objection(&self, needs: &[Need]) -> Option<String> {
        let Some(last) = self.stages.last() else { return Some("it has no FROM".into()) };
        if let Some(name) = &self.missing_argument {
            return Some(format!("its FROM needs the build argument {name:.80}, which has no default"));
        }
        // One that is made for development may well leave a web folder to another container.
        let is_required = |need: &&Need| !self.is_for_development || need.is_at_top();
        let lacking = |need: &&Need| self.has(need.language) == Some(false);
        let lacks_all = needs.iter().all(|need| lacking(&need));
        if let Some(need) = needs.iter().filter(|need| lacks_all || is_required(need)).find(lacking) {
            return Some(format!("its last stage, from {:.80}, lacks {}", last.image, need.language.name));
        }
        if self.has_other_context {
            return Some("it is built from its own folder".into());
        }
        if last
            .arguments(&["ENV"])
            .any(|set| regex(r"\bPATH[= ]\S*/root/\.(cargo|local|nvm|bun|pyenv|rbenv)").is_match(set))
        {
            return Some("its tools are in /root, which your user cannot enter".into());
        }
        if self.is_for_development || ["dev", "development"].contains(&last.name.as_str()) {
            return None;
        }
        let is_built_stage = |name: &str| {
            let numbered = name.parse().ok().and_then(|index: usize| self.stages.get(index));
            let stage = numbered.or_else(|| self.stages.iter().find(|stage| stage.name.eq_ignore_ascii_case(name)));
            stage.is_some_and(|stage| stage.arguments(&["COPY", "ADD"]).next().is_some())
        };
        let from = regex(r"--from=(\S+)");
        let command = last.command();
        if regex(DEVELOPMENT).is_match(&command) && !self.mentions(PRODUCTION) {
            None
        } else if last
            .arguments(&["COPY"])
            .filter_map(|copy| from.captures(copy))
            .any(|found| is_built_stage(&found[1]))
        {
            Some("its last stage only holds what an earlier one built".into())
        } else if self.mentions(PRODUCTION) {
            Some("it is set up for production".into())
        } else {
            (!command.is_empty()).then(|| format!("it only runs the app (`{command:.60}`)"))
        }
    }

    /// Whether its image has the language. None if that is up to an image that is not known.
    pub fn has(&self, language: &Language) -> Option<bool> {
        let image = &self.stages.last()?.image;
        let words = format!(r"(?i)\b({})\b", language.in_dockerfile);
        let is_distroless = image.contains("distroless");
        if !is_distroless && (regex(&words).is_match(image) || self.mentions(&words)) {
            return Some(true);
        }
        let name = image.split([':', '@']).next().unwrap_or_default();
        let is_bare = regex(&format!("(^|/)({BARE})$")).is_match(name);
        (is_bare || Language::of_image(image).is_some()).then_some(false)
    }

    /// Whether the last stage runs, or takes from another image, something that fits the pattern.
    pub fn mentions(&self, pattern: &str) -> bool {
        let pattern = regex(pattern);
        self.stages.last().is_some_and(|last| {
            let images = last.arguments(&["COPY"]).filter(|copy| copy.contains("--from=") && copy.contains("/bin"));
            last.arguments(&["RUN", "ENV"]).chain(images).any(|arguments| pattern.is_match(arguments))
        })
    }

    pub fn is_from_official_image(&self, language: &Language) -> bool {
        self.stages.last().and_then(|last| Language::of_image(&last.image)) == Some(language)
    }

    /// The one that its last stage insists on.
    pub fn platform(&self) -> Option<&str> {
        self.stages.last()?.platform.as_deref().filter(|name| regex(r"^linux/\w+(/v\d)?$").is_match(name))
    }

    /// The version of the language that any stage is built on, or installs.
    pub fn version(&self, language: &Language) -> Option<Version> {
        let from_nodesource = if *language == NODE { r"|nodesource\.com/setup_" } else { "" };
        let installed =
            regex(&format!(r#"(?i)(?:\b{}_(?:VERSION|MAJOR)[= ]["']?v?{from_nodesource})(\d[\d.]*)"#, language.name));
        let mut lines = self.stages.iter().flat_map(|stage| stage.arguments(&["ARG", "ENV", "RUN"]));
        let stages = self.stages.iter().filter(|stage| Language::of_image(&stage.image) == Some(language));
        let mut tags = stages.filter_map(|stage| stage.image.split('@').next()?.rsplit_once(':'));
        tags.find_map(|(_, tag)| Version::find(tag).filter(|_| tag.starts_with(|c: char| c.is_ascii_digit())))
            .or_else(|| lines.find_map(|line| Version::find(&installed.captures(line)?[1])))
    }
}

impl Stage {
    fn from(arguments: &str, earlier: &[Self]) -> Self {
        let (flags, words): (Vec<&str>, Vec<&str>) =
            arguments.split_whitespace().partition(|word| word.starts_with("--"));
        let image = words.first().copied().unwrap_or_default();
        let base = earlier.iter().find(|stage| !image.is_empty() && stage.name == image).cloned();
        let base = base.unwrap_or(Self { image: image.into(), ..Self::default() });
        let platform = flags.iter().find_map(|flag| flag.strip_prefix("--platform=")).map(String::from);
        Self { name: words.get(2).copied().unwrap_or_default().into(), platform: platform.or(base.platform), ..base }
    }

    fn arguments(&self, keywords: &'static [&'static str]) -> impl Iterator<Item = &str> {
        self.instructions
            .iter()
            .filter(|(keyword, _)| keywords.contains(&keyword.as_str()))
            .map(|(_, rest)| rest.as_str())
    }

    /// What it starts, in plain words.
    fn command(&self) -> String {
        let parts = [self.arguments(&["ENTRYPOINT"]).last(), self.arguments(&["CMD"]).last()];
        let words = parts.into_iter().flatten().flat_map(|part| part.split([' ', '\t', '[', ']', ',', '"', '\'']));
        words.filter(|word| !word.is_empty()).collect::<Vec<&str>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn release_images_are_told_from_those_for_development() {
        for (text, objection) in [
            ("FROM node:22\nRUN apt-get install -y libvips", ""),
            ("FROM registry.example/base", ""),
            ("FROM ubuntu\nRUN apt-get install \\\nnodejs\nCMD [\"/bin/bash\"]", ""),
            ("FROM debian\nRUN <<EOF\napt-get install nodejs\nEOF", ""),
            ("FROM node\nCOPY . .\nCMD [\"npm\", \"run\", \"dev\"]", ""),
            ("FROM node AS tools\nFROM debian\nCOPY --from=tools /usr/local/bin/node /usr/local/bin", ""),
            ("FROM node AS deps\nCOPY . .\nFROM node AS dev\nCOPY --from=deps /app /app\nCMD npm start", ""),
            ("ARG MIRROR\nFROM --platform=$BUILDPLATFORM ${MIRROR}node:22", ""),
            ("ARG TAG\nFROM node:${TAG:-22}", ""),
            ("", "no FROM"),
            ("ARG TAG\nFROM node:${TAG}", "argument TAG"),
            ("ARG TAG=\nFROM node:$TAG-slim AS dev", "argument TAG"),
            ("ARG BASE\nFROM $BASE AS dev", "argument BASE"),
            ("FROM node AS build\nFROM nginx:alpine", "from nginx:alpine, lacks Node"),
            ("ARG BASE=\"python:3.12\"\nfrom ${BASE}", "from python:3.12, lacks Node"),
            ("FROM gcr.io/distroless/nodejs22", "lacks Node"),
            ("FROM node AS base\nFROM base AS build\nCOPY . .\nFROM base\nCOPY --from=build /app /app", "earlier one"),
            ("FROM node AS base\nENV NODE_ENV production\nFROM base", "production"),
            ("FROM node\nRUN npm ci --omit=dev", "production"),
            ("FROM node\nCOPY . .\nCMD [\"node\", \"server.js\"]", "`node server.js`"),
            ("FROM ubuntu\nRUN nvm install 22\nENV PATH=/root/.nvm/bin:$PATH", "/root"),
        ] {
            let found = Dockerfile::parse("Dockerfile", text).objection(&[Need::bare(&NODE, String::new())]);
            assert_eq!(found.is_none(), objection.is_empty(), "{text}: {found:?}");
            assert!(found.as_deref().unwrap_or_default().contains(objection), "{text}: {found:?}");
        }
    }
}
