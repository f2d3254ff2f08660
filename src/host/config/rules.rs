//! Reads the `[commands]` and `[guard]` tables.

use super::keys::WORKSPACE_KEYS;
use super::values::{Checked, Document, Problems, TomlEntry};
use crate::host::policy::{Action, Class, CommandRule, Layer, Route, Treatment};
use crate::host::state::shims;

const GUARD_KEYS: &[&str] =
    &["stop", "remove", "down", "prune", "build", "volumes", "disposable", "own", "locked", "audit"];

/// `prefix` holds the start of a bare dotted key, because TOML reads `python3.12 = "host"` as nested tables.
pub fn commands(table: TomlEntry<'_>, prefix: &str, layer: &mut Layer, problems: &mut Problems) -> Checked<()> {
    for entry in table.entries()? {
        let line = format!("{prefix}{}", entry.key);
        if entry.value.is_table() {
            commands(entry, &format!("{line}."), layer, problems)?;
            continue;
        }
        let action = match entry.choice(&["container", "host", "auto", "block"]) {
            Ok("container") => Action::Route(Route::Container),
            Ok("host") => Action::Route(Route::Host),
            Ok("auto") => Action::Route(Route::Auto),
            Ok(_) => Action::Block,
            Err(mut fault) => {
                if WORKSPACE_KEYS.contains(&entry.key) {
                    fault.hint = format!("move `{}` above the first [table]", entry.key);
                }
                problems.note(Err(fault));
                Action::Route(Route::Unknown)
            }
        };
        let outcome = command(&entry, &line, action).map(|rule| layer.commands.push(rule));
        problems.note(outcome);
    }
    Ok(())
}

pub fn command(entry: &TomlEntry<'_>, line: &str, action: Action) -> Checked<CommandRule> {
    let words: Vec<String> = line.split_whitespace().map(String::from).collect();
    if !words.first().is_some_and(|name| shims::is_valid_name(name)) {
        return Err(entry.fault(
            format!("\"{line}\" does not start with a command's name"),
            "give the bare name, such as \"npm publish\"",
        ));
    }
    Ok(CommandRule { words, action, origin: entry.origin() })
}

/// Returns whether the table has `audit = "all"`.
pub fn guard(table: TomlEntry<'_>, layer: &mut Layer, problems: &mut Problems) -> Checked<bool> {
    let (mut seen, mut audits_all) = (Vec::new(), false);
    for entry in table.entries()? {
        let outcome = entry.name(GUARD_KEYS, &mut seen).and_then(|name| match name {
            "audit" => entry.choice(&["guard", "all"]).map(|choice| audits_all = choice == "all"),
            _ => guard_key(name, entry, layer, problems),
        });
        problems.note(outcome);
    }
    Ok(audits_all)
}

fn guard_key(name: &str, entry: TomlEntry<'_>, layer: &mut Layer, problems: &mut Problems) -> Checked<()> {
    let mut lifts = false;
    match (name, Class::named(name)) {
        (_, Some(class)) => {
            let treatment = treatment(&entry)?;
            lifts = treatment == Treatment::Allow;
            layer.guard.push((class, treatment, entry.origin()));
        }
        ("disposable", _) => {
            lifts = true;
            for item in entry.items()? {
                layer.disposable.push((item.text()?.into(), item.origin()));
            }
        }
        ("own", _) => layer.own = Some((entry.choice(&["allow", "block"])? == "allow", entry.origin())),
        ("locked", _) => {
            let is_locked = entry.value.as_bool().ok_or_else(|| entry.mistyped("true or false", "locked = true"))?;
            layer.locked = if is_locked { Some(entry.origin()) } else { None };
        }
        _ => unreachable!("`{name}` is in GUARD_KEYS, and nothing reads it"),
    }
    if lifts && layer.only_tightens {
        problems.warn(&entry, format!("a workspace cannot lift a block, so `{name}` has no effect"));
    }
    Ok(())
}

fn treatment(entry: &TomlEntry<'_>) -> Checked<Treatment> {
    if !entry.value.is_table() {
        return Ok(match entry.choice(&["block", "confirm", "allow"])? {
            "block" => Treatment::Block,
            "confirm" => Treatment::Confirm,
            _ => Treatment::Allow,
        });
    }
    let [target] = entry.entries()?[..] else {
        return Err(entry.fault(
            format!("`{}` takes one key, `redirect`", entry.key),
            "for example: build = { redirect = \"nerdctl\" }",
        ));
    };
    target.name(&["redirect"], &mut Vec::new())?;
    Ok(Treatment::Redirect(target.text()?.trim().into()))
}

/// Recovers the restrictions from a file that has a fault, because a syntax error can hide later lines from the parser.
/// Any line that looks like a lock counts as a lock, and any line that looks like a rule keeps its command off the
/// host.
pub fn salvage(text: &str, document: &Document<'_>, layer: &mut Layer) {
    let mut offset = 0;
    for line in text.split_inclusive('\n') {
        let origin = document.origin(offset);
        offset += line.len();
        let Some((key, value)) = line.split('#').next().and_then(|line| line.split_once('=')) else { continue };
        let bare = |text: &str| text.trim().trim_matches(['"', '\'', '“', '”']).to_string();
        let (key, value) = (bare(key), bare(value).to_lowercase());
        let words: Vec<String> = key.split_whitespace().map(String::from).collect();
        if crate::common::model::report::closest(&key, &["locked"]).is_some() && value != "false" {
            layer.locked.get_or_insert(origin);
        } else if !words.is_empty() && Class::named(&key).is_none() {
            let action = match value.as_str() {
                "block" => Action::Block,
                "container" | "auto" => Action::Route(Route::Container),
                _ => continue,
            };
            layer.commands.push(CommandRule { words, action, origin });
        }
    }
}
