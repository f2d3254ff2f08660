//! The builtins that change the shell's own state, or run text in it.

use super::calls::{alias_key, function_key, hash_key};
use super::command::is_declaration;
use super::{ARGUMENTS, Value, Walk};
use crate::host::hook::budget::size;
use crate::host::hook::options::Options;
use crate::host::hook::paths;
use crate::host::hook::programs::printf;
use crate::host::hook::text::{LOOSE, Output, UNKNOWN, is_known, list_item};
use crate::host::policy::docker::Tool;

/// Where `pushd` keeps its directories.
const STACK: &str = "DIRSTACK";

impl Walk<'_> {
    /// Follows a builtin. The inner `None` means that the command is not one of these builtins.
    pub(super) fn builtin(&mut self, argv: &[String]) -> Option<Option<Output>> {
        let (name, arguments) = (argv[0].as_str(), &argv[1..]);
        let (options, operands) = Options::leading(arguments, if name == "hash" { "-p" } else { "" });
        match name {
            _ if is_declaration(name) => drop(self.declare(argv, Vec::new())?),
            "eval" => return self.script(&operands.join(" ")).map(Some),
            "source" | "." => return self.source(operands).map(Some),
            "command" if options.has("-v -V") => return Some(Some(self.locate(operands, false))),
            "command" if options.has("-p") => return self.past_the_shims(|walk| walk.program(operands)).map(Some),
            "command" | "builtin" => return self.deeper(|walk| walk.builtin_or_program(operands)).map(Some),
            "noglob" | "nocorrect" | "-" => return self.deeper(|walk| walk.call(arguments)).map(Some),
            "pwd" => return Some(Some(Output::line(self.directory()))),
            "printf" if arguments.first().is_some_and(|flag| flag == "-v") => {
                if let [_, variable, words @ ..] = arguments {
                    let text = printf::printf(words, self.budget)?;
                    self.assign(variable, Value::scalar(text));
                }
            }
            // A trap's action may run at any time from now until the shell ends.
            "trap" => {
                if let [action, _, ..] = operands {
                    self.subshell(|walk| walk.script(action))?;
                    self.traps.push(action.clone());
                }
            }
            "cd" | "chdir" | "pushd" | "popd" => self.change_directory(name, operands.first())?,
            "set" => self.set(arguments),
            "shift" => self.shift(operands.first().map_or(Some(1), |count| count.parse().ok()))?,
            "read" => self.read(arguments)?,
            "mapfile" | "readarray" => {
                let variable = Options::parse(arguments, "-d -n -O -s -u -C -c").operands.pop().unwrap_or("MAPFILE");
                let text = self.take_input()?;
                self.assign(variable, Value::list(text.lines().map(list_item)));
            }
            "alias" => {
                for (alias, text) in operands.iter().filter_map(|word| word.split_once('=')) {
                    self.variables.set(&alias_key(alias), Value::scalar(text));
                }
            }
            "hash" => {
                for word in operands {
                    if let Some((name, path)) =
                        options.value("-p").map(|path| (&word[..], path)).or(word.split_once('='))
                    {
                        self.variables.set(&hash_key(name), Value::scalar(path));
                    }
                }
            }
            "unalias" => operands.iter().for_each(|alias| self.variables.set_any_of(&alias_key(alias), Vec::new())),
            "unset" if options.has("-f") => {
                operands.iter().for_each(|function| self.variables.set_any_of(&function_key(function), Vec::new()));
            }
            "unset" => operands.iter().try_for_each(|variable| self.unset(variable))?,
            "return" | "break" | "continue" => self.leave(name == "return")?,
            ":" | "true" | "false" | "test" | "[" | "exit" | "shopt" | "wait" => {}
            _ => return Some(None),
        }
        Some(Some(Output::empty()))
    }

    pub fn directory(&self) -> String {
        self.latest("PWD").map_or(UNKNOWN.into(), String::from)
    }

    pub fn enter_directory(&mut self, path: &str) -> Option<()> {
        let directory = self.resolve(path)?;
        self.variables.set("PWD", Value::scalar(directory));
        Some(())
    }

    fn change_directory(&mut self, name: &str, operand: Option<&String>) -> Option<()> {
        let (here, mut stack) =
            (self.directory(), self.variables.get(STACK).last().cloned().unwrap_or_default().items());
        self.budget.spend(size(&stack))?;
        let target = match (name, operand.map(String::as_str)) {
            ("popd", _) | ("pushd", None) => stack.pop(),
            (_, None) => self.latest("HOME").map(String::from),
            (_, Some("-")) => self.latest("OLDPWD").map(String::from),
            (_, Some(path)) => Some(path.into()),
        };
        if name == "pushd" {
            stack.push(here.clone());
        }
        self.variables.set(STACK, Value::list(stack));
        self.variables.set("OLDPWD", Value::scalar(here));
        self.enter_directory(&target.unwrap_or(UNKNOWN.into()))
    }

    fn source(&mut self, operands: &[String]) -> Option<Output> {
        let Some((file, arguments)) = operands.split_first() else { return Some(Output::empty()) };
        let (text, outer) = (self.read_file(file)?, self.variables.get(ARGUMENTS).to_vec());
        if arguments.is_empty() {
            return self.script(&text);
        }
        self.variables.set(ARGUMENTS, Value::list(arguments.to_vec()));
        let output = self.script(&text);
        self.variables.set_any_of(ARGUMENTS, outer);
        output
    }

    /// What `which` prints. The first `docker` on the agent's PATH is the shim.
    pub fn locate(&self, names: &[String], lists_all: bool) -> Output {
        Output::lines(names.iter().map(|name| {
            let has_shim = name == "dual" || Tool::named(name).is_some();
            match name.contains('/') {
                true => name.clone(),
                false if has_shim && !lists_all && !self.avoids_shims() => format!("{}/{name}", self.start.shims),
                false => format!("{UNKNOWN}/{}", paths::file_name(name)),
            }
        }))
    }

    fn set(&mut self, arguments: &[String]) {
        let mut words = arguments.iter();
        while let Some(word) = words.as_slice().first().filter(|word| word.starts_with(['-', '+'])) {
            words.next();
            if word == "--" {
                return self.variables.set(ARGUMENTS, Value::list(words.cloned()));
            } else if word.ends_with('o') {
                words.next();
            }
        }
        if words.len() > 0 {
            self.variables.set(ARGUMENTS, Value::list(words.cloned()));
        }
    }

    /// `shift` never removes an unknown word, because that may stand for any number of words.
    fn shift(&mut self, count: Option<usize>) -> Option<()> {
        let values = self.variables.get(ARGUMENTS);
        self.budget.spend(values.iter().map(Value::size).sum())?;
        let shifted = |value: &Value| {
            let items = value.items();
            let loose = items.iter().position(|item| item.contains(LOOSE)).unwrap_or(usize::MAX);
            count.map_or(Value::scalar(LOOSE), |count| Value::list(items.into_iter().skip(count.min(loose))))
        };
        self.variables.set_any_of(ARGUMENTS, values.iter().map(shifted).collect());
        Some(())
    }

    fn read(&mut self, arguments: &[String]) -> Option<()> {
        let options = Options::parse(arguments, "-a -d -i -n -N -p -t -u");
        let line = match options.value("-u") {
            Some(descriptor) => self.read_file(&format!("/dev/fd/{descriptor}"))?,
            None => self.take_until(options.value("-d").map_or('\n', |end| end.chars().next().unwrap_or('\0')))?,
        };
        let separators = self.separators();
        let is_separator = |c: char| separators.contains(c);
        let is_blank = |c: char| c.is_whitespace() && is_separator(c);
        if let Some(array) = options.value("-a").or(options.operands.first().copied().filter(|_| options.has("-A"))) {
            self.assign(array, Value::list(line.split(is_separator).filter(|item| !item.is_empty()).map(list_item)));
            return Some(());
        }
        let names = if options.operands.is_empty() { vec!["REPLY"] } else { options.operands };
        let missing = if is_known(&line) { String::new() } else { UNKNOWN.into() };
        let mut rest = line.trim_matches(is_blank);
        for (index, name) in names.iter().enumerate() {
            let (field, after) =
                if index + 1 < names.len() { rest.split_once(is_separator).unwrap_or((rest, "")) } else { (rest, "") };
            self.assign(name, Value::scalar(if field.is_empty() { &missing } else { field }));
            rest = after.trim_start_matches(is_blank);
        }
        Some(())
    }
}
