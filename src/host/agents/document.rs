//! An agent's settings file as a syntax tree, which prints back exactly the text that it was parsed from.

use std::path::Path;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstNode, CstObject, CstObjectProp, CstRootNode};

use crate::common::model::report::{Failure, Result};
use crate::host::state::text;

const BOM: &str = "\u{feff}";
/// The parser's tree drops blank lines next to anything that it adds. So each blank line holds this comment until the
/// tree is printed. The comment ends in a Unicode noncharacter, which no real file has.
const BLANK_LINE: &str = "//\u{ffff}";

/// The syntax that editors accept in a settings file: JSON with comments and trailing commas.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub struct Document {
    bom: &'static str,
    pub root: CstRootNode,
}

/// The file's exact text, or `None` if there is no such file.
pub fn read(file: &Path) -> Result<Option<String>> {
    // `read_if_there` reports a bad encoding with its line. Its text is not used, because it normalizes line ends.
    if text::read_if_there(file)?.is_none() {
        return Ok(None);
    }
    Ok(Some(String::from_utf8_lossy(&text::bytes(file)?).into_owned()))
}

impl Document {
    pub fn parse(text: &str, file: &Path) -> Result<Self> {
        let (bom, text) = text.strip_prefix(BOM).map_or(("", text), |rest| (BOM, rest));
        let root = CstRootNode::parse(&mark_blank_lines(text), &SYNTAX).map_err(|error| {
            let line = error.line_display();
            Failure::new(format!("cannot read {}:{line}: {}", file.display(), error.kind()))
                .hint(text::syntax_hint(text, line, "JSON"))
        })?;
        Ok(Self { bom, root })
    }

    pub fn text(&self) -> String {
        format!("{}{}", self.bom, self.root).replace(BLANK_LINE, "")
    }
}

fn mark_blank_lines(text: &str) -> String {
    let mark = |line: &str| match line.find(['\r', '\n']) {
        Some(end) if line.trim_ascii().is_empty() => [&line[..end], BLANK_LINE, &line[end..]].concat(),
        _ => line.into(),
    };
    text.split_inclusive('\n').map(mark).collect()
}

/// The last property of that name, because the agents read the last if a name is repeated.
pub fn property(object: &CstObject, name: &str) -> Option<CstObjectProp> {
    object.properties().into_iter().rfind(|property| property.decoded_name().as_deref() == Some(name))
}

pub fn string(object: &CstObject, name: &str) -> Option<String> {
    property(object, name)?.value()?.as_string_lit()?.decoded_value().ok()
}

/// Whether a list or an object holds neither a value nor a comment.
pub fn is_empty(container: impl Into<CstNode>) -> bool {
    let is_blank = |node: &CstNode| node.is_whitespace() || node.is_newline() || node.to_string() == BLANK_LINE;
    container.into().children().iter().all(|node| node.is_token() || is_blank(node))
}
