//! `dual explain`: shows what dual would do with a command. It runs nothing, and asks no engine.

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::shell_code;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result, printable};
use crate::common::model::settings::Source;
use crate::host::config::Config;
use crate::host::guard::{Caller, config_for, enforce, judge, judge_if_own};
use crate::host::policy::{Class, Decision, Finding, Route, Verdict};
use crate::host::run::host;
use crate::host::state::{Home, programs, shims};

/// The fields of `--json`. A field that does not apply is left out.
#[derive(Default, Serialize)]
struct Explanation {
    action: &'static str,
    class: Option<&'static str>,
    classes: Option<Vec<&'static str>>,
    needs: Option<String>,
    rule: String,
    file: Option<String>,
    line: Option<usize>,
    reason: Option<String>,
    locked: Option<String>,
    guard: Option<String>,
    own: Option<String>,
    workspace: Option<String>,
    workspace_reason: Option<String>,
    container: Option<String>,
    error: Option<String>,
    binary: Option<String>,
    reached: Option<bool>,
    shadowed_by: Option<String>,
    note: Option<String>,
}

pub fn run(invocation: &Invocation, json: bool) -> Result<()> {
    // Such a word has no rule, so the answer would be that the line runs on the host and needs nothing.
    let word = invocation.argv[0].to_string_lossy();
    if word.contains(|c: char| c.is_whitespace() || c == '=') && !Path::new(&invocation.argv[0]).exists() {
        let hint = "give one command without quotes, and any variables first, as in `A=1 dual explain docker ps`";
        return Err(Failure::new("`dual explain` takes a command's words, and not a line for a shell").hint(hint));
    }
    let config = Config::load(invocation)?;
    let respelled = shims::respell(&config.home, invocation);
    let invocation = respelled.as_ref().unwrap_or(invocation);
    let config = config_for(config, invocation, Caller::Explain)?;
    let decision = judge(invocation, &config, Caller::Explain);
    let mut explanation = Explanation::of(&decision, &config, invocation);
    match config.choice.check() {
        Ok(()) => explanation.add_place(&decision, &config, invocation),
        Err(failure) => explanation = Explanation::of_ambiguity(failure),
    }
    explanation.add_shim(&config.home, invocation);
    // The text form shows `reached` only when it is false.
    explanation.reached.take_if(|is_reached| *is_reached && !json);

    let mut fields = json!(explanation).as_object().cloned().unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    if json {
        return report::answer(Value::Object(fields));
    }
    fields.iter().try_for_each(|(name, value)| report::answer(format!("{name:<10} {}", printable(&text(value)))))
}

fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(text).collect::<Vec<String>>().join(","),
        other => other.to_string(),
    }
}

impl Explanation {
    /// Fills in the action and the rule that decided it.
    fn of(decision: &Decision, config: &Config, invocation: &Invocation) -> Self {
        let finding = decision.guard.as_ref();
        let (rule, origin) = deciding_finding(decision)
            .map_or((&decision.because, decision.origin.as_ref()), |finding| (&finding.rule, Some(&finding.origin)));
        let let_through = |finding: &Finding| match finding.verdict {
            Verdict::Lifted => format!("lifted by DUAL_ALLOW ({})", finding.source()),
            _ => format!("allowed ({})", finding.source()),
        };
        let if_own = judge_if_own(invocation, config, Caller::Explain, decision).and_then(|own| own.guard);
        Self {
            action: action(decision),
            class: finding.and_then(|finding| finding.class).map(Class::name),
            classes: finding
                .filter(|finding| !finding.classes.is_empty())
                .map(|finding| finding.classes.iter().map(|class| class.name()).collect()),
            needs: enforce::needed_override(invocation, config),
            rule: rule.clone(),
            file: origin.map(|origin| origin.file.as_deref().map_or_else(|| origin.to_string(), shown)),
            line: origin.filter(|origin| origin.file.is_some()).map(|origin| origin.line),
            reason: finding.and_then(|finding| finding.reason.as_ref()).map(ToString::to_string),
            locked: deciding_finding(decision).and_then(|finding| finding.locked.as_ref()).map(ToString::to_string),
            guard: finding.filter(|finding| finding.verdict <= Verdict::Lifted).map(let_through),
            own: if_own.map(|own| format!("allowed if all that it names is this workspace's own ({})", own.source())),
            workspace: config.workspace.as_ref().map(|workspace| shown(&workspace.root)),
            workspace_reason: config.choice.reason(),
            ..Self::default()
        }
    }

    fn of_ambiguity(Failure { message, hint, .. }: Failure) -> Self {
        Self {
            action: "error",
            rule: "either of two checkouts could be meant".into(),
            error: Some(hint.map_or_else(|| message.clone(), |hint| format!("{message}; {hint}"))),
            workspace_reason: Some(message),
            ..Self::default()
        }
    }

    /// Adds where the command would run.
    fn add_place(&mut self, decision: &Decision, config: &Config, invocation: &Invocation) {
        let (program, route) = match decision.guard.as_ref().map(|finding| &finding.verdict) {
            Some(Verdict::Block) => return,
            Some(Verdict::Redirect(target)) => (target.as_ref(), Route::Host),
            _ => (invocation.name(), decision.route),
        };
        if route != Route::Host && !(route == Route::Auto && config.is_confined()) {
            match config.to_run_in(invocation).map(|workspace| (workspace.settings.source, workspace.dir.id)) {
                Ok((Source::Attached(name), _) | (_, name)) => self.container = Some(name),
                Err(failure) => self.error = Some(failure.message),
            }
        }
        if matches!(route, Route::Host | Route::Auto) {
            match host::candidates(program, invocation) {
                Ok(mut candidates) => self.binary = candidates.next().as_deref().map(shown),
                Err(error) => self.error = Some(error.to_string()),
            }
        }
    }

    /// Adds whether the command would reach its shim. If it would not, dual never sees it.
    fn add_shim(&mut self, home: &Home, invocation: &Invocation) {
        if matches!(shims::kind(home, invocation.name()), Ok(None)) {
            let note = "the name has no shim, so this holds only once `dual setup` or `dual trust` has linked it";
            if self.file.is_some() {
                self.note = Some(note.into());
            }
            return;
        }
        let found = programs::all(&invocation.argv[0], invocation).next();
        let is_reached = found.as_deref().is_some_and(programs::is_dual);
        self.reached = Some(is_reached);
        if !is_reached {
            self.shadowed_by = found.as_deref().map(shown);
            self.note = Some(not_reached(found.as_deref(), invocation, home));
        }
    }
}

fn shown(path: &Path) -> String {
    path.display().to_string()
}

fn not_reached(found: Option<&Path>, invocation: &Invocation, home: &Home) -> String {
    let source = format!("run `{}`", shell_code::source_command(home, invocation));
    let (why, fix) = match found {
        _ if invocation.argv[0] != invocation.name() => {
            ("a path is not looked up".into(), "call it by its name".into())
        }
        Some(program) if invocation.search_path().contains(&home.bin()) => {
            (format!("{} is ahead of it on PATH", program.display()), source)
        }
        _ => (format!("{} is not on PATH", home.bin().display()), source),
    };
    format!("the shim is not reached, because {why}, so none of this applies until you {fix}")
}

/// The guard's finding, unless the guard lets the command through.
fn deciding_finding(decision: &Decision) -> Option<&Finding> {
    decision.guard.as_ref().filter(|finding| finding.verdict > Verdict::Lifted)
}

pub fn action(decision: &Decision) -> &'static str {
    match (deciding_finding(decision).map(|finding| &finding.verdict), decision.route) {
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
    deciding_finding(decision).map_or_else(|| decision.source(), Finding::source)
}
