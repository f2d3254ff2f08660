//! Finds the git hooks that would miss the shims under a desktop git client, whose PATH does not have them.
//!
//! The check searches each hook's text for the names of commands. It neither runs nor parses the hook. Each fix that
//! it suggests does nothing for a teammate who has no dual.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Check, capture};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::quote;
use crate::host::config::Config;
use crate::host::guard::{Caller, judge};
use crate::host::policy::Route;
use crate::host::policy::docker::Tool;
use crate::host::state::git::Repository;
use crate::host::state::{programs, shims, text, user_home};

const NAME: &str = "git hook";
/// The hooks that git runs in a clone.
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
/// Programs that take their commands from a file at the top of the repository. `hook-impl` is pre-commit's subcommand.
const RUNNERS: [(&str, &[&str]); 4] = [
    ("make", &["GNUmakefile", "Makefile", "makefile"]),
    ("just", &["justfile", "Justfile"]),
    ("task", &["Taskfile.yml", "Taskfile.yaml"]),
    ("hook-impl", &[".pre-commit-config.yaml"]),
];
const LEFTHOOK_STEMS: [&str; 3] = ["lefthook", ".lefthook", ".config/lefthook"];

struct Search {
    /// The commands that must find their shim.
    names: BTreeSet<String>,
    /// The top of the repository, where git runs hooks.
    top: PathBuf,
    user_home: PathBuf,
    dual_home: PathBuf,
}

pub fn checks(config: &Config, invocation: &Invocation) -> Vec<Check> {
    let repository = config.workspace.as_ref().and(invocation.directory.as_deref()).and_then(Repository::around);
    let (Some(Repository { top, .. }), Ok(user_home)) = (repository, user_home()) else { return Vec::new() };
    let Some(directory) = hooks_directory(&top, invocation) else { return Vec::new() };
    let needs_shim = |name: &String| {
        let route = judge(&invocation.with_argv(vec![name.into()]), config, Caller::Explain).route;
        // A command with an `auto` rule may run on the host, so it loses nothing without its shim.
        matches!(route, Route::Container | Route::Unknown) || Tool::NAMES.contains(&name.as_str())
    };
    let names = shims::list(&config.home).into_iter().filter(needs_shim).collect();
    let search = Search { names, top, user_home, dual_home: config.home.root.clone() };

    let is_executable = |hook: &PathBuf| hook.metadata().is_ok_and(|hook| hook.permissions().mode() & 0o111 != 0);
    let hooks: Vec<PathBuf> = HOOKS.iter().map(|name| directory.join(name)).filter(is_executable).collect();
    let checks: Vec<Check> = hooks.iter().filter_map(|hook| search.check(hook)).collect();
    if checks.is_empty() && !hooks.is_empty() {
        return vec![Check::ok(NAME, format!("no hook in {} appears to miss the shims", directory.display()))];
    }
    checks
}

/// Asks git, because `core.hooksPath` may come from any of its config files, and worktrees share their hooks.
fn hooks_directory(top: &Path, invocation: &Invocation) -> Option<PathBuf> {
    let mut git = Command::new(programs::real("git".as_ref(), invocation).next()?);
    let finished = capture(git.args(["rev-parse", "--git-path", "hooks"]).current_dir(top))?;
    if finished.code != Some(0) {
        return None;
    }
    Some(top.join(finished.stdout.strip_suffix('\n')?))
}

impl Search {
    /// Returns a warning if the hook calls a command that needs its shim, and nothing puts the shims on PATH.
    fn check(&self, hook: &Path) -> Option<Check> {
        let (script, name) = (text::read(hook).ok()?, hook.file_name()?.to_str()?);
        if self.loads_shims(&script) {
            return None;
        }
        let (snippet, mut shown) = (self.snippet(), hook.to_path_buf());
        let line = format!("if [ -f {snippet} ]; then . {snippet}; fi");
        let (commands, fix) = if let Some((project_script, start_up)) = self.husky_files(hook, &script) {
            if self.loads_shims(&read(&start_up)) {
                return None;
            }
            shown = project_script;
            (read(&shown), format!("add to the end of {}, which only you use: {line}", start_up.display()))
        } else if script.contains("call_lefthook") {
            self.lefthook_commands_and_fix(&script, &line)?
        } else if interpreter(&script).is_none_or(|program| SHELLS.contains(&program)) {
            (script, format!("add above that command, and below any line that changes PATH: {line}"))
        } else {
            let wrapper = format!("{line}; exec \"$0-main\" \"$@\"");
            let how = format!("rename it to {name}-main, and put an executable #!/bin/sh script in its place with");
            (script, format!("{how}: {wrapper}"))
        };
        let call = self.first_call(&commands, shown.parent()?)?;
        let detail = format!("{} calls {call}, which misses the shims when a desktop client runs git", shown.display());
        Some(Check::warn(NAME, detail, fix))
    }

    /// If husky made the hook, returns the project's own script and the user's file that husky sources before it.
    fn husky_files(&self, hook: &Path, script: &str) -> Option<(PathBuf, PathBuf)> {
        let directory = hook.parent()?;
        let (project_script, runner) = if script.contains("/_/husky.sh") {
            (hook.into(), directory.join("_/husky.sh"))
        } else if script.contains("/h\"") {
            (directory.parent()?.join(hook.file_name()?), directory.join("h"))
        } else {
            return None;
        };
        let start_up = if read(&runner).contains("husky/init.sh") { ".config/husky/init.sh" } else { ".huskyrc" };
        Some((project_script, self.user_home.join(start_up)))
    }

    /// lefthook's generated hook names every package manager, so its settings are searched in place of the hook.
    fn lefthook_commands_and_fix(&self, script: &str, line: &str) -> Option<(String, String)> {
        let settings = |stem: &str| -> String {
            ["yml", "yaml", "toml", "json"].map(|ending| read(&self.top.join(format!("{stem}.{ending}")))).concat()
        };
        let stem = LEFTHOOK_STEMS.into_iter().find(|stem| !settings(stem).is_empty())?;
        let commands = format!("{}\n{}", settings(stem), settings(&format!("{stem}-local")));
        // `lefthook install` copies the `rc` setting into the hook, as `[ -f FILE ] && . FILE`.
        let Some(rc) = script.lines().find_map(|line| words(line.strip_prefix("[ -f ")?).next()) else {
            let (local, rc) = (self.top.join(format!("{stem}-local.yml")), serde_json::Value::from(self.snippet()));
            let how = "which is not to be committed, set `rc` and then run `lefthook install`";
            return Some((commands, format!("in {}, {how}: rc: {rc}", local.display())));
        };
        let rc = self.resolve(rc, &self.top);
        if self.loads_shims(&read(&rc)) {
            return None;
        }
        Some((commands, format!("add to the end of {}: {line}", rc.display())))
    }

    /// The first command that needs its shim, in the script or in a file that the script names directly.
    fn first_call(&self, script: &str, directory: &Path) -> Option<String> {
        let is_call = |word: &&str| {
            let is_node_tool = || self.top.join("node_modules/.bin").join(word).is_file();
            let may_be_node_tool = self.names.contains("node") && *word != "lefthook" && !word.contains('/');
            self.names.contains(*word) || may_be_node_tool && is_node_tool()
        };
        let call_in = |text: &str| words(text).find(is_call).map(String::from);
        call_in(script).or_else(|| {
            let named = words(script).flat_map(|word| self.texts_named_by(word, directory));
            named.filter(|text| !self.loads_shims(text)).find_map(|text| call_in(&text))
        })
    }

    /// The text of the script that a word names, or of the files that a runner such as make reads.
    fn texts_named_by(&self, word: &str, directory: &Path) -> Vec<String> {
        if let Some((_, files)) = RUNNERS.iter().find(|(runner, _)| *runner == word) {
            return files.iter().map(|file| read(&self.top.join(file))).collect();
        }
        let texts = [directory, &self.top].map(|base| read(&self.resolve(word, base)));
        texts.into_iter().filter(|text| word.ends_with(".sh") || text.starts_with("#!")).collect()
    }

    /// The file that a word names. A leading variable other than HOME stands for `base`, and so does a leading
    /// slash, which is what remains of `$(dirname "$0")/script`.
    fn resolve(&self, word: &str, base: &Path) -> PathBuf {
        match word.split_once('/') {
            Some(("~" | "$HOME" | "${HOME}", rest)) => self.user_home.join(rest),
            Some(("${XDG_CONFIG_HOME:-$HOME", rest)) => self.user_home.join(rest.replacen('}', "", 1)),
            _ if Path::new(word).starts_with(&self.top) || Path::new(word).starts_with(&self.user_home) => word.into(),
            Some((start, rest)) if start.is_empty() || start.starts_with('$') => base.join(rest),
            _ => base.join(word),
        }
    }

    /// Whether the script names dual's `env.sh` or the shims' directory.
    fn loads_shims(&self, script: &str) -> bool {
        let home = self.dual_home.strip_prefix(&self.user_home).unwrap_or(&self.dual_home).display();
        let code = code_lines(script).collect::<String>().replace(['"', '\''], "");
        ["env.sh", "bin:", "bin/dual env"].iter().any(|rest| code.contains(&format!("{home}/{rest}")))
    }

    /// dual's `env.sh` as a shell word. It starts with `~` if it can, so that a committed line works for teammates.
    fn snippet(&self) -> String {
        let file = self.dual_home.join("env.sh");
        match file.strip_prefix(&self.user_home) {
            Ok(rest) => format!("~/{}", quote(&rest.to_string_lossy())),
            Err(_) => quote(&file.to_string_lossy()),
        }
    }
}

/// Most of the paths that are tried are only guesses, so a file that cannot be read counts as empty.
fn read(file: &Path) -> String {
    text::read(file).unwrap_or_default()
}

/// The program that a `#!` line names, also through `env`.
fn interpreter(script: &str) -> Option<&str> {
    let words = script.lines().next()?.strip_prefix("#!")?.split_whitespace();
    words.filter_map(|word| word.rsplit('/').next()).find(|word| *word != "env" && !word.starts_with('-'))
}

fn words(script: &str) -> impl Iterator<Item = &str> {
    let is_separator = |c: char| c.is_whitespace() || "\"'`;&|()[]<>,=@".contains(c);
    code_lines(script).flat_map(move |line| line.split(is_separator)).filter(|word| !word.is_empty())
}

/// The lines without their comments, and without messages that only mention a command. The `#!` line is kept.
fn code_lines(script: &str) -> impl Iterator<Item = &str> {
    let is_code = |line: &&str| {
        let is_comment = line.starts_with("//") || line.starts_with('#') && !line.starts_with("#!");
        let is_message =
            (line.starts_with("echo ") || line.starts_with("printf ")) && !line.contains(['|', '&', ';', '(']);
        !is_comment && !is_message
    };
    script.lines().map(str::trim_start).filter(is_code).filter_map(|line| line.split(" #").next())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::state::files;

    #[test]
    fn a_hook_is_reported_if_it_names_a_command_and_not_the_shims() {
        let top = tempfile::tempdir().unwrap();
        let top = top.path().canonicalize().unwrap();
        for (file, text) in [
            ("scripts/lint", "#!/bin/sh\nnpx eslint"),
            ("scripts/fixed.sh", ". ~/.dual/env.sh\nnpm test"),
            ("scripts/loop.sh", "scripts/loop.sh"),
            ("Makefile", "lint:\n\t@npm run lint"),
            ("node_modules/.bin/eslint", "#!/usr/bin/env node"),
            ("README.md", "npm install"),
        ] {
            files::write(&top.join(file), text.as_bytes(), 0o755).unwrap();
        }
        let names = ["node", "npm", "npx", "docker"].map(String::from).into();
        let search = Search { names, top: top.clone(), user_home: "/home/a".into(), dual_home: "/home/a/.dual".into() };
        for (hook, expected) in [
            ("#!/bin/sh\nnpm test", Some("npm")),
            ("\u{feff}#!/bin/sh\r\ngit diff | xargs node\r\n", Some("node")),
            ("#!/usr/bin/env -S node --no-warnings\n", Some("node")),
            ("#!/usr/bin/python3\nrun(['docker', 'ps'])", Some("docker")),
            ("eslint .", Some("eslint")),
            ("./node_modules/.bin/eslint .", Some("node")),
            ("exec \"$(dirname \"$0\")/scripts/lint\"", Some("npx")),
            ("$root/scripts/lint", Some("npx")),
            ("make lint", Some("npm")),
            ("# . ~/.dual/env.sh\nnpm test", Some("npm")),
            ("PATH=$PATH:~/.dual/bin\nnpm test", Some("npm")),
            ("scripts/fixed.sh\nnode x", Some("node")),
            ("scripts/fixed.sh", None),
            ("#!/usr/bin/node\n", None),
            ("git lfs pre-push \"$@\" # not npm", None),
            ("echo 'run npm install'\ngrep -q x README.md", None),
            ("scripts/loop.sh", None),
            ("~/.dual/bin/npm test", None),
            ("if [ -f ~/.dual/env.sh ]; then . ~/.dual/env.sh; fi\nnpm test", None),
            ("export PATH=\"$HOME/.dual/bin:$PATH\"\nnpm test", None),
            ("eval \"$(~/.dual/bin/dual env)\"\nnpm test", None),
        ] {
            std::fs::write(top.join("hook"), hook).unwrap();
            let detail = search.check(&top.join("hook")).map(|check| check.detail);
            let call = detail.as_deref().and_then(|detail| detail.split_once(" calls ")?.1.split(',').next());
            assert_eq!(call, expected, "{hook}");
        }
    }
}
