//! Decides on a destructive request to the engine's socket, by the same rules as for command lines.

use super::{Class, Finding, Policy, Treatment};

/// Who sent the request. This tells what the guard has already decided about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// Any program in the container.
    Unknown,
    /// Any program in a container of the stack that mounts the engine's socket.
    Stack,
    /// A command line that `own = "allow"` let through.
    OwnLine,
    /// A command line that has no class. It can still remove containers, because compose's `up` replaces them.
    HarmlessLine,
    /// A command line that has a class, and that the guard let through. It may do anything except delete volumes.
    AllowedLine,
    /// A command line for which the guard also let the class `volumes` through.
    VolumesLine,
}

/// What the request acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// The workspace's own containers, networks or builds.
    Own,
    /// One of the workspace's named volumes, or one of its compose services together with that service's anonymous
    /// volumes.
    OwnVolumes,
    Other,
}

/// The finding that blocks the request, or `None` if it may pass. `names` are the names of the container that it acts
/// on.
pub fn judge(
    classes: &[Class],
    subject: Subject,
    names: &[String],
    client: Client,
    policy: &Policy,
) -> Option<Finding> {
    let finding = classes.iter().find_map(|&class| judge_class(class, subject, names, client, policy))?;
    Some(Finding { classes: classes.into(), ..finding })
}

fn judge_class(class: Class, subject: Subject, names: &[String], client: Client, policy: &Policy) -> Option<Finding> {
    let effective = policy.effective(class);
    let passes = match (client, subject) {
        (Client::VolumesLine, _) => true,
        _ if class == Class::Volumes => false,
        (Client::AllowedLine, _) | (Client::HarmlessLine, Subject::OwnVolumes) => true,
        (Client::Unknown | Client::Stack, Subject::Own) => effective.own_veto.is_none(),
        (_, subject) => subject == Subject::Own,
    };
    if passes
        || *effective.treatment == Treatment::Allow
        || names.iter().any(|name| effective.disposable(name).is_some())
    {
        return None;
    }
    let mut finding = Finding::block(class, &effective);
    if subject == Subject::Own
        && let Some(veto) = effective.own_veto
    {
        finding.origin = veto.clone();
    }
    finding.reason = finding.reason.or(match effective.treatment {
        Treatment::Confirm => Some("it needs a yes, and the socket has no terminal to ask on".into()),
        Treatment::Redirect(target) => {
            Some(format!("the class is redirected to {target}, and a request to the socket cannot be redirected"))
        }
        _ => None,
    });
    Some(finding)
}
