use std::fs;
use std::process::Command;

use super::*;
use crate::host::state::trust::Records;

struct Machine {
    _directory: tempfile::TempDir,
    top: PathBuf,
    home: Home,
}

impl Machine {
    /// Has the repository `shop`, with the worktree `fix`.
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let top = directory.path().canonicalize().unwrap();
        let machine = Self { home: Home { root: top.join("dual") }, top, _directory: directory };
        machine
            .sh("git init -q shop; cd shop; git commit -q --allow-empty -m first; git worktree add -q --detach ../fix");
        machine
    }

    fn sh(&self, script: &str) {
        let git = "git() { command git -c user.name=t -c user.email=t@example.invalid -c protocol.file.allow=always \"$@\"; }";
        let mut shell = Command::new("sh");
        shell.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", &self.top).current_dir(&self.top);
        let output = shell.args(["-ec", &format!("{git}; {script}")]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn register(&self, directory: &str) -> Identity {
        Identity::of(&self.home, &self.top.join(directory)).unwrap().register(&self.home).unwrap()
    }

    fn presence(&self, identity: &Identity) -> Presence {
        Identity::with_id(&self.home, &identity.id).unwrap().unwrap().presence(&self.home)
    }

    fn trust(&self, directory: &str) -> Records {
        Records::of(&self.home, &self.top.join(directory)).unwrap()
    }
}

fn names(identity: &Identity) -> (String, PathBuf, String) {
    (identity.id.clone(), identity.label(), identity.suffix())
}

#[test]
fn a_checkout_keeps_its_names_and_its_trust_wherever_it_goes() {
    for (before, change, after) in [
        ("shop", "mv shop store", "store"),
        ("shop", "cp -a shop store; rm -rf shop", "store"),
        ("shop/api", "mv shop store", "store/api"),
        ("fix", "git -C shop worktree move ../fix ../moved", "moved"),
        ("fix", "mv fix moved", "moved"),
        ("fix", "mv shop store; git -C store worktree repair", "fix"),
        ("fix", "mkdir all; mv shop fix all; git -C all/shop worktree repair ../fix", "all/fix"),
        ("shop", "rm -rf shop/.git; git init -q shop", "shop"),
        ("shop/api", "rmdir shop/api; mkdir shop/api", "shop/api"),
        ("plain", "git init -q plain", "plain"),
        ("plain", "rmdir plain; mkdir plain", "plain"),
        ("apart", "mv apart moved", "moved"),
    ] {
        let machine = Machine::new();
        machine.sh("mkdir plain shop/api; git init -q --separate-git-dir apart.git apart");
        let (first, trust) = (machine.register(before), machine.trust(before));
        machine.sh(change);
        assert_eq!(machine.trust(after), trust, "{change}");
        let moved = machine.register(after);
        assert_eq!((names(&moved), machine.trust(after)), (names(&first), trust), "{change}");
        let volume = |identity: &Identity| identity.dir(&machine.home).volume_name(&identity.root.join("data"));
        assert_eq!(volume(&moved), volume(&first), "{change}");
        assert!(Identity::of(&machine.home, &moved.root).unwrap().is_registered, "{change}");
    }
}

#[test]
fn a_copy_and_a_new_checkout_at_an_old_path_get_names_of_their_own() {
    for (before, change, after, original_now) in [
        ("shop", "cp -a shop copy", "copy", Some("shop")),
        ("fix", "cp -a fix copy", "copy", Some("fix")),
        ("apart", "cp -a apart copy", "copy", Some("apart")),
        ("fix", "git -C shop worktree remove ../fix; git -C shop worktree add -q --detach ../fix", "fix", None),
        ("fix", "rm -r fix; git -C shop worktree add -qf --detach ../fix", "fix", None),
        ("shop", "mv shop store; git init -q shop", "shop", Some("store")),
        ("shop", "mv shop store; mkdir shop", "shop", Some("store")),
        ("shop", "rm -rf shop; git init -q shop", "shop", None),
    ] {
        let machine = Machine::new();
        machine.sh("git init -q --separate-git-dir apart.git apart");
        let first = machine.register(before);
        machine.sh(change);
        let new = machine.register(after);
        assert!(new.id != first.id && new.label() != first.label() && new.suffix() != first.suffix(), "{change}");
        assert_eq!(names(&machine.register(after)), names(&new), "{change}");
        if let Some(directory) = original_now {
            assert_eq!(names(&machine.register(directory)), names(&first), "{change}");
        }
    }
}

#[test]
fn a_copy_is_not_trusted_for_the_original() {
    let machine = Machine::new();
    machine.register("shop");
    machine.sh("cp -a shop copy");
    assert_ne!(machine.trust("copy"), machine.trust("shop"));
    assert_eq!(machine.trust("fix"), machine.trust("shop"));
}

#[test]
fn only_a_worktree_that_git_no_longer_lists_is_removed() {
    let at = |machine: &Machine, directory: &str| Presence::At(machine.top.join(directory));
    for (workspace, change, expected) in [
        ("fix", "true", Ok("fix")),
        ("fix", "git -C shop worktree move ../fix ../moved", Ok("moved")),
        ("fix", "mv shop store", Ok("fix")),
        ("fix", "git -C shop worktree remove ../fix", Err(Presence::Removed)),
        (
            "fix",
            "git -C shop worktree remove ../fix; git -C shop worktree add -q --detach ../fix",
            Err(Presence::Removed),
        ),
        ("fix", "rm -r fix; git -C shop worktree prune", Err(Presence::Removed)),
        ("fix", "rm -r fix", Err(Presence::Missing)),
        ("fix", "mv fix moved", Err(Presence::Missing)),
        ("fix", "git -C shop worktree lock ../fix; mv fix away; git -C shop worktree prune", Err(Presence::Missing)),
        ("fix", "mv shop store; mv fix task; git clone -q store shop", Err(Presence::Missing)),
        ("fix", "rm -rf fix shop", Err(Presence::Missing)),
        ("shop", "mv shop store", Err(Presence::Missing)),
    ] {
        let machine = Machine::new();
        let identity = machine.register(workspace);
        machine.sh(change);
        let expected = expected.map_or_else(|gone| gone, |directory| at(&machine, directory));
        assert_eq!(machine.presence(&identity), expected, "{change}");
    }
}

#[test]
fn a_removed_worktree_inside_the_main_checkout_stays_removed_when_a_late_command_registers_it() {
    let machine = Machine::new();
    machine.sh("git -C shop worktree add -q --detach trees/task");
    let identity = machine.register("shop/trees/task");
    machine.sh("git -C shop worktree remove trees/task");
    assert_eq!(machine.register("shop/trees/task").id, identity.id);
    assert_eq!(machine.presence(&identity), Presence::Removed);
}

#[test]
fn two_workspaces_whose_paths_hash_alike_get_different_suffixes() {
    let machine = Machine::new();
    let mut seen = std::collections::HashMap::new();
    let (one, other) = (0..)
        .map(|number| format!("{number}/shop"))
        .find_map(|path| {
            let suffix = Identity::new(&machine.home, &machine.top.join(&path), 0).suffix();
            Some((seen.insert(suffix, path.clone())?, path))
        })
        .unwrap();
    machine.sh(&format!("mkdir -p {one} {other}"));
    assert_ne!(machine.register(&one).suffix(), machine.register(&other).suffix());
}

#[test]
fn a_path_that_was_empty_at_the_upgrade_is_only_given_back_to_an_older_directory() {
    let machine = Machine::new();
    let root = machine.top.join("fix");
    machine.sh("mv fix unplugged");
    Identity::reserve(&machine.home, &root).unwrap();
    let reserved = Identity::new(&machine.home, &root, 0).id;
    // The kernel stamps files with a clock that may be one tick behind.
    std::thread::sleep(std::time::Duration::from_millis(20));
    machine.sh("git init -q fix");
    assert_ne!(Identity::of(&machine.home, &root).unwrap().id, reserved);
    machine.sh("rm -rf fix; mv unplugged fix");
    assert_eq!(machine.register("fix").id, reserved);
}

#[test]
fn a_damaged_id_is_an_error_and_names_no_other_file() {
    let machine = Machine::new();
    machine.register("shop");
    for damage in ["", "{\"id\": \"../names\"}"] {
        fs::write(machine.top.join("shop/.git/dual-id.json"), damage).unwrap();
        let error = Identity::of(&machine.home, &machine.top.join("shop")).unwrap_err().to_string();
        assert!(error.contains("dual-id.json"), "{error}");
    }
}

#[test]
fn a_worktrees_submodule_and_a_worktree_of_a_separate_git_directory_are_not_the_main_checkout() {
    use crate::host::state::git::{is_in_main_checkout, is_sibling};
    let machine = Machine::new();
    machine.sh("git init -q lib; git -C lib commit -q --allow-empty -m first; cd shop; git submodule -q add ../lib; git commit -qm lib
        git worktree add -q --detach ../next; git -C ../next submodule -q update --init; cd ..
        git clone -q --separate-git-dir apart.git lib apart; git -C apart worktree add -q --detach ../main
        git clone -q --bare lib bare.git; git -C bare.git worktree add -q --detach ../alone");
    for (directory, is_main) in
        [("shop/lib", true), ("next/lib", false), ("apart", true), ("main", false), ("alone", true)]
    {
        assert_eq!(is_in_main_checkout(&machine.top.join(directory)).unwrap(), is_main, "{directory}");
    }
    assert!(is_sibling(&machine.top.join("next/lib"), &machine.top.join("shop/lib")));
}

#[test]
fn a_damaged_file_is_repaired_only_for_the_workspace_that_it_was() {
    for (workspace, change, is_repaired) in [
        ("plain", "true", true),
        ("fix", "true", true),
        ("fix", "git -C shop worktree remove ../fix; git -C shop worktree add -q --detach ../fix", false),
    ] {
        let machine = Machine::new();
        machine.sh("mkdir plain");
        let first = machine.register(workspace);
        machine.sh(&format!("{change}; : > dual/workspaces/{}.json", first.id));
        Identity::repair(&machine.home, &first.root).unwrap();
        let found = Identity::of(&machine.home, &first.root).ok();
        assert_eq!(found.as_ref().map(names), is_repaired.then(|| names(&first)), "{workspace}: {change}");
    }
}
