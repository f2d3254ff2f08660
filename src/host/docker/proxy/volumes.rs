//! Under `data = "copy"`, makes the new volumes that a request names, and holds back what would disturb a copy.

use serde_json::{Map, Value, json};

use super::request::ClientRequest;
use super::{Action, Proxy, Reviewed};
use crate::common::sys::descriptors::Inherited;
use crate::host::docker::copy::fit::{self, Misfit, Writer};
use crate::host::docker::copy::{self, Original, Wanted};
use crate::host::docker::names::Use;
use crate::host::docker::owner::{OWNER, PROJECT};
use crate::host::policy::api::field;
use crate::host::policy::socket::Client;
use crate::host::state::claims::Kind;
use crate::host::target::docker::services::restore_health;

/// A volume that a request would make if it did not exist.
struct Named {
    typed: String,
    labels: Map<String, Value>,
    has_driver: bool,
}

impl Proxy {
    /// A request that changes a paused container would fail, or would end the pause, so it waits.
    pub(super) async fn await_copies(&self, request: &ClientRequest) -> Reviewed<()> {
        let words = request.target.words();
        if !matches!(request.method.as_str(), "GET" | "HEAD") && matches!(words[..], ["containers" | "exec", ..]) {
            self.owner.await_pause().await?;
        }
        let uses_volumes = matches!(words[..], ["containers", "create"] | ["containers", _, "start" | "restart"]);
        if request.method == "POST" && uses_volumes {
            self.owner.settle_copies().await?;
        }
        Ok(())
    }

    /// `body` is a request for a container that compose did not send.
    pub(super) async fn copy_mounted_volumes(&self, body: &Value) -> Reviewed<()> {
        let config = field(body, "HostConfig");
        let list = |name: &str| field(config, name).as_array().into_iter().flatten();
        let has_driver = fit::has_driver(&json!({ "Driver": field(config, "VolumeDriver") }));
        let bound = list("Binds").filter_map(|bind| Some(bind.as_str()?.split_once(':')?.0));
        let bound = bound.map(|typed| Named { typed: typed.into(), labels: Map::new(), has_driver });
        let mounted = list("Mounts").filter(|mount| field(mount, "Type") == "volume").map(|mount| {
            let (options, typed) = (field(mount, "VolumeOptions"), field(mount, "Source").as_str().unwrap_or_default());
            let driver = field(options, "DriverConfig");
            Named::new(typed, field(options, "Labels"), field(driver, "Name"), field(driver, "Options"))
        });
        let image = field(body, "Image").as_str().unwrap_or_default();
        let writer = Writer { service: None, image: self.owner.wanted(Kind::Image, image, &self.owner.claims()?) };
        self.copy_volumes(bound.chain(mounted).collect(), &[writer]).await
    }

    /// `body` is a request for a volume that compose did not send.
    pub(super) async fn copy_created_volume(&self, body: &Value) -> Reviewed<()> {
        let [name, labels, driver, options] = ["Name", "Labels", "Driver", "DriverOpts"].map(|name| field(body, name));
        self.copy_volumes(vec![Named::new(name.as_str().unwrap_or_default(), labels, driver, options)], &[]).await
    }

    /// `body` is compose's request for a volume. A compose that dual did not start asks for one volume at a time, so all
    /// that the main checkout's project has are copied at the first request.
    pub(super) async fn copy_projects_volumes(&self, body: &Value) -> Reviewed<()> {
        let (owner, project) = (&self.owner, field(body, "Labels")[PROJECT].as_str().unwrap_or_default());
        if self.keeps_names || project.is_empty() || !owner.copies_data() {
            return Ok(());
        }
        owner.settle_copies().await?;
        let Some(source) = owner.source_for(&[])? else { return Ok(()) };
        let (projects, mut wanted) = (source.spellings(project), Vec::new());
        for original in source.theirs.own_volumes().await? {
            let theirs = original.project().filter(|theirs| projects.iter().any(|name| name == theirs));
            let Some(key) = theirs.and_then(|theirs| original.name.strip_prefix(&format!("{theirs}_"))) else {
                continue;
            };
            let (name, shown) = (format!("{project}_{key}"), key.to_string());
            if !fit::has_driver(&original.details) && owner.lacks_volume(&name).await? {
                let labels = Map::from_iter([(PROJECT.into(), json!(project)), (copy::COMPOSE_KEY.into(), json!(key))]);
                wanted.push(Wanted { name, shown, labels, original: Original::Fit(original) });
            }
        }
        Ok(source.make(wanted).await?)
    }

    async fn copy_volumes(&self, mut named: Vec<Named>, writers: &[Writer]) -> Reviewed<()> {
        named.retain(|volume| !volume.typed.is_empty() && !volume.typed.contains('/'));
        named.sort_by(|one, other| one.typed.cmp(&other.typed));
        named.dedup_by(|one, other| one.typed == other.typed);
        let outcome = if !named.is_empty() && self.owner.copies_data() {
            self.make_copies(&named, writers).await
        } else {
            Ok(())
        };
        // A line's proxy has kept the caller's stderr for this. Whoever reads that waits until it is closed.
        if !matches!(self.client, Client::Unknown | Client::Stack) {
            Inherited::release([Inherited::STDERR]);
        }
        outcome
    }

    async fn make_copies(&self, named: &[Named], writers: &[Writer]) -> Reviewed<()> {
        let owner = &self.owner;
        let mut new = self.new_among(named).await?;
        while owner.settle_copies().await? {
            new = self.new_among(named).await?;
        }
        let shown: Vec<&str> = new.iter().map(|(_, volume)| volume.typed.as_str()).collect();
        let Some(source) = owner.source_for(&shown)? else { return Ok(()) };
        let mut wanted = Vec::new();
        for (name, Named { typed, labels, has_driver }) in new {
            let Some(original) = source.volume(source.spellings(typed)).await? else { continue };
            // Nothing says whose a volume is that was made by hand before dual.
            if !owner.is_of_repository(&original).await? {
                continue;
            } else if *has_driver || fit::has_driver(&original.details) {
                source.note_misfit(typed, &Misfit::Driver);
                continue;
            }
            let containers = source.theirs.mounting(std::slice::from_ref(&original.name)).await?;
            let misfit = fit::other_image(writers, &source.theirs.writers_among(&containers, &original.name)?);
            wanted.push(Wanted {
                name,
                shown: typed.clone(),
                labels: labels.clone(),
                original: misfit.map_or(Original::Fit(original), Original::Unfit),
            });
        }
        Ok(source.make(wanted).await?)
    }

    /// The workspace's own volumes that do not exist yet, each with the engine's name for it.
    async fn new_among<'a>(&self, named: &'a [Named]) -> Reviewed<Vec<(String, &'a Named)>> {
        let (owner, mut new) = (&self.owner, Vec::new());
        for volume in named {
            let actual = owner.resolve(Kind::Volume, &volume.typed, Use::Make).await?;
            if owner.lacks_volume(&actual).await? && !owner.may_borrow(Kind::Volume, &volume.typed, &owner.claims()?) {
                new.push((actual, volume));
            }
        }
        Ok(new)
    }

    /// Compose gives up on a dependency that is unhealthy, as a container seems to be after a pause.
    pub(super) async fn container_with_true_health(&self, request: &ClientRequest) -> Reviewed<Action> {
        let mut reply = self.owner.api.ask("GET", &request.target.to_string(), None).await?;
        restore_health(&mut reply.body);
        Ok(Action::Answer(reply))
    }

    /// Compose 1 warns of every label on a volume that its files do not have.
    pub(super) async fn volume_without_duals_labels(&self, request: &ClientRequest) -> Reviewed<Action> {
        let mut reply = self.owner.api.ask("GET", &request.target.to_string(), None).await?;
        if let Some(labels) = reply.body.get_mut("Labels").and_then(Value::as_object_mut) {
            labels.retain(|name, _| ![OWNER, copy::COPIED_FROM].contains(&name.as_str()));
        }
        Ok(Action::Answer(reply))
    }
}

impl Named {
    fn new(typed: &str, labels: &Value, driver: &Value, options: &Value) -> Self {
        let has_driver = fit::has_driver(&json!({ "Driver": driver, "Options": options }));
        Self { typed: typed.into(), labels: labels.as_object().cloned().unwrap_or_default(), has_driver }
    }
}
