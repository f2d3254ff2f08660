//! `image = "host"`: an empty image, over which the host's own system is mounted read-only.

use std::path::Path;

use super::Engine;
use super::archive::Archive;
use crate::host::engine::EngineRequest;
use crate::host::state::sha256;
use crate::host::target::Result;

const SYSTEM: [&str; 15] = [
    "/usr",
    "/etc",
    "/opt",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/nix",
    "/gnu",
    "/snap",
    "/home/linuxbrew",
    "/run/current-system",
    "/var/cache/fontconfig",
];

/// The host's directories that the container mounts.
pub fn directories() -> impl Iterator<Item = &'static Path> {
    SYSTEM.into_iter().map(Path::new).filter(|path| path.is_dir() && !is_link_within(path))
}

/// Whether the path is a symlink into another system directory, as `/bin` is on most systems. The image gets the link.
fn is_link_within(path: &Path) -> bool {
    let leads_within = || path.canonicalize().is_ok_and(|real| SYSTEM.iter().any(|system| real.starts_with(system)));
    path.is_symlink() && leads_within()
}

fn contents() -> Result<Vec<u8>> {
    let mut archive = Archive::new();
    for (directory, mode) in [("/tmp", 0o1777), ("/var", 0o755), ("/var/tmp", 0o1777), ("/run", 0o755)] {
        archive.directory(directory, mode, (0, 0))?;
    }
    for link in SYSTEM.into_iter().map(Path::new).filter(|path| is_link_within(path)) {
        archive.symlink(link, &link.read_link().unwrap_or_default())?;
    }
    archive.finish()
}

pub fn name() -> Result<String> {
    Ok(format!("dual-host:{:.12}", sha256(contents()?)))
}

pub fn import(engine: &Engine) -> Result<()> {
    let request = EngineRequest::new("make the `host` image", "POST", "/images/create");
    let request = request.query("fromSrc", "-").query("repo", name()?).tar(contents()?);
    Ok(engine.wait_for(engine.client.progress(&request, |_| {}))?)
}
