//! Lists the workspaces, for the commands that reach beyond the current one.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{Failure, Result, closest};
use crate::host::config::files::Files;
use crate::host::docker::stack::{Listing, Stack, Volume};
use crate::host::state::git::Repository;
use crate::host::state::identity::{Identity, Presence};
use crate::host::state::workspace_dir::WorkspaceDir;
use crate::host::state::{Home, names};
use crate::host::target::docker::Engine;
use crate::host::target::{SITES, site_of, sites_with_notes_of};
use crate::host::workspace::engine;

/// A workspace, and whether it is still there.
#[derive(Clone)]
pub struct Known {
    pub identity: Identity,
    pub dir: WorkspaceDir,
    pub presence: Presence,
}

impl Known {
    /// The workspace at a directory that a command was pointed to.
    pub fn at(home: &Home, root: &std::path::Path) -> Result<Self> {
        Self::new(home, Identity::of(home, root)?)
    }

    pub fn new(home: &Home, mut identity: Identity) -> Result<Self> {
        let presence = identity.presence(home);
        if let Presence::At(root) = &presence
            && *root != identity.root
        {
            identity = Identity::of(home, root)?;
        }
        Ok(Self { dir: identity.dir(home), identity, presence })
    }

    pub fn is_gone(&self) -> bool {
        !matches!(self.presence, Presence::At(_))
    }

    /// Whether it has a container on a site that is no engine.
    pub fn is_off_engine(&self, home: &Home) -> Result<bool> {
        Ok(!sites_with_notes_of(home, &self.dir)?.is_empty())
    }

    /// Whether it has a container of dual's, or had one when it was last seen.
    pub fn has_container(&self, listing: &Listing) -> bool {
        listing.has_container_of(&self.identity) || self.dir.record().is_some()
    }

    pub fn stack(&self, home: &Home, invocation: &Invocation) -> Result<Stack> {
        Ok(Stack::of(home, &self.identity, !self.is_gone(), invocation)?)
    }

    /// The workspace's own engine. It is `None` for a workspace that has never had one, of a user who has none.
    pub fn survey(&self, home: &Home, survey: &mut Survey, invocation: &Invocation) -> Result<Option<Rc<Surveyed>>> {
        let invocation = &engine::select_for(home, &self.identity, invocation)?;
        if self.identity.engine.is_some() || self.dir.publisher_marker().exists() {
            return survey.of(invocation).map(Some);
        }
        survey.of_caller(home, false, invocation)
    }

    /// For a workspace that is gone, the volumes that `dual prune --data` would delete.
    pub fn volumes_left(&self, home: &Home, survey: &mut Survey, invocation: &Invocation) -> Result<Vec<Volume>> {
        let Some(surveyed) = self.survey(home, survey, invocation)? else { return Ok(Vec::new()) };
        let stack = self.stack(home, &engine::select_for(home, &self.identity, invocation)?)?;
        Ok(surveyed.listing.with_sizes(&stack.remains(&surveyed.listing)?.volumes))
    }
}

/// Every workspace that dual has a file for, also those that are gone.
pub fn all(home: &Home) -> Result<Vec<Known>> {
    Identity::all(home)?.into_iter().map(|identity| Known::new(home, identity)).collect()
}

/// The workspace with the name that its URL has.
pub fn with_name(home: &Home, name: &str) -> Result<Known> {
    let all = names::all(home)?;
    let Some(given) = all.iter().find(|given| given.name.eq_ignore_ascii_case(name)) else {
        let known: Vec<&str> = all.iter().map(|given| given.name.as_str()).collect();
        let hint = closest(name, &known)
            .map_or("`dual status --all` lists them".into(), |meant| format!("did you mean `{meant}`?"));
        return Err(Failure::new(format!("no workspace is named `{name}`")).hint(hint));
    };
    match Identity::with_label(home, given.owner())? {
        Some(identity) => Known::new(home, identity),
        None => Known::at(home, &given.workspace),
    }
}

/// The directory of the workspace with that name, which must still be there.
pub fn named(home: &Home, name: &str) -> Result<PathBuf> {
    let known = with_name(home, name)?;
    if known.is_gone() {
        let message = format!("the workspace `{name}` was in {}, and is gone", known.identity.root.display());
        return Err(Failure::new(message).hint("`dual status --all` lists the others"));
    }
    Ok(known.identity.root)
}

/// The same workspace in the repository's other checkouts, whether or not it has been used there.
pub fn in_other_worktrees(home: &Home, own: &Known) -> Result<Vec<Known>> {
    let root = &own.identity.root;
    let Some(repository) = Repository::around(root).filter(|found| found.is_member) else { return Ok(Vec::new()) };
    let within = root.strip_prefix(&repository.top).unwrap_or(root);
    let mut others: Vec<Known> = Vec::new();
    for top in repository.checkouts().filter(|top| *top != repository.top) {
        let root: PathBuf = top.components().chain(within.components()).collect();
        let other = Known::at(home, &root)?;
        if root.is_dir() && Files::at(&root).exist() || other.identity.last_trusted.is_some() {
            others.push(other);
        }
    }
    others.sort_by(|one, other| one.identity.root.cmp(&other.identity.root));
    Ok(others)
}

/// An engine, with all of its containers.
pub struct Surveyed {
    pub engine: Engine,
    pub listing: Listing,
}

/// Asks each engine once, however many workspaces are on it.
#[derive(Default)]
pub struct Survey(HashMap<Option<String>, Rc<Surveyed>>);

impl Survey {
    /// The engine that the call is aimed at.
    pub fn of(&mut self, invocation: &Invocation) -> Result<Rc<Surveyed>> {
        if let Some(surveyed) = self.0.get(&invocation.engine) {
            return Ok(Rc::clone(surveyed));
        }
        let surveyed = Rc::new(Surveyed { engine: Engine::find(invocation)?, listing: Listing::take(invocation)? });
        self.0.insert(invocation.engine.clone(), Rc::clone(&surveyed));
        Ok(surveyed)
    }

    /// The caller's engine. For a user who works only on other sites, an engine that does not answer is `None` and no
    /// error. `can_do_without` says that the workspace at hand is on such a site.
    pub fn of_caller(
        &mut self,
        home: &Home,
        can_do_without: bool,
        invocation: &Invocation,
    ) -> Result<Option<Rc<Surveyed>>> {
        let is_on_an_engine =
            |dir: &WorkspaceDir| dir.record().is_some_and(|record| site_of(&record.spec).has_engine());
        let uses_other_sites =
            can_do_without || SITES.iter().filter_map(|site| site.notes()).any(|it| it.were_used(home));
        let needs_none = uses_other_sites && !WorkspaceDir::all(home).iter().any(is_on_an_engine);
        match self.of(invocation) {
            Err(_) if needs_none => Ok(None),
            surveyed => surveyed.map(Some),
        }
    }

    /// The workspaces that have a container on any site, or a stack. One that is gone must have volumes left, or
    /// something that still runs.
    pub fn in_use(&mut self, home: &Home, invocation: &Invocation) -> Result<Vec<Known>> {
        let surveyed = self.of_caller(home, false, invocation)?;
        let mut in_use: Vec<Known> = Vec::new();
        for known in all(home)? {
            let mut is_in_use = known.is_off_engine(home)?;
            if let Some(Surveyed { listing, .. }) = surveyed.as_deref() {
                // A stack may run in a workspace that has no container of dual's.
                let has_stack = || Ok::<bool, Failure>(!known.stack(home, invocation)?.among(listing)?.is_empty());
                is_in_use |= known.has_container(listing);
                if known.is_gone() {
                    let remains = known.stack(home, invocation)?.remains(listing)?;
                    is_in_use |= !remains.volumes.is_empty() || remains.containers.iter().any(|it| it.is_active());
                } else if !is_in_use {
                    is_in_use = known.identity.last_trusted.is_some() && has_stack()?;
                }
            }
            if is_in_use {
                in_use.push(known);
            }
        }
        Ok(in_use)
    }
}
