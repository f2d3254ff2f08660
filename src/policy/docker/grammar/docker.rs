//! `docker` and `docker-compose`.

use super::buildx::{BAKE, BUILD, BUILDX};
use super::common::{CONTAINER, PRUNE, RM, RM_CONTAINER, STOP, STORES, SYSTEM};
use super::compose::{COMPOSE, SCALE};
use super::{Node, group, on, triggered, verb};
use crate::policy::Class::{Down, Prune, Stop};

const DOCKER_VALUES: &str = "--config -c --context -H --host -l --log-level --tlscacert --tlscert --tlskey";
const DOCKER_SWITCHES: &str = "-D --debug --tls --tlsverify -v --version";

pub static DOCKER: Node = group(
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

pub static DOCKER_COMPOSE: Node = COMPOSE.flags(
    "-f --file -p --project-name --project-directory --env-file --profile --ansi --progress --parallel --workdir \
     --insecure-registry -H --host -c --context --log-level --tlscacert --tlscert --tlskey",
    "--dry-run --compatibility --all-resources --no-ansi --verbose -v --version --tls --tlsverify --skip-hostname-check",
);
