//! Expands a shell word as far as that can be done without running anything.

use brush_parser::ParserOptions;
use brush_parser::word::{self, Parameter, ParameterExpr, WordPiece, WordPieceWithSource};

use super::script::Walk;

/// Stands for text that only the running shell knows.
pub const UNKNOWN: char = '\u{e000}';
/// Marks where the shell would split a word.
const SPLIT: char = '\u{e001}';
/// A variable that doubles itself line by line must not fill the memory.
const MAX_VALUE: usize = 1 << 16;

impl Walk {
    /// The arguments that a word becomes. Sets `may_be_more` if unknown text could add others.
    pub fn fields(&mut self, word: &str, may_be_more: &mut bool) -> Option<Vec<String>> {
        let pieces = word::parse(word, &ParserOptions::default()).ok()?;
        let text = self.expand(word, &pieces, false, may_be_more)?;
        let is_quoted = word.contains(['"', '\'']) && !text.contains(SPLIT);
        Some(text.split(SPLIT).filter(|field| is_quoted || !field.is_empty()).map(String::from).collect())
    }

    /// Where the shell does not split, as in an assignment.
    pub fn joined(&mut self, word: &str) -> Option<String> {
        self.fields(word, &mut false).map(|fields| fields.join(" "))
    }

    /// A here-document, in which quotes are plain text.
    pub fn document(&mut self, text: &str) -> Option<String> {
        self.expand(text, &word::parse_heredoc(text, &ParserOptions::default()).ok()?, true, &mut false)
    }

    fn expand(
        &mut self,
        source: &str,
        pieces: &[WordPieceWithSource],
        is_quoted: bool,
        may_be_more: &mut bool,
    ) -> Option<String> {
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
                    text.push_str(&self.expand(source, inner, true, may_be_more)?);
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
            let is_split = !is_quoted || is_list;
            *may_be_more |= is_split && value.contains(UNKNOWN);
            text.push_str(&if is_split {
                value.replace([' ', '\t', '\n'], SPLIT.encode_utf8(&mut [0; 4]))
            } else {
                value
            });
        }
        Some(text)
    }

    /// `$(command -v docker)` and its like stand for the name in them.
    fn substitution(&mut self, script: &str) -> Option<Option<String>> {
        self.script(script)?;
        Some(match &shlex::split(script).unwrap_or_default()[..] {
            [echo, words @ ..] if echo == "echo" && !script.contains(['$', '|', ';', '&', '`']) => {
                Some(words.join(" "))
            }
            [finder, words @ ..] if ["which", "command", "type", "whence"].contains(&finder.as_str()) => {
                words.iter().find(|word| !word.starts_with('-')).map(|name| format!("{UNKNOWN}/{name}"))
            }
            _ => None,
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
        let by_convention = (name == "DOCKER_BIN").then(|| "docker".into());
        Some(self.variables.get(name).cloned().or(default).or(by_convention))
    }
}
