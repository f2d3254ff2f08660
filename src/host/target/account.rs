//! The caller's user and groups, as the container should know them.

use std::process::{Command, Stdio};

use rustix::process::{getegid, geteuid, getgroups};

use crate::common::model::invocation::Invocation;

/// How the engine maps users between the host and a container.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Users {
    /// A uid inside is that uid outside.
    #[default]
    Same,
    /// Rootless Docker: root inside is the caller outside.
    CallerIsRoot,
    /// Rootless Podman can keep the caller's uid.
    KeepId,
    /// userns-remap: no uid inside is the caller, so the container must opt out.
    Remapped,
}

pub struct Account {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub passwd: Vec<String>,
    pub group: Vec<String>,
}

impl Account {
    pub fn of_caller(users: Users, invocation: &Invocation) -> Self {
        let (own_uid, (uid, gid)) = (geteuid().as_raw(), Self::numbers(users));
        // A rootless engine cannot give a container the caller's other groups.
        let has_groups = matches!(users, Users::Same | Users::Remapped);
        let groups = if has_groups { getgroups().unwrap_or_default() } else { Vec::new() };
        let groups: Vec<u32> = groups.iter().map(|group| group.as_raw()).collect();

        let known = lookup("passwd", &[own_uid]).pop().unwrap_or_default();
        let field = |index: usize, variable: &str, default: &str| {
            let text =
                known.split(':').nth(index).filter(|text| !text.is_empty()).or(invocation.text_variable(variable));
            text.unwrap_or(default).replace([':', '\n'], "_")
        };
        let (name, home, shell) = (field(0, "USER", "user"), field(5, "HOME", "/"), field(6, "SHELL", "/bin/sh"));
        let mut group = lookup("group", &[&[gid], &groups[..]].concat());
        group.dedup();
        if group.is_empty() {
            group.push(format!("{name}:x:{gid}:"));
        }
        let comment = known.split(':').nth(4).unwrap_or_default();
        Self { uid, gid, groups, passwd: vec![format!("{name}:x:{uid}:{gid}:{comment}:{home}:{shell}")], group }
    }

    /// The caller's uid and gid in a container.
    pub fn numbers(users: Users) -> (u32, u32) {
        if users == Users::CallerIsRoot { (0, 0) } else { (geteuid().as_raw(), getegid().as_raw()) }
    }

    /// The same `UID:GID` that `user` gives, without looking anything up.
    pub fn ids(users: Users) -> String {
        let (uid, gid) = Self::numbers(users);
        format!("{uid}:{gid}")
    }

    pub fn user(&self) -> String {
        format!("{}:{}", self.uid, self.gid)
    }

    /// Each account file, with our lines for it.
    pub fn files(&self) -> [(&'static str, &[String]); 2] {
        [("/etc/passwd", &self.passwd), ("/etc/group", &self.group)]
    }
}

/// Puts dual's lines at the top of an account file, because the first line for a name or a number is the one that counts.
pub fn put_first(ours: &[String], theirs: &str) -> String {
    let others = theirs.lines().filter(|line| !ours.iter().any(|own| own == line));
    ours.iter().map(String::as_str).chain(others).map(|line| format!("{line}\n")).collect()
}

/// Asks getent, because a static binary cannot load the modules that know LDAP's users. macOS has no getent.
fn lookup(database: &str, ids: &[u32]) -> Vec<String> {
    let mut getent = Command::new("getent");
    getent.arg(database).args(ids.iter().map(u32::to_string)).env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin");
    let output = getent.stdin(Stdio::null()).output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&output).lines().map(String::from).collect()
}
