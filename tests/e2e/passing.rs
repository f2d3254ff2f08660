//! Commands that go to the host.

use crate::support::{Sandbox, has};

tests! {
    needs [];
    the_real_program_gets_the_pid_and_the_arguments,
    signals_and_closed_descriptors_are_inherited_as_they_were "python3" "setsid",
    a_name_keeps_its_dot,
    two_copies_of_dual_reach_the_real_program,
    another_shim_manager_does_not_make_a_loop,
    a_true_loop_ends_with_the_chain,
    a_program_may_call_itself_thirty_deep "node",
    a_missing_program_is_127,
    a_deleted_directory_does_not_stop_a_pass,
}

/// Runs the next `tool` on PATH that is not itself, as other shim managers do.
fn manager(s: &Sandbox, directory: &str, how: &str) {
    let script = format!(
        "#!/bin/bash\nfor next in $(type -ap tool); do [ \"$next\" -ef \"$0\" ] || {{ {how} \"$next\" \"$@\"; exit; }}; done\n"
    );
    s.program(&format!("{directory}/tool"), &script);
}

fn the_real_program_gets_the_pid_and_the_arguments() {
    let s = Sandbox::new();
    s.program("../bin/npm", "#!/bin/sh\necho $$ \"$@\" | od -An -tx1\n");
    let seen = s.ok(r"bash -c 'echo $$ a  b $1 | od -An -tx1 > want; exec npm a b $1' - $'\xff'");
    assert_eq!(seen, s.read("want").trim());
}

fn signals_and_closed_descriptors_are_inherited_as_they_were() {
    let s = Sandbox::new();
    s.ok("dual shim add grep ls env");
    s.write("call.py", "import os, signal, sys\nsignal.signal(signal.SIGPIPE, getattr(signal, sys.argv[1]))\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])\nos.close(0)\nos.execvp(sys.argv[2], sys.argv[2:])");
    for line in [
        "SIG_IGN grep -E Sig[IB] /proc/self/status",
        "SIG_DFL grep -E Sig[IB] /proc/self/status",
        "SIG_DFL ls /proc/self/fd",
    ] {
        assert_eq!(
            s.ok(&format!("python3 call.py {line}")),
            s.ok(&format!("PATH=/usr/bin:/bin python3 call.py {line}"))
        );
    }
    assert_eq!(
        s.ok("PATH=~/.dual/bin:/usr/bin:/bin; env | grep -v ^_= | sort"),
        s.ok("PATH=~/.dual/bin:/usr/bin:/bin; /usr/bin/env | grep -v ^_= | sort")
    );
}

fn a_name_keeps_its_dot() {
    let s = Sandbox::new();
    s.stand_in("python3.12");
    assert_eq!(s.ok("ln -s dual ~/.dual/bin/python3.12; python3.12 -V"), "python3.12 [-V]");
}

fn two_copies_of_dual_reach_the_real_program() {
    let s = Sandbox::new();
    s.stand_in("npm");
    assert_eq!(
        s.ok("DUAL_HOME=$HOME/two ../dist/dual setup --no-modify-path; PATH=$HOME/two/bin:$PATH:$HOME/two/bin npm x"),
        "npm [x]"
    );
}

fn another_shim_manager_does_not_make_a_loop() {
    let s = Sandbox::new();
    s.ok("dual shim add tool");
    s.stand_in("tool");
    manager(&s, "execs", "exec");
    manager(&s, "spawns", "");
    manager(&s, "counts", "COUNT=$((COUNT + 1))");
    for managers in ["$PWD/execs", "$PWD/spawns", "$PWD/counts", "$PWD/execs:$PWD/spawns"] {
        assert_eq!(s.ok(&format!("PATH=$HOME/.dual/bin:{managers}:$PATH tool x")), "tool [x]", "{managers}");
    }
    assert_eq!(s.ok("PATH=$PWD/execs:$PATH tool x"), "tool [x]");
}

fn a_true_loop_ends_with_the_chain() {
    let s = Sandbox::new();
    s.ok("dual shim add tool");
    s.program("other/tool", "#!/bin/sh\necho >> rounds\ntool \"$@\"\n");
    has(
        s.fails(125, "PATH=$PATH:$PWD/other tool"),
        &["loops", &format!("dual -> {}/other/tool -> dual", s.work.display())],
    );
    assert_eq!(s.read("rounds"), "\n".repeat(5));
}

fn a_program_may_call_itself_thirty_deep() {
    let s = Sandbox::new();
    s.write("deep.js", "n=+process.env.N;n<30?require('child_process').execFileSync('node',['deep.js'],{stdio:'inherit',env:{...process.env,N:n+1}}):console.log(n)");
    assert_eq!(s.ok("N=0 node deep.js"), "30");
    s.program("../bin/npm", "#!/bin/sh\nif [ $1 = 30 ]; then docker rm x; else npm $(($1 + 1)); fi\n");
    has(s.fails(126, "npm 0"), &["blocked `docker rm x`"]);
}

fn a_missing_program_is_127() {
    let s = Sandbox::new();
    has(s.fails(127, "dual shim add nonesuch; nonesuch"), &["nonesuch: command not found"]);
    s.program("../bin/nonesuch", "#!/no/such/interpreter\n");
    has(s.fails(126, "nonesuch"), &["interpreter"]);
    s.program("../bin/nonesuch", "echo no first line\n");
    assert_eq!(s.ok("nonesuch"), "no first line");
}

fn a_deleted_directory_does_not_stop_a_pass() {
    let s = Sandbox::new();
    assert_eq!(s.ok("mkdir gone; cd gone; rmdir ../gone; docker ps"), "docker [ps]");
}
