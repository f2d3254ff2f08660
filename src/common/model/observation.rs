//! What a process can see of where it runs. `dual doctor` takes it on both sides.

use std::fs;

pub fn take() -> Vec<(&'static str, String)> {
    let system = rustix::system::uname();
    let variable = |name: &str| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
    let text = |file: &str| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned();
    let (uid, gid) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    vec![
        ("hostname", system.nodename().to_string_lossy().into()),
        ("user", format!("{uid}:{gid}")),
        ("HOME", variable("HOME")),
        ("directory", std::env::current_dir().unwrap_or_default().display().to_string()),
        ("PATH", variable("PATH")),
        ("platform", format!("{} {}", system.sysname().to_string_lossy(), system.machine().to_string_lossy())),
        ("PID 1", text("/proc/1/comm").trim().into()),
        ("cgroup", text("/proc/self/cgroup").lines().last().unwrap_or_default().into()),
    ]
}
