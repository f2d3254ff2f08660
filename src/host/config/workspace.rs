//! Reads a workspace, and checks that its files are the ones that were trusted.

use std::path::{Path, PathBuf};

use super::devcontainer::Reading;
use super::error::TrustError;
use super::files::{self, Files, Texts};
use super::implied::{self, Cause, ImpliedMount};
use super::parse::Parsed;
use super::records::records_about;
use super::source::{Reader, Version, settings_json};
use super::version_files;
use crate::common::model::grants::{Credentials, GitCredentials};
use crate::common::model::invocation::Invocation;
use crate::common::model::record::{self, Access};
use crate::common::model::report::{self, Failure, Result};
use crate::common::model::settings::{MountRequest, Settings, Source};
use crate::host::policy::{Action, CommandRule, Layer};
use crate::host::state::git::{Repository, is_git_directory};
use crate::host::state::last_trusted::LastTrusted;
use crate::host::state::trust::{Records, Trust};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, digest, user_home};

/// A `.dual.toml` and the files it names, as they are now.
pub struct Workspace {
    pub root: PathBuf,
    pub file: PathBuf,
    pub local_file: Option<PathBuf>,
    pub is_trusted: bool,
    /// The Dockerfile, devcontainer.json and compose files that it names.
    pub named_files: Vec<PathBuf>,
    repository: Option<Repository>,
    text: String,
    parsed: Parsed,
    records: Records,
    trust: Trust,
    last_trusted: LastTrusted,
    /// Of the bytes that were parsed.
    hash: String,
    fingerprint: String,
    /// The hash of a record that covers fewer files, and must not outlast this version's.
    older_record: Option<String>,
}

/// A workspace whose settings may be acted on. Only the trust check makes one.
#[derive(Debug, Clone)]
pub struct TrustedWorkspace {
    pub home: Home,
    pub dir: WorkspaceDir,
    pub root: PathBuf,
    pub repository: Option<Repository>,
    /// The repository and the sibling packages.
    pub implied_mounts: Vec<PathBuf>,
    pub settings: Settings,
    /// Changes when the container must be made anew.
    pub fingerprint: String,
    /// It has no `.dual.toml`.
    pub is_bare: bool,
    _checked: (),
}

impl Workspace {
    pub fn read(home: &Home, root: PathBuf, invocation: &Invocation) -> Self {
        Self::read_with(home, root, invocation, |reader| reader.in_force())
    }

    /// All that its files say, as `dual trust` must show it. An older record may keep some of that off.
    pub fn whole(&self, home: &Home, invocation: &Invocation) -> Self {
        let whole = Self::read_with(home, self.root.clone(), invocation, |reader| reader.read(Reading::Whole));
        let is_older = self.trust.is_of_first_release() && self.hash != whole.hash;
        Self { older_record: is_older.then(|| self.hash.clone()), ..whole }
    }

    fn read_with(home: &Home, root: PathBuf, invocation: &Invocation, choose: fn(&Reader<'_>) -> Version) -> Self {
        let files = Files::at(&root);
        let texts = files.read();
        let (text, parse) = (texts.joined(), || super::grants::with_own_container(texts.parse(), home, &root));
        let repository = Repository::around(&root);
        let records = records_about(home, &root, repository.as_ref());
        let Version { mut parsed, named_files, hash, fingerprint, trust } =
            choose(&Reader { home, root: &root, invocation, records: &records, text: &text, parse: &parse });
        parsed.settings.grants.credentials = match &trust {
            _ if !parsed.settings.has_credentials() => Credentials::None,
            trust if trust.is_of_first_release() => Credentials::NotShown,
            Trust::Accepted { credentials: Some(git), .. } if git.helpers().next().is_some() => {
                Credentials::Git(git.clone())
            }
            _ => Credentials::None,
        };
        Self {
            is_trusted: parsed.fault.is_none() && matches!(trust, Trust::Accepted { .. }),
            trust,
            last_trusted: LastTrusted::of(home, &root),
            named_files,
            older_record: None,
            root,
            file: files.first(),
            local_file: files.local,
            repository,
            text,
            parsed,
            records,
            hash,
            fingerprint,
        }
    }

    pub fn fault(&self) -> Option<&Failure> {
        self.parsed.fault.as_ref()
    }

    pub fn settings(&self) -> &Settings {
        &self.parsed.settings
    }

    pub fn implied_mounts(&self) -> Vec<ImpliedMount> {
        implied::find(&self.root, self.repository.as_ref(), self.settings())
    }

    /// The layer as it is written, trusted or not.
    pub fn written_layer(&self) -> &Layer {
        &self.parsed.layer
    }

    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.parsed.warnings.clone();
        let settings = self.settings();
        let shapes_container = settings.shares_network
            || settings.shares_processes
            || settings.private_home
            || !settings.mounts.is_empty()
            || !settings.volumes.is_empty();
        if matches!(settings.source, Source::Attached(_)) && shapes_container {
            warnings.push(
                "`network`, `processes`, `home`, `mounts` and `anonymous_volumes` have no effect on an attached container".into(),
            );
        }
        if matches!(settings.source, Source::Compose(_)) && settings.shares_network {
            warnings.push("`network` has no effect on a compose service; its `network_mode` decides".into());
        }
        let withheld = settings.withheld.iter().flatten();
        warnings
            .extend(withheld.map(|what| format!("devcontainer.json: {what} stays off until the next `dual trust`")));
        warnings.extend(settings.withholds_pod.then(|| "[kubernetes] stays off until the next `dual trust`".into()));
        let in_force = settings.for_commands();
        let cut = [
            ("host_ports", in_force.localhost != settings.localhost),
            ("docker", in_force.grants.docker != settings.grants.docker),
            ("host_commands", in_force.grants.host_commands != settings.grants.host_commands),
        ];
        warnings.extend(cut.iter().filter(|(_, is_cut)| *is_cut).map(|(key, _)| {
            format!("others may be able to enter a pod, so it gets `{key}` only from a file that has [kubernetes]")
        }));
        let holds_home = user_home().is_ok_and(|home| {
            let is_mounted =
                |mount: &MountRequest| !mount.read_only && mount.source == record::Source::Host(home.clone());
            home.starts_with(&self.root) || settings.mounts.iter().any(is_mounted)
        });
        if self.parsed.has_create_commands && (!settings.private_home || holds_home) {
            let next = if holds_home {
                "read them before a command starts the container"
            } else {
                "add `home = \"private\"` to .dual.toml"
            };
            warnings.push(format!(
                "devcontainer.json's commands expect a HOME of their own, and would get your real one; {next}"
            ));
        }
        warnings
    }

    pub(super) fn audits_all(&self) -> bool {
        self.is_trusted && self.parsed.audits_all
    }

    /// Until a change is trusted, what either version routes or blocks stays so.
    pub(super) fn layer(&self) -> Layer {
        let now = Layer { only_tightens: true, ..self.parsed.layer.clone() };
        if self.is_trusted {
            return now;
        }
        let last = Texts::stored(&self.root, &self.last_text()).parse().layer;
        let was_accepted = self.records.latest().is_some();
        let both_pass = |rule: &&CommandRule| {
            was_accepted && rule.passes() && last.commands.iter().any(|old| old.passes() && old.words == rule.words)
        };
        let passes: Vec<CommandRule> = now.commands.iter().filter(both_pass).cloned().collect();
        let (mut layer, last) = (now.without_passes(), last.without_passes());
        layer.commands.extend(passes.into_iter().chain(last.commands));
        // Between rules for the same words the last wins.
        layer.commands.sort_by_key(|rule| rule.action == Action::Block);
        layer.guard.extend(last.guard);
        layer.locked = layer.locked.or(last.locked);
        layer
    }

    pub fn trust(&self, credentials: GitCredentials) -> Result<()> {
        if let Some(fault) = self.fault() {
            return Err(fault.clone());
        }
        let mut mounts =
            if let Trust::Accepted { mounts: Some(mounts), .. } = &self.trust { mounts.clone() } else { Vec::new() };
        let implied = self.implied_mounts().into_iter().filter(|mount| mount.needs_trust);
        mounts.extend(implied.flat_map(|mount| implied::spellings(&mount.path, &self.root)));
        mounts.sort();
        mounts.dedup();
        self.records.add(&self.hash, &self.root, &self.text, mounts, credentials)?;
        self.older_record.iter().try_for_each(|hash| self.records.remove(hash))?;
        Ok(self.last_trusted.save(&self.text)?)
    }

    /// The next image's metadata is taken as it is.
    pub fn trust_next_image(&self, home: &Home) -> Result<()> {
        Ok(self.records.forget_image_access(&WorkspaceDir::of(home, &self.root).id, &self.fingerprint)?)
    }

    /// Notes that this version is in force here. A caller that may not write there goes on without.
    pub fn remember(&self) {
        if self.is_trusted {
            let _ = self.last_trusted.save(&self.text);
        }
    }

    pub fn revoke(&self) -> Result<()> {
        Ok(self.records.revoke()?)
    }

    pub fn trusted(&self, home: &Home) -> std::result::Result<TrustedWorkspace, TrustError> {
        let file = || self.file.clone();
        match &self.trust {
            Trust::Damaged(record) => return Err(TrustError::Damaged { record: record.clone(), file: file() }),
            _ if self.is_trusted => {}
            _ if self.records.latest().is_some() => return Err(TrustError::Changed(self.changed_file())),
            _ => return Err(TrustError::Untrusted(file())),
        }
        let implied = self.implied_mounts();
        let accepted = self.accepted_mounts(home, &implied);
        let is_accepted = |path: &Path| implied::spellings(path, &self.root).iter().any(|path| accepted.contains(path));
        if let Some(mount) = implied.iter().find(|mount| mount.needs_trust && !is_accepted(&mount.path)) {
            return Err(TrustError::UntrustedMount { mount: mount.clone(), root: self.root.clone() });
        }
        version_files::check(&self.settings().version_files, &self.root)?;
        let (repository, settings) = (self.repository.clone(), self.settings().for_commands());
        TrustedWorkspace::new(home, &self.root, repository, implied, settings, self.fingerprint.clone())
    }

    fn last_text(&self) -> String {
        self.last_trusted.text().or_else(|| self.records.latest()).unwrap_or_default()
    }

    fn changed_file(&self) -> PathBuf {
        let last = self.last_text();
        self.local_file.clone().filter(|_| files::differ_locally(&last, &self.text)).unwrap_or(self.file.clone())
    }

    fn accepted_mounts(&self, home: &Home, implied: &[ImpliedMount]) -> Vec<PathBuf> {
        if let Trust::Accepted { mounts: Some(mounts), .. } = &self.trust {
            return mounts.clone();
        }
        let dir = WorkspaceDir::of(home, &self.root);
        self.records.inherited_mounts(&dir.id, || {
            let record = dir.record();
            let was_mounted = |mount: &&ImpliedMount| {
                let is_sound =
                    mount.cause != Cause::Git || self.root.starts_with(&mount.path) || is_git_directory(&mount.path);
                is_sound && record.as_ref().is_none_or(|record| record.spec.access(&mount.path) != Access::None)
            };
            implied.iter().filter(was_mounted).map(|mount| mount.path.clone()).collect()
        })
    }
}

impl TrustedWorkspace {
    /// With no file there is nothing to trust, so what would need that is left out.
    pub(super) fn bare(home: &Home, root: &Path) -> Result<Self> {
        let (settings, repository) = (Settings::default(), Repository::around(root));
        let fingerprint = digest(&[&settings_json(&settings)]);
        let (left_out, implied): (Vec<ImpliedMount>, Vec<ImpliedMount>) =
            implied::find(root, repository.as_ref(), &settings).into_iter().partition(|mount| mount.needs_trust);
        for mount in left_out {
            let message = format!("{}, {}, is not mounted", mount.path.display(), mount.cause.describe());
            report::warn(Failure::new(message).hint("`dual init` makes this a workspace, and trusts that"));
        }
        Ok(Self { is_bare: true, ..Self::new(home, root, repository, implied, settings, fingerprint)? })
    }

    fn new(
        home: &Home,
        root: &Path,
        repository: Option<Repository>,
        implied: Vec<ImpliedMount>,
        settings: Settings,
        fingerprint: String,
    ) -> std::result::Result<Self, TrustError> {
        if root.parent().is_none() || root.to_str().is_none() {
            return Err(TrustError::BadRoot(root.into()));
        }
        Ok(Self {
            home: home.clone(),
            dir: WorkspaceDir::of(home, root),
            root: root.into(),
            repository,
            implied_mounts: implied
                .into_iter()
                .filter(|mount| mount.cause != Cause::Link)
                .map(|mount| mount.path)
                .collect(),
            settings,
            fingerprint,
            is_bare: false,
            _checked: (),
        })
    }
}
