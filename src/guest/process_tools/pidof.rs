//! `pidof`, with the options of sysvinit and procps.

use std::ffi::OsString;

use clap::Parser;

use super::process::file_name;
use super::{Process, exit_code, parse, print};
use crate::common::sys::processes;

/// Lists the workspace's processes that run one of the programs. This version is dual's.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Pidof {
    programs: Vec<String>,
    #[arg(short, long)]
    single_shot: bool,
    #[arg(short, long)]
    quiet: bool,
    /// Also lists the shells that run a script of that name
    #[arg(short = 'x')]
    scripts: bool,
    #[arg(short, long, value_delimiter = ',', value_parser = omitted)]
    omit_pid: Vec<u32>,
    #[arg(short = 'd', short_alias = 'S', long, default_value = " ")]
    separator: String,
    /// Changes nothing, because only the container's processes are listed in any case
    #[arg(short, long)]
    check_root: bool,
}

pub fn run(arguments: &[OsString]) -> i32 {
    let options: Pidof = parse("pidof", arguments);
    let mut all = Process::all();
    all.retain(|process| process.state != 'Z' && !options.omit_pid.contains(&process.pid.unsigned_abs()));
    all.sort_by_key(|process| (process.age, -process.pid));
    let mut pids: Vec<String> = Vec::new();
    for program in &options.programs {
        let found = all.iter().filter(|process| options.runs(process, program)).map(|it| it.pid.to_string());
        pids.extend(found.take(if options.single_shot { 1 } else { usize::MAX }));
    }
    if !options.quiet && !pids.is_empty() {
        print(pids.join(&options.separator));
    }
    exit_code(!pids.is_empty())
}

impl Pidof {
    fn runs(&self, process: &Process, program: &str) -> bool {
        let is_it = |word: &str| word == program || file_name(word) == program;
        let is_script = |word: &String| is_it(word) && file_name(word) == process.full_name();
        process.arguments.first().is_some_and(|word| is_it(word))
            || processes::program(process.pid).is_some_and(|file| is_it(&file.to_string_lossy()))
            || program.contains('/') && process.runs_file(program)
            || self.scripts && process.arguments.iter().any(is_script)
    }
}

fn omitted(text: &str) -> Result<u32, std::num::ParseIntError> {
    if text == "%PPID" { Ok(std::os::unix::process::parent_id()) } else { text.parse() }
}
