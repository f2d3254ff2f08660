//! The Dockerfile of a build whose files are at a URL. BuildKit fetches it, because only BuildKit knows every kind of URL
//! and login.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::docker::{DockerError, Result, steps};

const URL_STARTS: [&str; 6] = ["http://", "https://", "git://", "ssh://", "git@", "github.com/"];

pub fn is_url(place: &str) -> bool {
    URL_STARTS.iter().any(|start| place.starts_with(start)) && !Path::new(place).exists()
}

/// `flags` are those of `docker build` that find the Dockerfile, or log in to fetch it. Nothing is built.
pub fn dockerfile(call: &Invocation, context: &str, flags: impl IntoIterator<Item = String>) -> Result<String> {
    let start = ["docker", "build", "--call=targets,format=json", "--progress=quiet"].map(String::from);
    let words = start.into_iter().chain(flags).chain([context.into()]).map(OsString::from);
    let mut command = steps::command(&call.with_argv(words.collect()))?;
    let answer = command.env("DOCKER_BUILDKIT", "1").stdin(Stdio::null()).output();
    let answer = answer.map_err(DockerError::io("run buildx"))?;
    source(&answer.stdout).ok_or_else(|| {
        let cause = String::from_utf8_lossy(&answer.stderr);
        let message = format!("cannot tell which images the build's Dockerfile at a URL builds on: {}", cause.trim());
        let hint = "dual reads it with buildx 0.15 or later; or build from a clone, or with DOCKER_BUILDKIT=0";
        DockerError::Refused(Failure::new(message).hint(hint))
    })
}

fn source(printed: &[u8]) -> Option<String> {
    let targets: Value = serde_json::from_slice(printed).ok()?;
    Some(String::from_utf8_lossy(&BASE64_STANDARD.decode(targets["sources"][0].as_str()?).ok()?).into())
}
