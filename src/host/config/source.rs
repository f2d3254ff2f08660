//! Where the container comes from: the files that say so, and the keys that cannot apply to it.

use std::path::{Path, PathBuf};

use super::devcontainer;
use super::parse::Parsed;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result};
use crate::common::model::settings::{Settings, Source};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, text};

pub fn read_named_files(
    parsed: &mut Parsed,
    root: &Path,
    home: &Home,
    invocation: &Invocation,
) -> Result<Vec<(PathBuf, Vec<u8>)>> {
    let mut named = Vec::new();
    if let Some(path) = &parsed.devcontainer {
        let file = if path.is_dir() { path.join("devcontainer.json") } else { path.clone() };
        let text = text::read(&file)?;
        let place = devcontainer::Place { file: &file, root, id: &WorkspaceDir::of(home, root).id, invocation };
        let own_commands = parsed.settings.setup.len();
        parsed.warnings.extend(devcontainer::apply(&text, &place, &mut parsed.settings)?);
        parsed.has_create_commands = parsed.settings.setup.len() > own_commands;
        named.push((file, text.into_bytes()));
    }
    if let Source::Build(build) = &parsed.settings.source {
        named.push((build.dockerfile.clone(), text::bytes(&build.dockerfile)?));
    }
    refuse_misfits(&parsed.settings, root)?;
    Ok(named)
}

fn refuse_misfits(settings: &Settings, root: &Path) -> Result<()> {
    let name_an_image = "remove that key, or name an `image`";
    let (key, reason, hint) = match &settings.source {
        Source::Host if settings.platform.is_some() => {
            ("platform", "the `host` image is this machine's own system", name_an_image)
        }
        Source::Host if !settings.root_setup.is_empty() => {
            ("root_setup", "the `host` image is this machine's own system, read-only", name_an_image)
        }
        Source::Attached(_) if settings.platform.is_some() => {
            ("platform", "dual does not make an attached container", "remove that key")
        }
        _ => return Ok(()),
    };
    Err(Failure::new(format!("`{key}` cannot apply in {}, as {reason}", root.display())).hint(hint))
}
