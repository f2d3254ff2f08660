//! Finds the host processes that a language server may take for its editor.
//!
//! A language server is given its editor's pid, and ends once a probe with signal 0 no longer finds that process. A
//! container that has the host's pids, as is usual on Linux, ignores what is found here. In any other container the
//! supervisor can answer the probe, but only under a seccomp filter, which disables `sudo` and costs some time. So only
//! a command that looks like a language server gets the filter.

use std::ffi::OsString;
use std::iter::successors;

use crate::common::sys::processes;

/// The protocol's `initialize` request can name the pid too. That pid is one of the shim's ancestors.
const MAX_ANCESTORS: usize = 16;
const MAX_NAMED: usize = 4;
const FLAGS: [&str; 3] = ["--stdio", "--node-ipc", "--lsp"];
const SUBCOMMANDS: [&str; 3] = ["lsp", "lsp-proxy", "lsp-stdio"];
const NAMES: [&str; 7] =
    ["language-server", "language_server", "languageserver", "langserver", "-lsp", "_lsp", "pylsp"];

/// The live processes that this command may ask about.
pub fn of(argv: &[OsString]) -> Vec<i32> {
    let words: Vec<&str> = argv.iter().map(|word| word.to_str().unwrap_or_default()).collect();
    let Some(mut pids) = named_by_a_server(&words) else { return Vec::new() };
    let parent = |&pid: &i32| processes::parent(pid);
    pids.extend(successors(parent(&(std::process::id() as i32)), parent).take(MAX_ANCESTORS));
    pids.retain(|&pid| pid > 1 && processes::exists(pid));
    pids.sort_unstable();
    pids.dedup();
    pids
}

/// The pids on a language server's command line. `None` for a command that is not a language server.
fn named_by_a_server(words: &[&str]) -> Option<Vec<i32>> {
    let first = &words[..words.len().min(3)];
    if first.iter().any(|word| ["sudo", "doas", "su", "install", "i", "add"].contains(word)) {
        return None;
    }
    let pid = |(index, word): (usize, &&str)| {
        let flag = word.strip_prefix('-')?;
        let (flag, value) = flag.split_once('=').or_else(|| Some((flag, *words.get(index + 1)?)))?;
        let (pid, flag) = (value.parse::<i32>().ok()?, flag.to_ascii_lowercase().replace(['-', '_'], ""));
        (flag.ends_with("pid") || flag.ends_with("processid")).then_some(pid)
    };
    let named: Vec<i32> = words.iter().enumerate().filter_map(pid).take(MAX_NAMED).collect();
    if !named.is_empty() || words.iter().any(|word| FLAGS.contains(word)) {
        return Some(named);
    }
    let is_name = |word: &&str| !word.contains(['\n', ';']) && NAMES.iter().any(|name| word.contains(name));
    let has_a_servers_name = words.iter().any(|word| SUBCOMMANDS.contains(word)) || first.iter().any(is_name);
    (has_a_servers_name && !runs_a_script(words)).then_some(named)
}

/// Whether a task runner is asked for one of the project's scripts. Such a script can have any name, so a word like
/// `lsp` says nothing there.
fn runs_a_script(words: &[&str]) -> bool {
    let [program, arguments @ ..] = words else { return false };
    let has = |verbs: &[&str]| arguments.iter().any(|word| verbs.contains(word));
    match program.rsplit('/').next().unwrap_or(program) {
        "make" | "just" | "turbo" => true,
        "npm" => !has(&["exec", "x"]),
        "deno" => has(&["task"]),
        // These also run a package's program by its name, which then has the server's subcommand after it.
        "pnpm" | "yarn" | "bun" => {
            let names_a_program = matches!(arguments, [name, subcommand, ..]
                if *name != "run" && !name.starts_with('-') && SUBCOMMANDS.contains(subcommand));
            !names_a_program && !has(&["exec", "dlx", "x"])
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_language_server_is_known_by_its_command_line() {
        for (line, expected) in [
            ("node server.js --node-ipc --clientProcessId=41", Some(&[41][..])),
            ("node server.js --hostPID 41 --parent-pid=42", Some(&[41, 42])),
            ("npx typescript-language-server --stdio", Some(&[])),
            ("node node_modules/.bin/vue-language-server", Some(&[])),
            ("python -m pylsp", Some(&[])),
            ("deno lsp", Some(&[])),
            ("npx biome lsp-proxy", Some(&[])),
            ("pnpm biome lsp-proxy", Some(&[])),
            ("npm exec vue-language-server", Some(&[])),
            ("npm run lsp -- --stdio", Some(&[])),
            ("npm run lsp", None),
            ("/usr/bin/npm -s run lsp", None),
            ("npm run build-lsp", None),
            ("pnpm run lsp", None),
            ("pnpm --filter lsp build", None),
            ("yarn lsp", None),
            ("deno task lsp", None),
            ("make lsp", None),
            ("node server.js --port 3000 --pid-file=1", None),
            ("npm install yaml-language-server", None),
            ("sudo tail --pid=41", None),
        ] {
            assert_eq!(super::named_by_a_server(&line.split(' ').collect::<Vec<_>>()).as_deref(), expected, "{line}");
        }
    }
}
