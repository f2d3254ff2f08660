//! A `docker` or `docker-compose` line in a workspace that has `docker = "own"`.

use std::path::Path;

use super::compose::{self, Compose};
use super::images::build::Build;
use super::images::swap;
use super::names::Use;
use super::owner::Owner;
use super::proxy::Proxy;
use super::steps::{Access, Steps};
use super::{DockerError, Result, alternatives, block_on, line_socket};
use crate::common::model::environment::Environment;
use crate::common::model::invocation::ENGINE_VARIABLES;
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure};
use crate::common::proto::is_in_container;
use crate::host::compose::role::{self, ComposeRole, Mode};
use crate::host::config::Config;
use crate::host::engine::{self, EngineError};
use crate::host::guard::has_own_things;
use crate::host::policy::Finding;
use crate::host::policy::docker::Tool;
use crate::host::policy::docker::line::{self, Line, Reach};
use crate::host::policy::socket::Client;
use crate::host::run::{docker_bin, host, publisher};
use crate::host::state::Home;
use crate::host::state::claims::Kind;

/// These commands are passed on as they are. They name nothing of the workspace's, and some store the engine's address.
const UNCHANGED: [&str; 12] = [
    "",
    "completion",
    "context",
    "desktop",
    "help",
    "info",
    "login",
    "logout",
    "manifest",
    "search",
    "trust",
    "version",
];
const BUILDERS: [&str; 2] = ["builder", "buildx"];
const HOST: &str = "-H --host";
const CONTEXT: &str = "-c --context";

pub struct OwnLine {
    /// An error if dual cannot tell which workspace this is. Only a line that names nothing may then run.
    owner: Result<Owner>,
    line: Line,
    /// The call, with variables in place of the flags that select an engine.
    call: Invocation,
    /// The line runs compose on another workspace's files, and so acts as that workspace.
    is_for_other_workspace: bool,
    /// Why dual cannot tell which engine is meant. The line must then fail, because docker would go on with its default
    /// engine and without the workspace's names.
    engine_error: Option<EngineError>,
}

impl OwnLine {
    /// `None` for any other command or workspace, and for an engine on another machine.
    pub fn of(config: &Config, invocation: &Invocation) -> Option<Self> {
        if Tool::named(invocation.name()).is_none() || is_in_container() {
            return None;
        }
        let root = config.docker_owner()?;
        let this = Self::in_workspace(&config.home, &root, invocation)?;
        if this.line.is_compose
            && let Some(other) = compose::other_workspace(&this.line, &this.call, &root)
        {
            return Some(Self {
                is_for_other_workspace: true,
                ..Self::in_workspace(&config.home, &other, invocation)?
            });
        }
        Some(this)
    }

    fn in_workspace(home: &Home, root: &Path, invocation: &Invocation) -> Option<Self> {
        let tool = Tool::named(invocation.name())?;
        if invocation.name() == "docker" && docker_bin::is_other_tool(invocation) {
            return None;
        }
        if line_socket::is_in_use(invocation) {
            return None;
        }
        let line = Line::read(tool, invocation.arguments())?;
        let mut environment = Environment(invocation.environment.clone());
        // dual runs the line with other arguments, which must not lead back to the wrapper.
        if docker_bin::is_called_by_wrapper(invocation) {
            environment.remove(docker_bin::VARIABLE);
        }
        if line.value(CONTEXT).is_some() {
            environment.remove("DOCKER_HOST");
        }
        for (flag, variable) in [(CONTEXT, "DOCKER_CONTEXT"), (HOST, "DOCKER_HOST"), ("--config", "DOCKER_CONFIG")] {
            if let Some(value) = line.value(flag) {
                environment.set(variable, value);
            }
        }
        let picks: Vec<usize> = line
            .uses(HOST)
            .chain(line.uses(CONTEXT))
            .flat_map(|flag| flag.place.clone())
            .map(|index| index + 1)
            .collect();
        let argv = invocation
            .argv
            .iter()
            .enumerate()
            .filter(|(index, _)| !picks.contains(index))
            .map(|(_, word)| word.clone());
        let call = Invocation { argv: argv.collect(), environment: environment.0, ..invocation.clone() };
        let has_tls = line.flags.iter().any(|flag| flag.name.starts_with("--tls"));
        let (api, engine_error) = match engine::Client::find(&call) {
            Err(engine_error @ (EngineError::BadDockerConfig { .. } | EngineError::State(_))) => {
                let environment = vec![("DOCKER_HOST".into(), line_socket::NOWHERE.into())];
                (engine::Client::find(&Invocation { environment, ..call.clone() }), Some(engine_error))
            }
            found => (found, None),
        };
        let api = api.ok().filter(|api| {
            api.endpoint.is_on_this_machine() && !has_tls && (picks.is_empty() || api.socket().is_some())
        })?;
        Some(Self {
            owner: Owner::at(home, root, api, &call),
            line: Line::read(tool, call.arguments())?,
            call,
            is_for_other_workspace: false,
            engine_error,
        })
    }

    fn reach(&self) -> Option<Reach> {
        if self.is_for_other_workspace {
            return None;
        }
        line::reach(Tool::named(self.call.name())?, self.call.arguments())
    }

    /// Whether each thing that the line names is the workspace's own, or does not exist.
    pub fn touches_only_own(&self) -> Result<bool> {
        match (self.reach(), &self.owner) {
            (Some(Reach::Project), Ok(owner)) => Compose::new(owner, &self.line, &self.call).means_own(),
            _ => self.names_only_own(),
        }
    }

    /// Like `touches_only_own`, but runs no program, and so assumes that a compose project is the workspace's own.
    pub fn names_only_own(&self) -> Result<bool> {
        let Ok(owner) = &self.owner else { return Ok(false) };
        let (kind, names) = match self.reach() {
            Some(Reach::Containers(names)) => (Kind::Container, names),
            Some(Reach::Networks(names)) => (Kind::Network, names),
            other => return Ok(other.is_some()),
        };
        block_on(async {
            let claims = owner.claims()?;
            for name in names {
                let found = owner.inspect(kind, &owner.resolve(kind, &name, Use::Refer).await?).await?;
                if found.is_some_and(|found| !owner.owns(kind, &found.labels, &claims)) {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    /// The guard's refusal of this line, with what the caller can do instead if the line means only its own things.
    pub fn with_alternatives(&self, refusal: Failure, finding: &Finding, config: &Config) -> Failure {
        match &self.owner {
            Ok(owner) if !self.is_for_other_workspace && self.engine_error.is_none() && has_own_things(config) => {
                alternatives::add_to(
                    refusal,
                    alternatives::for_line(owner, &self.line, &self.call, finding, &config.policy),
                )
            }
            _ => refusal,
        }
    }

    /// Returns the call to pass on. This process must exec that call, because the line's socket serves only this process.
    pub fn prepare(self, client: Client) -> Result<Invocation> {
        let Self { owner, line, call, engine_error, .. } = self;
        if let Some(engine_error) = engine_error {
            return if UNCHANGED.contains(&line.verb()) { Ok(call) } else { Err(engine_error.into()) };
        }
        if let Ok(owner) = &owner {
            publisher::revive(&owner.home, &owner.root, &call);
            owner.end_abandoned_pause();
        }
        if names_nothing(&line) {
            return Ok(call);
        }
        let (owner, words) = (owner?, first_words(&line));
        owner.identity.dir(&owner.home).note_use();
        let build = if line.is_compose { None } else { Build::of(&owner, &line, &call) };
        let mut steps: Steps = match (line.is_compose, words[0], words[1]) {
            (true, verb, _) => match Compose::new(&owner, &line, &call).isolate() {
                Ok(Some(own)) => own,
                Ok(None) if client == Client::OwnLine => call.into(),
                Ok(None) => return Ok(call),
                // `config` needs no engine, and changes nothing.
                Err(DockerError::Engine(_)) if verb == "config" => return Ok(call),
                Err(error) => return Err(error),
            },
            _ if let Some(build) = build => block_on(build.isolate())?,
            (false, command, _) if BUILDERS.contains(&command) => return Ok(call),
            (false, _, verb) => {
                if verb == "prune" {
                    report::note("here a prune reaches only what is this workspace's own");
                }
                call.into()
            }
        };
        let (is_direct, build_tags) = match &steps.access {
            Access::Direct(_) if steps.pushes.is_empty() => return steps.run_until_last(),
            Access::Direct(_) => (true, Vec::new()),
            Access::Socket(tags) => (false, tags.clone()),
        };
        let makes_volumes = matches!(words, ["run" | "create", _] | ["container" | "volume", "run" | "create"]);
        let keeps_stderr = makes_volumes && !line.is_compose && owner.copies_data();
        let proxy = Proxy {
            owner,
            is_own: true,
            client,
            keeps_names: line.is_compose,
            build_tags,
            host_paths: Vec::new(),
            refusals: Default::default(),
        };
        let address =
            line_socket::open_with(proxy, keeps_stderr).map_err(DockerError::io("open a socket for the command"))?;
        for call in [&mut steps.first].into_iter().chain(&mut steps.pushes).skip(usize::from(is_direct)) {
            let mut environment = Environment(std::mem::take(&mut call.environment));
            for name in ENGINE_VARIABLES {
                environment.remove(name);
            }
            environment.set("DOCKER_HOST", &address);
            call.environment = environment.0;
        }
        steps.run_until_last()
    }
}

/// Whether the line means the same in every workspace, and so is passed on as it is.
fn names_nothing(line: &Line) -> bool {
    let is_filter = |word: &String| word.starts_with('-') && word.contains('f') && !word.starts_with("--format");
    match (line.is_compose, first_words(line)) {
        _ if line.asks_for_help() => true,
        (true, [verb, _]) => ["", "version", "ls", "help", "completion"].contains(&verb),
        (false, ["ps", _] | ["container" | "network" | "volume", "ls"]) => !line.rest.iter().any(is_filter),
        (false, [command, verb]) => UNCHANGED.contains(&command) || (command, verb) == ("system", "dial-stdio"),
    }
}

/// The line's command and the word after it. A word that the line lacks is empty.
fn first_words(line: &Line) -> [&str; 2] {
    [0, 1].map(|index| line.rest.get(index).map_or("", String::as_str))
}

/// Becomes compose, with the names of the workspace that the role names, and without the guard. Returns only on failure,
/// or after a check or a question.
pub fn compose_role(invocation: &Invocation) -> report::Result<i32> {
    let Some((ComposeRole { root, mode }, line)) = ComposeRole::parse(invocation.arguments()) else {
        return Err(Failure::new(format!("`{}` is for dual's own use", role::ROLE)).hint("see `dual --help`"));
    };
    let (home, call) = (Home::locate(invocation)?, invocation.with_argv(line.into()));
    if mode == Mode::Image {
        let (name, api) = (line[0].to_string_lossy(), engine::Client::find(invocation).map_err(DockerError::from)?);
        let owner = Owner::at(&home, root, api, invocation)?;
        let actual = match block_on(owner.image_to_use(&name)) {
            // A worktree's container must start before the worktree can build anything in it.
            Err(DockerError::Absent(_)) => name.into(),
            actual => actual?,
        };
        block_on(swap::hold(&owner, &[&actual]))?;
        println!("{actual}");
        return Ok(0);
    }
    if mode == Mode::Check {
        if let Some(own) = OwnLine::in_workspace(&home, root, &call) {
            Compose::new(&own.owner?, &own.line, &own.call).check()?;
        }
        return Ok(0);
    }
    let call = OwnLine::in_workspace(&home, root, &call).map_or(Ok(call), |line| line.prepare(Client::AllowedLine))?;
    Err(host::pass(call.name(), &call).into())
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use super::*;

    #[test]
    fn only_a_line_that_names_nothing_is_passed_on_as_it_is() {
        for (words, expected) in [
            ("ps --format json", true),
            ("ps -af name=db", false),
            ("volume ls", true),
            ("login", true),
            ("system dial-stdio", true),
            ("system prune", false),
            ("run --help", true),
            ("compose version", true),
            ("compose pull", false),
            ("compose ps", false),
        ] {
            let arguments: Vec<OsString> = words.split(' ').map(Into::into).collect();
            assert_eq!(names_nothing(&Line::read(Tool::Docker, &arguments).unwrap()), expected, "{words}");
        }
    }
}
