//! `podman-compose`, a Python program with flags of its own.
//!
//! `--pull`, `--pull-always` and `--rmi` have an optional value. They are listed as switches, because their value is
//! never a flag, and reading it as a service's name does no harm.

use super::common::WITH_VOLUMES;
use super::compose::{BUILDS, RECREATES, RECREATES_DEPENDENCIES, RENEWS_CONTAINERS, RENEWS_VOLUMES, SCALES_TO_ZERO};
use super::{Node, Operands, group, on, set, triggered, verb};
use crate::host::policy::Class::{Build, Down, Remove, Stop};

pub const PODMAN_COMPOSE: Node = group(
    "podman-compose",
    &[
        verb("stop restart pause", Stop).flags("-t --timeout", ""),
        verb("kill", Stop).flags("-s --signal", "-a --all"),
        verb("down", Down).flags("-t --timeout", "-v --volumes --remove-orphans --rmi").with_triggers(&[WITH_VOLUMES]),
        verb("build", Build).flags("--build-arg", "--pull --pull-always --no-cache"),
        triggered(
            "up",
            &[
                BUILDS,
                on("--remove-orphans", Remove),
                RECREATES,
                RECREATES_DEPENDENCIES,
                RENEWS_CONTAINERS,
                RENEWS_VOLUMES,
                SCALES_TO_ZERO,
            ],
        )
        .flags(
            "-t --timeout --scale --exit-code-from --build-arg --wait-timeout",
            "-d --detach --build --remove-orphans --force-recreate --always-recreate-deps -V --renew-anon-volumes \
             --no-color --no-deps --no-recreate --no-build --no-start --no-cache --quiet-pull --pull --pull-always \
             --abort-on-container-exit --abort-on-container-failure --wait",
        ),
        triggered("run", &[BUILDS])
            .flags(
                "--name --entrypoint -e --env -l --label -u --user -p --publish -v --volume -w --workdir",
                "--build -d --detach --no-deps --rm --service-ports -T",
            )
            .taking(Operands::EndFlags),
    ],
)
.flags(
    "-f --file -p --project-name --profile --env-file --in-pod --pod-args --parallel --podman-path --podman-args \
     --podman-pull-args --podman-push-args --podman-build-args --podman-inspect-args --podman-run-args \
     --podman-start-args --podman-stop-args --podman-rm-args --podman-volume-args",
    "--dry-run -v --version --verbose --no-ansi --no-cleanup",
)
// With `--version`, podman-compose prints its version and runs no command. docker differs here.
.harmless_with(&[set("--dry-run"), set("-v --version")])
.with_argparse();
