//! The destructive commands of docker, docker-compose, podman and nerdctl, and the flags that
//! stand on the way to them. A command that is not listed is harmless. Lists are words with
//! spaces between them.

use super::Tool;
use crate::policy::Class::{self, Build, Down, Prune, Remove, Stop};

/// A command, or a group of commands. Its flags hold below it too.
#[derive(Debug)]
pub struct Node {
    pub names: &'static str,
    /// Flags that take a value.
    pub values: &'static str,
    pub switches: &'static str,
    pub children: &'static [Node],
    /// What it does whatever its flags.
    pub class: Option<Class>,
    pub triggers: &'static [Trigger],
    /// Switches besides `--help` with which it does nothing.
    pub harmless_with: &'static str,
    pub operands: Operands,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operands {
    Other,
    /// Containers, which may be disposable.
    Containers,
    /// `service=count`, where a count of 0 removes.
    Scales,
    /// The first one ends the flags: the rest is a command for the container.
    EndFlags,
}

/// A flag that makes a harmless command destructive.
#[derive(Debug)]
pub struct Trigger {
    pub flags: &'static str,
    pub when: When,
    pub class: Class,
}

#[derive(Debug, Clone, Copy)]
pub enum When {
    On,
    ValueIs(&'static str),
    ScalesToZero,
}

pub fn root(tool: Tool) -> &'static Node {
    match tool {
        Tool::Docker => &DOCKER,
        Tool::DockerCompose => &DOCKER_COMPOSE,
        Tool::Podman => &PODMAN,
        Tool::Nerdctl => &NERDCTL,
    }
}

/// Flags of `docker build` that `nerdctl build` lacks.
pub const BUILDX_ONLY: &str = "--load --push --builder --metadata-file --annotation --call --check --no-cache-filter";

const fn group(names: &'static str, children: &'static [Node]) -> Node {
    Node {
        names,
        values: "",
        switches: "",
        children,
        class: None,
        triggers: &[],
        harmless_with: "",
        operands: Operands::Other,
    }
}

const fn verb(names: &'static str, class: Class) -> Node {
    Node { class: Some(class), ..group(names, &[]) }
}

const fn triggered(names: &'static str, triggers: &'static [Trigger]) -> Node {
    Node { triggers, ..group(names, &[]) }
}

const fn on(flags: &'static str, class: Class) -> Trigger {
    Trigger { flags, when: When::On, class }
}

impl Node {
    const fn flags(self, values: &'static str, switches: &'static str) -> Self {
        Self { values, switches, ..self }
    }

    const fn taking(self, operands: Operands) -> Self {
        Self { operands, ..self }
    }

    const fn harmless_with(self, harmless_with: &'static str) -> Self {
        Self { harmless_with, ..self }
    }

    const fn named(self, names: &'static str) -> Self {
        Self { names, ..self }
    }
}

const STOP: Node =
    verb("stop restart kill pause", Stop).flags("-s --signal -t --timeout --time", "").taking(Operands::Containers);
const RM_CONTAINER: Node =
    verb("rm", Remove).flags("-t --time", "-f --force -v --volumes -l --link").taking(Operands::Containers);
const RM: Node =
    verb("rm remove", Remove).flags("", "-f --force -a --all --no-prune --all-inactive --keep-daemon --keep-state");
const PRUNE: Node = verb("prune", Prune).flags("--filter", "-f --force -a --all --volumes --verbose");
const BUILD: Node = verb("build", Build).flags(
    "-t --tag -f --file --build-arg --label --target --platform --secret --ssh -o --output --progress --network --builder",
    "--no-cache --pull -q --quiet --load --push --rm --force-rm --check --compress --squash",
);
const BAKE: Node = verb("bake", Build)
    .flags("-f --file --set --progress --builder", "--print --no-cache --pull --load --push --check")
    .harmless_with("--print");

const IMAGE: Node = group("image", &[RM.named("rm rmi remove"), PRUNE, BUILD]);
const SYSTEM: Node = group("system", &[PRUNE]);
const STORES: Node = group("volume network", &[RM, PRUNE]);
const CONTAINER: Node = group("container", &[STOP, RM_CONTAINER.named("rm remove"), PRUNE]);

const BUILDX: Node = group(
    "buildx builder",
    &[
        BUILD.named("build b"),
        BAKE.named("bake f"),
        PRUNE,
        RM.named("rm"),
        verb("stop", Stop),
        group("history", &[RM.named("rm")]),
        group("debug", &[BUILD.named("build b")]).flags("--on --invoke --progress --root --server-config", "--detach"),
        group("dap", &[BUILD.named("build b")]),
    ],
)
.flags("--builder", "-D --debug");

const BUILDS: Trigger = on("--build", Build);
const PULLS_BY_BUILDING: Trigger = Trigger { flags: "--pull", when: When::ValueIs("build"), class: Build };
const REMOVES_ORPHANS: Trigger = on("--remove-orphans", Remove);
const RECREATES: Trigger = on("--force-recreate", Remove);
const SCALES_TO_ZERO: Trigger = Trigger { flags: "--scale", when: When::ScalesToZero, class: Remove };
const SCALE: Node = group("scale", &[]).flags("", "-d --detach --no-deps").taking(Operands::Scales);
const WATCH: Node = verb("watch", Build).flags("", "--no-up --prune --quiet");

/// `watch` is last, as nerdctl lacks it.
const COMPOSE_VERBS: &[Node] = &[
    verb("stop restart kill pause", Stop).flags("-s --signal -t --timeout", "--no-deps --remove-orphans"),
    verb("rm", Remove).flags("", "-f --force -s --stop -v --volumes -a --all"),
    verb("down", Down).flags("-t --timeout --rmi", "-v --volumes --volume --remove-orphans"),
    verb("build", Build)
        .flags("--build-arg --builder -m --memory --ssh", "--print --no-cache --pull --push -q --quiet --with-dependencies --check --parallel")
        .harmless_with("--print"),
    triggered(
        "up",
        &[BUILDS, PULLS_BY_BUILDING, on("-w --watch", Build), REMOVES_ORPHANS, RECREATES, on("-V --renew-anon-volumes", Remove), SCALES_TO_ZERO],
    )
    .flags(
        "--attach --no-attach --exit-code-from --pull --scale -t --timeout --wait-timeout",
        "-d --detach --build -w --watch --remove-orphans --force-recreate -V --renew-anon-volumes --no-build --no-deps \
         --no-recreate --no-start --no-color --no-log-prefix --wait --quiet-pull --quiet-build --timestamps -y --yes --menu \
         --abort-on-container-exit --abort-on-container-failure --always-recreate-deps --attach-dependencies",
    ),
    triggered("create", &[BUILDS, PULLS_BY_BUILDING, REMOVES_ORPHANS, RECREATES, SCALES_TO_ZERO])
        .flags("--pull --scale", "--build --remove-orphans --force-recreate --no-build --no-recreate --quiet-pull -y --yes"),
    triggered("run", &[BUILDS, PULLS_BY_BUILDING, REMOVES_ORPHANS])
        .flags(
            "--cap-add --cap-drop --entrypoint -e --env --env-from-file -l --label --labels --name -p --publish --pull \
             -u --user -v --volume --volumes -w --workdir",
            "--build --remove-orphans -d --detach -i --interactive -t --tty -T --no-TTY --no-tty --no-deps --rm -P \
             --service-ports --use-aliases -q --quiet --quiet-pull --quiet-build",
        )
        .taking(Operands::EndFlags),
    triggered("wait", &[on("--down-project", Down)]).flags("", "--down-project"),
    SCALE,
    group("alpha", &[SCALE, WATCH]),
    WATCH,
];

const COMPOSE: Node = group("compose", COMPOSE_VERBS)
    .flags(
        "-f --file -p --project-name --project-directory --env-file --profile --ansi --progress --parallel --workdir \
         --insecure-registry --ipfs-address",
        "--dry-run --compatibility --all-resources --no-ansi --verbose -v --version",
    )
    .harmless_with("--dry-run");

const DOCKER_VALUES: &str = "--config -c --context -H --host -l --log-level --tlscacert --tlscert --tlskey";
const DOCKER_SWITCHES: &str = "-D --debug --tls --tlsverify -v --version";

static DOCKER: Node = group(
    "docker",
    &[
        STOP,
        RM_CONTAINER,
        RM.named("rmi"),
        BUILD,
        BAKE,
        CONTAINER,
        IMAGE,
        SYSTEM,
        STORES,
        BUILDX,
        COMPOSE,
        group("secret config context node checkpoint", &[RM]),
        group("manifest", &[RM.named("rm")]),
        group("service", &[RM, SCALE]),
        group("plugin", &[RM, verb("disable", Stop).flags("", "-f --force")]),
        group("swarm", &[RM.named("leave")]),
        group(
            "stack",
            &[
                verb("down rm remove", Down).flags("", "-d --detach"),
                triggered("deploy up", &[on("--prune", Prune)])
                    .flags("-c --compose-file --resolve-image", "--prune -d --detach -q --quiet --with-registry-auth"),
            ],
        )
        .flags("--orchestrator", ""),
    ],
)
.flags(DOCKER_VALUES, DOCKER_SWITCHES);

/// As a plugin of docker it is called with docker's flags, then the word `compose`.
pub static COMPOSE_AS_PLUGIN: Node = group("docker-compose", &[COMPOSE]).flags(DOCKER_VALUES, DOCKER_SWITCHES);

static DOCKER_COMPOSE: Node = COMPOSE.flags(
    "-f --file -p --project-name --project-directory --env-file --profile --ansi --progress --parallel --workdir \
     --insecure-registry -H --host -c --context --log-level --tlscacert --tlscert --tlskey",
    "--dry-run --compatibility --all-resources --no-ansi --verbose -v --version --tls --tlsverify --skip-hostname-check",
);

const REPLACING: Node = triggered("run create", &[on("--replace", Remove)])
    .flags(
        "-h --hostname --name -e --env -v --volume -p --publish -u --user -w --workdir -l --label --entrypoint",
        "--replace -d --detach -i --interactive -t --tty --rm --rmi --init --privileged --read-only -P --publish-all -q --quiet",
    )
    .taking(Operands::EndFlags);
const KUBE_PLAY: Node = triggered("play", &[on("--down", Down), on("--replace", Remove)]).flags("", "--down --replace");

static PODMAN: Node = group(
    "podman",
    &[
        STOP,
        RM_CONTAINER,
        RM.named("rmi"),
        BUILD,
        REPLACING,
        IMAGE,
        STORES,
        COMPOSE.harmless_with(""),
        group("container", &[STOP, RM_CONTAINER, PRUNE, REPLACING]),
        group("system", &[PRUNE, PRUNE.named("reset"), group("connection", &[RM])]),
        group("secret manifest context", &[RM]),
        group("pod", &[STOP.taking(Operands::Other), RM, PRUNE, REPLACING.named("create").taking(Operands::Other)]),
        group("buildx builder farm", &[BUILD, PRUNE]),
        group("machine", &[verb("stop", Stop), RM.named("rm"), PRUNE.named("reset")]),
        group("kube", &[verb("down", Down).flags("", "--force"), KUBE_PLAY]),
        group("play", &[KUBE_PLAY.named("kube")]),
    ],
)
.flags(
    "--cgroup-manager --conmon -c --connection --events-backend --hooks-dir --identity --log-level --namespace \
     --network-cmd-path --network-config-dir --root --runroot --runtime --runtime-flag --ssh --storage-driver \
     --storage-opt --tmpdir --url --volumepath",
    "-r --remote --noout --syslog",
);

static NERDCTL: Node = group(
    "nerdctl",
    &[
        STOP,
        RM_CONTAINER,
        RM.named("rmi"),
        BUILD,
        CONTAINER,
        IMAGE,
        SYSTEM,
        STORES,
        Node { children: COMPOSE_VERBS.split_at(COMPOSE_VERBS.len() - 1).0, ..COMPOSE.harmless_with("") },
        group("namespace ns checkpoint manifest", &[RM]),
        group("builder", &[BUILD, PRUNE]),
    ],
)
.flags(
    "-a -H --address --host -n --namespace --snapshotter --storage-driver --cni-path --cni-netconfpath --data-root \
     --cgroup-manager --hosts-dir --host-gateway-ip --bridge-ip --cdi-spec-dirs --userns-remap --global-dns \
     --global-dns-opts --global-dns-search",
    "--debug --debug-full --experimental --insecure-registry --kube-hide-dupe",
);
