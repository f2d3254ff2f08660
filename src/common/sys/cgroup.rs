//! Reads a container's control group, in version 1 or 2. A file that cannot be read gives `None`.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

const ROOT: &str = "/sys/fs/cgroup";

/// The directories of the two controllers that dual reads. In version 2 they are the same.
pub struct Cgroup {
    memory: PathBuf,
    pids: PathBuf,
}

/// The memory that the kernel cannot take back, which is all but the page cache and its own caches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemoryUse {
    pub bytes: u64,
    /// The part that is in the files of a tmpfs, such as /dev/shm. No process's end frees it.
    pub in_files: u64,
}

/// A number in one of a control group's files. The file is kept open, so each reading is one system call.
pub struct Gauge {
    file: Option<File>,
    /// The word before the number, or nothing if the file has only the number.
    key: &'static str,
}

impl Cgroup {
    /// The control group of the container in which this process runs.
    pub fn own() -> Self {
        Self::own_below(ROOT.as_ref(), &fs::read_to_string("/proc/self/cgroup").unwrap_or_default())
    }

    /// The control group of the container with this id and first process, as the engine's machine sees it. It is `None`
    /// if the pid means another process here, or if the container has no control group of its own.
    pub fn of_container(id: &str, pid: i64) -> Option<Self> {
        Self::of_container_below(ROOT.as_ref(), id, &fs::read_to_string(format!("/proc/{pid}/cgroup")).ok()?)
    }

    fn own_below(root: &Path, memberships: &str) -> Self {
        let directory = |controller: &str| {
            let (mount, path) = locate(root, memberships, controller);
            // An engine usually mounts only the container's own group. The whole machine's has no `memory.max`.
            let is_own = mount.join("memory.max").exists() || !mount.join(path).exists();
            if is_own { mount } else { mount.join(path) }
        };
        Self { memory: directory("memory"), pids: directory("pids") }
    }

    fn of_container_below(root: &Path, id: &str, memberships: &str) -> Option<Self> {
        let directory = |controller: &str| {
            let (mount, path) = locate(root, memberships, controller);
            // The process may be in a group below the container's.
            let own = path.ancestors().filter(|group| group.to_string_lossy().contains(id)).last()?;
            Some(mount.join(own))
        };
        Some(Self { memory: directory("memory")?, pids: directory("pids")? })
    }

    pub fn memory_use(&self) -> Option<MemoryUse> {
        let text = fs::read_to_string(self.memory.join("memory.stat")).ok()?;
        MemoryUse::from_statistics(|key| number(&text, key))
    }

    /// Version 1 gives a number far above any machine's size where there is no limit.
    pub fn memory_limit(&self) -> Gauge {
        Gauge::open(&self.memory, &["memory.max", "memory.limit_in_bytes"], "")
    }

    /// How many processes the kernel has killed for lack of memory, in the container or on the whole machine.
    pub fn oom_kills(&self) -> Gauge {
        Gauge::open(&self.memory, &["memory.events", "memory.oom_control"], "oom_kill")
    }

    /// Here and below, each thread counts as a process.
    pub fn process_limit(&self) -> Option<u64> {
        Gauge::open(&self.pids, &["pids.max"], "").read()
    }

    pub fn process_count(&self) -> Option<u64> {
        Gauge::open(&self.pids, &["pids.current"], "").read()
    }

    pub fn refused_forks(&self) -> Gauge {
        Gauge::open(&self.pids, &["pids.events"], "max")
    }

    pub fn pids(&self) -> Vec<i32> {
        let text = fs::read_to_string(self.pids.join("cgroup.procs")).unwrap_or_default();
        text.lines().filter_map(|line| line.parse().ok()).collect()
    }
}

impl MemoryUse {
    /// `value` looks a key of `memory.stat` up. An engine's statistics have the same keys.
    pub fn from_statistics(value: impl Fn(&str) -> Option<u64>) -> Option<Self> {
        let in_files = value("total_shmem").or_else(|| value("shmem")).unwrap_or(0);
        Some(Self { bytes: value("total_rss").or_else(|| value("anon"))? + in_files, in_files })
    }
}

impl Gauge {
    /// `names` has the file's name in each version.
    fn open(directory: &Path, names: &[&str], key: &'static str) -> Self {
        Self { file: names.iter().find_map(|name| File::open(directory.join(name)).ok()), key }
    }

    pub fn read(&self) -> Option<u64> {
        let mut bytes = [0; 256];
        let length = self.file.as_ref()?.read_at(&mut bytes, 0).ok()?;
        number(str::from_utf8(&bytes[..length]).ok()?, self.key)
    }
}

/// Where the controller is mounted, and the group's path below that. `memberships` is the text of /proc/PID/cgroup.
fn locate<'a>(root: &Path, memberships: &'a str, controller: &str) -> (PathBuf, &'a Path) {
    let path_in = |wanted: &str| {
        let mut lines = memberships.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, path) = lines.find(|(controllers, _)| controllers.split(',').any(|name| name == wanted))?;
        Some(Path::new(path.trim_start_matches('/')))
    };
    match path_in(controller) {
        Some(path) => (root.join(controller), path),
        // Version 2's line names no controller.
        None => (root.into(), path_in("").unwrap_or("".as_ref())),
    }
}

fn number(text: &str, key: &str) -> Option<u64> {
    let mut lines = text.lines().map(|line| line.rsplit_once(' ').unwrap_or(("", line)));
    lines.find(|(name, _)| *name == key)?.1.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: [(&str, &str, &str); 7] = [
        (
            "memory",
            "memory.stat",
            "cache 900\nrss 1\nshmem 2\ntotal_cache 900\ntotal_rss 30\ntotal_rss_huge 5\ntotal_shmem 12\n",
        ),
        ("memory", "memory.limit_in_bytes", "4096\n"),
        ("memory", "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n"),
        ("pids", "pids.max", "max\n"),
        ("pids", "pids.current", "9\n"),
        ("pids", "pids.events", "max 7\n"),
        ("pids", "cgroup.procs", "1\n20\n"),
    ];
    const VERSION_2: [(&str, &str, &str); 7] = [
        ("", "memory.stat", "anon 30\nfile 900\nkernel 80\nshmem 12\nanon_thp 5\nshmem_thp 0\nactive_anon 4\n"),
        ("", "memory.max", "4096\n"),
        ("", "memory.events", "low 0\nhigh 0\nmax 88\noom 5\noom_kill 3\noom_group_kill 0\n"),
        ("", "pids.max", "max\n"),
        ("", "pids.current", "9\n"),
        ("", "pids.events", "max 7\n"),
        ("", "cgroup.procs", "1\n20\n"),
    ];

    #[test]
    fn both_versions_are_read_from_inside_and_from_the_host() {
        let hybrid = "8:pids:/docker/c0ffee\n4:memory:/docker/c0ffee\n2:cpu,cpuacct:/docker/c0ffee\n0::/other\n";
        let (podman, scope) = ("0::/user.slice/libpod-c0ffee.scope/container\n", "system.slice/docker-c0ffee.scope");
        // Each row has the group's place below the mount, a process's memberships, and whether that process is inside.
        for (files, place, memberships, is_inside) in [
            (VERSION_1, "", hybrid, true),
            (VERSION_1, "docker/c0ffee", hybrid, false),
            (VERSION_2, "", "0::/\n", true),
            (VERSION_2, "", "0::/init.scope\n", true),
            (VERSION_2, scope, &format!("0::/{scope}\n"), true),
            (VERSION_2, scope, &format!("0::/{scope}\n"), false),
            (VERSION_2, "user.slice/libpod-c0ffee.scope", podman, false),
        ] {
            let root = tempfile::tempdir().unwrap();
            for (controller, name, text) in files {
                let directory = root.path().join(controller).join(place);
                fs::create_dir_all(directory.join("init.scope")).unwrap();
                fs::write(directory.join(name), text).unwrap();
            }
            let group = match is_inside {
                true => Cgroup::own_below(root.path(), memberships),
                false => Cgroup::of_container_below(root.path(), "c0ffee", memberships).unwrap(),
            };
            let gauges = [group.memory_limit(), group.oom_kills(), group.refused_forks()].map(|gauge| gauge.read());
            assert_eq!(gauges, [Some(4096), Some(3), Some(7)], "{memberships}");
            assert_eq!(group.memory_use(), Some(MemoryUse { bytes: 42, in_files: 12 }));
            assert_eq!((group.process_limit(), group.process_count(), group.pids()), (None, Some(9), vec![1, 20]));
        }
    }

    #[test]
    fn a_process_outside_the_containers_group_gives_no_group() {
        assert!(Cgroup::of_container_below("/".as_ref(), "c0ffee", "0::/user.slice/session-2.scope\n").is_none());
    }
}
