//! Turns the servers that were found into the lines of `[servers]`. No I/O happens here.

use toml::Table;

use super::{Install, Runtime, Server};
use crate::common::model::report::quote;
use crate::common::servers::has_first_steps;
use crate::host::cli::init::tree::regex;

#[derive(Default)]
pub struct Chosen {
    pub lines: Table,
    pub reasons: Vec<String>,
    pub remarks: Vec<String>,
}

/// `reserved` has the ports that the services publish. `has` says whether the container has a runtime, and `may_install`
/// whether a server's line should install its packages.
///
/// A new worktree has no packages. They are not installed by `setup`, because every routed command would then wait for
/// that, and fail with it.
pub fn choose(
    servers: &[Server],
    reserved: &[u16],
    has: impl Fn(Runtime) -> bool,
    may_install: impl Fn(Runtime) -> bool,
) -> Chosen {
    let mut chosen = Chosen::default();
    if let Some(main) = servers.first().filter(|main| !has(main.runtime)) {
        let (reason, lacking) = (&main.reason, main.runtime.name());
        chosen.remarks.push(format!("not writing [servers]: {reason}, but the container lacks {lacking}"));
        return chosen;
    }
    let mut kept: Vec<&Server> = Vec::new();
    for server in servers.iter().filter(|server| has(server.runtime)) {
        match server.port.filter(|port| reserved.contains(port)) {
            Some(port) => chosen.remarks.push(format!(
                "leaving {} out of [servers]: a compose service publishes its port, {port}",
                server.name
            )),
            None => kept.push(server),
        }
    }
    for server in &kept {
        let wanted = server.installs.iter().filter(|install| has(install.runtime) && may_install(install.runtime));
        // Servers start together, and two installs into one place would spoil each other.
        let is_alone = |install: &&Install| kept.iter().filter(|other| other.installs.contains(install)).count() == 1;
        let (own, shared): (Vec<&Install>, Vec<&Install>) = wanted.partition(is_alone);
        for install in shared {
            let line = in_folder(&install.folder, [&install.command]);
            let remark = format!("several servers need `{line}` in a new worktree; add it to `setup`");
            if !chosen.remarks.contains(&remark) {
                chosen.remarks.push(remark);
            }
        }
        let last = if own.is_empty() { server.command.clone() } else { with_exec(&server.command) };
        let steps = own.iter().map(|install| &install.command).chain([&last]);
        chosen.lines.insert(server.name.clone(), in_folder(&server.folder, steps).into());
        let first = if own.is_empty() { "" } else { ", and a new worktree needs its packages first" };
        chosen.reasons.push(format!("{}{first}", server.reason));
    }
    chosen
}

/// The `exec` shows `dual up` where the install ends, so that it waits for the server however long the install takes.
fn with_exec(command: &str) -> String {
    // As in `migrate; serve`, where the server starts whatever becomes of the steps before it.
    if let Some(parts) = regex(r#"^([^'"`(){}#\\]+); *([\w./-]+ [^;<>]+)$"#).captures(command) {
        return format!("{{ {}; true; }} && {}", &parts[1], with_exec(&parts[2]));
    }
    let start = command.rfind("&& ").map_or(0, |index| index + "&& ".len());
    let (before, last) = command.split_at(start);
    let last = last.trim_start_matches("exec ");
    let sets_variables = last.split(' ').next().is_some_and(|word| word.contains('='));
    let line = format!("{before}exec {}{last}", if sets_variables { "env " } else { "" });
    if has_first_steps(&format!("&& {line}")) { line } else { command.into() }
}

fn in_folder<'a>(folder: &str, steps: impl IntoIterator<Item = &'a String>) -> String {
    let enter = match folder {
        "" => None,
        _ if folder.starts_with('-') => Some(format!("cd {}", quote(&format!("./{folder}")))),
        _ => Some(format!("cd {}", quote(folder))),
    };
    enter.into_iter().chain(steps.into_iter().cloned()).collect::<Vec<String>>().join(" && ")
}

impl Runtime {
    fn name(self) -> &'static str {
        match self {
            Self::Language(language) => language.name,
            Self::Program(program) => program,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_shell_becomes_the_last_command_if_that_is_a_simple_one() {
        for (command, expected) in [
            ("npm run dev", "exec npm run dev"),
            ("exec puma", "exec puma"),
            ("DEBUG=1 node a.js", "exec env DEBUG=1 node a.js"),
            ("export PORT=1 && node a.js", "export PORT=1 && exec node a.js"),
            (
                "flask db upgrade; flask compile; gunicorn a:app",
                "{ flask db upgrade; flask compile; true; } && exec gunicorn a:app",
            ),
            ("node -e 'a; b c'", "node -e 'a; b c'"),
            ("while true; do node a.js; done", "while true; do node a.js; done"),
        ] {
            assert_eq!(super::with_exec(command), expected);
        }
    }
}
