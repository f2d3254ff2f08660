//! Brings the last changes back from a container that has a copy of the files, before that container is removed.
//! If that fails, the removal would lose them, so it is of the guard's class `remove`.

use super::broker;
use super::{Result, RunError, sync};
use crate::common::model::invocation::Invocation;
use crate::common::model::logs::OrLog;
use crate::common::model::record::Record;
use crate::common::model::report::{self, Failure, REFUSED};
use crate::common::model::settings::Settings;
use crate::host::config::Config;
use crate::host::daemon::broker::BrokerRequest;
use crate::host::guard::enforce::{self, OUTER_COMMAND, Passage};
use crate::host::guard::{Caller, judge};
use crate::host::state::Home;
use crate::host::state::identity::Identity;
use crate::host::target::bundle::build_id;
use crate::host::target::site::Site;
use crate::host::target::{Container, State, Subject, Target, TargetError};

struct LastRound<'a> {
    target: &'a dyn Target,
    subject: Subject<'a>,
    container: Container,
}

/// Returns once the workspace's container on that site may be removed. It runs nothing of the workspace's, so it needs
/// neither trust nor settings.
pub fn before_removal(site: &dyn Site, home: &Home, identity: &Identity, invocation: &Invocation) -> Result<()> {
    let (dir, root, settings) = (&identity.dir(home), &identity.root, &Settings::default());
    let subject = Subject { home, dir, root, settings, fingerprint: "", invocation };
    let Some(target) = site.open_existing(subject)? else { return Ok(()) };
    let container = match target.observe() {
        // It is not dual's, so it is not removed either.
        Err(TargetError::Foreign(_)) => None,
        observed => observed?,
    };
    let Some(container) = container.filter(|container| has_files(container, &*target)) else { return Ok(()) };
    LastRound { target: &*target, subject, container }.run()
}

fn has_files(container: &Container, target: &dyn Target) -> bool {
    container.spec.files.is_synced()
        && match container.state {
            State::Running => true,
            State::Paused | State::Stopped => target.keeps_files_when_stopped(),
            State::Unusable => false,
        }
}

impl LastRound<'_> {
    /// The first round ends nothing, so that a removal which is then blocked leaves the commands running.
    fn run(&self) -> Result<()> {
        let record = match self.first_round() {
            Ok(record) => record,
            Err(error @ RunError::NotFetched(_)) => {
                self.guard(&error)?;
                // The other files can still be saved.
                self.record().and_then(|record| self.round(&record, true)).or_log("finish the last round");
                return Ok(());
            }
            Err(error) => return self.guard(&error),
        };
        self.round(&record, true).or_else(|error| self.guard(&error))
    }

    fn first_round(&self) -> Result<Record> {
        let Subject { home, dir, .. } = self.subject;
        match self.container.state {
            State::Stopped => self.target.start(&self.container.id)?,
            State::Paused => self.target.unpause(&self.container.id)?,
            State::Running | State::Unusable => {}
        }
        let record = self.record()?;
        let has_link = self.container.state != State::Stopped && broker::runs(dir, &record.build);
        if has_link {
            match self.round(&record, false) {
                // The link may have died while the machine slept, or lead to another container.
                Err(RunError::SyncEnded(cause) | RunError::Unreachable(cause)) if cause != sync::SILENT_BROKER => {}
                fetched => return fetched.map(|()| record),
            }
        }
        if has_link || self.container.state == State::Stopped {
            broker::stop(dir);
        }
        match broker::ensure(home, dir, &record, self.subject.invocation) {
            Ok(()) | Err(RunError::Ports(_)) => self.round(&record, false).map(|()| record),
            Err(error) => Err(error),
        }
    }

    /// The broker reads the record, so one that does not fit the container is made anew.
    fn record(&self) -> Result<Record> {
        let container = match self.container.state {
            State::Running => self.container.clone(),
            _ => self.target.observe()?.ok_or(TargetError::StoppedAtOnce)?,
        };
        let fits = |last: &Record| {
            last.id == container.id && last.started_at == container.started_at && last.build == build_id()
        };
        if let Some(last) = self.subject.dir.record().filter(fits) {
            return Ok(last);
        }
        let record = self.target.place_supervisor(container)?;
        self.subject.dir.save(&record)?;
        Ok(record)
    }

    fn round(&self, record: &Record, ends_commands: bool) -> Result<()> {
        let request = BrokerRequest::LastRound { container: record.id.clone(), ends_commands };
        let attempt = || {
            let report =
                sync::wait(&mut sync::send(self.subject.dir, &request)?, false).map_err(RunError::SyncEnded)?;
            sync::warn_of(&report.notices);
            report.not_fetched.map_or(Ok(()), |paths| Err(RunError::NotFetched(paths)))
        };
        match attempt() {
            Err(RunError::NotFetched(paths))
                if sync::is_denied(&paths) && sync::give_to_user(record, self.subject.invocation) =>
            {
                attempt()
            }
            fetched => fetched,
        }
    }

    /// Says why changes would be lost, and has the guard judge the removal as it would judge `docker rm`.
    fn guard(&self, cause: &RunError) -> Result<()> {
        let (invocation, name) = (self.subject.invocation, &self.container.name);
        let root = self.subject.root.display();
        report::note(format!("removing {name} would lose changes to {root} that are only there: {cause}"));
        let config = Config::load(invocation).map_err(RunError::Refused)?;
        // Under `dual allow` the guard asks for a yes at the terminal, so setting this variable by hand gains nothing.
        let caller = if invocation.variable(OUTER_COMMAND).is_some() { Caller::Allow } else { Caller::Shim };
        let removal = invocation.with_argv(["docker", "rm", "--force", name].map(Into::into).into());
        match enforce::pass(&judge(&removal, &config, caller), invocation, &config, caller) {
            Ok(Passage::Through) => Ok(()),
            Ok(Passage::To(program)) => Err(RunError::Refused(
                Failure::new(format!("blocked the removal of {name}: the class \"remove\" is redirected to {program}"))
                    .hint(enforce::ALLOW_HINT)
                    .code(REFUSED),
            )),
            Err(failure) => Err(RunError::Refused(failure)),
        }
    }
}
