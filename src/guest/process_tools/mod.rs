//! `pgrep`, `pkill`, `killall` and `pidof` for a container that shares the engine's pids.
//!
//! The image's own tools would match every process of the machine there, and so end the siblings' servers and the
//! user's editor. These see only the container's processes. Only some versions of the image's tools can be told to do
//! that, so dual has its own.

mod killall;
mod pgrep;
mod pidof;
mod process;
mod signal;

use std::ffi::{OsStr, OsString};
use std::io::Write;

use clap::Parser;

use self::process::Process;
use crate::common::model::report::{Failure, Result};

/// The exit code of these tools for a bad command line.
const USAGE: i32 = 2;

/// Returns `None` if dual has no tool of that name.
pub fn run(name: &OsStr, arguments: &[OsString]) -> Option<Result<i32>> {
    Some(match name.to_str()? {
        "pgrep" => pgrep::list(arguments),
        "pkill" => pgrep::kill(arguments),
        "killall" => killall::run(arguments),
        "pidof" => Ok(pidof::run(arguments)),
        _ => return None,
    })
}

/// Exits, as the real tools do, if the command line is bad or asks for help.
fn parse<T: Parser>(name: &str, arguments: &[OsString]) -> T {
    T::parse_from([&[name.into()], arguments].concat())
}

fn usage(message: String) -> Failure {
    Failure::new(message).hint("`--help` lists what dual's version of this tool takes").code(USAGE)
}

/// Compiles an extended regular expression.
fn pattern(text: &str, ignores_case: bool) -> Result<regex_lite::Regex> {
    let built = regex_lite::RegexBuilder::new(text).case_insensitive(ignores_case).build();
    built.map_err(|error| usage(format!("`{text}` is not a regular expression: {error}")))
}

fn print(line: impl std::fmt::Display) {
    // A reader such as `head` may have left, which changes nothing about what matched.
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn exit_code(has_succeeded: bool) -> i32 {
    i32::from(!has_succeeded)
}
