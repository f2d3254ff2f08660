//! Makes the host's mount points deletable again on a Mac.
//!
//! Users of Docker Desktop report that it puts a "deny delete" entry in the access list of each host directory that has
//! another mount on it, such as `node_modules`. That entry outlives the container, and makes `git worktree remove` fail.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::common::model::logs::OrLog;
use crate::common::model::mount::{Mount, Source};

/// Call this once the container with these mounts is gone.
pub fn release(mounts: &[Mount]) {
    if cfg!(target_os = "macos") {
        on_host(mounts).for_each(|point| allow_deleting(&point));
    }
}

/// The host's path of each mount point that lies in another of the mounts.
fn on_host(mounts: &[Mount]) -> impl Iterator<Item = PathBuf> {
    mounts.iter().filter_map(|mount| {
        let around =
            mounts.iter().filter(|other| other.target != mount.target && mount.target.starts_with(&other.target));
        let nearest = around.max_by_key(|other| other.target.as_os_str().len())?;
        let Source::Host(source) = &nearest.source else { return None };
        Some(source.join(mount.target.strip_prefix(&nearest.target).ok()?))
    })
}

/// Takes off only the user's own entry, because macOS protects folders such as `~/Documents` with one for everyone.
/// chmod fails where there is no such entry, which is fine.
fn allow_deleting(path: &Path) {
    let Some(user) = Command::new("/usr/bin/id").arg("-un").output().or_log("find the user's name") else { return };
    let entry = format!("user:{} deny delete", String::from_utf8_lossy(&user.stdout).trim());
    Command::new("/bin/chmod").args(["-a", &entry]).arg(path).output().or_log("run chmod");
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::common::model::mount::Purpose;

    #[test]
    fn a_mount_point_is_on_the_host_if_the_nearest_mount_around_it_is() {
        let mounts = [
            (Source::Host("/Users/me".into()), "/Users/me"),
            (Source::Host("/code/app".into()), "/workspaces/app"),
            (Source::Volume("modules".into()), "/workspaces/app/node_modules"),
            (Source::Memory, "/workspaces/app/node_modules/.cache"),
            (Source::Host("/Users/me/.dual".into()), "/Users/me/.dual"),
        ];
        let mount = |(source, target): (Source, &str)| Mount {
            source,
            target: target.into(),
            read_only: false,
            purpose: Purpose::Required,
            identity: None,
        };
        let found: Vec<PathBuf> = on_host(&mounts.map(mount)).collect();
        assert_eq!(found, ["/code/app/node_modules", "/Users/me/.dual"].map(PathBuf::from));
    }

    #[test]
    #[cfg(target_os = "macos")]
    fn a_directory_can_be_deleted_once_the_entry_is_off() {
        let directory = tempfile::tempdir().unwrap();
        let point = directory.path().join("node_modules");
        std::fs::create_dir(&point).unwrap();
        let deny = r#"/bin/chmod +a "user:$(id -un) deny delete" "$0""#;
        assert!(Command::new("sh").args(["-c", deny]).arg(&point).status().unwrap().success());
        assert!(std::fs::remove_dir(&point).is_err());
        allow_deleting(&point);
        std::fs::remove_dir(&point).unwrap();
    }
}
