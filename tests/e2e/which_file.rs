//! `.dual.local.toml`, and worktrees that use the main checkout's files.

use crate::support::{Sandbox, has, images};

tests! {
    needs ["engine", "git"];
    the_local_file_is_one_more_layer_and_needs_trust,
    the_local_file_alone_makes_a_workspace,
    a_worktree_without_a_file_uses_the_main_checkouts_in_a_container_of_its_own,
}

fn the_local_file_is_one_more_layer_and_needs_trust() {
    let s = Sandbox::workspace(
        "image = 'IMAGE'\nsetup = 'echo ours > log'\n[env]\nA = 'ours'\nB = 'ours'\n[commands]\n'npm publish' = 'block'",
    );
    s.stand_in("yarn");
    let local = "\u{feff}Setup = 'echo mine >> log'\r\n[env]\r\nA = 'mine'\r\n[commands]\r\nyarn = 'host'\r\n'npm publish --dry-run' = 'host'\r\n'npx *' = 'block'\r\n[guard]\r\nremove = 'allow'\r\n";
    s.write(".dual.local.toml", local);
    for line in ["node -v", "yarn"] {
        has(s.fails(125, line), &[".dual.local.toml", "is not trusted"]);
    }
    has(s.ok("dual trust 2>&1"), &[".dual.local.toml", "A=mine", "cannot lift a block"]);
    assert_eq!(s.ok("node -p 'process.env.A + process.env.B'; cat log; yarn"), "mineours\nours\nmine\nyarn []");
    s.stand_in("docker");
    for line in ["npm publish --dry-run", "npx x", "docker rm x"] {
        s.fails(126, line);
    }

    s.write(".dual.local.toml", "\nimgae = 'x'");
    has(s.fails(125, "node -v"), &[".dual.local.toml:2", "did you mean `image`?"]);
    has(s.fails(126, "npx x"), &[".dual.local.toml"]);
    assert_eq!(s.ok("rm .dual.local.toml; node -p process.env.A"), "ours");
}

fn the_local_file_alone_makes_a_workspace() {
    let s = Sandbox::workspace("");
    s.write("../other/.dual.local.toml", &format!("image = '{}'", images::node()));
    has(s.fails(125, "cd ../other; node -v"), &["other/.dual.local.toml is not trusted"]);
    assert_eq!(s.ok("cd ../other; dual trust; mkdir deep; cd deep; node -p process.env.OF_IMAGE"), "yes");
    assert_eq!(s.json("cd ../other; dual status --json")["trusted"], true);
    assert_eq!(s.ok("cd ../other; rm .dual.local.toml; node -p process.env.OF_IMAGE"), "yes");
}

fn a_worktree_without_a_file_uses_the_main_checkouts_in_a_container_of_its_own() {
    let s = Sandbox::workspace("");
    s.ok("rm .dual.toml; dual down; git init -q; mkdir -p apps/web; touch apps/web/x; git add .; git -c user.name=t -c user.email=t@t commit -qm first
        git worktree add -q ../beside; git worktree add -q .trees/nested; git worktree add -q ../own");
    s.write(".dual.local.toml", "[env]\nWHOSE = 'local'");
    s.configure("image = 'IMAGE'\nanonymous_volumes = ['data']\nsetup = 'pwd > data/top'");
    let report = "dual run sh -c 'echo $DUAL_WORKSPACE $WHOSE $OF_IMAGE $(basename $(cat data/top))'";
    let mut ids = Vec::new();
    for (top, name) in [(".", "work"), ("../beside", "beside"), (".trees/nested", "nested")] {
        assert_eq!(
            s.ok(&format!("cd {top}; {report}; cd apps; node -p process.env.DUAL_WORKSPACE")),
            format!("{name} local yes {name}\n{name}")
        );
        ids.push(s.json(&format!("cd {top}; dual status --json"))["id"].to_string());
    }
    assert!(ids[0] != ids[1] && ids[0] != ids[2] && ids[1] != ids[2]);

    // Each file on its own, and each at its own place in the repository.
    s.write("../own/.dual.toml", "name = 'mine'");
    assert_eq!(s.ok("cd ../own; dual trust; dual run sh -c 'echo $DUAL_WORKSPACE $WHOSE $OF_IMAGE'"), "mine local");
    s.write("apps/web/.dual.toml", "[commands]\n'node -v' = 'block'");
    let origin = s.json("(cd apps/web; dual trust); cd ../beside/apps/web; dual explain --json node -v");
    assert_eq!(origin["file"], s.work.join("apps/web/.dual.toml").to_str().unwrap());
    assert_eq!(origin["workspace"], s.root.join("beside/apps/web").to_str().unwrap());

    // A directory that only claims to be a worktree gets nothing.
    s.ok("mkdir ../claims; cp ../beside/.git ../claims");
    assert_eq!(s.json("cd ../claims; dual explain --json node")["action"], "host");
    has(s.fails(125, "echo '#' >> .dual.toml; cd ../beside; node -v"), &["work/.dual.toml", "has changed"]);
}
