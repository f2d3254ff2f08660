//! Containers come, go and are mended without anyone managing them.

use serde_json::json;

use crate::support::{Sandbox, docker, eventually, has, images};

tests! {
    needs ["engine"];
    fifty_racing_commands_make_one_container_and_run_setup_once,
    a_failed_setup_is_tried_again_and_takes_no_input,
    a_stopped_paused_or_removed_container_is_mended,
    volumes_are_the_users_and_go_with_down,
    a_workspace_that_is_made_anew_works,
    a_changed_config_waits_for_running_commands,
    a_bad_new_config_does_not_cost_the_old_container,
    status_lists_and_prune_removes_only_what_is_gone,
}

fn fifty_racing_commands_make_one_container_and_run_setup_once() {
    let s = Sandbox::workspace("image = 'IMAGE'\nsetup = 'sleep 1; echo noise; echo >> set-up'");
    let seen =
        s.ok("for n in $(seq 50); do dual run sh -c 'test -s set-up && readlink /proc/self/ns/mnt' & done | uniq -c");
    assert!(seen.starts_with("50 mnt:") && seen.lines().count() == 1, "{seen}");
    assert_eq!(s.read("set-up"), "\n");
    assert_eq!(s.json("dual status --all --json").as_array().unwrap().len(), 1);
}

fn a_failed_setup_is_tried_again_and_takes_no_input() {
    let s = Sandbox::workspace("image = 'IMAGE'\nsetup = 'cat; pwd >> $LOG; test -e ready'\nenv.LOG = 'tries'");
    has(s.fails(125, "mkdir sub; cd sub; LOG=other node -p 1"), &["setup failed (exit code 1)", "again"]);
    assert_eq!(
        s.ok("touch ready; echo input | DUAL_TRANSPORT=plain dual run cat; dual run true; wc -l < tries"),
        "input\n2"
    );
    assert_eq!(s.ok("dual down; DUAL_TRANSPORT=stream dual up; uniq -c tries"), format!("3 {}", s.work.display()));
}

fn a_stopped_paused_or_removed_container_is_mended() {
    let s = Sandbox::workspace("image = 'IMAGE'\nanonymous_volumes = ['node_modules']");
    s.ok("dual run sh -c 'echo kept > node_modules/file; echo kept > file'");
    for transport in ["direct", "stream", "plain"] {
        for fault in [&["stop"][..], &["kill"], &["pause"], &["rm", "-fv"]] {
            docker(&[fault, &[&s.container_id()]].concat());
            assert_ne!(s.json("dual status --json")["state"], "running", "{fault:?}");
            assert_eq!(
                s.ok(&format!("DUAL_TRANSPORT={transport} dual run cat file node_modules/file")),
                "kept\nkept",
                "{transport} {fault:?}"
            );
        }
    }
    let id = s.container_id();
    assert_eq!(s.ok("rm ~/.dual/run/*/record.json; dual run cat file"), "kept");
    assert_eq!(s.container_id(), id);
    assert_eq!(s.ok("mv ~/.dual/run ~/old-run; rm -r ~/old-run; dual run cat file"), "kept");
}

fn volumes_are_the_users_and_go_with_down() {
    for image in ["host", "IMAGE"] {
        let s = Sandbox::workspace(&format!("image = '{image}'\nanonymous_volumes = ['a/node_modules']"));
        assert_eq!(s.ok("cd a 2>/dev/null || dual up; cd ~/../work/a/node_modules; dual run touch inside; ls; find ../.. ! -user $(id -u)"), "");
        assert_eq!(s.ok("rm -r a; dual run touch a/node_modules/again; ls a/node_modules"), "");
        let volumes =
            || docker(&["volume", "ls", "-q", "--filter", &format!("label=dual.workspace={}", s.work.display())]);
        assert_eq!(volumes().lines().count(), 1);
        s.ok("dual down");
        assert_eq!(volumes(), "");
    }
}

fn a_workspace_that_is_made_anew_works() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let _running = s.long_command("");
    assert_eq!(s.ok("cp .dual.toml ..; cd ..; rm -r work; mkdir work; cp .dual.toml work; cd work; echo new > file; dual run cat file"), "new");
}

fn a_changed_config_waits_for_running_commands() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let (running, id) = (s.long_command(""), s.container_id());
    s.configure("image = 'IMAGE'\n[env]\nA = 'at once'");
    assert_eq!(s.ok("node -p process.env.A 2>&1"), "at once");
    s.configure("image = 'host'");
    has(s.fails(125, "node -v"), &["out of date", "dual up --rebuild"]);
    s.configure("image = 'IMAGE'");
    s.ok("dual run sh -c 'setsid sh -c \"until [ -e stop-daemon ]; do sleep .1; done\" >/dev/null 2>&1 &'; touch stop");
    assert_eq!(running.finish().stdout, "finished\n");
    s.configure("image = 'host'");
    has(s.fails(125, "dual run true"), &["out of date"]);
    assert_eq!(s.container_id(), id, "a daemon counts too");
    s.ok("touch stop-daemon");
    eventually("the new image", || s.sh("node -p process.env.OF_IMAGE").stdout == "undefined\n");
    assert_ne!(s.container_id(), id);
}

fn a_bad_new_config_does_not_cost_the_old_container() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    s.ok("dual up");
    let id = s.container_id();
    s.configure("image = 'localhost:1/dual-test-absent'");
    has(s.fails(125, "node -v"), &["cannot pull the image localhost:1/dual-test-absent", "hint: check `image`"]);
    s.configure("image = 'IMAGE'");
    assert_eq!((s.ok("node -p 1"), s.container_id()), ("1".into(), id));
}

fn status_lists_and_prune_removes_only_what_is_gone() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    assert_eq!(s.json("dual status --json")["state"], "absent");
    let _running = s.long_command("");
    let gone = s.json("mkdir ../gone; cp .dual.toml ../gone; cd ../gone; dual trust; dual up; dual status --json");
    let foreign = docker(&[
        "create",
        "--label",
        &s.label(),
        "--label",
        &format!("dual.home={}/.dual", s.home.display()),
        "--label",
        "dual.workspace=/gone",
        &images::node(),
        "true",
    ]);
    let all = s.json("rm -r ../gone; dual status --all --json");
    assert_eq!((&all[0]["commands"], &all[1]["transport"]), (&json!([]), &json!("direct")));
    has(all[1]["commands"][0].as_str().unwrap(), &["echo finished"]);
    has(s.ok("dual status --all"), &["gone; `dual prune`", "sh -c echo"]);

    has(s.ok("dual prune 2>&1"), &["removed", gone["container"].as_str().unwrap()]);
    assert_eq!(s.json("dual status --all --json").as_array().unwrap().len(), 1);
    has(s.fails(125, "dual setup --uninstall"), &["still running"]);
    assert_eq!(s.json("dual down --all; dual status --all --json"), json!([]));
    assert_eq!(docker(&["inspect", "-f", "{{.Id}}", &foreign]), foreign);
}
