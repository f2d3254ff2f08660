//! `docker buildx`, which is also `docker builder`.

use super::common::{BUILD, PRUNE, RM};
use super::{Node, group, verb};
use crate::policy::Class::{Build, Stop};

pub const BAKE: Node = verb("bake", Build)
    .flags("-f --file --set --progress --builder", "--print --no-cache --pull --load --push --check")
    .harmless_with("--print");

pub const BUILDX: Node = group(
    "buildx builder",
    &[
        BUILD.named("build b"),
        BAKE.named("bake f"),
        PRUNE,
        RM.named("rm"),
        verb("stop", Stop),
        group("history", &[RM.named("rm")]),
        group("debug", &[BUILD.named("build b")]).flags("--on --invoke --progress --root --server-config", "--detach"),
        group("dap", &[BUILD.named("build b")]),
    ],
)
.flags("--builder", "-D --debug");
