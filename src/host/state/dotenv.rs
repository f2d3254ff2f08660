//! Reads a `.env` for the variables that tell where compose finds its files.

use std::collections::BTreeMap;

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
