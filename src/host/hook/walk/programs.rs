//! Records each program that runs, and follows the shells and the few others whose effect the walk knows.

use super::streams::key;
use super::values::{GENERATED, MADE, OR, list, split};
use super::{ARGUMENTS, ComposeInputs, Found, Run, Unread, Walk, generated};
use crate::host::guard::orphans;
use crate::host::hook::guarded;
use crate::host::hook::paths::file_name;
use crate::host::hook::text::{UNKNOWN, is_all_unknown, is_in, regex};
use crate::host::policy::docker::Tool;
use crate::host::policy::options::Options;
use crate::host::policy::wrappers::SHELLS;

/// The most variables, besides its own, that a compose line is given. The innermost come first.
const MAX_COMPOSE_VARIABLES: usize = 64;
/// What an awk program or a sed script has if it gives text to a shell.
const AWK_RUNS_TEXT: &str = r#"\bsystem\s*\(|\|&?\s*(getline|"[\w/])"#;
const SED_RUNS_TEXT: &str = r"(^|[;{\s])s[^\w\s].*[^\w\s][gpiI]*e[gpiI]*\s*($|[;}])|(^|;)\s*[\d$]*e(\s|$)";

impl Walk<'_> {
    pub(super) fn program(&mut self, argv: &[String]) -> String {
        let Some((program, arguments)) = argv.split_first() else { return String::new() };
        self.record(argv);
        self.deeper(|walk| {
            let name = file_name(program);
            let is_written = |(path, _): &(String, String)| program.contains('/') || path.contains("bin/");
            if walk.files.get(&key(name)).is_some_and(is_written) {
                return walk.script_file(argv, false);
            }
            let has = |pattern: &str| regex(pattern).is_some_and(|it| arguments.iter().any(|word| it.is_match(word)));
            match name {
                _ if name.contains(MADE) => walk.give_up(Unread::Generated),
                // A program that the agent's environment names may be a shell, or a wrapper such as `$SUDO`.
                _ if is_all_unknown(name) => walk.past_the_shims(|walk| {
                    walk.tentatively(|walk| walk.shell(arguments));
                    walk.program(arguments) + &generated()
                }),
                _ if is_in(name, SHELLS) => walk.shell(arguments),
                "awk" | "gawk" | "mawk" | "nawk" if has(AWK_RUNS_TEXT) => walk.give_up(Unread::Generated),
                "sed" | "gsed" if has(SED_RUNS_TEXT) => walk.give_up(Unread::Generated),
                "make" | "gmake" | "just" => walk.make(arguments),
                "find" | "gfind" => walk.find(arguments),
                "xargs" | "gxargs" => walk.xargs(arguments),
                _ => walk.wrapper(name, arguments).unwrap_or_else(|| walk.output(name, arguments)),
            }
        })
    }

    /// What a program that runs no other prints.
    fn output(&mut self, name: &str, arguments: &[String]) -> String {
        let options = Options::parse(arguments, if name == "install" { "-m -o -g" } else { "" });
        match (name, &options.operands[..]) {
            ("yes", []) => "y\n".into(),
            // Shells differ in what their `echo` makes of a backslash.
            ("echo" | "print" | "yes", _) if !arguments.iter().any(|word| word.contains('\\')) => {
                let flags = arguments.iter().take_while(|word| is_in(word, "-n -e -E -r --")).count();
                arguments[flags..].join(" ") + "\n"
            }
            ("cat", []) => self.read_file("-"),
            ("cat", files) => files.iter().map(|file| self.read_file(file)).collect(),
            ("tee", files) => {
                let text = self.read_file("-");
                files.iter().for_each(|file| self.write_file(file, &text, options.has("-a --append")));
                text
            }
            // These may print a path that they are given.
            ("grep" | "head" | "tail" | "sort" | "uniq", _) => self.read_file("-") + OR + &generated(),
            ("ls" | "realpath" | "readlink", paths) => {
                paths.iter().map(|path| format!("{path}\n{OR}")).chain([generated()]).collect()
            }
            ("which" | "whence" | "type", _) => self.locate(Options::leading(arguments, "").1, options.has("-a")),
            ("dirname", [path]) if path.contains('/') => format!("{}\n", path.rsplit_once('/').unwrap_or_default().0),
            ("mktemp", _) => self.temporary_path() + "\n",
            ("dual", ["env", ..]) => String::new(),
            // A copy of a script is that script, and a copy of a container tool runs that tool.
            ("cp" | "mv" | "ln" | "install", [source, target]) => {
                if source.contains("bin/") && Tool::named(source).is_some() {
                    self.write_file(target, &format!("{UNKNOWN}/{} \"$@\"\n", file_name(source)), false);
                } else if self.files.contains_key(&key(source)) || *source == "/dev/stdin" {
                    let text = self.read_file(source);
                    self.write_file(target, &text, false);
                }
                String::new()
            }
            // An editor may put its script's text in the files that it names.
            ("sed" | "gsed" | "perl" | "awk" | "gawk", operands) => {
                let is_guarded = arguments.iter().any(|word| guarded::mentions_guarded(word));
                let targets =
                    operands.iter().flat_map(|word| word.split('>').skip(1)).filter_map(|rest| rest.split('"').nth(1));
                let edited = operands.iter().copied().filter(|_| options.has("-i --in-place"));
                for file in targets.chain(edited) {
                    if is_guarded || self.files.contains_key(&key(file)) {
                        self.write_file(file, &generated(), true);
                    }
                }
                generated()
            }
            _ => generated(),
        }
    }

    /// make gives its recipes to a shell, so a Makefile that the command itself wrote counts as generated text.
    fn make(&mut self, arguments: &[String]) -> String {
        if arguments.iter().any(|word| word.strip_prefix("DUAL_ALLOW=").is_some_and(|value| !value.is_empty())) {
            self.found.push(Found::Override);
        }
        let options = Options::parse(arguments, "-f --file --makefile --justfile");
        let given = options.values("-f --file --makefile --justfile");
        let mut files = given.into_iter().chain(["Makefile", "makefile", "GNUmakefile", "justfile", "Justfile"]);
        let runs_written = files.any(|file| is_in(file, "- /dev/stdin") || self.files.contains_key(&key(file)));
        if (runs_written || options.has("-E --eval")) && !options.has("-n --dry-run") {
            self.give_up(Unread::Generated)
        } else {
            generated()
        }
    }

    /// What `which` prints. The first `docker` on the agent's PATH is the shim.
    pub(super) fn locate(&mut self, names: &[String], lists_all: bool) -> String {
        let is_shim =
            |name: &str| !lists_all && !self.avoids_shims() && (name == "dual" || Tool::named(name).is_some());
        let path = |name: &String| match name {
            _ if name.contains('/') => format!("{name}\n"),
            _ if is_shim(name) => format!("{}/{name}\n", self.start.shims),
            _ => format!("{UNKNOWN}/{name}\n"),
        };
        names.iter().map(path).collect()
    }

    pub(super) fn shell(&mut self, arguments: &[String]) -> String {
        let mut words = arguments.iter();
        let mut letters = String::new();
        while let Some(word) = words.as_slice().first().filter(|word| word.starts_with(['-', '+'])) {
            words.next();
            match word.as_str() {
                "-" | "--" => break,
                "--version" | "--help" => return generated(),
                "--command" => letters.push('c'),
                "--rcfile" | "--init-file" => drop(words.next()),
                _ if word.starts_with("--") => {}
                _ if word.ends_with(['o', 'O']) => letters.extend(words.next().and(word.strip_prefix('-'))),
                _ => letters.extend(word.strip_prefix('-')),
            }
        }
        match words.as_slice() {
            // With `-n` the shell only checks the syntax.
            _ if letters.contains('n') => String::new(),
            [script, rest @ ..] if letters.contains('c') => self.new_shell(script, rest),
            argv @ [file, ..] if !letters.contains('s') && file != "/dev/stdin" => self.script_file(argv, true),
            operands => {
                let (script, first) = (self.read_file("-"), usize::from(!letters.contains('s')).min(operands.len()));
                self.reading("", |walk| walk.new_shell(&script, &[&["sh".into()], &operands[first..]].concat()))
            }
        }
    }

    /// `argv` starts with `$0`. The shell is taken to inherit every variable and function.
    pub(super) fn new_shell(&mut self, script: &str, argv: &[String]) -> String {
        self.subshell(|walk| {
            walk.variables.set("0", [argv.first().map_or("sh", String::as_str).into()]);
            walk.variables.set(ARGUMENTS, [list(argv.get(1..).unwrap_or_default())]);
            walk.script(script)
        })
    }

    /// Runs a file. Unless it is given to a shell, its `#!` line may name another language.
    fn script_file(&mut self, argv: &[String], is_for_shell: bool) -> String {
        let text = self.read_file(&argv[0]);
        let first_line = text.strip_prefix("#!").and_then(|rest| rest.lines().next());
        let names_shell = |line: &str| line.split_whitespace().any(|word| is_in(file_name(word), SHELLS));
        if !is_for_shell && !first_line.is_none_or(names_shell) {
            return generated();
        }
        // Inside the script its own name means another file, as in a stand-in that runs the real program.
        let own = self.files.remove_entry(&key(&argv[0]));
        let output = self.new_shell(&text, argv);
        self.files.extend(own);
        output
    }

    /// Runs a step whose commands are looked up on a PATH without the shims.
    pub(super) fn past_the_shims(&mut self, step: impl FnOnce(&mut Self) -> String) -> String {
        self.subshell(|walk| {
            walk.variables.set("PATH", ["/usr/bin:/bin".into()]);
            step(walk)
        })
    }

    /// Whether a system directory may come before the shims on PATH. Adding some other directory does not count.
    fn avoids_shims(&self) -> bool {
        let is_system = |entry: &str| ["/usr/", "/bin", "/opt/homebrew/"].iter().any(|start| entry.starts_with(start));
        let shims = self.start.shims.as_str();
        let has_shims_first =
            |path: &String| path.split(':').find(|entry| *entry == shims || is_system(entry)) == Some(shims);
        !self.variables.get("PATH").is_some_and(|paths| !paths.is_empty() && paths.iter().all(has_shims_first))
    }

    fn before_shims(&self) -> Vec<String> {
        let paths = self.variables.get("PATH").into_iter().flatten();
        let starts = paths.filter_map(|path| Some(path.split_once(&self.start.shims)?.0));
        starts.flat_map(|start| start.split_terminator(':')).take(32).map(|entry| entry.replace(MADE, "")).collect()
    }

    pub(super) fn record(&mut self, argv: &[String]) {
        let has_other_environment = self.avoids_shims();
        let avoids_shims = has_other_environment || argv[0].contains('/');
        // Where no shim will check the call, generated words before the last count as one, which may be the verb.
        let as_one = |index: usize| avoids_shims && index + 1 < argv.len() && argv[index] == split(GENERATED);
        let plain = |index: usize| if as_one(index) { UNKNOWN.into() } else { argv[index].replace(MADE, "") };
        let is_generated = argv.iter().any(|word| word.contains(MADE));
        let argv: Vec<String> = (0..argv.len()).map(plain).collect();
        let mut input = String::new();
        if guarded::needs_input(&argv) {
            input = self.read_file("-");
            if is_generated || input.contains(MADE) {
                input = self.command.replace("\\n", "\n").replace(['\'', '"'], "\n");
            }
        }
        let picks_engine =
            ["DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION"].iter().any(|name| {
                let inherited = self.start.variables.iter().filter(|(known, _)| known == name).map(|(_, value)| value);
                !self.variables.get(name).into_iter().flatten().eq(inherited)
            });
        for directory in self.directories() {
            if !self.spend(input.len() + 4 * argv.iter().map(|word| word.len() + 4).sum::<usize>()) {
                return;
            }
            let (compose, before_shims) = (self.compose_inputs(&argv, avoids_shims), self.before_shims());
            let (argv, input) = (argv.clone(), input.clone());
            let run = Run {
                argv,
                directory,
                avoids_shims,
                before_shims,
                has_other_environment,
                picks_engine,
                compose,
                input,
            };
            self.found.push(Found::Run(run));
        }
    }

    /// Collects the variables and files that affect a compose line. An env file may refer to any variable, but those
    /// outside `COMPOSE_*` are needed only if the line avoids the shims, because a shim checks them itself.
    fn compose_inputs(&mut self, argv: &[String], avoids_shims: bool) -> ComposeInputs {
        let mut inputs = ComposeInputs::default();
        if !argv.iter().any(|word| is_in(file_name(word), "compose docker-compose")) {
            return inputs;
        }
        let others = self.variables.names("").take(if avoids_shims { MAX_COMPOSE_VARIABLES } else { 0 });
        for name in others.chain(self.variables.names("COMPOSE_")) {
            let values = self.variables.get(name).into_iter().flatten().map(|value| value.replace(MADE, ""));
            inputs.variables.push((name.clone(), values.collect()));
        }
        if self.names_compose_setting {
            let listed = self.variables.get("COMPOSE_ENV_FILES").into_iter().flatten();
            let named = argv.iter().chain(listed).flat_map(|word| word.split([',', '='])).chain([".env"]);
            // Generated text may hold the setting that removes orphans.
            let with_setting = |text: &String| text.replace(MADE, &format!("\n{}=", orphans::VARIABLE));
            let written = named.filter_map(|path| self.files.get(&key(path)));
            inputs.files = written.map(|(path, text)| (path.clone(), with_setting(text))).collect();
        }
        let texts = inputs.files.iter().map(|(_, text)| text).chain(inputs.variables.iter().flat_map(|(_, all)| all));
        self.spend(texts.map(|text| 64 + text.len()).sum());
        let answer = self.input.trim_start_matches(OR).get(..8).unwrap_or(&self.input).split_whitespace().next();
        ComposeInputs { answers_yes: answer.is_some_and(orphans::is_true), ..inputs }
    }
}
