//! Under `docker = "own"`, each worktree has its own of the volumes that a dev container names.

use std::path::PathBuf;

use crate::common::model::grants::Docker;
use crate::common::model::mount::Source;
use crate::common::model::report;
use crate::common::model::settings::Settings;
use crate::common::model::spec::ContainerSpec;
use crate::host::state::claims::{self, Claim, Kind};
use crate::host::state::git::{self, Repository};
use crate::host::state::identity::Identity;
use crate::host::state::{files, text};
use crate::host::target::docker::Engine;
use crate::host::target::docker::labels::WORKSPACE_LABEL;
use crate::host::target::{Result, Subject, TargetError};

/// What is known of a name that the workspace has no claim to yet.
#[derive(Debug, Clone, Copy, Default)]
struct Facts {
    is_main: bool,
    /// A volume has the name as it is written.
    exists: bool,
    /// A volume has the name with the workspace's suffix.
    has_own: bool,
    is_read_only: bool,
    /// The file makes the name from the checkout's, which no other checkout has.
    is_named_for_checkout: bool,
    is_claimed_by_sibling: bool,
    is_used_by_sibling: bool,
}

#[derive(Debug, PartialEq, Eq)]
enum Choice {
    /// The name as it is written, which becomes this workspace's.
    Take,
    /// The name as it is written, only to read what someone else has put there.
    Borrow,
    Suffix,
    Refuse,
}

fn choose(facts: Facts) -> Choice {
    let is_siblings = facts.is_claimed_by_sibling || facts.is_used_by_sibling;
    match facts {
        Facts { has_own: true, .. } => Choice::Suffix,
        Facts { is_read_only: true, .. } => Choice::Borrow,
        Facts { is_main: true, is_claimed_by_sibling: false, .. } => Choice::Take,
        _ if is_siblings => Choice::Suffix,
        Facts { is_named_for_checkout: true, .. } => Choice::Take,
        Facts { exists: true, .. } => Choice::Refuse,
        _ => Choice::Suffix,
    }
}

/// The spec with the engine's names for those volumes. `settings` have the image's metadata merged in.
pub fn with_own_names(
    engine: &Engine,
    subject: Subject<'_>,
    settings: &Settings,
    spec: &ContainerSpec,
) -> Result<ContainerSpec> {
    let (volumes, mut spec) = (Volumes::new(engine, subject)?, spec.clone());
    for name in volumes.names(settings) {
        let source = Source::Volume(name.into());
        let is_read_only = spec.mounts.iter().all(|mount| mount.source != source || mount.read_only);
        let actual = volumes.resolve(name, is_read_only)?;
        for mount in spec.mounts.iter_mut().filter(|mount| mount.source == source) {
            mount.source = Source::Volume(actual.clone());
        }
    }
    Ok(spec)
}

/// To be called before a container is removed. If it got a volume under the plain name, and no sibling has that
/// volume too, the container is the only proof of whose data that is.
pub fn keep_those_of(engine: &Engine, subject: Subject<'_>, old: &ContainerSpec) -> Result<()> {
    let volumes = Volumes::new(engine, subject)?;
    if subject.settings.grants.docker != Docker::Own
        || subject.settings.dev_container.is_none()
        || old.backend.service().is_some()
    {
        return Ok(());
    }
    if volumes.may_have_lost_mains_container() {
        return Ok(());
    }
    for mount in old.mounts.iter().filter(|mount| !mount.read_only) {
        let Source::Volume(name) = &mount.source else { continue };
        let is_duals = name.contains(&subject.dir.id) || old.inherited_volumes.values().any(|own| own == name);
        if is_duals || subject.settings.shared.has_name(name) || volumes.own_claim(name)?.is_some() {
            continue;
        }
        if !volumes.is_claimed_by_sibling(name)? && !volumes.is_used_by_sibling(name)? {
            volumes.claim(name, name)?;
        }
    }
    Ok(())
}

struct Volumes<'a> {
    engine: &'a Engine,
    subject: Subject<'a>,
    identity: Identity,
}

impl<'s> Volumes<'s> {
    fn new(engine: &'s Engine, subject: Subject<'s>) -> Result<Self> {
        Ok(Self { engine, subject, identity: Identity::of(subject.home, subject.root)? })
    }

    /// The names that two checkouts could have in common, and may not.
    fn names<'a>(&self, settings: &'a Settings) -> Vec<&'a str> {
        if settings.grants.docker != Docker::Own {
            return Vec::new();
        }
        let named = settings.mounts.iter().filter_map(|mount| match &mount.source {
            Source::Volume(name) => Some(name.as_str()),
            _ => None,
        });
        named
            .filter(|name| !name.is_empty() && !name.contains(&self.subject.dir.id) && !settings.shared.has_name(name))
            .collect()
    }

    fn resolve(&self, name: &str, is_read_only: bool) -> Result<String> {
        if let Some(claim) = self.own_claim(name)? {
            return Ok(claim.actual);
        }
        let refusal = |cause: String| TargetError::Refused { action: "give the container its volumes", cause };
        let suffixed = format!("{name}{}", self.identity.suffix());
        let facts = Facts {
            is_main: git::is_in_main_checkout(self.subject.root)
                .map_err(|failure| refusal(format!("{failure}; {}", failure.hint.as_deref().unwrap_or_default())))?,
            exists: self.exists(name)?,
            has_own: self.exists(&suffixed)?,
            is_read_only,
            is_named_for_checkout: self.is_named_for_checkout(name)?,
            is_claimed_by_sibling: self.is_claimed_by_sibling(name)?,
            is_used_by_sibling: self.is_used_by_sibling(name)?,
        };
        match choose(facts) {
            Choice::Take => self.claim(name, name),
            Choice::Borrow => Ok(name.into()),
            Choice::Suffix => {
                if facts.exists && !facts.has_own {
                    report::note(format!(
                        "the volume `{name}` is another checkout's, so this workspace gets the empty `{suffixed}`, unless `shared` lists the name"
                    ));
                }
                self.claim(name, &suffixed)
            }
            Choice::Refuse => Err(refusal(format!(
                "nothing says whose the volume `{name}` is, and this workspace would get a new, empty one in its place; {}",
                claims::ways_to_a_volume(name)
            ))),
        }
    }

    fn exists(&self, name: &str) -> Result<bool> {
        Ok(self.engine.volume(name)?.is_some())
    }

    fn is_named_for_checkout(&self, name: &str) -> Result<bool> {
        let Subject { root, settings, .. } = self.subject;
        let (Some(dev), Some(folder)) = (&settings.dev_container, root.file_name().and_then(|name| name.to_str()))
        else {
            return Ok(false);
        };
        let is_unique = Repository::around(root)
            .is_some_and(|own| own.top == root && own.checkouts().all(|top| top == root || !top.ends_with(folder)));
        let written = name.replacen(folder, "${localWorkspaceFolderBasename}", 1);
        Ok(is_unique && written != name && text::read(&dev.file)?.contains(&written))
    }

    /// Whether the main checkout once had a container, which is gone, and with it the proof of what it used.
    fn may_have_lost_mains_container(&self) -> bool {
        let Subject { home, root, .. } = self.subject;
        let in_main = |own: Repository| {
            Some(git::main_checkout(&own)?.components().chain(root.strip_prefix(&own.top).ok()?.components()).collect())
        };
        let main: Option<PathBuf> = Repository::around(root).and_then(in_main);
        main.filter(|main| main != root)
            .and_then(|main| Some(Identity::of(home, &main).ok()?.dir(home)))
            .is_some_and(|dir| !files::is_absent(&dir.shared()) && dir.record().is_none())
    }

    fn own_claim(&self, name: &str) -> Result<Option<Claim>> {
        Ok(claims::own(&claims::all(self.subject.home)?, &self.identity.label(), Kind::Volume, name).cloned())
    }

    /// A checkout that is gone counts as a sibling, because its data must go to no other.
    fn is_claimed_by_sibling(&self, name: &str) -> Result<bool> {
        let (home, label) = (self.subject.home, self.identity.label());
        for claim in claims::of_others(&claims::all(home)?, &label, Kind::Volume, name) {
            let root = Identity::with_label(home, &claim.owner)?.and_then(|other| other.present_root(home));
            if root.is_none_or(|root| git::is_sibling(self.subject.root, &root)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// By a container of dual's, an editor's or compose's.
    fn is_used_by_sibling(&self, name: &str) -> Result<bool> {
        let users = self.engine.list("volume", &[name.into()])?;
        let labels =
            [WORKSPACE_LABEL, "dual.owner", "devcontainer.local_folder", "com.docker.compose.project.working_dir"];
        let mut roots = users.iter().filter_map(|user| labels.iter().find_map(|label| user["Labels"][label].as_str()));
        Ok(roots.any(|root| git::is_sibling(self.subject.root, root.as_ref())))
    }

    fn claim(&self, wanted: &str, actual: &str) -> Result<String> {
        let owner: PathBuf = self.identity.label();
        let claim =
            Claim { owner, kind: Kind::Volume, wanted: wanted.into(), actual: actual.into(), is_external: false };
        claims::update(self.subject.home, |claims| claims::put(claims, claim))?;
        Ok(actual.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worktree_gets_its_own_volume_and_never_an_empty_one_for_an_unknown_one() {
        let there = Facts { exists: true, ..Facts::default() };
        for (facts, expected) in [
            (Facts::default(), Choice::Suffix),
            (there, Choice::Refuse),
            (Facts { has_own: true, ..there }, Choice::Suffix),
            (Facts { is_read_only: true, ..there }, Choice::Borrow),
            (Facts { is_used_by_sibling: true, ..there }, Choice::Suffix),
            (Facts { is_claimed_by_sibling: true, ..there }, Choice::Suffix),
            (Facts { is_named_for_checkout: true, ..there }, Choice::Take),
            (Facts { is_main: true, is_used_by_sibling: true, ..there }, Choice::Take),
            (Facts { is_main: true, is_claimed_by_sibling: true, ..there }, Choice::Suffix),
        ] {
            assert_eq!(choose(facts), expected, "{facts:?}");
        }
    }
}
