//! The builtins that change the shell's own state, or run text in it.

use super::values::{GENERATED, Values, fewer, list, split};
use super::words::skip;
use super::{ARGUMENTS, Found, Walk, generated};
use crate::host::hook::text::{UNKNOWN, is_in};
use crate::host::policy::options::Options;

pub const DECLARATIONS: &str = "export declare typeset readonly local";

impl Walk<'_> {
    pub(super) fn builtin_or_program(&mut self, argv: &[String]) -> String {
        let Some((name, arguments)) = argv.split_first() else { return String::new() };
        let valued = match name.as_str() {
            "hash" => "-p",
            "printf" => "-v",
            "set" => "-o",
            _ => "",
        };
        let (options, operands) = Options::leading(arguments, valued);
        let pairs = operands.iter().map(|word| word.split_once('=').map_or((&word[..], None), |(a, b)| (a, Some(b))));
        match name.as_str() {
            "eval" => return self.script(&operands.join(" ")),
            "source" | "." if !operands.is_empty() => {
                self.record(argv);
                let text = self.read_file(&operands[0]);
                return if operands.len() > 1 {
                    self.enter(operands, |walk| walk.script(&text))
                } else {
                    self.script(&text)
                };
            }
            "command" if options.has("-v -V") => return self.locate(operands, false),
            "command" if options.has("-p") => return self.past_the_shims(|walk| walk.program(operands)),
            "command" | "builtin" => return self.deeper(|walk| walk.builtin_or_program(operands)),
            "noglob" | "nocorrect" | "-" => return self.deeper(|walk| walk.call(arguments)),
            "pwd" => {
                return self.directories().iter().map(|directory| self.branch(|_| format!("{directory}\n"))).collect();
            }
            "cd" | "chdir" | "pushd" | "popd" => self.change_directory(name, operands.first()),
            // A trap's action may run at any time from now until the shell ends.
            "trap" if operands.len() > 1 => {
                self.subshell(|walk| walk.script(&operands[0]));
                self.traps.push(operands[0].clone());
            }
            "set"
                if arguments.contains(&"--".into()) || operands.first().is_some_and(|word| !word.starts_with('+')) =>
            {
                self.variables.set(ARGUMENTS, [list(operands)]);
            }
            "shift" => {
                let values = match operands.first().map_or(Ok(1), |count| count.parse()) {
                    Ok(count) if self.open_loops == 0 => {
                        self.value(ARGUMENTS).iter().map(|all| skip(all, count)).collect()
                    }
                    _ => vec![split(GENERATED)],
                };
                self.variables.set(ARGUMENTS, values);
            }
            "read" | "mapfile" | "readarray" => {
                let names = arguments.iter().map(String::as_str).chain(["REPLY", "MAPFILE"]);
                let lines = fewer(self.read_file("-").lines().map(String::from).chain([split(GENERATED)]));
                names.for_each(|name| self.assign(name, lines.clone()));
            }
            "printf" if options.has("-v") => {
                self.assign(options.value("-v").unwrap_or_default(), vec![GENERATED.into()])
            }
            // `hash -p PATH NAME` has the effect of an alias.
            "alias" | "unalias" | "hash" => pairs.for_each(|(name, text)| {
                self.variables.set(&format!("alias {name}"), text.or(options.value("-p")).map(String::from));
            }),
            "unset" => operands.iter().for_each(|name| match name.split_once('[') {
                Some((array, _)) => self.variables.set(array, [split(GENERATED)]),
                None if options.has("-f") => self.variables.set(&format!("function {name}"), []),
                None => self.variables.set(name, []),
            }),
            _ if is_in(name, DECLARATIONS) && options.has("-p -f -F") => return generated(),
            _ if is_in(name, DECLARATIONS) => {
                let is_export = is_in(name, "export readonly");
                for (variable, text) in pairs {
                    match text {
                        // A reference to another variable is not followed.
                        _ if options.has("-n") && !is_export => self.assign(variable, vec![GENERATED.into()]),
                        Some(text) => self.assign(variable, vec![text.into()]),
                        None if variable == "DUAL_ALLOW" && !options.has("-n") && self.value(variable) != [""] => {
                            self.found.push(Found::Override);
                        }
                        None => {}
                    }
                    if !is_export && !options.has("-g") {
                        self.variables.make_local(variable);
                    }
                }
            }
            _ if is_in(name, ": true false test [ exit return break continue set shopt trap wait") => {}
            _ => return self.program(argv),
        }
        String::new()
    }

    fn change_directory(&mut self, name: &str, operand: Option<&String>) {
        let here = self.directories();
        let targets: Values = match (name, operand.map(String::as_str)) {
            ("popd", _) | ("pushd", None) => self.pushed_directories.pop().unwrap_or(vec![UNKNOWN.into()]),
            (_, None) => self.value("HOME"),
            (_, Some("-")) => self.value("OLDPWD"),
            (_, Some(path)) => self.resolve(path),
        };
        if name == "pushd" {
            self.pushed_directories.push(here.clone());
        }
        self.variables.set("OLDPWD", here);
        self.variables.set("PWD", targets);
    }
}
