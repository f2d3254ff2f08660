//! Finds, adds and removes dual's entries in a settings document, and touches nothing else in it.

use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstArray, CstInputValue, CstObject, CstObjectProp};
use jsonc_parser::json;

use super::document::{Document, is_empty, property, string};
use super::{Agent, GEMINI, Layout};
use crate::common::model::report::quote;

/// What stands before and after `PROGRAM hook gemini`. Gemini takes nearly every failure for a denial, and in its
/// sandbox's container dual is missing or cannot run. So the entry passes on a denial, and ends quietly otherwise.
const AROUND_GEMINIS: (&str, &str) =
    ("exec 3>&1; dual_said=$(", r#" 2>&1 >&3); [ $? != 2 ] || { printf '%s\n' "$dual_said" >&2; exit 2; }"#);

#[derive(Debug, PartialEq, Eq)]
pub enum State {
    Absent,
    /// dual's entries miss an event or a tool, have an older form, or run another copy of dual.
    Outdated,
    /// The file sets `disableAllHooks`.
    Disabled,
    Current,
}

/// A part of the file that is not what the agent expects there.
#[derive(Debug, thiserror::Error)]
#[error("{part} is not {expected}")]
pub struct WrongShape {
    part: String,
    pub expected: &'static str,
}

/// A hook whose command is `PROGRAM hook AGENT`, where the program is named dual.
struct HookEntry {
    program: PathBuf,
    agent: String,
    /// The command is Gemini's, and lacks `AROUND_GEMINIS`.
    has_old_form: bool,
    command: CstObjectProp,
    hook: CstObject,
    /// The item in the event's list that has the matcher. In the flat layout this is the hook itself.
    item: CstObject,
    /// In the grouped layout, the list of all hooks under that matcher.
    group: Option<CstArray>,
}

pub fn state(document: &Document, agent: &Agent, is_ours: impl Fn(&Path) -> bool) -> State {
    let Some(root) = document.root.object_value() else { return State::Absent };
    let (mut has_any, mut has_all) = (false, true);
    for (event, tools) in agent.events {
        let list = events(&root).and_then(|events| property(&events, event)?.array_value());
        let mut entries = list.map(|list| entries_for(&list, agent)).unwrap_or_default();
        has_any |= !entries.is_empty();
        entries.retain(|entry| is_ours(&entry.program) && !entry.has_old_form);
        has_all &= !entries.is_empty() && missing_tools(&entries, tools).is_empty();
    }
    let disabled = property(&root, "disableAllHooks").and_then(|flag| flag.value()?.as_boolean_lit());
    match (has_any, has_all) {
        (false, _) => State::Absent,
        (true, false) => State::Outdated,
        _ if disabled.is_some_and(|flag| flag.value()) => State::Disabled,
        _ => State::Current,
    }
}

/// Adds the agent's entries, or updates the existing ones.
pub fn add(document: &Document, agent: &Agent, binary: &str) -> Result<(), WrongShape> {
    let wrong = |part: &str, expected| WrongShape { part: part.into(), expected };
    let root = document.root.object_value_or_create().ok_or_else(|| wrong("the top level", "an object"))?;
    let or_add =
        |object: &CstObject, name: &str, value| property(object, name).unwrap_or_else(|| object.append(name, value));
    if agent.layout == Layout::Flat {
        let version = or_add(&root, "version", json!(1)).value().and_then(|value| value.as_number_lit());
        version.filter(|number| number.to_string().parse() == Ok(1.0)).ok_or_else(|| wrong("`version`", "1"))?;
    }
    let events = or_add(&root, "hooks", json!({})).object_value().ok_or_else(|| wrong("`hooks`", "an object"))?;
    let (before, after) = if agent.name == GEMINI.name { AROUND_GEMINIS } else { ("", "") };
    let command = format!("{before}{} hook {}{after}", quote(binary), agent.name);
    for (event, tools) in agent.events {
        let list = or_add(&events, event, json!([])).array_value();
        add_to_list(&list.ok_or_else(|| wrong(&format!("`hooks.{event}`"), "a list"))?, agent, tools, binary, &command);
    }
    Ok(())
}

fn add_to_list(list: &CstArray, agent: &Agent, tools: &[&str], binary: &str, command: &str) {
    let entries = entries_for(list, agent);
    for entry in entries.iter().filter(|entry| entry.program != Path::new(binary) || entry.has_old_form) {
        entry.command.set_value(command.into());
    }
    let missing = missing_tools(&entries, tools);
    if !entries.is_empty() && missing.is_empty() {
        return;
    }
    let own_matcher = entries
        .iter()
        .filter(|entry| entry.is_alone())
        .find_map(|entry| Some((property(&entry.item, "matcher")?, string(&entry.item, "matcher")?)));
    if let Some((matcher, old)) = own_matcher {
        matcher.set_value(format!("{old}|{}", missing.join("|")).into());
        return;
    }
    // dual's hook moves to a matcher of its own, because widening a shared matcher would run the user's hooks for more
    // tools.
    entries.into_iter().for_each(HookEntry::remove);
    let matcher = if tools.is_empty() { None } else { Some(("matcher".to_string(), tools.join("|").into())) };
    let fields = match agent.layout {
        Layout::Grouped => ("hooks".to_string(), json!([{ "type": "command", "command": command }])),
        Layout::Flat => ("command".to_string(), command.into()),
    };
    list.append(CstInputValue::Object(matcher.into_iter().chain([fields]).collect()));
}

/// Removes the entries whose program `is_ours` accepts, for any agent and event. Also removes any list or object that
/// this leaves empty.
pub fn remove(document: &Document, is_ours: impl Fn(&Path) -> bool) {
    let Some(root) = document.root.object_value() else { return };
    let Some(events) = events(&root) else { return };
    for event in events.properties() {
        let Some(list) = event.array_value() else { continue };
        let ours: Vec<HookEntry> = entries(&list).into_iter().filter(|entry| is_ours(&entry.program)).collect();
        if ours.is_empty() {
            continue;
        }
        ours.into_iter().for_each(HookEntry::remove);
        if is_empty(list) {
            event.remove();
        }
        // Keep an empty `hooks` in a flat file, which holds only hooks and may not be valid without the key.
        if is_empty(events.clone()) && root.get("version").is_none() {
            property(&root, "hooks").into_iter().for_each(CstObjectProp::remove);
        }
    }
}

fn events(root: &CstObject) -> Option<CstObject> {
    property(root, "hooks")?.object_value()
}

fn entries(list: &CstArray) -> Vec<HookEntry> {
    let objects = |list: &CstArray| list.elements().into_iter().filter_map(|element| element.as_object());
    let in_item = |item: CstObject| {
        let group = property(&item, "hooks").and_then(|hooks| hooks.array_value());
        let hooks: Vec<CstObject> = group.as_ref().map_or_else(|| vec![item.clone()], |group| objects(group).collect());
        hooks.into_iter().filter_map(move |hook| HookEntry::read(hook, item.clone(), group.clone()))
    };
    objects(list).flat_map(in_item).collect()
}

/// dual's entries that this agent would run.
fn entries_for(list: &CstArray, agent: &Agent) -> Vec<HookEntry> {
    let is_in_layout = |entry: &HookEntry| entry.group.is_some() == (agent.layout == Layout::Grouped);
    entries(list).into_iter().filter(|entry| entry.agent == agent.name && is_in_layout(entry)).collect()
}

fn missing_tools<'a>(entries: &[HookEntry], tools: &[&'a str]) -> Vec<&'a str> {
    tools.iter().copied().filter(|tool| !entries.iter().any(|entry| entry.matches(tool))).collect()
}

impl HookEntry {
    fn read(hook: CstObject, item: CstObject, group: Option<CstArray>) -> Option<Self> {
        // Copilot prefers `bash` to `command`.
        let field = if hook.get("bash").is_some() { "bash" } else { "command" };
        let text = string(&hook, field)?;
        let inner = text.strip_prefix(AROUND_GEMINIS.0).and_then(|rest| rest.strip_suffix(AROUND_GEMINIS.1));
        let [program, verb, agent]: [String; 3] = shlex::split(inner.unwrap_or(&text))?.try_into().ok()?;
        let (program, command) = (PathBuf::from(program), property(&hook, field)?);
        if !program.ends_with("dual") || verb != "hook" {
            return None;
        }
        Some(Self { program, has_old_form: agent == GEMINI.name && inner.is_none(), agent, command, hook, item, group })
    }

    /// Whether the entry's matcher covers the tool. A more complex regular expression counts as no match, which at
    /// worst makes dual name a tool twice.
    fn matches(&self, tool: &str) -> bool {
        let matcher = string(&self.item, "matcher").unwrap_or_default();
        matcher.is_empty() || matcher.split('|').any(|name| [tool, "*", ".*"].contains(&name))
    }

    fn is_alone(&self) -> bool {
        self.group.as_ref().is_none_or(|group| group.elements().len() == 1)
    }

    fn remove(self) {
        self.hook.remove();
        if self.group.is_some_and(is_empty) {
            self.item.remove();
        }
    }
}
