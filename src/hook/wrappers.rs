//! Sees through the programs that run another: sudo, env, xargs, `sh -c` and their like.

use super::script::{Context, Found, Printed, Run, Walk};
use super::words::{LOOSE, UNKNOWN};
use crate::policy::docker::Tool;

/// A name, its flags that take a value, and the number of operands before the command.
const WRAPPERS: &[(&str, &str, usize)] = &[
    ("sudo", "-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir --chroot --close-from", 0),
    ("doas", "-u -C", 0),
    ("pkexec", "--user", 0),
    ("runuser", "-u -g -G --user --group", 0),
    ("env", "-u -C -P --unset --chdir", 0),
    ("xargs", "-a -d -E -I -J -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars", 0),
    ("parallel", "-j -n -I -a --jobs", 0),
    ("timeout", "-s -k --signal --kill-after", 1),
    ("gtimeout", "-s -k --signal --kill-after", 1),
    ("nice", "-n --adjustment", 0),
    ("ionice", "-c -n --class --classdata", 0),
    ("stdbuf", "-i -o -e", 0),
    ("time", "-f -o --format --output", 0),
    ("strace", "-e -o -s -p -E", 0),
    ("exec", "-a", 0),
    ("flock", "-w -E --timeout --wait", 1),
    ("watch", "-n --interval", 0),
    ("chroot", "", 1),
    ("taskset", "", 1),
    ("sg", "", 1),
    ("command", "", 0),
    ("builtin", "", 0),
    ("nohup", "", 0),
    ("setsid", "", 0),
    ("busybox", "", 0),
    ("unbuffer", "", 0),
    ("caffeinate", "-t -w", 0),
];
pub const SHELLS: [&str; 8] = ["sh", "bash", "dash", "ash", "zsh", "ksh", "mksh", "fish"];
/// These take a script after `-c`, wherever that stands.
const SCRIPT_TAKERS: [&str; 5] = ["su", "runuser", "flock", "script", "sg"];
const DECLARERS: [&str; 5] = ["export", "declare", "typeset", "readonly", "local"];
const ON_ANOTHER_PATH: [&str; 6] = ["sudo", "doas", "pkexec", "runuser", "su", "chroot"];

impl Walk {
    /// Records a command, and those that it runs.
    pub fn run(&mut self, argv: &[String], mut context: Context) -> Option<Printed> {
        let Some((program, arguments)) = argv.split_first() else { return Some(None) };
        let name = program.rsplit('/').next().unwrap_or(program);
        let own = Context { avoids_shims: context.avoids_shims || self.avoids_shims || name != program, input: None };
        self.found.push(Found::Run(Run {
            argv: argv.into(),
            context: own,
            remove_orphans: self.variables.get("COMPOSE_REMOVE_ORPHANS").cloned(),
        }));
        context.avoids_shims |= ON_ANOTHER_PATH.contains(&name);

        let operands = || arguments.iter().skip_while(|word| word.starts_with('-')).map(String::as_str);
        match name {
            "echo" | "printf" => {
                return Some(Some(
                    operands().collect::<Vec<&str>>().join(" ").replace("%s\\n ", "").replace("\\n", "\n"),
                ));
            }
            "cat" | "tee" => return Some(context.input),
            "make" | "gmake" | "just" | "cross-env" => arguments
                .iter()
                .filter_map(|word| word.split_once('='))
                .filter(|(variable, _)| *variable == "DUAL_ALLOW")
                .for_each(|(variable, value)| self.assign(variable, value)),
            "eval" => self.nested(&arguments.join(" "), &context)?,
            "trap" => self.nested(operands().next().unwrap_or_default(), &context)?,
            "find" => {
                let is_start = |word: &String| ["-exec", "-execdir", "-ok", "-okdir"].contains(&word.as_str());
                for clause in arguments.split(is_start).skip(1) {
                    let command = clause.split(|word| word == ";" || word == "+").next().unwrap_or_default();
                    self.deeper(|walk| walk.run(&with_placeholder(command, "{}"), context.clone()))?;
                }
            }
            "dual" => match arguments.split_first() {
                Some((verb, _)) if verb == "allow" && !operands().eq(["allow", "--help"]) => {
                    self.found.push(Found::Override)
                }
                Some((verb, rest)) if verb == "setup" && rest.iter().any(|word| word == "--uninstall") => {
                    self.found.push(Found::Override)
                }
                Some((verb, [action, names @ ..]))
                    if verb == "shim" && action == "remove" && names.iter().any(|name| Tool::named(name).is_some()) =>
                {
                    self.found.push(Found::Override)
                }
                Some((verb, command)) if verb == "run" => drop(self.wrapped("command", command, context)?),
                _ => {}
            },
            _ if DECLARERS.contains(&name) => {
                for word in operands() {
                    match word.split_once('=') {
                        Some((variable, value)) => self.assign(variable, value),
                        None if word == "DUAL_ALLOW" => self.found.push(Found::Override),
                        None => {}
                    }
                }
            }
            // It may be `$SUDO`, or `$SHELL`.
            _ if name.chars().all(|c| c == UNKNOWN || c == LOOSE) => {
                context.avoids_shims = true;
                self.shell(arguments, &Context { input: None, ..context.clone() }).unwrap_or(());
                return self.deeper(|walk| walk.run(arguments, context));
            }
            _ if SHELLS.contains(&name) => self.shell(arguments, &context)?,
            _ => {
                let is_script_flag = |word: &String| word == "--command" || has_letter(word, 'c');
                match arguments
                    .iter()
                    .skip_while(|word| !is_script_flag(word))
                    .nth(1)
                    .filter(|_| SCRIPT_TAKERS.contains(&name))
                {
                    Some(script) => self.nested(script, &context).unwrap_or(()),
                    None if name == "su" => self.shell(&[], &context)?,
                    None => {}
                }
                return self.wrapped(name, arguments, context);
            }
        }
        Some(None)
    }

    fn nested(&mut self, script: &str, context: &Context) -> Option<()> {
        let outside = self.avoids_shims;
        self.avoids_shims |= context.avoids_shims;
        self.script(script)?;
        self.avoids_shims = outside;
        Some(())
    }

    fn shell(&mut self, arguments: &[String], context: &Context) -> Option<()> {
        let mut words = arguments.iter();
        let (mut takes_script, mut reads_input) = (false, false);
        while let Some(word) = words.next() {
            if !word.starts_with(['-', '+']) {
                // Otherwise it names a file, whose commands the shims will see.
                if takes_script || !reads_input {
                    return if takes_script { self.nested(word, context) } else { Some(()) };
                }
            } else if word.ends_with(['o', 'O']) && !word.starts_with("--") || word == "--rcfile" {
                words.next();
            }
            takes_script |= has_letter(word, 'c');
            reads_input |= has_letter(word, 's');
        }
        self.nested(context.input.as_deref().unwrap_or_default(), context)
    }

    fn wrapped(&mut self, name: &str, arguments: &[String], mut context: Context) -> Option<Printed> {
        let Some(&(_, valued, mut operands)) = WRAPPERS.iter().find(|(wrapper, ..)| *wrapper == name) else {
            return Some(None);
        };
        let mut placeholder = "{}";
        let mut rest = arguments;
        while let Some((word, after)) = rest.split_first() {
            if word.starts_with('-') {
                match name {
                    "command" if has_letter(word, 'v') || has_letter(word, 'V') => return Some(None),
                    "command" => context.avoids_shims |= has_letter(word, 'p'),
                    "env" if word.starts_with("-S") || word.starts_with("--split-string") => {
                        let text =
                            word.trim_start_matches("-S").trim_start_matches("--split-string").trim_start_matches('=');
                        return self.nested(&format!("env {text} {}", after.join(" ")), &context).map(|()| None);
                    }
                    "env" => context.avoids_shims = true,
                    "xargs" if word == "-I" => placeholder = after.first().map_or(placeholder, String::as_str),
                    "xargs" => placeholder = word.strip_prefix("-I").unwrap_or(placeholder),
                    _ => {}
                }
                rest = after.get(usize::from(takes_next_word(word, valued))..).unwrap_or_default();
            } else if let Some((variable, value)) = word.split_once('=').filter(|_| matches!(name, "env" | "sudo")) {
                self.assign(variable, value);
                rest = after;
            } else if operands > 0 {
                operands -= 1;
                rest = after;
            } else {
                break;
            }
        }
        match name {
            "watch" | "sg" => self.nested(&rest.join(" "), &context).map(|()| None),
            "sudo" if rest.is_empty() => self.shell(&[], &context).map(|()| None),
            "xargs" | "parallel" => {
                let command = with_placeholder(rest, placeholder);
                let given: Vec<String> = match context.input.take().filter(|_| command == rest) {
                    Some(input) => input.split_whitespace().map(String::from).collect(),
                    None => vec![LOOSE.into()],
                };
                self.deeper(|walk| walk.run(&[command, given].concat(), context))
            }
            _ => self.deeper(|walk| walk.run(rest, context)),
        }
    }
}

fn with_placeholder(command: &[String], placeholder: &str) -> Vec<String> {
    command.iter().map(|word| word.replace(placeholder, UNKNOWN.encode_utf8(&mut [0; 4]))).collect()
}

fn has_letter(word: &str, letter: char) -> bool {
    word.starts_with('-') && !word.starts_with("--") && word.contains(letter)
}

/// In `-Eu root`, the first letter that takes a value takes the next word only if it is last.
fn takes_next_word(word: &str, valued: &str) -> bool {
    let is_valued = |flag: &str| valued.split(' ').any(|known| known == flag);
    match word.strip_prefix("--") {
        Some(_) => is_valued(word),
        None => word
            .char_indices()
            .skip(1)
            .find(|(_, letter)| is_valued(&format!("-{letter}")))
            .is_some_and(|(index, _)| index + 1 == word.len()),
    }
}
