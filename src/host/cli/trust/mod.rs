//! `dual trust`.

mod dev_container;
mod engine;
mod requests;

use std::io::Write;

use crate::common::model::grants::GitCredentials;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result, printable};
use crate::host::calls::credentials;
use crate::host::config::{Config, FILE_NAME, Workspace, lookup};
use crate::host::policy::wrappers::PACKAGE_RUNNERS;
use crate::host::policy::{Action, CommandRule, Layer, Treatment};
use crate::host::state::identity::Identity;
use crate::host::state::programs;
use crate::host::state::shims::{self, Kind};
use crate::host::state::{Home, audit, names};

/// A label, and what is asked for.
type Row = (&'static str, String);

pub fn run(invocation: &Invocation, revokes: bool) -> Result<()> {
    let config = Config::load(invocation)?;
    let absent = || match &config.missing {
        Some(missing) => missing.failure(),
        None => {
            Failure::new(format!("there is no {FILE_NAME} at or above this directory")).hint("`dual init` writes one")
        }
    };
    let workspace = config.workspace.as_ref().ok_or_else(absent)?;
    if !revokes {
        return accept(workspace, &config, invocation);
    }
    workspace.revoke()?;
    audit::record_command(&config.home, "revoke", invocation, workspace.file.display().to_string());
    report::note(format!("{} is no longer trusted", workspace.file.display()));
    Ok(())
}

/// `config` is that of the workspace's directory.
pub fn accept(workspace: &Workspace, config: &Config, invocation: &Invocation) -> Result<()> {
    let home = &config.home;
    Identity::repair(home, &workspace.root)?;
    let workspace = &workspace.as_written(invocation);
    let git = if !workspace.settings().has_credentials() {
        GitCredentials::default()
    } else {
        credentials::current(&workspace.root, invocation)
    };
    if let Some(fault) = workspace.fault() {
        return Err(fault.clone());
    }
    // The shims come first, because without its shim a command of a trusted workspace would run on the host.
    let new_shims =
        home.binary().exists().then(|| link_shims(workspace.written_layer(), home, invocation)).transpose()?;
    if new_shims.is_some() {
        super::mise::install(home, invocation)?;
    }
    let engine = engine::choose(workspace, home, invocation)?;
    workspace.trust(git.clone())?;
    config.link_virtualenv_tools(invocation);
    audit::record_command(home, "trust", invocation, workspace.file.display().to_string());
    // The name is claimed now, so that the checkout that was trusted first has the plain name.
    if let Err(error) = names::claim(home, &workspace.root, workspace.settings().localhost.name.as_deref()) {
        report::warn(error);
    }
    report::note(format!("trusted {}, which asks for:", workspace.file.display()));
    let (of_image, image_warnings) = dev_container::image_metadata(workspace, home, invocation)?;
    let kubernetes = requests::kubernetes(workspace, home, invocation);
    for (label, request) in engine
        .into_iter()
        .chain(kubernetes)
        .chain(requests::of_files(workspace))
        .chain(of_image)
        .chain(requests::git_credentials(&git))
    {
        let _ = writeln!(std::io::stderr(), "  {label:<10} {}", printable(&request));
    }
    let warnings =
        workspace.warnings().into_iter().chain(image_warnings).chain(replaced_rules(workspace, home, invocation));
    warnings.for_each(|warning| report::note(format!("warning: {warning}")));
    match new_shims.as_deref() {
        None => report::note("no command is routed until `dual setup` has installed the shims"),
        Some([]) => {}
        Some([name]) => report::note(format!("made a shim for {name}")),
        Some(names) => report::note(format!("made shims for {}", names.join(", "))),
    }
    Ok(())
}

/// Makes a shim for each rule that needs one. Returns the names that had no shim before.
pub fn link_shims(layer: &Layer, home: &Home, invocation: &Invocation) -> Result<Vec<String>> {
    let needs_shim = layer.commands.iter().filter(|rule| !rule.passes());
    let mut linked = Vec::new();
    for name in needs_shim.filter_map(CommandRule::shim).map(String::as_str).chain(runners_to_shim(layer, invocation)) {
        linked.extend(shims::add(home, name, Kind::ByRule)?.then(|| name.to_string()));
    }
    Ok(linked)
}

/// The package runners on this machine through which a command could miss one of the layer's blocks.
pub fn runners_to_shim<'a>(layer: &Layer, invocation: &Invocation) -> Vec<&'a str> {
    if layer.commands.iter().all(|rule| rule.action != Action::Block) {
        return Vec::new();
    }
    PACKAGE_RUNNERS.into_iter().filter(|name| programs::real(name.as_ref(), invocation).next().is_some()).collect()
}

/// The routes and blocks of an enclosing workspace that a nested file does not repeat.
fn replaced_rules(workspace: &Workspace, home: &Home, invocation: &Invocation) -> Vec<String> {
    let Some(parent) = workspace.root.parent() else { return Vec::new() };
    let own = workspace.written_layer();
    let mut lifted: Vec<String> = Vec::new();
    for layer in lookup::above(parent, home, invocation).layers.into_iter().map(Layer::without_passes) {
        let is_kept =
            |rule: &CommandRule| own.commands.iter().any(|own| (&own.words, own.action) == (&rule.words, rule.action));
        let commands = layer.commands.iter().filter(|rule| !is_kept(rule));
        lifted.extend(commands.map(|rule| format!("the rule \"{}\" ({})", rule.words.join(" "), rule.origin)));
        let classes = layer.guard.iter().filter(|(class, treatment, _)| {
            *treatment != Treatment::Allow && !own.guard.iter().any(|own| (&own.0, &own.1) == (class, treatment))
        });
        lifted.extend(classes.map(|(class, _, origin)| format!("the guard on \"{}\" ({origin})", class.name())));
    }
    let root = workspace.root.display();
    lifted
        .iter()
        .map(|what| format!("{what} does not hold in {root}, a workspace of its own; repeat it there to keep it"))
        .collect()
}
