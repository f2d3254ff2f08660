//! Decides whether a Dockerfile's image is fit to develop in.

mod stages;

use std::collections::BTreeSet;
use std::path::Path;

use self::stages::Stage;
use super::languages::{Language, NODE};
use super::needs::Need;
use super::requirements::Requirement;
use super::tree::{Tree, join, regex, split};
use super::versions::Version;
use crate::host::state::paths::resolve;

const FOR_DEVELOPMENT: &str =
    r"(\.?docker/)?((docker|container)file[._-](dev|development|local)|(dev|development|local)[./]dockerfile)";
/// Images that are known to have none of the languages in `LANGUAGES`.
const BARE: &str = "scratch|alpine|busybox|debian|ubuntu|fedora|centos|rockylinux|almalinux|amazonlinux|archlinux\
                    |buildpack-deps|nginx.*|caddy|httpd|php|openjdk|eclipse-temurin|postgres|mysql|redis\
                    |ubi.*|.*distroless.*|.*wolfi.*|static";
const PRODUCTION: &str = concat!(
    r#"(?i)\b\w+_ENV[= ]+["']?production|BUNDLE_(WITHOUT|DEPLOYMENT)"#,
    r"|--(omit[= ]dev|production|prod|only[= ](main|prod\w*)|no-dev|without[= ]dev\w*)($|\s)",
);
/// The commands that a development container starts: a shell, an idle command, a watcher or the tests.
const DEVELOPMENT: &str = concat!(
    r"(?i)^(\S*/)?(\w{0,2}sh( -l)?|node|python3?|irb)$",
    r"|\b(sleep|tail|dev|watch|reload|debug|nodemon|air|runserver|test|pytest|rspec)\b",
);

#[derive(Debug, Clone, Default)]
pub struct Dockerfile {
    pub path: String,
    /// Whether the file's name marks it as one for development.
    pub is_for_development: bool,
    /// Whether it copies a file that is in its own folder and not at the top of the project.
    has_other_context: bool,
    /// Why the file cannot be parsed. It then has no stages.
    syntax_error: Option<String>,
    stages: Vec<Stage>,
    pub requirements: Vec<Requirement>,
}

/// The project's Dockerfiles, with the likeliest to suit development first.
pub fn find(tree: &Tree) -> Vec<Dockerfile> {
    let read = |path: &str, is_for_development: bool| {
        let file = Dockerfile::parse(path, &tree.text(path));
        let mut sources = file.stages.iter().flat_map(|stage| &stage.copies).flat_map(|copy| &copy.sources);
        let has_other_context = sources.any(|source| !tree.has(source) && tree.has(&join(split(path).0, source)));
        let requirements = requirements(tree, &tree.root().join(path), tree.root(), None);
        Dockerfile { is_for_development, has_other_context, requirements, ..file }
    };
    let mut others = tree.matching("(docker|container)file");
    others.sort_by_key(|path| !path.eq_ignore_ascii_case("dockerfile"));
    let for_development = tree.matching(FOR_DEVELOPMENT).into_iter().map(|path| read(path, true));
    for_development.chain(others.into_iter().map(|path| read(path, false))).collect()
}

/// The Dockerfiles in a `docker` folder. They build releases, so they are read only for versions.
pub fn find_for_release(tree: &Tree) -> Vec<Dockerfile> {
    let paths = tree.matching(r"\.?docker/(docker|container)file");
    paths.into_iter().map(|path| Dockerfile::parse(path, &tree.text(path))).collect()
}

/// What a build of the file needs, with that context and up to that stage.
pub fn requirements(tree: &Tree, file: &Path, context: &Path, target: Option<&str>) -> Vec<Requirement> {
    let mut all = vec![Requirement::DockerCli];
    all.extend([file, context].into_iter().find_map(|path| Requirement::file(path, tree.root())));
    let file = Dockerfile::parse("", &tree.text(&file.to_string_lossy()));
    let (mut pending, mut seen) = (Vec::from_iter(file.target(target)), BTreeSet::new());
    while let Some(stage) = pending.pop() {
        all.extend(stage.needs_buildkit.then_some(Requirement::BuildKit));
        for copy in &stage.copies {
            if let Some(from) = &copy.from {
                pending.extend(file.stage(from).filter(|_| seen.insert(from)));
                continue;
            }
            // A pattern may match nothing, and a variable or a URL may be anything.
            let paths = copy.sources.iter().filter(|source| !source.contains(['*', '?', '[', '$', ':']));
            let paths = paths.map(|source| resolve(context, source.trim_start_matches('/')));
            all.extend(paths.filter_map(|path| Requirement::file(&path, tree.root())));
        }
    }
    all
}

/// The command that a container of the file's image starts.
pub fn command(tree: &Tree, file: &Path, target: Option<&str>) -> String {
    Dockerfile::parse("", &tree.text(&file.to_string_lossy())).target(target).map(Stage::command).unwrap_or_default()
}

impl Dockerfile {
    /// The stage with that name or number.
    fn stage(&self, name: &str) -> Option<&Stage> {
        let numbered = name.parse().ok().and_then(|index: usize| self.stages.get(index));
        numbered.or_else(|| self.stages.iter().find(|stage| stage.name.eq_ignore_ascii_case(name)))
    }

    fn target(&self, name: Option<&str>) -> Option<&Stage> {
        name.map_or(self.stages.last(), |name| self.stage(name))
    }

    fn parse(path: &str, text: &str) -> Self {
        let (stages, syntax_error) = match stages::parse(text) {
            Ok(stages) => (stages, None),
            Err(error) => (Vec::new(), Some(error.to_string())),
        };
        Self { path: path.into(), syntax_error, stages, ..Self::default() }
    }

    /// Why the project's commands should not run in this file's image. `None` if they can.
    pub fn objection(&self, needs: &[Need]) -> Option<String> {
        let Some(last) = self.stages.last() else {
            return Some(format!("it cannot be parsed: {:.120}", self.syntax_error.as_deref().unwrap_or_default()));
        };
        if let Some(name) = self.stages.iter().find_map(|stage| stage.missing_argument.as_ref()) {
            return Some(format!("its FROM needs the build argument {name:.80}, which has no default"));
        }
        // A Dockerfile for development may leave a subfolder, such as a web front end, to another container.
        let is_required = |need: &&Need| !self.is_for_development || need.is_at_top();
        let lacking = |need: &&Need| self.has(need.language) == Some(false);
        let lacks_all = needs.iter().all(|need| lacking(&need));
        if let Some(need) = needs.iter().filter(|need| lacks_all || is_required(need)).find(lacking) {
            return Some(format!("its last stage, from {:.80}, lacks {}", last.image, need.language.name));
        }
        if self.has_other_context {
            return Some("it is built from its own folder".into());
        }
        if last.envs.iter().any(|set| regex(r"\bPATH[= ]\S*/root/\.(cargo|local|nvm|bun|pyenv|rbenv)").is_match(set)) {
            return Some("its tools are in /root, which your user cannot enter".into());
        }
        if self.is_for_development || ["dev", "development"].contains(&last.name.as_str()) {
            return None;
        }
        let is_built_stage = |name: &str| self.stage(name).is_some_and(|stage| !stage.copies.is_empty());
        let command = last.command();
        if regex(DEVELOPMENT).is_match(&command) && !self.mentions(PRODUCTION) {
            None
        } else if last.copies.iter().filter_map(|copy| copy.from.as_deref()).any(is_built_stage) {
            Some("its last stage only holds what an earlier one built".into())
        } else if self.mentions(PRODUCTION) {
            Some("it is set up for production".into())
        } else if command.is_empty() {
            None
        } else {
            Some(format!("it only runs the app (`{command:.60}`)"))
        }
    }

    /// Whether the file's image has the language. `None` if that depends on a base image that dual does not know.
    pub fn has(&self, language: &Language) -> Option<bool> {
        let image = &self.stages.last()?.image;
        let words = format!(r"(?i)\b({})\b", language.in_dockerfile);
        let is_distroless = image.contains("distroless");
        if !is_distroless && self.shows(&words) {
            return Some(true);
        }
        let name = image.split([':', '@']).next().unwrap_or_default();
        let is_bare = regex(&format!("(^|/)({BARE})$")).is_match(name);
        (is_bare || Language::of_image(image).is_some()).then_some(false)
    }

    /// Whether the pattern matches the name of the last stage's base image, or anything that `mentions` searches.
    pub fn shows(&self, pattern: &str) -> bool {
        self.stages.last().is_some_and(|last| regex(pattern).is_match(&last.image)) || self.mentions(pattern)
    }

    /// Whether the pattern matches a `RUN` or `ENV` of the last stage, or a program that it copies from another image.
    pub fn mentions(&self, pattern: &str) -> bool {
        let pattern = regex(pattern);
        let Some(last) = self.stages.last() else { return false };
        let from_images = last.copies.iter().filter_map(|copy| {
            Some(format!("{} {} {}", copy.from.as_ref()?, copy.sources.join(" "), copy.destination))
        });
        last.runs.iter().chain(&last.envs).any(|text| pattern.is_match(text))
            || from_images.filter(|copy| copy.contains("/bin")).any(|copy| pattern.is_match(&copy))
    }

    pub fn is_from_official_image(&self, language: &Language) -> bool {
        self.stages.last().and_then(|last| Language::of_image(&last.image)) == Some(language)
    }

    /// The platform that the last stage's `FROM --platform` names.
    pub fn platform(&self) -> Option<&str> {
        self.stages.last()?.platform.as_deref().filter(|name| regex(r"^linux/\w+(/v\d)?$").is_match(name))
    }

    /// The version of the language that any stage is built on, or installs.
    pub fn version(&self, language: &Language) -> Option<Version> {
        let from_nodesource = if *language == NODE { r"|nodesource\.com/setup_" } else { "" };
        let installed =
            regex(&format!(r#"(?i)(?:\b{}_(?:VERSION|MAJOR)[= ]["']?v?{from_nodesource})(\d[\d.]*)"#, language.name));
        let mut lines = self.stages.iter().flat_map(|stage| stage.args.iter().chain(&stage.envs).chain(&stage.runs));
        let stages = self.stages.iter().filter(|stage| Language::of_image(&stage.image) == Some(language));
        let tags = stages.filter_map(|stage| Some(stage.image.split('@').next()?.rsplit_once(':')?.1));
        let mut numbered = tags.filter(|tag| tag.starts_with(|c: char| c.is_ascii_digit()));
        numbered.find_map(Version::find).or_else(|| lines.find_map(|line| Version::find(&installed.captures(line)?[1])))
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
            ("# escape=`\nFROM `\n  node:22", ""),
            ("ARG A=1 TAG=22\nFROM node:$TAG", ""),
            ("FROM node\nRUN echo 'a <<b'\nENV NODE_ENV=production", "production"),
            ("FROM debian\nRUN apt-get install \\\n# not nodejs\ncurl", "lacks Node"),
            ("", "at least one FROM"),
            ("FROM node\nINSTALL x", "cannot be parsed"),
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
