//! find and xargs, which run a command for each path that they find or each line that they read.

use super::values::{items, split};
use super::{Walk, generated};
use crate::host::hook::paths::{Relation, file_name, relation};
use crate::host::hook::text::{UNKNOWN, glob_matches, is_in};
use crate::host::policy::options::Options;

/// A sample of the files in dual's directory, on which a search's patterns are tried.
const OWN_FILES: [&str; 6] = ["", "/bin", "/bin/docker", "/bin/dual", "/config.toml", "/env.sh"];
const XARGS_VALUED: &str = "-a -d -E -I -J -L -n -P -R -S -s --arg-file --delimiter --max-args --max-procs --max-chars";

impl Walk<'_> {
    pub(super) fn find(&mut self, arguments: &[String]) -> String {
        let words = &arguments[arguments.iter().take_while(|word| is_in(word, "-H -L -P -E -x -s")).count()..];
        let (starts, expression) =
            words.split_at(words.iter().take_while(|word| !word.starts_with(['-', '(', '!'])).count());
        let (mut patterns, mut commands): (Vec<&str>, Vec<(Vec<String>, bool)>) = (Vec::new(), Vec::new());
        // A narrow search has a test that dual's files are not expected to pass.
        let (mut words, mut is_negated, mut is_narrow) = (expression.iter().map(String::as_str), false, false);
        while let Some(word) = words.next() {
            match word {
                "-name" | "-iname" | "-path" | "-ipath" | "-wholename" if !is_negated => patterns.extend(words.next()),
                "-empty" | "-size" | "-regex" | "-iregex" | "-xtype" if !is_negated => is_narrow = true,
                "-maxdepth" => is_narrow |= words.next() == Some("1") && expression.contains(&"f".into()),
                "-delete" => commands.push((["rm", "-r", "{}"].map(String::from).into(), false)),
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let command = words.by_ref().take_while(|word| !is_in(word, "; +")).map(String::from).collect();
                    commands.push((command, word.ends_with("dir")));
                }
                _ => {}
            }
            is_negated = is_in(word, "! -not");
        }
        let is_found = |path: &String| {
            let matches =
                |pattern: &&str| glob_matches(pattern, if pattern.contains('/') { path } else { file_name(path) });
            if patterns.is_empty() { !is_narrow } else { patterns.iter().any(|pattern| matches(pattern) == Some(true)) }
        };
        let (mut output, here) = (String::new(), [".".into()]);
        for start in if starts.is_empty() { &here } else { starts } {
            let resolved = self.resolve(start);
            let is_below = |own: &&String| resolved.iter().any(|start| relation(start, own) == Relation::Holds);
            let own = self.start.own_directories.iter().filter(is_below);
            let own = own.flat_map(|own| OWN_FILES.map(|file| format!("{own}{file}"))).find(is_found);
            let name = if let [name] = patterns[..] {
                file_name(name).replace('*', &UNKNOWN.to_string())
            } else {
                UNKNOWN.into()
            };
            for path in own.into_iter().chain([format!("{start}/{UNKNOWN}/{name}")]) {
                for (command, runs_there) in &commands {
                    output += &self.subshell(|walk| {
                        walk.enter_directory(&if *runs_there { format!("{path}/..") } else { ".".into() });
                        walk.fill_and_run(command, "{}", &path)
                    });
                }
                if commands.is_empty() {
                    output += &format!("{path}\n");
                }
            }
        }
        // The search also prints what a shell would not know from these paths, such as the text of `-printf`.
        output + &generated()
    }

    pub(super) fn xargs(&mut self, arguments: &[String]) -> String {
        let (options, command) = Options::leading(arguments, XARGS_VALUED);
        let command = if command.is_empty() { &["echo".into()] } else { command };
        let text = self.read_file(options.value("-a --arg-file").unwrap_or("-"));
        let placeholder = options.value("-I -J -i --replace").map(|given| if given.is_empty() { "{}" } else { given });
        let run = |walk: &mut Self, line: &str| match placeholder {
            Some(placeholder) => walk.fill_and_run(command, placeholder, line),
            None => walk.program(&[command, &items(&split(&line.replace(['\'', '"'], "")))].concat()),
        };
        let text = if text.is_empty() { "\n" } else { &text };
        self.reading("", |walk| text.lines().map(|line| walk.deeper(|walk| run(walk, line))).collect())
    }

    fn fill_and_run(&mut self, command: &[String], placeholder: &str, value: &str) -> String {
        let size: usize = command.iter().map(|word| word.len() + word.matches(placeholder).count() * value.len()).sum();
        if !self.spend(size) {
            return String::new();
        }
        self.program(&command.iter().map(|word| word.replace(placeholder, value)).collect::<Vec<_>>())
    }

    pub(super) fn enter_directory(&mut self, path: &str) {
        let directories = self.resolve(path);
        self.variables.set("PWD", directories);
    }
}
