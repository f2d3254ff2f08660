//! The commands that docker, podman and nerdctl share.

use super::{Node, Operands, Trigger, group, on, set, verb};
use crate::host::policy::Class::{Build, Prune, Remove, Stop, Volumes};

pub const WITH_VOLUMES: Trigger = on("-v --volumes", Volumes);

pub const STOP: Node =
    verb("stop restart kill pause", Stop).flags("-s --signal -t --timeout --time", "").taking(Operands::Containers);
pub const RM_CONTAINER: Node = verb("rm", Remove)
    .flags("-t --time", "-f --force -v --volumes -l --link")
    .with_triggers(&[WITH_VOLUMES])
    .taking(Operands::Containers);
pub const RM: Node =
    verb("rm remove", Remove).flags("", "-f --force -a --all --no-prune --all-inactive --keep-daemon --keep-state");
pub const PRUNE: Node = verb("prune", Prune).flags("--filter", "-f --force -a --all --volumes --verbose");
pub const BUILD: Node = verb("build", Build).flags(
    "-t --tag -f --file --build-arg --label --target --platform --secret --ssh -o --output --progress --network",
    "--no-cache --pull -q --quiet --rm --force-rm --compress --squash",
);

pub const SYSTEM_PRUNE: Node = PRUNE.with_triggers(&[on("--volumes", Volumes)]);
pub const SYSTEM: Node = group("system", &[SYSTEM_PRUNE]);
pub const VOLUME: Node = group("volume", &[RM.deleting_volumes(), PRUNE.deleting_volumes()]);
pub const NETWORK: Node = group("network", &[RM, PRUNE]);
pub const CONTAINER: Node = group("container", &[STOP, RM_CONTAINER.named("rm remove"), PRUNE]);

/// Taking a checkpoint stops the container.
pub const CHECKPOINT: Node = group(
    "checkpoint",
    &[RM, verb("create", Stop).flags("--checkpoint-dir", "--leave-running").harmless_with(&[set("--leave-running")])],
);
