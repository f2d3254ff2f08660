//! Follows a wrapper, such as sudo, env or `mise exec`, into the command that it runs.

use super::{Walk, generated};
use crate::host::hook::text::{LOOSE, is_in};
use crate::host::policy::docker::Tool;
use crate::host::policy::options::Options;
use crate::host::policy::wrappers::{Command, ON_ANOTHER_PATH, SCRIPT, SHELLS, Wrapped, Wrapper};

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
                let wrapper = Wrapper::named(name).filter(|wrapper| wrapper.may_run(arguments))?;
                let step = |walk: &mut Self| walk.wrapped(name, wrapper, arguments);
                if is_in(name, ON_ANOTHER_PATH) { self.past_the_shims(step) } else { self.subshell(step) }
            }
        })
    }

    fn wrapped(&mut self, name: &str, wrapper: &Wrapper, arguments: &[String]) -> String {
        let is_env = is_in(name, "env genv");
        // In `env $(xargs <.env) COMMAND`, the unknown words are variables.
        let is_variables = |words: &[String]| {
            is_env && words[0].ends_with(LOOSE) && words.get(1).is_some_and(|next| Tool::named(next).is_some())
        };
        let Some(Wrapped { options, variables, rest }) = wrapper.read(name, arguments, is_variables) else {
            return generated();
        };
        for (variable, value) in variables {
            self.assign(variable, vec![value.into()]);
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
        let valued = wrapper.valued(name);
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
