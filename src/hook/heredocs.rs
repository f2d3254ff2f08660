//! Takes the prose out of here-documents before a script is parsed.
//!
//! Agents write commit messages and whole files this way. Inside `$(...)` the parser reads such a
//! body as shell, and trips over `1)` or a lone quote.

use super::wrappers::SHELLS;

pub fn without_prose(script: &str) -> String {
    let lines: Vec<&str> = script.split('\n').collect();
    let (mut kept, mut next): (Vec<&str>, usize) = (Vec::new(), 0);
    while let Some(line) = lines.get(next) {
        kept.push(line);
        next += 1;
        let Some((delimiter, is_quoted)) = delimiter(line).filter(|_| !may_run_its_input(line)) else { continue };
        let Some(length) = lines[next..].iter().position(|line| line.trim_start_matches('\t') == delimiter) else {
            continue;
        };
        let body = &lines[next..next + length];
        let runs_commands = !is_quoted && body.iter().any(|line| line.contains("$(") || line.contains('`'));
        kept.extend(body.iter().filter(|_| runs_commands));
        next += length;
    }
    kept.join("\n")
}

/// Of the line's one here-document, and whether it is quoted.
fn delimiter(line: &str) -> Option<(&str, bool)> {
    let (_, rest) = line.split_once("<<").filter(|(_, rest)| !rest.starts_with('<') && !rest.contains("<<"))?;
    let rest = rest.trim_start_matches(['-', ' ']);
    let bare = rest.trim_start_matches(['\'', '"', '\\']);
    let word = bare.split(|c: char| !c.is_alphanumeric() && c != '_').next()?;
    word.starts_with(|c: char| c.is_alphabetic() || c == '_').then_some((word, bare != rest))
}

fn may_run_its_input(line: &str) -> bool {
    let mut words = line.split(|c: char| c.is_whitespace() || "/|;&(<".contains(c));
    line.trim_end().ends_with(['|', '\\'])
        || words.any(|word| SHELLS.contains(&word) || ["eval", "su", "xargs"].contains(&word))
        || line.contains("sudo -")
}
