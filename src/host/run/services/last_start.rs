//! Shows that compose would have nothing to do, without running it.
//!
//! After compose has run, two hashes are kept. One covers all that compose reads: its files and theirs, the variables
//! that any of those name, and which programs there are. The other covers what it has left on the engine. Files count by
//! their contents, never by their times. Where dual cannot tell what compose reads, nothing is kept.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Needed;
use super::compose::{Compose, Program};
use crate::common::model::logs::OrLog;
use crate::common::model::report::Result;
use crate::host::compose::{env_file, sources};
use crate::host::config::TrustedWorkspace;
use crate::host::state::{claims, files, sha256};
use crate::host::target::bundle::build_id;
use crate::host::target::docker::Engine;
use crate::host::target::docker::labels::OWNER;
use crate::host::target::docker::services::ServiceContainer;

/// What dual has learnt from compose about a workspace's `services`.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub program: Program,
    pub needed: Needed,
    /// Some service has compose pull, build or call a provider at each `up`.
    pub always_pulls: bool,
    /// The project's name on the engine, once it has a container.
    pub project: Option<String>,
}

impl Plan {
    pub fn containers(&self, engine: &Engine) -> Result<Vec<ServiceContainer>> {
        let Some(project) = &self.project else { return Ok(Vec::new()) };
        Ok(engine.service_containers(project, |name| self.needed.all.contains(name))?)
    }
}

#[derive(Serialize, Deserialize)]
pub struct LastStart<P> {
    inputs: String,
    outputs: String,
    plan: P,
}

impl LastStart<Plan> {
    /// The last plan and its containers, if nothing has changed since but which of those containers run.
    pub fn find(
        workspace: &TrustedWorkspace,
        engine: &Engine,
        inputs: Option<&str>,
    ) -> Result<Option<(Plan, Vec<ServiceContainer>)>> {
        let last = files::read_json::<Self>(&file(workspace)).ok();
        let Some(last) = last.filter(|last| inputs == Some(&last.inputs)) else { return Ok(None) };
        let containers = last.plan.containers(engine)?;
        Ok((outputs(workspace, engine, &containers)? == last.outputs).then_some((last.plan, containers)))
    }

    pub fn save(
        workspace: &TrustedWorkspace,
        engine: &Engine,
        inputs: String,
        plan: &Plan,
        containers: &[ServiceContainer],
    ) -> Result<()> {
        // A name may have gone to another image while compose ran.
        for found in containers {
            if engine.image_id(&found.image_name)?.is_none_or(|id| !id.ends_with(&found.image_id)) {
                return Ok(());
            }
        }
        let last = LastStart { inputs, outputs: outputs(workspace, engine, containers)?, plan };
        files::write_cache(&file(workspace), &last).or_log("note the services' start");
        Ok(())
    }

    pub fn forget(workspace: &TrustedWorkspace) -> Result<()> {
        Ok(files::remove(&file(workspace))?)
    }
}

fn file(workspace: &TrustedWorkspace) -> PathBuf {
    workspace.dir.directory.join("last-start.json")
}

/// The hash of all that decides what compose would make. `None` if dual cannot read all of that.
pub fn inputs(
    workspace: &TrustedWorkspace,
    compose: &Compose<'_>,
    engine: &Engine,
    names: &[String],
) -> Option<String> {
    let (call, settings) = (&compose.call, &workspace.settings);
    let mut paths = sources::inputs(&compose.project, call)?;
    // It may have proxies, which compose gives to each container.
    let in_home = || Some(call.path_variable("HOME")?.join(".docker"));
    paths.extend(
        call.path_variable("DOCKER_CONFIG").map(PathBuf::from).or_else(in_home).map(|it| it.join("config.json")),
    );
    let mut texts: BTreeMap<&Path, Option<String>> = BTreeMap::new();
    for path in &paths {
        let text = env_file::read(path).or_log("read a file of compose's")?;
        // Different bytes could come to the same text.
        let bytes = if text.contains('\u{fffd}') { sha256(std::fs::read(path).ok()?) } else { String::new() };
        texts.insert(path, path.exists().then(|| text + "\n" + &bytes));
    }
    let variables = variables_in(texts.values().flatten().map(String::as_str), &call.environment);
    let of_dual = (build_id(), &workspace.root, engine.address(), names, settings.grants.docker, &settings.shared);
    Some(sha256(format!("{:?}", (of_dual, compose.programs(), &compose.project.files, &texts, variables))))
}

/// The variables that compose could use. A file may name one with `$`, or bare, to hand it to a container. The value of
/// one may name another in that way.
fn variables_in<'a>(
    texts: impl Iterator<Item = &'a str>,
    environment: &'a [(OsString, OsString)],
) -> Vec<&'a (OsString, OsString)> {
    let words_of = |text: &'a str| text.split(|c: char| c != '_' && !c.is_ascii_alphanumeric());
    let mut words: HashSet<&str> = texts.flat_map(words_of).chain(["HOME"]).collect();
    let mut used = Vec::new();
    loop {
        let is_used = |(name, _): &&(OsString, OsString)| {
            name.to_str().is_none_or(|name| {
                name.starts_with("COMPOSE_")
                    || name.starts_with("DOCKER_")
                    || name.split(|c: char| c != '_' && !c.is_ascii_alphanumeric()).all(|word| words.contains(word))
            })
        };
        let now: Vec<_> = environment.iter().filter(is_used).collect();
        if now.len() == used.len() {
            used.sort();
            return used;
        }
        words.extend(now.iter().filter_map(|(_, value)| value.to_str()).flat_map(words_of));
        used = now;
    }
}

/// The hash of what compose compares with its files, and of the names that dual would give it.
fn outputs(workspace: &TrustedWorkspace, engine: &Engine, containers: &[ServiceContainer]) -> Result<String> {
    let mut seen = Vec::new();
    for found in containers {
        seen.push((&found.id, &found.networks, engine.image_id(&found.image_name)?));
    }
    let labels = containers.iter().filter_map(|found| found.labels[OWNER].as_str()).map(PathBuf::from);
    let (owners, all): (Vec<PathBuf>, _) =
        (labels.chain([workspace.identity.label()]).collect(), claims::all(&workspace.home)?);
    let own: Vec<_> = all.iter().filter(|claim| owners.contains(&claim.owner)).collect();
    Ok(sha256(format!("{seen:?} {own:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_counts_if_compose_could_use_it() {
        let pairs =
            "TAG=1 BARE=2 POINTER=TARGET TARGET=3 a.b=4 COMPOSE_PROFILES=x DOCKER_DEFAULT_PLATFORM=y TA=5 _=6 TERM=7";
        let environment: Vec<(OsString, OsString)> =
            pairs.split(' ').map(|pair| pair.split_once('=').unwrap()).map(|(a, b)| (a.into(), b.into())).collect();
        let texts = ["image: db:${TAG:-0}\nenvironment: [BARE, $POINTER]", "a.b\r\n"];
        let used: Vec<_> =
            variables_in(texts.into_iter(), &environment).iter().map(|it| it.0.to_str().unwrap()).collect();
        assert_eq!(used.join(" "), "BARE COMPOSE_PROFILES DOCKER_DEFAULT_PLATFORM POINTER TAG TARGET a.b");
    }
}
