//! Sets npm's prefix, where `npm install -g` installs. The prefix goes in a global npmrc, which has the lowest priority
//! of npm's files, so any choice of the user's wins.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use super::super::{Cache, make_directory, write};
use super::{entries, hash, is_writable, once};
use crate::common::proto::adjustments::Tools;
use crate::guest::adjust::variables::Variables;

const PACKAGES: &str = "lib/node_modules";

/// `bin` is node's directory. If the user chose a prefix, this returns that prefix's `bin`, which no image has on PATH.
pub fn configure(
    bin: &Path,
    home: &Path,
    tools: &Tools,
    variables: &mut Variables<'_>,
    cache: &mut Cache,
) -> Option<PathBuf> {
    let setting = |name: &str| variables.get_in_any_case(name).filter(|value| !value.is_empty()).map(OsString::from);
    let users_file = setting("npm_config_userconfig").map_or(home.join(".npmrc"), PathBuf::from);
    let in_file = || Some(in_home(prefix_in(&fs::read_to_string(&users_file).ok()?)?, home));
    if let Some(chosen) = setting("npm_config_prefix").or_else(|| cache.get("npmrc", users_file.as_os_str(), in_file)) {
        return Some(Path::new(&chosen).join("bin")).filter(|bin| bin.is_absolute());
    }
    if setting("npm_config_globalconfig").is_none() && variables.get("PREFIX").is_none() {
        let file = cache.get("npm", bin.as_os_str(), || prepare(bin, tools).map(Into::into))?;
        variables.set("npm_config_globalconfig", file);
    }
    None
}

fn prefix_in(npmrc: &str) -> Option<&str> {
    setting_in(npmrc, "prefix")
}

pub fn setting_in<'a>(npmrc: &'a str, name: &str) -> Option<&'a str> {
    let settings = npmrc.trim_start_matches('\u{feff}').lines().filter_map(|line| line.split_once('='));
    settings.rev().find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim().trim_matches(['"', '\'']))
}

pub fn in_home(path: &str, home: &Path) -> OsString {
    let rest = ["~/", "${HOME}/"].iter().find_map(|start| path.strip_prefix(start));
    rest.map_or(path.into(), |rest| home.join(rest).into())
}

/// Writes the global npmrc and returns its path. Returns `None` if node's own prefix belongs to the user, as a version
/// manager's does.
fn prepare(bin: &Path, tools: &Tools) -> Option<PathBuf> {
    let (node, directory) = (bin.join("node").canonicalize().ok()?, Path::new(&tools.directory));
    let prefix = node.ancestors().nth(2)?;
    let (owner, image) = (prefix.metadata().ok()?, Path::new("/").metadata().ok()?);
    // On a rootless engine the user is root, and so can write the image's prefix too.
    let is_the_images = tools.is_kept && owner.uid() == 0 && owner.dev() == image.dev();
    if !is_the_images && (is_writable(prefix) || is_writable(&prefix.join(PACKAGES))) {
        return None;
    }
    // Debian's npm uses /etc/npmrc, and /usr/local as its prefix.
    let files = [prefix.join("etc/npmrc"), "/etc/npmrc".into()];
    let settings = files.iter().find_map(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    if prefix_in(&settings).is_some_and(|chosen| is_writable(chosen.as_ref())) {
        return None;
    }
    let prefixes = [prefix, "/usr/local".as_ref()];
    let changed = prefixes.map(|prefix| prefix.join(PACKAGES).metadata().and_then(|it| it.modified()).ok());
    if !once(("npm", directory, prefix, changed), || link_installed(&prefixes, directory)) {
        return None;
    }

    let file = directory.join(format!("etc/npmrc-{}", hash(&settings)));
    let text = format!("prefix={}\n", directory.display());
    let others = settings.lines().filter(|line| prefix_in(line).is_none()).flat_map(|line| [line, "\n"]);
    if !file.exists() {
        write(&file, (text + &others.collect::<String>()).as_bytes(), 0o600).ok()?;
    }
    Some(file)
}

/// Links the image's global packages into the new prefix. So `npx` still finds them, and `corepack enable` writes its
/// shims beside the link to corepack.
fn link_installed(prefixes: &[&Path], directory: &Path) -> io::Result<()> {
    let (bin, own) = (directory.join("bin"), directory.join(PACKAGES));
    make_directory(&bin).and_then(|()| make_directory(&own))?;
    // Remove the links to what only an earlier image had.
    let is_to_an_image = |link: &PathBuf| link.read_link().is_ok_and(|target| target.is_absolute());
    for link in packages(&own).filter(is_to_an_image).chain(entries(&bin)).filter(|link| !link.exists()) {
        let _ = fs::remove_file(link);
    }
    // Making a link fails where the user has installed a package of that name, which then wins.
    for prefix in prefixes {
        let theirs = prefix.join(PACKAGES);
        for package in packages(&theirs) {
            let link = own.join(package.strip_prefix(&theirs).unwrap_or(&package));
            let _ = link.parent().map_or(Ok(()), make_directory).and_then(|()| symlink(&package, link));
        }
        for (program, target) in entries(&prefix.join("bin")).filter_map(|it| Some((it.clone(), it.read_link().ok()?)))
        {
            let name = program.file_name().unwrap_or_default();
            if target.starts_with(Path::new("..").join(PACKAGES)) {
                let _ = symlink(target, bin.join(name));
            } else if name == OsStr::new("corepack") {
                let _ = symlink(&program, bin.join(name));
            }
        }
    }
    Ok(())
}

fn packages(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let starts = |path: &Path, mark: u8| path.file_name().is_some_and(|name| name.as_encoded_bytes()[0] == mark);
    let visible = entries(directory).filter(move |entry| !starts(entry, b'.'));
    visible.flat_map(move |entry| if starts(&entry, b'@') { entries(&entry).collect() } else { vec![entry] })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_prefix_is_read_as_npm_reads_it() {
        for (npmrc, expected) in [
            ("prefix=/a", Some("/a")),
            ("\u{feff}prefix = \"~/b\"\r\nfund=false\r\n", Some("/home/b")),
            ("prefix=/a\nprefix=${HOME}/c", Some("/home/c")),
            ("; prefix=/a\nsave-prefix=~", None),
        ] {
            assert_eq!(prefix_in(npmrc).map(|path| in_home(path, "/home".as_ref())), expected.map(Into::into));
        }
    }
}
