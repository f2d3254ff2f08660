//! `docker` and `docker-compose`.

use super::buildx::{BAKE, BUILD, BUILDX};
use super::common::{CHECKPOINT, CONTAINER, NETWORK, PRUNE, RM, RM_CONTAINER, STOP, SYSTEM, VOLUME};
use super::compose::{COMPOSE, SCALE};
use super::plugins::{DESKTOP, DHI, EXTENSION, MCP, MODEL, OFFLOAD, PASS, SANDBOX, SCOUT};
use super::{Node, When, group, on, triggered, verb, when};
use crate::host::policy::Class::{Down, Prune, Remove, Stop};

const DOCKER_VALUES: &str = "--config -c --context -H --host -l --log-level --tlscacert --tlscert --tlskey";
const DOCKER_SWITCHES: &str = "-D --debug --tls --tlsverify -v --version";

/// `--force` restarts every task though nothing changed.
const SERVICE_UPDATE: Node = triggered("update", &[when("--replicas", When::Zero).makes(Remove), on("--force", Stop)]).flags(
    "--replicas --image --args --entrypoint --env-add --env-rm --label-add --label-rm -u --user -w --workdir",
    "--force -d --detach -q --quiet --init --no-healthcheck --no-resolve-image --read-only --rollback -t --tty --with-registry-auth",
);

/// Draining a node stops the tasks on it.
const NODE_UPDATE: Node = triggered("update", &[when("--availability", When::ValueIs("drain")).makes(Stop)])
    .flags("--availability --label-add --label-rm --role", "");

pub const DOCKER: Node = group(
    "docker",
    &[
        STOP,
        RM_CONTAINER,
        RM.named("rmi"),
        BUILD,
        BAKE,
        CONTAINER,
        group("image", &[RM.named("rm rmi remove"), PRUNE, BUILD]),
        SYSTEM,
        VOLUME,
        NETWORK,
        BUILDX,
        COMPOSE,
        CHECKPOINT,
        group("secret config context", &[RM]),
        group("node", &[RM, NODE_UPDATE]),
        group("trust", &[verb("revoke", Remove).flags("", "-y --yes"), group("signer", &[RM])]),
        group("manifest", &[RM.named("rm")]),
        group("service", &[RM, SCALE, SERVICE_UPDATE]),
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
        DESKTOP,
        MODEL,
        SANDBOX,
        MCP,
        OFFLOAD,
        EXTENSION,
        SCOUT,
        PASS,
        DHI,
    ],
)
.flags(DOCKER_VALUES, DOCKER_SWITCHES);

/// When docker runs `docker-compose` as a plugin, it passes docker's own flags and then the word `compose`.
pub static COMPOSE_AS_PLUGIN: Node = group("docker-compose", &[COMPOSE]).flags(DOCKER_VALUES, DOCKER_SWITCHES);

/// Compose 1 accepts an abbreviated long flag.
pub const DOCKER_COMPOSE: Node = COMPOSE.named("docker-compose").with_argparse().flags(
    "-f --file -p --project-name --project-directory --env-file --profile --ansi --progress --parallel --workdir \
     --insecure-registry -H --host -c --context --log-level --tlscacert --tlscert --tlskey",
    "--dry-run --compatibility --all-resources --no-ansi --verbose -v --version --tls --tlsverify --skip-hostname-check",
);
