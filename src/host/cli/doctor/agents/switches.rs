//! Finds why an agent would skip a hook that is installed.

use std::path::Path;

use serde_json::{Value, json};

use super::layers::{CLAUDE_MANAGED, Layers, is_plain_json, read};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result};
use crate::host::agents::Agent;
use crate::host::state::sha256;

/// The agent, the JSON pointers of a setting's spellings, the value that turns hooks off, and the directory whose files
/// may set it.
const SWITCHES: [(&str, &[&str], bool, &str); 6] = [
    ("claude", &["/disableAllHooks"], true, "/"),
    ("claude", &["/allowManagedHooksOnly"], true, CLAUDE_MANAGED),
    ("codex", &["/features/hooks", "/features/codex_hooks"], false, "/"),
    ("codex", &["/allow_managed_hooks_only"], true, "/etc/codex"),
    ("gemini", &["/hooksConfig/enabled"], false, "/"),
    ("copilot", &["/disableAllHooks"], true, "/"),
];

/// One of dual's hooks in a settings file.
pub struct Registration<'a> {
    pub event: &'a str,
    matcher: Option<&'a str>,
    pub hook: &'a Value,
    /// The index of its matcher in the event's list, and its own index under that matcher.
    position: (usize, usize),
}

pub fn registrations<'a>(agent: &Agent, settings: &'a Value) -> Vec<Registration<'a>> {
    let mut found = Vec::new();
    for (event, list) in settings["hooks"].as_object().into_iter().flatten() {
        for (group, item) in list.as_array().into_iter().flatten().enumerate() {
            let hooks = item["hooks"].as_array().map_or(std::slice::from_ref(item), Vec::as_slice).iter().enumerate();
            let matcher = item["matcher"].as_str();
            found.extend(hooks.map(|(index, hook)| Registration { event, matcher, hook, position: (group, index) }));
        }
    }
    found
        .retain(|entry| entry.command().contains("dual") && entry.command().contains(&format!(" hook {}", agent.name)));
    found
}

impl Registration<'_> {
    pub fn command(&self) -> &str {
        self.hook["bash"].as_str().or(self.hook["command"].as_str()).unwrap_or_default()
    }
}

/// Fails with the reason why the agent would not run all of `entries`, which are dual's in `file`.
pub fn check(
    agent: &Agent,
    file: &Path,
    entries: &[Registration],
    layers: &Layers,
    invocation: &Invocation,
) -> Result<()> {
    let off = |why: String, fix: &str| Err(Failure::new(why).hint(fix));
    let own = agent.user_directory(invocation)?;
    if ["claude", "codex", "copilot"].contains(&agent.name) && !is_plain_json(agent, file) {
        return off("that file is not plain JSON".into(), "remove its comments, trailing commas and byte order mark");
    }
    for (_, pointers, off_value, directory) in SWITCHES.iter().filter(|switch| switch.0 == agent.name) {
        let mut values = pointers.iter().flat_map(|pointer| layers.all(pointer).map(move |found| (pointer, found)));
        if let Some((pointer, (file, value))) = values.find(|(_, (file, _))| file.starts_with(directory))
            && value == off_value
        {
            let key = pointer[1..].replace('/', ".");
            return off(format!("{} sets `{key}` to {value}", file.display()), &format!("remove `{key}` there"));
        }
    }
    // In a project that it does not trust, Gemini skips all hooks, and the others skip only the project's.
    if layers.trusts_project == Some(false) && (agent.name == "gemini" || !file.starts_with(&own)) {
        return off("this project is not trusted there".into(), &format!("trust the project in {}", agent.title));
    }
    for Registration { event, hook, .. } in entries {
        if hook["async"] == true || hook["type"] != "command" && !["cursor", "copilot"].contains(&agent.name) {
            let why = format!("the {event} entry is not a command that the agent waits for");
            return off(why, "give it `\"type\": \"command\"`, and no `async`");
        }
        let name = hook.get("name").unwrap_or(&hook["command"]);
        if let Some((file, _)) = layers.items("/hooksConfig/disabled").find(|(_, listed)| *listed == name) {
            return off(format!("{} lists it in `hooksConfig.disabled`", file.display()), "take it out of that list");
        }
    }
    if agent.name != "codex" {
        return Ok(());
    }
    let settings = read(file)?;
    let mut keys = settings.as_object().into_iter().flat_map(|settings| settings.keys());
    if let Some(key) = keys.find(|key| !["hooks", "description"].contains(&key.as_str())) {
        return off(format!("Codex rejects a file with the key `{key}`"), "remove that key");
    }
    // Codex runs an entry only if the user's config.toml has its hash, under its file, its event and its position. It
    // resolves the links in CODEX_HOME, and no others.
    let real_home = invocation.path_variable("CODEX_HOME").and_then(|home| home.canonicalize().ok());
    let file = real_home.zip(file.strip_prefix(&own).ok()).map_or(file.into(), |(home, rest)| home.join(rest));
    let config = own.join("config.toml");
    let states = &read(&config)?["hooks"]["state"];
    for entry @ Registration { event, position: (group, index), .. } in entries {
        let state = &states[format!("{}:{}:{group}:{index}", file.display(), snake_case(event))];
        let why = match state["trusted_hash"].as_str() {
            _ if state["enabled"] == false => "turns off",
            None => "records no trust in",
            Some(hash) if hash != codex_hash(entry) => "trusts only an earlier version of",
            Some(_) => continue,
        };
        let fix = "type `/hooks` in Codex, and trust and enable each of dual's entries";
        return off(format!("{} {why} the {event} entry", config.display()), fix);
    }
    Ok(())
}

/// Codex hashes an entry as compact JSON, with its defaults filled in and its keys sorted.
fn codex_hash(Registration { event, matcher, hook, .. }: &Registration) -> String {
    let timeout = hook["timeout"].as_u64().unwrap_or(600).max(1);
    let mut handler = json!({ "type": "command", "command": hook["command"], "async": false, "timeout": timeout });
    for key in ["statusMessage", "additionalContextLimit"].into_iter().filter(|key| !hook[key].is_null()) {
        handler[key] = hook[key].clone();
    }
    let mut entry = json!({ "event_name": snake_case(event), "hooks": [handler] });
    if let Some(matcher) = matcher {
        entry["matcher"] = (*matcher).into();
    }
    entry.sort_all_objects();
    format!("sha256:{}", sha256(entry.to_string()))
}

fn snake_case(name: &str) -> String {
    let parts = name.chars().map(|c| if c.is_uppercase() { format!("_{}", c.to_lowercase()) } else { c.into() });
    parts.collect::<String>().trim_start_matches('_').into()
}
