//! sed: the commands that make text are applied to each line, whatever their addresses.

use regex_lite::Regex;

use crate::host::hook::options::Options;
use crate::host::hook::text::{self, Output, UNKNOWN, is_all_unknown};
use crate::host::hook::walk::Walk;

#[derive(Default)]
struct Substitute {
    /// `None` if it cannot be read.
    regex: Option<Regex>,
    /// In the regex crate's notation.
    replacement: String,
    /// The replacement with its groups unknown.
    on_unknown: String,
    flags: String,
}

impl Walk<'_> {
    pub(super) fn sed(&mut self, arguments: &[String]) -> Option<Output> {
        let mut options = Options::parse(arguments, "-e -f --expression --file");
        // macOS's `-i` takes an empty word.
        options.operands.retain(|operand| !operand.is_empty());
        let script = match options.has("-e -f --expression --file") || options.operands.is_empty() {
            true => options.values("-e --expression").join("\n"),
            false => options.operands.remove(0).into(),
        };
        self.budget.spend(64 * script.len())?;
        let commands = commands(&script, options.has("-E -r --regexp-extended"));
        if !options.has("-i --in-place") {
            let text = self.read_files(&options.operands)?;
            return self.edit(&text, &commands).map(Output::from);
        }
        for file in options.operands {
            if let Some(text) = self.written(file)? {
                let edited = self.edit(&text, &commands)?;
                self.write_file(file, &edited, false)?;
            }
        }
        Some(Output::empty())
    }

    /// `perl -pe` with a substitution is as sed.
    pub(super) fn perl(&mut self, arguments: &[String]) -> Option<Output> {
        let options = Options::parse(arguments, "-e -E -I -M -m");
        let Some(script) = options.value("-e -E").filter(|script| script.starts_with('s') && options.has("-p")) else {
            return Some(Output::unknown());
        };
        let flags = if options.has("-i") { "-Ei" } else { "-E" };
        self.sed(&[flags, script].into_iter().chain(options.operands).map(String::from).collect::<Vec<String>>())
    }

    fn edit(&mut self, text: &str, commands: &[Substitute]) -> Option<String> {
        let mut edited = String::new();
        for mut line in text.lines().map(String::from) {
            for command in commands {
                let pattern = command.regex.as_ref().map_or(0, |regex| regex.as_str().len());
                self.budget.spend((line.len() + 1).saturating_mul(1 + pattern + command.replacement.len()))?;
                line = match command.regex.as_ref().filter(|regex| regex.is_match(&line)) {
                    Some(regex) => {
                        let limit = if command.flags.contains('g') { usize::MAX } else { 1 };
                        text::replace(regex, &line, &command.replacement, limit, self.budget)?
                    }
                    // An unknown line may match. That matters if it would then be a command.
                    None if is_all_unknown(&line) && command.on_unknown.trim().contains(' ') => {
                        format!("{}{UNKNOWN}", command.on_unknown)
                    }
                    None => line,
                };
                if command.flags.contains('e') {
                    line = self.new_shell(&line, &[])?.into_text();
                }
            }
            edited.extend([&line, "\n"]);
        }
        Some(edited)
    }
}

fn commands(script: &str, is_extended: bool) -> Vec<Substitute> {
    let (mut commands, mut rest): (Vec<Substitute>, _) = (Vec::new(), script.chars());
    while let Some(c) = rest.next() {
        match c {
            '/' => drop(delimited(&mut rest, '/')),
            'a' | 'i' | 'c' => {
                let line = rest.as_str().trim_start_matches(['\\', '\n']);
                rest = line.chars();
                let replacement = format!("{}\n", delimited(&mut rest, '\n').replace('$', "$$"));
                commands.push(Substitute { regex: text::regex("^"), replacement, ..Substitute::default() });
            }
            'r' | 'w' | '#' => drop(delimited(&mut rest, '\n')),
            'e' => commands.push(Substitute { flags: "e".into(), ..Substitute::default() }),
            's' => {
                let Some(delimiter) = rest.next() else { break };
                let (pattern, replacement) = (delimited(&mut rest, delimiter), delimited(&mut rest, delimiter));
                commands.push(Substitute {
                    regex: text::regex(&if is_extended { pattern } else { extended(&pattern) }),
                    replacement: with_groups(&replacement, "$$", |group| format!("${{{group}}}")),
                    on_unknown: with_groups(&replacement, "$", |_| UNKNOWN.into()),
                    flags: rest.by_ref().take_while(char::is_ascii_alphanumeric).collect(),
                });
            }
            _ => {}
        }
    }
    commands
}

/// The text up to the delimiter. Escapes stay, but for the delimiter's own.
fn delimited(rest: &mut std::str::Chars<'_>, delimiter: char) -> String {
    let mut text = String::new();
    while let Some(c) = rest.next().filter(|&c| c != delimiter) {
        match (c, (c == '\\').then(|| rest.next()).flatten()) {
            (_, Some(escaped)) if escaped == delimiter => text.push(escaped),
            (_, escaped) => text.extend([c].into_iter().chain(escaped)),
        }
    }
    text
}

/// In a basic regular expression these characters are special only after a backslash.
fn extended(basic: &str) -> String {
    let (mut pattern, mut rest) = (String::new(), basic.chars());
    let is_swapped = |c: char| "(){}+?|".contains(c);
    while let Some(c) = rest.next() {
        match (c, (c == '\\').then(|| rest.next()).flatten()) {
            (_, Some(escaped)) if is_swapped(escaped) => pattern.push(escaped),
            (_, None) if is_swapped(c) => pattern.extend(['\\', c]),
            (_, escaped) => pattern.extend([c].into_iter().chain(escaped)),
        }
    }
    pattern
}

fn with_groups(replacement: &str, dollar: &str, group: impl Fn(char) -> String) -> String {
    let (mut text, mut rest) = (String::new(), replacement.chars());
    while let Some(c) = rest.next() {
        match (c, (c == '\\').then(|| rest.next()).flatten()) {
            ('&', _) => text.push_str(&group('0')),
            (_, Some(digit @ '0'..='9')) => text.push_str(&group(digit)),
            (_, Some('n')) => text.push('\n'),
            ('$', _) | (_, Some('$')) => text.push_str(dollar),
            (c, escaped) => text.push(escaped.unwrap_or(c)),
        }
    }
    text
}
