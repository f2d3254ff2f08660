//! `colima`, whose virtual machine holds the engine and so every container.

use super::common::PRUNE;
use super::docker::{DOCKER, DOCKER_COMPOSE};
use super::nerdctl::NERDCTL;
use super::podman::PODMAN;
use super::{Node, Operands, group, verb};
use crate::host::policy::Class::{Remove, Stop};

pub const COLIMA: Node = group(
    "colima",
    &[
        verb("stop restart", Stop).flags("", "-f --force"),
        // `update` replaces the running engine with a newer one.
        verb("update u up", Stop),
        verb("delete", Remove).flags("", "-f --force -d --data").deleting_volumes(),
        PRUNE,
        group(
            "kubernetes kube k8s k3s k",
            &[verb("stop", Stop), verb("delete", Remove).deleting_volumes(), PRUNE.named("reset").deleting_volumes()],
        ),
        group("nerdctl nerd n", &[]).taking(Operands::Line(&NERDCTL)),
        group("ssh exec x", &[]).flags("", "-l --layer").taking(Operands::Line(&GUEST_COMMAND)),
    ],
)
.flags("-p --profile", "-v --verbose --very-verbose");

const GUEST_COMMAND: Node =
    group("", &[DOCKER, DOCKER_COMPOSE, NERDCTL, PODMAN, group("sudo", &[DOCKER, DOCKER_COMPOSE, NERDCTL, PODMAN])]);
