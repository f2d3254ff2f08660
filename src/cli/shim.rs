//! `dual shim add`, `remove` and `list`.

use super::{ShimCommand, explain};
use crate::config::Config;
use crate::invocation::Invocation;
use crate::programs;
use crate::report::{self, Failure, Result, printable};
use crate::shim::{Caller, judge};
use crate::store::Home;
use crate::store::shims::{self, Kind};

pub fn run(invocation: &Invocation, command: ShimCommand) -> Result<()> {
    let config = Config::load(invocation)?;
    let home = installed(&config.home)?;
    match command {
        ShimCommand::Add(given) => {
            given.names.iter().try_for_each(|name| shims::add(home, name, Kind::Everywhere).map(drop))
        }
        ShimCommand::Remove(given) => given.names.iter().try_for_each(|name| shims::remove(home, name)),
        ShimCommand::List => shims::list(home).iter().try_for_each(|name| {
            let decision = judge(&invocation.with_argv(vec![name.into()]), &config, Caller::Explain);
            report::answer(printable(&format!(
                "{name:<16} {:<10} {}",
                explain::action(&decision),
                explain::rule(&decision)
            )))
        }),
    }
}

pub fn installed(home: &Home) -> Result<&Home> {
    let absent = || Failure::new(format!("dual is not installed in {}", home.root.display())).hint("run `dual setup`");
    home.binary().exists().then_some(home).ok_or_else(absent)
}

pub fn link_from_policy(config: &Config, invocation: &Invocation) -> Result<()> {
    config.faults.iter().for_each(Failure::print);
    for rule in config.policy.layers.iter().flat_map(|layer| &layer.commands) {
        let name = &rule.words[0];
        let is_absent =
            config.optional_shims.contains(name) && programs::real(name.as_ref(), invocation).next().is_none();
        if !is_absent {
            shims::add(&config.home, name, if rule.origin.file.is_none() { Kind::Everywhere } else { Kind::ByRule })?;
        }
    }
    Ok(())
}
