//! Decides where the container's image comes from. No I/O happens here.

use super::dockerfile::Dockerfile;
use super::languages::{Constraint, DENO, Language, NODE, PYTHON, RUBY, RUST};
use super::machine::Machine;
use super::needs::Need;
use super::project::{Devcontainer, Project};
use super::requirements::Requirement;
use super::versions::Version;
use crate::common::model::report::{Failure, Result};

const HOST_NEEDS: &str = "the `host` image needs Linux and a local engine";

#[derive(Debug)]
pub enum Source<'a> {
    Devcontainer(&'a Devcontainer),
    Dockerfile(&'a Dockerfile),
    Host,
    /// A language's official image, to which the project's other languages are added.
    Official(String),
    /// The image that `--image` names.
    Named(&'a str),
}

#[derive(Debug)]
pub struct Candidate<'a> {
    pub source: Source<'a>,
    pub reason: String,
    /// The sources that were rejected before this one, each with the reason.
    pub passed_over: Vec<String>,
}

/// The best source that can start on this machine.
pub fn choose<'a>(project: &'a Project, machine: &Machine, image: Option<&'a str>) -> Result<Candidate<'a>> {
    if let Some(image) = image {
        let is_host = image.eq_ignore_ascii_case("host");
        if is_host && !machine.platform.is_engine_local {
            return Err(Failure::new(HOST_NEEDS).hint("name another image, or leave out `--image`"));
        }
        let source = if is_host { Source::Host } else { Source::Named(image) };
        return Ok(Candidate { source, reason: "--image names it".into(), passed_over: Vec::new() });
    }
    let mut passed_over = Vec::new();
    let mut can_start = |path: &str, fault: Option<String>, requirements: &[Requirement]| {
        let remark = match (fault, machine.lacks(requirements)) {
            (Some(fault), _) => format!("not using {path}: {fault}"),
            (None, Some(lacking)) => {
                format!("not using {path} until {lacking}; then remove .dual.toml and run `dual init` again")
            }
            (None, None) => return true,
        };
        passed_over.push(remark);
        false
    };
    let (devcontainers, dockerfiles) = (&project.devcontainers, &project.dockerfiles);
    let (source, reason) = if let Some(file) =
        devcontainers.iter().find(|it| can_start(&it.path, it.fault.clone(), &it.requirements))
    {
        let others = devcontainers.iter().map(|other| other.path.as_str()).filter(|path| *path != file.path);
        let reason = match others.collect::<Vec<&str>>().join(", ").as_str() {
            "" => "the project describes its own dev container".into(),
            others => format!("picked among the project's dev containers; to use another, name it instead: {others}"),
        };
        (Source::Devcontainer(file), reason)
    } else if let Some(file) =
        dockerfiles.iter().find(|it| can_start(&it.path, it.objection(&project.needs), &it.requirements))
    {
        let reason = if file.is_for_development {
            "its name says that it is for development"
        } else {
            "nothing marks it as a release image"
        };
        (Source::Dockerfile(file), reason.into())
    } else {
        host_or_image(project, machine)
    };
    Ok(Candidate { source, reason, passed_over })
}

fn host_or_image<'a>(project: &Project, machine: &Machine) -> (Source<'a>, String) {
    let objection = match machine.platform.is_engine_local {
        true => project.needs.iter().find_map(|need| objection_to_host(need, machine)),
        false => Some(HOST_NEEDS.into()),
    };
    let Some(objection) = objection else {
        let tools = project.needs.iter().flat_map(|need| {
            let managers = need.managers.iter().filter(|used| used.install.is_some()).map(|used| used.manager.name);
            [need.language.name].into_iter().chain(managers)
        });
        return match tools.collect::<Vec<&str>>().join(", ").as_str() {
            "" => (Source::Host, "found no language that dual knows, so the host's tools serve".into()),
            tools => (Source::Host, format!("the host has what the project needs ({tools}), so nothing is pulled")),
        };
    };
    let needs = with_npm(&project.needs);
    let Some(need) = needs.first() else { return (Source::Official("node:lts".into()), objection) };
    let (name, hint) = (need.language.name, hint(project, need.language));
    let tag = tag(project, need);
    let ceiling = if tag == uncapped_tag(project, need) { None } else { need.ceiling.as_ref() };
    let evidence = match (&need.wanted, hint) {
        (_, Some((file, version))) if version.to_string() == tag && need.wanted.is_none() => {
            format!("{file} builds on {name} {version}")
        }
        (Some(wanted), _) => wanted.describe(need.language),
        (None, _) => format!("{} calls for {name}", need.file),
    };
    let evidence = ceiling.map_or(evidence, |ceiling| ceiling.reason.clone());
    let reason = if objection.starts_with(&evidence) { objection } else { format!("{evidence}; {objection}") };
    (Source::Official(format!("{}:{tag}", need.language.image)), reason)
}

/// Why the `host` image would not do for this need. Nothing can be installed in that image, because its system is
/// read-only.
fn objection_to_host(need: &Need, machine: &Machine) -> Option<String> {
    let (language, name) = (need.language, need.language.program[0]);
    let program = machine.programs.get(name);
    // uv and rustup fetch whichever version the project's own files ask for.
    let fetches_version = need.uses("uv") && machine.has("uv")
        || *language == RUST
            && machine.has("rustup")
            && need.wanted.as_ref().is_some_and(|wanted| wanted.file.contains("rust-toolchain"));
    if !fetches_version && let Some(wanted) = &need.wanted {
        match (&wanted.version, program.and_then(|program| program.version.as_ref())) {
            (Constraint::Pinned(_), _) => return Some(wanted.describe(language)),
            (Constraint::Within(range, _), Some(version)) if range.admits(version) => {}
            (_, Some(version)) => return Some(format!("{}, and the host has {version}", wanted.describe(language))),
            (_, None) => return Some(format!("the host has no working {name}")),
        }
    }
    if let Some(lacking) = need.build_tools.iter().find(|names| !names.iter().any(|name| machine.has(name))) {
        return Some(format!("the host has no {}, which a dependency is built with", lacking[0]));
    }
    if need.uses("uv") && machine.has("uv") && need.managers.len() == 1 {
        return None;
    }
    let Some(program) = program else { return Some(format!("the host has no {name}")) };
    if let (Some(ceiling), Some(version)) = (&need.ceiling, &program.version)
        && ceiling.is_below(version)
    {
        return Some(format!("{}, and the host has {version}", ceiling.reason));
    }
    for used in need.managers.iter().filter(|used| used.install.is_some()) {
        match machine.programs.get(used.manager.name) {
            None => return Some(format!("the host has no {}", used.manager.name)),
            Some(program) if used.needs_corepack && !program.is_corepack => {
                return Some("the host's yarn is not corepack's, which this project needs".into());
            }
            Some(_) => {}
        }
    }
    if *language == PYTHON && need.managers.is_empty() && !machine.can_make_virtualenv {
        return Some("the host's python3 cannot make a virtualenv".into());
    }
    if *language == RUBY && !program.is_in_home {
        return Some("the host's ruby keeps its gems where only root can write".into());
    }
    None
}

/// Adds Node if Bun or Deno must be installed into another language's image, because npm installs them.
pub fn with_npm(needs: &[Need]) -> Vec<Need> {
    let mut all = needs.to_vec();
    let first = needs.iter().position(|need| need.language.install.starts_with("npm "));
    if let Some(index) = first
        && needs.len() > 1
        && needs.iter().all(|need| *need.language != NODE)
    {
        all.insert(index, Need::bare(&NODE, needs[index].file.clone()));
    }
    all
}

/// The image's tag, lowered to the need's ceiling unless a Dockerfile shows that the project runs on the higher
/// version.
pub fn tag(project: &Project, need: &Need) -> String {
    let tag = uncapped_tag(project, need);
    let is_proven = hint(project, need.language).is_some_and(|(_, version)| version.to_string() == tag);
    match &need.ceiling {
        // A tag without a number, such as `lts`, is a current release, and so is above any ceiling.
        Some(ceiling) if !is_proven && Version::find(&tag).is_none_or(|line| ceiling.is_below(&line)) => {
            ceiling.line.to_string()
        }
        _ => tag,
    }
}

fn uncapped_tag(project: &Project, need: &Need) -> String {
    need.language.tag(need.wanted.as_ref(), hint(project, need.language).map(|(_, version)| version).as_ref())
}

/// The version that one of the project's Dockerfiles builds on, and that file. A Dockerfile for releases counts too.
fn hint<'a>(project: &'a Project, language: &Language) -> Option<(&'a str, Version)> {
    let files = project.dockerfiles.iter().chain(&project.release_dockerfiles);
    let mut versions = files.filter_map(|file| Some((file.path.as_str(), file.version(language)?)));
    versions.find(|(_, version)| *language != DENO || version.is_whole())
}
