//! awk: the strings that it prints or runs. Each statement is taken for each line, whatever its condition.

use std::collections::HashMap;

use super::printf::{printf, unescape};
use crate::host::hook::guarded::PID;
use crate::host::hook::options::Options;
use crate::host::hook::text::{Output, UNKNOWN, is_all_unknown, is_known};
use crate::host::hook::walk::{Found, Walk};

#[derive(Debug, PartialEq, Eq)]
enum Token {
    Text(String),
    Name(String),
    /// `$1`, or `None` for a field that is computed.
    Field(Option<usize>),
    Symbol(char),
}

/// One line of input, and the variables.
struct Record<'a> {
    line: &'a str,
    separator: Option<&'a str>,
    variables: HashMap<String, String>,
}

impl Walk<'_> {
    pub(super) fn awk(&mut self, arguments: &[String]) -> Option<Output> {
        let options = Options::parse(arguments, "-F -v -f -i");
        let (program, files) = match (options.value("-f"), &options.operands[..]) {
            (Some(file), files) => (self.read_file(file)?, files),
            (None, [program, files @ ..]) => (program.to_string(), files),
            (None, []) => return Some(Output::empty()),
        };
        let (tokens, text) = (tokens(&program), self.read_files(files)?);
        let given = options.values("-v").into_iter().filter_map(|word| word.split_once('='));
        let variables = given.map(|(name, value)| (name.into(), value.into())).collect();
        let mut record =
            Record { line: "", separator: options.value("-F").filter(|given| given.len() == 1), variables };
        let mut output = Output::empty();
        for line in text.lines().chain(text.is_empty().then_some("")) {
            self.budget.spend(program.len())?;
            record.line = line;
            // With no action, it prints the lines that it picks.
            if !tokens.contains(&Token::Symbol('{')) {
                output.append(Output::line(line));
            }
            for statement in tokens.split(|token| matches!(token, Token::Symbol(';' | '\n' | '{' | '}'))) {
                output.append(self.awk_statement(statement, &mut record)?);
            }
        }
        Some(output)
    }

    fn awk_statement(&mut self, statement: &[Token], record: &mut Record<'_>) -> Option<Output> {
        let position = |names: &[&str]| {
            statement.iter().position(|token| matches!(token, Token::Name(name) if names.contains(&name.as_str())))
        };
        if let Some(at) = position(&["system"]) {
            let script = self.awk_text(&statement[at + 1..], record)?;
            return self.tentatively(|walk| walk.new_shell(&script, &[]));
        }
        if let Some(at) = position(&["getline"])
            && let [command @ .., Token::Symbol('|')] = &statement[..at]
        {
            let start = command.iter().rposition(|token| *token == Token::Symbol('(')).map_or(0, |at| at + 1);
            let script = self.awk_text(&command[start..], record)?;
            return self.tentatively(|walk| walk.new_shell(&script, &[])).map(|_| Output::empty());
        }
        let Some(at) = position(&["print", "printf"]) else {
            let equals = statement.iter().position(|token| *token == Token::Symbol('='));
            if let Some((before, [_, value @ ..])) = equals.map(|at| statement.split_at(at))
                && let Some(Token::Name(name)) = before.last().filter(|_| value.first() != Some(&Token::Symbol('=')))
            {
                let text = self.awk_text(value, record)?;
                record.variables.insert(name.clone(), text);
            }
            return Some(Output::empty());
        };
        let mut depth: i32 = 0;
        let end = statement[at..].iter().position(|token| {
            depth += i32::from(*token == Token::Symbol('(')) - i32::from(*token == Token::Symbol(')'));
            depth == 0 && matches!(token, Token::Symbol('|' | '>'))
        });
        let (printed, target) = statement[at..].split_at(end.unwrap_or(statement.len() - at));
        let text = match printed {
            [_] => format!("{}\n", record.line),
            [Token::Name(name), values @ ..] if name == "print" => self.awk_values(values, record)?.join(" ") + "\n",
            _ => printf(&self.awk_values(&printed[1..], record)?, self.budget)?,
        };
        let destination = self.awk_text(target, record)?;
        match target.first() {
            None => Some(text.into()),
            Some(Token::Symbol('|')) => self.reading(text.into(), |walk| walk.new_shell(&destination, &[])),
            Some(_) => {
                self.write_file(&destination, &text, true)?;
                let path = self.resolve(&destination)?;
                self.found.push(Found::Write(path));
                Some(Output::empty())
            }
        }
    }

    /// An expression, which may end in a call of `sprintf`.
    fn awk_text(&mut self, tokens: &[Token], record: &Record<'_>) -> Option<String> {
        let call = tokens.iter().position(|token| matches!(token, Token::Name(name) if name == "sprintf"));
        let (before, call) = tokens.split_at(call.unwrap_or(tokens.len()));
        let formatted = printf(&self.awk_values(call.get(1..).unwrap_or_default(), record)?, self.budget)?;
        Some(self.awk_values(before, record)?.concat() + &formatted)
    }

    /// A list with commas, each item of which is a concatenation.
    fn awk_values(&mut self, tokens: &[Token], record: &Record<'_>) -> Option<Vec<String>> {
        let mut values = vec![String::new()];
        for token in tokens {
            let part = match token {
                Token::Symbol(',') => {
                    values.push(String::new());
                    continue;
                }
                // Each side of `condition ? a : b` gets a line.
                Token::Symbol('?' | ':') => Some("\n"),
                Token::Symbol(_) => continue,
                Token::Text(text) => Some(text.as_str()),
                Token::Name(name) => record.variables.get(name).map(String::as_str),
                Token::Field(number) => self.budget.spend(record.line.len()).map(|()| record.field(*number))?,
            };
            self.budget.spend(part.map_or(0, str::len))?;
            values.last_mut()?.push_str(part.unwrap_or(UNKNOWN.encode_utf8(&mut [0; 4])));
        }
        Some(values)
    }
}

impl Record<'_> {
    fn field(&self, number: Option<usize>) -> Option<&str> {
        match (number, self.separator) {
            _ if self.line == PID || is_all_unknown(self.line) => Some(self.line),
            (Some(0), _) => Some(self.line),
            _ if !is_known(self.line) && number != Some(1) => None,
            (number, Some(separator)) => self.line.split(separator).nth(number? - 1),
            (number, None) => self.line.split_whitespace().nth(number? - 1),
        }
    }
}

fn tokens(program: &str) -> Vec<Token> {
    let (mut tokens, mut rest): (Vec<Token>, &str) = (Vec::new(), program);
    while let Some(c) = rest.chars().next() {
        let after = &rest[c.len_utf8()..];
        let word = |text: &str| text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
        // A slash after a value divides.
        let starts_regex =
            matches!(tokens.last(), None | Some(Token::Symbol(_))) && tokens.last() != Some(&Token::Symbol(')'));
        rest = match c {
            ' ' | '\t' => after,
            '#' => &after[after.find('\n').unwrap_or(after.len())..],
            '"' | '/' if c == '"' || starts_regex => {
                let mut is_escaped = false;
                let is_end = |next: char| {
                    let ends = next == c && !is_escaped;
                    is_escaped = next == '\\' && !is_escaped;
                    ends
                };
                let (text, after) = after.split_once(is_end).unwrap_or((after, ""));
                tokens.extend((c == '"').then(|| Token::Text(unescape(text))));
                after
            }
            '$' => {
                let (number, after) = after.split_at(word(after));
                tokens.push(Token::Field(number.parse().ok()));
                after
            }
            _ if word(rest) > 0 => {
                let (name, after) = rest.split_at(word(rest));
                tokens.push(Token::Name(name.into()));
                after
            }
            _ => {
                tokens.push(Token::Symbol(c));
                after
            }
        };
    }
    tokens
}
