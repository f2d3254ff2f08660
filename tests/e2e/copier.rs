//! The program that copies volumes, on each kind of engine and disk.

use crate::support::stacks::{Engine, Stacks};
use crate::support::{Sandbox, eventually, has};

tests! {
    needs ["engine", "compose-5", "services", "git"];
    a_copy_keeps_all_that_a_file_has,
    a_copy_keeps_all_on_a_rootless_engine "root",
    a_copy_keeps_all_on_a_current_docker_in_a_virtual_machine "root" "bindfs",
    a_copy_keeps_all_on_podman "root" "podman",
    reflinks_copy_more_than_the_disk_has_room_for "root" "mkfs.xfs",
    the_copier_ends_when_its_input_does,
    a_disk_that_fills_or_an_unreadable_file_is_a_fault "root",
}

const COPY: &str = "docker = 'own'\ndata = 'copy'";
/// `SYS_ADMIN` is for the `trusted` attributes.
const COMPOSE: &str = "
name: {ID}
services:
  make: &tool
    image: {IMAGE}
    network_mode: none
    cap_add: [SYS_ADMIN, MKNOD]
    entrypoint: [python3, /tree.py, make]
    volumes: ['files:/v', './tree.py:/tree.py:ro']
  describe:
    <<: *tool
    entrypoint: [python3, /tree.py, describe]
    volumes: ['files:/v:ro', './tree.py:/tree.py:ro']
volumes:
  files:
";
const RUN: &str = "docker compose run --rm -T";

fn stacks(engine: Engine) -> Stacks {
    let s = Stacks::new(engine, 5, COPY);
    for checkout in ["shop", "fix"] {
        s.copy("tests/copier", checkout);
        s.write(&format!("{checkout}/compose.yaml"), &s.fill(COMPOSE));
    }
    s
}

fn copies_the_tree(s: &Stacks, option: &str) {
    let original = s.at("shop", &format!("{RUN} make {option}; {RUN} describe"));
    has(&original, &["b'.' 0o42750 999 998", "0o106755 999 998 2", "security.capability=", "posix_acl_default="]);
    has(s.at("fix", "docker compose create describe 2>&1"), &["copied the volume"]);
    assert_eq!(s.at("fix", &format!("{RUN} describe")), original);
    assert_eq!(s.at("shop", &format!("{RUN} describe")), original);
    assert_eq!(
        s.at("", &format!("docker ps -aq --filter name=-copier --filter label=dual.home={}/.dual", s.home.display())),
        ""
    );
}

fn a_copy_keeps_all_that_a_file_has() {
    copies_the_tree(&stacks(Engine::Machine), "");
}

fn a_copy_keeps_all_on_a_rootless_engine() {
    copies_the_tree(&stacks(Engine::Rootless), "rootless");
}

fn a_copy_keeps_all_on_a_current_docker_in_a_virtual_machine() {
    copies_the_tree(&stacks(Engine::DockerDesktop), "");
}

fn a_copy_keeps_all_on_podman() {
    copies_the_tree(&stacks(Engine::Podman), "");
}

fn reflinks_copy_more_than_the_disk_has_room_for() {
    let s = stacks(Engine::Reflinks);
    copies_the_tree(&s, "");
    let shell = |checkout: &str, script: &str| s.at(checkout, &format!("{RUN} --entrypoint sh make -ec '{script}'"));
    let free = "$(($(stat -f -c %a*%S /v)))";
    shell("shop", &format!("dd if=/dev/zero of=/v/large bs=1M count=$(({free} * 3 / 5 >> 20)); echo main > /v/end"));
    has(s.at("fix", "dual reset 2>&1"), &["with a copy from"]);
    shell("fix", &format!("[ $(($(stat -c %b*%B /v/large))) -gt {free} ]; echo fix | dd of=/v/end conv=notrunc"));
    assert_eq!(shell("shop", "cat /v/end"), "main");
}

/// The engine closes the input when the caller is killed.
fn the_copier_ends_when_its_input_does() {
    let s = Sandbox::empty();
    s.ok("mkdir from to; echo data > from/file; mkfifo orders");
    let copier = s.spawn("../dist/dual __supervise copy from to < orders");
    let caller = s.spawn("exec sleep 1000 > orders");
    eventually("the copier measure", || copier.stdout().contains("Measured"));
    drop(caller);
    assert_eq!(copier.finish().code, 125);
    assert_eq!(s.read("to/file"), "");
}

/// The copier runs as the test's user here, who cannot read every file.
fn a_disk_that_fills_or_an_unreadable_file_is_a_fault() {
    let s = Sandbox::empty();
    s.ok("mkdir -p from/sub to; head -c 3M /dev/zero > from/sub/file");
    s.write("orders", "\"Prepare\"\n\"Copy\"\n\"Finish\"\n");
    let last_report = |script: &str| {
        let copier = s.spawn(&format!("(cat orders; sleep 1000) | {script}"));
        eventually("the copier's last report", || ["Failed", "Finished"].iter().any(|it| copier.stdout().contains(it)));
        copier.stdout()
    };
    let copy = "../dist/dual __supervise copy from to";
    let on_small_disk = format!("unshare -rm sh -c 'mount -t tmpfs -o size=2m tmpfs to; exec {copy}'");
    has(last_report(&on_small_disk), &["sub/file", "No space left", r#""is_disk_full":true"#]);
    s.ok("chmod 0 from/sub/file");
    has(last_report(copy), &["sub/file", "Permission denied"]);
}
