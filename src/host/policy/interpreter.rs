//! Finds the script on an interpreter's command line, by that interpreter's own options.

use std::ffi::{OsStr, OsString};
use std::path::Path;

/// More words than this do not fit on a `#!` line in practice.
const MAX_SHEBANG_WORDS: usize = 8;

/// Node's options that take the next word as their value. V8's options are not listed, because they take a value only
/// after `=`.
const NODE_VALUES: &str = "-r --require --import --loader --experimental-loader -C --conditions --env-file \
    --env-file-if-exists --input-type --title --inspect-port --debug-port --inspect-publish-uid --icu-data-dir \
    --openssl-config --redirect-warnings --disable-warning --disable-proto --diagnostic-dir --dns-result-order \
    --unhandled-rejections --max-http-header-size --network-family-autoselection-attempt-timeout --allow-fs-read \
    --allow-fs-write --cpu-prof-dir --cpu-prof-name --cpu-prof-interval --heap-prof-dir --heap-prof-name \
    --heap-prof-interval --heapsnapshot-signal --heapsnapshot-near-heap-limit --report-dir --report-directory \
    --report-filename --report-signal --secure-heap --secure-heap-min --security-revert --security-reverts \
    --snapshot-blob --build-snapshot-config --tls-cipher-list --tls-keylog --trace-event-categories \
    --trace-event-file-pattern --trace-require-module --use-largepages --v8-pool-size --watch-path \
    --watch-kill-signal --localstorage-file --experimental-policy --policy-integrity --experimental-default-type \
    --experimental-config-file --experimental-specifier-resolution --es-module-specifier-resolution \
    --max-old-space-size-percentage --stack-trace-limit --experimental-test-isolation --test-isolation \
    --test-concurrency --test-name-pattern --test-skip-pattern --test-reporter --test-reporter-destination \
    --test-shard --test-timeout --test-global-setup --test-rerun-failures --test-coverage-include \
    --test-coverage-exclude --test-coverage-lines --test-coverage-branches --test-coverage-functions";
/// With one of these options, Node runs no script.
const NODE_MODES: &str = "- -e --eval -p --print -pe --run --test --experimental-sea-config --prof-process";

/// Programs that run a script, each with its subcommands that do so. One runner may run another, as in `npx tsx`.
const RUNNERS: [(&str, &str); 22] = [
    ("bash", ""),
    ("bun", "run x"),
    ("bundle", "exec"),
    ("bunx", ""),
    ("deno", "run"),
    ("go", "run"),
    ("hatch", "run"),
    ("npm", "exec x"),
    ("npx", ""),
    ("pdm", "run"),
    ("perl", ""),
    ("php", ""),
    ("pipenv", "run"),
    ("pipx", "run"),
    ("pnpm", "exec dlx"),
    ("poetry", "run"),
    ("ruby", ""),
    ("sh", ""),
    ("ts-node", ""),
    ("tsx", "watch"),
    ("uv", "run"),
    ("yarn", "exec dlx"),
];
/// The runners that can take a script directly. The others need one of their subcommands first.
const NEED_NO_SUBCOMMAND: &str = "bash bun bunx deno npx perl php ruby sh ts-node tsx";
/// The runners' options that take the next word as their value. Any other option is assumed to take none.
const RUNNER_VALUES: &str = "-I -c -d -p -r --cert --conditions --config --env-file --extra --group --import --import-map \
    --lock --package --preload --project --python --require --tsconfig --with --with-editable --with-requirements";

/// The word that an interpreter or a package runner would run as its script. `None` for any other program, whose
/// first argument is only a file to work on.
pub fn script<'a>(name: &OsStr, arguments: &'a [OsString]) -> Option<&'a OsString> {
    let name = family(name)?.split('@').next()?;
    match name {
        // Node's test runner starts each file as a script.
        "node" | "nodejs" => {
            let option = |word: &str| if word == "--test" { Effect::None } else { node_option(word) };
            return arguments.get(first_operand(arguments, option)?);
        }
        "python" | "pypy" => return arguments.get(first_operand(arguments, python_option)?),
        _ => {}
    }
    let (_, subcommands) = RUNNERS.iter().find(|(runner, _)| *runner == name)?;
    let is_in = |list: &str, word: &OsStr| list.split_whitespace().any(|listed| word == listed);
    let option = |word: &str| match word {
        "-e" | "--eval" | "-m" | "--module" => Effect::NoScript,
        _ if RUNNER_VALUES.split_whitespace().any(|listed| listed == word) => Effect::TakesNextWord,
        _ => Effect::None,
    };
    let mut rest = &arguments[first_operand(arguments, option)?..];
    if is_in(subcommands, &rest[0]) {
        rest = &rest[1 + first_operand(&rest[1..], option)?..];
    } else if !is_in(NEED_NO_SUBCOMMAND, name.as_ref()) {
        return None;
    }
    if rest[0].as_encoded_bytes().contains(&b'/') { Some(&rest[0]) } else { script(&rest[0], &rest[1..]) }
}

/// The script's index among the arguments. `shebang` returns the words of a file's `#!` line.
pub fn script_index(
    name: &OsStr,
    arguments: &[OsString],
    shebang: &dyn Fn(&OsStr) -> Option<Vec<OsString>>,
) -> Option<usize> {
    match family(name)? {
        "node" | "nodejs" => first_operand(arguments, node_option),
        "python" | "pypy" => first_operand(arguments, python_option),
        _ if !is_option(arguments.first()?) => Some(0),
        // This interpreter's options are unknown. So accept only options that the kernel copied from the script's `#!`
        // line.
        _ => (1..arguments.len().min(MAX_SHEBANG_WORDS))
            .find(|&index| shebang(&arguments[index]).is_some_and(|words| words.ends_with(&arguments[..index]))),
    }
}

/// The module that `python -m` runs, followed by its arguments.
pub fn module(name: &str, arguments: &[String]) -> Option<Vec<String>> {
    if !matches!(family(name.as_ref())?, "python" | "pypy") {
        return None;
    }
    let mut words = arguments.iter().cloned();
    loop {
        let option = words.next().filter(|word| word.starts_with('-'))?;
        match python_option(&option) {
            Effect::None => {}
            Effect::TakesNextWord => drop(words.next()),
            Effect::NoScript => {
                let attached = option[option.find(['c', 'm'])?..].strip_prefix('m')?;
                return Some([attached.to_owned()].into_iter().filter(|word| !word.is_empty()).chain(words).collect());
            }
        }
    }
}

/// The interpreter's name without its directory and version, so `python3` and `/usr/bin/python3.12` both give `python`.
pub fn family(program: &OsStr) -> Option<&str> {
    Some(Path::new(program).file_name()?.to_str()?.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
}

/// How an option affects the search for the script.
enum Effect {
    None,
    TakesNextWord,
    NoScript,
}

fn is_option(word: &OsStr) -> bool {
    word.as_encoded_bytes().starts_with(b"-")
}

fn first_operand(arguments: &[OsString], effect: fn(&str) -> Effect) -> Option<usize> {
    let mut index: usize = 0;
    while is_option(arguments.get(index)?) {
        if arguments[index] == "--" {
            return if index + 1 < arguments.len() { Some(index + 1) } else { None };
        }
        index += match effect(&arguments[index].to_string_lossy()) {
            Effect::None => 1,
            Effect::TakesNextWord => 2,
            Effect::NoScript => return None,
        };
    }
    Some(index)
}

fn node_option(word: &str) -> Effect {
    let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
    let name = name.replace('_', "-");
    let is_in = |list: &str| list.split(' ').any(|listed| listed == name);
    match value {
        _ if is_in(NODE_MODES) => Effect::NoScript,
        None if is_in(NODE_VALUES) => Effect::TakesNextWord,
        _ => Effect::None,
    }
}

/// In a cluster such as `-uWignore`, the first option that takes a value takes the rest of the word, or else the next
/// word.
fn python_option(word: &str) -> Effect {
    match (word, word.find(['c', 'm', 'W', 'X']).map(|at| &word[at..])) {
        ("-", _) => Effect::NoScript,
        ("--check-hash-based-pycs" | "--jit", _) => Effect::TakesNextWord,
        _ if word.starts_with("--") => Effect::None,
        (_, Some(rest)) if rest.starts_with(['c', 'm']) => Effect::NoScript,
        (_, Some("W" | "X")) => Effect::TakesNextWord,
        _ => Effect::None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runners_script_is_found_and_a_file_to_work_on_is_not() {
        for (line, expected) in [
            ("node -r /a /b", Some("/b")),
            ("node --test --test-reporter /a /b", Some("/b")),
            ("node --test", None),
            ("python3.12 -u hook.py", Some("hook.py")),
            ("uv run /a", Some("/a")),
            ("uv -q run --script --with b/c --python 3.12 /a /b", Some("/a")),
            ("uv run python -u /a", Some("/a")),
            ("npx -y tsx@latest --tsconfig /a /b", Some("/b")),
            ("pnpm exec node /a", Some("/a")),
            ("deno run -A /a", Some("/a")),
            ("bun /a", Some("/a")),
            ("ruby -w -I /a /b", Some("/b")),
            ("uv pip install /a", None),
            ("uv run pytest /a", None),
            ("uv run -m /a", None),
            ("npx -y prettier /a", None),
            ("npm install /a", None),
            ("npm /a", None),
            ("bun test /a", None),
            ("deno fmt /a", None),
            ("ruby -e /a", None),
            ("pytest /a", None),
            ("curl /a", None),
            ("uv run", None),
            ("npx", None),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            assert_eq!(script(&words[0], &words[1..]).and_then(|word| word.to_str()), expected, "{line}");
        }
    }

    #[test]
    fn the_script_is_found_past_options_and_their_values() {
        for (line, expected) in [
            ("node tool app", Some("tool")),
            ("node -r tool app", Some("app")),
            ("node --import tool --no-warnings app tool", Some("app")),
            ("node --require=tool app", Some("app")),
            ("node --experimental_loader tool app", Some("app")),
            ("node --max-old-space-size=4096 --inspect tool", Some("tool")),
            ("node --env-file tool --title tool -C tool app", Some("app")),
            ("node -- tool", Some("tool")),
            ("node -r tool", None),
            ("node -e tool", None),
            ("node --eval=1 tool", None),
            ("node -p 1 tool", None),
            ("node --test tool", None),
            ("node --run tool", None),
            ("node - tool", None),
            ("node --", None),
            ("python3.12 -u tool app", Some("tool")),
            ("python3 -W tool app", Some("app")),
            ("python3 -uX tool app", Some("app")),
            ("python3 -Wmodule tool", Some("tool")),
            ("python3 -Xtracemalloc -I tool", Some("tool")),
            ("python --check-hash-based-pycs tool app", Some("app")),
            ("python -m pytest tool", None),
            ("python -Impytest tool", None),
            ("python -cpass tool", None),
            ("python - tool", None),
            ("ruby tool", Some("tool")),
            ("ruby -w tool", Some("tool")),
            ("ruby -r tool app", None),
            ("ruby", None),
        ] {
            let words: Vec<OsString> = line.split(' ').map(Into::into).collect();
            let shebang = |file: &OsStr| (file == "tool").then(|| vec!["/usr/bin/ruby".into(), "-w".into()]);
            let found = script_index(&words[0], &words[1..], &shebang).map(|index| &words[index + 1]);
            assert_eq!(found.and_then(|word| word.to_str()), expected, "{line}");
        }
    }
}
