//! The container's processes, as `/proc` lists them.

use std::path::Path;

pub struct Process {
    pub is_stopped: bool,
    pub group: i32,
    pub session: i32,
    /// Signals 1 to 31 that it blocks or ignores, as bits.
    deaf_to: u64,
}

impl Process {
    pub fn is_deaf_to(&self, signal: i32) -> bool {
        self.deaf_to & 1 << (signal - 1) != 0
    }
}

pub fn all() -> Vec<Process> {
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| read(&entry.path())).collect()
}

fn read(directory: &Path) -> Option<Process> {
    directory.file_name()?.to_str()?.parse::<u32>().ok()?;
    let stat = std::fs::read(directory.join("stat")).ok()?;
    // The name comes first, in brackets, and may hold anything. The state is proc(5)'s field 3.
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
    Some(Process {
        is_stopped: fields[0] == "T",
        group: number(5).filter(|&group| group > 1)? as i32,
        session: number(6)? as i32,
        deaf_to: number(32)? | number(33)?,
    })
}
