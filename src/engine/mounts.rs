//! What a workspace's container mounts.

use std::path::{Path, PathBuf};

use super::account::{Account, put_first};
use super::host_image;
use crate::config::{TrustedWorkspace, siblings};
use crate::invocation::Invocation;
use crate::report::{Context, Failure, Result};
use crate::store::record::{Identity, Kind, Mount, Purpose, Shape, Source};
use crate::store::{files, sha256, user_home};
use crate::wire::RUNTIME;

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
    let is_above_home = |path: &Path| home.as_ref().is_some_and(|home| home.starts_with(path));
    let mut required = vec![workspace.root.clone()];
    if let Some(repository) = &workspace.repository {
        required.extend([&repository.top, &repository.common].into_iter().filter(|path| !is_above_home(path)).cloned());
    }
    required.extend(siblings::find(&workspace.root));

    let shared_home = home.as_deref().filter(|_| !workspace.settings.private_home);
    let ambient = [Some(Path::new("/tmp")), invocation.path_variable("TMPDIR"), shared_home].into_iter().flatten();
    // Both spellings of a path through a symlink, as /tmp is on macOS.
    let spellings = ambient.filter_map(|path| {
        Some([path.canonicalize().ok().filter(|real| real.parent().is_some())?, path.components().collect()])
    });
    let required = required.into_iter().map(|path| (path, Purpose::Required));
    required.chain(spellings.flatten().map(|path| (path, Purpose::Ambient))).collect()
}

/// Fills in the shape's mounts, and makes what they need on the host. `kept` are the ambient
/// directories of the container that this one replaces: callers that differ must not take turns.
pub fn plan(
    shape: &mut Shape,
    workspace: &TrustedWorkspace,
    invocation: &Invocation,
    account: &Account,
    kept: &[PathBuf],
) -> Result<()> {
    let settings = &workspace.settings;
    shape.mounts.clear();
    if shape.kind == Kind::HostImage {
        host_image::directories().for_each(|directory| add(shape, bind(directory, directory, true)));
        add_account_files(shape, workspace, account)?;
    }
    let private_home = workspace.home.private_home(&workspace.slot.id);
    if settings.private_home {
        files::private_directory(&private_home)?;
        add(shape, bind(&private_home, &user_home()?, false));
    }
    for request in &settings.mounts {
        match &request.source {
            Source::Host(source) if !source.exists() => {
                return Err(Failure::new(format!("cannot mount {}: it does not exist", source.display()))
                    .hint("make it, or take it out of `mounts`"));
            }
            Source::Host(source) => add(shape, bind(source, &request.target, request.read_only)),
            source => add(
                shape,
                Mount { source: source.clone(), read_only: request.read_only, ..volume(workspace, &request.target) },
            ),
        }
    }

    let kept =
        kept.iter().filter(|path| path.is_dir() && !settings.private_home).map(|path| (path.clone(), Purpose::Ambient));
    let mut expected: Vec<(PathBuf, Purpose)> = expected(workspace, invocation).into_iter().chain(kept).collect();
    // Outermost first. What lies in another mount needs none, and so survives being made anew.
    expected.sort_by_key(|(path, _)| path.as_os_str().len());
    for (path, purpose) in expected {
        let is_served =
            shape.shares(&path) && shape.mount_at(&path).is_some_and(|mount| !mount.read_only || mount.target == path);
        if !is_served && !shape.unshared.contains(&path) {
            add(shape, Mount { purpose, ..bind(&path, &path, false) });
        }
    }
    for file in CERTIFICATE_VARIABLES.iter().filter_map(|name| invocation.path_variable(name)) {
        // A virtual machine may refuse to share it, and a copy does as well.
        if shape.is_local && file.is_file() && !shape.shares(file) {
            add(shape, Mount { purpose: Purpose::Certificates, ..bind(file, file, true) });
        }
    }
    for spelling in [Some(workspace.home.root.clone()), workspace.home.root.canonicalize().ok()].into_iter().flatten() {
        if shape.shares(&spelling) {
            add(shape, bind(&spelling, &spelling, true));
        }
    }
    for path in &settings.volumes {
        add(shape, volume(workspace, path));
    }
    files::private_directory(&workspace.home.libexec())?;
    add(shape, bind(&workspace.home.libexec(), &Path::new(RUNTIME).join("lib"), true));
    add(shape, bind(&workspace.slot.shared(), &Path::new(RUNTIME).join("run"), false));
    make_mount_points(shape)
}

fn bind(source: &Path, target: &Path, read_only: bool) -> Mount {
    let real = source.canonicalize().unwrap_or_else(|_| source.into());
    Mount {
        identity: Identity::of(&real),
        source: Source::Host(real),
        target: target.into(),
        read_only,
        purpose: Purpose::Required,
    }
}

/// It has a name so that it outlives a container that is replaced or removed by accident.
fn volume(workspace: &TrustedWorkspace, target: &Path) -> Mount {
    let name = format!("{}-{:.8}", workspace.slot.id, sha256(target.as_os_str().as_encoded_bytes()));
    Mount {
        source: Source::Volume(name),
        target: target.into(),
        read_only: false,
        purpose: Purpose::Required,
        identity: None,
    }
}

fn add(shape: &mut Shape, mount: Mount) {
    shape.mounts.retain(|other| other.target != mount.target);
    shape.mounts.push(mount);
}

/// The host's own files serve, unless the caller is known only to a directory service.
fn add_account_files(shape: &mut Shape, workspace: &TrustedWorkspace, account: &Account) -> Result<()> {
    for (path, ours) in account.files() {
        let theirs = std::fs::read_to_string(path).unwrap_or_default();
        if !ours.iter().all(|line| theirs.lines().any(|known| known == line)) {
            let file = workspace.slot.directory.join(path.trim_start_matches("/etc/"));
            files::write(&file, put_first(ours, &theirs).as_bytes(), 0o644)?;
            add(shape, bind(&file, Path::new(path), true));
        }
    }
    Ok(())
}

/// A mount point that lies in one of the host's directories would be made by the engine, as root.
fn make_mount_points(shape: &mut Shape) -> Result<()> {
    for index in 0..shape.mounts.len() {
        let mount = &shape.mounts[index];
        let Some(Mount { source: Source::Host(outer), target, read_only: false, .. }) =
            mount.target.parent().and_then(|parent| shape.mount_at(parent))
        else {
            continue;
        };
        let point = outer.join(mount.target.strip_prefix(target).unwrap_or(&mount.target));
        if !point.exists() {
            match &mount.source {
                Source::Host(source) if !source.is_dir() => files::write(&point, b"", 0o644)?,
                _ => std::fs::create_dir_all(&point).context(format_args!("make {}", point.display()))?,
            }
        }
        if !matches!(mount.source, Source::Host(_)) && point == mount.target {
            shape.mounts[index].identity = Identity::of(&point);
        }
    }
    Ok(())
}
