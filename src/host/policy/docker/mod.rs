//! Reads the command lines of docker and similar tools, to find what they would destroy.

mod grammar;
pub mod line;
mod parser;
#[cfg(test)]
mod tests;

use std::ffi::{OsStr, OsString};
use std::path::Path;

pub use parser::{Reading, read};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    Docker,
    DockerCompose,
    Podman,
    PodmanCompose,
    Nerdctl,
    Colima,
}

/// lima's `.lima` scripts hand their arguments to the tool that they are named for.
const PROGRAMS: [(&str, Tool); 10] = [
    ("docker", Tool::Docker),
    ("docker.lima", Tool::Docker),
    ("docker-compose", Tool::DockerCompose),
    ("podman", Tool::Podman),
    ("podman-remote", Tool::Podman),
    ("podman.lima", Tool::Podman),
    ("podman-compose", Tool::PodmanCompose),
    ("nerdctl", Tool::Nerdctl),
    ("nerdctl.lima", Tool::Nerdctl),
    ("colima", Tool::Colima),
];

impl Tool {
    pub const NAMES: [&str; PROGRAMS.len()] = {
        let mut names = [""; PROGRAMS.len()];
        let mut index = 0;
        while index < names.len() {
            names[index] = PROGRAMS[index].0;
            index += 1;
        }
        names
    };

    /// The tool that a name or path stands for. macOS finds a file in any letter case.
    pub fn named(program: impl AsRef<OsStr>) -> Option<Self> {
        let name = Path::new(program.as_ref()).file_name()?;
        PROGRAMS.iter().find(|(known, _)| name.eq_ignore_ascii_case(known)).map(|(_, tool)| *tool)
    }

    fn is_compose(self) -> bool {
        matches!(self, Self::DockerCompose | Self::PodmanCompose)
    }
}

/// Why a redirect to the `target` program would change the meaning of the arguments. `None` if it would not.
pub fn obstacle(tool: Tool, target: &str, arguments: &[OsString], removes_orphans: bool) -> Option<String> {
    // An option before the command selects an engine or a namespace, and each tool has its own such options.
    if let Some(option) = arguments.first().filter(|word| word.as_encoded_bytes().starts_with(b"-")) {
        return Some(format!("`{}` in front of the command does not carry over", option.display()));
    }
    // `colima stop` and `nerdctl stop` have the same verb and class, but do different things.
    if (tool == Tool::Colima) != (Tool::named(target) == Some(Tool::Colima)) {
        return Some("colima shares no command with another tool".into());
    }
    let other = Tool::named(target)?;
    let (ours, theirs) = (read(tool, arguments, removes_orphans), read(other, arguments, removes_orphans));
    if tool.is_compose() != other.is_compose() || ours.classes != theirs.classes {
        return Some(format!("{target} has no such command or option"));
    }
    if other != Tool::Nerdctl {
        return None;
    }
    let flag = grammar::BUILDX_ONLY.split(' ').find(|flag| ours.long_flags.iter().any(|used| used == flag))?;
    Some(format!("{target} has no `{flag}`"))
}
