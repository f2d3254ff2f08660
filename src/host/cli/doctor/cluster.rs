//! Checks that the workspace's cluster answers, and that the user has the rights that dual needs.

use super::Check;
use crate::common::model::invocation::Invocation;
use crate::common::model::remote::Kubernetes;
use crate::host::config::TrustedWorkspace;
use crate::host::target::Result;
use crate::host::target::kube::{self, Kubectl};

const RIGHTS: [(&str, Option<&str>); 5] =
    [("get", None), ("create", None), ("delete", None), ("get", Some("exec")), ("create", Some("exec"))];

pub fn check(workspace: &TrustedWorkspace, table: &Kubernetes, invocation: &Invocation) -> Check {
    let ask = || -> Result<Check> {
        let pod = kube::locate(&workspace.home, &workspace.root, table, invocation)?;
        let (kubectl, mut lacking) = (Kubectl::for_pod(&pod, invocation)?, Vec::new());
        for (verb, part) in RIGHTS {
            if !kubectl.may(verb, part)? {
                lacking.push(format!("{verb} pods{}", part.map(|part| format!("/{part}")).unwrap_or_default()));
            }
        }
        Ok(match &lacking[..] {
            [] => Check::ok("cluster", format!("the pod is {pod}")),
            _ => Check::fail(
                "cluster",
                format!("in the namespace {} of {}, you may not {}", pod.namespace, pod.context, lacking.join(", ")),
                "ask for a Role with get, create and delete on pods, and get and create on pods/exec",
            ),
        })
    };
    ask().unwrap_or_else(|error| Check::failed("cluster", error))
}
