//! `dual explain`. It runs nothing, and asks no engine.

use std::path::Path;

use serde_json::{Map, Value, json};

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Result, printable, quote};
use crate::common::model::settings::Source;
use crate::host::config::Config;
use crate::host::guard::{Caller, judge, judge_if_own};
use crate::host::policy::{Decision, Finding, Route, Verdict};
use crate::host::run::host;
use crate::host::state::{Home, programs, shims};

pub fn run(invocation: &Invocation, json: bool) -> Result<()> {
    let config = Config::load(invocation)?;
    let respelled = shims::respell(&config.home, invocation);
    let invocation = respelled.as_ref().unwrap_or(invocation);
    let decision = judge(invocation, &config, Caller::Explain);
    let finding = decision.guard.as_ref();
    let (rule, origin) = deciding(&decision)
        .map_or((&decision.because, decision.origin.as_ref()), |finding| (&finding.rule, Some(&finding.origin)));
    let mut facts: Map<String, Value> = Map::new();
    let mut add = |name: &str, value: Value| drop((!value.is_null()).then(|| facts.insert(name.into(), value)));

    add("action", action(&decision).into());
    add("class", json!(finding.and_then(|finding| finding.class).map(|class| class.name())));
    add("rule", rule.as_str().into());
    add(
        "file",
        json!(
            origin
                .map(|origin| origin.file.as_ref().map_or("built-in policy".into(), |file| file.display().to_string()))
        ),
    );
    add("line", json!(origin.filter(|origin| origin.file.is_some()).map(|origin| origin.line)));
    add("reason", json!(finding.and_then(|finding| finding.reason.as_ref())));
    add("locked", json!(deciding(&decision).and_then(|finding| finding.locked.as_ref()).map(ToString::to_string)));
    add(
        "guard",
        json!(finding.filter(|finding| finding.verdict <= Verdict::Lifted).map(|finding| match finding.verdict {
            Verdict::Lifted => format!("lifted by DUAL_ALLOW ({})", finding.source()),
            _ => format!("allowed ({})", finding.source()),
        })),
    );
    add(
        "own",
        json!(
            judge_if_own(invocation, &config, Caller::Explain, &decision)
                .and_then(|own| own.guard)
                .map(|own| { format!("allowed if all that it names is this workspace's own ({})", own.source()) })
        ),
    );
    add("workspace", json!(config.workspace.as_ref().map(|workspace| workspace.root.display().to_string())));

    let verdict = finding.map_or(&Verdict::Allow, |finding| &finding.verdict);
    let (program, route) = match verdict {
        Verdict::Redirect(target) => (target.as_ref(), Route::Host),
        _ => (invocation.name(), decision.route),
    };
    if *verdict != Verdict::Block && route != Route::Host {
        match config.trusted(invocation) {
            Ok(workspace) => add(
                "container",
                if let Source::Attached(name) = workspace.settings.source { name } else { workspace.dir.id }.into(),
            ),
            Err(failure) => add("error", failure.message.into()),
        }
    }
    if *verdict != Verdict::Block && matches!(route, Route::Host | Route::Auto) {
        match host::candidates(program, invocation) {
            Ok(mut candidates) => add("binary", json!(candidates.next().map(|binary| binary.display().to_string()))),
            Err(failure) => add("error", failure.to_string().into()),
        }
    }
    if origin.is_some() && shims::kind(&config.home, invocation.name()).is_none() {
        add("note", "the name has no shim, so this holds only once `dual setup` or `dual trust` has linked it".into());
    }
    if shims::kind(&config.home, invocation.name()).is_some() {
        let found = programs::all(&invocation.argv[0], invocation).next();
        let is_reached = found.as_deref().is_some_and(programs::is_dual);
        // People read the note, which is there only when something is wrong.
        add("reached", json!((json || !is_reached).then_some(is_reached)));
        if !is_reached {
            add("shadowed_by", json!(found.as_ref().map(|program| program.display().to_string())));
            add("note", not_reached(found.as_deref(), invocation, &config.home).into());
        }
    }

    if json {
        return report::answer(Value::Object(facts));
    }
    facts.iter().try_for_each(|(name, value)| {
        report::answer(format!("{name:<10} {}", printable(&value.as_str().map_or(value.to_string(), String::from))))
    })
}

fn not_reached(found: Option<&Path>, invocation: &Invocation, home: &Home) -> String {
    let source = format!("run `. {}`", quote(&home.snippet(script_language(invocation)).to_string_lossy()));
    let (why, fix) = match found {
        _ if invocation.argv[0] != invocation.name() => {
            ("a path is not looked up".into(), "call it by its name".into())
        }
        Some(program) if invocation.search_path().contains(&home.bin()) => {
            (format!("{} is ahead of it on PATH", program.display()), source)
        }
        _ => (format!("{} is not on PATH", home.bin().display()), source),
    };
    format!("the shim is not reached, as {why}, so none of this applies until you {fix}")
}

fn script_language(invocation: &Invocation) -> &'static str {
    if invocation.path_variable("SHELL").is_some_and(|shell| shell.ends_with("fish")) { "fish" } else { "sh" }
}

/// The guard's finding, unless that lets the command through.
fn deciding(decision: &Decision) -> Option<&Finding> {
    decision.guard.as_ref().filter(|finding| finding.verdict > Verdict::Lifted)
}

pub fn action(decision: &Decision) -> &'static str {
    match (deciding(decision).map(|finding| &finding.verdict), decision.route) {
        (Some(Verdict::Confirm), _) => "confirm",
        (Some(Verdict::Redirect(_)), _) => "redirect",
        (Some(_), _) => "block",
        (None, Route::Host) => "host",
        (None, Route::Container) => "container",
        (None, Route::Auto) => "auto",
        (None, Route::Unknown) => "error",
    }
}

pub fn rule(decision: &Decision) -> String {
    deciding(decision).map_or_else(|| decision.source(), Finding::source)
}
