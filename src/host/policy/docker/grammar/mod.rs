//! The destructive commands of each container tool, and the flags that stand on the way to them.
//! A command that is not listed is harmless. Lists are words with spaces between them.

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

/// A command, or a group of commands. Its flags hold below it too.
#[derive(Debug)]
pub struct Node {
    pub names: &'static str,
    /// Flags that take a value.
    pub values: &'static str,
    pub switches: &'static str,
    pub children: &'static [Node],
    /// What it does whatever its flags.
    pub class: Option<Class>,
    /// It is also of the class `volumes`, whatever its flags.
    pub deletes_volumes: bool,
    pub triggers: &'static [Trigger],
    /// Flags of its own, besides `--help`, with any of which it destroys nothing.
    pub harmless_with: &'static [Condition],
    pub operands: Operands,
    /// Here and below, Python's argparse or docopt may read the line, so a long flag may be cut short.
    pub uses_argparse: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Operands {
    Other,
    /// Containers, which may be disposable.
    Containers,
    /// `service=count`, where a count of 0 removes.
    Scales,
    /// The first one ends the flags: the rest is a command for the container.
    EndFlags,
    /// Together they are a command line for this grammar.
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

const fn verb(names: &'static str, class: Class) -> Node {
    Node { class: Some(class), ..group(names, &[]) }
}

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
