//! `dual reset`.

use std::path::PathBuf;

use super::workspaces::{self, Known};
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::mount;
use crate::common::model::report::{self, Failure, Result, closest};
use crate::common::model::settings::Source;
use crate::common::proto::is_in_container;
use crate::host::config::{Config, TrustedWorkspace, Workspace};
use crate::host::docker::copy::reset::{Origin, Plan};
use crate::host::docker::owner::Owner;
use crate::host::engine::Client;
use crate::host::guard::enforce::{self, OUTER_COMMAND};
use crate::host::guard::{Caller, volumes};
use crate::host::policy::Verdict;
use crate::host::run::{route, services};
use crate::host::state::{audit, copies, names};
use crate::host::target::docker::Engine;
use crate::host::target::site_for;

pub fn run(invocation: &Invocation, from: Option<&str>, empties: bool) -> Result<()> {
    if is_in_container() {
        return Err(Failure::new("`dual reset` cannot run in a workspace's container").hint("run it on the host"));
    }
    let config = Config::load(invocation)?;
    let workspace = config.to_run_in(invocation)?;
    config.workspace.iter().for_each(Workspace::remember);
    let on_engine = &route::on_own_engine(&workspace, invocation)?;
    let owner = owner(&workspace, on_engine)?;
    let named = from.map(|name| sibling(&workspace, name)).transpose()?;
    let origin = named.as_deref().map_or(if empties { Origin::Empty } else { Origin::Main }, Origin::Named);
    let Some(plan) = Plan::make(&owner, origin, &dev_containers_volumes(&workspace))? else {
        return prepare_for_new_volumes(&owner, origin);
    };
    if !plan.originals.is_empty() {
        guard(invocation, &config, &plan.originals)?;
    }
    let what = format!("{}: {}", workspace.root.display(), plan.names().join(", "));
    audit::record_command(&config.home, "reset", invocation, what);
    let running = plan.run()?;
    note_choice(&owner, origin)?;

    let engine = Engine::find(on_engine)?;
    let own = workspace.dir.record().map(|record| record.id).filter(|id| running.contains(id));
    let others = running.iter().filter(|id| Some(*id) != own.as_ref());
    let others: Vec<_> =
        others.filter_map(|id| engine.service_container(id).transpose()).collect::<std::result::Result<_, _>>()?;
    services::wait(&workspace, &engine, others.into_iter().filter(|it| !it.service.is_empty()).collect(), &[])?;
    // The workspace's own container has one of the volumes, and its servers ended when it was stopped.
    if own.is_some() { super::up::run(invocation, false) } else { Ok(()) }
}

fn owner(workspace: &TrustedWorkspace, invocation: &Invocation) -> Result<Owner> {
    let refuse = |cause: &str, hint: &str| Err(Failure::new(format!("cannot reset the volumes: {cause}")).hint(hint));
    if !site_for(&workspace.settings).has_engine() {
        return refuse("a pod has no stack", "`dual up --rebuild` replaces the pod");
    } else if workspace.settings.grants.docker != Docker::Own && !has_compose(workspace) {
        return refuse(
            "this workspace has none of its own, so other checkouts may use them too",
            "set `docker = \"own\"` in .dual.toml, and run `dual trust`",
        );
    }
    let api = Client::find(invocation)?;
    if !api.endpoint.is_on_this_machine() {
        return refuse(
            "`docker = \"own\"` covers only an engine on this machine",
            "use `docker compose down -v` there",
        );
    }
    Ok(Owner::at(&workspace.home, &workspace.root, api, invocation)?)
}

/// The directory of the same workspace in another worktree, by the name that `dual status` shows for it.
fn sibling(workspace: &TrustedWorkspace, name: &str) -> Result<PathBuf> {
    let (home, given) = (&workspace.home, names::all(&workspace.home)?);
    let others = workspaces::in_other_worktrees(home, &Known::at(home, &workspace.root)?)?;
    let known: Vec<String> = others.iter().map(|other| names::known_among(&given, &other.identity)).collect();
    let mut found = others.into_iter().zip(&known).filter(|(_, known)| known.eq_ignore_ascii_case(name));
    match (found.next(), found.next()) {
        (Some((other, _)), None) => return Ok(other.identity.root),
        (Some(_), Some(_)) => {
            return Err(Failure::new(format!("several worktrees are named `{name}`"))
                .hint("`dual up` in each gives it a name of its own"));
        }
        _ => {}
    }
    let known: Vec<&str> = known.iter().map(String::as_str).collect();
    let hint = match closest(name, &known) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => "there is no other; `dual reset --empty` empties the volumes".into(),
        None => format!("the others are {}", known.join(", ")),
    };
    let is_own = names::known_among(&given, &workspace.identity).eq_ignore_ascii_case(name);
    let message = if is_own {
        format!("`{name}` is this workspace")
    } else {
        format!("no worktree of this repository has a workspace named `{name}`")
    };
    Err(Failure::new(message).hint(hint))
}

/// With no volumes to replace, the command says what the first ones will start as.
fn prepare_for_new_volumes(owner: &Owner, origin: Origin<'_>) -> Result<()> {
    if origin != Origin::Empty && (origin != Origin::Main || !owner.copies_data()) {
        return Err(Failure::new("this workspace has no volumes yet").hint("start its stack, and then run this again"));
    }
    note_choice(owner, origin)?;
    let outcome = if origin == Origin::Empty { "empty" } else { "as copies of the main checkout's" };
    report::note(format!("this workspace has no volumes yet; they will start {outcome}"));
    Ok(())
}

/// The volumes that are made later start empty too, which is the way on when their copy fails.
fn note_choice(owner: &Owner, origin: Origin<'_>) -> Result<()> {
    let choice = copies::starts_empty(&owner.home, &owner.identity.id);
    Ok(if origin == Origin::Empty { choice.write(&true) } else { choice.remove() }?)
}

/// The volumes that devcontainer.json names. Unless compose makes them, they are no part of the stack.
fn dev_containers_volumes(workspace: &TrustedWorkspace) -> Vec<&str> {
    let mut names = Vec::new();
    for mount in &workspace.settings.mounts {
        if let mount::Source::Volume(name) = &mount.source
            && !has_compose(workspace)
        {
            names.push(name.as_str());
        }
    }
    names
}

/// A dev container's compose project has names of its own under any value of `docker`.
fn has_compose(workspace: &TrustedWorkspace) -> bool {
    matches!(workspace.settings.source, Source::Compose(_))
}

/// Has the guard judge the command as one of the class `volumes`.
fn guard(invocation: &Invocation, config: &Config, originals: &[String]) -> Result<()> {
    // Under `dual allow` the guard asks for a yes at the terminal, so setting this variable by hand gains nothing.
    let caller = if invocation.variable(OUTER_COMMAND).is_some() { Caller::Allow } else { Caller::Shim };
    let why = format!("{} did not begin as a copy", originals.join(", "));
    let mut decision =
        volumes::judge_as_data(&invocation.with_argv(vec!["docker".into()]), config, caller, why.clone());
    if let Some(finding) = &mut decision.guard {
        finding.reason.get_or_insert(why);
        if matches!(finding.verdict, Verdict::Redirect(_)) {
            finding.verdict = Verdict::Block;
        }
    }
    enforce::pass(&decision, invocation, config, caller).map(drop)
}
