//! One compose file in three worktrees at once, with real clients.

use crate::support::stacks::{Engine, Stacks};
use crate::support::{eventually, has, real};

tests! {
    needs ["engine", "compose-2", "compose-5", "services", "git"];
    compose_2_in_three_worktrees,
    compose_5_in_three_worktrees,
    compose_2_on_a_current_docker "root",
    compose_5_on_a_current_docker "root",
    compose_2_on_a_desktop_engine "root" "bindfs",
    compose_5_on_a_desktop_engine "root" "bindfs",
    a_running_stack_from_before_goes_to_the_checkout_that_its_labels_name,
    volumes_from_before_go_to_the_main_checkout_or_their_directory "matrix",
    a_stack_is_listed_stopped_and_found_again "lsof",
    every_way_to_name_files_and_projects_stays_apart "matrix",
    own_lines_pass_only_where_the_machine_allows_them,
    data_from_before_is_found_whoever_asks_first,
    each_worktree_attaches_to_its_own_service,
    postgres_on_an_external_volume_keeps_every_row,
    postgres_on_a_directory_outside_keeps_every_row,
}

const ALL: [&str; 3] = ["fix", "shop", "idle"];
const OWN: &str = "docker = 'own'";

fn compose_2_in_three_worktrees() {
    three_worktrees(Engine::Machine, 2);
}

fn compose_5_in_three_worktrees() {
    three_worktrees(Engine::Machine, 5);
}

fn compose_2_on_a_current_docker() {
    three_worktrees(Engine::Current, 2);
}

fn compose_5_on_a_current_docker() {
    three_worktrees(Engine::Current, 5);
}

fn compose_2_on_a_desktop_engine() {
    three_worktrees(Engine::Desktop, 2);
}

fn compose_5_on_a_desktop_engine() {
    three_worktrees(Engine::Desktop, 5);
}

fn three_worktrees(engine: Engine, compose: u8) {
    let s = Stacks::new(engine, compose, OWN);
    // One calls docker from a script inside, and the others on the host.
    let docker = |top: &str| if top == "fix" { "dual run sh -c 'docker \"$@\"' -" } else { "docker" };
    for top in ALL {
        s.at(top, &format!("{} compose up -d", docker(top)));
        s.sql(top, "", &format!("create table rows as select '{top}'::text"));
    }
    let ids = |top: &str| s.at(top, "docker compose ps -q");
    let before = ALL.map(ids);
    s.at("fix", "dual run sh -c 'CLUSTER=two docker compose up -d'");
    assert_eq!((ids("fix") != before[0], ids("shop"), ids("idle")), (true, before[1].clone(), before[2].clone()));
    assert_eq!(ALL.map(|top| s.sql(top, "", "show cluster_name")), ["two", "one", "one"]);

    for top in ALL {
        let (docker, psql) = (docker(top), "psql -U app postgres -qAtc 'table rows' -h");
        let said = s.at(
            top,
            &format!(
                "exec < /dev/null; {docker} compose run --rm -T app {psql} {{ID}}-db; echo piped | {docker} compose exec -T app cat /built -
                {docker} exec {{ID}}-db {psql} localhost; {docker} run --rm {{ID}}-app:dev cat /built"
            ),
        );
        assert_eq!(said, format!("{top}\n{top}\npiped\n{top}\n{top}"));
        let logs = s.spawn(&format!("cd {top}; {docker} compose logs -f app"));
        eventually("the log", || logs.stdout().contains(&format!("| {top}")));
        let app = s.at(top, "docker compose ps -q app");
        assert_eq!(s.at(top, "docker ps -q --no-trunc -f ancestor={ID}-app:dev -f network={ID}_default"), app);
        has(s.refused(top, 126, &format!("{docker} compose down -v")), &["blocked `docker compose down -v`"]);
        assert_eq!([s.sql(top, "", "table rows"), s.sql(top, "dual run", "table rows")], [top, top]);
        assert_eq!(s.json(&format!("cd {top}; dual status --json"))["containers"].as_array().unwrap().len(), 2);
    }
    s.at("idle", "DUAL_ALLOW=down,volumes docker compose down -v");
    assert_eq!([s.sql("shop", "", "table rows"), s.sql("fix", "dual run", "table rows")], ["shop", "fix"]);
    for prefix in ["", "dual run"] {
        has(
            s.refused("idle", 2, &format!("{prefix} psql -h localhost -p {{PORT}} -U app postgres -c 'table rows'")),
            &["connection"],
        );
    }
}

fn postgres_on_an_external_volume_keeps_every_row() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    s.at("", "docker volume create {ID}-data; sed -i 's/^    name: .*-data$/&\\n    external: true/' */compose.yaml");
    second_postgres_is_refused(&s, "{ID}-data");
}

fn postgres_on_a_directory_outside_keeps_every_row() {
    let s = Stacks::new(Engine::Machine, 2, OWN);
    s.at("", "mkdir rows; docker run --rm --network none -v $PWD/rows:/rows {IMAGE} cp -a /data/. /rows");
    s.at("", "sed -i 's|data:/data|../rows:/data|' */compose.yaml");
    second_postgres_is_refused(&s, "work/rows");
    // The files are Postgres's user's.
    s.at("fix", "dual down; cd ..; docker run --rm --network none -v $PWD:/work {IMAGE} rm -r /work/rows");
}

/// The worktree is refused, and can have the data once it has followed the hint.
fn second_postgres_is_refused(s: &Stacks, data: &str) {
    s.at("shop", "docker compose up -d db");
    s.sql("shop", "", "create table rows as select generate_series(1, 100)");
    let said = s.refused("fix", 125, "docker compose up -d db");
    has(said, &[&s.fill(data), &format!("`dual down` in {}/shop", s.work.display())]);
    s.sql("shop", "", "insert into rows select generate_series(101, 200)");

    s.at("shop", "dual down; cd ../fix; docker compose up -d db");
    assert_eq!(s.sql("fix", "", "select count(*) from rows"), "200");
    for line in ["start db", "restart db"] {
        has(s.refused("shop", 1, &format!("DUAL_ALLOW=stop docker compose {line}")), &["second writer", "work/fix"]);
    }
    assert_eq!(s.sql("fix", "", "select count(*) from rows"), "200");
}

/// Compose as it ran before dual.
fn bare_compose() -> String {
    format!("{} compose", real("docker").display())
}

fn a_running_stack_from_before_goes_to_the_checkout_that_its_labels_name() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    s.at("fix", &format!("{} up -d db", bare_compose()));
    s.sql("fix", "", "create table rows as select 'old'::text");
    let old = s.at("", "docker inspect -f '{{.Id}}' {ID}-db");

    // It holds its port on the host, where the other checkouts' clients would reach it.
    let said = s.refused("shop", 1, "docker compose up -d db");
    has(
        said,
        &["is another checkout's", &format!("port {} is already allocated", s.port), "work/fix", "--force-recreate"],
    );
    assert_eq!(s.at("fix", "docker compose up -d db; docker compose ps -q"), old);
    assert_eq!(s.sql("fix", "dual run", "table rows"), "old");

    s.at("fix", "DUAL_ALLOW=remove docker compose up -d --force-recreate db; cd ../shop; docker compose up -d db");
    assert_eq!([s.sql("shop", "", "select to_regclass('rows') is null"), s.sql("fix", "", "table rows")], ["t", "old"]);

    // The labels are gone with the containers, and the data stays whose it was.
    s.at("fix", "DUAL_ALLOW=down docker compose down");
    s.at("idle", "docker compose up -d db");
    s.at("fix", "docker compose up -d db");
    assert_eq!(s.sql("fix", "", "table rows"), "old");
    assert_eq!(s.sql("idle", "", "select to_regclass('rows') is null"), "t");
}

fn volumes_from_before_go_to_the_main_checkout_or_their_directory() {
    let s = Stacks::new(Engine::Machine, 2, OWN);
    let (compose, named) = (bare_compose(), s.fill("{ID}-tree"));
    s.at("shop", &format!("git worktree add -q ../{named}; for top in shop {named}; do sed '/name:/d' compose.yaml > ../$top/plain.yaml; done"));
    for (top, files) in [("shop", ""), (&named, "-f plain.yaml")] {
        s.at(top, &format!("{compose} {files} up -d db"));
        s.sql(top, "", &format!("create table rows as select '{top}'::text"));
        s.at(top, &format!("{compose} {files} down"));
    }
    // A worktree asks first.
    s.at("fix", "docker compose up -d db");
    assert_eq!(s.sql("fix", "", "select to_regclass('rows') is null"), "t");
    for (top, files) in [("shop", ""), (&named, "-f plain.yaml")] {
        s.at(top, &format!("docker compose {files} up -d db"));
        assert_eq!(s.sql(top, "", "table rows"), top);
    }
    assert_eq!(s.at("", "docker inspect -f '{{range .Mounts}}{{.Name}}{{end}}' {ID}-db"), s.fill("{ID}-data"));

    s.ok("echo '[' > ~/.dual/docker-names.json");
    has(s.refused("fix", 125, "docker compose up -d db"), &["docker-names.json", "hint:"]);
}

fn a_stack_is_listed_stopped_and_found_again() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    for top in ["shop", "fix"] {
        s.at(top, "docker compose up -d db");
        s.sql(top, "", &format!("create table rows as select '{top}'::text"));
    }
    let status = s.json("cd fix; dual status --json");
    assert_eq!((&status["state"], &status["containers"][0]["service"]), (&"absent".into(), &"db".into()));
    assert_eq!(status["ports"][0]["port"], s.port);
    assert_eq!(
        s.at(
            "",
            &format!("psql -h localhost -p {} -U app postgres -Atc 'table rows'", status["ports"][0]["private_port"])
        ),
        "fix"
    );
    assert_eq!(s.json("dual status --all --json").as_array().unwrap().len(), 2);

    let holder = || s.sh(&format!("lsof -t -sTCP:LISTEN -iTCP@127.0.0.1:{}", s.port)).stdout.trim().to_string();
    let router = holder();
    s.ok(&format!("kill -9 {router}"));
    eventually("another router", || ![router.as_str(), ""].contains(&holder().as_str()));
    assert_eq!(s.sql("fix", "", "table rows"), "fix");

    // The engine gives it another port when it starts again, and dual is not the one who starts it.
    let name = status["containers"][0]["name"].as_str().unwrap();
    s.at("", &format!("DUAL_ALLOW=stop docker restart {name}"));
    assert_eq!(s.sql("fix", "dual run", "table rows"), "fix");

    has(s.at("fix", "dual down 2>&1"), &["stopped", name]);
    assert_eq!(s.json("cd fix; dual status --json")["containers"][0]["state"], "exited");
    assert_eq!(s.sql("shop", "", "table rows"), "shop");
    s.at("fix", "docker compose start db");
    assert_eq!(s.sql("fix", "", "table rows"), "fix");
    s.ok("dual down --all");
    eventually("the port close", || holder().is_empty());
    assert_eq!(s.at("", "docker ps -q -f name={ID}; docker volume ls -q -f name={ID}-data | wc -l"), "2");
}

fn every_way_to_name_files_and_projects_stays_apart() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    s.at("", "docker volume create {ID}-common");
    let file = "services:\n  x: { image: '{IMAGE}', container_name: {ID}-x, profiles: [tools], volumes: ['own:/own', 'common:/common'] }
volumes: { own: { name: {ID}-own }, common: { name: {ID}-common, external: true } }\n";
    for top in ["shop", "fix"] {
        s.write(&format!("{top}/ops/x.yaml"), &s.fill(file).replace('\n', "\r\n"));
        s.write(&format!("{top}/ops/all.yaml"), "include: [x.yaml]\n");
    }
    s.at("shop", "docker compose -f ops/x.yaml -p {ID} run --rm x sh -c 'touch /own/shop /common/shop'");
    for line in [
        "docker compose -f ops/x.yaml -p {ID}",
        "docker compose -f ops/all.yaml --project-name={ID}",
        "cat ops/x.yaml | docker compose -f - -p {ID}",
        "docker compose -f <(cat ops/x.yaml) -p {ID}",
        "cd ops; COMPOSE_FILE=x.yaml COMPOSE_PROJECT_NAME={ID} docker compose",
        "docker -H $DOCKER_HOST compose -f ops/x.yaml -p {ID}",
        "echo '# untrusted' >> .dual.toml; docker compose -f ops/x.yaml -p {ID}",
        "git checkout -q .dual.toml; cd ops; dual run docker-compose -f x.yaml -p {ID}",
    ] {
        let line = if line.contains("docker-compose") {
            format!("ln -s ~/.docker/cli-plugins/docker-compose ../../bin; {line}")
        } else {
            line.into()
        };
        assert_eq!(s.at("fix", &format!("{line} run --rm -T x find /own /common -type f")), "/common/shop", "{line}");
    }
    s.write("fix/.env", &s.fill("COMPOSE_FILE=ops/x.yaml:ops/more.yaml\nCOMPOSE_PROJECT_NAME={ID}\nWORD=kept\n"));
    s.write("fix/ops/more.yaml", "services: { x: { environment: { WORD: '${WORD}' } } }");
    assert_eq!(s.at("fix", "docker compose run --rm -T x sh -c 'echo $WORD; ls /own'; rm .env"), "kept");
    s.write("fix/broken.yaml", "services: [");
    has(
        s.refused("fix", 1, "DUAL_ALLOW=down,volumes docker compose -f broken.yaml -p {ID} down -v"),
        &["nothing was run"],
    );

    // Compose that does not go through the shim is held at the socket.
    s.at("shop", "docker compose up -d db");
    let said = s.refused("idle", 1, "cp ~/.docker/cli-plugins/docker-compose raw; echo 'services: { y: { image: \"{IMAGE}\", command: [x] } }' > y.yaml
        dual run sh -c 'ld=$(ls /lib*/ld-linux*); exec $ld ./raw -f y.yaml -p {ID} up -d' > /dev/null");
    has(said, &["belongs to", "work/shop"]);
}

fn own_lines_pass_only_where_the_machine_allows_them() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    let run = "docker run -d --init --name {ID}-web {IMAGE} sleep 1000";
    let [main, _, outside] = [s.at("shop", run), s.at("fix", run), s.at("", &run.replace("web", "outside"))];
    s.at("fix", "docker compose up -d");
    s.at("shop", "docker compose up -d db");
    s.refused("fix", 126, "docker rm -f {ID}-web");
    s.write("../home/.dual/config.toml", "[guard]\nown = 'Allow'\n");
    for line in [
        &format!("rm -f {main}"),
        &format!("rm -f {{ID}}-web {outside}"),
        "rm -fv {ID}-web",
        "compose down -v",
        "volume rm {ID}-data",
        "rmi {ID}-app:dev",
    ] {
        has(s.refused("fix", 126, &format!("docker {line}")), &["blocked"]);
    }
    let hook = |line: &str| {
        let event = serde_json::json!({ "tool_name": "Bash", "cwd": s.work.join("fix"), "tool_input": { "command": s.fill(line) } });
        s.write("event.json", &event.to_string());
        let answer = s.sh("cd fix; dual hook claude < ../event.json");
        answer.code != 0 || answer.stdout.contains("deny")
    };
    let lines = [
        "docker compose down",
        "docker rm -f {ID}-web",
        &format!("docker rm -f {main}"),
        "/opt/bin/docker compose down",
    ];
    assert_eq!(lines.map(hook), [false, false, true, true]);

    s.at("fix", "docker rm -f {ID}-web; docker compose build; dual run docker compose down");
    assert_eq!(
        s.at("", "docker ps -a --format '{{.Names}}' -f name={ID} | sort"),
        s.fill("{ID}-db\n{ID}-outside\n{ID}-web")
    );
    assert_eq!(s.at("", "docker volume ls -q -f name={ID}-data | wc -l"), "2");
}

fn each_worktree_attaches_to_its_own_service() {
    let s = Stacks::new(Engine::Machine, 5, OWN);
    for top in ["shop", "fix"] {
        let service = "services: { app: { image: '{IMAGE}', container_name: {ID}-app, init: true, command: sleep 999, volumes: ['.:/app'] } }";
        s.write(&format!("{top}/compose.yaml"), &s.fill(&format!("name: {{ID}}\n{service}")));
        s.write(&format!("{top}/.dual.toml"), &s.fill("container = '{ID}-app'\ndocker = 'own'"));
        assert_eq!(s.at(top, "dual trust; docker compose up -d; dual run cat /app/which"), top);
    }
}

fn data_from_before_is_found_whoever_asks_first() {
    let (s, compose) = (Stacks::new(Engine::Machine, 5, OWN), bare_compose());
    let file = |volume: &str, settings: &str| {
        s.fill(&format!("services: {{ x: {{ image: '{{IMAGE}}', command: [echo], volumes: ['{volume}:/v'] }} }}\nvolumes: {{ {volume}: {settings} }}"))
    };
    let (write, read) = ("run --rm -T x touch /v/old", "run --rm -T x ls /v");

    // The name is in a file of variables that both checkouts have.
    for top in ["shop", "fix"] {
        s.write(&format!("{top}/a.yaml"), &file("data-a", "{}"));
        s.write(&format!("{top}/.env.dev"), &s.fill("COMPOSE_PROJECT_NAME={ID}-a"));
    }
    s.at("shop", &format!("{compose} -f a.yaml --env-file .env.dev {write}"));
    assert_eq!(
        ["fix", "shop"].map(|top| s.at(top, &format!("docker compose -f a.yaml --env-file .env.dev {read}"))),
        ["", "old"]
    );

    // A worktree made the volume, and the main checkout's container has it.
    for top in ["shop", "fix"] {
        s.write(&format!("{top}/b.yaml"), &file("data-b", "{ name: {ID}-b }"));
    }
    s.at("fix", &format!("{compose} -f b.yaml -p {{ID}}-maker {write}; {compose} -f b.yaml -p {{ID}}-maker create; cd ../shop; {compose} -f b.yaml -p {{ID}}-user create"));
    assert_eq!(s.at("shop", &format!("docker compose -f b.yaml -p {{ID}}-user {read}")), "old");

    // A member of a monorepo finds the file at the top.
    s.write("shop/api/.dual.toml", OWN);
    s.write("shop/c.yaml", &file("data-c", "{}"));
    s.at("shop", &format!("{compose} -f c.yaml -p {{ID}}-c {write}; cd api; dual trust"));
    assert_eq!(
        s.at(
            "shop",
            &format!(
                "(cd api; docker compose -f ../c.yaml -p {{ID}}-c {read}); docker compose -f c.yaml -p {{ID}}-c {read}"
            )
        ),
        "old\nold"
    );

    // Two repositories had one project name.
    s.write("other/.dual.toml", OWN);
    for top in ["shop", "other"] {
        s.write(&format!("{top}/d.yaml"), &file(top, "{}"));
        s.at(top, &format!("{compose} -f d.yaml -p {{ID}}-d {write}"));
    }
    assert_eq!(
        ["shop", "other"].map(|top| s.at(top, &format!("docker compose -f d.yaml -p {{ID}}-d {read}"))),
        ["old", "old"]
    );
}
