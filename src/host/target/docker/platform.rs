//! Which platform the workspace's image must be for, and whether an image is for that platform.

use crate::host::target::Subject;

/// The key `platform`, or else the variable that docker's own pull, create and build read.
pub fn wanted(subject: Subject<'_>) -> Option<String> {
    let of_caller = || subject.invocation.text_variable("DOCKER_DEFAULT_PLATFORM").map(String::from);
    subject.settings.platform.clone().or_else(of_caller).filter(|platform| !platform.is_empty())
}

/// A variant counts only where both sides name one.
pub fn matches(wanted: &str, found: &str) -> bool {
    let (wanted, found) = (parts(wanted), parts(found));
    let is_same_variant = wanted.2.is_empty() || found.2.is_empty() || wanted.2 == found.2;
    (wanted.0, wanted.1) == (found.0, found.1) && is_same_variant
}

/// The platform as an inspection takes it.
pub fn as_json(platform: &str) -> String {
    let (os, architecture, variant) = parts(platform);
    let variant = if variant.is_empty() { variant } else { format!("v{variant}") };
    serde_json::json!({ "os": os, "architecture": architecture, "variant": variant }).to_string()
}

/// The system, the architecture by Go's name for it, and the variant.
fn parts(platform: &str) -> (String, String, String) {
    let platform = platform.trim().to_lowercase();
    let (system, rest) = platform.split_once('/').unwrap_or(("linux", &platform));
    let (architecture, variant) = rest.split_once('/').unwrap_or((rest, ""));
    let architecture = match architecture {
        "x86_64" | "x86-64" => "amd64",
        "aarch64" => "arm64",
        "i386" => "386",
        "armhf" | "armel" => "arm",
        other => other,
    };
    (system.into(), architecture.into(), variant.trim_start_matches('v').into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn other_spellings_match_and_other_platforms_do_not() {
        for (wanted, found, expected) in [
            ("linux/amd64", "linux/amd64", true),
            ("Linux/x86_64", "linux/amd64", true),
            ("amd64", "linux/amd64", true),
            ("linux/aarch64", "linux/arm64/v8", true),
            ("linux/arm64/v8", "linux/arm64", true),
            ("linux/arm/v6", "linux/arm/v7", false),
            ("linux/arm64", "linux/amd64", false),
            ("windows/amd64", "linux/amd64", false),
        ] {
            assert_eq!(super::matches(wanted, found), expected, "{wanted} {found}");
        }
    }
}
