//! Checks that each name resolves to its shim, on the current PATH and in the user's shells.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use super::{Check, capture};
use crate::common::model::invocation::Invocation;
use crate::common::proto::is_in_container;
use crate::host::cli::setup::policy_shims;
use crate::host::cli::shell_code;
use crate::host::config::Config;
use crate::host::policy::docker::Tool;
use crate::host::policy::{Action, Route};
use crate::host::state::programs;
use crate::host::state::shims;

const SH_PROBE: &str = r#"for name do printf '\ndual-doctor %s %s\n' "$name" "$(command -v -- "$name")"; done"#;
const FISH_PROBE: &str = r#"for name in $argv; if functions -q $name; printf '\ndual-doctor %s %s\n' $name $name; else; printf '\ndual-doctor %s %s\n' $name (command -v $name); end; end"#;
/// Looks for dual's prompt hook without running the user's prompt commands, which could rewrite their history. starship
/// moves earlier prompt commands into variables of its own, so those are searched too.
const SH_HOOK_PROBE: &str = r#"case "${PROMPT_COMMAND[*]-} ${STARSHIP_PROMPT_COMMAND-} ${_PRESERVED_PROMPT_COMMAND-} ${precmd_functions[*]-}" in *__dual_*) printf '\ndual-doctor-hook\n' ;; esac"#;
const FISH_HOOK_PROBE: &str = r"functions -q __dual_restore; and printf '\ndual-doctor-hook\n'";

pub fn checks(config: &Config, invocation: &Invocation) -> Vec<Check> {
    let names = shims::list(&config.home);
    if names.is_empty() {
        return vec![Check::fail(
            "shims",
            format!("there are none in {}", config.home.bin().display()),
            "run `dual setup`",
        )];
    }
    let found_here = names.iter().map(|name| {
        (name.clone(), programs::all(name.as_ref(), invocation).next().unwrap_or_default().display().to_string())
    });
    let mut checks = shim_checks(config, &names, invocation);
    checks.extend(judge("PATH", found_here.collect(), config, invocation, false));

    let shell = invocation.path_variable("SHELL").unwrap_or(Path::new("/bin/sh"));
    for (kind, flag) in [("login shell", Some("-l")), ("interactive shell", Some("-i")), ("plain shell", None)] {
        let mut command = Command::new(shell);
        command.args(flag).arg("-c");
        // A real login would not inherit the shims from the current PATH, so take them out.
        if flag == Some("-l") {
            let others = invocation.search_path().into_iter().filter(|entry| *entry != config.home.bin());
            command.env("PATH", std::env::join_paths(others).unwrap_or_default());
        }
        let may_have_hook = flag == Some("-i") && ["bash", "zsh", "fish"].iter().any(|name| shell.ends_with(name));
        match (shell.ends_with("fish"), may_have_hook) {
            (true, true) => command.arg(format!("{FISH_PROBE}; {FISH_HOOK_PROBE}")),
            (true, false) => command.arg(FISH_PROBE),
            (false, true) => command.args([&format!("{SH_PROBE}; {SH_HOOK_PROBE}"), "sh"]),
            (false, false) => command.args([SH_PROBE, "sh"]),
        };
        let said = capture(command.args(&names)).map(|finished| finished.stdout).unwrap_or_default();
        let answers = said.lines().filter_map(|line| line.strip_prefix("dual-doctor ")?.split_once(' '));
        let found: Vec<(String, String)> = answers.map(|(name, found)| (name.into(), found.into())).collect();
        let has_hook = said.lines().any(|line| line == "dual-doctor-hook");
        if found.is_empty() {
            let fix = "run `command -v npm` in it, which should name the shim";
            checks.push(Check::warn(kind, format!("{} gave no answer", shell.display()), fix));
            continue;
        }
        checks.extend(judge(kind, found, config, invocation, has_hook));
        if may_have_hook && !is_in_container() {
            checks.push(prompt_hook(has_hook));
        }
    }
    checks
}

fn prompt_hook(is_installed: bool) -> Check {
    match is_installed {
        true => Check::ok("prompt hook", "keeps the shims first"),
        false => Check::warn(
            "prompt hook",
            "a new shell lacks it, so `nvm use` or a virtualenv can turn dual off",
            "run `dual setup`, and keep its line below any that sets PROMPT_COMMAND or precmd_functions anew",
        ),
    }
}

/// Checks that the shims match the installed tools and the policy.
fn shim_checks(config: &Config, names: &[String], invocation: &Invocation) -> Vec<Check> {
    let mut checks = Vec::new();
    let lacks_shim = |name: &&str| !names.iter().any(|shim| shim == name);
    let is_installed = |name: &&str| programs::real(name.as_ref(), invocation).next().is_some();
    let unguarded: Vec<&str> = Tool::NAMES.into_iter().filter(lacks_shim).filter(is_installed).collect();
    if !unguarded.is_empty() {
        let detail = format!("installed with no shim, and so not guarded: {}", unguarded.join(", "));
        checks.push(Check::fail("shims", detail, "run `dual setup`"));
    }

    let absent = policy_shims::absent_tools(config, invocation);
    let rules = config.policy.layers.iter().flat_map(|layer| &layer.commands);
    // Only rules from files count. If a built-in rule has no shim, the user has removed it on purpose.
    let needed = rules.filter(|rule| rule.origin.file.is_some() && rule.action != Action::Route(Route::Host));
    let needed = needed.filter_map(|rule| rule.shim()).filter(|name| !absent.contains(name));
    let missing: BTreeSet<&str> = needed.map(String::as_str).filter(lacks_shim).collect();
    // In a broken file any key may be taken for a rule. The `trust` check reports that file, so say nothing here.
    let is_broken = config.workspace.as_ref().is_some_and(|workspace| workspace.fault().is_some());
    if !missing.is_empty() && !is_broken {
        checks.push(Check::fail(
            "shims",
            format!("the policy names {}, with no shim", Vec::from_iter(missing).join(", ")),
            "run `dual setup`, and `dual trust` in a workspace",
        ));
    }

    let stale = policy_shims::stale(config, &absent);
    if !stale.is_empty() {
        let detail = format!("not on PATH, though a shim makes it look installed: {}", stale.join(", "));
        checks.push(Check::warn("shims", detail, "run `dual setup`"));
    }
    if checks.is_empty() {
        checks.push(Check::ok("shims", names.join(", ")));
    }
    checks
}

/// Reports the names that miss their shim in one shell, grouped by cause. `found` pairs each name with what `command
/// -v` printed.
fn judge(
    place: &str,
    found: Vec<(String, String)>,
    config: &Config,
    invocation: &Invocation,
    has_prompt_hook: bool,
) -> Vec<Check> {
    let source = shell_code::source_command(&config.home, invocation);
    let mut faults: BTreeMap<(String, String, bool), Vec<String>> = BTreeMap::new();
    let is_on_path = found.iter().all(|(_, found)| !found.is_empty())
        && found.iter().any(|(_, found)| programs::is_dual(found.as_ref()));
    for (name, found) in
        found.into_iter().filter(|(_, found)| !found.starts_with('/') || !programs::is_dual(found.as_ref()))
    {
        let outlasts_prompt_hook = !has_prompt_hook || !found.starts_with('/');
        let (what, fix) = if found.starts_with("alias ") {
            ("an alias shadows".into(), "remove the alias from your shell's start-up files".into())
        } else if found == name {
            (
                "a shell function shadows".into(),
                "remove the function from your shell's start-up files, or have it call `command NAME`".into(),
            )
        } else if !is_on_path {
            (
                format!("{} is not on PATH, or not ahead of the real", config.home.bin().display()),
                format!("run `dual setup` and open a new shell, or run: {source}"),
            )
        } else {
            let directory = Path::new(&found).parent().unwrap_or(Path::new("/")).display();
            (
                format!("{directory} comes before the shims, and shadows"),
                format!("after the line that puts it on PATH, add: {source}"),
            )
        };
        faults.entry((what, fix, outlasts_prompt_hook)).or_default().push(name);
    }
    if faults.is_empty() {
        return vec![Check::ok(place, "every name finds its shim")];
    }
    let check = |((what, fix, outlasts_prompt_hook), names): ((String, String, bool), Vec<String>)| {
        let detail = format!("{what} {}", names.join(", "));
        match outlasts_prompt_hook {
            true => Check::fail(place, detail, fix),
            false => Check::warn(place, format!("{detail} until the first prompt, which an editor never shows"), fix),
        }
    };
    faults.into_iter().map(check).collect()
}
