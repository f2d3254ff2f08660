//! Gives the workspace its own directory for global installs, such as `npm install -g`. The image's directory belongs
//! to root or is lost with the container, and the one in HOME is the host's. A directory that the user has chosen is
//! kept.

mod caches;
mod npm;

use std::ffi::{OsStr, OsString};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};

use super::Cache;
use crate::common::proto::adjustments::Tools;
use crate::common::proto::calls::{PARENT, PREFIX};
use crate::guest::adjust::variables::Variables;

/// `program` is the command's name, and `start` the directory that it starts in.
pub fn redirect(tools: &Tools, program: &OsStr, start: &Path, variables: &mut Variables<'_>, cache: &mut Cache) {
    let (directory, mut path) = (Path::new(&tools.directory), variables.search_path());
    // Root installs nothing in the user's directory, because the user could not remove those files.
    let belongs_to_a_user = || directory.parent().and_then(|it| it.metadata().ok()).is_some_and(|it| it.uid() != 0);
    if rustix::process::geteuid().is_root() && belongs_to_a_user() {
        return;
    }
    let is_movable = |name: &str| tools.movable.iter().any(|movable| movable == name);
    let home = variables.get("HOME").map(PathBuf::from).unwrap_or_else(|| "/".into());
    let mut bins = vec![directory.join("bin")];

    if tools.has_own_system {
        caches::separate(program, start, &home, variables, cache);
    }
    if is_movable("PYTHONUSERBASE") {
        cache.holds("python", &home, || once(("python", directory, &home), || keep_user_packages(&home, directory)));
        variables.set("PYTHONUSERBASE", directory);
    }
    if is_movable("CARGO_HOME")
        && let Some(cargo) = variables.get("CARGO_HOME")
    {
        if !cache.holds("writable", cargo, || is_writable(cargo.as_ref())) {
            variables.set("CARGO_HOME", directory.join("cargo"));
        }
        if variables.get("CARGO_INSTALL_ROOT").is_none() {
            variables.set("CARGO_INSTALL_ROOT", directory);
        }
    }
    if is_movable("GEM_HOME")
        && let Some(of_image) = variables.get("GEM_HOME")
    {
        // Compiled gems work with only one version of Ruby. A GEM_PATH that ends in a colon also includes Ruby's own
        // directories.
        let gems = directory.join("gems").join(variables.get("RUBY_VERSION").unwrap_or("any".as_ref()));
        variables.set("GEM_PATH", [of_image, variables.get("GEM_PATH").unwrap_or_default()].join(OsStr::new(":")));
        variables.set("GEM_HOME", &gems);
        bins.push(gems.join("bin"));
    }

    // The new directories go on PATH just before node's, but after the workspace's programs and the stubs.
    let node = cache.get("node", variables.get("PATH").unwrap_or_default(), || {
        let mut directories = path.iter().filter(|directory| directory.is_absolute() && !directory.starts_with(PARENT));
        directories.find(|directory| directory.join("node").is_file()).map(OsString::from)
    });
    let after_stubs = path.iter().position(|entry| entry.starts_with(PARENT)).map_or(0, |index| index + 1);
    let place = node.as_ref().and_then(|node| path.iter().position(|entry| entry == node)).unwrap_or(0);
    let chosen = node.and_then(|node| npm::configure(node.as_ref(), &home, tools, variables, cache));
    if variables.get("npm_config_globalconfig").is_some() || !tools.movable.is_empty() {
        path.splice(place.max(after_stubs)..place.max(after_stubs), bins);
    }
    path.extend(chosen.filter(|bin| !path.contains(bin)));
    if let Ok(path) = std::env::join_paths(path) {
        variables.set("PATH", path);
    }
}

/// Does the work once for each start of the container. Returns whether it has been done.
fn once(what: impl Hash, work: impl FnOnce() -> std::io::Result<()>) -> bool {
    let mark = Path::new(PARENT).join(format!("{PREFIX}done-{}", hash(what)));
    mark.exists() || work().map(|()| std::fs::write(mark, "")).is_ok()
}

fn hash(what: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    what.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

fn is_writable(directory: &Path) -> bool {
    access(directory, Access::WRITE_OK).is_ok()
}

fn entries(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// Keeps the packages that `pip install --user` has put in HOME importable.
fn keep_user_packages(home: &Path, directory: &Path) -> std::io::Result<()> {
    let base = home.join(".local");
    for packages in entries(&base.join("lib")).map(|version| version.join("site-packages")).filter(|path| path.is_dir())
    {
        let (Ok(relative), Ok(quoted)) = (packages.strip_prefix(&base), serde_json::to_string(&packages)) else {
            continue;
        };
        let line = format!("import site; site.addsitedir({quoted})\n");
        super::write(&directory.join(relative).join("dual-home.pth"), line.as_bytes(), 0o644)?;
    }
    Ok(())
}
