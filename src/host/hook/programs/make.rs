//! make: the variables on its command line, and the recipes of a Makefile that the command itself wrote.

use std::collections::{HashMap, HashSet};

use crate::host::hook::options::Options;
use crate::host::hook::text::{self, Output, UNKNOWN};
use crate::host::hook::walk::{Found, Walk};

#[derive(Default)]
struct Rule<'a> {
    prerequisites: Vec<&'a str>,
    recipe: Vec<&'a str>,
}

#[derive(Default)]
struct Makefile<'a> {
    rules: HashMap<&'a str, Rule<'a>>,
    variables: HashMap<&'a str, &'a str>,
    default: Option<&'a str>,
}

impl Walk<'_> {
    pub(super) fn make(&mut self, arguments: &[String]) -> Option<Output> {
        let options = Options::parse(arguments, "-f -C --file --directory");
        let (assignments, named): (Vec<&str>, Vec<&str>) = options.operands.iter().partition(|w| w.contains('='));
        if assignments.iter().any(|word| word.strip_prefix("DUAL_ALLOW=").is_some_and(|value| !value.is_empty())) {
            self.found.push(Found::Override);
        }
        self.subshell(|walk| {
            walk.enter_directory(options.value("-C --directory").unwrap_or("."))?;
            let text = walk.read_file(options.value("-f --file").unwrap_or("Makefile"))?.replace("\\\n", " ");
            let mut file = Makefile::read(if options.has("-n --dry-run --just-print") { "" } else { &text });
            file.variables.extend(assignments.iter().filter_map(|word| word.split_once('=')));
            let mut targets = if named.is_empty() { Vec::from_iter(file.default) } else { named };
            let mut done: HashSet<&str> = HashSet::new();
            while let Some(target) = targets.pop() {
                let Some(rule) = file.rules.get(target).filter(|_| done.insert(target)) else { continue };
                targets.extend(&rule.prerequisites);
                for line in &rule.recipe {
                    walk.budget.spend(256 + line.matches('$').count().saturating_mul(text.len()))?;
                    let script = file.expand(line.trim_start_matches(['\t', '@', '-', '+']))?;
                    walk.tentatively(|walk| walk.new_shell(&script, &[]))?;
                }
            }
            Some(Output::unknown())
        })
    }
}

impl<'a> Makefile<'a> {
    fn read(text: &'a str) -> Self {
        let (mut file, mut current) = (Self::default(), "");
        for line in text.lines().filter(|line| !line.starts_with('#')) {
            if line.starts_with('\t') {
                file.rules.entry(current).or_default().recipe.push(line);
            } else if let Some((name, value)) = line.split_once('=') {
                file.variables.insert(name.trim_end_matches([':', '?', ' ']), value.trim());
            } else if let Some((target, prerequisites)) = line.split_once(':') {
                current = target.trim();
                file.rules.entry(current).or_default().prerequisites.extend(prerequisites.split_whitespace());
                file.default = file.default.or(Some(current).filter(|target| !target.starts_with('.')));
            }
        }
        file
    }

    fn expand(&self, line: &str) -> Option<String> {
        let expanded =
            text::regex(r"\$\$|\$[({]([^)}]*)[)}]")?.replace_all(line, |found: &regex_lite::Captures<'_>| {
                found.get(1).map_or("$".into(), |name| {
                    self.variables.get(name.as_str()).map_or(UNKNOWN.to_string(), |value| value.to_string())
                })
            });
        Some(expanded.into())
    }
}
