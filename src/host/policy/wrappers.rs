//! Finds the command that a wrapper runs. A wrapper is a program such as sudo, env or `uv run`.

use std::ffi::{OsStr, OsString};

use super::options::{Options, is_in};
use super::{interpreter, which};

/// The package managers that put a project's programs ahead of the shims on PATH. A block holds under one of them only
/// if that has a shim itself.
pub const PACKAGE_RUNNERS: [&str; 9] = ["bun", "bundle", "bunx", "hatch", "pdm", "pipenv", "poetry", "uv", "uvx"];
/// These also run a package's program with no subcommand, or after `run`.
const RUN_BY_NAME: &str = "bun pnpm yarn";
pub const SHELLS: &str = "sh bash dash ash zsh ksh mksh fish csh tcsh yash";
/// A command may follow each of these in a script.
const KEYWORDS: &str = "! { if then elif else while until do";
/// The most wrappers that are followed, one inside the other.
const MAX_DEPTH: usize = 16;

/// The commands that a line runs through wrappers, outermost first. Each starts with its program's bare name.
pub fn commands(name: &OsStr, arguments: &[OsString]) -> impl Iterator<Item = Vec<OsString>> {
    // A shell that no wrapper has started finds the shims, which then judge its commands.
    let arguments = if is_in(&name.to_string_lossy(), SHELLS) { &[] } else { arguments };
    let argv = [name].into_iter().chain(arguments.iter().map(OsString::as_os_str));
    let outermost: Vec<Vec<String>> = vec![argv.map(|word| word.to_string_lossy().into()).collect()];
    let with_bare_name = |mut command: Vec<String>| {
        let program = command.first_mut()?;
        // A package may be named with its scope and its version.
        *program = program.rsplit('/').next()?.split(['@', '=']).next()?.into();
        Some(command)
    };
    let inner = move |outer: &Vec<Vec<String>>| {
        let commands = outer.iter().filter_map(|argv| wrapped(&argv[0], &argv[1..])).flatten();
        Some(commands.filter_map(with_bare_name).collect()).filter(|all: &Vec<Vec<String>>| !all.is_empty())
    };
    let commands = std::iter::successors(inner(&outermost), inner).take(MAX_DEPTH).flatten();
    commands.map(|command| command.into_iter().map(OsString::from).collect())
}

/// The commands that a program runs, if the program is a wrapper or a shell.
fn wrapped(name: &str, arguments: &[String]) -> Option<Vec<Vec<String>>> {
    let only = |command: &[String]| Some(vec![command.into()]);
    if let Some(module) = interpreter::module(name, arguments) {
        return only(&module);
    }
    if is_in(name, SHELLS) {
        let (options, words) = Options::leading(arguments, "-o -O");
        return words.first().filter(|_| options.has("-c")).map(|script| of_script(script));
    }
    let wrapper = Wrapper::named(name)?;
    let Some(Wrapped { options, rest, .. }) = wrapper.read(name, arguments, |_| false) else {
        let (_, words) = Options::leading(arguments, &wrapper.valued(name));
        return match words.split_first()? {
            (verb, rest) if name == "uv" && verb == "tool" => wrapped(name, rest),
            _ if !is_in(name, RUN_BY_NAME) => None,
            (verb, rest) if verb == "run" => only(Options::leading(rest, "").1),
            (verb, _) if is_in(verb, which::PACKAGE_COMMANDS) => None,
            _ => only(words),
        };
    };
    if let Some(script) = options.value(wrapper.script_flags) {
        return Some(of_script(script));
    }
    match (wrapper.command, rest) {
        _ if options.has(wrapper.idle_flags) => None,
        (Command::Script, _) => Some(of_script(&rest.join(" "))),
        (Command::Scripts, _) => Some(of_script(&rest.join("\n"))),
        (Command::AfterDashes, _) => only(arguments.splitn(2, |word| word == "--").nth(1).unwrap_or(rest)),
        // npm wants `--` between a program and its arguments.
        (Command::Words, [program, dashes, rest @ ..]) if dashes == "--" => {
            Some(vec![[program].into_iter().chain(rest).cloned().collect()])
        }
        (Command::Words, _) => only(rest),
    }
}

/// The commands of a shell's script. It is cut at each operator, even inside quotes, so it may give one too many.
fn of_script(script: &str) -> Vec<Vec<String>> {
    let command = |text: &str| {
        let unquoted = || text.replace(['"', '\''], "").split_whitespace().map(String::from).collect();
        let words = shlex::split(text).unwrap_or_else(unquoted).into_iter();
        words.skip_while(|word| word.contains('=') || is_in(word, KEYWORDS)).collect()
    };
    script.replace("\\\n", "").split([';', '&', '|', '(', ')', '`', '\n']).map(command).collect()
}

/// One wrapper's command line. Each list is one string, separated by spaces.
pub struct Wrapper {
    names: &'static str,
    /// The subcommands after which the wrapper runs a command. Empty if it needs none.
    verbs: &'static str,
    /// The flags that take a value.
    valued: &'static str,
    /// How many operands come before the command.
    operands: usize,
    /// The flags whose value is a script.
    pub script_flags: &'static str,
    /// The flags whose value is the directory to run in.
    pub directory_flags: &'static str,
    /// The flags with which the wrapper runs nothing.
    pub idle_flags: &'static str,
    pub command: Command,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Command {
    Words,
    /// The command's words are joined, and given to a shell.
    Script,
    /// The command follows `--`, if the line has one.
    AfterDashes,
    /// Each operand is a script.
    Scripts,
}

const fn wrapper(names: &'static str, valued: &'static str) -> Wrapper {
    let (verbs, script_flags, directory_flags, idle_flags) = ("", "", "", "");
    Wrapper { names, verbs, valued, operands: 0, script_flags, directory_flags, idle_flags, command: Command::Words }
}

const fn after(names: &'static str, verbs: &'static str, valued: &'static str) -> Wrapper {
    Wrapper { verbs, ..wrapper(names, valued) }
}

pub const SCRIPT: &str = "-c --command";

const WRAPPERS: &[Wrapper] = &[
    Wrapper {
        directory_flags: "-D --chdir",
        idle_flags: "-l --list -v --validate -K",
        ..wrapper("sudo sudo-rs", "-u -g -h -p -C -R -T -U -r -t --user --group --host --prompt --chroot --close-from")
    },
    Wrapper {
        directory_flags: "-D --chdir --working-directory",
        ..wrapper(
            "run0 systemd-run",
            "-u -g -p -E -M --user --group --unit --property --setenv --machine --nice --slice",
        )
    },
    wrapper("doas pkexec", "-u -C --user"),
    Wrapper { operands: 1, script_flags: SCRIPT, ..wrapper("su", "-s -g -G --shell --group") },
    Wrapper { script_flags: SCRIPT, ..wrapper("runuser", "-u -g -G -s --user --group --shell") },
    Wrapper { operands: 1, script_flags: SCRIPT, command: Command::Script, ..wrapper("sg newgrp", "") },
    Wrapper { directory_flags: "-C --chdir", ..wrapper("env genv", "-u -P -S -a --unset --split-string --argv0") },
    Wrapper { operands: 1, ..wrapper("timeout gtimeout", "-s -k --signal --kill-after") },
    Wrapper { operands: 1, script_flags: SCRIPT, ..wrapper("flock", "-w -E --timeout --wait") },
    Wrapper { operands: 1, script_flags: SCRIPT, ..wrapper("script", "-t -T -I -O") },
    Wrapper { operands: 1, ..wrapper("chroot taskset chrt gosu su-exec setarch faketime repeat", "") },
    Wrapper { command: Command::Script, ..wrapper("watch parallel", "-n -j -P --interval --jobs") },
    Wrapper { command: Command::Scripts, ..wrapper("hyperfine concurrently", "-w -r -n -c --warmup --runs --names") },
    wrapper("nice ionice", "-c -n --adjustment --class --classdata"),
    wrapper("stdbuf gstdbuf", "-i -o -e"),
    wrapper("time gtime", "-f -o --format --output"),
    wrapper("strace ltrace", "-e -o -s -p -E"),
    wrapper("exec", "-a"),
    wrapper("arch", "-arch -d -e"),
    wrapper("caffeinate", "-t -w"),
    wrapper("nsenter unshare setpriv", "-t -S -G --target --reuid --regid --groups"),
    wrapper("screen", "-S -t -c"),
    wrapper("sshpass", "-p -f"),
    wrapper("nohup setsid busybox unbuffer chronic cross-env fakeroot eatmydata systemd-inhibit xvfb-run entr", ""),
    wrapper("proxychains proxychains4 rlwrap winpty lima flatpak-spawn host-spawn distrobox-host-exec", ""),
    Wrapper { script_flags: "-c --call", ..wrapper("npx bunx", "-p --package") },
    Wrapper { script_flags: "--run --command", command: Command::AfterDashes, ..wrapper("nix-shell", "") },
    Wrapper { command: Command::AfterDashes, ..wrapper("dotenv env-cmd", "-e -f -v") },
    Wrapper { operands: 1, ..after("direnv", "exec", "") },
    Wrapper { operands: 1, ..after("limactl", "shell", "--workdir --shell") },
    Wrapper {
        script_flags: SCRIPT,
        directory_flags: "-C --cd",
        command: Command::AfterDashes,
        ..after("mise rtx", "exec x", "")
    },
    Wrapper { script_flags: "-c --call", ..after("npm", "exec x", "-p") },
    Wrapper { script_flags: "-c --shell-mode", ..after("pnpm yarn bun", "exec x dlx", "-p --package --filter") },
    wrapper("uvx corepack", ""),
    Wrapper {
        command: Command::AfterDashes,
        ..after("op doppler infisical dotenvx aws-vault chamber flox fnm devenv", "run exec activate shell", "")
    },
    after("asdf rbenv pyenv nodenv bundle", "exec", ""),
    after(
        "uv pipx poetry pipenv pdm hatch pixi conda mamba micromamba devbox volta",
        "run",
        "-n -p -e --name --prefix --with --python --project --env-file --extra --group --spec",
    ),
    Wrapper { script_flags: SCRIPT, ..after("dual", "run host shell", "") },
    after("rdctl", "shell", ""),
    Wrapper { command: Command::Script, ..after("tmux", "new new-session new-window split-window", "-s -n -t -c -e") },
];

/// These wrappers look the command up on a PATH of their own.
pub const ON_ANOTHER_PATH: &str = "sudo sudo-rs run0 systemd-run doas pkexec runuser su chroot nsenter lima limactl rdctl \
    direnv mise rtx asdf nix-shell devbox devenv flox flatpak-spawn host-spawn distrobox-host-exec";

/// A wrapper's arguments, divided into its own and the command's.
pub struct Wrapped<'a> {
    pub options: Options<'a>,
    /// The `NAME=value` words before the command.
    pub variables: Vec<(&'a str, &'a str)>,
    pub rest: &'a [String],
}

impl Wrapper {
    pub fn named(name: &str) -> Option<&'static Self> {
        WRAPPERS.iter().find(|wrapper| is_in(name, wrapper.names))
    }

    /// Whether any word is a subcommand after which the wrapper runs a command, or it needs none.
    pub fn may_run(&self, arguments: &[String]) -> bool {
        self.verbs.is_empty() || arguments.iter().any(|word| is_in(word, self.verbs))
    }

    /// Every flag that takes a value.
    pub fn valued(&self, name: &str) -> String {
        let valued = [self.valued, self.script_flags, self.directory_flags, &which::valued_flags(name)].join(" ");
        // `--user` is a switch for systemd-run, and takes a user's name for run0.
        if name == "systemd-run" { valued.replace("--user", "") } else { valued }
    }

    /// `None` for a subcommand that runs nothing. `skips` says whether the first of some words is still the wrapper's.
    pub fn read<'a>(
        &self,
        name: &str,
        arguments: &'a [String],
        skips: impl Fn(&[String]) -> bool,
    ) -> Option<Wrapped<'a>> {
        let (valued, mut operands, mut needs_verb) = (self.valued(name), self.operands, !self.verbs.is_empty());
        let (mut options, mut variables, mut rest) = (Options::default(), Vec::new(), arguments);
        loop {
            let (leading, words) = Options::leading(rest, &valued);
            options.flags.extend(leading.flags);
            rest = words;
            let Some((word, after)) = words.split_first() else { break };
            match word.split_once('=') {
                _ if needs_verb && !is_in(word, self.verbs) => return None,
                _ if needs_verb => needs_verb = false,
                _ if word == "-" => options.flags.push(("-i".into(), "")),
                _ if operands > 0 => operands -= 1,
                // For uv, such a word is a package with its version.
                Some(_) if is_in(name, "uv uvx") => break,
                Some((variable, value)) if !variable.contains([' ', '/']) => variables.push((variable, value)),
                _ if skips(words) => {}
                _ => break,
            }
            rest = after;
        }
        Some(Wrapped { options, variables, rest })
    }
}
