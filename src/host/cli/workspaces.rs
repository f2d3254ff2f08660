//! Which workspaces there are, for the commands that reach beyond the current one.

use std::collections::BTreeSet;

use std::path::{Path, PathBuf};

use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::model::report::{Failure, Result, closest};
use crate::host::config::files::Files;
use crate::host::docker::stack::Stack;
use crate::host::run::publisher;
use crate::host::state::git::Repository;
use crate::host::state::last_trusted::LastTrusted;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, names, pods};
use crate::host::target::docker::Engine;

pub fn named(home: &Home, name: &str) -> Result<PathBuf> {
    let all = names::all(home)?;
    let known: Vec<&str> = all.iter().map(|entry| entry.name.as_str()).collect();
    let hint = closest(name, &known)
        .map_or("`dual status --all` lists them".into(), |meant| format!("did you mean `{meant}`?"));
    let found = all.iter().find(|entry| entry.name.eq_ignore_ascii_case(name)).map(|entry| entry.workspace.clone());
    found.ok_or_else(|| Failure::new(format!("no workspace is named `{name}`")).hint(hint))
}

/// The same workspace in the repository's other checkouts.
pub fn in_other_worktrees(home: &Home, root: &Path) -> BTreeSet<PathBuf> {
    let Some(repository) = Repository::around(root).filter(|found| found.is_member) else { return BTreeSet::new() };
    let within = root.strip_prefix(&repository.top).unwrap_or(root);
    let others = repository.checkouts().filter(|top| *top != repository.top);
    // Collected, as joining an empty path leaves a slash at the end.
    let roots = others.map(|top| top.join(within).components().collect::<PathBuf>());
    roots.filter(|root| root.is_dir() && Files::at(root).exist() || LastTrusted::of(home, root).exists()).collect()
}

/// Those that have a container, a pod or a stack.
pub fn in_use(home: &Home, invocation: &Invocation) -> Result<BTreeSet<PathBuf>> {
    let mut roots: BTreeSet<PathBuf> = pods::workspaces(home)?.into_iter().collect();
    let Some(engine) = engine(home, pods::were_used(home), invocation)? else { return Ok(roots) };
    roots.extend(with_container(&engine, home)?);
    // A stack may run in a workspace that has no container of dual's.
    for root in LastTrusted::roots(home)?.into_iter().filter(|root| !roots.contains(root)).collect::<Vec<PathBuf>>() {
        roots.extend((!Stack::of(home, &root, invocation)?.containers()?.is_empty()).then_some(root));
    }
    Ok(roots)
}

/// Those that have a container, or had one when last seen.
pub fn with_container(engine: &Engine, home: &Home) -> Result<BTreeSet<PathBuf>> {
    Ok(engine.workspaces(home)?.into_iter().chain(recorded(home)).collect())
}

/// Those that had a container or a pod when last seen. No engine is asked.
pub fn recorded(home: &Home) -> impl Iterator<Item = PathBuf> {
    WorkspaceDir::all(home).into_iter().filter_map(|dir| dir.record()).map(|record| record.spec.workspace)
}

/// Those whose own containers had ports when last seen. No engine is asked.
pub fn with_published_ports(home: &Home) -> Result<impl Iterator<Item = PathBuf>> {
    let roots = LastTrusted::roots(home)?.into_iter();
    Ok(roots.filter(|root| publisher::marker(&WorkspaceDir::of(home, root)).exists()))
}

pub fn with_container_or_volume(engine: &Engine, home: &Home) -> Result<BTreeSet<PathBuf>> {
    Ok(with_container(engine, home)?.into_iter().chain(engine.workspaces_with_volumes(home)?).collect())
}

/// `None` if none answers, for one who works in pods and is not known to have a container.
pub fn engine(home: &Home, uses_pods: bool, invocation: &Invocation) -> Result<Option<Engine>> {
    let is_docker = |record: Record| record.spec.pod.is_none();
    let is_needed = !uses_pods || WorkspaceDir::all(home).into_iter().filter_map(|dir| dir.record()).any(is_docker);
    match Engine::find(invocation) {
        engine if is_needed => Ok(Some(engine?)),
        engine => Ok(engine.ok().filter(|engine| engine.facts().is_ok())),
    }
}
