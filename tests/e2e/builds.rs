//! Each checkout's own images under BuildKit, with the real buildx and a real registry.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use rustix::process::{Pid, Signal};

use crate::support::rig::{run, script};
use crate::support::stacks::{Engine, Stacks};
use crate::support::{eventually, has, real};

tests! {
    needs ["engine", "compose-2", "compose-5", "services", "git", "root"];
    buildkit_builds_on_the_worktrees_own_images,
    buildkit_finds_the_own_image_behind_a_url_or_a_trigger,
    an_image_leaves_and_comes_under_the_typed_name "docker-registry" "htpasswd" "curl",
}

/// `shop` and `fix` have a directory `base`, whose image has the checkout's name in /which.
fn checkouts() -> Stacks {
    let s = Stacks::new(Engine::Current, 5, "docker = 'own'");
    s.write("../home/.dual/config.toml", "[guard]\nown = 'allow'\n");
    for top in ["shop", "fix"] {
        s.write(&format!("{top}/base/Dockerfile"), &s.fill("FROM {IMAGE}\nCOPY which /\n"));
        s.write(&format!("{top}/base/which"), top);
    }
    s
}

fn which(s: &Stacks, top: &str, image: &str) -> String {
    s.at(top, &format!("docker run --rm --pull never --network none {image} cat /which"))
}

fn buildkit_builds_on_the_worktrees_own_images() {
    let s = checkouts();
    let dockerfile = "ARG BASE=none\nFROM $BASE AS first\nFROM {IMAGE}\nUSER 0:0\nCOPY . /context
COPY --from=first /which /a\nCOPY --from=base /which /b
RUN --network=none --mount=from=base,target=/m test ! -e /context/secret && cat /a /b /m/which > /which\n";
    let compose = "services:
  app: { image: app, build: { context: app, args: { BASE: base } } }
  inline: { image: inline, build: { context: app, dockerfile_inline: 'FROM base' } }
  named: { image: named, build: { context: app, dockerfile_inline: 'FROM x', additional_contexts: { x: 'docker-image://base' } } }\n";
    for top in ["shop", "fix"] {
        s.write(&format!("{top}/app/Dockerfile"), &s.fill(dockerfile));
        s.write(&format!("{top}/app/Dockerfile.dockerignore"), "secret");
        s.write(&format!("{top}/app/secret"), "");
        s.write(&format!("{top}/compose.yaml"), compose);
    }
    s.at("shop", "docker buildx build -t base base; docker buildx bake --load");
    for line in ["docker buildx bake", "docker compose build", "docker build --build-arg BASE=base app"] {
        has(s.refused("fix", 125, line), &["No such image: base", "work/shop"]);
    }
    s.at("fix", "docker buildx build --output type=docker,name=base base");
    let plugin = "~/.docker/cli-plugins/docker-compose";
    let with_compose_2 =
        format!("ln -sf {} {plugin}; COMPOSE_BAKE=false docker compose build", real("compose-2").display());
    for (build, images) in [
        ("docker build -qt app --build-arg BASE=base app", &["app"][..]),
        ("BASE=base dual run docker buildx build -o 'type=image,\"name=other,app\"' --build-arg BASE app", &["app"]),
        ("echo FROM x | docker build -t named --build-context x=docker-image://base -", &["named"]),
        ("docker buildx bake --load", &["app", "inline", "named"]),
        ("docker buildx bake -f - --set app.tags=more --set app.tags=app app < compose.yaml", &["app", "more"]),
        ("docker compose build", &["app", "inline", "named"]),
        (&with_compose_2, &["app", "inline", "named"]),
    ] {
        s.at("fix", build);
        for image in images {
            assert_eq!(
                which(&s, "fix", image),
                "fix".repeat(if ["app", "more"].contains(image) { 3 } else { 1 }),
                "{build}"
            );
        }
        s.at("fix", &format!("DUAL_ALLOW=remove docker rmi {}", images.join(" ")));
    }
    assert_eq!(["base", "app", "inline"].map(|image| which(&s, "shop", image)), ["shop", "shopshopshop", "shop"]);
}

fn buildkit_finds_the_own_image_behind_a_url_or_a_trigger() {
    let s = checkouts();
    s.write("served/app/Dockerfile", "FROM base");
    s.write("served/ordinary/Dockerfile", &s.fill("FROM {IMAGE} AS base\nFROM base"));
    s.write("trigger/Dockerfile", &s.fill("FROM {IMAGE}\nONBUILD COPY --from=base /which /"));
    s.at(
        "",
        "DUAL_ALLOW=build docker build -qt trigger trigger
        for it in app ordinary; do tar -cf served/$it.tar -C served/$it .; done",
    );
    let _server = s.spawn(&s.fill("exec busybox httpd -f -p 127.0.0.1:{PORT} -h served"));
    let url = s.fill("http://127.0.0.1:{PORT}");
    eventually("the server", || s.sh(&format!("busybox wget -qO- {url}/app/Dockerfile")).code == 0);
    s.write("fix/compose.yaml", &format!("services: {{ app: {{ image: app, build: '{url}/app.tar' }} }}"));
    let builds = [
        format!("docker build -t app {url}/app.tar"),
        format!("docker buildx build -t app {url}/app/Dockerfile"),
        "docker buildx bake".into(),
        "docker compose build".into(),
    ];
    s.at("shop", "docker build -qt base base");
    has(s.refused("fix", 125, &builds[0]), &["No such image: base", "work/shop"]);
    s.at("fix", &format!("docker build -q {url}/ordinary.tar; docker build -qt base base"));
    let on_trigger = "echo FROM trigger | docker build -t app -";
    has(s.refused("fix", 125, on_trigger), &["ONBUILD", "base=docker-image://base"]);
    for build in builds.into_iter().chain([format!("{on_trigger} --build-context base=docker-image://base")]) {
        s.at("fix", &build);
        assert_eq!(which(&s, "fix", "app"), "fix", "{build}");
        s.at("fix", "DUAL_ALLOW=remove docker rmi app");
    }

    // A worktree's swap of `base` must wait for as long as the main checkout builds it, and no longer.
    let lock = "~/.dual/run/name-locks/$(printf base:latest | sha256sum | cut -c-16)";
    let is_free = || s.sh(&format!("flock -n {lock} true")).code == 0;
    s.write(
        "shop/compose.yaml",
        "services: { base: { image: base, build: base, network_mode: none, command: sleep 600 } }",
    );
    s.write("shop/base/Dockerfile", &s.fill("FROM {IMAGE}\nRUN --network=none echo step-$((1 + 1)); sleep 600"));
    for line in ["build -t base base", "compose build"] {
        let build = format!("cd shop; rm -f said; sh -c 'echo $$ > pid; exec docker {line}' > said 2>&1");
        let _build = s.spawn(&build);
        eventually("the step", || s.sh("grep -q step-2 shop/said").code == 0);
        assert!(!is_free(), "{line}");
        s.ok("rm shop/said; kill -INT $(cat shop/pid)");
        eventually("the lock be free", is_free);
    }
    s.write("shop/base/Dockerfile", &s.fill("FROM {IMAGE}"));
    let plugin = "~/.docker/cli-plugins/docker-compose";
    s.ok(&format!("ln -sf {} {plugin}", real("compose-2").display()));
    let _up = s.spawn("cd shop; COMPOSE_BAKE=false docker compose up --build");
    eventually("the service", || !s.at("", "docker ps -q").is_empty());
    eventually("the lock be free", is_free);
}

struct Registry(String);

impl Registry {
    fn directory(&self) -> PathBuf {
        let line = std::fs::read_to_string(format!("/proc/{}/cmdline", self.pid().as_raw_pid())).unwrap();
        line.split('\0').find_map(|word| word.strip_suffix("/config.yml")).unwrap().into()
    }

    fn pid(&self) -> Pid {
        let file = format!("/registry-{}/config.yml\0", self.0);
        let pid = |entry: std::fs::DirEntry| {
            let line = std::fs::read_to_string(entry.path().join("cmdline")).ok()?;
            let is_own = line.starts_with("/usr/bin/docker-registry\0") && line.ends_with(&file);
            Pid::from_raw(entry.file_name().to_str()?.parse().ok()?).filter(|_| is_own)
        };
        std::fs::read_dir("/proc").unwrap().flatten().find_map(pid).expect("the registry")
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        run(script("tests/rigs/registry").args(["down", &self.0]));
    }
}

fn an_image_leaves_and_comes_under_the_typed_name() {
    let s = checkouts();
    let registry = Registry(format!("test-{}", &s.id[1..]));
    let exports = run(script("tests/rigs/registry").args(["up", &registry.0]).env("ENGINE", &registry.0));
    let at = |top: &str, script: &str| s.at(top, &format!("{exports}\nAPP=$REGISTRY/app; {script}"));
    let app =
        at("", "echo $REGISTRY_PASSWORD | docker login -u $REGISTRY_USER --password-stdin $REGISTRY >&2; echo $APP");
    let ask = |path: &str| {
        let accept = "-H Accept:application/vnd.docker.distribution.manifest.v2+json";
        at("", &format!("curl -fsS -u $REGISTRY_USER:$REGISTRY_PASSWORD {accept} http://$REGISTRY/v2/app/{path}"))
    };
    let id = |top: &str| at(top, "docker image inspect -f '{{.Id}}' $APP");
    for top in ["shop", "fix"] {
        s.write(
            &format!("{top}/compose.yaml"),
            &format!("services: {{ app: {{ image: '{app}', build: base, command: 'true' }} }}"),
        );
    }
    at("shop", "docker build --push -t $APP base");
    let mains = id("");
    has(ask("manifests/latest"), &[&mains]);
    has(s.refused("fix", 1, &format!("docker push -q {app}")), &["No such image", "work/shop"]);

    let lines = [
        "docker build -t $APP base; docker push $APP",
        "test $(docker build -q --push -t $APP base | wc -l) = 1",
        "docker buildx build -o type=registry,name=$APP base",
        "docker buildx bake --push",
        "docker compose build; docker compose push",
        "dual run docker compose build --push app",
    ];
    for (number, line) in lines.into_iter().enumerate() {
        at("fix", &format!("echo {number} > base/which; {line}"));
        assert_eq!((which(&s, "fix", &app), id("")), (number.to_string(), mains.clone()), "{line}");
        has(ask("manifests/latest"), &[&id("fix")]);
    }
    has(ask("tags/list"), &[r#""tags":["latest"]"#]);
    has(s.refused("shop", 1, &format!("docker push -qa {app}")), &["several checkouts"]);

    // A checkout that has not built the image yet builds it, and does not take the one that a sibling has pushed.
    let script = "cp -r ../shop/{base,compose.yaml} .; echo idle > base/which; docker compose create >&2";
    at("idle", script);
    assert_eq!(which(&s, "idle", &app), "idle");
    at("idle", "docker compose down; DUAL_ALLOW=remove docker rmi $APP");

    let pushed = id("fix");
    at("fix", "docker save $APP > ../saved.tar");
    has(at("", "tar -xOf saved.tar manifest.json"), &[&format!("\"{app}:latest\"")]);
    for line in ["docker pull $APP", "docker compose pull", "docker load < ../saved.tar"] {
        at("idle", line);
        assert_eq!((id("idle"), id("")), (pushed.clone(), mains.clone()), "{line}");
        at("idle", "DUAL_ALLOW=remove docker rmi $APP");
    }
    assert_eq!(at("", "docker images --format '{{.Tag}}' $APP | grep -vc none"), "2");

    // A save and a load of one name run at once.
    at("fix", "docker save $APP | (cd ../idle; docker load)");
    assert_eq!((id("idle"), id("")), (pushed.clone(), mains.clone()));

    // While the registry is stopped, a push or a pull stays in the middle of its swap.
    let signal = |signal| rustix::process::kill_process(registry.pid(), signal).unwrap();
    let outside =
        |tag: &str| s.sh(&format!("docker image inspect -f '{{{{.Id}}}}' {app}:{tag}")).stdout.trim().to_owned();
    let start =
        |line: &str| s.spawn(&format!("cd fix; sh -c 'echo $$ > ../pid; exec docker {line}' || touch ../failed"));
    at("shop", "docker tag $APP $APP:absent");
    signal(Signal::STOP);
    let _pull = start(&format!("pull {app}:absent"));
    eventually("the swap", || outside("absent-dual-kept") == mains);
    // A program that does not go through dual sets the tag meanwhile.
    at("", &format!("docker tag {pushed} $APP:absent"));
    signal(Signal::CONT);
    eventually("the pull fail", || s.sh("test -e failed").code == 0);
    assert_eq!([outside("absent"), outside("absent-dual-kept")], [&pushed, ""]);

    // The registry waits at a pipe when it is asked for this image's config, which is after the pull's first lines.
    at("idle", "echo slow > base/which; docker build -qt $APP:slow base; docker push $APP:slow");
    let slow = at("idle", "docker image inspect -f '{{.Id}}' $APP:slow; DUAL_ALLOW=remove docker rmi $APP:slow >&2");
    let link = registry
        .directory()
        .join(format!("data/docker/registry/v2/repositories/app/_layers/{}/link", slow.replace(':', "/")));
    std::fs::remove_file(&link).unwrap();
    run(std::process::Command::new("mkfifo").arg(&link));
    at("shop", "docker tag $APP $APP:slow");
    let _pull = start(&format!("pull {app}:slow > ../said"));
    eventually("the pull start", || s.sh("grep -q Pulling said").code == 0);
    // A pipe opens for writing only once it has a reader. The registry then waits until this end is closed.
    let mut pipe = None;
    eventually("the registry wait", || {
        pipe = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(&link).ok();
        pipe.is_some()
    });
    s.ok("rm failed; kill $(cat pid)");
    eventually("the client end", || s.sh("test -e failed").code == 0);
    drop(pipe);
    eventually("the swap end", || outside("slow-dual-kept").is_empty());
    assert_ne!(at("fix", "docker image inspect -f '{{.Id}}' $APP:slow || true"), mains);
    assert_eq!(outside("slow"), mains);

    signal(Signal::STOP);
    let _push = start(&format!("push {app}"));
    eventually("the swap", || outside("latest") == pushed);
    s.ok("kill -9 $(cat /proc/$(cat pid)/task/*/children)");
    assert_eq!((outside("latest"), id("shop"), outside("latest")), (pushed, mains.clone(), mains));
}
