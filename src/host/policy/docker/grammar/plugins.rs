//! The plugins that come with Docker Desktop, other than buildx and compose.

use super::common::{PRUNE, RM};
use super::{Node, group, set, verb};
use crate::host::policy::Class::{Remove, Stop};

pub const DESKTOP: Node = group(
    "desktop",
    &[
        verb("stop restart", Stop).flags("--timeout", "-d --detach --force"),
        // Applying an update restarts the engine.
        verb("update", Stop).flags("", "-k --check-only -q --quiet").harmless_with(&[set("-k --check-only")]),
        group("disable", &[verb("model-runner", Stop)]),
        group("kubernetes", &[PRUNE.named("reset-cluster").deleting_volumes()]),
    ],
);

pub const MODEL: Node = group(
    "model",
    &[
        RM,
        PRUNE.named("purge"),
        verb("unload stop stop-runner restart-runner", Stop).flags("--backend", "--all --models"),
        verb("uninstall-runner reinstall-runner", Remove).flags("", "--images --models"),
        group("context", &[RM]),
    ],
);

pub const SANDBOX: Node =
    group("sandbox", &[RM, verb("stop", Stop), PRUNE.named("reset").deleting_volumes()]).flags("--socket", "");

pub const MCP: Node = group(
    "mcp",
    &[
        group("catalog catalogs catalog-next profile", &[RM, PRUNE.named("reset"), group("server", &[RM])]),
        group("secret", &[RM]),
        group("server config", &[PRUNE.named("reset")]),
    ],
);

pub const OFFLOAD: Node = group("offload", &[RM, verb("stop", Stop).flags("", "-f --force")]);
pub const EXTENSION: Node = group("extension", &[RM.named("rm remove uninstall")]);
pub const SCOUT: Node = group("scout", &[group("cache", &[PRUNE.flags("", "-f --force --sboms")])]);
pub const PASS: Node = group("pass", &[RM, group("plugins", &[group("1password", &[PRUNE.named("purge")])])]);
pub const DHI: Node =
    group("dhi", &[group("customization", &[RM.named("delete")]), group("mirror", &[verb("stop", Stop)])]);
