//! dual's lasting processes, and what they hold.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::process::Pid;

use crate::support::Sandbox;

pub const BROKER: &str = "__broker";
/// Any of its processes: the listener, a session or the mux.
pub const SUPERVISOR: &str = "__supervise";

pub struct Process {
    pub pid: Pid,
    pub role: String,
}

/// By role: processes, descriptors, and resident KiB.
pub type Usage = BTreeMap<String, [u64; 3]>;

/// A supervisor runs the installation's own file, under another path.
pub fn all(s: &Sandbox) -> Vec<Process> {
    let id = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    let copies = s.ok("find ~/.dual -type f -name dual");
    let binaries: Vec<(u64, u64)> = copies.lines().filter_map(|path| fs::metadata(path).ok().map(id)).collect();
    let look = |entry: fs::DirEntry| {
        binaries.contains(&id(entry.path().join("exe").metadata().ok()?)).then_some(())?;
        let words = fs::read_to_string(entry.path().join("cmdline")).ok()?;
        let role = words.split('\0').nth(1).filter(|word| word.starts_with("__")).unwrap_or("shim");
        Some(Process { pid: Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?, role: role.into() })
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(look).collect()
}

pub fn usage(s: &Sandbox) -> Usage {
    let mut usage = Usage::new();
    for Process { pid, role } in all(s) {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, Iterator::count);
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next()?.parse().ok());
        let sums = usage.entry(role).or_default();
        *sums = [sums[0] + 1, sums[1] + descriptors as u64, sums[2] + resident.unwrap_or(0)];
    }
    usage
}

/// Prints both, and returns the sums that grew by more than a fifth.
pub fn compare(before: &Usage, after: &Usage) -> Vec<String> {
    println!("| Role | Processes | Descriptors | KiB |\n| --- | --- | --- | --- |");
    let mut findings = Vec::new();
    for (role, now) in after {
        let then = before.get(role).copied().unwrap_or_default();
        println!("| {role} | {} |", [0, 1, 2].map(|sum| format!("{} to {}", then[sum], now[sum])).join(" | "));
        if (0..3).any(|sum| now[sum] * 5 > then[sum] * 6) {
            findings.push(format!("{role} grew from {then:?} to {now:?}"));
        }
    }
    findings
}
