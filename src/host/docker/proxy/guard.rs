//! Finds out what a destructive request is about, and has the policy decide.

use super::request::ClientRequest;
use super::{Proxy, Refusal, Reviewed};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::config::Config;
use crate::host::docker::alternatives;
use crate::host::docker::owner::Found;
use crate::host::guard::enforce;
use crate::host::policy::socket::{self, Client, Subject};
use crate::host::policy::{Class, api};
use crate::host::state::audit::AuditEntry;
use crate::host::state::claims::Kind;

/// What a request acts on.
struct Affected {
    subject: Subject,
    /// For a container, the name that the workspace uses and the name that the engine has.
    names: Vec<String>,
    why: Option<String>,
    /// The subject is a compose service that would lose its anonymous volumes.
    loses_volumes: bool,
    /// The container or volume, if it is the workspace's own.
    own: Option<Found>,
}

impl Proxy {
    pub(super) async fn guard(&self, request: &mut ClientRequest) -> Reviewed<()> {
        let in_body = request.content.is_some() && request.target.has_class_in_body();
        let class =
            if in_body { api::class_of_update(&request.json()?) } else { request.target.class(&request.method) };
        let Some(class) = class else { return Ok(()) };
        let deletes_volumes = request.target.deletes_volumes(&request.method);
        let may_delete_volumes = deletes_volumes || request.target.removes_anonymous_volumes(&request.method);
        if self.client == Client::VolumesLine || self.client == Client::AllowedLine && !may_delete_volumes {
            return Ok(());
        }
        let (call, affected) = (self.as_call(request), self.find_affected(class, request).await?);
        let mut classes = vec![class];
        if deletes_volumes || affected.loses_volumes {
            classes.push(Class::Volumes);
        }
        let config = Config::load_at(&self.owner.root, &self.owner.invocation)
            .map_err(|failure| Refusal { status: 403, failure })?;
        let Some(finding) = socket::judge(&classes, affected.subject, &affected.names, self.client, &config.policy)
        else {
            return Ok(());
        };
        self.refusals.append(&self.owner.home, &AuditEntry::of_finding("block", &call, &finding, "socket"));
        // `own = "allow"` never helps here, because the socket refuses its own things only what that setting yields to.
        let alternative = match affected.own {
            Some(volume) if deletes_volumes => alternatives::reset(&self.owner, Some(&[volume]), &finding).await,
            Some(container) => alternatives::restart_of(&container, &finding),
            None => None,
        };
        let failure = enforce::blocked(&call, &finding, affected.why.as_deref());
        Err(Refusal { status: 403, failure: alternatives::add_to(failure, alternative.into_iter().collect()) })
    }

    /// The request as a command line, for the audit log. The query is left out, because a build's may hold secrets.
    pub(super) fn as_call(&self, request: &ClientRequest) -> Invocation {
        let argv = vec![request.method.clone().into(), request.target.path().into()];
        Invocation { argv, directory: Some(self.owner.root.clone()), ..Invocation::default() }
    }

    pub(super) fn block(&self, call: &Invocation, class: Option<Class>, rule: String, failure: Failure) -> Refusal {
        self.refusals.append(&self.owner.home, &AuditEntry::new("block", call, class, rule, "socket"));
        Refusal { status: 403, failure }
    }

    /// It also puts the container's or network's id in the request, so that the request cannot reach another one that
    /// takes the name meanwhile.
    async fn find_affected(&self, class: Class, request: &mut ClientRequest) -> Reviewed<Affected> {
        let (owner, target) = (&self.owner, &mut request.target);
        let only =
            |subject: Subject| Affected { subject, names: Vec::new(), why: None, loses_volumes: false, own: None };
        let kind = match target.words()[..] {
            _ if target.container().is_some() => Kind::Container,
            _ if !self.is_own => return Ok(only(Subject::Other)),
            _ if class == Class::Build => return Ok(only(Subject::Own)),
            ["containers" | "networks" | "images" | "build", "prune"] => return Ok(only(Subject::Own)),
            ["networks", _] => Kind::Network,
            ["volumes", _] if class == Class::Remove => Kind::Volume,
            _ => return Ok(only(Subject::Other)),
        };
        let name = target.segments[1].clone();
        let Some(found) = owner.inspect(kind, &name).await? else {
            if self.is_own {
                // These are the engine's own words, which a client that cleans up takes for success.
                let thing = format!("{kind:?}").to_lowercase();
                return Err(Refusal { status: 404, failure: Failure::new(format!("No such {thing}: {name}")) });
            }
            return Ok(Affected { names: vec![name], ..only(Subject::Other) });
        };
        target.segments[1] = found.id.clone();
        let claims = owner.claims()?;
        let holder = owner.holder(kind, &found.labels, &claims);
        let loses_volumes =
            target.removes_anonymous_volumes(&request.method) && api::has_service_volumes(&found.details);
        let anonymous = loses_volumes.then(|| "it would remove the anonymous volumes of a compose service".into());
        let (subject, why) = match holder {
            _ if !self.is_own => (Subject::Other, anonymous),
            None => (Subject::Other, Some("it is not this workspace's own".into())),
            Some(other) if !other.is_me() => (Subject::Other, Some(format!("it belongs to {other}"))),
            // Podman then removes the containers that need this one too.
            _ if target.may_be_on("depend")
                || kind == Kind::Network && target.is_libpod() && target.may_be_on("force") =>
            {
                (Subject::Other, None)
            }
            _ if kind == Kind::Volume => (Subject::OwnVolumes, Some("it would delete a volume's data".into())),
            _ if loses_volumes => (Subject::OwnVolumes, anonymous),
            _ => (Subject::Own, None),
        };
        let names = if kind == Kind::Container {
            vec![owner.wanted(kind, &found.name, &claims), found.name.clone()]
        } else {
            Vec::new()
        };
        Ok(Affected { subject, names, why, loses_volumes, own: (subject != Subject::Other).then_some(found) })
    }
}
