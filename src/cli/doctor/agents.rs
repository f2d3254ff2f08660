//! Whether the coding agents have the hook.

use super::Check;
use crate::config::Config;
use crate::hook::agents::settings;
use crate::invocation::Invocation;

pub fn checks(config: &Config, invocation: &Invocation) -> Vec<Check> {
    vec![hook(config, invocation)]
}

fn hook(config: &Config, invocation: &Invocation) -> Check {
    let user = settings::user_file(invocation).unwrap_or_default();
    let project = config.root(invocation).unwrap_or_default().join(".claude");
    match [user.clone(), project.join("settings.json"), project.join("settings.local.json")]
        .iter()
        .find(|file| settings::is_installed(file))
    {
        Some(file) => Check::ok("hook", format!("installed in {}", file.display())),
        None if user.parent().is_some_and(|directory| directory.exists()) => {
            Check::warn("hook", "Claude Code does not have it", "run `dual hook claude --install`")
        }
        None => Check::ok("hook", "not installed, and Claude Code is not set up here"),
    }
}
