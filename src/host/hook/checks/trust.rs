//! Refuses a `dual trust` or `dual init` that would put a project's `own = "allow"` in force, which is for the user to do.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Checks, Refusal, changes};
use crate::host::config::files::Files;
use crate::host::config::{Config, FILE_NAME, LOCAL_FILE_NAME, Workspace};
use crate::host::hook::paths::{self, file_name};
use crate::host::hook::text::{is_in, is_known};
use crate::host::hook::walk::{Found, Run};
use crate::host::policy::options::Options;
use crate::host::state::{shims, text};

const RULE: &str = "an agent cannot grant own = \"allow\"";
/// The programs whose output comes from the command's own text, or from the files that it names.
const PLAIN: &str = "echo printf cat tee sed cp mv cd mkdir touch rm test [ true : dual";
/// The verbs with which git puts other files in a working tree.
const CHECKING_OUT: &str =
    "am apply checkout cherry-pick clone merge pull rebase reset restore revert stash switch worktree";

impl Checks<'_> {
    /// The files are read before the command runs, so what the command does to them first counts too.
    pub(super) fn trust(&self, command: &str, found: &[Found], runs: &[&Run]) -> Option<Refusal> {
        let mut judged: Vec<(&str, &str)> = Vec::new();
        // The last one in each directory has the most before it.
        runs.iter().enumerate().rev().find_map(|(index, run)| {
            let verb = trusting_verb(run).filter(|verb| !judged.contains(&(verb, &run.directory)))?;
            judged.push((verb, &run.directory));
            let workspaces = self.workspaces_for(verb, &run.directory);
            let (message, hint) = if self.config.policy.machine_allows_own() {
                return None;
            } else if workspaces.iter().any(Workspace::would_grant_own) {
                (
                    "which would newly grant",
                    "ask the machine's owner to read the file, and to run `dual trust` at a terminal",
                )
            } else if !workspaces.iter().any(Workspace::has_granted_own)
                && may_add_setting(command, found, &runs[..index], verb, run)
            {
                (
                    "after steps that may add",
                    "run it as a command of its own, so that the hook can read the files first",
                )
            } else {
                return None;
            };
            let message = format!("blocked `dual {verb}` {message} `own = \"allow\"`, and so lift a part of the guard");
            Some(Refusal::new(RULE, message, hint).of(run))
        })
    }

    /// The workspaces that the verb may trust. `dual init` trusts a local file along with the one that it writes, and may
    /// write that at a monorepo's root.
    fn workspaces_for(&self, verb: &str, directory: &str) -> Vec<Workspace> {
        if !is_known(directory) {
            return Vec::new();
        }
        let (home, start) = (&self.config.home, Path::new(directory).canonicalize().unwrap_or(directory.into()));
        let roots: Vec<PathBuf> = if verb == "init" {
            start.ancestors().filter(|root| Files::at(root).local.is_some()).map(PathBuf::from).collect()
        } else {
            Config::load_at(&start, self.invocation).ok().and_then(|it| Some(it.workspace?.root)).into_iter().collect()
        };
        let read = |root| Workspace::read(home, root, self.invocation).as_written(self.invocation);
        roots.into_iter().map(read).collect()
    }
}

fn trusting_verb(run: &Run) -> Option<&'static str> {
    let (verb, arguments) =
        run.argv[1..].split_first().filter(|_| shims::is_own_name(file_name(&run.argv[0]).as_ref()))?;
    if Options::parse(arguments, "--image").has("-h --help --revoke") {
        return None;
    }
    // A verb that is not known yet may be `trust`.
    ["trust", "init"].into_iter().find(|known| verb == known || !is_known(verb))
}

/// Whether the files may have the setting by the time that `run` reads them. `before` are the runs that precede it.
fn may_add_setting(command: &str, found: &[Found], before: &[&Run], verb: &str, run: &Run) -> bool {
    let is_workspaces = |path: &str| [FILE_NAME, LOCAL_FILE_NAME].contains(&file_name(path));
    let is_written = found.iter().any(|found| matches!(found, Found::Write(path) if is_workspaces(path)))
        || before.iter().any(|run| changes::of(&run.argv).iter().any(|change| is_workspaces(&change.path)));
    let is_opaque = |run: &&Run| {
        let has_it = |word: &String| {
            text::read(paths::resolve(&run.directory, word).as_ref()).is_ok_and(|text| has_setting(&text))
        };
        !is_in(file_name(&run.argv[0]), PLAIN)
            || !run.argv.iter().all(|word| is_known(word))
            || run.argv[1..].iter().any(has_it)
    };
    let checks_out = |run: &&Run| match file_name(&run.argv[0]) {
        "git" => run.argv.iter().any(|word| is_in(word, CHECKING_OUT)),
        "gh" => run.argv.iter().any(|word| is_in(word, "checkout clone")),
        program => program == "patch",
    };
    has_setting(command)
        || is_written && (command.to_lowercase().contains("allow") || before.iter().any(is_opaque))
        // `dual init` leaves a `.dual.toml` that is there alone, and git does not bring a local file.
        || verb == "trust" && (!is_known(&run.directory) || before.iter().any(checks_out))
}

fn has_setting(text: &str) -> bool {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?i)(\b|\\n)own[\s"'\\]*=[\s"'\\]*allow"#).expect("the pattern is a constant"));
    SETTING.is_match(text)
}
