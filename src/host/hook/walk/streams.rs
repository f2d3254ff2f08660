//! Standard input, redirections, and the files that the script itself writes. No file is opened.

use std::rc::Rc;

use brush_parser::ast::{self, IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect};

use super::{Found, Walk};
use crate::host::hook::paths;
use crate::host::hook::text::{Output, UNKNOWN, is_in};

/// A command's standard input, and how much of it has been read.
#[derive(Debug, Clone)]
pub struct Input {
    text: Rc<str>,
    position: usize,
}

impl Input {
    pub fn rest(&self) -> &str {
        &self.text[self.position..]
    }
}

impl Default for Input {
    fn default() -> Self {
        UNKNOWN.to_string().into()
    }
}

impl From<String> for Input {
    fn from(text: String) -> Self {
        Self { text: text.into(), position: 0 }
    }
}

/// A command's redirections, expanded.
#[derive(Default)]
pub struct Redirects<'a> {
    input: Option<String>,
    writes: Vec<Write>,
    /// Each `>(...)`, with the path that it reads.
    readers: Vec<(String, &'a ast::SubshellCommand)>,
}

struct Write {
    descriptor: i32,
    path: String,
    appends: bool,
}

impl Walk<'_> {
    pub fn reading<T>(&mut self, input: Input, step: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let outer = std::mem::replace(&mut self.input, input);
        let outcome = step(self);
        self.input = outer;
        outcome
    }

    pub fn take_input(&mut self) -> Option<String> {
        self.budget.spend(self.input.rest().len())?;
        let text = self.input.rest().into();
        self.input.position = self.input.text.len();
        Some(text)
    }

    /// Reads up to a delimiter. Anything past the end of the input is unknown, because unknown text may be any number
    /// of lines.
    pub(super) fn take_until(&mut self, end: char) -> Option<String> {
        let rest = self.input.rest();
        let (line, after) = rest.split_once(end).unwrap_or((rest, ""));
        self.budget.spend(line.len())?;
        let line = if rest.is_empty() { UNKNOWN.into() } else { line.into() };
        self.input.position = self.input.text.len() - after.len();
        Some(line)
    }

    pub fn resolve(&mut self, path: &str) -> Option<String> {
        let directory = self.directory();
        self.budget.spend(directory.len() + path.len())?;
        Some(paths::resolve(&directory, path))
    }

    pub fn written_files(&self) -> impl Iterator<Item = (&String, &String)> {
        self.files.iter()
    }

    pub fn has_written(&self) -> bool {
        !self.files.is_empty()
    }

    /// The text that the script wrote to a file. The inner `None` means that the script has not written that file.
    pub fn written(&mut self, path: &str) -> Option<Option<String>> {
        let path = self.resolve(path)?;
        let text = self.files.get(&path);
        self.budget.spend(text.map_or(0, String::len))?;
        Some(text.cloned())
    }

    pub fn read_file(&mut self, path: &str) -> Option<String> {
        if is_in(path, "- /dev/stdin /dev/fd/0 /proc/self/fd/0") {
            return self.take_input();
        }
        Some(self.written(path)?.unwrap_or_else(|| format!("{UNKNOWN}\n")))
    }

    /// Records a write. Inside a branch the file also keeps its earlier text, because the branch may not be taken.
    pub fn write_file(&mut self, path: &str, text: &str, appends: bool) -> Option<()> {
        let path = self.resolve(path)?;
        self.budget.spend(text.len())?;
        if let Some((host, port)) = path.strip_prefix("/dev/tcp/").and_then(|address| address.split_once('/')) {
            let argv = ["nc", host, port].map(String::from);
            return self.reading(text.to_string().into(), |walk| walk.program(&argv)).map(drop);
        }
        if path != "/dev/null" {
            let file = self.files.entry(path).or_default();
            if !appends && self.open_branches == 0 {
                file.clear();
            }
            file.push_str(text);
        }
        Some(())
    }

    /// A new, unique path, like one that `mktemp` makes.
    pub fn make_path(&mut self, directory: &str) -> String {
        self.made_paths += 1;
        format!("{directory}/{UNKNOWN}{}", self.made_paths)
    }

    pub(super) fn expand_redirect<'a>(&mut self, redirect: &'a IoRedirect, all: &mut Redirects<'a>) -> Option<()> {
        let (descriptor, text) = match redirect {
            IoRedirect::HereDocument(descriptor, here) if here.requires_expansion => {
                (descriptor, self.document(&here.doc.value)?)
            }
            IoRedirect::HereDocument(descriptor, here) => (descriptor, here.doc.value.clone()),
            IoRedirect::HereString(descriptor, word) => (descriptor, self.joined(&word.value)? + "\n"),
            IoRedirect::OutputAndError(word, appends) => {
                all.writes.push(Write { descriptor: 1, path: self.joined(&word.value)?, appends: *appends });
                return Some(());
            }
            IoRedirect::File(descriptor, kind, target) => {
                let path = match target {
                    Target::Filename(word) => self.joined(&word.value)?,
                    Target::ProcessSubstitution(kind, subshell) => self.process_substitution(kind, subshell, all)?,
                    Target::Fd(number) => format!("/dev/fd/{number}"),
                    Target::Duplicate(word) => match self.joined(&word.value)? {
                        number if number == "-" || number.parse::<u32>().is_ok() => format!("/dev/fd/{number}"),
                        path => path,
                    },
                };
                if !matches!(kind, Kind::Read | Kind::DuplicateInput) {
                    let usual = i32::from(!matches!(kind, Kind::ReadAndWrite));
                    let appends = !matches!(kind, Kind::Write | Kind::Clobber);
                    all.writes.push(Write { descriptor: descriptor.unwrap_or(usual), path, appends });
                    return Some(());
                }
                (descriptor, self.read_file(&path)?)
            }
        };
        self.budget.spend(text.len())?;
        match descriptor {
            None | Some(0) => all.input = Some(text),
            Some(number) => self.write_file(&format!("/dev/fd/{number}"), &text, false)?,
        }
        Some(())
    }

    /// Returns the path that stands for the process substitution.
    pub(super) fn process_substitution<'a>(
        &mut self,
        kind: &ast::ProcessSubstitutionKind,
        subshell: &'a ast::SubshellCommand,
        all: &mut Redirects<'a>,
    ) -> Option<String> {
        let path = self.make_path("/dev/fd");
        match kind {
            ast::ProcessSubstitutionKind::Write => all.readers.push((path.clone(), subshell)),
            ast::ProcessSubstitutionKind::Read => {
                let output = self.deeper(|walk| walk.subshell(|walk| walk.lists([&subshell.list])))?;
                self.write_file(&path, &output.into_text(), false)?;
            }
        }
        Some(path)
    }

    pub(super) fn redirected(
        &mut self,
        mut redirects: Redirects<'_>,
        step: impl FnOnce(&mut Self) -> Option<Output>,
    ) -> Option<Output> {
        for write in &mut redirects.writes {
            // A descriptor that `exec` opened stands for its file.
            let opened = self.latest(&descriptor_key(&write.path)).map(String::from);
            write.path = opened.map_or_else(|| self.resolve(&write.path), Some)?;
            self.found.push(Found::Write(write.path.clone()));
        }
        let mut output = match redirects.input {
            Some(text) => self.reading(text.into(), step)?,
            None => step(self)?,
        };
        let is_elsewhere = |write: &&Write| write.descriptor == 1 && !is_in(&write.path, "/dev/stdout /dev/fd/1");
        if let Some(write) = redirects.writes.iter().rfind(is_elsewhere) {
            let text = std::mem::replace(&mut output, Output::empty()).into_text();
            self.write_file(&write.path, &text, write.appends)?;
        }
        for (path, reader) in redirects.readers {
            let input = self.read_file(&path)?.into();
            output.append(
                self.deeper(|walk| walk.reading(input, |walk| walk.subshell(|walk| walk.lists([&reader.list]))))?,
            );
        }
        Some(output)
    }

    /// `exec` with no command.
    pub(super) fn redirect_shell(&mut self, mut redirects: Redirects<'_>) -> Option<Output> {
        if let Some(text) = redirects.input.take() {
            self.input = text.into();
        }
        for write in redirects.writes.iter().filter(|write| write.descriptor > 2) {
            let path = self.resolve(&write.path)?;
            self.variables.set(&descriptor_key(&format!("/dev/fd/{}", write.descriptor)), super::Value::scalar(path));
        }
        self.redirected(redirects, |_| Some(Output::empty()))
    }
}

fn descriptor_key(path: &str) -> String {
    format!("descriptor {path}")
}
