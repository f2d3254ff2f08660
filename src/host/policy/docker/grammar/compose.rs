//! `compose`, as a command of docker, podman or nerdctl.

use super::common::WITH_VOLUMES;
use super::{Node, Operands, Trigger, When, group, on, set, triggered, verb, when};
use crate::host::policy::Class::{Build, Down, Remove, Stop, Volumes};

pub const BUILDS: Trigger = on("--build", Build);
const PULLS_BY_BUILDING: Trigger = when("--pull", When::ValueIs("build")).makes(Build);

pub const RECREATES: Trigger = on("--force-recreate", Remove);
pub const RECREATES_DEPENDENCIES: Trigger = on("--always-recreate-deps", Remove);
pub const RENEWS_CONTAINERS: Trigger = on("-V --renew-anon-volumes", Remove);
pub const RENEWS_VOLUMES: Trigger = on(RENEWS_CONTAINERS.condition.flags, Volumes);
/// This flag answers yes when compose asks whether to delete a volume whose definition has changed. Some releases spell
/// it `--y`.
const AGREES_TO_RECREATE: Trigger = on("-y --yes --y", Volumes);
/// Every release of compose 2 and 5 reads `COMPOSE_REMOVE_ORPHANS` for `up`. Newer releases also read it for `create`
/// and `run`.
const MAY_REMOVE_ORPHANS: Trigger = when("--remove-orphans", When::RemovesOrphans).makes(Remove);
pub const SCALES_TO_ZERO: Trigger = when("--scale", When::ScalesToZero).makes(Remove);
pub const SCALE: Node = group("scale", &[]).flags("", "-d --detach --no-deps").taking(Operands::Scales);
const WATCH: Node = verb("watch", Build).flags("", "--no-up --prune --quiet");

/// `watch` must stay last, because nerdctl lacks it and uses this list without its last item.
pub const COMPOSE_VERBS: &[Node] = &[
    verb("stop restart kill pause", Stop).flags("-s --signal -t --timeout", "--no-deps --remove-orphans"),
    verb("rm", Remove).flags("", "-f --force -s --stop -v --volumes -a --all").with_triggers(&[WITH_VOLUMES]),
    verb("down", Down).flags("-t --timeout --rmi", "-v --volumes --volume --remove-orphans").with_triggers(&[on("-v --volumes --volume", Volumes)]),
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
            MAY_REMOVE_ORPHANS, RECREATES, RECREATES_DEPENDENCIES, AGREES_TO_RECREATE, RENEWS_CONTAINERS,
            RENEWS_VOLUMES,
            SCALES_TO_ZERO,
        ],
    )
    .flags(
        "--attach --no-attach --exit-code-from --pull --scale -t --timeout --wait-timeout",
        "-d --detach --build -w --watch --remove-orphans --force-recreate -V --renew-anon-volumes --no-build --no-deps \
         --no-recreate --no-start --no-color --no-log-prefix --wait --quiet-pull --quiet-build --timestamps -y --yes --y --menu \
         --abort-on-container-exit --abort-on-container-failure --always-recreate-deps --attach-dependencies",
    ),
    triggered("create", &[BUILDS, PULLS_BY_BUILDING, MAY_REMOVE_ORPHANS, RECREATES, AGREES_TO_RECREATE, SCALES_TO_ZERO])
        .flags("--pull --scale", "--build --remove-orphans --force-recreate --no-build --no-recreate --quiet-pull -y --yes --y"),
    triggered("run", &[BUILDS, PULLS_BY_BUILDING, MAY_REMOVE_ORPHANS])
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
