//! Where the container comes from: the files that say so, and how much of them a trust record covers.

use std::path::{Path, PathBuf};

use super::devcontainer::{self, Reading};
use super::kubernetes;
use super::parse::Parsed;
use crate::common::model::dev_container::Hook;
use crate::common::model::invocation::Invocation;
use crate::common::model::record;
use crate::common::model::report::{Failure, Result};
use crate::common::model::settings::{Settings, Source};
use crate::host::state::trust::{Records, Trust};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, digest, text};

/// A workspace's files, and what they come to.
pub struct Version {
    pub parsed: Parsed,
    /// The Dockerfile, devcontainer.json and the like.
    pub named_files: Vec<PathBuf>,
    /// Of the bytes that were parsed.
    pub hash: String,
    pub fingerprint: String,
    pub trust: Trust,
}

pub struct Reader<'a> {
    pub home: &'a Home,
    pub root: &'a Path,
    pub invocation: &'a Invocation,
    pub records: &'a Records,
    /// The workspace's own settings, and a way to parse them.
    pub text: &'a str,
    pub parse: &'a dyn Fn() -> Parsed,
}

impl Reader<'_> {
    /// All that the files say, unless they were trusted when dual applied less of them.
    pub fn in_force(&self) -> Version {
        let whole = self.read(Reading::Whole);
        let has_grown = whole.parsed.devcontainer.is_some() || whole.parsed.kubernetes.is_some();
        if !has_grown || whole.trust.is_current() && whole.parsed.fault.is_none() {
            return whole;
        }
        Some(self.read(Reading::AsFirstRelease)).filter(|old| old.trust.is_of_first_release()).unwrap_or(whole)
    }

    pub fn read(&self, reading: Reading) -> Version {
        let mut parsed = (self.parse)();
        match reading {
            Reading::Whole => kubernetes::apply(&mut parsed),
            Reading::AsFirstRelease => parsed.settings.withholds_pod = parsed.kubernetes.is_some(),
        }
        // Taken before devcontainer.json is merged in, as its variables differ from caller to caller.
        let mut own_settings = settings_json(&parsed.settings);
        let named = self.read_named_files(&mut parsed, reading).unwrap_or_else(|fault| {
            parsed.fault.get_or_insert(fault);
            Vec::new()
        });
        // The same files ask more of the container than they did of release 0.1's.
        own_settings.extend(parsed.settings.dev_container.iter().flat_map(|_| b"whole"));
        // `shared` decides which volume the container gets for such a name.
        for mount in &parsed.settings.mounts {
            if let record::Source::Volume(name) = &mount.source
                && parsed.settings.shared.has_name(name)
            {
                own_settings.extend(format!("shared {name}").bytes());
            }
        }
        let with_named = |first: &[u8]| {
            digest(&[first].into_iter().chain(named.iter().map(|(_, bytes)| &bytes[..])).collect::<Vec<&[u8]>>())
        };
        let (hash, fingerprint) = (with_named(self.text.as_bytes()), with_named(&own_settings));
        let trust = self.records.check(&hash, self.text);
        Version { parsed, named_files: named.into_iter().map(|(file, _)| file).collect(), hash, fingerprint, trust }
    }

    fn read_named_files(&self, parsed: &mut Parsed, reading: Reading) -> Result<Vec<(PathBuf, Vec<u8>)>> {
        let (mut named, mut more) = (Vec::new(), Vec::new());
        if let Some(path) = &parsed.devcontainer {
            let file = devcontainer::locate(path)?;
            let (text, id) = (text::read(&file)?, WorkspaceDir::of(self.home, self.root).id);
            let place = devcontainer::Place { file: &file, root: self.root, id: &id, invocation: self.invocation };
            let own_commands = parsed.settings.setup.len();
            let findings = devcontainer::apply(&text, &place, reading, &mut parsed.settings)?;
            parsed.warnings.extend(findings.warnings);
            let stages = parsed.settings.dev_container.iter().flat_map(|dev| &dev.stages);
            parsed.has_create_commands = parsed.settings.setup.len() > own_commands
                || stages.into_iter().any(|stage| stage.hook != Hook::Initialize);
            named.push((file, text.into_bytes()));
            more = findings.files;
        }
        if let Source::Build(build) = &parsed.settings.source {
            named.push((build.dockerfile.clone(), text::bytes(&build.dockerfile)?));
        }
        refuse_inapplicable_keys(&parsed.settings, self.root)?;
        Ok(named.into_iter().chain(more).collect())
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
        _ => return Ok(()),
    };
    Err(Failure::new(format!("`{key}` cannot apply in {}, as {reason}", root.display())).hint(hint))
}
