//! Makes each shell that Codex starts read dual's script for agents' shells, after the user's start-up files.
//!
//! Codex's config.toml can set variables for those shells. dual sets `BASH_ENV` and `ZDOTDIR` there, and not PATH, which
//! would no longer follow the user's start-up files. Rewriting each command from the hook would keep it from matching
//! the user's `prefix_rule`s.

use std::path::{Path, PathBuf};

use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table, Value};

use super::record::InstallRecord;
use super::{CODEX, document};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result};
use crate::host::state::{Home, files, text};

const PATH_TO_SET: [&str; 2] = ["shell_environment_policy", "set"];
const HEADER: &str = "[shell_environment_policy.set] # added by dual";
/// With this before its name, a variable holds the value that the user had, which the script puts back.
const USERS: &str = "DUAL_USERS_";

/// Returns the file if it changed. A variable that the user has set there stays as it is, and any of dual's is set anew.
pub fn install(home: &Home, invocation: &Invocation) -> Result<Option<PathBuf>> {
    let file = config_file(invocation)?;
    let before = document::read(&file)?;
    let text = before.as_deref().unwrap_or_default();
    let (mut after, mut entries) = (without_duals(text, &file, |_| true)?, Vec::new());
    let kept = policy(&after, &file)?;
    for (name, value) in variables(home).into_iter().filter(|(name, _)| value_in(&kept, name).is_none()) {
        let users = invocation.text_variable(name).filter(|users| *users != value);
        let users = users.map(|users| (format!("{USERS}{name}"), users));
        for (name, value) in users.into_iter().chain([(name.into(), &*value)]) {
            after = with_variable(&after, &name, value).unwrap_or(after);
            entries.push(format!("`{name} = {}`", Value::from(value)));
        }
    }
    if policy(text, &file)? == policy(&after, &file)? {
        return Ok(None);
    }
    InstallRecord::save(home, &file, before.as_deref(), &after)?;
    let by_hand = format!("add {} under `[{}]` yourself", entries.join(", "), PATH_TO_SET.join("."));
    files::rewrite(&file, after.as_bytes()).map(|()| Some(file)).map_err(|error| Failure::from(error).hint(by_hand))
}

/// Fails, with the fix as its hint, unless Codex's shells read dual's script.
pub fn check(home: &Home, invocation: &Invocation) -> Result<()> {
    let file = config_file(invocation)?;
    let policy = policy(&document::read(&file)?.unwrap_or_default(), &file)?;
    let list = policy.get("include_only").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str);
    let filters = policy.get("filters").and_then(Value::as_table).into_iter().flatten();
    let kept: Vec<&str> = list.chain(filters.filter(|it| it.1.as_str() == Some("include")).map(|it| &**it.0)).collect();
    for (name, value) in variables(home) {
        let fix = match value_in(&policy, name) {
            None => "run `dual hook codex --install`".into(),
            Some(set) if set != value => {
                format!("export {name} from your shell and not from that file, then run `dual hook codex --install`")
            }
            _ if kept.is_empty() || kept.iter().any(|kept| [name, "*"].contains(kept)) => continue,
            _ => {
                "add BASH_ENV, ZDOTDIR and DUAL_* to the variables that its `shell_environment_policy` includes".into()
            }
        };
        let message =
            format!("Codex's shell may miss the shims, because {} does not give it dual's {name}", file.display());
        return Err(Failure::new(message).hint(fix));
    }
    Ok(())
}

/// The text without the variables of this installation, and of any that is gone.
pub fn without_variables(text: &str, file: &Path, home: &Home) -> Result<String> {
    let goes = |value: &str| variables(home).iter().any(|own| own.1 == value) || !Path::new(value).exists();
    let mut text = without_duals(text, file, goes)?;
    if entries_of(&text, &PATH_TO_SET).is_some_and(|(_, entries)| entries.is_empty()) {
        text = ["\r\n", "\n"].iter().fold(text, |text, end| text.replace(&format!("{end}{HEADER}{end}"), ""));
    }
    Ok(text)
}

/// Removes each variable that an installation of dual has set, if `goes` accepts its value.
fn without_duals(text: &str, file: &Path, goes: impl Fn(&str) -> bool) -> Result<String> {
    let (policy, mut text) = (policy(text, file)?, text.to_string());
    for (name, ending) in variables(&Home { root: "/".into() }) {
        if value_in(&policy, name).is_some_and(|value| value.ends_with(&ending) && goes(value)) {
            for name in [format!("{USERS}{name}"), name.to_string()] {
                text = without_variable(&text, &name).unwrap_or(text);
            }
        }
    }
    Ok(text)
}

fn config_file(invocation: &Invocation) -> Result<PathBuf> {
    Ok(CODEX.user_directory(invocation)?.join("config.toml"))
}

fn variables(home: &Home) -> [(&'static str, String); 2] {
    [("BASH_ENV", home.bash_env()), ("ZDOTDIR", home.agent_shell().to_string_lossy().into())]
}

fn policy(text: &str, file: &Path) -> Result<Value> {
    let mut all: Table = text.parse().map_err(|error: toml::de::Error| {
        let line = text::line_at(text.as_bytes(), error.span().unwrap_or_default().start);
        Failure::new(format!("cannot read {}:{line}: {}", file.display(), error.message()))
            .hint(text::syntax_hint(text, line, "TOML"))
    })?;
    Ok(all.remove(PATH_TO_SET[0]).unwrap_or(Table::new().into()))
}

fn value_in<'a>(policy: &'a Value, name: &str) -> Option<&'a str> {
    policy.get("set")?.get(name)?.as_str()
}

/// Where the table at that path is written, and its entries.
fn entries_of<'a>(text: &'a str, path: &[&str]) -> Option<(std::ops::Range<usize>, DeTable<'a>)> {
    let root = DeTable::parse(text).ok()?;
    path.iter().try_fold((0..0, root.into_inner()), |(_, table), name| {
        let value: &Spanned<DeValue> = table.get(*name)?;
        Some((value.span(), value.get_ref().as_table()?.clone()))
    })
}

/// Only inserts text. TOML can write a table in three ways, so this takes the first place that gives a valid file.
fn with_variable(text: &str, name: &str, value: &str) -> Option<String> {
    let end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let entry =
        |depth: usize| format!("{} = {}", [&PATH_TO_SET[depth..], &[name]].concat().join("."), Value::from(value));
    let mut places = vec![(text.len(), format!("{end}{HEADER}{end}{}{end}", entry(2)))];
    for depth in [2, 1] {
        let Some((span, entries)) = entries_of(text, &PATH_TO_SET[..depth]) else { continue };
        let line_end = text[span.end..].find(['\r', '\n']).map_or(text.len(), |length| span.end + length);
        places.push((span.start + 1, entry(depth) + if entries.is_empty() { "" } else { "," }));
        places.push((line_end, format!("{end}{}", entry(depth))));
    }
    places.push((text.len() - text.trim_start_matches('\u{feff}').len(), entry(0) + end));
    let mut edited = places.into_iter().filter_map(|(at, new)| Some([text.get(..at)?, &new, &text[at..]].concat()));
    edited.find(|edited| policy(edited, Path::new("")).is_ok_and(|policy| value_in(&policy, name) == Some(value)))
}

/// Removes the entry's line, or in an inline table the entry and one comma.
fn without_variable(text: &str, name: &str) -> Option<String> {
    let (_, entries) = entries_of(text, &PATH_TO_SET)?;
    let (key, value) = entries.get_key_value(name)?;
    let (before, after) = (&text[..key.span().start], &text[value.span().end..]);
    let before = before.trim_end_matches(|c| !"\n{,\u{feff}".contains(c));
    Some(match (before.strip_suffix(','), after.trim_start().strip_prefix(',')) {
        (_, Some(rest)) => [before, rest].concat(),
        (Some(kept), _) => [kept, after].concat(),
        _ if before.ends_with('{') => [before, after].concat(),
        _ => match after.split_once('\n') {
            Some((_, rest)) => [before, rest].concat(),
            None => before.trim_end_matches(['\r', '\n']).into(),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_go_in_and_out_of_every_form_of_table() {
        let home = Home { root: "/home/it's $a/.dual".into() };
        for before in [
            "",
            "\u{feff}a.b = 1 # one\r\nc = 2\r\na.d = 3",
            "[shell_environment_policy] # mine\ninherit = 'core'\n\n[other]\n",
            "[shell_environment_policy]\nset.A = 'a'\n",
            "[shell_environment_policy]\nset = { A = 'a' }\n",
            "[shell_environment_policy]\nset = {}\n",
            "[shell_environment_policy.set]\r\nA = 'a'\r\n",
            "[shell_environment_policy.set]",
            "\u{feff}shell_environment_policy.set.A = 'a'\n[other]\n",
            "shell_environment_policy.set = { A = 'a' }\n",
            "shell_environment_policy = { inherit = 'all' }\n",
        ] {
            let add = |text: String, (name, value): &(&str, String)| with_variable(&text, name, value).expect(before);
            let after = variables(&home).iter().fold(before.into(), add);
            assert_eq!(without_variables(&after, Path::new(""), &home).unwrap(), before, "{after}");
        }
    }
}
