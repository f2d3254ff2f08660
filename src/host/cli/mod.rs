//! The `dual` command: its command line, and which file serves each subcommand. clap stays in here.

mod briefing;
mod doctor;
mod env;
mod explain;
mod hook;
mod init;
mod inside;
mod install_hook;
mod lifecycle;
mod localhost;
mod log;
mod manual;
pub mod mise;
pub mod prune;
mod reset;
mod run;
mod servers;
mod setup;
mod shell_code;
mod shim;
mod status;
mod trust;
mod up;
mod workspaces;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::error::{ContextKind, ContextValue};
use clap::{Args, CommandFactory, Parser, Subcommand, ValueEnum};

use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, FAILED, Result};
use crate::common::proto::calls::Directory;
use crate::host::agents;
use crate::host::guard::Caller;
use crate::host::guard::enforce::OUTER_COMMAND;
use crate::host::state::{Home, shims};

/// Runs your commands in the workspace's container as if they were native, and guards docker
/// against accidents.
#[derive(Parser)]
#[command(name = "dual", bin_name = "dual", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "dual's own exit codes: 125 it failed, 126 blocked or not runnable, 127 not found.";

#[derive(Subcommand)]
enum Command {
    /// Install this binary, the shims and the PATH lines in $DUAL_HOME (default ~/.dual)
    Setup {
        /// Leave the shells' start-up files alone
        #[arg(long)]
        no_modify_path: bool,
        /// Undo it, keeping your config, trust records and audit log
        #[arg(long)]
        uninstall: bool,
    },
    /// Write and trust a short .dual.toml, guessed from the project
    Init {
        /// Use this image, or `host`
        #[arg(long)]
        image: Option<String>,
    },
    /// Show what the workspace's files ask for, and accept them
    Trust {
        /// Take the trust back
        #[arg(long)]
        revoke: bool,
    },
    /// Run any command in the container
    Run {
        /// Run it as root
        #[arg(long)]
        root: bool,
        #[command(flatten)]
        line: Line,
    },
    /// Start a shell in the container: yours if it is there, else bash or sh
    Shell {
        /// Arguments for the shell
        #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARG")]
        arguments: Vec<OsString>,
    },
    /// Run a command, and all that it calls, on the host; the guard still holds
    Host(Line),
    /// Start the workspace's services, its container and its servers, and print their URLs
    Up {
        /// Build the image again and replace the container, ending what runs in it; volumes are kept, and servers start again
        #[arg(long)]
        rebuild: bool,
    },
    /// Show the output of the workspace's servers; `dual log` shows the audit log
    Logs {
        /// Go on showing new output
        #[arg(short, long)]
        follow: bool,
        /// One of [servers] [default: all, each line with its server's name]
        server: Option<String>,
    },
    /// Restart a server or one of the workspace's own compose services; nothing is removed
    Restart {
        /// One of [servers], or a compose service [default: all servers]
        name: Option<String>,
    },
    /// Replace the data in the workspace's volumes with a new copy of the main checkout's
    Reset {
        /// Copy from this other worktree instead
        #[arg(long, value_name = "NAME", conflicts_with = "empty")]
        from: Option<String>,
        /// Leave them as new volumes would be
        #[arg(long)]
        empty: bool,
    },
    /// Remove the workspace's container and its anonymous volumes, ending what runs in it, and stop its own other containers
    Down {
        /// Another workspace's name
        #[arg(conflicts_with = "all")]
        name: Option<String>,
        /// Do that for every workspace
        #[arg(long)]
        all: bool,
    },
    /// Show the container, its ports and what runs in it, then the other worktrees
    Status {
        /// Show all workspaces, one on each line
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Print the workspace's own URL
    Url(OptionalPort),
    /// Open the workspace's own URL in the browser
    Open(OptionalPort),
    /// Make bare localhost mean this workspace when nothing else tells, until its `dual down`
    Focus {
        /// Another workspace's name
        name: Option<String>,
    },
    /// End whatever listens on a port in this workspace, and in no other
    Kill {
        /// The port, as the server has it
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        port: u16,
    },
    /// Stop what checkouts that are gone have left running, and list their data
    Prune {
        /// Also delete the containers and volumes of removed worktrees, or of the missing checkout with this name
        #[arg(long, value_name = "NAME")]
        data: Option<Option<String>>,
    },
    /// Add, remove or list shims
    #[command(subcommand)]
    Shim(ShimCommand),
    /// Show how a command would be decided, without running it
    Explain {
        #[command(flatten)]
        format: Format,
        #[command(flatten)]
        line: Line,
    },
    /// Run one blocked command, after a yes typed at the terminal
    Allow(Line),
    /// Print exports of PATH and DOCKER_BIN, for `eval`
    Env {
        /// The shell that will read them
        #[arg(long, value_enum, default_value_t = Shell::Sh)]
        shell: Shell,
    },
    /// Show the audit log; `dual logs` shows the servers' output
    Log(Format),
    /// Check the installation, the engine and the workspace
    Doctor(Format),
    /// Act as a coding agent's hook, or install it
    Hook {
        /// The agent [default with --install: every one that is on this machine]
        #[arg(required_unless_present = "install")]
        agent: Option<Agent>,
        /// Add the hook to the agent's settings
        #[arg(long)]
        install: bool,
        /// The settings file to add it to [default: the agent's own, such as ~/.claude/settings.json]
        #[arg(long, value_name = "FILE", requires = "install", requires = "agent")]
        settings: Option<PathBuf>,
    },
    /// Print a shell's completion script
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print the manual page, in roff
    Man,
}

#[derive(Subcommand)]
enum ShimCommand {
    /// Route these commands to the container in every workspace
    Add(Names),
    /// Remove these shims
    Remove(Names),
    /// List the shims, and what each does here
    List,
}

#[derive(Args)]
struct Names {
    /// Commands' names
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,
}

#[derive(Args)]
struct Line {
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD", value_hint = clap::ValueHint::CommandWithArguments)]
    argv: Vec<OsString>,
}

#[derive(Args)]
struct OptionalPort {
    /// The port, as the server has it [default: the lowest that is not a database's or the like]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
}

#[derive(Args)]
struct Format {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Shell {
    Sh,
    Bash,
    Zsh,
    Fish,
}

#[derive(Clone, Copy, ValueEnum)]
enum Agent {
    Claude,
    Codex,
    Gemini,
    Cursor,
    Copilot,
}

impl Agent {
    fn definition(self) -> &'static agents::Agent {
        match self {
            Self::Claude => &agents::CLAUDE,
            Self::Codex => &agents::CODEX,
            Self::Gemini => &agents::GEMINI,
            Self::Cursor => &agents::CURSOR,
            Self::Copilot => &agents::COPILOT,
        }
    }
}

pub fn main(invocation: &Invocation) -> Result<i32> {
    // This is not a subcommand, because completions would offer even a hidden one.
    if invocation.arguments() == [doctor::socket::PROBE_ROLE] {
        return doctor::socket::probe(invocation).map(|()| 0);
    }
    let command = match Cli::try_parse_from(&invocation.argv) {
        Ok(cli) => cli.command,
        Err(mut error) => {
            if invocation.arguments().first().is_some_and(|first| Cli::command().find_subcommand(first).is_none()) {
                suggest_by_meaning(&mut error);
            }
            let _ = error.print().and_then(|()| std::io::stdout().flush());
            return Ok(if error.use_stderr() { FAILED } else { 0 });
        }
    };
    if Directory::holding(invocation.argv[0].as_ref()).is_some() {
        return inside::run(invocation, command);
    }
    match command {
        Command::Run { root: true, line } => return run::as_root(&invocation.with_argv(line.argv)),
        Command::Shell { arguments } => return run::shell(invocation, &arguments),
        Command::Host(line) => return run::host(invocation.with_argv(line.argv)),
        Command::Run { line, .. } => return crate::host::shim::run(&invocation.with_argv(line.argv), Caller::Run),
        // dual's own subcommands ask the guard themselves, when they find that they would lose something.
        Command::Allow(line) if is_guarded_subcommand(&line.argv) => {
            let mut inner = invocation.with_argv(line.argv);
            inner.environment.insert(0, (OUTER_COMMAND.into(), report::command_line(&inner.argv).into()));
            return main(&inner);
        }
        Command::Allow(line) => return run::allow(invocation.with_argv(line.argv)),
        Command::Logs { follow, server } => return servers::logs(invocation, server, follow),
        Command::Doctor(format) => return doctor::run(invocation, format.json),
        Command::Hook { agent: None, .. } => install_hook::for_all(invocation),
        Command::Hook { agent: Some(agent), install: false, .. } => {
            return Ok(hook::run(invocation, agent.definition()));
        }
        Command::Hook { agent: Some(agent), settings, .. } => hook::install(invocation, agent.definition(), settings),
        Command::Setup { uninstall: true, no_modify_path } => setup::uninstall(invocation, !no_modify_path),
        Command::Setup { no_modify_path, .. } => setup::install(invocation, !no_modify_path),
        Command::Init { image } => init::run(invocation, image),
        Command::Trust { revoke } => trust::run(invocation, revoke),
        Command::Up { rebuild } => up::run(invocation, rebuild),
        Command::Restart { name } => servers::restart(invocation, name.as_deref()),
        Command::Reset { from, empty } => reset::run(invocation, from.as_deref(), empty),
        Command::Down { all: true, .. } => lifecycle::down_all(invocation),
        Command::Down { name, .. } => lifecycle::down(invocation, name.as_deref()),
        Command::Url(wanted) => localhost::url(invocation, wanted.port),
        Command::Open(wanted) => localhost::open(invocation, wanted.port),
        Command::Focus { name } => localhost::focus(invocation, name),
        Command::Kill { port } => localhost::kill(invocation, port),
        Command::Prune { data: None } => prune::run(invocation),
        Command::Prune { data: Some(name) } => prune::delete_data(invocation, name.as_deref()),
        Command::Status { all: true, format } => status::all(invocation, format.json),
        Command::Status { format, .. } => status::here(invocation, format.json),
        Command::Shim(command) => shim::run(invocation, command),
        Command::Explain { format, line } => explain::run(&invocation.with_argv(line.argv), format.json),
        Command::Env { shell } => env::run(invocation, Home::locate(invocation)?.bin(), shell),
        Command::Log(format) => log::run(invocation, format.json),
        Command::Completions { shell } => manual::print_completions(shell),
        Command::Man => manual::print_page(),
    }?;
    Ok(0)
}

/// Whether the line is one of dual's own that may remove a container or data.
fn is_guarded_subcommand(argv: &[OsString]) -> bool {
    let [program, subcommand, ..] = argv else { return false };
    Path::new(program).file_name().is_some_and(shims::is_own_name)
        && ["down", "up", "prune", "reset", "setup"].iter().any(|name| subcommand == name)
}

/// What a user who typed that word probably meant. clap goes by spelling, and would offer `setup` for `stop`.
fn suggest_by_meaning(error: &mut clap::Error) {
    let Some(ContextValue::String(typed)) = error.get(ContextKind::InvalidSubcommand) else { return };
    let meant = match typed.as_str() {
        "install" | "upgrade" => "dual setup",
        "uninstall" => "dual setup --uninstall",
        "start" => "dual up",
        "stop" => "dual down",
        "rebuild" => "dual up --rebuild",
        "exec" => "dual run",
        "ps" | "ls" | "list" => "dual status --all",
        _ => return,
    };
    error.insert(ContextKind::SuggestedSubcommand, ContextValue::String(meant.into()));
}
