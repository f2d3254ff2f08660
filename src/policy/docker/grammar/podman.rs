//! `podman`.

use super::common::{BUILD, IMAGE, PRUNE, RM, RM_CONTAINER, STOP};
use super::compose::COMPOSE;
use super::{Node, Operands, group, on, set, triggered, verb};
use crate::policy::Class::{Down, Remove, Stop};

const REPLACING: Node = triggered("run create", &[on("--replace", Remove)])
    .flags(
        "-h --hostname --name -e --env -v --volume -p --publish -u --user -w --workdir -l --label --entrypoint",
        "--replace -d --detach -i --interactive -t --tty --rm --rmi --init --privileged --read-only -P --publish-all -q --quiet",
    )
    .taking(Operands::EndFlags);
const KUBE_PLAY: Node = triggered("play", &[on("--down", Down), on("--replace", Remove)]).flags("", "--down --replace");

pub static PODMAN: Node = group(
    "podman",
    &[
        STOP,
        RM_CONTAINER,
        RM.named("rmi"),
        BUILD,
        REPLACING,
        IMAGE,
        group("network", &[RM, PRUNE]),
        group(
            "volume",
            &[RM, PRUNE.flags("--filter", "-f --force -a --all --dry-run").harmless_with(&[set("--dry-run")])],
        ),
        COMPOSE,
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
