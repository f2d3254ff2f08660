//! Finds the root of the monorepo that a directory belongs to. The root has the lock file and the installed packages.

use std::path::{Path, PathBuf};

use wildmatch::WildMatch;

use super::languages::LANGUAGES;
use super::tree::{Tree, regex, strings};
use crate::common::model::report::Result;

/// Reads the patterns for a monorepo's members from a file. A pattern that starts with `!` excludes members.
type Members = fn(&Tree, &str) -> Vec<String>;
/// The files that can list a monorepo's members.
const LISTS: [(&str, Members); 8] = [
    ("pnpm-workspace.yaml", |tree, file| listed(tree, file, &["/packages"], None)),
    ("package.json", |tree, file| listed(tree, file, &["/workspaces", "/workspaces/packages"], None)),
    ("lerna.json", |tree, file| listed(tree, file, &["/packages"], None)),
    ("deno.json", |tree, file| listed(tree, file, &["/workspace", "/workspace/members"], None)),
    ("deno.jsonc", |tree, file| listed(tree, file, &["/workspace", "/workspace/members"], None)),
    ("Cargo.toml", |tree, file| listed(tree, file, &["/workspace/members"], Some("/workspace/exclude"))),
    ("pyproject.toml", |tree, file| {
        listed(tree, file, &["/tool/uv/workspace/members"], Some("/tool/uv/workspace/exclude"))
    }),
    ("go.work", go),
];
const MAX_PATTERN: usize = 256;

/// The outermost monorepo's root, and the file there that lists its members. The search stays in the repository, and
/// below HOME.
pub fn root(start: &Path, home: Option<&Path>) -> Result<Option<(PathBuf, &'static str)>> {
    let mut found: Option<(PathBuf, &str)> = None;
    let mut package = has_manifest(start).then_some(start);
    for (inner, directory) in start.ancestors().zip(start.ancestors().skip(1)) {
        if inner.join(".git").exists() || Some(directory) == home {
            break;
        }
        let tree = Tree::unlisted(directory);
        let lists_it = |(file, members): &(&str, Members)| {
            let patterns = members(&tree, file);
            match package.and_then(|package| package.strip_prefix(directory).ok()?.to_str()) {
                Some(path) => is_member(path, &patterns),
                // The start is in no package, as in the folder `packages` itself, so any list of members counts.
                None => !patterns.is_empty(),
            }
        };
        if let Some(&(file, _)) = LISTS.iter().find(|list| lists_it(list)) {
            (found, package) = (Some((directory.into(), file)), Some(directory));
        } else if package.is_none() && has_manifest(directory) {
            package = Some(directory);
        }
        tree.check()?;
    }
    Ok(found)
}

fn has_manifest(directory: &Path) -> bool {
    LANGUAGES.iter().flat_map(|language| language.manifests).any(|name| directory.join(name).exists())
}

fn is_member(path: &str, patterns: &[String]) -> bool {
    let path: Vec<&str> = path.split('/').collect();
    let fits = |pattern: &str| {
        let names = pattern.split('/').filter(|name| !["", "."].contains(name));
        // `ends` holds the length of each prefix of the path that matches the pattern so far.
        let ends = names.fold(vec![0], |ends: Vec<usize>, name| match (name, ends.first()) {
            ("**", Some(&first)) => (first..=path.len()).collect(),
            _ => {
                let fits = |&end: &usize| path.get(end).is_some_and(|next| WildMatch::new(name).matches(next));
                ends.into_iter().filter(fits).map(|end| end + 1).collect()
            }
        });
        ends.contains(&path.len())
    };
    let patterns = patterns.iter().filter(|pattern| pattern.len() <= MAX_PATTERN);
    let (excluded, included): (Vec<&String>, Vec<&String>) = patterns.partition(|pattern| pattern.starts_with('!'));
    included.iter().any(|pattern| fits(pattern)) && !excluded.iter().any(|pattern| fits(&pattern[1..]))
}

fn listed(tree: &Tree, file: &str, included: &[&str], excluded: Option<&str>) -> Vec<String> {
    let data = tree.data(file);
    let at = |pointer: &str| data.pointer(pointer).map(strings).unwrap_or_default();
    let excluded = excluded.into_iter().flat_map(at).map(|pattern| format!("!{pattern}"));
    included.iter().flat_map(|pointer| at(pointer)).chain(excluded).collect()
}

fn go(tree: &Tree, file: &str) -> Vec<String> {
    let (code, directive) = (tree.code(file), regex(r"(?m)^use\s*(\([^)]*\)|\S+)"));
    let lists = directive.captures_iter(&code).filter_map(|found| found.get(1));
    let words = lists.flat_map(|list| list.as_str().trim_matches(['(', ')']).lines());
    words.filter_map(|line| line.split_whitespace().next()).map(|word| word.trim_matches('"').into()).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_member_leads_to_the_root() {
        let pnpm = "packages:\r\n  # ours\r\n  - 'libs/**' # all\r\n  - \"!**/fixtures/**\"\r\n\
                    onlyBuiltDependencies:\r\n  - tool\r\n";
        let cargo = "[workspace]\nmembers = ['crates/*']\nexclude = ['crates/fuzz']";
        for (file, text, member, is_member) in [
            ("pnpm-workspace.yaml", pnpm, "libs/a/b/package.json", true),
            ("pnpm-workspace.yaml", pnpm, "libs/a/fixtures/c/package.json", false),
            ("pnpm-workspace.yaml", pnpm, "tool/package.json", false),
            ("pnpm-workspace.yaml", pnpm, "libs/README.md", true),
            ("pnpm-workspace.yaml", "\"packages\":\n  - a", "a/package.json", true),
            ("pnpm-workspace.yaml", "packages: [a, 'b']", "b/package.json", true),
            ("pnpm-workspace.yaml", "onlyBuiltDependencies:\n  - a", "a/package.json", false),
            ("package.json", r#"{"workspaces": {"packages": ["./app-*/"]}}"#, "app-one/package.json", true),
            ("package.json", "{}", "src/index.js", false),
            ("deno.jsonc", "// ours\n{\"workspace\": [\"./a\"]}", "a/deno.json", true),
            ("Cargo.toml", cargo, "crates/core/Cargo.toml", true),
            ("Cargo.toml", cargo, "crates/fuzz/Cargo.toml", false),
            ("pyproject.toml", "[tool.uv.workspace]\nmembers = ['libs/*']", "libs/a/pyproject.toml", true),
            ("go.work", "go 1.23\nuse (\n\t./a // ours\n\t./b\n)", "b/go.mod", true),
            ("go.work", "use ./a", "b/go.mod", false),
            ("go.work", "use ./a", "a/.git", false),
        ] {
            let top = tempfile::tempdir().unwrap();
            let member = top.path().join(member);
            let start = member.parent().unwrap();
            std::fs::create_dir_all(start).unwrap();
            std::fs::write(&member, "").unwrap();
            std::fs::write(top.path().join(file), text).unwrap();
            let found = super::root(start, top.path().parent()).unwrap();
            assert_eq!(found, is_member.then(|| (top.path().into(), file)), "{text}: {member:?}");
        }
    }
}
