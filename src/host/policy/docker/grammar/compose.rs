//! `compose`, as a command of docker, podman or nerdctl.

use super::{Node, Operands, Trigger, When, group, on, set, triggered, verb, when};
use crate::host::policy::Class::{Build, Down, Remove, Stop};

pub const BUILDS: Trigger = on("--build", Build);
const PULLS_BY_BUILDING: Trigger = when("--pull", When::ValueIs("build")).makes(Build);
pub const REMOVES_ORPHANS: Trigger = on("--remove-orphans", Remove);
pub const RECREATES: Trigger = on("--force-recreate", Remove);
pub const RECREATES_DEPENDENCIES: Trigger = on("--always-recreate-deps", Remove);
pub const RENEWS_VOLUMES: Trigger = on("-V --renew-anon-volumes", Remove);
pub const SCALES_TO_ZERO: Trigger = when("--scale", When::ScalesToZero).makes(Remove);
pub const SCALE: Node = group("scale", &[]).flags("", "-d --detach --no-deps").taking(Operands::Scales);
const WATCH: Node = verb("watch", Build).flags("", "--no-up --prune --quiet");

/// `watch` is last, as nerdctl lacks it.
pub const COMPOSE_VERBS: &[Node] = &[
    verb("stop restart kill pause", Stop).flags("-s --signal -t --timeout", "--no-deps --remove-orphans"),
    verb("rm", Remove).flags("", "-f --force -s --stop -v --volumes -a --all"),
    verb("down", Down).flags("-t --timeout --rmi", "-v --volumes --volume --remove-orphans"),
    verb("build", Build)
        .flags(
            "--build-arg --builder -m --memory --ssh --provenance --sbom",
            "--print --no-cache --pull --push -q --quiet --with-dependencies --check --parallel --compress --force-rm --no-rm",
        )
        .harmless_with(&[set("--print"), set("--check")]),
    triggered(
        "up",
        &[
            BUILDS,
            PULLS_BY_BUILDING,
            on("-w --watch", Build),
            when("--remove-orphans", When::RemovesOrphans).makes(Remove),
            RECREATES,
            RECREATES_DEPENDENCIES,
            RENEWS_VOLUMES,
            SCALES_TO_ZERO,
        ],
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

pub const COMPOSE: Node = group("compose", COMPOSE_VERBS)
    .flags(
        "-f --file -p --project-name --project-directory --env-file --profile --ansi --progress --parallel --workdir \
         --insecure-registry --ipfs-address",
        "--dry-run --compatibility --all-resources --no-ansi --verbose -v --version",
    )
    .harmless_with(&[set("--dry-run")]);
