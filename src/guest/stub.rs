//! Stands in, inside the container, for a program that runs on the host, or for one of the `process_tools`.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::process_tools;
use crate::common::command::caller::{self, RemoteCommand, end_as};
use crate::common::model::environment::Environment;
use crate::common::model::invocation::{Invocation, assignment, inode};
use crate::common::model::report::{Context, Failure, NOT_FOUND, REFUSED, Result};
use crate::common::proto::calls::{Directory, ENGINE_SOCKET, GIT_HELPER};
use crate::common::proto::{Framed, Greeting, LimitReached, Refusal, Relay};
use crate::common::sys::process::{self, Launch};

/// How long a broker that is being replaced may take.
const BROKER_TIMEOUT: Duration = Duration::from_secs(10);
const HELLO_TIMEOUT: Duration = Duration::from_secs(30);

/// `invocation` has the stub's own path and its arguments.
pub fn main(invocation: &Invocation) -> Result<i32> {
    let links = std::iter::successors(Some(PathBuf::from(&invocation.argv[0])), |link| {
        Some(link.parent()?.join(link.read_link().ok()?))
    });
    let real = |link: PathBuf| Some(Path::new(".").join(link.parent()?).canonicalize().ok()?.join(link.file_name()?));
    let found = links.take(40).filter_map(real).find_map(|stub| Some((Directory::holding(&stub)?, stub)));
    let Some((directory, stub)) = found else {
        let misused = || Err(Failure::new("this mode is for dual's own use").hint("see `dual --help`"));
        return process_tools::run(invocation.name(), invocation.arguments()).unwrap_or_else(misused);
    };
    let name = stub.file_name().unwrap_or_default();
    if directory.withheld().join(name).exists() {
        return Err(without_docker(name, &stub, invocation));
    }
    // git tells every helper whether a credential worked. The host's helpers never store or erase one for a container.
    if name == GIT_HELPER && invocation.arguments().first().is_some_and(|verb| verb == "store" || verb == "erase") {
        return Ok(0);
    }

    let request = RemoteCommand {
        argv: [&[name.into()], invocation.arguments()].concat(),
        environment: Environment(invocation.environment.clone()),
        directory: invocation.directory.clone().unwrap_or_default(),
        umask: invocation.umask,
        terminals: directory.0.join("terminals"),
        is_nested: true,
        ..RemoteCommand::default()
    };
    let failed = |cause: String| {
        Failure::new(format!("cannot run {} on the host: {cause}", name.display()))
            .hint("run `dual doctor` on the host, in this workspace")
    };
    let relay = connect(&directory).map_err(|cause| failed(format!("the broker does not answer: {cause}")))?;
    match caller::run(relay, &request, &|_| {}).map_err(|error| failed(error.to_string()))? {
        Ok(outcome) => Ok(end_as(outcome)),
        Err(Refusal::NotRunnable(why)) => Err(Failure::new(why).code(REFUSED)),
        Err(Refusal::Failed(cause)) => Err(failed(cause)),
        Err(Refusal::ProcessLimit(limit)) => Err(LimitReached::Processes(limit).into()),
        Err(Refusal::Directory | Refusal::NotFound) => Err(Failure::new(format!(
            "{} runs on the host, which does not have {}",
            name.display(),
            request.directory.display()
        ))
        .hint("call it from a directory of the workspace")),
    }
}

/// Nothing is asked before the greeting, so trying again cannot run anything twice.
fn connect(directory: &Directory) -> io::Result<Relay> {
    let greeted = || {
        let mut relay = Relay::new(Framed::new(UnixStream::connect(directory.call_socket())?.into(), false)?);
        if relay.receive::<Greeting>(HELLO_TIMEOUT)? != Greeting::CURRENT {
            return Err(io::Error::other("it is another version of dual"));
        }
        Ok(relay)
    };
    let deadline = Instant::now() + BROKER_TIMEOUT;
    loop {
        match greeted() {
            Err(_) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(50)),
            outcome => return outcome,
        }
    }
}

/// For a workspace with no access to docker. If the image has its own docker, that still runs, because it may need no
/// engine or have been given one. Returns only on failure.
fn without_docker(name: &OsStr, stub: &Path, invocation: &Invocation) -> Failure {
    let lack = Failure::new(format!("{}: this workspace has no access to docker", name.display()))
        .hint("set `docker = \"own\"` or `docker = \"shared\"` in .dual.toml, then run `dual trust`")
        .code(NOT_FOUND);
    let path = std::env::join_paths(invocation.search_path()).ok();
    let mut programs = which::which_in_all(name, path, "/").into_iter().flatten();
    let is_shim = |program: &Path| program.canonicalize().is_ok_and(|real| real.ends_with("dual"));
    let Some(program) = programs.find(|program| inode(program) != inode(stub) && !is_shim(program)) else {
        return lack;
    };
    let socket = match invocation.text_variable("DOCKER_HOST") {
        Some(address) => address.strip_prefix("unix://"),
        None if invocation.variable("DOCKER_CONTEXT").is_some() => None,
        None => Some(ENGINE_SOCKET),
    };
    if socket.is_some_and(|socket| !Path::new(socket).exists()) {
        lack.print();
    }
    let argv = [&[program.clone().into()], invocation.arguments()].concat();
    let environment: Vec<OsString> =
        invocation.environment.iter().map(|(name, value)| assignment(name, value)).collect();
    let exec = || Err(Launch::new(&argv, &environment)?.exec(&process::c_strings(&[&program])?[0]));
    exec().context(format!("run {}", program.display())).unwrap_or_else(|failure| failure.code(REFUSED))
}
