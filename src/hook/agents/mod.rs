//! What is particular to each coding agent: where its hooks are listed, and how it is told no.

pub mod event;
pub mod reply;
pub mod settings;

use self::reply::Denial;

pub struct Agent {
    pub denial: Denial,
}

pub const CLAUDE: Agent = Agent { denial: Denial::ExitCode };
