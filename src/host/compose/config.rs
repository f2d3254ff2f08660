//! Asks `compose config` what a project's files mean.

use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use super::model::Model;
use super::overlay::Overlay;

/// Which of a project's services a model has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Profiles {
    /// Those whose profiles are on. Compose also checks that they can run together.
    Active,
    /// All of them. They may contradict each other, as two that have one `container_name` do.
    All,
}

/// Makes the command that runs compose on a project, up to compose's verb. It adds the given file after the project's.
pub type ComposeCommand<'a> = &'a dyn Fn(Option<&Path>) -> Command;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot run compose: {0}")]
    NotRunnable(#[from] io::Error),
    /// `stderr` has compose's reason, which the caller should show.
    #[error("compose cannot read the project, so nothing was run")]
    Rejected { code: i32, stderr: String },
    #[error("cannot read what `compose config` printed: {0}")]
    Unreadable(String),
}

impl ConfigError {
    /// Shows compose's own reason, to which an error's hint can then refer.
    pub fn show_reason(&self) {
        if let Self::Rejected { stderr, .. } = self {
            let _ = io::stderr().write_all(stderr.as_bytes());
        }
    }
}

/// The model of the project. It is asked for in JSON, because YAML leaves it open whether `12e4567` is a number.
pub fn model(compose: ComposeCommand<'_>, profiles: Profiles) -> Result<Model, ConfigError> {
    let (before, after): (&[&str], &[&str]) = match profiles {
        Profiles::Active => (&[], &[]),
        Profiles::All => (&["--profile", "*"], &["--no-consistency"]),
    };
    let config =
        |overlay: Option<&Path>, flags: &[&str]| print(compose(overlay), &[before, &["config"], after, flags].concat());
    let printed = match config(None, &["--format", "json"]) {
        // Compose 1, the first releases of compose 2, and podman-compose.
        Err(ConfigError::Rejected { stderr, .. }) if is_about_a_flag(&stderr) => {
            print(compose(None), &[before, &["config"]].concat())
        }
        // `config` reads every service's `env_file`, while `up` reads only those of the services that it starts.
        Err(ConfigError::Rejected { stderr, .. }) if is_about_an_env_file(&stderr) => {
            let mut overlay = Overlay::default();
            for key in config(None, &["--services"])?.lines() {
                overlay.service(key)["env_file"] = Overlay::removing();
            }
            let mut file = tempfile::Builder::new().prefix("dual-").suffix(".yaml").tempfile()?;
            file.write_all(overlay.to_string().as_bytes())?;
            config(Some(file.path()), &["--format", "json"])
        }
        printed => printed,
    };
    Model::parse(&printed?).map_err(ConfigError::Unreadable)
}

/// Runs compose with these words after its flags, and returns its stdout.
pub fn print(mut compose: Command, words: &[&str]) -> Result<String, ConfigError> {
    let output = compose.args(words).stdin(Stdio::null()).output()?;
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    // Some builds of compose 1 exit with 0 after they have refused a flag.
    if !output.status.success() || is_about_a_flag(&stderr) {
        return Err(ConfigError::Rejected { code: output.status.code().unwrap_or(1).max(1), stderr });
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn is_about_a_flag(stderr: &str) -> bool {
    ["Usage: config [options]", "unknown flag: --no-consistency", "unrecognized arguments: --no-consistency"]
        .iter()
        .any(|words| stderr.contains(words))
}

/// The file is missing, or cannot be opened, or has a line that compose rejects.
fn is_about_an_env_file(stderr: &str) -> bool {
    ["env file ", "failed to load ", "failed to read ", "permission denied"]
        .iter()
        .any(|words| stderr.to_lowercase().contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads the model from a shell script that stands in for compose. Returns the outcome, and how often it ran.
    fn with_script(script: &str) -> (Result<Model, ConfigError>, usize) {
        let runs = std::cell::Cell::new(0);
        let compose = |overlay: Option<&Path>| {
            runs.set(runs.get() + 1);
            let mut command = Command::new("/bin/sh");
            command.args(["-c", script, "compose"]).env("OVERLAY", overlay.unwrap_or("".as_ref()));
            command
        };
        (model(&compose, Profiles::All), runs.get())
    }

    #[test]
    fn compose_is_asked_again_only_where_that_can_help() {
        let old = r#"case "$*" in *json) echo 'Usage: config [options]' >&2; exit; esac; echo 'name: old'"#;
        let missing_file = r#"case "$*" in *--services) echo web; exit; esac
            grep -qsF '"web":{"env_file": !reset []}' "$OVERLAY" && echo '{"name": "reset"}' && exit
            echo 'env file /a/.env.local not found' >&2; exit 1"#;
        for (script, name, runs) in [
            (r#"echo '{"name": "12e4567"}'"#, Some("12e4567"), 1),
            (old, Some("old"), 2),
            (missing_file, Some("reset"), 3),
            ("echo 'yaml: line 2: did not find expected key' >&2; exit 15", None, 1),
            ("echo 'failed to read /a/.env: line 1' >&2; exit 1", None, 2),
        ] {
            let (model, counted) = with_script(script);
            assert_eq!((model.as_ref().ok().and_then(Model::name), counted), (name, runs), "{script}");
        }
    }
}
