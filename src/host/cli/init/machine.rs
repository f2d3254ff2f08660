//! The facts about the host and its engine that affect the choice of an image.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::languages::PYTHON;
use super::project::Project;
use super::requirements::{Probe, Requirement, output};
use super::versions::Version;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::common::sys::OS;
use crate::host::state::{Home, programs, user_home};
use crate::host::target::docker::{Engine, host_image};

const MAX_NAMED: usize = 8;

#[derive(Debug, Clone, Default)]
pub struct Machine {
    pub platform: Platform,
    /// The project's tools that the `host` image would have.
    pub programs: BTreeMap<String, Program>,
    /// Whether the host's Python can make a virtualenv. Debian's needs a package for that, which is seldom installed.
    pub can_make_virtualenv: bool,
    /// What the project's possible choices need, and this machine lacks.
    pub unmet: BTreeSet<Requirement>,
    /// Why no engine answers.
    pub engine_fault: Option<Failure>,
}

#[derive(Debug, Clone, Default)]
pub struct Platform {
    /// The system and the architecture, named as in `std::env::consts`.
    pub system: &'static str,
    pub architecture: &'static str,
    /// The engine runs on the host's kernel, and sees its files.
    pub is_engine_local: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Program {
    /// Known only for a language's main program, and only if the project asks for a version.
    pub version: Option<Version>,
    pub is_in_home: bool,
    pub is_corepack: bool,
}

impl Platform {
    /// Why the host and the container cannot share one folder of binaries. `platform` is the container's, if it is set.
    pub fn mismatch(&self, platform: Option<&str>) -> Option<&'static str> {
        let architecture = platform.and_then(|platform| platform.split('/').nth(1));
        let architecture = architecture.map(|name| name.replace("amd64", "x86_64").replace("arm64", "aarch64"));
        if self.system != "linux" {
            Some("the container runs Linux and the host does not")
        } else if !self.is_engine_local {
            Some("the engine runs on another kernel than the host")
        } else if architecture.is_some_and(|name| name != self.architecture) {
            Some("the image is for another processor than the host's")
        } else {
            None
        }
    }
}

impl Machine {
    pub fn observe(project: &Project, root: &Path, dual_home: &Home, invocation: &Invocation) -> Self {
        let engine = Engine::find(invocation).and_then(|engine| Ok(engine.facts()?.is_local)).map_err(Failure::from);
        // An engine that is not running yet is most likely a local one.
        let is_engine_local = engine.clone().unwrap_or(cfg!(linux));
        let probe = Probe { home: dual_home, root, invocation, has_engine: engine.is_ok(), is_engine_local };
        let mut machine = Self {
            platform: Platform { system: OS, architecture: std::env::consts::ARCH, is_engine_local },
            unmet: probe.unmet(project.requirements()),
            engine_fault: engine.err(),
            ..Self::default()
        };
        if !is_engine_local {
            return machine;
        }
        let home = user_home().ok().and_then(|home| home.canonicalize().ok());
        let mounted: Vec<PathBuf> = host_image::directories()
            .map(PathBuf::from)
            .chain(["/tmp".into(), root.into()])
            .chain(home.clone())
            .collect();
        let is_mounted = |path: &Path| mounted.iter().any(|mount| path.starts_with(mount));
        let find = |name: &str| {
            programs::real(name.as_ref(), invocation).find_map(|path| {
                let real = path.canonicalize().ok()?;
                (is_mounted(&path.parent()?.canonicalize().ok()?) && is_mounted(&real)).then_some((path, real))
            })
        };
        let found = project.other_programs.iter().filter(|(name, _)| find(name).is_some());
        machine.programs.extend(found.map(|(name, _)| (name.to_string(), Program::default())));
        for need in &project.needs {
            let [own, version_argument] = need.language.program;
            let managers = need.managers.iter().map(|used| used.manager.name);
            let of_managers = need.managers.iter().flat_map(|used| used.manager.commands).copied();
            let commands = need.language.commands.iter().chain(&need.commands).copied();
            let build_tools = need.build_tools.concat();
            for name in [own].into_iter().chain(managers).chain(of_managers).chain(commands).chain(build_tools) {
                if machine.has(name) {
                    continue;
                }
                let Some((path, real)) = find(name) else { continue };
                let mut version = None;
                if name == own && (need.wanted.is_some() || need.ceiling.is_some()) {
                    version = output(&path, &[version_argument]).and_then(|text| Version::find(&text));
                }
                let program = Program {
                    version,
                    is_in_home: home.as_ref().is_some_and(|home| real.starts_with(home)),
                    is_corepack: real.iter().any(|name| name == "corepack"),
                };
                machine.programs.insert(name.into(), program);
                if name == PYTHON.program[0] {
                    machine.can_make_virtualenv = output(&path, &["-c", "import ensurepip, venv"]).is_some();
                }
            }
        }
        machine
    }

    /// A clause that names each of these requirements that is not met, if there is any.
    pub fn lacks(&self, requirements: &[Requirement]) -> Option<String> {
        let unmet = self.unmet.iter().filter(|unmet| requirements.contains(unmet)).take(MAX_NAMED);
        unmet.map(Requirement::to_string).reduce(|all, next| format!("{all}, and {next}"))
    }

    pub fn has(&self, name: &str) -> bool {
        self.programs.contains_key(name)
    }
}

#[cfg(test)]
mod tests {
    use super::Platform;

    #[test]
    fn binaries_suit_both_sides_only_on_one_kernel_and_processor() {
        for (system, architecture, is_engine_local, platform, cause) in [
            ("linux", "x86_64", true, None, None),
            ("linux", "x86_64", true, Some("linux/amd64"), None),
            ("linux", "aarch64", true, Some("linux/arm64/v8"), None),
            ("linux", "aarch64", true, Some("linux/amd64"), Some("processor")),
            ("linux", "x86_64", false, None, Some("kernel")),
            ("macos", "aarch64", false, None, Some("Linux")),
            ("macos", "x86_64", false, Some("linux/amd64"), Some("Linux")),
        ] {
            let found = Platform { system, architecture, is_engine_local }.mismatch(platform);
            assert_eq!(found.is_some(), cause.is_some(), "{system} {architecture} {platform:?}");
            assert!(found.unwrap_or_default().contains(cause.unwrap_or_default()), "{found:?}");
        }
    }
}
