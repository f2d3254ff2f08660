//! `killall`, with the options of psmisc.

use std::collections::BTreeSet;
use std::ffi::{OsString, c_int};
use std::time::Duration;

use clap::Parser;

use super::process::user_id;
use super::{Process, exit_code, parse, pattern, print, signal};
use crate::common::model::report::Result;

const WAIT_INTERVAL: Duration = Duration::from_millis(50);

/// Signals the workspace's processes that have one of the names. This version is dual's.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Killall {
    #[arg(required_unless_present_any = ["user", "list"])]
    names: Vec<String>,
    /// Also as -9 or -KILL
    #[arg(short, long, default_value = "TERM", value_parser = signal::named)]
    signal: c_int,
    #[arg(short, long)]
    exact: bool,
    #[arg(short = 'I', long)]
    ignore_case: bool,
    #[arg(short, long)]
    regexp: bool,
    #[arg(short = 'g', long)]
    process_group: bool,
    #[arg(short, long, value_parser = user_id)]
    user: Option<u32>,
    #[arg(short, long, value_parser = age)]
    older_than: Option<Duration>,
    #[arg(short, long, value_parser = age)]
    younger_than: Option<Duration>,
    #[arg(short, long)]
    list: bool,
    #[arg(short, long)]
    quiet: bool,
    #[arg(short, long)]
    verbose: bool,
    #[arg(short, long)]
    wait: bool,
}

pub fn run(arguments: &[OsString]) -> Result<i32> {
    let options: Killall = parse("killall", &signal::spelled_out(arguments));
    if options.list {
        print(signal::NAMES);
        return Ok(0);
    }
    let mut all = Process::all();
    all.retain(|process| {
        options.user.is_none_or(|user| process.real_user == user)
            && options.older_than.is_none_or(|age| process.age >= age)
            && options.younger_than.is_none_or(|age| process.age <= age)
    });
    let mut for_each_name: Vec<Vec<&Process>> = Vec::new();
    for name in &options.names {
        let found = options.named(name, &all)?;
        if found.is_empty() && !options.quiet {
            eprintln!("{name}: no process found");
        }
        for_each_name.push(found);
    }
    if options.names.is_empty() {
        for_each_name.push(all.iter().collect());
    }

    let target = |process: &Process| if options.process_group { -process.group } else { process.pid };
    let mut signalled: BTreeSet<i32> = BTreeSet::new();
    for &process in for_each_name.iter().flatten() {
        if !signalled.contains(&target(process)) && signal::send("killall", target(process), options.signal) {
            signalled.insert(target(process));
            if options.verbose {
                eprintln!("Killed {}({}) with signal {}", process.name, process.pid, options.signal);
            }
        }
    }
    let was_signalled = |process: &Process| signalled.contains(&target(process));
    while options.wait && Process::all().iter().any(|process| was_signalled(process) && process.state != 'Z') {
        std::thread::sleep(WAIT_INTERVAL);
    }
    Ok(exit_code(for_each_name.iter().all(|found| found.iter().any(|process| was_signalled(process)))))
}

impl Killall {
    fn named<'a>(&self, name: &str, all: &'a [Process]) -> Result<Vec<&'a Process>> {
        if name.contains('/') && !self.regexp {
            return Ok(all.iter().filter(|process| process.runs_file(name)).collect());
        }
        let text = if self.regexp { name.into() } else { format!("^{}$", regex_lite::escape(name)) };
        let regex = pattern(&text, self.ignore_case)?;
        let matches = |it: &&Process| regex.is_match(it.full_name()) || !self.exact && regex.is_match(&it.name);
        Ok(all.iter().filter(matches).collect())
    }
}

/// Reads a time such as `90s` or `2h`.
fn age(text: &str) -> std::result::Result<Duration, &'static str> {
    const DAY: u64 = 86_400;
    let units = [('s', 1), ('m', 60), ('h', 3600), ('d', DAY), ('w', 7 * DAY), ('M', 28 * DAY), ('y', 365 * DAY)];
    let seconds = |(unit, length): (char, u64)| text.strip_suffix(unit)?.parse::<u64>().ok()?.checked_mul(length);
    units.into_iter().find_map(seconds).map(Duration::from_secs).ok_or("give a number and one of s, m, h, d, w, M or y")
}
