//! Under `docker = "own"`, the network that a dev container's `--network` names is this workspace's.

use serde_json::Value;

use crate::common::model::grants::Docker;
use crate::common::model::settings::Settings;
use crate::host::engine::{EngineRequest, IfFound};
use crate::host::state::claims::{self, Kind};
use crate::host::state::git;
use crate::host::state::identity::Identity;
use crate::host::target::docker::Engine;
use crate::host::target::docker::labels::WORKSPACE_LABEL;
use crate::host::target::{Result, Subject, TargetError};

const MODE: &str = "NetworkMode";

/// The network, or `container:NAME`, unless every checkout is meant to have the same.
fn named(settings: &Settings) -> Option<&str> {
    let mode = settings.dev_container.as_ref()?.host_config.get(MODE)?.as_str()?;
    let is_common = ["", "default", "bridge", "none"].contains(&mode) || settings.shared.has_name(mode);
    (settings.grants.docker == Docker::Own && !is_common).then_some(mode)
}

/// The settings with the engine's name in `--network`. It fails if only a sibling has something of that name.
pub fn with_own_name(engine: &Engine, subject: Subject<'_>, settings: &Settings) -> Result<Settings> {
    let mut own = settings.clone();
    let (Some(mode), Some(dev)) = (named(settings), &mut own.dev_container) else { return Ok(own) };
    let (kind, prefix, name) = match mode.strip_prefix("container:") {
        Some(name) => (Kind::Container, "container:", name),
        None => (Kind::Network, "", mode),
    };
    let labels = |name: &str| -> Result<Option<Value>> {
        let path = if kind == Kind::Network { format!("/networks/{name}") } else { format!("/containers/{name}/json") };
        let found =
            engine.json::<Value>(EngineRequest::new("find the container's network", "GET", &path)).if_found()?;
        Ok(found.map(|found| found.get("Labels").unwrap_or(&found["Config"]["Labels"]).clone()))
    };
    let (home, identity) = (subject.home, Identity::of(subject.home, subject.root)?);
    let suffixed = format!("{name}{}", identity.suffix());
    let actual = match claims::own(&claims::all(home)?, &identity.label(), kind, name) {
        Some(claim) => claim.actual.clone(),
        None if labels(&suffixed)?.is_some() => suffixed,
        None => {
            let labels = labels(name)?.unwrap_or_default();
            let owner = Identity::with_label(home, labels["dual.owner"].as_str().unwrap_or_default().as_ref())?;
            if let Some(root) = owner.and_then(|owner| owner.present_root(home))
                && git::is_sibling(subject.root, &root)
            {
                let way_on = format!("make this workspace's own first, or add `shared = [{mode:?}]` to .dual.toml");
                return Err(refusal(format!("`{name}` belongs to {}; {way_on}", root.display())));
            }
            name.into()
        }
    };
    dev.host_config.insert(MODE.into(), format!("{prefix}{actual}").into());
    Ok(own)
}

/// Fails if a sibling's container runs with one of this container's aliases on the same network.
pub fn check_aliases(engine: &Engine, subject: Subject<'_>, id: &str) -> Result<()> {
    let aliases = subject.settings.dev_container.iter().flat_map(|dev| &dev.network_aliases).collect::<Vec<&String>>();
    if aliases.is_empty() || named(subject.settings).is_none() {
        return Ok(());
    }
    let Some(network) = engine.inspect(id)?.and_then(|own| own.host_config?.network_mode) else { return Ok(()) };
    for other in engine.list("network", std::slice::from_ref(&network))? {
        let root =
            other["Labels"][WORKSPACE_LABEL].as_str().filter(|root| git::is_sibling(subject.root, root.as_ref()));
        let Some(root) = root.filter(|_| other["State"] == "running") else { continue };
        let found = engine.inspect(other["Id"].as_str().unwrap_or_default())?;
        let theirs = found.and_then(|found| found.network_settings?.networks?.remove(&network)?.aliases);
        if let Some(alias) = theirs.iter().flatten().find(|alias| aliases.contains(alias)) {
            return Err(refusal(format!(
                "the container of {root} already answers to `{alias}` on `{network}`, and callers would reach either one; \
                run `dual down` there, or add `shared = [{network:?}]` to .dual.toml"
            )));
        }
    }
    Ok(())
}

fn refusal(cause: String) -> TargetError {
    TargetError::Refused { action: "give the container its network", cause }
}
