//! The supervisor's files, and the id of this build.
//!
//! A bundle is a Linux build of dual that needs nothing from an image. A release archive and `install.sh` give a static
//! binary. `cargo install` cannot, because a package has no way to ask for `crt-static`. So the bundle of a dynamic
//! binary also has the loader and the libraries that this process runs with.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;

use super::{Result, TargetError};
use crate::common::proto::calls::{STUB, STUB_ROLE};
use crate::common::proto::{self, RUNTIME};
use crate::common::sys::loader::{HEAD_SIZE, program_head, shared_objects};
use crate::host::state::programs::own_binary;
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, files};

/// How the name of a Linux build for another machine begins. The architecture follows.
pub const FOREIGN_PREFIX: &str = "dual-linux-";
/// The tools that find processes by name, for which a bundle has versions that see only the container's processes.
pub const PROCESS_TOOLS: [&str; 4] = ["pgrep", "pkill", "killall", "pidof"];
/// Their directory in a bundle.
const TOOLS: &str = "bin";
const LOADER: &str = "ld.so";
/// The script that gives the loader its `--library-path`. `Bundle::scripts` explains the colon.
const LIBRARY_PATH_SCRIPT: &str = ":library-path";

/// Tells this build from any other, and is the same for every copy of it.
///
/// It is a hash of the binary's first page. That page has the size of each segment, and the id that the linker computed
/// from the whole program: ELF's build id, or Mach-O's UUID.
pub fn build_id() -> String {
    static ID: LazyLock<String> = LazyLock::new(|| id_from(program_head()));
    ID.clone()
}

/// The id that this binary would give itself. It is empty, and so equal to no id, if the file cannot be read.
pub fn build_id_of(binary: &Path) -> String {
    let mut head = [0; HEAD_SIZE];
    match File::open(binary).and_then(|mut file| file.read_exact(&mut head)) {
        Ok(()) => id_from(&head),
        Err(_) => String::new(),
    }
}

fn id_from(head: &[u8; HEAD_SIZE]) -> String {
    format!("{:012x}", twox_hash::XxHash3_128::oneshot(head) >> 80)
}

pub struct Bundle {
    pub id: String,
    /// Each file's name in the bundle, and where it is now.
    files: Vec<(PathBuf, PathBuf)>,
}

impl Bundle {
    /// The error says why there is no supervisor for that architecture.
    pub fn for_engine(home: &Home, architecture: &str) -> std::result::Result<Self, String> {
        let mut files: Vec<(PathBuf, PathBuf)> = Vec::new();
        if cfg!(linux) && architecture == std::env::consts::ARCH {
            files.push(("dual".into(), own_binary()));
            for object in shared_objects() {
                let name = if object.is_loader { LOADER.as_ref() } else { object.path.file_name().unwrap_or_default() };
                files.push((name.into(), object.path.clone()));
            }
        } else {
            let file = home.libexec().join(format!("{FOREIGN_PREFIX}{architecture}"));
            if !file.is_file() {
                return Err(format!("there is no supervisor for Linux on {architecture} at {}", file.display()));
            }
            files.push(("dual".into(), file));
        }
        Ok(Self { id: format!("{}-{architecture}", build_id()), files })
    }

    /// The command line that runs the supervisor in a container.
    pub fn command(&self) -> Vec<String> {
        let directory = self.inside();
        let mut command: Vec<String> = Vec::new();
        if self.has_loader() {
            command.extend([format!("{directory}/{LOADER}"), "--library-path".into(), directory.clone()]);
        }
        command.extend([format!("{directory}/dual"), proto::SUPERVISE.into()]);
        command
    }

    fn has_loader(&self) -> bool {
        self.files.iter().any(|(name, _)| name == Path::new(LOADER))
    }

    /// The scripts that start a stub, each with its text. An image may have no shell, so each script is only a `#!`
    /// line. Such a line takes one argument at most, and the kernel adds the script's own path after it. For a stub
    /// called `docker`, which is a link to `stub`, the kernel builds the command line in these steps:
    ///
    /// ```text
    /// docker ARGS
    /// DIR/__stub docker ARGS
    /// DIR/dual DIR/__stub docker ARGS                                               a static binary
    /// DIR/:library-path DIR/dual DIR/__stub docker ARGS                             a dynamic binary
    /// DIR/ld.so --library-path DIR/:library-path DIR/dual DIR/__stub docker ARGS
    /// ```
    ///
    /// The loader splits `DIR/:library-path` at the colon, and so searches `DIR/`.
    fn scripts(&self) -> Vec<(&'static str, String)> {
        let directory = self.inside();
        let mut scripts = vec![(STUB, self.stub_script())];
        if self.has_loader() {
            scripts.push((STUB_ROLE, format!("#!{directory}/{LIBRARY_PATH_SCRIPT} {directory}/dual\n")));
            scripts.push((LIBRARY_PATH_SCRIPT, format!("#!{directory}/{LOADER} --library-path\n")));
        } else {
            scripts.push((STUB_ROLE, format!("#!{directory}/dual\n")));
        }
        scripts
    }

    fn stub_script(&self) -> String {
        format!("#!{}/{STUB_ROLE}\n", self.inside())
    }

    /// The bundle's directory in a container.
    pub fn inside(&self) -> String {
        format!("{RUNTIME}/lib/{}", self.id)
    }

    /// Copies the bundle to `libexec`, which dual's own containers mount. A file that differs there is replaced. Several
    /// steps of a start ask for this, so a process compares the files only once.
    pub fn install(&self, home: &Home) -> Result<()> {
        static INSTALLED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
        let directory = home.libexec().join(&self.id);
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        if installed.contains(&directory) {
            return Ok(());
        }
        for (name, source) in &self.files {
            let is_same = File::open(source).and_then(|file| is_intact(&directory.join(name), file));
            if !is_same.unwrap_or(false) {
                files::write(&directory.join(name), &read(source)?, 0o755)?;
            }
        }
        let scripts = self.scripts().into_iter().map(|(name, text)| (directory.join(name), text));
        let tools = PROCESS_TOOLS.map(|name| (directory.join(TOOLS).join(name), self.stub_script()));
        for (path, text) in scripts.chain(tools) {
            if !is_intact(&path, text.as_bytes()).unwrap_or(false) {
                files::write(&path, text.as_bytes(), 0o755)?;
            }
        }
        // An engine looks the program up as the exec's user, with no rights of root's, so no umask may close these.
        for path in [&home.libexec(), &directory, &directory.join(TOOLS)] {
            std::fs::set_permissions(path, PermissionsExt::from_mode(0o755))
                .map_err(TargetError::io("install the supervisor"))?;
        }
        installed.push(directory);
        Ok(())
    }

    /// Each file's path in a container, and its bytes.
    pub fn contents(&self) -> impl Iterator<Item = Result<(PathBuf, Vec<u8>)>> {
        let scripts = self.scripts().into_iter().map(|(name, text)| Ok((self.path_inside(name.as_ref()), text.into())));
        self.files.iter().map(|(name, source)| Ok((self.path_inside(name), read(source)?))).chain(scripts)
    }

    fn path_inside(&self, name: &Path) -> PathBuf {
        Path::new(&self.inside()).join(name)
    }
}

/// Whether the file can be executed and has exactly the expected bytes. It compares a piece at a time, because reading
/// two whole binaries into memory takes several times as long.
fn is_intact(path: &Path, mut expected: impl Read) -> io::Result<bool> {
    let mut found = files::open_regular(path, File::options().read(true))?;
    if found.metadata()?.permissions().mode() & 0o111 == 0 {
        return Ok(false);
    }
    let (mut wanted, mut there) = (vec![0; 64 << 10], vec![0; 64 << 10]);
    loop {
        let count = expected.read(&mut wanted)?;
        if count == 0 {
            return Ok(found.read(&mut there)? == 0);
        }
        found.read_exact(&mut there[..count])?;
        if wanted[..count] != there[..count] {
            return Ok(false);
        }
    }
}

/// Replaces any damaged file in the bundles that this build has installed.
pub fn repair(home: &Home) -> Result<()> {
    let prefix = format!("{}-", build_id());
    for directory in files::entries(&home.libexec()) {
        if let Some(architecture) = directory.file_name().and_then(|name| name.to_str()?.strip_prefix(&prefix))
            && let Ok(bundle) = Bundle::for_engine(home, architecture)
        {
            bundle.install(home)?;
        }
    }
    Ok(())
}

/// The path of the script that each stub is a link to, given the bundle's `command`.
pub fn stub(command: &[String]) -> Option<PathBuf> {
    Some(Path::new(command.first()?).with_file_name(STUB))
}

/// The directory in a container that has this bundle's `PROCESS_TOOLS`.
pub fn process_tools(id: &str) -> PathBuf {
    format!("{RUNTIME}/lib/{id}/{TOOLS}").into()
}

/// The script on the host that runs whichever of the `PROCESS_TOOLS` it is called as.
pub fn process_tool_script(home: &Home, id: &str) -> PathBuf {
    home.libexec().join(id).join(STUB)
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(TargetError::reading(file))
}

/// What dual has put in `libexec`.
pub fn installed(home: &Home) -> impl Iterator<Item = PathBuf> {
    let is_ours = |path: &PathBuf| {
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
        // A bundle's name starts with a build's id, or with the protocol's version if release 0.1 made it.
        let is_bundle = name.split_once('-').is_some_and(|(start, _)| u64::from_str_radix(start, 16).is_ok());
        name.starts_with(FOREIGN_PREFIX) || is_bundle && path.join("dual").is_file()
    };
    files::entries(&home.libexec()).into_iter().filter(is_ours)
}

/// Removes the bundles of earlier builds that no container needs, and repairs those of this build.
pub fn sweep(home: &Home) -> Result<()> {
    repair(home)?;
    let records = WorkspaceDir::all(home).into_iter().filter_map(|dir| dir.record());
    let needed: Vec<String> = records
        .flat_map(|record| [Some(record.build), record.spec.init, record.spec.process_tools])
        .flatten()
        .chain([build_id()])
        .collect();
    // A container that is being made has no record yet.
    let is_old = |bundle: &Path| {
        bundle
            .metadata()
            .and_then(|m| m.modified())
            .is_ok_and(|time| time.elapsed().unwrap_or_default() > Duration::from_secs(3600))
    };
    let is_needed = |bundle: &Path| {
        needed.iter().any(|id| bundle.file_name().is_some_and(|name| name.to_string_lossy().starts_with(id)))
    };
    installed(home)
        .filter(|bundle| bundle.is_dir() && is_old(bundle) && !is_needed(bundle))
        .try_for_each(|bundle| Ok(files::remove(&bundle)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binary_has_the_same_id_in_memory_and_in_a_copy() {
        let directory = tempfile::tempdir().unwrap();
        let (copy, mut bytes) = (directory.path().join("dual"), Vec::new());
        File::open(own_binary()).unwrap().take(1 << 16).read_to_end(&mut bytes).unwrap();
        std::fs::write(&copy, &bytes).unwrap();
        assert_eq!(build_id_of(&copy), build_id());
        bytes[48] ^= 1;
        std::fs::write(&copy, &bytes).unwrap();
        assert_ne!(build_id_of(&copy), build_id());
    }

    #[test]
    fn every_builds_bundle_is_found_and_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        let home = Home { root: directory.path().into() };
        for (name, expected) in [
            ("0123456789ab-x86_64", true),
            ("fedcba987654-aarch64", true),
            ("3-fedcba9876-x86_64", true),
            ("other-tool", false),
        ] {
            let path = home.libexec().join(name);
            std::fs::create_dir_all(&path).unwrap();
            std::fs::write(path.join("dual"), "").unwrap();
            assert_eq!(installed(&home).any(|found| found == path), expected, "{name}");
        }
    }
}
