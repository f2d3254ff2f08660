//! Finds a dev container's remote user in the image's account files, and gives that user the caller's uid and gid. No I/O
//! happens here.

use std::path::{Path, PathBuf};

use super::account::{Account, put_first};
use crate::common::model::mount::{Mount, Purpose, Source};
use crate::common::model::remote_user::{OwnerChange, RemoteUser};
use crate::common::model::spec::ContainerSpec;

/// The text of /etc/passwd and of /etc/group.
pub struct AccountFiles {
    pub passwd: String,
    pub group: String,
}

fn entries(text: &str) -> impl Iterator<Item = Vec<&str>> {
    text.lines().map(|line| line.split(':').collect::<Vec<&str>>()).filter(|fields| fields.len() >= 3)
}

impl AccountFiles {
    /// `wanted` is a name or a uid, and may have a group after a colon. An empty one means root.
    pub fn find(&self, wanted: &str) -> Option<RemoteUser> {
        let (user, group) = wanted.split_once(':').unwrap_or((wanted, ""));
        let user = if user.is_empty() { "root" } else { user };
        let users = entries(&self.passwd).chain(entries("root:x:0:0::/root:/bin/sh"));
        let entry = users.filter(|entry| entry.len() >= 7).find(|entry| entry[0] == user || entry[2] == user)?;
        let (name, uid, gid) = (entry[0], entry[2].parse().ok()?, entry[3].parse().ok()?);
        let is_own = |group: Vec<&str>| group[0] == name && group[2] == entry[3];
        let own_gid = entries(&self.group).any(is_own).then_some(gid);
        let is_member = |known: &Vec<&str>| {
            let mut members = known.get(3).into_iter().flat_map(|members| members.split(','));
            members.any(|member| member == name) || [known[0], known[2]].contains(&group)
        };
        let listed = entries(&self.group).filter(is_member).filter_map(|known| known[2].parse().ok());
        let has_shell =
            !entry[6].is_empty() && !["nologin", "false"].iter().any(|no| Path::new(entry[6]).ends_with(no));
        Some(RemoteUser {
            name: name.into(),
            uid,
            own_gid,
            // Root's groups, such as `disk`, are not for a caller who is not root.
            groups: listed.chain([gid]).filter(|&other| Some(other) != own_gid && uid != 0).collect(),
            home: Some(PathBuf::from(entry[5])).filter(|home| home.is_absolute() && home.parent().is_some()),
            shell: if has_shell { entry[6] } else { "/bin/sh" }.into(),
            ..RemoteUser::default()
        })
    }

    /// The files as the container gets them. The caller's uid and gid come first, so they have their names even if the
    /// image gives the same numbers to others.
    pub fn with_caller(&self, account: &Account, user: Option<&RemoteUser>) -> Self {
        let mut own: Vec<String> = account.passwd[0].split(':').map(String::from).collect();
        if let Some(user) = user {
            if let Some(home) = user.home_in_use() {
                (own[5], own[6]) = (home.display().to_string(), user.shell.clone());
            }
            if user.is_root() {
                // With an `x`, sudo would look for the name in /etc/shadow.
                own[1] = "*".into();
            }
        }
        let Some(user) = user.filter(|user| !user.is_root()) else {
            return Self {
                passwd: put_first(&[own.join(":")], &self.passwd),
                group: put_first(&account.group, &self.group),
            };
        };
        let lines = |text: &str, is_users: bool| -> Vec<String> {
            let chosen = entries(text).filter(|entry| (entry[0] == user.name) == is_users);
            chosen.map(|entry| entry.join(":")).collect()
        };
        let in_image = entries(&self.passwd).find(|entry| entry[0] == user.name);
        (own[0], own[6]) = (user.name.clone(), user.shell.clone());
        own[1] = in_image.map_or("*", |entry| entry[1]).into();
        let mut group: Vec<String> = self.group.lines().map(String::from).collect();
        if user.own_gid.is_some() {
            group = [vec![format!("{}:x:{}:", user.name, account.gid)], lines(&self.group, false)].concat();
        }
        // The host's groups only name the numbers that have no name yet, because sudoers may go by the image's names.
        let known = group.join("\n");
        let is_named = |line: &&String| entries(&known).any(|entry| line.split(':').nth(2) == Some(entry[2]));
        group.extend(account.group.iter().filter(|line| !is_named(line)).cloned());
        Self {
            passwd: put_first(&[own.join(":")], &lines(&self.passwd, false).join("\n")),
            group: put_first(&group, ""),
        }
    }
}

/// What must change its owner in a new container. `is_own` tells the volumes that no other container uses.
pub fn of_image(
    spec: &ContainerSpec,
    user: &RemoteUser,
    to: (u32, u32),
    is_own: impl Fn(&Mount) -> bool,
) -> OwnerChange {
    let mut change = OwnerChange { from_uid: user.uid, from_gid: user.own_gid, to, ..OwnerChange::default() };
    let is_in_container = |path: &Path| spec.mount_at(path).is_none_or(|mount| is_own(mount) && !mount.read_only);
    let home = user.home.as_deref().filter(|home| is_in_container(home));
    let top = if user.is_root() { home } else { Some(Path::new("/")) };
    if let Some(top) = top
        && (user.uid != to.0 || user.own_gid.is_some_and(|gid| gid != to.1))
    {
        let is_volume = |mount: &&Mount| matches!(mount.source, Source::Volume(_)) && !mount.read_only;
        let volumes = spec.mounts.iter().filter(is_volume).filter(|mount| mount.target.starts_with(top));
        for mount in volumes {
            if is_own(mount) { &mut change.trees } else { &mut change.writable_trees }.push(mount.target.clone());
        }
        change.trees.push(top.into());
    }
    // The workspace's parents stay unwritable, because they look like the host's and are not.
    let is_in_home = |path: &&Path| {
        home.is_some_and(|home| *path == home || path.starts_with(home) && !spec.workspace.starts_with(path))
    };
    let parents = spec.mounts.iter().flat_map(|mount| mount.target.ancestors().skip(1));
    change.directories = parents.filter(is_in_home).filter(|path| is_in_container(path)).map(Into::into).collect();
    change
}

/// Where the files that root writes in a life-cycle command become the caller's. `environment` has the container's
/// variables, which may name a directory that all users share, as `GOPATH` does.
pub fn of_commands(spec: &ContainerSpec, environment: &[String], to: (u32, u32)) -> OwnerChange {
    let is_workspaces = |mount: &&Mount| match &mount.source {
        // The workspace itself is listed once, and a directory around it holds other projects.
        Source::Host(source) => {
            mount.purpose == Purpose::Required
                && !spec.workspace.starts_with(source)
                && !source.starts_with(&spec.workspace)
        }
        source => !matches!(source, Source::Engine(_)),
    };
    let mounts = spec.mounts.iter().filter(is_workspaces).map(|mount| mount.target.as_path());
    let in_workspace =
        spec.mounts.iter().map(|mount| mount.target.as_path()).filter(|it| it.starts_with(&spec.workspace));
    let named = environment.iter().filter_map(|entry| Some(Path::new(entry.split_once('=')?.1)));
    let home = spec.remote_user.iter().filter_map(|user| user.home.as_deref());
    let in_image = named.chain(home).filter(|path| path.is_absolute() && spec.mount_at(path).is_none());
    let all = mounts.chain(in_workspace).chain(in_image).chain([spec.workspace.as_path()]);
    let mut writable_trees: Vec<PathBuf> = all.map(Into::into).collect();
    writable_trees.sort();
    writable_trees.dedup();
    OwnerChange { from_uid: 0, from_gid: Some(0), to, writable_trees, ..OwnerChange::default() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image() -> AccountFiles {
        AccountFiles {
            passwd: "root:x:0:0::/root:/bin/bash\nfirst:x:1000:1000::/home/first:/bin/sh\n\
                dev:x:1001:1001::/home/dev:/bin/zsh\nweb:*:33:100::/:/sbin/nologin\n"
                .into(),
            group: "root:x:0:\ndisk:x:6:root\nwheel:x:10:first,dev\nusers:x:100:\nfirst:x:1000:\ndev:x:1001:\n".into(),
        }
    }

    #[test]
    fn a_user_is_found_by_name_or_number() {
        for (wanted, expected) in [
            ("dev", "dev 1001 Some(1001) [10] Some(\"/home/dev\") /bin/zsh"),
            ("1001:1001", "dev 1001 Some(1001) [10] Some(\"/home/dev\") /bin/zsh"),
            ("dev:users", "dev 1001 Some(1001) [10, 100] Some(\"/home/dev\") /bin/zsh"),
            ("web", "web 33 None [100] None /bin/sh"),
            ("", "root 0 Some(0) [] Some(\"/root\") /bin/bash"),
            ("absent", ""),
            ("4000", ""),
        ] {
            let show = |RemoteUser { name, uid, own_gid, groups, home, shell, .. }| {
                format!("{name} {uid} {own_gid:?} {groups:?} {home:?} {shell}")
            };
            assert_eq!(image().find(wanted).map(show).unwrap_or_default(), expected, "{wanted}");
        }
    }

    #[test]
    fn the_callers_numbers_get_the_users_name_whoever_has_them() {
        for uid in [0, 501, 1000, 1001] {
            let account = Account {
                uid,
                gid: uid,
                groups: Vec::new(),
                passwd: vec![format!("me:x:{uid}:{uid}::/Users/me:/bin/fish")],
                group: vec![format!("me:x:{uid}:"), "wheel:x:998:me".into()],
            };
            let user = RemoteUser { uses_home: true, ..image().find("dev").unwrap() };
            let files = image().with_caller(&account, Some(&user));
            assert!(files.passwd.starts_with(&format!("dev:x:{uid}:{uid}::/home/dev:/bin/zsh\nroot:x:0:0:")));
            assert_eq!(files.passwd.matches("dev:x").count(), 1);
            let others =
                "root:x:0:\ndisk:x:6:root\nwheel:x:10:first,dev\nusers:x:100:\nfirst:x:1000:\nwheel:x:998:me\n";
            assert_eq!(files.group, format!("dev:x:{uid}:\n{others}"));
            // A container that is made from a snapshot gets the files a second time.
            let again = files.with_caller(&account, Some(&user));
            assert_eq!((again.passwd, again.group), (files.passwd, files.group));

            let as_root = image().with_caller(&account, image().find("root").as_ref());
            assert!(as_root.passwd.starts_with(&format!("me:*:{uid}:{uid}::/Users/me:/bin/fish\nroot:x:0:0:")));

            let shared_home = image().with_caller(&account, image().find("dev").as_ref());
            assert!(shared_home.passwd.starts_with(&format!("dev:x:{uid}:{uid}::/Users/me:/bin/zsh\n")));
        }
    }
}
