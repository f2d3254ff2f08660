//! `npm install -g` and similar commands, in images where only root can write the directory for global tools.

use crate::support::{Sandbox, docker, has, toolbox};

tests! {
    needs ["engine"];
    a_global_npm_tool_outlives_the_container,
    the_hosts_global_packages_are_left_alone,
    corepack_can_be_enabled "corepack",
    a_prefix_of_the_users_wins,
    an_attached_container_gets_a_prefix_too "matrix",
    other_package_managers_get_a_place_of_the_workspaces "python3",
}

const INSTALL: &str = "npm install -g ./dual-test-tool-1.0.0.tgz";

fn with_package() -> Sandbox {
    let s = Sandbox::workspace("");
    s.write("package/package.json", r#"{"name": "dual-test-tool", "version": "1.0.0", "bin": "cli.js"}"#);
    s.program("package/cli.js", "#!/usr/bin/env node\nconsole.log('the tool')");
    s.write("package.json", r#"{"scripts": {"use": "dual-test-tool"}}"#);
    s.ok("tar -czf dual-test-tool-1.0.0.tgz package");
    s
}

fn a_global_npm_tool_outlives_the_container() {
    let s = with_package();
    let older = r#"mkdir usr/local/etc; echo init-author-name=of-image > usr/local/etc/npmrc
        cd usr/local/lib/node_modules; mkdir dual-test-tool; cd dual-test-tool
        echo '{"name": "dual-test-tool", "version": "0.1.0", "bin": "old"}' > package.json
        printf '#!/bin/sh\necho older' > old; chmod +x old; ln -s ../lib/node_modules/dual-test-tool/old ../../../bin/dual-test-tool"#;
    let script = format!("{}\n{older}", toolbox::NPM);
    let image = format!("image = '{}'", toolbox::image(&s, &script, ""));
    s.configure(&image);
    assert_eq!(s.ok("npx dual-test-tool"), "older");
    s.ok(INSTALL);
    let first = s.container_id();
    s.ok("dual up --rebuild");
    assert_ne!(s.container_id(), first);
    assert_eq!(s.ok("npm run -s use; DUAL_TRANSPORT=stream npx dual-test-tool"), "the tool\nthe tool");
    assert_eq!(s.ok("npm config get init-author-name"), "of-image");
    has(s.ok("npm ls -g"), &["dual-test-tool@1.0.0", "npm@"]);

    assert_eq!(s.ok("npm uninstall -g dual-test-tool >&2; npm run -s use"), "older");
    s.configure(&format!("{image}\nhome = 'private'\nsetup = '{INSTALL}'"));
    assert_eq!(s.ok("npm run -s use"), "the tool");
}

fn the_hosts_global_packages_are_left_alone() {
    let s = with_package();
    s.ok(INSTALL);
    assert_eq!(s.ok("dual up --rebuild; npm run -s use"), "the tool");
    assert!(!s.ok("cd; npm ls -g").contains("dual-test-tool"));
}

fn corepack_can_be_enabled() {
    let s = Sandbox::workspace("setup = 'corepack enable'");
    has(s.ok("dual run sh -c 'command -v pnpm; realpath $(command -v pnpm)'"), &["/.tools/bin/pnpm", "corepack/dist"]);
}

fn a_prefix_of_the_users_wins() {
    let s = with_package();
    s.configure(&format!("image = '{}'", toolbox::image(&s, toolbox::NPM, "")));
    s.write("../home/.npmrc", "prefix=~/of-file\n");
    for (variable, directory) in [("", "of-file"), ("NPM_CONFIG_PREFIX=$HOME/of-variable", "of-variable")] {
        let script =
            format!("{variable} {INSTALL} >&2; test -e ~/{directory}/bin/dual-test-tool; {variable} npm run -s use");
        assert_eq!(s.ok(&script), "the tool");
    }
}

fn an_attached_container_gets_a_prefix_too() {
    let s = with_package();
    let image = toolbox::image(
        &s,
        &format!("{}\nmkdir var; mkdir -m 1777 var/tmp", toolbox::NPM),
        "RUN chmod 1777 /var/tmp\nENV npm_config_cache=/tmp/cache",
    );
    let id = docker(&["run", "-d", "-v", &format!("{}:/app", s.work.display()), &image, "sleep", "300"]);
    s.configure(&format!("container = '{id}'\nsetup = '{INSTALL}'"));
    assert_eq!(s.ok("npm run -s use"), "the tool");
}

fn other_package_managers_get_a_place_of_the_workspaces() {
    let s = Sandbox::workspace("");
    let variables = "ENV CARGO_HOME=/usr/local/cargo GEM_HOME=/usr/local/bundle RUBY_VERSION=3.4.1";
    s.configure(&format!("image = '{}'", toolbox::image(&s, toolbox::PYTHON, variables)));
    s.ok("site=$(/usr/bin/python3 -m site --user-site); mkdir -p $site; echo 'print(1)' > $site/earlier.py");
    let install = r#"n=0; for base in $(python3 -m site --user-base) $CARGO_INSTALL_ROOT $GEM_HOME; do
        n=$((n + 1)); mkdir -p $base/bin $CARGO_HOME/registry; printf '#!/bin/sh\necho %s' $n > $base/bin/tool$n; chmod +x $base/bin/tool$n; done"#;
    s.write("install.sh", install);
    s.ok("dual run sh -e install.sh; dual up --rebuild; test ! -e ~/.local/bin");
    assert_eq!(
        s.ok("dual run sh -c 'tool1; tool2; tool3; python3 -m earlier; echo $GEM_PATH'"),
        "1\n2\n3\n1\n/usr/local/bundle:"
    );
    assert_eq!(s.ok("GEM_HOME=/a PYTHONUSERBASE=/b dual run sh -c 'echo $GEM_HOME $PYTHONUSERBASE'"), "/a /b");
}
