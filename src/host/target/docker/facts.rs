//! What kind of engine this is, and how it maps users, which decides who the container's user must be.

use std::path::PathBuf;

use serde::Deserialize;

use crate::host::engine::Client;
use crate::host::target::account::Users;

#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub version: String,
    pub is_podman: bool,
    /// The engine runs on this machine's kernel, and sees this machine's files.
    pub is_local: bool,
    pub architecture: String,
    pub users: Users,
    pub has_selinux: bool,
    /// A container can have the engine's pids, and the engine can still end all of that container's processes.
    pub can_share_pids: bool,
    /// Where the engine keeps its containers' files.
    pub data_directory: PathBuf,
    pub memory_bytes: u64,
    pub cores: u64,
    pub can_limit_memory: bool,
    pub can_limit_swap: bool,
    pub can_limit_cpu: bool,
    /// The limit on processes and threads for each container of dual's. `None` if the engine cannot enforce one.
    pub process_limit: Option<i64>,
}

/// The answer to `/info`. bollard's type lacks `Rootless`, which is Podman 4.3's only sign that it is rootless.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Info {
    server_version: String,
    kernel_version: String,
    architecture: String,
    security_options: Option<Vec<String>>,
    rootless: bool,
    cgroup_driver: String,
    cgroup_version: String,
    docker_root_dir: PathBuf,
    mem_total: u64,
    #[serde(rename = "NCPU")]
    cores: u64,
    memory_limit: bool,
    swap_limit: bool,
    cpu_cfs_quota: bool,
    pids_limit: bool,
}

impl Facts {
    pub(super) fn of(info: Info, client: &Client) -> Self {
        let (kernel, is_podman) = (rustix::system::uname(), client.is_podman());
        let shares_kernel = cfg!(linux) && info.kernel_version == kernel.release().to_string_lossy();
        let options = info.security_options.unwrap_or_default();
        let has = |name: &str| options.iter().any(|option| option.split(',').next() == Some(name));
        let is_rootless = info.rootless || has("name=rootless");
        // Without a pid namespace, only a control group says which processes are a container's. A rootless engine gets
        // control groups from systemd, and rootless Docker cannot mount the host's /proc before version 23.
        let major: u32 = info.server_version.split('.').next().and_then(|text| text.parse().ok()).unwrap_or_default();
        let has_control_groups = info.cgroup_driver == "systemd" && info.cgroup_version == "2";
        // Podman's own word on its control groups is unreliable, but it refuses a limit that it cannot enforce.
        let can_limit = |is_claimed: bool| (is_claimed || is_podman) && (!is_rootless || has_control_groups);
        Self {
            memory_bytes: info.mem_total,
            cores: info.cores,
            can_limit_memory: can_limit(info.memory_limit),
            can_limit_swap: info.swap_limit,
            can_limit_cpu: can_limit(info.cpu_cfs_quota),
            process_limit: can_limit(info.pids_limit).then(|| process_limit(info.cores, info.mem_total)),
            can_share_pids: !is_rootless || has_control_groups && (is_podman || major >= 23),
            version: info.server_version,
            is_podman,
            is_local: shares_kernel && client.endpoint.is_on_this_machine(),
            data_directory: info.docker_root_dir,
            architecture: info.architecture.replace("amd64", "x86_64").replace("arm64", "aarch64"),
            users: match (is_rootless, is_podman) {
                (true, true) => Users::KeepId,
                (true, false) => Users::CallerIsRoot,
                _ if has("name=userns") => Users::Remapped,
                _ => Users::Same,
            },
            has_selinux: has("name=selinux"),
        }
    }
}

/// A quarter of the pids that Linux has by default, which are 32,768 or 1,024 for each core. A small machine would run
/// out of memory first, so there it is one process for each MiB.
fn process_limit(cores: u64, memory_bytes: u64) -> i64 {
    (256 * cores).max(8192).min((memory_bytes >> 20).max(2048)) as i64
}

impl Users {
    /// The container's `UsernsMode`, if it needs one.
    pub fn namespace_mode(self) -> Option<&'static str> {
        match self {
            Self::KeepId => Some("keep-id"),
            Self::Remapped => Some("host"),
            Self::Same | Self::CallerIsRoot => None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_limit_on_processes_suits_the_machine() {
        for (cores, gibibytes, expected) in [(1, 1, 2048), (4, 4, 4096), (8, 16, 8192), (128, 256, 32_768)] {
            assert_eq!(super::process_limit(cores, gibibytes << 30), expected);
        }
    }
}
