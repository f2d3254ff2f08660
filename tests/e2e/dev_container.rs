//! devcontainer.json with an image or a Dockerfile.

use serde_json::{Value, json};

use crate::support::servers::{free_port, get};
use crate::support::{Sandbox, docker, eventually, has, images};

tests! {
    needs ["engine"];
    the_workspace_is_at_both_paths_with_the_same_mounts,
    a_worktree_is_where_the_file_spells_out_the_main_checkout "git",
    run_args_and_a_mounts_fields_reach_the_engine,
    a_subpath_is_mounted_or_refused_but_never_the_whole_volume,
    commands_run_in_order_in_parallel_and_at_each_start,
    a_start_command_that_never_ends_holds_nothing_up,
    the_images_metadata_is_merged_first_and_cannot_grow_unseen "scratch",
    features_are_built_by_the_devcontainer_cli,
}

fn write(s: &Sandbox, mut file: Value) {
    if file.get("image").is_none() {
        file["image"] = images::node().into();
    }
    s.write(".devcontainer/one/devcontainer.json", &file.to_string());
    s.write(".dual.toml", "devcontainer = '.devcontainer/one'\nhome = 'private'\nanonymous_volumes = ['own']");
}

/// Returns what `dual trust` showed.
fn trust(s: &Sandbox, file: Value) -> String {
    write(s, file);
    s.ok("dual trust 2>&1")
}

/// Builds a copy of the image with node that has the given label and name.
fn label_image(s: &Sandbox, name: &str, metadata: Value) {
    let label = format!("devcontainer.metadata={metadata}");
    let id = docker(&["create", "--label", &label, "--label", &s.label(), &images::node(), "true"]);
    docker(&["commit", &id, name]);
}

fn image_name(s: &Sandbox) -> String {
    s.root.file_name().unwrap().to_str().unwrap().to_lowercase()
}

fn the_workspace_is_at_both_paths_with_the_same_mounts() {
    let s = Sandbox::workspace("");
    s.write("api/file", "source\n");
    trust(
        &s,
        json!({
            "workspaceFolder": "/workspaces/${localWorkspaceFolderBasename}/api",
            "mounts": ["type=volume,target=${containerWorkspaceFolder}/deps"],
            "postCreateCommand": "echo $PWD > /workspaces/work/api/deps/made; echo own > /workspaces/work/own/made",
        }),
    );
    let expected = format!("{}/api\nown\nsource", s.work.display());
    assert_eq!(
        s.ok("cd api/deps 2>/dev/null || cd api; dual run cat $PWD/deps/made ../own/made /workspaces/work/api/file"),
        expected
    );
    assert_eq!(s.ok("find api/deps own -type f; find . ! -user $(id -u)"), "");

    trust(
        &s,
        json!({
            "workspaceMount": "type=bind,source=${localWorkspaceFolder}/..,target=/all", "workspaceFolder": "/all",
            "postCreateCommand": "pwd > work/where",
        }),
    );
    assert_eq!(s.ok("dual run cat where"), "/all");
    has(s.fails(1, "dual run touch /all/home/.dual/config.toml"), &["Read-only"]);
}

fn a_worktree_is_where_the_file_spells_out_the_main_checkout() {
    let s = Sandbox::workspace("");
    write(&s, json!({ "postCreateCommand": "touch /workspaces/work/made" }));
    s.ok("git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm first; git worktree add -q ../fix");
    assert_eq!(s.ok("dual trust; cd ../fix; dual up; cd ..; ls */made"), "fix/made");
}

fn run_args_and_a_mounts_fields_reach_the_engine() {
    let (s, port) = (Sandbox::workspace(""), free_port());
    s.write("vars.env", "\u{feff}# ours\r\nFROM_FILE=a b\r\nBOTH=file\r\n");
    let words = "--cap-add=SYS_PTRACE --security-opt seccomp=unconfined --init --shm-size=100m --device /dev/null:/dev/mine \
        --add-host=db:10.1.2.3 -e BOTH=flag --env-file vars.env --ulimit nofile=4000:5000 --sysctl net.core.somaxconn=777 \
        --memory 1g --cpus 1 --hostname box -v ./made:/made --name mine --rm --label a=b --mount type=tmpfs,dst=/small,tmpfs-size=1m";
    let shown = trust(
        &s,
        json!({
            "runArgs": words.split(' ').collect::<Vec<&str>>(), "capAdd": ["NET_ADMIN"], "appPort": port,
            "mounts": ["type=bind,src=${localWorkspaceFolder},dst=/again,bind-propagation=private"],
        }),
    );
    has(
        shown,
        &[
            "option     --cap-add=SYS_PTRACE",
            "--cap-add=NET_ADMIN",
            "--env-file=vars.env",
            "not apply `--rm`",
            "SizeBytes",
        ],
    );
    let seen = "echo $(hostname) $FROM_FILE $BOTH $(grep db /etc/hosts) $(cat /proc/sys/net/core/somaxconn) $(df -k /small /dev/shm | grep -o ' 102[0-9]* ' | uniq)";
    assert_eq!(
        s.ok(&format!("dual run sh -c \"{}; test -c /dev/mine; touch /made/x\"; ls made", seen.replace('$', "\\$"))),
        "box a b flag 10.1.2.3 db 777 1024 102400\nx"
    );
    let found: Value = serde_json::from_str(&docker(&["inspect", &s.container_id()])).unwrap();
    let host = &found[0]["HostConfig"];
    assert_eq!(
        (&host["Memory"], &host["NanoCpus"], &host["Ulimits"][0]["Hard"]),
        (&json!(1 << 30), &json!(1_000_000_000), &json!(5000))
    );
    has(host.to_string(), &["NET_ADMIN", "SYS_PTRACE", "seccomp=unconfined", "\"Propagation\":\"private\""]);
    assert_eq!(found[0]["Config"]["Labels"]["a"], "b");
    let _server = s.spawn(&format!("exec node -e 'http.createServer((_, r) => r.end()).listen({port})'"));
    eventually("the server's answer", || get(port.into()).is_some());

    trust(&s, json!({ "capAdd": ["NET_ADMIN"] }));
    has(s.fails(125, "node -v"), &["out of date"]);
}

fn a_subpath_is_mounted_or_refused_but_never_the_whole_volume() {
    let s = Sandbox::workspace("");
    let volume = docker(&["volume", "create", "--label", &s.label()]);
    docker(&["run", "--rm", "-v", &format!("{volume}:/v"), &images::node(), "mkdir", "-p", "/v/part/inner"]);
    trust(&s, json!({ "mounts": [format!("src={volume},dst=/part,volume-subpath=part")] }));
    let release: u32 = docker(&["version", "-f", "{{.Server.Version}}"]).split('.').next().unwrap().parse().unwrap();
    if release < 26 {
        has(s.fails(125, "dual run ls /part"), &["`volume-subpath`", "Docker 26"]);
    } else {
        assert_eq!(s.ok("dual run ls /part"), "inner");
    }
}

fn commands_run_in_order_in_parallel_and_at_each_start() {
    let s = Sandbox::workspace("");
    s.write("init.sh", "echo host-$(node -p 'fs.existsSync(`/.dual-runtime`)') >> log");
    let mut file = json!({
        "initializeCommand": "sh init.sh",
        "postCreateCommand": { "waits": "until [ -e go ]; do sleep .1; done; echo created >> log", "later": ["touch", "go"] },
        "postStartCommand": "echo said; test -e ready && echo started >> log",
        "postAttachCommand": "echo attached >> log; false",
    });
    has(trust(&s, file.clone()), &["(initializeCommand, on the host as you)", "at start   /bin/sh -c", "init.sh\n"]);
    has(s.fails(125, "node -v"), &["said\n", "postStartCommand"]);
    let first = s.sh("touch ready; node -p 1; node -p 2; dual up");
    has(first.stderr, &["warning: postAttachCommand"]);
    assert_eq!((first.stdout, s.read("log")), ("1\n2\n".into(), "host-false\ncreated\nstarted\nattached\n".into()));

    docker(&["stop", &s.container_id()]);
    assert_eq!(s.ok("rm log; dual run cat log"), "host-false\nstarted\nattached");
    docker(&["restart", &s.container_id()]);
    assert_eq!(s.ok("rm log; dual run cat log"), "started\nattached");
    has(s.fails(125, "echo >> init.sh; node -v"), &["not trusted"]);

    file["postCreateCommand"] = json!({ "good": "true", "bad": "exit 3" });
    trust(&s, file);
    has(s.fails(125, "node -v"), &["`bad` of postCreateCommand failed", "exit code 3"]);
}

fn a_start_command_that_never_ends_holds_nothing_up() {
    let s = Sandbox::workspace("");
    trust(&s, json!({ "postStartCommand": "sleep 901 &", "postAttachCommand": "echo serving; sleep 902" }));
    has(s.ok("echo $(node -p 40+2 2>&1)"), &["serving", "postAttachCommand goes on in the background", "42"]);
    has(s.ok("dual status"), &["sleep 901", "sleep 902"]);

    trust(&s, json!({ "postCreateCommand": { "a": "echo waiting; sleep 903", "b": "sleep 904" } }));
    let running = s.spawn("dual down; exec env --default-signal=INT node -v 2>&1");
    eventually("the commands start", || running.stdout().contains("waiting"));
    s.ok(&format!("kill -INT -- -{}", running.child.id()));
    assert_eq!(running.finish().code, -2);
    eventually("the commands end", || s.json("dual status --json")["commands"] == json!([]));
}

fn the_images_metadata_is_merged_first_and_cannot_grow_unseen() {
    let s = Sandbox::workspace("");
    let (image, mut metadata) = (
        image_name(&s),
        json!([
            { "id": "feature", "entrypoint": "echo root-$(id -u) >> /started", "postCreateCommand": "echo image >> log" },
            { "remoteEnv": { "A": "image", "B": "${containerWorkspaceFolder}" }, "hostRequirements": {}, "mounts": ["type=tmpfs,dst=/theirs"] },
        ]),
    );
    label_image(&s, &image, metadata.clone());
    let shown =
        trust(&s, json!({ "image": image, "remoteEnv": { "A": "file" }, "postCreateCommand": "echo file >> log" }));
    has(
        shown,
        &[
            "metadata   postCreateCommand /bin/sh -c 'echo image >> log'",
            "a tmpfs at /theirs",
            "not apply `hostRequirements`",
        ],
    );
    let look = "dual run sh -c 'echo $A $B $(cat /started log) $(ls -d /theirs)'";
    for prefix in ["", "", "mkdir ../other; TMPDIR=$(realpath ../other)"] {
        let started = if prefix.is_empty() { "root-0" } else { "root-0 root-0" };
        assert_eq!(s.ok(&format!("{prefix} {look}")), format!("file /workspaces/work {started} image file /theirs"));
    }

    metadata[1]["mounts"] = json!([format!("type=bind,src={},dst=/theirs", s.root.join("dist").display())]);
    label_image(&s, &image, metadata);
    has(s.fails(125, "dual up --rebuild"), &["metadata has changed", "/dist", "dual trust"]);
    has(s.ok("dual trust 2>&1"), &["/dist at /theirs"]);
    assert_eq!(s.ok("dual up --rebuild; dual run ls /theirs"), "dual");
}

/// The devcontainer CLI is a stand-in whose answers follow the real CLI's source. The real CLI was never run.
fn features_are_built_by_the_devcontainer_cli() {
    let s = Sandbox::workspace("");
    let file = json!({ "features": { "example.invalid/tool:1": {} }, "postCreateCommand": "echo file >> log" });
    has(trust(&s, file), &["feature    example.invalid/tool:1"]);
    has(s.fails(125, "node -v"), &["devcontainer CLI", "npm install -g @devcontainers/cli"]);

    let built = image_name(&s);
    label_image(
        &s,
        &built,
        json!([{ "id": "tool", "postCreateCommand": "echo feature >> log" }, { "postCreateCommand": "echo file >> log" }]),
    );
    s.program("../bin/devcontainer", &format!(r#"#!/usr/bin/env node
const fs = require('fs'), flag = name => process.argv[process.argv.indexOf(name) + 1], home = process.env.HOME;
fs.appendFileSync(home + '/asked', process.argv.slice(2).join(' ') + ' inside=' + fs.existsSync('/.dual-runtime') + '\n');
const isOld = fs.existsSync(home + '/old'), writesLock = !process.argv.includes('--no-lockfile');
if (isOld && !writesLock) process.exit(1);
if (!isOld && writesLock) fs.writeFileSync(flag('--config').replace('.json', '-lock.json'), 'updated');
if (!fs.existsSync(home + '/online')) {{ console.log('{{"outcome":"error","message":"no such feature"}}'); process.exit(1) }}
require('child_process').execFileSync(flag('--docker-path'), ['tag', '{built}', flag('--image-name')]);
console.log(JSON.stringify({{ outcome: 'success', imageName: [flag('--image-name')] }}));"#));
    has(s.fails(125, "node -v"), &["could not build the features: no such feature"]);
    assert_eq!(s.ok("touch ~/online; dual run cat log"), "feature\nfile");
    s.ok("dual down; dual up");
    let (asked, root) = (s.read("../home/asked"), s.work.display());
    assert_eq!(asked.lines().count(), 2, "{asked}");
    let start = format!(
        "build --workspace-folder {root} --config {root}/.devcontainer/one/devcontainer.json --image-name dual-"
    );
    has(asked, &[&start, &format!("--docker-path {}", s.ok("which -a docker | sed -n 2p")), "inside=false"]);

    let lock_file = ".devcontainer/one/devcontainer-lock.json";
    s.ok(&format!("test ! -e {lock_file}; echo pinned > {lock_file}"));
    has(s.fails(125, "node -v"), &["not trusted"]);
    assert_eq!(s.ok(&format!("dual trust; dual run cat {lock_file}")), "pinned");
    s.ok(&format!("rm {lock_file}; touch ~/old; dual trust; dual up; test ! -e {lock_file}"));
}
