//! The labels that dual puts on a workspace's things, and those of compose's that it reads.

/// Its value is `$DUAL_HOME`.
pub const HOME_LABEL: &str = "dual.home";
/// Its value is the workspace's directory.
pub const WORKSPACE_LABEL: &str = "dual.workspace";
/// Its value is the name of the workspace's container.
pub const ID_LABEL: &str = "dual.slot";
/// It marks a volume that was made for `anonymous_volumes`, and has the same value as `ID_LABEL`.
pub const DISPOSABLE_LABEL: &str = "dual.disposable";
/// Its value is the `ContainerSpec`, in JSON.
pub const SPEC_LABEL: &str = "dual.shape";
/// It marks a helper container and its volume, and has the same value as `ID_LABEL`.
pub const HELPER_LABEL: &str = "dual.helper";
/// It marks what a workspace's docker commands make. Its value is the workspace's label, which is its directory unless it
/// has been moved or another had that path.
pub const OWNER: &str = "dual.owner";

pub const PROJECT: &str = "com.docker.compose.project";
/// Only what compose made has this label. An image that compose built passes `PROJECT` on to any container.
pub const WORKING_DIRECTORY: &str = "com.docker.compose.project.working_dir";
pub const SERVICE: &str = "com.docker.compose.service";
pub const ONE_OFF: &str = "com.docker.compose.oneoff";
