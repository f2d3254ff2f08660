//! What dual says when its usual answer would mislead: under `dual allow`, and about a shim that PATH does not reach.

use crate::support::{Sandbox, has};

tests! {
    needs [];
    under_dual_allow_the_hint_gives_a_line_that_works "make" "python3" "setsid",
    explain_says_when_the_shim_is_not_reached,
}

fn under_dual_allow_the_hint_gives_a_line_that_works() {
    let s = Sandbox::new();
    s.write("Makefile", "reset:\n\t@docker stop db\n\t@docker rm db\npush:\n\t@docker push x\n");
    let at_terminal = |line: &str| {
        s.write("line", line);
        s.sh("echo y | python3 -c 'import pty; pty.spawn([\"sh\", \"line\"])'").stdout
    };
    let hinted = |said: &str| {
        said.lines().find(|line| line.starts_with("hint: ")).unwrap().rsplit(": ").next().unwrap().to_string()
    };

    let first = hinted(&at_terminal("dual allow make reset 'A=b c'"));
    assert_eq!(first, "DUAL_ALLOW=stop dual allow make reset 'A=b c'");
    let second = hinted(&at_terminal(&first));
    assert_eq!(second, "DUAL_ALLOW=stop,remove dual allow make reset 'A=b c'");
    has(at_terminal(&second), &["docker [stop] [db]", "docker [rm] [db]"]);
    let two_classes = hinted(&at_terminal("dual allow sh -c 'docker compose up --build --force-recreate'"));
    has(at_terminal(&two_classes), &["docker [compose] [up]"]);

    let with_data = hinted(&at_terminal("dual allow sh -c 'docker compose down -v'"));
    assert!(with_data.starts_with("DUAL_ALLOW=down,volumes "), "{with_data}");
    has(at_terminal(&with_data), &["docker [compose] [down] [-v]"]);

    // Without a terminal, the hint names only the way that needs a person.
    let said = s.fails(2, "dual allow make reset");
    assert!(!said.contains("DUAL_ALLOW"), "{said}");
    has(at_terminal(&hinted(&said)), &["[y/N]", "docker [stop] [db]"]);

    s.write("../home/.dual/config.toml", "[commands]\n'docker push' = 'block'");
    has(at_terminal(&hinted(&at_terminal("dual allow make push"))), &["docker [push] [x]"]);
    s.write("../home/.dual/config.toml", "[guard]\nlocked = true");
    has(at_terminal("dual allow make reset"), &["not even `dual allow` lifts it"]);
}

fn explain_says_when_the_shim_is_not_reached() {
    let s = Sandbox::new();
    s.configure("");
    s.program("nvm/node", "#!/bin/sh\n");
    let other = format!("{}/nvm/node", s.work.display());
    assert!(!s.ok("dual explain node").contains("reached"));
    assert_eq!(s.json("dual explain --json node")["reached"], true);

    has(
        s.ok("PATH=$PWD/nvm:$PATH dual explain node"),
        &["the shim is not reached", &format!("{other} is ahead"), "env.sh"],
    );
    let facts = s.json("PATH=$PWD/nvm:$PATH dual explain --json node");
    assert_eq!(
        (&facts["reached"], &facts["shadowed_by"], &facts["action"]),
        (&false.into(), &other.into(), &"container".into())
    );
    has(s.ok("PATH=/no/such ~/.dual/bin/dual explain docker rm x"), &["not reached", ".dual/bin is not on PATH"]);
    has(s.ok("dual explain nvm/node"), &["not reached", "call it by its name"]);
    assert!(s.json("dual explain --json ls")["reached"].is_null());
}
