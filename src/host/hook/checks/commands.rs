//! Judges a command by the policy, as its shim would.

use std::ffi::{OsStr, OsString};

use super::{Checks, Refusal, compose};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::config::Config;
use crate::host::docker::line::OwnLine;
use crate::host::guard::volumes::{self, Answer, Removal};
use crate::host::guard::{Caller, has_own_things, judge_if_own, judge_with};
use crate::host::hook::paths::file_name;
use crate::host::hook::text::{LOOSE, UNKNOWN, is_known, shown};
use crate::host::hook::walk::Run;
use crate::host::policy::docker::Tool;
use crate::host::policy::docker::line::Line;
use crate::host::policy::{Action, Decision, Finding, Verdict, wrappers};

use crate::host::state::programs::{self, is_dual};

impl Checks<'_> {
    pub(super) fn command(&self, run: &Run) -> Option<Refusal> {
        match self.elsewhere(run) {
            Some((call, config)) => Checks { invocation: &call, config: &config, start: self.start }.by_rules(run),
            None => self.by_rules(run),
        }
    }

    fn by_rules(&self, run: &Run) -> Option<Refusal> {
        let argv = as_tool(&run.argv);
        let name = file_name(&argv[0]);
        let rules = self.config.policy.layers.iter().flat_map(|layer| &layer.commands);
        let has_block = |name: &OsStr| rules.clone().any(|rule| rule.action == Action::Block && rule.is_for(name));
        let wraps_one = || {
            let arguments: Vec<OsString> = argv[1..].iter().map(Into::into).collect();
            wrappers::commands(name.as_ref(), &arguments).any(|command| has_block(&command[0]))
        };
        let has_any_block = rules.clone().any(|rule| rule.action == Action::Block);
        if Tool::named(name).is_none() && !(has_any_block && (has_block(name.as_ref()) || wraps_one())) {
            return None;
        }
        readings(&argv, run.avoids_shims).into_iter().find_map(|argv| {
            let call = self.invocation.with_argv(argv);
            let avoids_shims = || run.avoids_shims && !is_dual(run.argv[0].as_ref());
            let mut decision = judge_with(&call, self.config, Caller::Hook, compose::facts(run, &call, avoids_shims()));
            if avoids_shims() {
                decision = self.with_engines_answer(run, &call, decision);
            }
            // `own = "allow"` applies only through the shim, because the shim is what limits the line to the
            // workspace's own things.
            let may_be_own = !avoids_shims() && judge_if_own(&call, self.config, Caller::Hook, &decision).is_some();
            if may_be_own && OwnLine::of(self.config, &call).is_some_and(|line| line.names_only_own().unwrap_or(false))
            {
                return None;
            }
            let finding = decision.guard?;
            let why = match &finding.verdict {
                Verdict::Block => None,
                Verdict::Confirm => Some("it needs a yes from the machine's owner"),
                Verdict::Redirect(target) if *target != run.argv[0] && avoids_shims() => {
                    Some("this machine runs that with another tool, and this call would not be redirected")
                }
                _ => return None,
            };
            let refusal = Refusal::by_policy(&call, &finding, why);
            Some(if avoids_shims() { refusal } else { self.with_alternatives(run, refusal, &finding) })
        })
    }

    /// Only a line that is typed in the agent's own workspace, for its usual engine, can mean the agent's own things.
    fn with_alternatives(&self, run: &Run, refusal: Refusal, finding: &Finding) -> Refusal {
        let picks_engine = |line: Line| line.uses("-H --host -c --context --config").next().is_some();
        let is_at_home = |call: &Invocation| {
            Tool::named(call.name())
                .and_then(|tool| Line::read(tool, call.arguments()))
                .is_some_and(|line| !picks_engine(line))
                && Config::load(call).is_ok_and(|there| there.docker_owner() == self.config.docker_owner())
        };
        if run.picks_engine || run.has_other_environment || !has_own_things(self.config) {
            return refusal;
        }
        let call = self.as_typed(run).filter(is_at_home);
        let Some(line) = call.and_then(|call| OwnLine::of(self.config, &call)) else { return refusal };
        let failure = Failure { hint: refusal.hint.clone(), ..Failure::new("") };
        Refusal { hint: line.with_alternatives(failure, finding, self.config).hint, ..refusal }
    }

    /// Asks the engine whether `rm -v` would delete a compose service's data, as the shim would. The hook asks only the
    /// user's usual engine, because the agent's command has not been approved and must not choose where dual connects.
    pub(super) fn with_engines_answer(&self, run: &Run, call: &Invocation, decision: Decision) -> Decision {
        let Some(removal) = Removal::of(call, &decision, self.config, Caller::Hook) else { return decision };
        let is_plain = call.arguments().first().is_some_and(|word| word == "rm" || word == "container")
            && !run.picks_engine
            && run.argv.iter().all(|word| is_known(word));
        let answer = if is_plain { Some(removal.ask(|name, call| programs::real(name, call).next())) } else { None };
        let why = match answer {
            Some(Answer::NoData) => return decision,
            Some(Answer::Absent) if !run.has_other_environment => return decision,
            Some(Answer::Data(why)) => why,
            _ => "the hook cannot tell whether compose made the container, so call `docker` from PATH".into(),
        };
        volumes::judge_as_data(call, self.config, Caller::Hook, why)
    }
}

/// Rewrites a call of the buildx plugin, or of docker under another file name, as the docker command that it stands
/// for.
fn as_tool(argv: &[String]) -> Vec<String> {
    let (program, arguments): (&[&str], &[String]) = match (file_name(&argv[0]), &argv[1..]) {
        ("docker-buildx", [first, rest @ ..]) if first == "buildx" => (&["docker", "buildx"], rest),
        ("docker-buildx" | "buildx", rest) => (&["docker", "buildx"], rest),
        ("docker.exe" | "com.docker.cli", rest) => (&["docker"], rest),
        _ => return argv.into(),
    };
    program.iter().map(|word| word.to_string()).chain(arguments.iter().cloned()).collect()
}

/// The command lines that `argv` could turn out to be. Unknown text is read as a name. Outside quotes it may also be no
/// word or several. If the call avoids the shims, unknown text may even be the verb.
fn readings(argv: &[String], avoids_shims: bool) -> Vec<Vec<OsString>> {
    let is_only = |word: &String, mark: char| word.chars().eq([mark]);
    let last_literal = argv.iter().rposition(|word| !word.starts_with(['-', UNKNOWN, LOOSE]));
    let may_be_verb =
        |index: usize| is_only(&argv[index], UNKNOWN) || is_only(&argv[index], LOOSE) && last_literal < Some(index);
    let read = |verb: Option<&str>, vanishes: bool| -> Vec<OsString> {
        let kept = argv.iter().enumerate().filter(|&(index, word)| !(vanishes && index > 0 && is_only(word, LOOSE)));
        let filled = kept.map(|(index, word)| match verb {
            Some(verb) if may_be_verb(index) => verb.into(),
            _ => shown(word),
        });
        let mut words: Vec<OsString> = filled.map(OsString::from).collect();
        if argv.iter().any(|word| word.contains(LOOSE) && !is_only(word, LOOSE)) {
            words.push("...".into());
        }
        words
    };
    let mut readings = vec![read(None, false), read(None, true)];
    if avoids_shims {
        readings.extend([read(Some("rm"), false), read(Some("down"), false)]);
    }
    readings.dedup();
    readings
}
