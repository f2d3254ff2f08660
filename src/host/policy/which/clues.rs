//! Finds the places that a command line names, from its words and variables alone.

use std::ffi::{OsStr, OsString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::tools::{End, NPM_SCRIPT_COMMANDS, PACKAGE_COMMANDS, Role, TOOLS, Tool};
use crate::common::model::invocation::Invocation;
use crate::host::policy::interpreter;

/// One place on the line or in a variable.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mention {
    pub role: Role,
    pub path: PathBuf,
    /// The flag as it was typed, or the variable's name. It is empty for an operand.
    pub name: String,
    /// The indices in argv of the flag and its value. The path is the end of the last. It is empty for a variable.
    pub words: Range<usize>,
}

#[derive(Debug, Default)]
pub struct Clues {
    /// In the order of the line.
    pub mentions: Vec<Mention>,
    /// The directory in which the tool works, relative to the current one.
    pub directory: PathBuf,
    /// The tool starts a program in that directory, rather than in its project's.
    pub starts_program: bool,
}

impl Clues {
    pub fn of(call: &Invocation) -> Self {
        let mut clues = Self::of_tool(&call.argv, &|name| call.variable(name));
        let kept: Vec<usize> = clues.other_words(&call.argv).collect();
        let words: Vec<OsString> = kept.iter().map(|&index| call.argv[index].clone()).collect();
        let start = usize::from(is_corepack(&words));
        if let Some(script) = interpreter::script(&words[start], &words[start + 1..])
            && let Some(position) = words.iter().position(|word| std::ptr::eq(word, script))
        {
            clues.mentions.push(Mention::operand(Role::Script, &call.argv, kept[position]));
        }
        clues
    }

    /// The last mention with one of these roles.
    pub fn last(&self, roles: &[Role]) -> Option<&Mention> {
        self.mentions.iter().rfind(|mention| roles.contains(&mention.role))
    }

    /// The line as it would be typed in the directory or project that it names.
    pub fn without_places(&self, argv: &[OsString]) -> Vec<OsString> {
        self.other_words(argv).map(|index| argv[index].clone()).collect()
    }

    fn other_words(&self, argv: &[OsString]) -> impl Iterator<Item = usize> {
        let places = || self.mentions.iter().filter(|mention| mention.role != Role::Script);
        (0..argv.len()).filter(move |index| !places().any(|mention| mention.words.contains(index)))
    }

    pub(super) fn of_tool<'a>(argv: &[OsString], variable: &dyn Fn(&str) -> Option<&'a OsStr>) -> Self {
        let start = usize::from(is_corepack(argv));
        let name = Path::new(&argv[start]).file_name().unwrap_or_default().to_string_lossy();
        let name = name.split('@').next().unwrap_or_default();
        let Some(tool) = TOOLS.iter().find(|tool| is_in(name, tool.names)) else { return Self::default() };
        let line = Line::read(tool, argv, start + 1);
        let mut mentions = line.mentions.clone();
        for &(name, role) in tool.variables {
            if let Some(value) = variable(name)
                && mentions.iter().all(|mention| mention.role != role)
            {
                mentions.push(Mention { role, path: value.into(), name: name.into(), words: 0..0 });
            }
        }
        if name == "npm" && line.operands.first().is_some_and(|verb| is_in(verb, NPM_SCRIPT_COMMANDS)) {
            mentions.iter_mut().for_each(|mention| mention.role = Role::Directory);
        } else if is_in(name, "npm pnpm") && line.is_global(variable) {
            // The prefix is where global packages go, and no project's directory.
            mentions.retain(|mention| name == "pnpm" && mention.name != "--prefix");
        }
        // Since version 2, Yarn takes a leading path for `--cwd`.
        if name == "yarn" && argv.get(start + 1).is_some_and(|word| is_explicit_path(word)) {
            mentions.push(Mention::operand(Role::Directory, argv, start + 1));
        }
        let mut directories = mentions.iter().filter(|it| it.role == Role::Directory).map(|it| &it.path);
        let directory: PathBuf =
            if tool.adds_directories { directories.collect() } else { directories.next_back().into_iter().collect() };
        Self { mentions, directory, starts_program: line.starts_program }
    }
}

impl Mention {
    pub fn operand(role: Role, argv: &[OsString], index: usize) -> Self {
        Self { role, path: argv[index].clone().into(), name: String::new(), words: index..index + 1 }
    }

    pub fn is_variable(&self) -> bool {
        self.words.is_empty()
    }

    /// Puts another path in this one's place. `call` must still have the path that was read.
    pub fn replace(&self, call: &mut Invocation, path: &Path) {
        let word = match self.words.clone().last() {
            Some(index) => Some(&mut call.argv[index]),
            None => call.environment.iter_mut().find(|(name, _)| *name == *self.name).map(|(_, value)| value),
        };
        if let Some(word) = word {
            let flag = &word.as_bytes()[..word.len() - self.path.as_os_str().len()];
            *word = [OsStr::from_bytes(flag), path.as_os_str()].join(OsStr::new(""));
        }
    }
}

/// Whether the word starts as only a path does.
pub fn is_explicit_path(word: &OsStr) -> bool {
    matches!(word.as_bytes(), b"." | b".." | [b'/', ..] | [b'.', b'/', ..] | [b'.', b'.', b'/', ..])
}

fn is_corepack(argv: &[OsString]) -> bool {
    argv.len() > 1 && Path::new(&argv[0]).ends_with("corepack")
}

fn is_in(word: &str, list: &str) -> bool {
    list.split_whitespace().any(|listed| match listed.split_once('[') {
        Some((shortest, rest)) => {
            word.strip_prefix(shortest).is_some_and(|typed| rest.trim_end_matches(']').starts_with(typed))
        }
        None => listed == word,
    })
}

/// The part of a line that the tool reads for itself.
#[derive(Default)]
struct Line {
    mentions: Vec<Mention>,
    /// Every flag, with its value or an empty one.
    flags: Vec<(String, OsString)>,
    operands: Vec<String>,
    starts_program: bool,
}

impl Line {
    fn read(tool: &Tool, argv: &[OsString], mut index: usize) -> Self {
        let mut line = Self { starts_program: matches!(tool.end, End::Program), ..Self::default() };
        while let Some(word) = argv.get(index).filter(|word| *word != "--") {
            let start = index;
            index += 1;
            if word.len() < 2 || !word.as_bytes().starts_with(b"-") {
                if line.ends_at_operand(tool, word.to_string_lossy().into()) {
                    break;
                }
                continue;
            }
            for (name, attached) in split_flags(tool, word.as_bytes()) {
                let next = if attached.is_none() && takes_value(tool, &name) { argv.get(index) } else { None };
                index += usize::from(next.is_some());
                let value = attached.map(OsStr::from_bytes).or(next.map(OsString::as_os_str)).unwrap_or_default();
                if let Some(role) = role_of(tool, &name)
                    && !value.is_empty()
                {
                    line.mentions.push(Mention { role, path: value.into(), name: name.clone(), words: start..index });
                }
                line.flags.push((name, value.into()));
            }
        }
        line
    }

    /// Notes an operand, and returns whether the words after it belong to another program.
    fn ends_at_operand(&mut self, tool: &Tool, operand: String) -> bool {
        let was_starting = self.starts_program;
        // The subcommand may come second, as in `uv tool run` and `cargo +nightly run`.
        let is_subcommand = self.operands.first().is_none_or(|first| first == "tool" || first.starts_with('+'));
        self.starts_program |= is_subcommand && is_in(&operand, tool.runs);
        let is_script = self.operands.is_empty()
            && !self.starts_program
            && matches!(tool.end, End::Script(own) if !is_in(&operand, own) && !is_in(&operand, PACKAGE_COMMANDS));
        self.starts_program |= is_script;
        self.operands.push(operand);
        (was_starting || is_script) && !matches!(tool.end, End::Never)
    }

    fn is_global<'a>(&self, variable: &dyn Fn(&str) -> Option<&'a OsStr>) -> bool {
        let by_flag = self.flags.iter().rev().find_map(|(name, value)| match name.as_str() {
            "-g" | "--global" => Some(value != "false"),
            "--no-global" | "--local" => Some(false),
            "--location" => Some(value == "global"),
            _ => None,
        });
        let is_set = |name: &str, value: &str| {
            variable(name).or_else(|| variable(&name.to_uppercase())).is_some_and(|found| found == value)
        };
        by_flag.unwrap_or_else(|| is_set("npm_config_global", "true") || is_set("npm_config_location", "global"))
    }
}

fn role_of(tool: &Tool, flag: &str) -> Option<Role> {
    tool.flags.iter().find(|(names, _)| is_in(flag, names)).map(|&(_, role)| role)
}

fn takes_value(tool: &Tool, flag: &str) -> bool {
    role_of(tool, flag).is_some() || is_in(flag, tool.values)
}

/// The flags in a word that starts with a dash, each with the value that the word itself gives it.
fn split_flags<'a>(tool: &Tool, word: &'a [u8]) -> Vec<(String, Option<&'a [u8]>)> {
    let equals = word.iter().position(|&byte| byte == b'=');
    let (name, value) = (&word[..equals.unwrap_or(word.len())], equals.map(|at| &word[at + 1..]));
    let text = String::from_utf8_lossy(name);
    if tool.has_single_dash_flags {
        let bare = text.trim_start_matches('-');
        let usual = format!("{}{bare}", if bare.len() == 1 { "-" } else { "--" });
        if takes_value(tool, &usual) || usual == "--global" {
            return vec![(usual, value)];
        }
    }
    if text.starts_with("--") {
        return vec![(text.into(), value)];
    }
    let mut flags = Vec::new();
    for (index, &letter) in name.iter().enumerate().skip(1) {
        let (flag, is_last) = (format!("-{}", char::from(letter)), index + 1 == name.len());
        if is_last {
            flags.push((flag, value));
        } else if !takes_value(tool, &flag) {
            flags.push((flag, None));
        } else if tool.has_single_dash_flags {
            return Vec::new();
        } else {
            flags.push((flag, Some(&word[index + 1..])));
            break;
        }
    }
    flags
}

/// The label before `.localhost` in each word that is a URL, a host or a `Host` header. curl's braces give several.
pub fn localhost_names(arguments: &[OsString]) -> impl Iterator<Item = String> {
    arguments.iter().filter_map(|word| label_of(&word.to_str()?.to_ascii_lowercase())).flat_map(|label| {
        label.split(['{', ',', '}']).filter(|name| !name.is_empty()).map(String::from).collect::<Vec<String>>()
    })
}

fn label_of(word: &str) -> Option<String> {
    let value = if word.starts_with("--") { word.split_once('=')?.1 } else { word };
    let value = value.strip_prefix("-h").unwrap_or(value);
    let address = match value.split_once("://") {
        Some((scheme, rest)) if scheme.chars().all(|c| c.is_ascii_alphanumeric()) => rest,
        _ => value.strip_prefix("host:").unwrap_or(value).trim_start(),
    };
    let host = address.split(['/', '?', '#']).next()?.rsplit('@').next()?.split(':').next()?;
    Some(host.trim_end_matches('.').strip_suffix(".localhost")?.rsplit('.').next()?.into())
}
