//! Finds the command that a wrapper runs. A wrapper is a program such as sudo, env or `mise exec`.

use super::programs::SHELLS;
use super::{Walk, generated};
use crate::host::hook::options::Options;
use crate::host::hook::text::{LOOSE, is_in};
use crate::host::policy::docker::Tool;

/// One wrapper's command line. Each list is one string, separated by spaces.
struct Wrapper {
    names: &'static str,
    /// The subcommands after which the wrapper runs a command. Empty if it needs none.
    verbs: &'static str,
    /// The flags that take a value.
    valued: &'static str,
    /// How many operands come before the command.
    operands: usize,
    /// The flags whose value is a script.
    script_flags: &'static str,
    /// The flags whose value is the directory to run in.
    directory_flags: &'static str,
    /// The flags with which the wrapper runs nothing.
    idle_flags: &'static str,
    command: Command,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Command {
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

const SCRIPT: &str = "-c --command";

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
    Wrapper { script_flags: "-c --call", ..after("npm pnpm yarn", "exec x", "-w -p --workspace --package --filter") },
    Wrapper {
        command: Command::AfterDashes,
        ..after("op doppler infisical dotenvx aws-vault chamber flox fnm devenv", "run exec activate shell", "")
    },
    after("asdf rbenv pyenv nodenv bundle", "exec", ""),
    after(
        "uv poetry pipenv pdm hatch pixi conda mamba micromamba devbox volta",
        "run",
        "-n -p -e --name --prefix --with --python --project --env-file --extra --group",
    ),
    Wrapper { script_flags: SCRIPT, ..after("dual", "run host shell", "") },
    after("rdctl", "shell", ""),
    Wrapper { command: Command::Script, ..after("tmux", "new new-session new-window split-window", "-s -n -t -c -e") },
];

/// These wrappers look the command up on a PATH of their own.
const ON_ANOTHER_PATH: &str = "sudo sudo-rs run0 systemd-run doas pkexec runuser su chroot nsenter lima limactl rdctl \
    direnv mise rtx asdf nix-shell devbox devenv flox flatpak-spawn host-spawn distrobox-host-exec";
/// With no command, these wrappers start a shell, which reads their input.
const START_A_SHELL: &str = "sudo sudo-rs run0 doas pkexec su runuser sg newgrp chroot nsenter unshare parallel";

impl Walk<'_> {
    /// Follows a wrapper. `None` if the program is not one.
    pub(super) fn wrapper(&mut self, name: &str, arguments: &[String]) -> Option<String> {
        let after = |flags: &str| arguments.splitn(2, |word| is_in(word, flags)).nth(1).unwrap_or_default();
        Some(match name {
            "nix" => self.past_the_shims(|walk| walk.program(after(SCRIPT))) + &generated(),
            "fd" | "fdfind" => self.program(after("-x -X --exec --exec-batch")) + &generated(),
            "at" | "batch" => self.past_the_shims(|walk| walk.shell(&[])),
            "git" if arguments.starts_with(&["submodule".into(), "foreach".into()]) => {
                self.new_shell(&Options::leading(&arguments[2..], "").1.join(" "), &[])
            }
            "ssh" => self.ssh(arguments)?,
            _ => {
                let wrapper = WRAPPERS.iter().find(|wrapper| is_in(name, wrapper.names))?;
                if !wrapper.verbs.is_empty() && !arguments.iter().any(|word| is_in(word, wrapper.verbs)) {
                    return None;
                }
                let step = |walk: &mut Self| walk.wrapped(name, wrapper, arguments);
                if is_in(name, ON_ANOTHER_PATH) { self.past_the_shims(step) } else { self.subshell(step) }
            }
        })
    }

    fn wrapped(&mut self, name: &str, wrapper: &Wrapper, arguments: &[String]) -> String {
        // `--user` is a switch for systemd-run, and takes a user's name for run0.
        let valued = [wrapper.valued, wrapper.script_flags, wrapper.directory_flags].join(" ");
        let valued = if name == "systemd-run" { valued.replace("--user", "") } else { valued };
        let (mut rest, mut operands, mut needs_verb) = (arguments, wrapper.operands, !wrapper.verbs.is_empty());
        let (mut options, is_env) = (Options::default(), is_in(name, "env genv"));
        loop {
            let (leading, words) = Options::leading(rest, &valued);
            options.flags.extend(leading.flags);
            rest = words;
            let Some((word, after)) = words.split_first() else { break };
            match word.split_once('=') {
                _ if needs_verb && !is_in(word, wrapper.verbs) => return generated(),
                _ if needs_verb => needs_verb = false,
                _ if word == "-" => options.flags.push(("-i".into(), "")),
                _ if operands > 0 => operands -= 1,
                Some((variable, value)) if !variable.contains([' ', '/']) => self.assign(variable, vec![value.into()]),
                // In `env $(xargs <.env) COMMAND`, the unknown words are variables.
                _ if is_env
                    && word.ends_with(LOOSE)
                    && after.first().is_some_and(|next| Tool::named(next).is_some()) => {}
                _ => break,
            }
            rest = after;
        }
        if options.has(wrapper.idle_flags) {
            return generated();
        }
        if let Some(directory) = options.value(wrapper.directory_flags) {
            self.enter_directory(directory);
        }
        if is_env && options.flags.iter().any(|(flag, _)| !is_in(flag, wrapper.directory_flags)) {
            self.variables.set("PATH", []);
        }
        if is_env && let Some(text) = options.value("-S --split-string") {
            return self.new_shell(&format!("env {text} \"$@\""), &[&[name.into()], rest].concat());
        }
        // These wrappers accept their flags anywhere before `--`.
        let anywhere = is_in(name, "su runuser nix-shell mise rtx") && !rest.first().is_some_and(|w| is_in(w, SHELLS));
        let own = if anywhere { arguments.split(|word| word == "--").next().unwrap_or_default() } else { &[] };
        let script = options.value(wrapper.script_flags).or(Options::parse(own, &valued).value(wrapper.script_flags));
        let output = script.map(|script| self.new_shell(script, &[])).unwrap_or_default();
        output
            + &match wrapper.command {
                _ if rest.is_empty() && is_in(name, START_A_SHELL) && script.is_none() => self.shell(&[]),
                _ if is_in(name, "sudo sudo-rs") && options.has("-s -i") && rest.len() == 1 => {
                    self.new_shell(&rest[0], &[])
                }
                Command::Script if !options.has("-x --exec") => self.new_shell(&rest.join(" "), &[]),
                Command::Scripts => {
                    rest.iter().for_each(|script| self.tentatively(|walk| walk.new_shell(script, &[])));
                    generated()
                }
                Command::AfterDashes => self.program(arguments.splitn(2, |word| word == "--").nth(1).unwrap_or(rest)),
                // These are also the shell's keywords, which may run a function.
                _ if is_in(name, "time repeat") => self.call(rest),
                _ if rest.is_empty() && script.is_none() => generated(),
                _ => self.program(rest),
            }
    }

    /// Follows `ssh` only to this machine, because the guard does not protect another machine's engine.
    fn ssh(&mut self, arguments: &[String]) -> Option<String> {
        let (options, rest) = Options::leading(arguments, "-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w");
        let (host, command) = rest.split_first()?;
        if options.has("-p -J") || !is_in(host.rsplit('@').next()?, "localhost 127.0.0.1 ::1") {
            return None;
        }
        Some(self.past_the_shims(|walk| {
            if command.is_empty() { walk.shell(&[]) } else { walk.new_shell(&command.join(" "), &[]) }
        }))
    }
}
