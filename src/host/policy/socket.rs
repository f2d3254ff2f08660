//! From a destructive request at the engine's socket to a decision, by the rules for command lines.

use super::{Class, Finding, Policy, Treatment};

/// Whose request it is, and with that, what has been decided already.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// Any program in the container.
    Unknown,
    /// A command line that `own = "allow"` let through.
    OwnLine,
    /// One that is in no class. Compose's `up` replaces containers all the same.
    HarmlessLine,
    /// One that the guard let through in spite of its class. It may do anything but delete volumes.
    AllowedLine,
    /// One for which the guard let the class `volumes` through too.
    VolumesLine,
}

/// What it acts on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// The workspace's own containers, networks or builds.
    Own,
    /// One of its named volumes, or one of its compose services with that service's anonymous volumes.
    OwnVolumes,
    Other,
}

/// The block, if there is one. `names` are those of the one container that the request is about.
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
        (Client::Unknown, Subject::Own) => effective.own_veto.is_none(),
        (_, subject) => subject == Subject::Own,
    };
    if passes
        || *effective.treatment == Treatment::Allow
        || names.iter().any(|name| effective.disposable(name).is_some())
    {
        return None;
    }
    let mut finding = Finding::block(class, &effective);
    if let Some(veto) = effective.own_veto.filter(|_| subject == Subject::Own) {
        finding.origin = veto.clone();
    }
    finding.reason = finding.reason.or(match effective.treatment {
        Treatment::Confirm => Some("it needs a yes, and the socket has no terminal to ask on".into()),
        Treatment::Redirect(target) => Some(format!("the class is redirected to {target}, and a request cannot be")),
        _ => None,
    });
    Some(finding)
}
