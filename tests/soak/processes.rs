//! dual's lasting processes, and what they hold.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::Pid;

use crate::support::Sandbox;
use crate::support::rig::Rig;

pub const BROKER: &str = "__broker";
/// Any of the supervisor's processes: the listener, a session or the mux.
pub const SUPERVISOR: &str = "__supervise";

const ROUTER: &str = "__router";
/// The router keeps 16 to 48 unconnected sockets for each workspace, and has about 32 at first.
const SPARE_SOCKETS: u64 = 16 * (crate::WORKTREES + crate::checkouts::COUNT) as u64;

pub struct Process {
    pub pid: Pid,
    pub role: String,
}

/// By role: processes, descriptors, and resident KiB.
pub type Usage = BTreeMap<String, [u64; 3]>;

/// dual's processes on the host and in the rig's containers.
pub fn all(s: &Sandbox, rig: &Rig) -> Vec<Process> {
    let on_host = s.processes();
    let look = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let words = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let role = words.split('\0').find(|word| word.starts_with("__")).unwrap_or("shim");
        let is_in_rig = || fs::read_to_string(entry.path().join("cgroup")).is_ok_and(|it| it.contains(&rig.name));
        let is_inside = role == SUPERVISOR && is_in_rig();
        (is_inside || on_host.contains(&pid)).then(|| Process { pid, role: role.into() })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(look).collect()
}

pub fn usage(s: &Sandbox, rig: &Rig) -> Usage {
    let mut usage = Usage::new();
    for Process { pid, role } in all(s, rig) {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count);
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
        let sums = usage.entry(role).or_default();
        *sums = [sums[0] + 1, sums[1] + descriptors as u64, sums[2] + resident.unwrap_or(0)];
    }
    usage
}

/// Prints the usage before and after, and returns the sums that grew by more than a tenth, or memory by more than a fifth.
pub fn compare(before: &Usage, after: &Usage) -> Vec<String> {
    println!("| Role | Processes | Descriptors | KiB |\n| --- | --- | --- | --- |");
    let mut findings = Vec::new();
    for (role, now) in after {
        let then = before.get(role).copied().unwrap_or_default();
        println!("| {role} | {} |", [0, 1, 2].map(|sum| format!("{} to {}", then[sum], now[sum])).join(" | "));
        let spare = if role == ROUTER { SPARE_SOCKETS } else { 0 };
        let most = [then[0] * 11 / 10, then[1] * 11 / 10 + spare, then[2] * 6 / 5];
        if now.iter().zip(most).any(|(&sum, most)| sum > most) {
            findings.push(format!("{role} grew from {then:?} to {now:?}"));
        }
    }
    findings
}
