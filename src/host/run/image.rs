//! What the supervisor must adjust for a command, because only the supervisor can see what the image has.

use crate::common::model::backend::Backend;
use crate::common::model::environment::{Environment, is_among};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::Record;
use crate::common::proto::RUNTIME;
use crate::common::proto::adjustments::{Adjustments, Tools};
use crate::common::proto::calls::PREFIX;
use crate::host::config::TrustedWorkspace;
use crate::host::state::workspace_dir::WorkspaceDir;

pub fn adjustments(
    workspace: &TrustedWorkspace,
    record: &Record,
    invocation: &Invocation,
    environment: &Environment,
) -> Adjustments {
    let backend = &record.spec.backend;
    // The `host` image has whatever the caller has.
    let callers =
        invocation.environment.iter().filter(|(_, value)| *backend != Backend::HostImage && !value.is_empty());
    let locales = callers.filter(|(name, _)| is_among(name, &["LANG", "LC_*"]));
    Adjustments {
        checks_shell: backend.has_own_image() && invocation.variable("SHELL").is_some(),
        locales: locales
            .filter_map(|(name, _)| name.to_str().filter(|name| is_category(name)))
            .map(Into::into)
            .collect(),
        tools: Some(tools(workspace, record, environment)),
        ..Adjustments::default()
    }
}

/// Other variables start with `LC_` only because ssh passes those on.
fn is_category(name: &str) -> bool {
    let categories =
        "ALL ADDRESS COLLATE CTYPE IDENTIFICATION MEASUREMENT MESSAGES MONETARY NAME NUMERIC PAPER TELEPHONE TIME";
    name.strip_prefix("LC_").is_none_or(|category| categories.split(' ').any(|known| known == category))
}

fn tools(workspace: &TrustedWorkspace, record: &Record, environment: &Environment) -> Tools {
    let backend = &record.spec.backend;
    let is_the_images = |name: &&str| {
        let own = record.environment.iter().find_map(|entry| entry.strip_prefix(*name)?.strip_prefix('='));
        own.is_some_and(|own| environment.get(name).is_some_and(|value| value == own))
            && workspace.settings.container_env.iter().chain(&workspace.settings.env).all(|(set, _)| set != name)
    };
    let is_in_a_mount =
        |name: &&str| environment.get(name).is_some_and(|path| record.spec.mount_at(path.as_ref()).is_some());
    let movable = ["CARGO_HOME", "GEM_HOME"].into_iter().filter(|name| is_the_images(name) && !is_in_a_mount(name));
    // A dev container's scripts expect pip's programs in `~/.local/bin`, and there that is not the host's.
    let moves_pip = environment.get("PYTHONUSERBASE").is_none() && record.spec.image_home().is_none();
    let movable = movable.chain(moves_pip.then_some("PYTHONUSERBASE"));
    Tools {
        directory: match backend {
            Backend::Attached => format!("{}/tools", scratch_directory(&workspace.dir, record)),
            _ => format!("{RUNTIME}/run/.tools"),
        },
        is_kept: *backend != Backend::Attached,
        has_own_system: backend.has_own_image() && !record.spec.files.is_synced() && !workspace.settings.private_home,
        movable: if backend.has_own_image() { movable.map(Into::into).collect() } else { Vec::new() },
    }
}

/// A place for dual's files in a container that shares no directory of dual's with the host. /dev/shm will not do,
/// because programs cannot be run from there.
pub fn scratch_directory(dir: &WorkspaceDir, record: &Record) -> String {
    // A synced container has a volume there, whatever the image has.
    if record.spec.files.is_synced() {
        return format!("{RUNTIME}/run/.copies");
    }
    let user = record.user.as_deref().unwrap_or_default().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!("/var/tmp/{PREFIX}{}-{user}", dir.hash())
}
