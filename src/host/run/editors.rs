//! A language server is given its editor's pid, and ends once a probe with signal 0 no longer finds it.
//!
//! The session can answer for the host's processes, but only under a seccomp filter, which costs `sudo` and some
//! time. So it does for a command that looks like a language server.

use std::ffi::OsString;
use std::iter::successors;

use crate::common::sys::processes;

/// The protocol's `initialize` request names the pid too, which is then one of the shim's ancestors.
const MAX_ANCESTORS: usize = 16;
const MAX_NAMED: usize = 4;
const FLAGS: [&str; 6] = ["--stdio", "--node-ipc", "--lsp", "lsp", "lsp-proxy", "lsp-stdio"];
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

/// `None` for a command that is no language server.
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
    let is_name = |word: &&str| !word.contains(['\n', ';']) && NAMES.iter().any(|name| word.contains(name));
    (!named.is_empty() || words.iter().any(|word| FLAGS.contains(word)) || first.iter().any(is_name)).then_some(named)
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
            ("node server.js --port 3000 --pid-file=1", None),
            ("npm install yaml-language-server", None),
            ("sudo tail --pid=41", None),
        ] {
            assert_eq!(super::named_by_a_server(&line.split(' ').collect::<Vec<_>>()).as_deref(), expected, "{line}");
        }
    }
}
