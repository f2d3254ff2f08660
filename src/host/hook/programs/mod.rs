//! Models what other programs do that matters to the walk: the commands that they run, and the text that they print.

mod awk;
mod filters;
mod find;
mod make;
pub mod printf;
mod sed;
mod shells;
mod wrappers;
mod xargs;

use super::budget::size;
use super::guarded;
use super::options::Options;
use super::paths::file_name;
use super::text::{Output, is_all_unknown, is_in};
use super::walk::{ComposeInputs, Found, Run, Value, Walk};
use crate::host::guard::orphans;
use crate::host::policy::docker::Tool;

const MAX_PATH_ENTRIES: usize = 32;

impl Walk<'_> {
    /// Records a program's run, and follows it.
    pub fn program(&mut self, argv: &[String]) -> Option<Output> {
        let Some((program, arguments)) = argv.split_first() else { return Some(Output::empty()) };
        self.record(argv)?;
        self.deeper(|walk| {
            if let Some(text) = walk.script_named(program)? {
                return walk.script_file(program, &text, arguments);
            }
            match file_name(program) {
                name if is_all_unknown(name) && arguments.is_empty() => Some(Output::unknown()),
                // A program with an unknown name may be a wrapper such as `$SUDO`, or a shell.
                name if is_all_unknown(name) => walk.past_the_shims(|walk| {
                    walk.reading(Default::default(), |walk| walk.tentatively(|walk| walk.shell(arguments)))?;
                    walk.program(arguments)
                }),
                name if is_in(name, shells::SHELLS) => walk.shell(arguments),
                "find" | "gfind" => walk.find(arguments),
                "fd" | "fdfind" => walk.fd(arguments),
                "perl" => walk.perl(arguments),
                "xargs" | "gxargs" => walk.xargs(arguments),
                "parallel" => walk.parallel(arguments),
                "sed" | "gsed" => walk.sed(arguments),
                "awk" | "gawk" | "mawk" | "nawk" => walk.awk(arguments),
                "make" | "gmake" | "just" => walk.make(arguments),
                name @ ("cp" | "mv" | "ln" | "install") => walk.copy(name, arguments),
                name => match walk.wrapper(name, arguments)? {
                    Some(output) => Some(output),
                    None => walk.filter(name, arguments),
                },
            }
        })
    }

    /// Runs a step whose commands are looked up on a PATH without the shims.
    pub fn past_the_shims(&mut self, step: impl FnOnce(&mut Self) -> Option<Output>) -> Option<Output> {
        self.subshell(|walk| {
            walk.variables.set("PATH", Value::scalar("/usr/bin:/bin"));
            step(walk)
        })
    }

    /// Whether a system directory may come before the shims on PATH. Adding some other directory does not count.
    pub fn avoids_shims(&self) -> bool {
        let is_system = |entry: &str| ["/usr/", "/bin", "/opt/homebrew/"].iter().any(|start| entry.starts_with(start));
        self.variables.get("PATH").iter().any(|path| {
            let mut entries = path.first().split(':').take(MAX_PATH_ENTRIES);
            entries.find(|entry| *entry == self.start.shims || is_system(entry)) != Some(&self.start.shims)
        })
    }

    fn record(&mut self, argv: &[String]) -> Option<()> {
        let run = Run {
            argv: argv.into(),
            directory: self.directory(),
            avoids_shims: self.avoids_shims() || argv[0].contains('/'),
            has_other_environment: self.avoids_shims(),
            picks_engine: self.picks_engine(),
            compose: self.compose_inputs(argv)?,
            input: if guarded::needs_input(argv) { self.take_input()? } else { String::new() },
        };
        // The checks read a tool's arguments in several ways, and resolve each of the others as a path.
        let readings = if Tool::named(&argv[0]).is_some() { 4 } else { 1 };
        self.budget.spend(readings * size(argv) + run.directory.len() * (1 + argv.len() / 8))?;
        self.found.push(Found::Run(run));
        Some(())
    }

    fn picks_engine(&self) -> bool {
        ["DOCKER_HOST", "DOCKER_CONTEXT", "CONTAINER_HOST", "CONTAINER_CONNECTION"].into_iter().any(|name| {
            let inherited = self.start.variables.iter().find(|(known, _)| *known == name).map(|(_, value)| &**value);
            self.variables.get(name).iter().any(|value| value.get("0") != inherited)
        })
    }

    /// Collects the variables and files that affect a compose line. An env file may refer to any variable, but those
    /// outside `COMPOSE_*` are needed only if the line avoids the shims, because a shim checks them itself.
    fn compose_inputs(&mut self, argv: &[String]) -> Option<ComposeInputs> {
        let has_word = |words: &str| argv.iter().any(|word| is_in(file_name(word), words));
        if !has_word("compose docker-compose") {
            return Some(ComposeInputs::default());
        }
        let wants_all = self.avoids_shims() || argv[0].contains('/');
        let (mut inputs, mut cost) = (ComposeInputs::default(), 0);
        for (name, values) in self.variables.all() {
            cost += 1;
            if wants_all || name.starts_with("COMPOSE_") {
                cost += name.len() + values.iter().map(Value::size).sum::<usize>();
                inputs
                    .variables
                    .push((name.clone(), values.iter().filter_map(|value| value.get("0")).map(Into::into).collect()));
            }
        }
        for (path, text) in self.written_files() {
            cost += path.len() + text.len();
            if text.contains("COMPOSE_") {
                inputs.files.push((path.clone(), text.clone()));
            }
        }
        let start: String = self.input.rest().chars().take(8).collect();
        inputs.answers_yes = start.split_whitespace().next().is_some_and(orphans::is_true);
        self.budget.spend(cost)?;
        Some(inputs)
    }

    /// The text of a program that the script itself has written, found by its path or on the script's PATH.
    fn script_named(&mut self, program: &str) -> Option<Option<String>> {
        if program.contains('/') {
            return self.written(program);
        }
        self.budget.spend(self.variables.get("PATH").iter().map(Value::size).sum::<usize>() / 8)?;
        if !self.has_written() {
            return Some(None);
        }
        let (path, home) = (self.latest("PATH").unwrap_or_default(), self.latest("HOME").unwrap_or_default());
        let usual = ["/usr/local/bin".into(), format!("{home}/.local/bin"), format!("{home}/bin")];
        let is_added = |entry: &&str| *entry != self.start.shims && !is_all_unknown(entry);
        let entries = path.split(':').take(MAX_PATH_ENTRIES).filter(is_added).chain(usual.iter().map(String::as_str));
        let candidates: Vec<String> = entries.map(|entry| format!("{entry}/{program}")).collect();
        for candidate in candidates {
            if let Some(text) = self.written(&candidate)? {
                return Some(Some(text));
            }
        }
        Some(None)
    }

    /// A copy of a script is that script, and a copy of a container tool runs that tool.
    fn copy(&mut self, name: &str, arguments: &[String]) -> Option<Output> {
        let options = Options::parse(arguments, if name == "install" { "-m -o -g" } else { "" });
        if let [source, target] = options.operands[..] {
            let is_tool = source.contains("bin/") && Tool::named(source).is_some();
            let runs_tool = if is_tool { Some(format!("{} \"$@\"\n", printf::quote(source))) } else { None };
            let text = if source == "/dev/stdin" { Some(self.take_input()?) } else { self.written(source)? };
            if let Some(text) = text.or(runs_tool) {
                self.write_file(target, &text, false)?;
                self.write_file(&format!("{target}/{}", file_name(source)), &text, false)?;
            }
        }
        Some(Output::empty())
    }
}
