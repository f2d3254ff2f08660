//! The labels that dual puts on a workspace's container and volumes.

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
