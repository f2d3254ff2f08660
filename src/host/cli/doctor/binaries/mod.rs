//! Whether a `node_modules` or a virtualenv that both sides share holds binaries for only one of them.

mod installed;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use super::Check;
use crate::common::model::settings::Source;
use crate::host::config::TrustedWorkspace;
use crate::host::target::docker::Engine;

const NAME: &str = "binaries";

/// In the words of Rust's targets: `linux` or `macos`, and `x86_64` or `aarch64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Platform<'a> {
    system: &'a str,
    /// `None` for a binary that suits every processor.
    processor: Option<&'a str>,
}

/// One build of a package.
#[derive(Debug, PartialEq, Eq)]
struct Build {
    /// The same for all of a package's builds.
    package: String,
    platform: Platform<'static>,
}

pub fn checks(workspace: &TrustedWorkspace, engine: &Engine) -> Vec<Check> {
    let settings = &workspace.settings;
    let Some(facts) = engine.facts().ok().filter(|_| !matches!(settings.source, Source::Attached(_))) else {
        return Vec::new();
    };
    let host = Platform { system: std::env::consts::OS, processor: Some(std::env::consts::ARCH) };
    let container = Platform::of_container(settings.platform.as_deref(), &facts.architecture);
    let covers = || settings.volumes.iter().chain(settings.mounts.iter().map(|mount| &mount.target));
    let is_covered = |directory: &Path| {
        covers()
            .any(|cover| cover != &workspace.root && cover.starts_with(&workspace.root) && directory.starts_with(cover))
    };
    let shared = installed::directories(&workspace.root).into_iter().filter(|directory| !is_covered(directory));
    let check = |directory: std::path::PathBuf| {
        let name = directory.strip_prefix(&workspace.root).ok()?.to_string_lossy();
        judge(&name, &installed::builds(&directory), host, container)
    };
    shared.filter_map(check).collect()
}

/// A package is at fault where none of its builds suits a side.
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
            "add {} to `anonymous_volumes`, which gives the container its own; then run `dual trust`, and {install}",
            toml::Value::from(directory)
        ),
    ))
}

impl<'a> Platform<'a> {
    /// The `platform` key, such as `linux/amd64`, counts before the engine's own processor.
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
