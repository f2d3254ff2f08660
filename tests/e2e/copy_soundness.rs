//! Postgres, Redis and SQLite are copied while they are written to, and each copy is checked by its data.
//!
//! A database starts from a bad copy too, and answers queries. So two controls show that the checks can fail.

use serde_json::{Value, json};

use crate::support::stacks::{Engine, Stacks};
use crate::support::{has, images};

tests! {
    needs ["engine", "compose-5", "services", "redis-check-rdb", "git", "matrix"];
    busy_databases_are_copied_soundly_and_the_controls_are_not,
}

const COPIES: usize = 20;
const VOLUMES: [&str; 3] = ["data", "redis", "sqlite"];

fn busy_databases_are_copied_soundly_and_the_controls_are_not() {
    let s = Stacks::new(Engine::Machine, 5, "docker = 'own'\ndata = 'copy'");
    let image = images::databases();
    for checkout in ["shop", "fix"] {
        s.copy("tests/copier", checkout);
        s.at(checkout, &format!("sed -i 's/{{.D}}/{}/; s/{{DATABASES}}/{image}/' compose.yaml", s.id));
    }
    s.at(
        "shop",
        &format!("docker compose up -d db redis; {}; docker compose up -d; {}", task("prepare"), task("advance")),
    );

    let mut last = json!({ "sqlite": 0, "pgbench": 0 });
    for round in 0..COPIES {
        let said = s.at("fix", if round == 0 { "docker compose up --no-start app 2>&1" } else { "dual reset 2>&1" });
        has(said, &[if round == 0 { "copied the volumes" } else { "with a copy from" }]);
        let checked = s.sh(&format!("cd fix; {}", task("check")));
        let found: Value = serde_json::from_str(&checked.stdout).expect(&checked.stderr);
        assert_eq!(found["failed"], json!([]), "copy {round}: {found}\n{}", checked.stderr);
        for load in ["sqlite", "pgbench"] {
            assert!(found[load].as_u64() > last[load].as_u64(), "the load has stopped: {last}, then {found}");
        }
        last = found;
    }

    // The controls run outside all checkouts, where dual copies nothing.
    let run = |control: &str, mounts: &str, words: &str| {
        let mounts = VOLUMES.map(|volume| mounts.replace("VOLUME", volume).replace("CONTROL", control)).join(" ");
        let script = "-v $PWD/shop/databases.py:/databases.py:ro";
        s.at("", &format!("docker run --rm --network none -u postgres {script} {mounts} {image} {words}"))
    };
    let both = "-v {ID}_VOLUME:/VOLUME:ro -v {ID}-CONTROL-VOLUME:/copy/VOLUME";
    let failed_in = |control: &str| {
        let found = run(control, "-v {ID}-CONTROL-VOLUME:/VOLUME", "python3 /databases.py check");
        serde_json::from_str::<Value>(&found).unwrap()["failed"].to_string()
    };
    run("unpaused", both, "python3 /databases.py tear");
    has(failed_in("unpaused"), &["postgres", "sqlite"]);

    for volume in VOLUMES {
        s.at("shop", &format!("{}; DUAL_ALLOW=stop docker compose pause", task("advance")));
        run("in-turn", both, &format!("cp -a /{volume}/. /copy/{volume}"));
        s.at("shop", "docker compose unpause");
    }
    assert_eq!(failed_in("in-turn"), r#"["one moment"]"#);
}

fn task(name: &str) -> String {
    format!("TASK={name} docker compose run --rm -T app")
}
