//! Reads the command lines of docker and its kin, to find what they would destroy.

mod grammar;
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
    Nerdctl,
}

impl Tool {
    pub const NAMES: [&str; 4] = ["docker", "docker-compose", "podman", "nerdctl"];

    /// The tool that a name or path stands for. macOS finds a file in any letter case.
    pub fn named(program: impl AsRef<OsStr>) -> Option<Self> {
        let name = Path::new(program.as_ref()).file_name()?;
        let index = Self::NAMES.iter().position(|known| name.eq_ignore_ascii_case(known))?;
        Some([Self::Docker, Self::DockerCompose, Self::Podman, Self::Nerdctl][index])
    }
}

/// Why the same arguments would not mean the same to the `target` program, if they would not.
pub fn obstacle(tool: Tool, target: &str, arguments: &[OsString], removes_orphans: bool) -> Option<String> {
    // An option in front of the command picks an engine or a namespace in one tool's own terms.
    if let Some(option) = arguments.first().filter(|word| word.as_encoded_bytes().starts_with(b"-")) {
        return Some(format!("`{}` in front of the command does not carry over", option.display()));
    }
    let other = Tool::named(target)?;
    let (ours, theirs) = (read(tool, arguments, removes_orphans), read(other, arguments, removes_orphans));
    if (tool == Tool::DockerCompose) != (other == Tool::DockerCompose) || ours.classes != theirs.classes {
        return Some(format!("{target} has no such command or option"));
    }
    let lacked = grammar::BUILDX_ONLY.split(' ').find(|flag| ours.long_flags.iter().any(|used| used == flag));
    lacked.filter(|_| other == Tool::Nerdctl).map(|flag| format!("{target} has no `{flag}`"))
}
