//! `dual init`. Its choices for many more layouts are tested in src/host/cli/init.

use crate::support::{Sandbox, has, images};

tests! {
    needs [];
    docker_is_written_only_where_the_project_uses_it,
    each_choice_is_printed_with_its_reason,
    a_dev_container_that_cannot_be_read_gives_way_to_the_next,
    features_are_chosen_only_with_the_devcontainer_cli,
    a_service_is_listed_only_if_it_can_start,
    nothing_is_written_above_other_projects_or_from_a_broken_file "git",
    a_member_leaves_its_monorepos_file_alone,
    a_worktree_or_a_local_file_gets_the_same_file "git",
    a_tool_that_the_host_image_would_not_have_does_not_count,
    a_pnpm_monorepo_goes_from_clone_to_passing_tests "engine" "git" "managers",
    pnpm_is_installed_in_an_image_that_lacks_it "engine" "git" "musl" "managers",
    a_uv_project_goes_from_clone_to_passing_tests "engine" "git" "managers",
    the_managers_work_with_the_volumes_that_a_mac_gets "engine" "managers" "git",
    pip_installs_into_the_project_and_not_into_home "engine" "managers" "git",
}

/// Filled by .ci/tools.sh.
const MANAGERS: &str = "/opt/dual-ci/package-managers";
const COMMIT: &str = "git init -q; git add -A; git -c user.name=t -c user.email=t@example.invalid commit -qm start";

fn docker_is_written_only_where_the_project_uses_it() {
    let s = Sandbox::new();
    s.write("Dockerfile", "FROM node:22\n");
    assert!(!s.ok("dual init; cat .dual.toml; rm .dual.toml").contains("docker ="));
    s.write("compose.yaml", "services:\n  db:\n    image: postgres\n");
    has(s.ok("dual init 2>&1"), &["compose.yaml is a compose file"]);
    has(s.read(".dual.toml"), &["\ndocker = \"own\""]);
}

fn each_choice_is_printed_with_its_reason() {
    let s = Sandbox::new();
    s.write("pyproject.toml", "[tool.poetry]\n");
    s.write(".python-version", "3.12\n");
    s.write("web/package.json", r#"{"packageManager": "pnpm@9.1.0"}"#);
    s.write("Dockerfile", "FROM nginx\n");
    let output = s.sh("dual init");
    assert_eq!((output.code, output.stdout.as_str()), (0, ""), "{}", output.stderr);
    let written: toml::Table = s.read(".dual.toml").parse().unwrap();
    assert_eq!(written.len(), 8, "{written}");
    for (key, value) in written {
        has(&output.stderr, &[&format!("\n  {key} = {value}\n      ")]);
    }
    let reasons = ["not using Dockerfile", ".python-version asks for Python 3.12", "web/package.json calls for pnpm"];
    has(output.stderr, &reasons);
    assert!(s.json("dual explain --json poetry install")["container"].is_string());
}

fn a_dev_container_that_cannot_be_read_gives_way_to_the_next() {
    let s = Sandbox::new();
    s.write(".nvmrc", "20\n");
    s.write(".devcontainer/a/devcontainer.json", "{");
    has(s.ok("dual init 2>&1; rm .dual.toml"), &["not using .devcontainer/a/devcontainer.json", "\"node:20\""]);
    s.write(".devcontainer/b \"c\"/devcontainer.json", r#"{"image": "x"}"#);
    has(s.ok("dual init 2>&1"), &["picked among"]);
    let written: toml::Table = s.read(".dual.toml").parse().unwrap();
    assert_eq!(written["devcontainer"].as_str(), Some(".devcontainer/b \"c\"/devcontainer.json"));
}

fn features_are_chosen_only_with_the_devcontainer_cli() {
    let s = Sandbox::new();
    s.write(".devcontainer.json", r#"{"image": "x", "features": {"registry.invalid/made-up/feature:1": {}}}"#);
    let said = s.ok("dual init 2>&1; rm .dual.toml");
    has(said, &["npm install -g @devcontainers/cli", "image = \"host\"", "no command can be routed yet"]);
    s.stand_in("devcontainer");
    has(s.ok("dual init 2>&1"), &["devcontainer = \".devcontainer.json\""]);
}

fn a_service_is_listed_only_if_it_can_start() {
    let (s, init) = (Sandbox::new(), "dual init 2>&1; rm .dual.toml");
    let port = crate::support::servers::free_port();
    s.write("compose.yaml", &format!("services: {{db: {{image: postgres, ports: ['{port}:5432']}}}}"));
    has(s.ok(init), &["services = [\"db\"]"]);
    let _holder = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    s.program("../bin/docker", "#!/bin/sh\nexit 1\n");
    let said = s.ok(init);
    has(&said, &[&format!("once port {port} is free"), "and Docker Compose is installed"]);
    assert!(!said.contains("services = "), "{said}");
}

fn nothing_is_written_above_other_projects_or_from_a_broken_file() {
    let s = Sandbox::new();
    has(s.fails(125, "cd; dual init"), &["is your HOME", "hint: "]);
    has(s.fails(125, "git init -q code/shop; dual init --image node"), &["holds the checkout code/shop"]);
    let in_utf_16 = r"cd code/shop; printf '\377\376p\000' > requirements.txt; dual init";
    has(s.fails(125, in_utf_16), &["shop/requirements.txt: it is in UTF-16"]);
    has(
        s.fails(125, "cd code/shop; rm *.txt; echo 'ports = 1 2' > .dual.local.toml; dual init"),
        &[".dual.local.toml:1"],
    );
    assert_eq!(s.ok("find ~ . -name .dual.toml"), "");
}

fn a_member_leaves_its_monorepos_file_alone() {
    let s = Sandbox::new();
    s.copy("tests/projects/pnpm", ".");
    s.write(".dual.toml", "# mine\n");
    has(s.fails(125, "cd packages/app; dual init"), &["root of this monorepo", "work/.dual.toml is there already"]);
    assert_eq!(s.ok("find . -name .dual.toml | xargs cat"), "# mine");
}

fn a_worktree_or_a_local_file_gets_the_same_file() {
    let s = Sandbox::new();
    s.copy("tests/projects/pnpm", ".");
    s.ok(&format!("{COMMIT}; dual init; git worktree add -q packages/nested; git worktree add -q ../linked"));
    s.write("../linked/.dual.local.toml", "name = 'mine'\n");
    for worktree in ["packages/nested", "../linked"] {
        s.ok(&format!("cd {worktree}/packages/app; dual init"));
        assert_eq!(s.read(&format!("{worktree}/.dual.toml")), s.read(".dual.toml"));
    }
    assert_eq!(s.read("../linked/.dual.local.toml"), "name = 'mine'\n");
}

fn a_tool_that_the_host_image_would_not_have_does_not_count() {
    let s = Sandbox::new();
    let init = "rm -f .dual.toml; PATH=~/.dual/bin:~/tools:$PWD/../bin dual init 2>&1";
    s.write("deno.json", "{}");
    s.stand_in("deno");
    has(s.ok(init), &["denoland/deno", "the host has no deno"]);
    s.ok("mkdir ~/tools; mv ../bin/deno ~/tools");
    has(s.ok(init), &["image = \"host\""]);
}

/// A sandbox whose host has the package managers, set up to use no network.
fn with_managers() -> Sandbox {
    crate::support::needs::need("managers");
    let mut s = Sandbox::empty().with_engine();
    let path = s.env["PATH"].replacen(':', &format!(":{MANAGERS}/bin:"), 1);
    let wheels = format!("{MANAGERS}/wheels");
    s.env.extend([("PATH", path), ("UV_FIND_LINKS", wheels.clone()), ("PIP_FIND_LINKS", wheels)]);
    s.env.extend(["UV_OFFLINE", "UV_NO_INDEX", "PIP_NO_INDEX"].map(|name| (name, "1".into())));
    s.ok("../dist/dual setup --no-modify-path");
    s
}

/// A fresh clone in `clone`, of a project whose lock file is written by the host's tool.
fn clone(s: &Sandbox, project: &str, lock: &str) {
    s.copy(&format!("tests/projects/{project}"), "origin");
    s.ok(&format!("(cd origin; {lock}; {COMMIT}); git clone -q origin clone"));
}

fn a_pnpm_monorepo_goes_from_clone_to_passing_tests() {
    let s = with_managers();
    clone(&s, "pnpm", "pnpm install --lockfile-only");
    has(s.ok("cd clone/packages/app; dual init 2>&1; dual trust"), &["not using Dockerfile", "image = \"host\""]);
    has(s.ok("cd clone; pnpm install; pnpm test"), &["passed in the container"]);
    assert_eq!(s.ok("cd clone; git status --porcelain"), "?? .dual.toml");
}

fn pnpm_is_installed_in_an_image_that_lacks_it() {
    let s = with_managers();
    clone(&s, "pnpm", "pnpm install --lockfile-only");
    s.ok(&format!("mkdir clone/.offline; cp -R {MANAGERS}/lib/node_modules/pnpm clone/.offline/package"));
    s.write("clone/.offline/registry.js", include_str!("../projects/registry.js"));
    s.program("clone/.offline/npm", "#!/bin/sh\nexec node /offline/registry.js \"$@\"\n");
    s.ok("cd clone/.offline; tar -czf package.tgz package");
    let steps = "COPY .offline /offline\nRUN ln -sf /offline/npm /usr/local/bin/npm";
    s.write("clone/Dockerfile.dev", &format!("FROM {}\nLABEL {}\n{steps}\n", images::musl(), s.label()));
    has(s.ok("cd clone; dual init 2>&1"), &["dockerfile = \"Dockerfile.dev\"", "pnpm@10"]);
    has(s.ok("cd clone; pnpm install; pnpm test"), &["passed in the container"]);
    assert_eq!(s.ok("find ~ ! -user $(id -u)"), "", "root left files in HOME");
}

fn a_uv_project_goes_from_clone_to_passing_tests() {
    let s = with_managers();
    clone(&s, "uv", "uv lock");
    has(s.ok("cd clone; dual init 2>&1; dual trust"), &["image = \"host\"", "uv.lock calls for uv"]);
    has(s.ok("cd clone; uv run pytest"), &["1 passed"]);
    has(s.ok("cd clone; pytest; python -c 'import greeting'"), &["1 passed"]);
    assert_eq!(s.ok("cd clone; git status --porcelain"), "?? .dual.toml");
}

fn the_managers_work_with_the_volumes_that_a_mac_gets() {
    let s = with_managers();
    for (project, volume, test) in
        [("pnpm", "node_modules", "pnpm install; pnpm test"), ("uv", ".venv", "uv run pytest")]
    {
        s.copy(&format!("tests/projects/{project}"), project);
        let init = format!("dual init; echo 'anonymous_volumes = [\"{volume}\"]' >> .dual.toml; dual trust");
        has(s.ok(&format!("cd {project}; {init}; {test}")), &["passed"]);
        assert_eq!(s.ok(&format!("ls -A {project}/{volume}")), "");
    }
}

fn pip_installs_into_the_project_and_not_into_home() {
    let s = with_managers();
    s.write("requirements.txt", "pytest\n");
    s.write("test_it.py", "import os\ndef test_it():\n    assert os.path.isdir('/.dual-runtime')\n");
    has(s.ok("dual init; pip install -r requirements.txt; pytest"), &["1 passed"]);
    s.ok("test -e .venv/bin/pytest; test ! -e ~/.local/lib");
}
