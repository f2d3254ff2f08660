//! Finds out what a destructive request is about, and has the policy decide.

use super::request::Request;
use super::{Proxy, Refusal, Reviewed};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::Failure;
use crate::host::config::Config;

use crate::host::guard::enforce;
use crate::host::policy::socket::{self, Client, Subject};
use crate::host::policy::{Class, api};
use crate::host::state::audit::Entry;
use crate::host::state::claims::{self, Kind};

/// What a request acts on.
struct Facts {
    subject: Subject,
    /// A container's: the engine's, and the workspace's own.
    names: Vec<String>,
    why: Option<String>,
    /// It is a compose service that would lose its anonymous volumes.
    loses_volumes: bool,
}

impl Proxy {
    pub(super) async fn guard(&self, request: &mut Request) -> Reviewed<()> {
        let in_body = request.content.is_some() && request.target.has_class_in_body();
        let class =
            if in_body { api::class_of_update(&request.json()?) } else { request.target.class(&request.method) };
        let Some(class) = class else { return Ok(()) };
        let deletes_volumes = request.target.deletes_volumes(&request.method);
        let may_delete_volumes = deletes_volumes || request.target.removes_anonymous_volumes(&request.method);
        if self.client == Client::VolumesLine || self.client == Client::AllowedLine && !may_delete_volumes {
            return Ok(());
        }
        let (call, facts) = (self.as_call(request), self.facts(class, request).await?);
        let mut classes = vec![class];
        if deletes_volumes || facts.loses_volumes {
            classes.push(Class::Volumes);
        }
        let config = Config::load_at(&self.owner.root, &self.owner.invocation)
            .map_err(|failure| Refusal { status: 403, failure })?;
        let Some(finding) = socket::judge(&classes, facts.subject, &facts.names, self.client, &config.policy) else {
            return Ok(());
        };
        self.refusals.append(&self.owner.home, &Entry::of_finding("block", &call, &finding, "socket"));
        Err(Refusal { status: 403, failure: enforce::blocked(&call, &finding, facts.why.as_deref()) })
    }

    /// The query is left out, as a build's has its arguments.
    pub(super) fn as_call(&self, request: &Request) -> Invocation {
        let argv = vec![request.method.clone().into(), request.target.path().into()];
        Invocation { argv, directory: Some(self.owner.root.clone()), ..Invocation::default() }
    }

    pub(super) fn block(&self, call: &Invocation, class: Option<Class>, rule: String, failure: Failure) -> Refusal {
        self.refusals.append(&self.owner.home, &Entry::new("block", call, class, rule, "socket"));
        Refusal { status: 403, failure }
    }

    /// A container or network is from here on named by its id, so that no other can take its name meanwhile.
    async fn facts(&self, class: Class, request: &mut Request) -> Reviewed<Facts> {
        let (owner, target) = (&self.owner, &mut request.target);
        let only = |subject: Subject| Facts { subject, names: Vec::new(), why: None, loses_volumes: false };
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
                // As the engine would say it. A client that cleans up takes that for done.
                let thing = format!("{kind:?}").to_lowercase();
                return Err(Refusal { status: 404, failure: Failure::new(format!("No such {thing}: {name}")) });
            }
            return Ok(Facts { names: vec![name], ..only(Subject::Other) });
        };
        target.segments[1] = found.id.clone();
        let claims = claims::all(&owner.home)?;
        let holder = owner.holder(kind, &found.labels, &claims);
        let loses_volumes =
            target.removes_anonymous_volumes(&request.method) && api::has_service_volumes(&found.details);
        let anonymous = loses_volumes.then(|| "it would remove the anonymous volumes of a compose service".into());
        let (subject, why) = match holder {
            _ if !self.is_own => (Subject::Other, anonymous),
            None => (Subject::Other, Some("it is not this workspace's own".into())),
            Some(root) if root != owner.root => (Subject::Other, Some(format!("it belongs to {}", root.display()))),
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
        let names =
            [owner.wanted(kind, &found.name, &claims), found.name].into_iter().filter(|_| kind == Kind::Container);
        Ok(Facts { subject, names: names.collect(), why, loses_volumes })
    }
}
