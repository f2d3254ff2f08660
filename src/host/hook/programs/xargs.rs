//! xargs and GNU parallel, which make commands of their input.

use super::printf::{quote, unescape};
use crate::host::hook::budget::size;
use crate::host::hook::options::Options;
use crate::host::hook::text::{LOOSE, Output, UNKNOWN, list_item};
use crate::host::hook::walk::{Input, Walk};

const XARGS_VALUED: &str = "-a -d -E -I -J -L -n -P -R -S -s --arg-file --delimiter --max-args --max-procs --max-chars";

impl Walk<'_> {
    pub(super) fn xargs(&mut self, arguments: &[String]) -> Option<Output> {
        let (options, command) = Options::leading(arguments, XARGS_VALUED);
        let command = if command.is_empty() { &["echo".into()] } else { command };
        let text = self.read_file(options.value("-a --arg-file").unwrap_or("-"))?;
        let placeholder = options.value("-I -J -i --replace").map(|given| if given.is_empty() { "{}" } else { given });
        let delimiter = match options.value("-d --delimiter") {
            Some(delimiter) => unescape(delimiter).chars().next(),
            None => options.has("-0 --null").then_some('\0'),
        };
        let records = text.split([delimiter.unwrap_or('\n'), '\n']).map(str::trim).filter(|record| !record.is_empty());
        let words = |record: &str| match delimiter {
            Some(_) => vec![list_item(record)],
            None => {
                let record = unquoted(record);
                shlex::split(&record).unwrap_or_else(|| record.split_whitespace().map(String::from).collect())
            }
        };
        let mut batches: Vec<Vec<String>> = match options.value("-n --max-args").and_then(|count| count.parse().ok()) {
            _ if placeholder.is_some() => records.map(|record| vec![record.into()]).collect(),
            Some(count @ 1..) => records.flat_map(words).collect::<Vec<_>>().chunks(count).map(Vec::from).collect(),
            _ if options.has("-L -l --max-lines") => records.map(words).collect(),
            _ => vec![records.flat_map(words).collect()],
        };
        if batches.iter().all(Vec::is_empty) {
            batches = vec![vec![LOOSE.into()]];
        }
        let mut output = Output::empty();
        for batch in batches {
            let argv = match placeholder {
                Some(placeholder) => self.fill(command, placeholder, &batch[0])?,
                None => [command, &batch].concat(),
            };
            output.append(self.reading(Input::default(), |walk| walk.program(&argv))?);
        }
        Some(output)
    }

    /// GNU parallel gives its command to a shell. If it has no command, each item is a command.
    pub(super) fn parallel(&mut self, arguments: &[String]) -> Option<Output> {
        let (options, words) = Options::leading(arguments, "-j -n -N -P -I -a --jobs --halt --delay --timeout");
        let mut parts = words.split(|word| word == ":::");
        let command = parts.next().unwrap_or_default().join(" ");
        let items: Vec<String> = match parts.next() {
            Some(items) => items.into(),
            None => self.read_file(options.value("-a").unwrap_or("-"))?.lines().map(String::from).collect(),
        };
        let others: String = parts.flatten().map(|item| format!(" {}", quote(item))).collect();
        let placeholder = options.value("-I").filter(|given| !given.is_empty()).unwrap_or("{}");
        let mut output = Output::empty();
        if options.has("--dry-run") {
            return Some(output);
        }
        for item in &items {
            let script = match &command {
                _ if command.is_empty() => item.clone(),
                _ if command.contains(placeholder) => {
                    self.fill(std::slice::from_ref(&command), placeholder, &quote(item))?.concat()
                }
                _ => format!("{command} {}{others}", quote(&unquoted(item))),
            };
            output.append(self.reading(Input::default(), |walk| walk.new_shell(&script, &[]))?);
        }
        Some(output)
    }

    pub(super) fn fill(&mut self, command: &[String], placeholder: &str, item: &str) -> Option<Vec<String>> {
        let places: usize = command.iter().map(|word| word.matches(placeholder).count()).sum();
        self.budget.spend(size(command) + places.saturating_mul(item.len()))?;
        Some(command.iter().map(|word| word.replace(placeholder, item)).collect())
    }
}

/// Marks unknown text as loose, because the program splits it into words.
fn unquoted(text: &str) -> String {
    text.replace(UNKNOWN, &LOOSE.to_string())
}
