//! Reads the files that a workspace's settings name, and hashes all of them for trust and for the container's fingerprint.

use std::path::{Path, PathBuf};

use super::devcontainer;
use super::parse::Parsed;
use crate::common::model::dev_container::Hook;
use crate::common::model::grants::Docker;
use crate::common::model::invocation::Invocation;
use crate::common::model::mount;
use crate::common::model::report::{Failure, Result};
use crate::common::model::settings::{Limits, Settings, Source};
use crate::host::state::claims::{self, Kind};
use crate::host::state::identity::Identity;
use crate::host::state::{self, Home, digest, text};

/// One version of a workspace's files, and what they come to.
pub struct Version {
    pub parsed: Parsed,
    /// The Dockerfile, devcontainer.json and the like.
    pub named_files: Vec<PathBuf>,
    /// The hash of the bytes that were parsed, which is what trust is given to.
    pub hash: String,
    /// Changes when the container must be made anew.
    pub fingerprint: String,
}

pub struct Reader<'a> {
    pub home: &'a Home,
    pub identity: &'a Identity,
    pub invocation: &'a Invocation,
}

impl Reader<'_> {
    /// `parsed` is what `text`, the workspace's own file, says.
    pub fn read(&self, text: &str, mut parsed: Parsed) -> Version {
        if let Err(error) = self.name_own_container(&mut parsed.settings) {
            parsed.fault.get_or_insert(error.into());
        }
        parsed.apply_kubernetes();
        // Taken before devcontainer.json is merged in, because its variables differ from caller to caller.
        let mut own_settings = settings_json(&parsed.settings);
        let named = self.read_named_files(&mut parsed).unwrap_or_else(|fault| {
            parsed.fault.get_or_insert(fault);
            Vec::new()
        });
        // Every dev container's fingerprint has this word. Taking it out would replace them all.
        own_settings.extend(parsed.settings.dev_container.iter().flat_map(|_| b"whole"));
        // `shared` decides which volume the container gets for such a name.
        for mount in &parsed.settings.mounts {
            if let mount::Source::Volume(name) = &mount.source
                && parsed.settings.shared.has_name(name)
            {
                own_settings.extend(format!("shared {name}").bytes());
            }
        }
        let with_named = |first: &[u8]| {
            digest(&[first].into_iter().chain(named.iter().map(|(_, bytes)| &bytes[..])).collect::<Vec<&[u8]>>())
        };
        let (hash, fingerprint) = (with_named(text.as_bytes()), with_named(&own_settings));
        Version { parsed, named_files: named.into_iter().map(|(file, _)| file).collect(), hash, fingerprint }
    }

    /// Under "own", `container` names this workspace's container of that name, as `docker exec` does.
    fn name_own_container(&self, settings: &mut Settings) -> state::Result<()> {
        if let (Docker::Own, Source::Attached(name)) = (settings.grants.docker, &mut settings.source)
            && let Some(claim) = claims::own(&claims::all(self.home)?, &self.identity.label(), Kind::Container, name)
        {
            name.clone_from(&claim.actual);
        }
        Ok(())
    }

    fn read_named_files(&self, parsed: &mut Parsed) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let (mut named, mut more, Identity { id, root, .. }) = (Vec::new(), Vec::new(), self.identity);
        if let Some(path) = &parsed.devcontainer {
            let file = devcontainer::locate(path)?;
            let text = text::read(&file)?;
            let place = devcontainer::Place { file: &file, root, id, invocation: self.invocation };
            let findings = devcontainer::apply(&text, &place, &mut parsed.settings)?;
            parsed.warnings.extend(findings.warnings);
            keep_volumes_after_rename(&mut parsed.settings, &text, self.identity);
            let mut stages = parsed.settings.dev_container.iter().flat_map(|dev| &dev.stages);
            parsed.has_create_commands = stages.any(|stage| stage.hook != Hook::Initialize);
            named.push((file, text.into_bytes()));
            more = findings.files;
        }
        if let Source::Build(build) = &parsed.settings.source {
            named.push((build.dockerfile.clone(), text::bytes(&build.dockerfile)?));
        }
        refuse_inapplicable_keys(&parsed.settings, root)?;
        Ok(named.into_iter().chain(more).collect())
    }
}

/// devcontainer.json may name a volume for the workspace's directory. That stays the first directory, so that a renamed
/// checkout keeps its data.
fn keep_volumes_after_rename(settings: &mut Settings, devcontainer_text: &str, identity: &Identity) {
    let names = [identity.first_root(), &identity.root].map(|root| root.file_name().and_then(|name| name.to_str()));
    let [Some(first), Some(now)] = names else { return };
    for mount in &mut settings.mounts {
        if let mount::Source::Volume(name) = &mut mount.source
            && devcontainer_text.contains(&name.replacen(now, "${localWorkspaceFolderBasename}", 1))
        {
            *name = name.replacen(now, first, 1);
        }
    }
}

pub fn settings_json(settings: &Settings) -> Vec<u8> {
    serde_json::to_vec(settings).unwrap_or_default()
}

fn refuse_inapplicable_keys(settings: &Settings, root: &Path) -> Result<()> {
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
        Source::Attached(_) if settings.limits != Limits::default() => {
            let key = if settings.limits.memory_bytes.is_some() { "memory" } else { "cpu" };
            (
                key,
                "an attached container is not dual's to change",
                "remove that key, and set it where the container is made",
            )
        }
        _ => return Ok(()),
    };
    Err(Failure::new(format!("`{key}` cannot apply in {}, because {reason}", root.display())).hint(hint))
}
