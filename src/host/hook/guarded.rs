//! The names that the hook guards. Both the walk and the checks need them.

use super::paths::file_name;
use super::text::is_in;
use crate::host::policy::docker::Tool;

/// The guarded words, in addition to the container tools' names.
const GUARDED_WORDS: &str = "dual_allow dual_home .dual /etc/dual containerd colima limactl rdctl orbctl orbstack \
    libpod :2375 :2376";
/// dual's own subcommands that the hook may deny.
const GUARDED_SUBCOMMANDS: &str = "allow down init prune reset setup shim trust";

/// The names of the processes of container engines and their virtual machines.
pub const PROCESSES: [&str; 15] = [
    "docker",
    "dockerd",
    "dockerd-rootless.sh",
    "containerd",
    "containerd-shim",
    "containerd-shim-runc-v2",
    "podman",
    "conmon",
    "colima",
    "limactl",
    "com.docker.backend",
    "com.docker.virtualization",
    "docker desktop",
    "rancher desktop",
    "orbstack",
];

/// The guarded names in a command. They show what the command is about, and cannot be secrets.
pub fn guarded_names(command: &str) -> Vec<&str> {
    let words = command.split(|c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c));
    let is_guarded = |word: &&str| Tool::named(word).is_some() || is_in(&word.to_ascii_lowercase(), GUARDED_WORDS);
    words.filter(is_guarded).collect()
}

/// Whether a check needs the program's standard input.
pub fn needs_input(argv: &[String]) -> bool {
    is_in(file_name(&argv[0]), "nc ncat netcat socat telnet osascript apply_patch applypatch")
        || argv.iter().any(|word| word == "dial-stdio")
}

/// Whether the text names a container tool, an engine, or dual's own files or commands, in any letter case or quoting.
pub fn mentions_guarded(text: &str) -> bool {
    let text = text.replace(['\'', '"', '\\'], "").to_ascii_lowercase().replace("dockerfile", "");
    // The hook itself asks for these two, to keep the shims first on PATH.
    let text = text.replace(".dual/agent-shell/env.sh; ", "").replace(".dual/bin:", "");
    let mut words = Tool::NAMES.into_iter().chain(GUARDED_WORDS.split_whitespace());
    words.any(|word| text.contains(word))
        || text.contains("orb stop")
        || text.split("dual ").skip(1).any(|rest| GUARDED_SUBCOMMANDS.split(' ').any(|verb| rest.starts_with(verb)))
}

pub fn is_process_name(name: &str) -> bool {
    let name = file_name(name);
    PROCESSES.iter().any(|process| process.eq_ignore_ascii_case(name))
}
