use crate::common::model::report::Diagnostic;

#[derive(Debug, thiserror::Error)]
pub enum KubeError {
    #[error("[kubernetes] needs kubectl, which is not on PATH")]
    NoKubectl,
    #[error("kubectl knows no cluster to use: {0}")]
    NoContext(String),
    #[error("no cluster answers at {cluster}: {cause}")]
    NoCluster { cluster: String, cause: String },
    #[error("the cluster does not let you {action}: {cause}")]
    Forbidden { action: &'static str, cause: String },
    #[error("there is no room for the pod in its namespace: {0}")]
    OverQuota(String),
    #[error("the namespace does not admit the pod: {0}")]
    NotAdmitted(String),
    #[error("the namespace `{0}` does not exist")]
    NoNamespace(String),
    #[error("no node has room for the pod: {0}")]
    Unschedulable(String),
    #[error("the node cannot get the image {image}: {cause}")]
    Pull { image: String, cause: String },
    #[error("the pod did not start: {0}")]
    NotStarted(String),
    #[error("the pod is still starting after {minutes} minutes ({reason})")]
    Slow { minutes: u64, reason: String },
    #[error("cannot place the supervisor in the pod: {0}")]
    NotPlaced(String),
    #[error("a pod that dual did not make has the name {0}")]
    Foreign(String),
    #[error("this pod has no root, so that the strictest namespaces admit it")]
    NoRoot,
    #[error("the `plain` transport does not work here: a pod has only `stream`")]
    OnlyStream,
    #[error("kubectl cannot {action}: {cause}")]
    Failed { action: &'static str, cause: String },
}

impl KubeError {
    /// kubectl gives a failure's kind only in its words.
    pub fn of(action: &'static str, cause: String, cluster: &str, namespace: &str) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| cause.contains(word));
        match () {
            () if has(&["exceeded quota", "failed quota", "usage per "]) => Self::OverQuota(cause),
            () if has(&["violates PodSecurity", "admission webhook"]) => Self::NotAdmitted(cause),
            () if has(&["(NotFound)"]) && has(&["namespaces \""]) => Self::NoNamespace(namespace.into()),
            () if has(&["(Forbidden)", "is forbidden", "Unauthorized", "must be logged in"]) => {
                Self::Forbidden { action, cause }
            }
            () if has(&["Unable to connect", "was refused", "dial tcp", "connection refused"]) => {
                Self::NoCluster { cluster: cluster.into(), cause }
            }
            () => Self::Failed { action, cause },
        }
    }
}

impl Diagnostic for KubeError {
    fn hint(&self) -> Option<String> {
        let hint = match self {
            Self::NoKubectl => "install it, or remove that table",
            Self::NoContext(_) => "set `context` in [kubernetes] to one that `kubectl config get-contexts` lists",
            Self::NoCluster { .. } => {
                "check the network, and `context` in [kubernetes]; if kubectl asks you to log in, do that first"
            }
            Self::Forbidden { .. } => {
                "log in again, or ask for a Role with get, create and delete on pods, and get and create on pods/exec"
            }
            Self::OverQuota(_) => "set `cpu` and `memory` in [kubernetes] to fit, or `dual down` another workspace",
            Self::NotAdmitted(_) => "only a pod with no `root_setup`, and not for root, fits the strictest policy",
            Self::NoNamespace(_) => "fix `namespace` in [kubernetes], or have it made",
            Self::Unschedulable(_) => {
                "lower `cpu` or `memory` in [kubernetes]; the pod stays queued for a cluster that adds nodes, until `dual down`"
            }
            Self::Pull { .. } => "check `image`, and that the namespace's service account may pull it",
            Self::NotStarted(_) | Self::NotPlaced(_) => {
                "the image needs sh, cat, mkdir, sleep, uname and tar, and must be for the node's architecture"
            }
            Self::Slow { .. } => "`kubectl describe pod` says why; `dual status` gives its name",
            Self::Foreign(_) => "delete it",
            Self::NoRoot => "put the command in `root_setup`; with that key, `dual run --root` works too",
            Self::OnlyStream => "unset DUAL_TRANSPORT",
            Self::Failed { .. } => "`dual doctor` checks the cluster",
        };
        Some(hint.into())
    }
}
