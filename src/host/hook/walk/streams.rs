//! Standard input, redirections, and the files that the command itself writes. No file is opened.

use brush_parser::ast::{self, IoFileRedirectKind as Kind, IoFileRedirectTarget as Target, IoRedirect};

use super::values::{MADE, OR, Values};
use super::{Found, Walk, generated};
use crate::host::hook::paths::{self, file_name};
use crate::host::hook::syntax::words::Quoting;
use crate::host::hook::text::{LOOSE, UNKNOWN, is_in};

impl Walk<'_> {
    pub(super) fn redirected<'a>(
        &mut self,
        redirects: impl Iterator<Item = &'a IoRedirect>,
        step: impl FnOnce(&mut Self) -> String,
    ) -> String {
        let outer = self.input.clone();
        // The files that get the output, and whether it is appended.
        let mut sinks: Option<(Values, bool)> = None;
        for redirect in redirects {
            let (descriptor, texts) = match redirect {
                IoRedirect::HereDocument(number, here) if here.requires_expansion => {
                    (number, self.text(&here.doc.value, Quoting::Document))
                }
                IoRedirect::HereDocument(number, here) => (number, vec![here.doc.value.clone()]),
                IoRedirect::HereString(number, word) => (number, self.joined(&word.value)),
                IoRedirect::OutputAndError(word, appends) => {
                    let paths = self.joined(&word.value);
                    sinks = Some((self.open_to_write(paths), *appends));
                    continue;
                }
                IoRedirect::File(number, kind, target) => {
                    let paths = match target {
                        Target::ProcessSubstitution(kind, subshell) => vec![self.process_substitution(kind, subshell)],
                        Target::Fd(number) => vec![format!("/dev/fd/{number}")],
                        Target::Duplicate(word) if word.value == "-" || word.value.parse::<u32>().is_ok() => {
                            vec![format!("/dev/fd/{}", word.value)]
                        }
                        Target::Filename(word) | Target::Duplicate(word) => self.joined(&word.value),
                    };
                    if !matches!(kind, Kind::Read | Kind::DuplicateInput) {
                        let paths = self.open_to_write(paths);
                        if number.unwrap_or(1) == 1 && paths != ["/dev/stdout"] {
                            sinks = Some((paths, !matches!(kind, Kind::Write | Kind::Clobber)));
                        }
                        continue;
                    }
                    (number, paths.iter().map(|path| self.read_file(path)).collect())
                }
            };
            self.spend(texts.iter().map(String::len).sum());
            if descriptor.unwrap_or(0) == 0 {
                self.input = texts.join("\n").into();
            }
        }
        let output = step(self);
        self.input = outer;
        let Some((paths, appends)) = sinks else { return output };
        paths.iter().for_each(|path| self.write_file(path, &output, appends));
        String::new()
    }

    fn open_to_write(&mut self, paths: Values) -> Values {
        for path in &paths {
            if let Some((host, port)) = path.strip_prefix("/dev/tcp/").and_then(|address| address.split_once('/')) {
                self.reading(&generated(), |walk| walk.program(&["nc", host, port].map(String::from)));
            }
            let resolved = self.resolve(path);
            self.found.extend(resolved.into_iter().map(Found::Write));
        }
        paths
    }

    /// Returns the path that stands for `<(...)` or `>(...)`.
    pub(super) fn process_substitution(
        &mut self,
        kind: &ast::ProcessSubstitutionKind,
        inner: &ast::SubshellCommand,
    ) -> String {
        let run = |walk: &mut Self| walk.deeper(|walk| walk.subshell(|walk| walk.lists([&inner.list])));
        let output = match kind {
            ast::ProcessSubstitutionKind::Read => run(self),
            ast::ProcessSubstitutionKind::Write => self.reading(&generated(), run),
        };
        let path = self.temporary_path();
        self.write_file(&path, &output, false);
        path
    }

    /// A path that no other has, like one that `mktemp` makes.
    pub(super) fn temporary_path(&self) -> String {
        format!("/tmp/{UNKNOWN}{}", self.steps)
    }

    pub(super) fn reading(&mut self, input: &str, step: impl FnOnce(&mut Self) -> String) -> String {
        let outer = std::mem::replace(&mut self.input, input.into());
        let output = step(self);
        self.input = outer;
        output
    }

    pub(super) fn directories(&mut self) -> Values {
        self.value("PWD").iter().map(|directory| directory.replace(MADE, "")).collect()
    }

    /// What the path means in each directory that the shell may be in.
    pub(super) fn resolve(&mut self, path: &str) -> Values {
        let mut all: Values =
            self.directories().iter().map(|from| paths::resolve(from, &path.replace(MADE, ""))).collect();
        self.spend(all.len() * path.len());
        all.dedup();
        all
    }

    pub(super) fn read_file(&mut self, path: &str) -> String {
        let text = match self.files.get(&key(path)) {
            _ if is_in(path, "- /dev/stdin /dev/fd/0 /proc/self/fd/0") => self.input.replace(OR, ""),
            _ if path.starts_with("/dev/fd/") => generated(),
            Some((_, text)) => text.clone(),
            None => format!("{UNKNOWN}\n"),
        };
        if self.spend(text.len()) { text } else { String::new() }
    }

    /// Inside a branch the file also keeps its earlier text, because the branch may not be taken.
    pub(super) fn write_file(&mut self, path: &str, text: &str, appends: bool) {
        if path.starts_with("/dev/") || !self.spend(text.len()) {
            return;
        }
        let resolved = self.resolve(path).pop().unwrap_or_default();
        let (known_path, known_text) = self.files.entry(key(path)).or_default();
        if !appends && self.open_branches == 0 && *known_path == resolved {
            known_text.clear();
        }
        *known_path = resolved;
        known_text.push_str(&text.replace(OR, ""));
    }
}

/// The name under which a written file is kept. It is the same with and without quotes around an unknown part.
pub fn key(path: &str) -> String {
    file_name(path).replace(LOOSE, &UNKNOWN.to_string())
}
