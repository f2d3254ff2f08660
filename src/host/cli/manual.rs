//! `dual man` and `dual completions`, both made from the command line's own definition.

use clap::CommandFactory;
use clap_mangen::Man;

use super::Cli;
use crate::common::model::report::{self, Context, Result};

/// The file name and the text of each man page. The page for `dual` itself is first.
pub fn pages() -> Result<Vec<(String, Vec<u8>)>> {
    let mut command = Cli::command().disable_help_subcommand(true);
    command.build();
    let mut commands = vec![&command];
    for subcommand in command.get_subcommands() {
        commands.extend([subcommand].into_iter().chain(subcommand.get_subcommands()));
    }
    let render = |command: &clap::Command| {
        let (page, mut text) = (Man::new(command.clone()), Vec::new());
        page.render(&mut text).context("write the manual")?;
        Ok((page.get_filename(), text))
    };
    commands.into_iter().map(render).collect()
}

pub fn print_page() -> Result<()> {
    report::answer(String::from_utf8_lossy(&pages()?[0].1).trim_end())
}

pub fn print_completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "dual", &mut script);
    report::answer(String::from_utf8_lossy(&script).trim_end())
}
