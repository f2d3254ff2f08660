//! Variables that name an editor's files and an agent's sockets outside the mounts. The editor is a stand-in
//! that is laid out as VS Code is.

use crate::support::rig::Rig;
use crate::support::{Background, Sandbox, docker, eventually, has, images, toolbox};

tests! {
    needs ["engine", "scratch"];
    a_debugger_and_a_password_prompt_reach_the_editor "git",
    the_editor_is_reached_from_a_desktop_engine "root" "bindfs",
    any_variable_may_name_a_file_or_a_socket,
    the_engine_the_bus_and_duals_own_sockets_are_withheld,
    a_private_home_gets_the_editors_code_and_no_secret,
    gpg_signs_with_the_callers_agent "gpg" "gpg-agent" "socat" "gpgconf",
}

const TRANSPORTS: [&str; 2] = ["DUAL_TRANSPORT=direct", "DUAL_TRANSPORT=stream"];
const ASK: &str = r#"require("net").connect(PATH).on("data", said => process.stdout.write(said)).on("error", error => console.log(error.code))"#;

/// A server of the host's that says one word.
fn serve(s: &Sandbox, socket: &str, word: &str) -> Background {
    let server =
        s.spawn(&format!("cd /; exec node -e 'net.createServer(c => c.end(\"{word}\\n\")).listen(\"{socket}\")'"));
    eventually("the server", || std::path::Path::new(socket).exists());
    server
}

fn ask(variable: &str) -> String {
    format!("node -e '{}'", ASK.replace("PATH", &format!("process.env.{variable}.replace(\"unix://\", \"\")")))
}

/// Returns the variables of the editor's terminal.
fn install_editor(s: &Sandbox, app: &str, run: &str) -> String {
    let bootloader = r#"if (!process.env.IS_WATCHDOG) process.stdout.write(require("child_process").execFileSync(
        process.execPath, [__dirname + "/watchdog.js"], { env: { ...process.env, IS_WATCHDOG: 1, NODE_OPTIONS: "" } }))"#;
    s.write(&format!("{app}/debug/bootloader.js"), bootloader);
    let inspector = r#"JSON.parse(process.env.VSCODE_INSPECTOR_OPTIONS.split(":::")[1]).inspectorIpc"#;
    s.write(&format!("{app}/debug/watchdog.js"), &ASK.replace("PATH", inspector));
    s.program(
        &format!("{app}/git/askpass.sh"),
        "#!/bin/sh\nNODE_OPTIONS= \"$VSCODE_GIT_ASKPASS_NODE\" \"$VSCODE_GIT_ASKPASS_MAIN\"",
    );
    s.write(&format!("{app}/git/askpass-main.js"), &ASK.replace("PATH", "process.env.VSCODE_GIT_IPC_HANDLE"));
    s.install(&crate::support::real("true"), &format!("{app}/code"));
    format!(
        r#"export NODE_OPTIONS=' --require "{app}/debug/bootloader.js" ' VSCODE_INSPECTOR_OPTIONS=':::{{"inspectorIpc":"{run}/cdp"}}'
        export GIT_ASKPASS='{app}/git/askpass.sh' VSCODE_GIT_ASKPASS_NODE='{app}/code' VSCODE_GIT_IPC_HANDLE={run}/git
        export VSCODE_GIT_ASKPASS_MAIN='{app}/git/askpass-main.js' XDG_RUNTIME_DIR={run}"#
    )
}

fn a_debugger_and_a_password_prompt_reach_the_editor() {
    let s = Sandbox::workspace("");
    let outside = s.unshared_directory();
    let run = outside.path().to_str().unwrap();
    let terminal = install_editor(&s, &format!("{run}/Visual Studio Code"), run);
    let _servers = [serve(&s, &format!("{run}/cdp"), "attached"), serve(&s, &format!("{run}/git"), "typed")];
    let image = toolbox::image(&s, "add /usr/bin/git", "RUN mkdir -p /var/tmp && chmod 1777 /var/tmp");
    let attached = docker(&["run", "-d", "-v", &format!("{}:/app", s.work.display()), &image, "sleep", "300"]);
    for (config, transports) in [
        (format!("image = '{image}'"), &TRANSPORTS[..]),
        ("image = 'host'".into(), &TRANSPORTS[..1]),
        (format!("container = '{attached}'"), &TRANSPORTS[1..]),
    ] {
        s.configure(&config);
        for transport in transports {
            assert_eq!(s.ok(&format!("{terminal}; {transport} node -p 1 2>&1")), "attached\n1");
            let fill =
                format!("{terminal}; echo url=https://me@host.invalid | {transport} dual run git credential fill");
            has(s.ok(&fill), &["password=typed"]);
        }
    }
}

/// A desktop engine has its own /tmp, and its shared folders carry no sockets.
fn the_editor_is_reached_from_a_desktop_engine() {
    let mut s = Sandbox::workspace("image = 'IMAGE'");
    let _rig = Rig::start(&mut s);
    let in_tmp = tempfile::tempdir_in("/tmp").unwrap();
    s.give(in_tmp.path());
    let (app, run) = (in_tmp.path().to_str().unwrap(), s.home.to_str().unwrap());
    let terminal = install_editor(&s, app, run);
    let _servers = [serve(&s, &format!("{run}/cdp"), "attached"), serve(&s, &format!("{run}/git"), "typed")];
    assert_eq!(s.ok(&format!("{terminal}; node -p 1; dual run sh -c '$GIT_ASKPASS' 2>&1")), "attached\n1\ntyped");
}

fn any_variable_may_name_a_file_or_a_socket() {
    let s = Sandbox::workspace("image = 'IMAGE'");
    let outside = s.unshared_directory();
    let run = outside.path().to_str().unwrap();
    let _server = serve(&s, &format!("{run}/signer"), "signed");
    s.ok(&format!("ln -s {run}/signer ~/link"));
    for (transport, text) in TRANSPORTS.into_iter().zip(["first", "second"]) {
        for socket in [format!("unix://{run}/signer"), "~/link".into()] {
            assert_eq!(s.ok(&format!("SIGNER={socket} {transport} {}", ask("SIGNER"))), "signed");
        }
        s.write(&format!("{run}/settings"), text);
        assert_eq!(s.ok(&format!("FILE={run}/settings {transport} dual run sh -c 'cat $FILE' 2>&1")), text);
    }
    let file = format!("FILE={run}/settings dual run sh -c");
    has(s.fails(1, &format!("{file} 'echo more >> $FILE'")), &["Permission denied"]);
    has(s.fails(125, &format!("{file} 'rm -f $FILE'")), &["was changed, but the host's file was not"]);
    assert_eq!(s.ok(&format!("{file} 'cat $FILE'")), "second");
    assert_eq!(
        s.ok("FILE=/etc/passwd dual run sh -c 'echo $FILE; ls -d /dev/shm/.dual-sockets-* 2>&- || true'"),
        "/etc/passwd"
    );
}

fn the_engine_the_bus_and_duals_own_sockets_are_withheld() {
    let s = Sandbox::workspace("image = 'IMAGE'\nhome = 'private'");
    let outside = s.unshared_directory();
    let run = outside.path().to_str().unwrap();
    s.ok("dual up");
    let own = format!("{run}/own");
    let sockets = ["docker.sock", "bus", "engine", "session", "tmux"].map(|name| format!("{run}/{name}"));
    let _servers = sockets.each_ref().map(|socket| serve(&s, socket, "reached"));
    let _own = serve(&s, &format!("{}/.dual/run/sockets/mock", s.home.display()), "reached");
    s.ok(&format!("ln -s ~/.dual/run/sockets/mock {own}; ln -s docker.sock {run}/link"));
    let known = format!("DOCKER_HOST=unix://{run}/engine DBUS_SESSION_BUS_ADDRESS=unix:path={run}/session");
    for name in ["docker.sock", "link", "bus", "engine", "session", "own"] {
        assert_eq!(s.ok(&format!("{known} ANY={run}/{name} {}", ask("ANY"))), "ENOENT", "{name}");
    }
    assert_eq!(s.ok(&format!("{known} {}", ask("DOCKER_HOST"))), "ENOENT");
    assert_eq!(s.ok(&format!("SWAYSOCK={run}/tmux {}", ask("SWAYSOCK"))), "ENOENT");
    assert_eq!(s.ok(&format!("{known} ANY={run}/tmux {}", ask("ANY"))), "reached");
}

fn a_private_home_gets_the_editors_code_and_no_secret() {
    let s = Sandbox::workspace(&format!("image = '{}'\nhome = 'private'", images::node()));
    let outside = s.unshared_directory();
    let (run, home) = (outside.path().to_str().unwrap(), s.home.to_str().unwrap());
    let terminal = install_editor(&s, &format!("{home}/.editor"), run);
    let _servers =
        [(run, "cdp"), (run, "git"), (home, "vault")].map(|(at, name)| serve(&s, &format!("{at}/{name}"), name));
    s.program("../home/askpass.sh", "#!/bin/sh\necho SECRET");
    s.ok(&format!("echo SECRET | tee ~/key > ~/.editor/debug/other.js; ln -s ~/key {run}/link"));
    let secrets = format!("export KEY=~/key LINK={run}/link SSH_ASKPASS=~/askpass.sh VAULT=~/vault");
    assert_eq!(s.ok(&format!("{terminal}; {secrets}; node -p 1; dual run sh -c '$GIT_ASKPASS'")), "cdp\n1\ngit");
    assert_eq!(s.ok(&format!("{secrets}; {}", ask("VAULT"))), "ENOENT");
    let search = "cat $KEY $LINK $SSH_ASKPASS </dev/null; grep -r SECRET /.dual-runtime/run; true";
    assert_eq!(s.ok(&format!("{terminal}; {secrets}; dual run sh -c '{search}'")), "");
}

fn gpg_signs_with_the_callers_agent() {
    let s = Sandbox::workspace("");
    // The container has no agent of its own.
    s.configure(&format!("image = '{}'", toolbox::image(&s, "add /usr/bin/gpg", "")));
    let outside = s.unshared_directory();
    let run = outside.path().to_str().unwrap();
    struct Agent<'a>(&'a Sandbox);
    impl Drop for Agent<'_> {
        fn drop(&mut self) {
            self.0.sh("gpgconf --kill all; GNUPGHOME=~/keys gpgconf --kill all");
        }
    }
    let _agent = Agent(&s);
    s.ok("gpg --batch --passphrase '' --quick-generate-key me@host.invalid ed25519");
    let sign = "dual run gpg --batch --no-autostart --clearsign <<< text | gpg --verify 2>&1";
    // The agent's socket is in the runtime directory, as under systemd. The commands know only its stand-in.
    let _socket = s.spawn(&format!(
        "mkdir {run}/gnupg; exec socat UNIX-LISTEN:{run}/gnupg/S.gpg-agent,fork UNIX-CONNECT:$(gpgconf --list-dirs agent-socket)"
    ));
    eventually("the socket", || outside.path().join("gnupg/S.gpg-agent").exists());
    for transport in TRANSPORTS {
        has(s.ok(&format!("XDG_RUNTIME_DIR={run} {transport} {sign}")), &["Good signature"]);
    }
    s.ok("dual run test -f /run/user/$(id -u)/gnupg/S.gpg-agent");

    // Only the agent of this other home has the key.
    s.ok("mkdir -m 700 ~/keys; GNUPGHOME=~/keys gpg --batch --passphrase '' --quick-generate-key own@host.invalid ed25519");
    for transport in TRANSPORTS {
        has(s.ok(&format!("export GNUPGHOME=~/keys/; {transport} {sign}")), &["Good signature", "own@host.invalid"]);
    }
}
