//! Which of the repository's git hooks would miss the shims under a desktop client, whose PATH lacks them.
//!
//! No hook is run. Each fix does nothing for a teammate who has no dual.

mod scan;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use self::scan::{Scanner, interpreter};
use super::{Check, capture};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::quote;
use crate::host::config::Config;
use crate::host::guard::{Caller, judge};
use crate::host::policy::Route;
use crate::host::policy::docker::Tool;
use crate::host::state::git::Repository;
use crate::host::state::{files, programs, shims, text, user_home};

const NAME: &str = "git hook";
/// Those that git runs in a clone.
const HOOKS: [&str; 16] = [
    "applypatch-msg",
    "commit-msg",
    "post-applypatch",
    "post-checkout",
    "post-commit",
    "post-index-change",
    "post-merge",
    "post-rewrite",
    "pre-applypatch",
    "pre-auto-gc",
    "pre-commit",
    "pre-merge-commit",
    "pre-push",
    "pre-rebase",
    "prepare-commit-msg",
    "reference-transaction",
];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];

pub fn checks(config: &Config, invocation: &Invocation) -> Vec<Check> {
    let repository = config.workspace.as_ref().and(invocation.directory.as_deref()).and_then(Repository::around);
    let (Some(Repository { top, .. }), Ok(user)) = (repository, user_home()) else { return Vec::new() };
    let Some(directory) = hooks_directory(&top, invocation) else { return Vec::new() };
    let needs_shim = |name: &String| {
        let route = judge(&invocation.with_argv(vec![name.into()]), config, Caller::Explain).route;
        // `auto` is content with the host's program.
        matches!(route, Route::Container | Route::Unknown) || Tool::NAMES.contains(&name.as_str())
    };
    let names = shims::list(&config.home).into_iter().filter(needs_shim).collect();
    let scanner = Scanner { names, top, user, installation: config.home.root.clone() };

    let is_executable = |hook: &PathBuf| hook.metadata().is_ok_and(|hook| hook.permissions().mode() & 0o111 != 0);
    let hooks: Vec<PathBuf> = HOOKS.iter().map(|name| directory.join(name)).filter(is_executable).collect();
    let checks: Vec<Check> = hooks.iter().filter_map(|hook| check(hook, &scanner)).collect();
    match checks.is_empty() && !hooks.is_empty() {
        true => vec![Check::ok(NAME, format!("none in {} is seen to miss the shims", directory.display()))],
        false => checks,
    }
}

/// git knows best: `core.hooksPath` may come from any of its files, and worktrees share their hooks.
fn hooks_directory(top: &Path, invocation: &Invocation) -> Option<PathBuf> {
    let mut git = Command::new(programs::real("git".as_ref(), invocation).next()?);
    let finished = capture(git.args(["rev-parse", "--git-path", "hooks"]).current_dir(top))?;
    let said = finished.stdout.strip_suffix('\n').filter(|_| finished.code == Some(0))?;
    Some(top.join(said))
}

fn check(hook: &Path, scanner: &Scanner) -> Option<Check> {
    let (script, name) = (text::read(hook).ok()?, hook.file_name()?.to_str()?);
    let line = source_line(scanner);
    let (shown, call, fix) = if let Some((own, start_up)) = husky(hook, &script, scanner) {
        let call = scanner.first_miss(&[&start_up, &own])?;
        (own, call, format!("add to the end of {}, which is yours alone: {line}", start_up.display()))
    } else if script.contains("call_lefthook") {
        let (call, fix) = lefthook(&script, scanner, &line)?;
        (hook.into(), call, fix)
    } else {
        let call = scanner.first_miss(&[hook])?;
        let fix = match interpreter(&script).is_none_or(|program| SHELLS.contains(&program)) {
            true => match scanner.last_line_of_set_up(&script) {
                0 => format!("add at its top: {line}"),
                number => format!("add below its line {number}: {line}"),
            },
            false => format!(
                "rename it to {name}-main, and put an executable #!/bin/sh script in its place with: {line}; exec \"$0-main\" \"$@\""
            ),
        };
        (hook.into(), call, fix)
    };
    let detail = format!("{} calls {call}, which misses the shims when a desktop client runs git", shown.display());
    Some(Check::warn(NAME, detail, fix))
}

/// The project's own script, and the user's file that husky reads before it.
fn husky(hook: &Path, script: &str, scanner: &Scanner) -> Option<(PathBuf, PathBuf)> {
    let directory = hook.parent()?;
    let (own, runner) = match script.contains("/_/husky.sh") {
        true => (hook.into(), directory.join("_/husky.sh")),
        false => (directory.parent()?.join(hook.file_name()?), directory.join("h")),
    };
    let runner = text::read(&runner).ok().filter(|_| own == hook || script.contains("/h\""))?;
    let mut start_up = [("husky/init.sh", ".config/husky/init.sh"), (".huskyrc", ".huskyrc")].into_iter();
    Some((own, scanner.user.join(start_up.find(|(sign, _)| runner.contains(sign))?.1)))
}

/// Its hook is generated, and names every package manager. The commands are in its settings.
fn lefthook(script: &str, scanner: &Scanner, line: &str) -> Option<(String, String)> {
    let is_settings = |file: &PathBuf| {
        let stem = file.file_stem().unwrap_or_default().to_string_lossy();
        matches!(stem.trim_start_matches('.'), "lefthook" | "lefthook-local")
    };
    let places = [scanner.top.clone(), scanner.top.join(".config")];
    let (scripts, settings): (Vec<PathBuf>, Vec<PathBuf>) =
        places.iter().flat_map(|place| files::entries(place)).filter(is_settings).partition(|entry| entry.is_dir());
    let scripts = scripts.iter().flat_map(|all| files::entries(all)).flat_map(|of_hook| files::entries(&of_hook));
    let rc = script.lines().find_map(|line| line.strip_prefix("[ -f ")?.split_once("] && . "));
    let rc = rc.map(|(_, word)| scanner.resolve(word.trim().trim_matches(['"', '\'']), &scanner.top));
    let read: Vec<PathBuf> = rc.iter().chain(&settings).cloned().chain(scripts).collect();
    let call = scanner.first_miss(&read)?;
    if let Some(rc) = rc {
        return Some((call, format!("add to the end of {}: {line}", rc.display())));
    }
    let stem = |file: &Path| file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    let main = settings.first()?;
    let local = settings.iter().find(|file| stem(file).ends_with("-local")).cloned();
    let local = local.unwrap_or_else(|| main.with_file_name(format!("{}-local.yml", stem(main))));
    let file = serde_json::Value::from(snippet(scanner));
    Some((
        call,
        format!(
            "in {}, which is not to be committed, set `rc` and then run `lefthook install`: rc: {file}",
            local.display()
        ),
    ))
}

fn source_line(scanner: &Scanner) -> String {
    let file = snippet(scanner);
    format!("if [ -f {file} ]; then . {file}; fi")
}

/// As a shell's word. By `~` where that can be, so that a committed line serves each teammate who has dual.
fn snippet(scanner: &Scanner) -> String {
    let file = scanner.installation.join("env.sh");
    match file.strip_prefix(&scanner.user) {
        Ok(rest) => format!("~/{}", quote(&rest.to_string_lossy())),
        Err(_) => quote(&file.to_string_lossy()),
    }
}
