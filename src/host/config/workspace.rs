//! Reads a workspace, and checks that its files are the ones that were trusted.

use std::path::{Path, PathBuf};

use super::error::TrustError;
use super::files::{self, FILE_NAME, Files, Texts};
use super::implied::{self, Cause, ImpliedMount};
use super::parse::Parsed;
use super::source::{Reader, Version, settings_json};
use super::version_files;
use crate::common::model::grants::{Credentials, Docker, GitCredentials};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::mount;
use crate::common::model::mount::MountRequest;
use crate::common::model::report::{self, Failure, Result};
use crate::common::model::settings::{Processes, Settings, Source};
use crate::common::model::spec::Access;
use crate::host::policy::{Action, Class, CommandRule, Layer};
use crate::host::state::git::{Repository, is_git_directory};
use crate::host::state::identity::Identity;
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
    home: Home,
    identity: Identity,
    repository: Option<Repository>,
    text: String,
    /// The `.dual.toml` is gone, and the text is the one that was last in force.
    has_lost_file: bool,
    parsed: Parsed,
    records: Records,
    trust: Trust,
    /// The hash of the bytes that were parsed.
    hash: String,
    fingerprint: String,
}

/// A workspace whose settings may be acted on. Only the trust check makes one.
#[derive(Debug, Clone)]
pub struct TrustedWorkspace {
    pub home: Home,
    pub identity: Identity,
    pub dir: WorkspaceDir,
    pub root: PathBuf,
    pub repository: Option<Repository>,
    /// The repository and the sibling packages.
    pub implied_mounts: Vec<PathBuf>,
    /// The objects of other repositories that this one reads. They are mounted read-only.
    pub borrowed_objects: Vec<PathBuf>,
    pub settings: Settings,
    /// Changes when the container must be made anew.
    pub fingerprint: String,
    /// It has no `.dual.toml`.
    pub is_bare: bool,
    _checked: (),
}

impl Workspace {
    /// If the `.dual.toml` is stashed, deleted or not on this branch, its last trusted version is read in its place.
    pub fn read(home: &Home, root: PathBuf, invocation: &Invocation) -> Self {
        let files = Files::at(&root);
        Self::with_files(home, root, files, invocation)
    }

    /// As `read`, for a caller that has found the files already.
    pub(super) fn with_files(home: &Home, root: PathBuf, files: Files, invocation: &Invocation) -> Self {
        let may_be_lost = files.shared.is_none();
        Self::read_files(home, root, files, may_be_lost, invocation)
    }

    /// The workspace as `dual trust` must take it. A local file that is left alone is meant to stand alone.
    pub fn as_written(&self, invocation: &Invocation) -> Self {
        let files = Files::at(&self.root);
        let may_be_lost = !files.exist();
        Self::read_files(&self.home, self.root.clone(), files, may_be_lost, invocation)
    }

    fn read_files(home: &Home, root: PathBuf, files: Files, may_be_lost: bool, invocation: &Invocation) -> Self {
        let repository = Repository::around(&root);
        let stored = Identity::in_repository(home, &root, repository.as_ref()).and_then(|identity| {
            let lost_text = if may_be_lost { identity.text_in_force(home, repository.as_ref())? } else { None };
            Ok((identity, lost_text, Records::in_repository(home, &root, repository.as_ref())?))
        });
        let ((identity, lost_text, records), damage) = match stored {
            Ok(stored) => (stored, None),
            Err(damage) => (
                (Identity::new(home, &root, 0), None, Records::by_path(home, &root, repository.as_ref())),
                Some(damage),
            ),
        };
        let texts = match &lost_text {
            Some(text) => files.read().with_stored(text),
            None => files.read(),
        };
        let text = texts.joined();
        let Version { mut parsed, named_files, hash, fingerprint } =
            Reader { home, identity: &identity, invocation }.read(&text, texts.parse());
        let trust = records.check(&hash, &text);
        // A damaged trust record is reported first, because `dual trust` repairs both.
        if !matches!(trust, Trust::Damaged(_)) {
            parsed.fault = damage.map(Failure::from).or(parsed.fault);
        }
        if let Trust::Accepted { credentials: Some(git), .. } = &trust
            && git.helpers().next().is_some()
            && parsed.settings.has_credentials()
        {
            parsed.settings.grants.credentials = Credentials::Git(git.clone());
        }
        let is_accepted = matches!(trust, Trust::Accepted { .. })
            && not_covered(&trust, &parsed.settings, repository.as_ref()).is_none();
        Self {
            is_trusted: parsed.fault.is_none() && is_accepted,
            has_lost_file: lost_text.is_some_and(|text| files::has_shared_text(&text) || files.local.is_none()),
            home: home.clone(),
            identity,
            trust,
            named_files,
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

    /// Says so if the workspace goes on without its `.dual.toml`.
    pub fn lost_file(&self) -> Option<Failure> {
        if !self.has_lost_file {
            return None;
        }
        let file = self.root.join(FILE_NAME);
        let message = format!("{} is gone, so the workspace goes on with its last trusted version", file.display());
        Some(Failure::new(message).hint("if the workspace is over, run `dual down`"))
    }

    pub fn fault(&self) -> Option<&Failure> {
        self.parsed.fault.as_ref()
    }

    pub fn settings(&self) -> &Settings {
        &self.parsed.settings
    }

    pub fn repository(&self) -> Option<&Repository> {
        self.repository.as_ref()
    }

    /// Whether the `.dual.toml` itself is a trusted one, even if a file that it names is absent or has changed.
    pub fn has_trusted_text(&self) -> bool {
        self.is_trusted || self.last_text() == self.text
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
        warnings.extend(self.lost_file().map(|lost| lost.message));
        let settings = self.settings();
        let shapes_container = settings.shares_network
            || settings.processes == Processes::Host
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
        if settings.grants.docker != Docker::Own && !self.parsed.layer.own_classes().is_empty() {
            warnings.push("`own = \"allow\"` has no effect without `docker = \"own\"`".into());
        }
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
                |mount: &MountRequest| !mount.read_only && mount.source == mount::Source::Host(home.clone());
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
            return if matches!(self.trust, Trust::Accepted { covers_own: true, .. }) {
                now
            } else {
                now.without_own()
            };
        }
        let last = Texts::stored(&self.root, &self.last_text()).parse().layer;
        let was_accepted = self.was_ever_trusted();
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
        layer.own = layer.own.or(last.own);
        layer
    }

    /// Whether trusting the files would have `own = "allow"` cover a class that it has not covered here so far.
    pub fn would_grant_own(&self) -> bool {
        let granted = self.granted_own();
        self.parsed.layer.own_classes().iter().any(|class| !granted.contains(class))
    }

    pub fn has_granted_own(&self) -> bool {
        !self.granted_own().is_empty()
    }

    /// The classes that `own = "allow"` covers in the version that is trusted, or was in force last.
    fn granted_own(&self) -> Vec<Class> {
        let text = if self.is_trusted { self.text.clone() } else { self.last_text() };
        if self.records.covers_own(&text) {
            Texts::stored(&self.root, &text).parse().layer.own_classes()
        } else {
            Vec::new()
        }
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
        Ok(self.identity.update(&self.home, |stored| stored.last_trusted = Some(self.text.clone()))?)
    }

    /// The next image's metadata is taken as it is.
    pub fn trust_next_image(&self) -> Result<()> {
        Ok(self.records.forget_image_access(&self.identity.id, &self.fingerprint)?)
    }

    /// Notes that this version is in force here. A caller that may not write dual's files goes on without that.
    pub fn remember(&self) {
        let Some(text) = self.trusted_text() else { return };
        let noted = if self.identity.last_trusted.as_deref() == Some(text) {
            self.identity.clone().register(&self.home).map(drop)
        } else {
            self.identity.update(&self.home, |stored| stored.last_trusted = Some(text.into()))
        };
        noted.or_log("note the trusted version");
    }

    pub(super) fn trusted_text(&self) -> Option<&str> {
        self.is_trusted.then_some(&self.text)
    }

    pub(super) fn was_ever_trusted(&self) -> bool {
        self.records.latest().is_some()
    }

    /// The settings that were last in force, whatever the files say now.
    pub(super) fn last_settings(&self) -> Settings {
        Texts::stored(&self.root, &self.last_text()).parse().settings
    }

    /// Ends the trust of every worktree of the repository. None of them goes on with a stored version either.
    pub fn revoke(&self) -> Result<()> {
        for other in Identity::each(&self.home)?.flatten().filter(|other| other.last_trusted.is_some()) {
            let Some(root) = other.present_root(&self.home) else { continue };
            if Records::of(&self.home, &root).is_ok_and(|records| records == self.records) {
                other.update(&self.home, |stored| stored.last_trusted = None)?;
            }
        }
        Ok(self.records.revoke()?)
    }

    /// Records the mounts that are in use, if the trust record lists none.
    pub(super) fn record_mounts_in_use(&self) {
        if self.trust.is_of_first_release() {
            self.accepted_mounts(&self.implied_mounts());
        }
    }

    pub fn trusted(&self, home: &Home) -> std::result::Result<TrustedWorkspace, TrustError> {
        let file = || self.file.clone();
        match &self.trust {
            Trust::Damaged(record) => return Err(TrustError::Damaged { record: record.clone(), file: file() }),
            _ if self.is_trusted => {}
            trust if let Some(what) = not_covered(trust, self.settings(), self.repository.as_ref()) => {
                return Err(TrustError::CoversTooLittle { file: file(), what });
            }
            _ if self.was_ever_trusted() => return Err(TrustError::Changed(self.changed_file())),
            _ => return Err(TrustError::Untrusted(file())),
        }
        let implied = self.implied_mounts();
        let accepted = self.accepted_mounts(&implied);
        let is_accepted = |path: &Path| implied::spellings(path, &self.root).iter().any(|path| accepted.contains(path));
        if let Some(mount) = implied.iter().find(|mount| mount.needs_trust && !is_accepted(&mount.path)) {
            return Err(TrustError::UntrustedMount { mount: mount.clone(), root: self.root.clone() });
        }
        if let Some((file, version)) = version_files::first_changed(&self.settings().version_files)?.cloned() {
            return Err(TrustError::OtherVersion { file, version, root: self.root.clone() });
        }
        let (repository, settings) = (self.repository.clone(), self.settings().for_commands());
        TrustedWorkspace::new(home, self.identity.clone(), repository, implied, settings, self.fingerprint.clone())
    }

    fn last_text(&self) -> String {
        self.identity.last_trusted.clone().or_else(|| self.records.latest()).unwrap_or_default()
    }

    fn changed_file(&self) -> PathBuf {
        match &self.local_file {
            Some(local) if files::differ_locally(&self.last_text(), &self.text) => local.clone(),
            _ => self.file.clone(),
        }
    }

    fn accepted_mounts(&self, implied: &[ImpliedMount]) -> Vec<PathBuf> {
        if let Trust::Accepted { mounts: Some(mounts), .. } = &self.trust {
            return mounts.clone();
        }
        let dir = self.identity.dir(&self.home);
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

/// What a trust record of release 0.1 does not cover, because that release neither showed nor applied it.
fn not_covered(trust: &Trust, settings: &Settings, repository: Option<&Repository>) -> Option<&'static str> {
    if !trust.is_of_first_release() {
        None
    } else if settings.dev_container.is_some() {
        Some("devcontainer.json")
    } else if settings.kubernetes.is_some() {
        Some("[kubernetes]")
    } else if settings.has_credentials() && repository.is_some_and(Repository::has_web_remote) {
        Some("your git logins")
    } else {
        None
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
        Ok(Self {
            is_bare: true,
            ..Self::new(home, Identity::of(home, root)?, repository, implied, settings, fingerprint)?
        })
    }

    fn new(
        home: &Home,
        identity: Identity,
        repository: Option<Repository>,
        implied: Vec<ImpliedMount>,
        settings: Settings,
        fingerprint: String,
    ) -> std::result::Result<Self, TrustError> {
        if identity.root.parent().is_none() || identity.root.to_str().is_none() {
            return Err(TrustError::BadRoot(identity.root));
        }
        let identity = identity.register(home)?;
        let (borrowed, implied): (Vec<_>, Vec<_>) =
            implied.into_iter().partition(|mount| mount.cause == Cause::Alternates);
        Ok(Self {
            home: home.clone(),
            dir: identity.dir(home),
            root: identity.root.clone(),
            identity,
            repository,
            implied_mounts: implied
                .into_iter()
                .filter(|mount| mount.cause != Cause::Link)
                .map(|mount| mount.path)
                .collect(),
            borrowed_objects: borrowed.into_iter().map(|mount| mount.path).collect(),
            settings,
            fingerprint,
            is_bare: false,
            _checked: (),
        })
    }
}
