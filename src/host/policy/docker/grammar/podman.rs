//! `podman`.

use super::common::{BUILD, NETWORK, PRUNE, RM, RM_CONTAINER, STOP, SYSTEM_PRUNE};
use super::compose::COMPOSE;
use super::{Node, Operands, Trigger, group, on, set, triggered, verb};
use crate::host::policy::Class::{Build, Down, Remove, Stop, Volumes};

pub const PODMAN: Node = group(
    "podman",
    &[
        STOP,
        RM_CONTAINER,
        RM.named("rmi untag"),
        BUILD,
        RUN,
        // `podman compose` hands its arguments to docker-compose or to podman-compose.
        COMPOSE.with_argparse(),
        CONTAINER,
        SYSTEM,
        MACHINE,
        // This command restarts the containers that have a newer image.
        verb("auto-update", Stop)
            .flags("--authfile --format", "--dry-run --rollback --tls-verify")
            .harmless_with(&[set("--dry-run")]),
        group("image", &[RM.named("rm rmi remove untag"), PRUNE, BUILD]),
        NETWORK,
        group(
            "volume",
            &[
                RM.deleting_volumes(),
                PRUNE
                    .deleting_volumes()
                    .flags("--filter", "-f --force -a --all --dry-run")
                    .harmless_with(&[set("--dry-run")]),
            ],
        ),
        group("manifest context", &[RM]),
        group(
            "secret",
            &[RM, triggered("create", &[REPLACES]).flags("-d --driver -l --label", "--replace --env --ignore")],
        ),
        group("artifact", &[RM, triggered("add", &[REPLACES]).flags("--annotation --type", "--replace -a --append")]),
        group(
            "quadlet",
            &[RM, triggered("install", &[on("-r --replace", Remove)]).flags("", "-r --replace --reload-systemd")],
        ),
        group("pod", &[STOP.taking(Operands::Other), RM, PRUNE, RUN.named("create").taking(Operands::Other), CLONE]),
        group("buildx builder", &[BUILD, PRUNE]),
        group("farm", &[BUILD, RM]),
        group("kube", &[verb("down", Down).flags("", "--force").with_triggers(&[DELETES_CLAIMS]), KUBE_PLAY]),
        group("play", &[KUBE_PLAY.named("kube")]),
    ],
)
.flags(
    "--cgroup-manager --conmon -c --connection --events-backend --hooks-dir --identity --log-level --namespace \
     --network-cmd-path --network-config-dir --root --runroot --runtime --runtime-flag --ssh --storage-driver \
     --storage-opt --tmpdir --url --volumepath --config --out --tls-ca --tls-cert --tls-key --imagestore --module",
    "-r --remote --noout --syslog --transient-store",
);

const REPLACES: Trigger = on("--replace", Remove);
/// Taking a pod down by force also deletes the volumes of its PersistentVolumeClaims.
const DELETES_CLAIMS: Trigger = on("--force", Volumes);

const RUN: Node = triggered("run create", &[REPLACES])
    .flags(
        "-h --hostname --name -e --env -v --volume -p --publish -u --user -w --workdir -l --label --entrypoint",
        "--replace -d --detach -i --interactive -t --tty --rm --rmi --init --privileged --read-only -P --publish-all -q --quiet",
    )
    .taking(Operands::EndFlags);

const CLONE: Node =
    triggered("clone", &[on("--destroy", Remove)]).flags("-n --name --pod", "--destroy -f --force --run --start");

const KUBE_PLAY: Node = triggered("play", &[on("--down", Down), REPLACES, on("--build", Build), DELETES_CLAIMS])
    .flags("", "--down --replace --build --force --start -q --quiet -w --wait");

const CONTAINER: Node = group(
    "container",
    &[
        STOP,
        RM_CONTAINER,
        PRUNE,
        RUN,
        CLONE,
        triggered("cleanup", &[on("--rm", Remove), on("--rmi", Remove)])
            .flags("--exec", "--rm --rmi -a --all -l --latest"),
        triggered("runlabel", &[REPLACES])
            .flags("--authfile --cert-dir --creds -n --name", "--replace --display -q --quiet --tls-verify")
            .harmless_with(&[set("--display")]),
        verb("checkpoint", Stop)
            .flags(
                "-c --compress --create-image -e --export",
                "-R --leave-running -P --pre-checkpoint -a --all -l --latest -k --keep --file-locks --ignore-rootfs \
                 --ignore-volumes --print-stats --tcp-established --with-previous",
            )
            .harmless_with(&[set("-R --leave-running"), set("-P --pre-checkpoint")]),
    ],
);

const SYSTEM: Node = group(
    "system",
    &[
        SYSTEM_PRUNE,
        PRUNE.named("reset").deleting_volumes(),
        // This command stops every running container.
        verb("migrate", Stop).flags("--new-runtime", ""),
        // A repair removes the damaged images.
        triggered("check", &[on("-r --repair", Remove)]).flags("-m --max", "-r --repair -f --force -q --quick"),
        group("connection", &[RM]),
    ],
);

const MACHINE: Node = group(
    "machine",
    &[
        verb("stop restart", Stop),
        RM.named("rm").deleting_volumes(),
        PRUNE.named("reset").deleting_volumes(),
        group(
            "os",
            &[triggered("apply upgrade", &[on("--restart", Stop)]).flags("-f --format", "--restart -n --dry-run")],
        ),
    ],
);
