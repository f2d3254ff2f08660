//! Shells, and the script files that the command itself wrote.

use crate::host::hook::paths::file_name;
use crate::host::hook::text::{Output, is_in};
use crate::host::hook::walk::{ARGUMENTS, Value, Walk};

pub const SHELLS: &str = "sh bash dash ash zsh ksh mksh fish csh tcsh yash";

impl Walk<'_> {
    pub(super) fn shell(&mut self, arguments: &[String]) -> Option<Output> {
        let mut words = arguments.iter();
        let mut letters = String::new();
        while let Some(word) = words.as_slice().first().filter(|word| word.starts_with(['-', '+'])) {
            words.next();
            match word.as_str() {
                "-" | "--" => break,
                "--version" | "--help" => return Some(Output::unknown()),
                "--command" => letters.push('c'),
                "--rcfile" | "--init-file" => drop(words.next()),
                _ if word.starts_with("--") => {}
                _ => {
                    let option = if word.ends_with(['o', 'O']) { words.next() } else { None };
                    letters.extend(word.strip_prefix('-'));
                    if word.starts_with('-') && option.is_some_and(|option| option == "noexec") {
                        letters.push('n');
                    }
                }
            }
        }
        match words.as_slice() {
            // With `-n` the shell only checks the syntax.
            _ if letters.contains('n') => Some(Output::empty()),
            [script, rest @ ..] if letters.contains('c') => self.new_shell(script, rest),
            [] if letters.contains('c') => Some(Output::empty()),
            [file, ..] if !letters.contains('s') => {
                let script = self.read_file(file)?;
                self.new_shell(&script, words.as_slice())
            }
            operands => {
                let script = self.take_input()?;
                self.new_shell(&script, &[&["sh".into()], operands].concat())
            }
        }
    }

    /// `argv` starts with `$0`. The shell is taken to inherit every variable and function.
    pub(super) fn new_shell(&mut self, script: &str, argv: &[String]) -> Option<Output> {
        self.subshell(|walk| {
            walk.variables.set("0", Value::scalar(argv.first().map_or("sh", String::as_str)));
            walk.variables.set(ARGUMENTS, Value::list(argv.iter().skip(1).cloned()));
            walk.script(script)
        })
    }

    /// A file with no `#!` line is run by the shell.
    pub(super) fn script_file(&mut self, path: &str, text: &str, arguments: &[String]) -> Option<Output> {
        let interpreter = text.strip_prefix("#!").map(|rest| rest.lines().next().unwrap_or_default());
        if interpreter.is_some_and(|line| !line.split_whitespace().any(|word| is_in(file_name(word), SHELLS))) {
            return Some(Output::unknown());
        }
        self.new_shell(text, &[&[path.into()], arguments].concat())
    }
}
