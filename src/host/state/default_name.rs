//! The name that a workspace gets if it asks for none. It is its directory's, unless that says nothing about a worktree.

use std::path::{Component, Path};

use super::dns::{label, name_of_directory};
use super::git::{self, Repository};

/// Words that tools put in the names of all their worktrees and branches.
const FILLERS: [&str; 4] = ["agent", "worktree", "wt", "tmp"];

pub fn default_name(root: &Path) -> String {
    let linked = Repository::around(root).filter(|it| it.own != it.common && root.is_dir());
    let Some(worktree) = linked else { return name_of_directory(root) };
    // A bare repository may have no main checkout, and then a worktree `app` beside `app.git` counts as one.
    let main = git::main_checkout(&worktree).unwrap_or_else(|| worktree.common.with_extension(""));
    if main == worktree.top {
        return name_of_directory(root);
    }
    name_in_worktree(root, &worktree.top, &name_of_directory(&main), &worktree.branch().unwrap_or_default())
}

/// `top` is the worktree's directory, and `main` the name of the main checkout's. With a detached HEAD, `branch` is empty.
fn name_in_worktree(root: &Path, top: &Path, main: &str, branch: &str) -> String {
    let as_label = |part: Component<'_>| label(&part.as_os_str().to_string_lossy());
    let mut upwards = top.components().rev().map(as_label);
    let (directory, parent, branch) =
        (upwards.next().unwrap_or_default(), upwards.next().unwrap_or_default(), label(branch));
    // Tools keep the worktrees whose names they make up in `.TOOL/worktrees`.
    let tool = top.ancestors().filter(|it| it.ends_with("worktrees")).filter_map(|it| it.parent()?.file_name());
    let tool = tool.filter_map(|name| name.to_str()?.strip_prefix('.')).next();

    let common: Vec<&str> = main.split('-').chain(FILLERS).chain(tool).chain([""]).collect();
    let says_nothing =
        tool.is_some() || directory.split('-').all(|word| common.contains(&word) || is_id(word, &directory));
    let says_more = branch.split('-').any(|word| !common.contains(&word) && !directory.split('-').any(|it| it == word));
    let name = if says_nothing && says_more {
        branch
    } else if directory == main || tool.is_some() && is_id(&parent, &parent) {
        label(&format!("{directory}-{parent}"))
    } else {
        name_of_directory(top)
    };
    // A subdirectory has the same name in every checkout.
    if root == top { name } else { label(&format!("{:.30}-{name}", name_of_directory(root))) }
}

/// Whether a word of the name is a number or a part of a hash, and not a word such as `e2e` or `feed`.
fn is_id(word: &str, name: &str) -> bool {
    let digits = word.bytes().filter(u8::is_ascii_digit).count();
    let is_long = word.len() >= 7 || name.len() >= 32;
    word.bytes().all(|byte| byte.is_ascii_hexdigit())
        && (digits == word.len() || digits > 0 && word.len() >= 4 || is_long)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worktree_is_named_by_what_says_most() {
        let long = format!("fix/{}", "x".repeat(70));
        // `//` separates the worktree from a workspace in a subdirectory.
        for (root, branch, name) in [
            ("/code/fix", "feature/login", "fix"),
            ("/code/app-fix", "login", "app-fix"),
            ("/code/e2e", "login", "e2e"),
            ("/code/feed-2", "login", "feed-2"),
            ("/code/app/.worktrees/fix", "login", "fix"),
            ("/code/fix/app", "feature/Fix_Login", "feature-fix-login"),
            ("/code/fix/app", "app", "app-fix"),
            ("/code/app-2", "login", "login"),
            ("/code/app-2", "app-2", "app-2"),
            ("/code/1234", "pr/1234", "pr-1234"),
            ("/code/1234", "", "1234"),
            ("/code/wt-9f3c1ab", "login", "login"),
            ("/code/0f8fad5b-d9cb-469f-abcd-70867728950e", "login", "login"),
            ("/code/修正", "login", "login"),
            ("/code/修正", "修正", "workspace"),
            ("/me/.codex/worktrees/9b2d/app", "", "app-9b2d"),
            ("/me/.codex/worktrees/beef/app", "修正", "app-beef"),
            ("/me/.codex/worktrees/9b2d/fix", "", "fix-9b2d"),
            ("/me/.codex/worktrees/9b2d/app", "codex/login", "codex-login"),
            ("/me/.codex/worktrees/9b2d/app", &long, &long.replace('/', "-")[..63]),
            ("/me/.cursor/worktrees/app/xyz", "login", "login"),
            ("/me/.cursor/worktrees/app/xyz", "", "xyz"),
            ("/app/.claude/worktrees/agent-a1b2c3", "worktree-agent-a1b2c3", "agent-a1b2c3"),
            ("/app/.claude/worktrees/calm-red-fox", "claude/calm-red-fox", "calm-red-fox"),
            ("/app/.claude/worktrees/calm-red-fox", "login", "login"),
            ("/app/.claude/worktrees/fix", "worktree-fix", "fix"),
            ("/code/fix//packages/web", "login", "web-fix"),
            ("/me/.codex/worktrees/9b2d/app//web", "login", "web-login"),
            ("/me/.codex/worktrees/9b2d/app//web", "", "web-app-9b2d"),
        ] {
            let top = root.split("//").next().unwrap();
            assert_eq!(name_in_worktree(root.as_ref(), top.as_ref(), "app", branch), name, "{root} on {branch}");
        }
    }
}
