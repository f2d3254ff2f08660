//! `nerdctl`.

use super::common::{BUILD, CHECKPOINT, CONTAINER, NETWORK, PRUNE, RM, RM_CONTAINER, STOP, SYSTEM, VOLUME};
use super::compose::{COMPOSE, COMPOSE_VERBS};
use super::{Node, group};

pub const NERDCTL: Node = group(
    "nerdctl",
    &[
        STOP,
        RM_CONTAINER,
        RM.named("rmi"),
        BUILD,
        CONTAINER,
        group("image", &[RM.named("rm rmi remove"), PRUNE, BUILD]),
        SYSTEM,
        VOLUME,
        NETWORK,
        Node { children: COMPOSE_VERBS.split_at(COMPOSE_VERBS.len() - 1).0, ..COMPOSE.harmless_with(&[]) },
        CHECKPOINT,
        group("namespace ns manifest", &[RM]),
        group("builder", &[BUILD.named("build debug"), PRUNE]),
    ],
)
.flags(
    "-a -H --address --host -n --namespace --snapshotter --storage-driver --cni-path --cni-netconfpath --data-root \
     --cgroup-manager --hosts-dir --host-gateway-ip --bridge-ip --cdi-spec-dirs --userns-remap --global-dns \
     --global-dns-opts --global-dns-search",
    "--debug --debug-full --experimental --insecure-registry --kube-hide-dupe",
);
