//! Lists the running processes that an agent must not kill: dual's daemons, and the processes of other checkouts.

use std::fs::read_to_string;
use std::path::{Path, PathBuf};

use crate::common::model::invocation::Invocation;
use crate::common::proto::link::caller::checkout_around;
use crate::common::sys::{listing, process, processes};
use crate::host::config::Config;
use crate::host::daemon::router;
use crate::host::state::identity::Identity;
use crate::host::state::{names, user_home};

pub struct Neighbour {
    pub pid: i32,
    pub name: String,
    pub arguments: Vec<String>,
    /// The TCP ports that it listens on, as the host sees them.
    pub ports: Vec<u16>,
    /// What it is, for a message.
    pub role: String,
}

struct Known {
    root: PathBuf,
    container: Option<String>,
    /// `None` in the agent's own checkout.
    name: Option<String>,
}

pub fn all(invocation: &Invocation, config: &Config) -> Vec<Neighbour> {
    let (known, ports_of) = (workspaces(invocation, config), listing::listening_ports());
    let is_of_this_installation = |pid: i32| {
        let variables = processes::environment(pid).unwrap_or_default();
        variables.iter().any(|(name, value)| name == "DUAL_HOME" && *value == config.home.root)
    };
    let read = |pid: i32| {
        let (arguments, name) = (listing::arguments(pid)?, process::name_of(pid.unsigned_abs())?);
        let role = match &arguments[..] {
            [] => return None,
            [program, role, ..] if program == "dual" && role.starts_with("__") && is_of_this_installation(pid) => {
                let what =
                    if role == router::ROLE { "router, which holds every workspace's ports" } else { &role[2..] };
                format!("dual's {what}")
            }
            _ => format!("`{name}` of the workspace {}", owner(pid, &known)?.name.as_ref()?),
        };
        Some(Neighbour { pid, name, arguments, ports: ports_of(pid), role })
    };
    // The hook's ancestors are the agent itself, whichever checkout it was started in.
    let agent: Vec<i32> = processes::lineage(std::process::id() as i32).take(64).collect();
    listing::pids().into_iter().filter(|pid| !agent.contains(pid)).filter_map(read).collect()
}

/// The innermost workspace comes first, because a worktree may lie inside the main checkout.
fn workspaces(invocation: &Invocation, config: &Config) -> Vec<Known> {
    let (home, own) = (&config.home, config.root(invocation).unwrap_or_default());
    let given = names::all(home).unwrap_or_default();
    let is_own = |root: &Path| root == own || checkout_around(root).is_some_and(|it| checkout_around(&own) == Some(it));
    let read = |identity: Identity| Known {
        container: identity.dir(home).record().map(|record| record.id),
        name: if is_own(&identity.root) { None } else { Some(names::known_among(&given, &identity)) },
        root: identity.root,
    };
    let mut known: Vec<Known> = Identity::each(home).into_iter().flatten().flatten().map(read).collect();
    known.push(Known { root: own.clone(), container: None, name: None });
    known.sort_by_key(|workspace| std::cmp::Reverse(workspace.root.components().count()));
    known
}

/// A process belongs to the workspace whose container it is in, else to the one that it works in. A compose service
/// works in the directories that it mounts.
fn owner(pid: i32, known: &[Known]) -> Option<&Known> {
    let about = |file: &str| read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let group = about("cgroup");
    let by_container = known.iter().find(|it| it.container.as_ref().is_some_and(|id| group.contains(id)));
    let around = |path: &Path| {
        // `dual run` can make a workspace of HOME, and all of the user's programs work there.
        known.iter().find(|it| path.starts_with(&it.root) && !user_home().is_ok_and(|home| home.starts_with(&it.root)))
    };
    by_container.or_else(|| around(&processes::working_directory(pid)?)).or_else(|| {
        let mounts =
            if group.contains("docker") || group.contains("libpod") { about("mountinfo") } else { return None };
        mounts.lines().find_map(|mount| around(mount.split(' ').nth(3)?.replace("\\040", " ").as_ref()))
    })
}
