//! The table of coding agents: where each lists its hooks, and how a hook denies a command.

pub mod codex_shell;
mod document;
mod entries;
pub mod event;
mod record;
pub mod reply;
pub mod sandbox;
pub mod settings;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use self::reply::Denial;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Result;
use crate::host::state::user_home;

pub struct Agent {
    /// The word after `dual hook`.
    pub name: &'static str,
    pub title: &'static str,
    /// The agent's own directory, relative to HOME.
    directory: &'static str,
    /// A variable that moves the agent's directory, and the directory's path relative to the variable's value.
    variable: Option<(&'static str, &'static str)>,
    /// The settings file, relative to the agent's directory.
    file: &'static str,
    /// The settings files that a project may have, relative to the project's root.
    pub project_files: &'static [&'static str],
    layout: Layout,
    /// Each event that dual's hook is registered for, with the tools that the event's matcher must name.
    events: &'static [(&'static str, &'static [&'static str])],
    pub denial: Denial,
    /// What the user must do before a new or changed hook runs.
    pub next_step: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// `{"hooks": {EVENT: [{"matcher": TOOLS, "hooks": [HOOK]}]}}`
    Grouped,
    /// `{"version": 1, "hooks": {EVENT: [HOOK]}}`, with any matcher in the hook.
    Flat,
}

pub const ALL: [&Agent; 5] = [&CLAUDE, &CODEX, &GEMINI, &CURSOR, &COPILOT];

pub const CLAUDE: Agent = Agent {
    name: "claude",
    title: "Claude Code",
    directory: ".claude",
    variable: Some(("CLAUDE_CONFIG_DIR", "")),
    file: "settings.json",
    project_files: &[".claude/settings.json", ".claude/settings.local.json"],
    layout: Layout::Grouped,
    events: &[
        ("PreToolUse", &["Bash", "Monitor", "PowerShell", "Write", "Edit", "MultiEdit", "NotebookEdit"]),
        ("SessionStart", &[]),
        ("SubagentStart", &[]),
    ],
    denial: Denial::ExitCode,
    next_step: None,
};

pub const CODEX: Agent = Agent {
    name: "codex",
    title: "Codex",
    directory: ".codex",
    variable: Some(("CODEX_HOME", "")),
    file: "hooks.json",
    project_files: &[".codex/hooks.json"],
    layout: Layout::Grouped,
    events: &[("PreToolUse", &["Bash", "apply_patch"]), ("SessionStart", &[]), ("SubagentStart", &[])],
    denial: Denial::ExitCode,
    next_step: Some("Codex skips a new or changed hook until you trust it: type `/hooks` in Codex"),
};

pub const GEMINI: Agent = Agent {
    name: "gemini",
    title: "Gemini CLI",
    directory: ".gemini",
    variable: Some(("GEMINI_CLI_HOME", ".gemini")),
    file: "settings.json",
    project_files: &[".gemini/settings.json"],
    layout: Layout::Grouped,
    events: &[("BeforeTool", &["run_shell_command", "write_file", "replace"]), ("SessionStart", &[])],
    denial: Denial::ExitCode,
    next_step: None,
};

/// dual does not set Cursor's `failClosed`, because the hook prints nothing to allow a command, and Cursor would then
/// deny it.
pub const CURSOR: Agent = Agent {
    name: "cursor",
    title: "Cursor",
    directory: ".cursor",
    variable: None,
    file: "hooks.json",
    project_files: &[".cursor/hooks.json"],
    layout: Layout::Flat,
    events: &[("beforeShellExecution", &[]), ("preToolUse", &["Write", "Delete"]), ("sessionStart", &[])],
    denial: Denial::Json { decision: "permission", reasons: &["user_message", "agent_message"] },
    next_step: None,
};

/// Copilot reads every file in `hooks/`, so dual writes a file of its own. For `PreToolUse`, Copilot
/// gives its tools the names that they have in Claude Code.
pub const COPILOT: Agent = Agent {
    name: "copilot",
    title: "Copilot CLI",
    directory: ".copilot",
    variable: Some(("COPILOT_HOME", "")),
    file: "hooks/dual.json",
    project_files: &[".github/hooks/dual.json"],
    layout: Layout::Flat,
    events: &[("PreToolUse", &["Bash", "Write", "Edit"]), ("SessionStart", &[]), ("subagentStart", &[])],
    denial: Denial::Json { decision: "permissionDecision", reasons: &["permissionDecisionReason"] },
    next_step: None,
};

impl Agent {
    pub fn user_directory(&self, invocation: &Invocation) -> Result<PathBuf> {
        let moved = self.variable.and_then(|(name, rest)| Some(invocation.path_variable(name)?.join(rest)));
        moved.map_or_else(|| Ok(user_home()?.join(self.directory)), Ok)
    }

    pub fn user_file(&self, invocation: &Invocation) -> Result<PathBuf> {
        Ok(self.user_directory(invocation)?.join(self.file))
    }

    /// The user's file when no variable moves it.
    fn default_file(&self) -> Result<PathBuf> {
        Ok(user_home()?.join(self.directory).join(self.file))
    }
}
