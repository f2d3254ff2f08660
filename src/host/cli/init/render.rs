//! A plan as the text of `.dual.toml`, and as it is explained to the user.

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

/// Each choice, and below it the reason.
pub fn explanation(plan: &Plan) -> String {
    let lines = |choice: &Choice| {
        format!("  {} = {}\n      {}\n", choice.key, printable(&choice.value.to_string()), printable(&choice.reason))
    };
    plan.choices.iter().map(lines).collect()
}

/// For a later reader of the file. The reasons are not kept there, as many hold only on this machine.
fn comment(choice: &Choice) -> Option<&'static str> {
    Some(match choice.key {
        "home" => "a dev container's commands expect a HOME of their own",
        "host_ports" if choice.value.is_str() => "the host's servers, such as a database, are on localhost inside too",
        "host_ports" => "the host's ports that are on localhost inside too; \"auto\" would stop sudo",
        "docker" => "docker works inside, and each worktree has its own containers",
        "shared" => "the containers of several worktrees may write to these at once",
        "anonymous_volumes" => "the container has its own, apart from the host's",
        _ => return None,
    })
}
