//! Refuses a line in which a routed name would miss its shim, because the line has put another directory first on PATH.
//! Where the agent's shell has read `Home::agent_script`, a trap puts the shims first again, and most such lines pass.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};

use super::{Checks, Refusal};
use crate::common::model::environment::Environment;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{is_unsafe, quote};
use crate::host::agents::{CLAUDE, CODEX, codex_shell};
use crate::host::config::{Config, virtualenvs};
use crate::host::guard::{Caller, judge};
use crate::host::hook::paths::{self, file_name};
use crate::host::hook::text::{is_in, is_known, shown};
use crate::host::hook::walk::{Found, Run};
use crate::host::policy::Route;
use crate::host::state::{text, user_home};

/// The rule of an answer that refuses nothing. The agent is told its message, and the line runs.
pub const NOTE: &str = "a note";
/// The programs that change their caller's PATH, or print code that does, and the verbs with which they do so.
const MANAGERS: &str = "nvm fnm nodenv pyenv rbenv mise asdf conda mamba micromamba direnv brew sdk rvm";
const VERBS: &str = "use env init shell activate hook-env shellenv export shell.bash shell.zsh";
/// Finds each `PATH=`, as its first group, except in what the line prints.
const ASSIGNMENT: &str = r"\b(?:echo|printf) [^;&|\n]*|\b(PATH=)";

/// Finds each step of a script that may change PATH, with the directory that it adds if that is spelled out.
static CHANGES_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let manager = format!("({}) ({})", MANAGERS.replace(' ', "|"), VERBS.replace(' ', "|"));
    let literal = r#""?(?P<home>~|\$HOME|\$\{HOME\})?/(?P<directory>[\w./-]+):"?\$\{?PATH\b"#;
    pattern(&format!(r"(?m)^([^#\n]*[\s;&(\\])?(PATH\+?=({literal})?|path\+?=\(|(source|\.) +[^\s#]*[$/]|{manager})"))
});

impl Checks<'_> {
    pub fn activation(&self, command: &str, found: &[Found]) -> Option<Refusal> {
        let runs = || found.iter().filter_map(Found::run);
        let (home, agent_has_trap) = (&self.config.home, LazyCell::new(|| self.agent_has_trap()));
        let trap_follows_assignments = LazyCell::new(|| self.trap_follows_assignments(command));
        let (mut activations, mut reads_script, mut has_plain_shell) = (BTreeSet::new(), false, false);
        let (mut judged, mut note) = (HashSet::new(), None);
        let mut previous: Option<&Run> = None;
        for run in runs() {
            let name = &run.argv[0];
            match sourced(run) {
                Some(file) if file == home.agent_script() => reads_script = true,
                Some(file) if file == home.snippet("sh") => activations.clear(),
                _ => activations.extend(activated(run)),
            }
            has_plain_shell |= changes_path_in_plain_shell(run);
            let is_displaced = !activations.is_empty() || !run.before_shims.is_empty();
            // `dual run` and `dual host` choose the place themselves.
            let earlier = previous.replace(run);
            let is_duals = earlier.is_some_and(|it| file_name(&it.argv[0]) == "dual" && it.argv.ends_with(&run.argv));
            if !is_displaced || is_duals || name.contains('/') || name == "curl" || !home.bin().join(name).exists() {
                continue;
            }
            // A link to the container's python may lead nowhere on the host.
            let has_name = |bin: &Path| bin.join(name).symlink_metadata().is_ok();
            let has_trap = !has_plain_shell && (reads_script || *agent_has_trap);
            let hiding = || activations.iter().filter(|bin| bin.as_deref().is_none_or(has_name));
            let by_activation = hiding().next().is_some();
            // An earlier step may make a directory that is not there yet.
            let mut added = run.before_shims.iter().map(|bin| paths::resolve(&run.directory, bin));
            let by_assignment = added
                .any(|bin| !is_known(&bin) || has_name(bin.as_ref()) || earlier.is_some() && !Path::new(&bin).exists());
            let is_hidden = by_activation && !has_trap || by_assignment && !(has_trap && *trap_follows_assignments);
            let needs_note = note.is_none() && hiding().any(|bin| virtualenv(bin).is_none()) && *agent_has_trap;
            let is_new = (is_hidden || needs_note) && judged.insert((is_hidden, name, run.argv.get(1), &run.directory));
            if !is_new || !self.is_routed(run, activations.iter().find_map(virtualenv)) {
                continue;
            }
            if is_hidden {
                let needs_script = !reads_script && !*agent_has_trap && runs().any(|run| !activated(run).is_empty());
                let has_assignment = runs().any(|run| !run.before_shims.is_empty());
                let hint = self.way_on(command, needs_script, has_assignment, has_plain_shell);
                let message =
                    format!("blocked `{name}` after a change to PATH, which would run it outside the container");
                return Some(Refusal {
                    argv: vec![name.clone()],
                    ..Refusal::new("a routed name must find its shim", message, &hint)
                });
            }
            let message = format!(
                "dual: `{name}` runs in the workspace's container, where a version that this line selects applies only \
                 if .dual.toml's image is \"host\""
            );
            note = Some(Refusal::new(NOTE, message, ""));
        }
        note
    }

    fn way_on(&self, command: &str, needs_script: bool, has_assignment: bool, has_plain_shell: bool) -> String {
        let script = quote(&self.config.home.agent_script().to_string_lossy());
        let start = if needs_script { format!(". {script}; ") } else { String::new() };
        let assignment = if has_assignment { format!("PATH={}:", quote(&self.start.shims)) } else { "PATH=".into() };
        // A message is one line, and so cannot show a command that has several.
        if command.contains(is_unsafe) {
            let steps = [
                (needs_script, format!("`{start}` at its start")),
                (has_assignment, format!("`{assignment}` for each `PATH=`")),
                (has_plain_shell, "`bash` for any other shell".into()),
            ];
            let steps: Vec<String> = steps.into_iter().filter(|step| step.0).map(|step| step.1).collect();
            return format!("run it again with {}", steps.join(", and "));
        }
        let shells = pattern(r"(^|[\s;&|(/])(?:da|z)?sh((?: +-\w+)*? +-\w*c )");
        let line = if has_plain_shell { shells.replace_all(command, "${1}bash$2") } else { command.into() };
        let replace = |found: &Captures| if found.get(1).is_some() { assignment.clone() } else { found[0].into() };
        let line = pattern(ASSIGNMENT).replace_all(&line, replace);
        format!("run this line instead: `{start}{line}`")
    }

    /// Other agents load Claude Code's settings too, but not the file through which its shell gets the trap.
    fn agent_has_trap(&self) -> bool {
        let is_for = |agent: &str| self.invocation.argv.last().is_some_and(|word| word == agent);
        is_for(CLAUDE.name) && self.invocation.variable("CLAUDECODE").is_some()
            || is_for(CODEX.name) && codex_shell::check(&self.config.home, self.invocation).is_ok()
    }

    /// No trap runs within `PATH=... node`. In zsh, none runs within `export PATH=... && node` either.
    fn trap_follows_assignments(&self, command: &str) -> bool {
        !self.invocation.path_variable("SHELL").is_some_and(|shell| shell.ends_with("zsh"))
            && pattern(ASSIGNMENT).captures_iter(&command.replace("export PATH=", "")).all(|it| it.get(1).is_none())
    }

    fn is_routed(&self, run: &Run, virtualenv: Option<&Path>) -> bool {
        let mut environment = Environment(self.invocation.environment.clone());
        if let Some(root) = virtualenv {
            environment.set("PATH", root.join("bin"));
            environment.set("VIRTUAL_ENV", root);
        }
        let directory = Path::new(&run.directory).canonicalize().ok().or(self.invocation.directory.clone());
        let argv = run.argv.iter().map(|word| shown(word).into()).collect();
        let call = Invocation { directory, environment: environment.0, ..self.invocation.with_argv(argv) };
        Config::load(&call).is_ok_and(|config| judge(&call, &config, Caller::Hook).route != Route::Host)
    }
}

fn sourced(run: &Run) -> Option<PathBuf> {
    let [verb, file, ..] = &run.argv[..] else { return None };
    is_in(verb, "source .").then(|| paths::resolve(&run.directory, file).into())
}

fn virtualenv(bin: &Option<PathBuf>) -> Option<&Path> {
    bin.as_deref()?.parent().filter(|root| virtualenvs::exists(root))
}

/// The directories that a run puts on its caller's PATH. `None` stands for one that is not known, and may have any name.
/// A file is known by its text. One that an earlier step makes, or whose path is not known, is known by its name.
fn activated(run: &Run) -> Vec<Option<PathBuf>> {
    let Some(file) = sourced(run) else {
        let is_manager = match (file_name(&run.argv[0]), run.argv.get(1).map_or("", String::as_str)) {
            ("workon", _) | ("nvm", "install") => true,
            ("poetry", _) => run.argv[1..] == ["env", "activate"],
            ("conda" | "mamba" | "micromamba", "env" | "init") => false,
            (program, verb) => is_in(program, MANAGERS) && is_in(verb, VERBS),
        };
        return if is_manager { vec![None] } else { Vec::new() };
    };
    let bin = file.parent().map(PathBuf::from);
    let directory = |found: Captures| match (found.name("home"), found.name("directory")?.as_str()) {
        (Some(_), rest) => Some(user_home().ok()?.join(rest)),
        (None, rest) => Some(Path::new("/").join(rest)),
    };
    match text::read(&file) {
        Ok(_) if virtualenv(&bin).is_some() => vec![bin],
        Ok(text) => CHANGES_PATH.captures_iter(&text).map(directory).collect(),
        Err(_) if ["activate", "nvm.sh"].iter().any(|name| file_name(&run.argv[1]).contains(name)) => vec![None],
        Err(_) => Vec::new(),
    }
}

/// Only a bash inherits the trap.
fn changes_path_in_plain_shell(run: &Run) -> bool {
    let is_script =
        |pair: &[String]| pair[0].starts_with('-') && pair[0].ends_with('c') && CHANGES_PATH.is_match(&pair[1]);
    is_in(file_name(&run.argv[0]), "sh dash zsh") && run.argv.windows(2).any(is_script)
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}
