//! dual's two entries in Claude Code's settings file. All else in the file is kept.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::config::text;
use crate::invocation::Invocation;
use crate::report::{Context, Failure, Hint, Result, quote};
use crate::store::{Home, files, user_home};

const EVENTS: [(&str, Option<&str>); 2] = [("PreToolUse", Some("Bash")), ("SessionStart", None)];

pub fn user_file(invocation: &Invocation) -> Result<PathBuf> {
    let directory = invocation
        .path_variable("CLAUDE_CONFIG_DIR")
        .map_or_else(|| Ok(user_home()?.join(".claude")), |directory| Ok(directory.into()));
    directory.map(|directory: PathBuf| directory.join("settings.json"))
}

pub fn is_installed(file: &Path) -> bool {
    read(file).is_ok_and(|settings| {
        EVENTS
            .iter()
            .all(|(event, _)| settings["hooks"][event].as_array().is_some_and(|groups| groups.iter().any(has_ours)))
    })
}

/// Says whether the file changed.
pub fn install(file: &Path, home: &Home) -> Result<bool> {
    // By its full path, as an agent started from an editor may not have the shims on PATH.
    let command = format!("{} hook claude", quote(&home.binary().to_string_lossy()));
    edit(file, |settings| {
        let hooks = settings.as_object_mut()?.entry("hooks").or_insert(json!({})).as_object_mut()?;
        for (event, matcher) in EVENTS {
            let groups = hooks.entry(event).or_insert(json!([])).as_array_mut()?;
            if !groups.iter().any(has_ours) {
                let hook = json!([{ "type": "command", "command": command }]);
                groups.push(
                    matcher.map_or(json!({ "hooks": hook }), |matcher| json!({ "matcher": matcher, "hooks": hook })),
                );
            }
            let listed = groups.iter_mut().filter_map(|group| group.get_mut("hooks")?.as_array_mut()).flatten();
            listed.filter(|hook| is_ours(hook)).for_each(|hook| hook["command"] = command.clone().into());
        }
        Some(())
    })
}

pub fn uninstall(file: &Path) -> Result<bool> {
    edit(file, |settings| {
        for (event, _) in EVENTS {
            let Some(groups) = settings.pointer_mut(&format!("/hooks/{event}")).and_then(Value::as_array_mut) else {
                continue;
            };
            let had_any = !groups.is_empty();
            groups.retain_mut(|group| {
                let had_ours = has_ours(group);
                group.get_mut("hooks").and_then(Value::as_array_mut).is_none_or(|hooks| {
                    hooks.retain(|hook| !is_ours(hook));
                    !had_ours || !hooks.is_empty()
                })
            });
            if had_any && groups.is_empty() {
                settings["hooks"].as_object_mut()?.shift_remove(event);
            }
        }
        Some(())
    })
}

fn has_ours(group: &Value) -> bool {
    group["hooks"].as_array().is_some_and(|hooks| hooks.iter().any(is_ours))
}

fn is_ours(hook: &Value) -> bool {
    let words = hook["command"].as_str().and_then(shlex::split).unwrap_or_default();
    matches!(&words[..], [program, hook, agent] if Path::new(program).ends_with("dual") && hook == "hook" && agent == "claude")
}

fn read(file: &Path) -> Result<Value> {
    let text = text::read_if_there(file)?.filter(|text| !text.trim().is_empty());
    serde_json::from_str(text.as_deref().unwrap_or("{}"))
        .context(format_args!("read {}", file.display()))
        .hint("mend its JSON; it was not changed")
}

fn edit(file: &Path, change: impl FnOnce(&mut Value) -> Option<()>) -> Result<bool> {
    let before = read(file)?;
    let mut after = before.clone();
    change(&mut after).ok_or_else(|| {
        Failure::new(format!("{} does not hold `hooks` as an object of lists", file.display()))
            .hint("mend it; it was not changed")
    })?;
    if after != before {
        files::rewrite(file, format!("{after:#}\n").as_bytes())?;
    }
    Ok(after != before)
}
