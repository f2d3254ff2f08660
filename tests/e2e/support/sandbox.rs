//! One user's files for a test: a HOME with dual installed, a directory to work in, and stand-in programs.

use std::collections::BTreeMap;
use std::fs::{self, DirEntry, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use super::{TIMEOUT, engine_socket, eventually, images, is_root, needs, real, try_docker};

/// Running as root would hide wrong owners and permissions, so under root the commands run as this user.
const ORDINARY: u32 = 65534;

static STRIPPED_BINARY: OnceLock<PathBuf> = OnceLock::new();

/// The build under test.
pub fn binary() -> PathBuf {
    let named = std::env::var_os("DUAL_TEST_BINARY").map(PathBuf::from);
    named.or(STRIPPED_BINARY.get().cloned()).unwrap_or(env!("CARGO_BIN_EXE_dual").into())
}

/// Whether the build under test runs a Mac's code.
pub fn is_portable() -> bool {
    supervisor_of(&binary()).is_some()
}

/// A portable build has its supervisor beside it, as a Mac's release has. Any other build is its own supervisor.
fn supervisor_of(binary: &Path) -> Option<PathBuf> {
    let supervisor = binary.with_file_name(format!("dual-linux-{}", std::env::consts::ARCH));
    supervisor.exists().then_some(supervisor)
}

/// Makes the tests use a copy of the debug build without its symbols, which lasts as long as the returned directory.
///
/// dual copies its binary twice in most tests, and the symbols are a third of it. Without `strip`, nothing changes.
pub fn strip_binary() -> TempDir {
    let directory = tempfile::Builder::new().prefix("dual-test-binary-").tempdir_in("/var/tmp").unwrap();
    let copy = directory.path().join("dual");
    if let Some(strip) = needs::find("strip") {
        assert!(Command::new(strip).arg("-o").arg(&copy).arg(env!("CARGO_BIN_EXE_dual")).status().unwrap().success());
        fs::set_permissions(&copy, PermissionsExt::from_mode(0o755)).unwrap();
        STRIPPED_BINARY.set(copy).unwrap();
    }
    directory
}

pub struct Sandbox {
    pub root: PathBuf,
    pub home: PathBuf,
    /// The work directory is outside HOME.
    /// If the test needs "scratch" it is outside /var/tmp too, so dual must mount it.
    pub work: PathBuf,
    pub env: BTreeMap<&'static str, String>,
    /// A process whose network the commands run in.
    pub network_of: Option<u32>,
    uses_engine: bool,
    _directory: Option<TempDir>,
}

pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub struct Background {
    pub child: Child,
    script: String,
    files: [NamedTempFile; 2],
}

impl Sandbox {
    /// A sandbox with dual set up. It reaches no engine, and `docker` is a stand-in that prints its arguments.
    pub fn new() -> Self {
        let sandbox = Self::empty();
        sandbox.stand_in("docker");
        sandbox.ok("../dist/dual setup --no-modify-path");
        sandbox
    }

    /// A sandbox in which `dual setup` has not run. The binary under test is `../dist/dual`.
    pub fn empty() -> Self {
        Self::around(&binary())
    }

    pub fn around(binary: &Path) -> Self {
        let parent = match needs::scratch() {
            Some(scratch) if needs::is_declared("scratch") => scratch,
            _ => "/var/tmp".into(),
        };
        let directory = tempfile::Builder::new().prefix("dual-test-").tempdir_in(parent).unwrap();
        let root = directory.path().canonicalize().unwrap();
        Self::at(root, Some(directory), binary)
    }

    /// `directory` is removed with the sandbox.
    pub fn at(root: PathBuf, directory: Option<TempDir>, binary: &Path) -> Self {
        let (home, work) = (root.join("home"), root.join("work"));
        let path = format!("{}/.dual/bin:{}/bin:{}", home.display(), root.display(), needs::path().display());
        let env = BTreeMap::from([
            ("HOME", home.display().to_string()),
            ("PATH", path),
            ("SHELL", "/bin/bash".into()),
            ("LANG", "C.UTF-8".into()),
            ("DOCKER_HOST", format!("unix://{}/no-engine.sock", root.display())),
            ("npm_config_update_notifier", "false".into()),
            ("npm_config_offline", "true".into()),
        ]);
        let sandbox = Self { root, home, work, env, network_of: None, uses_engine: false, _directory: directory };
        for name in ["", "home", "work", "bin", "dist"] {
            fs::create_dir_all(sandbox.root.join(name)).unwrap();
            sandbox.give(&sandbox.root.join(name));
        }
        // The stripped copy is the tests' own, and no test changes it, so a hard link is enough.
        let is_stripped_copy = STRIPPED_BINARY.get().is_some_and(|copy| copy == binary);
        if !is_stripped_copy || fs::hard_link(binary, sandbox.root.join("dist/dual")).is_err() {
            sandbox.install(binary, "../dist/dual");
        }
        if let Some(supervisor) = supervisor_of(binary) {
            sandbox.install(&supervisor, &format!("../dist/{}", supervisor.file_name().unwrap().display()));
        }
        sandbox
    }

    pub fn install(&self, binary: &Path, path: &str) {
        // Another process writes the file. If this one did, a child of another thread could inherit the descriptor, and
        // the kernel refuses to run a file that is open for writing.
        assert!(Command::new("install").arg("-D").arg(binary).arg(self.work.join(path)).status().unwrap().success());
    }

    /// A directory of the user's that no container shares.
    pub fn unshared_directory(&self) -> TempDir {
        needs::need("scratch");
        let directory = tempfile::Builder::new().prefix("dual-test-").tempdir_in(needs::scratch().unwrap()).unwrap();
        self.give(directory.path());
        directory
    }

    /// Installs the program as docker's `compose` plug-in.
    pub fn add_compose(&self, program: &str) {
        let plugins = "~/.docker/cli-plugins";
        self.ok(&format!("mkdir -p {plugins}; ln -s {} {plugins}/docker-compose", real(program).display()));
    }

    /// A sandbox with the real engine and a trusted workspace. `IMAGE` stands for the image with node.
    pub fn workspace(config: &str) -> Self {
        let sandbox = Self::empty().with_engine();
        sandbox.ok("../dist/dual setup --no-modify-path");
        sandbox.configure(config);
        sandbox
    }

    pub fn with_engine(mut self) -> Self {
        needs::need("engine");
        self.env.insert("DOCKER_HOST", format!("unix://{}", engine_socket().unwrap().display()));
        self.uses_engine = true;
        self
    }

    /// Selects the engine. If the work directory is a workspace, this moves the workspace to that engine.
    pub fn use_engine(&mut self, address: &str) {
        self.env.insert("DOCKER_HOST", address.into());
        self.ok("if [ -e .dual.toml ] && [ -d ~/.dual/trust ]; then dual trust; fi");
    }

    pub fn configure(&self, config: &str) {
        self.write(
            ".dual.toml",
            &if config.contains("IMAGE") { config.replace("IMAGE", &images::node()) } else { config.into() },
        );
        self.ok("dual trust");
    }

    pub fn stand_in(&self, name: &str) {
        self.program(&format!("../bin/{name}"), &format!("#!/bin/sh\nprintf {name}; printf ' [%s]' \"$@\"; echo\n"));
    }

    /// A relative path starts at the work directory.
    pub fn write(&self, path: &str, text: &str) {
        let staged = NamedTempFile::new_in(&self.root).unwrap();
        fs::write(&staged, text).unwrap();
        self.give(staged.path());
        let path = shlex::try_quote(path).unwrap();
        self.ok(&format!("mkdir -p \"$(dirname {path})\" && cat {} > {path}", staged.path().display()));
    }

    pub fn program(&self, path: &str, text: &str) {
        needs::check_script(text);
        self.write(path, text);
        fs::set_permissions(self.work.join(path), PermissionsExt::from_mode(0o755)).unwrap();
    }

    /// Copies a directory of the repository.
    pub fn copy(&self, from: &str, to: &str) {
        let (from, to) = (Path::new(env!("CARGO_MANIFEST_DIR")).join(from), self.work.join(to));
        assert!(Command::new("cp").arg("-R").arg(from.join(".")).arg(&to).status().unwrap().success());
        if is_root() {
            assert!(
                Command::new("chown")
                    .args(["-hR", &format!("{ORDINARY}:{ORDINARY}")])
                    .arg(to)
                    .status()
                    .unwrap()
                    .success()
            );
        }
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.work.join(path)).unwrap_or_default()
    }

    pub fn give(&self, path: &Path) {
        if is_root() {
            std::os::unix::fs::chown(path, Some(ORDINARY), Some(ORDINARY)).unwrap();
        }
    }

    /// A command that runs the program as the sandbox's user, with no controlling terminal.
    pub fn command(&self, program: &str) -> Command {
        let mut words: Vec<String> = Vec::new();
        words.extend(
            self.network_of
                .iter()
                .flat_map(|pid| [real("nsenter").display().to_string(), format!("--net=/proc/{pid}/ns/net")]),
        );
        if is_root() {
            let group = engine_socket().map_or(ORDINARY, |socket| socket.metadata().unwrap().gid());
            words.extend([
                real("setpriv").display().to_string(),
                format!("--reuid={ORDINARY}"),
                format!("--regid={ORDINARY}"),
                format!("--groups=100,{group}"),
            ]);
        }
        let setsid = needs::find("setsid");
        words.extend(setsid.iter().map(|setsid| setsid.display().to_string()));
        words.extend(std::env::var("DUAL_TEST_WRAPPER"));
        words.push(program.into());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_clear().envs(&self.env).current_dir(&self.work).stdin(Stdio::null());
        if setsid.is_none() {
            command.process_group(0);
        }
        command
    }

    pub fn spawn(&self, script: &str) -> Background {
        needs::check_script(script);
        let files = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let [stdout, stderr] = files.each_ref().map(|file| File::options().append(true).open(file).unwrap());
        let child = self.command("bash").args(["-c", script]).stdout(stdout).stderr(stderr).spawn().unwrap();
        Background { child, script: script.into(), files }
    }

    pub fn sh(&self, script: &str) -> Output {
        self.spawn(script).finish()
    }

    /// Runs a script that must succeed, and returns its trimmed stdout.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let output = self.sh(&format!("set -e -o pipefail\n{script}"));
        assert_eq!(output.code, 0, "{script}\n{}{}", output.stdout, output.stderr);
        output.stdout.trim().into()
    }

    /// Runs a script that must end with `code` and print nothing on stdout. Returns its stderr.
    #[track_caller]
    pub fn fails(&self, code: i32, script: &str) -> String {
        let output = self.sh(script);
        assert_eq!((output.code, output.stdout.as_str()), (code, ""), "{script}\n{}", output.stderr);
        assert!(!output.stderr.contains("OCI runtime"), "{}", output.stderr);
        output.stderr
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.ok(script)).unwrap()
    }

    pub fn container_id(&self) -> String {
        self.json("dual status --json")["id"].as_str().unwrap().into()
    }

    /// Starts a routed command that goes on until the file `stop` appears. Returns once the command runs.
    pub fn long_command(&self, prefix: &str) -> Background {
        self.ok("rm -f up stop");
        let running = self.spawn(&format!(
            "{prefix} exec dual run sh -c 'echo >> up; until [ -e stop ]; do sleep .1; done; echo finished'"
        ));
        eventually("the command start", || !self.read("up").is_empty());
        running
    }

    /// The processes on the host that run the installed binary, or a binary that it has replaced.
    pub fn processes(&self) -> Vec<Pid> {
        let is_installed =
            |it: &DirEntry| it.path().join("exe").read_link().is_ok_and(|exe| exe.starts_with(&self.home));
        let all = fs::read_dir("/proc").unwrap().flatten().filter(is_installed);
        all.filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?)).collect()
    }

    /// One of dual's processes may start another, so this repeats until none is left.
    pub fn kill_processes(&self) {
        eventually("dual's processes end", || {
            let running = self.processes();
            running.iter().for_each(|&pid| _ = kill_process(pid, Signal::KILL));
            running.is_empty()
        });
    }

    /// The label for containers and images that a test makes itself.
    pub fn label(&self) -> String {
        format!("dual-test={}", self.root.display())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if !self.uses_engine {
            return;
        }
        let home = self.env.get("DUAL_HOME").map_or(self.home.join(".dual"), PathBuf::from);
        for filter in [format!("label=dual.home={}", home.display()), format!("label={}", self.label())] {
            for (list, remove) in [(&["ps", "-aq"], &["rm", "-fv"][..]), (&["volume", "ls"], &["volume", "rm"])] {
                let ids = try_docker(&[&list[..], &["-q", "--filter", &filter]].concat()).unwrap_or_default();
                if !ids.is_empty() {
                    let _ = try_docker(&[remove, &ids.lines().collect::<Vec<_>>()].concat());
                }
            }
        }
        // docker lists the newest first, so each image is removed before the image that it was built on.
        for image in
            try_docker(&["images", "-aq", "--filter", &format!("label={}", self.label())]).unwrap_or_default().lines()
        {
            let _ = try_docker(&["rmi", "-f", image]);
        }
    }
}

impl Background {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.files[0]).unwrap()).into()
    }

    pub fn finish(mut self) -> Output {
        let deadline = Instant::now() + TIMEOUT * 2;
        let status = loop {
            match self.child.try_wait().unwrap() {
                Some(status) => break status,
                None => assert!(Instant::now() < deadline, "still running: {}\n{}", self.script, self.stdout()),
            }
            std::thread::sleep(Duration::from_millis(3));
        };
        let stderr = String::from_utf8_lossy(&fs::read(&self.files[1]).unwrap()).into();
        Output { code: status.code().unwrap_or_else(|| -status.signal().unwrap()), stdout: self.stdout(), stderr }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
