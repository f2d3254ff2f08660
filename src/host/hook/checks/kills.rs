//! Refuses a kill that would reach one of the `neighbours`, judged by the processes that run at this moment.
//!
//! A `kill` whose operand is unknown takes its targets from the searches before it on the line, such as `pgrep` or `lsof`.

use std::cell::LazyCell;

use regex_lite::Regex;

use super::searches::{self, split_signal};
use super::{Checks, Refusal, engine, neighbours};
use crate::common::model::settings::Processes;
use crate::host::guard::{Caller, judge};
use crate::host::hook::paths::file_name;
use crate::host::hook::text::{is_in, is_known};
use crate::host::hook::walk::Run;
use crate::host::policy::{Class, Route};

const KILLERS: &str = "kill pkill killall fuser fkill kill-port killport";
/// In a container, these see only that workspace's processes or ports.
const CONTAINED: &str = "pkill pgrep killall pidof lsof fuser ss netstat kill-port killport";
/// The forms that give the pid of a process which the agent has started itself.
const OWN_PID: &str = r"\$(?:!|\(jobs|\((?:cat |<)[^)]*\.pid)";

impl Checks<'_> {
    pub(super) fn kills(&self, command: &str, runs: &[&Run]) -> Option<Refusal> {
        let is_killer = |run: &Run| is_in(searches::name(run), KILLERS);
        let last = runs.iter().rposition(|run| is_killer(run))?;
        let (all, contained) = (LazyCell::new(|| neighbours::all(self.invocation, self.config)), self.contained(runs));
        let user = self.invocation.text_variable("USER").unwrap_or_default();
        let reached_by = |index: usize, end: usize| {
            let is_harmless = contained[index] && is_in(searches::name(runs[index]), CONTAINED);
            if is_harmless { None } else { searches::reached(&runs[index..end], user, || &all) }
        };
        let takes_found_pids = LazyCell::new(|| !kills_only_own_pids(command));
        let has_pid_file = LazyCell::new(|| engine::names_pid_file(command));
        let (mut searched, mut finds_engine) = (0, false);
        runs[..=last].iter().enumerate().filter(|(_, run)| is_killer(run)).find_map(|(index, run)| {
            let (name, (signal, arguments)) = (searches::name(run), split_signal(&run.argv));
            let only_lists = name == "fuser" && !searches::options(name, &arguments).has("-k --kill");
            if only_lists || is_in(&signal, "0 CONT L") {
                return None;
            }
            let mut reached = reached_by(index, index + 1);
            if name == "kill" && !arguments.iter().all(|word| is_known(word)) {
                for earlier in std::mem::replace(&mut searched, index)..index {
                    if searches::gives_pids(&runs[earlier..]) && *takes_found_pids {
                        reached = reached.or_else(|| reached_by(earlier, runs.len()));
                        finds_engine |= engine::is_searched_for(&runs[earlier..]);
                    }
                }
                if (finds_engine || *has_pid_file)
                    && engine::is_fatal(&signal)
                    && let Some(refusal) = self.engine(run, Class::Stop)
                {
                    return Some(refusal);
                }
            }
            let neighbour = reached?;
            let port = neighbour.ports.iter().map(u16::to_string).find(|port| command.contains(port));
            let message = format!("blocked `{name}`, which would reach pid {}, {}", neighbour.pid, neighbour.role);
            let hint = format!(
                "`dual kill {}` ends only this workspace's server, `dual restart` restarts those under [servers], and \
                 `dual run pkill` matches only this workspace's processes",
                port.as_deref().unwrap_or("PORT")
            );
            Some(Refusal::new("an agent cannot kill another workspace's processes", message, &hint).of(run))
        })
    }

    /// Whether each run is in the agent's own container. A program that `dual run`, `dual host` or `npx` names goes
    /// where that sends it.
    fn contained<'r>(&self, runs: &[&'r Run]) -> Vec<bool> {
        let settings = self.config.workspace.as_ref().map(|workspace| workspace.settings());
        let is_apart = settings.is_some_and(|it| it.processes != Processes::Host && !it.shares_network);
        let is_routed = |run: &Run| {
            let call = self.invocation.with_argv(run.argv.iter().map(Into::into).collect());
            !run.avoids_shims && judge(&call, self.config, Caller::Hook).route == Route::Container
        };
        let (mut named, mut sends_inside): (Vec<&str>, bool) = (Vec::new(), false);
        let place = |&run: &&'r Run| {
            let name = searches::name(run);
            if let Some(at) = named.iter().position(|word| *word == name) {
                named.remove(at);
                return sends_inside;
            }
            let is_inside = match (name, run.argv.get(1)) {
                ("dual", Some(verb)) if is_in(verb, "run shell host") => verb != "host",
                _ if is_in(name, CONTAINED) => return is_apart && is_routed(run),
                _ if is_in(name, "npx npm pnpm yarn") => is_routed(run),
                _ => return false,
            };
            let words = run.argv[1..].iter().flat_map(|word| word.split(|c| " \n;|&()`@".contains(c)));
            named = words.map(file_name).filter(|word| is_in(word, CONTAINED) || *word == "npx").collect();
            sends_inside = is_apart && is_inside && self.is_own_workspace(&run.directory, &[]);
            sends_inside
        };
        runs.iter().map(place).collect()
    }
}

/// Whether every `kill` in the text takes only pids such as `$!`, so that a search on the line is there for another reason.
fn kills_only_own_pids(command: &str) -> bool {
    let compile = |pattern: &str| Regex::new(pattern).ok();
    let check = || {
        let assignment = compile(&format!(r#"(\w+)\+?=\(?"?{OWN_PID}"#))?;
        let variables = assignment.captures_iter(command).map(|found| format!(r"|\$\{{?{}\b", &found[1]));
        let own = compile(&format!("{OWN_PID}|%{}", variables.collect::<String>()))?;
        let is_own = |kill: &str| own.is_match(kill) && !own.replace_all(kill, "").contains(['$', '`']);
        Some(compile(r"\bkill\b[^;&|\n]*")?.find_iter(command).all(|kill| is_own(kill.as_str())))
    };
    check().unwrap_or(false)
}
