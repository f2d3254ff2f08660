//! Writes a plan as the text of `.dual.toml`, and as an explanation for the user.

use toml::Value;

use super::plan::{Choice, Plan};
use crate::common::model::report::printable;

pub fn file(plan: &Plan) -> String {
    let line = |choice: &Choice| match &choice.value {
        Value::Table(table) => format!("\n[{}]\n{table}", choice.key),
        value => {
            let comment = comment(choice).map(|comment| format!("  # {comment}")).unwrap_or_default();
            format!("{} = {value}{comment}\n", choice.key)
        }
    };
    plan.choices.iter().map(line).collect()
}

/// Each setting, with its reason on the next line.
pub fn explanation(plan: &Plan) -> String {
    let lines = |choice: &Choice| {
        format!("  {} = {}\n      {}\n", choice.key, printable(&choice.value.to_string()), printable(&choice.reason))
    };
    plan.choices.iter().map(lines).collect()
}

/// The comment for someone who reads the file later. A choice's reason is not used, because many reasons are true only
/// on this machine.
fn comment(choice: &Choice) -> Option<&'static str> {
    Some(match choice.key {
        "home" => "a dev container's commands expect a HOME of their own",
        "host_ports" if choice.value.is_str() => {
            "commands can connect to servers on this machine, such as a database on localhost"
        }
        "host_ports" => "the ports of this machine's own servers that commands can connect to",
        "docker" => "commands can use docker, and each worktree has its own containers",
        "data" => "a new worktree starts with a copy of the main checkout's .env files and volumes",
        "services" => "`dual up` starts these compose services, and waits for them",
        "shared" => "the containers of several worktrees may write to these at once",
        "anonymous_volumes" => "the container has its own copy of these folders, separate from the host's",
        _ => return None,
    })
}
