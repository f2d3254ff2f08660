//! Under `data = "copy"`, makes a project's new volumes before compose does, as copies of the main checkout's.
//!
//! All of them are made at once, whichever services the line starts, so that they are of one moment.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Map, Value, json};

use super::Compose;
use super::starting::select;
use crate::common::model::logs::OrLog;
use crate::host::compose::config::{self, Profiles};
use crate::host::compose::{FILE_FLAGS, Model, NameTable, Names, Origin, Service, Store};
use crate::host::docker::copy::fit::{self, Misfit, Writer};
use crate::host::docker::copy::source::Source;
use crate::host::docker::copy::{self, Original, Wanted};
use crate::host::docker::owner::{Found, PROJECT};
use crate::host::docker::{Result, line_socket};
use crate::host::run::host;
use crate::host::state::claims::Kind;
use crate::host::target::docker::labels::SPEC_LABEL;

/// A volume that the project makes, and that does not exist yet.
struct NewVolume<'a> {
    store: Store<'a>,
    actual: String,
    /// The line starts a service that mounts it.
    is_needed: bool,
}

impl Compose<'_> {
    /// `project` is the project's name without dual, and `actual_project` the workspace's.
    pub(super) async fn copy_volumes(
        &self,
        model: &Model,
        (project, actual_project): (&str, &str),
        names: &Names,
    ) -> Result<()> {
        if !self.line.may_ask_about_volumes() || self.is_dry_run(model) {
            return Ok(());
        } else if !self.owner.copies_data() {
            // The key may have been taken out because a copy had failed.
            return self.owner.settle_copies().await.map(drop);
        }
        let mut new = self.new_volumes(model, project, names).await?;
        while self.owner.settle_copies().await? {
            new = self.new_volumes(model, project, names).await?;
        }
        let needed: Vec<&str> = new.iter().filter(|it| it.is_needed).map(|it| it.store.key).collect();
        if !new.is_empty()
            && let Some(source) = self.owner.source_for(&needed)?
        {
            let wanted = self.plan(&source, model, (project, actual_project), new).await?;
            source.make(wanted).await?;
        }
        Ok(())
    }

    /// What follows the service of `run` is its command.
    fn is_dry_run(&self, model: &Model) -> bool {
        let words = self.line.rest.iter().take_while(|word| self.line.verb() != "run" || model.service(word).is_none());
        self.line.flags.iter().map(|flag| &flag.name).chain(words).any(|word| word == "--dry-run")
    }

    async fn new_volumes<'m>(&self, model: &'m Model, project: &str, names: &Names) -> Result<Vec<NewVolume<'m>>> {
        let (names, selection, mut new) = (NameTable::new(names), select(&self.line.rest, model), Vec::new());
        let starts = |(key, service): &(&str, Service<'_>)| {
            selection.services.contains(key) && (!selection.is_all || service.list("profiles").is_empty())
        };
        for store in model.stores(project).into_iter().filter(|store| store.kind == Kind::Volume) {
            let actual = names.actual(Kind::Volume, &store.name);
            let mounts = |(_, service): &(&str, Service<'_>)| service.mounts().any(|mount| mount.source == store.key);
            if store.origin != Origin::External
                && model.services().any(|it| mounts(&it))
                && self.owner.lacks_volume(&actual).await?
                && !self.owner.shares(Kind::Volume, &store.name)
            {
                new.push(NewVolume { is_needed: model.services().filter(mounts).any(|it| starts(&it)), store, actual });
            }
        }
        Ok(new)
    }

    async fn plan(
        &self,
        source: &Source<'_>,
        model: &Model,
        (project, actual_project): (&str, &str),
        new: Vec<NewVolume<'_>>,
    ) -> Result<Vec<Wanted>> {
        let their_project = self.their_project(source, model, project).await?;
        let (mut wanted, mut absent, mut their_model) = (Vec::new(), Vec::new(), None);
        for NewVolume { store, actual, is_needed } in new {
            let definition = store.definition;
            if fit::has_driver(definition) {
                if is_needed {
                    source.note_misfit(store.key, &Misfit::Driver);
                }
                continue;
            }
            let Some(original) = self.original(source, &store, project, their_project.as_deref()).await? else {
                absent.extend(is_needed.then_some(store.key));
                continue;
            };
            // With its stack down, only the main checkout's files say which images it runs.
            let theirs = match &source.theirs.mounting(std::slice::from_ref(&original.name)).await?[..] {
                [] => writers(their_model.get_or_insert_with(|| self.their_model(source)), store.key),
                containers => source.theirs.writers_among(containers, &original.name)?,
            };
            let mounts = model.services().flat_map(|(_, service)| service.mounts());
            let misfit = fit::has_driver(&original.details)
                .then_some(Misfit::Driver)
                .or_else(|| mounts.filter(|it| it.source == store.key).find_map(|it| fit::build_directory(it.target)))
                .or_else(|| fit::other_image(&writers(model, store.key), &theirs));
            wanted.push(Wanted {
                name: actual,
                shown: store.key.into(),
                labels: labels(definition, actual_project, store.key),
                original: misfit.map_or(Original::Fit(original), Original::Unfit),
            });
        }
        if !absent.is_empty() {
            copy::note_empty(&absent, &format!("{} has no such volume", source.theirs.root.display()));
        }
        Ok(wanted)
    }

    /// The main checkout's project that has these volumes. A line with both `-f` and a name of its own means a stack of
    /// its own, such as one for tests, and so does not fall back on another name.
    async fn their_project(&self, source: &Source<'_>, model: &Model, project: &str) -> Result<Option<String>> {
        let (mut names, usual) = (source.spellings(project), self.project.name_elsewhere(|path| source.path(path)));
        let is_apart = self.project.given_name.is_some() && self.has_flag(FILE_FLAGS);
        match self.project.given_name {
            _ if is_apart => {}
            Some(_) => names.extend(usual),
            None => drop(names.splice(0..0, usual)),
        }
        let stores = model.stores(project);
        let has_volumes = async |name: &String| {
            let derived = stores.iter().filter(|it| it.kind == Kind::Volume && it.origin != Origin::External);
            let found = source.volume(derived.flat_map(|store| in_project(store, project, name))).await;
            found.map(|found| found.is_some())
        };
        for name in names {
            if has_volumes(&name).await? {
                return Ok(Some(name));
            }
        }
        match self.project.files.first() {
            Some(file) if !is_apart => Ok(source.projects_of(file).await?.pop()),
            _ => Ok(None),
        }
    }

    async fn original(
        &self,
        source: &Source<'_>,
        store: &Store<'_>,
        project: &str,
        their_project: Option<&str>,
    ) -> Result<Option<Found>> {
        let mut names = if store.origin == Origin::Written { source.spellings(&store.name) } else { Vec::new() };
        names.extend(their_project.and_then(|theirs| in_project(store, project, theirs)));
        match source.volume(names).await? {
            Some(found) if their_project.is_some() && found.project() == their_project => Ok(Some(found)),
            // Such a volume is refused when a service needs it, and is not silently taken for the main checkout's.
            Some(found) if store.origin == Origin::Written && !self.owner.is_of_repository(&found).await? => Ok(None),
            found => Ok(found),
        }
    }

    /// The project as the main checkout's files have it. It is empty if compose cannot read them.
    fn their_model(&self, source: &Source<'_>) -> Model {
        let name = self.call.name();
        let Some(program) = host::candidates(name, self.call).ok().and_then(|mut all| all.next()) else {
            return Model::default();
        };
        let here = self.call.directory.clone().unwrap_or_default();
        let is_theirs = |file: &PathBuf| !file.starts_with(&self.owner.home.root) && file.is_file();
        let files: Vec<PathBuf> = self.files.iter().map(|file| source.path(file)).filter(is_theirs).collect();
        let compose = |overlay: Option<&Path>| {
            let (mut command, directory) = (Command::new(&program), source.path(&self.project.directory));
            command.env_clear().envs(self.call.environment.iter().cloned()).env("DOCKER_HOST", line_socket::NOWHERE);
            command.args((name == "docker").then_some("compose")).current_dir(&directory);
            for flag in self.line.uses("--env-file") {
                command.arg("--env-file").arg(source.path(&here.join(&flag.value)));
            }
            // Left to itself, compose also finds an override file that only the main checkout has.
            if self.has_flag(FILE_FLAGS) || overlay.is_some() {
                command.arg("--project-directory").arg(directory);
                for file in files.iter().map(PathBuf::as_path).chain(overlay) {
                    command.arg("-f").arg(file);
                }
            }
            command
        };
        config::model(&compose, Profiles::All).or_log("read the main checkout's compose files").unwrap_or_default()
    }
}

/// The volume's name in another project, if its name is made from its project's.
fn in_project(store: &Store<'_>, project: &str, other: &str) -> Option<String> {
    store.name.contains(project).then(|| store.name.replacen(project, other, 1))
}

/// The services that write to the volume with that key. One that is built is left out, because each checkout has its own
/// image of it, and so is a dev container.
fn writers(model: &Model, key: &str) -> Vec<Writer> {
    let counts = |(_, service): &(&str, Service<'_>)| {
        service.mounts().any(|mount| mount.source == key && !mount.is_read_only)
            && !service.is_built()
            && service.get("labels")[SPEC_LABEL].is_null()
    };
    let writer = |(name, service): (&str, Service<'_>)| {
        Some(Writer { service: Some(name.into()), image: service.text("image")?.into() })
    };
    model.services().filter(counts).filter_map(writer).collect()
}

/// The labels by which compose knows a volume as its own.
fn labels(definition: &Value, project: &str, key: &str) -> Map<String, Value> {
    let mut labels = definition["labels"].as_object().cloned().unwrap_or_default();
    labels.insert(PROJECT.into(), json!(project));
    labels.insert(copy::COMPOSE_KEY.into(), json!(key));
    labels
}
