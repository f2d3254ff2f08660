//! What a routed command finds on PATH and in its variables.

use crate::support::{Sandbox, docker, has, images, toolbox};

tests! {
    needs ["engine"];
    path_and_templates_hold_on_every_transport_and_in_setup,
    path_is_translated_in_an_attached_container,
    a_literal_path_is_pointed_out,
    an_activated_virtualenv_is_used "python3",
    a_virtualenv_that_cannot_work_inside_is_never_passed_over "python3" "scratch",
    a_shell_and_a_locale_that_the_image_lacks_do_no_harm "perl",
    apples_ssh_options_do_not_stop_ssh_or_git "ssh" "git",
}

const TRANSPORTS: [&str; 3] = ["DUAL_TRANSPORT=direct", "DUAL_TRANSPORT=stream", "DUAL_TRANSPORT=plain"];
const PREFIX: &str = "python -c 'import sys, os; print(sys.prefix, os.path.exists(\"/.dual-runtime\"))'";

fn path_and_templates_hold_on_every_transport_and_in_setup() {
    let s = Sandbox::workspace(
        "image = 'IMAGE'\nname = 'shop'\npath = ['tools']\nsetup = 'tool > seen; echo $DB >> seen'\n[env]\n\
         URL = { template = '${DB}:${PORT:-1}$$${UNSET}' }\nDB = { template = '${GIVEN}_${DUAL_WORKSPACE}' }\n\
         GIVEN = 'yes'\nPLAIN = '${DB}'\nPATH = { template = '${PATH}:/last' }",
    );
    s.program("tools/tool", "#!/bin/sh\necho of the workspace");
    s.ok("DB=callers dual up");
    assert_eq!(s.read("seen"), "of the workspace\nyes_shop\n");
    for transport in TRANSPORTS {
        let show = format!("{transport} dual run sh -c 'echo $URL $PLAIN ${{PATH%%:*}} ${{PATH##*:}}'");
        assert_eq!(s.ok(&show), format!("yes_shop:1$ ${{DB}} {}/tools /last", s.work.display()));
        has(s.ok(&format!("DB=mine PORT=2 {show}")), &["mine:2$ "]);
        assert_eq!(s.ok(&format!("{transport} dual run tool")), "of the workspace");
    }
}

fn path_is_translated_in_an_attached_container() {
    let s = Sandbox::workspace("");
    let mount = format!("{}:/app", s.work.display());
    let id = docker(&["run", "-d", "--label", &s.label(), "-v", &mount, &images::node(), "sleep", "300"]);
    s.configure(&format!("container = '{id}'\npath = ['tools', '/opt/bin']"));
    has(s.ok("dual run sh -c 'echo =$PATH'"), &["=/app/tools:/opt/bin:"]);
}

fn a_literal_path_is_pointed_out() {
    let s = Sandbox::workspace("");
    s.write(".dual.toml", "[env]\nPATH = 'bin:$PATH'");
    for command in ["dual trust", "dual doctor"] {
        has(s.sh(&format!("{command} 2>&1")).stdout, &[".dual.toml:2", "literal", "`path` key", "path = [\"bin\"]"]);
    }
}

fn activate(root: &str) -> String {
    format!(
        "[ -e {root} ] || /usr/bin/python3 -m venv --without-pip {root}; . {root}/bin/activate; PATH=~/.dual/bin:$PATH"
    )
}

fn an_activated_virtualenv_is_used() {
    let s = Sandbox::workspace("");
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    s.give(in_tmp.path());
    for image in ["host".into(), toolbox::image(&s, toolbox::PYTHON, "")] {
        s.configure(&format!("image = '{image}'\nextra_commands = ['python']"));
        for root in [s.work.join(".venv"), s.home.join("env"), in_tmp.path().join("env")] {
            let root = root.to_str().unwrap();
            for transport in TRANSPORTS {
                assert_eq!(s.ok(&format!("{}; {transport} {PREFIX} 2>&1", activate(root))), format!("{root} True"));
            }
        }
    }
}

fn a_virtualenv_that_cannot_work_inside_is_never_passed_over() {
    let s = Sandbox::workspace("");
    let other = "mkdir -p usr/local/bin; printf '#!/bin/sh\\necho another' > usr/local/bin/python; chmod +x usr/local/bin/python";
    let config = format!("image = '{}'\n[commands]\npython = 'auto'", toolbox::image(&s, other, ""));
    s.configure(&config);
    assert_eq!(s.ok("python"), "another");
    for transport in TRANSPORTS {
        has(
            s.fails(125, &format!("{}; {transport} python", activate("~/env"))),
            &["virtualenv", "is not there", "hint:"],
        );
    }
    let script = s.sh(&format!("{}; dual run sh -c python", activate("~/env")));
    has(script.stderr, &["warning: the virtualenv", "python3"]);
    has(s.fails(125, &format!("{}; python", activate("../unmounted"))), &["is not mounted", "`mounts`"]);

    s.configure(&format!("path = ['~/env/bin']\n{config}"));
    has(s.fails(125, "python"), &["virtualenv"]);
    s.configure("path = ['~/env/bin']\nextra_commands = ['python']");
    has(s.fails(125, "mv ~/env/lib/python3.* ~/env/lib/python3.2; python"), &["made for Python 3.2"]);
}

fn a_shell_and_a_locale_that_the_image_lacks_do_no_harm() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let show = "dual run sh -c 'echo $SHELL $LANG $LC_CTYPE $LC_TIME $LC_TERMINAL'";
    let mac = "export SHELL=/opt/homebrew/bin/zsh LANG=de_DE.UTF-8 LC_CTYPE=UTF-8 LC_TIME=C LC_TERMINAL=iTerm2";
    assert_eq!(s.ok(&format!("{mac}; {show}")), "/bin/sh C.UTF-8 C.UTF-8 C iTerm2");

    s.configure(&format!(
        "image = '{}'",
        toolbox::image(&s, "add /usr/bin/perl; cp -R --parents /usr/lib/locale/C.* .", "")
    ));
    for transport in &TRANSPORTS[..2] {
        let run = |command: &str| s.ok(&format!("{mac}; {transport} {command} 2>&1"));
        assert_eq!(run(show), "/bin/sh de_DE.UTF-8 UTF-8 C iTerm2");
        assert_eq!(run("dual run perl -e 'print ${^UTF8LOCALE}'"), "1");
        assert_eq!(run("node -p '1234.5.toLocaleString()'"), "1.234,5");
    }
}

fn apples_ssh_options_do_not_stop_ssh_or_git() {
    let s = Sandbox::workspace("");
    s.configure(&format!("image = '{}'", toolbox::image(&s, "add /usr/bin/ssh /usr/bin/git", "")));
    s.write("../home/.ssh/config", "Host *\n  UseKeychain yes\n  User from-the-file\n  ProxyCommand touch connected\n");
    // ssh takes the home directory from passwd, and not from the test's HOME.
    has(s.fails(255, "dual run /usr/bin/ssh -F ~/.ssh/config -G host.invalid"), &["usekeychain"]);
    for transport in TRANSPORTS {
        has(s.ok(&format!("{transport} dual run ssh -F ~/.ssh/config -G host.invalid")), &["user from-the-file"]);
        s.ok(&format!("SHELL=/bin/sh {transport} dual run git -c core.sshCommand='ssh -F ~/.ssh/config' ls-remote host.invalid:repository || rm connected"));
    }
}
