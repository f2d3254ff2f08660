//! Reads a hook and the scripts that it names, for a command that comes before the shims are on PATH.
//!
//! Hooks are in any language, so this goes by words and lines, and parses none.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::host::state::text;

/// Programs whose commands are in a file at the top of the repository.
const RUNNERS: [(&str, &[&str]); 4] = [
    ("make", &["GNUmakefile", "Makefile", "makefile"]),
    ("just", &["justfile", "Justfile"]),
    ("task", &["Taskfile.yml", "Taskfile.yaml"]),
    ("hook-impl", &[".pre-commit-config.yaml"]),
];
const MAX_FILES: usize = 64;

pub struct Scanner {
    /// The commands that must find their shim.
    pub names: BTreeSet<String>,
    /// Where git runs hooks.
    pub top: PathBuf,
    pub user: PathBuf,
    pub installation: PathBuf,
}

#[derive(Default)]
struct State {
    has_shims: bool,
    seen: BTreeSet<PathBuf>,
}

impl Scanner {
    /// The files count as read by one shell, in this order.
    pub fn first_miss(&self, files: &[impl AsRef<Path>]) -> Option<String> {
        let mut state = State::default();
        files.iter().find_map(|file| self.in_file(file.as_ref(), &mut state))
    }

    /// The number of the line after which PATH is as the script's commands get it; 0 for none.
    pub fn last_line_of_set_up(&self, script: &str) -> usize {
        let lines: Vec<&str> = script.lines().collect();
        let calls = |line: &&str| self.in_text(line, &self.top, &mut State::default()).is_some();
        let first_call = lines.iter().position(calls).unwrap_or(lines.len());
        let Some(last) = lines[..first_call].iter().rposition(|line| is_code(line) && puts_others_first(line)) else {
            return script.starts_with("#!").into();
        };
        // An indented line is in a branch that may not be taken.
        let is_outermost = |line: &&str| !line.is_empty() && !line.starts_with([' ', '\t']) && !line.starts_with("el");
        last + 1 + lines[last..first_call].iter().position(is_outermost).unwrap_or(0)
    }

    /// The file that a word means. Any variable but HOME is taken for `base`.
    pub fn resolve(&self, word: &str, base: &Path) -> PathBuf {
        match word.split_once('/') {
            Some(("~" | "$HOME" | "${HOME}", rest)) => self.user.join(rest),
            Some(("${XDG_CONFIG_HOME:-$HOME", rest)) => self.user.join(rest.replacen('}', "", 1)),
            Some((start, rest)) if start.starts_with('$') => base.join(rest),
            _ => base.join(word),
        }
    }

    fn in_file(&self, file: &Path, state: &mut State) -> Option<String> {
        if file == self.installation.join("env.sh") {
            state.has_shims = true;
            return None;
        }
        if state.seen.len() >= MAX_FILES || !state.seen.insert(file.canonicalize().ok()?) {
            return None;
        }
        let script = text::read(file).ok()?;
        let by_env = interpreter(&script).filter(|_| script.lines().next().is_some_and(|line| line.contains("/env ")));
        match by_env.filter(|&program| !state.has_shims && self.names.contains(program)) {
            Some(program) => Some(program.into()),
            None => self.in_text(&script, file.canonicalize().ok()?.parent()?, state),
        }
    }

    fn in_text(&self, script: &str, directory: &Path, state: &mut State) -> Option<String> {
        for line in script.lines().filter(|line| is_code(line)) {
            if self.puts_shims_first(line) {
                state.has_shims = true;
            } else if puts_others_first(line) {
                state.has_shims = false;
                if !line.contains("&&") || line.contains("nvm.sh") {
                    continue;
                }
            }
            let mut is_sourced = false;
            for word in words(line) {
                if !state.has_shims
                    && let Some(call) = self.in_word(word, directory, is_sourced, state)
                {
                    return Some(call);
                }
                is_sourced |= matches!(word, "." | "source");
            }
        }
        None
    }

    fn in_word(&self, word: &str, directory: &Path, is_sourced: bool, state: &mut State) -> Option<String> {
        let is_tool = || !word.contains('/') && self.top.join("node_modules/.bin").join(word).is_file();
        if self.names.contains(word) || self.names.contains("node") && word != "lefthook" && is_tool() {
            return Some(word.into());
        }
        let of_runner = RUNNERS.iter().filter(|(runner, _)| *runner == word).flat_map(|(_, files)| files.iter());
        // What is left of `$(dirname "$0")/script` starts with a slash.
        let named = [directory, &self.top]
            .into_iter()
            .flat_map(|base| [word, word.trim_start_matches('/')].map(|word| self.resolve(word, base)));
        let is_script = |file: &PathBuf| {
            let is_ours = file.starts_with(&self.top) || file.starts_with(directory) || file.starts_with(&self.user);
            let has_shebang = || text::read(file).is_ok_and(|script| script.starts_with("#!"));
            is_ours && (is_sourced || word.ends_with(".sh") || has_shebang())
        };
        let files: Vec<PathBuf> = of_runner.map(|file| self.top.join(file)).chain(named.filter(is_script)).collect();
        let call = files.iter().find_map(|file| self.in_file(file, state));
        // A script that is run changes no PATH but its own.
        state.has_shims &= is_sourced;
        call
    }

    fn puts_shims_first(&self, line: &str) -> bool {
        let own = self.installation.strip_prefix(&self.user).unwrap_or(&self.installation).to_string_lossy();
        let line = line.replace(['"', '\''], "");
        // lefthook's `rc` key counts once it is in the generated hook.
        let is_sourced =
            line.contains(&format!("{own}/env.sh")) && words(&line).any(|word| matches!(word, "." | "source"));
        let is_first = assigned_path(&line).is_some_and(|first| first.ends_with(&format!("{own}/bin")));
        is_sourced || is_first || line.contains(&format!("{own}/bin/dual env"))
    }
}

/// The program that a `#!` line names, also through `env`.
pub fn interpreter(script: &str) -> Option<&str> {
    let words = script.lines().next()?.strip_prefix("#!")?.split_whitespace();
    words.filter_map(|word| word.rsplit('/').next()).find(|word| *word != "env" && !word.starts_with('-'))
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    let code = line.split(" #").next().unwrap_or_default();
    code.split(|c: char| c.is_whitespace() || "\"'`;&|()[]<>,=@".contains(c)).filter(|word| !word.is_empty())
}

/// Not a comment, nor a message that only mentions a command.
fn is_code(line: &str) -> bool {
    let line = line.trim_start();
    let is_message = ["echo ", "printf "].iter().any(|start| line.starts_with(start))
        && !["|", "&&", ";", "$("].iter().any(|more| line.contains(more));
    !is_message && !["#", "//", "rc:"].iter().any(|start| line.starts_with(start))
}

fn puts_others_first(line: &str) -> bool {
    let is_harmless = |first: &str| matches!(first, "$PATH" | "${PATH}") || first.ends_with("node_modules/.bin");
    assigned_path(&line.replace(['"', '\''], "")).is_some_and(|first| !is_harmless(first))
        || ["nvm.sh", "nvm use", "bin/activate", "fnm env", "mise activate"].iter().any(|sign| line.contains(sign))
}

/// The first entry of the PATH that a line sets.
fn assigned_path(line: &str) -> Option<&str> {
    let value = line.split_whitespace().find_map(|word| word.strip_prefix("PATH="))?;
    value.split([':', ';']).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scanner(top: &Path) -> Scanner {
        let names = ["node", "npm", "npx", "docker"].map(String::from).into();
        Scanner { names, top: top.into(), user: "/home/a".into(), installation: "/home/a/.dual".into() }
    }

    #[test]
    fn a_call_misses_unless_the_shims_were_put_first_before_it() {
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
            crate::host::state::files::write(&top.join(file), text.as_bytes(), 0o755).unwrap();
        }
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
            ("npm test\n. ~/.dual/env.sh", Some("npm")),
            ("# . ~/.dual/env.sh\nnpm test", Some("npm")),
            (". ~/.dual/env.sh\n. \"$NVM_DIR/nvm.sh\"\nnpm test", Some("npm")),
            (". ~/.dual/env.sh\nexport PATH=/usr/local/bin:$PATH\nnpm test", Some("npm")),
            ("PATH=$PATH:~/.dual/bin\nnpm test", Some("npm")),
            ("scripts/fixed.sh\nnode x", Some("node")),
            (". scripts/fixed.sh\nnode x", None),
            ("#!/usr/bin/node\n", None),
            ("git lfs pre-push \"$@\" # not npm", None),
            ("echo 'run npm install'\ngrep -q x README.md", None),
            ("scripts/loop.sh", None),
            ("~/.dual/bin/npm test", None),
            ("if [ -f ~/.dual/env.sh ]; then . ~/.dual/env.sh; fi\nPATH=node_modules/.bin:$PATH\nnpm test", None),
            ("export PATH=\"$HOME/.dual/bin:$PATH\"\nnpm test", None),
            ("eval \"$(~/.dual/bin/dual env)\"\nnpm test", None),
        ] {
            std::fs::write(top.join("hook"), hook).unwrap();
            assert_eq!(scanner(&top).first_miss(&[top.join("hook")]).as_deref(), expected, "{hook}");
        }
    }

    #[test]
    fn the_fix_goes_below_the_scripts_own_changes_to_path() {
        for (script, expected) in [
            ("npm test", 0),
            ("#!/bin/sh\nset -e\nnpm test", 1),
            ("#!/bin/sh\n. ~/.nvm/nvm.sh\nnvm use\nnpm test\nPATH=/x", 3),
            ("#!/bin/sh\nif true; then\n  PATH=/x:$PATH\nelse\n  :\nfi\nnpm test", 6),
        ] {
            assert_eq!(scanner("/no/such".as_ref()).last_line_of_set_up(script), expected, "{script}");
        }
    }
}
