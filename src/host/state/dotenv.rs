//! Reads a `.env` for the variables that tell where compose finds its files.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::{Result, StateError, files};

/// The file's text. As for compose, its size is not limited, a byte that is not UTF-8 spoils only its own line,
/// and a directory of that name holds no variables.
pub fn read(file: &Path) -> Result<String> {
    if file.is_dir() || file.canonicalize().is_ok_and(|real| real == Path::new("/dev/null")) {
        return Ok(String::new());
    }
    let mut bytes = Vec::new();
    // Opening a pipe would take its writer away from compose.
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(StateError::NotAFile(file.into()));
    }
    match files::open_regular(file, File::options().read(true)).and_then(|mut file| file.read_to_end(&mut bytes)) {
        Err(cause) if !files::is_absence(&cause) => Err(StateError::Read { path: file.into(), cause }),
        _ => {
            Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
        }
    }
}

/// An entry in a syntax that only compose knows is left out, so that it does not hide the others.
pub fn variables(text: &str) -> BTreeMap<String, String> {
    let (mut lines, mut known) = (text.lines(), Vec::new());
    while let Some(line) = lines.next() {
        if dotenvy::from_read_iter(line.as_bytes()).all(|pair| pair.is_ok()) {
            known.push(line);
        } else if let Some(quote) = open_quote(line) {
            lines.find(|line| line.contains(quote));
        }
    }
    dotenvy::from_read_iter(known.join("\n").as_bytes()).flatten().collect()
}

/// Of a value that goes on in the next line.
fn open_quote(line: &str) -> Option<char> {
    let mut value = line.split_once('=')?.1.trim_start().chars();
    value.next().filter(|quote| ['"', '\''].contains(quote) && !value.as_str().contains(*quote))
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_odd_value_neither_hides_a_variable_nor_sets_one() {
        let found = super::variables("TITLE=Joe's shop\nFILE=Dev\nNOTE=\"one\nFILE=other\ntwo\"\nDIR=${FILE}/x\n");
        assert_eq!([&found["FILE"], &found["DIR"]], ["Dev", "Dev/x"]);
    }
}
