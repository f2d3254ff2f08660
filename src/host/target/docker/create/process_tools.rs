//! Puts dual's `pkill` and its kin in place of the image's, which would see the whole machine. Being first on PATH is not
//! enough, because `sudo`, login shells and scripts set PATH anew, or call a tool by its full path.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::common::model::backend::Backend;
use crate::common::model::mount::{Mount, Purpose, Source};
use crate::common::model::spec::ContainerSpec;
use crate::host::state::Home;
use crate::host::target::Result;
use crate::host::target::bundle::{self, PROCESS_TOOLS};
use crate::host::target::docker::archive::Archive;

/// The directories in which distributions have these tools. Any of them may be a link to another.
const SYSTEM_DIRECTORIES: [&str; 4] = ["/usr/bin", "/usr/sbin", "/bin", "/sbin"];
/// This comes before those directories on PATH, so dual's tool still wins after a package has installed its own.
const LOCAL_DIRECTORY: &str = "/usr/local/bin";

/// Each link replaces the image's file of that name. If that file is a link to busybox, busybox itself stays.
pub fn add_links(archive: &mut Archive, spec: &ContainerSpec, is_free: impl Fn(&Path) -> bool) -> Result<()> {
    let Some(id) = &spec.process_tools else { return Ok(()) };
    for name in PROCESS_TOOLS {
        for directories in [&SYSTEM_DIRECTORIES[..], &[LOCAL_DIRECTORY]] {
            let mut links = directories.iter().map(|directory| Path::new(directory).join(name));
            // In a mounted directory, the link would be written on the host.
            if links.clone().all(|link| spec.mount_at(&link).is_none() && is_free(&link)) {
                links.try_for_each(|link| archive.symlink(link, &bundle::process_tools(id).join(name)))?;
            }
        }
    }
    Ok(())
}

/// The `host` image's directories are read-only, so there the tools are mounted over the host's.
pub fn mounts(home: &Home, spec: &ContainerSpec) -> Vec<Mount> {
    let (Some(id), Backend::HostImage) = (&spec.process_tools, &spec.backend) else { return Vec::new() };
    let usual = SYSTEM_DIRECTORIES.map(|bin| PROCESS_TOOLS.map(|name| Path::new(bin).join(name)));
    let files = usual.into_iter().flatten().filter_map(|path| path.canonicalize().ok());
    // A link may lead to a program that has other jobs too, such as busybox. Debian's `pidof` leads to `killall5`.
    let is_a_tool = |file: &PathBuf| PROCESS_TOOLS.iter().chain(&["killall5"]).any(|name| file.ends_with(name));
    let targets: BTreeSet<PathBuf> = files.filter(is_a_tool).collect();
    let script = Source::Host(bundle::process_tool_script(home, id));
    let mount = |target: PathBuf| Mount {
        source: script.clone(),
        target,
        read_only: true,
        purpose: Purpose::Ambient,
        identity: None,
    };
    targets.into_iter().map(mount).collect()
}
