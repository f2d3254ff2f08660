//! `dual shim add`, `remove` and `list`.

use super::{ShimCommand, explain};
use crate::common::model::invocation::Invocation;
use crate::common::model::report::{self, Failure, Result, printable};
use crate::host::config::Config;
use crate::host::guard::{Caller, judge};
use crate::host::state::Home;
use crate::host::state::shims::{self, Kind};

pub fn run(invocation: &Invocation, command: ShimCommand) -> Result<()> {
    let config = Config::load(invocation)?;
    let home = installed(&config.home)?;
    match command {
        ShimCommand::Add(given) => given
            .names
            .iter()
            .try_for_each(|name| shims::add(home, name, Kind::Everywhere).map(drop).map_err(Into::into)),
        ShimCommand::Remove(given) => given.names.iter().try_for_each(|name| Ok(shims::remove(home, name)?)),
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
    if !home.binary().exists() {
        return Err(Failure::new(format!("dual is not installed in {}", home.root.display())).hint("run `dual setup`"));
    }
    Ok(home)
}
