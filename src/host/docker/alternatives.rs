//! What a caller can do instead of a refused command, if that touches only the workspace's own things.

use std::time::Duration;

use super::copy::COPIED_FROM;
use super::names::Use;
use super::owner::{Found, Owner, SERVICE};
use super::{Result, block_on};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::report::Failure;
use crate::host::compose::{PROJECT_NAME_FLAGS, Project};
use crate::host::policy::docker::Tool;
use crate::host::policy::docker::line::{self, Line, Reach};
use crate::host::policy::{Class, Finding, Policy};
use crate::host::state::claims::Kind;
use crate::host::target::docker::services::is_a_service;

/// A refusal does not wait longer than this for the engine, and then goes without the alternatives.
const TIMEOUT: Duration = Duration::from_secs(2);
const SETTING: &str = "the machine's owner can let such commands on this workspace's own things through, \
                       with `own = \"allow\"` under [guard] in .dual.toml and `dual trust`";

/// Puts the alternatives in front of the failure's own hint.
pub fn add_to(failure: Failure, alternatives: Vec<String>) -> Failure {
    let Some(usual) = failure.hint.clone() else { return failure };
    failure.hint([alternatives, vec![usual]].concat().join("; "))
}

/// For a command line. It runs no program, and has none unless the line is known to mean the workspace's own things.
pub fn for_line(owner: &Owner, line: &Line, call: &Invocation, finding: &Finding, policy: &Policy) -> Vec<String> {
    let reach = Tool::named(call.name()).and_then(|tool| line::reach(tool, call.arguments()));
    let words: Vec<&str> = line.rest.iter().map(String::as_str).filter(|word| !word.starts_with('-')).collect();
    let setting = (reach.is_some() && finding.class.is_some() && policy.would_allow_own(&finding.classes))
        .then(|| SETTING.into());
    let command = async {
        Ok(match (&reach, &words[..]) {
            _ if line.is_compose && !means_own_project(owner, line, call)? => None,
            (None, ["down", ..]) if line.is_compose && finding.classes.contains(&Class::Volumes) => {
                Some(reset(owner, None, finding).await)
            }
            (None, ["volume", "rm" | "remove", names @ ..]) => match own(owner, Kind::Volume, names).await? {
                Some(volumes) => Some(reset(owner, Some(&volumes), finding).await),
                None => None,
            },
            (None, _) => None,
            (Some(Reach::Project), ["restart" | "stop" | "kill" | "down", ..]) => {
                // The word after a flag may be that flag's value.
                let only = if let [_, name] = &line.rest[..] { Some(name.as_str()) } else { None };
                Some(restart(only.filter(|name| !name.starts_with('-')).unwrap_or("SERVICE"), finding))
            }
            (Some(Reach::Containers(names)), _) => {
                let containers = own(owner, Kind::Container, names).await?;
                containers.map(|all| if words.contains(&"pause") { None } else { restart_of(&all[0], finding) })
            }
            (Some(Reach::Networks(names)), _) => own(owner, Kind::Network, names).await?.map(|_| None),
            (Some(Reach::Project | Reach::Own), _) => Some(None),
        })
    };
    let in_time = block_on(async { tokio::time::timeout(TIMEOUT, command).await.unwrap_or(Ok(None)) });
    in_time
        .or_log("find whose things are meant")
        .flatten()
        .map_or(Vec::new(), |command| command.into_iter().chain(setting).collect())
}

/// A project in this checkout's files is the workspace's own, unless the line gives the name of another.
fn means_own_project(owner: &Owner, line: &Line, call: &Invocation) -> Result<bool> {
    let project = Project::find(line, call);
    let is_in_checkout = project.directory.canonicalize().is_ok_and(|directory| owner.is_in_checkout(&directory));
    let is_own_name = match line.value(PROJECT_NAME_FLAGS) {
        Some(name) => owner.own_claim(Kind::Project, name, &owner.claims()?).is_some(),
        None => !project.is_absent(),
    };
    Ok(is_in_checkout && is_own_name)
}

/// `None` unless there are names, and each is that of one of the workspace's own things.
async fn own(owner: &Owner, kind: Kind, names: &[impl AsRef<str>]) -> Result<Option<Vec<Found>>> {
    let (claims, mut all) = (owner.claims()?, Vec::new());
    for name in names {
        match owner.inspect(kind, &owner.resolve(kind, name.as_ref(), Use::Refer).await?).await? {
            Some(found) if owner.owns(kind, &found.labels, &claims) => all.push(found),
            _ => return Ok(None),
        }
    }
    Ok((!all.is_empty()).then_some(all))
}

/// For a refused stop of one of the workspace's own containers, if that is a compose service's.
pub fn restart_of(container: &Found, finding: &Finding) -> Option<String> {
    let service = container.labels[SERVICE].as_str().filter(|_| is_a_service(&container.labels))?;
    if finding.class == Some(Class::Stop) { restart(service, finding) } else { None }
}

fn restart(service: &str, finding: &Finding) -> Option<String> {
    is_open(finding).then(|| format!("`dual restart {service}` restarts the service, and needs no yes"))
}

/// dual points to no way around a lock, or around a rule that blocks this very command.
fn is_open(finding: &Finding) -> bool {
    finding.locked.is_none() && finding.class.is_some()
}

/// For a refused removal of these volumes of the workspace's, or of all of them.
pub async fn reset(owner: &Owner, volumes: Option<&[Found]>, finding: &Finding) -> Option<String> {
    if !is_open(finding) {
        return None;
    }
    let are_copies = match volumes {
        Some(volumes) => volumes.iter().all(|found| found.labels[COPIED_FROM].is_string()),
        None => {
            let (copies, claims) = (owner.list(Kind::Volume, COPIED_FROM).await.ok()?, owner.claims().ok()?);
            copies.iter().any(|found| owner.owns(Kind::Volume, &found.labels, &claims))
        }
    };
    Some(if are_copies {
        "`dual reset` replaces this workspace's volumes with a new copy of the main checkout's, and needs no yes".into()
    } else {
        "`dual reset --empty` empties this workspace's volumes, and needs a yes for those that did not begin as a copy"
            .into()
    })
}
