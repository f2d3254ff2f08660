//! `pgrep` and `pkill`, with the options of procps.

use std::cmp::Reverse;
use std::ffi::{OsString, c_int};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::{Args, Parser};

use super::process::{group_id, user_id};
use super::{Process, exit_code, parse, pattern, print, signal, usage};
use crate::common::model::report::Result;
use crate::common::sys::processes;

/// Lists the workspace's processes that match. This version is dual's.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Pgrep {
    #[command(flatten)]
    filter: Filter,
    #[arg(short, long)]
    list_name: bool,
    #[arg(short = 'a', long)]
    list_full: bool,
    #[arg(short, long, default_value = "\n")]
    delimiter: String,
    #[arg(short = 'v', long)]
    inverse: bool,
    #[arg(short, long)]
    quiet: bool,
}

/// Signals the workspace's processes that match. This version is dual's.
#[derive(Parser)]
#[command(version, args_override_self = true)]
struct Pkill {
    #[command(flatten)]
    filter: Filter,
    /// Also as -9 or -KILL
    #[arg(long, default_value = "TERM", value_parser = signal::named)]
    signal: c_int,
    #[arg(short, long)]
    echo: bool,
    #[arg(long)]
    inverse: bool,
}

#[derive(Args)]
struct Filter {
    #[command(flatten)]
    criteria: Criteria,
    #[arg(short, long)]
    full: bool,
    #[arg(short = 'x', long)]
    exact: bool,
    #[arg(short, long)]
    ignore_case: bool,
    #[arg(short = 'A', long)]
    ignore_ancestors: bool,
    #[arg(short, long)]
    count: bool,
}

/// With none of these, every process would match.
#[derive(Args)]
#[group(required = true, multiple = true)]
struct Criteria {
    pattern: Option<String>,
    #[arg(short, long, conflicts_with = "oldest")]
    newest: bool,
    #[arg(short, long)]
    oldest: bool,
    #[arg(short = 'O', long, value_name = "SECONDS")]
    older: Option<u64>,
    #[arg(short = 'P', long, value_delimiter = ',')]
    parent: Vec<i32>,
    #[arg(short = 'g', long, value_delimiter = ',')]
    pgroup: Vec<i32>,
    #[arg(short, long, value_delimiter = ',')]
    session: Vec<i32>,
    #[arg(short = 'u', long, value_delimiter = ',', value_parser = user_id)]
    euid: Vec<u32>,
    #[arg(short = 'U', long, value_delimiter = ',', value_parser = user_id)]
    uid: Vec<u32>,
    #[arg(short = 'G', long, value_delimiter = ',', value_parser = group_id)]
    group: Vec<u32>,
    #[arg(short, long, value_delimiter = ',', value_parser = terminal)]
    terminal: Vec<u64>,
    #[arg(short, long, value_delimiter = ',')]
    runstates: Vec<char>,
    #[arg(short = 'F', long)]
    pidfile: Option<PathBuf>,
}

pub fn list(arguments: &[OsString]) -> Result<i32> {
    let options: Pgrep = parse("pgrep", arguments);
    let found = options.filter.select(Process::all(), options.inverse)?;
    let line = |process: &Process| match options {
        Pgrep { list_full: true, .. } => format!("{} {}", process.pid, process.command_line()),
        Pgrep { list_name: true, .. } => format!("{} {}", process.pid, process.name),
        _ => process.pid.to_string(),
    };
    if options.filter.count {
        print(found.len());
    } else if !options.quiet && !found.is_empty() {
        print(found.iter().map(line).collect::<Vec<String>>().join(&options.delimiter));
    }
    Ok(exit_code(!found.is_empty()))
}

pub fn kill(arguments: &[OsString]) -> Result<i32> {
    let options: Pkill = parse("pkill", &signal::spelled_out(arguments));
    let found = options.filter.select(Process::all(), options.inverse)?;
    let signalled: Vec<&Process> = found.iter().filter(|it| signal::send("pkill", it.pid, options.signal)).collect();
    if options.echo {
        signalled.iter().for_each(|process| print(format_args!("{} killed (pid {})", process.name, process.pid)));
    }
    if options.filter.count {
        print(found.len());
    }
    Ok(exit_code(!signalled.is_empty()))
}

impl Filter {
    fn select(&self, mut all: Vec<Process>, is_inverse: bool) -> Result<Vec<Process>> {
        let wanted = &self.criteria;
        let text = wanted.pattern.as_ref().map(|text| if self.exact { format!("^(?:{text})$") } else { text.clone() });
        let regex = pattern(&text.unwrap_or_default(), self.ignore_case)?;
        let listed = wanted.pidfile.as_deref().map(pid_in).transpose()?;
        // The number 0 stands for the tool's own group or session.
        let or_own = |ids: &[i32], own: i32| ids.iter().map(|&id| if id == 0 { own } else { id }).collect::<Vec<i32>>();
        let groups = or_own(&wanted.pgroup, processes::own_group());
        let sessions = or_own(&wanted.session, processes::own_session());
        let matches = |process: &Process| {
            allows(&wanted.parent, process.parent)
                && allows(&groups, process.group)
                && allows(&sessions, process.session)
                && allows(&wanted.euid, process.effective_user)
                && allows(&wanted.uid, process.real_user)
                && allows(&wanted.group, process.real_group)
                && allows(&wanted.terminal, process.terminal)
                && allows(&wanted.runstates, process.state)
                && allows(listed.as_slice(), process.pid)
                && wanted.older.is_none_or(|seconds| process.age.as_secs() >= seconds)
                && regex.is_match(&if self.full { process.command_line() } else { process.name.clone() })
        };
        all.retain(|process| matches(process) != is_inverse);
        if self.ignore_ancestors {
            let ancestors: Vec<i32> = processes::lineage(std::process::id() as i32).collect();
            all.retain(|process| !ancestors.contains(&process.pid));
        }
        let start = |process: &Process| (Reverse(process.age), process.pid);
        Ok(match wanted {
            Criteria { newest: true, .. } => all.into_iter().max_by_key(start).into_iter().collect(),
            Criteria { oldest: true, .. } => all.into_iter().min_by_key(start).into_iter().collect(),
            _ => all,
        })
    }
}

fn allows<T: PartialEq>(list: &[T], value: T) -> bool {
    list.is_empty() || list.contains(&value)
}

fn pid_in(file: &Path) -> Result<i32> {
    let text = std::fs::read_to_string(file).ok();
    let pid = text.and_then(|text| text.split_whitespace().next()?.parse().ok());
    pid.ok_or_else(|| usage(format!("cannot read a pid from {}", file.display())).code(1))
}

fn terminal(name: &str) -> std::io::Result<u64> {
    Ok(Path::new("/dev").join(name).metadata()?.rdev())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn every_criterion_must_hold() {
        let process = |(pid, parent, age, line): (i32, i32, u64, &str)| {
            let arguments: Vec<String> = line.split(' ').map(String::from).collect();
            let (name, age) = (arguments[0].clone(), Duration::from_secs(age));
            Process { pid, parent, age, name, arguments, state: 'S', ..Process::default() }
        };
        // The newest process has the lowest pid, as happens once the pids have wrapped around.
        let all = [(10, 30, 1, "node worker.js"), (20, 1, 90, "nodemon app.js"), (30, 20, 60, "node app.js")];
        for (line, expected) in [
            ("node", "10 20 30"),
            ("-x node", "10 30"),
            ("-x node|mon", "10 30"),
            ("app", ""),
            ("-f app[.]js$", "20 30"),
            ("-ix NODEMON", "20"),
            ("-f -f worker", "10"),
            ("-n node", "10"),
            ("-ox node", "30"),
            ("-P 20,30", "10 30"),
            ("-P 20 -f worker", ""),
            ("-O 60", "20 30"),
            ("-vx node", "20"),
            ("-u 0 -r S,R mon", "20"),
            ("-u 5 node", ""),
        ] {
            let options = Pgrep::try_parse_from(format!("pgrep {line}").split(' ')).unwrap();
            let found = options.filter.select(all.map(process).into(), options.inverse).unwrap();
            assert_eq!(found.iter().map(|it| it.pid.to_string()).collect::<Vec<_>>().join(" "), expected, "{line}");
        }
        for line in ["pkill", "pkill -f", "pkill -v node", "pkill one two", "pkill --signal NONE node"] {
            assert!(Pkill::try_parse_from(line.split(' ')).is_err(), "{line}");
        }
    }
}
