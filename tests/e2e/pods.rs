//! What only a cluster has: its refusals, who may enter a pod, and root.

use crate::support::remote::{Far, Remote};
use crate::support::servers::Mock;
use crate::support::{Sandbox, eventually, has, images};

tests! {
    needs ["engine", "root", "cluster", "git"];
    a_pod_that_cannot_start_says_why,
    it_is_shown_made_as_asked_and_pruned,
    a_command_over_its_memory_is_told_so,
    a_removed_worktrees_pod_is_deleted,
    root_setup_runs_as_root_and_commands_do_not,
    it_gets_only_what_its_own_file_gives "ssh-agent",
    a_silent_cluster_holds_up_nothing_local,
    it_has_the_hosts_names_until_they_change,
    a_pod_that_is_left_gives_its_last_changes_back "procps",
}

fn a_pod_that_cannot_start_says_why() {
    let s = Remote::new(Far::Pod, "");
    let fails = |config: &str, parts: &[&str]| {
        s.configure(config);
        has(s.fails(125, "node -e 'fs.writeFileSync(`ran`, ``)'"), parts);
        s.ok("test ! -e ran");
    };
    // The image's registry is on the node's own loopback.
    fails("image = 'localhost:1/none'", &["cannot get the image localhost:1/none", "hint"]);
    assert_eq!(s.admin("kubectl get pods -o name"), "");
    fails("[kubernetes]\ncpu = 900", &["no node has room", "Insufficient cpu", "lower `cpu`"]);
    fails("root_setup = 'true'", &["does not admit", "root_setup"]);
    fails("[kubernetes]\nnamespace = 'default'", &["does not let you", "Role"]);
    has(s.sh("dual doctor").stdout, &["FAIL  cluster", "you may not get pods"]);
    fails("[kubernetes]\ncontext = 'other'", &["knows no cluster", "other"]);
    s.admin(
        "kubectl create quota none --hard pods=0; until kubectl get quota none -o yaml | grep used; do sleep .1; done",
    );
    fails("", &["no room", "exceeded quota"]);
    s.ok("sed -i 's,https://[^\"]*,https://127.0.0.1:1,' ~/.kube/config");
    fails("", &["no cluster answers at https://127.0.0.1:1"]);
    s.write(".dual.toml", "image = 'host'\n[kubernetes]");
    has(s.fails(125, "dual trust") + &s.fails(125, "node -v"), &[".dual.toml:2", "this machine's own system"]);
}

fn it_is_shown_made_as_asked_and_pruned() {
    let s = Remote::new(Far::Pod, "");
    s.ok("mkdir '../a $(b)'; cp .dual.toml '../a $(b)'; cd '../a $(b)'; printf 'cpu = 0.1\\nmemory = \"512MiB\"\\n' >> .dual.toml");
    let shown = s.sh("cd ../a*; dual trust").stderr;
    let status = s.json("cd ../a*; dual run touch made; test -e made; dual status --json");
    let (pod, name) = (&status["pod"], status["container"].as_str().unwrap());
    assert_eq!(
        (&pod["name"], &pod["namespace"], &pod["context"]),
        (&name.into(), &s.name.as_str().into(), &"rig".into())
    );
    for text in [shown, s.ok("cd ../a*; dual status")] {
        has(text, &[name, pod["cluster"].as_str().unwrap()]);
    }
    let limits = "kubectl get pods -l app.kubernetes.io/managed-by=dual -o jsonpath='{.items[*].spec.containers[0].resources.limits}'";
    assert_eq!(s.admin(limits), r#"{"cpu":"100m","memory":"512Mi"}"#);
    assert!((1..100 << 20).contains(&status["memory_bytes"].as_i64().unwrap()), "{status}");
    has(s.ok("cd ../a*; dual run df -m /dev/shm"), &[" 256 "]);
    has(s.fails(125, "cd ../a*; dual run --root id"), &["root_setup"]);

    // Changing kubectl's current context does not move the pod.
    s.ok("kubectl config set-context other --cluster rig --user rig --namespace default; kubectl config use-context other");
    assert_eq!(s.json("cd ../a*; dual up; dual status --all --json")[0]["id"], status["id"]);
    has(s.sh("rm -r ../a*; dual prune").stderr, &["removed", name]);
    assert_eq!(s.admin("kubectl get pods -o name"), "");
}

fn a_removed_worktrees_pod_is_deleted() {
    let s = Remote::new(Far::Pod, "");
    s.ok("git init -q; git add .; git -c user.name=t -c user.email=t@t commit -qm first; git worktree add -q ../fix");
    let command = s.spawn("cd ../fix; dual trust; exec dual run sh -c 'echo up; exec sleep 600'");
    eventually("the command start", || command.stdout().contains("up"));
    assert_ne!(s.admin("kubectl get pods -o name"), "");
    s.ok("git worktree remove --force ../fix");
    assert_ne!(command.finish().code, 0);
    eventually("the worktree cleared away", || s.sh("ls ~/.dual/workspaces/*.cleared").code == 0);
    assert_eq!(s.admin("kubectl get pods -o name"), "");
}

fn a_command_over_its_memory_is_told_so() {
    let s = Remote::new(Far::Pod, "[kubernetes]\nmemory = '128Mi'");
    has(s.fails(-9, "exec node -e 'Buffer.alloc(300 << 20, 1)'"), &["`memory` limit of 128.00 MiB"]);
    assert_eq!(s.ok("node -p 1"), "1");
}

fn root_setup_runs_as_root_and_commands_do_not() {
    let s = Remote::new(
        Far::Pod,
        "root_setup = 'cp tool /bin/$NAME; echo x:x:5:5::/: >> /etc/passwd'\nsetup = 'tool > by-setup'\nenv.NAME = 'tool'",
    );
    s.admin(&format!("kubectl label --overwrite namespace {} pod-security.kubernetes.io/enforce=baseline", s.name));
    s.program("tool", "#!/bin/sh\nid -un\n");
    assert_eq!(s.ok("dual run tool; cat by-setup; dual run --root tool"), "nobody\nnobody\nroot");
    s.configure("root_setup = 'echo why; exit 3'");
    has(s.fails(125, "node -v"), &["why", "as root, exit code 3"]);
}

fn it_gets_only_what_its_own_file_gives() {
    let (mut s, host) = (Remote::new(Far::Pod, ""), Mock::start(|_| (200, "port\n".into())));
    let port = host.address.rsplit(':').next().unwrap();
    let keys = format!("host_ports = [{port}]\nhost_commands = ['tool']\n");
    s.stand_in("tool");
    s.write("../token", "file\n");
    let token = s.root.join("token").display().to_string();
    s.env.insert("TOKEN_FILE", token);
    s.ok("git init -q; git remote add origin https://git.test/a; git config --global credential.helper '!f() { echo username=login; echo password=p; }; f'");
    let asks = format!(
        "wget -qO- localhost:{port}; tool; cat \\$TOKEN_FILE; test -S \\\"\\$SSH_AUTH_SOCK\\\" && echo agent
        echo url=https://git.test | GIT_TERMINAL_PROMPT=0 git credential fill | grep -o login"
    );
    let reached = || s.sh(&format!("ssh-agent dual run sh -c \"{asks}\"")).stdout;
    s.write(".dual.toml", &format!("image = '{}'\n{keys}", images::developer()));
    s.write(".dual.local.toml", "[kubernetes]");
    has(s.sh("dual trust").stderr, &["gets `host_ports` only from", "gets `host_commands` only from"]);
    assert_eq!((reached(), s.ok("dual run echo runs")), ("".into(), "runs".into()));
    s.write(".dual.local.toml", &format!("{keys}[kubernetes]\ncredentials = true"));
    has(s.sh("dual trust").stderr, &["credentials for https://git.test"]);
    assert_eq!(reached(), "port\ntool []\nfile\nagent\nlogin\n");
}

fn a_silent_cluster_holds_up_nothing_local() {
    let s = Remote::around(Sandbox::empty().with_engine(), Far::Pod, "");
    s.write("../local/.dual.toml", &format!("image = '{}'", images::developer()));
    has(s.sh("dual doctor").stdout, &["ok    cluster"]);
    let local = s.json("dual up; cd ../local; dual trust; dual up; dual status --json");
    s.ok("sed -i.good 's,https://[^\"]*,https://127.0.0.1:1,' ~/.kube/config");
    let seen = s.sh("dual status --all");
    has(seen.stdout, &["local  running"]);
    has(seen.stderr, &["work is left out", "no cluster answers"]);
    has(s.fails(125, "dual down --all"), &["no cluster answers", local["container"].as_str().unwrap()]);
    assert_eq!(s.ok(&format!("docker ps -aq -f id={}", local["id"].as_str().unwrap())), "");
    s.ok("mv ~/.kube/config.good ~/.kube/config; dual down --all");
    assert_eq!(s.admin("kubectl get pods -o name"), "");
}

fn a_pod_that_is_left_gives_its_last_changes_back() {
    let s = Remote::around(Sandbox::empty().with_engine(), Far::Pod, "");
    s.ok("echo old > data; dual up; sed -i /kubernetes/d .dual.toml; dual trust");
    // The broker is gone, so only a last round of the sync can bring the change back.
    s.ok(&format!("kill -9 {}", s.broker()));
    let write = format!("sh -c 'echo new > {}/data'", s.work.display());
    s.admin(&format!("kubectl exec $(kubectl get pods -o name) -c workspace -- {write}"));
    assert_eq!(s.ok("cat data"), "old");
    assert_eq!((s.ok("dual run cat data"), s.admin("kubectl get pods -o name")), ("new".into(), "".into()));
}

/// The commands see another /etc/hosts than the machine's, in a namespace of their own.
fn it_has_the_hosts_names_until_they_change() {
    let s = Remote::new(Far::Pod, "");
    s.write("../script", "look() { dual run grep -o '192.0.2...api.example.invalid' /etc/hosts | cut -f1; }
        look; echo '192.0.2.2 api.example.invalid' > ~/hosts; dual run true 2>&1 || echo $?; dual up --rebuild; look; dual down");
    let start = "mount --bind ~/hosts /etc/hosts && exec setpriv --ambient-caps=-all --inh-caps=-all bash -e ../script";
    let said =
        s.ok(&format!("echo '192.0.2.1 api.example.invalid' > ~/hosts; unshare -c --keep-caps -m sh -c '{start}'"));
    has(said, &["192.0.2.1\ndual: /etc/hosts has changed", "dual up --rebuild", "125\n192.0.2.2"]);
}
