//! Models `find`: the paths that it may reach, and what it does with them.

use crate::host::hook::budget::size;
use crate::host::hook::paths::{Relation, file_name, relation};
use crate::host::hook::text::{Output, UNKNOWN, glob_matches, is_in};
use crate::host::hook::walk::Walk;

/// A sample of the files in dual's directory, each with its `-type`. A search's patterns are tried on these.
const OWN_FILES: [(&str, &str); 6] =
    [("", "d"), ("/bin", "d"), ("/bin/docker", "l"), ("/bin/dual", "f"), ("/config.toml", "f"), ("/env.sh", "f")];
/// The cost of trying one pattern on all of `OWN_FILES`.
const COST_OF_PATTERN: usize = 512;

/// The parts of an expression that are followed.
#[derive(Default)]
struct Search<'a> {
    names: Vec<&'a str>,
    paths: Vec<&'a str>,
    types: Vec<&'a str>,
    max_depth: Option<usize>,
    /// The search has a test that dual's files are not expected to pass.
    is_narrow: bool,
    /// Each command that the search runs, and whether it runs in the found file's directory.
    commands: Vec<(Vec<String>, bool)>,
    format: Option<&'a str>,
}

impl Walk<'_> {
    pub(super) fn find(&mut self, arguments: &[String]) -> Option<Output> {
        let words = &arguments[arguments.iter().take_while(|word| is_in(word, "-H -L -P -E -x -s")).count()..];
        let count = words.iter().take_while(|word| !word.starts_with('-') && !is_in(word, "( !")).count();
        let (starts, search) =
            (if count == 0 { &[".".into()] } else { &words[..count] }, Search::read(&words[count..]));
        let mut found: Vec<String> = Vec::new();
        for start in starts {
            self.budget.spend(COST_OF_PATTERN * (search.names.len() + search.paths.len()))?;
            let resolved = self.resolve(start)?;
            let holds = |own: &&String| relation(&resolved, own) == Relation::Holds;
            found.extend(
                self.start.own_directories.iter().filter(holds).find_map(|own| search.own_file(&resolved, own)),
            );
            let mut names: Vec<&str> = search.names.iter().copied().filter(|name| !name.contains(['*', '?'])).collect();
            let unknown = UNKNOWN.to_string();
            if names.is_empty() || names.len() < search.names.len() {
                names.push(&unknown);
            }
            self.budget.spend(size(&names) + names.len() * start.len())?;
            found.extend(names.iter().map(|name| format!("{start}/{UNKNOWN}/{name}")));
        }
        let mut output = Output::empty();
        for path in &found {
            for (command, runs_there) in &search.commands {
                let argv = self.fill(command, "{}", path)?;
                output.append(self.subshell(|walk| {
                    walk.enter_directory(&if *runs_there { format!("{path}/..") } else { ".".into() })?;
                    walk.program(&argv)
                })?);
            }
            match search.format {
                Some(format) => {
                    let filled = self.fill(&[format.into()], "%p", path)?.concat().replace("%f", file_name(path));
                    output.append(super::printf::unescape(&filled).into());
                }
                None if search.commands.is_empty() => output.append(Output::line(path)),
                None => {}
            }
        }
        Some(output)
    }

    /// Follows only the command that `fd` runs, and not its search.
    pub(super) fn fd(&mut self, arguments: &[String]) -> Option<Output> {
        let Some(command) = arguments.split(|word| is_in(word, "-x -X --exec --exec-batch")).nth(1) else {
            return Some(Output::unknown());
        };
        let argv = self.fill(command, "{}", &format!("./{UNKNOWN}"))?;
        self.program(&argv)
    }
}

impl<'a> Search<'a> {
    fn read(expression: &'a [String]) -> Self {
        let mut search = Self::default();
        let mut words = expression.iter().map(String::as_str).peekable();
        let mut is_negated = false;
        while let Some(word) = words.next() {
            match word {
                "-name" | "-iname" | "-path" | "-ipath" | "-wholename" | "-type" => {
                    let value = words.next().unwrap_or_default();
                    match word {
                        _ if is_negated || words.peek() == Some(&"-prune") => {}
                        "-name" | "-iname" => search.names.push(value),
                        "-type" => search.types.extend(value.split(',')),
                        _ => search.paths.push(value),
                    }
                }
                "-empty" | "-size" | "-regex" | "-iregex" | "-xtype" => search.is_narrow |= !is_negated,
                "-maxdepth" => search.max_depth = words.next().and_then(|depth| depth.parse().ok()),
                "-printf" => search.format = words.next(),
                "-delete" => search.commands.push((["rm", "-r", "{}"].map(String::from).into(), false)),
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let command = words.by_ref().take_while(|word| !is_in(word, "; +")).map(Into::into).collect();
                    search.commands.push((command, word.ends_with("dir")));
                }
                _ => {}
            }
            is_negated = is_in(word, "! -not");
        }
        search
    }

    /// One of dual's files that the search would reach, when it starts above dual's directory.
    fn own_file(&self, start: &str, own_directory: &str) -> Option<String> {
        let depth = |path: &str| path.split('/').filter(|part| !part.is_empty()).count();
        let any_matches = |patterns: &[&str], text: &str| patterns.iter().any(|p| glob_matches(p, text) == Some(true));
        let files = OWN_FILES.iter().filter(|(_, kind)| self.types.is_empty() || self.types.contains(kind));
        files.map(|(below, _)| format!("{own_directory}{below}")).find(|path| {
            let is_unfiltered = self.names.is_empty() && self.paths.is_empty() && !self.is_narrow;
            self.max_depth.is_none_or(|most| depth(path).saturating_sub(depth(start)) <= most)
                && (is_unfiltered || any_matches(&self.names, file_name(path)) || any_matches(&self.paths, path))
        })
    }
}
