//! Reads amounts of memory and CPU.

use toml::de::DeValue;

use super::devcontainer::units;
use super::values::{Checked, Fault, TomlEntry, integer};
use crate::common::model::report::closest;

/// With less, a container could not hold dual's own processes and a shell.
const MIN_MEMORY: u64 = 16 << 20;
/// The least that an engine accepts.
const MIN_MILLICORES: u32 = 10;

/// The top-level `memory`, in bytes. As in docker, every unit is a power of 1024.
pub fn memory_bytes(entry: &TomlEntry<'_>) -> Checked<u64> {
    let (number, unit) = quantity(entry, "memory = \"4Gi\"")?;
    match units::bytes(&format!("{number}{}", unit.trim_end_matches(['i', 'I']))).map(i64::unsigned_abs) {
        Some(bytes) if bytes >= MIN_MEMORY => Ok(bytes),
        Some(_) if !unit.is_empty() => {
            let cause = format!("`memory` cannot be less than \"{}Mi\"", MIN_MEMORY >> 20);
            Err(entry.fault(cause, format!("did you mean \"{number}Gi\"?")))
        }
        _ => Err(bad_memory(entry, &number, &unit)),
    }
}

/// The fault of an amount of memory whose unit is absent or unknown.
pub fn bad_memory(entry: &TomlEntry<'_>, number: &str, unit: &str) -> Fault {
    let is_small = number.split('.').next().is_some_and(|whole| whole.len() < 3);
    let means_gigabytes = closest(unit, &["gi", "mi"]).map_or(is_small, |meant| meant == "gi");
    let hint = format!("did you mean \"{number}{}\"?", if means_gigabytes { "Gi" } else { "Mi" });
    entry.fault(format!("`memory` cannot be \"{number}{unit:.20}\""), hint)
}

/// The top-level `cpu`, in thousandths of a core.
pub fn millicores(entry: &TomlEntry<'_>) -> Checked<u32> {
    let text = cpu_quantity(entry)?;
    let (number, factor) = text.strip_suffix('m').map_or((text.as_str(), 1000.0), |number| (number, 1.0));
    match number.parse::<f64>().map(|number| (number * factor).round() as u32) {
        Ok(millicores) if millicores >= MIN_MILLICORES => Ok(millicores),
        _ => Err(entry.fault("`cpu` cannot be less than a hundredth of a core", "for example: cpu = \"0.5\"")),
    }
}

/// An amount of CPU as Kubernetes writes it, such as `4` or `500m`.
pub fn cpu_quantity(entry: &TomlEntry<'_>) -> Checked<String> {
    let (number, unit) = quantity(entry, "cpu = \"4\"")?;
    match unit.as_str() {
        "" | "m" => Ok(number + &unit),
        _ => Err(entry.fault(
            format!("`cpu` has no unit `{unit:.20}`"),
            "give cores, as in \"4\", or thousandths of one, as in \"500m\"",
        )),
    }
}

/// A number above zero, and the unit that follows it.
pub fn quantity(entry: &TomlEntry<'_>, example: &str) -> Checked<(String, String)> {
    let text = match entry.value {
        DeValue::Integer(_) => integer(entry).map(|number| number.to_string()),
        DeValue::Float(number) => Some(number.as_str().into()),
        other => other.as_str().map(|text| text.trim().into()),
    };
    let text = text.ok_or_else(|| entry.mistyped("an amount", example))?;
    if text.contains(',') {
        let hint = "write a decimal point as `.`, and nothing between thousands";
        return Err(entry.fault(format!("`{}` cannot be \"{text:.80}\"", entry.key), hint));
    }
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    match number.parse::<f64>() {
        Ok(amount) if amount > 0.0 && number.len() < 20 => Ok((number.into(), unit.trim().into())),
        _ => Err(entry.fault(format!("`{}` cannot be \"{text:.80}\"", entry.key), format!("for example: {example}"))),
    }
}

#[cfg(test)]
mod tests {
    use crate::host::config::files::Texts;

    #[test]
    fn an_amount_is_read_as_docker_or_kubernetes_would_write_it() {
        let limits = |text: String| Texts::stored("/w".as_ref(), &text).parse().settings.limits;
        for (value, mebibytes) in [
            ("'4Gi'", 4096),
            ("'4g'", 4096),
            ("' 4 GB '", 4096),
            ("'1.5GiB'", 1536),
            ("'512m'", 512),
            ("'512Mi'", 512),
            ("1073741824", 1024),
        ] {
            assert_eq!(limits(format!("memory = {value}")).memory_bytes, Some(mebibytes << 20), "{value}");
        }
        for (value, millicores) in [("'2'", 2000), ("2", 2000), ("0.5", 500), ("'1.25'", 1250), ("'250m'", 250)] {
            assert_eq!(limits(format!("cpu = {value}")).millicores, Some(millicores), "{value}");
        }
    }
}
