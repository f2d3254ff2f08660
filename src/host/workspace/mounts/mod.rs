//! What a workspace's container mounts.

mod dev_folder;
mod other_views;
mod parents;
pub(super) mod protection;
pub(super) mod synced;
pub(super) mod worktrees;

use std::path::{Path, PathBuf};

use self::protection::Protected;
use super::{Result, WorkspaceError};
use crate::common::model::backend::Backend;
use crate::common::model::file_id::FileId;
use crate::common::model::invocation::Invocation;
use crate::common::model::mount::MountRequest;
use crate::common::model::mount::{Mount, Purpose, Source};
use crate::common::model::report::{self, Failure};
use crate::common::model::spec::ContainerSpec;
use crate::common::proto::RUNTIME;
use crate::host::config::TrustedWorkspace;
use crate::host::config::implied::TEMPORARY;
use crate::host::state::{StateError, files, links, user_home};
use crate::host::target::account::{Account, put_first};
use crate::host::target::docker::host_image;
use crate::host::target::machine::{self, OnHost};

/// Variables that name a file for TLS.
pub const CERTIFICATE_VARIABLES: [&str; 10] = [
    "NODE_EXTRA_CA_CERTS",
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "npm_config_cafile",
    "NPM_CONFIG_CAFILE",
];

/// The host's directories that this caller expects at their own paths.
pub fn expected(workspace: &TrustedWorkspace, invocation: &Invocation) -> Vec<(PathBuf, Purpose)> {
    let home = user_home().ok();
    let required = [&workspace.root].into_iter().chain(&workspace.implied_mounts).cloned();
    let is_private = |path: &&Path| {
        let real = |path: &Path| path.canonicalize().ok();
        workspace.settings.private_home && real(path) == home.as_deref().and_then(real)
    };
    let ambient = TEMPORARY.map(Path::new).into_iter().chain(invocation.path_variable("TMPDIR")).chain(home.as_deref());
    // A routed command could turn a TMPDIR in the workspace into a link to anywhere.
    let ambient = ambient.filter(|path| !is_private(path) && !path.starts_with(&workspace.root));
    // A path through a symlink, such as /tmp on macOS, is mounted under both of its spellings.
    let spellings = ambient.filter_map(|path| {
        Some([path.canonicalize().ok().filter(|real| real.parent().is_some())?, path.components().collect()])
    });
    let required = required.map(|path| (path, Purpose::Required));
    let optional = spellings.flatten().chain(workspace.borrowed_objects.iter().cloned());
    required.chain(optional.map(|path| (path, Purpose::Ambient))).collect()
}

/// Fills in the spec's mounts, and makes what they need on the host. `image_volumes` are those that
/// the image declares.
pub fn prepare(
    spec: &mut ContainerSpec,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    account: &Account,
    kept: &[PathBuf],
    image_volumes: &[PathBuf],
) -> Result<()> {
    if spec.files.is_synced() {
        return synced::list(spec, workspace);
    }
    make_sources(spec, workspace);
    for request in &workspace.settings.mounts {
        if let Source::Host(source) = &request.source
            && !source.exists()
            && !is_the_engines(spec, source)
        {
            return Err(WorkspaceError::NoMountSource(source.clone()));
        }
    }
    if has_private_home(spec, workspace) {
        files::private_directory(&workspace.home.private_home(&workspace.dir.id))?;
    }
    files::private_directory(&workspace.home.libexec())?;
    list(spec, workspace, invocation, kept)?;
    if spec.backend == Backend::HostImage {
        add_account_files(spec, workspace, account)?;
    }
    for target in image_volumes {
        if spec.mount_at(target).is_none_or(|mount| mount.target != *target) {
            add(spec, volume(spec, workspace, target));
        }
    }
    if workspace.settings.dev_container.is_some() {
        other_views::add(spec);
    }
    protect_parents(spec, workspace)?;
    worktrees::protect(spec, workspace);
    let protected = Protected::of(&workspace.home);
    while let Some(mount) = protected.lacking(spec) {
        add(spec, mount);
    }
    protected.replaceable_links(spec).try_for_each(|link| links::remember(&workspace.home, link))?;
    for link in Protected::of_binary(&workspace.home).replaceable_links(spec) {
        let message =
            format!("dual is reached through the link {}, which a routed command can replace", link.display());
        report::warn(
            Failure::new(message).hint("put the real directory there, or set DUAL_HOME to it and run `dual setup`"),
        );
    }
    make_mount_points(spec, &workspace.home.private_home(&workspace.dir.id))
}

/// The ambient directories of a container that is being replaced. The new container keeps them, or two callers with
/// different directories would replace it in turns.
pub fn kept(old: &ContainerSpec, workspace: &TrustedWorkspace) -> Vec<PathBuf> {
    let private_home = workspace.home.private_home(&workspace.dir.id).canonicalize().unwrap_or_default();
    let was_private =
        old.image_home().is_some() || old.mounts.iter().any(|mount| mount.source == Source::Host(private_home.clone()));
    let ambient = old
        .mounts
        .iter()
        .filter(|mount| mount.purpose == Purpose::Ambient && !mount.read_only && mount.target.is_dir());
    if workspace.settings.private_home && !was_private {
        // The real HOME is among them.
        return Vec::new();
    }
    ambient.map(|mount| mount.target.clone()).collect()
}

/// The volumes to empty, because their directories were deleted on the host, as by `rm -rf node_modules`. Only
/// `anonymous_volumes` may be emptied; any other holds data, and the user must choose to go on with it.
pub fn deleted_volumes(old: &ContainerSpec, workspace: &TrustedWorkspace, rebuilds: bool) -> Result<Vec<String>> {
    let mut deleted: Vec<String> = Vec::new();
    if !FileId::is_same(old.workspace_identity, &workspace.root) {
        return Ok(deleted);
    }
    for mount in old.mounts.iter().filter(|mount| mount.target.starts_with(&workspace.root) && !mount.is_current()) {
        let Source::Volume(name) = &mount.source else { continue };
        let target = old.original(&mount.target);
        if workspace.settings.volumes.iter().any(|path| path == target) && *name == workspace.dir.volume_name(target) {
            deleted.push(name.clone());
        } else if !rebuilds && old.fingerprint == workspace.fingerprint {
            return Err(WorkspaceError::VolumeOutlivesDirectory(mount.target.clone()));
        }
    }
    Ok(deleted)
}

/// A dev container's own home takes the place of the directory in `$DUAL_HOME/homes`.
fn has_private_home(spec: &ContainerSpec, workspace: &TrustedWorkspace) -> bool {
    workspace.settings.private_home && spec.image_home().is_none()
}

fn protect_parents(spec: &mut ContainerSpec, workspace: &TrustedWorkspace) -> Result<()> {
    if !has_private_home(spec, workspace) {
        return Ok(());
    }
    let (private, home) = (workspace.home.private_home(&workspace.dir.id), user_home()?);
    let home = home.canonicalize().unwrap_or(home);
    let Some(parent) = workspace.root.strip_prefix(&home).ok().and_then(parents::outermost) else { return Ok(()) };
    // The repository, or one of `mounts`, may give the container the host's own directory.
    if spec.mount_at(&home.join(&parent)).is_some_and(|mount| mount.target == home) {
        files::private_directory(&private.join(&parent))?;
        add(spec, bind(&private.join(&parent), &home.join(&parent), true));
    }
    Ok(())
}

/// Lists the mounts that the settings and the caller ask for. It changes nothing on the host.
fn list(
    spec: &mut ContainerSpec,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    kept: &[PathBuf],
) -> Result<()> {
    let settings = &workspace.settings;
    spec.mounts.clear();
    spec.repeated_mounts.clear();
    if spec.backend == Backend::HostImage {
        host_image::directories().for_each(|directory| add(spec, bind(directory, directory, true)));
    }
    if has_private_home(spec, workspace) {
        let (private, home) = (workspace.home.private_home(&workspace.dir.id), user_home()?);
        for spelling in home.canonicalize().into_iter().chain([home]) {
            add(spec, bind(&private, &spelling, false));
        }
    }
    let in_image_home = in_image_home(spec, &settings.mounts);
    for request in in_image_home.iter().chain(spec.backend.clone().service_mounts()).chain(&settings.mounts) {
        let own = Mount { read_only: request.read_only, ..volume(spec, workspace, &request.target) };
        let mount = match &request.source {
            Source::Host(source) if is_the_engines(spec, source) => {
                Mount { source: Source::Engine(source.clone()), ..own }
            }
            Source::Host(source) => bind(source, &request.target, request.read_only),
            Source::Volume(name) if name.is_empty() => own,
            source => Mount { source: source.clone(), ..own },
        };
        add(spec, mount);
    }
    if let Some(dev) = &settings.dev_container {
        dev_folder::make_own(spec, &dev.folder)?;
    }

    let kept = kept.iter().map(|path| (path.clone(), Purpose::Ambient));
    let mut expected: Vec<(PathBuf, Purpose)> = expected(workspace, invocation).into_iter().chain(kept).collect();
    // Outermost first, because a directory inside another mount needs no mount of its own, and can then be made anew.
    expected.sort_by_key(|(path, _)| path.as_os_str().len());
    for (path, purpose) in expected {
        let is_served =
            spec.shares(&path) && spec.mount_at(&path).is_some_and(|mount| !mount.read_only || mount.target == path);
        if !is_served && !spec.unshared.contains(&path) {
            add(spec, Mount { purpose, ..bind(&path, &path, workspace.borrowed_objects.contains(&path)) });
        }
    }
    for file in CERTIFICATE_VARIABLES.iter().filter_map(|name| invocation.path_variable(name)) {
        // A virtual machine may refuse to share the file, so there each command gets a copy instead.
        if spec.is_local && file.is_file() && !spec.shares(file) {
            add(spec, Mount { purpose: Purpose::Certificates, ..bind(file, file, true) });
        }
    }
    for spelling in [Some(workspace.home.root.clone()), workspace.home.root.canonicalize().ok()].into_iter().flatten() {
        if spec.shares(&spelling) {
            add(spec, bind(&spelling, &spelling, true));
        }
    }
    for path in &settings.volumes {
        add(spec, volume(spec, workspace, path));
    }
    if settings.dev_container.is_some() {
        other_views::add(spec);
    }
    add(spec, bind(&workspace.home.libexec(), &Path::new(RUNTIME).join("lib"), true));
    add(spec, bind(&workspace.dir.shared(), &Path::new(RUNTIME).join("run"), false));
    Ok(())
}

/// What is mounted at its own path in the caller's HOME, such as `~/.npmrc`, repeated in a dev container's own home,
/// because programs look for it there. A mount of the workspace, or of a directory around it, is not repeated.
fn in_image_home(spec: &ContainerSpec, requests: &[MountRequest]) -> Vec<MountRequest> {
    let (Some(image_home), Ok(home)) = (spec.image_home(), user_home()) else { return Vec::new() };
    let repeat = |request: &MountRequest| {
        let path = &request.target;
        let rest = path.strip_prefix(&home).ok().filter(|rest| !rest.as_os_str().is_empty())?;
        let is_apart = !spec.workspace.starts_with(path) && !path.starts_with(&spec.workspace);
        (is_apart && request.source == Source::Host(path.clone()))
            .then(|| MountRequest { target: image_home.join(rest), ..request.clone() })
    };
    requests.iter().filter_map(repeat).collect()
}

/// `-v` and compose make a source directory that is missing. dual makes it first, because the engine would do so as root.
fn make_sources(spec: &ContainerSpec, workspace: &TrustedWorkspace) {
    let is_made = |request: &&MountRequest| {
        let options = workspace.settings.dev_container.as_ref().and_then(|dev| dev.mount_options.get(&request.target));
        options.and_then(|options| options.get("BindOptions")).is_some_and(|bind| bind["CreateMountpoint"] == true)
    };
    for request in workspace.settings.mounts.iter().filter(is_made).chain(spec.backend.service_mounts()) {
        if let Source::Host(source) = &request.source
            && !source.exists()
            && !is_the_engines(spec, source)
        {
            // If this fails, the mount fails too, with a clearer message.
            let _ = std::fs::create_dir_all(source);
        }
    }
}

fn is_the_engines(spec: &ContainerSpec, source: &Path) -> bool {
    machine::is_the_engines(source, spec.is_local, OnHost::at(source))
}

pub fn bind(source: &Path, target: &Path, read_only: bool) -> Mount {
    let real = source.canonicalize().unwrap_or_else(|_| source.into());
    Mount {
        identity: FileId::of(&real),
        source: Source::Host(real),
        target: target.into(),
        read_only,
        purpose: Purpose::Required,
    }
}

/// A volume of the workspace's own. It has a name so that it outlives a container that is replaced or removed by accident.
pub fn volume(spec: &ContainerSpec, workspace: &TrustedWorkspace, target: &Path) -> Mount {
    let name = spec.inherited_volumes.get(target).cloned().unwrap_or_else(|| workspace.dir.volume_name(target));
    Mount {
        source: Source::Volume(name),
        target: target.into(),
        read_only: false,
        purpose: Purpose::Required,
        identity: None,
    }
}

pub fn add(spec: &mut ContainerSpec, mount: Mount) {
    spec.mounts.retain(|other| other.target != mount.target);
    spec.mounts.push(mount);
}

/// The `host` image has the host's passwd and group files. They need a copy only if the caller is not in them, as with LDAP.
fn add_account_files(spec: &mut ContainerSpec, workspace: &TrustedWorkspace, account: &Account) -> Result<()> {
    for (path, ours) in account.files() {
        let theirs = std::fs::read_to_string(path).unwrap_or_default();
        if !ours.iter().all(|line| theirs.lines().any(|known| known == line)) {
            let file = workspace.dir.directory.join(path.trim_start_matches("/etc/"));
            files::write(&file, put_first(ours, &theirs).as_bytes(), 0o644)?;
            add(spec, bind(&file, Path::new(path), true));
        }
    }
    Ok(())
}

/// Makes each mount point that lies in one of the host's directories, because the engine would make it as root.
fn make_mount_points(spec: &mut ContainerSpec, private_home: &Path) -> Result<()> {
    let private_home = private_home.canonicalize().unwrap_or_else(|_| private_home.into());
    for index in 0..spec.mounts.len() {
        let mount = &spec.mounts[index];
        let Some(Mount { source: Source::Host(outer), target, read_only, .. }) =
            mount.target.parent().and_then(|parent| spec.mount_at(parent))
        else {
            continue;
        };
        if *read_only && !outer.starts_with(&private_home) {
            continue;
        }
        let point = outer.join(mount.target.strip_prefix(target).unwrap_or(&mount.target));
        if !point.exists() {
            match &mount.source {
                Source::Host(source) if !source.is_dir() => files::write(&point, b"", 0o644)?,
                Source::Engine(source) if source.extension().is_some() => files::write(&point, b"", 0o644)?,
                _ => std::fs::create_dir_all(&point).map_err(StateError::writing("make", &point))?,
            }
        }
        if matches!(mount.source, Source::Volume(_) | Source::Memory) && point == mount.target {
            spec.mounts[index].identity = FileId::of(&point);
        }
    }
    Ok(())
}
