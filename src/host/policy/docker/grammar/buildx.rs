//! `docker buildx`, which is also `docker builder`.

use super::common::{PRUNE, RM};
use super::{Node, When, group, on, set, triggered, verb, when};
use crate::host::policy::Class::{Build, Remove, Stop};

/// `--print` is an older name of `--call`.
pub const BUILD: Node = verb("build", Build)
    .flags(
        "-t --tag -f --file --build-arg --label --target --platform --secret --ssh -o --output --progress --network \
         --builder --call --print --add-host --allow --annotation --attest --build-context --cache-from --cache-to \
         --cgroup-parent --iidfile --metadata-file --no-cache-filter --policy --provenance --sbom --shm-size --ulimit",
        "--no-cache --pull -q --quiet --load --push --rm --force-rm --check --compress --squash",
    )
    .harmless_with(&[when("--call --check --print", When::OnlyAsks)]);

pub const BAKE: Node = verb("bake", Build)
    .flags(
        "-f --file --set --progress --builder --call --list --allow --metadata-file --policy --provenance --sbom --var",
        "--print --no-cache --pull --load --push --check --list-targets --list-variables",
    )
    .harmless_with(&[
        set("--print"),
        when("--call --check", When::OnlyAsks),
        when("--list", When::NotEmpty),
        set("--list-targets"),
        set("--list-variables"),
    ]);

const REPLAY: Node = verb("build", Build)
    .flags(
        "--format --network -o --output --platform --progress --replay-mode --secret --ssh -t --tag",
        "--dry-run --load --push",
    )
    .harmless_with(&[set("--dry-run")]);

pub const BUILDX: Node = group(
    "buildx builder",
    &[
        BUILD.named("build b"),
        BAKE.named("bake f"),
        PRUNE,
        RM.named("rm"),
        verb("stop", Stop),
        triggered("create", &[on("--leave", Remove)])
            .flags("--name --node --driver", "--leave --append --bootstrap --use"),
        group("replay", &[REPLAY, verb("verify", Build)]),
        group("history", &[RM.named("rm")]),
        group("debug", &[BUILD.named("build b")]).flags("--on --invoke --progress --root --server-config", "--detach"),
        group("dap", &[BUILD.named("build b")]),
    ],
)
.flags("--builder", "-D --debug");
