//! The destructive commands of each container tool, and the flags that can come before them. A command that is not
//! listed is harmless. A list of names or flags is one string, separated by spaces.

mod buildx;
mod colima;
mod common;
mod compose;
mod condition;
mod docker;
mod nerdctl;
mod plugins;
mod podman;
mod podman_compose;

pub use condition::{Condition, Trigger, When, is_zero_scale};
pub use docker::COMPOSE_AS_PLUGIN;

use super::Tool;
use crate::host::policy::Class;

/// A command, or a group of commands. A group's flags also apply to the commands in it.
#[derive(Debug)]
pub struct Node {
    pub names: &'static str,
    /// Flags that take a value.
    pub values: &'static str,
    pub switches: &'static str,
    pub children: &'static [Node],
    /// The class that the command has with any flags.
    pub class: Option<Class>,
    /// The command also has the class `volumes`, with any flags.
    pub deletes_volumes: bool,
    pub triggers: &'static [Trigger],
    /// The command destroys nothing if it has one of these flags, or `--help`.
    pub harmless_with: &'static [Condition],
    pub operands: Operands,
    /// Python's argparse or docopt may read this command and those below it, so a long flag may be abbreviated.
    pub uses_argparse: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Operands {
    Other,
    /// The operands are containers, which `disposable` patterns may match.
    Containers,
    /// The operands are `service=count`. A count of 0 removes the service's containers.
    Scales,
    /// The first operand ends the flags, and the remaining words are a command for the container.
    EndFlags,
    /// The operands together are a command line of this other grammar.
    Line(&'static Node),
}

pub fn root(tool: Tool) -> &'static Node {
    match tool {
        Tool::Docker => &docker::DOCKER,
        Tool::DockerCompose => &docker::DOCKER_COMPOSE,
        Tool::Podman => &podman::PODMAN,
        Tool::PodmanCompose => &podman_compose::PODMAN_COMPOSE,
        Tool::Nerdctl => &nerdctl::NERDCTL,
        Tool::Colima => &colima::COLIMA,
    }
}

/// Flags of `docker build` that `nerdctl build` lacks.
pub const BUILDX_ONLY: &str = "--load --push --builder --metadata-file --annotation --call --check --no-cache-filter";

const fn group(names: &'static str, children: &'static [Node]) -> Node {
    Node {
        names,
        values: "",
        switches: "",
        children,
        class: None,
        deletes_volumes: false,
        triggers: &[],
        harmless_with: &[],
        operands: Operands::Other,
        uses_argparse: false,
    }
}

/// A command that is always destructive.
const fn verb(names: &'static str, class: Class) -> Node {
    Node { class: Some(class), ..group(names, &[]) }
}

/// A command that is destructive only with certain flags.
const fn triggered(names: &'static str, triggers: &'static [Trigger]) -> Node {
    Node { triggers, ..group(names, &[]) }
}

const fn on(flags: &'static str, class: Class) -> Trigger {
    set(flags).makes(class)
}

const fn set(flags: &'static str) -> Condition {
    when(flags, When::On)
}

const fn when(flags: &'static str, when: When) -> Condition {
    Condition { flags, when }
}

impl Node {
    pub fn conditions(&self) -> impl Iterator<Item = &'static Condition> + use<> {
        self.triggers.iter().map(|trigger| &trigger.condition).chain(self.harmless_with)
    }

    const fn flags(self, values: &'static str, switches: &'static str) -> Self {
        Self { values, switches, ..self }
    }

    const fn deleting_volumes(self) -> Self {
        Self { deletes_volumes: true, ..self }
    }

    const fn with_triggers(self, triggers: &'static [Trigger]) -> Self {
        Self { triggers, ..self }
    }

    const fn taking(self, operands: Operands) -> Self {
        Self { operands, ..self }
    }

    const fn harmless_with(self, harmless_with: &'static [Condition]) -> Self {
        Self { harmless_with, ..self }
    }

    const fn with_argparse(self) -> Self {
        Self { uses_argparse: true, ..self }
    }

    const fn named(self, names: &'static str) -> Self {
        Self { names, ..self }
    }
}
