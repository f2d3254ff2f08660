//! Expands a shell word as far as that can be done without running anything.

use brush_parser::ParserOptions;
use brush_parser::word::{self, Parameter, ParameterExpr, WordPiece, WordPieceWithSource};

use super::script::Walk;

/// Stands for text that only the running shell knows.
pub const UNKNOWN: char = '\u{e000}';
/// The same outside quotes, where it may be any number of words, or none.
pub const LOOSE: char = '\u{e002}';
/// Marks where the shell would split a word.
const SPLIT: char = '\u{e001}';
/// A variable that doubles itself line by line must not fill the memory.
const MAX_VALUE: usize = 1 << 16;

impl Walk {
    /// The arguments that a word becomes.
    pub fn fields(&mut self, word: &str) -> Option<Vec<String>> {
        let pieces = word::parse(word, &ParserOptions::default()).ok()?;
        let text = self.expand(word, &pieces, false)?;
        let is_quoted = word.contains(['"', '\'']) && !text.contains(SPLIT);
        Some(text.split(SPLIT).filter(|field| is_quoted || !field.is_empty()).map(String::from).collect())
    }

    /// Where the shell does not split, as in an assignment.
    pub fn joined(&mut self, word: &str) -> Option<String> {
        self.fields(word).map(|fields| fields.join(" "))
    }

    /// A here-document, in which quotes are plain text.
    pub fn document(&mut self, text: &str) -> Option<String> {
        self.expand(text, &word::parse_heredoc(text, &ParserOptions::default()).ok()?, true)
    }

    fn expand(&mut self, source: &str, pieces: &[WordPieceWithSource], is_quoted: bool) -> Option<String> {
        let mut text = String::new();
        for piece in pieces {
            let (value, is_list): (Option<String>, bool) = match &piece.piece {
                WordPiece::Text(plain) | WordPiece::SingleQuotedText(plain) => {
                    text.push_str(plain);
                    continue;
                }
                WordPiece::AnsiCQuotedText(plain) => {
                    text.push_str(&plain.replace("\\n", "\n"));
                    continue;
                }
                WordPiece::EscapeSequence(escape) => {
                    text.push_str(escape.strip_prefix('\\').filter(|rest| *rest != "\n").unwrap_or_default());
                    continue;
                }
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    text.push_str(&self.expand(source, inner, true)?);
                    continue;
                }
                WordPiece::TildeExpansion(_) => (Some("~".into()), false),
                WordPiece::ArithmeticExpression(arithmetic) => {
                    (self.deeper(|walk| walk.document(&arithmetic.value)).map(|_| None)?, false)
                }
                WordPiece::CommandSubstitution(script) | WordPiece::BackquotedCommandSubstitution(script) => {
                    (self.substitution(script)?, false)
                }
                WordPiece::ParameterExpansion(expression) => {
                    let is_list = matches!(
                        expression,
                        ParameterExpr::Parameter {
                            parameter: Parameter::NamedWithAllIndices { .. } | Parameter::Special(_),
                            ..
                        }
                    );
                    let written = source.get(piece.start_index..piece.end_index).unwrap_or_default();
                    (self.deeper(|walk| walk.parameter(expression, written))?, is_list)
                }
            };
            let value = value.filter(|value| value.len() < MAX_VALUE).unwrap_or(UNKNOWN.into());
            let unquoted = |c: char| {
                if c == UNKNOWN {
                    LOOSE
                } else if c.is_ascii_whitespace() {
                    SPLIT
                } else {
                    c
                }
            };
            let quoted = |c: char| if c == LOOSE { UNKNOWN } else { c };
            text.extend(value.chars().map(if !is_quoted || is_list { unquoted } else { quoted }));
        }
        Some(text)
    }

    /// `$(command -v docker)` and its like stand for the name in them.
    fn substitution(&mut self, script: &str) -> Option<Option<String>> {
        let printed = self.script(script)?;
        Some(match &shlex::split(script).unwrap_or_default()[..] {
            [finder, words @ ..] if ["which", "command", "type", "whence"].contains(&finder.as_str()) => {
                words.iter().find(|word| !word.starts_with('-')).map(|name| format!("{UNKNOWN}/{name}"))
            }
            _ => printed.map(|text| text.trim_end().into()),
        })
    }

    fn parameter(&mut self, expression: &ParameterExpr, written: &str) -> Option<Option<String>> {
        let (parameter, default) = match expression {
            ParameterExpr::Parameter { parameter, .. } => (parameter, None),
            ParameterExpr::UseDefaultValues { parameter, default_value, .. }
            | ParameterExpr::AssignDefaultValues { parameter, default_value, .. } => {
                (parameter, default_value.as_deref())
            }
            ParameterExpr::IndicateErrorIfNullOrUnset { parameter, .. } if !written.contains(['(', '`']) => {
                (parameter, None)
            }
            ParameterExpr::UseAlternativeValue { alternative_value: Some(value), .. } => {
                return self.joined(value).map(Some);
            }
            // Its value is unknown, but its pattern or index may run a command.
            _ => return self.document(written.trim_start_matches("${")).map(|_| None),
        };
        let default = match default {
            Some(default) => Some(self.joined(default)?),
            None => None,
        };
        let (Parameter::Named(name) | Parameter::NamedWithAllIndices { name, .. }) = parameter else {
            return Some(default);
        };
        if let (ParameterExpr::AssignDefaultValues { .. }, Some(default)) = (expression, &default) {
            self.assign(name, &self.variables.get(name).unwrap_or(default).clone());
        }
        let by_convention = (name == "DOCKER_BIN").then(|| "docker".into());
        Some(self.variables.get(name).cloned().or(default).or(by_convention))
    }
}
