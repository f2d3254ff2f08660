//! Decides whether a command line may run, and where.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::docker::line::Line;
use super::docker::{self, Reading, Tool};
use super::layers::EffectiveRule;
use super::{Action, Class, CommandRule, Origin, Policy, Route, Treatment, which, wrappers};

const UNREADABLE: &str = "that file cannot be read, so nothing is let through; `dual doctor` shows the fault";

/// A command line, and the facts about its circumstances that the rules need.
#[derive(Debug, Clone)]
pub struct Call<'a> {
    pub name: &'a OsStr,
    pub arguments: &'a [OsString],
    /// The container tools that may end up reading the arguments.
    pub tools: Vec<Tool>,
    pub facts: Facts,
    pub lift: Override,
    /// A route that the circumstances impose whatever the rules say, with the reason.
    pub settled: Option<(Route, &'static str)>,
    /// The route to take if no rule names the command, with the reason.
    pub unruled: (Route, &'static str),
}

/// What a command line does, beyond what its words show.
#[derive(Debug, Clone, Default)]
pub struct Facts {
    /// Why compose may remove orphaned containers although the line has no flag for that.
    pub removes_orphans: Option<String>,
    /// Why the line has the class `volumes`, if the engine has shown that it does.
    pub deletes_volumes: Option<String>,
    /// The line touches only the workspace's own containers, networks and builds.
    pub is_own: bool,
}

/// The blocks that the caller asks to have lifted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Override {
    /// The classes that `DUAL_ALLOW` lists.
    Classes(Vec<Class>),
    /// Every block that is not locked, under `dual allow`.
    Everything,
}

impl Override {
    fn covers(&self, class: Class) -> bool {
        match self {
            Self::Classes(classes) => classes.contains(&class),
            Self::Everything => true,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decision {
    /// `None` when no class and no block applies.
    pub guard: Option<Finding>,
    pub route: Route,
    /// The rule behind the route, in words.
    pub because: String,
    pub origin: Option<Origin>,
}

/// What the guard found about a command line, and the rule that decided.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Finding {
    pub verdict: Verdict,
    /// The class that decided. `None` for a block under `[commands]`.
    pub class: Option<Class>,
    /// Every class that the line has.
    pub classes: Vec<Class>,
    /// The verdict on the class `volumes` alone, if the line has that class.
    pub volumes: Option<Verdict>,
    pub rule: String,
    pub origin: Origin,
    /// Where the lock is written, if the block cannot be lifted.
    pub locked: Option<Origin>,
    /// An explanation for the user, where naming the rule is not enough.
    pub reason: Option<String>,
}

/// What the guard does with a command. The variants are ordered from the mildest to the strictest.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Allow,
    /// The command would be blocked or need confirmation, but the caller overrode that.
    Lifted,
    /// This program runs in place of the one that was called.
    Redirect(String),
    Confirm,
    Block,
}

impl Finding {
    pub(super) fn block(class: Class, effective: &EffectiveRule<'_>) -> Self {
        Self {
            verdict: Verdict::Block,
            class: Some(class),
            classes: vec![class],
            volumes: None,
            rule: format!("class \"{}\"", class.name()),
            origin: effective.origin.clone(),
            locked: effective.locked.cloned(),
            reason: if effective.is_due_to_fault { Some(UNREADABLE.into()) } else { None },
        }
    }

    /// A phrase that lists the line's classes. `None` if `rule` already names the only one.
    pub fn needs(&self) -> Option<String> {
        let names: Vec<String> = self.classes.iter().map(|class| format!("\"{}\"", class.name())).collect();
        match &names[..] {
            [only] if self.class.is_none() => Some(format!("it also needs the class {only}")),
            [] | [_] => None,
            [others @ .., last] => Some(format!("it needs the classes {} and {last}", others.join(", "))),
        }
    }

    /// The rule and where it is written.
    pub fn source(&self) -> String {
        format!("{}, {}", self.rule, self.origin)
    }
}

impl Decision {
    /// The reason for the route, and where it is written if it is a rule.
    pub fn source(&self) -> String {
        self.origin.as_ref().map_or(self.because.clone(), |origin| format!("{}, {origin}", self.because))
    }
}

pub fn decide(call: &Call<'_>, policy: &Policy) -> Decision {
    // `npm --prefix app publish` also falls under the rules for `npm publish`.
    let plain = which::without_places(call.name, call.arguments);
    let readings = || plain.as_deref().into_iter().chain([call.arguments]);
    let rule = readings().filter_map(|words| policy.route(call.name, words)).max_by_key(|rule| rule.words.len());
    let blocks = readings().filter_map(|words| policy.block(call.name, words));
    let block = wrapped_blocks(call, policy).into_iter().chain(blocks).max_by_key(|(_, lock)| lock.is_some());
    let (route, because, origin) = match (rule, call.settled) {
        (Some(rule), _) if rule.action == Action::Route(Route::Unknown) => route_of_rule(rule),
        (_, Some((route, because))) => (route, because.into(), None),
        (Some(rule), None) => route_of_rule(rule),
        (None, None) if !call.tools.is_empty() => (Route::Host, "it is a container tool".into(), None),
        (None, None) => (call.unruled.0, call.unruled.1.into(), None),
    };
    Decision { guard: guard(call, block, policy), route, because, origin }
}

/// A block on `alembic downgrade` also holds for `uv run alembic downgrade`, where no shim of alembic's is reached.
fn wrapped_blocks<'a>(call: &Call<'_>, policy: &'a Policy) -> Vec<(&'a CommandRule, Option<&'a Origin>)> {
    let mut blocks = Vec::new();
    if policy.layers.iter().flat_map(|layer| &layer.commands).any(|rule| rule.action == Action::Block) {
        for argv in wrappers::commands(call.name, call.arguments) {
            let plain = which::without_places(&argv[0], &argv[1..]);
            let readings = plain.as_deref().into_iter().chain([&argv[1..]]);
            blocks.extend(readings.filter_map(|words| policy.block(&argv[0], words)));
        }
    }
    blocks
}

fn route_of_rule(rule: &CommandRule) -> (Route, String, Option<Origin>) {
    let Action::Route(route) = rule.action else { unreachable!("blocks are not routes") };
    (route, format!("rule \"{}\"", rule.words.join(" ")), Some(rule.origin.clone()))
}

/// A line may match a rule under `[commands]` and have several classes. The strictest finding wins.
fn guard(call: &Call<'_>, block: Option<(&CommandRule, Option<&Origin>)>, policy: &Policy) -> Option<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for &tool in &call.tools {
        let reading = docker::read(tool, call.arguments, call.facts.removes_orphans.is_some());
        findings.extend(judge_volumes(tool, &reading, call, policy));
        let classes = reading.classes.iter().filter(|&&class| class != Class::Volumes);
        findings.extend(classes.map(|&class| judge(class, tool, &reading, call, policy)));
    }
    let classes: BTreeSet<Class> = findings.iter().filter_map(|finding| finding.class).collect();
    let is_volumes = |finding: &Finding| finding.class == Some(Class::Volumes);
    let volumes = findings.iter().filter(|finding| is_volumes(finding)).map(|finding| finding.verdict.clone()).max();
    if let Some((rule, lock)) = block {
        findings.push(Finding {
            verdict: if call.lift == Override::Everything && lock.is_none() { Verdict::Lifted } else { Verdict::Block },
            class: None,
            classes: Vec::new(),
            volumes: None,
            rule: format!("rule \"{}\"", rule.words.join(" ")),
            origin: rule.origin.clone(),
            locked: lock.cloned(),
            reason: None,
        });
    }
    // Among equally strict findings, the line's main class wins over `volumes`.
    findings.sort_by_key(|finding| (finding.verdict.clone(), finding.locked.is_some(), !is_volumes(finding)));
    let mut strictest = Finding { classes: classes.into_iter().collect(), volumes, ..findings.pop()? };
    // A line is blocked if it has a redirect and also a confirmation, an override or another redirect, because only one
    // of them could take effect. An override of `volumes` is the exception: deleting volumes cannot be run as a
    // separate step, so that override goes along with the redirect.
    let clashes = |other: &&Finding| match other.verdict {
        Verdict::Allow => false,
        Verdict::Lifted if is_volumes(other) => false,
        _ => other.verdict != strictest.verdict,
    };
    let is_redirect = |finding: &Finding| matches!(finding.verdict, Verdict::Redirect(_));
    if let Some(other) = findings.iter().filter(clashes).find(|other| is_redirect(other) || is_redirect(&strictest))
        && strictest.verdict != Verdict::Block
    {
        strictest.reason = Some(format!("it also falls under {}; run the two steps apart", other.source()));
        strictest.verdict = Verdict::Block;
    }
    Some(strictest)
}

/// The finding for the class `volumes`. Some lines delete data only in cases that show while they run. Such a line gets
/// the class if the caller lifts it, so that the override is in the audit log before any data is deleted.
fn judge_volumes(tool: Tool, reading: &Reading, call: &Call<'_>, policy: &Policy) -> Option<Finding> {
    let finding = || judge(Class::Volumes, tool, reading, call, policy);
    if reading.classes.contains(&Class::Volumes) || call.facts.deletes_volumes.is_some() {
        return Some(finding());
    }
    let may_ask = || Line::of_compose(tool, call.arguments).is_some_and(|line| line.may_ask_about_volumes());
    if call.lift.covers(Class::Volumes) && (reading.removal_with_volumes.is_some() || may_ask()) {
        return Some(finding()).filter(|finding| finding.verdict == Verdict::Lifted);
    }
    None
}

fn judge(class: Class, tool: Tool, reading: &Reading, call: &Call<'_>, policy: &Policy) -> Finding {
    let effective = policy.effective(class);
    let mut finding = Finding::block(class, &effective);
    let patterns: Option<Vec<&(String, Origin)>> =
        reading.containers.iter().map(|name| effective.disposable(name)).collect();
    if let Some((pattern, origin)) = patterns.as_ref().and_then(|patterns| patterns.first()) {
        return Finding {
            verdict: Verdict::Allow,
            rule: format!("disposable \"{pattern}\""),
            origin: origin.clone(),
            ..finding
        };
    }
    if call.facts.is_own
        && class != Class::Volumes
        && matches!(effective.treatment, Treatment::Block | Treatment::Confirm)
        && let Some(origin) = effective.own
    {
        return Finding { verdict: Verdict::Allow, rule: "own = \"allow\"".into(), origin: origin.clone(), ..finding };
    }
    finding.verdict = match effective.treatment {
        Treatment::Allow => Verdict::Allow,
        Treatment::Confirm => Verdict::Confirm,
        Treatment::Block => Verdict::Block,
        Treatment::Redirect(target) if call.name == target.as_str() => Verdict::Allow,
        Treatment::Redirect(target) if Path::new(target).ends_with(call.name) => Verdict::Redirect(target.clone()),
        Treatment::Redirect(target) => {
            match docker::obstacle(tool, target, call.arguments, call.facts.removes_orphans.is_some()) {
                None => Verdict::Redirect(target.clone()),
                Some(obstacle) => {
                    finding.reason = Some(format!("the class is redirected to {target}, but {obstacle}"));
                    Verdict::Block
                }
            }
        }
    };
    if call.lift.covers(class) && finding.locked.is_none() && finding.verdict >= Verdict::Confirm {
        finding.verdict = Verdict::Lifted;
    }
    if finding.verdict >= Verdict::Confirm && finding.reason.is_none() {
        finding.reason = match class {
            Class::Volumes => call.facts.deletes_volumes.clone(),
            Class::Remove if reading.removal_with_volumes.is_some() && call.facts.deletes_volumes.is_none() => {
                Some("for a container that compose made, `-v` also needs the class \"volumes\"".into())
            }
            Class::Remove => call.facts.removes_orphans.clone(),
            _ => None,
        };
    }
    finding
}
