//! Finds a shared `node_modules` or virtualenv whose binaries run only on the host, or only in the container.
//!
//! The check searches the names of packages and the tags of wheels for the name of a platform. It opens no binary.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use super::Check;
use crate::common::model::settings::Source;
use crate::common::sys::OS;
use crate::host::config::TrustedWorkspace;
use crate::host::state::{files, text};
use crate::host::target::docker::Engine;

const NAME: &str = "binaries";
/// The search goes as deep as `packages/web/node_modules`.
const DEPTH: usize = 3;
/// A package, a system and a processor, as in `@esbuild/darwin-arm64` or `numpy/macosx_14_0_arm64`.
const BUILD_NAME: &str =
    r"^(.+?)[-/+](darwin|macosx|win32|windows|[a-z]*linux[a-z]*)[\d_]*[-_](x64|x86_64|64|arm64|aarch64|universal2?)\b";
/// Parts of a path to Python that occur only on macOS.
const MAC_PYTHONS: [&str; 6] =
    ["/opt/homebrew/", "/usr/local/opt/", "/usr/local/Cellar/", "/Library/", "/Applications/", "-macos-"];

/// A system and a processor, named as in Rust's targets: `linux` or `macos`, and `x86_64` or `aarch64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Platform<'a> {
    system: &'a str,
    /// `None` for a binary that suits every processor.
    processor: Option<&'a str>,
}

/// One build of a package.
#[derive(Debug, PartialEq, Eq)]
struct Build {
    /// The package's name without its platform, so that all builds of one package have the same name.
    package: String,
    platform: Platform<'static>,
}

pub fn checks(workspace: &TrustedWorkspace, engine: &Engine) -> Vec<Check> {
    let settings = &workspace.settings;
    if matches!(settings.source, Source::Attached(_)) {
        return Vec::new();
    }
    let Ok(facts) = engine.facts() else { return Vec::new() };
    let host = Platform { system: OS, processor: Some(std::env::consts::ARCH) };
    let container = Platform::of_container(settings.platform.as_deref(), &facts.architecture);
    let mount_points = || settings.volumes.iter().chain(settings.mounts.iter().map(|mount| &mount.target));
    let is_under_a_mount = |directory: &Path| {
        let is_inside_workspace = |mount: &&PathBuf| **mount != workspace.root && mount.starts_with(&workspace.root);
        mount_points().filter(is_inside_workspace).any(|mount| directory.starts_with(mount))
    };
    let shared = package_directories(&workspace.root).into_iter().filter(|directory| !is_under_a_mount(directory));
    let check = |directory: PathBuf| {
        let name = directory.strip_prefix(&workspace.root).ok()?.to_string_lossy();
        let names = if directory.ends_with("node_modules") { node_names(&directory) } else { python_names(&directory) };
        judge(&name, &builds(&names), host, container)
    };
    shared.filter_map(check).collect()
}

/// Each `node_modules` and virtualenv in the workspace.
fn package_directories(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut level) = (Vec::new(), vec![root.to_path_buf()]);
    for _ in 0..DEPTH {
        let entries = level.iter().flat_map(|directory| files::entries(directory));
        let (installed, others): (Vec<PathBuf>, Vec<PathBuf>) = entries
            .filter(|entry| entry.is_dir() && !entry.is_symlink())
            .partition(|directory| directory.ends_with("node_modules") || directory.join("pyvenv.cfg").exists());
        found.extend(installed);
        // A nested checkout is skipped, because it has a container of its own.
        let is_searched = |other: &PathBuf| !file_name(other).starts_with('.') && !other.join(".git").exists();
        level = others.into_iter().filter(is_searched).collect();
    }
    found
}

/// The names of the installed packages. pnpm lists them in `.pnpm`, as in `@esbuild+darwin-arm64@0.21.5`.
fn node_names(node_modules: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in files::entries(node_modules) {
        match file_name(&entry) {
            ".pnpm" => names.extend(files::entries(&entry).iter().map(|inner| file_name(inner).replace('+', "/"))),
            scope if scope.starts_with('@') => {
                names.extend(files::entries(&entry).iter().map(|inner| format!("{scope}/{}", file_name(inner))));
            }
            name => names.push(name.into()),
        }
    }
    names
}

/// `PACKAGE/PLATFORM` for each tag of an installed wheel, and for the virtualenv's own Python if that is a Mac's.
fn python_names(virtualenv: &Path) -> Vec<String> {
    let mut names = Vec::new();
    let settings = text::read(&virtualenv.join("pyvenv.cfg")).unwrap_or_default();
    if settings.lines().any(|line| line.starts_with("home") && MAC_PYTHONS.iter().any(|part| line.contains(part))) {
        names.push("python/darwin-universal".into());
    }
    let pythons = files::entries(&virtualenv.join("lib"));
    for record in pythons.iter().flat_map(|python| files::entries(&python.join("site-packages"))) {
        let Some((package, _version)) = file_name(&record).split_once('-') else { continue };
        let wheel = text::read(&record.join("WHEEL")).unwrap_or_default();
        let platforms = wheel.lines().filter_map(|line| line.strip_prefix("Tag:")?.rsplit('-').next());
        names.extend(platforms.map(|platform| format!("{package}/{platform}")));
    }
    names
}

fn file_name(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// A build for each name that has a platform in it.
fn builds(names: &[String]) -> Vec<Build> {
    let pattern = Regex::new(BUILD_NAME).expect("the pattern is a constant");
    let build = |found: regex_lite::Captures<'_>| {
        let system = match &found[2] {
            "darwin" | "macosx" => "macos",
            "win32" | "windows" => "windows",
            _ => "linux",
        };
        let processor = match &found[3] {
            "x64" | "x86_64" | "64" => Some("x86_64"),
            "arm64" | "aarch64" => Some("aarch64"),
            _ => None,
        };
        Build { package: found[1].into(), platform: Platform { system, processor } }
    };
    names.iter().filter_map(|name| pattern.captures(name)).map(build).collect()
}

/// Warns about the first package that has no build for the container, or else none for the host.
fn judge(directory: &str, builds: &[Build], host: Platform, container: Platform) -> Option<Check> {
    let mut packages: BTreeMap<&str, Vec<Platform>> = BTreeMap::new();
    builds.iter().for_each(|build| packages.entry(&build.package).or_default().push(build.platform));
    let suits = |built: &[Platform], side: Platform| built.iter().any(|platform| platform.runs_on(side));
    let unfit = |side: Platform| packages.iter().find(|(_, built)| !suits(built, side));
    let (side, platform, (package, built), install) = match (unfit(container), unfit(host)) {
        (Some(unfit), _) => ("routed commands", container, unfit, "install again with a routed command"),
        (None, Some(unfit)) => ("the host's tools", host, unfit, "install again on each side"),
        (None, None) => return None,
    };
    Some(Check::warn(
        NAME,
        format!("{directory} has {package} for {}, which fails for {side}, on {platform}", built[0]),
        format!(
            "add {} to `anonymous_volumes`, which gives the container its own copy; then run `dual trust`, and {install}",
            toml::Value::from(directory)
        ),
    ))
}

impl<'a> Platform<'a> {
    /// The `platform` key, such as `linux/amd64`, overrides the engine's own processor.
    fn of_container(key: Option<&'a str>, of_engine: &'a str) -> Self {
        let processor = match key.and_then(|key| key.split('/').find(|&part| part != "linux")) {
            Some("amd64") => "x86_64",
            Some("arm64") => "aarch64",
            other => other.unwrap_or(of_engine),
        };
        Self { system: "linux", processor: Some(processor) }
    }

    /// An arm64 Mac also runs Intel programs.
    fn runs_on(self, side: Platform) -> bool {
        let is_translated = side.system == "macos" && self.processor == Some("x86_64");
        self.system == side.system && (self.processor.is_none() || self.processor == side.processor || is_translated)
    }
}

impl fmt::Display for Platform<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}", self.system)?;
        self.processor.map_or(Ok(()), |processor| write!(out, " {processor}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAC: Platform = Platform { system: "macos", processor: Some("aarch64") };
    const INTEL_MAC: Platform = Platform { system: "macos", processor: Some("x86_64") };
    const ANY_MAC: Platform = Platform { system: "macos", processor: None };
    const ARM: Platform = Platform { system: "linux", processor: Some("aarch64") };
    const INTEL: Platform = Platform { system: "linux", processor: Some("x86_64") };

    #[test]
    fn a_name_tells_its_platform() {
        for (name, expected) in [
            ("@esbuild/darwin-arm64", Some("@esbuild: macos aarch64")),
            ("@esbuild/darwin-arm64@0.21.5", Some("@esbuild: macos aarch64")),
            ("@rollup/rollup-linux-x64-gnu", Some("@rollup/rollup: linux x86_64")),
            ("@img/sharp-linuxmusl-arm64", Some("@img/sharp: linux aarch64")),
            ("turbo-linux-64", Some("turbo: linux x86_64")),
            ("@swc/core-darwin-universal", Some("@swc/core: macos")),
            ("numpy/macosx_11_0_arm64", Some("numpy: macos aarch64")),
            ("numpy/macosx_10_9_universal2", Some("numpy: macos")),
            ("numpy/manylinux_2_17_x86_64", Some("numpy: linux x86_64")),
            ("numpy/manylinux2014_x86_64", Some("numpy: linux x86_64")),
            ("ruff/musllinux_1_2_aarch64", Some("ruff: linux aarch64")),
            ("requests/any", None),
            ("fsevents", None),
            ("is-linux", None),
            ("linux-x64", None),
            ("get-darwin-version", None),
        ] {
            let found = builds(&[name.into()]).pop().map(|build| format!("{}: {}", build.package, build.platform));
            assert_eq!(found.as_deref(), expected, "{name}");
        }
    }

    #[test]
    fn the_platform_key_decides_the_containers_processor() {
        for (key, expected) in [(None, ARM), (Some("linux/amd64"), INTEL), (Some("linux/arm64/v8"), ARM)] {
            assert_eq!(Platform::of_container(key, "aarch64"), expected);
        }
    }

    #[test]
    fn each_package_needs_a_build_for_each_side() {
        for (builds, host, container, expected) in [
            (vec![], MAC, ARM, None),
            (vec![("a", INTEL)], INTEL, INTEL, None),
            (vec![("a", MAC), ("a", ARM)], MAC, ARM, None),
            (vec![("a", INTEL_MAC), ("a", ARM)], MAC, ARM, None),
            (
                vec![("a", MAC)],
                MAC,
                ARM,
                Some("a for macos aarch64, which fails for routed commands, on linux aarch64"),
            ),
            (vec![("a", ANY_MAC)], MAC, ARM, Some("a for macos, which fails for routed commands, on linux aarch64")),
            (
                vec![("a", ARM)],
                MAC,
                ARM,
                Some("a for linux aarch64, which fails for the host's tools, on macos aarch64"),
            ),
            (
                vec![("a", ARM)],
                ARM,
                INTEL,
                Some("a for linux aarch64, which fails for routed commands, on linux x86_64"),
            ),
            (
                vec![("a", ARM), ("b", MAC)],
                MAC,
                ARM,
                Some("b for macos aarch64, which fails for routed commands, on linux aarch64"),
            ),
        ] {
            let builds: Vec<Build> =
                builds.into_iter().map(|(package, platform)| Build { package: package.into(), platform }).collect();
            let detail = judge("x", &builds, host, container).map(|check| check.detail);
            assert_eq!(detail, expected.map(|expected| format!("x has {expected}")));
        }
    }
}
