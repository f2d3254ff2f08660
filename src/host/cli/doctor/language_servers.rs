//! Checks whether the project has a language server that needs to see its editor's process.

use std::path::Path;

use super::Check;
use crate::common::model::settings::Source;
use crate::host::config::TrustedWorkspace;

const NAME: &str = "processes";
const DIRECTORIES: [&str; 3] = ["node_modules/.bin", ".venv/bin", "venv/bin"];
/// Each of these servers is given its editor's pid, and exits when it finds no such process.
const SERVERS: [&str; 16] = [
    "astro-ls",
    "basedpyright-langserver",
    "bash-language-server",
    "docker-langserver",
    "pyright-langserver",
    "svelteserver",
    "tailwindcss-language-server",
    "typescript-language-server",
    "vscode-css-language-server",
    "vscode-eslint-language-server",
    "vscode-html-language-server",
    "vscode-json-language-server",
    "vscode-markdown-language-server",
    "vtsls",
    "vue-language-server",
    "yaml-language-server",
];

pub fn check(workspace: &TrustedWorkspace) -> Option<Check> {
    let settings = &workspace.settings;
    // `processes` has no effect on a container that dual did not create.
    if matches!(settings.source, Source::Attached(_)) {
        return None;
    }
    judge(&installed(&workspace.root), settings.shares_processes)
}

fn installed(root: &Path) -> Vec<&'static str> {
    let is_there = |server: &&str| DIRECTORIES.iter().any(|bin| root.join(bin).join(server).symlink_metadata().is_ok());
    SERVERS.into_iter().filter(is_there).collect()
}

fn judge(servers: &[&str], shares_processes: bool) -> Option<Check> {
    let names = Some(servers.join(", ")).filter(|names| !names.is_empty())?;
    Some(match shares_processes {
        true => Check::ok(NAME, format!("{names} can see the editor's process")),
        false => Check::warn(
            NAME,
            format!(
                "a routed language server cannot see its editor's process, and so ends after a few seconds: {names}"
            ),
            "set `processes = \"host\"` and run `dual trust`; a routed `pkill` then reaches your processes on the host too",
        ),
    })
}
