//! Expands a shell word as far as that can be done without running anything.

use super::values::{BREAK, GENERATED, KEPT, OR, Values, combine, fewer, items, list, split};
use super::{ARGUMENTS, Unread, Walk};
use crate::host::hook::paths::file_name;
use crate::host::hook::syntax::words::{Piece, Quoting, is_in_name, pieces};
use crate::host::hook::text::{LOOSE, UNKNOWN, is_in, is_known};

impl Walk<'_> {
    /// The lists of arguments that a word may become.
    pub(super) fn fields(&mut self, word: &str) -> Values {
        match word.split_once('=') {
            // zsh's `=name` is the program's path.
            Some(("", name)) if name.starts_with(char::is_alphabetic) => vec![format!("{UNKNOWN}/{name}")],
            Some((name, path)) if path.starts_with('~') && name.chars().all(is_in_name) => {
                self.joined(path).iter().map(|path| format!("{name}={path}")).collect()
            }
            _ => self.expand(word, Quoting::None, true),
        }
    }

    /// Expands a word without splitting it, as in an assignment.
    pub(super) fn joined(&mut self, word: &str) -> Values {
        self.text(word, Quoting::None)
    }

    pub(super) fn text(&mut self, word: &str, quoting: Quoting) -> Values {
        let join = |list: &String| items(list).join(" ").replace(LOOSE, &UNKNOWN.to_string());
        self.expand(word, quoting, false).iter().map(join).collect()
    }

    /// Walks the commands that a word runs, where its value does not matter. The word prints nothing.
    pub(super) fn glance(&mut self, word: &str, quoting: Quoting) -> String {
        self.deeper(|walk| walk.expand(word, quoting, false));
        String::new()
    }

    pub(super) fn append(&mut self, values: &mut Values, ends: &[String]) {
        let copied = if ends.len() > 1 { values.iter().map(String::len).sum::<usize>() * ends.len() } else { 0 };
        if self.spend(copied + values.len() * ends.iter().map(|end| 1 + end.len()).sum::<usize>()) {
            combine(values, ends);
        }
    }

    fn expand(&mut self, word: &str, quoting: Quoting, splits: bool) -> Values {
        let (start, word) = if quoting == Quoting::None { self.tilde(word) } else { (vec![String::new()], word) };
        let Some(pieces) = pieces(word, quoting) else { return vec![self.give_up(Unread::Invalid)] };
        // Only the first `{a,b}` of a word is expanded.
        let braces = pieces.iter().enumerate().find_map(|(index, (piece, _))| match piece {
            Piece::Braces(choices) if splits => Some((index, *choices)),
            _ => None,
        });
        let (place, choices) = braces.unwrap_or((usize::MAX, ""));
        let mut all = vec![String::new()];
        for choice in choices.split(',') {
            let mut values = start.clone();
            for (index, (piece, quoting)) in pieces.iter().enumerate() {
                let ends = if index == place { vec![choice.into()] } else { self.piece(piece, *quoting, splits) };
                self.append(&mut values, &ends);
            }
            if braces.is_none() || !self.spend(0) {
                return values;
            }
            combine(&mut values, &[BREAK.into()]);
            self.append(&mut all, &values);
        }
        all
    }

    /// The directory that a leading `~` means, and the rest of the word.
    fn tilde<'a>(&mut self, word: &'a str) -> (Values, &'a str) {
        let Some(after) = word.strip_prefix('~') else { return (vec![String::new()], word) };
        let (user, rest) = after.split_at(after.find(['/', ':']).unwrap_or(after.len()));
        let home = self.value("HOME");
        let is_own = user.is_empty() || self.value("USER") == [user] || file_name(&home[0]) == user;
        if is_own { (home, rest) } else { (vec![String::new()], word) }
    }

    fn piece(&mut self, piece: &Piece<'_>, quoting: Quoting, splits: bool) -> Values {
        let (results, is_list) = match piece {
            Piece::Text("") => return vec![KEPT.into()],
            Piece::Text(text) => return vec![text.to_string()],
            Piece::Braces(choices) => return vec![format!("{{{choices}}}")],
            Piece::Escapes(text) => {
                let text = text.replace("\\n", "\n").replace("\\t", "\t").replace("\\'", "'");
                return vec![if text.contains('\\') { GENERATED.into() } else { text + KEPT }];
            }
            Piece::Arithmetic(sum) => return vec![format!("{}{UNKNOWN}", self.glance(sum, Quoting::Document))],
            Piece::Parameter(text) => (self.parameter(text, quoting), text.contains('@')),
            Piece::Command(script) => {
                let output = self.subshell(|walk| walk.script(script));
                let printed = output.split(OR).map(|text| text.trim_end_matches('\n')).filter(|text| !text.is_empty());
                (fewer(printed.map(String::from)), false)
            }
        };
        let place = |result: String| match quoting {
            Quoting::None if splits => split(&result),
            _ if is_list => result,
            _ => result.replace(LOOSE, &UNKNOWN.to_string()) + KEPT,
        };
        if results.is_empty() { vec![place(String::new())] } else { results.into_iter().map(place).collect() }
    }

    /// The values that a variable may have. There is at least one.
    pub(super) fn value(&mut self, name: &str) -> Values {
        let values = match self.variables.get(name) {
            Some(values) => values.clone(),
            None if is_in(name, "DOCKER DOCKER_BIN DOCKER_CMD") => vec!["docker".into()],
            None if name.ends_with("SHELL") || is_in(name, "SH BASH") => vec!["sh".into()],
            None => vec![UNKNOWN.into()],
        };
        self.spend(values.iter().map(String::len).sum());
        if values.is_empty() { vec![String::new()] } else { values }
    }

    /// Expands `$name` or `${text}`. An operator that edits the value gives generated text.
    fn parameter(&mut self, text: &str, quoting: Quoting) -> Values {
        // zsh's flags, as in `${(z)line}` and `${=line}`, say how to split the value.
        let text = text.strip_prefix('(').and_then(|rest| rest.split_once(')')).map_or(text, |(_, rest)| rest);
        let text = text.trim_start_matches(['=', '~', '^']);
        let end = text
            .find(|c| !is_in_name(c))
            .unwrap_or(text.len())
            .max(usize::from(text.starts_with(|c| "@*#?$!-".contains(c))));
        let (name, rest) = text.split_at(end);
        let (subscript, operator) = rest.strip_prefix('[').and_then(|rest| rest.split_once(']')).unwrap_or(("@", rest));
        self.glance(subscript, Quoting::Document);
        let values = match name.parse::<usize>() {
            Ok(number @ 1..) => select(self.value(ARGUMENTS), &(number - 1).to_string()),
            _ if name == "*" => select(self.value(ARGUMENTS), name),
            _ => select(self.value(name), subscript),
        };
        let rest = operator.strip_prefix(':').unwrap_or(operator);
        let (sign, word) = match (rest.split_at_checked(1), rest.parse::<usize>()) {
            (Some((sign @ ("-" | "=" | "+"), word)), _) => (sign, word),
            (Some(("?", _)), _) => return values,
            _ if operator.is_empty() || operator == "%/" => return values,
            (_, Ok(first @ 1..)) if name == ARGUMENTS => {
                return values.iter().map(|all| skip(all, first - 1)).collect();
            }
            _ => return vec![self.glance(operator, Quoting::Document) + GENERATED],
        };
        let other = self.deeper(|walk| walk.expand(word, quoting, false));
        let (empty, set): (Values, Values) = values.into_iter().partition(|value| items(value).concat().is_empty());
        let may_be_empty = !empty.is_empty() || set.iter().any(|value| !is_known(value));
        let (if_set, if_empty) = match sign {
            "+" => (if set.is_empty() { set } else { other }, vec![String::new()]),
            _ => (set, other),
        };
        let values = fewer(if_set.into_iter().chain(if may_be_empty { if_empty } else { Values::new() }));
        if sign == "=" {
            self.assign(name, values.clone());
        }
        values
    }
}

/// The items that a subscript picks from each list. A subscript that is not a number may pick any item.
fn select(lists: Values, subscript: &str) -> Values {
    match (subscript, subscript.parse::<usize>()) {
        ("@", _) => lists,
        ("*", _) => lists.iter().map(|all| items(all).join(" ")).collect(),
        (_, Ok(index)) => {
            lists.iter().map(|all| items(&skip(all, index)).into_iter().next().unwrap_or_default()).collect()
        }
        _ => fewer(lists.iter().flat_map(|all| items(all))),
    }
}

/// Drops a list's first items, but never an unknown one, because that may stand for any number of items.
pub fn skip(all: &str, count: usize) -> String {
    let all = items(all);
    list(&all[all.iter().take(count).take_while(|item| !item.contains(LOOSE)).count()..])
}
