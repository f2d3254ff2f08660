//! Reads sizes, booleans and lists of fields in the syntax of docker's command line.

/// Reads a size such as `2g`, `512 MiB` or `1.5GB`. Every prefix is a power of 1024.
pub fn bytes(text: &str) -> Option<i64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t", "p"]
        .iter()
        .position(|prefix| unit.strip_prefix(prefix).is_some_and(|rest| matches!(rest, "" | "b" | "ib")))?;
    let number: f64 = number.trim().parse().ok().filter(|number| *number >= 0.0)?;
    Some((number * 1024_f64.powi(power as i32)) as i64)
}

pub fn flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    }
}

/// Reads a line of CSV whose fields are `key=value`. A key without a value gets `true`.
pub fn pairs(line: &str) -> Option<Vec<(String, String)>> {
    let mut records = csv::ReaderBuilder::new().has_headers(false).from_reader(line.as_bytes()).into_records();
    let record = records.next()?.ok()?;
    let pairs = record.iter().map(|field| field.split_once('=').unwrap_or((field, "true")));
    Some(pairs.map(|(key, value)| (key.trim().to_lowercase(), value.trim().into())).collect())
}
