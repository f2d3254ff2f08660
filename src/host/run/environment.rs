//! A routed command's environment: the image's, then the workspace's, then the caller's.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use super::virtualenv::Virtualenv;
use super::{Result, RunError, calls, loop_detector, ssh, sudo};
use crate::common::model::backend::Backend;
use crate::common::model::environment::{Environment, is_among};
use crate::common::model::invocation::{Invocation, inode};
use crate::common::model::mount::{Mount, Purpose};
use crate::common::model::record::Record;
use crate::common::model::remote::GIT_TRACE_SOCKET;
use crate::common::model::spec::ContainerSpec;
use crate::common::proto::RUNTIME;
use crate::common::proto::calls::Directory;
use crate::host::config::{TrustedWorkspace, expand_container_env, template};
use crate::host::state::{StateError, files, sha256};
use crate::host::target::{bundle, copy};
use crate::host::workspace::mounts::CERTIFICATE_VARIABLES;

/// These variables describe the host, and are never forwarded. `*` stands for any ending.
const OF_THE_HOST: &[&str] = &[
    "PATH",
    "LD_LIBRARY_PATH",
    "LD_PRELOAD",
    "LD_AUDIT",
    "DYLD_*",
    "NVM_*",
    "XDG_RUNTIME_DIR",
    "DBUS_SESSION_BUS_ADDRESS",
    loop_detector::VARIABLE,
];
/// These variables say where the host's tools are, which is true only in the `host` image.
const OF_ITS_TOOLS: &[&str] = &[
    "ASDF_*",
    "CONDA_*",
    "FNM_*",
    "HOMEBREW_*",
    "MISE_*",
    "PYENV_*",
    "RBENV_*",
    "VOLTA_*",
    "GOROOT",
    "JAVA_HOME",
    "PYTHONHOME",
    "RUSTUP_HOME",
    "MANPATH",
    "INFOPATH",
];
/// These describe the caller's account and directories, which an attached container lacks.
const OF_THE_ACCOUNT: &[&str] = &["HOME", "USER", "LOGNAME", "SHELL", "HOSTNAME", "TMPDIR", "XDG_*"];
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn of(workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> Result<Environment> {
    let spec = &record.spec;
    let mut own = Environment::default();
    own.set("PATH", DEFAULT_PATH);
    let of_container = record.environment.iter().chain(record.user_env.iter().flatten());
    for (name, value) in of_container.filter_map(|entry| entry.split_once('=')) {
        own.set(name, value);
    }
    let account = of_account(spec);
    account.iter().for_each(|(name, value)| own.set(name, value));
    if let Some(home) = spec.image_home() {
        // `pip install --user` and many installers put programs there.
        let path = [own.get("PATH").unwrap_or_default(), home.join(".local/bin").as_os_str()].join(OsStr::new(":"));
        own.set("PATH", path);
    }
    if spec.backend == Backend::HostImage {
        own.set("PATH", std::env::join_paths(invocation.search_path()).unwrap_or_default());
    }
    if spec.files.is_synced() {
        own.set("GIT_CONFIG_SYSTEM", copy::GIT_CONFIG);
        // From git's trace, the supervisor learns that a write was refused, and for which command.
        own.set("GIT_TRACE2_EVENT", format!("af_unix:dgram:{GIT_TRACE_SOCKET}"));
        own.set("GIT_TRACE2_PARENT_SID", std::process::id().to_string());
    }
    let of_image = own.clone();
    for (name, value) in &workspace.settings.remote_env {
        match value {
            Some(value) => {
                own.set(name, expand_container_env(value, &|name| Some(of_image.get(name)?.to_string_lossy().into())))
            }
            None => own.remove(name),
        }
    }
    for (name, value) in &workspace.settings.env {
        own.set(name, value);
    }

    let is_the_accounts = |name: &OsStr| {
        account.iter().any(|(own, _)| name == *own) || spec.image_home().is_some() && is_among(name, &["XDG_*"])
    };
    let forwarded =
        invocation.environment.iter().filter(|(name, _)| is_forwarded(name, &spec.backend) && !is_the_accounts(name));
    let mut all = Environment(forwarded.map(|(name, value)| (name.clone(), translate(value, spec))).collect());
    fix_paths(&mut all, workspace, spec, invocation)?;
    all.set("DUAL_WORKSPACE", &record.workspace_name);
    let templates = workspace.settings.env_templates.iter().filter(|(name, _)| all.get(name).is_none());
    let (of_path, others): (Vec<_>, Vec<_>) = templates.partition(|(name, _)| name == "PATH");
    own.0.retain(|(name, _)| all.get(name).is_none());
    all.0.extend(own.0);
    let too_long = |name: &str| RunError::LongTemplate(name.into());
    if !of_path.is_empty() {
        let mut trial = all.clone();
        template::expand(&[of_path, others.clone()].concat(), &mut trial).map_err(too_long)?;
        all.set("PATH", trial.get("PATH").unwrap_or_default());
    }
    all.set("PATH", search_path(all.get("PATH").unwrap_or_default(), workspace, record, invocation));
    template::expand(&others, &mut all).map_err(too_long)?;
    if record.transport.supervisor().is_some() {
        calls::add_variables(&mut all, workspace, record, invocation);
    }
    Ok(all)
}

/// The variables that describe a dev container's remote user, in place of the caller.
pub fn of_account(spec: &ContainerSpec) -> Vec<(&'static str, String)> {
    let mut variables = Vec::new();
    let Some(user) = &spec.remote_user else { return variables };
    if !user.is_root() {
        variables.extend([("USER", user.name.clone()), ("LOGNAME", user.name.clone())]);
    }
    if let Some(home) = user.home_in_use() {
        variables.extend([("HOME", home.display().to_string()), ("SHELL", user.shell.clone())]);
    }
    variables
}

/// Removes or replaces the variables that name a file which the container does not have.
fn fix_paths(
    all: &mut Environment,
    workspace: &TrustedWorkspace,
    spec: &ContainerSpec,
    invocation: &Invocation,
) -> Result<()> {
    if invocation.path_variable("TMPDIR").is_some_and(|directory| spec.inside(directory).is_none()) {
        all.remove("TMPDIR");
    }
    for name in CERTIFICATE_VARIABLES {
        let Some(file) = invocation.path_variable(name) else { continue };
        let is_stale = |mount: &Mount| mount.purpose == Purpose::Certificates && !mount.is_current();
        if spec.inside(file).is_some() && !spec.mount_at(file).is_some_and(is_stale) || !file.is_file() {
            continue;
        }
        if !spec.mounts_runtime() {
            all.remove(name);
            continue;
        }
        // The file was named or replaced after the container was made. A copy spares making a new container for that.
        let bytes = std::fs::read(file).map_err(|cause| StateError::Read { path: file.into(), cause })?;
        let copy = format!("{:.16}.pem", sha256(&bytes));
        if !workspace.dir.shared().join(&copy).exists() {
            files::write(&workspace.dir.shared().join(&copy), &bytes, 0o600)?;
        }
        all.set(name, format!("{RUNTIME}/run/{copy}"));
    }
    Ok(())
}

fn is_forwarded(name: &OsStr, backend: &Backend) -> bool {
    let lists: &[&[&str]] = match backend {
        Backend::HostImage => &[OF_THE_HOST],
        Backend::Attached => &[OF_THE_HOST, OF_ITS_TOOLS, OF_THE_ACCOUNT],
        _ => &[OF_THE_HOST, OF_ITS_TOOLS],
    };
    !lists.iter().any(|list| is_among(name, list))
}

/// In an attached container, a word that is a path in the workspace, or a flag with such a value,
/// is given as the container sees it.
pub fn translate(word: &OsStr, spec: &ContainerSpec) -> OsString {
    if spec.backend != Backend::Attached {
        return word.into();
    }
    let moved = || {
        let text = word.to_str()?;
        let (flag, path) = text.split_at(if text.starts_with("--") { text.find('=')? + 1 } else { 0 });
        let inside = spec.inside(Some(Path::new(path)).filter(|path| path.starts_with(&spec.workspace))?)?;
        Some(format!("{flag}{}{}", inside.display(), if path.ends_with('/') { "/" } else { "" }).into())
    };
    moved().unwrap_or_else(|| word.into())
}

fn search_path(image: &OsStr, workspace: &TrustedWorkspace, record: &Record, invocation: &Invocation) -> OsString {
    let spec = &record.spec;
    let inside = |entry: PathBuf| {
        if entry.is_relative() {
            return Some(entry);
        }
        if entry.starts_with(&workspace.root) {
            return spec.inside(&entry);
        }
        // The entry may lead into the workspace through a symlink, if the current directory does.
        invocation.logical_directory()?;
        entry.canonicalize().ok().filter(|real| real.starts_with(&workspace.root))
    };
    // An entry of `path` that is not mounted from the host means a directory of the image.
    let asked = workspace.settings.path.iter().map(|entry| spec.inside(entry).unwrap_or_else(|| entry.clone()));
    let activated = Virtualenv::activated(spec, invocation).and_then(|it| Some(it.inside?.join("bin")));
    let mut entries: Vec<PathBuf> = activated.into_iter().chain(asked).collect();
    let callers = invocation.search_path().into_iter().filter_map(inside);
    entries.extend(callers.filter(|entry| !entries.contains(entry)).collect::<Vec<PathBuf>>());
    if record.transport.supervisor().is_some() {
        entries.push(Directory::of(workspace.dir.hash()).bin());
    }
    entries.extend(spec.process_tools.as_deref().map(bundle::process_tools));
    entries.extend(ssh::wrappers(workspace, record));
    entries.extend(sudo::wrapper_directory(record));
    let rest: Vec<PathBuf> = std::env::split_paths(image).filter(|entry| !entries.contains(entry)).collect();
    entries.extend(rest);
    let shims = workspace.home.bin();
    entries.retain(|entry| *entry != shims && (!entry.ends_with(".dual/bin") || inode(entry) != inode(&shims)));
    std::env::join_paths(entries).unwrap_or_else(|_| image.into())
}
