//! What the small text tools print. One that only picks or orders lines is taken to keep them all.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::printf::{echo, printf, unescape};
use crate::host::hook::guarded::{PID, is_process_name, mentions_guarded};
use crate::host::hook::options::Options;
use crate::host::hook::paths::file_name;
use crate::host::hook::text::{self, MAX_ALTERNATIVES, Output, UNKNOWN, is_in, is_known};
use crate::host::hook::walk::Walk;
use crate::host::policy::docker::Tool;

impl Walk<'_> {
    pub(super) fn filter(&mut self, name: &str, arguments: &[String]) -> Option<Output> {
        let parse = |valued: &str| Options::parse(arguments, valued);
        Some(match name {
            "yes" if arguments.is_empty() => Output::line("y"),
            "echo" | "yes" => echo(arguments).into(),
            "print" => echo(Options::leading(arguments, "").1).into(),
            "printf" => printf(arguments, self.budget)?.into(),
            "cat" | "tac" | "uniq" | "envsubst" | "pv" => self.read_files(&parse("").operands)?.into(),
            "sort" => self.read_files(&parse("-k -t -o").operands)?.into(),
            "tee" | "sponge" => {
                let (options, text) = (parse(""), self.take_input()?);
                options
                    .operands
                    .iter()
                    .try_for_each(|file| self.write_file(file, &text, options.has("-a --append")))?;
                text.into()
            }
            "head" | "tail" => {
                let options = parse("-n -c");
                let text = self.read_files(&options.operands)?;
                let is_one = options.value("-n --lines") == Some("1") || arguments.iter().any(|word| word == "-1");
                match is_one && text.lines().count() <= MAX_ALTERNATIVES {
                    true => Output::any_of(text.lines().map(Output::line)),
                    false => text.into(),
                }
            }
            "grep" | "egrep" | "fgrep" => self.grep(&parse("-e -f -m -A -B -C"))?,
            "tr" => translate(&parse(""), &self.take_input()?),
            "cut" => {
                let options = parse("-d -f -c -b");
                cut(&options, &self.read_files(&options.operands)?)
            }
            "paste" => {
                let options = parse("-d");
                let text = self.read_files(&options.operands)?;
                let delimiter: String = unescape(options.value("-d").unwrap_or("\t")).chars().take(1).collect();
                if options.has("-s") { Output::line(text.trim_end().replace('\n', &delimiter)) } else { text.into() }
            }
            "which" | "whence" | "type" => {
                let (options, names) = Options::leading(arguments, "");
                self.locate(names, options.has("-a"))
            }
            "whereis" => Output::lines(parse("").operands.iter().map(|name| format!("{name}: /usr/bin/{name}"))),
            "base64" if parse("").has("-d -D --decode") => {
                let encoded: String = self.read_files(&parse("").operands)?.split_whitespace().collect();
                let decoded = BASE64_STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
                decoded.map_or(Output::unknown(), Output::from)
            }
            "basename" => Output::line(parse("").operands.first().map_or("", |path| file_name(path))),
            "dirname" => Output::lines(parse("").operands.into_iter().map(dirname)),
            "realpath" | "readlink" => {
                Output::lines(parse("").operands.iter().map(|path| self.resolve(path)).collect::<Option<Vec<_>>>()?)
            }
            "ls" => {
                let options = parse("");
                let is_listed = |path: &&&str| options.has("-d") || path.contains('*') || Tool::named(path).is_some();
                let paths: Vec<&&str> = options.operands.iter().filter(is_listed).collect();
                if paths.is_empty() { Output::unknown() } else { Output::lines(paths) }
            }
            "mktemp" => Output::line(self.make_path("/tmp")),
            "whoami" => self.latest("USER").map_or(Output::unknown(), Output::line),
            "pgrep" | "pidof" | "systemctl" if arguments.iter().any(|word| is_process_name(word)) => Output::line(PID),
            "jq" | "yq" => self.jq(arguments)?,
            _ if is_in(name, "mkdir chmod rm touch sleep") => Output::empty(),
            _ if Tool::named(name).is_some() => self.template(parse("--format").value("--format"))?,
            _ => Output::unknown(),
        })
    }

    /// With no files, standard input.
    pub(super) fn read_files(&mut self, files: &[&str]) -> Option<String> {
        let read = |file: &&str| match file_name(file).strip_suffix(".pid") {
            Some(name) if is_process_name(name) => Some(format!("{PID}\n")),
            _ => self.read_file(file),
        };
        if files.is_empty() { &["-"] } else { files }.iter().map(read).collect()
    }

    fn grep(&mut self, options: &Options<'_>) -> Option<Output> {
        let (pattern, files) = match (options.value("-e -f"), &options.operands[..]) {
            (Some(pattern), files) => (pattern, files),
            (None, [pattern, files @ ..]) => (*pattern, files),
            (None, []) => return Some(Output::empty()),
        };
        let text = self.read_files(files)?;
        Some(match options {
            _ if options.has("-q --quiet") => Output::empty(),
            _ if options.has("-c -l -L -o") => Output::unknown(),
            // As in `ps ax | grep dockerd`.
            _ if !is_known(&text) && !options.has("-v") && is_process_name(&pattern.replace(['[', ']'], "")) => {
                Output::line(PID)
            }
            // Plain text is looked for, so that a PATH without dual's directory is seen as such.
            _ if options.has("-v") && !pattern.is_empty() => {
                let plain = pattern.replace("\\.", ".");
                let is_plain = !plain.contains(['*', '[', '^', '$', '\\']) && !options.has("-x -w -f");
                Output::lines(text.lines().filter(|line| !(is_plain && line.contains(&plain))))
            }
            _ => text.into(),
        })
    }

    /// What a container tool prints for `--format`.
    fn template(&mut self, template: Option<&str>) -> Option<Output> {
        let Some(template) = template.filter(|template| mentions_guarded(template)) else {
            return Some(Output::unknown());
        };
        self.budget.spend(256)?;
        Some(Output::line(text::regex(r"\{\{[^{}]*\}\}")?.replace_all(template, UNKNOWN.to_string())))
    }

    /// Of a filter only the strings are followed that name something guarded.
    fn jq(&mut self, arguments: &[String]) -> Option<Output> {
        let Some(filter) = arguments.iter().find(|word| mentions_guarded(word)) else { return Some(Output::unknown()) };
        self.budget.spend(256)?;
        let filter = text::regex(r"\\\([^()]*\)")?.replace_all(filter, UNKNOWN.to_string());
        let strings = filter.split('"').skip(1).step_by(2).filter(|text| text.contains(' ') && mentions_guarded(text));
        Some(Output::lines(strings.map(|text| format!("{text}{UNKNOWN}")).chain([UNKNOWN.into()])))
    }
}

fn dirname(path: &str) -> &str {
    match path.rsplit_once('/') {
        Some(("", _)) => "/",
        Some((parent, _)) => parent,
        None if is_known(path) => ".",
        None => path,
    }
}

/// Characters and ranges are followed, and of the classes only the two of letter case.
fn translate(options: &Options<'_>, text: &str) -> Output {
    let sets: Option<Vec<Vec<char>>> = options.operands.iter().map(|set| characters(set)).collect();
    match sets.as_deref().filter(|_| !options.has("-c -C")) {
        Some([from]) if options.has("-d") => text.replace(&from[..], "").into(),
        Some([from, to]) => {
            let translated = |c: char| from.iter().position(|&old| old == c).map_or(c, |at| to[at.min(to.len() - 1)]);
            text.chars().map(translated).collect::<String>().into()
        }
        _ => text.to_string().into(),
    }
}

/// Never empty.
fn characters(set: &str) -> Option<Vec<char>> {
    let written: Vec<char> = unescape(&set.replace("[:upper:]", "A-Z").replace("[:lower:]", "a-z")).chars().collect();
    let (mut rest, mut characters) = (&written[..], Vec::new());
    while characters.len() <= 128 {
        rest = match rest {
            [] => return Some(characters).filter(|characters| !characters.is_empty()),
            ['[', ':', ..] => return None,
            [first, '-', last, after @ ..] if last.is_ascii() => {
                characters.extend(*first..=*last);
                after
            }
            [only, after @ ..] => {
                characters.push(*only);
                after
            }
        };
    }
    None
}

fn cut(options: &Options<'_>, text: &str) -> Output {
    let delimiter = options.value("-d --delimiter").and_then(|given| given.chars().next()).unwrap_or('\t');
    let list = options.value("-f --fields").unwrap_or_default();
    let first = list.trim_end_matches('-').parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    Output::lines(text.lines().map(|line| match first {
        _ if line == PID => line.into(),
        Some(first) if line.contains(delimiter) => {
            let fields = line.split(delimiter).skip(first).take(if list.ends_with('-') { usize::MAX } else { 1 });
            fields.collect::<Vec<&str>>().join(&delimiter.to_string())
        }
        Some(_) => line.into(),
        None => UNKNOWN.to_string(),
    }))
}
