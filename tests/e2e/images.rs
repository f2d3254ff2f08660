//! Dockerfiles and devcontainer.json.

use crate::support::{Sandbox, docker, has, images, real};

tests! {
    needs ["engine"];
    a_dockerfile_is_built_on_first_use_and_when_it_changes,
    a_builder_that_keeps_its_result_is_told_to_load_it,
    devcontainer_json_is_applied_and_the_rest_is_named,
}

fn a_dockerfile_is_built_on_first_use_and_when_it_changes() {
    let s = Sandbox::workspace("");
    let dockerfile = |rest: &str| {
        s.write(
            "Dockerfile",
            &format!(
                "FROM {}\nLABEL {}\nUSER 4242\nENTRYPOINT [\"false\"]\nCOPY note /note\n{rest}",
                images::node(),
                s.label()
            ),
        )
    };
    s.write("note", "one");
    dockerfile("");
    s.configure("dockerfile = 'Dockerfile'");
    let first = s.sh("dual run cat /note");
    assert_eq!(first.stdout, "one");
    has(first.stderr, &["building the image", "COPY note"]);
    assert_eq!(s.ok("echo two > note; dual down 2>/dev/null; dual run cat /note 2>&1"), "one");
    assert_eq!(s.ok("dual up --rebuild; dual run cat /note"), "two");

    dockerfile("ENV STEP=2");
    assert_eq!(s.ok("dual trust; node -p process.env.STEP"), "2");
    dockerfile("COPY absent /");
    has(s.fails(125, "dual trust; node -v"), &["Dockerfile failed"]);
    assert!(!s.ok("dual log").contains("docker"), "dual's own builds are not the guard's business");
}

/// The stand-in is buildx with a container driver, which makes an image only with `--load`.
fn a_builder_that_keeps_its_result_is_told_to_load_it() {
    let s = Sandbox::workspace("");
    let load = format!("{} tag {} $4", real("docker").display(), images::node());
    s.program("../bin/docker", &format!("#!/bin/sh\ncase $* in *--help) echo '  --load';; *--load*) {load};; esac"));
    s.write("Dockerfile", "FROM scratch");
    s.configure("dockerfile = 'Dockerfile'");
    let seen = s.sh("node -p 1");
    assert_eq!(seen.stdout, "1\n", "{}", seen.stderr);
    docker(&["rmi", s.json("dual status --json")["container"].as_str().unwrap()]);
}

fn devcontainer_json_is_applied_and_the_rest_is_named() {
    let s = Sandbox::workspace("");
    s.write(
        "Dockerfile",
        &format!(
            "FROM {} AS dev\nLABEL {}\nARG WORD\nENV BUILT=$WORD\nFROM dev\nENV BUILT=wrong",
            images::node(),
            s.label()
        ),
    );
    s.write("../data/file", "mounted\n");
    let volume = format!("dual-test-{}", std::process::id());
    s.write(".devcontainer/devcontainer.json", &r#"// ours
{
  "build": { "dockerfile": "../Dockerfile", "context": "..", "target": "dev", "args": { "WORD": "${localEnv:UNSET:fallback}" }, },
  "containerEnv": { "PLACE": "${localWorkspaceFolderBasename}" },
  "remoteEnv": { "PATH": "${containerEnv:PATH}:/extra", "OF_IMAGE": null },
  "mounts": [
    "source=${localWorkspaceFolder}/../data,target=/data,type=bind,readonly",
    { "type": "volume", "source": "VOLUME", "target": "/cache" },
  ],
  "forwardPorts": [4321, "db:5432"],
  "onCreateCommand": ["sh", "-c", "echo 1 >> order"],
  "postCreateCommand": { "a": "echo 2 >> order", "b": "touch /cache/mine" },
  /* not ours */ "hostRequirements": { "cpus": 1 }, "remoteUser": "node",
}"#.replace("VOLUME", &volume));
    s.write(".dual.toml", "devcontainer = '.devcontainer/devcontainer.json'\nsetup = 'echo 3 >> order'");
    has(s.ok("dual trust 2>&1"), &["not apply `hostRequirements`", "user       node", "db:5432"]);
    let seen = s.sh("dual run sh -c 'echo $BUILT $PLACE ${PATH##*:} ${OF_IMAGE-unset} $(cat /data/file order)'");
    let port = s.sh("dual status; dual down").stdout;
    docker(&["volume", "rm", &volume]);
    assert_eq!(seen.stdout, "fallback work /extra unset mounted 1 2 3\n", "{}", seen.stderr);
    has(port, &["4321 at http://127.0.0.1:"]);
}
